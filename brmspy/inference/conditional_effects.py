"""Predictions along one or two predictors, with the others held fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.arrays import FloatArray
from brmspy.design import as_frame
from brmspy.design.encoded import KINDS, kind_of_term
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Name, names_in
from brmspy.inference.grids import (
    GridVariable,
    by_variable,
    cross,
    find,
    grid_column,
    per_trial,
    variables_of,
)
from brmspy.inference.views import NO_DIFFERENCES, View, minus_first
from brmspy.model import Model, Response, select_draws
from brmspy.posterior.estimability import PRIOR_ONLY, is_prior_only, marked, probe_of
from brmspy.posterior.estimates import check_widths, percent, tails
from brmspy.posterior.options import check_choice, check_flag, listed, one_parameter
from brmspy.posterior.uncertainty import Estimated
from brmspy.prediction import Forecast, Output
from brmspy.prediction.outputs import has_categories, has_specific_effects, mean_rating
from brmspy.prediction.tables import unwrapped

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
    draws: FloatArray | None = None
    """Draws x rows of the table, where they were asked for."""
    sides: Mapping[str, FloatArray] | None = None
    """Of a surface: the values of each predictor."""
    is_about_zero: bool = False
    """Whether zero means no effect, as it does for a smooth or a difference."""


class _Analytic(Protocol):
    """A likelihood fit has formulas for the limits of a new group or observation, where draws simulate."""

    def summarise(self, rows: Forecast, method: str, probs: Sequence[float]) -> pd.DataFrame: ...


def conditional_tables(
    posterior: Estimated,
    effects: str | Sequence[str] | None,
    conditions: Any,
    int_conditions: Mapping[str, Any] | None,
    re_formula: Any,
    prob: Any,
    robust: bool,
    method: str,
    categorical: bool | None = None,
    resolution: int | None = None,
    resp: str | Sequence[str] | None = None,
    dpar: str | None = None,
    nlpar: str | None = None,
    lines: int = 0,
    surface: bool = False,
    too_far: float = 0,
    differences: bool = False,
    **options: Any,
) -> dict[str, ConditionalEffect]:
    """By default every main effect and two-way interaction. `options` go to `forecast`.

    Other numbers are at their means and other factors at their first levels, unless `conditions` says
    otherwise. A group that `re_formula` keeps and `conditions` does not name is a new one.
    Each effect keeps `lines` of its draws.
    """
    model, method, probs = posterior.model, _METHODS.get(str(method), method), band_probs(prob)
    check_choice("method", method, ("posterior_epred", "posterior_predict", "posterior_linpred"))
    dpar = one_parameter(dpar, nlpar)
    categorical = None if categorical is None else check_flag("categorical", categorical)
    check_int_conditions(int_conditions)
    view = View(resolution, surface, too_far, differences)
    if differences and method == "posterior_predict":
        raise BrmspyError("Differences are between expected values, so leave out method='posterior_predict'.")
    if not posterior.uncertainty.has_draws and (
        wrong := ["dpar"] if dpar else ["spaghetti"] if lines else sorted(options.keys() - {"seed"})
    ):
        raise BrmspyError(f"Leave out {wrong[0]}, which applies only to a fit from brm().")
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
            shown = [own[each] for each in names]
            grid = effect_grid(everything, own, names, held, int_conditions or {}, view)
            sides, compared = view.sides(shown, grid), view.compared(shown, grid) if differences else None
            if differences and compared is None:
                continue
            grid = view.near_data(shown, grid)
            rows = prediction.forecast(
                posterior,
                grid,
                re_formula,
                True,
                resp=response.name,
                is_exact=True,
                **{"incl_autocor": False, **options},
            )
            rows = prediction.standing_alone(rows, model, needs_noise=method == "posterior_predict")
            single = per_trial(rows, own, own.keys() & {*held.values, *names})
            if single is not None:
                grid = _with_one_trial(grid, model, position, own)
            output = _output(single or rows, method, dpar, by_category)
            label = _label(response, method, dpar, by_category)
            draws = _some_draws(single or rows, output, lines) if lines else None
            probed = (
                None
                if probe is None
                else _probed(replace(single or rows, draws=probe.draws), method, dpar, by_category)
            )
            if compared:
                label = difference_label(label, grid, compared)
                draws, probed = (
                    v if v is None else minus_first(grid, v, compared)[1] for v in (draws, probed)
                )
                grid, values = minus_first(grid, prediction.collect(single or rows, output), compared)
                summary = posterior.uncertainty.estimates(values.reshape(len(values), -1), probs, robust)
            elif posterior.uncertainty.has_draws:
                summary = prediction.summarise_output(single or rows, output, probs, robust).to_numpy()
            else:
                summary = cast(_Analytic, posterior).summarise(single or rows, method, probs).to_numpy()
            on_data_scale = dpar is None and method != "posterior_linpred" and not (by_category or compared)
            name = ":".join([*names, *["cats__"] * by_category])
            table = effect_table(grid, names, summary, prob, response.observations.categories * by_category)
            if probed is not None:
                table = marked(table, is_prior_only(probed, probed.std(axis=0)).T.ravel())
            found[name if len(model.responses) == 1 else f"{response.name}.{response.name}_{name}"] = (
                ConditionalEffect(
                    table,
                    names,
                    tuple(own[each].is_discrete for each in names),
                    label,
                    single is not None,
                    _points(response, own, names, held, single is not None) if on_data_scale else None,
                    None if draws is None else draws.reshape(len(draws), -1, order="F"),
                    sides,
                    differences,
                )
            )
    if differences and not found:
        raise BrmspyError(NO_DIFFERENCES)
    if not found:
        raise BrmspyError("There is no effect to show: no formula has such a population-level predictor.")
    if names := tuple(name for name, effect in found.items() if PRIOR_ONLY in effect.table):
        warn(
            f"The prior alone sets some predictions for {', '.join(names)}: they rest on an empty cell or on "
            f"aliased columns, so the data cannot estimate them. The column {PRIOR_ONLY} marks them."
        )
    return found


def check_int_conditions(int_conditions: Any) -> None:
    if not isinstance(int_conditions, Mapping | None):
        raise BrmspyError(f"int_conditions takes a dict, as in {{'x': [0, 5]}}, not {int_conditions!r:.80}.")


def difference_label(quantity: str, grid: pd.DataFrame, compared: str) -> str:
    first = grid[compared].iloc[0]
    return f"{quantity}, minus that at {first if compared == 'cond__' else f'{compared} = {short(first)}'}"


def band_probs(prob: Any) -> list[float]:
    """The tails of the widest interval, and then of the others from the narrowest up."""
    *inner, outer = sorted(check_widths(prob))
    return [tail for width in (outer, *inner) for tail in tails(width)]


def _some_draws(rows: Forecast, output: Output, count: int) -> FloatArray:
    """Evenly spaced."""
    chosen = np.linspace(0, rows.n_draws - 1, min(count, rows.n_draws)).astype(np.int64)
    return prediction.collect(replace(rows, draws=select_draws(rows.draws, chosen)), output)


def _probed(probed: Forecast, method: str, dpar: str | None, by_category: bool) -> FloatArray:
    """Group effects and simulated noise are left out: they differ by draw."""
    probed = replace(probed, include=[np.zeros_like(mask) for mask in probed.include])
    method = "posterior_epred" if method == "posterior_predict" else method
    return prediction.collect(probed, _output(probed, method, dpar, by_category))


def _with_one_trial(
    grid: pd.DataFrame, model: Model, position: int, variables: Mapping[str, GridVariable]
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
    if (
        response.family.kind == "categorical"
        and not by_category
        and dpar not in (*response.predictors, *response.nlpars)
    ):
        raise BrmspyError(
            f"The categories of {response.label} have no order, so they have no single curve. Use the "
            f"defaults for their probabilities, or a dpar among {', '.join(response.predictors)}."
        )
    if has_specific_effects(response) and (dpar == "mu" or (dpar, method) == (None, "posterior_linpred")):
        raise BrmspyError(
            "With cs(), mu differs by threshold, so it has no single curve. Use the defaults for the "
            "categories' probabilities, or emmeans() for mu at each threshold."
        )
    return by_category


def _output(rows: Forecast, method: str, dpar: str | None, by_category: bool) -> Output:
    if method == "posterior_predict":
        return unwrapped(rows, prediction.simulated(rows))
    if method == "posterior_linpred":
        return prediction.linear(rows, dpar)
    if dpar is None and not by_category:
        return mean_rating(rows, rows.responses[0])
    return prediction.expected(rows, dpar)


def _label(response: Response, method: str, dpar: str | None, by_category: bool) -> str:
    if method == "posterior_linpred":
        return f"{dpar or response.label} (linear predictor)"
    if by_category and response.family.distribution.columns:
        return "Share or count" if response.family.is_discrete else "Share"
    return "Probability" if by_category else dpar or response.label


def effect_table(
    grid: pd.DataFrame, names: Sequence[str], summary: FloatArray, prob: Any, layers: Sequence[str] = ()
) -> pd.DataFrame:
    """From estimates at `band_probs`, for each category among `layers` if there are any."""
    inner = [
        f"{side}_{percent(width)}__"
        for width in sorted(check_widths(prob))[:-1]
        for side in ("lower", "upper")
    ]
    statistics = summary[:, None, :]
    added: dict[str, Any] = {}
    if layers:
        categories, size = pd.Index(layers), len(grid)
        statistics = statistics.reshape(size, len(categories), -1).swapaxes(0, 1)
        grid = grid.iloc[np.tile(np.arange(size), len(categories))].reset_index(drop=True)
        added["cats__"] = pd.Categorical(categories.repeat(size), categories)
    shown = [*(grid[name] for name in names), *added.values()][:2]
    added |= {f"effect{number}__": column for number, column in enumerate(shown, start=1)}
    added |= dict(zip([*_STATISTICS, *inner], statistics.reshape(len(grid), -1).T, strict=True))
    return pd.concat([grid, pd.DataFrame(added)], axis=1)


def _points(
    response: Response,
    variables: Mapping[str, GridVariable],
    names: Sequence[str],
    held: Conditions,
    per_trial: bool,
) -> pd.DataFrame:
    y, trials = prediction.observed(response), response.observations.trials
    if y.ndim > 1:  # No one point stands for a row.
        y = np.full(len(y), np.nan)
    if per_trial and trials is not None:
        y = y / np.where(trials > 0, trials, np.nan)
    columns = {
        f"effect{number}__": variables[name].in_rows.array for number, name in enumerate(names, start=1)
    }
    for name in held.values.keys() & variables.keys() - set(names):
        if variables[name].is_factor:
            columns[name] = variables[name].column.array
    return pd.DataFrame({**columns, "resp__": y})


@dataclass(frozen=True)
class Conditions:
    labels: Sequence[str]
    values: Mapping[str, Sequence[Any]]
    """For each variable that is held, its value in every condition."""


def read_conditions(conditions: Any, variables: Mapping[str, GridVariable]) -> Conditions:
    """A frame has a condition a row. So has a dict, in which a single value serves them all."""
    if conditions is None:
        return Conditions(["1"], {})
    columns = dict(conditions if isinstance(conditions, Mapping) else as_frame(conditions).items())
    labels = columns.pop("cond__", None)
    values = {name: variables[name].read(column) for name, column in by_variable(variables, columns).items()}
    count = max(map(len, values.values()), default=1)
    if any(len(column) not in (1, count) for column in values.values()):
        raise BrmspyError("In conditions, give each variable one value, or as many as the others have.")
    values = {name: column * (count // len(column)) for name, column in values.items()}
    if labels is None:
        rows = ([f"{name} = {short(column[row])}" for name, column in values.items()] for row in range(count))
        labels = [" & ".join(parts) or "1" for parts in rows]
    labels = [str(label) for label in np.atleast_1d(labels)]
    if len(set(labels)) != count or len(labels) != count:
        raise BrmspyError(
            "Each row of conditions must differ from the others, and so must any cond__ labels."
        )
    return Conditions(labels, values)


def short(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else label_of(value)


def choose_effects(
    model: Model,
    response: int,
    variables: Mapping[str, GridVariable],
    effects: str | Sequence[str] | None,
    dpar: str | None,
    main_only: bool,
) -> list[tuple[str, ...]]:
    if effects is not None:
        return [_read_effect(str(text), variables) for text in listed(effects)]
    formulas = model.design.recipe.responses[response].formulas
    found: dict[frozenset[str], tuple[str, ...]] = {}
    shown = [dpar] if dpar and dpar in formulas else list(formulas)
    for name in shown:  # Which grows by the parameters of non-linear formulas.
        shown += formulas[name].nlpars or ()
    for formula in (formulas[name] for name in shown):
        for term in formula.population.terms:
            if (kind := kind_of_term(term)) and not kind.has_panel:
                continue
            names = [name for name in names_in(*term) if name in variables]
            # As in brms, the horizontal axis goes to a number before a factor, and then to one in steps.
            names.sort(key=lambda name: (variables[name].is_factor, not variables[name].is_stepwise))
            for each in [[name] for name in names] if main_only or len(names) > 2 else [names]:
                found.setdefault(frozenset(each), tuple(each))
    return [names for names in found.values() if names]


def _read_effect(text: str, variables: Mapping[str, GridVariable]) -> tuple[str, ...]:
    parts = [text] if text in variables else [part.strip().strip("`") for part in text.split(":")]
    names = tuple(dict.fromkeys(find(variables, part).name for part in parts))
    if len(names) > 2:
        raise BrmspyError(f"{text!r} has over two predictors. Show two, and pass the others as conditions.")
    return names


def effect_grid(
    known: Mapping[str, GridVariable],
    variables: Mapping[str, GridVariable],
    names: Sequence[str],
    conditions: Conditions,
    int_conditions: Mapping[str, Any],
    view: View,
) -> pd.DataFrame:
    """In order of condition, then of the first effect, then of the second."""
    int_conditions = by_variable(known, int_conditions)
    resolutions = view.resolutions([variables[name] for name in names])
    varying = {
        name: _values(variables[name], int_conditions.get(name), size)
        for name, size in zip(names, resolutions, strict=False)
    }
    positions = cross(
        {**{name: len(varying[name]) for name in names[::-1]}, "cond__": len(conditions.labels)}
    )
    condition = positions["cond__"]
    columns = {
        name: grid_column(variables[name], values, positions[name]) for name, values in varying.items()
    }
    for name, variable in variables.items():
        if name not in varying and name in conditions.values:
            columns[name] = grid_column(variable, conditions.values[name], condition)
        elif name not in varying and (variable.is_predictor or not variable.is_group):
            columns[name] = grid_column(variable, [variable.reference], 0 * condition)
    return pd.DataFrame(
        {**columns, "cond__": pd.Categorical.from_codes(condition, pd.Index(conditions.labels))}
    )


def _values(variable: GridVariable, given: Any, resolution: int | None) -> Sequence[Any]:
    if given is not None:
        given = given(variable.column) if callable(given) else given
        values = list(dict.fromkeys(variable.read(given.values() if isinstance(given, Mapping) else given)))
        return values if variable.is_factor else sorted(values)
    if variable.is_discrete:
        return variable.levels
    x = variable.column.to_numpy(dtype=float)
    if resolution is not None:
        return np.linspace(x.min(), x.max(), resolution).tolist()
    around = x.mean() + x.std(ddof=1) * np.array([-1, 0, 1])
    # Under a logarithm or a root, a value beyond the data may have no meaning.
    total = {"scale", "center", "poly", *(name for name, kind in KINDS.items() if kind.is_total)}
    is_restricted = not variable.calls <= total
    return np.unique(np.clip(around, x.min(), x.max()) if is_restricted else around).tolist()
