"""From a model to the arrays of its likelihood, with checks of what lmer and glmer are given."""

from __future__ import annotations

from collections.abc import Iterator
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
from brmspy.families.censoring import is_truncated
from brmspy.likelihood.generalised import BINOMIAL_LINKS, BinomialResponse, LaplaceProblem, PoissonResponse
from brmspy.likelihood.linear import LinearProblem
from brmspy.likelihood.submodels import Sets
from brmspy.model import GroupBlock, Model, Response, Specification
from brmspy.model.checks import refuse_collapse
from brmspy.model.series import term_of
from brmspy.solver.crossproducts import Effects

Problem = LinearProblem | LaplaceProblem

_LINKS = {
    "gaussian": ("identity",),
    "lognormal": ("identity",),
    "bernoulli": BINOMIAL_LINKS,
    "binomial": BINOMIAL_LINKS,
    "poisson": ("log",),
}


def unsupported_features(model: Model, *, any_groups: bool = False) -> list[str]:
    """What a model has that likelihood fits lack. `any_groups` passes over `cov`, `by` and `mm()`."""
    bars = () if any_groups else model.specification.responses[0].formulas["mu"].groups
    return [*_unsupported(model), *(str(bar) for bar in bars if not bar.is_ordinary)]


def require_supported(model: Model) -> None:
    _refuse(unsupported_features(model))


def refuse_matrices(specification: Specification) -> None:
    """Before the model is built, which would ask for the `data2` that likelihood fits do not take."""
    formula = specification.responses[0].formulas["mu"]
    features = [str(bar) for bar in formula.groups if bar.cov]
    if formula.autocor:
        features.append(f"{formula.autocor.call.function}()")
    _refuse(features)


def _refuse(features: list[str]) -> None:
    if features:
        raise BrmspyError(f"A likelihood fit cannot have {' or '.join(features)}. Use brm for this model.")


def _unsupported(model: Model) -> Iterator[str]:
    response, design = model.responses[0], model.predictors[0].design
    family, observations = response.family, response.observations
    if len(model.responses) > 1:
        yield "several responses"
    if family.name not in _LINKS:
        yield f"the {family.name} family"
    elif family.link("mu").name not in _LINKS[family.name]:
        yield f"the {family.link('mu').name} link"
    if autocor := term_of(model.design):
        yield f"{autocor.call.function}()"
    if model.has_curves:
        yield "a non-linear formula"
    yield from (f"a formula for {dpar}" for dpar in list(response.predictors)[1:])
    yield from (f"a fixed {dpar}" for dpar in model.specification.responses[0].fixed)
    yield from (
        f'dist="{block.dist}" for {block.group}' for block in model.blocks if block.dist != "gaussian"
    )
    present = {
        **{f"{term.function}()": True for term in design.terms},
        "me(), mi() or subset()": bool(model.design.latent),
        "se()": observations.se is not None,
        "rate(), which offset(log(exposure)) can replace": observations.exposure is not None,
        "cens()": observations.censoring is not None,
        "trunc()": is_truncated(observations),
    }
    yield from (name for name, is_present in present.items() if is_present)


def likelihood_problem(model: Model, precisions: FloatArray | None = None) -> Problem:
    """Its factors are `model.blocks`. `precisions` apply to a linear model's rows."""
    _refuse(unsupported_features(model, any_groups=all(block.is_simple for block in model.blocks)))
    family, observations = model.responses[0].family, model.responses[0].observations
    design, effects, y = model.predictors[0].design, effects_of(model), observations.y
    ones = np.ones(len(y))
    weights = ones if observations.weights is None else observations.weights
    if family.normal_scale is not None:
        normal = family.normal_scale(y)
        log_jacobian = -float(weights @ normal) if family.name == "lognormal" else 0.0
        return LinearProblem(
            design.matrix, effects, normal - design.offset, observations.weights, precisions, log_jacobian
        )
    if family.name == "poisson":
        return LaplaceProblem(design.matrix, effects, PoissonResponse(y, weights), design.offset)
    trials = ones if observations.trials is None else observations.trials
    return LaplaceProblem(
        design.matrix, effects, BinomialResponse(y, trials, weights, family.link("mu").name), design.offset
    )


def effects_of(model: Model) -> list[Effects]:
    return [Effects(block.index, block.matrix, len(block.levels)) for block in model.blocks]


def structure_of(model: Model) -> list[Sets]:
    return [_sets(block) for block in model.blocks]


def _sets(block: GroupBlock) -> Sets:
    sets = [correlation.members for correlation in block.correlations]
    correlated = {column for members in sets for column in members}
    return sorted(sets + [(column,) for column in range(len(block.coefs)) if column not in correlated])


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
            f"{listing(model.design.data.index[bad])}. Fix or remove those rows."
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
