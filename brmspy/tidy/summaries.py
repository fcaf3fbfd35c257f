"""Point estimates, intervals and comparisons within the groups of a long frame."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design import as_frame
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.posterior.estimates import Interval, Point, centres_and_bounds, check_widths
from brmspy.posterior.options import check_choice, listed
from brmspy.tidy.frames import DRAW_COLUMNS, check_frame, long_frame

_LABELS = (".row", ".category", ".response", ".variable")


@dataclass(frozen=True, eq=False)
class Groups:
    labels: pd.DataFrame
    """A row for each group."""
    order: IntArray | slice
    """Puts the frame's rows group after group."""
    sizes: IntArray

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Sequence[Any], sort: bool) -> Groups:
        """A long frame repeats its labels in runs, so only the first row of each run is looked up."""
        is_first = np.arange(len(frame)) == 0
        for name in names:
            is_first[1:] |= _may_differ(frame[name])
        starts = np.flatnonzero(is_first)
        lengths, heads = np.diff(starts, append=len(frame)), frame[list(names)].iloc[starts]
        codes: Any = np.zeros(1, dtype=np.int64)
        if names:
            codes = heads.groupby(list(names), sort=sort, dropna=False, observed=True).ngroup().to_numpy()
        _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
        order: IntArray | slice = slice(None)
        if (np.diff(codes) < 0).any():
            runs = np.argsort(codes, kind="stable")
            moved = starts[runs] - (np.cumsum(lengths[runs]) - lengths[runs])
            order = np.repeat(moved, lengths[runs]) + np.arange(len(frame))
        sizes = np.bincount(codes, lengths).astype(np.int64)
        return cls(heads.iloc[first].reset_index(drop=True), order, sizes)

    def matrices(self, values: np.ndarray) -> Iterator[tuple[IntArray, np.ndarray]]:
        """For each size of group: those groups, and their values as rows x groups."""
        ordered, starts = values[self.order], np.cumsum(self.sizes) - self.sizes
        for size in np.unique(self.sizes):
            own = np.flatnonzero(self.sizes == size)
            whole = len(own) == len(self.sizes)
            yield (
                own,
                (ordered.reshape(-1, size) if whole else ordered[starts[own, None] + np.arange(size)]).T,
            )


def _may_differ(column: pd.Series) -> BoolArray:
    """From the row before."""
    values: Any = column.array
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = values.codes
    elif column.dtype == object or getattr(column.dtype, "storage", None) == "python":
        # A repeated label is one object, and addresses compare many times faster than text.
        values = np.frombuffer(np.asarray(values).tobytes(), np.intp)
    else:
        is_missing = column.isna().to_numpy()
        if isinstance(column.dtype, np.dtype):
            differs = column.to_numpy()[1:] != column.to_numpy()[:-1]
        else:
            differs = pd.array(values[1:] != values[:-1]).to_numpy(bool, na_value=True)
        return np.asarray(differs & ~(is_missing[1:] & is_missing[:-1]))
    return np.asarray(values[1:] != values[:-1])


