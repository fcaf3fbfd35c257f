"""Moment matching (Paananen et al. 2021): move the draws towards the posterior that lacks one row."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.left_out import MATCHING, LeftOut, with_own_levels
from brmspy.criteria.pointwise import Pointwise, joint_log_likelihood
from brmspy.criteria.psis import k_threshold, likelihood_efficiency, smooth
from brmspy.model import Draws, log_prior
from brmspy.model.draws import from_coordinates, to_coordinates
from brmspy.posterior import Posterior

AIMED_K = 0.5
"""Each move is chosen for its low k, so one that is only just under the threshold may be so by chance."""
MOST_MOVES = 30
DRAWS_PER_DIMENSION = 10
"""Fewer do not estimate a covariance matrix."""


class AffineMap(NamedTuple):
    """An affine map: `(x - source) @ matrix + target`. A vector stands for a diagonal matrix."""

    source: FloatArray
    matrix: FloatArray
    target: FloatArray

    def apply(self, points: FloatArray) -> FloatArray:
        centred = points - self.source
        return (centred * self.matrix if self.matrix.ndim == 1 else centred @ self.matrix) + self.target

    def inverse(self) -> AffineMap:
        return AffineMap(
            self.target,
            1 / self.matrix if self.matrix.ndim == 1 else np.linalg.inv(self.matrix).astype(float),
            self.source,
        )

    @property
    def log_determinant(self) -> float:
        return float(
            np.log(self.matrix).sum() if self.matrix.ndim == 1 else np.linalg.slogdet(self.matrix)[1]
        )


class Evaluation(NamedTuple):
    """At some points: the draws there, the log posterior density, and some rows' log-likelihood."""

    draws: Draws
    density: FloatArray
    own: FloatArray

    @property
    @np.errstate(invalid="ignore")
    def without_rows(self) -> FloatArray:
        return np.fmax(self.density - self.own, -np.inf)  # fmax drops NaN.


class PosteriorDensity:
    """Over the unbounded coordinates. `passes` counts its evaluations."""

    def __init__(self, posterior: Posterior, response: int | None) -> None:
        self._model, self._pointwise, self._response = posterior.model, Pointwise(posterior), response
        self.passes = 0

    @np.errstate(all="ignore")
    def at(self, draws: Draws, points: FloatArray, rows: IntArray) -> Evaluation:
        """What has no coordinates stays as it is in `draws`."""
        self.passes += 1
        moved, density = from_coordinates(self._model, draws, points)
        density += log_prior(self._model, moved.values, with_latent=True) + self._pointwise.total(moved)
        own = joint_log_likelihood(self._model, moved, rows, self._response)
        return Evaluation(moved, np.fmax(density, -np.inf), np.fmax(own, -np.inf))


class Matcher:
    def __init__(self, posterior: Posterior, response: int | None, most_passes: float) -> None:
        self._posterior, self._response, self._most_passes = posterior, response, most_passes
        self._density = PosteriorDensity(posterior, response)

    @property
    def is_spent(self) -> bool:
        """Whether no passes are left for one more move and the estimate that follows it."""
        return self._density.passes + 3 > self._most_passes

    @cached_property
    def _points(self) -> FloatArray:
        return to_coordinates(self._posterior.model, self._posterior.draws)

    @cached_property
    def _start(self) -> FloatArray:
        return self._density.at(self._posterior.draws, self._points, np.empty(0, np.int64)).density

    def match(self, row: int) -> LeftOut | None:
        """None if no move helps."""
        model, draws, rows = self._posterior.model, self._posterior.draws, np.array([row])
        own = joint_log_likelihood(model, draws, rows, self._response)[None]
        efficiency = likelihood_efficiency(own, self._posterior.n_chains)
        # The maps are fitted to one half of the draws and move the other, or they would flatter the row.
        moving, fitting = slice(len(draws) // 2), slice(len(draws) // 2, None)
        (log_weights, pareto_k), points = smooth(-own[:, fitting], efficiency), self._points
        aim, moves, ratios = min(AIMED_K, k_threshold(len(draws))), list[AffineMap](), -own
        while pareto_k[0] > aim and len(moves) < MOST_MOVES:
            candidates = _candidates(points[fitting], np.exp(log_weights[0]))
            for move in takewhile(lambda _: not self.is_spent, candidates):
                moved = move.apply(points)
                tried = _log_ratios(self._density.at(draws, moved, rows), self._start)
                if (smoothed := smooth(tried[:, fitting], efficiency))[1][0] < pareto_k[0]:
                    (log_weights, pareto_k), points, ratios = smoothed, moved, tried
                    moves.append(move)
                    break
            else:
                break
        if not moves:
            return None
        return self._split_estimate(rows, points, moves, efficiency, smooth(ratios[:, moving], efficiency)[1])

    def _split_estimate(
        self,
        rows: IntArray,
        moved: FloatArray,
        moves: list[AffineMap],
        efficiency: FloatArray,
        pareto_k: FloatArray,
    ) -> LeftOut:
        """Half the draws move, for the estimate's denominator, and half stay, for its numerator."""
        draws = self._posterior.draws
        origins, stays = self._points, np.arange(len(moved))[:, None] >= len(moved) // 2
        for move in reversed(moves):
            origins = move.inverse().apply(origins)
        found = self._density.at(draws, np.where(stays, self._points, moved), rows)
        before = self._density.at(draws, np.where(stays, origins, self._points), rows).density
        mixture = np.logaddexp(found.density, before - sum(move.log_determinant for move in moves))
        log_weights, split_k = smooth(_log_ratios(found, mixture), efficiency)
        own = with_own_levels(self._posterior.model, found.draws, rows[0])
        return LeftOut.weighted(
            MATCHING, own, found.own, (log_weights, np.fmax(pareto_k, split_k)), efficiency
        )


@np.errstate(invalid="ignore")
def _log_ratios(found: Evaluation, proposal: FloatArray) -> FloatArray:
    return np.fmax(found.without_rows - proposal, -np.inf)[None]


def _candidates(points: FloatArray, weights: FloatArray) -> Iterator[AffineMap]:
    """Match the mean; the variances too; the whole covariance."""
    weights = weights / weights.sum()
    source, target = points.mean(axis=0), weights @ points
    yield AffineMap(source, np.ones(len(source)), target)
    scales = np.sqrt(weights @ (points - target) ** 2 / points.var(axis=0))
    if np.all(np.isfinite(scales) & (scales > 1e-3)):
        yield AffineMap(source, scales, target)
    yield from covariance_maps(points, points, weights)


def covariance_maps(
    source: FloatArray, target: FloatArray, weights: FloatArray | None = None
) -> list[AffineMap]:
    """The map to the weighted target's mean and covariance; or none, if the draws cannot estimate them."""
    if not 1 < source.shape[1] <= len(source) / DRAWS_PER_DIMENSION:
        return []
    try:
        old = np.linalg.cholesky(np.cov(source.T, ddof=0))
        new = np.linalg.cholesky(np.cov(target.T, aweights=weights, ddof=0))
    except np.linalg.LinAlgError:
        return []
    return [AffineMap(source.mean(axis=0), np.linalg.solve(old.T, new.T), np.average(target, 0, weights))]
