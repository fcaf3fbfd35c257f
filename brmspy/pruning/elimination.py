"""Backward elimination: which SDs go, which correlations go, and the steps that led there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from brmspy.model import Model
from brmspy.model.names import column_labels
from brmspy.pruning.maximal import unidentified
from brmspy.pruning.protection import protect
from brmspy.pruning.result import Outcome, Rule, Stage, Step
from brmspy.pruning.screen import RatioTest, RatioTests
from brmspy.pruning.structure import (
    FormulaWriter,
    Members,
    RemovableTerm,
    Structure,
    has_copies,
    has_thresholds,
    terms_of,
)
from brmspy.pruning.wording import PruningNames

NO_EVIDENCE = RatioTest()


class SearchPath:
    def __init__(self, model: Model, keep: tuple[str, ...] = ()) -> None:
        self.model, self.writer, self.terms = model, FormulaWriter(model), terms_of(model)
        self.names = PruningNames(model)
        self.keep, self.protection = keep, protect(model, self.terms, keep)
        self.maximal = self.structure = Structure.of(model)
        self.steps: list[Step] = []
        self.on_step: Callable[[int], None] = lambda count: None

    def note(
        self,
        stage: Stage,
        term: str,
        outcome: Outcome,
        reason: str,
        evidence: RatioTest = NO_EVIDENCE,
        **more: Any,
    ) -> None:
        """Record a decision, once `structure` reflects it. A removal's df is how many parameters went."""
        formula, parameters = self.writer.text(self.structure), self.structure.n_parameters
        if outcome == "removed":
            count = (self.steps[-1].parameters if self.steps else self.maximal.n_parameters) - parameters
            if evidence.df < count:
                reason += f" The design identifies only {evidence.df:.0f} of these, on which the test rests."
            evidence = evidence._replace(df=count)
        self.steps.append(Step(stage, term, outcome, reason, formula, parameters, *evidence, **more))
        self.on_step(len(self.steps))

    def obstacle(self, term: RemovableTerm) -> str:
        """Why a term cannot go whatever the evidence, or nothing."""
        if term in self.protection.terms:
            return self.protection.terms[term]
        holder = next(
            (each for each in self.terms if term.is_needed_by(each) and each.is_in(self.structure)), None
        )
        return f"It stays while {self.names.term(holder.label)} does." if holder else ""

    def remove(self, term: RemovableTerm) -> None:
        self.structure = self.structure.without(term.block, term.columns)


Link = tuple[int, Members]
"""Columns of a block that are to be correlated."""


def remove_unidentified(trail: SearchPath) -> None:
    for term, reason in unidentified(trail.model, trail.terms):
        if obstacle := trail.obstacle(term):
            trail.note("design", term.label, "kept", f"{reason} {obstacle}")
        else:
            trail.remove(term)
            trail.note("design", term.label, "removed", reason)


def remove_sds(trail: SearchPath, tests: RatioTests, rule: Rule) -> list[Link]:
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


def _decide(
    trail: SearchPath, tests: RatioTests, rule: Rule, term: RemovableTerm, stage: Stage
) -> list[Link]:
    alone = _alone(trail, tests, term)
    if alone.is_missing:
        trail.note(stage, term.label, "undecided", alone.why_missing, alone)
        return []
    if alone.p < rule.sd:
        finding = "The data support this SD" if alone.p < 0.05 else "The data do not speak against this SD"
        trail.note(stage, term.label, "kept", f"{finding} {_against(alone, rule.sd)}.", alone)
        return []
    links = list(_intercept_links(trail, term))
    joint = _with_links(trail, tests, term, links) if links else alone
    if joint.is_missing:
        trail.note(stage, term.label, "undecided", joint.why_missing, joint)
        return []
    if links and joint.p < rule.correlated_sd:
        reason = (
            f"This SD is weak alone ({alone}), but shows when it is tested together with its correlation "
            f"with the intercept {_against(joint, rule.correlated_sd)}."
        )
        trail.note(stage, term.label, "kept", reason, joint)
        return links
    # The test was of the SD alone, so any correlations that go with it are a step of their own.
    if (apart := trail.structure.separated(term.block, term.columns)) != trail.structure:
        trail.structure = apart
        reason = "They go with their SD in the next step, and have no test of their own."
        trail.note(
            stage="correlations", term=f"correlations with {term.label}", outcome="removed", reason=reason
        )
    trail.remove(term)
    trail.note(stage, term.label, "removed", f"{_finding(alone)} {_against(alone, rule.sd)}.", alone)
    return []


