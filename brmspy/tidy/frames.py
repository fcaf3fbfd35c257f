"""The layout of a long frame: labels in the user's own types, then the draw's place, then the values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design import Design, source_column
from brmspy.design.factors import are_numbers, label_of
from brmspy.errors import BrmspyError
from brmspy.posterior import Posterior

DRAW_COLUMNS = (".chain", ".iteration", ".draw")
MAX_CELLS = 500_000_000
"""Rows times columns, which is about 4 GB."""


def check_frame(names: Sequence[Any], n_rows: int) -> None:
    """Before anything is computed."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BrmspyError(f"The result would have two columns named {repeated[0]!r}. Rename or drop one.")
    if (cells := n_rows * len(names)) > MAX_CELLS:
        raise BrmspyError(
            f"That makes {n_rows:,} rows of {len(names)} columns, about {cells * 8 / 1e9:,.0f} GB; the limit "
            f"is {MAX_CELLS:,} cells. Pass ndraws=, or ask for fewer rows or columns. fitted(), predict() "
            "and ranef() summarise any number of rows."
        )


def draw_places(posterior: Posterior, positions: IntArray) -> pd.DataFrame:
    """Counted from 1, as in `as_draws_df`."""
    chain, iteration = np.divmod(positions, posterior.n_draws // posterior.n_chains)
    return pd.DataFrame(dict(zip(DRAW_COLUMNS, (chain + 1, iteration + 1, positions + 1), strict=True)))


def long_frame(labels: pd.DataFrame, places: pd.DataFrame, values: Mapping[Any, Any]) -> pd.DataFrame:
    """Each row of `labels` once for each of the `places`, which is the order of the flat `values`."""
    columns = {
        name: pd.Series(column.array.repeat(len(places)), dtype=column.dtype, copy=False)
        for name, column in labels.items()
    }
    tiled = {name: np.tile(column.to_numpy(), len(labels)) for name, column in places.items()}
    return pd.DataFrame({**columns, **tiled, **values}, copy=False)


def own_column(design: Design, source: Any, name: str) -> pd.Series:
    """A column of the fitted rows in the type that the user gave it, unless it needed cleaning."""
    cleaned, given = design.data[name], source_column(design, source, name)
    if given is None:
        return cleaned.reset_index(drop=True)
    if isinstance(cleaned.dtype, pd.CategoricalDtype):
        is_intact = given.nunique() == cleaned.nunique()
    else:
        is_intact = given.dtype.kind in "biuf"
    return (given if is_intact else cleaned).reset_index(drop=True)


def own_labels(design: Design, source: Any, name: str, labels: Sequence[str]) -> pd.Series:
    """Levels as the column `name` holds them. Those of anything but a column stay text."""
    if name in design.data:
        column = own_column(design, source, name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = pd.Series(column.cat.categories, dtype=column.dtype)
        values = column.drop_duplicates()
        places = {label_of(value): place for place, value in enumerate(values)}
        if places.keys() >= set(labels):
            return values.iloc[[places[label] for label in labels]].reset_index(drop=True)
        if column.dtype.kind in "iuf" and are_numbers(labels):  # A rating that nobody gave.
            return pd.to_numeric(pd.Series(list(labels))).astype(column.dtype)
    return pd.Series(list(labels))
