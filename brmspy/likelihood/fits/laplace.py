"""The Laplace approximation to a generalised mixed model's deviance, and its exact gradient.

As in lme4, the determinant uses the expected curvature, which is the observed one under a canonical link.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.fits.responses import CountResponse
from brmspy.likelihood.search.covariance import Point
from brmspy.likelihood.search.derivatives import Gradient, average_information, trace_terms
from brmspy.solver.crossproducts import MixedDesign
from brmspy.solver.elimination import Elimination, row_variances
from brmspy.solver.system import Direct

MOST_STEPS = 100
SETTLED = 1e-9
"""The determinant is not stationary at the mode, so the mode must be found very closely."""


@dataclass(frozen=True, eq=False)
class LaplaceDeviance:
    rows: MixedDesign
    response: CountResponse
    offset: FloatArray


class Laplace:
    """The deviance at one point. `guess` is near the mode of the standardised effects."""

    variance = 1.0

    def __init__(self, objective: LaplaceDeviance, point: Point, guess: FloatArray | None = None) -> None:
        self.objective, self.point = objective, point
        self._rows, self._layout = objective.rows, objective.rows.layout
        self._transposed = [factor.T for factor in point.factors]
        self._base = objective.offset + self._rows.fixed @ point.coefficients
        self._move_to(np.zeros(self._layout.size) if guess is None else guess)
        self._find_mode()
        self.cross, self.expected = self._observed_cross, self._observed
        if self.terms.weights is not self.terms.curvature:
            self.cross = self._rows.cross(self.terms.weights, with_fixed=False)
            self.expected = Elimination(self.cross, point.factors)
        self.deviance = self._penalised + self.expected.log_determinant

    def at(self, point: Point) -> Laplace:
        """Starts from the effects that this point's working response gives under the other's parameters."""
        transposed = [factor.T for factor in point.factors]
        if not self._layout.size:
            return Laplace(self.objective, point)
        working = self._score + self.cross.effect_information @ self._apply(self.point.factors, self.effects)
        shift = self._rows.fixed @ (point.coefficients - self.point.coefficients)
        working -= self._rows.effect_scores(self.terms.weights * shift)
        guess = Elimination(self.cross, point.factors).solve(self._apply(transposed, working)[:, None])[:, 0]
        return Laplace(self.objective, point, guess)

    def _apply(self, matrices: list[FloatArray], stacked: FloatArray) -> FloatArray:
        return self._layout.transform(matrices, stacked[:, None])[:, 0]

    def _move_to(self, effects: FloatArray) -> None:
        self.effects = effects
        predictor = self._base + self._rows.effect_sum(self._apply(self.point.factors, effects))
        self.terms = self.objective.response.terms(predictor)
        self._penalised = float(effects @ effects) - 2 * self.terms.log_likelihood

    def _find_mode(self) -> None:
        previous = np.inf
        for _ in range(MOST_STEPS):
            self._observed_cross = self._rows.cross(self.terms.curvature, with_fixed=False)
            self._observed = Elimination(self._observed_cross, self.point.factors)
            self._score = self._rows.effect_scores(self.terms.score)
            slope = self._apply(self._transposed, self._score) - self.effects
            step = self._observed.solve(slope[:, None])[:, 0]
            promise = float(step @ slope)
            if promise < SETTLED**2 or previous / 4 < promise < 1e-10:
                return
            self._step(step, promise)
            previous = promise
        raise np.linalg.LinAlgError("The group effects have no mode.")

    def _step(self, step: FloatArray, promise: float) -> None:
        start, before = self.effects, self._penalised
        for halvings in range(60):
            self._move_to(start + step / 2**halvings)
            if self._penalised < before or promise < 1e-4:
                return
        raise np.linalg.LinAlgError("No step improves the group effects.")

    def _along_axes(self, stacked: FloatArray) -> list[FloatArray]:
        parts = zip(self._layout.split(stacked), self.point.space.factors, strict=True)
        return [values @ self.point.axes[part, part] for values, part in parts]

    @cached_property
    def gradient(self) -> Gradient:
        rows, point, inverse = self._rows, self.point, self.expected.inverse()
        # The determinant moves with the linear predictor, directly and through the mode.
        direct = row_variances(rows, point.factors, inverse) * self.terms.weight_slopes
        shift = self._observed.solve(self._apply(self._transposed, rows.effect_scores(direct))[:, None])[:, 0]
        total = direct - self.terms.curvature * rows.effect_sum(self._apply(point.factors, shift))
        pairs = zip(self._along_axes(self._score), self._along_axes(rows.effect_scores(total)), strict=True)
        products = point.space.join([score.T @ (moved - score) for score, moved in pairs])
        traces = trace_terms(self.cross, point, inverse)
        coefficients = (total - 2 * self.terms.score) @ rows.fixed
        return Gradient.of(self.cross, traces + (products + products.T) / 2, coefficients, traces)

    @cached_property
    def information(self) -> FloatArray:
        cross = self._rows.cross(self.terms.weights)
        system = Direct(cross, self.point.factors, ridge=1e-13 * cross.fixed_information.diagonal() + 1e-12)
        profiled, regression = average_information(cross, system, self.point, self._along_axes(self._score))
        carried = np.hstack([regression, np.eye(len(regression))])
        information = 2 * carried.T @ system.fixed_precision @ carried
        information[: len(profiled), : len(profiled)] += profiled
        return information
