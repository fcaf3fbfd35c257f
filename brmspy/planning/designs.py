"""The rows of a study that has not been run: laid out from its factors, or grown from a pilot's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import IntArray, distinct_rows
from brmspy.design.columns import column_of
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.posterior.options import is_whole

LIST, REPEAT = "list", "repeat"
REPEATS, ROWS = "repeats", "rows"
"""The sizes that are no columns."""
MOST_ROWS = 10**7
MOST_VALUES, BINS = 8, 4
"""A number with more values than this is a covariate, which is balanced by its quartiles."""


def lay_out(units: Mapping[str, Any], within: Any, between: Any, repeats: Any, rotates: bool) -> pd.DataFrame:
    if not units:
        raise BrmspyError("Give the number of each kind of unit, as in factorial(subj=40, item=16).")
    counts = {name: count_of(name, count) for name, count in units.items()}
    conditions, owned = _cells("within", within), _between(between, counts)
    rotates = rotates and len(counts) > 1 and len(conditions) > 1
    shape = (*counts.values(), 1 if rotates else len(conditions), count_of(REPEATS, repeats))
    _check_rows(prod(shape))
    *positions, condition, repeat = np.indices(shape).reshape(len(shape), -1)
    parts = [pd.DataFrame({name: position + 1 for name, position in zip(counts, positions, strict=True)})]
    for (name, count), position in zip(counts.items(), positions, strict=True):
        # Neighbours share a cell, so each cell runs through the lists in turn.
        parts += [owned[name].iloc[position * len(owned[name]) // count]] if name in owned else []
    if rotates:
        condition = np.sum(positions, axis=0) % len(conditions)
        parts.append(pd.DataFrame({LIST: positions[0] % len(conditions) + 1}))
    parts += [conditions.iloc[condition], *[pd.DataFrame({REPEAT: repeat + 1})] * (shape[-1] > 1)]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise BrmspyError(f"The design would have two columns called {repeated[0]!r}. Rename one.")
    return frame


def count_of(name: str, count: Any) -> int:
    if not is_whole(count, 1):
        raise BrmspyError(f"{name} must be a whole number, 1 or more, not {count!r}.")
    return int(count)


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise BrmspyError(f"The design would have {count:,} rows; the limit is {MOST_ROWS:,}.")


def _between(between: Any, counts: Mapping[str, int]) -> dict[str, pd.DataFrame]:
    example = "as in between={'subj': {'group': ['L1', 'L2']}}"
    if not isinstance(between, Mapping | None):
        raise BrmspyError(f"between takes each unit's factors, {example}.")
    owned = {}
    for unit, factors in (between or {}).items():
        if unit not in counts:
            raise BrmspyError(
                f"between names {unit!r}, which is no unit.{did_you_mean(str(unit), counts)} "
                f"It takes each unit's factors, {example}."
            )
        owned[unit] = _cells(f"between[{unit!r}]", factors)
        if counts[unit] < len(owned[unit]):
            raise BrmspyError(f"{unit}={counts[unit]} cannot fill the {len(owned[unit])} cells between them.")
    return owned


def _cells(argument: str, factors: Any) -> pd.DataFrame:
    """Every combination of levels. Text keeps the order in which it is given, and numbers stay numbers."""
    if not isinstance(factors, Mapping | None):
        raise BrmspyError(f"{argument} takes each factor's levels, as in {{'cond': ['a', 'b']}}.")
    cells = pd.DataFrame(index=[0])
    for name, given in (factors or {}).items():
        levels = pd.Series(list(given) if pd.api.types.is_list_like(given) else [])
        if levels.empty or levels.isna().any() or not levels.is_unique:
            raise BrmspyError(f"{name!r} needs a list of distinct levels, such as ['a', 'b'], not {given!r}.")
        if not pd.api.types.is_numeric_dtype(levels):
            levels = levels.astype(pd.CategoricalDtype(levels.tolist()))
        cells = cells.merge(levels.to_frame(name), how="cross")
    return cells


def resized(
    frame: pd.DataFrame, sizes: Mapping[str, int], predictors: Collection[str], groups: Collection[str]
) -> pd.DataFrame:
    """With this many levels of each named column. `predictors` and `groups` are the model's columns."""
    # Schools come before their classes, since more schools bring more classes.
    for name in sorted(sizes, key=lambda each: _units(frame, each).max()):
        units, size = _units(frame, name), sizes[name]
        _check_rows(len(frame) * size // (units.max() + 1))
        if name in predictors and name not in groups and frame[name].dtype.kind in "iuf":
            frame = _along(frame, name, size, [each for each in groups if each not in predictors])
            continue
        if name == REPEATS and REPEAT not in frame:
            taken = np.zeros(size, dtype=np.int64)
        else:
            taken = _balanced_choice(frame, units, size, predictors, [*groups, *sizes])
        # What lies within one unit, as its classes lie within a school, is new in each copy of it.
        nested = [
            each for each in groups if each not in predictors and _is_constant(units, _codes(frame[each]))
        ]
        if name == REPEATS:  # Subjects and items are the same in a repeat, unless each row has its own.
            nested = [each for each in nested if frame[each].is_unique and each not in sizes]
        own = REPEAT if name == REPEATS and name not in frame else name
        frame = _copies(frame, units, taken, {*nested, *[own] * (own in frame)})
    for name in (name for name in sizes if name in frame):
        if (count := _units(frame, name).max() + 1) != sizes[name]:
            raise BrmspyError(
                f"The other sizes leave this design with {count} levels of {name}, not {sizes[name]}. "
                "Vary fewer sizes at once, or pass a design of each size."
            )
    return frame


def _along(frame: pd.DataFrame, name: str, size: int, groups: Collection[str]) -> pd.DataFrame:
    """A numeric predictor, such as the day, keeps its first values, or goes on in the same steps."""
    values, units = np.unique(frame[name].to_numpy(float), return_inverse=True)
    steps, taken = np.diff(values), np.arange(size) % len(values)
    if size > len(values) and not (len(steps) and np.allclose(steps, steps[0], atol=0)):
        raise BrmspyError(
            f"The values of {name} are not evenly spaced, so brmspy cannot tell which would come next. "
            "Pass a design of each size."
        )
    values = np.append(values, values[-1] + steps[:1].sum() * np.arange(1, size - len(values) + 1))
    nested = [each for each in groups if _is_constant(units, _codes(frame[each]))]
    grown = _copies(frame, units, taken, nested)
    grown[name] = np.repeat(values[:size], np.bincount(units)[taken])
    return grown


def _units(frame: pd.DataFrame, name: str) -> IntArray:
    if name == REPEATS and name not in frame:
        return _codes(frame[REPEAT]) if REPEAT in frame else np.zeros(len(frame), dtype=np.int64)
    if name == ROWS and name not in frame:
        return np.arange(len(frame))
    return _codes(column_of(frame, name))


def _codes(column: pd.Series) -> IntArray:
    return np.asarray(pd.factorize(column, use_na_sentinel=False)[0], dtype=np.int64)


def _is_constant(values: IntArray, within: IntArray) -> bool:
    return distinct_rows([within, values], len(values)).size == within.max() + 1


def _balanced_choice(
    frame: pd.DataFrame, units: IntArray, size: int, predictors: Collection[str], groups: Collection[str]
) -> IntArray:
    """Every unit as often as fits, and then the remainder, each to keep the design nearest its proportions.

    That is herding (Welling, 2009): with f a unit's features and m their mean, the k-th unit minimises the
    distance from the sum of the features so far to k m.
    """
    count = units.max() + 1
    cycles, remainder = divmod(size, count)
    features = _features(frame, units, predictors, groups)
    mean, squares = features.mean(axis=0), features.multiply(features).sum(axis=1)
    excess, chosen = np.zeros(len(mean)), list[int]()
    for _ in range(remainder):
        excess -= mean
        chosen.append(int(np.argmin((2 * (features @ excess) + squares).round(9))))
        excess += features[[chosen[-1]]].toarray()[0]
        squares[chosen[-1]] = np.inf
    return np.array([*np.tile(np.arange(count), cycles), *sorted(chosen)], dtype=np.int64)


def _features(
    frame: pd.DataFrame, units: IntArray, predictors: Collection[str], groups: Collection[str]
) -> sparse.csr_array:
    """By weight: the factors between units, their cells, the lists of a Latin square, and covariates."""
    between, within = list[IntArray](), list[IntArray]()
    covariates = [_quartiles(pd.Series(np.bincount(units)[units]))]  # Units differ in their missing rows.
    for name in dict.fromkeys([*predictors, *groups]):
        if (
            name not in frame
            or (codes := _codes(frame[name])).max() == units.max()
            and (codes == units).all()
        ):
            continue
        if name not in groups and codes.max() >= MOST_VALUES and pd.api.types.is_numeric_dtype(frame[name]):
            covariates.append(_quartiles(frame[name]))
        else:
            (between if _is_constant(codes, units) else within).append(codes)

    def shares(columns: Sequence[IntArray], weight: float) -> sparse.csr_array:
        cells = distinct_rows([np.zeros_like(units), *columns], len(units)).of_row
        counts = sparse.csr_array((np.ones(len(units)), (units, cells)))
        return sparse.diags_array(weight / np.sqrt(counts.multiply(counts).sum(axis=1))) @ counts

    parts = [*(shares([each], 100) for each in between), shares(between, 30), shares(within, 5)]
    parts += [shares([*between, *within], 5), *(shares([each], 1) for each in covariates)]
    return sparse.hstack(parts, format="csr")


def _quartiles(column: pd.Series) -> IntArray:
    return _codes(np.ceil(column.rank(pct=True) * BINS))  # type: ignore[arg-type]


def _copies(frame: pd.DataFrame, units: IntArray, taken: IntArray, relabelled: Iterable[str]) -> pd.DataFrame:
    members = np.split(np.argsort(units, kind="stable"), np.cumsum(np.bincount(units))[:-1])
    rows = np.concatenate([members[unit] for unit in taken])
    copy = np.repeat(pd.Series(taken).groupby(taken).cumcount().to_numpy(), np.bincount(units)[taken])
    grown = frame.iloc[rows].reset_index(drop=True)
    for name in relabelled if copy.any() else ():
        if pd.api.types.is_integer_dtype(old := frame[name]):
            grown[name] = grown[name].astype(np.int64) + copy * (int(old.max()) - int(old.min()) + 1)
        else:
            pairs = zip(grown[name], copy, strict=True)
            grown[name] = [label_of(label) + f" (copy {number})" * bool(number) for label, number in pairs]
    return grown
