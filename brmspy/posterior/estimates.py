"""Point estimates, errors and intervals of draws, which are on the first axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.posterior.options import check_choice, listed

Point = Literal["mean", "median", "mode"]
Interval = Literal["eti", "hdi"]

DEFAULT_PROBS = (0.025, 0.975)
_MAD_TO_SD = 1.4826
_CHUNK_VALUES = 2**17
_MODE_BINS = 2048


def check_prob(prob: Any) -> float:
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise BrmspyError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")
    return float(prob)


def check_widths(prob: Any) -> tuple[float, ...]:
    """One interval's probability, or several."""
    return tuple(dict.fromkeys(map(check_prob, listed(prob) or [prob])))


def check_probs(probs: Any) -> tuple[float, ...]:
    values = np.atleast_1d(np.asarray(probs, dtype=object)).tolist()
    if not all(isinstance(value, Real) and 0 <= float(value) <= 1 for value in values):
        raise BrmspyError(f"probs must be numbers from 0 to 1, such as (0.025, 0.975), not {probs!r}.")
    return tuple(float(value) for value in values)


def tails(prob: Any) -> tuple[float, float]:
    """The probabilities below the two ends of an equal-tailed interval."""
    return (1 - check_prob(prob)) / 2, (1 + float(prob)) / 2


def percent(prob: float) -> str:
    return f"{100 * prob:.10g}"


def estimate_names(probs: Sequence[float]) -> list[str]:
    return ["Estimate", "Est.Error", *(f"Q{percent(prob)}" for prob in check_probs(probs))]


def limit_names(prob: float, interval: Interval = "eti") -> list[str]:
    if interval == "hdi":
        return [f"{side}-{percent(prob)}% HDI" for side in "lu"]
    return estimate_names(tails(prob))[2:]


def quantiles(values: FloatArray, probs: Sequence[float]) -> FloatArray:
    """`np.quantile` over the draws. NumPy's vectorised sort is several times faster than its selection."""
    ordered = np.array(values, float, order="F")
    ordered.sort(axis=0)
    return _of_sorted(ordered, probs)


def _of_sorted(ordered: FloatArray, probs: Sequence[float]) -> FloatArray:
    shares, places = np.modf(np.multiply(probs, len(ordered) - 1))
    found = ordered[places.astype(int)]
    for row in np.flatnonzero(shares):
        found[row] = _between(found[row], ordered[int(places[row]) + 1], shares[row])
    return np.where(np.isnan(ordered[-1]), np.nan, found)


@np.errstate(invalid="ignore")
def _between(lower: FloatArray, upper: FloatArray, share: float) -> FloatArray:
    return np.where(np.isinf(lower), lower, lower + share * (upper - lower))


def estimates(values: FloatArray, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False) -> FloatArray:
    """Draws x quantities, as quantities x `estimate_names(probs)`."""
    probs, step = check_probs(probs), max(1, _CHUNK_VALUES // len(values))
    table = np.empty((values.shape[1], 2 + len(probs)))
    for start in range(0, len(table), step):
        # With each quantity's draws side by side, sorting is fast and no sum depends on the layout.
        chunk = np.asfortranarray(values[:, start : start + step])
        centre, error = centre_and_error(chunk, "median" if robust else "mean")
        table[start : start + step] = np.column_stack([centre, error, *quantiles(chunk, probs)])
    return table


def estimate_table(
    values: FloatArray, index: Any, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
) -> pd.DataFrame:
    """brms's table of Estimate, Est.Error and quantiles, with a row for each column of `values`."""
    return pd.DataFrame(estimates(values, probs, robust), index=index, columns=estimate_names(probs))


def centre_and_error(values: FloatArray, point: Point = "mean") -> tuple[FloatArray, FloatArray]:
    """The error is the SD, or beside a median the scaled median absolute deviation."""
    check_choice("point", point, ("mean", "median", "mode"))
    if point == "median":
        (median,) = quantiles(values, [0.5])
        return median, _MAD_TO_SD * quantiles(np.abs(values - median), [0.5])[0]
    # Measured from the first draw, a constant has exactly its value and no error.
    origin = np.where(np.isfinite(values[0]), values[0], 0)
    shifted = values - origin
    shifted -= (mean := shifted.mean(axis=0))
    error = np.sqrt(np.einsum("s...,s...->...", shifted, shifted) / (len(values) - 1 or np.nan))
    if point == "mode":
        return np.array([mode(column) for column in values.T]), error
    return origin + mean, error


def interval_bounds(values: FloatArray, prob: float = 0.95, interval: Interval = "eti") -> FloatArray:
    """2 x quantities: the equal-tailed interval, or the shortest one."""
    check_choice("interval", interval, ("eti", "hdi"))
    if interval == "eti":
        return quantiles(values, tails(prob))
    return _shortest(np.sort(values, axis=0), int(check_prob(prob) * len(values)))


def centres_and_bounds(
    values: FloatArray, widths: Sequence[float], point: Point = "mean", interval: Interval = "eti"
) -> tuple[FloatArray, FloatArray]:
    """The estimates, and widths x 2 x quantities of limits, from one sort.

    The number of draws that an HDI spans is rounded up, as in bayestestR; `interval_bounds` follows ArviZ.
    """
    check_choice("point", point, ("mean", "median", "mode"))
    check_choice("interval", interval, ("eti", "hdi"))
    probs = [0.5, *(tail for width in widths for tail in tails(width))]
    found, step = np.empty((len(probs), values.shape[1])), max(1, _CHUNK_VALUES // len(values))
    for start in range(0, values.shape[1], step):
        own, ordered = (
            found[:, start : start + step],
            np.array(values[:, start : start + step], float, order="F"),
        )
        ordered.sort(axis=0)
        own[:] = _of_sorted(ordered, probs)
        if interval == "hdi":
            spans = (min(math.ceil(width * len(values)), len(values) - 1) for width in widths)
            own[1:] = np.where(
                np.isnan(own[1:]), np.nan, np.vstack([_shortest(ordered, each) for each in spans])
            )
        if point != "median":
            own[0] = ordered.mean(axis=0) if point == "mean" else [mode(column) for column in ordered.T]
    return found[0], found[1:].reshape(len(widths), 2, -1)


def _shortest(ordered: FloatArray, span: int) -> FloatArray:
    start = np.argmin(ordered[span:] - ordered[: len(ordered) - span], axis=0)
    return np.take_along_axis(ordered, np.stack([start, start + span]), axis=0)


def mode(values: FloatArray) -> float:
    """The peak of a Gaussian kernel density estimate."""
    from scipy.ndimage import gaussian_filter1d

    lower, median, upper = np.quantile(values, (0.25, 0.5, 0.75))
    spread = upper - lower
    if not spread > 1e-10 * abs(median):
        return float(median)
    # A far tail would leave the body of the density only a few bins.
    window = max(values.min(), lower - 5 * spread), min(values.max(), upper + 5 * spread)
    counts, edges = np.histogram(values, _MODE_BINS, window)
    # Reflection keeps a mode that lies on a bound, as an SD's may, from being pushed inwards.
    density = gaussian_filter1d(
        counts.astype(float), bandwidth(values) / (edges[1] - edges[0]), mode="reflect"
    )
    peak = density.argmax()
    return float(edges[peak : peak + 2].mean())


def bandwidth(values: FloatArray) -> float:
    """Of a Gaussian kernel, by Silverman's rule."""
    lower, upper = np.quantile(values, (0.25, 0.75))
    return float(0.9 * (min(values.std(), (upper - lower) / 1.34) or values.std()) * len(values) ** -0.2)
