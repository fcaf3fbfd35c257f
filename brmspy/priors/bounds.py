"""The map between a bounded parameter and the real line. `bounded_lp` is its twin in Stan."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from brmspy.arrays import FloatArray
from brmspy.priors.density import Density


def constrain(latent: ArrayLike, prior: Density) -> FloatArray:
    x = np.asarray(latent, dtype=float)
    match bool(np.isfinite(prior.lower)), bool(np.isfinite(prior.upper)):
        case True, True:
            return prior.lower + (prior.upper - prior.lower) * expit(x)
        case True, False:
            return prior.lower + np.exp(x)
        case False, True:
            return prior.upper - np.exp(x)
    return x


def unconstrain(value: ArrayLike, prior: Density) -> FloatArray:
    x = np.asarray(value, dtype=float)
    if prior.is_constant:
        return np.zeros(x.shape)
    match bool(np.isfinite(prior.lower)), bool(np.isfinite(prior.upper)):
        case True, True:
            return np.log(x - prior.lower) - np.log(prior.upper - x)
        case True, False:
            return np.log(x - prior.lower)
        case False, True:
            return np.log(prior.upper - x)
    return x


def latent_log_prior(latent: ArrayLike, prior: Density) -> FloatArray:
    """The prior as a density on the real line. A constant's stand-in is standard normal."""
    x = np.asarray(latent, dtype=float)
    if prior.is_constant:
        return -0.5 * x**2
    return prior.log_density(constrain(x, prior)) + log_slope(x, prior)


def log_slope(latent: FloatArray, prior: Density) -> FloatArray:
    """Of `constrain`."""
    if np.isfinite(prior.lower) and np.isfinite(prior.upper):
        return np.log(prior.upper - prior.lower) + log_expit(latent) + log_expit(-latent)
    return latent * is_bounded(prior)


def latent_mode(prior: Density) -> float:
    """Where a proper prior peaks on the real line, by ever finer grids."""
    best = 0.0 if is_bounded(prior) else prior.normal_approximation()[0]
    for reach in (30.0, 1.0, 0.03, 0.001):
        grid = best + np.linspace(-reach, reach, 61)
        best = float(grid[np.nanargmax(latent_log_prior(grid, prior))])
    return best


def is_bounded(prior: Density) -> bool:
    return bool(np.isfinite(prior.lower) or np.isfinite(prior.upper))


def inside(value: float, prior: Density, margin: float) -> float:
    """`value` if the bounds allow it; otherwise a point up to `margin` inside the nearer bound."""
    if prior.lower < value < prior.upper:
        return value
    margin = min(margin, (prior.upper - prior.lower) / 4)
    return prior.lower + margin if value <= prior.lower else prior.upper - margin
