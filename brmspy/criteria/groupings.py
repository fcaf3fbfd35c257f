"""Rows that are left out and scored together: groups, and the folds of cross-validation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design.columns import find_column, match_name
from brmspy.design.factors import as_factor
from brmspy.design.table import clean_column
from brmspy.errors import BrmspyError
from brmspy.fitting import derive_seed
from brmspy.model import Model
from brmspy.storage import storable


@storable("scored_grouping")
@dataclass(frozen=True, eq=False)
class Grouping:
    name: str
    levels: tuple[str, ...]
    index: IntArray

    def members(self) -> list[IntArray]:
        """The rows of each level."""
        return members_of(self.index, len(self.levels))

    def take(self, rows: IntArray) -> Grouping:
        return replace(self, index=self.index[rows])


def members_of(index: IntArray, n_levels: int = 0) -> list[IntArray]:
    """The places of each value in `index`."""
    ends = np.bincount(index, minlength=n_levels).cumsum()
    return np.split(np.argsort(index, kind="stable"), ends[:-1])


def grouping_of(model: Model, name: str) -> Grouping | None:
    """One of the model's grouping factors, or else one of its columns."""
    parts = [match_name(part, model.design.data.columns) or part for part in name.split(":")]
    for block in model.blocks:
        if sorted(block.group.split(":")) == sorted(parts) and block.index.ndim == 1:
            return Grouping(block.group, block.levels, block.index)
    column = find_column(model.design.data, name)
    return None if column is None else read_grouping(name, column)


def read_grouping(name: str, values: pd.Series) -> Grouping:
    """The user's labels make the levels that they would make in a formula."""
    if values.dtype == object and pd.api.types.infer_dtype(values).startswith("mixed"):
        # Values that cannot be ordered or hashed still have their text.
        values = values.map(lambda value: value if np.isscalar(value) else str(value), na_action="ignore")
    factor = as_factor(clean_column(values, name))
    if missing := np.count_nonzero(factor.codes < 0):
        raise BrmspyError(
            f"{name} is missing in {missing} of the fit's rows. Fill it in, or fit without them."
        )
    levels = factor.present()
    return Grouping(name, levels, factor.codes_in(levels).astype(np.int64))


def as_grouping(name: str, labels: np.ndarray) -> Grouping:
    """For labels that are already clean, as a plan's are."""
    index, levels = pd.factorize(pd.Series(labels), sort=True)
    return Grouping(name, tuple(map(str, levels)), index.astype(np.int64))


def require_levels(grouping: Grouping) -> Grouping:
    if len(grouping.levels) < 2:
        raise BrmspyError(f"{grouping.name} has one level, so nothing is left to fit once it is held out.")
    return grouping


DEFAULT_FOLDS = 10
KINDS = ("random", "stratified", "grouped", "loo")


@dataclass(frozen=True, eq=False)
class FoldPlan:
    folds: np.ndarray
    """Each row's fold: numbers from 1, or the user's own labels."""
    grouping: Grouping | None
    """What is scored jointly; None for single rows."""

    def take(self, rows: IntArray) -> FoldPlan:
        return FoldPlan(self.folds[rows], self.grouping and self.grouping.take(rows))


def plan_folds(
    n_rows: int, count: Any, folds: str | np.ndarray | None, group: Grouping | None, joint: Any, seed: int
) -> FoldPlan:
    """`folds` is one of `KINDS`, or each row's label. The plan depends on no model."""
    if isinstance(folds, np.ndarray):
        _check_given(folds, count)
        labels, is_grouped = folds, group is not None
    else:
        rng = np.random.default_rng(derive_seed(seed, "folds"))
        labels, is_grouped = _drawn(n_rows, count, folds, group, rng) + 1, folds in (None, "grouped")
    return FoldPlan(labels, _scored_together(labels, group, is_grouped, joint))


def _drawn(
    n_rows: int, count: Any, kind: str | None, group: Grouping | None, rng: np.random.Generator
) -> IntArray:
    if kind in ("random", "loo") and group is not None:
        raise BrmspyError(
            f"folds={kind!r} takes no group. Use folds='grouped' or 'stratified', or drop group."
        )
    if kind == "loo":
        if count not in (None, n_rows):
            raise BrmspyError(f"folds='loo' makes one fold for each of the {n_rows} rows. Leave out K.")
        return np.arange(n_rows)
    if group is None:
        if kind in ("stratified", "grouped"):
            raise BrmspyError(f"folds={kind!r} needs group=, the column by which to split the rows.")
        return rng.permutation(n_rows) % _count(count, n_rows, "rows")
    if kind is None and count is None:
        return require_levels(group).index
    # Levels in order of appearance, so that the folds do not depend on how a model sorts them.
    levels = pd.factorize(group.index)[0]
    if kind == "stratified":
        places = np.lexsort((rng.permutation(n_rows), levels)).argsort()
        return places % _count(count, n_rows, "rows")
    size = len(require_levels(group).levels)
    return (rng.permutation(size) % _count(count, size, f"levels of {group.name}"))[levels]


def _count(count: Any, most: int, noun: str) -> int:
    count = min(DEFAULT_FOLDS, most) if count is None else count
    if not (isinstance(count, Real) and float(count).is_integer() and 2 <= float(count) <= most):
        raise BrmspyError(f"K must be a whole number from 2 to the {most} {noun}, not {count!r}.")
    return int(float(count))


def _check_given(folds: np.ndarray, count: Any) -> None:
    found = len(require_levels(as_grouping("folds", folds)).levels)
    if count is not None and count != found:
        raise BrmspyError(f"K is {count!r}, but folds has {found} distinct values. Leave out K.")


def _scored_together(
    folds: np.ndarray, group: Grouping | None, is_grouped: bool, joint: Any
) -> Grouping | None:
    if joint is None:
        joint = is_grouped and group is not None
    if not np.isscalar(joint) or joint not in (False, True, "obs", "fold", "group"):
        raise BrmspyError(f"joint must be True, False, 'fold' or 'group', not {joint!r}.")
    if joint in (False, "obs"):
        return None
    by_fold = as_grouping("fold", folds)
    if joint == "fold" or (joint != "group" and group is None):
        return by_fold
    if group is None:
        raise BrmspyError("joint='group' needs group=, the column whose levels are scored jointly.")
    for level, rows in zip(group.levels, group.members(), strict=True):
        if np.ptp(by_fold.index[rows]):
            raise BrmspyError(
                f"The level {level!r} of {group.name} is in several folds, so it cannot be scored jointly. "
                "Keep each level in one fold, or pass joint=False."
            )
    return group
