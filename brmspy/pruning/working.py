"""Any model as a linear mixed model of working responses, for families that have no likelihood fit.

Each row's log-likelihood is replaced by a quadratic in its linear predictors. The slope is the row's score and
the curvature its Fisher information, both averaged over the posterior. Differences of the resulting deviance
are on the chi-square scale whatever the family, the links and the units.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design import aliased_columns
from brmspy.design.records import Observations
from brmspy.families import DparValues, joint_log_likelihood, joint_simulate, log_likelihood, simulate
from brmspy.likelihood import Effects, LinearProblem
from brmspy.model import Draws, GroupBlock, Model, dpar_values, select_draws
from brmspy.model.rows import take_observations
from brmspy.posterior import Posterior

DRAWS = 400
CHUNK_ROWS = 1000
STEP = 1e-3
"""Of a finite difference, in posterior SDs of the linear predictor."""
ANCHOR_WEIGHT = 1e7
"""The working residual SD is known to be 1. One row of this weight, with no effects, holds it there."""


@dataclass(frozen=True, eq=False)
class WorkingResponse:
    roots: FloatArray
    """Rows x predictors x predictors: `root.T @ root` is a row's information."""
    y: FloatArray
    """Rows x predictors, multiplied by the roots."""
    fixed: FloatArray

    def problem(self, blocks: Sequence[GroupBlock]) -> LinearProblem:
        width = self.y.shape[1]
        effects = [
            Effects(
                np.append(np.repeat(block.index, width), 0),
                _anchored(_whiten(self.roots, block.matrix, block.predictors)),
                len(block.levels),
            )
            for block in blocks
        ]
        weights = np.append(np.ones(self.y.size), ANCHOR_WEIGHT)
        return LinearProblem(_anchored(self.fixed), effects, np.append(self.y, 1.0), weights)


def working_response(posterior: Posterior) -> WorkingResponse:
    model = posterior.model
    spaced = np.linspace(0, posterior.n_draws - 1, DRAWS).astype(np.int64)
    scores, information = _moments(model, select_draws(posterior.draws, spaced))
    typical = information.mean(axis=0).diagonal()
    lower = np.linalg.cholesky(information + 1e-9 * np.diag(np.where(typical > 0, typical, 1)))
    y = lower.mT @ _group_effects(posterior)[..., None] + np.linalg.solve(lower, scores[..., None])
    fixed = _whiten(lower.mT, *_population_columns(posterior))
    aliased = [columns[-1] for columns in aliased_columns(fixed)]
    return WorkingResponse(lower.mT, y[..., 0], np.delete(fixed, aliased, axis=1))


def _moments(model: Model, draws: Draws) -> tuple[FloatArray, FloatArray]:
    rng = np.random.default_rng(0)
    chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, model.n_rows, CHUNK_ROWS))
    parts = zip(*(_chunk_moments(model, draws, rows, rng) for rows in chunks), strict=True)
    scores, squares, information = map(np.concatenate, parts)
    # Simulated responses are uncensored; the observed scores tell what share of the information is left.
    is_censored = [
        model.responses[each.response].observations.censoring is not None for each in model.predictors
    ]
    shares = np.where(is_censored, squares.sum(axis=0) / information.sum(axis=0).diagonal(), 1)
    roots = np.sqrt(np.column_stack([_weights(model, each.response) for each in model.predictors]))
    scales = roots * np.sqrt(np.minimum(shares, 1))
    return scores * roots**2, information * scales[:, :, None] * scales[:, None, :]


def _weights(model: Model, response: int) -> FloatArray:
    sharing = model.responses if model.rescor else [model.responses[response]]
    given = (each.observations.weights for each in sharing if each.observations.weights is not None)
    return next(given, np.ones(model.n_rows))


