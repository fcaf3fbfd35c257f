"""The user's data, in any of its forms, as a pandas frame; and finding its columns."""

from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design.data.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean, listing


def as_frame(data: Any, needed: Collection[str] | None = None) -> pd.DataFrame:
    """A pandas frame, not copied. Of a polars frame only the `needed` columns are converted."""
    if isinstance(data, pd.DataFrame):
        return data
    if type(data).__module__.startswith("polars") and hasattr(data, "lazy"):
        return _from_polars(data.lazy().collect(), needed)
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "column_names"):
        return _from_arrow(data)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    fix = " Read the file first, as with pd.read_csv." if isinstance(data, str) else ""
    raise BrmspyError(
        f"The data must be a pandas or polars frame, or a dict of arrays, not {type(data).__name__}.{fix}"
    )


def has_index(data: Any) -> bool:
    """Whether the data label their rows, as a polars frame, an Arrow table or a dict of arrays do not."""
    parts = data.values() if isinstance(data, Mapping) else [data]
    return any(isinstance(part, pd.DataFrame | pd.Series) for part in parts)


def _from_polars(data: Any, needed: Collection[str] | None) -> pd.DataFrame:
    """Column by column, since `to_pandas` needs pyarrow. The others stay as names, for suggestions."""
    wanted = None if needed is None else set(map(label_of, needed))
    columns = {
        series.name: as_values(series)
        if wanted is None or label_of(series.name) in wanted
        else np.zeros(len(series), dtype=bool)
        for series in data.iter_columns()
    }
    return pd.DataFrame(columns, copy=False)


def as_values(column: Any) -> Any:
    """A polars or Arrow column in a form whose type pandas keeps. Anything else is returned as it is."""
    package = type(column).__module__.partition(".")[0]
    if package == "pyarrow" and hasattr(column, "to_pandas"):
        return column.to_pandas().array
    if package != "polars" or not hasattr(column, "dtype"):
        return column
    dtype, kind = column.dtype, type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_list(), dtype.categories.to_list(), True)
    if dtype.is_nested() or (dtype.is_integer() and (column.null_count() or kind.endswith("128"))):
        return pd.Series(column.to_list(), dtype=object).to_numpy()
    if zone := getattr(dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone).array
    return column.to_numpy()


def _from_arrow(table: Any) -> pd.DataFrame:
    """A polars Categorical has no order of its own, so it is text here as it is in a polars frame."""
    for position, field in enumerate(table.schema):
        is_from_polars = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
        if is_from_polars and hasattr(field.type, "index_type"):
            table = table.set_column(position, field.name, table.column(position).cast(field.type.value_type))
    return table.to_pandas()


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    lengths = {name: len(values) for name, values in data.items() if _has_length(values)}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise BrmspyError(f"The data's columns differ in length: {sizes}.")
    _check_indexes(data, lengths)
    try:
        return pd.DataFrame(
            {name: as_values(values) for name, values in data.items()}, index=None if lengths else [0]
        )
    except (ValueError, TypeError) as error:
        raise BrmspyError(f"Each entry of the data must be one column of values: {error}") from None


def _check_indexes(data: Mapping[Any, Any], columns: Collection[Any]) -> None:
    """pandas pairs Series by label and the rest by position, which is clear only if those cannot disagree."""
    indexes = {name: data[name].index for name in columns if isinstance(data[name], pd.Series)}
    for (first, one), (second, other) in pairwise(indexes.items()):
        if not one.equals(other) and not (len(indexes) == len(columns) and one.isin(other).all()):
            raise BrmspyError(
                f"The data's Series {first!r} and {second!r} have different indexes, so it is unclear which "
                "values share a row. Join them in a DataFrame, or pass .to_numpy() to pair them by position."
            )


def _has_length(values: Any) -> bool:
    return pd.api.types.is_list_like(values) and hasattr(values, "__len__")


def match_name(name: str, known: Iterable[Any]) -> Any:
    """That name among the known ones, or failing that the one that is it but for stray spaces; or None."""
    known, label = list(known), label_of(name)
    keys = [key for key in known if isinstance(key, str) and key == name]
    keys = keys or [key for key in known if label_of(key) == label]
    if len(keys) > 1:
        raise BrmspyError(f"The data have several columns named {name!r}. Rename or drop all but one.")
    return keys[0] if keys else None


def find_column(frame: pd.DataFrame, name: str) -> pd.Series | None:
    if isinstance(frame.columns, pd.MultiIndex):
        raise BrmspyError("The data's column names have several levels. Give each column one plain name.")
    key = match_name(name, frame.columns.tolist())
    return None if key is None else frame[key]


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    if (series := find_column(frame, name)) is None:
        raise missing_column(frame, name)
    return series


def missing_column(frame: pd.DataFrame, name: str) -> BrmspyError:
    known = [str(key) for key in frame.columns]
    if name == ".":
        return BrmspyError("A '.' for all other columns is not supported. List the predictors by name.")
    if name in frame.index.names:
        fix = " It is in the index: use data.reset_index()."
    # Under a title with few separators, pandas makes an index of the first columns.
    elif name in map(label_of, [*frame.head(20).to_numpy().flat, *np.ravel(frame.index[:20].tolist())]):
        fix = " That name is among the first cells: leave out any lines above the header with skiprows=."
    elif len(known) == 1 and any(separator in known[0] for separator in ";\t, |"):
        fix = f" The only column is {known[0][:80]!r}: read the file with the right separator (sep=)."
    elif name in ("T", "F"):
        fix = " Write TRUE or FALSE in full."
    else:
        fix = f"{did_you_mean(name, known)} The columns are {listing(known, 20)}."
    return BrmspyError(f"The data have no column {name!r}.{fix}")
