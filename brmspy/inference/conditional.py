"""Predictions along one or two predictors, with the others held fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.arrays import BoolArray
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Name
from brmspy.inference.conditions import Conditions, choose_effects, effect_grid, read_conditions
from brmspy.inference.grids import Variable, per_trial, variables_of
from brmspy.model import Model, Response
from brmspy.posterior.estimability import PRIOR_ONLY, is_prior_only, marked, probe_of
from brmspy.posterior.estimates import tails
from brmspy.posterior.options import check_choice, check_flag, check_names, is_whole
from brmspy.posterior.record import Posterior
from brmspy.prediction import Forecast, Output
from brmspy.prediction.outputs import has_categories, mean_rating

_METHODS = {"fitted": "posterior_epred", "predict": "posterior_predict"}
_STATISTICS = ["estimate__", "se__", "lower__", "upper__"]


@dataclass(frozen=True, eq=False)
class ConditionalEffect:
    table: pd.DataFrame
    """The predictors, `cond__`, `effect1__`, any `effect2__` and `cats__`, and the four statistics."""
    effects: tuple[str, ...]
    """The one or two predictors that vary."""
    is_discrete: tuple[bool, ...]
    """For each, whether it has levels and not a range."""
    response: str
    """What the estimates are of."""
    is_per_trial: bool
    points: pd.DataFrame | None
    """The data, as `effect1__`, any `effect2__`, the conditions' factors and `resp__`, if on this scale."""


def conditional_tables(
    posterior: Posterior,
    effects: str | Sequence[str] | None,
    conditions: Any,
    int_conditions: Mapping[str, Any] | None,
    re_formula: Any,
    prob: float,
    robust: bool,
    method: str,
    categorical: bool | None = None,
    resolution: int = 100,
    resp: str | Sequence[str] | None = None,
    dpar: str | None = None,
    **options: Any,
) -> dict[str, ConditionalEffect]:
    """By default every main effect and two-way interaction. `options` go to `forecast`.

    Other numbers are at their means and other factors at their first levels, unless `conditions` says
    otherwise. A group that `re_formula` keeps and `conditions` does not name is a new one.
    """
    model, method, probs = posterior.model, _METHODS.get(str(method), method), tails(prob)
    check_choice("method", method, ("posterior_epred", "posterior_predict", "posterior_linpred"))
    check_names(dpar=dpar)
    categorical = None if categorical is None else check_flag("categorical", categorical)
    if not isinstance(int_conditions, Mapping | None):
        raise BrmspyError(f"int_conditions takes a dict, as in {{'x': [0, 5]}}, not {int_conditions!r:.80}.")
    if not is_whole(resolution, 2):
        raise BrmspyError(f"resolution must be a whole number, 2 or more, not {resolution!r}.")
    positions = prediction.choose_responses(model, resp)
    variables = {position: variables_of(model, position) for position in positions}
    everything = {name: each for own in variables.values() for name, each in own.items()}
    held, probe, found = read_conditions(conditions, everything), probe_of(posterior), {}
    for position, own in variables.items():
        response = model.responses[position]
        by_category = _is_by_category(response, categorical, method, dpar)
        for names in choose_effects(model, position, everything, effects, dpar, by_category):
            if not own.keys() >= set(names):
                continue
            grid = effect_grid(everything, own, names, held, int_conditions or {}, resolution)
            rows = prediction.forecast(posterior, grid, re_formula, True, resp=response.name, **options)
            single = per_trial(rows, own, own.keys() & {*held.values, *names})
            if single is not None:
                grid = _with_one_trial(grid, model, position, own)
            output = _output(single or rows, method, dpar, by_category)
            summary = prediction.summarise(single or rows, output, probs, robust)
            on_data_scale = dpar is None and method != "posterior_linpred" and not by_category
            name = ":".join([*names, *["cats__"] * by_category])
            table = _table(grid, names, summary, response, by_category)
            if probe is not None:
                probed = replace(single or rows, draws=probe.draws)
                table = marked(table, _is_prior_only(probed, method, dpar, by_category))
            found[name if len(model.responses) == 1 else f"{response.name}.{response.name}_{name}"] = (
                ConditionalEffect(
                    table,
                    names,
                    tuple(own[each].is_discrete for each in names),
                    _label(response, method, dpar, by_category),
                    single is not None,
                    _points(response, own, names, held, single is not None) if on_data_scale else None,
                )
            )
    if not found:
        raise BrmspyError("There is no effect to show: no formula has such a population-level predictor.")
    if names := tuple(name for name, effect in found.items() if PRIOR_ONLY in effect.table):
        warn(
            f"The prior alone sets some predictions for {', '.join(names)}: they rest on an empty cell or on "
            f"aliased columns, so the data cannot estimate them. The column {PRIOR_ONLY} marks them."
        )
    return found


