"""A level's fastest response is a wall for its `ndt`, and (25) bends the level's effect away from that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import Model, bound_terms
from brmspy.pilot.elimination import population_sensitivity
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.population import Population


@dataclass(frozen=True, eq=False)
class LevelWalls:
    """The family's `wall` inputs on each level's nearest row, stacked. The first is less the response."""

    block: int
    column: int
    information: FloatArray
    """By level, on the effect in that column."""
    offset: FloatArray
    fixed: FloatArray
    """Stacked inputs x population."""
    effects: tuple[tuple[IntArray, FloatArray], ...]
    """By block, the stacked inputs' levels and columns."""

    @property
    def is_soft(self) -> bool:
        return len(self.offset) > len(self.information)


def level_walls(
    model: Model, population: Population, estimate: Estimate, eta: FloatArray
) -> LevelWalls | None:
    """`model` has the pilot's rows, and `eta` its predictors on them."""
    if not _has_known_wall(model) or not (intercepts := _intercepts(model)):
        return None
    at, column = max(intercepts, key=lambda each: estimate.covariances[each[0]].diagonal()[each[1]])
    (response,), index = model.responses, model.blocks[at].index
    names = response.family.distribution.wall
    inputs = [
        response.predictors[each] if each in response.predictors else len(eta) + population.scalars[0, each]
        for each in names
    ]
    scalars = np.repeat(estimate.values[population.n_linear :, None], len(index), axis=1)
    values, offsets = np.vstack([eta, scalars])[inputs], np.vstack([estimate.design.offsets, 0 * scalars])
    wall = response.family.link(names[0]).apply(response.observations.y)
    offsets[inputs[0]] -= wall
    order = np.lexsort([wall - values[0] + np.exp(values[1:2]).sum(axis=0), index])
    rows = order[np.unique(index[order], return_index=True)[1]]
    return LevelWalls(
        at,
        column,
        np.maximum(np.bincount(index, estimate.information[:, inputs[0], inputs[0]]), 0),
        offsets[inputs][:, rows].ravel(),
        np.vstack([*population_sensitivity(population, estimate)[rows][:, inputs].swapaxes(0, 1)]),
        tuple(
            (
                np.tile(block.index[rows], len(inputs)),
                np.vstack([block.matrix[rows] * np.equal(block.predictors, k) for k in inputs]),
            )
            for block in model.blocks
        ),
    )


def _has_known_wall(model: Model) -> bool:
    """A hard wall in the wrong place would cut off part of the posterior, so every row must set one."""
    response = model.responses[0]
    names, observed = response.family.distribution.wall, response.observations
    if not names or len(model.responses) > 1 or names[0] not in response.predictors or model.has_curves:
        return False
    if not set(names) <= {*response.predictors, *response.scalars}:
        return False
    links = [response.family.link(each).name for each in names]
    return (
        (len(names) == 1 or links == ["identity", "log", "log"])
        and observed.has_only("decisions", "weights")
        and (observed.weights is None or bool(observed.weights.all()))
        and not any(bound_terms(model, response.predictors[x]) for x in names if x in response.predictors)
        and all(block.index.ndim == 1 for block in model.blocks)
    )


def _intercepts(model: Model) -> list[tuple[int, int]]:
    """The blocks and columns of the ordinary group intercepts that move the walled parameter."""
    response = model.responses[0]
    own = response.predictors[response.family.distribution.wall[0]]
    return [
        (i, k)
        for i, block in enumerate(model.blocks)
        if block.is_simple and block.dist == "gaussian" and len(np.unique(block.index)) == len(block.levels)
        for k, sd in enumerate(block.sds)
        if block.predictors[k] == own and (block.matrix[:, k] == 1).all() and not sd.prior.is_constant
    ]
