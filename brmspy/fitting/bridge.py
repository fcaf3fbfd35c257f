"""The normalising constant of a density, from its draws (Meng and Wong 1996; Meng and Schilling 2002).

It knows nothing of models.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from brmspy.arrays import FloatArray
from brmspy.posterior.convergence import relative_efficiency

MOST_ROTATED = 1000
_MOST_ITERATIONS = 1000


class Whitening(NamedTuple):
    """A point is `mean + (z * scales) @ axes.T * spreads`, with `z` near standard normal."""

    mean: FloatArray
    spreads: FloatArray
    axes: FloatArray | None
    scales: FloatArray

    def standardise(self, points: FloatArray) -> FloatArray:
        scaled = (points - self.mean) / self.spreads
        return (scaled if self.axes is None else scaled @ self.axes) / self.scales

    def offsets(self, standard: FloatArray) -> FloatArray:
        scaled = standard * self.scales
        return (scaled if self.axes is None else scaled @ self.axes.T) * self.spreads


def bridge(
    points: FloatArray, log_density: Callable[[FloatArray], FloatArray], rng: np.random.Generator
) -> tuple[float, float]:
    """The log constant and its Monte Carlo standard error, from chains x draws x unbounded coordinates.

    The first half of each chain whitens the density. Mirroring it about its mean then removes its skew.
    """
    chains, draws, size = points.shape
    whitening = _whitening(points[:, : draws // 2])
    constant = np.log(whitening.spreads * whitening.scales).sum() + size / 2 * math.log(2 * math.pi)

    def log_ratios(standard: FloatArray) -> FloatArray:
        offsets = whitening.offsets(standard)
        mirrored = np.logaddexp(log_density(whitening.mean + offsets), log_density(whitening.mean - offsets))
        return mirrored - math.log(2) + constant + 0.5 * (standard**2).sum(axis=1)

    sampled = whitening.standardise(points[:, draws // 2 :].reshape(-1, size))
    return solve_bridge(log_ratios(sampled), log_ratios(rng.standard_normal(sampled.shape)), chains)


def _whitening(points: FloatArray) -> Whitening:
    flat = points.reshape(-1, points.shape[2])
    mean, spreads = flat.mean(axis=0), flat.std(axis=0)
    if len(mean) > min(MOST_ROTATED, len(flat) / 4):
        return Whitening(mean, spreads, None, np.ones(len(mean)))
    # Axes from some draws and variances from the others: from the same ones, noise would pass for structure.
    first, second = np.split((flat - mean) / spreads, [len(flat) * 2 // 3])
    axes = np.linalg.eigh(first.T @ first)[1]
    return Whitening(mean, spreads, axes, np.sqrt(((second @ axes) ** 2).mean(axis=0)))


def solve_bridge(sampled: FloatArray, proposed: FloatArray, chains: int) -> tuple[float, float]:
    """The optimal bridge's fixed point, from the log ratios at draws of the density and of the normal."""
    estimate = float(np.median(sampled))
    efficiency = relative_efficiency(expit(estimate - sampled)[None], chains)[0]
    odds = math.log(min(efficiency, 1.0))
    for _ in range(_MOST_ITERATIONS):
        above, below = expit(proposed - estimate + odds), expit(estimate - sampled - odds)
        if not above.any():
            return math.nan, math.inf
        change = math.log(above.mean() / below.mean()) - odds
        estimate += change
        if abs(change) < 1e-9:
            break
    effective = len(below) * relative_efficiency(below[None], chains)[0]
    variance = above.var() / above.mean() ** 2 / len(above) + below.var() / below.mean() ** 2 / effective
    return estimate, math.sqrt(variance)
