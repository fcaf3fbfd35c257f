"""Where the pilots of a non-linear model start: at the peaks that draws from the priors climb to.

Many starts climb at once, on some of the rows and without the group effects, so the search costs little.
"""

from __future__ import annotations

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model import take_rows
from brmspy.model.curves import prior_starts
from brmspy.pilot.curvature import STEP, RowLikelihood
from brmspy.pilot.curves import direct_predictors, direct_units, formula_slopes, linear_predictors
from brmspy.pilot.estimate import STEP_LENGTHS
from brmspy.pilot.problem import Problem
from brmspy.pilot.rows import row_design

DRAWN, BEST, OTHERS = 256, 10, 10
"""Of the draws, the likeliest climb, and so do some others: a narrow peak may have a poor neighbourhood."""
MOST_ROWS, MOST_ROUNDS, MOST_PEAKS = 1000, 60, 4
SETTLED = 0.003
MARGIN = 25.0
"""How far a peak's log density may be below the highest. Without the group effects it is only a guide."""
APART = 3.0
"""Posterior SDs between two peaks."""
SCALAR_PRECISION, LONGEST_SCALAR_STEP = 0.1, 1.5
"""On the real line, a weak pull of the family's scalars to their first guess; and a limit to their steps."""


def curve_starts(problem: Problem) -> list[FloatArray]:
    """Population vectors, the highest peak first."""
    rng, population = np.random.default_rng(0), problem.population
    climb, values = _Climb(problem, rng), np.tile(problem.guess, (DRAWN, 1))
    for key, drawn in prior_starts(problem.model, rng, DRAWN - 1).items():
        values[1:, population.of_key[key]] = drawn
    heights = climb.height(values)
    finite = np.flatnonzero(np.isfinite(heights))
    chosen = np.union1d(finite[:OTHERS], finite[np.argsort(-heights[finite])[:BEST]])
    values, heights, curvatures = climb.run(values[chosen], heights[chosen])
    peaks: list[int] = []
    for i in np.argsort(-heights):
        gaps = [(gap := values[i] - values[k]) @ curvatures[k] @ gap for k in peaks]
        if heights[i] > heights.max() - MARGIN and min(gaps, default=np.inf) > APART**2:
            peaks.append(i)
    return list(values[peaks[:MOST_PEAKS]]) or [problem.guess]


