"""Binomial and Poisson mixed models, by the Laplace approximation and its exact gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy.special import gammaln, log_ndtr

from brmspy.arrays import FloatArray
from brmspy.docstrings import documented
from brmspy.families.special import log_choose, log_normal_density
from brmspy.likelihood.covariance import Covariance, Gradient, average_information, trace_terms
from brmspy.likelihood.estimates import Estimates, Solution
from brmspy.likelihood.optimiser import Optimum, differences, inverse_root, minimise
from brmspy.likelihood.submodels import OrthonormalDesign, Structure, Submodel
from brmspy.solver.crossproducts import CrossProducts, Effects, MixedDesign
from brmspy.solver.structured import solve
from brmspy.solver.system import Direct, Elimination, row_variances


@dataclass(frozen=True, eq=False)
class RowDerivatives:
    log_likelihood: float
    score: FloatArray
    curvature: FloatArray
    weights: FloatArray
    """The expected curvature. Under a canonical link it is the same object as `curvature`."""
    weight_slopes: FloatArray


class CountResponse(Protocol):
    @property
    def is_binary(self) -> bool:
        """Whether no row has more than one trial."""

    def terms(self, predictor: FloatArray) -> RowDerivatives: ...

    def rough_predictor(self) -> FloatArray:
        """Each row's own estimate of the linear predictor, kept finite."""

    def open_ends(self) -> FloatArray:
        """1 or -1 where a row's likelihood rises for ever that way, 0 where it peaks, NaN if it is flat."""


class PoissonResponse:
    is_binary = False

    def __init__(self, counts: FloatArray, weights: FloatArray) -> None:
        self._counts, self._weights, self._weighted = counts, weights, weights * counts
        self._constant = -float(weights @ gammaln(counts + 1))

    def terms(self, predictor: FloatArray) -> RowDerivatives:
        mean = self._weights * np.exp(np.minimum(predictor, 100))
        total = self._constant + float(self._weighted @ predictor - mean.sum())
        return RowDerivatives(total, self._weighted - mean, mean, mean, mean)

    def rough_predictor(self) -> FloatArray:
        return np.log(self._counts + 0.5)

    def open_ends(self) -> FloatArray:
        return np.where(self._weights > 0, -1.0 * (self._counts == 0), np.nan)


class BinomialResponse:
    def __init__(self, successes: FloatArray, trials: FloatArray, weights: FloatArray, link: str) -> None:
        self._successes, self._failures, self._link = (
            weights * successes,
            weights * (trials - successes),
            link,
        )
        self._trials, self._shares = weights * trials, (successes + 0.5) / (trials + 1)
        self._constant = float(weights @ log_choose(trials, successes))

    @property
    def is_binary(self) -> bool:
        return bool(self._trials.max() <= 1)

    def terms(self, predictor: FloatArray) -> RowDerivatives:
        if self._link == "logit":
            return self._logit_terms(predictor)
        log_event, log_other, log_density, bend = _TAILS[self._link](predictor)
        rise, fall = np.exp(log_density - log_event), np.exp(log_density - log_other)
        curvature = self._successes * rise * (rise - bend) + self._failures * fall * (fall + bend)
        weights = self._trials * rise * fall
        total = self._constant + float(self._successes @ log_event + self._failures @ log_other)
        score = self._successes * rise - self._failures * fall
        return RowDerivatives(
            total, score, np.maximum(curvature, 0), weights, weights * (2 * bend - rise + fall)
        )

    def _logit_terms(self, predictor: FloatArray) -> RowDerivatives:
        odds = np.exp(-abs(predictor))
        larger = 1 / (1 + odds)
        smaller = odds * larger
        lean = np.copysign(larger - smaller, predictor)
        weights = self._trials * larger * smaller
        total = self._successes @ predictor - self._trials @ (np.maximum(predictor, 0) + np.log1p(odds))
        score = self._successes - self._trials * (1 + lean) / 2
        return RowDerivatives(self._constant + float(total), score, weights, weights, -weights * lean)

    def rough_predictor(self) -> FloatArray:
        logit = np.log(self._shares / (1 - self._shares))
        return {"logit": logit, "probit": logit / 1.7, "cloglog": np.log(-np.log1p(-self._shares))}[
            self._link
        ]

    def open_ends(self) -> FloatArray:
        return np.where(self._trials > 0, 1.0 * (self._failures == 0) - (self._successes == 0), np.nan)


