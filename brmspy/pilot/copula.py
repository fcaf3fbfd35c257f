"""A copula's correlations have no closed form, so the pilot takes Newton steps in the coordinates of (7)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from brmspy.arrays import FloatArray
from brmspy.pilot.covariances import pair_map
from brmspy.pilot.curvature import Point, RowLikelihood
from brmspy.priors.scope import Correlation

_STEP, _LONGEST_MOVE, _LIMIT = 0.02, 0.7, 2.6


def improved_correlations(
    correlation: Correlation, likelihood: RowLikelihood, point: Point
) -> dict[str, FloatArray]:
    """The matrix `rescor`; and `rescor_map`, the centre and scale of each partial correlation."""
    size = len(correlation.members)
    prior = pair_map([correlation], np.eye(size), np.zeros((1, size)))
    centres, scales = point.residuals.get("rescor_map", prior).copy()

    def log_density(at: FloatArray) -> float:
        moved = replace(point, residuals={"rescor": _matrix(at, size)})
        rows = likelihood.at(moved, np.zeros((1, likelihood.n_inputs)))
        return float(rows[np.isfinite(rows)].sum() - np.sum((at / prior[1]) ** 2) / 2)

    for k, step in enumerate(_STEP * np.eye(len(centres))):
        below, here, above = (log_density(centres + sign * step) for sign in (-1, 0, 1))
        bend = max((2 * here - below - above) / _STEP**2, prior[1, k] ** -2)
        move = np.clip((above - below) / (2 * _STEP * bend), -_LONGEST_MOVE, _LONGEST_MOVE)
        centres[k], scales[k] = np.clip(centres[k] + move, -_LIMIT, _LIMIT), bend**-0.5
    return {"rescor": _matrix(centres, size), "rescor_map": np.array([centres, scales])}


def _matrix(coordinates: FloatArray, size: int) -> FloatArray:
    partial = np.eye(size)
    partial[np.tril_indices(size, -1)] = 2 * ndtr(coordinates) - 1
    left = np.cumprod(np.sqrt(1 - partial[:, :-1] ** 2), axis=1)
    factor = partial * np.column_stack([np.ones(size), left])
    return factor @ factor.T
