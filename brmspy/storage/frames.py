"""pandas's frames, series and indexes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from brmspy.storage.registry import Converter, register


def column_values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _frame_fields(frame: pd.DataFrame) -> dict[str, Any]:
    values = [column_values(column) for _, column in frame.items()]
    return {"index": frame.index, "columns": frame.columns, "values": values}


def _frame(index: pd.Index, columns: pd.Index, values: list[Any]) -> pd.DataFrame:
    if any(len(column) != len(index) for column in values):
        raise ValueError("a column and its index differ in length")
    # The dtype is stated so that pandas infers no other from a column of objects.
    series = {at: pd.Series(column, dtype=column.dtype) for at, column in enumerate(values)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, columns
    return frame


def _series_fields(series: pd.Series) -> dict[str, Any]:
    return {"index": series.index, "name": series.name, "values": column_values(series)}


def _series(index: pd.Index, name: Any, values: Any) -> pd.Series:
    return pd.Series(values, index=index, name=name, dtype=values.dtype)


def _index_fields(index: pd.Index) -> dict[str, Any]:
    return {"values": column_values(index), "name": index.name, "freq": _frequency(index)}


def _frequency(index: pd.Index) -> str | None:
    """A regular step that its name alone restores: one with a calendar of holidays is left out."""
    if not isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) or index.freq is None:
        return None
    try:
        return index.freq.freqstr if to_offset(index.freq.freqstr) == index.freq else None
    except ValueError:
        return None


def _index(values: Any, name: Any, freq: str | None) -> pd.Index:
    index: Any = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    try:
        return index if freq is None else type(index)(index, freq=freq)
    except ValueError:
        # pandas's releases differ on a step across a change of clocks. The times are whole without it.
        return index


def _range_fields(index: pd.RangeIndex) -> dict[str, Any]:
    return {"start": index.start, "stop": index.stop, "step": index.step, "name": index.name}


def _multi_fields(index: pd.MultiIndex) -> dict[str, Any]:
    return {
        "levels": list(index.levels),
        "codes": [np.asarray(c) for c in index.codes],
        "names": list(index.names),
    }


def _multi_index(levels: Any, codes: Any, names: Any) -> pd.MultiIndex:
    return pd.MultiIndex(levels=levels, codes=codes, names=names)


register(pd.DataFrame, Converter("frame", _frame_fields, _frame, shared=True, subclasses=True))
register(pd.Series, Converter("series", _series_fields, _series, shared=True, subclasses=True))
register(pd.Index, Converter("index", _index_fields, _index, shared=True, subclasses=True))
register(pd.RangeIndex, Converter("range_index", _range_fields, pd.RangeIndex))
register(pd.MultiIndex, Converter("multi_index", _multi_fields, _multi_index, shared=True))
