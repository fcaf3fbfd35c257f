"""Whether models scored the same observations, and how to put their scores on one scale."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.scored import Scored, ScoredResponse
from brmspy.design.design import places_of
from brmspy.errors import BrmspyError, listing


class Alignment(NamedTuple):
    rows: Mapping[str, IntArray]
    """Each model's rows, in the order of the first model's."""
    units: Mapping[str, IntArray]
    """Likewise what it scored: rows or groups."""
    log_jacobians: Mapping[str, FloatArray]
    """What to add to each model's own scores."""
    notes: tuple[str, ...]


def align(scored: Mapping[str, Scored]) -> Alignment:
    """Raises, naming the cause, unless the scores can be compared."""
    (base_name, base), *_ = scored.items()
    pairs = {name: f"{base_name!r} and {name!r}" for name in scored}
    rows = {name: _row_order(base, each, (base_name, name)) for name, each in scored.items()}
    outcomes = {name: _matched_outcomes(base, each, pairs[name]) for name, each in scored.items()}
    shifts, notes = {name: np.zeros(len(base.index)) for name in scored}, []
    for position, first in enumerate(base.outcomes):
        current = {name: each[position] for name, each in outcomes.items()}
        same = [_same_scale(first, each, rows[name], pairs[name]) for name, each in current.items()]
        notes += _unchecked_censoring(current)
        if not all(same):
            for name, each in current.items():
                shifts[name] += _log_jacobian(first, each, rows[name], pairs[name])
            notes.append(_jacobian_note(current))
    units = {name: _unit_order(base, each, rows[name], pairs[name]) for name, each in scored.items()}
    return Alignment(rows, units, {name: scored[name].by_unit(shifts[name]) for name in scored}, tuple(notes))


def _row_order(base: Scored, other: Scored, names: tuple[str, str]) -> IntArray:
    """By the index; or, where that says nothing of the rows, in order if the responses then agree."""
    if len(base.index) != len(other.index):
        raise BrmspyError(_different_rows(base, other, names))
    in_order, first, second = np.arange(len(base.index)), base.outcomes[0], other.outcomes[0]
    lost_others = bool(base.missing and other.missing) and not np.array_equal(base.positions, other.positions)
    if base.index.equals(other.index) and (base.index.is_unique or not lost_others):
        return in_order
    by_label = places_of(base.index, other.index) if base.index.is_unique else None
    if by_label is not None and _same_values(first, second, by_label):
        return by_label
    if not lost_others and _is_relabelled(base, other) and _same_values(first, second, in_order):
        return in_order
    if by_label is None:
        raise BrmspyError(_different_rows(base, other, names))
    return by_label


def _is_relabelled(base: Scored, other: Scored) -> bool:
    """Whether one index was reset, before rows were dropped or after; or the two have no label in common."""
    numberings = [np.arange(len(base.index))]
    if np.array_equal(base.positions, other.positions):
        numberings.append(base.positions)
    is_reset = any(each.index.equals(pd.Index(numbers)) for each in (base, other) for numbers in numberings)
    return is_reset or set(base.index).isdisjoint(other.index)


def _same_values(first: ScoredResponse, other: ScoredResponse, rows: IntArray) -> bool:
    return _same(first.y, other.y[rows]) or _same_column(first, other, rows)


def _different_rows(base: Scored, other: Scored, names: tuple[str, str]) -> str:
    start = f"{names[0]!r} and {names[1]!r} were fitted to different rows"
    counts = f"({len(base.index)} and {len(other.index)} of them)"
    if any(np.isnan(outcome.y).any() for each in (base, other) for outcome in each.outcomes):
        return (
            f"{start} {counts}. mi() and subset() keep rows that other models drop. Write them on the "
            "response in both models, and give both the same rows."
        )
    causes = {
        name: [column for column in own.missing if column not in rest.missing]
        for name, own, rest in zip(names, (base, other), (other, base), strict=True)
    }
    if lost := [f"{name!r} lost rows to missing values in {listing(c)}" for name, c in causes.items() if c]:
        columns = [column for each in causes.values() for column in each]
        return f"{start} {counts}: {', and '.join(lost)}. Fit both to data.dropna(subset={columns})."
    return f"{start} {counts}, so their scores cannot be compared. Fit both to the same data frame."