Tails = tuple[FloatArray, FloatArray, FloatArray, FloatArray]
"""log F, log (1 - F), log F', and the slope of log F'."""


def _probit(predictor: FloatArray) -> Tails:
    bounded = np.clip(predictor, -1e3, 1e3)
    return log_ndtr(bounded), log_ndtr(-bounded), log_normal_density(bounded), -bounded


def _cloglog(predictor: FloatArray) -> Tails:
    bounded = np.clip(predictor, -500, 15)
    rate = np.exp(bounded)
    return np.log(-np.expm1(-rate)), -rate, bounded - rate, 1 - rate


_TAILS: dict[str, Callable[[FloatArray], Tails]] = {"probit": _probit, "cloglog": _cloglog}
BINOMIAL_LINKS = ("logit", *_TAILS)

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

    def __init__(
        self, objective: LaplaceDeviance, point: Covariance, guess: FloatArray | None = None
    ) -> None:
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

    def at(self, point: Covariance) -> Laplace:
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


class LaplaceProblem:
    """One data set of counts, from which any structure of its group effects can be fitted.

    Args:
        fixed: Rows x the population-level columns, with any intercept.
        effects: An `Effects` for each grouping factor.
        response: `PoissonResponse(counts, weights)` or `BinomialResponse(successes, trials, weights, link)`,
            from `brmspy.likelihood.generalised`.
        offset: Added to each row's linear predictor.

    Examples:
        >>> from brmspy.likelihood.generalised import PoissonResponse
        >>> counts = PoissonResponse(sleep["Reaction"].round().to_numpy(), np.ones(len(sleep)))
        >>> LaplaceProblem(columns, [by_subject], counts)
    """

    def __init__(
        self,
        fixed: FloatArray,
        effects: Sequence[Effects],
        response: CountResponse,
        offset: FloatArray | None = None,
    ) -> None:
        self.response, self.offset = response, np.zeros(len(fixed)) if offset is None else offset
        weights = response.terms(response.rough_predictor()).weights
        self.columns = OrthonormalDesign(fixed, effects, (weights > 0).astype(float), weights)

    @documented()
    def fit(
        self, structure: Structure | None = None, *, start: Estimates | None = None, thorough: bool = True
    ) -> LaplaceEstimates:
        """Fit one structure of the group effects, by the Laplace approximation.

        Returns:
            Estimates, with `.coefficients`, their `.covariance`, `.deviance` and `.converged`.

        Examples:
            >>> from brmspy.likelihood.generalised import BinomialResponse
            >>> slow, ones = (sleep["Reaction"] > 300).to_numpy(float), np.ones(len(sleep))
            >>> response = BinomialResponse(slow, ones, ones, "logit")
            >>> LaplaceProblem(columns, [by_subject], response).fit([[[0]]]).coefficients
        """
        submodel = Submodel(self.columns.effect_triangles, structure)
        objective = self._objective(submodel)
        if start:
            matrix, coefficients = (
                submodel.working_matrix(start.relative_factors),
                self.columns.triangle @ start.coefficients,
            )
        else:
            matrix, coefficients = None, self._rough_coefficients(objective.rows)
        optimum = minimise(
            partial(Laplace, objective), objective.rows.layout, submodel.space, matrix, coefficients, thorough
        )
        return LaplaceEstimates(self, submodel, optimum)

    def _restored(self, structure: Structure, solution: Solution, reml: bool) -> LaplaceEstimates:
        submodel = Submodel(self.columns.effect_triangles, structure)
        point = submodel.working_point(
            solution.relative_factors, self.columns.triangle @ solution.coefficients
        )
        state = Laplace(self._objective(submodel), point)
        return LaplaceEstimates(self, submodel, Optimum(state, solution.converged))

    def _objective(self, submodel: Submodel) -> LaplaceDeviance:
        chosen = submodel.working_effects(self.columns.effects)
        return LaplaceDeviance(MixedDesign(self.columns.fixed, chosen), self.response, self.offset)

    def _rough_coefficients(self, rows: MixedDesign) -> FloatArray:
        """One weighted least-squares step from the rows' own estimates."""
        predictor = self.response.rough_predictor()
        terms = self.response.terms(predictor)
        working = terms.weights * (predictor - self.offset) + terms.score
        factors, score = [2 * np.eye(width) for _, width in rows.layout.shapes], working @ rows.fixed
        effect_scores = rows.layout.split(rows.effect_scores(working))
        return solve(rows.cross(terms.weights), factors, np.zeros(len(score)), score, effect_scores)[0]

    @cached_property
    def separating_columns(self) -> list[int]:
        """The columns of a direction in which the likelihood rises for ever, if there is one."""
        from scipy.optimize import linprog

        ends = self.response.open_ends()
        signed = (self.columns.fixed * ends[:, None])[abs(ends) == 1]
        peaked = self.columns.fixed[ends == 0]
        zeros = np.zeros(len(ends))
        solution = linprog(
            -signed.sum(axis=0), -signed, zeros[: len(signed)], peaked, zeros[: len(peaked)], bounds=(-1, 1)
        )
        if not solution.success or solution.fun > -1e-4:
            return []
        sizes = abs(np.linalg.solve(self.columns.triangle, solution.x)) * np.linalg.norm(
            self.columns.triangle, axis=0
        )
        return np.flatnonzero(sizes > 1e-6 * sizes.max()).tolist()


