"""The array types that every layer passes around, the records that hold them, and their distinct rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeGuard, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Record = TypeVar("Record")


def map_arrays(change: Callable[[np.ndarray], Any], record: Record, keep: Collection[str] = ()) -> Record:
    """Nested dataclasses, mappings and tuples, with every array changed.

    Fields that `keep` names stay as they are, and so do those that their class lists in `whole`.
    """

    def visit(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return change(value)
        if isinstance(value, Mapping):
            return {key: visit(item) for key, item in value.items()}
        if isinstance(value, tuple) and value and not isinstance(value[0], str):  # Labels can be many.
            return tuple(map(visit, value))
        if is_dataclass(value) and not isinstance(value, type):
            kept = (*keep, *getattr(value, "whole", ()))
            names = (field.name for field in fields(value) if field.name not in kept)
            return replace(value, **{name: visit(getattr(value, name)) for name in names})
        return value

    return visit(record)


def is_counter(index: pd.Index) -> TypeGuard[pd.RangeIndex]:
    """Whether it only numbers the rows. pandas also makes a RangeIndex of labels such as 1 and 0."""
    return isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None)


@dataclass(frozen=True, eq=False)
class Distinct:
    of_row: IntArray
    first: IntArray
    """One row of each kind."""

    @property
    def size(self) -> int:
        return len(self.first)


def distinct_rows(columns: Iterable[NDArray[Any]], n_rows: int) -> Distinct:
    """Number the different rows, in order of appearance."""
    codes, count = np.zeros(n_rows, dtype=np.int64), 1
    for column in columns:
        if count == n_rows:
            break
        values, kinds = pd.factorize(column, use_na_sentinel=False)
        if len(kinds) > 1:
            codes, combinations = pd.factorize(codes * len(kinds) + values)
            count = len(combinations)
    first = np.empty(count, dtype=np.int64)
    first[codes[::-1]] = np.arange(n_rows - 1, -1, -1)
    return Distinct(codes, first)


def by_member(effects: Any) -> list[tuple[IntArray, FloatArray]]:
    """A group term's `index` and `matrix`, once for each of the levels that a row has."""
    if effects.index.ndim == 1:
        return [(effects.index, effects.matrix)]
    return list(zip(effects.index.T, effects.matrix.swapaxes(0, 1), strict=True))


def over_members(effects: Any) -> FloatArray:
    """Rows x columns: what multiplies an effect that all levels of a group term share."""
    return effects.matrix if effects.index.ndim == 1 else effects.matrix.sum(axis=1)
