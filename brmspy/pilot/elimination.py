"""Factor the pilot's normal approximation in the program's order: the population, then block by block.

Blocks are eliminated last to first, by (9). Each is left conditional on the population and on the blocks that
it is nested in, and marginal over those nested in it. Crossed blocks are nearly independent once swept.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from brmspy.arrays import FloatArray, IntArray, by_member, distinct_rows
from brmspy.model.model import GroupBlock, Model
from brmspy.pilot.covariances import level_covariances, missing_curvature
from brmspy.pilot.curvature import positive_definite, positive_part
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.fields import Field
from brmspy.pilot.population import Population
from brmspy.pilot.rows import level_sums
from brmspy.pilot.scaled import with_precisions
from brmspy.pilot.sweeps import Sweep, no_sweep
from brmspy.priors.density import constrain
from brmspy.solver.crossproducts import Effects
from brmspy.solver.structured import StructuredEffects, conjugate_gradients, gathered, spread

MOST_PARENTS = 4
LEAST_LEVELS_A_PARENT = 5
"""With fewer, the factors are crossed, and sweeping their means is enough."""


@dataclass(frozen=True, eq=False)
class Parents:
    """The earlier block's levels in which a block's are nested, or nearly so, and their `K` in (12)."""

    levels: IntArray
    """Places x levels: the earlier factor's levels that each level meets."""
    coupling: FloatArray
    """Places x levels x columns x the earlier factor's columns; zero in a place that is not filled."""


