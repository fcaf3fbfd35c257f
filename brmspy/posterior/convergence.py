"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021), for many series at once.

Every array here is series x chains x draws.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from brmspy.arrays import BoolArray, FloatArray

MINIMUM_DRAWS = 4
_CHUNK_VALUES = 200_000
_FIRST_LAGS = 32


class Convergence(NamedTuple):
    """One value a series; NaN for a series that is constant, not finite or too short."""

    rhat: FloatArray
    ess_bulk: FloatArray
    ess_tail: FloatArray


def convergence(series: FloatArray) -> Convergence:
    count, chains, draws = series.shape
    result = np.full((3, count), np.nan)
    if draws >= MINIMUM_DRAWS:
        varying = np.flatnonzero(_varies(series))
        step = max(1, _CHUNK_VALUES // (chains * draws))
        for start in range(0, len(varying), step):
            chosen = varying[start : start + step]
            result[:, chosen] = _measure(series[chosen])
    return Convergence(*result)


def split_chains(series: FloatArray) -> FloatArray:
    half = series.shape[-1] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def effective_size(series: FloatArray) -> FloatArray:
    """The effective number of draws for the mean of each series, with the chains taken as given."""
    _, chains, draws = series.shape
    means = series.mean(axis=-1)
    centred = series - means[..., None]
    between = means.var(axis=-1, ddof=1) if chains > 1 else np.zeros(len(series), means.dtype)
    time, is_cut_short = _autocorrelation_time(_first_autocovariances(centred), between, draws)
    if is_cut_short.any():
        covariance = _autocovariance(centred[is_cut_short])
        time[is_cut_short] = _autocorrelation_time(covariance, between[is_cut_short], draws)[0]
    total = chains * draws
    return total / np.maximum(time, 1 / np.log10(total))


def relative_efficiency(values: FloatArray, chains: int) -> FloatArray:
    """Effective draws for each series' mean, as a share of its draws."""
    if values.shape[1] < chains * MINIMUM_DRAWS:
        return np.ones(len(values))
    # Single precision halves the time, and is ample once the mean is out.
    centred: np.ndarray = (values - values.mean(axis=1, keepdims=True)).astype(np.float32)
    return effective_size(split_chains(centred.reshape(len(values), chains, -1))) / values.shape[1]


def _varies(series: FloatArray) -> BoolArray:
    lowest, highest = series.min(axis=(1, 2)), series.max(axis=(1, 2))
    # A constant that went through a change of variables may wobble in its last digits.
    with np.errstate(invalid="ignore"):
        return highest - lowest > 1e-14 * np.maximum(np.abs(lowest), np.abs(highest))


def _measure(series: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    halves = split_chains(series)
    scores = _normal_scores(halves)
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    rhat = np.fmax(_rhat(scores), _rhat(_normal_scores(folded)))
    tails = np.quantile(series, (0.05, 0.95), axis=(1, 2), keepdims=True)
    lower, upper = (effective_size((halves <= tail).astype(float)) for tail in tails)
    return rhat, effective_size(scores), np.minimum(lower, upper)


def _normal_scores(series: FloatArray) -> FloatArray:
    flat = series.reshape(len(series), -1)
    size = flat.shape[1]
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    # Tied values share the mean of their first and last places.
    edges = np.ones((len(flat), size + 1), dtype=bool)
    edges[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
    places = np.arange(size)
    first = np.maximum.accumulate(np.where(edges[:, :-1], places, 0), axis=1)
    last = np.minimum.accumulate(np.where(edges[:, 1:], places, size)[:, ::-1], axis=1)[:, ::-1]
    ranks = np.arange(2 * size - 1) / 2 + 1
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, ndtri((ranks - 3 / 8) / (size + 1 / 4))[first + last], axis=1)
    return scores.reshape(series.shape)


def _rhat(series: FloatArray) -> FloatArray:
    draws = series.shape[-1]
    within = series.var(axis=-1, ddof=1).mean(axis=-1)
    between = series.mean(axis=-1).var(axis=-1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(between / within + (draws - 1) / draws)


def _first_autocovariances(centred: FloatArray) -> FloatArray:
    """Most series need only a few lags, whose dot products take a fraction of the time of an FFT."""
    count, chains, draws = centred.shape
    lags = min(_FIRST_LAGS, draws)
    padded = np.zeros((count, chains, draws + lags), centred.dtype)
    padded[..., :draws] = centred
    shifted = sliding_window_view(padded.reshape(count, -1), chains * (draws + lags) - lags + 1, axis=1)
    return np.vecdot(shifted, shifted[:, :1]) / (chains * draws)


def _autocovariance(centred: FloatArray) -> FloatArray:
    """Series x lags, averaged over chains."""
    draws = centred.shape[-1]
    length = 1 << (2 * draws - 1).bit_length()
    spectrum = np.fft.rfft(centred, length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return np.fft.irfft(power, length)[:, :draws] / draws


def _autocorrelation_time(
    covariance: FloatArray, between: FloatArray, draws: int
) -> tuple[FloatArray, BoolArray]:
    """Geyer's initial monotone sequence: sums of neighbouring lags, until one is not positive.

    Also whether the lags ran out before that.
    """
    pooled = covariance[:, 0] + between
    within = covariance[:, :1] * draws / (draws - 1)
    correlation = 1 - (within - covariance) / np.where(pooled > 0, pooled, 1)[:, None]
    correlation[:, 0] = 1
    count = max(1, (correlation.shape[1] - 1) // 2)
    even = correlation[:, 0 : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    stops = pairs <= 0
    stops[:, -1] = True
    stop = stops.argmax(axis=1)
    kept = np.where(np.arange(count) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0)
    rows = np.arange(len(pairs))
    # The even lag of the last pair steadies the estimate for antithetic chains.
    final = np.where(pairs[rows, stop] >= 0, even[rows, stop], np.maximum(even[rows, stop], 0))
    return np.where(pooled > 0, 2 * kept.sum(axis=1) + final - 1, 1), (stop == count - 1) & (pooled > 0)
