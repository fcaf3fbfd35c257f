"""Categorical values: integer codes and their labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design.data.floats import plain_number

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
