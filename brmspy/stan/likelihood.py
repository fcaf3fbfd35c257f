"""The likelihood's part of a Stan program: text that depends on the model's shape alone, and data."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from brmspy.arrays import IntArray
from brmspy.errors import BrmspyError
from brmspy.families import Mixture
from brmspy.families.catalogue.categories import Categorical
from brmspy.families.censoring import is_truncated
from brmspy.families.custom import definitions_of
from brmspy.model.baselines import baseline_keys
from brmspy.model.model import Model, Response
from brmspy.model.names import predicted_dpars, response_suffix, stan_dpar
from brmspy.stan.category_data import CategoryUnits
from brmspy.stan.likelihood_data import Request, Units, requested_data
from brmspy.stan.likelihood_rows import ResponseRows, ResponseShape
from brmspy.stan.mixtures import mixture_likelihood
from brmspy.stan.ordinal_data import OrdinalUnits
from brmspy.stan.templates import definitions_for, macros

_LINE_WIDTH = 104
_UNITS: dict[str, type[Units]] = {"ordinal": OrdinalUnits, "categorical": CategoryUnits}


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Unindented text for the data and model blocks. The statements add exactly the log-likelihood."""

    declarations: str
    statements: str
    data: Mapping[str, Any]
    functions: str = ""
    """The user's, if the statements call any."""


def can_merge_rows(model: Model) -> bool:
    """Whether the likelihood has a form in which the rows that share their predictors are counted once."""
    residuals = model.residuals
    return (
        not model.design.latent
        and residuals.has_independent_rows
        and residuals.has_independent_responses
        and all(
            getattr(macros(response.family.distribution.template), "merges", False)
            and response.observations.has_only(
                "threshold_group", "trials", "weights", "censoring", "interval_end", "lower", "upper"
            )
            for response in model.responses
        )
    )


def render_likelihood(
    model: Model, cells: IntArray | None = None, has_pseudo_priors: bool = False
) -> Likelihood:
    """`cells` gives each row's place, from 0, in the linear predictors; None if each row has its own."""
    shapes = {at: _shape(model, at, cells is not None) for at in range(len(model.responses))}
    mixed = {at: shapes.pop(at) for at, shape in list(shapes.items()) if isinstance(shape.family, Mixture)}
    text, requests = _write(
        tuple(shapes.values()), model.residuals.template, model.residuals.template_arguments
    )
    declarations, statements, data = [text.declarations], [text.statements], dict[str, Any]()
    for position, wanted in zip(shapes, requests, strict=True):
        units = _UNITS.get(model.responses[position].family.kind, Units)
        data |= requested_data(wanted, _weighted(model, position), cells, units)
    for declared, stated, own in (
        mixture_likelihood(model, *each, cells, has_pseudo_priors) for each in mixed.items()
    ):
        declarations.append(declared)
        statements.append(_wrap(stated))
        data |= own
    return Likelihood(
        "\n".join(declarations).strip(), "\n".join(statements).strip(), data, _own_functions(model)
    )


def _own_functions(model: Model) -> str:
    definitions = definitions_of([response.family for response in model.responses])
    for name in (name for each in definitions for name in each.signatures if definitions_for(f"{name}()")):
        raise BrmspyError(f"brmspy's programs have a Stan function {name} of their own. Rename yours.")
    return "\n\n".join(dict.fromkeys(textwrap.dedent(each.code).strip() for each in definitions))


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
        tuple(stan_dpar(response, dpar) for dpar in response.scalars),
        merged,
        weighted=observations.weights is not None,
        has_se=observations.se is not None,
        censoring=() if observations.censoring is None else _kinds(True, True, has_intervals),
        truncation=_kinds(has_lower, has_upper, has_lower and has_upper),
        has_reference=not isinstance(own := response.family.distribution, Categorical)
        or own.reference(observations.categories) is not None,
        has_threshold_groups=observations.threshold_group is not None,
        baselines=baseline_keys(model, position),
        has_exposure=observations.exposure is not None,
    )


def _kinds(above: bool, below: bool, between: bool) -> tuple[str, ...]:
    return ("above",) * above + ("below",) * below + ("between",) * between


@lru_cache(maxsize=128)
def _write(
    shapes: tuple[ResponseShape, ...], template: str, arguments: tuple[object, ...]
) -> tuple[Likelihood, list[dict[str, Request]]]:
    responses = [ResponseRows.of(shape) for shape in shapes]
    statements = macros(template).statements(responses, *arguments)
    declarations = "".join(rows.declarations() for rows in responses)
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
