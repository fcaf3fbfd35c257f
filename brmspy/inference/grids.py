"""Made-up rows that cross chosen values of the predictors."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design import grouping_columns, predictor_columns, response_columns
from brmspy.design.columns import as_values, match_name
from brmspy.design.encoded import KINDS, read_from_rows
from brmspy.design.factors import label_of, widened
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.families.censoring import is_truncated
from brmspy.formula import Call, Expression, Name, bind, names_in, walk
from brmspy.model import Model, rebind
from brmspy.posterior.options import listed
from brmspy.prediction import Forecast

MAX_CELLS = 200_000
_FACTOR_CALLS = ("factor", "as.factor", "ordered", "relevel")


@dataclass(frozen=True, eq=False)
class GridVariable:
    """A column of the data, as one response's formulas use it."""

    name: str
    in_rows: pd.Series
    calls: frozenset[str]
    """The functions that take it directly."""
    is_predictor: bool
    is_group: bool
    precision: str | None = "float64"

    @cached_property
    def column(self) -> pd.Series:
        """Without the gaps that `mi()` allows."""
        return self.in_rows.dropna() if self.in_rows.hasnans else self.in_rows

    @property
    def is_factor(self) -> bool:
        is_label = self.is_group and not self.is_predictor
        return self.column.dtype.kind not in "fiu" or is_label or not self.calls.isdisjoint(_FACTOR_CALLS)

    @property
    def is_discrete(self) -> bool:
        return self.is_factor or self.is_stepwise

    @property
    def is_stepwise(self) -> bool:
        return any(KINDS[call].is_discrete for call in self.calls & KINDS.keys())

    @cached_property
    def levels(self) -> list[Any]:
        """The values that occur, in order."""
        if isinstance(values := self.column.array, pd.Categorical):
            return values.categories[np.bincount(values.codes).nonzero()[0]].tolist()
        return np.sort(pd.unique(self.column.to_numpy())).tolist()

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's place among the levels."""
        if isinstance(values := self.column.array, pd.Categorical):
            return (np.cumsum(np.bincount(values.codes) > 0) - 1)[values.codes]
        return pd.Index(self.levels).get_indexer(pd.Index(self.column))

    @property
    def is_count(self) -> bool:
        return not self.calls.isdisjoint(("trials", "vint"))

    @property
    def reference(self) -> Any:
        """A factor's first level, or a number's mean; its median where only whole numbers will do."""
        if self.is_factor:
            return self.levels[0]
        if not (self.is_discrete or self.is_count):
            return float(self.column.to_numpy().mean())
        return np.quantile(self.column, 0.5, method="nearest").item()

    def read(self, given: Any) -> list[Any]:
        """A user's value or values, as the column holds them."""
        given = as_values(given)
        # Iterating over a Series would widen a float32 digit for digit.
        is_float = isinstance(given, pd.Series | pd.Index) and given.dtype.kind == "f"
        values = [
            widened(np.array([value]), self.precision).item()
            if isinstance(value, float | np.floating)
            else value
            for value in listed(given.to_numpy() if is_float else given)
        ]
        if not values:
            raise BrmspyError(f"No value is given for {self.name}. Give one, or leave it out.")
        return [self._level(value) if self.is_factor else self._number(value) for value in values]

    def _level(self, value: Any) -> Any:
        known = {label_of(level): level for level in self.levels}
        if self.column.dtype.kind == "b":
            known |= {text: level for level in self.levels for text in (str(level), str(int(level)))}
        if (label := label_of(value)) not in known:
            raise BrmspyError(
                f"{self.name} has no level {value!r}, only {listing(self.levels)}."
                + did_you_mean(label, known)
            )
        return known[label]

    def _number(self, value: Any) -> float:
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise BrmspyError(f"{self.name} is numeric, so it takes finite numbers, not {value!r}.")
        return float(value)


