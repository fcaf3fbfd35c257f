"""Each smooth term on its own: what it adds to its predictor, along its variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from brmspy import prediction
from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, listing
from brmspy.formula import names_in, term_text
from brmspy.inference.conditional_effects import (
    ConditionalEffect,
    band_probs,
    check_int_conditions,
    difference_label,
    effect_grid,
    effect_table,
    read_conditions,
)
from brmspy.inference.grids import GridVariable, by_variable, variables_of
from brmspy.inference.views import NO_DIFFERENCES, View, minus_first
from brmspy.model import Draws, Model, bound_terms
from brmspy.model.names import predictor_tag
from brmspy.posterior import Posterior
from brmspy.posterior.estimates import estimates
from brmspy.posterior.options import Names, listed


def smooth_tables(
    posterior: Posterior,
    smooths: Names,
    int_conditions: Mapping[str, Any] | None,
    prob: Any,
    robust: bool,
    view: View,
    **options: Any,
) -> dict[str, ConditionalEffect]:
    """By brms's names, such as `mu: s(x)`. `options` choose the draws."""
    check_int_conditions(int_conditions)
    model, found = posterior.model, {}
    known = {_title(model, position, call): (position, call) for position, call in _smooths(model)}
    if not known:
        raise BrmspyError("The model has no smooth terms. Use conditional_effects().")
    everything = {
        name: each for at in range(len(model.responses)) for name, each in variables_of(model, at).items()
    }
    given = by_variable(everything, int_conditions or {})
    for title in known if smooths is None else _chosen(known, smooths):
        position, call = known[title]
        at = model.predictors[position].response
        variables = variables_of(model, at)
        names = _variables_in(model, at, call, variables)
        # A third variable gets panels: a factor's levels, or a number's mean, unless values are given.
        held = {name: given.get(name, _typical(variables[name])) for name in names[2:]}
        conditions = read_conditions(_crossed(held) or None, variables)
        grid = effect_grid(everything, variables, names[:2], conditions, given, view)
        shown = [variables[name] for name in names[:2]]
        sides, compared = view.sides(shown, grid), view.compared(shown, grid) if view.differences else None
        if view.differences and compared is None:
            continue
        grid, label = view.near_data(shown, grid), title
        rows = prediction.forecast(
            posterior,
            grid,
            "NA",
            True,
            resp=model.responses[at].name,
            is_exact=True,
            **{"incl_autocor": False, **options},
        )
        draws = _value(rows.model, rows.draws, position, call)
        if compared:
            label = difference_label(title, grid, compared)
            grid, draws = minus_first(grid, draws, compared)
        summary = estimates(draws, band_probs(prob), robust)
        table = effect_table(grid[[*names, "cond__"]], names[:2], summary, prob)
        is_discrete = tuple(each.is_discrete for each in shown)
        found[title] = ConditionalEffect(
            table, tuple(names[:2]), is_discrete, label, False, None, draws, sides, True
        )
    if not found:
        raise BrmspyError(NO_DIFFERENCES)
    return found


def _smooths(model: Model) -> Iterator[tuple[int, str]]:
    for position in range(len(model.predictors)):
        calls = dict.fromkeys(each.term.smooth_call for each in bound_terms(model, position))
        yield from ((position, call) for call in calls if call is not None)


def _title(model: Model, position: int, call: str) -> str:
    predictor = model.predictors[position]
    suffix = f"_{model.responses[predictor.response].name}" * (len(model.responses) > 1)
    return f"{predictor.dpar or predictor.nlpar}{suffix}: {call}"


def _chosen(known: Mapping[str, tuple[int, str]], smooths: Names) -> Iterator[str]:
    for given in map(str, listed(smooths)):
        text = "".join(given.split())
        titles = [
            title
            for title, (_, call) in known.items()
            if text in ("".join(each.split()) for each in (title, call))
        ]
        if not titles:
            raise BrmspyError(f"The model has no smooth {given!r}, only {listing(known, 20)}.")
        yield from titles


def _variables_in(model: Model, response: int, call: str, variables: Mapping[str, GridVariable]) -> list[str]:
    """Numbers first, each kind in the order of the call."""
    formulas = model.design.recipe.responses[response].formulas.values()
    term = next(term for each in formulas for term in each.population.terms if term_text(term) == call)
    names = dict.fromkeys(name for name in names_in(*term) if name in variables)
    return sorted(names, key=lambda name: variables[name].is_factor)


def _typical(variable: GridVariable) -> list[Any]:
    return variable.levels if variable.is_factor else [variable.reference]


def _crossed(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    rows = list(product(*map(listed, values.values())))
    return {name: [row[place] for row in rows] for place, name in enumerate(values)}


def _value(model: Model, draws: Draws, position: int, call: str) -> FloatArray:
    """Draws x rows: its terms, and any part of it that is among the population columns."""
    design = model.predictors[position].design
    own = np.array([source.term == call for source in design.sources], dtype=bool)
    total = draws[f"b_{predictor_tag(model, position)}"][:, own] @ design.matrix[:, own].T
    for each in bound_terms(model, position):
        if each.term.smooth_call == call:
            total += each.term.value(each.by_role(draws.values))
    return total
