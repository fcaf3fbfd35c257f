"""The likelihood as the pilot sees it, (3): a score and an information matrix for each row.

Their axes are the density's inputs: the linear predictors, then the families' scalars on the real line.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.evaluate import bind_parameters
from brmspy.model.model import Model
from brmspy.model.predictors import distributional
from brmspy.model.residuals import Outcome
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.population import Population, broken_stick
from brmspy.priors import Density
from brmspy.priors.density import constrain, latent_log_prior

STEP = 1e-3
"""Of a finite difference, in units of the input's scale."""
ROUNDING = 4e-15
MOST_CROSSED = 12
"""With more inputs than this, the scores' outer products stand in for second differences."""
CHUNK = 250_000
"""Densities evaluated at once."""
SIMULATIONS = 30
_LEAST_BEND = 0.3
"""A scalar that the data leave free is still taken to lie within a few units on the real line."""


@dataclass(frozen=True, eq=False)
class Point:
    eta: FloatArray
    """Predictors x rows."""
    variance: FloatArray
    """Of `eta`, from the group effects. Ignoring it makes the SDs of sparse data far too small."""
    scalars: FloatArray
    residuals: Arrays


class RowLikelihood:
    """Any family, by finite differences of its density: a new family needs nothing here."""

    def __init__(self, model: Model, population: Population) -> None:
        self.model, self.population = model, population
        self.families = [each.family.varied(lambda own: own.smoothed()) for each in model.responses]
        self.n_predictors = n = len(model.predictors)
        self.n_inputs = n + len(population.scalar_priors)
        self.scalar_places = population.scalar_places(model)
        radius = np.sqrt(max(n, 3))
        self.nodes = np.vstack([np.zeros(n), radius * np.eye(n), -radius * np.eye(n)])
        self.node_weights = np.r_[1 - n / radius**2, np.full(2 * n, 0.5 / radius**2)]

    def at(self, point: Point, moves: FloatArray) -> FloatArray:
        """Each row's expected log density after each move (moves x inputs): moves x rows."""
        n_nodes = len(self.nodes) if point.variance.any() else 1
        weights = self.node_weights if n_nodes > 1 else np.ones(1)
        at_nodes = point.eta + self.nodes[:n_nodes, :, None] * np.sqrt(point.variance)
        n_chunks = min(len(moves), 1 + len(moves) * at_nodes.size // CHUNK)
        parts = []
        for chunk in np.array_split(moves, n_chunks):
            eta = at_nodes + chunk[:, None, : self.n_predictors, None]
            scalars = point.scalars + chunk[:, None, self.n_predictors :]
            parts.append(weights @ self.log_density(eta, scalars, point.residuals))
        return np.fmax(np.concatenate(parts), -np.inf)

    def derivatives(
        self, point: Point, inputs: IntArray, scales: FloatArray, crossed: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Rows x inputs, and rows x inputs x inputs. Zero where the density is not finite."""
        return self.along(point, np.eye(self.n_inputs)[inputs], STEP * scales[inputs], crossed)

    def expected_information(self, point: Point, scales: FloatArray) -> FloatArray:
        """Fisher's, for a model of one response: the mean over responses that are drawn at the point."""
        rng, (response,) = np.random.default_rng(0), self.model.responses
        parameters, total = bind_parameters(*self.outcomes(point.eta, point.scalars)[0][1:]), np.zeros(1)
        for _ in range(SIMULATIONS):
            y = response.family.distribution.sample(rng, parameters, (self.model.n_rows,))
            drawn = replace(response.observations, y=y)
            model = replace(self.model, responses=(replace(response, observations=drawn),))
            likelihood = RowLikelihood(model, self.population)
            total = total + likelihood.derivatives(point, np.arange(self.n_inputs), scales)[1]
        return total / SIMULATIONS

    def along(
        self, point: Point, directions: FloatArray, steps: FloatArray, crossed: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """The same in some directions, each of which may move several inputs."""
        n, axes = len(steps), directions * steps[:, None]
        pairs = list(combinations(range(n), 2)) if crossed and n <= MOST_CROSSED else []
        moves = np.vstack([np.zeros(self.n_inputs), axes, -axes, *(axes[a] + axes[b] for a, b in pairs)])
        values = self.at(point, moves)
        centre, up, down = values[0], values[1 : n + 1], values[n + 1 : 2 * n + 1]
        score = ((up - down) / (2 * steps[:, None])).T
        information = np.zeros((len(centre), n, n))
        bends = 2 * centre - up - down
        bends[np.abs(bends) < ROUNDING * np.abs(centre)] = 0  # A stray predictor would magnify this noise.
        information[:, range(n), range(n)] = (bends / steps[:, None] ** 2).T
        for (a, b), both in zip(pairs, values[2 * n + 1 :], strict=True):
            bend = up[a] + up[b] - both - centre
            bend[np.abs(bend) < ROUNDING * np.abs(centre)] = 0
            information[:, a, b] = information[:, b, a] = bend / steps[a] / steps[b]
        if crossed and n > MOST_CROSSED:
            weights = self.model.row_weights(0)
            unit_score = score if weights is None else score / np.where(weights > 0, weights, 1)[:, None]
            information = score[:, :, None] * unit_score[:, None, :]
        failed = ~np.isfinite(values).all(axis=0)
        score[failed], information[failed] = 0, 0
        return score, information

    def log_density(self, eta: FloatArray, scalars: FloatArray, residuals: Arrays) -> FloatArray:
        return self.model.residuals.log_likelihood(self.outcomes(eta, scalars), residuals)

    def outcomes(self, eta: FloatArray, scalars: FloatArray) -> list[Outcome]:
        model, population, natural = self.model, self.population, np.empty(scalars.shape)
        for i, prior in enumerate(population.scalar_priors):
            natural[..., i] = constrain(scalars[..., i], prior)
        draws = {key: natural[..., place] for key, place in self.scalar_places.items()}
        draws |= {key: natural @ weights.T for key, weights in population.threshold_weights.items()}
        for key, sticks in population.sticks.items():
            draws[key] = broken_stick(natural[..., sticks])
        return [
            Outcome(
                at,
                self.families[at],
                each.observations,
                distributional(model, at, lambda k: eta[..., k, :], draws),
            )
            for at, each in enumerate(model.responses)
        ]


def positive_definite(matrix: FloatArray) -> FloatArray:
    """The matrix with its eigenvalues made positive, whatever the units of its rows."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    is_empty = sizes == 0
    sizes[is_empty] = 1
    values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes) + np.diag(is_empty))
    vectors *= sizes[:, None]
    return (vectors * np.maximum(np.abs(values), 1e-11)) @ vectors.T


def positive_part(blocks: FloatArray, scales: FloatArray) -> FloatArray:
    """Each block without its negative eigenvalues, taken with its rows in units of `1 / scales`."""
    if blocks.shape[1] == 1:
        return np.maximum(blocks, 0)
    values, vectors = np.linalg.eigh(blocks * np.outer(scales, scales))
    vectors /= scales[:, None]
    return (vectors * np.maximum(values, 0)[:, None, :]) @ vectors.mT


def latent_prior_slopes(latents: FloatArray, priors: Sequence[Density]) -> tuple[FloatArray, FloatArray]:
    """The slope of each scalar's log prior on the real line, and how sharply it bends down."""
    around = [
        latent_log_prior(x + np.array([-STEP, 0, STEP]), prior)
        for x, prior in zip(latents, priors, strict=True)
    ]
    below, here, above = np.reshape(around, (-1, 3)).T
    bend = np.nan_to_num((2 * here - below - above) / STEP**2, posinf=0)
    return np.nan_to_num((above - below) / (2 * STEP), posinf=0, neginf=0), np.maximum(bend, _LEAST_BEND)
