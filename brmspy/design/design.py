"""Formulas bound to data: every response's arrays, their recipe, and outside values on the same rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray, map_arrays
from brmspy.design.columns import as_frame, as_values, column_of, find_column, has_index, precision_of
from brmspy.design.compositions import check_totals, read_columns
from brmspy.design.encoded import (
    KINDS,
    SPECIFIC,
    Observations,
    PredictorDesign,
    ResponseDesign,
    response_name,
)
from brmspy.design.hazards import read_baseline
from brmspy.design.labelled import Matrices
from brmspy.design.latent import Latent, check_latent_variables, read_latent
from brmspy.design.matrices import Coder, MatrixBuilder
from brmspy.design.newdata import read_newdata
from brmspy.design.ordinal import read_ordinal
from brmspy.design.predictors import PredictorBuilder
from brmspy.design.recipe import (
    INTERCEPT,
    SCORING_ONLY,
    Recipe,
    ResponseFormula,
    formulas_of,
    gapped_columns,
    interval_columns,
    nlpars_of,
    predictor_columns,
    required_columns,
)
from brmspy.design.response import add_term, log_jacobian, read_response, untransformed_reach
from brmspy.design.series import read_series
from brmspy.design.splines import Knots, check_knots_used
from brmspy.design.table import ColumnType, DataTable, Dropped, complete_rows
from brmspy.design.validation import (
    check_contrasts_used,
    check_formulas,
    check_nonlinear_names,
    check_reserved_intercept,
    check_structure,
    contrast_columns,
    contrast_names,
    read_contrasts,
    read_functions,
    spelled_as_in_formula,
)
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, Functions, Name, names_in
from brmspy.formula.latent import ROW_TERMS, check_latent_calls, row_terms
from brmspy.formula.specific import split_specific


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
    latent: tuple[Latent, ...] = ()

    @property
    def imputed_counts(self) -> dict[str, int]:
        """By response with gaps."""
        own = (each for each in self.latent if each.response is not None and each.is_missing.any())
        return {each.label: int(each.is_missing.sum()) for each in own}

    def take(self, rows: Any) -> Design:
        """Some rows, by position, mask or slice. Levels, centres and the recipe stay."""
        rows = np.arange(*rows.indices(len(self.positions))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows.astype(np.int64, copy=False)
        responses, latent = map_arrays(
            itemgetter(rows), (self.responses, self.latent), keep=("centres", "sources")
        )
        return replace(
            self,
            responses=responses,
            latent=latent,
            data=self.data.iloc[rows],
            positions=self.positions[rows],
        )

    def encode(
        self,
        newdata: Any,
        *,
        response: bool,
        groups: Collection[str] | None = None,
        allow_new_levels: bool = False,
        is_exact: bool = False,
    ) -> Design:
        """New data through the recipe. The terms of a group not in `groups` stay, as columns of zeros.

        With `is_exact`, the values in `me()` and `mi()` are the true ones, and need no SD.
        """
        table = read_newdata(self.recipe, newdata, response, groups, allow_new_levels, is_exact)
        coder, latent = _coder(Variables(table, self.recipe, self.functions, learning=False), {}, is_exact)
        responses = _encode(
            PredictorBuilder(MatrixBuilder(coder), groups, allow_new_levels, latent), response
        )
        return replace(
            self,
            responses=responses,
            latent=tuple(latent.values()),
            data=table.to_frame(),
            positions=table.positions,
            dropped=Dropped(),
        )

    @property
    def inherited_gaps(self) -> list[str]:
        """Columns that these formulas do not need, whose missing values cost an earlier model its rows."""
        required = required_columns(self.recipe.responses)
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
    data2: Matrices | None = None,
    knots: Knots | None = None,
) -> Design:
    """Drop incomplete rows, learn the recipe from the rest, and encode them.

    Where `data` are a design's own, its recipe, `earlier`, tells what the user's data were like.
    """
    responses, requested, functions = tuple(responses), read_contrasts(contrasts), read_functions(functions)
    for formula in formulas_of(responses):
        check_latent_calls(formula, KINDS)
    check_latent_variables(responses)
    optional = interval_columns(responses) + gapped_columns(responses)
    required = required_columns(responses)
    check_formulas(responses)
    nlpars = [name for response in responses for name in nlpars_of(response.formulas)]
    frame = as_frame(data, {*required, *nlpars, *optional, *contrast_names(requested), INTERCEPT.name})
    check_reserved_intercept(responses, frame)
    check_nonlinear_names(responses, frame)
    requested = spelled_as_in_formula(requested, frame, required)
    optional += contrast_columns(frame, requested)
    origins = {name: each.origin for name, each in earlier.types.items()} if earlier else {}
    table, lost = complete_rows(frame, required, [name for name in optional if name not in required], origins)
    _check_subsets(responses, table)
    precisions = {name: each.precision for name, each in earlier.types.items()} if earlier else {}
    types = {
        name: ColumnType.of(column, precisions.get(name, precision_of(column_of(frame, name))))
        for name, column in table.columns.items()
    }
    is_indexed = earlier.has_index if earlier else has_index(data)
    recipe = Recipe(
        responses, center, types, lost, has_index=is_indexed, data2=data2 or {}, knots=knots or {}
    )
    coder, latent = _coder(Variables(table, recipe, functions, learning=True), requested)
    built = _encode(PredictorBuilder(MatrixBuilder(coder), latent=latent), observed=True)
    check_contrasts_used(coder, predictor_columns(responses))
    if earlier is None:  # An update may drop the smooth that they served.
        check_knots_used(recipe.knots, coder.knotted)
    check_structure(built)
    for factor, place in _uses_by_level(built):
        coder.by_level[factor].append(place)
    coding = coder.describe() + _coding_remarks(built)
    return Design(
        built,
        table.to_frame(),
        table.positions,
        table.dropped,
        recipe,
        coding,
        functions,
        tuple(latent.values()),
    )


def _check_subsets(responses: Sequence[ResponseFormula], table: DataTable) -> None:
    """Dropping a row for what only a subset needs would cost the other responses their data."""
    whole = [each for each in responses if "subset" not in row_terms(each.formulas["mu"])]
    needed = required_columns(whole)
    for name in (name for name in table.dropped.by_column if len(responses) > 1 and name not in needed):
        raise BrmspyError(
            f"{name!r} has missing values, and only a response with subset() reads it. Outside the subset, "
            "fill them with any value that occurs inside, which the fit ignores; and drop the others."
        )


def _coder(
    variables: Variables, requested: Mapping[str, Any], is_exact: bool = False
) -> tuple[Coder, dict[str, Latent]]:
    """It takes each latent variable for a number, its stand-in."""
    latent = read_latent(variables, is_exact)
    return Coder(variables.given({call: each.value for call, each in latent.items()}), requested), latent


def _encode(builder: PredictorBuilder, observed: bool) -> tuple[ResponseDesign, ...]:
    built = []
    own = {each.response: each for each in builder.latent.values()}
    for position, response in enumerate(builder.variables.recipe.responses):
        formula = response.formulas["mu"]
        node = formula.responses[0]
        is_read = observed and position not in own
        if response.kind == "ordinal":
            observations = read_ordinal(builder.variables, formula, response.has_hurdle, is_read)
        elif isinstance(node, Call) and node.function == "cbind":
            observations = read_columns(builder.variables, node, response.columns, observed)
        else:
            observations = Observations(*read_response(builder.variables, node, response.kind, is_read))
        if position in own:
            observations = replace(
                observations, y=np.where(own[position].is_absent, np.nan, own[position].value)
            )
        for call in formula.additions:
            if observed and call.function == "bhaz":
                observations = read_baseline(builder.variables, observations, call, str(node))
            elif call.function not in ROW_TERMS and (observed or call.function not in SCORING_ONLY):
                observations = add_term(builder.variables, observations, call)
        if isinstance(node, Call) and response.columns:
            check_totals(builder.variables, node, observations)
        common, specific = split_specific(formula)
        formulas = {**response.formulas, "mu": common} | ({SPECIFIC: specific} if specific else {})
        predictors = {
            dpar: builder.build(each, dpar not in response.contrasted) for dpar, each in formulas.items()
        }
        if position in own and (outside := own[position].outside) is not None and builder.variables.learning:
            predictors = {dpar: _centred_on(each, ~outside) for dpar, each in predictors.items()}
        nlpars = {name: predictors.pop(name) for name in nlpars_of(response.formulas)}
        label = node.name if isinstance(node, Name) else str(node)
        series = read_series(builder.variables, formula, observations.y)
        built.append(
            ResponseDesign(response_name(label), label, observations, predictors, nlpars, series=series)
        )
    return tuple(built)


def _centred_on(design: PredictorDesign, rows: BoolArray) -> PredictorDesign:
    is_centred = [each == "b" and "Intercept" in design.classes for each in design.classes]
    return replace(design, centres=design.matrix[rows].mean(axis=0) * is_centred)


def _uses_by_level(responses: Sequence[ResponseDesign]) -> Iterator[tuple[str, str]]:
    """Each factor that enters a term as indicators, with that term in words."""
    for response in responses:
        for dpar, part in response.every_predictor.items():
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
    terms = [term for each in responses for part in each.every_predictor.values() for term in part.groups]
    groups = dict.fromkeys(
        term.group
        for term in terms
        if not term.correlated and any("contrasts" in source.codings for source in term.sources)
    )
    remark = "the effects by {} are uncorrelated under this coding; another coding is another model"
    return (remark.format(", ".join(groups)),) if groups else ()


def places_of(labels: pd.Index, among: pd.Index) -> IntArray | None:
    """None unless each of the labels has one place there."""
    if not among.is_unique or labels.nlevels != among.nlevels:
        return None
    places = among.get_indexer(labels)
    return places.astype(np.int64) if (places >= 0).all() else None


def source_column(design: Design, source: Any, name: str) -> pd.Series | None:
    """A column of the data that the design was made from; without those, one of its own."""
    if source is None:
        return find_column(design.data, name)
    column = find_column(as_frame(source, [name]), name)
    return None if column is None else column.iloc[design.positions]


def row_values(design: Design, source: Any, what: str, given: Any, *, realign: bool = True) -> pd.Series:
    """One for each of the design's rows, in their order. Those of dropped rows may be among the given.

    Without `realign`, a Series must have the data's own index.
    """
    values = given.to_flat_index() if isinstance(given, pd.MultiIndex) else as_values(given)
    is_column = isinstance(values, list | tuple) or np.ndim(values) == 1
    series = pd.Series(values if is_column else [])
    size = len(design.positions)
    rows = None
    if len(series) == size:
        rows = np.arange(size)
    elif len(series) == size + design.dropped.count and design.positions.max() < len(series):
        rows = design.positions
    if isinstance(given, pd.Series) and (rows is None or not given.index[rows].equals(design.data.index)):
        if not realign:
            raise _unclear_rows(what)
        rows = _rows_of_series(design, source, what, given, rows)
    if rows is None:
        raise BrmspyError(f"{what} must name a column, or have one value for each of the fit's {size} rows.")
    return series.iloc[rows]


def _rows_of_series(
    design: Design, source: Any, what: str, given: pd.Series, in_order: IntArray | None
) -> IntArray | None:
    """By label, as in pandas, unless the data's own column of that name agrees only by position."""
    by_label = places_of(design.data.index, given.index)
    name = given.name if given.index.nlevels == design.data.index.nlevels else None
    own = source_column(design, source, name) if isinstance(name, str) else None
    for rows in (by_label, in_order):
        if own is not None and rows is not None and _plain(given.iloc[rows]).equals(_plain(own)):
            return rows
    if given.index.equals(pd.RangeIndex(len(given))):
        return in_order if by_label is None else by_label
    # Data without an index may have been made from the Series' frame before it was reordered, or after.
    if by_label is None or not design.recipe.has_index:
        raise _unclear_rows(what)
    return by_label


def _unclear_rows(what: str) -> BrmspyError:
    return BrmspyError(
        f"The index of {what} does not match the fit's data, so it is unclear which row each value belongs "
        "to. Add it to the data and pass its name, or pass .to_numpy() to pair them by position."
    )


def _plain(values: pd.Series) -> pd.Series:
    return values.astype(object).reset_index(drop=True)
