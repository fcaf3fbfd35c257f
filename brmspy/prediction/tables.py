"""Outputs over all rows: whole, or summarised a chunk at a time so that memory stays bounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.posterior.estimates import DEFAULT_PROBS, estimate_names, estimates
from brmspy.prediction.cells import cells_of
from brmspy.prediction.forecast import Forecast, Piece
from brmspy.prediction.outputs import Output, has_categories, mean_of, simulated

MAX_VALUES = 2**30


def check_size(draws: int, quantities: int) -> None:
    if draws * quantities > MAX_VALUES:
        raise BrmspyError(
            f"{draws:,} draws of {quantities:,} values would take {draws * quantities * 8 / 1e9:.0f} GB. "
            "Ask for fewer rows or draws; or use fitted(), predict() or loo(), which work in chunks."
        )


def collect(forecast: Forecast, output: Output) -> FloatArray:
    """Draws x rows, and x layers if the output has any."""
    shape = (forecast.n_draws, forecast.model.n_rows, *([len(output.layers)] if output.layers else []))
    check_size(shape[0], math.prod(shape[1:]))
    values = np.empty(shape, order="F")  # As the chunks are: a row's draws lie side by side.

    def fill(rows: slice, piece: Piece) -> None:
        values[:, rows] = output.compute(piece)

    list(forecast.map(fill))
    return values


def collect_by_cell(forecast: Forecast, output: Output) -> FloatArray:
    """`collect`, for an output that is neither random nor a function of the observed responses."""
    check_size(forecast.n_draws, forecast.model.n_rows * (len(output.layers) or 1))
    cells, places = cells_of(forecast)
    values = collect(cells, output)
    return values if cells is forecast else values[:, places]


def summarise(
    forecast: Forecast, output: Output, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
) -> pd.DataFrame:
    """A row for each row of the data. Layers make two-level columns: (layer, statistic).

    The output must not read the observed responses.
    """
    names = estimate_names(probs)
    columns = pd.MultiIndex.from_product([output.layers, names]) if output.layers else pd.Index(names)

    def statistics(piece: Piece) -> FloatArray:
        values = output.compute(piece).reshape(forecast.n_draws, -1)
        return estimates(values, probs, robust).reshape(-1, len(columns))

    return pd.DataFrame(_by_row(forecast, statistics), forecast.model.design.data.index, columns)


def means(forecast: Forecast, output: Output) -> FloatArray:
    """Rows x any layers: the mean over the draws."""
    return _by_row(forecast, lambda piece: output.compute(piece).mean(axis=0))


def _by_row(forecast: Forecast, statistics: Callable[[Piece], FloatArray]) -> FloatArray:
    cells, places = cells_of(forecast)
    return np.concatenate(list(cells.map(lambda _, piece: statistics(piece))))[places]


def averages(forecast: Forecast, output: Output, weights: sparse.csr_array) -> FloatArray:
    """Sums x draws x layers, for `weights` of rows x sums."""
    cells, places = cells_of(forecast)
    rows = np.arange(len(places))
    weights = sparse.csr_array((np.ones(len(rows)), (places, rows))) @ weights
    total = np.zeros((weights.shape[1], forecast.n_draws * (len(output.layers) or 1)))
    for part, values in cells.map(lambda rows, piece: (weights[rows], output.compute(piece).swapaxes(0, 1))):
        touched = np.unique(part.indices)
        total[touched] += part[:, touched].T @ values.reshape(len(values), -1)
    return total.reshape(len(total), forecast.n_draws, -1)


def predictive_draws(forecast: Forecast) -> np.ndarray:
    """New responses: integers where all are discrete, unless they overflow."""
    values = collect(forecast, simulated(forecast))
    is_discrete = all(forecast.model.responses[each].family.is_discrete for each in forecast.responses)
    return values.astype(np.int64) if is_discrete and values.max() < 2**62 else values


def predictive_table(
    forecast: Forecast, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
) -> pd.DataFrame:
    """New responses, summarised. Categories get their probabilities, which need no simulation."""
    responses = [forecast.model.responses[position] for position in forecast.responses]
    if not any(map(has_categories, responses)):
        return summarise(forecast, simulated(forecast), probs, robust)
    if len(responses) > 1:
        tables = {
            response.name: predictive_table(replace(forecast, responses=(position,)), probs, robust)
            for position, response in zip(forecast.responses, responses, strict=True)
        }
        return pd.concat(tables, axis=1)
    output = mean_of(forecast, forecast.responses[0])
    return pd.DataFrame(means(forecast, output), forecast.model.design.data.index, output.layers)
