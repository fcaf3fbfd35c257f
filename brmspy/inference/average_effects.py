"""Average predictions, comparisons and slopes over rows of data, as R's marginaleffects defines them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, permutations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Call, names_in, walk
from brmspy.inference.averaging import Averages, Averaging, Options, is_binary, names_of
from brmspy.inference.conditional_effects import short
from brmspy.inference.emmeans import one_response, with_categories
from brmspy.inference.grids import GridVariable, by_variable, term_nodes, variables_of
from brmspy.inference.means import MAX_LEVELS, Link, MarginalMeans
from brmspy.inference.scales import back_transform, composed, refuse_threshold_groups
from brmspy.posterior.options import check_choice, listed
from brmspy.posterior.uncertainty import Estimated
from brmspy.prediction.tables import check_output_size

Transform = Callable[[FloatArray], FloatArray]


class Comparison(NamedTuple):
    name: str
    label: str
    """With `{}` for the higher and the lower side."""
    combine: Callable[[FloatArray, FloatArray], FloatArray]
    """Of the two sides' averages: a ratio is one of means, and not a mean of ratios."""
    null: float = 0.0


def _log_odds_ratio(high: FloatArray, low: FloatArray) -> FloatArray:
    return special.logit(high) - special.logit(low)


COMPARISONS = {
    "difference": Comparison("difference", "{} - {}", np.subtract),
    "ratio": Comparison("ratio", "{} / {}", np.divide, 1.0),
    "lnratio": Comparison("log ratio", "ln({} / {})", lambda high, low: np.log(high / low)),
    "oddsratio": Comparison("odds ratio", "odds({}) / odds({})", _log_odds_ratio),
    "lnor": Comparison("log odds ratio", "ln(odds({}) / odds({}))", _log_odds_ratio),
    "lift": Comparison("relative change", "{} / {} - 1", lambda high, low: high / low - 1),
}
SLOPES = {"dydx": "dY/dX", "eyex": "eY/eX", "eydx": "eY/dX", "dyex": "dY/eX"}


class Row(NamedTuple):
    term: str
    contrast: str
    averages: Averages


def average_predictions(
    source: Estimated, data: Any, variables: Any, by: Any, transform: Transform | None, options: Options
) -> MarginalMeans:
    known = variables_of(source.model, one_response(source.model, options.resp))
    asked = {} if variables is None else _asked(known, variables)
    values = {name: _counterfactual_values(known[name], given) for name, given in asked.items()}
    names = list(values) if by is None or by is True else names_of(by)
    rows = Averaging(source, data, options, names, counterfactual=values)
    found = rows.averages({})
    grid, category = _labels(rows, found)
    shown = (name + " (averaged over its values)" * (name not in names) for name in values)
    about = [("Set in every row", ", ".join(shown))] if values else []
    return _result(rows, grid, found, found.measure.name, category if names else [], None, transform, about)


def average_comparisons(
    source: Estimated,
    data: Any,
    variables: Any,
    by: Any,
    comparison: str,
    transform: Transform | None,
    options: Options,
) -> MarginalMeans:
    # marginaleffects has a second name for each, such as "ratioavg", which means the same in an average.
    comparison = comparison.removesuffix("avg") if isinstance(comparison, str) else comparison
    check_choice("comparison", comparison, COMPARISONS)
    chosen = COMPARISONS[comparison]
    if chosen.combine is _log_odds_ratio and options.per_trial is None:
        options = replace(options, per_trial=True)
    rows, asked = _setting(source, data, variables, by, options)
    if comparison in ("ratio", "lnratio", "lift"):
        _warn_of_logs(rows)
    found = [row for name, given in asked.items() for row in _compared(rows, name, given, chosen)]
    if comparison == "oddsratio":
        transform = np.exp if transform is None else composed(np.exp, transform)
    return _contrast_result(rows, found, chosen.name, chosen.null, transform)


