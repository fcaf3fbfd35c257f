"""How pandas's frames, series, indexes, columns and labels are stored."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from brmspy.errors import BrmspyError
from brmspy.storage.registry import Converter, register


def _categorical_fields(values: pd.Categorical) -> dict[str, Any]:
    return {"codes": values.codes, "categories": values.categories, "ordered": bool(values.ordered)}


def _categorical(codes: Any, categories: pd.Index, ordered: bool) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, categories, ordered)


def _text_fields(values: Any) -> dict[str, Any]:
    # By dict, because pandas's own hash table ends a string at its first NUL.
    places: dict[str | None, int] = {}
    codes = [places.setdefault(text, len(places)) for text in values.to_numpy(object, na_value=None)]
    return {
        "codes": np.array(codes, np.min_scalar_type(len(places))),
        "texts": list(places),
        "missing": values.dtype.na_value,
        "storage": "python" if values.dtype.storage == "python" else "pyarrow",
    }


def _text(codes: Any, texts: list[str | None], missing: Any, storage: str) -> Any:
    objects = np.array([missing if text is None else text for text in texts], dtype=object)[codes]
    kept: Any = "pyarrow" if storage == "pyarrow" and find_spec("pyarrow") else "python"
    if missing is pd.NA:
        return pd.array(objects, dtype=pd.StringDtype(kept))
    # Before pandas 3, plain text is a column of objects.
    has_text_dtype = isinstance(pd.api.types.pandas_dtype("str"), pd.StringDtype)
    return pd.array(objects, dtype=pd.StringDtype(kept, np.nan)) if has_text_dtype else objects


def _masked_fields(values: Any) -> dict[str, Any]:
    dtype = values.dtype.numpy_dtype
    return {"values": values.to_numpy(dtype, na_value=dtype.type(0)), "missing": values.isna()}


def _masked(values: Any, missing: Any) -> Any:
    kinds = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
    return kinds.get(values.dtype.kind, pd.arrays.IntegerArray)(values, missing)


def _zoned_fields(values: Any) -> dict[str, Any]:
    return {"utc": (values if values.tz is None else values.tz_convert(None)).to_numpy(), "zone": values.tz}


def _zoned(utc: Any, zone: Any) -> Any:
    times = pd.DatetimeIndex(utc)
    return (times if zone is None else times.tz_localize("UTC").tz_convert(zone)).array


def _periods(ordinals: Any, freq: str) -> Any:
    return pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array


def _interval_fields(values: Any) -> dict[str, Any]:
    return {"left": values.left, "right": values.right, "closed": values.closed}


def _intervals(left: Any, right: Any, closed: Any) -> Any:
    return pd.arrays.IntervalArray.from_arrays(left, right, closed)


def _sparse_fields(values: Any) -> dict[str, Any]:
    return {"values": np.asarray(values), "fill": values.fill_value, "dtype": values.dtype.subtype.str}


def _sparse(values: Any, fill: Any, dtype: str) -> Any:
    return pd.arrays.SparseArray(values, dtype=pd.SparseDtype(np.dtype(dtype), fill))


def _arrow_fields(values: Any) -> dict[str, Any]:
    import pyarrow

    table, sink = (
        pyarrow.table({"values": values.__arrow_array__()}).combine_chunks(),
        pyarrow.BufferOutputStream(),
    )
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return {"stream": np.frombuffer(sink.getvalue(), np.uint8)}


def _arrow(stream: Any) -> Any:
    if not find_spec("pyarrow"):
        raise ImportError("its data have a column of one of pyarrow's types. Install pyarrow")
    import pyarrow

    # Earlier releases unpickle a stream's extension types (CVE-2023-47248).
    if tuple(map(int, pyarrow.__version__.split(".")[:3])) < (14, 0, 1):
        raise ImportError(
            "its data have a column of one of pyarrow's types. Upgrade pyarrow to 14.0.1 or later"
        )
    table = pyarrow.ipc.open_stream(stream.tobytes()).read_all()
    table.validate(full=True)
    return pd.arrays.ArrowExtensionArray(table["values"])


register(pd.Categorical, Converter("categorical_column", _categorical_fields, _categorical))
register(pd.arrays.DatetimeArray, Converter("zoned_column", _zoned_fields, _zoned))
register(pd.arrays.IntervalArray, Converter("interval_column", _interval_fields, _intervals))
register(pd.arrays.SparseArray, Converter("sparse_column", _sparse_fields, _sparse))
register(pd.arrays.ArrowExtensionArray, Converter("arrow_column", _arrow_fields, _arrow))
register(
    pd.arrays.PeriodArray,
    Converter("period_column", lambda values: {"ordinals": values.asi8, "freq": values.freqstr}, _periods),
)
_TEXT = Converter("text_column", _text_fields, _text, subclasses=True)
_MASKED = Converter("nullable_column", _masked_fields, _masked)
register(pd.arrays.StringArray, _TEXT)
register(pd.arrays.ArrowStringArray, _TEXT)
for _kind in (pd.arrays.BooleanArray, pd.arrays.IntegerArray, pd.arrays.FloatingArray):
    register(_kind, _MASKED)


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


def _as_text(kind: type, tag: str, write: Callable[[Any], str], read: Callable[[str], Any]) -> None:
    register(
        kind, Converter(tag, lambda value: {"text": write(value)}, lambda text: read(text), subclasses=True)
    )


def _by_attributes(kind: type, tag: str, *names: str) -> None:
    register(kind, Converter(tag, lambda value: {name: getattr(value, name) for name in names}, kind))


def _zone_fields(zone: Any) -> dict[str, Any]:
    # The standard library, pytz and dateutil each keep the name of a zone in another place.
    filename = getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or filename
    if name and not name.startswith("/"):
        return {"name": name, "pytz": hasattr(zone, "localize")}
    if (offset := zone.utcoffset(None)) is None:
        raise BrmspyError(
            f"The time zone {zone!r} has no name to save. Convert the times with tz_convert('UTC')."
        )
    return {"offset": offset}


def _zone(name: str | None = None, offset: dt.timedelta = dt.timedelta(0), pytz: bool = False) -> dt.tzinfo:
    if name is None:
        return dt.timezone(offset)
    # pandas 2 uses pytz, and holds that its zones differ from the standard library's.
    return import_module("pytz").timezone(name) if pytz and find_spec("pytz") else ZoneInfo(name)


def _timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(utc) if zone is None else pd.Timestamp(utc).tz_localize("UTC").tz_convert(zone)


def _datetime_fields(value: dt.datetime) -> dict[str, Any]:
    if value.tzinfo is not None:
        # pytz tells the two halves of a repeated hour apart by their offsets, and not by `fold`.
        zone = _zone_fields(value.tzinfo)
        zone["pytz"] = False
        value = value.astimezone(_zone(**zone))
    return {"text": value.replace(tzinfo=None).isoformat(), "zone": value.tzinfo, "fold": value.fold}


def _datetime(text: str, zone: dt.tzinfo | None, fold: int) -> dt.datetime:
    return dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _period(ordinal: int, freq: str) -> Any:
    return pd.Period(ordinal=ordinal, freq=freq)


_as_text(bytes, "bytes", bytes.hex, bytes.fromhex)
_as_text(complex, "complex", repr, complex)
_as_text(Decimal, "decimal", str, Decimal)
_as_text(UUID, "uuid", str, UUID)
_as_text(PurePath, "path", str, Path)
_as_text(dt.date, "date", dt.date.isoformat, dt.date.fromisoformat)
_as_text(dt.time, "time", dt.time.isoformat, dt.time.fromisoformat)
_by_attributes(Fraction, "fraction", "numerator", "denominator")
_by_attributes(dt.timedelta, "duration", "days", "seconds", "microseconds")
_by_attributes(pd.Interval, "interval", "left", "right", "closed")
register(dt.tzinfo, Converter("time_zone", _zone_fields, _zone, subclasses=True))
register(dt.datetime, Converter("datetime", _datetime_fields, _datetime, subclasses=True))
register(type(pd.NA), Converter("na", lambda _: {}, lambda: pd.NA))
register(type(pd.NaT), Converter("nat", lambda _: {}, lambda: pd.NaT))
register(pd.Timestamp, Converter("timestamp", lambda time: {"utc": time.asm8, "zone": time.tz}, _timestamp))
register(
    pd.Timedelta, Converter("timedelta", lambda span: {"value": span.asm8}, lambda value: pd.Timedelta(value))
)
register(
    pd.Period, Converter("period", lambda span: {"ordinal": span.ordinal, "freq": span.freqstr}, _period)
)


def _numpy_fields(value: np.generic) -> dict[str, Any]:
    item = value.astype(np.int64).item() if value.dtype.kind in "mM" else value.item()
    # A long double has no Python equal.
    return {"dtype": value.dtype.str, "value": str(item) if isinstance(item, np.generic) else item}


def _numpy_scalar(dtype: str, value: Any) -> Any:
    kind = np.dtype(dtype)
    if kind.kind in "SU":
        return kind.type(value)
    if kind.kind not in "biufcmM":
        raise ValueError(f"{dtype} is not a type of scalar")
    return np.array(value, kind)[()]


_NUMPY_SCALAR = Converter("numpy_scalar", _numpy_fields, _numpy_scalar, subclasses=True)
for _scalar in (np.generic, np.complex128, np.bytes_):
    register(_scalar, _NUMPY_SCALAR)
