"""Formulas bound to data: the arrays of every response, and the recipe that made them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, IntArray, map_arrays
from brmspy.design import usage
from brmspy.design.data.cleaning import Dropped, complete_rows
from brmspy.design.data.columns import precision_of
from brmspy.design.data.frames import as_frame, column_of, has_index
from brmspy.design.data.newdata import read_newdata
from brmspy.design.expressions.variables import Variables
from brmspy.design.naming import response_name
from brmspy.design.recipe import ColumnType, Recipe, ResponseFormula
from brmspy.design.records import Observations, ResponseDesign
from brmspy.design.response.additions import add_term
from brmspy.design.response.jacobian import log_jacobian, untransformed_reach
from brmspy.design.response.values import read_response
from brmspy.design.terms.coding import Coder
from brmspy.design.terms.matrices import MatrixBuilder
from brmspy.design.terms.predictors import PredictorBuilder
from brmspy.design.validation import (
    check_contrasts_used,
    check_formulas,
    check_reserved_intercept,
    check_structure,
    contrast_columns,
    contrast_names,
    read_contrasts,
    read_functions,
    spelled_as_in_formula,
)
from brmspy.formula import Expression, Functions, Name, names_in


@dataclass(frozen=True, eq=False)
class Design:
    responses: tuple[ResponseDesign, ...]
    data: pd.DataFrame
    """A cleaned copy of the used columns on the kept rows, with the user's index. Text is Categorical."""
    positions: IntArray
    """The kept rows' positions in the user's frame."""
    dropped: Dropped
    recipe: Recipe
    coding: tuple[str, ...]
    """One line for each factor among the predictors, and one if the model depends on that coding."""
    functions: Functions = field(default_factory=dict)

    def take(self, rows: Any) -> Design:
        """Some rows, by position, mask or slice. Levels, centres and the recipe stay."""
        rows = np.arange(*rows.indices(len(self.positions))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows.astype(np.int64, copy=False)
        responses = map_arrays(itemgetter(rows), self.responses, keep=("centres", "sources"))
        return replace(self, responses=responses, data=self.data.iloc[rows], positions=self.positions[rows])

    def encode(
        self,
        newdata: Any,
        *,
        response: bool,
        groups: Collection[str] | None = None,
        allow_new_levels: bool = False,
    ) -> Design:
        """New data through the recipe. The terms of a group not in `groups` stay, as columns of zeros."""
        table = read_newdata(self.recipe, newdata, response, groups, allow_new_levels)
        coder = Coder(Variables(table, self.recipe, self.functions, learning=False), {})
        responses = _encode(PredictorBuilder(MatrixBuilder(coder), groups, allow_new_levels), response)
        return replace(
            self, responses=responses, data=table.to_frame(), positions=table.positions, dropped=Dropped()
        )

    @property
    def inherited_gaps(self) -> list[str]:
        """Columns that these formulas do not need, whose missing values cost an earlier model its rows."""
        required = usage.required_columns(self.recipe.responses)
        return [name for name in self.dropped.by_column if name not in required]

    def log_jacobian(self, response_position: int) -> tuple[str, FloatArray] | None:
        """The response's column and each row's log|dy/dcolumn|, if y is monotone in one column."""
        return log_jacobian(*self._response(response_position))

    def untransformed_reach(self, response_position: int, reach: FloatArray) -> FloatArray:
        """Distances from a response that has a `log_jacobian`, on the scale of its column."""
        return untransformed_reach(*self._response(response_position), reach) if reach.any() else reach

    def _response(self, position: int) -> tuple[Variables, Expression]:
        node = self.recipe.responses[position].formulas["mu"].responses[0]
        table, _ = complete_rows(self.data, names_in(node), (), {})
        return Variables(table, self.recipe, self.functions, learning=False), node


def build_design(
    responses: Sequence[ResponseFormula],
    data: Any,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    center: bool = True,
    earlier: Recipe | None = None,
) -> Design:
    """Drop incomplete rows, learn the recipe from the rest, and encode them.

    Where `data` are a design's own, its recipe, `earlier`, tells what the user's data were like.
    """
    responses, requested, functions = tuple(responses), read_contrasts(contrasts), read_functions(functions)
    optional = usage.interval_columns(responses)
    required = usage.required_columns(responses)
    check_formulas(responses)
    frame = as_frame(data, {*required, *optional, *contrast_names(requested), usage.INTERCEPT.name})
    check_reserved_intercept(responses, frame)
    requested = spelled_as_in_formula(requested, frame, required)
    optional += contrast_columns(frame, requested)
    origins = {name: each.origin for name, each in earlier.types.items()} if earlier else {}
    table, lost = complete_rows(frame, required, [name for name in optional if name not in required], origins)
    precisions = {name: each.precision for name, each in earlier.types.items()} if earlier else {}
    types = {
        name: ColumnType.of(column, precisions.get(name, precision_of(column_of(frame, name))))
        for name, column in table.columns.items()
    }
    recipe = Recipe(
        responses, center, types, lost, has_index=earlier.has_index if earlier else has_index(data)
    )
    coder = Coder(Variables(table, recipe, functions, learning=True), requested)
    built = _encode(PredictorBuilder(MatrixBuilder(coder)), observed=True)
    check_contrasts_used(coder, usage.predictor_columns(responses))
    check_structure(built)
    for factor, place in _uses_by_level(built):
        coder.by_level[factor].append(place)
    coding = coder.describe() + _coding_remarks(built)
    return Design(built, table.to_frame(), table.positions, table.dropped, recipe, coding, functions)


def _encode(builder: PredictorBuilder, observed: bool) -> tuple[ResponseDesign, ...]:
    built = []
    for response in builder.variables.recipe.responses:
        formula = response.formulas["mu"]
        node = formula.responses[0]
        observations = Observations(*read_response(builder.variables, node, response.kind, observed))
        for call in formula.additions:
            if observed or call.function not in usage.SCORING_ONLY:
                observations = add_term(builder.variables, observations, call)
        predictors = {dpar: builder.build(each) for dpar, each in response.formulas.items()}
        label = node.name if isinstance(node, Name) else str(node)
        built.append(ResponseDesign(response_name(label), label, observations, predictors))
    return tuple(built)


def _uses_by_level(responses: Sequence[ResponseDesign]) -> Iterator[tuple[str, str]]:
    """Each factor that enters a term as indicators, with that term in words."""
    for response in responses:
        for dpar, part in response.predictors.items():
            owner = f" of {dpar}" * (dpar != "mu")
            if len(responses) > 1 or (dpar == "mu" and len(response.predictors) > 1):
                owner += f" of {response.label}"
            places = [(each, f"population-level term {each.term}") for each in part.sources]
            places += [
                (each, f"term {each.term} by {bar.group}") for bar in part.groups for each in bar.sources
            ]
            for source, place in places:
                for variable, coding in zip(source.variables, source.codings, strict=True):
                    if coding == "indicators":
                        yield variable, f"the {place}{owner}"


def _coding_remarks(responses: Sequence[ResponseDesign]) -> tuple[str, ...]:
    """Zero correlations are a claim about particular columns, so there the coding is part of the model."""
    terms = [term for each in responses for part in each.predictors.values() for term in part.groups]
    groups = dict.fromkeys(
        term.group
        for term in terms
        if not term.correlated and any("contrasts" in source.codings for source in term.sources)
    )
    remark = "the effects by {} are uncorrelated under this coding; another coding is another model"
    return (remark.format(", ".join(groups)),) if groups else ()
