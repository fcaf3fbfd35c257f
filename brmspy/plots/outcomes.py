"""A response beside its predictions on one scale, or beside data sets that the model simulates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.encoded import RIGHT_CENSORED
from brmspy.errors import BrmspyError
from brmspy.families import brmsfamily, simulate
from brmspy.families.censoring import censored_rows, censoring_interval
from brmspy.model import Model, Response, select_draws, take_rows
from brmspy.posterior.options import check_names
from brmspy.prediction import (
    Chunk,
    Forecast,
    Output,
    category_values,
    censored_count,
    collect,
    expected,
    observed,
    row_weights,
    simulated,
)


@dataclass(frozen=True, eq=False)
class PlottedResponse:
    y: FloatArray
    """Rows x layers."""
    weights: FloatArray
    """How many observations each row stands for."""
    is_probability: bool
    prediction: Output
    """Draws x rows x layers."""

    @property
    def layers(self) -> tuple[str, ...]:
        """The categories, or one empty name."""
        return self.prediction.layers


def one_response(model: Model, resp: str | None) -> Response:
    check_names(resp=resp)
    if resp is None and len(model.responses) > 1:
        labels = [response.label for response in model.responses]
        raise BrmspyError(f"The model has several responses, {labels}. Choose one, as in resp={labels[0]!r}.")
    return model.responses[0 if resp is None else model.response_position(resp)]


def outcome_of(rows: Forecast, as_rating: bool = False) -> PlottedResponse:
    """Binomials are per trial. Categories have a layer each, unless ordered ones are wanted `as_rating`."""
    position = rows.responses[0]
    response, means = rows.model.responses[position], expected(rows).compute
    observations, kind = response.observations, response.family.kind
    weights = row_weights(response)
    if kind == "ordinal" and as_rating:
        scores = category_values(response)[:, None]
        return PlottedResponse(
            observed(response)[:, None], weights, False, Output(lambda piece: means(piece) @ scores, ("",))
        )
    if response.family.distribution.columns:
        totals = observations.y.sum(axis=1)

        def shares(values: FloatArray) -> FloatArray:
            return values / np.maximum(values.sum(axis=-1, keepdims=True), 1)

        output = Output(lambda piece: shares(means(piece)), observations.categories)
        return PlottedResponse(shares(observations.y), weights * totals, response.family.is_discrete, output)
    if kind in ("ordinal", "categorical"):
        indicators = np.eye(len(observations.categories))[np.nan_to_num(observations.y).astype(np.int64)]
        return PlottedResponse(indicators, weights, True, Output(means, observations.categories))

    def per_trial(values: FloatArray, trials: FloatArray | None) -> FloatArray:
        return (values if trials is None else values / np.maximum(trials, 1))[..., None]

    return PlottedResponse(
        per_trial(observations.y, observations.trials),
        weights if observations.trials is None else weights * observations.trials,
        kind == "binary" or observations.trials is not None,
        Output(lambda piece: per_trial(means(piece), piece.observations(position).trials), ("",)),
    )


def as_one_column(response: Response) -> Response:
    """Like each of a response's columns on its own: binomial counts, or shares between 0 and 1."""
    if not response.family.distribution.columns:
        return response
    family = brmsfamily("binomial" if response.family.is_discrete else "beta")
    observations = replace(response.observations, y=response.observations.y.max(axis=1), categories=())
    return replace(response, label="Value", family=family, observations=observations)


def quantity_name(response: Response) -> str:
    if response.family.distribution.columns:
        return "Share"
    if response.family.kind == "binary" and response.observations.categories:
        return f"P({response.label} = {response.observations.categories[1]})"
    if response.observations.trials is not None:
        return f"{response.label} per trial"
    return f"P({response.label})" if response.family.kind == "categorical" else f"Mean {response.label}"


def censoring_notes(response: Response) -> list[str]:
    count = censored_count(response)
    return [f"The observed means count {count} censored values at their limits."] if count else []


