"""A specification and a data frame become a model; and that model again, with some of either changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from brmspy.design import Design, Dropped, Recipe, ResponseFormula, all_columns, as_frame, build_design
from brmspy.design.columns import find_column, match_name, missing_column
from brmspy.design.factors import label_of
from brmspy.design.validation import check_name_collisions, contrast_names
from brmspy.errors import BrmspyError, did_you_mean, warn
from brmspy.model.baselines import build_baselines, with_baseline
from brmspy.model.categories import build_correlation
from brmspy.model.checks import check_model
from brmspy.model.copula import Copula
from brmspy.model.covariances import COVERED_SD, ScaleSizeError, build_blocks, build_rescor
from brmspy.model.latent import build_noisy_sets, check_latent
from brmspy.model.memberships import residuals_by_group
from brmspy.model.mixtures import build_shares, check_order, encoded_formulas
from brmspy.model.model import Model, Predictor, Response
from brmspy.model.names import bound_terms, canonical_target
from brmspy.model.residuals import Independent
from brmspy.model.responses import (
    build_predictor,
    build_scalar,
    limits_of,
    nlpar_designs,
    predictor_designs,
    response_formula,
    scalar_dpars,
)
from brmspy.model.series import build_series
from brmspy.model.shrinkage import with_global_scale
from brmspy.model.specification import Specification
from brmspy.model.thresholds import build_thresholds
from brmspy.parameters.declarations import Scalars
from brmspy.priors import collect_priors
from brmspy.priors.matching import PriorMatcher, unmatched_error
from brmspy.priors.scope import Correlation, Parameter, ResponseDefaults, Scope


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
    specification = specification.with_columns_for_dots(data)
    design = build_design(
        [
            response_formula(with_baseline(response.family, encoded_formulas(response)), response)
            for response in specification.responses
        ],
        data,
        contrasts=specification.contrasts,
        functions=specification.functions,
        earlier=earlier,
        data2=specification.data2,
        knots=specification.knots,
    )
    for response, built in zip(specification.responses, design.responses, strict=True):
        response.family.check(built.observations, built.label)
    model = _assemble(specification, design, drop_unmatched)
    _check_names(model)
    check_order(model)
    model = replace(model, residuals=residuals_by_group(model) or model.residuals)
    check_latent(model)
    if check:
        check_model(model)
    return model


def _check_names(model: Model) -> None:
    """A column called `sigma_x` in one formula would share its name with `x` in sigma's."""
    owners = [f"{each.name} of {model.responses[each.response].label}" for each in model.predictors]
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
    normal_or_t = None if rescor is None or isinstance(rescor, Copula) else rescor.correlation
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
            ResponseDefaults(family, observations.without_gaps()),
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
        nlpars = {name: len(predictors) + k for k, name in enumerate(built.nlpars)}
        for name, each in nlpar_designs(specified, built).items():
            scopes.append(replace(scope, nlpar=name))
            predictors.append(build_predictor(position, each, scopes[-1], None))
        scalars = _scalars(specification, design, position, scope, normal_or_t)
        if normal_or_t and responses and "nu" in scalars:
            scalars["nu"] = responses[0].scalars["nu"]
        thresholds, deltas = build_thresholds(family, observations, designs.get("mu"), scope)
        shares = build_shares(specified, scope)
        responses.append(
            Response(
                built.name,
                built.label,
                family,
                observations,
                positions,
                scalars,
                thresholds,
                deltas=deltas,
                correlation=build_correlation(family, built, scope),
                shares=shares,
                baselines=build_baselines(observations, scope),
                nlpars=nlpars,
            )
        )
    predictors = [with_global_scale(each, _rows_in_subset(design, each.response)) for each in predictors]
    blocks = build_blocks([predictor.design for predictor in predictors], scopes)
    noisy = tuple(build_noisy_sets(specification, design, matcher))
    series = build_series(design, responses[0], blocks, replace(scopes[0], dpar="mu"))
    return Model(
        specification,
        design,
        tuple(responses),
        tuple(predictors),
        blocks,
        series or rescor or Independent(),
        matcher.table(),
        specification.sample_prior,
        noisy=noisy,
    )


def _rows_in_subset(design: Design, response: int) -> int:
    own = (each.outside for each in design.latent if each.response == response)
    return len(design.positions) - sum(int(rows.sum()) for rows in own if rows is not None)


