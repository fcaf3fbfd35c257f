"""One pandas column, of any type, as plain numbers, booleans or a factor."""

import sys
from dataclasses import replace
from decimal import Decimal
from functools import partial
from numbers import Integral, Rational, Real

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.data.factors import Column, Factor, are_rising_numbers, from_labels, label_of
from brmspy.design.data.floats import plain_number, widened
from brmspy.design.data.text import MISSING_MARKS, drop_missing_marks
from brmspy.errors import BrmspyError

_TYPES = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}


def read_column(series: pd.Series, name: str, known_levels: tuple[str, ...] = ()) -> tuple[Column, BoolArray]:
    """A copy of the values, and where they are missing."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _with_mask(_read_categorical(series.array))  # type: ignore[arg-type]
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        return read_column(series.array.__arrow_array__().to_pandas(), name)  # type: ignore[attr-defined]
    if dtype.kind in _TYPES and not (dtype.kind == "u" and (series >= 2**63).any()):
        return _read_numbers(series)
    if dtype.kind == "c":
        raise _complex_column(name)
    try:
        codes, uniques = pd.factorize(series, sort=dtype.kind in "mM")
    except (TypeError, NotImplementedError):
        raise BrmspyError(f"Column {name!r} holds lists or the like. Give each row one value.") from None
    return _read_objects(codes, uniques.tolist(), name, known_levels)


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


def _read_categorical(values: pd.Categorical) -> Factor:
    categories = values.categories
    given = (widened(categories.to_numpy()) if categories.dtype.kind == "f" else categories).tolist()
    labels, codes = [label_of(category) for category in given], values.codes.astype(np.int64)
    factor = from_labels(codes, labels, ordered=bool(values.ordered))
    if labels != given and all(isinstance(category, str) for category in given):
        factor = factor.with_levels(_order_without_spaces(given, labels, factor))
    if not factor.ordered and np.array_equal(pd.unique(codes[codes >= 0]), np.arange(len(labels))):
        return replace(factor, origin="appearance")
    return factor


def _order_without_spaces(given: list[str], labels: list[str], factor: Factor) -> tuple[str, ...]:
    """pandas sorts " yes" before "no", and that order is nobody's choice."""
    if given == sorted(given) and not factor.ordered and not are_rising_numbers(factor.levels):
        return tuple(sorted(factor.levels))
    # A level that is also spelled cleanly has the place of that spelling.
    clean = set(given)
    places = (label for text, label in zip(given, labels, strict=True) if text == label or label not in clean)
    return tuple(dict.fromkeys(filter(None, places)))


def _read_numbers(series: pd.Series) -> tuple[Column, BoolArray]:
    target = _TYPES[series.dtype.kind]
    convert = widened if target is np.float64 else partial(np.array, dtype=target)
    if isinstance(series.dtype, np.dtype):
        values: np.ndarray = convert(series.to_numpy())
        return values, np.isnan(values)
    missing = series.isna().to_numpy()
    stored = getattr(series.dtype, "numpy_dtype", getattr(series.dtype, "subtype", target))
    values = np.zeros(len(series), dtype=target)
    values[~missing] = convert(series[~missing].to_numpy(dtype=stored))
    return values, missing | np.isnan(values)


def _read_objects(
    codes: IntArray, uniques: list[object], name: str, known_levels: tuple[str, ...]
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
