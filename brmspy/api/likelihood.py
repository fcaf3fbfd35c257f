"""Likelihood fits under lme4's names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from brmspy.api.arguments import refuse_extras
from brmspy.api.base import FitBase
from brmspy.api.formulas import stated_formula
from brmspy.api.likelihood_fit import ADVICE, LikelihoodFit, checked_fit
from brmspy.api.updating import snapshot
from brmspy.errors import BrmspyError
from brmspy.formula import Functions
from brmspy.likelihood.inputs import read_precisions, refuse_counts, two_valued_without_trials
from brmspy.likelihood.pca import RePCA, components_of_draws
from brmspy.model import build_model, specify
from brmspy.posterior.options import check_flag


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
    refuse_extras(lmer, others, advice=ADVICE)
    specification = specify(stated_formula(formula), contrasts=contrasts, functions=functions)
    if (name := specification.responses[0].family.name) != "gaussian":
        raise BrmspyError(f"lmer() fits the gaussian family, not {name}. Use glmer() or brm().")
    reml, model = check_flag("REML", REML), build_model(specification, data, check=False)
    precisions = None if weights is None else read_precisions(weights, data, model)
    return checked_fit(model, reml, precisions, snapshot(data), weights if isinstance(weights, str) else None)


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
    refuse_extras(glmer, others, advice=ADVICE)
    if nAGQ != 1:
        raise BrmspyError("glmer() has only the Laplace approximation, nAGQ=1. brm() integrates exactly.")
    specification = specify(stated_formula(formula), family, contrasts=contrasts, functions=functions)
    if specification.responses[0].family.normal_scale is not None:
        raise BrmspyError(
            'glmer() needs family="bernoulli", "binomial" or "poisson". For a normal response, or the log of '
            "a lognormal one, use lmer()."
        )
    model = build_model(two_valued_without_trials(specification), data, check=False)
    if model.responses[0].family != specification.responses[0].family:
        refuse_counts(model.responses[0])
    return checked_fit(model, False, None, snapshot(data))


def rePCA(fit: Any, prob: float = 0.95) -> RePCA:
    """The principal components of each grouping factor's covariance matrix; from `brm`, with intervals."""
    if isinstance(fit, LikelihoodFit):
        return fit.rePCA()
    if isinstance(fit, FitBase):
        return components_of_draws(fit.posterior, prob)
    raise BrmspyError(
        f"rePCA() does not apply to a {type(fit).__name__}. Pass it a fit from lmer(), glmer() or brm()."
    )