@dataclass(frozen=True, eq=False)
class LongFrame:
    frame: pd.DataFrame

    @classmethod
    def of(cls, data: Any) -> LongFrame:
        frame = as_frame(data)
        if isinstance(frame.columns, pd.MultiIndex):
            frame = frame.set_axis([" ".join(map(str, name)) for name in frame.columns], axis=1)
        # A groupby leaves its keys in the index.
        if keys := [name for name in frame.index.names if name is not None and name not in frame]:
            frame = frame.reset_index(keys) if ".draw" in keys else frame
        if not len(frame):
            raise BrmspyError("The frame of draws has no rows.")
        if not frame.columns.is_unique:
            raise BrmspyError("The frame of draws has two columns of one name. Rename or drop one.")
        return cls(frame)

    def names(self, given: Any) -> list[Any]:
        for name in listed(given):
            if not (pd.api.types.is_hashable(name) and name in self.frame):
                known = list(map(str, self.frame))
                hint = did_you_mean(str(name), known) or f" It has {listing(known, 20)}."
                raise BrmspyError(f"The frame has no column {name!r:.80}.{hint}")
        return list(dict.fromkeys(listed(given)))

    @cached_property
    def n_draws(self) -> int:
        if ".draw" not in self.frame:
            return len(self.frame)
        draw = self.frame[".draw"].to_numpy()
        is_count = draw.dtype.kind == "i" and 0 <= draw.min() <= draw.max() < 2**24
        return int(np.count_nonzero(np.bincount(draw))) if is_count else len(pd.unique(draw))

    @cached_property
    def labels(self) -> list[Any]:
        """The columns that say what a draw is of: those that are not numbers, or stand left of `.draw`."""
        frame = self.frame.drop(columns=[".chain", ".iteration"], errors="ignore")
        left: Any = frame.columns[: list(frame).index(".draw")] if ".draw" in frame else []
        if self.n_draws == len(frame):
            # As in a table with a column for each parameter, which has `.draw` last.
            is_wide = frame.columns[-1] == ".draw"
            left = [name for name in left if not is_wide and frame[name].nunique(dropna=False) == 1]
        return [name for name in frame if name in (*left, *_LABELS) or frame[name].dtype.kind not in "biuf"]

    def value_names(self, given: Any, by: Sequence[Any] = ()) -> list[Any]:
        others = {*DRAW_COLUMNS, *by}
        names = (
            [name for name in self.frame if name not in others and name not in self.labels]
            if given is None
            else self.names(given)
        )
        if not names:
            raise BrmspyError("It is unclear which column holds the draws. Name it, as in '.epred'.")
        for name in names:
            if name in by:
                raise BrmspyError(f"{name!r} cannot be both the value and among the groups.")
            if self.frame[name].dtype.kind not in "biuf":
                raise BrmspyError(f"{name!r} does not hold numbers, so it has no estimate or interval.")
        return names

    def one_value(self, given: Any, by: Sequence[Any] = ()) -> Any:
        first, *others = self.value_names(given, by)
        if others:
            raise BrmspyError(f"Name one column of values, among {listing([first, *others])}.")
        return first

    def numbers(self, name: Any) -> FloatArray:
        column = self.frame[name]
        return column.to_numpy(float) if column.dtype == float else column.to_numpy(float, na_value=np.nan)

    def natural_groups(self, values: Sequence[Any]) -> Groups:
        """Those that hold each draw once, in order of appearance."""
        names = [name for name in self.labels if name not in values]
        groups = Groups.of(self.frame, names, sort=False)
        if ".draw" in self.frame and (groups.sizes != self.n_draws).any():
            raise BrmspyError(
                f"It is unclear which rows belong together: {listing(names) or 'no columns'} do not divide "
                "the frame into sets that hold each draw once. Name the columns with by=."
            )
        return groups

    def aligned(self, groups: Groups, name: Any) -> tuple[FloatArray, pd.DataFrame]:
        """Draws x groups, with a draw on each row; and those draws' places."""
        self.names(".draw")
        (_, draws), *others = groups.matrices(self.frame[".draw"].to_numpy())
        values, first = next(groups.matrices(self.numbers(name)))[1], slice(len(draws))
        rows = np.arange(len(draws)) if isinstance(groups.order, slice) else groups.order[first]
        if not others and (draws != draws[:, :1]).any():
            order = np.argsort(draws, axis=0)
            draws, values = np.take_along_axis(draws, order, 0), np.take_along_axis(values, order, 0)
            rows = rows[order[:, 0]]
        if others or (draws != draws[:, :1]).any() or len(pd.unique(draws[:, 0])) < len(draws):
            raise BrmspyError(
                f"Each combination of {listing(groups.labels) or 'labels'} must hold the same draws, once "
                "each. Average within each draw first, as in frame.groupby([..., '.draw'], "
                f"as_index=False)[{name!r}].mean(); or name the other columns that tell the rows apart."
            )
        return values, self.frame[[each for each in DRAW_COLUMNS if each in self.frame]].iloc[rows]


def by_group(data: Any) -> tuple[pd.DataFrame, FloatArray, str, int | None]:
    """Any frame of draws as labels, draws x labels, the values' name, and the number of whole chains."""
    long = LongFrame.of(data)
    names = long.value_names(None)
    groups = long.natural_groups(names)
    if (groups.sizes != groups.sizes[0]).any():
        raise BrmspyError("The groups hold different numbers of draws. point_interval() summarises those.")
    if ".draw" in long.frame:
        parts, (places, *_) = zip(*(long.aligned(groups, name) for name in names), strict=True)
        draws, chains = np.hstack(parts), None
        if (np.diff(places[".draw"].to_numpy()) < 0).any():
            draws = draws[np.argsort(places[".draw"].to_numpy())]
        if ".chain" in places and (lengths := places[".chain"].value_counts()).nunique() == 1:
            chains = len(lengths)
    else:
        draws, chains = np.hstack([next(groups.matrices(long.numbers(name)))[1] for name in names]), None
    labels = groups.labels
    if (
        len((others := labels.drop(columns=".row", errors="ignore")).columns)
        and not others.duplicated().any()
    ):
        labels = others
    if len(names) > 1 or not len(labels.columns):
        which, group = np.divmod(np.arange(draws.shape[1]), len(labels))
        labels = labels.iloc[group].reset_index(drop=True).assign(Parameter=[str(names[k]) for k in which])
    return labels, draws, str(names[0]) if len(names) == 1 else "", chains


