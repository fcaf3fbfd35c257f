"""A response as columns of a frame: stand-ins for one that is yet to be measured, and simulated values."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design import ResponseFormula, build_design
from brmspy.design.columns import column_of, find_column, match_name
from brmspy.design.encoded import response_name
from brmspy.design.factors import are_numbers
from brmspy.errors import BrmspyError
from brmspy.formula import (
    RESPONSE_TERMS,
    Call,
    Expression,
    Formula,
    Functions,
    Name,
    bind,
    evaluate,
    is_call,
    names_in,
    parse_formula,
)
from brmspy.formula.latent import allows_gaps, row_terms
from brmspy.model import Response, ResponseSpecification, Specification
from brmspy.planning.designs import MOST_ROWS

_STARTS = (np.linspace(0.4, 0.6, 3), np.linspace(1e4, 2e4, 3), np.linspace(-2e4, -1e4, 3))
"""Values among which a transform, such as log(rt - 200) or qlogis(p), is likely to be defined."""


def on_model_scale(specification: Specification) -> Specification:
    """With each transformed response, such as log(rt), read from a column of that name."""
    formulas = {}
    for position, response in enumerate(specification.responses):
        formula = response.formulas["mu"]
        if not (
            isinstance(node := formula.responses[0], Name) or is_call(node, "cbind") or allows_gaps(formula)
        ):
            formulas[position, "mu"] = replace(formula, responses=(Name(str(node)),))
    return specification.with_formulas(formulas)


def gaps_in(specification: Specification, frame: pd.DataFrame) -> dict[str, BoolArray]:
    """Under `mi()` or `subset()`, a response that the design has in some rows stays missing in the rest."""
    formulas = [each.formulas["mu"] for each in specification.responses]
    simulated = set(names_in(*(each.responses[0] for each in formulas)))
    # A subset that another response chooses is new in each data set.
    kept = (each for each in formulas if simulated.isdisjoint(names_in(*_arguments(each, "subset").values())))
    names = names_in(*(each.responses[0] for each in kept if allows_gaps(each)))
    columns = {name: column for name in names if (column := find_column(frame, name)) is not None}
    return {name: column.isna().to_numpy() for name, column in columns.items() if column.notna().any()}


def repeated_by_weight(specification: Specification, frame: pd.DataFrame) -> pd.DataFrame:
    """A row that counts several times stands for as many observations, each with its own response."""
    stated = [_arguments(each.formulas["mu"], "weights") for each in specification.responses]
    if (node := next((each["x"] for each in stated if each), None)) is None:
        return frame
    if np.isin(counts := _value(node, frame, specification.functions), (0, 1)).all() and all(
        each in ({}, {"x": node}) for each in stated
    ):
        return frame
    is_plain = isinstance(node, Name) and all(each == {"x": node} for each in stated)
    if not (is_plain and (counts % 1 == 0).all() and counts.min() >= 0 and counts.sum() <= MOST_ROWS):
        raise BrmspyError(
            f"weights({node}) can be simulated only as counts of rows: one column of whole numbers, the same "
            f"for every response, that sum to at most {MOST_ROWS:,}. Plan with a model that has no weights."
        )
    rows = np.repeat(np.arange(len(frame)), counts.astype(np.int64))
    return assigned(frame.iloc[rows].reset_index(drop=True), {names_in(node)[0]: 1})


def as_measured(
    response: ResponseSpecification, y: FloatArray, frame: pd.DataFrame, functions: Functions, rng: Generator
) -> FloatArray:
    """With the error of `mi(sdy)`."""
    sdy = row_terms(response.formulas["mu"]).get("mi", {}).get("sdy")
    return y if sdy is None else rng.normal(y, np.nan_to_num(_value(sdy, frame, functions)))


def assigned(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A copy. The formula's name for a column may differ from the frame's in stray spaces."""
    frame = frame.copy(deep=False)
    for name, values in columns.items():
        key = match_name(name, frame.columns.tolist())
        frame[name if key is None else key] = values
    return frame


