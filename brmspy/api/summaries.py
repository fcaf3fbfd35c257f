"""Summaries of a fit's parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from brmspy.api.base import FitBase
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.posterior import extractors
from brmspy.posterior.diagnostics import Diagnostics, diagnose
from brmspy.posterior.estimability import headed
from brmspy.posterior.estimates import DEFAULT_PROBS, Interval, Point, estimate_table
from brmspy.posterior.extractors import TableOptions, Tables, draws_columns, draws_table
from brmspy.posterior.options import Names, check_digits, check_flag, check_flags
from brmspy.posterior.summary import Summary, summarise
from brmspy.prediction import arviz_tree
from brmspy.priors import PriorFrame

if TYPE_CHECKING:
    from xarray import DataTree


@documented()
class SummaryMethods(FitBase):
    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Divergences, R-hat and ESS; any `problems` in plain words; and `notes`, as on several modes."""
        return diagnose(self.posterior)

    def summary(
        self,
        prob: float = 0.95,
        interval: Interval = "eti",
        point: Point = "mean",
        *,
        priors: bool = False,
        robust: bool = False,
        digits: int | None = None,
    ) -> Summary:
        """Summarise the parameters, as brms does.

        Args:
            priors: Print the priors too.
            robust: brms's name for `point="median"`.

        Returns:
            A `Summary` to print, with tables such as `.fixed`, `.random[group]` and `.spec_pars`.

        Examples:
            >>> fit.summary(prob=0.89, interval="hdi").fixed
        """
        check_flags(priors=priors, robust=robust)
        if robust and point == "mode":
            raise BrmspyError("robust=True asks for the median and point='mode' for the mode. Pass only one.")
        point = "median" if robust else point
        return summarise(
            self.posterior, self.diagnostics, prob, interval, point, priors, check_digits(digits)
        )

    def fixef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        pars: Names = None,
    ) -> pd.DataFrame:
        """Give the population-level coefficients.

        Returns:
            A table with each coefficient's `Estimate`, `Est.Error` and quantiles.

        Examples:
            >>> fit.fixef().loc["Days", "Estimate"]
        """
        return extractors.fixed_effects(
            self.posterior, TableOptions(self.posterior.model, summary, robust, probs), pars
        )

    def ranef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        pars: Names = None,
        groups: Names = None,
    ) -> Tables:
        """Give the group effects: how far each level lies from the population.

        Returns:
            A dict with a table for each grouping factor. It has a row for each level, and under each
            coefficient the columns of `fixef`.

        Examples:
            >>> fit.ranef()["Subject"]["Days"]
        """
        return extractors.random_effects(
            self.posterior, TableOptions(self.posterior.model, summary, robust, probs), pars, groups
        )

    def coef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        groups: Names = None,
    ) -> Tables:
        """Give each level's coefficients: the population's plus its own effects.

        Returns:
            Tables laid out as in `ranef`.

        Examples:
            >>> fit.coef()["Subject"]["Days"]
        """
        return extractors.group_coefficients(
            self.posterior, TableOptions(self.posterior.model, summary, robust, probs), groups
        )

    def VarCorr(
        self, summary: bool = True, robust: bool = False, probs: Sequence[float] = DEFAULT_PROBS
    ) -> Tables:
        """Give the SDs and correlations of the group effects, and any residual SD.

        Returns:
            A dict by grouping factor and `"residual__"`. Each has the table `"sd"`, and where effects are
            correlated, `"cor"` and `"cov"`.

        Examples:
            >>> fit.VarCorr()["Subject"]["sd"]
        """
        return extractors.variance_components(
            self.posterior, TableOptions(self.posterior.model, summary, robust, probs)
        )

    def prior_summary(self, all: bool = True) -> pd.DataFrame:
        """List the priors that were used.

        Args:
            all: If False, leave out the rows that are flat or only inherit the prior of a wider row.

        Returns:
            A table laid out as in `get_prior`.

        Examples:
            >>> fit.prior_summary(all=False)
        """
        priors = self.posterior.model.priors
        if not check_flag("all", all):
            own = (row for row in priors.rows if row.source != "(vectorized)" and row.text != "(flat)")
            priors = replace(priors, rows=tuple(own))
        return PriorFrame.of(priors)

    def variables(self) -> list[str]:
        """List the variables that have draws.

        Returns:
            Their names, as in the columns of `as_draws_df`.

        Examples:
            >>> fit.variables()
        """
        return list(draws_columns(self.posterior))

    def as_draws_df(self, variable: str | Collection[str] | None = None, regex: bool = False) -> pd.DataFrame:
        """Give the draws, by default of every variable.

        Returns:
            A table with a row for each draw. Its columns are the variables, `.chain`, `.iteration` and
            `.draw`.

        Examples:
            >>> (fit.as_draws_df()["b_Days"] > 10).mean()
        """
        return draws_table(self.posterior, variable, regex)

    def posterior_summary(
        self,
        variable: str | Collection[str] | None = None,
        regex: bool = False,
        *,
        probs: Sequence[float] = DEFAULT_PROBS,
        robust: bool = False,
    ) -> pd.DataFrame:
        """Summarise the draws, by default of every variable.

        Returns:
            A table with each variable's `Estimate`, `Est.Error` and quantiles.

        Examples:
            >>> fit.posterior_summary("^sd_", regex=True)
        """
        check_flags(robust=robust)
        draws = self.as_draws_df(variable, regex).drop(columns=[".chain", ".iteration", ".draw"])
        return headed(self.posterior.model, estimate_table(draws.to_numpy(), draws.columns, probs, robust))

    @cached_property
    def idata(self) -> DataTree:
        """The draws for ArviZ: a DataTree, or an InferenceData before ArviZ 1.0. `to_arviz` can add more."""
        return self.to_arviz()

    def to_arviz(
        self, log_likelihood: bool = False, posterior_predictive: bool = False, seed: int | None = None
    ) -> DataTree:
        """Convert the fit for ArviZ, if you wish with the groups that have a value for each draw and row.

        Args:
            log_likelihood: Add each row's log-likelihood, which ArviZ's `loo` needs.
            posterior_predictive: Add simulated responses, which its predictive checks need.
            seed: For the simulated responses. By default the fit's.

        Returns:
            A new DataTree, or an InferenceData before ArviZ 1.0.

        Examples:
            >>> fit.to_arviz(log_likelihood=True).log_likelihood
        """
        check_flags(log_likelihood=log_likelihood, posterior_predictive=posterior_predictive)
        by_row = {}
        if log_likelihood:
            by_row["log_likelihood"] = arviz_tree.log_likelihood_group(self.posterior)
        if posterior_predictive:
            seed = self.posterior.sampler.seed if seed is None else seed
            by_row["posterior_predictive"] = arviz_tree.predictive_group(self.posterior, seed)
        return arviz_tree.arviz_tree(self.posterior, by_row)
