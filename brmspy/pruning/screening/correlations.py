"""Which correlations go: first all of a factor's at once, then set by set among the SDs that stay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from brmspy.model.names import column_labels
from brmspy.pruning.rules import Rule
from brmspy.pruning.screening.screen import Evidence, Tests
from brmspy.pruning.screening.slopes import Link
from brmspy.pruning.structure import Members, Structure
from brmspy.pruning.trail import Trail


def remove_correlations(trail: Trail, tests: Tests, rule: Rule) -> None:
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
        dimensions = f"rePCA finds variance in {rank} of {len(columns)} dimensions."
        if evidence.p < threshold:
            reason = f"The fit is worse without them ({evidence}, below {threshold:g}). {dimensions}"
            trail.note("correlations", label, "kept", reason, evidence)
        else:
            trail.structure = after
            reason = (
                f"The fit is about as good without them ({evidence}, not below {threshold:g}). {dimensions}"
            )
            trail.note("correlations", label, "removed", reason, evidence)


def retry_correlations(trail: Trail, tests: Tests, rule: Rule, links: Sequence[Link]) -> None:
    """Each set of the maximal model is built up again from its surviving columns."""
    for block, sets in enumerate(trail.maximal.limited_to(trail.structure).blocks):
        for members in sets:
            least = trail.protection.applied_to(trail.structure.separated(block, members))
            for link in links:
                least = least.joined(*link) if link[0] == block and link[1][0] in members else least
            if len(members) > 1:
                _settle(trail, tests, block, members, _grow(trail, tests, rule, block, members, least), least)


def _grow(
    trail: Trail, tests: Tests, rule: Rule, block: int, members: Members, least: Structure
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


def _strength(evidence: Evidence, threshold: float) -> float:
    """Below 1 if the correlations should stay, as they do where they could not be tested."""
    return 0.0 if evidence.is_missing else evidence.p / threshold


def _settle(
    trail: Trail, tests: Tests, block: int, members: Members, found: Structure, least: Structure
) -> None:
    before, whole = trail.structure, found.joined(block, members)
    for kept in (each for each in _sets_within(found, block, members) if len(each) > 1):
        was_there = any(set(kept) <= set(each) for each in before.blocks[block])
        trail.structure = trail.structure.joined(block, kept)
        evidence = tests.compare(found, found.separated(block, kept))
        finding = (
            "They stay with the terms that need them"
            if kept in least.blocks[block]
            else "The fit is better with them"
        )
        trail.note(
            "correlations again",
            f"correlations of {_names(trail, block, kept)}",
            "undecided" if evidence.is_missing else "kept" if was_there else "restored",
            evidence.why_missing if evidence.is_missing else f"{finding} ({evidence}).",
            evidence,
        )
    trail.structure = found
    if whole != found:
        evidence = tests.compare(whole, found)
        other = "other " if found != found.separated(block, members) else ""
        reason = f"Among the SDs that stay, they add too little, in pairs or all together ({evidence})."
        label = f"{other}correlations of {_names(trail, block, members)}"
        trail.note("correlations again", label, "removed", reason, evidence)


def _sets_within(structure: Structure, block: int, members: Members) -> Iterator[Members]:
    return (each for each in structure.blocks[block] if each[0] in members)


def _names(trail: Trail, block: int, members: Members) -> str:
    labels = column_labels(trail.model, trail.model.blocks[block])
    return f"{', '.join(labels[k] for k in members)} | {trail.model.blocks[block].group}"


def _threshold(
    trail: Trail, rule: Rule, block: int, first: set[int] | Members, second: set[int] | Members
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
