"""The relative covariances of all group effects, held by their principal axes, and derivatives in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Protocol, Self, TypeVar

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.solver.crossproducts import CrossProducts
from brmspy.solver.dense import multiply, summed_products, times
from brmspy.solver.system import Direct, SelectedInverse

TINY_SD = 1e-12
"""Stands in for a zero SD in the solver, so that derivatives can be had by dividing by it."""


class CovarianceSpace:
    """The free entries of the matrix, given each factor's set sizes."""

    def __init__(self, sizes: Sequence[Sequence[int]]) -> None:
        self.factors = _slices([sum(sets) for sets in sizes])
        self.sets = _slices([size for sets in sizes for size in sets])
        self.correlated = [part for part in self.sets if part.stop - part.start > 1]
        self.size = sum(map(sum, sizes))
        self.mask = np.zeros((self.size, self.size), dtype=bool)
        for part in self.sets:
            self.mask[part, part] = True
        self.rows, self.columns = np.nonzero(np.tril(self.mask))
        self.parameters = _slices([sum(size * (size + 1) // 2 for size in sets) for sets in sizes])
        self.on_diagonal = np.flatnonzero(self.rows == self.columns)
        self.same_column = self.columns[:, None] == self.columns

    def join(self, blocks: Sequence[FloatArray]) -> FloatArray:
        matrix = np.zeros((self.size, self.size))
        for part, block in zip(self.factors, blocks, strict=True):
            matrix[part, part] = block
        return matrix

    def from_root(self, root: FloatArray, coefficients: FloatArray) -> Covariance:
        axes, sds = np.eye(self.size), abs(root.diagonal())
        for part in self.correlated:
            axes[part, part], values, _ = np.linalg.svd(root[part, part])
            sds[part] = values * (values > 1e-14 * values[0])
        return Covariance(self, axes, sds, coefficients)

    def from_matrix(self, matrix: FloatArray, coefficients: FloatArray, least: float = 0) -> Covariance:
        """The nearest point whose variances are at least `least`."""
        axes, variances = np.eye(self.size), matrix.diagonal().copy()
        for part in self.correlated:
            values, vectors = np.linalg.eigh(matrix[part, part])
            axes[part, part], variances[part] = vectors[:, ::-1], values[::-1]
        return Covariance(self, axes, np.sqrt(np.maximum(variances, least)), coefficients)


@dataclass(frozen=True, eq=False)
class Covariance:
    space: CovarianceSpace
    axes: FloatArray
    sds: FloatArray
    coefficients: FloatArray
    """Empty where the coefficients are profiled out."""

    @cached_property
    def solver_sds(self) -> FloatArray:
        return np.maximum(self.sds, TINY_SD)

    @cached_property
    def factors(self) -> list[FloatArray]:
        root = self.axes * self.solver_sds
        return [root[part, part] for part in self.space.factors]

    @cached_property
    def matrix(self) -> FloatArray:
        return (self.axes * self.sds**2) @ self.axes.T

    def root_after(self, step: FloatArray) -> FloatArray:
        """A square root of the matrix after a step, along this point's axes."""
        root = np.diag(self.sds)
        root[self.space.rows, self.space.columns] += step[: len(self.space.rows)]
        return root

    def moved(self, step: FloatArray) -> Covariance:
        """`step` has the triangle's entries, then the coefficients'."""
        coefficients = self.coefficients + step[len(self.space.rows) :]
        return self.space.from_root(self.axes @ self.root_after(step), coefficients)


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


@dataclass(frozen=True, eq=False)
class Gradient:
    covariance: FloatArray
    """G, such that the deviance changes by trace(G dSigma)."""
    coefficients: FloatArray
    precision: FloatArray
    """The average level's block of Z'V^-1 Z, which sets the scale of a step."""
    levels: IntArray
    """The number of levels of each column's factor."""

    @classmethod
    def of(
        cls, cross: CrossProducts, covariance: FloatArray, coefficients: FloatArray, traces: FloatArray
    ) -> Gradient:
        levels = np.array(
            [count for count, width in cross.layout.shapes for _ in range(width)], dtype=np.int64
        )
        return cls(covariance, coefficients, traces / levels, levels)


class Evaluation(Protocol):
    point: Covariance
    deviance: float
    variance: float
    """The residual variance, or one."""

    @property
    def gradient(self) -> Gradient: ...

    @property
    def information(self) -> FloatArray:
        """Nearly the Hessian, in the matrix's free entries (halved on the diagonal) and the coefficients."""

    def at(self, point: Covariance) -> Self:
        """The same objective at another point. Raises LinAlgError where it cannot be computed."""


State = TypeVar("State", bound=Evaluation)


def trace_terms(cross: CrossProducts, point: Covariance, inverse: SelectedInverse) -> FloatArray:
    """The gradient of log det A: the sum over levels of Z'V^-1 Z, from Z'V^-1 Z Lambda = Z'WZ Lambda A^-1."""
    factors = point.factors
    sums = [
        multiply(times(information, factor), blocks).sum(axis=0)
        for information, factor, blocks in zip(cross.level_information, factors, inverse.levels, strict=True)
    ]
    for (one, other), blocks in inverse.pairs.items():
        information = cross.pair_information[one, other]
        sums[one] += summed_products(times(information, factors[other]).mT, blocks.mT)
        sums[other] += summed_products(multiply(factors[one].T, information), blocks)
    traces = point.axes.T @ point.space.join(sums) / point.solver_sds
    return (traces + traces.T) / 2


def average_information(
    cross: CrossProducts, system: Direct, point: Covariance, scores: Sequence[FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """D'Z'PZD, and the regression of ZD on X, where D has a column dSigma Z'Py for each free entry.

    `scores` is Z'Py, levels x columns for each factor.
    """
    space, layout = point.space, cross.layout
    if not space.size:
        return np.empty((0, 0)), np.empty((len(cross.fixed_information), 0))
    directions = np.zeros((layout.size, len(space.rows)))
    for view, score, part, entries in zip(
        layout.split(directions), scores, space.factors, space.parameters, strict=True
    ):
        rows, columns = space.rows[entries] - part.start, space.columns[entries] - part.start
        axes = point.axes[part, part]
        view[:, :, entries] = (
            axes[:, rows] * score[:, None, columns] + axes[:, columns] * score[:, None, rows]
        )
    products = cross.effect_information @ directions
    fixed_score, effect_scores = (
        cross.mixed_information.T @ directions,
        layout.transform(system.transposed, products),
    )
    coefficients, effects = system.solve_standardised(fixed_score, effect_scores)
    return directions.T @ products - fixed_score.T @ coefficients - effect_scores.T @ effects, coefficients
