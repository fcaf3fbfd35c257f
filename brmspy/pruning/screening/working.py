"""Any model as a linear mixed model of working responses, for families that have no likelihood fit.

Each row's log-likelihood is replaced by a quadratic in its linear predictors. Its slope is the row's score
and its curvature the Fisher information, both averaged over the posterior. Differences of the resulting
deviance are on the chi-square scale whatever the family, the links and the units.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design import aliased_columns
from brmspy.likelihood.fits import LinearProblem
from brmspy.model import GroupBlock, bound_terms, select_draws
from brmspy.parameters.declarations import Scalars
from brmspy.posterior import Posterior
from brmspy.pruning.screening.information import scores_and_information
from brmspy.solver.crossproducts import Effects

DRAWS = 400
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
    scores, information = scores_and_information(model, select_draws(posterior.draws, spaced))
    typical = information.mean(axis=0).diagonal()
    lower = np.linalg.cholesky(information + 1e-9 * np.diag(np.where(typical > 0, typical, 1)))
    y = lower.mT @ _group_effects(posterior)[..., None] + np.linalg.solve(lower, scores[..., None])
    fixed = _whiten(lower.mT, *_population_columns(posterior))
    aliased = [columns[-1] for columns in aliased_columns(fixed)]
    return WorkingResponse(lower.mT, y[..., 0], np.delete(fixed, aliased, axis=1))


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
    for position, predictor in enumerate(model.predictors):
        has_thresholds = predictor.dpar == "mu" and bool(model.responses[predictor.response].thresholds)
        columns = [np.ones((model.n_rows, int(has_thresholds))), predictor.design.matrix]
        for term in bound_terms(model, position):
            if isinstance(term.linear, Scalars):
                columns.append(
                    term.columns({d.key: posterior.draws[d.key].mean(axis=0) for d in term.declared.values()})
                )
        matrices.append(np.hstack(columns))
        owners += [position] * matrices[-1].shape[1]
    return np.hstack(matrices), owners


def _whiten(roots: FloatArray, matrix: FloatArray, predictors: Sequence[int]) -> FloatArray:
    whitened = roots[:, :, list(predictors)] * matrix[:, None, :]
    return whitened.reshape(len(roots) * roots.shape[1], matrix.shape[1])


def _anchored(matrix: FloatArray) -> FloatArray:
    return np.pad(matrix, ((0, 1), (0, 0)))