class LaplaceEstimates(Estimates):
    def __init__(self, problem: LaplaceProblem, submodel: Submodel, optimum: Optimum[Laplace]) -> None:
        self._state, fixed = optimum.state, problem.columns.fixed
        information = (fixed.T * self._state.terms.weights) @ fixed
        if np.linalg.eigvalsh(information).min(initial=np.inf) < 1e-2 + 1e-6 * len(fixed):
            self.separating_columns = problem.separating_columns
        super().__init__(
            problem.columns, submodel, self._state, optimum.converged and not self.separating_columns
        )
        self.coefficients = problem.columns.to_user @ self._state.point.coefficients

    def _design(self) -> tuple[CrossProducts, float | None]:
        """A two-valued row hides its latent residual's scale, so that residual is as good as free."""
        objective = self._state.objective
        counted = np.isfinite(objective.response.open_ends()).astype(float)
        return objective.rows.cross(counted), counted.sum() if objective.response.is_binary else None

    def _differences(self) -> tuple[FloatArray, FloatArray]:
        return differences(self._state, self._measure, central=False)

    @cached_property
    def _working_covariance(self) -> FloatArray:
        """From the Hessian in all the parameters, or away from an optimum with the variances held."""
        start = -len(self.coefficients)
        if not start:
            return np.empty((0, 0))
        precision = self._state.information[start:, start:]
        if self.converged:
            hessian = self._curvature[0]
            shared = inverse_root(hessian[:start, :start]) @ hessian[:start, start:]
            observed = hessian[start:, start:] - shared.T @ shared
            precision = observed if np.linalg.eigvalsh(observed)[0] > 0 else precision
        return 2 * np.linalg.inv(precision)

    def _coefficient_loadings(self) -> FloatArray:
        loadings, count = super()._coefficient_loadings(), len(self.coefficients)
        if self.converged and count:
            shifts = 2**0.5 * inverse_root(self._curvature[0])[:, -count:]
            loadings[:-1] = np.linalg.solve(self.working_root, shifts.T).T
        # They are orthonormal if the coefficients' covariance is from the same Hessian.
        return loadings * np.allclose(loadings.T @ loadings, np.eye(count), atol=1e-3)

    @property
    def working_weights(self) -> FloatArray:
        return self._state.terms.weights

    def _standardised_effects(self) -> Sequence[FloatArray]:
        return self._state.cross.layout.split(self._state.effects)

    def _standardised_variances(self) -> Sequence[FloatArray]:
        return self._state.expected.inverse().levels
