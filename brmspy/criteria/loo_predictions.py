"""Each row's prediction from the posterior that lacks it, and what follows: PIT values and R-squared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, distinct_rows
from brmspy.criteria.left_out import with_one_level
from brmspy.criteria.pointwise import Pointwise, require_possible, row_chunks
from brmspy.criteria.psis import k_threshold, likelihood_efficiency, smooth
from brmspy.criteria.rescoring import Budget, Rescoring
from brmspy.criteria.scored import describe
from brmspy.design.latent import Latent
from brmspy.errors import BrmspyError, listing, warn
from brmspy.families.censoring import censored_rows, censoring_interval
from brmspy.fitting.blas import single_threaded_blas
from brmspy.inference.explained_variance import frequencies
from brmspy.model import take_rows
from brmspy.model.components import given_other_rows, with_left_out_lots
from brmspy.model.imputation import with_new_rows
from brmspy.model.latent import with_variables
from brmspy.posterior import Posterior
from brmspy.posterior.estimates import check_probs, percent
from brmspy.posterior.options import check_choice
from brmspy.prediction import Chunk, Forecast, Output, censored_count, has_categories, mean_rating, observed

Statistic = Callable[[FloatArray, FloatArray], FloatArray]
"""Of values, as rows x layers x draws, and weights that sum to one, as rows x 1 x draws."""


class LooValues(NamedTuple):
    values: FloatArray
    """Rows x layers x statistics."""
    high_k: pd.Series
    """The Pareto k of the rows whose values are unreliable."""
    problems: tuple[str, ...]


def weighted_mean(values: FloatArray, weights: FloatArray) -> FloatArray:
    return values @ weights.mT


def _variance(values: FloatArray, weights: FloatArray) -> FloatArray:
    centred = values - weighted_mean(values, weights)
    return weighted_mean(centred**2, weights) / (1 - weighted_mean(weights, weights))


def _quantiles(values: FloatArray, weights: FloatArray, probs: Sequence[float]) -> FloatArray:
    """The least values with that much weight at or below them, so that a count's quantile is a count."""
    order = values.argsort(axis=2)
    totals = np.take_along_axis(weights, order, axis=2).cumsum(axis=2)
    places = np.stack([(totals < prob * totals[..., -1:]).sum(axis=2) for prob in probs], axis=2)
    return np.take_along_axis(values, np.take_along_axis(order, places, axis=2), axis=2)


def statistic_of(kind: str, probs: Sequence[float]) -> tuple[Statistic, list[str]]:
    """With brms's names for its columns."""
    check_choice("type", kind, ("mean", "var", "quantile"))
    if kind != "quantile":
        return weighted_mean if kind == "mean" else _variance, [kind]
    if not (chosen := check_probs(probs)):
        raise BrmspyError("probs is empty. Give the quantiles, such as (0.05, 0.95).")
    return lambda values, weights: _quantiles(values, weights, chosen), [f"q{percent(p)}" for p in chosen]


def refuse_angles(rows: Forecast, advice: str) -> None:
    for response in (rows.model.responses[position] for position in rows.responses):
        if response.family.distribution.is_circular:
            raise BrmspyError(
                f"{response.label} holds angles, which have no plain mean or variance. {advice}"
            )


