"""A specification and a data frame become a model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import pandas as pd

from brmspy.design import Design, Recipe, ResponseFormula, build_design
from brmspy.design.validation import check_name_collisions
from brmspy.model.building.blocks import build_blocks
from brmspy.model.building.checks import check_model
from brmspy.model.building.covariances import COVERED_SD, ScaleSizeError
from brmspy.model.building.predictors import build_predictor, build_thresholds
from brmspy.model.building.residuals import build_rescor
from brmspy.model.building.responses import build_scalar, limits_of, predictor_designs, scalar_dpars
from brmspy.model.names import bound_terms, canonical_target
from brmspy.model.records import Correlation, Model, Parameter, Predictor, Response
from brmspy.model.residuals import CorrelatedResponses, Independent
from brmspy.model.specification.records import Specification
from brmspy.parameters.declarations import Scalars
from brmspy.priors.defaults import ResponseDefaults
from brmspy.priors.matching import PriorMatcher
from brmspy.priors.scope import Scope
from brmspy.priors.suggestions import unmatched_error


def build_model(
    specification: Specification,
    data: pd.DataFrame,
    *,
    check: bool = True,
    drop_unmatched: bool = False,
    earlier: Recipe | None = None,
) -> Model:
    """`check=False` skips what only matters for sampling, so that the priors can be listed.

    `drop_unmatched` removes from the specification the priors that no longer match, in place of refusing.
    `earlier` is the recipe of the design whose own data these are.
    """
    design = build_design(
        [ResponseFormula(response.formulas, response.family.kind) for response in specification.responses],
        data,
        contrasts=specification.contrasts,
        functions=specification.functions,
        earlier=earlier,
    )
    for response, built in zip(specification.responses, design.responses, strict=True):
        response.family.check(built.observations, built.label)
    model = _assemble(specification, design, drop_unmatched)
    _check_names(model)
    if check:
        check_model(model)
    return model


def _check_names(model: Model) -> None:
    """A column called `sigma_x` in one formula would share its name with `x` in sigma's."""
    owners = [f"{each.dpar} of {model.responses[each.response].label}" for each in model.predictors]
    named = []
    for position, (predictor, owner) in enumerate(zip(model.predictors, owners, strict=True)):
        # Coefficients of all classes share a table, where their labels must differ too.
        named += [
            (f"b_{predictor.prefix}{coef}", f"a coefficient in {owner}") for coef in predictor.design.coefs
        ]
        for term in bound_terms(model, position):
            entries = (
                e for each in term.declared.values() if isinstance(each, Scalars) for e in each.entries
            )
            source = f"a {term.term.function}() term in {owner}"
            named += [(f"b_{each.label}" if each.is_coefficient else each.name, source) for each in entries]
    for block in model.blocks:
        named += [
            (sd.name, f"an SD in {owners[k]}") for sd, k in zip(block.sds, block.predictors, strict=True)
        ]
    check_name_collisions(named)


def _assemble(specification: Specification, design: Design, drop_unmatched: bool) -> Model:
    matcher = PriorMatcher(specification.priors, partial(canonical_target, design))
    try:
        model = _with_priors(specification, design, matcher)
    except ScaleSizeError as error:
        if not drop_unmatched:
            raise
        misfit = matcher.stated(error.target) or matcher.stated(error.target._replace(group=""))
        kept = tuple(prior for prior in specification.priors if prior != misfit)
        return _assemble(replace(specification, priors=kept), design, drop_unmatched)
    if not matcher.unmatched():
        return model
    if not drop_unmatched:
        raise unmatched_error(matcher.unmatched(), model.priors)
    return replace(model, specification=replace(specification, priors=model.priors.stated))


def _with_priors(specification: Specification, design: Design, matcher: PriorMatcher) -> Model:
    rescor = build_rescor(specification, design.responses, matcher)
    responses: list[Response] = []
    predictors: list[Predictor] = []
    scopes: list[Scope] = []
    for position, (specified, built) in enumerate(
        zip(specification.responses, design.responses, strict=True)
    ):
        family, observations = specified.family, built.observations
        scope = Scope(
            matcher,
            built.name if len(design.responses) > 1 else "",
            "mu",
            ResponseDefaults(family, observations.y),
        )
        designs = predictor_designs(specified, built)
        positions = {dpar: len(predictors) + k for k, dpar in enumerate(designs)}
        for dpar, each in designs.items():
            scopes.append(replace(scope, dpar=dpar))
            predictors.append(
                build_predictor(
                    position, each, scopes[-1], limits_of(family, dpar, observations).least_response
                )
            )
        scalars = _scalars(specification, design, position, scope, rescor)
        if rescor and responses and "nu" in scalars:
            scalars["nu"] = responses[0].scalars["nu"]
        thresholds = build_thresholds(observations, designs["mu"], scope) if family.kind == "ordinal" else ()
        responses.append(
            Response(built.name, built.label, family, observations, positions, scalars, thresholds)
        )
    blocks = build_blocks([predictor.design for predictor in predictors], scopes)
    return Model(
        specification,
        design,
        tuple(responses),
        tuple(predictors),
        blocks,
        Independent() if rescor is None else CorrelatedResponses(rescor),
        matcher.table(),
        specification.sample_prior,
    )


def _scalars(
    specification: Specification, design: Design, position: int, scope: Scope, rescor: Correlation | None
) -> dict[str, Parameter]:
    specified, built = specification.responses[position], design.responses[position]
    scalars = {}
    for dpar in scalar_dpars(specified, built):
        if rescor and dpar.name == "sigma" and rescor.prior.name == "inv_wishart":
            scalars[dpar.name] = Parameter(f"sigma_{built.name}", COVERED_SD)
        else:
            is_shared = rescor is not None and dpar.name == "nu"
            owner = replace(scope, resp="") if is_shared else scope
            scalars[dpar.name] = build_scalar(dpar, specified, built.observations, owner)
    return scalars
