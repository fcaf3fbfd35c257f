"""Linear predictors, means, new responses and log-likelihoods for any rows, from the draws."""

from brmspy.prediction.forecast import Forecast, Piece, choose_responses, forecast
from brmspy.prediction.outputs import (
    Output,
    category_values,
    censored_count,
    expected,
    has_categories,
    linear,
    log_likelihoods,
    mean_rating,
    observed,
    row_weights,
    simulated,
)
from brmspy.prediction.residuals import residual_draws, residual_table
from brmspy.prediction.tables import (
    averages,
    collect,
    collect_by_cell,
    means,
    predictive_draws,
    predictive_table,
    summarise,
)
from brmspy.prediction.terms import included_columns

__all__ = [
    "Forecast",
    "Output",
    "Piece",
    "category_values",
    "choose_responses",
    "collect",
    "residual_draws",
    "residual_table",
    "averages",
    "collect_by_cell",
    "means",
    "censored_count",
    "has_categories",
    "mean_rating",
    "expected",
    "forecast",
    "included_columns",
    "linear",
    "log_likelihoods",
    "observed",
    "predictive_draws",
    "predictive_table",
    "row_weights",
    "simulated",
    "summarise",
]
