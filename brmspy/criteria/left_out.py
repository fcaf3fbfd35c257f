"""The posterior that lacks one row or group, as weighted draws, with the score that they give it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria.psis import heavy_tail_factor, weighted_log_mean
from brmspy.model import BlockDraws, Draws, GroupBlock, Model

PSIS, INTEGRATION, MATCHING, REFIT = METHODS = ("psis", "integration", "moment matching", "refit")


@dataclass(frozen=True, eq=False)
class LeftOut:
    method: str
    elpd: float
    variance: float
    """The Monte Carlo variance of `elpd`."""
    pareto_k: float
    draws: Draws
    """From `with_own_levels`."""
    log_weights: FloatArray
    problems: tuple[str, ...] = ()
    """A refit's sampler's."""

    @classmethod
    def weighted(
        cls,
        method: str,
        draws: Draws,
        log_likelihood: FloatArray,
        smoothed: tuple[FloatArray, FloatArray],
        efficiency: FloatArray,
    ) -> LeftOut:
        """`smoothed` holds one series of log weights, and its Pareto k."""
        log_weights, (pareto_k,) = smoothed
        (elpd,), (variance,) = weighted_log_mean(log_likelihood[None], log_weights, efficiency)
        return cls(method, elpd, variance * heavy_tail_factor(pareto_k), pareto_k, draws, log_weights[0])


def with_own_levels(model: Model, draws: Draws, row: int) -> Draws:
    """With the effects of only that row's levels in each block: all that predicting the row needs."""
    return draws.replacing(
        {
            BlockDraws.keys(position).effects: draws.blocks[position].effects[:, np.ravel(block.index[row])]
            for position, block in enumerate(model.blocks)
        }
    )


def with_one_level(model: Model) -> Model:
    """The model in which any row can be predicted from its draws `with_own_levels`."""

    def narrowed(block: GroupBlock) -> GroupBlock:
        members = np.arange(block.index[0].size)
        index = np.broadcast_to(members, block.index.shape)
        return replace(block, levels=("",) * len(members), index=index)

    return replace(model, blocks=tuple(map(narrowed, model.blocks)))
