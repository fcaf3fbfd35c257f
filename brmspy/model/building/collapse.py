"""Weights that drive the residual SD to zero.

Where the effects can fit every row, integrating them out leaves a likelihood that near zero is
proportional to sigma to the power of the number of rows less the sum of their weights.
"""

from __future__ import annotations

import math

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.identification import fits_every_row
from brmspy.design.records import OBSERVED
from brmspy.errors import BrmspyError
from brmspy.model.records import Model, Response
from brmspy.priors import Density

_NEAR_ZERO = np.array([-201.0, -200.0])
"""Logs of sigma far below the scale of any data."""
_ROUNDING = 1e-6


def refuse_collapse(model: Model, position: int, with_priors: bool = True) -> None:
    """Without priors, as for maximum likelihood, any surplus of weight is too much."""
    response, weights = model.responses[position], model.row_weights(position)
    if weights is None or not _can_reach_values(response):
        return
    observations = response.observations
    # Zeros under a hurdle, censored rows and rows with a known error have likelihoods that stay bounded.
    is_fitted = (weights > 0) & ((observations.y > 0) | (response.family.distribution.support.lower < 0))
    is_sharp = is_fitted.copy()
    if observations.censoring is not None:
        is_sharp &= observations.censoring == OBSERVED
    if observations.se is not None:
        is_sharp &= observations.se == 0
    surplus = float(np.sum(weights[is_sharp] - 1))
    if surplus < _ROUNDING or (with_priors and surplus < _prior_decay(model, response) - _ROUNDING):
        return
    if _effects_fit(model, response, np.flatnonzero(is_fitted)):
        outcome = "the posterior piles up" if with_priors else "the likelihood is infinite"
        means = "give their standard errors with se()" if with_priors else "use lmer(..., weights=)"
        raise BrmspyError(
            f"The model can fit every row of {response.label!r} exactly, and weights() counts a row as that "
            f"many identical values, so {outcome} at sigma = 0. Use a smaller term, as maximal() writes, or "
            f"fit the single observations. If the rows are means, {means} in place of weights()."
        )


def _can_reach_values(response: Response) -> bool:
    """Whether the family has a residual SD, and a link by which the mean can equal every value."""
    distribution = response.family.distribution
    is_in_range = distribution.support.lower < 0 < response.observations.y.min()
    return bool(response.family.noise or (distribution.noise and is_in_range))


def _prior_decay(model: Model, response: Response) -> float:
    """The power of sigma at which its prior mass vanishes near zero."""
    if "sigma" in response.scalars:
        return 1 + _slope(response.scalars["sigma"].prior, np.exp(_NEAR_ZERO))
    if "sigma" not in response.predictors or response.family.link("sigma").name == "identity":
        return math.inf
    predictor = model.predictors[response.predictors["sigma"]]
    matrix = predictor.design.matrix
    # The coefficients that lower every row alike: an intercept, or one for each level of a factor.
    for count in range(1, matrix.shape[1] + 1):
        if np.all(matrix[:, :count].sum(axis=1) == 1):
            return sum(_slope(each.prior, _NEAR_ZERO) for each in predictor.coefficients[:count])
    return math.inf


def _slope(prior: Density, points: FloatArray) -> float:
    low, high = prior.log_density(points)
    return math.inf if prior.is_constant or low == -math.inf else float(high - low)


def _effects_fit(model: Model, response: Response, rows: IntArray) -> bool:
    own, effects = response.predictors["mu"], []
    for block in model.blocks:
        varies = [
            predictor == own and not (sd.prior.is_constant and sd.prior.args[0] == 0)
            for predictor, sd in zip(block.predictors, block.sds, strict=True)
        ]
        if any(varies):
            effects.append((block.index[rows], block.matrix[rows][:, varies]))
    return fits_every_row(model.predictors[own].free_columns[rows], effects)
