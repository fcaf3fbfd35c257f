"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many series at once.

It knows nothing of models. Every array of draws is series x draws, chain by chain.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.posterior.convergence import relative_efficiency

SHORTEST_TAIL = 5
# Log ratios this close together are one weight: nothing is left to smooth or to doubt.
_FLAT = 1e-10


class LeaveOut(NamedTuple):
    """One value a series."""

    elpd: FloatArray
    lpd: FloatArray
    """The log predictive density with nothing left out."""
    pareto_k: FloatArray
    variance: FloatArray
    """The Monte Carlo variance of `elpd`."""


def k_threshold(n_draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(max(n_draws, 10)), 0.7)


def heavy_tail_factor(pareto_k: FloatArray) -> FloatArray:
    """By how much the weights' own spread understates the variance of a weighted mean.

    It leaves out the tail beyond the largest draw, whose mass is k / (1 - k) times that draw's. The 3 makes
    errors of normal means, over their Monte Carlo errors, have a root mean square of 1 at any k up to 0.8.
    """
    shape = np.clip(pareto_k, 0, 0.9)
    return 1 + 3 * (shape / (1 - shape)) ** 2


def log_mean_exp(values: FloatArray) -> FloatArray:
    """Over the last axis."""
    scaled, top = _scaled(values)
    with np.errstate(divide="ignore"):
        return np.log(scaled.mean(axis=-1)) + top


def likelihood_efficiency(log_likelihood: FloatArray, chains: int) -> FloatArray:
    return relative_efficiency(_scaled(log_likelihood)[0], chains)


@np.errstate(divide="ignore", invalid="ignore")
def log_mean(log_likelihood: FloatArray, chains: int) -> tuple[FloatArray, FloatArray]:
    """The log of each series' mean likelihood, and its Monte Carlo variance."""
    likelihood, top = _scaled(log_likelihood)
    mean, effective = likelihood.mean(axis=1), likelihood.shape[1] * relative_efficiency(likelihood, chains)
    return np.log(mean) + top, likelihood.var(axis=1) / mean**2 / effective


def leave_out(log_likelihood: FloatArray, chains: int) -> LeaveOut:
    """Each series' log predictive density under the posterior that lacks it."""
    likelihood, top = _scaled(log_likelihood)
    efficiency, lpd = relative_efficiency(likelihood, chains), np.log(likelihood.mean(axis=1)) + top
    # A mean needs no order of the draws, and to move values is quicker than to find their places.
    lengths = _tail_lengths(log_likelihood.shape[1], efficiency)
    ordered = np.partition(log_likelihood, lengths.max(), axis=1)
    ordered[:, : lengths.max()].sort(axis=1)
    log_weights = ordered[:, :1] - ordered
    pareto_k = _smooth_in_place(log_weights, lengths)
    elpd, variance = weighted_log_mean(ordered, log_weights, efficiency)
    return LeaveOut(elpd, lpd, pareto_k, variance)


def weighted_log_mean(
    log_values: FloatArray, log_weights: FloatArray, efficiency: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The log of a weighted mean, and its Monte Carlo variance. The largest weight is near 1."""
    terms = log_values + log_weights
    top = terms.max(axis=1)
    terms -= top[:, None]
    products, weights = np.exp(terms, out=terms), np.exp(log_weights)
    above, below = products.sum(axis=1), weights.sum(axis=1)
    weights *= (above / below)[:, None]
    products -= weights
    return np.log(above / below) + top, np.log1p(
        np.einsum("ij,ij->i", products, products) / above**2 / efficiency
    )


def smooth(log_ratios: FloatArray, efficiency: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Log weights, of which the largest is zero; and each series' Pareto k."""
    lengths, rows = _tail_lengths(log_ratios.shape[1], efficiency), np.arange(len(log_ratios))[:, None]
    places = np.argpartition(-log_ratios, lengths.max(), axis=1)
    tails = places[:, : lengths.max()]
    tails[:] = tails[rows, np.argsort(-log_ratios[rows, tails], axis=1)]
    ordered = log_ratios[rows, places] - log_ratios[rows, places[:, :1]]
    pareto_k, log_weights = _smooth_in_place(ordered, lengths), np.empty_like(ordered)
    log_weights[rows, places] = ordered
    return log_weights, pareto_k


def _scaled(log_values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The values over the largest along the last axis, and the log of that."""
    top = log_values.max(axis=-1)
    scaled = log_values - np.where(np.isfinite(top), top, 0.0)[..., None]
    return np.exp(scaled, out=scaled), top


def _tail_lengths(size: int, efficiency: FloatArray) -> IntArray:
    return np.ceil(np.minimum(0.2 * size, 3 * np.sqrt(size / efficiency))).astype(np.int64).clip(max=size - 1)


def _smooth_in_place(log_weights: FloatArray, lengths: IntArray) -> FloatArray:
    """Each series descends from zero to the end of the longest tail. Returns its Pareto k."""
    pareto_k = np.full(len(lengths), np.inf)
    if (longest := lengths.max()) >= SHORTEST_TAIL:
        log_weights[:, : longest + 1], pareto_k = _smooth_tails(log_weights[:, : longest + 1], lengths)
        log_weights -= log_weights[:, :1].copy()
    return np.where(log_weights.min(axis=1) > -_FLAT, 0.0, pareto_k)


@np.errstate(all="ignore")
def _smooth_tails(largest: FloatArray, lengths: IntArray) -> tuple[FloatArray, FloatArray]:
    """`largest` descends from zero. Each row's first `lengths` become the fitted distribution's quantiles."""
    ranks = np.arange(largest.shape[1])
    in_tail = ranks < lengths[:, None]
    cutoff = np.exp(largest[np.arange(len(largest)), lengths, None])
    shape, scale = _fit_pareto(np.where(in_tail, np.exp(largest) - cutoff, 0.0), lengths)
    is_fitted = np.isfinite(shape) & (lengths >= SHORTEST_TAIL)
    log_survival = np.log((ranks + 0.5) / lengths[:, None])
    quantiles = (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival)
    smoothed = np.minimum(np.log(quantiles + cutoff), 0)
    return np.where(in_tail & is_fitted[:, None], smoothed, largest), np.where(is_fitted, shape, np.inf)


def _fit_pareto(excess: FloatArray, lengths: IntArray) -> tuple[FloatArray, FloatArray]:
    """Zhang and Stephens's (2009) estimate. Rows descend, padded with zeros, which add nothing to a sum."""
    count, points = lengths[:, None], 30 + np.sqrt(lengths).astype(np.int64)[:, None]
    steps = np.arange(points.max()) + 0.5
    quartile = excess[np.arange(len(excess)), lengths - (lengths + 2) // 4, None]
    rates = 1 / excess[:, :1] + (1 - np.sqrt(points / steps)) / (3 * quartile)
    terms = -rates[:, :, None] * excess[:, None, :]
    shapes = np.log1p(terms, out=terms).sum(axis=2) / count
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    profile = np.where((steps < points) & (rates != 0), profile, -np.inf)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (rates * weights).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).sum(axis=1) / lengths
    # Ten prior observations at 0.5 steady the shape in short tails.
    return (shape * lengths + 5) / (lengths + 10), -shape / rate
