"""Profile limits: where the deviance, at its least over all the other parameters, has risen by z squared."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from brmspy.arrays import FloatArray
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.linear import Profiled
from brmspy.likelihood.problems import likelihood_problem
from brmspy.model import Model

Deviance = Callable[[float], float]
WIDENING, MOST_WIDENINGS = 1.6, 25
LEAST_START = 0.05
"""Of a root's diagonal, in its units. At zero the deviance is stationary, so a search would never leave."""


class Place(NamedTuple):
    """A coefficient if `factor` is None; else an entry of that covariance matrix. The residual's is last."""

    factor: int | None
    row: int
    column: int = 0


def places(model: Model, has_sigma: bool) -> dict[str, Place]:
    """Variances first, as in lme4, under brms's names."""
    found: dict[str, Place] = {}
    for factor, block in enumerate(model.blocks):
        found |= {sd.name: Place(factor, k, k) for k, sd in enumerate(block.sds)}
        for i, k in (pair for each in block.correlations for pair in each.pairs):
            found[f"cor_{block.group}__{block.coefs[i]}__{block.coefs[k]}"] = Place(factor, i, k)
    found |= {"sigma": Place(len(model.blocks), 0)} if has_sigma else {}
    names = (f"b_{name}" if name in found else name for name in model.predictors[0].design.coefs)
    return found | {name: Place(None, k) for k, name in enumerate(list(names))}


def value_at(estimates: Estimates, place: Place) -> float:
    if place.factor is None:
        return float(estimates.coefficients[place.row])
    matrix = [*estimates.group_covariances, np.array([[estimates.sigma**2]])][place.factor]
    sds = np.sqrt(matrix.diagonal()[[place.row, place.column]])
    if place.row == place.column:
        return float(sds[0])
    return float(np.clip(matrix[place.row, place.column] / sds.prod(), -1, 1)) if sds.all() else math.nan


def is_unknown(estimates: Estimates, place: Place) -> bool:
    if place.factor is None:
        return bool(estimates.untestable[place.row])
    return bool(estimates.unidentified[place.factor][place.row, place.column])


def profile_limits(fit: FittedModel, chosen: Sequence[Place], probs: Sequence[float]) -> FloatArray:
    """Places x probs. As in lme4, it is the likelihood that is profiled, not the REML criterion."""
    profiler = _Profiler(FittedModel(fit.model, False, fit.precisions) if fit.REML else fit)
    return np.reshape(
        [[profiler.limit(each, float(ndtri(p))) for p in probs] for each in chosen], (-1, len(probs))
    )


class _Profiler:
    def __init__(self, fit: FittedModel) -> None:
        self._fit, self._best = fit, fit.estimates

    def limit(self, place: Place, z: float) -> float:
        best, estimate = self._best, value_at(self._best, place)
        if is_unknown(best, place):
            return math.nan
        if place.factor is None:
            return self._crossing(self._without(place.row), estimate, best.standard_errors[place.row], z)
        held = _Held(best, place)
        if place.row == place.column:
            least = 0.0 if place.factor < len(best.relative_factors) else 1e-3 * estimate
            return self._crossing(held, estimate, 0.25 * held.unit, z, least)
        # Where either SD may be zero, so may the correlation be anything.
        at_zero = (_Held(best, Place(place.factor, k, k))(0.0) for k in place[1:])
        if math.isnan(estimate) or any(deviance < best.deviance + z**2 for deviance in at_zero):
            return math.copysign(1, z)
        return self._crossing(held, estimate, 0.15, z, -1, 1)

    def _crossing(self, deviance: Deviance, start: float, error: float, z: float, *bounds: float) -> float:
        from scipy.optimize import brentq

        @cache
        def excess(value: float) -> float:
            rise = 0.0 if value == start else deviance(value) - self._best.deviance
            return math.sqrt(max(rise, 0)) - abs(z)  # Nearly linear in the value.

        lowest, highest = (*bounds, *(-math.inf, math.inf)[len(bounds) :])
        inner = start
        for widenings in range(MOST_WIDENINGS):
            outer = min(max(start + 1.1 * z * error * WIDENING**widenings, lowest), highest)
            if excess(outer) >= 0:
                return float(brentq(excess, inner, outer, xtol=1e-4 * error))
            if outer in (lowest, highest):
                return outer
            inner = outer
        return math.copysign(math.inf, z)

    def _without(self, column: int) -> Deviance:
        """With one coefficient held, its column is an offset."""
        model, best = self._fit.model, self._best
        design = model.predictors[0].design
        start: Any = best.solution._replace(coefficients=np.delete(best.coefficients, column))

        def deviance(value: float) -> float:
            offset = design.offset + value * design.matrix[:, column]
            rest = replace(design, matrix=np.delete(design.matrix, column, axis=1), offset=offset)
            held = replace(model, predictors=(replace(model.predictors[0], design=rest),))
            # Far from its estimate, a coefficient's misfit may go to one of several variances.
            return likelihood_problem(held, self._fit.precisions).fit(best.structure, start=start).deviance

        return deviance


