"""Predictions and residuals for all rows: whole, or summarised a chunk at a time to bound memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import BoolArray, Distinct, FloatArray, IntArray, distinct_rows
from brmspy.errors import BrmspyError, warn
from brmspy.families.catalogue.circular import wrap_angle
from brmspy.model import design_cells, take_rows
from brmspy.posterior.estimates import DEFAULT_PROBS, estimate_names, estimates
from brmspy.posterior.options import check_choice
from brmspy.prediction.forecast import Chunk, Forecast
from brmspy.prediction.outputs import (
    Output,
    censored_count,
    expected,
    has_labels,
    mean_of,
    simulated,
)

MAX_VALUES = 2**30


def check_output_size(draws: int, quantities: int) -> None:
    if draws * quantities > MAX_VALUES:
        raise BrmspyError(
            f"{draws:,} draws of {quantities:,} values would take {draws * quantities * 8 / 1e9:.0f} GB. "
            "Ask for fewer rows or draws; or use fitted(), predict() or loo(), which work in chunks."
        )


def collect(forecast: Forecast, output: Output) -> FloatArray:
    """Draws x rows, and x layers if the output has any."""
    shape = (forecast.n_draws, forecast.model.n_rows, *([len(output.layers)] if output.layers else []))
    check_output_size(shape[0], math.prod(shape[1:]))
    values = np.empty(shape, order="F")  # As the chunks are: a row's draws lie side by side.

    def fill(rows: slice, piece: Chunk) -> None:
        values[:, rows] = output.compute(piece)

    list(forecast.map(fill))
    return values


def collect_by_cell(forecast: Forecast, output: Output) -> FloatArray:
    """`collect`, for an output that is neither random nor a function of the observed responses."""
    check_output_size(forecast.n_draws, forecast.model.n_rows * (len(output.layers) or 1))
    cells, places = cells_of(forecast)
    values = collect(cells, output)
    return values if cells is forecast else values[:, places]


def summarise_output(
    forecast: Forecast, output: Output, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
) -> pd.DataFrame:
    """A row for each row of the data. Layers make two-level columns: (layer, statistic).

    The output must not read the observed responses.
    """
    names = estimate_names(probs)
    columns = pd.MultiIndex.from_product([output.layers, names]) if output.layers else pd.Index(names)

    def statistics(piece: Chunk) -> FloatArray:
        values = output.compute(piece).reshape(forecast.n_draws, -1)
        return estimates(values, probs, robust).reshape(-1, len(columns))

    return pd.DataFrame(_by_row(forecast, statistics), forecast.model.design.data.index, columns)


def means(forecast: Forecast, output: Output) -> FloatArray:
    """Rows x any layers: the mean over the draws."""
    return _by_row(forecast, lambda piece: output.compute(piece).mean(axis=0))


def _by_row(forecast: Forecast, statistics: Callable[[Chunk], FloatArray]) -> FloatArray:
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


def with_signed_times(forecast: Forecast, negative_rt: bool) -> Forecast:
    """If `negative_rt`, one whose simulated times are negative where the choice is the lower boundary."""
    if not negative_rt:
        return forecast
    old = forecast.model.responses
    new = tuple(replace(each, family=each.family.varied(lambda own: own.signed())) for each in old)
    if all(new[at].family == old[at].family for at in forecast.responses):
        raise BrmspyError("negative_rt marks the choices of a wiener model. Leave it out for this one.")
    return replace(forecast, model=replace(forecast.model, responses=new))


def _are_angles(forecast: Forecast) -> BoolArray:
    responses = forecast.model.responses
    return np.array([responses[each].family.distribution.is_circular for each in forecast.responses])


def unwrapped(forecast: Forecast, output: Output) -> Output:
    """For a summary: each row's angles within half a turn of their mean direction, even if beyond pi."""
    is_angle = _are_angles(forecast)

    def compute(piece: Chunk) -> FloatArray:
        values = output.compute(piece)
        centre = np.arctan2(np.sin(values).sum(axis=0), np.cos(values).sum(axis=0))
        return np.where(is_angle, centre + wrap_angle(values - centre), values)

    return Output(compute, output.layers) if is_angle.any() else output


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
    if not any(map(has_labels, responses)):
        return summarise_output(forecast, unwrapped(forecast, simulated(forecast)), probs, robust)
    if len(responses) > 1:
        tables = {
            response.name: predictive_table(replace(forecast, responses=(position,)), probs, robust)
            for position, response in zip(forecast.responses, responses, strict=True)
        }
        return pd.concat(tables, axis=1)
    output = mean_of(forecast, forecast.responses[0])
    return pd.DataFrame(means(forecast, output), forecast.model.design.data.index, output.layers)


# Below this many draws times rows, the search would save nothing that anyone could notice.
FEWEST_VALUES = 2**22


def cells_of(forecast: Forecast) -> tuple[Forecast, IntArray]:
    """The forecast over one row of each cell, and each row's cell. The observed responses play no part.

    Unless that halves the work, every row is a cell of its own.
    """
    model, size = forecast.model, forecast.model.n_rows
    if size * forecast.n_draws >= FEWEST_VALUES and 2 * (cells := _alike(forecast)).size <= size:
        return replace(forecast, model=take_rows(model, cells.first)), cells.of_row
    return forecast, np.arange(size)


def _alike(forecast: Forecast) -> Distinct:
    model = forecast.model
    # A group that is left out keeps its slopes, over which a population average integrates.
    blocks = tuple(
        block if mask.any() else replace(block, index=np.zeros_like(block.index))
        for block, mask in zip(model.blocks, forecast.include, strict=True)
    )
    observed = (model.responses[each].observations for each in forecast.responses)
    read = ("trials", "exposure", "se", "lower", "upper", "threshold_group")
    terms = [getattr(each, name) for each in observed for name in read]
    terms += [
        x
        for each in forecast.responses
        for x in model.responses[each].observations.for_custom_family().values()
    ]
    cells = design_cells(replace(model, blocks=blocks))
    return distinct_rows([cells.of_row, *(term for term in terms if term is not None)], model.n_rows)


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
    if (is_angle := _are_angles(forecast)).any():
        values = np.where(is_angle, wrap_angle(values), values)
    if type == "pearson":
        values /= _spread(forecast).reshape(values.shape[1:])
    return values


def residual_table(
    forecast: Forecast, method: str, type: str, probs: Sequence[float], robust: bool
) -> pd.DataFrame:
    """A row's response only shifts its draws, so rows with the same predictors share the rest of the work."""
    table, y = (
        summarise_output(forecast, unwrapped(forecast, _negated(forecast, method, type)), probs, robust),
        _observed(forecast),
    )
    values = table.to_numpy().reshape(*y.shape, -1)
    # An angle's residual is the shorter way round.
    y = np.where(_are_angles(forecast), wrap_angle(y + values[..., 0]) - values[..., 0], y)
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
    spread = summarise_output(forecast, unwrapped(forecast, simulated(forecast)), ()).to_numpy()[:, _ERROR::2]
    return np.where(spread > 0, spread, np.nan)


def _check_responses(forecast: Forecast) -> None:
    for response in (forecast.model.responses[position] for position in forecast.responses):
        if has_labels(response):
            raise BrmspyError(
                f"{response.label} holds categories, which cannot be subtracted, so it has no residuals. "
                "Compare predict() with the data, or use pp_check()."
            )
        if count := censored_count(response):
            warn(
                f"{response.label} is censored in {count} rows. Their residuals are "
                "measured from the censoring point, not from the unknown response."
            )
