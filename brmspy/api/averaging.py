"""Averaging over several fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from brmspy import prediction
from brmspy.api.criteria import (
    DEFAULT_SEED,
    Fits,
    bayes_factor,
    checked_seed,
    loo_compare,
    name_models,
    refuse_options,
    require_fits,
    shared_rows,
)
from brmspy.criteria.averaging import MixedPredictions, apportion, predictive_weights
from brmspy.criteria.loo_predictions import refuse_angles
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.fitting import derive_seed
from brmspy.fitting.blas import single_threaded_blas
from brmspy.model import take_rows
from brmspy.posterior.estimates import DEFAULT_PROBS, check_probs
from brmspy.posterior.options import check_choice, check_flags, is_whole, thread_count
from brmspy.prediction.forecast import entropy_of
from brmspy.prediction.outputs import has_labels

_CRITERIA = {"stacking": "loo", "pseudobma": "loo", "loo": "loo", "waic": "waic", "kfold": "kfold"}


@documented()
def model_weights(
    *fits: Any,
    weights: str = "stacking",
    model_names: Sequence[str] | None = None,
    seed: int | None = None,
    **options: Any,
) -> pd.Series:
    """Weigh several models of the same rows against each other.

    Args:
        weights: `"stacking"` gives the mixture that predicts best by LOO. `"loo"`, `"waic"` and `"kfold"`
            weigh each model by `exp(elpd)`, and `"pseudobma"` allows for the uncertainty of LOO's. `"bma"`
            gives posterior probabilities, from Bayes factors and equal prior ones.
        seed: For `"pseudobma"`, `"kfold"` and `"bma"`.
        **options: Those of the criterion, such as `group="Subject"` for `Fit.loo`.

    Returns:
        A weight for each model, in the order given. They sum to one.

    Examples:
        >>> bp.model_weights(fit, intercepts)
    """
    named = _several("model_weights", fits, model_names)
    check_choice("weights", weights, (*_CRITERIA, "bma"))
    if weights == "bma":
        refuse_options("model_weights", options, ["weights", "model_names", "seed"])
        first, *others = named.items()
        factors = (bayes_factor(dict([each, first]), seed=seed).log_bf for each in others)
        found = softmax([0.0, *factors])
    else:
        own: dict[str, Any] = {"seed": seed} if weights == "kfold" else {}
        scores = loo_compare(named, criterion=_CRITERIA[weights], **own, **options).pointwise
        found = predictive_weights(scores.to_numpy(), weights, checked_seed(seed, DEFAULT_SEED))
    return pd.Series(found, list(named), name="weight")


_SIMULATES = {"posterior_predict": True, "predict": True, "posterior_epred": False, "fitted": False}
_FORECAST_OPTIONS = ("re_formula", "allow_new_levels", "sample_new_levels", "resp")


@documented(*_FORECAST_OPTIONS)
def pp_average(
    *fits: Any,
    newdata: Any = None,
    weights: str | Sequence[float] | Mapping[str, float] | pd.Series = "stacking",
    method: str = "posterior_predict",
    ndraws: int | None = None,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = DEFAULT_PROBS,
    model_names: Sequence[str] | None = None,
    control: Mapping[str, Any] | None = None,
    seed: int | None = None,
    **options: Any,
) -> Any:
    """Predict from several models at once, by taking draws from each in proportion to its weight.

    Args:
        weights: One of the methods of `model_weights`, or a number for each model, in order or by name.
        method: `"posterior_predict"` for new responses, or `"posterior_epred"` for expected ones.
        ndraws: The draws to take in all. By default as many as the shortest fit has.
        control: Further arguments for `model_weights`, such as `{"group": "Subject"}`.

    Returns:
        A table as from `predict` or `fitted`, whose `.attrs` hold each model's `"weights"` and `"ndraws"`.
        With `summary=False`, an array of draws x rows.

    Examples:
        >>> bp.pp_average(fit, intercepts, seed=1)
    """
    named, entropy = _several("pp_average", fits, model_names), entropy_of(seed)
    refuse_options(
        "pp_average", options, [*_FORECAST_OPTIONS, "newdata", "weights", "method", "ndraws", "seed"]
    )
    check_flags(summary=summary, robust=robust)
    check_choice("method", method, _SIMULATES)
    check_probs(probs)
    fewest = min(fit.posterior.n_draws for fit in named.values())
    if not (is_whole(total := fewest if ndraws is None else ndraws, 1) and total <= fewest):
        raise BrmspyError(f"ndraws must be a whole number from 1 to {fewest}, not {ndraws!r}.")
    resp = options.get("resp")
    has_categories = _check_responses(named, resp)
    shares = _shares(named, weights, {"resp": resp, **(control or {})} if resp else control or {})
    counts = pd.Series(apportion(shares.to_numpy(), total), shares.index)
    # Categories are summarised by their probabilities, as in predict().
    as_probabilities = summary and _SIMULATES[method] and has_categories
    simulates = _SIMULATES[method] and not as_probabilities

    parts, orders = {}, _orders(named, resp) if newdata is None else {}
    for number, (name, fit) in enumerate(named.items()):
        if counts[name]:
            own: dict[str, Any] = {"ndraws": int(counts[name]), "seed": derive_seed(entropy, number)}
            rows = prediction.forecast(fit.posterior, newdata, **own, **options)
            if summary:
                refuse_angles(rows, "Pass summary=False for the draws.")
            model = take_rows(rows.model, orders[name]) if name in orders else rows.model
            rows = replace(rows, model=model, threads=thread_count(fit.posterior.settings))
            parts[name] = rows, prediction.simulated(rows) if simulates else prediction.expected(rows)
    with single_threaded_blas():
        if not summary:
            return MixedPredictions(parts).draws()
        table = MixedPredictions(parts).table(probs, robust and not as_probabilities)
    if as_probabilities:
        table = pd.DataFrame(table.xs("Estimate", axis=1, level=1))
    if newdata is None:
        table.index = next(iter(named.values())).posterior.model.design.data.index
    table.attrs = {"weights": shares.to_dict(), "ndraws": counts.to_dict()}
    return table


def _several(caller: str, given: Sequence[Any], names: Sequence[str] | None) -> dict[str, Any]:
    named = name_models(given, names)
    require_fits(caller, named)
    if len(named) < 2:
        raise BrmspyError(f"{caller}() needs at least two fits, as in {caller}(m1, m2).")
    return named


def _check_responses(fits: Fits, resp: Any) -> bool:
    """Whether the response, which all the fits must share, has categories."""
    models = {name: fit.posterior.model for name, fit in fits.items()}
    chosen = {
        name: [model.responses[each] for each in prediction.choose_responses(model, resp)]
        for name, model in models.items()
    }
    labels = {name: [each.label for each in own] for name, own in chosen.items()}
    if len(set(map(tuple, labels.values()))) > 1:
        raise BrmspyError(
            f"Predictions can only be averaged on one scale, and the responses differ: {labels}. In place of "
            "log(y), model y with the lognormal family."
        )
    categories = {tuple(each.observations.categories for each in own) for own in chosen.values()}
    kinds = [has_labels(each) for own in chosen.values() for each in own]
    if any(kinds) and (len(categories) > 1 or len(kinds) > len(fits)):
        raise BrmspyError("To average categories, every model needs the same ones, and resp= one response.")
    return any(kinds)


def _orders(fits: Fits, resp: Any) -> dict[str, Any]:
    """Each fit's rows in the first one's order, unless they are in it already."""
    first, *others = (fit.posterior.model.design.data for fit in fits.values())
    shared = [first.columns.intersection(each.columns) for each in others]
    if all(first[columns].equals(each[columns]) for columns, each in zip(shared, others, strict=True)):
        return {}
    rows = shared_rows(fits, resp)
    return {name: rows.own_order(name).argsort() for name in fits}


def _shares(fits: Fits, weights: Any, control: Mapping[str, Any]) -> pd.Series:
    if isinstance(weights, str):
        return model_weights(fits, weights=weights, **control)
    if isinstance(weights, Mapping | pd.Series) and set(weights.keys()) == set(fits):
        weights = [weights[name] for name in fits]
    values = np.atleast_1d(np.asarray(weights, dtype=object)).tolist()
    is_by_other_names = isinstance(weights, pd.Series) and weights.index.isin(list(fits)).any()
    are_numbers = all(isinstance(each, Real) and 0 <= float(each) < np.inf for each in values)
    if is_by_other_names or not (are_numbers and len(values) == len(fits) and any(values)):
        raise BrmspyError(
            f"weights must be a method's name, or a number of 0 or more for each of {list(fits)}, not all 0."
        )
    return pd.Series(np.divide(values, sum(values)), list(fits), name="weight")