def _matched_outcomes(base: Scored, other: Scored, pair: str) -> list[ScoredResponse]:
    if len(base.outcomes) != len(other.outcomes):
        labels = [listing(outcome.label for outcome in each.outcomes) for each in (base, other)]
        raise BrmspyError(
            f"{pair} score different responses: {labels[0]} against {labels[1]}. Choose one with resp=."
        )
    by_columns = {outcome.columns: outcome for outcome in other.outcomes}
    if len(by_columns) == len(base.outcomes) and set(by_columns) == {each.columns for each in base.outcomes}:
        return [by_columns[each.columns] for each in base.outcomes]
    return list(other.outcomes)


def _same_scale(first: ScoredResponse, other: ScoredResponse, rows: IntArray, pair: str) -> bool:
    if not np.array_equal(first.is_censored, other.is_censored[rows]):
        raise BrmspyError(
            f"{pair} censor different rows, and a censored row's probability cannot be compared with the "
            "likelihood of an exact value. Give both the same cens() term."
        )
    if not np.array_equal(first.is_probability, other.is_probability[rows]):
        raise BrmspyError(
            f"{pair} cannot be compared: of their families, {first.family} and {other.family}, one gives a "
            "probability (discrete) where the other gives a density (continuous), which depends on the "
            "units. Compare families of one kind, and judge across kinds with pp_check()."
        )
    weights = [np.ones(len(rows)) if each.weights is None else each.weights for each in (first, other)]
    if not _same(weights[0], weights[1][rows]):
        raise BrmspyError(f"{pair} weigh the rows differently. Give both the same weights() term.")
    _require_same_choices(first, other, rows, pair)
    is_recoded = not _same(first.y, other.y[rows])
    # Recoding categories, or shifting counts, leaves their probabilities alone.
    can_recode = first.is_discrete and first.y.ndim == other.y.ndim == 1 and first.columns == other.columns
    if is_recoded and not (can_recode and same_partition(first.y, other.y[rows])):
        return False
    _require_same_trials(first, other, rows, pair)
    # A range of counts survives only a shift: reversed, "above y" would be "below y", not "at most y".
    if is_recoded and first.is_censored.any() and np.ptp(first.y - other.y[rows]):
        raise BrmspyError(
            f"{pair} censor counts that are coded differently, {first.label!r} and {other.label!r}, so their "
            "censored rows stand for different values. Give both the same response."
        )
    _require_same_ranges(first, other, rows, pair)
    return True


def _require_same_choices(first: ScoredResponse, other: ScoredResponse, rows: IntArray, pair: str) -> None:
    """Which choice is called the upper makes no difference."""
    own, theirs = (each.event.decisions if each.event else None for each in (first, other))
    if own is None and theirs is None:
        return
    if own is None or theirs is None or not same_partition(own, theirs[rows]):
        raise BrmspyError(
            f"{pair} score different things: with dec(), a row's likelihood is that of its time and its "
            "choice together. Compare it only with a model of the same times and choices."
        )


def _require_same_trials(first: ScoredResponse, other: ScoredResponse, rows: IntArray, pair: str) -> None:
    one, two = (each.event.trials if each.event else None for each in (first, other))
    if one is not None and two is not None and not np.array_equal(one, two[rows]):
        raise BrmspyError(
            f"{pair} count {first.label!r} out of different numbers of trials, so they score different "
            "observations. Give both the same trials() term."
        )


