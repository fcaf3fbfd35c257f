"""Each row's predicted mean, from a posterior that saw the row or from one that did not."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria import KFold, psis
from brmspy.criteria.scored import describe, formula_of, require_data
from brmspy.errors import BrmspyError
from brmspy.model import pointwise_log_likelihood
from brmspy.plots.outcomes import one_response, outcome_of
from brmspy.posterior import Posterior
from brmspy.prediction import Forecast, Piece, forecast, means


class Predictions(NamedTuple):
    name: str
    values: FloatArray
    """Rows x an outcome's layers."""
    notes: tuple[str, ...] = ()


def in_sample(rows: Forecast) -> Predictions:
    return Predictions("In sample", means(rows, outcome_of(rows).prediction))


def leave_one_out(posterior: Posterior, resp: str | None) -> Predictions:
    """By Pareto-smoothed importance sampling. The whole row is left out, with all of its responses."""
    model = posterior.model
    require_data(model)
    rows = forecast(posterior, resp=one_response(model, resp).name, seed=0)
    predict, limit = outcome_of(rows).prediction.compute, psis.k_threshold(posterior.n_draws)

    def weighted(where: slice, piece: Piece) -> tuple[FloatArray, int]:
        scores = np.ascontiguousarray(pointwise_log_likelihood(model, posterior.draws, where).T)
        if not np.isfinite(scores).all():
            raise BrmspyError(
                "Some rows are impossible under some draws. See fit.diagnostics, or pass cv=None."
            )
        log_weights, pareto_k = psis.smooth(-scores, psis.likelihood_efficiency(scores, posterior.n_chains))
        weights = np.exp(log_weights)
        values = np.einsum("rs,srk->rk", weights, predict(piece)) / weights.sum(axis=1, keepdims=True)
        return values, int(np.sum(pareto_k > limit))

    parts, counts = zip(*rows.map(weighted), strict=True)
    high = sum(counts)
    note = f"Pareto k is high for {high} of {model.n_rows} rows. Prefer cv='kfold'."
    return Predictions("Leave-one-out", np.vstack(parts), (note,) if high else ())


def from_folds(posterior: Posterior, resp: str | None, result: KFold) -> Predictions:
    model = posterior.model
    response, own = one_response(model, resp), {each.label: each for each in describe(model).outcomes}
    is_same = result.formula == formula_of(model) and all(
        each.family == own[each.label].family and np.array_equal(each.y, own[each.label].y)
        for each in result.scored.outcomes
    )
    if not is_same:
        raise BrmspyError(
            "cv is the k-fold result of another model or of other data. Pass this fit's kfold()."
        )
    values, trials = (
        result.fitted(response.label).to_numpy().reshape(model.n_rows, -1),
        response.observations.trials,
    )
    grouping = result.scored.grouping
    name = f"{result.K}-fold" + (f", by {grouping.name}" if grouping else "")
    notes = ("Some refits had problems: see the k-fold result.",) if result.problems else ()
    return Predictions(name, values if trials is None else values / np.maximum(trials, 1)[:, None], notes)