class _Held:
    """The least deviance with an SD or a correlation held at some value.

    The search is over triangular roots of the covariance matrices, then log sigma or the coefficients. The
    held columns lead their set, so an SD is the root's first entry. A correlation is the cosine of the angle
    of its second row, which is then in polar form.
    """

    def __init__(self, best: Estimates, place: Place) -> None:
        self._best, self._state, self._submodel = best, best._evaluation, best._submodel
        self._entries: list[tuple[int, int, int]] = []
        self._is_angle, values, units = place.row != place.column, list[float](), []
        self._index = -1
        for factor in self._submodel.active:
            root, leading = best.sigma * best.relative_factors[factor], dict.fromkeys(place[1:])
            information = np.linalg.norm(best._columns.effect_triangles[factor], axis=0)
            sizes = np.hypot(np.linalg.norm(root, axis=1), best.sigma / np.where(information, information, 1))
            for members in map(list, best.structure[factor]):
                if factor == place.factor and place.row in members:
                    members = [*leading, *(each for each in members if each not in leading)]
                    self._index = len(values) + 2 * self._is_angle
                scaled = root[members] / sizes[members, None]
                triangle = np.linalg.cholesky(scaled @ scaled.T + LEAST_START**2 * np.eye(len(members)))
                for i, k in zip(*np.tril_indices(len(members)), strict=True):
                    self._entries.append((factor, members[i], members[k]))
                    values.append(triangle[i, k])
                    units.append(sizes[members[i]])
        self._units = np.array(units)
        self.unit = float(self._units[self._index]) if self._index >= 0 else best.sigma / 2
        self._start = np.append(values, np.zeros(1 if best.has_sigma else len(best.coefficients)))
        if self._is_angle:
            self._start[self._index - 1] = np.hypot(*self._start[self._index - 1 : self._index + 1])

    def __call__(self, value: float) -> float:
        from scipy.optimize import minimize

        start, at = self._start.copy(), self._index
        bounds = [(-math.inf, math.inf)] * len(start)
        if self._is_angle:
            start[at], bounds[at - 2 : at] = math.acos(value), [(0.0, math.inf)] * 2
        else:
            start[at] = value / self.unit if at >= 0 else math.log(value / self._best.sigma)
        bounds[at] = start[at], start[at]
        options = {"maxcor": 40, "ftol": 1e-7 / max(abs(self._best.deviance), 1), "gtol": 1e-5}
        return float(minimize(self._deviance, start, jac=True, bounds=bounds, options=options).fun)

    def _deviance(self, x: FloatArray) -> tuple[float, FloatArray]:
        if not self._is_angle:
            return self._in_roots(x)
        row = slice(self._index - 1, self._index + 1)
        length, angle = x[row]
        along, across = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        x = x.copy()
        x[row] = length * along
        deviance, slopes = self._in_roots(x)
        slopes[row] = slopes[row] @ along, length * slopes[row] @ across
        return deviance, slopes

    def _in_roots(self, x: FloatArray) -> tuple[float, FloatArray]:
        best, submodel, count = self._best, self._submodel, len(self._entries)
        sigma = best.sigma * math.exp(min(x[-1], 30)) if best.has_sigma else 1.0
        roots = [np.zeros((len(each), len(each))) for each in best.relative_factors]
        for (factor, i, k), value in zip(self._entries, x[:count] * self._units / sigma, strict=True):
            roots[factor][i, k] = value
        working = [submodel.bases[factor].from_user @ roots[factor] for factor in submodel.active]
        coefficients = self._state.point.coefficients
        point = submodel.space.from_matrix(
            submodel.space.join([each @ each.T for each in working]),
            coefficients if best.has_sigma else coefficients + best.working_root @ x[count:],
        )
        try:
            state = self._state.at(point)
        except np.linalg.LinAlgError:
            return best.deviance + 1e6, np.zeros(len(x))
        if isinstance(state, Profiled):
            deviance, gradient, by_log_sigma = state.given_variance(sigma**2)
        else:
            deviance, gradient = state.deviance, state.gradient.covariance
        gradient = point.axes @ gradient @ point.axes.T
        by_root = {
            factor: 2 * submodel.bases[factor].from_user.T @ gradient[part, part] @ root
            for factor, part, root in zip(submodel.active, submodel.space.factors, working, strict=True)
        }
        slopes = np.array([by_root[factor][i, k] for factor, i, k in self._entries]) * self._units / sigma
        if best.has_sigma:  # The roots are relative to sigma, so they shrink as it grows.
            return deviance, np.append(slopes, by_log_sigma - slopes @ x[:count])
        return deviance, np.append(slopes, state.gradient.coefficients @ best.working_root)
