"""The rows of a conditional effect: what varies, and where the rest is held."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design import as_frame
from brmspy.design.encoded import KINDS
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError
from brmspy.formula import names_in
from brmspy.inference.grids import Variable, by_variable, cross, find, grid_column
from brmspy.model import Model
from brmspy.posterior.options import listed


@dataclass(frozen=True)
class Conditions:
    labels: Sequence[str]
    values: Mapping[str, Sequence[Any]]
    """For each variable that is held, its value in every condition."""


def read_conditions(conditions: Any, variables: Mapping[str, Variable]) -> Conditions:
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
    variables: Mapping[str, Variable],
    effects: str | Sequence[str] | None,
    dpar: str | None,
    main_only: bool,
) -> list[tuple[str, ...]]:
    if effects is not None:
        return [_read_effect(str(text), variables) for text in listed(effects)]
    formulas = model.design.recipe.responses[response].formulas
    found: dict[frozenset[str], tuple[str, ...]] = {}
    for formula in [formulas[dpar]] if dpar and dpar in formulas else formulas.values():
        for term in formula.population.terms:
            names = [name for name in names_in(*term) if name in variables]
            # As in brms, the horizontal axis goes to a number before a factor, and then to one in steps.
            names.sort(key=lambda name: (variables[name].is_factor, not variables[name].is_stepwise))
            for each in [[name] for name in names] if main_only or len(names) > 2 else [names]:
                found.setdefault(frozenset(each), tuple(each))
    return [names for names in found.values() if names]


def _read_effect(text: str, variables: Mapping[str, Variable]) -> tuple[str, ...]:
    parts = [text] if text in variables else [part.strip().strip("`") for part in text.split(":")]
    names = tuple(dict.fromkeys(find(variables, part).name for part in parts))
    if len(names) > 2:
        raise BrmspyError(f"{text!r} has over two predictors. Show two, and pass the others as conditions.")
    return names


def effect_grid(
    known: Mapping[str, Variable],
    variables: Mapping[str, Variable],
    names: Sequence[str],
    conditions: Conditions,
    int_conditions: Mapping[str, Any],
    resolution: int,
) -> pd.DataFrame:
    """In order of condition, then of the first effect, then of the second."""
    int_conditions = by_variable(known, int_conditions)
    varying = {
        name: _values(variables[name], int_conditions.get(name), None if place else resolution)
        for place, name in enumerate(names)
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


def _values(variable: Variable, given: Any, resolution: int | None) -> Sequence[Any]:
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
