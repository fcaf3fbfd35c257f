"""From a model to the arrays of its likelihood. Priors play no part."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.families.censoring import is_truncated
from brmspy.likelihood.fits.generalised import LaplaceProblem
from brmspy.likelihood.fits.linear import LinearProblem
from brmspy.likelihood.fits.responses import BINOMIAL_LINKS, Binomial, Poisson
from brmspy.likelihood.fits.whitening import Sets
from brmspy.model import GroupBlock, Model
from brmspy.solver.crossproducts import Effects

Problem = LinearProblem | LaplaceProblem

_LINKS = {
    "gaussian": ("identity",),
    "lognormal": ("identity",),
    "bernoulli": BINOMIAL_LINKS,
    "binomial": BINOMIAL_LINKS,
    "poisson": ("log",),
}


def unsupported_features(model: Model) -> list[str]:
    """What a model has that likelihood fits lack. If nothing, `likelihood_problem` takes it."""
    return list(_unsupported(model))


def require_supported(model: Model) -> None:
    if features := unsupported_features(model):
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
    yield from (f"a formula for {dpar}" for dpar in list(response.predictors)[1:])
    yield from (f"a fixed {dpar}" for dpar in model.specification.responses[0].fixed)
    yield from (
        f'dist="{block.dist}" for {block.group}' for block in model.blocks if block.dist != "gaussian"
    )
    present = {
        **{f"{term.function}()": True for term in design.terms},
        "se()": observations.se is not None,
        "cens()": observations.censoring is not None,
        "trunc()": is_truncated(observations),
    }
    yield from (name for name, is_present in present.items() if is_present)


def likelihood_problem(model: Model, precisions: FloatArray | None = None) -> Problem:
    """Its factors are `model.blocks`. `precisions` apply to a linear model's rows."""
    require_supported(model)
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
        return LaplaceProblem(design.matrix, effects, Poisson(y, weights), design.offset)
    trials = ones if observations.trials is None else observations.trials
    return LaplaceProblem(
        design.matrix, effects, Binomial(y, trials, weights, family.link("mu").name), design.offset
    )


def effects_of(model: Model) -> list[Effects]:
    return [Effects(block.index, block.matrix, len(block.levels)) for block in model.blocks]


def structure_of(model: Model) -> list[Sets]:
    return [_sets(block) for block in model.blocks]


def _sets(block: GroupBlock) -> Sets:
    sets = [correlation.members for correlation in block.correlations]
    correlated = {column for members in sets for column in members}
    return sorted(sets + [(column,) for column in range(len(block.coefs)) if column not in correlated])
