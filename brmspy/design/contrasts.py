"""Contrast matrices and orthogonal polynomials: the numbers that stand for each level of a factor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, is_counter
from brmspy.design.encoded import MAX_MAGNITUDE, level_suffixes
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean, listing

MAX_DEGREE = 25


@dataclass(frozen=True, eq=False)
class Polynomials:
    """The three-term recurrence of polynomials that are orthonormal on the training values."""

    constant: float
    shifts: tuple[float, ...]
    norms: tuple[float, ...]

    @classmethod
    def learn(cls, x: FloatArray, degree: int) -> Polynomials:
        constant = len(x) ** -0.5
        shifts: list[float] = []
        norms = [0.0]
        previous, current = np.zeros(len(x)), np.full(len(x), constant)
        for _ in range(degree):
            shifts.append(float(x @ current**2))
            following = (x - shifts[-1]) * current - norms[-1] * previous
            norms.append(float(np.linalg.norm(following)))
            previous, current = current, following / norms[-1]
        return cls(constant, tuple(shifts), tuple(norms))

    def at(self, x: FloatArray) -> FloatArray:
        columns = [np.zeros(len(x)), np.full(len(x), self.constant)]
        for k, shift in enumerate(self.shifts):
            columns.append(((x - shift) * columns[-1] - self.norms[k] * columns[-2]) / self.norms[k + 1])
        return np.column_stack(columns[2:])


_LEVELS_SPELLED_OUT = 6


@dataclass(frozen=True, eq=False)
class Contrast:
    scheme: str
    levels: tuple[str, ...]
    suffixes: tuple[str, ...]
    """What each column adds to the factor's name."""
    matrix: FloatArray
    """Levels by columns."""

    def describe(self) -> str:
        if self.scheme == "treatment":
            return f"treatment coding, reference level {self.levels[0]!r}"
        if len(self.levels) > _LEVELS_SPELLED_OUT:
            return f"{self.scheme} coding of {listing(self.levels)}"
        rows = (", ".join(f"{round(weight, 10) + 0:.3g}" for weight in row) for row in self.matrix)
        shape = "{!r} = {}" if len(self.suffixes) == 1 else "{!r} = ({})"
        return f"{self.scheme} coding, {', '.join(map(shape.format, self.levels, rows))}"


def _sum(k: int) -> FloatArray:
    return np.vstack([np.eye(k - 1), -np.ones(k - 1)])


def _helmert(k: int) -> FloatArray:
    return np.eye(k, k - 1, -1) * np.arange(1, k) - np.triu(np.ones((k, k - 1)))


def _successive_differences(k: int) -> FloatArray:
    return np.arange(1, k) / k - np.triu(np.ones((k, k - 1)))


def _polynomial(k: int) -> FloatArray:
    scores = np.linspace(-1.0, 1.0, k, dtype=np.float64)
    return Polynomials.learn(scores, k - 1).at(scores)


SCHEMES: dict[str, Callable[[int], FloatArray]] = {
    "treatment": lambda k: np.eye(k, k - 1, -1),
    "sum": _sum,
    "deviation": lambda k: _sum(k) / 2,
    "helmert": _helmert,
    "sdif": _successive_differences,
    "poly": _polynomial,
}


def make_contrast(name: str, levels: tuple[str, ...], requested: Any) -> Contrast:
    if not isinstance(requested, str):
        return _custom(name, levels, requested)
    scheme = requested.lower().removeprefix("contr.")
    if scheme not in SCHEMES:
        raise BrmspyError(
            f"The contrasts {requested!r} for {name} are not known.{did_you_mean(scheme, SCHEMES)} "
            f"Use {listing(SCHEMES)}, or a matrix with a row for each level."
        )
    if scheme == "poly" and len(levels) > MAX_DEGREE + 1:
        raise BrmspyError(
            f"{name} has too many levels for polynomial contrasts. Use poly() or s() on a number."
        )
    return Contrast(scheme, levels, _suffixes(scheme, levels), SCHEMES[scheme](len(levels)))


def _suffixes(scheme: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    numbers = range(1, len(levels))
    if scheme == "treatment":
        return level_suffixes(levels)[1:]
    if scheme == "poly":
        return tuple("." + "LQC"[k - 1] if k <= 3 else f"^{k}" for k in numbers)
    return tuple(f"{k + 1}-{k}" if scheme == "sdif" else str(k) for k in numbers)


def _custom(name: str, levels: tuple[str, ...], requested: Any) -> Contrast:
    shape = f"Give a row for each of its levels ({listing(levels)}) and at most {len(levels) - 1} columns."
    parts = list(requested.values()) if isinstance(requested, Mapping) else [requested]
    is_one_column = isinstance(requested, Mapping) and all(map(np.isscalar, parts))
    try:
        table = pd.DataFrame(pd.Series(requested) if is_one_column else requested)
        # By way of objects, since a cast from complex numbers only warns.
        matrix = table.astype(object).to_numpy(dtype=float, copy=True)
    except (ValueError, TypeError, OverflowError):
        raise BrmspyError(
            f"The contrasts for {name} must be a name or a matrix of numbers. {shape}"
        ) from None
    rows = [label_of(row) for row in table.index]
    if is_one_column or any(isinstance(part, Mapping) for part in parts) or not is_counter(table.index):
        if sorted(rows) != sorted(levels):
            raise BrmspyError(f"The contrasts for {name} have the rows {listing(rows)}. {shape}")
        matrix = matrix[[rows.index(level) for level in levels]]
    elif any(isinstance(part, pd.Series | pd.DataFrame) for part in parts):
        _check_numbering(name, levels, rows)
    is_finite = np.all(np.abs(matrix) < MAX_MAGNITUDE)
    if len(matrix) != len(levels) or not 0 < matrix.shape[1] < len(levels) or not is_finite:
        raise BrmspyError(f"The contrasts for {name} are not a full matrix of the right shape. {shape}")
    scaled = matrix / np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny)
    if np.linalg.matrix_rank(np.column_stack([np.ones(len(levels)), scaled])) <= matrix.shape[1]:
        raise BrmspyError(
            f"One of the contrasts for {name} is constant or a combination of the others. Drop it."
        )
    columns = table.columns + 1 if is_counter(table.columns) else table.columns
    return Contrast("custom", levels, tuple(map(label_of, columns)), matrix)


def _check_numbering(name: str, levels: tuple[str, ...], rows: list[str]) -> None:
    if set(rows) == set(levels) and tuple(rows) != levels:
        raise BrmspyError(
            f"The rows {listing(rows)} of the contrasts for {name} may be positions or its levels, which are "
            f"in the order {listing(levels)}. Label the rows with text, as in index={list(levels)}."
        )
