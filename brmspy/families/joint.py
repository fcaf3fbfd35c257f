"""Responses with correlated residuals: multivariate normal, or multivariate t with the first one's nu."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.design.records import Observations
from brmspy.families.evaluate import bind, out_of_range, quietly, require_in_range, weigh
from brmspy.families.family import Family
from brmspy.families.parameters import DparValues
from brmspy.families.special import LOG_ROOT_TWO_PI, log_rising_ratio


@quietly
def joint_log_likelihood(
    families: Sequence[Family],
    observations: Sequence[Observations],
    values: Sequence[DparValues],
    rescor: FloatArray,
) -> FloatArray:
    """One value a row, (..., rows), under the correlation matrices `rescor`, (..., R, R)."""
    parameters = list(map(bind, families, observations, values))
    scores = [(each.y - p["mu"]) / p["sigma"] for each, p in zip(observations, parameters, strict=True)]
    factor = np.linalg.cholesky(rescor)
    whitened = np.linalg.inv(factor) @ np.stack(np.broadcast_arrays(*scores), axis=-2)
    distance = np.einsum("...rn,...rn->...n", whitened, whitened)
    log_determinant = np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    result = -log_determinant - sum(p.log("sigma") + LOG_ROOT_TWO_PI for p in parameters)
    if "nu" in parameters[0].values:
        nu, size = parameters[0]["nu"], len(families)
        result = result + log_rising_ratio(nu / 2, size / 2) - (nu + size) / 2 * np.log1p(distance / nu)
    else:
        result = result - distance / 2
    for found in map(out_of_range, families, values, parameters):
        for impossible in found.values():
            result = np.where(impossible, -np.inf, result)
    return weigh(result, next((each for each in observations if each.weights is not None), observations[0]))


@quietly
def joint_simulate(
    families: Sequence[Family],
    observations: Sequence[Observations],
    values: Sequence[DparValues],
    rescor: FloatArray,
    rng: Generator,
) -> FloatArray:
    """New responses, (..., rows, R)."""
    parameters = list(map(bind, families, observations, values))
    for arguments in zip(families, values, parameters, strict=True):
        require_in_range(*arguments)
    shape = np.broadcast_shapes((*rescor.shape[:-2], len(observations[0].y)), *(p.shape for p in parameters))
    noise = rng.standard_normal((*shape, len(families))) @ np.linalg.cholesky(rescor).mT
    if "nu" in parameters[0].values:
        nu = parameters[0]["nu"]
        noise *= np.sqrt(nu / rng.chisquare(nu, shape))[..., None]
    return np.stack([p["mu"] + p["sigma"] * noise[..., index] for index, p in enumerate(parameters)], axis=-1)
