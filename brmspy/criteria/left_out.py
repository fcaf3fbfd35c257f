"""The posterior that lacks one row or group, as weighted draws, with the score that they give it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria.psis import heavy_tail_factor, weighted_log_mean
from brmspy.model import BlockDraws, Draws, GroupBlock, Model
from brmspy.model.names import markov_fields

PSIS, INTEGRATION, PROCESS = "psis", "integration", "process"
MATCHING, REFIT = "moment matching", "refit"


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
    """With the effects of only that row's levels and areas: all that predicting the row needs."""
    of_areas = {
        part.key: draws[part.key][:, areas[[row]]]
        for _, field, areas in markov_fields(model)
        for part in filter(None, (field, field.independent))
    }
    return draws.replacing(
        of_areas
        | {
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

    def in_one_area(term: Any) -> Any:
        return (
            replace(term, **{term.field_index: np.zeros(model.n_rows, np.int64)})
            if term.field_index
            else term
        )

    predictors = (
        replace(each, design=replace(each.design, terms=tuple(map(in_one_area, each.design.terms))))
        for each in model.predictors
    )
    return replace(model, blocks=tuple(map(narrowed, model.blocks)), predictors=tuple(predictors))
