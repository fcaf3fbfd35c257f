"""A response and its prediction on one scale, so that both can be averaged over rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.model import Model, Response
from brmspy.posterior.options import check_names
from brmspy.prediction import (
    Forecast,
    Output,
    category_values,
    censored_count,
    expected,
    observed,
    row_weights,
)


@dataclass(frozen=True, eq=False)
class Outcome:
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


def outcome_of(rows: Forecast, as_rating: bool = False) -> Outcome:
    """Binomials are per trial. Categories have a layer each, unless ordered ones are wanted `as_rating`."""
    position = rows.responses[0]
    response, means = rows.model.responses[position], expected(rows).compute
    observations, kind = response.observations, response.family.kind
    weights = row_weights(response)
    if kind == "ordinal" and as_rating:
        scores = category_values(response)[:, None]
        return Outcome(
            observed(response)[:, None], weights, False, Output(lambda piece: means(piece) @ scores, ("",))
        )
    if kind in ("ordinal", "categorical"):
        indicators = np.eye(len(observations.categories))[observations.y.astype(np.int64)]
        return Outcome(indicators, weights, True, Output(means, observations.categories))

    def per_trial(values: FloatArray, trials: FloatArray | None) -> FloatArray:
        return (values if trials is None else values / np.maximum(trials, 1))[..., None]

    return Outcome(
        per_trial(observations.y, observations.trials),
        weights if observations.trials is None else weights * observations.trials,
        kind == "binary" or observations.trials is not None,
        Output(lambda piece: per_trial(means(piece), piece.observations(position).trials), ("",)),
    )


def quantity_name(response: Response) -> str:
    if response.family.kind == "binary" and response.observations.categories:
        return f"P({response.label} = {response.observations.categories[1]})"
    if response.observations.trials is not None:
        return f"{response.label} per trial"
    return f"P({response.label})" if response.family.kind == "categorical" else f"Mean {response.label}"


def censoring_notes(response: Response) -> list[str]:
    count = censored_count(response)
    return [f"The observed means count {count} censored values at their limits."] if count else []
