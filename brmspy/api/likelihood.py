"""Likelihood fits under lme4's names, and the fit that users hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from brmspy.api.arguments import refuse_extras
from brmspy.api.base import FitBase, snapshot
from brmspy.api.formulas import formula_text, stated_formula
from brmspy.api.inference import EstimateMethods
from brmspy.api.plots import LikelihoodPlots
from brmspy.arrays import FloatArray
from brmspy.display import Block, Displayable
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.fitting.blas import single_threaded_blas
from brmspy.formula import Functions
from brmspy.likelihood import tables
from brmspy.likelihood.anova import Anova, anova_of_terms, compare_fits
from brmspy.likelihood.bootstrap import bootstrap_limits
from brmspy.likelihood.estimates import Solution
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.linearised import Linearised
from brmspy.likelihood.pca import RePCA, components_of_draws, components_of_estimates
from brmspy.likelihood.prediction import predicted
from brmspy.likelihood.problems import (
    check_identified,
    read_precisions,
    refuse_counts,
    refuse_matrices,
    require_supported,
    two_valued_without_trials,
)
from brmspy.likelihood.profiles import Place, places, profile_limits
from brmspy.likelihood.summary import LikelihoodSummary, summarise_estimates
from brmspy.model import Model, build_model, specify
from brmspy.model.build import updated_model
from brmspy.posterior.estimates import DEFAULT_PROBS, check_probs, estimate_names, tails
from brmspy.posterior.extractors import Tables
from brmspy.posterior.options import Names, check_choice, check_flag, select
from brmspy.prediction.forecast import entropy_of
from brmspy.storage import Saveable
from brmspy.storage.registry import Converter, register


@documented()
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
    """Fit a linear mixed model by REML or maximum likelihood, as lme4 does.

    Args:
        REML: If False, use maximum likelihood.
        weights: A column's name, or a value for each row. As in lme4, a row's residual variance is sigma^2
            over its weight. To make a row count `w` times instead, write `y | weights(w)` in the formula.

    Returns:
        A `LikelihoodFit`, which prints as its summary.

    Examples:
        >>> bp.lmer("Reaction ~ Days + (Days | Subject)", sleep)
    """
    refuse_extras(lmer, others, advice=ADVICE)
    specification = specify(stated_formula(formula), contrasts=contrasts, functions=functions)
    if (name := specification.responses[0].family.name) != "gaussian":
        raise BrmspyError(f"lmer() fits the gaussian family, not {name}. Use glmer() or brm().")
    refuse_matrices(specification)
    reml, model = check_flag("REML", REML), build_model(specification, data, check=False)
    precisions = None if weights is None else read_precisions(weights, data, model)
    return checked_fit(model, reml, precisions, snapshot(data), weights if isinstance(weights, str) else None)


@documented()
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
    """Fit a generalised linear mixed model by maximum likelihood, as lme4 does.

    Args:
        family: `"bernoulli"`, `"binomial"` or `"poisson"`, or a call such as `bernoulli(link="probit")`. You
            must give one. As in lme4, a binomial response with no `trials()` is two-valued.
        nAGQ: Only 1 is supported, which is the Laplace approximation.

    Returns:
        A `LikelihoodFit`, which prints as its summary.

    Examples:
        >>> trials = sleep.assign(slow=sleep["Reaction"] > 300)
        >>> bp.glmer("slow ~ Days + (1 | Subject)", trials, family="bernoulli")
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
    refuse_matrices(specification)
    model = build_model(two_valued_without_trials(specification), data, check=False)
    if model.responses[0].family != specification.responses[0].family:
        refuse_counts(model.responses[0])
    return checked_fit(model, False, None, snapshot(data))


def rePCA(fit: Any, prob: float | None = None) -> RePCA:
    """Find the principal components of each grouping factor's covariance matrix.

    Args:
        fit: A fit from `lmer`, `glmer` or `brm`.
        prob: The probability of the intervals, which only a fit from `brm` has. By default 0.95.

    Returns:
        A dict with a table for each factor: each component's SD and share of the variance.

    Examples:
        >>> bp.rePCA(reml)["Subject"]
    """
    if isinstance(fit, LikelihoodFit):
        if prob is not None:
            raise BrmspyError(
                "rePCA() of a fit from lmer() or glmer() has no intervals. Leave out prob, or fit with brm()."
            )
        return fit.rePCA()
    if isinstance(fit, FitBase):
        return components_of_draws(fit.posterior, 0.95 if prob is None else prob)
    raise BrmspyError(
        f"rePCA() does not apply to a {type(fit).__name__}. Pass it a fit from lmer(), glmer() or brm()."
    )


