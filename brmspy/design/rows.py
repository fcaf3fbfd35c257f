"""Values from outside the formula, such as weights or folds, on a design's rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design.data.frames import as_frame, as_values, find_column
from brmspy.design.design import Design
from brmspy.errors import BrmspyError


def places_of(labels: pd.Index, among: pd.Index) -> IntArray | None:
    """None unless each of the labels has one place there."""
    if not among.is_unique or labels.nlevels != among.nlevels:
        return None
    places = among.get_indexer(labels)
    return places.astype(np.int64) if (places >= 0).all() else None


def source_column(design: Design, source: Any, name: str) -> pd.Series | None:
    """A column of the data that the design was made from; without those, one of its own."""
    if source is None:
        return find_column(design.data, name)
    column = find_column(as_frame(source, [name]), name)
    return None if column is None else column.iloc[design.positions]


def row_values(design: Design, source: Any, what: str, given: Any, *, realign: bool = True) -> pd.Series:
    """One for each of the design's rows, in their order. Those of dropped rows may be among the given.

    Without `realign`, a Series must have the data's own index.
    """
    values = given.to_flat_index() if isinstance(given, pd.MultiIndex) else as_values(given)
    is_column = isinstance(values, list | tuple) or np.ndim(values) == 1
    series = pd.Series(values if is_column else [])
    size = len(design.positions)
    rows = None
    if len(series) == size:
        rows = np.arange(size)
    elif len(series) == size + design.dropped.count and design.positions.max() < len(series):
        rows = design.positions
    if isinstance(given, pd.Series) and (rows is None or not given.index[rows].equals(design.data.index)):
        if not realign:
            raise _unclear_rows(what)
        rows = _rows_of_series(design, source, what, given, rows)
    if rows is None:
        raise BrmspyError(f"{what} must name a column, or have one value for each of the fit's {size} rows.")
    return series.iloc[rows]


def _rows_of_series(
    design: Design, source: Any, what: str, given: pd.Series, in_order: IntArray | None
) -> IntArray | None:
    """By label, as in pandas, unless the data's own column of that name agrees only by position."""
    by_label = places_of(design.data.index, given.index)
    name = given.name if given.index.nlevels == design.data.index.nlevels else None
    own = source_column(design, source, name) if isinstance(name, str) else None
    for rows in (by_label, in_order):
        if own is not None and rows is not None and _plain(given.iloc[rows]).equals(_plain(own)):
            return rows
    if given.index.equals(pd.RangeIndex(len(given))):
        return in_order if by_label is None else by_label
    # Data without an index may have been made from the Series' frame before it was reordered, or after.
    if by_label is None or not design.recipe.has_index:
        raise _unclear_rows(what)
    return by_label


def _unclear_rows(what: str) -> BrmspyError:
    return BrmspyError(
        f"The index of {what} does not match the fit's data, so it is unclear which row each value belongs "
        "to. Add it to the data and pass its name, or pass .to_numpy() to pair them by position."
    )


def _plain(values: pd.Series) -> pd.Series:
    return values.astype(object).reset_index(drop=True)