class _Climb:
    """Gauss-Newton steps on the log-likelihood, normal priors, and the log of the distance to each bound."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        model, population = problem.original, problem.population
        if model.n_rows > MOST_ROWS and model.residuals.has_independent_rows:
            model = take_rows(model, rng.choice(model.n_rows, MOST_ROWS, replace=False))
        self.model, self.population, self.design = model, population, row_design(model)
        self.likelihood, self.scales = RowLikelihood(model, population), problem.scales
        self.residuals = {
            each.key: each.typical()
            for each in model.residuals.declare([r.name for r in model.responses], ())
        }
        self.mean, self.precision = problem.guess.copy(), np.full(population.size, SCALAR_PRECISION)
        self.lower, self.upper = np.full((2, population.size), [[-np.inf], [np.inf]])
        self.is_free = np.array([not prior.is_constant for prior in population.priors])
        for places in (*population.penalised_places, *population.scaled_places):
            self.is_free[places] = False
        for i in np.flatnonzero(self.is_free[: population.n_linear]):
            prior = population.priors[i]
            self.mean[i], self.precision[i] = prior.normal_approximation()
            self.lower[i], self.upper[i] = prior.lower, prior.upper

    def _rows(self, eta: FloatArray, scalars: FloatArray) -> FloatArray:
        return self.likelihood.log_density(eta, scalars, self.residuals)

    def height(self, values: FloatArray) -> FloatArray:
        eta = linear_predictors(self.population, self.design, values)
        gaps = np.stack([values - self.lower, self.upper - values])
        total = self._rows(eta, values[..., self.population.n_linear :]).sum(axis=-1)
        total += np.log(np.where(np.isinf(gaps), 1, gaps)).sum(axis=(0, -1))
        return np.fmax(total - (values - self.mean) ** 2 @ self.precision / 2, -np.inf)

    def run(self, values: FloatArray, heights: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        curvatures = np.zeros((*values.shape, values.shape[1]))
        active, free = np.arange(len(values)), np.flatnonzero(self.is_free)
        for _ in range(MOST_ROUNDS):
            if not len(active):
                break
            here = values[active]
            slope, curvatures[active] = self._derivatives(here)
            step = np.zeros(here.shape)
            step[:, free] = _solve(curvatures[np.ix_(active, free, free)], slope[:, free])
            scalars = step[:, self.population.n_linear :]
            np.clip(scalars, -LONGEST_SCALAR_STEP, LONGEST_SCALAR_STEP, out=scalars)
            steps = np.multiply.outer(STEP_LENGTHS, step)
            tried = here + np.clip(steps, 0.9 * (self.lower - here), 0.9 * (self.upper - here))
            reached = self.height(tried)
            gains = reached.max(axis=0) - heights[active]
            rises = np.flatnonzero(gains > 0)
            values[active[rises]] = tried[reached.argmax(axis=0)[rises], rises]
            heights[active[rises]] += gains[rises]
            active = active[gains > SETTLED]
        return values, heights, curvatures

    def _derivatives(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Starts x population, and starts x population x population."""
        population, n_predictors = self.population, len(self.model.predictors)
        eta, direct = linear_predictors(population, self.design, values), direct_predictors(self.model)
        inputs = np.r_[direct, n_predictors : self.likelihood.n_inputs]
        steps = STEP * direct_units(self.model, self.scales)[inputs]
        axes = np.eye(self.likelihood.n_inputs)[inputs] * steps[:, None]
        moves = np.vstack([0 * axes[0], axes, -axes])[:, None]
        rows = self._rows(
            eta + moves[..., :n_predictors, None],
            values[:, population.n_linear :] + moves[..., n_predictors:],
        )
        up, down, steps = rows[1 : len(inputs) + 1], rows[len(inputs) + 1 :], steps[:, None, None]
        scores = np.nan_to_num((up - down) / (2 * steps), posinf=0, neginf=0)
        weights = np.nan_to_num((2 * rows[0] - up - down) / steps**2, posinf=0, neginf=0)
        weights = np.where(weights > 0, weights, scores**2)

        below, above = 1 / (values - self.lower), 1 / (self.upper - values)
        slope = below - above - self.precision * (values - self.mean)
        bends = below**2 + above**2 + self.precision
        linear, scalars = slice(population.n_linear), slice(population.n_linear, None)
        slope[:, scalars] += scores[len(direct) :].sum(axis=2).T
        bends[:, scalars] += weights[len(direct) :].sum(axis=2).T
        curvature = bends[:, :, None] * np.eye(population.size)
        slopes = formula_slopes(self.model, eta, self.scales)
        for place in range(len(direct)):
            parts = [slopes[:, place, p, :, None] * columns for p, columns in enumerate(self.design.fixed)]
            columns = np.concatenate(parts, axis=2)
            slope[:, linear] += np.einsum("sn,snk->sk", scores[place], columns)
            curvature[:, linear, linear] += columns.mT @ (weights[place, :, :, None] * columns)
        return slope, curvature


def _solve(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Whatever the units, and though a matrix be singular or overflow."""
    sizes = np.sqrt(matrices.diagonal(axis1=1, axis2=2)) + 1e-150
    scaled = np.nan_to_num(matrices / sizes[:, :, None] / sizes[:, None], posinf=0, neginf=0)
    return (
        np.linalg.solve(scaled + 1e-9 * np.eye(sizes.shape[1]), (vectors / sizes)[..., None])[..., 0] / sizes
    )
