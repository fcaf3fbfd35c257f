"""The response less its prediction."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, warn
from brmspy.posterior.prediction.forecast import Forecast, Piece
from brmspy.posterior.prediction.outputs import Output, expected, has_categories, simulated

_METHODS = {
    "posterior_predict": simulated,
    "predict": simulated,
    "posterior_epred": expected,
    "fitted": expected,
}


def errors(forecast: Forecast, method: str = "posterior_predict", type: str = "ordinary") -> Output:
    """Pearson residuals are divided by the SD of each row's simulated responses."""
    if method not in _METHODS:
        raise BrmspyError(f"method must be 'posterior_predict' or 'posterior_epred', not {method!r}.")
    if type not in ("ordinary", "response", "pearson"):
        raise BrmspyError(f"type must be 'ordinary' or 'pearson', not {type!r}.")
    _check_responses(forecast)
    simulation = simulated(forecast)
    prediction = simulation if _METHODS[method] is simulated else expected(forecast)

    def compute(piece: Piece) -> FloatArray:
        predicted = prediction.compute(piece)
        y = np.column_stack([piece.observations(position).y for position in forecast.responses])
        differences = y.reshape(predicted.shape[1:]) - predicted
        if type != "pearson":
            return differences
        spread = (predicted if prediction is simulation else simulation.compute(piece)).std(axis=0, ddof=1)
        return differences / np.where(spread > 0, spread, np.nan)

    return Output(compute, prediction.layers)


def _check_responses(forecast: Forecast) -> None:
    for response in (forecast.model.responses[position] for position in forecast.responses):
        if has_categories(response):
            raise BrmspyError(
                f"{response.label} holds categories, which cannot be subtracted, so it has no residuals. "
                "Compare predict() with the data, or use pp_check()."
            )
        censoring = response.observations.censoring
        if censoring is not None and censoring.any():
            warn(
                f"{response.label} is censored in {np.count_nonzero(censoring)} rows. Their residuals are "
                "measured from the censoring point, not from the unknown response."
            )
