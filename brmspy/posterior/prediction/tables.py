"""Outputs over all rows: whole, or summarised a chunk at a time so that memory stays bounded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.posterior.estimates import DEFAULT_PROBS, estimate_names, estimates
from brmspy.posterior.prediction.forecast import Forecast
from brmspy.posterior.prediction.outputs import Output, has_categories, mean_of, simulated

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
    values = np.empty(shape)
    for rows, piece in forecast.pieces():
        values[:, rows] = output.compute(piece)
    return values


def summarise(
    forecast: Forecast, output: Output, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
) -> pd.DataFrame:
    """A row for each row of the data. Layers make two-level columns: (layer, statistic)."""
    names = estimate_names(probs)
    columns = pd.MultiIndex.from_product([output.layers, names]) if output.layers else pd.Index(names)
    table = np.empty((forecast.model.n_rows, len(columns)))
    for rows, piece in forecast.pieces():
        values = output.compute(piece).reshape(forecast.n_draws, -1)
        table[rows] = estimates(values, probs, robust).reshape(-1, len(columns))
    return pd.DataFrame(table, index=forecast.model.design.data.index, columns=columns)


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
    table = np.vstack([output.compute(piece).mean(axis=0) for _, piece in forecast.pieces()])
    return pd.DataFrame(table, index=forecast.model.design.data.index, columns=output.layers)
