"""Linear predictors, means, new responses and log-likelihoods for any rows, from the draws."""

from brmspy.posterior.prediction.forecast import Forecast, Piece, choose_responses, forecast
from brmspy.posterior.prediction.outputs import (
    Output,
    category_values,
    expected,
    linear,
    log_likelihoods,
    observed,
    simulated,
)
from brmspy.posterior.prediction.residuals import errors
from brmspy.posterior.prediction.tables import collect, predictive_table, summarise
from brmspy.posterior.prediction.terms import included_columns

__all__ = [
    "Forecast",
    "Output",
    "Piece",
    "category_values",
    "choose_responses",
    "collect",
    "errors",
    "expected",
    "forecast",
    "included_columns",
    "linear",
    "log_likelihoods",
    "observed",
    "predictive_table",
    "simulated",
    "summarise",
]