def stand_ins(specification: Specification, frame: pd.DataFrame, stated: Collection[str]) -> dict[str, Any]:
    """Values that each family accepts, and that leave its default priors centred on zero."""
    columns: dict[str, Any] = {}
    for response, plain in zip(specification.responses, on_model_scale(specification).responses, strict=True):
        formula, family, rows = plain.formulas["mu"], plain.family, np.arange(len(frame))
        node = formula.responses[0]
        if isinstance(node, Call) and family.distribution.columns:
            names = _column_names(node)
            if family.distribution.columns == "shares":
                columns |= dict.fromkeys(names, 1 / len(names))
                continue
            total = _arguments(formula, "trials")["x"]
            if lacking := [name for name in names_in(total) if name in names and name not in frame]:
                raise BrmspyError(
                    f"trials({total}) needs {lacking[0]!r}, which is yet to be simulated. Put each row's "
                    "total in a column of the design, and write trials(n)."
                )
            columns |= dict.fromkeys(names, 0) | {names[0]: _value(total, frame, specification.functions)}
            continue
        if not isinstance(node, Name):  # A transform under mi(), such as a logarithm.
            columns |= dict.fromkeys(names_in(node), np.linspace(1.4, 1.6, len(frame)))
            continue
        if family.kind in ("real", "count"):
            columns[node.name] = _numbers(plain, frame, specification.functions)
        else:
            suffix = f"{response_name(node.name)}_" * (len(specification.responses) > 1)
            columns[node.name] = _labels(response, frame, stated, suffix)
        columns |= _outcome_flags(formula, rows % 2 == 0, frame)
    return columns


def _arguments(formula: Formula, term: str) -> dict[str, Expression]:
    call = next((each for each in formula.additions if each.function == term), None)
    return {} if call is None else bind(call, RESPONSE_TERMS[term], 0)


def _value(node: Expression, frame: pd.DataFrame, functions: Functions) -> FloatArray:
    values = {name: pd.to_numeric(column_of(frame, name)).to_numpy(float) for name in names_in(node)}
    return np.broadcast_to(evaluate(node, values, functions), len(frame)).astype(float)


def _numbers(response: ResponseSpecification, frame: pd.DataFrame, functions: Functions) -> FloatArray:
    formula, support = response.formulas["mu"], response.family.distribution.support
    bounds, trials = _arguments(formula, "trunc"), _arguments(formula, "trials")
    lower, upper = (
        _value(bounds[name], frame, functions) if name in bounds else np.full(len(frame), np.inf * sign)
        for name, sign in (("lb", -1), ("ub", 1))
    )
    lower, upper = np.fmax(lower, support.lower), np.fmin(upper, support.upper)
    if response.family.kind == "count":
        upper = np.fmin(upper, _value(trials["x"], frame, functions)) if trials else upper
        return np.clip(1.0, np.ceil(lower), np.floor(upper))
    margin = np.minimum((upper - lower) / 2, 1)
    centres = np.clip(0.0, lower + margin, upper - margin)
    return centres + margin * np.linspace(-0.04, 0.04, len(frame))


def _labels(
    response: ResponseSpecification, frame: pd.DataFrame, stated: Collection[str], suffix: str
) -> Any:
    """The categories are those of the design's own column; or, if ordered, one more than the thresholds."""
    formula, family = response.formulas["mu"], response.family
    node = formula.responses[0]
    column = find_column(frame, node.name) if isinstance(node, Name) else None
    if column is not None and isinstance(column.dtype, pd.CategoricalDtype):
        codes = np.arange(len(frame)) % len(column.dtype.categories)
        return pd.Categorical.from_codes(codes, dtype=column.dtype)
    pattern = re.compile(rf"b_{re.escape(suffix)}Intercept\[(?:.*,)?(\d{{1,3}})\]")
    count = max((int(found[1]) for name in stated if (found := pattern.fullmatch(name))), default=0)
    is_equidistant = family.distribution.chosen_options.get("threshold") == "equidistant"
    if family.kind == "binary":
        return np.arange(len(frame)) % 2
    if family.kind == "ordinal" and "x" in _arguments(formula, "thres"):
        return np.ones(len(frame), dtype=np.int64)
    if family.kind == "ordinal" and count > is_equidistant:
        return np.full(len(frame), count + 1)
    ordinal = f"write {node} | thres(4) for five categories; or " * (family.kind == "ordinal")
    raise BrmspyError(
        f"The categories of {node} are unknown. To state them, {ordinal}give the design an empty column, as "
        f"in design[{str(node)!r}] = pd.Categorical([None] * len(design), ['a', 'b', 'c']"
        f"{', ordered=True' * bool(ordinal)})."
    )


