"""LOO by importance sampling, of rows or of groups; and the information criteria, WAIC and DIC."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.criteria.groupings import Grouping
from brmspy.criteria.integration import conditioning, group_integrator, keeps_own_effects
from brmspy.criteria.pointwise import Pointwise, in_threads, mean_draw, sequential_log_likelihood
from brmspy.criteria.psis import (
    LeaveOut,
    heavy_tail_factor,
    leave_out,
    likelihood_efficiency,
    log_mean_exp,
    smooth,
    weighted_log_mean,
)
from brmspy.criteria.results import Dic, Loo, Waic, shared_fields
from brmspy.criteria.scored import Scored, describe
from brmspy.design.validation import sole_sources
from brmspy.errors import BrmspyError
from brmspy.model import Model
from brmspy.model.latent import read_by, with_sources
from brmspy.model.memberships import refuse_by_group, require_own_levels
from brmspy.model.series import LatentRows, correlated_rows
from brmspy.model.thresholds import threshold_columns
from brmspy.posterior import Posterior


def smoothed_loo(posterior: Posterior, response: int | None = None) -> Loo:
    """Given the group effects. `response` scores one of several on its own."""
    scored = describe(posterior.model, response)
    found = Pointwise(posterior, response).measure(lambda chunk: leave_out(chunk, posterior.n_chains))
    return _record(posterior, scored, LeaveOut(*found), _given_others(posterior.model))


def _given_others(model: Model) -> tuple[str, ...]:
    if (own := correlated_rows(model)) is None:
        return ()
    text = "Residuals are correlated, so each row is scored by its exact density given all the other rows"
    text += ", with its own latent residual integrated out" * isinstance(own, LatentRows)
    return (f"{text}." + " To judge forecasts, use lfo()." * (own.structure.kind in ("arma", "stationary")),)


def loo_by_group(posterior: Posterior, grouping: Grouping, response: int | None = None) -> Loo:
    """Each group's rows jointly. Where one response is scored, those linked to it are left out too."""
    require_own_levels(posterior.model, grouping.index)
    if keeps_own_effects(posterior.model, grouping):
        raise BrmspyError(
            f"With mi(idx = ), or a group slope of me() or mi(), the effects of {grouping.name} cannot be "
            "integrated out. Without idx, use kfold(group=...), whose refits draw them anew."
        )
    scored, integrate = describe(posterior.model, response, grouping), group_integrator(posterior, grouping)
    linked = linked_responses(posterior.model, response)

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
    found.pareto_k[sole_source_units(posterior.model, grouping.members(), linked)] = np.inf
    notes = (conditioning(posterior.model, grouping),)
    return _record(posterior, scored, found, notes)


def linked_responses(model: Model, response: int | None) -> set[int]:
    """The scored responses, and those that share parameters with them, directly or through others."""
    if response is None or not model.residuals.has_independent_responses:
        return set(range(len(model.responses)))
    links = [set(with_sources(model, [at])) for at in range(len(model.responses))]
    everyone = range(len(model.responses))
    links += [{at for at in everyone if k in read_by(model, [at])} for k in read_by(model)]
    for block in model.blocks:
        owners = [model.predictors[position].response for position in block.predictors]
        sets = [range(len(owners))] if block.shape else [each.members for each in block.correlations]
        links += [{owners[column] for column in columns} for columns in sets]
    linked = {response}
    for _ in model.responses:
        linked = linked.union(*(link for link in links if link & linked))
    return linked


def sole_source_units(model: Model, members: Sequence[IntArray], responses: set[int]) -> BoolArray:
    """The sets of rows that alone estimate a coefficient, as when no other has one level of a factor."""
    found = []
    for predictor in (each for each in model.predictors if each.response in responses):
        matrix, weights = predictor.free_columns, model.row_weights(predictor.response)
        matrix = np.column_stack([threshold_columns(model, predictor), matrix])
        found.append(sole_sources(matrix if weights is None else matrix * (weights > 0)[:, None], members))
    return np.logical_or.reduce(found)


def _record(posterior: Posterior, scored: Scored, found: LeaveOut, notes: tuple[str, ...] = ()) -> Loo:
    pareto_k = scored.series(found.pareto_k, "pareto_k")
    return Loo(
        **shared_fields(posterior, scored, "loo", found.elpd, found.lpd - found.elpd),
        notes=notes,
        pareto_k=pareto_k,
        influence_pareto_k=pareto_k,
        pointwise_mcse=scored.series(
            np.sqrt(found.variance * heavy_tail_factor(found.pareto_k)), "mcse_elpd_loo"
        ),
        mended={},
    )


DIC_PENALTIES = {
    "variance": "half the variance of the deviance",
    "mean": "the mean deviance less the deviance at the posterior mean",
}


def compute_waic(posterior: Posterior, response: int | None = None) -> Waic:
    scored = describe(posterior.model, response)
    lpd, p = Pointwise(posterior, response).measure(lambda chunk: (log_mean_exp(chunk), chunk.var(1, ddof=1)))
    return Waic(**shared_fields(posterior, scored, "waic", lpd - p, p), notes=_given_others(posterior.model))


def compute_dic(posterior: Posterior, response: int | None = None, penalty: str = "variance") -> Dic:
    model, scored = posterior.model, describe(posterior.model, response)
    refuse_by_group(model, "DIC", "Use loo() or kfold().")
    at_mean = sequential_log_likelihood(model, mean_draw(posterior.draws), response)(np.arange(model.n_rows))[
        0
    ]
    pointwise = Pointwise(posterior, response)
    total = pointwise.total(posterior.draws)
    # A row's share of the total's variance is its covariance with the total.
    centred = (total - total.mean()) / (len(total) - 1)
    means, shares = pointwise.measure(lambda chunk: (chunk.mean(axis=1), chunk @ centred), given_others=False)
    p = 2 * shares if penalty == "variance" else 2 * (at_mean - means)
    return Dic(
        **shared_fields(posterior, scored, "dic", at_mean - p, p),
        notes=(
            f"DIC is the deviance at the posterior mean plus twice p, which is {DIC_PENALTIES[penalty]}.",
        ),
        mean_deviance=float(-2 * total.mean()),
        deviance_at_mean=float(-2 * at_mean.sum()),
        p_variance=float(2 * shares.sum()),
    )