def variables_of(model: Model, response: int) -> dict[str, GridVariable]:
    """Every column that a prediction of the response can read, predictors first."""
    own = [model.design.recipe.responses[response]]
    predictors, groups = predictor_columns(own), grouping_columns(own)
    calls: dict[str, set[str]] = {}
    for call in (
        part for node in term_nodes(model, response) for part in walk(node) if isinstance(part, Call)
    ):
        arguments = [*call.arguments[:1], *(value for key, value in call.keywords if key == "x")]
        for argument in call.arguments if call.function == "vint" else arguments:
            if isinstance(argument, Name) or call.function in ("trials", "vint"):
                for name in names_in(argument):
                    calls.setdefault(name, set()).add(call.function)
        if call.function == "thres" and isinstance(group := bind(call, ("x", "gr"), 0).get("gr"), Name):
            calls.setdefault(group.name, set()).add("factor")
    data, types = model.design.data, model.design.recipe.types
    return {
        name: GridVariable(
            name,
            data[name],
            frozenset(calls.get(name, ())),
            name in predictors,
            name in groups,
            types[name].precision,
        )
        for name in (*predictors, *response_columns(own, observed=False), *groups)
    }


def term_nodes(model: Model, response: int) -> Iterator[Expression]:
    for formula in model.design.recipe.responses[response].formulas.values():
        yield from formula.additions
        yield from read_from_rows(variable for term in formula.population.terms for variable in term)
        yield from (variable for bar in formula.groups for variable in bar.variables)


def find(variables: Mapping[str, GridVariable], name: Any) -> GridVariable:
    if not isinstance(name, str) or (key := match_name(name, variables)) is None:
        raise BrmspyError(
            f"{name!r} is not among the model's predictors ({listing(variables, 20) or 'it has none'}). Name "
            f"a column of the data, without any function around it.{did_you_mean(str(name), variables)}"
        )
    return variables[key]


def by_variable(variables: Mapping[str, GridVariable], given: Mapping[Any, Any]) -> dict[str, Any]:
    """The user's dict, with its keys spelled as in the formula."""
    found = {find(variables, name).name: value for name, value in given.items()}
    if len(found) < len(given):
        raise BrmspyError(f"Two of {listing(given)} name the same column. Keep one.")
    return found


def check_cell_count(count: int, sizes: Mapping[str, int]) -> None:
    if count > MAX_CELLS:
        varying = listing(name for name, size in sizes.items() if size > 1)
        raise BrmspyError(
            f"Crossing {varying} makes at least {count:,} rows; the limit is {MAX_CELLS:,}. "
            "Hold some at fewer values."
        )


def cross(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Each variable's position in every combination. The first varies fastest, as in R."""
    check_cell_count(count := math.prod(sizes.values()), sizes)
    strides = np.cumprod([1, *sizes.values()])
    pairs = zip(sizes.items(), strides, strict=False)
    return {name: np.arange(count) // stride % size for (name, size), stride in pairs}


def grid_column(variable: GridVariable, values: Sequence[Any], positions: np.ndarray) -> Any:
    if not isinstance(own := variable.column.dtype, pd.CategoricalDtype):
        return np.asarray(values)[positions]
    if not own.ordered and list(values) == own.categories.tolist():  # A new dtype takes long to check.
        return pd.Categorical.from_codes(positions, dtype=own)
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return pd.Categorical.from_codes(
        np.array([places[value] for value in values])[positions], pd.Index(places)
    )


def per_trial(
    rows: Forecast, variables: Mapping[str, GridVariable], given: Collection[str]
) -> Forecast | None:
    """The same rows with one trial each, so that a mean is a probability; None if that does not apply."""
    position, responses = rows.responses[0], list(rows.model.design.responses)
    observations = responses[position].observations
    is_chosen = any("trials" in variables[name].calls and not variables[name].is_predictor for name in given)
    if observations.trials is None or is_chosen or is_truncated(observations):
        return None
    single = replace(observations, trials=np.ones_like(observations.trials))
    responses[position] = replace(responses[position], observations=single)
    # Through the design, from which any subset of the rows is taken afresh.
    return replace(rows, model=rebind(rows.model, replace(rows.model.design, responses=tuple(responses))))
