"""The columns that a model uses, on the rows that have them all."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, IntArray
from brmspy.design.columns import column_of, match_name, read_column
from brmspy.design.data_checks import check_no_total, check_no_units, check_spellings
from brmspy.design.factors import Column, Factor, Origin, as_factor
from brmspy.display import counted
from brmspy.errors import BrmspyError, listing


@dataclass(frozen=True)
class ColumnType:
    kind: Literal["number", "logical", "factor"]
    levels: tuple[str, ...] = ()
    ordered: bool = False
    origin: Origin = "declared"
    precision: str | None = None
    """The float type that held it. None in a fit that was saved when narrow floats kept every digit."""

    @classmethod
    def of(cls, column: Column, precision: str | None) -> ColumnType:
        if isinstance(column, Factor):
            return cls("factor", column.levels, column.ordered, column.origin, precision)
        return cls("logical" if column.dtype.kind == "b" else "number", precision=precision)


@dataclass(frozen=True)
class Dropped:
    """The rows left out for missing values. A row may count under several columns."""

    count: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class DataTable:
    columns: dict[str, Column]
    index: pd.Index
    positions: IntArray
    dropped: Dropped = Dropped()
    declared: frozenset[str] = frozenset()
    """In new data, the Categoricals of text, whose labels are meant as they are spelled."""

    def __len__(self) -> int:
        return len(self.positions)

    def name_rows(self, where: BoolArray) -> str:
        """Rows by the user's index, for a message."""
        count = int(np.count_nonzero(where))
        labels = listing(self.index[np.flatnonzero(where)[:4]].tolist(), 3)
        return f"{counted(count, 'row')} (index {labels})"

    def to_frame(self) -> pd.DataFrame:
        """Reading this frame gives the same columns again."""
        columns = {name: _to_pandas(column) for name, column in self.columns.items()}
        return pd.DataFrame(columns, index=self.index)


def _to_pandas(column: Column) -> pd.api.extensions.ExtensionArray | np.ndarray:
    if not isinstance(column, Factor):
        return column
    return pd.Categorical.from_codes(column.codes, pd.Index(column.levels), column.ordered, validate=False)


def read_columns(
    frame: pd.DataFrame, names: Collection[str], trained: Mapping[str, ColumnType]
) -> dict[str, tuple[Column, BoolArray]]:
    read = {}
    for name in names:
        series = column_of(frame, name)
        known = trained.get(name)
        read[name] = read_column(series, name, *((known.levels, known.precision) if known else ()))
    return read


def with_gaps(column: Column, missing: BoolArray) -> Column:
    """The column with its missing values marked in it."""
    if isinstance(column, Factor) or not missing.any():
        return column
    return np.where(missing, np.nan, column)


def clean_series(series: pd.Series, name: str) -> pd.Series:
    return pd.Series(_to_pandas(clean_column(series, name)), series.index, name=name)


def clean_column(series: pd.Series, name: str) -> Column:
    """A column from outside the formula, read as a grouping factor in it would be. It may have gaps."""
    column, missing = read_column(series, name)
    if not isinstance(column, Factor) and column.dtype.kind == "b" and missing.any():
        # As floats, which can have gaps, they would be labelled 0 and 1.
        return Factor(np.where(missing, -1, column), ("FALSE", "TRUE"))
    column = with_gaps(column, missing)
    if isinstance(column, Factor) and column.origin == "text" and (column.codes >= 0).any():
        check_spellings(column, name)
    return column


def complete_rows(
    frame: pd.DataFrame, required: Collection[str], optional: Collection[str], origins: Mapping[str, Origin]
) -> tuple[DataTable, dict[str, frozenset[str]]]:
    """The table, and each column's values that occur only in dropped rows. Optional columns may have gaps."""
    read = read_columns(frame, [*required, *optional], {})
    for name, (values, missing) in read.items():
        if isinstance(values, Factor) and (key := match_name(name, frame.columns)) in origins:
            read[name] = replace(values, origin=origins[key]), missing
    if not len(frame):
        raise BrmspyError("The data have no rows.")
    counts = {name: count for name in required if (count := int(np.count_nonzero(read[name][1])))}
    columns = {name: with_gaps(*read[name]) if name in optional else read[name][0] for name in read}
    table, lost = DataTable(columns, frame.index, np.arange(len(frame))), {}
    if counts:
        dropped = np.logical_or.reduce([read[name][1] for name in counts])
        kept = np.flatnonzero(~dropped)
        if not len(kept):
            causes = ", ".join(f"{name!r} is missing in {count}" for name, count in counts.items())
            raise BrmspyError(f"None of the {len(frame)} rows is complete: {causes}.")
        lost = {name: _lost_values(columns[name], dropped & ~read[name][1], kept) for name in required}
        columns = {name: column[kept] for name, column in columns.items()}
        table = DataTable(columns, frame.index[kept], kept, Dropped(len(frame) - len(kept), counts))
    for name in required:
        if isinstance(column := table.columns[name], Factor) and column.origin == "text":
            check_spellings(column, name)
        if table.positions[0]:
            check_no_units(read[name][0], name)
        # A total covers the dropped rows too.
        check_no_total(read[name][0][: table.positions[-1] + 1], name)
    return table, lost


def _lost_values(column: Column, dropped: BoolArray, kept: IntArray) -> frozenset[str]:
    if isinstance(column, Factor):
        return frozenset(column[dropped].present()).difference(column[kept].present())
    values = pd.unique(column[dropped])
    whole = values[values == np.floor(values)] if values.dtype.kind == "f" else values
    return frozenset(as_factor(whole[~np.isin(whole, column[kept])]).levels) if len(whole) else frozenset()
