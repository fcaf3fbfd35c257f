"""The array types that every layer passes around, and the records that hold them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, is_dataclass, replace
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
