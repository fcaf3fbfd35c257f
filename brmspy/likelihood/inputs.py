"""Checks of what lmer and glmer are given."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design import (
    aliased_columns,
    as_frame,
    groups_confounded_with_residual,
    read_as_numbers,
    row_values,
    source_column,
)
from brmspy.errors import BrmspyError, did_you_mean, listing, warn
from brmspy.families import brmsfamily
from brmspy.model import Model, Response, Specification
from brmspy.model.checks import refuse_collapse


def read_precisions(weights: Any, data: Any, model: Model) -> FloatArray:
    """lme4's `weights=`, on the model's rows."""
    if not isinstance(weights, str):
        column = row_values(model.design, data, "weights", weights, realign=False)
    elif (named := source_column(model.design, data, weights)) is not None:
        column = named
    else:
        hint = did_you_mean(weights, map(str, as_frame(data, ()).columns))
        raise BrmspyError(f"The data have no column {weights!r} for the weights.{hint}")
    values = read_as_numbers(column, "weights")
    if (bad := ~(np.isfinite(values) & (values > 0))).any():
        raise BrmspyError(
            "weights must be positive numbers, which they are not in rows "
            f"{listing(model.design.data.index[bad])}. Mend or remove those rows."
        )
    return values


def check_identified(model: Model, precisions: FloatArray | None) -> None:
    design = model.predictors[0].design
    if aliased := aliased_columns(design.matrix):
        causes = [
            f"{design.coefs[own]!r} is "
            + (f"determined by {listing(design.coefs[i] for i in others)}" if others else "zero in every row")
            for *others, own in aliased[:5]
        ]
        raise BrmspyError(
            f"The coefficients cannot all be estimated: {'; '.join(causes)}. Remove the redundant terms; "
            "for an interaction with empty cells, use one factor of the cells that occur."
        )
    refuse_collapse(model, 0, with_priors=False)
    # Only precisions that differ tell the residual from effects that fit every row.
    if model.responses[0].family.normal_scale is None or (precisions is not None and np.ptp(precisions)):
        return
    for block in model.blocks:
        if len(block.levels) == model.n_rows and "Intercept" in block.coefs:
            raise BrmspyError(
                f"{block.group!r} has a level for every row, so its SD cannot be told from the residual SD. "
                "Remove its intercept, or group by something that repeats."
            )
    for group in groups_confounded_with_residual(design.groups, model.row_weights(0)):
        warn(
            f"The effects of {group!r} can fit its rows exactly, so their SDs are confounded with the "
            f"residual SD and both may be arbitrary. Use a smaller term, such as (1 | {group})."
        )


def two_valued_without_trials(specification: Specification) -> Specification:
    response = specification.responses[0]
    has_trials = any(call.function == "trials" for call in response.formulas["mu"].additions)
    if response.family.name != "binomial" or has_trials:
        return specification
    family = brmsfamily("bernoulli", response.family.link("mu").name)
    return replace(specification, responses=(replace(response, family=family), *specification.responses[1:]))


def refuse_counts(response: Response) -> None:
    categories = response.observations.categories
    if all(map(str.isdecimal, categories)) and not set(categories) <= {"0", "1"}:
        raise BrmspyError(
            f"{response.label} has the values {' and '.join(categories)}. If they are counts, write "
            f'{response.label} | trials(n); if they are two outcomes, pass family="bernoulli".'
        )
