"""fitted, predict and residuals of a likelihood fit, in the shapes of a Bayesian fit's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import bdtr, pdtr

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design import source_column
from brmspy.errors import warn
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.problems import effects_of, read_precisions
from brmspy.likelihood.tables import flat_table, normal_limits
from brmspy.model import Model
from brmspy.posterior.estimates import check_probs
from brmspy.posterior.options import check_choice, check_flags
from brmspy.prediction.forecast import bind_rows, included_columns


@dataclass(frozen=True, eq=False)
class Predicted:
    model: Model
    """Bound to the rows in question."""
    predictor: FloatArray
    errors: FloatArray
    noise: FloatArray | None
    """The residual variance, if the family has one."""

    def fitted(self, scale: str, probs: Sequence[float]) -> pd.DataFrame:
        check_choice("scale", scale, ("response", "linear"))
        if scale == "linear":
            return self._table(normal_limits(self.predictor, self.errors, check_probs(probs)), probs)
        return self._table(self._means(probs), probs)

    def predict(self, probs: Sequence[float]) -> pd.DataFrame:
        probs = check_probs(probs)
        if self.noise is not None:
            errors = np.sqrt(self.errors**2 + self.noise)
            return self._table(normal_limits(self.predictor, errors, probs), probs)
        trials = None if self.model.responses[0].family.name == "poisson" else self._trials
        spread = count_spread(self.predictor, self.errors, self._inverse, trials, probs)
        return self._table(np.column_stack([self._trials * self._inverse(self.predictor), spread]), probs)

    def residuals(self, type: str, probs: Sequence[float]) -> pd.DataFrame:
        check_choice("type", type, ("ordinary", "response", "pearson"))
        response, means = self.model.responses[0], self._means([1 - prob for prob in check_probs(probs)])
        values = response.observations.y[:, None] - means
        values[:, 1] = means[:, 1]
        if type == "pearson":
            variances = means[:, 0] if self.noise is None else self.noise
            if response.family.name in ("bernoulli", "binomial"):
                variances = variances * (1 - self._inverse(self.predictor))
            values /= np.sqrt(np.where(variances > 0, variances, np.nan)).reshape(-1, 1)
        return self._table(values, probs)

    @property
    def _trials(self) -> FloatArray:
        trials = self.model.responses[0].observations.trials
        return np.ones(len(self.predictor)) if trials is None else trials

    def _inverse(self, predictor: FloatArray) -> FloatArray:
        return self.model.responses[0].family.link("mu").inverse(predictor)

    def _means(self, probs: Sequence[float]) -> FloatArray:
        """The limits are those of the linear predictor, transformed."""
        values = self._inverse(normal_limits(self.predictor, self.errors, check_probs(probs)))
        is_linear = self.noise is not None
        values[:, 1] = self.errors if is_linear else mean_errors(self.predictor, self.errors, self._inverse)
        return values * self._trials[:, None]

    def _table(self, values: FloatArray, probs: Sequence[float]) -> pd.DataFrame:
        return flat_table(values, self.model.design.data.index, probs)


def predicted(
    fit: FittedModel,
    newdata: Any,
    re_formula: Any,
    allow_new_levels: bool,
    needs_response: bool = False,
    needs_noise: bool = False,
) -> Predicted:
    """Weights are read only with `needs_noise`, since means do not depend on them."""
    model, masks = fit.model, included_columns(fit.model, re_formula)
    if newdata is not None:
        check_flags(allow_new_levels=allow_new_levels)
        model = bind_rows(model, newdata, masks, allow_new_levels, (0,) if needs_response else ())
    return predicted_rows(fit, model, masks, _precisions(fit, model, newdata) if needs_noise else np.ones(1))


def predicted_rows(
    fit: FittedModel, model: Model, masks: Sequence[BoolArray], precisions: FloatArray
) -> Predicted:
    """`model` is bound to the rows."""
    estimates = fit.estimates
    effects = [
        replace(each, matrix=each.matrix * mask) for each, mask in zip(effects_of(model), masks, strict=True)
    ]
    population = model.predictors[0].design
    predictor = population.offset + population.matrix @ estimates.coefficients
    for factor, values in zip(effects, estimates.effects, strict=True):
        padded = np.pad(values, ((0, max(0, factor.n_levels - len(values))), (0, 0)))
        predictor += np.einsum("nk,nk->n", factor.matrix, padded[factor.index])
    noise = estimates.sigma**2 / precisions if estimates.has_sigma else None
    errors = estimates.predictor_errors(population.matrix, effects)
    return Predicted(model, predictor, np.where(_is_unknown(fit, model, masks), np.nan, errors), noise)


def _is_unknown(fit: FittedModel, model: Model, masks: Sequence[BoolArray]) -> BoolArray:
    """Rows whose error rests on an unidentified variance. It cancels with a group's own effects."""
    identification, lacks_effects = fit.estimates.identification, np.zeros(model.n_rows, dtype=bool)
    for old, new, mask, unknown in zip(
        fit.model.blocks, model.blocks, masks, identification.unknown, strict=False
    ):
        if unknown.any():
            lacks_effects |= (new.index >= len(old.levels)) | ~mask[unknown.any(axis=0)].all()
    return lacks_effects & identification.affects_each(model.predictors[0].design.matrix)