def _against(evidence: RatioTest, threshold: float) -> str:
    return f"(p {'below' if evidence.p < threshold else 'not below'} {threshold:g})"


def _finding(evidence: RatioTest) -> str:
    if not evidence.chisq:
        return "The likelihood is highest with this SD at zero"
    if evidence.chisq < evidence.df:
        return "The fit is almost as good without this SD"
    return "The data give this SD too little support"


def _alone(trail: SearchPath, tests: RatioTests, term: RemovableTerm) -> RatioTest:
    larger = trail.structure.uncorrelated()
    return tests.compare(larger, larger.without(term.block, term.columns))


def _with_links(trail: SearchPath, tests: RatioTests, term: RemovableTerm, links: list[Link]) -> RatioTest:
    larger: Structure = trail.structure.uncorrelated()
    smaller = larger.without(term.block, term.columns)
    for link in links:
        larger = larger.joined(*link)
    return tests.compare(larger, smaller)


def _intercept_links(trail: SearchPath, term: RemovableTerm) -> Iterator[Link]:
    """A slope's columns with each intercept that the maximal model correlates them with."""
    if has_thresholds(trail.model, term.block):  # No formula correlates them threshold by threshold.
        return
    owners = trail.model.blocks[term.block].predictors
    intercepts = [each for each in trail.terms if not each.order and each.is_margin_of(term)]
    for k in (k for each in intercepts if each.is_in(trail.structure) for k in each.columns):
        members = next(members for members in trail.maximal.blocks[term.block] if k in members)
        if slopes := [j for j in term.columns if j in members and owners[j] == owners[k]]:
            yield term.block, (k, *slopes)


def remove_correlations(trail: SearchPath, tests: RatioTests, rule: Rule) -> None:
    for block, group in enumerate(each.group for each in trail.model.blocks):
        before, columns = trail.structure, trail.structure.columns(block)
        after = trail.protection.applied_to(before.separated(block, columns))
        label = f"correlations | {group}"
        if after == before:
            reasons = (reason for key, reason in trail.protection.correlations.items() if key[0] == block)
            for reason in dict.fromkeys(reasons):
                trail.note("correlations", label, "kept", reason)
            continue
        evidence, threshold = tests.compare(before, after), _threshold(trail, rule, block, columns, columns)
        if evidence.is_missing:
            trail.note("correlations", label, "undecided", evidence.why_missing, evidence)
            continue
        rank = np.count_nonzero(np.any(tests.fit(before).relative_factors[block], axis=0))
        dimensions = f"The effects vary in {rank} of their {len(columns)} dimensions (rePCA)."
        if evidence.p < threshold:
            reason = f"The fit is worse without them {_against(evidence, threshold)}. {dimensions}"
            trail.note("correlations", label, "kept", reason, evidence)
        else:
            trail.structure = after
            reason = f"The fit is about as good without them {_against(evidence, threshold)}. {dimensions}"
            trail.note("correlations", label, "removed", reason, evidence)


def retry_correlations(trail: SearchPath, tests: RatioTests, rule: Rule, links: Sequence[Link]) -> None:
    """Each set of the maximal model is built up again from its surviving columns."""
    for block, sets in enumerate(trail.maximal.limited_to(trail.structure).blocks):
        if has_copies(trail.model, block):
            _retry_together(trail, tests, rule, block, links)
            continue
        for members in sets:
            least = trail.protection.applied_to(trail.structure.separated(block, members))
            for link in links:
                least = least.joined(*link) if link[0] == block and link[1][0] in members else least
            if len(members) > 1:
                _settle(trail, tests, block, members, _grow(trail, tests, rule, block, members, least), least)


