"""For leaving out groups where residuals are correlated: whole series, given their own effects."""

from __future__ import annotations

from typing import Any

import numpy as np

from brmspy.arrays import FloatArray, IntArray, distinct_rows
from brmspy.criteria.groupings import Grouping
from brmspy.criteria.own_effects import (
    ConditionalLikelihood,
    NormalApproximation,
    OwnEffects,
    batched_product,
    triangular_roots,
)
from brmspy.errors import BrmspyError
from brmspy.families.evaluate import bind_parameters
from brmspy.model import Draws, Model
from brmspy.model.predictors import distributional
from brmspy.model.series import LatentRows, batches_of, correlated_rows, series_of, term_of
from brmspy.model.series_densities import Series

_GAUSS_NEWTON_STEPS, _STEP = 5, 1e-4


def require_whole_series(model: Model, grouping: Grouping) -> None:
    if not (own := correlated_rows(model)) or not (term := term_of(model.design)):
        return
    series, advice = series_of(model).series, "Score row by row, with kfold(group=..., joint=False)."
    if isinstance(own, LatentRows):
        raise BrmspyError(
            f"Scoring a group jointly would need an integral over its latent residuals of {term.call}. "
            + advice
        )
    if distinct_rows([series, grouping.index], len(series)).size > len(np.unique(series)):
        raise BrmspyError(
            f"The levels of {grouping.name} cut across the rows that {term.call} correlates, so they cannot "
            f"be scored apart. {advice}"
        )


class SeriesLikelihood(ConditionalLikelihood):
    """Its rows are whole series. Each is scored given the earlier ones, so that their sum is right."""

    def __init__(self, model: Model, draws: Draws, latent: OwnEffects, response: int | None) -> None:
        super().__init__(model, draws, latent, response)
        own, rows = correlated_rows(model), series_of(model)
        assert own is not None
        self._structure = own.structure
        self._batches = batches_of(
            rows.series[latent.rows], rows.time[latent.rows], by_times=own.structure.reads_times
        )
        self._nu = draws["nu"][:, None] if "nu" in model.responses[0].scalars else None

    def by_row(self, predictors: FloatArray) -> FloatArray:
        found = np.empty(predictors.shape[:2])
        for rows, series, u in self._series(predictors):
            found[:, rows] = series.given_past(u)
        return found

    def _series(self, predictors: FloatArray) -> list[tuple[IntArray, Series, FloatArray]]:
        model, observations, values = self._model, self._observations[0], self.draws.values
        moved = self._given | dict(zip(self.latent.predictors, np.moveaxis(predictors, 2, 0), strict=True))
        own = distributional(model, 0, moved.__getitem__, values, self.latent.rows)
        p = bind_parameters(model.responses[0].family, observations, own)
        u, sigma = np.broadcast_arrays(observations.y - p["mu"], p["sigma"])
        nu = None if self._nu is None else self._nu[..., None]
        return [
            (rows, Series(self._structure, times, values, sigma[:, rows], nu), u[:, rows])
            for rows, times in self._batches
        ]

    def _innovations(self, standard: FloatArray) -> FloatArray:
        """They and their log slopes, as 2 x draws x rows."""
        found = np.empty((2, len(standard), len(self.latent.rows)))
        for rows, series, u in self._series(self.predictors(standard)):
            found[0][:, rows], found[1][:, rows] = series.innovations(u)
        return found

    def expand(self, at: FloatArray, relative_step: float) -> Any:
        """The rows have no expansions of their own."""

    def mode(self) -> tuple[FloatArray, Any]:
        return np.zeros((1, self.latent.size)), None

    def approximate(self, expansion: Any, precision: FloatArray) -> NormalApproximation:
        """By Fisher scoring, which is exact in one step where the likelihood is quadratic."""
        point, identity = np.zeros((len(self.draws), self.latent.size)), np.eye(self.latent.size)
        step, count = (1.0, 1) if self.is_quadratic else (_STEP, _GAUSS_NEWTON_STEPS)
        for _ in range(count):
            here = self._innovations(point)
            slopes, log_slopes = (
                np.stack([self._innovations(point + step * k) - here for k in identity], 2) / step
            )
            weighted = (
                slopes if self._nu is None else slopes * ((self._nu + 1) / (self._nu + here[0] ** 2))[:, None]
            )
            score = log_slopes.sum(axis=2) - batched_product(weighted, here[0]) - precision * point
            information = weighted @ slopes.mT + log_slopes @ log_slopes.mT + precision[..., None] * identity
            inverse_root, root = triangular_roots(information)
            point = point + batched_product(root, batched_product(root.mT, score))
        return NormalApproximation(point, root, inverse_root)
