"""Densities and draws for correlation matrices, covariances and simplexes. Draws are on the first axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from brmspy.arrays import FloatArray


def lkj_log_density(factor: FloatArray, eta: float) -> FloatArray:
    """Over the Cholesky factor of the correlation matrix, as Stan's `lkj_corr_cholesky_lpdf`."""
    size = factor.shape[-1]
    constant = sum(
        math.lgamma(eta + (size - 1) / 2) - math.lgamma(eta + (size - 1 - k) / 2) - k / 2 * math.log(math.pi)
        for k in range(1, size)
    )
    return constant + (2 * eta - 2) * _log_diagonal(factor).sum(axis=-1) + _factor_log_jacobian(factor)


def inverse_wishart_log_density(
    sds: FloatArray, factor: FloatArray, df: float, scale: ArrayLike
) -> FloatArray:
    """Over the SDs and the Cholesky factor of the correlation matrix."""
    size = factor.shape[-1]
    scale_root = np.linalg.cholesky(np.asarray(scale, dtype=float))
    log_sds = np.log(sds).sum(axis=-1)
    constant = df * (_log_diagonal(scale_root).sum() - size / 2 * math.log(2)) - special.multigammaln(
        df / 2, size
    )
    half_log_determinant = log_sds + _log_diagonal(factor).sum(axis=-1)
    trace = (np.linalg.solve(factor, scale_root / sds[..., None]) ** 2).sum(axis=(-2, -1))
    log_jacobian = size * (math.log(2) + log_sds) + _factor_log_jacobian(factor)
    return constant - (df + size + 1) * half_log_determinant - trace / 2 + log_jacobian


def dirichlet_log_density(simplex: FloatArray, concentrations: Sequence[float]) -> FloatArray:
    alpha = np.asarray(concentrations)
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return constant + special.xlogy(alpha - 1, simplex).sum(axis=-1)


def sample_lkj(rng: np.random.Generator, count: int, size: int, eta: float) -> FloatArray:
    """Correlation matrices, by the onion method."""
    factor = np.zeros((count, size, size))
    factor[:, 0, 0] = 1
    for row in range(1, size):
        direction = rng.standard_normal((count, row))
        squared_length = rng.beta(row / 2, eta + (size - 1 - row) / 2, count)
        factor[:, row, :row] = direction * np.sqrt(squared_length / (direction**2).sum(axis=1))[:, None]
        factor[:, row, row] = np.sqrt(1 - squared_length)
    return factor @ factor.mT


def sample_inverse_wishart(
    rng: np.random.Generator, count: int, df: float, scale: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """SDs and correlation matrices."""
    from scipy.stats import invwishart

    matrix = np.asarray(scale, dtype=float)
    covariance = invwishart.rvs(df, matrix, size=count, random_state=rng).reshape(count, *matrix.shape)
    sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return sds, covariance / sds[:, :, None] / sds[:, None, :]


def _log_diagonal(factor: FloatArray) -> FloatArray:
    return np.log(np.diagonal(factor, axis1=-2, axis2=-1))


def _factor_log_jacobian(factor: FloatArray) -> FloatArray:
    """From the elements below a Cholesky factor's diagonal to the correlations."""
    return _log_diagonal(factor) @ np.arange(factor.shape[-1] - 1.0, -1, -1)
