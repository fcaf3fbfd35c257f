"""The parametric bootstrap: new group effects and responses from a fit, and fits to each of those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, warn
from brmspy.families import DparValues, simulate
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.linear import LinearProblem
from brmspy.likelihood.problems import likelihood_problem
from brmspy.likelihood.profiles import Place, is_unknown, value_at
from brmspy.posterior.options import is_whole


def bootstrap_limits(
    fit: FittedModel, chosen: Sequence[Place], probs: Sequence[float], count: int, seed: int
) -> FloatArray:
    """Places x probs: percentiles of the refits. A correlation counts only where neither SD is zero."""
    refit = _Refitter(fit)
    refits = (refit(y) for y in _responses(fit, count, seed))
    values = np.array([[value_at(each, place) for place in chosen] for each in refits if each.converged])
    _report_failures(count - len(values), count)
    limits = np.full((len(chosen), len(probs)), np.nan)
    for row, (place, column) in enumerate(zip(chosen, values.T, strict=True)):
        if np.isfinite(column).any() and not is_unknown(fit.estimates, place):
            limits[row] = np.nanquantile(column, probs)
    return limits


def bootstrap_p_value(small: FittedModel, large: FittedModel, count: int, seed: int) -> float:
    """The share of data sets from `small`, with the real one, in which `large` gains at least as much."""
    first, second = _Refitter(small), _Refitter(large)
    pairs = ((first(y), second(y)) for y in _responses(small, count, seed))
    gains = np.array(
        [one.deviance - other.deviance for one, other in pairs if one.converged and other.converged]
    )
    _report_failures(count - len(gains), count)
    # A variance estimated as zero gains nothing, and such ties must count whatever their rounding.
    return float((1 + np.sum(gains >= small.deviance - large.deviance - 1e-6)) / (1 + len(gains)))


def _report_failures(failed: int, count: int) -> None:
    if failed == count:
        raise BrmspyError("No refit to simulated data converged, so there is no bootstrap. Use brm().")
    if failed:
        warn(f"{failed} of {count} refits to simulated data did not converge, and are left out.")


def _responses(fit: FittedModel, count: int, seed: int) -> Iterator[FloatArray]:
    model, estimates, rng = fit.model, fit.estimates, np.random.default_rng(seed)
    design, observations = model.predictors[0].design, model.responses[0].observations
    if not is_whole(count, 2):
        raise BrmspyError(f"nsim must be a whole number of simulations, such as 1000, not {count!r}.")
    if observations.weights is not None:
        raise BrmspyError(
            "A bootstrap cannot simulate rows that count several times. Repeat those rows instead."
        )
    noise = estimates.sigma / np.sqrt(1.0 if fit.precisions is None else fit.precisions)
    scalars = {"sigma": noise} if estimates.has_sigma else {}
    for _ in range(count):
        predictor = design.offset + design.matrix @ estimates.coefficients
        for block, root in zip(model.blocks, estimates.relative_factors, strict=True):
            effects = rng.standard_normal((len(block.levels), root.shape[1])) @ root.T * estimates.sigma
            predictor += np.einsum("nk,nk->n", block.matrix, effects[block.index])
        yield simulate(fit.family, observations, DparValues({"mu": predictor}, scalars), rng).astype(float)


class _Refitter:
    def __init__(self, fit: FittedModel) -> None:
        self._fit, self._problem = fit, likelihood_problem(fit.model, fit.precisions)

    def __call__(self, y: FloatArray) -> Estimates:
        model, start = self._fit.model, self._fit.estimates
        if isinstance(self._problem, LinearProblem):
            problem = self._problem.with_response(y - model.predictors[0].design.offset)
            return problem.fit(start.structure, reml=start.reml, thorough=False)
        response = replace(model.responses[0], observations=replace(model.responses[0].observations, y=y))
        return likelihood_problem(replace(model, responses=(response,))).fit(start.structure, thorough=False)
