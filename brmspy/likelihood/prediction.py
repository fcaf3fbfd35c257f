"""fitted, predict and residuals of a likelihood fit, in the shapes of a Bayesian fit's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design import source_column
from brmspy.errors import warn
from brmspy.likelihood.fits import effects_of
from brmspy.likelihood.inference.forecasts import count_spread, mean_errors
from brmspy.likelihood.inference.wald import normal_limits
from brmspy.likelihood.inputs import read_precisions
from brmspy.likelihood.record import Maximum
from brmspy.likelihood.tables import flat_table
from brmspy.model import Model
from brmspy.posterior.estimates import check_probs
from brmspy.posterior.options import check_choice, check_flags
from brmspy.prediction.terms import bind_rows, included_columns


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
    fit: Maximum,
    newdata: Any,
    re_formula: Any,
    allow_new_levels: bool,
    needs_response: bool = False,
    needs_noise: bool = False,
) -> Predicted:
    """Weights are read only with `needs_noise`, since means do not depend on them."""
    model, estimates, masks = fit.model, fit.estimates, included_columns(fit.model, re_formula)
    if newdata is not None:
        check_flags(allow_new_levels=allow_new_levels)
        model = bind_rows(model, newdata, masks, allow_new_levels, (0,) if needs_response else ())
    effects = [
        replace(each, matrix=each.matrix * mask) for each, mask in zip(effects_of(model), masks, strict=True)
    ]
    population = model.predictors[0].design
    predictor = population.offset + population.matrix @ estimates.coefficients
    for factor, values in zip(effects, estimates.effects, strict=True):
        padded = np.pad(values, ((0, max(0, factor.n_levels - len(values))), (0, 0)))
        predictor += np.einsum("nk,nk->n", factor.matrix, padded[factor.index])
    precisions = _precisions(fit, model, newdata) if needs_noise else np.ones(1)
    noise = estimates.sigma**2 / precisions if estimates.has_sigma else None
    errors = estimates.predictor_errors(population.matrix, effects)
    return Predicted(model, predictor, np.where(_is_unknown(fit, model, masks), np.nan, errors), noise)


def _is_unknown(fit: Maximum, model: Model, masks: Sequence[BoolArray]) -> BoolArray:
    """Rows whose error rests on an unidentified variance. It cancels with a group's own effects."""
    identification, lacks_effects = fit.estimates.identification, np.zeros(model.n_rows, dtype=bool)
    for old, new, mask, unknown in zip(
        fit.model.blocks, model.blocks, masks, identification.unknown, strict=False
    ):
        if unknown.any():
            lacks_effects |= (new.index >= len(old.levels)) | ~mask[unknown.any(axis=0)].all()
    return lacks_effects & identification.affects_each(model.predictors[0].design.matrix)


def _precisions(fit: Maximum, model: Model, newdata: Any) -> FloatArray:
    if fit.precisions is None:
        return np.ones(1)
    if newdata is None:
        return fit.precisions
    name = fit._weights_column
    if name is not None and source_column(model.design, newdata, name) is not None:
        return read_precisions(name, newdata, model)
    mend = (
        "Give lmer() the weights as a column's name, and add that column" if name is None else f"Add {name!r}"
    )
    warn(
        "This fit is weighted, but the new rows' weights are unknown, so their residual SD is that of a "
        f"weight of 1. {mend} to newdata."
    )
    return np.ones(1)
