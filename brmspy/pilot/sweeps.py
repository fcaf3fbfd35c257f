"""Find the directions of a block's effects that population coefficients can absorb.

The mean of the effects is one; their regression on a predictor that is constant within levels is another.
The sampler moves along these without the likelihood noticing. A wrong direction costs speed, never exactness.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray, IntArray, by_member, distinct_rows, over_members
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import predictor_tag
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.population import Population
from brmspy.pilot.rows import RowDesign, level_sums
from brmspy.solver.crossproducts import Effects

TOLERANCE = 1e-7
MANY_LEVELS = 25
"""From here on, an SD is known well enough that its block need not be swept."""
UNEVEN = 2
"""The ratio of the levels' mean information to its harmonic mean, beyond which sweeping does harm."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """`G` and `A` of (15), for one block."""

    basis: FloatArray
    """Levels x directions, orthonormal."""
    counts: IntArray
    """For each column, how many of the leading directions it gives up."""
    absorption: FloatArray
    """Population x directions x columns: the coefficients that do the same as a unit effect."""

    @property
    def mask(self) -> FloatArray:
        """Directions x columns."""
        return (np.arange(self.basis.shape[1])[:, None] < self.counts).astype(float)

    def reordered(self, columns: IntArray) -> Sweep:
        return Sweep(self.basis, self.counts[columns], self.absorption[:, :, columns])


def no_sweep(block: GroupBlock, population: Population) -> Sweep:
    width = len(block.coefs)
    return Sweep(
        np.zeros((len(block.levels), 0)),
        np.zeros(width, dtype=np.int64),
        np.zeros((population.size, 0, width)),
    )


def find_sweep(
    model: Model,
    position: int,
    cells: RowDesign,
    population: Population,
    is_last: bool,
    held: Collection[int] = (),
) -> Sweep:
    """Those directions `G` of (15) for which `X A = Z G` has an exact solution, without the `held` places."""
    block, effects = model.blocks[position], _pooled(cells.effects[position])
    # The last block can follow the population exactly, however unbalanced it is.
    follows = is_last and all(_is_nested(block, other) for other in model.blocks if other.covariance)
    if block.dist == "lognormal" or block.covariance or (follows and len(block.levels) >= MANY_LEVELS):
        return no_sweep(block, population)
    absorbers = {p: _Absorber(model, p, cells, population, held) for p in set(block.predictors)}
    candidates = _level_predictors(effects, [absorber.columns for absorber in absorbers.values()])
    candidates = candidates if block.is_simple else np.ones((effects.n_levels, 1))

    def absorb(directions: FloatArray) -> tuple[FloatArray, FloatArray]:
        parts = [absorbers[p].absorb(effects, k, directions) for k, p in enumerate(block.predictors)]
        return np.stack([part[0] for part in parts], axis=2), np.stack([part[1] for part in parts], axis=1)

    # A column gives up a leading run of directions, so those that suit most columns go first.
    suits = absorb(candidates)[1].sum(axis=1)
    basis = _orthonormal(candidates[:, np.argsort(-suits, kind="stable")[: np.count_nonzero(suits)]])
    absorption, is_absorbed = absorb(basis)
    counts = np.cumprod(is_absorbed, axis=0).sum(axis=0).astype(np.int64)
    return Sweep(basis[:, : counts.max()], counts, absorption[:, : counts.max()])


def _is_nested(block: GroupBlock, parent: GroupBlock) -> bool:
    if not block.is_simple or parent.index.ndim > 1:
        return False
    return distinct_rows([block.index, parent.index], len(block.index)).size <= len(block.levels)


def _pooled(effects: Effects) -> Effects:
    """With one level a row, and the same design for an effect that all levels share."""
    return Effects(by_member(effects)[0][0], over_members(effects), effects.n_levels)


def without_harmful(
    sweeps: Sequence[Sweep], model: Model, population: Population, estimate: Estimate
) -> Sequence[Sweep]:
    """(15) takes off the plain mean, so vague levels would jolt those that are measured sharply."""
    if not sweeps:
        return sweeps
    block, rows = model.blocks[-1], _pooled(estimate.design.effects[-1])
    weights = estimate.information[:, block.predictors, block.predictors]
    information = level_sums(rows.index, weights * rows.matrix**2, rows.n_levels)
    swept = (column[column > 0] for column in information.T[sweeps[-1].counts > 0])
    if any(len(each) and each.mean() * np.mean(1 / each) > UNEVEN for each in swept):
        return [*sweeps[:-1], no_sweep(block, population)]
    return sweeps


class _Absorber:
    """The columns of one predictor whose coefficients are free to move."""

    def __init__(
        self, model: Model, predictor: int, cells: RowDesign, population: Population, held: Collection[int]
    ) -> None:
        span = population.of_predictor[predictor]
        own = population.of_key[f"b_{predictor_tag(model, predictor)}"]
        ordinary = range(
            span.start, span.start + model.has_thresholds(model.predictors[predictor]) + len(own)
        )
        self.size = population.size
        priors = population.priors
        free = [i for i in ordinary if not (priors[i].is_constant or priors[i].is_shrunk or i in held)]
        self.places = np.array(free, dtype=np.int64)
        columns = cells.fixed[predictor][:, self.places - span.start]
        self.lengths = np.linalg.norm(columns, axis=0)
        self.lengths[self.lengths == 0] = 1
        self.columns = columns / self.lengths
        self.inverse = np.linalg.pinv(self.columns.T @ self.columns, rcond=1e-12, hermitian=True)

    def absorb(self, effects: Effects, column: int, directions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """`A` of (15) for one column, by least squares, and whether it fits exactly in each direction."""
        values = effects.matrix[:, column]
        products = level_sums(effects.index, self.columns * values[:, None], effects.n_levels).T @ directions
        total = np.bincount(effects.index, values**2, effects.n_levels) @ directions**2
        solution = self.inverse @ products
        is_exact = total - (solution * products).sum(axis=0) <= TOLERANCE * total
        coefficients = np.zeros((self.size, directions.shape[1]))
        coefficients[self.places] = solution / self.lengths[:, None]
        return coefficients, is_exact.astype(float)


def _level_predictors(effects: Effects, matrices: list[FloatArray]) -> FloatArray:
    """Candidates for `G` in (15): the constant, and each column that is constant within levels."""
    columns = np.column_stack([np.ones(len(effects.index)), *matrices])
    by_level = np.zeros((effects.n_levels, columns.shape[1]))
    by_level[effects.index] = columns
    return by_level[:, (by_level[effects.index] == columns).all(axis=0)]


def _orthonormal(columns: FloatArray) -> FloatArray:
    """Gram-Schmidt in order, skipping dependent columns. One direction is always left to the levels."""
    basis = columns[:, :0]
    for column in columns.T:
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        if rest @ rest > TOLERANCE * (column @ column) and basis.shape[1] < len(columns) - 1:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return basis
