"""Categorical values: integer codes, and the labels that text and numbers get."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, IntArray

_POWERS = np.array([float(10**k) for k in range(23)])
"""Those that a float64 holds exactly, so that scaling by one rounds only once."""
_CHUNK = 2**14
"""Few enough values for the passes over them to stay in the cache."""


def plain_number(value: Any) -> Any:
    """Any other kind of value is returned as it is."""
    if not isinstance(value, np.float32 | np.float16):
        return value
    return float(value if _could_be_ids(np.float64(value)) else str(value))


def widened(values: np.ndarray, precision: str | None = "float64") -> FloatArray:
    """A float64 copy, in which each value is the shortest decimal that the narrow type reads as it.

    Values that are exactly of the type `precision` count as of that type. With None, all keep every digit.
    """
    wide = values.astype(np.float64)
    if precision is None:
        return wide
    if values.dtype.itemsize < 8:
        for start in range(0, len(values), _CHUNK):
            _shorten(wide[start : start + _CHUNK], values[start : start + _CHUNK])
    if np.dtype(precision).itemsize < min(values.dtype.itemsize, 8):
        with np.errstate(over="ignore"):
            narrow = values.astype(precision)
        wide = np.where(narrow == values, widened(narrow), wide)
    return wide


def _could_be_ids(exact: Any) -> Any:
    """Printing would turn the float32 67108872 into 67108870."""
    return (exact == np.floor(exact)) & (np.abs(exact) < 2.0**63)


def _shorten(wide: FloatArray, values: np.ndarray) -> None:
    pending = np.isfinite(wide) & ~_could_be_ids(wide)
    if values.dtype.itemsize == 4:
        # Printing is several times slower than rounding, so it is left for extreme sizes.
        usual = pending & (np.abs(wide) > 1e-13) & (np.abs(wide) < 1e7)
        wide[usual] = _shortest(wide[usual])
        pending &= ~usual
    distinct, codes = np.unique(values[pending], return_inverse=True)
    wide[pending] = distinct.astype(str).astype(np.float64)[codes]


def _shortest(exact: FloatArray) -> FloatArray:
    """9 digits tell any two float32 apart, and a decimal of up to 6 survives one."""
    found, narrow = exact, exact.astype(np.float32)
    scale = _POWERS[8 - np.floor(np.log10(np.abs(exact))).astype(np.int64)]
    for _ in range(4):
        rounded = np.rint(exact * scale) / scale
        found = np.where(rounded.astype(np.float32) == narrow, rounded, found)
        scale /= 10
    return found


_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")

Origin = Literal["declared", "numbers", "text", "dates"]
"""`declared` where the user said that it is a factor, and so chose its levels. `numbers` is a Categorical of
floats, or of numbers and labels, as SPSS and Stata files give unasked."""


@dataclass(frozen=True, eq=False)
class Factor:
    codes: IntArray
    """-1 where the value is missing."""
    levels: tuple[str, ...]
    ordered: bool = False
    origin: Origin = "declared"

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Factor:
        return replace(self, codes=self.codes[rows])

    def counts(self) -> dict[str, int]:
        """The number of rows of each level that has any."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return {level: count for level, count in zip(self.levels, counts.tolist(), strict=True) if count}

    def present(self) -> tuple[str, ...]:
        present = tuple(self.counts())
        return self.levels if len(present) == len(self.levels) else present

    def codes_in(self, levels: Sequence[str]) -> IntArray:
        """Each row's position among other levels, or -1."""
        if levels is self.levels:
            return self.codes
        position = {level: i for i, level in enumerate(levels)}
        return np.array([*(position.get(level, -1) for level in self.levels), -1])[self.codes]

    def with_levels(self, levels: tuple[str, ...]) -> Factor:
        return replace(self, codes=self.codes_in(levels), levels=levels)

    def labels(self) -> np.ndarray:
        return np.array([*self.levels, None], dtype=object)[self.codes]


Column = Factor | np.ndarray
"""An array is float64, int64 or bool."""


def label_of(value: object) -> str:
    """One spelling for 101, 101.0 and " 101", so that a level does not depend on its column's type."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip().strip("\ufeff\u200b")
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        number = float(plain_number(value))
        return str(int(number)) if number.is_integer() and abs(number) < 1e18 else f"{number:.15g}"
    if isinstance(value, bytes):
        return label_of(value.decode(errors="backslashreplace"))
    return str(value).removesuffix(" 00:00:00")


def are_numbers(labels: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, labels))


def from_labels(codes: IntArray, labels: Sequence[str], **options: Any) -> Factor:
    """A factor in which equal labels are one level, and a blank label is missing."""
    given = Factor(codes, tuple(labels), **options)
    levels = dict.fromkeys(labels)
    levels.pop("", None)
    if given.origin == "text":
        return given.with_levels(tuple(sorted(levels, key=lambda level: (level.casefold(), level))))
    return given if len(levels) == len(labels) else given.with_levels(tuple(levels))


def as_factor(column: Column) -> Factor:
    """Numbers are ordered by size."""
    if isinstance(column, Factor):
        return column
    codes, values = pd.factorize(column, sort=True)
    if column.dtype.kind == "i":
        return Factor(codes, tuple(map(str, values.tolist())))
    return from_labels(codes, [label_of(value) for value in values.tolist()])
