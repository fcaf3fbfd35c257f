"""Some rows' log-likelihood as a function of their own group effects, and a normal approximation to it."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria.new_levels.latent import Latent
from brmspy.model import Draws, Model, outcome

_MOST_NEWTON_STEPS = 60
_MOST_HALVINGS = 30
_SETTLED = 1e-3


class Expansion(NamedTuple):
    """Each row's log-likelihood, to second order in the linear predictors: `slope x - x' curvature x / 2`."""

    slope: FloatArray
    curvature: FloatArray


class Normal(NamedTuple):
    """Of the standardised effects: `mean + root @ z`, with `root` upper triangular."""

    mean: FloatArray
    root: FloatArray

    @property
    def log_determinant(self) -> FloatArray:
        return np.log(np.diagonal(self.root, axis1=1, axis2=2)).sum(axis=1)


def times(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def solve(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0], float)


class Conditional:
    """Under each draw of everything but the effects in `latent`."""

    def __init__(self, model: Model, draws: Draws, latent: Latent, response: int | None) -> None:
        positions = range(len(model.responses)) if response is None else [response]
        self.draws, self.latent, self.factor = draws, latent, latent.factor(draws)
        self._outcomes = [outcome(model, draws, position, latent.rows) for position in positions]
        self._residuals = model.residuals
        self._targets = [
            (number, dpar, latent.predictors.index(predictor))
            for number, position in enumerate(positions)
            for dpar, predictor in model.responses[position].predictors.items()
            if predictor in latent.predictors
        ]
        self.offset = -latent.shift(latent.effects(draws))
        for number, dpar, column in self._targets:
            self.offset[:, :, column] += self._outcomes[number].values.predicted[dpar]

    @property
    def is_quadratic(self) -> bool:
        """Whether the effects move only the means of normal distributions that are observed in full."""
        return all(
            dpar == "mu"
            and (family := self._outcomes[number].family).normal_scale is not None
            and family.link("mu").name == "identity"
            and (seen := self._outcomes[number].observations).has_only(
                "weights", "se", "censoring", "interval_end"
            )
            and (seen.censoring is None or not seen.censoring.any())
            for number, dpar, _ in self._targets
        )

    def predictors(self, standard: FloatArray) -> FloatArray:
        return self.offset + self.latent.shift(times(self.factor, standard))

    def by_row(self, predictors: FloatArray) -> FloatArray:
        outcomes = list(self._outcomes)
        for number, dpar, column in self._targets:
            values = outcomes[number].values
            moved = replace(values, predicted={**values.predicted, dpar: predictors[:, :, column]})
            outcomes[number] = outcomes[number]._replace(values=moved)
        return self._residuals.log_likelihood(outcomes, self.draws.values)

    def log_likelihood(self, standard: FloatArray) -> FloatArray:
        return np.fmax(self.by_row(self.predictors(standard)).sum(axis=1), -np.inf)  # fmax drops NaN.

    @np.errstate(all="ignore")
    def expand(self, at: FloatArray, relative_step: float) -> Expansion:
        """By central differences, which serve every family and are exact for a quadratic."""
        count = at.shape[2]
        spreads = (np.abs(self.latent.design) @ np.abs(self.factor).mean(axis=0)).reshape(
            -1, count, self.latent.size
        )
        sizes = np.sqrt((spreads**2).sum(axis=2).mean(axis=0))
        # The SDs may be so small that a step of their size would be lost in rounding.
        sizes = relative_step * np.maximum(sizes, 1e-6 * np.abs(at[0]).mean(axis=0) + 1e-100)
        centre = self.by_row(at)
        if self.is_quadratic:
            # Any step is exact, and a gross outlier's likelihood would swallow a small one.
            sizes *= np.sqrt(np.abs(_finite(centre)).max(initial=1.0))
        steps = np.diag(sizes)
        above, below = (np.stack([self.by_row(at + sign * step) for step in steps], 2) for sign in (1, -1))
        bends = 2 * centre[:, :, None] - above - below
        curvature = (bends / sizes**2)[..., None] * np.eye(count)
        for i, j in combinations(range(count), 2):
            both = 2 * centre - self.by_row(at + steps[i] + steps[j]) - self.by_row(at - steps[i] - steps[j])
            cross = (both - bends[..., i] - bends[..., j]) / (2 * sizes[i] * sizes[j])
            curvature[..., i, j] = curvature[..., j, i] = cross
        gradient = (above - below) / (2 * sizes)
        if not self.is_quadratic:
            gradient, curvature = _finite(gradient), _positive_part(_finite(curvature))
        return Expansion(gradient + times(curvature, at), curvature)

    def approximate(self, expansion: Expansion, precision: FloatArray) -> Normal:
        """The effects' posterior under that likelihood and a normal prior."""
        pull = expansion.slope - times(expansion.curvature, self.offset)
        score = times(self.factor.mT, pull.reshape(len(pull), -1) @ self.latent.design)
        information = self.factor.mT @ self.latent.information(expansion.curvature) @ self.factor
        diagonal = np.arange(self.latent.size)
        information[:, diagonal, diagonal] += precision + 1e-12 * information[:, diagonal, diagonal]
        root = np.linalg.inv(np.linalg.cholesky(information)).mT
        return Normal(times(root, times(root.mT, score)), root)

    def mode(self) -> tuple[FloatArray, Expansion]:
        """Of a single draw's standardised effects, by Newton's method; and the expansion there."""
        starts = [np.zeros((1, self.latent.size)), self.own_standard()]
        point = max(
            starts, key=lambda start: self._objective(start, self.latent.precision(self.draws, start))
        )
        for _ in range(_MOST_NEWTON_STEPS):
            expansion = self.expand(self.predictors(point), 1e-3)
            precision = self.latent.precision(self.draws, point)
            step = self.approximate(expansion, precision).mean - point
            height = self._objective(point, precision)
            for _ in range(_MOST_HALVINGS):
                if (reached := self._objective(point + step, precision)) >= height:
                    break
                step /= 2
            if not reached - height > _SETTLED:
                break
            point = point + step
        return point, expansion

    def own_standard(self) -> FloatArray:
        return solve(self.factor, self.latent.effects(self.draws))

    def _objective(self, point: FloatArray, precision: FloatArray) -> float:
        return float(self.log_likelihood(point)[0] - 0.5 * (precision * point**2).sum())


def _finite(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), values, 0.0)


def _positive_part(matrices: FloatArray) -> FloatArray:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.mT
