"""The Savage-Dickey ratio: the posterior's density at zero over the prior's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.inference.prior_mass import NoRatio

# Zero is an edge, so that a bound there cuts no cell in two.
_EDGES = np.arange(-100, 101) / 20
_NEAR = 4
_BANDWIDTH, _BANDWIDTH_AT_BOUND = 0.6, 0.3
LEAST_DRAWS = 5


class Unresolved(NoRatio):
    """Zero lies where the posterior has too few draws for its density to be known."""


def density_ratio(draws: FloatArray, prior_mass: Callable[[FloatArray], FloatArray]) -> float:
    """Near zero, the log of the ratio is fitted as a parabola, by local likelihood (Loader, 1996).

    That is exact for a normal likelihood whatever the bandwidth, cannot be negative, and is not disturbed by
    a bound or a peak of the prior.
    """
    quartiles = np.quantile(draws, (0.25, 0.75))
    scale = min(draws.std(), (quartiles[1] - quartiles[0]) / 1.349)
    if not scale > 1e-12 * np.abs(quartiles).max():
        raise NoRatio("its value is the same in most draws")
    width, centre = _BANDWIDTH * scale, len(_EDGES) // 2
    mass = prior_mass(width * _EDGES)
    below, above = mass[centre - _NEAR : centre].any(), mass[centre : centre + _NEAR].any()
    if not (below or above):
        raise NoRatio("the prior rules that value out")
    if below and above:
        support = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0))
    else:
        width = _BANDWIDTH_AT_BOUND * scale
        mass, support = prior_mass(width * _EDGES), np.count_nonzero(np.abs(draws) < 0.05 * scale)
    if support < LEAST_DRAWS:
        raise Unresolved(
            f"it lies {abs(draws.mean()) / draws.std():.1f} posterior SDs from the estimate, beyond what "
            f"{len(draws):,} draws resolve. For a number, compare a model without it by bayes_factor()"
        )
    return _local_fit(draws / width, mass)


def _basis(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The powers of a parabola, and the kernel's weights."""
    return np.stack([np.ones_like(x), x, x**2]), np.exp(-(x**2) / 2)


def _local_fit(draws: FloatArray, mass: FloatArray) -> float:
    powers, kernel = _basis(draws[np.abs(draws) < _EDGES[-1]])
    moments = powers @ kernel / len(draws)
    powers, kernel = _basis((_EDGES[1:] + _EDGES[:-1]) / 2)
    base = mass * kernel
    parabola = np.array([np.log(moments[0] / base.sum()), 0.0, 0.0])
    for _ in range(200):
        weighted = powers * base * np.exp(parabola @ powers)
        gradient = moments - weighted.sum(axis=1)
        step = np.linalg.lstsq(weighted @ powers.T, gradient, rcond=None)[0]
        decrement = np.sqrt(abs(step @ gradient) / moments[0])
        if decrement < 1e-8:
            return float(np.exp(parabola[0]))
        parabola += step / (1 + decrement)
    raise NoRatio("the posterior's density there could not be estimated")