def _column_names(node: Call) -> list[str]:
    parts = [*node.arguments, *(value for _, value in node.keywords)]
    if not all(isinstance(part, Name) for part in parts):
        raise BrmspyError(f"To be simulated, each part of {node} must be a plain column.")
    return list(names_in(*parts))


def _outcome_flags(formula: Formula, is_upper: Any, frame: pd.DataFrame) -> dict[str, Any]:
    """The columns of cens(), by which nothing is censored, and of dec()."""
    columns: dict[str, Any] = {}
    for term, wanted in ("cens", np.zeros(len(frame), dtype=bool)), ("dec", is_upper):
        if (node := _arguments(formula, term).get("x")) is None:
            continue
        (name, *others), codes = names_in(node) or ("", ""), None
        with suppress(BrmspyError):
            codes = None if others else evaluate(node, {name: np.array([0.0, 1.0])}).tolist()
        if codes not in ([0, 1], [1, 0]):
            raise BrmspyError(f"To be simulated, {term}({node}) must read one column of 0s and 1s.")
        columns[name] = (wanted ^ (codes == [1, 0])).astype(np.int64)
    ends = _arguments(formula, "cens").get("y2")
    return columns | dict.fromkeys(names_in(ends) if ends else (), 0.0)


def simulated_columns(
    specified: ResponseSpecification,
    response: Response,
    y: FloatArray,
    frame: pd.DataFrame,
    functions: Functions,
) -> dict[str, Any]:
    """From values as the model codes them, with a time negative where the choice in dec() is the lower."""
    formula, categories = specified.formulas["mu"], response.observations.categories
    node, columns = formula.responses[0], _outcome_flags(formula, y > 0, frame)
    if isinstance(node, Call) and response.family.distribution.columns:
        whole = response.family.distribution.columns == "counts"
        return dict(zip(_column_names(node), y.T.astype(np.int64) if whole else y.T, strict=True))
    if categories:
        if isinstance(node, Call) and is_call(node, "factor", "ordered", "as.factor", "as.ordered"):
            node = node.arguments[0]
        if not isinstance(node, Name):
            raise _not_invertible(node)
        return {node.name: _categorical(response, y.astype(np.int64))}
    y = abs(y) if _arguments(formula, "dec") else y
    if not isinstance(node, Name):
        return columns | _untransformed(node, y, frame, functions)
    is_count = response.family.kind == "count" and y.max() < 2**62
    return columns | {node.name: y.astype(np.int64) if is_count else y}


def _categorical(response: Response, codes: Any) -> Any:
    """A Categorical keeps the categories that no row has. The usual codings of two values need none."""
    categories = response.observations.categories
    if categories == ("FALSE", "TRUE"):
        return codes.astype(bool)
    if categories == ("0", "1"):
        return codes
    labels = pd.to_numeric(list(categories)) if are_numbers(categories) else categories
    return pd.Categorical.from_codes(codes, pd.Index(labels), ordered=response.family.kind == "ordinal")


def _not_invertible(node: Expression) -> BrmspyError:
    return BrmspyError(
        f"The simulated values of {node} cannot all be traced back to a column. Write the response as a "
        "plain column, as in y ~ x; or choose a family that keeps to its range, such as lognormal."
    )


def _untransformed(
    node: Expression, y: FloatArray, frame: pd.DataFrame, functions: Functions
) -> dict[str, Any]:
    """The column for which the transform gives y. One such as scale() is that of the design's own values."""
    name, *others = names_in(node)
    column = find_column(frame, name)
    alone = [ResponseFormula({"mu": replace(parse_formula("y ~ 1"), responses=(node,))})]
    for start in () if others else [*([] if column is None else [column.dropna()]), *_STARTS]:
        with suppress(BrmspyError), np.errstate(all="ignore"):
            learned = build_design(alone, {name: start}, functions=functions)
            if learned.log_jacobian(0) is not None:
                x = np.full(len(y), learned.data[name].median())
                at = learned.encode({name: x}, response=True)
                x += at.untransformed_reach(0, y - at.responses[0].observations.y)
                reached = learned.encode({name: x}, response=True).responses[0].observations.y
                if np.allclose(reached, y, rtol=1e-7, atol=1e-7 * y.std()):
                    return {name: x}
    raise _not_invertible(node)
