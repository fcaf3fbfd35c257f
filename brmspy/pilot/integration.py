"""When a normal model's largest block is integrated out, so that the sampler never sees its effects."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import FloatArray, over_members
from brmspy.model import Model
from brmspy.pilot.estimate import Estimate, NormalEstimator
from brmspy.pilot.rows import NormalRows
from brmspy.solver.structured import solve

FREE_DIMENSIONS = 60
"""Below about this many, a trajectory gets no shorter."""
STRONGEST_SIGNAL = 1e9
"""The integral is a difference of sums of squares. Past this many residual variances, rounding would show."""


def can_integrate(model: Model, normal: NormalRows | None) -> bool:
    """Whether (18) is exact for the last block."""
    if normal is None or not model.blocks:
        return False
    return model.blocks[-1].dist == "gaussian" and (model.blocks[-1].is_simple or normal.is_diagonal)


def pays_to_integrate(estimate: Estimate) -> bool:
    """NUTS needs steps as the fourth root of its dimension; the integral adds passes over the rows."""
    *others, last = estimate.effects
    rows, width = estimate.design.effects[-1], last.shape[1]
    n_covariances = sum(len(covariance) * (len(covariance) + 1) // 2 for covariance in estimate.covariances)
    remaining = (
        FREE_DIMENSIONS + len(estimate.values) + n_covariances + sum(effects.size for effects in others)
    )
    gain = (1 + last.size / remaining) ** 0.25
    # Fitted to gradient times on the embedded engine. A poor choice costs only speed.
    n_rows = len(rows.index)
    cost = 1.25 + 1.3 * n_rows * width / (n_rows + 5 * last.size * width)
    return bool(gain > cost)


def outlasts_rounding(pilot: NormalEstimator) -> bool:
    """Whether the data keep sigma from where rounding would show, wherever the pilot has put it.

    Effects that can fit every row do not: the posterior then reaches down to a sigma of zero.
    """
    normal, variance = pilot.normal, pilot.sigma**2
    squares = [np.square(over_members(rows)).sum(axis=0) for rows in normal.design.effects]
    # An SD that the pilot puts near zero may still take sigma's place.
    covariances = [
        covariance + np.diag(normal.count * variance / np.where(sums > 0, sums, 1))
        for covariance, sums in zip(pilot.covariances, squares, strict=True)
    ]
    signal = sum(sums @ covariance.diagonal() for covariance, sums in zip(covariances, squares, strict=True))
    least = signal / STRONGEST_SIGNAL
    if variance < least:
        return False
    lacking = normal.count * least - normal.leftover
    return bool(lacking < 0 or lacking < _unexplained(pilot, [each / least for each in covariances]))


def _unexplained(pilot: NormalEstimator, relative_covariances: list[FloatArray]) -> float:
    """The residual sum of squares of a fit with these covariances, relative to sigma's square."""
    rows, cross, y = pilot.rows, pilot.unit_cross, pilot.normal.y
    ridge = (cross.fixed_information.diagonal() == 0).astype(float)
    factors = [np.linalg.cholesky(covariance).astype(float) for covariance in relative_covariances]
    coefficients, effects = solve(
        cross, factors, ridge, y @ rows.fixed, rows.layout.split(rows.effect_scores(y))
    )
    residuals = y - rows.fixed @ coefficients - rows.effect_sum(rows.layout.stack(effects))
    return float(residuals @ residuals)


def sorted_by_last_block(normal: NormalRows) -> NormalRows:
    """So that the program finds `g` of (18) by differences of running sums."""
    return normal.take(np.argsort(normal.design.effects[-1].index, kind="stable"))
