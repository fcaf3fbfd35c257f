"""The population-level parameters of one linear predictor."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from brmspy.design.records import Observations, PredictorDesign, ResponseKind
from brmspy.errors import BrmspyError
from brmspy.model.records import Parameter, Predictor
from brmspy.priors.matching import Limits
from brmspy.priors.scope import Scope
from brmspy.terms.protocol import SpecialTerm

CENTRING_NOTE = (
    "A prior of class Intercept applies with every predictor at its mean, not at zero. For a prior at zero, "
    'use bf(formula, center=False) and class_="b", coef="Intercept".'
)
THRESHOLD_NOTE = (
    "A prior of class Intercept applies to the thresholds with every predictor at its mean, not at zero. "
    "For a prior at zero, use bf(formula, center=False)."
)


def adapt_design(design: PredictorDesign, kind: ResponseKind, is_mu: bool, center: bool) -> PredictorDesign:
    """Thresholds replace an ordinal intercept, and an uncentred intercept is a coefficient like any other."""
    if is_mu and kind == "ordinal" and design.coefs[:1] == ("Intercept",):
        design = replace(
            design,
            matrix=design.matrix[:, 1:],
            coefs=design.coefs[1:],
            classes=design.classes[1:],
            centres=design.centres[1:],
            sources=design.sources[1:],
        )
    if is_mu and not center:
        classes = tuple("b" if class_ == "Intercept" else class_ for class_ in design.classes)
        design = replace(design, classes=classes, centres=np.zeros(len(classes)))
    return design


def build_predictor(
    response: int, design: PredictorDesign, scope: Scope, least_response: float | None
) -> Predictor:
    prefix, intercept_prior = scope.prefix, scope.defaults.intercept(scope.dpar, design.offset)
    limits = Limits(least_response=least_response)
    coefficients = tuple(
        scope.parameter(f"b_{prefix}{coef}", scope.target("Intercept"), intercept_prior, limits)
        if class_ == "Intercept"
        else scope.parameter(f"{class_}_{prefix}{coef}", scope.target("b", coef))
        for coef, class_ in zip(design.coefs, design.classes, strict=True)
    )
    if "Intercept" in design.classes and design.centres.any():
        scope.matcher.note(CENTRING_NOTE)
    terms = tuple(tuple(cast(SpecialTerm, term).priors(scope)) for term in design.terms)
    return Predictor(response, scope.dpar, prefix, design, coefficients, terms)


def build_thresholds(
    observations: Observations, design: PredictorDesign, scope: Scope
) -> tuple[Parameter, ...]:
    default = scope.defaults.intercept("mu", design.offset)
    thresholds = tuple(
        scope.parameter(f"b_{scope.prefix}Intercept[{k}]", scope.target("Intercept", str(k)), default)
        for k in range(1, len(observations.categories))
    )
    for threshold in thresholds:
        if np.isfinite([threshold.prior.lower, threshold.prior.upper]).any():
            raise BrmspyError(
                f"The prior of {threshold.name} is bounded or constant. Thresholds are ordered, so they "
                "need a prior over all numbers, such as normal(0, 2)."
            )
    if design.centres.any():
        scope.matcher.note(THRESHOLD_NOTE)
    return thresholds
