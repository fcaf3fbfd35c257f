"""Likelihood fits under lme4's names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from brmspy.api.likelihood_anova import anova
from brmspy.api.likelihood_fit import LikelihoodFit, checked_fit
from brmspy.api.likelihood_inputs import check_flag, read_precisions, refuse_arguments
from brmspy.api.likelihood_pca import rePCA
from brmspy.api.updating import snapshot, stated_formula
from brmspy.design import as_frame
from brmspy.errors import BrmspyError
from brmspy.families import resolve_family
from brmspy.formula import Functions
from brmspy.model import Response, Specification, build_model, specify

__all__ = ["LikelihoodFit", "anova", "glmer", "lmer", "rePCA"]


def lmer(
    formula: Any,
    data: Any,
    REML: bool = True,
    *,
    weights: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    **others: Any,
) -> LikelihoodFit:
    """Fit a linear mixed model by REML, or by maximum likelihood with `REML=False`.

    `weights`, a column's name or a value for each row, are lme4's: a row's residual variance is sigma^2 over
    its weight. In the formula, `y | weights(w)` is brm's: the row counts `w` times.
    """
    refuse_arguments("lmer", others, ("formula", "data", "REML", "weights", "contrasts", "functions"))
    specification = specify(stated_formula(formula), contrasts=contrasts, functions=functions)
    if (name := specification.responses[0].family.name) != "gaussian":
        raise BrmspyError(f"lmer() fits the gaussian family, not {name}. Use glmer() or brm().")
    reml, model = check_flag("REML", REML), build_model(specification, data, check=False)
    precisions = None if weights is None else read_precisions(weights, as_frame(data), model)
    return checked_fit(model, reml, precisions, snapshot(data))


def glmer(
    formula: Any,
    data: Any,
    family: Any = None,
    *,
    nAGQ: int = 1,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    **others: Any,
) -> LikelihoodFit:
    """Fit a bernoulli, binomial or poisson mixed model by the Laplace approximation.

    As in lme4, a binomial response with no `trials()` is two-valued.
    """
    refuse_arguments("glmer", others, ("formula", "data", "family", "nAGQ", "contrasts", "functions"))
    if nAGQ != 1:
        raise BrmspyError("glmer() has only the Laplace approximation, nAGQ=1. brm() integrates exactly.")
    specification = specify(stated_formula(formula), family, contrasts=contrasts, functions=functions)
    if specification.responses[0].family.normal_scale is not None:
        raise BrmspyError(
            'glmer() needs family="bernoulli", "binomial" or "poisson". For a normal response, or the log of '
            "a lognormal one, use lmer()."
        )
    model = build_model(_two_valued_without_trials(specification), data, check=False)
    if model.responses[0].family != specification.responses[0].family:
        _refuse_counts(model.responses[0])
    return checked_fit(model, False, None, snapshot(data))


def _two_valued_without_trials(specification: Specification) -> Specification:
    response = specification.responses[0]
    has_trials = any(call.function == "trials" for call in response.formulas["mu"].additions)
    if response.family.name != "binomial" or has_trials:
        return specification
    family = resolve_family("bernoulli", response.family.link("mu").name)
    return replace(specification, responses=(replace(response, family=family), *specification.responses[1:]))


def _refuse_counts(response: Response) -> None:
    categories = response.observations.categories
    if all(map(str.isdecimal, categories)) and not set(categories) <= {"0", "1"}:
        raise BrmspyError(
            f"{response.label} has the values {' and '.join(categories)}. If they are counts, write "
            f'{response.label} | trials(n); if they are two outcomes, pass family="bernoulli".'
        )