def _scalars(
    specification: Specification, design: Design, position: int, scope: Scope, rescor: Correlation | None
) -> dict[str, Parameter]:
    specified, built = specification.responses[position], design.responses[position]
    scalars = {}
    for dpar in (each for each in scalar_dpars(specified, built) if each.name not in specified.equated):
        if rescor and dpar.name == "sigma" and rescor.prior.name == "inv_wishart":
            scalars[dpar.name] = Parameter(f"sigma_{built.name}", COVERED_SD)
        else:
            is_shared = rescor is not None and dpar.name == "nu"
            owner = replace(scope, resp="") if is_shared else scope
            scalars[dpar.name] = build_scalar(dpar, specified, built.observations, owner)
    return scalars | {dpar: scalars[other] for dpar, other in specified.equated.items()}


def updated_model(old: Model, changes: Mapping[str, Any], data: pd.DataFrame | None, source: Any) -> Model:
    """Without `data` the rows stay those of the old fit, and `source` supplies the columns that it lacks."""
    stated = collect_priors(changes.get("prior"))
    specification = _specification(old.specification, changes)
    frame = _own_rows(old.design, specification, source) if data is None else data
    earlier = old.design.recipe if data is None else None
    model = build_model(specification, frame, drop_unmatched=True, earlier=earlier)
    unmatched = [prior for prior in specification.priors if prior not in model.specification.priors]
    if mistaken := tuple(prior for prior in unmatched if prior in stated):
        # Built again for its error, which names the prior and the nearest match.
        build_model(
            replace(specification, priors=model.specification.priors + mistaken), frame, earlier=earlier
        )
    if listed := "; ".join(map(str, unmatched)):
        warn(f"The new model has no parameter for these priors, so they are dropped: {listed}.")
    if data is not None:
        return model
    return replace(model, design=_located(model.design, old.design))


def _specification(old: Specification, changes: Mapping[str, Any]) -> Specification:
    new = old.updated(**changes)
    priors = new.priors
    if changes.get("prior") is not None and priors:
        restated = {prior.target for prior in priors}
        priors = (*(prior for prior in old.priors if prior.target not in restated), *priors)
    respelled = {label_of(key) for key in new.contrasts if key not in old.contrasts}
    kept = {key: coding for key, coding in old.contrasts.items() if label_of(key) not in respelled}
    return replace(new, priors=priors, contrasts={**kept, **new.contrasts})


def _own_rows(old: Design, specification: Specification, source: Any) -> pd.DataFrame:
    asked = [ResponseFormula(encoded_formulas(response)) for response in specification.responses]
    needed = all_columns(asked)
    others = [name for name in (*needed, *contrast_names(specification.contrasts)) if name not in old.data]
    frame = old.data if source is None else as_frame(source, others)
    # The fit may hold a column under a name that differs in stray spaces.
    held = {match_name(name, frame.columns) for name in old.data.columns} - {None}
    others = [name for name in others if match_name(name, frame.columns) not in held]
    lacking = [name for name in others if name in needed]
    if source is None:
        if lacking:
            raise BrmspyError(
                f"The fit has no column {lacking[0]!r}: a saved or copied fit holds only the columns "
                "that its model uses. Pass the data again, as in fit.update(formula, data)."
                + did_you_mean(lacking[0], old.data.columns)
            )
        return old.data
    added = {}
    for name in others:
        if (column := find_column(frame, name)) is not None:
            added[column.name] = column.iloc[old.positions].set_axis(old.data.index)
        elif name in lacking:
            raise BrmspyError(
                f"{missing_column(frame, name)} If you added it after fitting, pass the data again, as in "
                "fit.update(formula, newdata=data)."
            )
    rows = old.data.copy(deep=False)
    for key, column in added.items():
        rows[key] = column
    return rows


def _located(new: Design, old: Design) -> Design:
    """A design on the rows of `old`, with its rows and losses counted in the user's own frame."""
    by_column = Counter(old.dropped.by_column) + Counter(new.dropped.by_column)
    dropped = Dropped(old.dropped.count + new.dropped.count, dict(by_column))
    recipe = replace(new.recipe, lost_levels={**old.recipe.lost_levels, **new.recipe.lost_levels})
    return replace(new, positions=old.positions[new.positions], dropped=dropped, recipe=recipe)
