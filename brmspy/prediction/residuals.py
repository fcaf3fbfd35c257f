"""The response less its prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, warn
from brmspy.posterior.options import check_choice
from brmspy.prediction.forecast import Forecast
from brmspy.prediction.outputs import Output, censored_count, expected, has_categories, simulated
from brmspy.prediction.tables import collect, summarise

_ERROR = 1  # The place of Est.Error among a table's statistics.
_METHODS: dict[str, Callable[[Forecast], Output]] = {
    "posterior_predict": simulated,
    "predict": simulated,
    "posterior_epred": expected,
    "fitted": expected,
}


def residual_draws(forecast: Forecast, method: str, type: str) -> FloatArray:
    """Draws x rows, and x responses if there are several."""
    values = collect(forecast, _negated(forecast, method, type))
    values += _observed(forecast).reshape(values.shape[1:])
    if type == "pearson":
        values /= _spread(forecast).reshape(values.shape[1:])
    return values


def residual_table(
    forecast: Forecast, method: str, type: str, probs: Sequence[float], robust: bool
) -> pd.DataFrame:
    """A row's response only shifts its draws, so rows with the same predictors share the rest of the work."""
    table, y = summarise(forecast, _negated(forecast, method, type), probs, robust), _observed(forecast)
    values = table.to_numpy().reshape(*y.shape, -1)
    values = values + y[..., None] * (np.arange(values.shape[-1]) != _ERROR)
    if type == "pearson":
        values /= _spread(forecast)[..., None]
    return pd.DataFrame(values.reshape(table.shape), table.index, table.columns)


def _negated(forecast: Forecast, method: str, type: str) -> Output:
    check_choice("method", method, _METHODS)
    check_choice("type", type, ("ordinary", "response", "pearson"))
    _check_responses(forecast)
    prediction = _METHODS[method](forecast)
    return Output(lambda piece: -prediction.compute(piece), prediction.layers)


def _observed(forecast: Forecast) -> FloatArray:
    return np.column_stack([forecast.model.responses[each].observations.y for each in forecast.responses])


def _spread(forecast: Forecast) -> FloatArray:
    """Rows x responses: the SD of the simulated responses, by which Pearson residuals are divided."""
    spread = summarise(forecast, simulated(forecast), ()).to_numpy()[:, _ERROR::2]
    return np.where(spread > 0, spread, np.nan)


def _check_responses(forecast: Forecast) -> None:
    for response in (forecast.model.responses[position] for position in forecast.responses):
        if has_categories(response):
            raise BrmspyError(
                f"{response.label} holds categories, which cannot be subtracted, so it has no residuals. "
                "Compare predict() with the data, or use pp_check()."
            )
        if count := censored_count(response):
            warn(
                f"{response.label} is censored in {count} rows. Their residuals are "
                "measured from the censoring point, not from the unknown response."
            )
