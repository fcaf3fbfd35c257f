"""The likelihood's part of a Stan program: text that depends on the model's shape alone, and data."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from brmspy.arrays import IntArray
from brmspy.families.censoring import is_truncated
from brmspy.model.model import Model, Response
from brmspy.model.names import predicted_dpars, response_suffix
from brmspy.stan.likelihood_data import Request, Subset, Units
from brmspy.stan.likelihood_rows import ResponseRows, ResponseShape
from brmspy.stan.templates import macros

_LINE_WIDTH = 104


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Unindented text for the data and model blocks. The statements add exactly the log-likelihood."""

    declarations: str
    statements: str
    data: Mapping[str, Any]


def can_merge_rows(model: Model) -> bool:
    """Whether the likelihood has a form in which the rows that share their predictors are counted once."""
    residuals = model.residuals
    return (
        residuals.has_independent_rows
        and residuals.has_independent_responses
        and all(
            getattr(macros(response.family.distribution.template), "merges", False)
            and response.observations.has_only(
                "trials", "weights", "censoring", "interval_end", "lower", "upper"
            )
            for response in model.responses
        )
    )


def render_likelihood(model: Model, cells: IntArray | None = None) -> Likelihood:
    """`cells` gives each row's place, from 0, in the linear predictors; None if each row has its own."""
    shapes = tuple(_shape(model, position, cells is not None) for position in range(len(model.responses)))
    text, requests = _write(shapes, model.residuals.template)
    data = {}
    for position, wanted in enumerate(requests):
        response = _weighted(model, position)
        units: dict[Subset, Units] = {}
        for name, (subset, summary, statistic) in wanted.items():
            data[name] = units.setdefault(subset, Units(response, cells, subset)).summarise(
                summary, statistic
            )
    return replace(text, data=data)


def _weighted(model: Model, position: int) -> Response:
    response = model.responses[position]
    return replace(response, observations=replace(response.observations, weights=model.row_weights(position)))


def _shape(model: Model, position: int, merged: bool) -> ResponseShape:
    response = model.responses[position]
    observations = _weighted(model, position).observations
    has_lower, has_upper = observations.lower is not None, observations.upper is not None
    has_intervals = observations.interval_end is not None or is_truncated(observations)
    return ResponseShape(
        response.family,
        response_suffix(model, position),
        predicted_dpars(response),
        tuple(response.scalars),
        merged,
        weighted=observations.weights is not None,
        has_se=observations.se is not None,
        censoring=() if observations.censoring is None else _kinds(True, True, has_intervals),
        truncation=_kinds(has_lower, has_upper, has_lower and has_upper),
    )


def _kinds(above: bool, below: bool, between: bool) -> tuple[str, ...]:
    return ("above",) * above + ("below",) * below + ("between",) * between


@lru_cache(maxsize=128)
def _write(shapes: tuple[ResponseShape, ...], template: str) -> tuple[Likelihood, list[dict[str, Request]]]:
    responses = [ResponseRows.of(shape) for shape in shapes]
    statements = macros(template).statements(responses)
    declare = macros("likelihood/data").declaration
    declarations = "".join(
        declare(name, request, replace(rows, subset=request.subset))
        for rows in responses
        for name, request in rows.requests.items()
    )
    text = Likelihood(declarations.strip(), _wrap(statements), {})
    return text, [rows.requests for rows in responses]


def _wrap(text: str) -> str:
    """Break long statements, and drop the empty lines that macros leave."""
    wrapped = []
    for line in filter(str.strip, text.splitlines()):
        hanging = " " * (len(line) - len(line.lstrip())) + (
            "// " if line.lstrip().startswith("//") else "    "
        )
        wrapped += textwrap.wrap(
            line, _LINE_WIDTH, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
        )
    return "\n".join(wrapped)
