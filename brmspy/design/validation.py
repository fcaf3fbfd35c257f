"""Faults that no prior or family can fix. `build_design` refuses them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from brmspy.design.columns import find_column, match_name
from brmspy.design.encoded import GroupTerm, PredictorDesign, ResponseDesign
from brmspy.design.matrices import Coder
from brmspy.design.recipe import INTERCEPT, ResponseFormula, formulas_of, grouping_columns, predictor_columns
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.formula import Functions, Name, names_in, parse_expression

MAX_GROUP_COLUMNS = 200


def read_functions(functions: Functions | None) -> Functions:
    if functions is not None and not (
        isinstance(functions, Mapping) and all(map(callable, functions.values()))
    ):
        raise BrmspyError("functions= must map names to functions, as in functions={'cube': lambda x: x**3}.")
    return dict(functions or {})


def check_formulas(responses: Sequence[ResponseFormula]) -> None:
    for response in responses:
        formula = response.formulas["mu"]
        if len(formula.responses) != 1:
            raise BrmspyError(f"The formula {formula} needs one response before the '~'.")
        for each in response.formulas.values():
            if formula.responses in each.population.terms:
                raise BrmspyError(
                    f"The response {formula.responses[0]} is also its own predictor. Remove that term."
                )
    for name in (*predictor_columns(responses), *grouping_columns(responses)):
        if "__" in name:
            raise BrmspyError(
                f"The name {name!r} has '__', which separates the parts of parameter names. Rename it."
            )


def check_reserved_intercept(responses: Sequence[ResponseFormula], frame: pd.DataFrame) -> None:
    if any((INTERCEPT,) in formula.population.terms for formula in formulas_of(responses)):
        column = find_column(frame, INTERCEPT.name)
        if column is not None and not column.dropna().isin([1]).all():
            raise BrmspyError("'Intercept' is reserved for a column of ones. Rename your column 'Intercept'.")


def read_contrasts(contrasts: Mapping[str, Any] | None) -> dict[str, Any]:
    if contrasts is not None and not (
        isinstance(contrasts, Mapping) and all(isinstance(key, str) for key in contrasts)
    ):
        raise BrmspyError(
            "contrasts= must map factors to their coding, as in contrasts={'condition': 'sum'}."
        )
    return dict(contrasts or {})


def contrast_names(requested: Collection[str]) -> list[str]:
    """Whatever in the keys may be a column's name."""
    names = list(requested)
    for key in requested:
        with suppress(BrmspyError):
            names += names_in(parse_expression(key))
    return names


def spelled_as_in_formula(
    requested: Mapping[str, Any], frame: pd.DataFrame, used: Iterable[str]
) -> dict[str, Any]:
    """A formula and a key may reach one column by names that differ in stray spaces."""
    columns = {name: match_name(name, frame.columns) for name in used} if requested else {}
    spelled: dict[str, Any] = {}
    for key, coding in requested.items():
        column = match_name(key, frame.columns)
        for name in [name for name in columns if column is not None and columns[name] == column] or [key]:
            if name in spelled:
                raise BrmspyError(f"contrasts= names the column {name!r} twice, once as {key!r}. Keep one.")
            spelled[name] = coding
    return spelled


def contrast_columns(frame: pd.DataFrame, requested: Iterable[str]) -> tuple[str, ...]:
    """These stay in the design's data even if unused, so that the same contrasts can be applied to it."""
    return tuple(name for key in requested for name in _columns_of(frame, key))


def _columns_of(frame: pd.DataFrame, key: str) -> tuple[str, ...]:
    if find_column(frame, key) is not None:
        return (key,)
    names = names_in(parse_expression(key)) if "(" in key or "`" in key else ()
    if not names or any(find_column(frame, name) is None for name in names):
        suggestion = did_you_mean(key, map(str, frame.columns))
        raise BrmspyError(f"contrasts= names {key!r}, which is not a column of the data.{suggestion}")
    return names


def check_contrasts_used(coder: Coder, predictors: Collection[str]) -> None:
    """Contrasts for a column that the formula lacks are harmless, so that several models can share them."""
    for key in coder.requested.keys() - coder.used_requests:
        if key in predictors and coder.variables.recipe.types[key].kind == "number":
            raise BrmspyError(
                f"contrasts= names {key!r}, which is numeric. Write factor({Name(key)}) in the formula, "
                f"or use data[{key!r}].astype('category')."
            )
        if key not in coder.variables.recipe.types and (
            near := did_you_mean(key, coder.contrasted - coder.requested.keys())
        ):
            raise BrmspyError(f"contrasts= names {key!r}, which is not a factor of the formula.{near}")


def check_structure(responses: Sequence[ResponseDesign]) -> None:
    check_name_collisions((response.name, response.label) for response in responses)
    for response in responses:
        for predictor in response.predictors.values():
            check_coefficient_names(predictor)
            check_duplicated_group_coefficients(predictor.groups)
            for term in predictor.groups:
                check_group_size(term)


def check_name_collisions(named: Iterable[tuple[str, str]]) -> None:
    """Each pair is a name and what it stands for."""
    seen: dict[str, str] = {}
    for name, source in named:
        if name in seen:
            raise BrmspyError(
                f"The names clash: {seen[name]} and {source} would both be named {name!r}. "
                "Rename a column or a level, or remove one of the two if they are the same."
            )
        seen[name] = source


def _named_columns(part: PredictorDesign | GroupTerm) -> list[tuple[str, str]]:
    return [
        (coef, source.term if source.text == source.term else f"a coefficient of {source.term}")
        for coef, source in zip(part.coefs, part.sources, strict=True)
    ]


def check_coefficient_names(predictor: PredictorDesign) -> None:
    check_name_collisions(_named_columns(predictor))
    for term in predictor.groups:
        check_name_collisions(_named_columns(term))


def check_duplicated_group_coefficients(terms: Sequence[GroupTerm]) -> None:
    seen: set[tuple[frozenset[str], str]] = set()
    for term in terms:
        for coef in term.coefs:
            if (key := (frozenset(term.group.split(":")), coef)) in seen:
                raise BrmspyError(
                    f"The group effect {coef!r} of {term.group} is duplicated: it is in two group terms. "
                    "Keep it in one. A term has an intercept unless it starts with 0, as in (0 + x | g)."
                )
            seen.add(key)


def check_group_size(term: GroupTerm) -> None:
    if len(term.levels) < 2:
        raise BrmspyError(
            f"The grouping factor {term.group} has only one level, {term.levels[0]!r}, "
            "so variation between its levels cannot be estimated. Remove its group term."
        )
    if len(term.coefs) > MAX_GROUP_COLUMNS:
        raise BrmspyError(
            f"A term of {term.group} has {len(term.coefs):,} effects; the limit is {MAX_GROUP_COLUMNS}. "
            f"For a factor f with many levels, write (1 | {term.group}:f) instead."
        )
