"""Linear predictors, means, new responses and log-likelihoods for any rows, from the draws."""

from brmspy.prediction.forecast import Chunk, Forecast, choose_responses, forecast, standing_alone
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
from brmspy.prediction.tables import (
    averages,
    collect,
    collect_by_cell,
    means,
    predictive_draws,
    predictive_table,
    residual_draws,
    residual_table,
    summarise_output,
    with_signed_times,
)
