"""Which SDs go: first those that the design cannot identify, then those that the data do not need."""

from __future__ import annotations

from collections.abc import Iterator

from brmspy.pruning.identification import unidentified
from brmspy.pruning.record import Stage
from brmspy.pruning.rules import Rule
from brmspy.pruning.screening.screen import Evidence, Tests
from brmspy.pruning.structure import Members, Structure
from brmspy.pruning.terms import Term
from brmspy.pruning.trail import Trail

Link = tuple[int, Members]
"""Columns of a block that are to be correlated."""


def remove_unidentified(trail: Trail) -> None:
    for term, reason in unidentified(trail.model, trail.terms):
        if obstacle := trail.obstacle(term):
            trail.note("design", term.label, "kept", f"{reason} {obstacle}")
        else:
            trail.remove(term)
            trail.note("design", term.label, "removed", reason)


def remove_sds(trail: Trail, tests: Tests, rule: Rule) -> list[Link]:
    """By order, highest first, then weakest first. Returns the correlations that saved a slope."""
    links: list[Link] = []
    for order in sorted({term.order for term in trail.terms}, reverse=True):
        stage: Stage = "slopes" if order else "intercepts"
        free = []
        for term in trail.terms:
            if term.order != order or not term.is_in(trail.structure):
                continue
            if not (obstacle := trail.obstacle(term)):
                free.append(term)
            elif order or term in trail.protection.terms:
                trail.note(stage, term.label, "kept", obstacle)
        # Rounding leaves ties in the formula's order, whatever the optimiser's last digits.
        for term in sorted(free, key=lambda term: -round(_alone(trail, tests, term).p, 3)):
            links += _decide(trail, tests, rule, term, stage)
    return links


def _decide(trail: Trail, tests: Tests, rule: Rule, term: Term, stage: Stage) -> list[Link]:
    alone = _alone(trail, tests, term)
    if alone.is_missing:
        trail.note(stage, term.label, "undecided", alone.why_missing, alone)
        return []
    if alone.p < rule.sd:
        finding = "The data support this SD" if alone.p < 0.05 else "The data do not speak against this SD"
        trail.note(stage, term.label, "kept", f"{finding} ({alone}, below {rule.sd:g}).", alone)
        return []
    links = list(_intercept_links(trail, term))
    joint = _with_links(trail, tests, term, links) if links else alone
    if joint.is_missing:
        trail.note(stage, term.label, "undecided", joint.why_missing, joint)
        return []
    if links and joint.p < rule.correlated_sd:
        reason = (
            f"It is weak alone ({alone}), but shows through its correlation with the intercept ({joint})."
        )
        trail.note(stage, term.label, "kept", reason, joint)
        return links
    trail.remove(term)
    trail.note(stage, term.label, "removed", f"{_finding(alone)} ({alone}, not below {rule.sd:g}).", alone)
    return []


def _finding(evidence: Evidence) -> str:
    if not evidence.chisq:
        return "The likelihood is highest with this SD at zero"
    if evidence.chisq < evidence.df:
        return "The fit is almost as good without this SD"
    return "The data give this SD too little support"


def _alone(trail: Trail, tests: Tests, term: Term) -> Evidence:
    larger = trail.structure.uncorrelated()
    return tests.compare(larger, larger.without(term.block, term.columns))


def _with_links(trail: Trail, tests: Tests, term: Term, links: list[Link]) -> Evidence:
    larger: Structure = trail.structure.uncorrelated()
    smaller = larger.without(term.block, term.columns)
    for link in links:
        larger = larger.joined(*link)
    return tests.compare(larger, smaller)


def _intercept_links(trail: Trail, term: Term) -> Iterator[Link]:
    """A slope's columns with each intercept that the maximal model correlates them with."""
    owners = trail.model.blocks[term.block].predictors
    intercepts = [each for each in trail.terms if not each.order and each.is_margin_of(term)]
    for k in (k for each in intercepts if each.is_in(trail.structure) for k in each.columns):
        members = next(members for members in trail.maximal.blocks[term.block] if k in members)
        if slopes := [j for j in term.columns if j in members and owners[j] == owners[k]]:
            yield term.block, (k, *slopes)
