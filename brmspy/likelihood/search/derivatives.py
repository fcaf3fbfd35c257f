"""The parts of a deviance's derivatives that linear and Laplace fits share.

V is the marginal covariance of the working response, and P is V^-1 with the fixed effects projected out.
Everything is along a point's principal axes, and in the covariance matrix itself, not its root.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.likelihood.search.covariance import Point
from brmspy.solver.crossproducts import CrossProducts
from brmspy.solver.dense import multiply, summed_products, times
from brmspy.solver.elimination import SelectedInverse
from brmspy.solver.system import Direct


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
    point: Point
    deviance: float
    variance: float
    """The residual variance, or one."""

    @property
    def gradient(self) -> Gradient: ...

    @property
    def information(self) -> FloatArray:
        """Nearly the Hessian, in the matrix's free entries (halved on the diagonal) and the coefficients."""

    def at(self, point: Point) -> Self:
        """The same objective at another point. Raises LinAlgError where it cannot be computed."""


State = TypeVar("State", bound=Evaluation)


def trace_terms(cross: CrossProducts, point: Point, inverse: SelectedInverse) -> FloatArray:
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
    cross: CrossProducts, system: Direct, point: Point, scores: Sequence[FloatArray]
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
