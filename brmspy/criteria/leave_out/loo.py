"""Leave out one row, or one group with its effects integrated out, without a refit."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.criteria.groupings import Grouping
from brmspy.criteria.new_levels.groups import conditioning, group_integrator
from brmspy.criteria.pointwise import Pointwise, in_threads
from brmspy.criteria.psis import (
    LeaveOut,
    leave_out,
    likelihood_efficiency,
    log_mean_exp,
    smooth,
    weighted_log_mean,
)
from brmspy.criteria.records import Loo, shared_fields
from brmspy.criteria.scored import Scored, describe
from brmspy.design.identification import sole_sources
from brmspy.model import Model
from brmspy.posterior import Posterior


def loo(posterior: Posterior, response: int | None = None) -> Loo:
    """Given the group effects. `response` scores one of several on its own."""
    scored = describe(posterior.model, response)
    found = Pointwise(posterior, response).measure(lambda chunk: leave_out(chunk, posterior.n_chains))
    return _record(posterior, scored, LeaveOut(*found))


def loo_by_group(posterior: Posterior, grouping: Grouping, response: int | None = None) -> Loo:
    """Each group's rows jointly. Where one response is scored, those linked to it are left out too."""
    scored, integrate = describe(posterior.model, response, grouping), group_integrator(posterior, grouping)
    linked = _linked_responses(posterior.model, response)

    def leave(rows: IntArray) -> FloatArray:
        part = integrate(rows, response)
        # Unlinked responses need not be left out, unless their own effects anchor a sampled integral.
        suffices = response is None or (len(linked) == 1 and np.array_equal(part.anchored, part.estimate))
        whole = part if suffices else integrate(rows)
        values = whole.anchored if suffices else part.estimate
        efficiency = likelihood_efficiency(values[None], posterior.n_chains)
        log_weights, pareto_k = smooth(-whole.anchored[None], efficiency)
        elpd, variance = weighted_log_mean(values[None], log_weights, efficiency)
        return np.array([elpd, log_mean_exp(part.estimate[None]), pareto_k, variance])

    found = LeaveOut(*np.hstack(list(in_threads(posterior, leave, grouping.members()))))
    # Without such a group a coefficient has only its prior, which the draws do not cover, whatever k says.
    found.pareto_k[_sole_sources(posterior.model, grouping, linked)] = np.inf
    notes = (conditioning(posterior.model, grouping),)
    return _record(posterior, scored, found, notes)


def _linked_responses(model: Model, response: int | None) -> set[int]:
    """The scored responses, and those that share parameters with them, directly or through others."""
    if response is None or not model.residuals.has_independent_responses:
        return set(range(len(model.responses)))
    links = []
    for block in model.blocks:
        owners = [model.predictors[position].response for position in block.predictors]
        sets = [range(len(owners))] if block.shape else [each.members for each in block.correlations]
        links += [{owners[column] for column in columns} for columns in sets]
    linked = {response}
    for _ in model.responses:
        linked = linked.union(*(link for link in links if link & linked))
    return linked


def _sole_sources(model: Model, grouping: Grouping, responses: set[int]) -> BoolArray:
    """The groups that alone estimate a coefficient, as when no other has one level of a factor."""
    members, found = grouping.members(), []
    for predictor in (each for each in model.predictors if each.response in responses):
        matrix, weights = predictor.free_columns, model.row_weights(predictor.response)
        if predictor.dpar == "mu" and model.responses[predictor.response].thresholds:
            matrix = np.column_stack([np.ones(model.n_rows), matrix])
        found.append(sole_sources(matrix if weights is None else matrix * (weights > 0)[:, None], members))
    return np.logical_or.reduce(found)


def _record(posterior: Posterior, scored: Scored, found: LeaveOut, notes: tuple[str, ...] = ()) -> Loo:
    pareto_k = scored.series(found.pareto_k, "pareto_k")
    return Loo(
        **shared_fields(posterior, scored, "loo", found.elpd, found.lpd - found.elpd),
        notes=notes,
        pareto_k=pareto_k,
        influence_pareto_k=pareto_k,
        pointwise_mcse=scored.series(np.sqrt(found.variance), "mcse_elpd_loo"),
        mended={},
    )