MOST_EXPANDED_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Replicates:
    response: Response
    y: FloatArray
    simulations: FloatArray
    """Draws x rows."""
    is_event: BoolArray
    """False where `y` is only a lower limit."""
    rows: IntArray
    """Each one's position in the data."""
    x: Any = None
    """A predictor's values, where a check uses one."""
    notes: tuple[str, ...] = ()

    @property
    def stacked(self) -> FloatArray:
        """The data, then the simulations."""
        return np.vstack([self.y, self.simulations])

    def by_column(self) -> dict[str, Replicates]:
        """Of a response that has several."""
        response = as_one_column(self.response)
        return {
            label: replace(self, response=response, y=self.y[:, k], simulations=self.simulations[..., k])
            for k, label in enumerate(self.response.observations.categories)
        }

    def take(self, chosen: IntArray) -> Replicates:
        return replace(
            self,
            y=self.y[chosen],
            simulations=self.simulations[:, chosen],
            is_event=self.is_event[chosen],
            rows=self.rows[chosen],
            x=None if self.x is None else self.x[chosen],
        )


def is_right_censored(response: Response) -> bool:
    """Whether it has censored values, and all of them are lower limits."""
    count = censored_count(response)
    return count > 0 and count == np.sum(response.observations.censoring == RIGHT_CENSORED)


def counted_rows(response: Response) -> tuple[IntArray, list[str]]:
    """Each row as often as its weight says, so that every check treats weights alike."""
    weights, size = response.observations.weights, len(response.observations.y)
    if (count := len(response.observations.without_gaps().y)) < size:
        if not count:
            raise BrmspyError(f"{response.label} is missing in every row, so there are no data to check.")
        rows, notes = counted_rows(replace(response, observations=response.observations.without_gaps()))
        left_out = f"The {size - count} rows that lack {response.label} are left out."
        return np.flatnonzero(~np.isnan(response.observations.y))[rows], [left_out, *notes]
    if weights is None:
        return np.arange(size), []
    if not weights.any():
        raise BrmspyError("Every weight is zero, so there are no data to check.")
    if np.all(weights == np.round(weights)) and weights.sum() <= max(size, MOST_EXPANDED_ROWS):
        return np.repeat(np.arange(size), weights.astype(np.int64)), [
            "Each row counts as often as its weight."
        ]
    size = int(np.clip(weights.sum(), size, max(size, MOST_EXPANDED_ROWS)))
    marks = (np.arange(size) + 0.5) * weights.sum() / size
    return np.searchsorted(weights.cumsum(), marks), ["Rows are resampled in proportion to their weights."]


def replicate(rows: Forecast, keep_limits: bool) -> Replicates:
    """Unless `keep_limits`, censored values are drawn from the model, as the simulations are not censored."""
    position = rows.responses[0]
    chosen, notes = counted_rows(rows.model.responses[position])
    if notes:
        rows = replace(rows, model=take_rows(rows.model, chosen))
    response = rows.model.responses[position]
    y, is_censored = observed(response), censored_rows(response.observations)
    if is_censored.any() and not keep_limits:
        y = y.copy()
        y[is_censored] = _beyond_limits(rows, np.flatnonzero(is_censored))
        notes.append(
            f"The {is_censored.sum()} censored values are drawn from the model, within their limits."
        )
    simulations = np.ascontiguousarray(collect(rows, simulated(rows, as_measured=True)))
    return Replicates(response, y, simulations, ~is_censored, chosen, notes=tuple(notes))


def _beyond_limits(rows: Forecast, censored: IntArray) -> FloatArray:
    model, draw = take_rows(rows.model, censored), select_draws(rows.draws, np.array([0]))

    def within_limits(_: slice, piece: Chunk) -> FloatArray:
        family, observations, parameters = piece.arguments(rows.responses[0])
        lower, upper = censoring_interval(family.distribution, observations)
        # The interval excludes its lower end, which a truncation would include.
        within = replace(observations, lower=lower + family.is_discrete, upper=upper)
        return simulate(family, within, parameters, piece.rng)[0]

    return np.concatenate(list(replace(rows, model=model, draws=draw, seed=rows.seed + 1).map(within_limits)))