def loo_values(
    posterior: Posterior,
    rows: Forecast,
    output: Output,
    statistic: Statistic,
    response: int | None,
    budget: Budget,
    copies: FloatArray | None = None,
) -> LooValues:
    """A statistic of each fitted row's `output`, with the row left out, or its value of `response`.

    Of a row that stands for several `copies`, only one is left out, unless its Pareto k is then high.
    """
    copies = np.ones(posterior.model.n_rows) if copies is None else copies
    model, scored = posterior.model, describe(posterior.model, response)
    kinds, given = Pointwise(posterior).kinds, rows.conditioner and replace(rows.conditioner, leaves_out=True)

    def measure(piece: Chunk, log_weights: FloatArray) -> FloatArray:
        weights = np.exp(log_weights)[:, None]
        values = np.atleast_3d(output.compute(piece)).transpose(1, 2, 0)
        return statistic(np.ascontiguousarray(values), weights / weights.sum(axis=2, keepdims=True))

    def smoothed(where: slice, piece: Chunk) -> tuple[FloatArray, FloatArray]:
        own = kinds.first[where]
        scores = given.given_others(own) if given else given_other_rows(model, posterior.draws, own, response)
        scores = np.ascontiguousarray(scores.T)
        piece = replace(piece, draws=with_left_out_lots(model, piece.draws, kinds.first[where], piece.rng))
        require_possible(model, kinds.first[where], scores)
        scores /= copies[kinds.first[where], None]
        log_weights, pareto_k = smooth(-scores, likelihood_efficiency(scores, posterior.n_chains))
        return measure(piece, log_weights), pareto_k

    with single_threaded_blas():
        # A row's own true values know its response, so they are drawn again.
        unseen = with_variables(take_rows(model, kinds.first), Latent.forgotten)
        parts = list(replace(rows, model=unseen, conditioner=given).map(smoothed))
    values, pareto_k = (np.concatenate(each)[kinds.of_row] for each in zip(*parts, strict=True))
    rescoring, narrow = Rescoring(posterior, scored, pareto_k, response, budget), with_one_level(model)
    limit = k_threshold(posterior.n_draws)
    for same, found in rescoring:
        if copies[same[0]] > 1 and pareto_k[same[0]] <= limit:
            rescoring.pareto_k[same] = pareto_k[same]
            continue
        rng = np.random.default_rng([rows.seed, row := int(same[0])])
        drawn = with_new_rows(narrow, found.draws, same[:1], rows.responses, rows.include, rng)
        piece = Chunk(*drawn, slice(row, row + 1), rows.include, rng)
        if given:
            piece = replace(piece, model=model, conditioner=replace(given, draws=found.draws, held_out=same))
        values[same] = measure(piece, found.log_weights[None])
    high = scored.series(rescoring.pareto_k, "pareto_k")[rescoring.pareto_k > limit]
    doubt = (
        f"Pareto k is above {limit:.2g} for {len(high)} of {model.n_rows} rows ({listing(high.index, 5)}), "
        "so their leave-one-out predictions are unreliable."
    ) + " Pass reloo=True to refit for each." * (not budget.insists)
    return LooValues(values, high, (*[doubt] * bool(len(high)), *rescoring.problems))


def pit_bounds(rows: Forecast, simulated: Output) -> Output:
    """Whether a new response is below the row's own, and whether it is not above. Censoring gives a range."""
    (position,) = rows.responses
    response = rows.model.responses[position]
    if response.family.kind == "categorical":
        raise BrmspyError(f"The categories of {response.label} have no order, so it has no PIT values.")

    def compute(piece: Chunk) -> FloatArray:
        seen = piece.observations(position)
        new = simulated.compute(piece)
        y = observed(replace(response, observations=seen))
        below, within = new < y, new <= y
        if (is_censored := censored_rows(seen)).any():
            lower, upper = censoring_interval(response.family.distribution, seen)
            below, within = (
                np.where(is_censored, new <= lower, below),
                np.where(is_censored, new <= upper, within),
            )
        return np.where(np.isnan(y)[:, None], np.nan, np.dstack([below, within]))

    return Output(compute, ("below", "within"))


def loo_r_squared(posterior: Posterior, rows: Forecast, budget: Budget) -> tuple[FloatArray, LooValues]:
    """Draws of 1 - var(y - prediction) / var(y), by a Bayesian bootstrap of the rows (Gelman et al. 2019)."""
    (position,), model = rows.responses, posterior.model
    response, means, counts = (
        model.responses[position],
        mean_rating(rows, position),
        frequencies(model, position),
    )
    refuse_angles(rows, "Compare models by loo().")
    y = np.nan_to_num(observed(response))
    if not np.ptp(y[counts > 0]):
        raise BrmspyError(f"{response.label} does not vary, so there is no variance to explain.")
    if has_categories(response):
        warn(f"R-squared takes the categories of {response.label} as numbers.")
    if censored_count(response):
        warn(f"R-squared takes the censored values of {response.label} as if they had been observed.")
    # In a table of counts, leaving out all of a cell would take away much of its own outcome.
    stated = model.row_weights(position)
    copies = None if stated is None or (stated % 1).any() else np.maximum(stated, 1)
    scored = position if len(model.responses) > 1 else None
    found = loo_values(posterior, rows, means, weighted_mean, scored, budget, copies)
    pairs = np.column_stack([y, y - found.values[:, 0, 0]])
    # Equal rows share one gamma weight, which is the sum of their exponential ones.
    kinds, rng = distinct_rows(pairs.T, len(y)), np.random.default_rng(rows.seed)
    centred, shapes = (pairs - pairs.mean(axis=0))[kinds.first], np.bincount(kinds.of_row, counts)
    powers, sums = np.column_stack([np.ones(kinds.size), centred, centred**2]), np.zeros((5, rows.n_draws))
    for some in row_chunks(kinds.size, rows.n_draws):
        sums += powers[some].T @ rng.standard_gamma(shapes[some, None], (len(shapes[some]), rows.n_draws))
    total, unexplained = sums[3:] / sums[0] - (sums[1:3] / sums[0]) ** 2
    return np.clip(1 - unexplained / total, -1, 1), found
