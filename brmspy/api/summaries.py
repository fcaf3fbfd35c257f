"""Summaries of a fit's parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from brmspy.api.base import FitBase
from brmspy.errors import BrmspyError
from brmspy.posterior import extractors
from brmspy.posterior.diagnostics import Diagnostics, diagnose
from brmspy.posterior.estimates import DEFAULT_PROBS, Interval, Point, estimate_table
from brmspy.posterior.extractors import TableOptions, Tables, draws_columns, draws_table
from brmspy.posterior.options import Names, check_digits, check_flag, check_flags
from brmspy.posterior.summary import Summary, summarise
from brmspy.prediction import arviz_tree
from brmspy.priors import PriorFrame

if TYPE_CHECKING:
    from xarray import DataTree


class SummaryMethods(FitBase):
    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Divergences, R-hat and ESS, and any `problems` in plain words."""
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
        """brms's summary, as in `fit.summary(prob=0.89, interval="hdi").fixed`.

        prob: the probability of each interval.
        interval: "eti" for equal tails, or "hdi" for the shortest interval.
        point: "mean", "median" or "mode". `robust=True` is brms's name for the median.
        priors: print the priors too.
        digits: the decimals to print. By default two, or more where small effects need them.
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
        """The population-level coefficients; with `summary=False`, their draws."""
        return extractors.fixed_effects(self.posterior, TableOptions(summary, robust, probs), pars)

    def ranef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        pars: Names = None,
        groups: Names = None,
    ) -> Tables:
        """The group effects: `ranef()["subj"]["Intercept"]` has a row for each level."""
        return extractors.random_effects(self.posterior, TableOptions(summary, robust, probs), pars, groups)

    def coef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        groups: Names = None,
    ) -> Tables:
        """Each level's coefficients: the population's plus its own effects, laid out as in `ranef`."""
        return extractors.group_coefficients(self.posterior, TableOptions(summary, robust, probs), groups)

    def VarCorr(
        self, summary: bool = True, robust: bool = False, probs: Sequence[float] = DEFAULT_PROBS
    ) -> Tables:
        """By group, and for `residual__`: `sd`, and where effects are correlated, `cor` and `cov`."""
        return extractors.variance_components(self.posterior, TableOptions(summary, robust, probs))

    def prior_summary(self, all: bool = True) -> pd.DataFrame:
        """The priors that were used, as in `fit.prior_summary(all=False)`.

        all: if False, leave out the rows that are flat or only inherit the prior of a wider row.
        """
        priors = self.posterior.model.priors
        if not check_flag("all", all):
            own = (row for row in priors.rows if row.source != "(vectorized)" and row.text != "(flat)")
            priors = replace(priors, rows=tuple(own))
        return PriorFrame.of(priors)

    def variables(self) -> list[str]:
        """The names of the columns of `as_draws_df` that hold draws."""
        return list(draws_columns(self.posterior))

    def as_draws_df(self, variable: str | Collection[str] | None = None, regex: bool = False) -> pd.DataFrame:
        """A row for each draw, with brms's column names and `.chain`, `.iteration` and `.draw`."""
        return draws_table(self.posterior, variable, regex)

    def posterior_summary(
        self,
        variable: str | Collection[str] | None = None,
        regex: bool = False,
        *,
        probs: Sequence[float] = DEFAULT_PROBS,
        robust: bool = False,
    ) -> pd.DataFrame:
        """An estimate, its error and quantiles for each variable of `as_draws_df`."""
        check_flags(robust=robust)
        draws = self.as_draws_df(variable, regex).drop(columns=[".chain", ".iteration", ".draw"])
        return estimate_table(draws.to_numpy(), draws.columns, probs, robust)

    @cached_property
    def idata(self) -> DataTree:
        """The draws as ArviZ's DataTree. `to_arviz` adds the groups that have a value for every row."""
        return self.to_arviz()

    def to_arviz(
        self, log_likelihood: bool = False, posterior_predictive: bool = False, seed: int | None = None
    ) -> DataTree:
        """A new DataTree. ArviZ's `loo` needs `log_likelihood`; its checks need `posterior_predictive`."""
        check_flags(log_likelihood=log_likelihood, posterior_predictive=posterior_predictive)
        by_row = {}
        if log_likelihood:
            by_row["log_likelihood"] = arviz_tree.log_likelihood_group(self.posterior)
        if posterior_predictive:
            seed = self.posterior.sampler.seed if seed is None else seed
            by_row["posterior_predictive"] = arviz_tree.predictive_group(self.posterior, seed)
        return arviz_tree.arviz_tree(self.posterior, by_row)