def _require_same_ranges(
    first: ScoredResponse, other: ScoredResponse, rows: IntArray, pair: str, untransformed: bool = False
) -> None:
    """The values agree on this scale, so a censored row's range is told by its reach."""
    events = [each.event for each in (first, other) if each.event]
    reaches = [each.untransformed_reach if untransformed else each.reach for each in events]
    if len(reaches) < 2 or reaches[0] is None or reaches[1] is None:
        return
    one, two, name = reaches[0], reaches[1][rows], first.columns[0] if untransformed else first.label
    if not np.array_equal(np.sign(one), np.sign(two)):
        raise BrmspyError(
            f"{pair} censor {name} on opposite sides, so they score different events. A decreasing transform "
            "turns the sides round: 'right' for rt is 'left' for 1000/rt. Give both the same sides on the "
            f"scale of {name}, or use an increasing transform, such as -1000/rt."
        )
    if not np.allclose(one, two, rtol=1e-4, atol=0):
        raise BrmspyError(
            f"{pair} censor {name} to intervals with different ends, so they score different events. Give "
            "both the same ends, each on its response's scale, as in log(rt) | cens(c, log(end))."
        )


def _unchecked_censoring(outcomes: Mapping[str, ScoredResponse]) -> list[str]:
    return [
        f"The saved result of {name} does not say on which side its rows are censored, so that was not "
        "checked. To check it, compare the fits."
        for name, each in outcomes.items()
        if each.event is None and each.is_censored.any()
    ]


def _log_jacobian(first: ScoredResponse, other: ScoredResponse, rows: IntArray, pair: str) -> FloatArray:
    if other.log_jacobian is not None and (other is first or _same_column(first, other, rows)):
        _require_same_ranges(first, other, rows, pair, untransformed=True)
        return other.log_jacobian
    if other is first:
        return np.zeros(len(rows))
    if first.label == other.label:
        raise BrmspyError(
            f"{pair} were fitted to different values of {first.label!r}, or to different rows, or to rows in "
            "another order. Fit both to the same data frame."
        )
    raise BrmspyError(
        f"{pair} have different responses, {first.label!r} and {other.label!r}, and neither is a known "
        "one-to-one transform of the other. Write a transform in the formula, as in log(rt) ~ x, so that "
        "its Jacobian can be applied."
    )


def _same_column(first: ScoredResponse, other: ScoredResponse, rows: IntArray) -> bool:
    if first.untransformed is None or other.untransformed is None:
        return False
    return _same(first.untransformed, other.untransformed[rows])


def _jacobian_note(outcomes: Mapping[str, ScoredResponse]) -> str:
    moved = [f"{name} ({each.label})" for name, each in outcomes.items() if np.any(each.log_jacobian)]
    column = next(iter(outcomes.values())).columns[0]
    return (
        f"The responses are on different scales. Every score here is on the scale of {column}: "
        f"the log Jacobian of the transform was added for {', '.join(moved)}."
    )


def _unit_order(base: Scored, other: Scored, rows: IntArray, pair: str) -> IntArray:
    if base.grouping is None and other.grouping is None:
        return rows
    if base.grouping and other.grouping and same_partition(base.grouping.index, other.grouping.index[rows]):
        order = np.empty(len(base.grouping.levels), np.int64)
        order[base.grouping.index] = other.grouping.index[rows]
        return order
    raise BrmspyError(
        f"{pair} leave out different things: {base.noun} against {other.noun}. Give both the same group=."
    )


def same_partition(first: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(pd.factorize(first)[0], pd.factorize(other)[0])


def _same(first: FloatArray, other: FloatArray) -> bool:
    """To the rounding of single precision, but never so loosely as to hide the values' own spread."""
    if not np.array_equal(np.isnan(first), np.isnan(other)):
        return False
    first, other = first[~np.isnan(first)], other[~np.isnan(other)]
    tolerance = np.minimum(2e-7 * np.abs(first), 1e-4 * np.ptp(first))
    return first.shape == other.shape and bool(np.all(np.abs(first - other) <= tolerance))