def _retry_together(
    trail: SearchPath, tests: RatioTests, rule: Rule, block: int, links: Sequence[Link]
) -> None:
    """All the correlations that no term needs, or none."""
    before, columns = trail.structure, trail.structure.columns(block)
    least = whole = trail.protection.applied_to(before.separated(block, columns))
    for link in (link for link in links if link[0] == block):
        least = least.joined(*link)
    for members in trail.maximal.limited_to(before).blocks[block]:
        whole = whole.joined(block, members)
    evidence, threshold = tests.compare(whole, least), _threshold(trail, rule, block, columns, columns)
    trail.structure = whole if _strength(evidence, threshold) < 1 else least
    if whole == least == before:
        return
    label = f"correlations | {trail.model.blocks[block].group}"
    if trail.structure != whole:
        outcome: Outcome = "removed" if least.n_parameters < before.n_parameters else "left out"
        trail.note(
            "correlations again", label, outcome, "Among the SDs that stay, they add too little.", evidence
        )
    elif whole == least:
        trail.note("correlations again", label, "restored", "They stay with the terms that need them.")
    elif evidence.is_missing:
        trail.note("correlations again", label, "undecided", evidence.why_missing, evidence)
    else:
        outcome = "kept" if whole == before else "restored"
        trail.note("correlations again", label, outcome, "Together they meet the rule's threshold.", evidence)


def _grow(
    trail: SearchPath, tests: RatioTests, rule: Rule, block: int, members: Members, least: Structure
) -> Structure:
    """Join the two sets with the clearest correlation while there is one; then try all the rest at once."""
    current, known = least, {}
    while pairs := list(combinations(_sets_within(current, block, members), 2)):
        for first, second in (pair for pair in pairs if pair not in known):
            evidence = tests.compare(current.joined(block, first + second), current)
            known[first, second] = _strength(evidence, _threshold(trail, rule, block, first, second))
        best = min(pairs, key=known.__getitem__)
        # The best of many pairs must pass a threshold that is as many times stricter.
        if known[best] * len(pairs) >= 1:
            whole = current.joined(block, members)
            return whole if _strength(tests.compare(whole, current), rule.correlation) < 1 else current
        current = current.joined(block, best[0] + best[1])
    return current


def _strength(evidence: RatioTest, threshold: float) -> float:
    """Below 1 if the correlations should stay, as they do where they could not be tested."""
    return 0.0 if evidence.is_missing else evidence.p / threshold


def _settle(
    trail: SearchPath, tests: RatioTests, block: int, members: Members, found: Structure, least: Structure
) -> None:
    before, whole = trail.structure, found.joined(block, members)
    for kept in (each for each in _sets_within(found, block, members) if len(each) > 1):
        was_there = any(set(kept) <= set(each) for each in before.blocks[block])
        trail.structure = trail.structure.joined(block, kept)
        evidence = tests.compare(found, found.separated(block, kept))
        finding = (
            "They stay with the terms that need them"
            if kept in least.blocks[block]
            else "They meet the rule's threshold, in pairs or all together"
        )
        trail.note(
            "correlations again",
            f"correlations of {_names(trail, block, kept)}",
            "undecided" if evidence.is_missing else "kept" if was_there else "restored",
            evidence.why_missing if evidence.is_missing else f"{finding}.",
            evidence,
        )
    outcome: Outcome = "left out" if trail.structure == found else "removed"
    trail.structure = found
    if whole != found:
        evidence = tests.compare(whole, found)
        other = "other " if found != found.separated(block, members) else ""
        reason = "Among the SDs that stay, they add too little, in pairs or all together."
        label = f"{other}correlations of {_names(trail, block, members)}"
        trail.note("correlations again", label, outcome, reason, evidence)


def _sets_within(structure: Structure, block: int, members: Members) -> Iterator[Members]:
    return (each for each in structure.blocks[block] if each[0] in members)


def _names(trail: SearchPath, block: int, members: Members) -> str:
    labels = column_labels(trail.model, trail.model.blocks[block])
    return f"{', '.join(labels[k] for k in members)} | {trail.model.blocks[block].group}"


def _threshold(
    trail: SearchPath, rule: Rule, block: int, first: set[int] | Members, second: set[int] | Members
) -> float:
    sides = [
        [term for term in trail.terms if term.block == block and not set(columns).isdisjoint(term.columns)]
        for columns in (first, second)
    ]
    is_uncentred = any(
        (margin.is_margin_of(slope) or (margin == slope and slope.source.width > 1))
        and not slope.source.centred
        for margins, slopes in (sides, sides[::-1])
        for margin in margins
        for slope in slopes
    )
    return rule.uncentred_correlation if is_uncentred else rule.correlation
