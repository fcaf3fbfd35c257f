"""Rows that are left out, and scored, together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design.columns import find_column, match_name
from brmspy.design.factors import as_factor
from brmspy.design.table import clean_column
from brmspy.errors import BrmspyError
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
        if sorted(block.group.split(":")) == sorted(parts):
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
