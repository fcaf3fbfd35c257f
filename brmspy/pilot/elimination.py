"""Factor the pilot's normal approximation in the program's order: the population, then block by block.

Blocks are eliminated last to first. Each is left conditional on the population and on the blocks that it is
nested in, and marginal over those nested in it. Crossed blocks are nearly independent once they are swept.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import GroupBlock, Model
from brmspy.pilot.curvature import positive_definite, positive_part
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.noise import NoiseShares
from brmspy.pilot.partners import Link, find_partners
from brmspy.pilot.population import Population
from brmspy.pilot.rows import level_sums
from brmspy.pilot.spreads import level_covariances, missing_curvature
from brmspy.pilot.sweeps import Sweep, no_sweep
from brmspy.solver.crossproducts import Effects


@dataclass(frozen=True, eq=False)
class Conditional:
    """A block's likelihood as a normal curve for each level. Couplings lower the score as others rise."""

    information: FloatArray
    """Levels x columns x columns."""
    score: FloatArray
    """Levels x columns, with everything else at the pilot's values."""
    coupling: FloatArray
    """Levels x columns x population."""
    links: Mapping[int, Link]
    """By earlier block."""
    noise_shares: FloatArray
    """Columns x (all blocks' SDs, then the scalars): each one's share of `1 / information`."""


def eliminate(
    model: Model,
    population: Population,
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    kept: Sequence[FloatArray],
) -> tuple[list[Conditional], FloatArray]:
    """Each block's conditional, and the population's marginal information. `kept` are the unswept effects."""
    elimination = _Elimination(model, population, estimate)
    conditionals = [elimination.remove(i, sweeps[i], kept[i]) for i in reversed(range(len(model.blocks)))]
    return conditionals[::-1], elimination.marginal


def marginal_information(model: Model, population: Population, estimate: Estimate) -> FloatArray:
    """Of the population vector, under its priors, with the group effects integrated out."""
    unswept = [no_sweep(block, population) for block in model.blocks]
    ridge = np.r_[estimate.prior_precision, np.ones(len(population.scalar_priors))]
    for places, sd in zip(population.penalised_places, estimate.penalty_sds, strict=True):
        ridge[places] = sd**-2
    information = eliminate(model, population, estimate, unswept, estimate.effects)[1]
    return positive_definite(information + np.diag(ridge))


class _Elimination:
    """An image is what a unit move does to each row's channels, once the later blocks have responded."""

    def __init__(self, model: Model, population: Population, estimate: Estimate) -> None:
        self.blocks, self.estimate, self.weights = model.blocks, estimate, estimate.information
        self.rows = estimate.design.effects
        self.image = _population_image(population, estimate)
        self.images = [
            _block_image(*pair, self.weights.shape[1]) for pair in zip(self.blocks, self.rows, strict=True)
        ]
        self.marginal = np.tensordot(self.image, self.weights @ self.image, axes=([0, 1], [0, 1]))
        self.shares = NoiseShares(model, population, estimate)

    def remove(self, i: int, sweep: Sweep, kept: FloatArray) -> Conditional:
        covariance = self.estimate.covariances[i]
        score = self._couple(i, self.estimate.score[:, :, None])[:, :, 0]
        information = self._couple(i, self.weights @ self.images[i])
        information = positive_part((information + information.mT) / 2, np.sqrt(covariance.diagonal()))
        missing = missing_curvature(information.diagonal(axis1=1, axis2=2), score)
        information += missing[:, :, None] * np.eye(len(covariance))
        conditional = level_covariances(information, covariance)

        coupling = self._couple(i, self.weights @ self.image)
        coupling[:, :, self.shares.noise_places] = 0  # The program rescales the information itself.
        coupling = _within(_constraints(sweep, covariance), conditional, coupling)
        response = conditional @ coupling
        self.marginal -= np.tensordot(coupling, response, axes=([0, 1], [0, 1]))
        self.image -= self.images[i] @ response[self.rows[i].index]

        links = {earlier: link for earlier in range(i) if (link := self._link(i, earlier, conditional))}
        score += (information @ kept[:, :, None])[:, :, 0]
        return Conditional(information, score, coupling, links, self.shares.table[i])

    def _link(self, i: int, earlier: int, conditional: FloatArray) -> Link | None:
        if (found := find_partners(self.rows[i], self.rows[earlier])) is None:
            return None
        (partners, of_row), before = found, self.images[earlier]
        coupling = self._couple(i, self.weights @ before, of_row, len(partners))
        coupling = coupling.reshape(*partners.shape, *coupling.shape[1:])
        response = (conditional @ coupling).reshape(-1, *coupling.shape[2:])
        self.images[earlier] = before - self.images[i] @ response[of_row]
        self.shares.pass_up(i, earlier, before, self.images[earlier])
        return Link(partners, coupling)

    def _couple(
        self, i: int, weighted: FloatArray, index: IntArray | None = None, places: int = 1
    ) -> FloatArray:
        """Z' times rows x channels x anything, level by level, or by place and level."""
        block, rows = self.blocks[i], self.rows[i]
        groups = rows.index if index is None else index
        sums = [
            level_sums(groups, weighted[:, channel] * values[:, None], places * rows.n_levels)
            for channel, values in zip(block.predictors, rows.matrix.T, strict=True)
        ]
        # Lognormal effects are far from linear in their coordinates, so they stay as in the textbook.
        trust = self.estimate.trust[i] * (block.dist != "lognormal")
        return np.stack(sums, axis=1) * np.tile(trust, (places, 1))[:, :, None]


def _population_image(population: Population, estimate: Estimate) -> FloatArray:
    n_rows, n_channels = estimate.score.shape
    image = np.zeros((n_rows, n_channels, population.size))
    for channel, (span, columns) in enumerate(
        zip(population.of_predictor, estimate.design.fixed, strict=True)
    ):
        image[:, channel, span] = columns
    image[:, len(population.of_predictor) :, population.n_linear :] = np.eye(len(population.scalar_priors))
    return image


def _block_image(block: GroupBlock, rows: Effects, n_channels: int) -> FloatArray:
    return rows.matrix[:, None, :] * np.equal.outer(np.arange(n_channels), block.predictors)


def _constraints(sweep: Sweep, covariance: FloatArray) -> FloatArray:
    """Levels x columns x swept directions: the unswept effects are orthogonal to these."""
    directions, columns = np.nonzero(sweep.mask)
    return sweep.basis[:, None, directions] * np.linalg.inv(np.linalg.cholesky(covariance))[columns].T


def _within(constraints: FloatArray, conditional: FloatArray, pull: FloatArray) -> FloatArray:
    """The pull, less the part that would move the effects along a swept direction."""
    if not constraints.shape[2]:
        return pull
    moved, axes = conditional @ constraints, ([0, 1], [0, 1])
    return pull - constraints @ np.linalg.solve(
        np.tensordot(moved, constraints, axes), np.tensordot(moved, pull, axes)
    )
