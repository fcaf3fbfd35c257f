"""The columns of pandas's own dtypes."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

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
