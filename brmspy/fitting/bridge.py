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

MOST_ROTATED = 500
PROPOSALS = 4
"""For each draw of the density, which costs as much as ten of them."""
_MOST_ITERATIONS = 1000

AtPoints = Callable[[FloatArray], FloatArray]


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
    points: FloatArray, log_density: AtPoints, gradient: AtPoints, rng: np.random.Generator
) -> tuple[float, float]:
    """The log constant and its Monte Carlo standard error, from chains x draws x unbounded coordinates.

    The first third of each chain whitens the density. Mirroring it about its mean then removes its skew.
    """
    chains, draws, size = points.shape
    first, rest = (part.reshape(-1, size) for part in np.split(points, [draws // 3], axis=1))
    whitening = _whitening(first, np.nan_to_num(gradient(first), posinf=0, neginf=0))
    constant = np.log(whitening.spreads * whitening.scales).sum() + size / 2 * math.log(2 * math.pi)

    def log_ratios(standard: FloatArray) -> FloatArray:
        offsets = whitening.offsets(standard)
        mirrored = np.logaddexp(log_density(whitening.mean + offsets), log_density(whitening.mean - offsets))
        return mirrored - math.log(2) + constant + 0.5 * np.vecdot(standard, standard)

    proposed = np.concatenate([log_ratios(rng.standard_normal(rest.shape)) for _ in range(PROPOSALS)])
    return solve_bridge(log_ratios(whitening.standardise(rest)), proposed, chains)


def _whitening(points: FloatArray, gradients: FloatArray) -> Whitening:
    """A normal density's gradient is linear, so a few gradients give its mean and variances exactly.

    The draws' own moments would add a variance of about 2 size / count to the log ratios.
    """
    (count, size), mean, pull = points.shape, points.mean(axis=0), gradients.mean(axis=0)
    sds = points.std(axis=0)
    spreads = np.sqrt(sds / np.fmax(gradients.std(axis=0), 1 / sds))
    x, g, pull = (points - mean) / spreads, (gradients - pull) * spreads, pull * spreads
    axes = _axes(x, g) if size <= min(MOST_ROTATED, count) else None
    if axes is not None:
        x, g, pull = x @ axes, g @ axes, pull @ axes
    # Over any density E[x g] = -1 and E[g] = 0, unless it ends at a wall: hence the limits.
    scales = x.std(axis=0) / np.sqrt(np.clip(-(x * g).mean(axis=0), 0.5, 2))
    whitening = Whitening(mean, spreads, axes, scales)
    return whitening._replace(mean=mean + whitening.offsets(np.clip(pull * scales, -0.5, 0.5)))


def _axes(x: FloatArray, g: FloatArray) -> FloatArray:
    """Those of the covariance S with S cov(g) S = cov(x). A ridge keeps noise from seeming structure."""
    count, size = x.shape
    of_x, of_g = (each.T @ each / count + (size / count) ** 2 * np.eye(size) for each in (x, g))
    root = np.linalg.cholesky(of_g)
    values, vectors = np.linalg.eigh(root.T @ of_x @ root)
    half = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
    return np.linalg.eigh(half @ half.T)[1]


def solve_bridge(sampled: FloatArray, proposed: FloatArray, chains: int) -> tuple[float, float]:
    """The optimal bridge's fixed point, from the log ratios at draws of the density and of the normal."""
    estimate = float(np.median(sampled))
    efficiency = relative_efficiency(expit(estimate - sampled)[None], chains)[0]
    odds = math.log(min(efficiency, 1.0) * len(sampled) / len(proposed))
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
