"""The user's data, in any form, as a pandas frame; and each column as numbers, booleans or a factor."""

import sys
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from functools import partial
from itertools import pairwise
from numbers import Integral, Rational, Real
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.data_checks import MISSING_MARKS, drop_missing_marks
from brmspy.design.factors import Column, Factor, from_labels, label_of, plain_number, widened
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


_TYPES = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}


def read_column(
    series: pd.Series, name: str, known_levels: tuple[str, ...] = (), precision: str | None = "float64"
) -> tuple[Column, BoolArray]:
    """A copy of the values, and where they are missing. `precision` is that of the fitted column."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _with_mask(_read_categorical(series.array, precision))  # type: ignore[arg-type]
    if _is_dictionary(dtype):
        return read_column(_from_dictionary(series), name, (), precision)
    if dtype.kind in _TYPES and not (dtype.kind == "u" and (series >= 2**63).any()):
        return _read_numbers(series, precision)
    if dtype.kind == "c":
        raise _complex_column(name)
    try:
        codes, uniques = pd.factorize(series, sort=dtype.kind in "mM")
    except (TypeError, NotImplementedError):
        raise BrmspyError(f"Column {name!r} holds lists or the like. Give each row one value.") from None
    return _read_objects(codes, uniques.tolist(), name, known_levels, precision)


def precision_of(series: pd.Series) -> str:
    """The narrow float type that holds the values, or else float64."""
    values = _categories(series)
    stored = _stored_type((series if values is None else values).dtype)
    if values is None and series.dtype == object:
        stored = next((type(value) for value in series.to_numpy() if not pd.isna(value)), stored)
    return np.dtype(stored).name if stored in (np.float32, np.float16) else "float64"


def is_categorical_text(series: pd.Series) -> bool:
    categories = _categories(series)
    return categories is not None and categories.inferred_type == "string"


def _categories(series: pd.Series) -> pd.Index | None:
    series = _from_dictionary(series) if _is_dictionary(series.dtype) else series
    return getattr(series.dtype, "categories", None)


def _is_dictionary(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type")


def _from_dictionary(series: pd.Series) -> pd.Series:
    return series.array.__arrow_array__().to_pandas()  # type: ignore[attr-defined]


def _stored_type(dtype: Any) -> Any:
    return getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))


def _complex_column(name: str) -> BrmspyError:
    return BrmspyError(f"Column {name!r} holds complex numbers. Use their real part or their modulus.")


def _check_numbers(values: list, name: str) -> None:
    """Python's own numbers can be what no float can."""
    kinds = set(map(type, values))
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise _complex_column(name)
    exact = {kind for kind in kinds if issubclass(kind, Rational)}
    if exact and any(type(value) in exact and abs(value) > sys.float_info.max for value in values):
        raise BrmspyError(f"Column {name!r} holds a number too large to compute with. Correct or rescale it.")


def _with_mask(factor: Factor) -> tuple[Column, BoolArray]:
    return factor, factor.codes < 0


def _read_categorical(values: pd.Categorical, precision: str | None) -> Factor:
    categories = values.categories
    given = (
        widened(categories.to_numpy(), precision) if categories.dtype.kind == "f" else categories
    ).tolist()
    labels, codes = [label_of(category) for category in given], values.codes.astype(np.int64)
    is_measured = categories.inferred_type in ("floating", "mixed", "mixed-integer", "mixed-integer-float")
    origin = "numbers" if is_measured else "declared"
    factor = from_labels(codes, labels, ordered=bool(values.ordered), origin=origin)
    if labels != given and all(isinstance(category, str) for category in given):
        factor = factor.with_levels(_order_without_spaces(given, labels))
    return factor


def _order_without_spaces(given: list[str], labels: list[str]) -> tuple[str, ...]:
    """A level that is also spelled cleanly has the place of that spelling: pandas sorts " yes" first."""
    clean = set(given)
    places = (label for text, label in zip(given, labels, strict=True) if text == label or label not in clean)
    return tuple(dict.fromkeys(filter(None, places)))


def _read_numbers(series: pd.Series, precision: str | None) -> tuple[Column, BoolArray]:
    target = _TYPES[series.dtype.kind]
    convert = (
        partial(widened, precision=precision) if target is np.float64 else partial(np.array, dtype=target)
    )
    if isinstance(series.dtype, np.dtype):
        values: np.ndarray = convert(series.to_numpy())
        return values, np.isnan(values)
    missing = series.isna().to_numpy()
    values = np.zeros(len(series), dtype=target)
    values[~missing] = convert(series[~missing].to_numpy(dtype=_stored_type(series.dtype)))
    return values, missing | np.isnan(values)


def _read_objects(
    codes: IntArray, uniques: list[object], name: str, known_levels: tuple[str, ...], precision: str | None
) -> tuple[Column, BoolArray]:
    _check_numbers(uniques, name)
    if all(isinstance(value, Real | Decimal | np.bool_) or _is_blank(value) for value in uniques):
        numbers = [value for value in uniques if not isinstance(value, str)]
        target = _common_type(numbers)
        if target is not None and (numbers or not known_levels):
            table: np.ndarray = np.array(
                [0 if isinstance(value, str) else plain_number(value) for value in [*uniques, ""]],
                dtype=target,
            )
            table = widened(table, precision) if target is np.float64 else table
            blank = np.array([isinstance(value, str) for value in [*uniques, ""]])
            return table[codes], (blank | np.isnan(table))[codes]
    labels = [label_of(value) for value in uniques]
    if any(hasattr(value, "isoformat") for value in uniques[:1]):
        return _with_mask(from_labels(codes, labels, origin="dates"))
    factor = from_labels(codes, labels, origin="text")
    return _with_mask(
        factor if MISSING_MARKS.intersection(known_levels) else drop_missing_marks(factor, name)
    )


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and (not value.strip() or value.strip() in MISSING_MARKS)


def _common_type(numbers: list) -> type | None:
    """None for integers too long to hold exactly, which can only be identifiers."""
    if numbers and all(isinstance(number, bool | np.bool_) for number in numbers):
        return np.bool_
    if all(isinstance(number, Integral) for number in numbers):
        return np.int64 if all(abs(number) < 2**63 for number in numbers) else None
    return np.float64


def read_as_numbers(series: pd.Series, name: str) -> FloatArray:
    """NaN where a value is missing or spells no number."""
    column, missing = read_column(series, name)
    if isinstance(column, Factor):
        spelled = pd.to_numeric(pd.Series([*column.levels, ""]), errors="coerce")
        return spelled.to_numpy(float, na_value=np.nan)[column.codes]
    return np.where(missing, np.nan, column)
