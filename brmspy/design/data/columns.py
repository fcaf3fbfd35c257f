"""One pandas column, of any type, as plain numbers, booleans or a factor."""

import sys
from decimal import Decimal
from functools import partial
from numbers import Integral, Rational, Real
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.data.factors import Column, Factor, from_labels, label_of
from brmspy.design.data.floats import plain_number, widened
from brmspy.design.data.slips import MISSING_MARKS, drop_missing_marks
from brmspy.errors import BrmspyError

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