def average_slopes(
    source: Estimated, data: Any, variables: Any, by: Any, slope: str, options: Options
) -> MarginalMeans:
    check_choice("slope", slope, SLOPES)
    if isinstance(variables, Mapping):
        raise BrmspyError("avg_slopes() takes names. To choose the values to compare, use avg_comparisons().")
    rows, asked = _setting(source, data, variables, by, options)
    if slope.startswith("e"):
        _warn_of_logs(rows)
    found: list[Row] = []
    for name in asked:
        if rows.variables[name].is_discrete or is_binary(rows.variables[name]):
            found += _compared(rows, name, None, COMPARISONS["difference"])
        else:
            found.append(Row(name, SLOPES[slope], _slope(rows, rows.variables[name], slope)))
    has_slope = [row.contrast == SLOPES[slope] for row in found]
    kind = "slope" if all(has_slope) else "slope or difference" if any(has_slope) else "difference"
    return _contrast_result(rows, found, kind, 0.0, None)


def _warn_of_logs(rows: Averaging) -> None:
    model, options = rows.source.model, rows.options
    undo = back_transform(model.design, rows.position)
    if undo and "log" in undo.kinds and options.scale != "mean" and options.dpar is None:
        warn(
            f"This is a relative change in {model.responses[rows.position].label}, which depends on the "
            f"units of {undo.column}. For one in {undo.column} itself, pass scale='mean'."
        )


def _asked(known: Mapping[str, GridVariable], variables: Any) -> dict[str, Any]:
    if isinstance(variables, pd.DataFrame):
        raise BrmspyError("The first argument names predictors. Pass a frame as newdata=.")
    given = variables if isinstance(variables, Mapping) else dict.fromkeys(map(str, listed(variables)))
    if not given:
        raise BrmspyError("variables is empty. Name a predictor, or leave it out.")
    return by_variable(known, given)


def _setting(
    source: Estimated, data: Any, variables: Any, by: Any, options: Options
) -> tuple[Averaging, dict[str, Any]]:
    """By default every predictor is asked about, but for one that is only an offset."""
    model = source.model
    position = one_response(model, options.resp)
    known = variables_of(model, position)
    if variables is None:
        formulas = model.design.recipe.responses[position].formulas.values()
        offsets = set(names_in(*(node for formula in formulas for node in formula.population.offsets)))
        offsets -= set(names_in(*term_nodes(model, position)))
        variables = [name for name, each in known.items() if each.is_predictor and name not in offsets]
        if not variables:
            raise BrmspyError("The model has no predictor, and so no effect. Use avg_predictions().")
    asked = _asked(known, variables)
    return Averaging(source, data, options, names_of(by), list(asked)), asked


