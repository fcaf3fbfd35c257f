"""Levels that a known matrix relates, as independent ones: `r = B v`, with `B B' = A`, (21).

Any such `B` is exact. The one chosen also makes the data's information on `v` diagonal, so the rest of the
pilot and of the program treat `v` as the effects of an ordinary block.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray, distinct_rows
from brmspy.model import Model
from brmspy.pilot.elimination import eliminate
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.population import Population
from brmspy.pilot.rows import NormalRows, RowDesign, level_sums
from brmspy.pilot.sweeps import no_sweep
from brmspy.solver.crossproducts import Effects
from brmspy.solver.structured import StructuredEffects

Bases = Mapping[int, FloatArray]
"""`B`, by block."""


def choose_bases(model: Model, population: Population, independent: Estimate) -> Bases:
    """From a pilot that took the levels for independent. The columns share one `B`, so they are pooled."""
    unswept = [no_sweep(block, population) for block in model.blocks]
    conditionals, _ = eliminate(model, population, independent, unswept, independent.effects)
    bases = {}
    for i, block in enumerate(model.blocks):
        if block.related:
            own = conditionals[i].information.diagonal(axis1=1, axis2=2)
            bases[i] = block.related.diagonalising(own @ independent.covariances[i].diagonal())[0]
    return bases


def with_bases(design: RowDesign, bases: Bases) -> RowDesign:
    effects = (
        StructuredEffects(each.index, each.matrix, each.n_levels, bases[i]) if i in bases else each
        for i, each in enumerate(design.effects)
    )
    return replace(design, effects=tuple(effects))


def rotated_by_levels(model: Model, normal: NormalRows) -> tuple[NormalRows, Bases] | None:
    """(22): a row for each of `v`, which no other row sees. A gradient then needs no product with `B`.

    It takes one related block of one column. Any other block must be a copy of it without the matrix, which
    rotates with it if the levels are equally well measured.
    """
    rows, *copies = normal.design.effects
    related, *others = (block.related for block in model.blocks)
    if not related or any(others) or rows.matrix.shape[1:] != (1,):
        return None
    column, count = rows.matrix[:, 0], rows.n_levels
    information, is_seen = np.bincount(rows.index, column**2, count).astype(float), column != 0
    is_even = np.ptp(information) <= 1e-12 * information.max()
    if not all(is_even and _is_copy(each, rows) for each in copies):
        return None

    basis, strengths = related.diagonalising(information)
    table = np.column_stack([normal.design.fixed[0], normal.y])
    sums, sizes = level_sums(rows.index, table * column[:, None], count), np.sqrt(strengths)
    means = sums / np.where(information > 0, information, 1)[:, None]
    within = np.linalg.qr(table - column[:, None] * means[rows.index], mode="r")
    table = np.vstack([basis.T @ sums / np.where(sizes > 0, sizes, np.inf)[:, None], within])

    def effects(values: FloatArray) -> Effects:
        return Effects(
            np.pad(np.arange(count), (0, len(within))), np.pad(values, (0, len(within)))[:, None], count
        )

    bases = {0: basis}
    for i, each in enumerate(copies, start=1):
        order = np.empty(count, dtype=np.int64)
        order[each.index[is_seen]] = rows.index[is_seen]
        bases[i] = basis[order] * np.sqrt(information[0]) / sizes
    every = (effects(sizes), *[effects(np.sqrt(information))] * len(copies))
    design = RowDesign((table[:, :-1],), (np.zeros(len(table)),), every)
    return replace(normal, design=design, y=table[:, -1], is_diagonal=True), bases


def _is_copy(other: Effects, rows: Effects) -> bool:
    if other.n_levels != rows.n_levels or not np.array_equal(other.matrix, rows.matrix):
        return False
    seen = [each.index[rows.matrix[:, 0] != 0] for each in (rows, other)]
    return distinct_rows(seen, len(seen[0])).size == len(np.unique(seen[1])) == rows.n_levels
