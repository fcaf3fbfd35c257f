"""Builds one response: its family's parameters, each with a prior or a linear predictor."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from brmspy.design import ResponseFormula
from brmspy.design.encoded import SPECIFIC, Observations, PredictorDesign, ResponseDesign
from brmspy.errors import BrmspyError
from brmspy.families import Dpar, Family, Mixture
from brmspy.families.catalogue.categories import Categorical
from brmspy.formula import Formula
from brmspy.model.categories import category_designs, check_columns
from brmspy.model.mixtures import component_designs
from brmspy.model.model import Predictor
from brmspy.model.specification import ResponseSpecification
from brmspy.model.thresholds import allows_centring, specific_designs
from brmspy.parameters.naming import Owner
from brmspy.priors import Density
from brmspy.priors.matching import Limits
from brmspy.priors.parsing import FLAT
from brmspy.priors.scope import Parameter, Scope
from brmspy.terms.protocol import SpecialTerm

# These can be constant at a bound of theirs, where the family is still a distribution.
_CLOSED_RANGES = ("zi", "hu", "zoi", "coi", "ndt", "nu")


def response_formula(formulas: Mapping[str, Formula], specified: ResponseSpecification) -> ResponseFormula:
    family = specified.family
    check_columns(formulas["mu"], family)
    has_hurdle = family.kind == "ordinal" and any(dpar.name == "hu" for dpar in family.dpars)
    return ResponseFormula(
        formulas, family.kind, has_hurdle, family.distribution.columns, specified.contrasted
    )


def predictor_designs(specified: ResponseSpecification, design: ResponseDesign) -> dict[str, PredictorDesign]:
    """By distributional parameter. A category with no formula of its own has the main one."""
    kind = specified.family.kind

    def adapt(
        designs: Mapping[str, PredictorDesign], means: Collection[str], center: bool
    ) -> dict[str, PredictorDesign]:
        return {
            dpar: adapt_design(
                each,
                kind == "ordinal" and dpar in means,
                specified.centring.get(dpar, center or dpar not in means),
            )
            for dpar, each in designs.items()
        }

    if SPECIFIC in design.predictors and kind != "ordinal":
        raise BrmspyError(
            "cs() gives a term a coefficient for each threshold, so it needs an ordinal family such as "
            f"sratio or acat, not {specified.family.name}."
        )
    if isinstance(family := specified.family, Mixture):
        return adapt(component_designs(family, design.predictors), family.means, specified.center)
    if isinstance(family.distribution, Categorical):
        designs = category_designs(family.distribution, specified, design)
        return adapt(designs, [dpar for dpar in designs if dpar.startswith("mu")], specified.center)
    found = adapt(
        design.predictors, ["mu"], specified.center and allows_centring(family, design.observations)
    )
    if SPECIFIC in found:
        found |= specific_designs(found.pop(SPECIFIC), family, design.observations)
    return found


def nlpar_designs(specified: ResponseSpecification, design: ResponseDesign) -> dict[str, PredictorDesign]:
    """As in brms, their intercepts are by default not centred."""
    return {
        name: adapt_design(each, False, specified.centring.get(name, False))
        for name, each in design.nlpars.items()
    }


def scalar_dpars(specified: ResponseSpecification, design: ResponseDesign) -> list[Dpar]:
    """The family's parameters that have no formula."""
    absent = ("sigma",) if _se_replaces_sigma(design.observations) else ()
    if absent and "sigma" in (*specified.formulas, *specified.fixed):
        raise BrmspyError(
            f"se() replaces sigma for {design.label!r}, so sigma can have no formula or value. "
            "To have both, write se(..., sigma = TRUE)."
        )
    present = (
        dpar
        for dpar in specified.family.named_dpars(design.observations)
        if not dpar.is_optional or dpar.name in specified.fixed
    )
    return [
        dpar
        for dpar in present
        if dpar.name not in (*specified.formulas, *absent) and not _is_mean(specified.family, dpar.name)
    ]