def _precisions(fit: FittedModel, model: Model, newdata: Any) -> FloatArray:
    if fit.precisions is None:
        return np.ones(1)
    if newdata is None:
        return fit.precisions
    name = fit._weights_column
    if name is not None and source_column(model.design, newdata, name) is not None:
        return read_precisions(name, newdata, model)
    fix = (
        "Give lmer() the weights as a column's name, and add that column" if name is None else f"Add {name!r}"
    )
    warn(
        "This fit is weighted, but the new rows' weights are unknown, so their residual SD is that of a "
        f"weight of 1. {fix} to newdata."
    )
    return np.ones(1)


_NODES, _WEIGHTS = hermegauss(31)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_CHUNK = 20_000

Inverse = Callable[[FloatArray], FloatArray]


def mean_errors(predictor: FloatArray, errors: FloatArray, inverse: Inverse) -> FloatArray:
    """By the delta method."""
    return (inverse(predictor + 1e-4) - inverse(predictor - 1e-4)) / 2e-4 * errors


def count_spread(
    predictor: FloatArray,
    errors: FloatArray,
    inverse: Inverse,
    trials: FloatArray | None,
    probs: Sequence[float],
) -> FloatArray:
    """Rows x (SD, quantiles) of a binomial count, or of a Poisson one if there are no trials."""
    result = np.empty((len(predictor), 1 + len(probs)))
    for start in range(0, len(predictor), _CHUNK):
        rows = slice(start, start + _CHUNK)
        rates = inverse(np.minimum(predictor[rows, None] + errors[rows, None] * _NODES, 100))
        result[rows] = _mixture_spread(rates, None if trials is None else trials[rows, None], probs)
    return result


def _mixture_spread(rates: FloatArray, trials: FloatArray | None, probs: Sequence[float]) -> FloatArray:
    means = rates if trials is None else trials * rates
    mean = means @ _WEIGHTS
    variances = means if trials is None else means * (1 - rates)
    sd = np.sqrt((variances + (means - mean[:, None]) ** 2) @ _WEIGHTS)
    quantiles = []
    for prob in probs:
        # Cantelli's inequality brackets the quantile.
        high = np.ceil(mean + sd * np.sqrt(prob / max(1 - prob, 1e-12)))
        high = high if trials is None else np.minimum(high, trials[:, 0])
        low = np.maximum(np.floor(mean - sd * np.sqrt((1 - prob) / max(prob, 1e-12))), 0) - 1
        while len(rows := np.flatnonzero(high - low > np.maximum(1, 1e-12 * high))):
            middle = (low[rows, None] + high[rows, None]) // 2
            below = (
                pdtr(middle, rates[rows])
                if trials is None
                else bdtr(middle, trials[rows].astype(int), rates[rows])
            )
            reached = below @ _WEIGHTS >= prob
            high[rows[reached]], low[rows[~reached]] = middle[reached, 0], middle[~reached, 0]
        quantiles.append(high)
    return np.column_stack([sd, *quantiles])