_BAYESIAN = (
    "prior",
    "priors",
    "chains",
    "iter",
    "warmup",
    "cores",
    "seed",
    "backend",
    "sample_prior",
)
ADVICE = {
    "control": "Leave it out: there is one optimiser, and it reports whether it converged.",
    "start": "Leave it out: the search tries several starts by itself.",
    "type": 'Predictions are on the response scale; fitted(scale="linear") gives the link scale.',
    "re_form": 'Predictions take re_formula=, with "NA" for no group effects.',
    "file": "Call .save(path) on the fit, and open it with load().",
    "verbose": "Leave it out: a fit prints nothing.",
    "family": "Use glmer() for bernoulli, binomial and poisson responses.",
    "REML": "Leave it out: glmer() always uses maximum likelihood.",
    "weights": "Give counts as k | trials(n) ~ x, or make rows count several times with y | weights(w) ~ x.",
    **dict.fromkeys(_BAYESIAN, "It belongs to brm(); a likelihood fit has no priors and no draws."),
}


@documented(
    allow_new_levels="Accept groups that the model has not seen. Their effects are zero.",
    probs="The probabilities of the limits. By default, those of a 95% interval.",
    prob="The confidence level of each interval.",
)
class LikelihoodFit(FittedModel, EstimateMethods, LikelihoodPlots, Saveable, Displayable):
    """A model fitted by `lmer` or `glmer`. It prints as its summary.

    Examples:
        >>> print(reml)
        >>> reml.aic, reml.is_singular
    """

    _source: Any = None
    """The user's whole frame, for an update's new columns. It may be private, so it is not pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_source", "estimated")}

    def blocks(self) -> Sequence[Block]:
        return self.summary().blocks()

    @cached_property
    def estimated(self) -> Linearised:
        """The parameters with their uncertainty, in the form that a fit from `brm` also gives."""
        return Linearised(self)

    @property
    def formula(self) -> str:
        return formula_text(self.model.specification)

    def summary(self, prob: float = 0.95, *, digits: int | None = None) -> LikelihoodSummary:
        """Summarise the estimates, with Wald intervals and tests of the coefficients.

        Returns:
            A summary to print, with the tables `.fixed`, `.random[group]` and `.spec_pars`.

        Examples:
            >>> reml.summary(prob=0.9).fixed
        """
        criteria = {"logLik": self.loglik, "AIC": self.aic, "BIC": self.bic}
        weights = None if self.precisions is None else self._weights_column or "given as values"
        with single_threaded_blas():
            return summarise_estimates(self.model, self.estimates, criteria, prob, digits, weights)

    def fixef(self, *, probs: Sequence[float] = DEFAULT_PROBS, pars: Names = None) -> pd.DataFrame:
        """Give the population-level coefficients.

        Returns:
            A table with a row for each: its estimate, standard error and Wald limits.

        Examples:
            >>> reml.fixef()
        """
        return tables.fixef_table(self.model, self.estimates, probs, pars)

    def ranef(
        self, *, probs: Sequence[float] = DEFAULT_PROBS, pars: Names = None, groups: Names = None
    ) -> Tables:
        """Give the group effects, as conditional modes.

        Returns:
            A dict with a table for each grouping factor, and in it a row for each level. `Est.Error` is the
            conditional SD.

        Examples:
            >>> reml.ranef()["Subject"]["Days"]
        """
        return tables.ranef_tables(self.model, self.estimates, probs, pars, groups)

    def coef(self, *, probs: Sequence[float] = DEFAULT_PROBS, groups: Names = None) -> Tables:
        """Give each level's coefficients: the population's plus its own effects.

        Returns:
            Tables laid out as in `ranef`. `Est.Error` is the error of the sum.

        Examples:
            >>> reml.coef()["Subject"]["Days"]
        """
        return tables.coef_tables(self.model, self.estimates, probs, groups)

    def VarCorr(self, *, probs: Sequence[float] | None = None) -> Tables:
        """Give the SDs and correlations of the group effects, and any residual SD.

        Args:
            probs: The probabilities of profile limits, which take many refits. By default the limits are NaN.

        Returns:
            A dict by grouping factor and `"residual__"`. Each has the table `"sd"`, and where effects are
            correlated, `"cor"` and `"cov"`.

        Examples:
            >>> reml.VarCorr()["Subject"]["sd"]
        """
        wanted = check_probs(DEFAULT_PROBS if probs is None else probs)
        limits = tables.no_limits(self.estimates, len(wanted))
        with single_threaded_blas():
            if probs is not None:
                chosen = [each for each in self._places.values() if each.factor is not None]
                for (factor, i, k), own in zip(chosen, profile_limits(self, chosen, wanted), strict=True):
                    limits[factor or 0][i, k] = limits[factor or 0][k, i] = own
            return tables.varcorr_tables(self.model, self.estimates, wanted, limits)

    def vcov(self) -> pd.DataFrame:
        """Give the covariance matrix of the population-level coefficients.

        Returns:
            A table with a row and a column for each coefficient.

        Examples:
            >>> reml.vcov().loc["Intercept", "Days"]
        """
        names = list(self.model.predictors[0].design.coefs)
        unknown = self.estimates.untestable
        return pd.DataFrame(
            np.where(np.outer(unknown, unknown), np.nan, self.estimates.covariance), names, names
        )

    def confint(
        self,
        level: float = 0.95,
        *,
        parm: Names = None,
        method: str = "profile",
        nsim: int = 500,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Give confidence intervals for the SDs, correlations and coefficients.

        Args:
            level: The confidence level.
            parm: The parameters to keep, by the names of the table's rows. `"beta_"` is every coefficient,
                and `"theta_"` all the rest. By default all.
            method: `"profile"` for the profile likelihood; `"boot"` for percentiles of a parametric
                bootstrap; or `"Wald"`, which is instant but covers only the coefficients.
            nsim: The number of bootstrap simulations.
            seed: For those simulations. It is 1 by default.

        Returns:
            A table with each parameter's lower and upper limit.

        Examples:
            >>> reml.confint(level=0.9)
            >>> reml.confint(parm="Days", method="boot", nsim=50)
        """
        method = "Wald" if method == "wald" else method
        check_choice("method", method, ("profile", "boot", "Wald"))
        probs, known = tails(level), self._places
        if isinstance(parm, str) and parm in ("beta_", "theta_"):
            parm = [name for name, each in known.items() if (each.factor is None) == (parm == "beta_")]
        if method == "Wald":
            return self.fixef(probs=probs, pars=parm).iloc[:, 2:]
        if not self.converged:
            raise BrmspyError("This fit did not converge, so it has no profile and cannot be simulated from.")
        chosen = select(known, parm, "parameter")
        with single_threaded_blas():
            if method == "profile":
                limits = profile_limits(self, [*chosen.values()], probs)
            else:
                limits = bootstrap_limits(self, [*chosen.values()], probs, nsim, _entropy(seed))
        return pd.DataFrame(limits, list(chosen), estimate_names(probs)[2:])

    @property
    def _places(self) -> dict[str, Place]:
        return places(self.model, self.estimates.has_sigma)

    def fitted(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        scale: str = "response",
        probs: Sequence[float] = DEFAULT_PROBS,
        **others: Any,
    ) -> pd.DataFrame:
        """Estimate each row's expected response.

        Args:
            scale: `"response"`, or `"linear"` for the linear predictor.

        Returns:
            A table with each row's estimate, standard error and Wald limits.

        Examples:
            >>> reml.fitted(pd.DataFrame({"Days": [0, 9]}), re_formula="NA")
        """
        refuse_extras(self.fitted, others, advice=ADVICE)
        return predicted(self, newdata, re_formula, allow_new_levels).fitted(scale, probs)

    def predict(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        probs: Sequence[float] = DEFAULT_PROBS,
        **others: Any,
    ) -> pd.DataFrame:
        """Predict a new observation for each row.

        Returns:
            A table with the estimates of `fitted`, and the SD and limits of a new observation.

        Examples:
            >>> reml.predict(pd.DataFrame({"Days": [9], "Subject": ["new"]}), allow_new_levels=True)
        """
        refuse_extras(self.predict, others, advice=ADVICE)
        return predicted(self, newdata, re_formula, allow_new_levels, needs_noise=True).predict(probs)

    def residuals(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        type: str = "ordinary",
        probs: Sequence[float] = DEFAULT_PROBS,
        **others: Any,
    ) -> pd.DataFrame:
        """Compute each row's response less its `fitted` value.

        Args:
            newdata: Other rows, with their responses. By default the fitted ones.
            type: `"ordinary"`, or `"pearson"` to divide by the response's SD.

        Returns:
            A table laid out as in `fitted`.

        Examples:
            >>> reml.residuals(type="pearson")["Estimate"]
        """
        refuse_extras(self.residuals, others, advice=ADVICE)
        rows = predicted(self, newdata, re_formula, allow_new_levels, True, needs_noise=type == "pearson")
        return rows.residuals(type, probs)

    def anova(self, *others: LikelihoodFit, **options: Any) -> Anova:
        """Test this fit's terms, or compare it with other fits.

        Args:
            *others: Fits of the same rows to compare it with.
            **options: `refit` and `type`, as in the function `anova`.

        Returns:
            A result whose `.table` has a row for each term, or for each model.

        Examples:
            >>> reml.anova(type=2)
        """
        return anova(self, *others, **options)

    def rePCA(self) -> RePCA:
        """Find the principal components of each grouping factor's covariance matrix.

        Returns:
            A dict with a table for each factor: each component's SD and share of the variance. SDs are in
            units of the residual SD, if there is one. `.rotation` holds the components' directions.

        Examples:
            >>> reml.rePCA()["Subject"]
        """
        return components_of_estimates(self)

    def update(self, formula: Any = None, data: Any = None, *, REML: bool | None = None) -> LikelihoodFit:
        """Fit again, with another formula, other data or the other method.

        Args:
            formula: A new formula. A dot stands for the old side, as in `". ~ . + x"`.
            data: New data. Without it the rows stay the same, less any that lack a value in a new column.
            REML: True for REML, or False for maximum likelihood. By default as before.

        Returns:
            A new `LikelihoodFit`. The old one is unchanged.

        Examples:
            >>> reml.update(". ~ . + I(Days^2)", REML=False)
        """
        reml = self.REML if REML is None else check_flag("REML", REML)
        if reml and not self.estimates.has_sigma:
            raise BrmspyError("REML applies only to lmer(). Leave it out.")
        if data is not None and self.precisions is not None:
            raise BrmspyError(
                "This fit's weights belong to its old rows. Call lmer() with the new data and weights."
            )
        changes = {} if formula is None else {"formula": stated_formula(formula)}
        model = updated_model(self.model, changes, data, self._source)
        kept = np.isin(self.model.design.positions, model.design.positions)
        precisions = None if self.precisions is None else self.precisions[kept]
        source = self._source if data is None else snapshot(data)
        return checked_fit(model, reml, precisions, source, self._weights_column)