def _is_mean(family: Family, dpar: str) -> bool:
    return family.owner(dpar)[1] == "mu"


def build_scalar(
    dpar: Dpar, specified: ResponseSpecification, observations: Observations, scope: Scope
) -> Parameter:
    limits, target = limits_of(specified.family, dpar.name, observations), scope.target(dpar.name)
    fixed = specified.fixed.get(dpar.name)
    if fixed is not None and (stated := scope.matcher.stated(target)):
        raise BrmspyError(
            f"bf() fixes {dpar.name} at {fixed:g}, so it cannot also have {stated}. Remove one."
        )
    default = scope.defaults.scalar(dpar) if fixed is None else f"constant({fixed!r})"
    prior = scope.matcher.density(target, default, limits)
    _check_constant(prior, specified.family.owner(dpar.name)[1], limits, observations)
    return Parameter(dpar.name + Owner(scope.prefix).suffix, prior)


def limits_of(family: Family, dpar: str, observations: Observations) -> Limits:
    lower, upper = family.bounds(dpar, observations)
    return Limits(lower, upper, upper if family.owner(dpar)[1] == "ndt" else None)


def _se_replaces_sigma(observations: Observations) -> bool:
    return observations.se is not None and not observations.se_adds_to_sigma


def _check_constant(prior: Density, dpar: str, limits: Limits, observations: Observations) -> None:
    if not prior.is_constant:
        return
    may_be_least = dpar in _CLOSED_RANGES or (dpar == "sigma" and observations.se is not None)
    value = prior.args[0]
    may_be_most = dpar in _CLOSED_RANGES and dpar != "ndt"
    if (value == limits.lower and not may_be_least) or (value == limits.upper and not may_be_most):
        raise BrmspyError(
            f"{dpar} cannot be constant at {value:g}. Choose a value strictly between "
            f"{limits.lower:g} and {limits.upper:g}."
        )


CENTRING_NOTE = (
    "A prior of class Intercept applies with every predictor at its mean, not at zero. For a prior at zero, "
    'use bf(formula, center=False) and class_="b", coef="Intercept".'
)


def adapt_design(design: PredictorDesign, has_thresholds: bool, center: bool) -> PredictorDesign:
    """Thresholds replace an ordinal intercept, and an uncentred intercept is a coefficient like any other."""
    if has_thresholds and design.coefs[:1] == ("Intercept",):
        design = replace(
            design,
            matrix=design.matrix[:, 1:],
            coefs=design.coefs[1:],
            classes=design.classes[1:],
            centres=design.centres[1:],
            sources=design.sources[1:],
        )
    if not center:
        classes = tuple("b" if class_ == "Intercept" else class_ for class_ in design.classes)
        design = replace(design, classes=classes, centres=np.zeros(len(classes)))
    return design


def build_predictor(
    response: int, design: PredictorDesign, scope: Scope, least_response: float | None
) -> Predictor:
    prefix = scope.prefix
    intercept_prior = FLAT if scope.nlpar else scope.defaults.intercept(scope.dpar, design.offset)
    limits = Limits(least_response=least_response)
    coefficients = tuple(
        scope.parameter(f"b_{prefix}{coef}", scope.target("Intercept"), intercept_prior, limits)
        if class_ == "Intercept"
        else scope.parameter(f"{class_}_{prefix}{coef}", scope.target("b", coef.partition("[")[0]))
        for coef, class_ in zip(design.coefs, design.classes, strict=True)
    )
    if "Intercept" in design.classes and design.centres.any():
        scope.matcher.note(CENTRING_NOTE)
    terms = tuple(tuple(cast(SpecialTerm, term).priors(scope)) for term in design.terms)
    dpar = "" if scope.nlpar else scope.dpar
    return Predictor(response, dpar, prefix, design, coefficients, terms, scope.nlpar)