def point_intervals(
    data: Any, value: Any, by: Any, prob: Any, point: Point, interval: Interval
) -> pd.DataFrame:
    long, widths = LongFrame.of(data), check_widths(prob)
    chosen = None if by is None else long.names(by)
    names = long.value_names(value, chosen or ())
    groups = long.natural_groups(names) if chosen is None else Groups.of(long.frame, chosen, sort=True)
    width, group = np.divmod(np.arange(len(widths) * len(groups.sizes)), len(groups.sizes))
    columns: dict[Any, Any] = {}
    for name in names:
        centres, bounds = np.empty(len(groups.sizes)), np.empty((len(widths), 2, len(groups.sizes)))
        for own, draws in groups.matrices(long.numbers(name)):
            centres[own], bounds[..., own] = centres_and_bounds(draws, widths, point, interval)
        stem = name if len(names) > 1 else ""
        columns[name] = centres[group]
        columns |= {f"{stem}.lower": bounds[width, 0, group], f"{stem}.upper": bounds[width, 1, group]}
    columns |= {".width": np.take(widths, width), ".point": point, ".interval": interval}
    check_frame([*groups.labels, *columns], 0)
    return pd.concat([groups.labels.iloc[group].reset_index(drop=True), pd.DataFrame(columns)], axis=1)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "-": operator.sub,
    "/": operator.truediv,
    "+": operator.add,
    "*": operator.mul,
}
_COMPARISONS: dict[str, Callable[[int], Any]] = {
    "pairwise": lambda count: combinations(range(count), 2),
    "ordered": lambda count: pairwise(range(count)),
    "control": lambda count: ((0, k) for k in range(1, count)),
}


def compared_levels(data: Any, value: Any, by: Any, comparison: Any, fun: Any, within: Any) -> pd.DataFrame:
    long = LongFrame.of(data)
    if len(listed(by)) != 1:
        raise BrmspyError("by names the one column whose levels are compared. Pass any others as within=.")
    (factor,) = long.names(by)
    if not callable(fun):
        check_choice("fun", fun, _OPERATORS)
    others = [] if within is None else [name for name in long.names(within) if name != factor]
    name = long.one_value(value, [factor, *others])
    if within is None:
        others = [each for each in long.labels if each not in (factor, name, ".row")]
    groups = Groups.of(long.frame, [*others, factor], sort=False)
    draws, places = long.aligned(groups, name)
    codes, levels = pd.factorize(groups.labels[factor], sort=True)
    texts = [str(level) if isinstance(level, bool | np.bool_) else label_of(level) for level in levels]
    pairs = np.array(_pairs(comparison, levels, factor))
    if within is None:
        others = [each for each in others if not _follows(groups.labels[each], codes)]
    sets: Any = (
        groups.labels.groupby(others, sort=False, dropna=False, observed=True).ngroup() if others else 0
    )
    sets = np.broadcast_to(sets, codes.shape)
    # For each combination of the other columns and each level, its column of the draws.
    column = np.full((sets.max() + 1, len(levels)), -1)
    column[sets[codes >= 0], codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    left, right = column[:, pairs[:, 0]], column[:, pairs[:, 1]]
    is_there = (left >= 0) & (right >= 0)
    if not is_there.any():
        raise BrmspyError(
            f"No two of those levels of {factor} occur with the same {listing(others)}. "
            "Say with within= which columns must match."
        )
    check_frame([*others, factor, *places, name], int(is_there.sum()) * len(draws))
    sign = fun if isinstance(fun, str) else "vs"
    titles = pd.Series([f"{texts[first]} {sign} {texts[second]}" for first, second in pairs])
    labels = groups.labels[others].iloc[left[is_there]].reset_index(drop=True)
    labels[factor] = titles.iloc[np.nonzero(is_there)[1]].array
    sides = (draws.T[side[is_there]].ravel() for side in (left, right))
    compared = long_frame(labels, places, {name: (fun if callable(fun) else _OPERATORS[fun])(*sides)})
    if fun in ("/", operator.truediv, np.divide):
        compared.attrs["ratio"] = str(name)
    return compared


def _follows(column: pd.Series, codes: IntArray) -> bool:
    """Whether it only recodes the levels, as a contrast code does, and so cannot be held equal."""
    values = pd.factorize(column, use_na_sentinel=False)[0]
    count = len(set(zip(values, codes, strict=True)))
    return count == len(set(codes)) == len(set(values))


def _pairs(comparison: Any, levels: Any, factor: Any) -> list[tuple[int, int]]:
    """The places of the left and the right level."""
    if len(levels) < 2:
        raise BrmspyError(f"{factor} has only one level here, so there is nothing to compare.")
    if isinstance(comparison, str):
        check_choice("comparison", comparison, ("default", *_COMPARISONS))
        if comparison == "default":
            comparison = "ordered" if getattr(levels, "ordered", False) else "pairwise"
        check_frame([".draw"], len(levels) ** 2 * 100 * (comparison == "pairwise"))
        return [(later, earlier) for earlier, later in _COMPARISONS[comparison](len(levels))]
    places = {label_of(level): place for place, level in enumerate(levels)}
    pairs = [[label_of(level) for level in listed(pair)] for pair in listed(comparison)]
    if not pairs or any(len(pair) != 2 or not places.keys() >= set(pair) for pair in pairs):
        raise BrmspyError(
            f"comparison takes a name, or a list of pairs of levels among {listing(places, 20)}; "
            f"not {comparison!r:.80}."
        )
    return [(places[left], places[right]) for left, right in pairs]