def _is_prior_only(probed: Forecast, method: str, dpar: str | None, by_category: bool) -> BoolArray:
    """In the order of `_table`. Group effects and simulated noise are left out, as they differ by draw."""
    probed = replace(probed, include=[np.zeros_like(mask) for mask in probed.include])
    method = "posterior_epred" if method == "posterior_predict" else method
    values = prediction.collect(probed, _output(probed, method, dpar, by_category))
    return is_prior_only(values, values.std(axis=0)).T.ravel()


def _with_one_trial(
    grid: pd.DataFrame, model: Model, position: int, variables: Mapping[str, Variable]
) -> pd.DataFrame:
    """Where no column holds the trials and nothing else, `trials__` does."""
    unused = [
        name
        for name, each in variables.items()
        if "trials" in each.calls and not (each.is_predictor or each.is_group)
    ]
    additions = model.design.recipe.responses[position].formulas["mu"].additions
    if unused and any(
        call.function == "trials" and call.arguments == (Name(unused[0]),) for call in additions
    ):
        return grid.assign(**{unused[0]: 1})
    return grid.drop(columns=unused).assign(trials__=1)


def _is_by_category(response: Response, categorical: bool | None, method: str, dpar: str | None) -> bool:
    if dpar is not None and method == "posterior_predict":
        raise BrmspyError("A parameter is not simulated. Leave out dpar, or use method='posterior_epred'.")
    is_possible = has_categories(response) and dpar is None and method == "posterior_epred"
    if categorical and not is_possible:
        raise BrmspyError(
            "categorical=True shows the probabilities of an ordinal or categorical response. It needs "
            "method='posterior_epred' and no dpar."
        )
    by_category = is_possible and categorical is not False
    if response.family.kind == "categorical" and not by_category and dpar not in response.predictors:
        raise BrmspyError(
            f"The categories of {response.label} have no order, so they have no single curve. Use the "
            f"defaults for their probabilities, or a dpar among {', '.join(response.predictors)}."
        )
    return by_category


def _output(rows: Forecast, method: str, dpar: str | None, by_category: bool) -> Output:
    if method == "posterior_predict":
        return prediction.simulated(rows)
    if method == "posterior_linpred":
        return prediction.linear(rows, dpar)
    if dpar is None and not by_category:
        return mean_rating(rows, rows.responses[0])
    return prediction.expected(rows, dpar)


def _label(response: Response, method: str, dpar: str | None, by_category: bool) -> str:
    if method == "posterior_linpred":
        return f"{dpar or response.label} (linear predictor)"
    return "Probability" if by_category else dpar or response.label


def _table(
    grid: pd.DataFrame, names: Sequence[str], summary: pd.DataFrame, response: Response, by_category: bool
) -> pd.DataFrame:
    statistics = summary.to_numpy()[:, None, :]
    added: dict[str, Any] = {}
    if by_category:
        categories, size = pd.Index(response.observations.categories), len(grid)
        statistics = statistics.reshape(size, len(categories), -1).swapaxes(0, 1)
        grid = grid.iloc[np.tile(np.arange(size), len(categories))].reset_index(drop=True)
        added["cats__"] = pd.Categorical(categories.repeat(size), categories)
    shown = [*(grid[name] for name in names), *added.values()][:2]
    added |= {f"effect{number}__": column for number, column in enumerate(shown, start=1)}
    added |= dict(zip(_STATISTICS, statistics.reshape(len(grid), -1).T, strict=True))
    return pd.concat([grid, pd.DataFrame(added)], axis=1)


def _points(
    response: Response,
    variables: Mapping[str, Variable],
    names: Sequence[str],
    held: Conditions,
    per_trial: bool,
) -> pd.DataFrame:
    y, trials = prediction.observed(response), response.observations.trials
    if per_trial and trials is not None:
        y = y / np.where(trials > 0, trials, np.nan)
    columns = {
        f"effect{number}__": variables[name].column.array for number, name in enumerate(names, start=1)
    }
    for name in held.values.keys() & variables.keys() - set(names):
        if variables[name].is_factor:
            columns[name] = variables[name].column.array
    return pd.DataFrame({**columns, "resp__": y})