def _stored(fit: LikelihoodFit) -> dict[str, Any]:
    stated = {"model": fit.model, "reml": fit.REML, "precisions": fit.precisions}
    return stated | {"weights_column": fit._weights_column, **fit._solution._asdict()}


def _loaded(
    model: Model, reml: bool, precisions: FloatArray | None, weights_column: str | None, **solution: Any
) -> LikelihoodFit:
    fit = LikelihoodFit(model, reml, precisions, Solution(**solution))
    fit._weights_column = weights_column
    return fit


register(LikelihoodFit, Converter("likelihood_fit", _stored, _loaded, shared=True))


def checked_fit(
    model: Model, reml: bool, precisions: FloatArray | None, source: Any, weights_column: str | None = None
) -> LikelihoodFit:
    require_supported(model)
    check_identified(model, precisions)
    fit = LikelihoodFit(model, reml, precisions)
    fit._source, fit._weights_column = source, weights_column
    return fit


def anova(
    *fits: Any,
    refit: bool | None = None,
    type: int | str = 3,
    nsim: int | None = None,
    seed: int | None = None,
) -> Anova:
    """Compare likelihood fits by likelihood-ratio tests, or test the terms of a single one.

    Args:
        *fits: Fits from `lmer` or `glmer`, one by one or as a dict by name.
        refit: Whether to refit REML fits by maximum likelihood before comparing them. By default, only if
            their population-level terms differ, or another fit is not by REML.
        type: For a single fit. 1 tests a term after those before it, 2 after all that do not contain it, and
            3 averaged equally over the other factors' levels.
        nsim: Also test by the parametric bootstrap, with this many simulations from each smaller model.
        seed: For those simulations. It is 1 by default.

    Returns:
        A result whose `.table` has a row for each model, smallest first, or for each term.

    Examples:
        >>> bp.anova(reml, reml.update(". ~ Days + (1 | Subject)"))
        >>> bp.anova(reml).table
    """
    named = _named(fits)
    if len(named) == 1:
        if nsim is not None:
            raise BrmspyError("A bootstrap test compares two fits, as in anova(smaller, larger, nsim=1000).")
        (only,) = named.values()
        return anova_of_terms(only, only.formula, type)
    formulas = {name: fit.formula for name, fit in named.items()}
    return compare_fits(
        named, formulas, None if refit is None else check_flag("refit", refit), nsim, _entropy(seed)
    )


def _entropy(seed: int | None) -> int:
    """A likelihood fit has no seed of its own."""
    return entropy_of(1 if seed is None else seed)


def _named(fits: Sequence[Any]) -> dict[str, LikelihoodFit]:
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = fits[0]
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        named = {str(name): fit for name, fit in fits[0].items()}
    else:
        named = {f"model{position}": fit for position, fit in enumerate(fits, start=1)}
    if not named or not all(isinstance(fit, LikelihoodFit) for fit in named.values()):
        raise BrmspyError(
            "anova() takes fits from lmer() or glmer(). Compare fits from brm() with loo_compare()."
        )
    return named
