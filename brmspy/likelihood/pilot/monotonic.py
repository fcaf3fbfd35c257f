"""The modes of monotonic terms: data that rise and then fall can be fitted by either sign.

A term with coefficient b and simplex s takes the steps d = D b s. With the steps as free coefficients, the
likelihood is about normal in d, with mean m and precision P. For each choice of signs, the steps minimise

    (d - m)' P (d - m) / 2 - log p(b) - log |b| - sum(alpha log s),

which is minus the log posterior of log |b| and the simplex's log ratios.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.pilot.elimination import marginal_information
from brmspy.likelihood.pilot.problem import Problem
from brmspy.likelihood.pilot.rows import Simplexes
from brmspy.model import Model, Parameter, Predictor
from brmspy.priors import Density

WIDEST_STEP = 3.0
"""The prior SD of a free step, in typical moves of its predictor. It keeps separated levels finite."""
HOPELESS = 25.0
"""A log density this far below the best."""
APART = 4.0
"""Standard errors between two fits that may be different modes."""
MOST_TRIED, MOST_KEPT = 100, 4

Signs = tuple[int, ...]


def promising_simplexes(problem: Problem) -> list[Simplexes]:
    """Every term's simplex, for each choice of signs that may hold a mode; the best first."""
    steps = _FreeSteps.of(problem)
    first = tuple(
        1 if prior.lower >= 0 or (prior.upper > 0 and steps.mean[span].sum() > 0) else -1
        for span, prior in zip(steps.spans, steps.priors, strict=True)
    )
    fits, waiting = {first: steps.fit(first)}, [first]
    while waiting and len(fits) < MOST_TRIED:
        signs = waiting.pop(0)
        for k, prior in enumerate(steps.priors):
            flipped = (*signs[:k], -signs[k], *signs[k + 1 :])
            if prior.lower < 0 < prior.upper and flipped not in fits:
                fits[flipped] = steps.fit(flipped)
                waiting += [flipped] * (fits[flipped][0] < min(cost for cost, _ in fits.values()) + HOPELESS)
        waiting.sort(key=lambda signs: fits[signs][0])

    (least, best), *rest = sorted(fits.values(), key=lambda fit: fit[0])
    kept = [best]
    for cost, found in rest:
        is_new = all((found - other) @ steps.precision @ (found - other) > APART**2 for other in kept)
        if cost < least + HOPELESS and is_new and steps.resists_zero(found):
            kept.append(found)
    return [tuple(found[span] / found[span].sum() for span in steps.spans) for found in kept[:MOST_KEPT]]


@dataclass(frozen=True, eq=False)
class _FreeSteps:
    mean: FloatArray
    precision: FloatArray
    spans: list[slice]
    """Of each term."""
    priors: list[Density]
    concentrations: FloatArray

    @classmethod
    def of(cls, problem: Problem) -> _FreeSteps:
        predictors = problem.original.predictors
        freed = Problem(_with_free_steps(problem.original, problem.scales))
        estimate = freed.estimator().run()
        places = np.concatenate(
            [
                own[len(p.coefficients) :]
                for p, own in zip(predictors, freed.population.coefficients, strict=True)
            ]
        )
        covariance = np.linalg.inv(marginal_information(freed.model, freed.population, estimate))
        concentrations = [each for predictor in predictors for each in predictor.simplex_priors]
        ends = np.cumsum([0, *map(len, concentrations)])
        return cls(
            estimate.values[places],
            np.linalg.inv(covariance[np.ix_(places, places)]),
            list(map(slice, ends[:-1], ends[1:])),
            [each.prior for predictor in predictors for each in predictor.monotonic_coefficients],
            np.concatenate(concentrations),
        )

    def fit(self, signs: Signs) -> tuple[float, FloatArray]:
        from scipy.optimize import minimize

        sign = np.concatenate([np.full(s.stop - s.start, x) for s, x in zip(self.spans, signs, strict=True)])
        errors = self.precision.diagonal() ** -0.5
        start = np.log(np.maximum(sign * self.mean, errors))
        found = minimize(
            lambda logs: self._cost(sign * np.exp(logs)),
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([np.log(errors) - 15, start + 15]),
        )
        return float(found.fun), sign * np.exp(found.x)

    def _cost(self, steps: FloatArray) -> tuple[float, FloatArray]:
        """And its gradient in log |steps|. As in the pilot, a prior stands in as a normal or a Student t."""
        pull = self.precision @ (steps - self.mean)
        cost, gradient = (steps - self.mean) @ pull / 2, pull * steps
        for span, prior in zip(self.spans, self.priors, strict=True):
            b, shares, alpha = steps[span].mean(), steps[span] / steps[span].sum(), self.concentrations[span]
            centre, precision = prior.normal_approximation()
            precision = min(precision, 1e4 * self.precision[span, span].sum())  # A constant's is infinite.
            square, is_light = precision * (b - centre) ** 2, prior.name in ("normal", "constant")
            cost += (square / 2 if is_light else 2 * np.log1p(square / 4)) - np.log(abs(b))
            cost -= alpha @ np.log(shares)
            slope = precision * (b - centre) * b / (1 if is_light else 1 + square / 4)
            gradient[span] += (slope - 1 + alpha.sum()) * shares - alpha
        return float(cost), gradient

    def resists_zero(self, steps: FloatArray) -> bool:
        """Whether the data push each term away from zero. If not, it slides into the other sign's mode."""
        push = self.precision @ (self.mean - steps)
        return all(
            ((push[span] + self.precision[span, span] @ steps[span]) * steps[span] > 0).any()
            for span in self.spans
        )


def _with_free_steps(model: Model, scales: FloatArray) -> Model:
    return replace(model, predictors=tuple(map(_freed, model.predictors, scales)))


def _freed(predictor: Predictor, scale: float) -> Predictor:
    design, columns, parameters = predictor.design, [], []
    for term in design.monotonics:
        prior = Density("normal", (0.0, WIDEST_STEP * scale / (np.abs(term.multiplier).mean() or 1.0)))
        columns += [(term.codes >= step) * term.multiplier for step in range(1, term.steps + 1)]
        parameters += [Parameter(term.name, prior)] * term.steps
    design = replace(
        design,
        matrix=np.column_stack([design.matrix, *columns]),
        classes=design.classes + ("b",) * len(columns),
        centres=np.pad(design.centres, (0, len(columns))),
        monotonics=(),
    )
    coefficients = (*predictor.coefficients, *parameters)
    return replace(predictor, design=design, coefficients=coefficients, monotonic_coefficients=())