def _find_parents(rows: Effects, earlier: Effects) -> tuple[IntArray, IntArray] | None:
    """The parents of (12), and each row's position among them once flattened; None if there are many."""
    if isinstance(rows, StructuredEffects) or earlier.index.ndim > 1:
        return None
    pairs = distinct_rows([rows.index, earlier.index], len(rows.index))
    levels = rows.index[pairs.first]
    counts = np.bincount(levels, minlength=rows.n_levels)
    if counts.max() > max(1, min(MOST_PARENTS, earlier.n_levels // LEAST_LEVELS_A_PARENT)):
        return None
    places = np.empty(pairs.size, dtype=np.int64)
    places[np.argsort(levels, kind="stable")] = np.arange(pairs.size) - np.repeat(
        counts.cumsum() - counts, counts
    )
    parents = np.zeros((counts.max(), rows.n_levels), dtype=np.int64)
    parents[places, levels] = earlier.index[pairs.first]
    return parents, (places * rows.n_levels + levels)[pairs.of_row]


@dataclass(frozen=True, eq=False)
class Conditional:
    """A block's likelihood as a normal curve for each level, (3), with the couplings of (12)."""

    information: FloatArray
    """Levels x columns x columns."""
    score: FloatArray
    """Levels x columns, with everything else at the pilot's values."""
    coupling: FloatArray
    """Levels x columns x population."""
    parents: Mapping[int, Parents]
    """By earlier block."""
    noise_shares: FloatArray
    """Columns x (all blocks' SDs, then the scalars): each one's share of `1 / information`."""


def eliminate(
    model: Model,
    population: Population,
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    unswept: Sequence[FloatArray],
) -> tuple[list[Conditional], FloatArray]:
    """Each block's conditional, and the likelihood's part of `Q` in (9)."""
    elimination = _Elimination(model, population, estimate)
    conditionals = [elimination.remove(i, sweeps[i], unswept[i]) for i in reversed(range(len(model.blocks)))]
    return conditionals[::-1], elimination.marginal


def marginal_information(model: Model, population: Population, estimate: Estimate) -> FloatArray:
    """`Q` of (9), under the priors and with nothing swept."""
    sweeps = [no_sweep(block, population) for block in model.blocks]
    ridge = np.r_[estimate.prior_precision, np.ones(len(population.scalar_priors))]
    for places, sd in zip(population.penalised_places, estimate.penalty_sds, strict=True):
        ridge[places] = sd**-2
    information = eliminate(model, population, estimate, sweeps, estimate.effects)[1]
    return positive_definite(
        with_precisions(information + np.diag(ridge), population, estimate.hyperparameters)
    )


class _Elimination:
    """A sensitivity is what a unit move does to each row's inputs, once the later blocks have responded."""

    def __init__(self, model: Model, population: Population, estimate: Estimate) -> None:
        self.blocks, self.estimate, self.weights = model.blocks, estimate, estimate.information
        self.rows = estimate.design.effects
        self.sensitivity = population_sensitivity(population, estimate)
        self.block_sensitivities = [
            _block_sensitivity(*pair, self.weights.shape[1])
            for pair in zip(self.blocks, self.rows, strict=True)
        ]
        self.marginal = np.tensordot(self.sensitivity, self.weights @ self.sensitivity, axes=([0, 1], [0, 1]))
        self.shares = _NoiseShares(model, population, estimate)
        for field in estimate.fields:
            information, coupling = field_coupling(model, population, estimate, field)
            response = field.posterior(information).response(coupling)
            self.marginal -= coupling.T @ response
            self.sensitivity[:, field.predictor] -= response[field.area]

    def remove(self, i: int, sweep: Sweep, unswept: FloatArray) -> Conditional:
        """`H` and `g` of (3) and `K` for block `i`, whose term then leaves `Q` as in (9)."""
        covariance = self.estimate.covariances[i]
        score = self._couple(i, self.estimate.score[:, :, None])[:, :, 0]
        pairs = zip(by_member(self.rows[i]), self.block_sensitivities[i], strict=True)
        information = reduce(
            add, (self._level_sums(i, self.weights @ each, *member) for member, each in pairs)
        )
        information = gathered(self.rows[i], information, squared=True)
        information = positive_part((information + information.mT) / 2, np.sqrt(covariance.diagonal()))
        missing = missing_curvature(information.diagonal(axis1=1, axis2=2), score)
        information += missing[:, :, None] * np.eye(len(covariance))
        conditional = level_covariances(information, covariance)

        coupling = self._couple(i, self.weights @ self.sensitivity)
        coupling[:, :, self.shares.noise_places] = 0  # The program rescales the information itself.
        constraints = _constraints(sweep, covariance)
        coupling = _within(constraints, conditional, coupling)
        is_exact = not isinstance(self.rows[i], StructuredEffects)
        response = (
            conditional @ coupling
            if is_exact
            else self._response(i, coupling, conditional, constraints, missing)
        )
        self.marginal -= np.tensordot(coupling, response, axes=([0, 1], [0, 1]))
        self.sensitivity -= self._moves(i, response)
        if not is_exact:  # The `K` with which the program's diagonal `H` gives that response.
            coupling = (information + np.linalg.inv(covariance)) @ response

        parents = {earlier: own for earlier in range(i) if (own := self._parents(i, earlier, conditional))}
        score += (information @ unswept[:, :, None])[:, :, 0]
        return Conditional(information, score, coupling, parents, self.shares.table[i])

    def _moves(self, i: int, effects: FloatArray) -> FloatArray:
        """What a block's levels x columns x anything do to the rows' inputs."""
        by_level = spread(self.rows[i], effects)
        own = zip(by_member(self.rows[i]), self.block_sensitivities[i], strict=True)
        return reduce(add, (each @ by_level[index] for (index, _), each in own))

    def _response(
        self,
        i: int,
        coupling: FloatArray,
        conditional: FloatArray,
        constraints: FloatArray,
        missing: FloatArray,
    ) -> FloatArray:
        """`(Z'WZ + Σ^-1)^-1 K` in full. `Q` is a small difference, which the diagonal alone would ruin."""
        prior = np.linalg.inv(self.estimate.covariances[i]) + missing[:, :, None] * np.eye(missing.shape[1])

        def apply(effects: FloatArray) -> FloatArray:
            pull = self._couple(i, self.weights @ self._moves(i, effects)) + prior @ effects
            return _within(constraints, conditional, pull)

        return conjugate_gradients(apply, lambda pull: conditional @ pull, coupling)

    def _parents(self, i: int, earlier: int, conditional: FloatArray) -> Parents | None:
        """`K` of (12) for an earlier block, whose effects are from now on marginal over block `i`'s."""
        if (found := _find_parents(self.rows[i], self.rows[earlier])) is None:
            return None
        (parents, of_row), (before,), (own,) = found, *(self.block_sensitivities[k] for k in (earlier, i))
        coupling = self._level_sums(i, self.weights @ before, of_row, self.rows[i].matrix, len(parents))
        coupling = coupling.reshape(*parents.shape, *coupling.shape[1:])
        response = (conditional @ coupling).reshape(-1, *coupling.shape[2:])
        self.block_sensitivities[earlier] = [after := before - own @ response[of_row]]
        self.shares.pass_up(i, earlier, before, after)
        return Parents(parents, coupling)

    def _couple(self, i: int, weighted: FloatArray) -> FloatArray:
        """The sums of (3) and (9): Z' times rows x inputs x anything."""
        sums = (self._level_sums(i, weighted, *member) for member in by_member(self.rows[i]))
        return gathered(self.rows[i], reduce(add, sums))

    def _level_sums(
        self, i: int, weighted: FloatArray, groups: IntArray, matrix: FloatArray, places: int = 1
    ) -> FloatArray:
        """One member's part of those, by level, or by place and level."""
        block, rows = self.blocks[i], self.rows[i]
        sums = [
            level_sums(groups, weighted[:, predictor] * values[:, None], places * rows.n_levels)
            for predictor, values in zip(block.predictors, matrix.T, strict=True)
        ]
        # Lognormal effects are far from linear in their coordinates, so they stay as in the textbook.
        level_weights = self.estimate.level_weights[i] * (block.dist != "lognormal")
        return np.stack(sums, axis=1) * np.tile(level_weights, (places, 1))[:, :, None]


def field_coupling(
    model: Model, population: Population, estimate: Estimate, field: Field
) -> tuple[FloatArray, FloatArray]:
    """`H` and `K` of a field's areas."""
    weights, size = estimate.information[:, field.predictor], field.declared.size
    products = np.einsum("ni,nip->np", weights, population_sensitivity(population, estimate))
    products[:, [population.n_linear + place for place in population.noise_places(model).values()]] = 0
    return np.bincount(field.area, weights[:, field.predictor].clip(0), size).astype(float), level_sums(
        field.area, products, size
    )


def population_sensitivity(population: Population, estimate: Estimate) -> FloatArray:
    """`X` of (9), with a one for each scalar: rows x inputs x population."""
    n_rows, n_inputs = estimate.score.shape
    sensitivity = np.zeros((n_rows, n_inputs, population.size))
    for predictor, (span, columns) in enumerate(
        zip(population.of_predictor, estimate.design.fixed, strict=True)
    ):
        sensitivity[:, predictor, span] = columns
    inputs = np.arange(len(population.of_predictor), n_inputs)
    scalars = np.arange(len(inputs)) if estimate.own_scalars is None else estimate.own_scalars
    sensitivity[np.arange(n_rows)[:, None], inputs, population.n_linear + scalars] = 1
    return sensitivity


def _block_sensitivity(block: GroupBlock, rows: Effects, n_inputs: int) -> list[FloatArray]:
    """`Z` of (3): for each member, rows x inputs x columns."""
    is_own = np.equal.outer(np.arange(n_inputs), block.predictors)
    return [matrix[:, None, :] * is_own for _, matrix in by_member(rows)]


def _constraints(sweep: Sweep, covariance: FloatArray) -> FloatArray:
    """`G` of (15) on the scale of `b`, as levels x columns x swept directions."""
    directions, columns = np.nonzero(sweep.mask)
    return sweep.basis[:, None, directions] * np.linalg.inv(np.linalg.cholesky(covariance))[columns].T


def _within(constraints: FloatArray, conditional: FloatArray, coupling: FloatArray) -> FloatArray:
    """`K`, less the part that would move the effects along a swept direction, which `P` in (15) forbids."""
    if not constraints.shape[2]:
        return coupling
    moved, axes = conditional @ constraints, ([0, 1], [0, 1])
    return coupling - constraints @ np.linalg.solve(
        np.tensordot(moved, constraints, axes), np.tensordot(moved, coupling, axes)
    )


class _NoiseShares:
    """The terms of (13) at the pilot: a level is measured through sigma, and through its nested blocks."""

    def __init__(self, model: Model, population: Population, estimate: Estimate) -> None:
        self.blocks, self.weights = model.blocks, estimate.information
        self.starts = np.cumsum([0, *(len(block.coefs) for block in model.blocks)])
        n_sizes = self.starts[-1] + len(population.scalar_priors)
        noises = population.noise_places(model)
        self.noise_places = [population.n_linear + place for place in noises.values()]
        self.table = [np.zeros((len(block.coefs), n_sizes)) for block in model.blocks]
        for block, shares in zip(model.blocks, self.table, strict=True):
            for column, predictor in enumerate(block.predictors):
                if predictor in noises:
                    shares[column, self.starts[-1] + noises[predictor]] = 1

    def pass_up(self, child: int, parent: int, before: FloatArray, after: FloatArray) -> None:
        """The share of information that a parent loses by (9) is put down to the child's SD in (13)."""
        old, new = (
            np.einsum("nck,nck->k", before, self.weights @ sensitivity) for sensitivity in (before, after)
        )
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
    """The pilot's values of the SDs and scalars in (13)."""
    scalars = map(constrain, estimate.values[population.n_linear :], population.scalar_priors)
    return np.concatenate(
        [*(np.sqrt(covariance.diagonal()) for covariance in estimate.covariances), list(scalars)]
    )