def _chunk_moments(
    model: Model, draws: Draws, rows: slice, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean score, its mean square and the information, each for rows of unit weight."""
    values = [dpar_values(model, draws, position, rows) for position in range(len(model.responses))]
    observed = [replace(take_observations(each.observations, rows), weights=None) for each in model.responses]
    actual = _scores(model, draws, observed, values)
    simulated = _scores(model, draws, _simulate(model, draws, observed, values, rng), values)
    mean = actual.mean(axis=0)
    # Counting the observed row keeps a rare event, which no simulation had, from seeming impossible.
    pooled = np.concatenate([simulated, mean[None]]).transpose(1, 0, 2)
    return mean, np.square(actual).mean(axis=0), pooled.mT @ pooled / pooled.shape[1]


def _simulate(
    model: Model,
    draws: Draws,
    observed: Sequence[Observations],
    values: Sequence[DparValues],
    rng: np.random.Generator,
) -> list[Observations]:
    families = [response.family for response in model.responses]
    if draws.rescor is None:
        ys = [simulate(*arguments, rng) for arguments in zip(families, observed, values, strict=True)]
    else:
        ys = list(np.moveaxis(joint_simulate(families, observed, values, draws.rescor, rng), -1, 0))
    return [
        replace(each, y=y, censoring=None, interval_end=None) for each, y in zip(observed, ys, strict=True)
    ]


def _scores(
    model: Model, draws: Draws, observations: Sequence[Observations], values: Sequence[DparValues]
) -> FloatArray:
    """Draws x rows x predictors. Zero where a step leaves the support."""
    families = [response.family for response in model.responses]

    def density(response: int, dpar: str, step: float) -> FloatArray:
        own = values[response]
        moved = replace(own, predicted={**own.predicted, dpar: own.predicted[dpar] + step})
        if draws.rescor is None:
            return log_likelihood(families[response], observations[response], moved)
        every = [*values[:response], moved, *values[response + 1 :]]
        return joint_log_likelihood(families, observations, every, draws.rescor)

    scores = []
    for each in model.predictors:
        step = STEP * (float(values[each.response].predicted[each.dpar].std(axis=0).mean()) or 1.0)
        with np.errstate(invalid="ignore"):
            rise = density(each.response, each.dpar, step) - density(each.response, each.dpar, -step)
        scores.append(np.where(np.isfinite(rise), rise, 0) / (2 * step))
    return np.stack(scores, axis=-1)


def _group_effects(posterior: Posterior) -> FloatArray:
    """Rows x predictors: the posterior mean of what the groups add. The rest acts as an offset."""
    model = posterior.model
    total = np.zeros((model.n_rows, len(model.predictors)))
    for block, draws in zip(model.blocks, posterior.draws.blocks, strict=True):
        parts = block.matrix * draws.effects.mean(axis=0)[block.index]
        total += parts @ np.eye(len(model.predictors))[list(block.predictors)]
    return total


def _population_columns(posterior: Posterior) -> tuple[FloatArray, list[int]]:
    """The directions that stay free, and each one's predictor. Thresholds act as an intercept."""
    model, matrices, owners = posterior.model, [], []
    for position, (predictor, draws) in enumerate(
        zip(model.predictors, posterior.draws.predictors, strict=True)
    ):
        design = predictor.design
        has_thresholds = predictor.dpar == "mu" and bool(model.responses[predictor.response].thresholds)
        monotonic = [
            np.append(0, simplex.mean(axis=0).cumsum())[term.codes] * term.multiplier
            for term, simplex in zip(design.monotonics, draws.simplexes, strict=True)
        ]
        matrices.append(
            np.column_stack([np.ones((model.n_rows, int(has_thresholds))), design.matrix, *monotonic])
        )
        owners += [position] * matrices[-1].shape[1]
    return np.hstack(matrices), owners


def _whiten(roots: FloatArray, matrix: FloatArray, predictors: Sequence[int]) -> FloatArray:
    whitened = roots[:, :, list(predictors)] * matrix[:, None, :]
    return whitened.reshape(len(roots) * roots.shape[1], matrix.shape[1])


def _anchored(matrix: FloatArray) -> FloatArray:
    return np.pad(matrix, ((0, 1), (0, 0)))
