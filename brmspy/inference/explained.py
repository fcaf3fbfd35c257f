"""Bayesian R-squared (Gelman, Goodrich, Gabry and Vehtari, 2019)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from brmspy.arrays import BoolArray, FloatArray
from brmspy.errors import BrmspyError, warn
from brmspy.families import response_variance
from brmspy.families.censoring import is_truncated
from brmspy.model import Model, Response
from brmspy.prediction import (
    Forecast,
    Piece,
    censored_count,
    has_categories,
    mean_rating,
    observed,
)
from brmspy.prediction.cells import cells_of


class _RunningVariance:
    """Each draw's variance over cells that arrive in chunks. Sums are taken around the first chunk's mean."""

    def __init__(self) -> None:
        self.count = 0.0

    def add(self, values: FloatArray, counts: FloatArray) -> None:
        if not self.count:
            self.origin = values.mean(axis=1, keepdims=True)
            self.sums = np.zeros((2, len(values)))
        shifted = values - self.origin
        self.sums += shifted @ counts, np.square(shifted, out=shifted) @ counts
        self.count += counts.sum()

    def result(self) -> FloatArray:
        return np.maximum(self.sums[1] - self.sums[0] ** 2 / self.count, 0) / (self.count - 1)


def r_squared(rows: Forecast, kept: Sequence[BoolArray], method: str | None) -> dict[str, FloatArray]:
    """For each response, var(mu) / (var(mu) + v), where mu has the `kept` group effects.

    v is var(y - mu); or by the "model", its own variance plus that of what the other group effects add to mu.
    """
    responses = rows.model.responses
    return {
        "R2" + responses[position].name * (len(responses) > 1): _of_response(
            replace(rows, responses=(position,)), kept, method
        )
        for position in rows.responses
    }


def _of_response(rows: Forecast, kept: Sequence[BoolArray], method: str | None) -> FloatArray:
    position = rows.responses[0]
    response, means = rows.model.responses[position], mean_rating(rows, position)
    weights, by_model, y = _frequencies(rows.model, position), method == "model", observed(response)
    _check_method(response, method)
    cells, places = cells_of(rows)
    counts, size = np.bincount(places, weights).astype(float), weights.sum()
    centres = np.bincount(places, weights * y) / np.where(counts > 0, counts, 1)
    # A normal model's SDs are averaged, and not its variances.
    power = 0.5 if response.family.name == "gaussian" else 1

    def parts(where: slice, piece: Piece) -> tuple[slice, FloatArray, FloatArray, FloatArray | float]:
        """The means, what they leave unexplained in each cell, and the sum of the model's noise."""
        mean = means.compute(replace(piece, include=kept))
        if not by_model:
            return where, mean, centres[where] - mean, 0.0
        spread = np.asarray(response_variance(*piece.arguments(position))) ** power
        return where, mean, means.compute(piece) - mean, spread @ counts[where]

    explained, unexplained, noise = _RunningVariance(), _RunningVariance(), np.zeros(rows.n_draws)
    for where, mean, rest, spread in cells.map(parts):
        explained.add(mean, counts[where])
        unexplained.add(rest, counts[where])
        noise += spread
    within = (
        (noise / size) ** (1 / power) if by_model else np.square(y - centres[places]) @ weights / (size - 1)
    )
    return explained.result() / (explained.result() + unexplained.result() + within)


def _frequencies(model: Model, position: int) -> FloatArray:
    """Small weights are scaled up to average 1, as a variance divides by their sum less one."""
    weights = np.ones(model.n_rows) if (stated := model.row_weights(position)) is None else stated
    if (count := np.count_nonzero(weights)) < 2:
        raise BrmspyError("R-squared is a share of the variance between rows, so it needs at least two.")
    return weights * max(1.0, count / weights.sum())


def _check_method(response: Response, method: str | None) -> None:
    if method == "model":
        if has_categories(response) or is_truncated(response.observations):
            raise BrmspyError("A truncated or ordinal model states no variance. Use method='residual'.")
    elif censored_count(response):
        warn(f"R-squared takes the censored values of {response.label} as if they had been observed.")
    elif method is None and has_categories(response):
        warn(f"R-squared takes the categories of {response.label} as numbers. method='residual' confirms it.")