def _counterfactual_values(variable: GridVariable, given: Any) -> list[Any]:
    """By default every level, or Tukey's five numbers."""
    if given is not None:
        return [*dict.fromkeys(variable.read(given(variable.column) if callable(given) else given))]
    if variable.is_discrete or is_binary(variable):
        return variable.levels
    ordered = np.sort(variable.column.to_numpy(float))
    halves = ordered[: (len(ordered) + 1) // 2], ordered, ordered[len(ordered) // 2 :]
    return np.unique([ordered[0], *map(np.median, halves), ordered[-1]]).tolist()


_LEVEL_PAIRS: dict[str, Callable[[Sequence[Any]], Any]] = {
    "reference": lambda levels: ((levels[0], level) for level in levels[1:]),
    "sequential": lambda levels: zip(levels, levels[1:], strict=False),
    "pairwise": lambda levels: combinations(levels, 2),
    "all": lambda levels: permutations(levels, 2),
    "minmax": lambda levels: [(levels[0], levels[-1])],
}
_NUMBER_PAIRS: dict[str, Callable[[FloatArray], Any]] = {
    "sd": lambda x: x.mean() + x.std(ddof=1) * np.array([-0.5, 0.5]),
    "2sd": lambda x: x.mean() + x.std(ddof=1) * np.array([-1, 1]),
    "iqr": lambda x: np.quantile(x, [0.25, 0.75]),
    "minmax": lambda x: [x.min(), x.max()],
}


def _pairs(variable: GridVariable, given: Any) -> list[tuple[Any, Any]]:
    """The values to compare: each first the lower side, then the higher."""
    name = variable.name
    if given is None or isinstance(given, str):
        if not (variable.is_discrete or (is_binary(variable) and given not in _NUMBER_PAIRS)):
            check_choice(f"The comparison of {name}, if not a step or two values,", given, _NUMBER_PAIRS)
            return [tuple(map(float, _NUMBER_PAIRS[str(given)](variable.column.to_numpy(float))))]
        known = [*_LEVEL_PAIRS, *(f"rev{each}" for each in ("reference", "sequential", "pairwise"))]
        check_choice(f"The comparison of {name}, if not two levels,", given := given or "reference", known)
        if len(variable.levels) < 2 or (
            len(variable.levels) > MAX_LEVELS and given.endswith(("wise", "all"))
        ):
            raise BrmspyError(f"{name} has {len(variable.levels):,} levels. Compare 2 to {MAX_LEVELS}.")
        pairs = _LEVEL_PAIRS[given.removeprefix("rev")](variable.levels)
        return [pair[::-1] if given.startswith("rev") else pair for pair in pairs]
    if len(values := listed(given)) != 2:
        raise BrmspyError(f"Give {name} two values to compare, the lower side first, not {given!r:.80}.")
    low, high = variable.read(values if isinstance(given, list | tuple) else given)
    return [(low, high)]


def _compared(rows: Averaging, name: str, given: Any, comparison: Comparison) -> Iterator[Row]:
    variable = rows.variables[name]
    if given is None and not (variable.is_discrete or is_binary(variable)):
        given = 1
    if isinstance(given, Real) and not variable.is_factor:
        (step,), x = variable.read(given), rows.numbers(name)
        label = f"{name} {'-' if step < 0 else '+'} {short(abs(step))}"
        sides = (_at(rows, name, x + step, label), rows.averages({}))
        label = (
            f"{step:+.6g}"
            if comparison.combine is np.subtract
            else comparison.label.format(f"({label})", name)
        )
        yield Row(name, label, _combined(comparison, *sides))
        return
    pairs = _pairs(variable, given)
    values = dict.fromkeys(value for pair in pairs for value in pair)
    at = {value: _at(rows, name, value, f"{name} = {short(value)}") for value in values}
    for low, high in pairs:
        shown = (f"({text})" if set(text) & set("-+*/") else text for text in map(short, (high, low)))
        yield Row(name, comparison.label.format(*shown), _combined(comparison, at[high], at[low]))


def _at(rows: Averaging, name: str, values: Any, label: str, **options: Any) -> Averages:
    """An error may be about values that the user never gave."""
    refuse_threshold_groups(rows.source.model, rows.position, [name], rows.options.scale, rows.options.dpar)
    try:
        return rows.averages({name: values}, **options)
    except BrmspyError as error:
        if name not in str(error):
            raise
        raise BrmspyError(f"This needs predictions at {label}, which cannot be made. {error}") from None


def _combined(comparison: Comparison, high: Averages, low: Averages) -> Averages:
    both = np.vstack([high.values[: high.n_points], low.values[: low.n_points]])
    if comparison.combine is _log_odds_ratio and not np.all((both > 0) & (both < 1)):
        raise BrmspyError(f"Odds need probabilities, which the {high.measure.name} is not.")
    if comparison.name == "log ratio" and not np.all(both > 0):
        raise BrmspyError(f"A log ratio needs positive values, which the {high.measure.name} does not have.")
    if comparison.name in ("ratio", "relative change") and np.ptp(np.sign(low.values), axis=0).any():
        warn("A denominator can have either sign, so the ratio has no stable mean. Use a difference.")
    with np.errstate(divide="ignore", invalid="ignore"):
        return high._replace(values=comparison.combine(high.values, low.values))


_SLOPE_STEP = 5e-5
"""To each side, as a share of the variable's range."""
_STEEP_AT_ZERO = ("log", "log2", "log10", "sqrt")


def _slope(rows: Averaging, variable: GridVariable, slope: str) -> Averages:
    """By central differences. An elasticity is a slope of log|y|, or one in log|x|, or both."""
    name, x = variable.name, rows.numbers(variable.name)
    if name in rows.kept_factors:
        raise BrmspyError(
            f"{name} is also a grouping factor, whose effects have no slope. Pass average='typical' or "
            "'population', or a re_formula without it."
        )
    if slope.endswith("ex") and any(name in each.columns for each in rows.source.model.design.latent):
        raise BrmspyError(f"{SLOPES[slope]} multiplies by {name}, which is not known exactly. Use 'dydx'.")
    steps = np.full(len(x), _SLOPE_STEP * (np.ptp(variable.column.to_numpy(float)) or 1))
    if not variable.calls.isdisjoint(_STEEP_AT_ZERO):
        # These bend ever more sharply towards zero, which a step must not cross.
        steps = np.where(x > 0, np.minimum(steps, 1e-3 * x), steps)

    def over(steps: FloatArray) -> tuple[Averages, float]:
        options = {"factors": (x if slope.endswith("ex") else 1) / (2 * steps), "of_logs": slope[0] == "e"}
        high, low = (
            _at(rows, name, x + h, f"values to each side of {name}", **options) for h in (steps, -steps)
        )
        return high._replace(values=high.values - low.values), 1e-11 * abs(high.values).max()

    found, rounding = over(steps)
    # Across a jump, half the step gives twice the slope.
    change = abs(over(steps / 2)[0].values - found.values).max() if _may_jump(rows, name) else 0
    if change > 0.1 * abs(found.values).max() + rounding:
        raise BrmspyError(
            f"The prediction jumps at some rows' values of {name}, so it has no slope there. Compare two "
            f"values, as in avg_comparisons({{{name!r}: 'minmax'}})."
        )
    return found


def _may_jump(rows: Averaging, name: str) -> bool:
    nodes = (part for node in term_nodes(rows.source.model, rows.position) for part in walk(node))
    functions = {node.function for node in nodes if isinstance(node, Call) and name in names_in(node)}
    return rows.source.model.has_curves or not functions <= {
        *_STEEP_AT_ZERO,
        "poly",
        "scale",
        "s",
        "me",
        "mi",
    }


def _labels(rows: Averaging, found: Averages) -> tuple[pd.DataFrame, list[str]]:
    response = rows.source.model.responses[rows.position]
    return with_categories(rows.groups, response, found.measure.cell.layers)


def _contrast_result(
    rows: Averaging, found: Sequence[Row], kind: str, null: float, transform: Transform | None
) -> MarginalMeans:
    first = found[0].averages
    check_output_size(len(first.values), len(found) * first.values.shape[1])
    labels, category = _labels(rows, first)
    grid = labels.iloc[np.tile(np.arange(len(labels)), len(found))].reset_index(drop=True)
    own = [name + "_" * (name in labels) for name in ("term", "contrast")]
    for place, name in enumerate(own):
        grid.insert(place, name, [row[place] for row in found for _ in range(len(labels))])
    joined = first._replace(values=np.hstack([row.averages.values for row in found]))
    # With `by`, contrasts compare its groups within each effect. Without, they compare the effects.
    within = [*own, *category] if rows.by else category
    quantity = f"{kind} {'of' if kind == 'slope' or 'ratio' in kind else 'in'} the {first.measure.name}"
    return _result(rows, grid, joined, quantity, within, null, transform, [])


def _result(
    rows: Averaging,
    grid: pd.DataFrame,
    found: Averages,
    quantity: str,
    within: Sequence[str],
    null: float | None,
    transform: Transform | None,
    about: Sequence[tuple[str, str]],
) -> MarginalMeans:
    values, link = found.values, None
    if transform is not None:
        if not callable(transform) or np.shape(values := transform(values)) != found.values.shape:
            raise BrmspyError("transform takes a function of each number in an array, such as np.exp.")
        if not rows.uncertainty.has_draws:
            shift = null or 0.0
            link = Link(found.values - shift, composed(partial(np.add, shift), transform))
        null = None if null is None else float(transform(np.array([null]))[0])
        quantity += "" if quantity.startswith("odds") and transform is np.exp else ", transformed"
    own, probed = np.split(values, [found.n_points])
    return MarginalMeans(
        grid,
        own,
        rows.uncertainty,
        quantity,
        tuple(within),
        (("Quantity", quantity), *about, *rows.describe()),
        null,
        probed if len(probed) else None,
        link,
    )
