"""Moment matching (Paananen et al. 2021): move the draws towards the posterior that lacks one row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria.pointwise import Pointwise
from brmspy.criteria.psis import likelihood_efficiency, smooth, weighted_log_mean
from brmspy.criteria.refits import replace_scores
from brmspy.criteria.results import Loo
from brmspy.model import log_prior, pointwise_log_likelihood
from brmspy.model.draws import from_coordinates, to_coordinates
from brmspy.posterior import Posterior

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


def moment_match(posterior: Posterior, result: Loo, response: int | None = None) -> Loo:
    high = np.flatnonzero(result.is_high)
    matcher = _Matcher(posterior, response, result.k_threshold)
    improved = {int(row): each for row in high if (each := matcher.match(int(row))) is not None}
    found = np.array(list(improved.values())).reshape(-1, 3).T
    note = (
        f"Moment matching brought Pareto k down to a safe level for {np.sum(found[2] <= result.k_threshold)} "
        f"of the {len(high)} rows where it was high."
    )
    return replace_scores(result, "moment_match", note, np.array(list(improved), np.int64), found)


class _Matcher:
    def __init__(self, posterior: Posterior, response: int | None, threshold: float) -> None:
        self._posterior, self._response, self._threshold = posterior, response, threshold
        self._pointwise = Pointwise(posterior)
        self._points = to_coordinates(posterior.model, posterior.draws)
        self._density = self._evaluate(self._points, 0)[0]

    def match(self, row: int) -> tuple[float, float, float] | None:
        """The row's score, its Monte Carlo variance and its Pareto k; None if no move helps."""
        model, draws = self._posterior.model, self._posterior.draws
        own = pointwise_log_likelihood(model, draws, np.array([row]), self._response).T
        efficiency = likelihood_efficiency(own, self._posterior.n_chains)
        (log_weights, pareto_k), points, moves = smooth(-own, efficiency), self._points, list[AffineMap]()
        while pareto_k[0] > self._threshold and len(moves) < MOST_MOVES:
            for move in _candidates(points, np.exp(log_weights[0])):
                moved = move.apply(points)
                tried = smooth(_ratios(*self._evaluate(moved, row), self._density), efficiency)
                if tried[1][0] < pareto_k[0]:
                    (log_weights, pareto_k), points = tried, moved
                    moves.append(move)
                    break
            else:
                break
        return (*self._split_estimate(row, points, moves, efficiency), pareto_k[0]) if moves else None

    def _split_estimate(
        self, row: int, moved: FloatArray, moves: list[AffineMap], efficiency: FloatArray
    ) -> tuple[float, float]:
        """Half the draws move, for the estimate's denominator, and half stay, for its numerator."""
        origins, stays = self._points, np.arange(len(moved))[:, None] >= len(moved) // 2
        for move in reversed(moves):
            origins = move.inverse().apply(origins)
        density, own = self._evaluate(np.where(stays, self._points, moved), row)
        before = self._evaluate(np.where(stays, origins, self._points), row)[0]
        mixture = np.logaddexp(density, before - sum(move.log_determinant for move in moves))
        log_weights = smooth(_ratios(density, own, mixture), efficiency)[0]
        elpd, variance = weighted_log_mean(own[None], log_weights, efficiency)
        return float(elpd[0]), float(variance[0])

    @np.errstate(all="ignore")
    def _evaluate(self, points: FloatArray, row: int) -> tuple[FloatArray, FloatArray]:
        """The log posterior density, and one row's log-likelihood."""
        model = self._posterior.model
        draws, density = from_coordinates(model, self._posterior.draws, points)
        density += log_prior(model, draws.values, with_latent=True)
        density += self._pointwise.total(draws)
        own = pointwise_log_likelihood(model, draws, np.array([row]), self._response)[:, 0]
        return np.fmax(density, -np.inf), np.fmax(own, -np.inf)  # fmax drops NaN.


@np.errstate(invalid="ignore")
def _ratios(density: FloatArray, own: FloatArray, proposal: FloatArray) -> FloatArray:
    return np.fmax(density - own - proposal, -np.inf)[None]


def _candidates(points: FloatArray, weights: FloatArray) -> Iterator[AffineMap]:
    """Match the mean; the variances too; the whole covariance."""
    weights = weights / weights.sum()
    source, target = points.mean(axis=0), weights @ points
    yield AffineMap(source, np.ones(len(source)), target)
    scales = np.sqrt(weights @ (points - target) ** 2 / points.var(axis=0))
    if np.all(np.isfinite(scales) & (scales > 1e-3)):
        yield AffineMap(source, scales, target)
    if len(points) >= DRAWS_PER_DIMENSION * len(source) and len(source) > 1:
        try:
            old, new = (
                np.linalg.cholesky(np.cov(points.T, aweights=each, ddof=0)) for each in (None, weights)
            )
        except np.linalg.LinAlgError:
            return
        yield AffineMap(source, np.linalg.solve(old.T, new.T), target)
