"""Each row's score and Fisher information in its linear predictors, for any family, averaged over draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from brmspy.arrays import FloatArray, map_arrays
from brmspy.model import Draws, Model, outcome, select_draws
from brmspy.model.residuals import Outcome

CHUNK_ROWS = 2500
STEP = 1e-3
"""Of a finite difference, in posterior SDs of the linear predictor."""


def scores_and_information(model: Model, draws: Draws) -> tuple[FloatArray, FloatArray]:
    """Rows x predictors, and rows x predictors x predictors: the score's covariance in simulations."""
    rng = np.random.default_rng(0)
    chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, model.n_rows, CHUNK_ROWS))
    parts = zip(*(_chunk_moments(model, draws, rows, rng) for rows in chunks), strict=True)
    scores, squares, information = map(np.concatenate, parts)
    # Simulated responses are uncensored; the observed scores tell what share of the information is left.
    is_censored = [
        model.responses[each.response].observations.censoring is not None for each in model.predictors
    ]
    shares = np.where(is_censored, squares.sum(axis=0) / information.sum(axis=0).diagonal(), 1)
    weights = (model.row_weights(each.response) for each in model.predictors)
    roots = np.sqrt(np.column_stack([np.ones(model.n_rows) if each is None else each for each in weights]))
    scales = roots * np.sqrt(np.minimum(shares, 1))
    return scores * roots**2, information * scales[:, :, None] * scales[:, None, :]


def _chunk_moments(
    model: Model, draws: Draws, rows: slice, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean score, its mean square and the information, each for rows of unit weight."""
    outcomes = [outcome(model, draws, position, rows) for position in range(len(model.responses))]
    observed = [each._replace(observations=replace(each.observations, weights=None)) for each in outcomes]
    spreads = [observed[p.response].values.predicted[p.dpar].std(axis=0).mean() for p in model.predictors]
    steps = [STEP * (spread or 1.0) for spread in spreads]
    actual = _scores(model, observed, draws, steps)
    # Counting the observed row keeps a rare event, which no simulation had, from seeming impossible.
    pooled = [actual.mean(axis=0, keepdims=True)]
    for k, ys in enumerate(model.residuals.simulate(observed, draws.values, rng)):
        simulated = [
            each._replace(
                observations=replace(each.observations, y=y, censoring=None, interval_end=None),
                values=map_arrays(itemgetter(slice(k, k + 1)), each.values),
            )
            for each, y in zip(observed, ys.T, strict=True)
        ]
        pooled.append(_scores(model, simulated, select_draws(draws, slice(k, k + 1)), steps))
    scores = np.concatenate(pooled).transpose(1, 0, 2)
    return pooled[0][0], np.square(actual).mean(axis=0), scores.mT @ scores / len(pooled)


def _scores(model: Model, outcomes: Sequence[Outcome], draws: Draws, steps: Sequence[float]) -> FloatArray:
    """Draws x rows x predictors. Zero where a step leaves the support."""

    def density(response: int, dpar: str, step: float) -> FloatArray:
        own = outcomes[response].values
        moved = replace(own, predicted={**own.predicted, dpar: own.predicted[dpar] + step})
        others = (
            []
            if model.residuals.has_independent_responses
            else [*outcomes[:response], *outcomes[response + 1 :]]
        )
        return model.residuals.log_likelihood(
            [outcomes[response]._replace(values=moved), *others], draws.values
        )

    scores = []
    for each, step in zip(model.predictors, steps, strict=True):
        with np.errstate(invalid="ignore"):
            rise = density(each.response, each.dpar, step) - density(each.response, each.dpar, -step)
        scores.append(np.where(np.isfinite(rise), rise, 0) / (2 * step))
    return np.stack(scores, axis=-1)
