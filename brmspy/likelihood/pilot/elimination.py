"""Factor the pilot's normal approximation in the order in which the program draws: population, then block by block.

Blocks are eliminated last to first. Each is left conditional on the population and on the blocks it is nested in,
and marginal over those nested in it. The coupling of crossed blocks is small once their means are swept out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.likelihood.crossproducts import Effects
from brmspy.likelihood.pilot.bounds import constrain
from brmspy.likelihood.pilot.curvature import positive_part
from brmspy.likelihood.pilot.estimate import Estimate
from brmspy.likelihood.pilot.population import Population
from brmspy.likelihood.pilot.rows import level_sums
from brmspy.likelihood.pilot.spreads import level_covariances
from brmspy.likelihood.pilot.sweeps import Sweep
from brmspy.model.records import GroupBlock, Model

STEEPEST = 3.0
"""How many of its own SDs a level's likelihood may peak from the pilot."""


@dataclass(frozen=True, eq=False)
class Conditional:
    """A block's likelihood as a normal curve for each level. Couplings lower the score as others rise."""

    information: FloatArray
    """Levels x columns x columns."""
    score: FloatArray
    """Levels x columns, with everything else at the pilot's values."""
    coupling: FloatArray
    """Levels x columns x population."""
    links: Mapping[int, tuple[IntArray, FloatArray]]
    """By parent block: each level's parent, and levels x columns x the parent's columns."""
    noise_shares: FloatArray
    """Columns x (all blocks' SDs, then the scalars): which SD accounts for what share of `1 / information`."""


def parent_levels(child: GroupBlock, parent: GroupBlock) -> IntArray | None:
    """Each level's parent, if the one factor is nested in the other."""
    parents = np.zeros(len(child.levels), dtype=np.int64)
    parents[child.index] = parent.index
    return parents if np.array_equal(parents[child.index], parent.index) else None


def eliminate(
    model: Model,
    population: Population,
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    kept: Sequence[FloatArray],
) -> tuple[list[Conditional], FloatArray]:
    """Each block's conditional, and the population's marginal information. `kept` is each block's unswept part."""
    design, weights = estimate.design, estimate.information
    # An image is what a unit move does to each row's channels, once the later blocks have responded.
    image = _population_image(population, estimate)
    marginal = np.tensordot(image, weights @ image, axes=([0, 1], [0, 1]))
    own_images = [
        _block_image(b, rows, weights.shape[1]) for b, rows in zip(model.blocks, design.effects, strict=True)
    ]
    shares = _NoiseShares(model, population, estimate)
    conditionals = []
    for i in reversed(range(len(model.blocks))):
        block, rows, covariance = model.blocks[i], design.effects[i], estimate.covariances[i]
        trust = estimate.trust[i] * (block.dist != "lognormal")
        information = _couple(block, rows, trust, weights @ own_images[i])
        information = positive_part((information + information.mT) / 2, np.sqrt(covariance.diagonal()))
        score = _couple(block, rows, trust, estimate.score[:, :, None])
        # A mixture can be steep where it is not curved; as a normal curve, that would peak absurdly far away.
        shortfall = (score[:, :, 0] / STEEPEST) ** 2 - information.diagonal(axis1=1, axis2=2)
        information += np.maximum(shortfall, 0)[:, :, None] * np.eye(len(covariance))
        conditional = level_covariances(information, covariance)
        constraints = _constraints(sweeps[i], covariance)

        score += information @ kept[i][:, :, None]
        coupling = _couple(block, rows, trust, weights @ image)
        coupling[:, :, shares.noise_places] = 0  # The program rescales the information itself.
        coupling = _within(constraints, conditional, coupling)
        response = conditional @ coupling
        marginal -= np.tensordot(coupling, response, axes=([0, 1], [0, 1]))
        _subtract_response(image, own_images[i], response, rows.index)

        links = {}
        for parent in range(i):
            if (parents := parent_levels(block, model.blocks[parent])) is not None:
                links[parent] = parents, _couple(block, rows, trust, weights @ own_images[parent])
                before = own_images[parent].copy()
                _subtract_response(
                    own_images[parent], own_images[i], conditional @ links[parent][1], rows.index
                )
                shares.pass_up(i, parent, before, own_images[parent])
        conditionals.append(Conditional(information, score[:, :, 0], coupling, links, shares.table[i]))
    return conditionals[::-1], marginal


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


def _couple(block: GroupBlock, rows: Effects, trust: FloatArray, weighted: FloatArray) -> FloatArray:
    """Z' times rows x channels x anything, level by level."""
    sums = [
        level_sums(rows.index, weighted[:, channel] * values[:, None], rows.n_levels)
        for channel, values in zip(block.predictors, rows.matrix.T, strict=True)
    ]
    return np.stack(sums, axis=1) * trust[:, :, None]


def _subtract_response(image: FloatArray, mover: FloatArray, response: FloatArray, index: IntArray) -> None:
    image -= mover @ response[index]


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


class _NoiseShares:
    """A level is measured through the residual SD, and through the SDs of the blocks nested in it."""

    def __init__(self, model: Model, population: Population, estimate: Estimate) -> None:
        self.blocks, self.weights = model.blocks, estimate.information
        self.starts = np.cumsum([0, *(len(block.coefs) for block in model.blocks)])
        n_sizes = self.starts[-1] + len(population.scalar_priors)
        noises = {
            response.predictors["mu"]: population.scalars[position, response.family.noise]
            for position, response in enumerate(model.responses)
            if response.family.noise in response.scalars and response.observations.se is None
        }
        self.noise_places = [population.n_linear + place for place in noises.values()]
        self.table = [np.zeros((len(block.coefs), n_sizes)) for block in model.blocks]
        for block, shares in zip(model.blocks, self.table, strict=True):
            for column, predictor in enumerate(block.predictors):
                if predictor in noises:
                    shares[column, self.starts[-1] + noises[predictor]] = 1

    def pass_up(self, child: int, parent: int, before: FloatArray, after: FloatArray) -> None:
        old, new = (np.einsum("nck,nck->k", before, self.weights @ image) for image in (before, after))
        remains = np.clip(np.divide(new, old, out=np.ones(len(old)), where=old > 0), 0, 1)
        self.table[parent] *= remains[:, None]
        names = list(zip(self.blocks[child].predictors, self.blocks[child].coefs, strict=True))
        for column, name in enumerate(
            zip(self.blocks[parent].predictors, self.blocks[parent].coefs, strict=True)
        ):
            if name in names or len(names) == 1:
                source = names.index(name) if name in names else 0
                self.table[parent][column, self.starts[child] + source] = 1 - remains[column]


def noise_sizes(population: Population, estimate: Estimate) -> FloatArray:
    """The pilot's values of what `Conditional.noise_shares` refers to."""
    scalars = map(constrain, estimate.values[population.n_linear :], population.scalar_priors)
    return np.concatenate(
        [*(np.sqrt(covariance.diagonal()) for covariance in estimate.covariances), list(scalars)]
    )
