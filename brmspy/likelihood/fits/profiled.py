"""A linear mixed model's deviance with the coefficients and the residual variance profiled out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.search.covariance import Point
from brmspy.likelihood.search.derivatives import Gradient, average_information, trace_terms
from brmspy.solver.crossproducts import CrossProducts
from brmspy.solver.dense import summed_products, times
from brmspy.solver.system import Direct


@dataclass(frozen=True, eq=False)
class ProfiledDeviance:
    cross: CrossProducts
    fixed_score: FloatArray
    effect_scores: FloatArray
    squares: float
    """y'Wy."""
    squares_at: Callable[[FloatArray, FloatArray], float]
    """The residual sum of squares from the rows, for when the cross-products have lost it to rounding."""
    freedom: float
    """The rows, less the coefficients under REML."""
    reml: bool
    constant: float


class Profiled:
    def __init__(self, objective: ProfiledDeviance, point: Point) -> None:
        self.objective, self.point = objective, point
        self.system = system = Direct(objective.cross, point.factors)
        scores = system.layout.transform(system.transposed, objective.effect_scores)
        self.coefficients, self.effects = system.solve_standardised(objective.fixed_score, scores)
        squares = (
            objective.squares
            - np.vdot(objective.fixed_score, self.coefficients)
            - np.vdot(scores, self.effects)
        )
        if squares < 1e-4 * objective.squares:
            effects = system.layout.transform(point.factors, self.effects)
            squares = (
                objective.squares_at(self.coefficients[:, 0], effects[:, 0]) + np.square(self.effects).sum()
            )
        self.variance = float(squares) / objective.freedom
        determinants = system.effects.log_determinant + (
            system.fixed.log_determinant if objective.reml else 0
        )
        self.deviance = (
            objective.constant
            + determinants
            + objective.freedom * (1 + math.log(2 * math.pi * self.variance))
        )

    def at(self, point: Point) -> Profiled:
        return Profiled(self.objective, point)

    @cached_property
    def covariance(self) -> FloatArray:
        return self.variance * self.system.fixed.inverse()

    @cached_property
    def _scores(self) -> list[FloatArray]:
        """Z'Py along the axes."""
        parts = zip(self.system.layout.split(self.effects[:, 0]), self.point.space.factors, strict=True)
        return [effects / self.point.solver_sds[part] for effects, part in parts]

    @cached_property
    def _score_products(self) -> FloatArray:
        return self.point.space.join([score.T @ score for score in self._scores]) / self.variance

    @cached_property
    def gradient(self) -> Gradient:
        cross, point, system = self.objective.cross, self.point, self.system
        traces = trace_terms(cross, point, system.effects.inverse())
        gradient = traces - self._score_products
        if self.objective.reml and len(self.coefficients):
            inverse = system.fixed.inverse()
            blocks = [
                summed_products(times(part, inverse).mT, part.mT)
                for part in cross.layout.split(system.absorbed)
            ]
            gradient -= point.space.join(blocks) / point.solver_sds / point.solver_sds[:, None]
        return Gradient.of(cross, gradient, point.coefficients, traces)

    @cached_property
    def information(self) -> FloatArray:
        information, _ = average_information(self.objective.cross, self.system, self.point, self._scores)
        with_variance = 2 * self._score_products[self.point.space.rows, self.point.space.columns]
        return information / self.variance - with_variance[:, None] * with_variance / self.objective.freedom
