"""Predictions from a fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.api.arguments import refuse_extras
from brmspy.api.base import FitBase
from brmspy.arrays import FloatArray
from brmspy.docstrings import documented
from brmspy.fitting.blas import single_threaded_blas
from brmspy.posterior.estimability import headed
from brmspy.posterior.estimates import DEFAULT_PROBS
from brmspy.posterior.options import check_choice, check_flags, one_parameter, thread_count
from brmspy.prediction import Forecast, collect, collect_by_cell, summarise_output
from brmspy.prediction.imputed import imputed_table

PREDICTION_OPTIONS = ("sample_new_levels", "resp", "ndraws", "draw_ids", "seed", "incl_autocor")
_ADVICE = {
    "nsamples": "Pass ndraws=.",
    "subset": "Pass draw_ids=, which count from 0.",
    "data": "Pass newdata=.",
    "re_form": "Pass re_formula=.",
    **dict.fromkeys(("cores", "sort", "ntrys"), "Leave it out: it is not needed."),
}


@documented(
    *PREDICTION_OPTIONS,
    resp="One response or a list; by default all. Several add a last axis, or a level of columns.",
)
class PredictionMethods(FitBase):
    def imputed(
        self, resp: str | None = None, *, robust: bool = False, probs: Sequence[float] = DEFAULT_PROBS
    ) -> pd.DataFrame:
        """Give the values that `mi()` filled in, and the true values behind `me()`, with intervals.

        Args:
            resp: One variable, as the formula writes it; by default all.

        Returns:
            A table on the data's index, with a row for each unknown value. `variable` says of which.

        Examples:
            >>> gaps = fit.data.assign(Reaction=fit.data["Reaction"].mask(fit.data["Days"] == 9))
            >>> bp.brm("Reaction | mi() ~ Days + (1 | Subject)", gaps, seed=1).imputed()
        """
        return imputed_table(self.posterior, resp, probs, robust)

    def posterior_linpred(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        transform: bool = False,
        dpar: str | None = None,
        nlpar: str | None = None,
        incl_thres: bool = False,
        **options: Any,
    ) -> FloatArray:
        """Give draws of each row's linear predictor.

        Args:
            transform: Apply the inverse link.
            incl_thres: In an ordinal model, give each threshold less the predictor, times `disc`, on a last
                axis.

        Returns:
            An array of draws x rows.

        Examples:
            >>> fit.posterior_linpred(re_formula="NA", ndraws=100, seed=1)
        """
        check_flags(transform=transform, incl_thres=incl_thres)
        dpar = one_parameter(dpar, nlpar)
        with forecast_for(
            self.posterior_linpred, self, newdata, re_formula, allow_new_levels, options
        ) as rows:
            return collect_by_cell(rows, prediction.linear(rows, dpar, transform, incl_thres))

    def posterior_epred(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        dpar: str | None = None,
        nlpar: str | None = None,
        **options: Any,
    ) -> FloatArray:
        """Give draws of each row's expected response.

        Returns:
            An array of draws x rows. For a response with categories, a last axis holds their probabilities.

        Examples:
            >>> fit.posterior_epred(pd.DataFrame({"Days": [0, 9]}), re_formula="NA")
        """
        dpar = one_parameter(dpar, nlpar)
        with forecast_for(self.posterior_epred, self, newdata, re_formula, allow_new_levels, options) as rows:
            return collect_by_cell(rows, prediction.expected(rows, dpar))

    def posterior_predict(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        negative_rt: bool = False,
        **options: Any,
    ) -> np.ndarray:
        """Simulate a new response for each row, from each draw.

        Args:
            negative_rt: For the `wiener` family: make a time negative where the choice is the lower boundary.

        Returns:
            An array of draws x rows. Categories count from 1, unless their labels are whole numbers.

        Examples:
            >>> fit.posterior_predict(ndraws=100, seed=1)
        """
        check_flags(negative_rt=negative_rt)
        with forecast_for(
            self.posterior_predict, self, newdata, re_formula, allow_new_levels, options
        ) as rows:
            return prediction.predictive_draws(prediction.with_signed_times(rows, negative_rt))

    def log_lik(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        combine: bool = True,
        **options: Any,
    ) -> FloatArray:
        """Give draws of each row's log-likelihood, given the group effects.

        Args:
            newdata: Other rows to score, with their responses. By default the fitted ones.
            combine: Give several responses one joint value. If False, each has its own, on a last axis.
            resp: One response or a list. By default all.

        Returns:
            An array of draws x rows.

        Examples:
            >>> fit.log_lik().sum(axis=1)
        """
        check_flags(combine=combine)
        with forecast_for(
            self.log_lik, self, newdata, re_formula, allow_new_levels, options, needs_response=True
        ) as rows:
            return collect(rows, prediction.log_likelihoods(rows, combine))

    def fitted(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        scale: str = "response",
        dpar: str | None = None,
        nlpar: str | None = None,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        **options: Any,
    ) -> Any:
        """Estimate each row's expected response. This summarises `posterior_epred`.

        Args:
            scale: `"response"`, or `"linear"` to summarise `posterior_linpred`.

        Returns:
            A table with each row's `Estimate`, `Est.Error` and quantiles; for categories, of each
            probability.

        Examples:
            >>> fit.fitted(pd.DataFrame({"Days": [0, 9]}), re_formula="NA")  # for a typical person
        """
        check_flags(summary=summary, robust=robust)
        check_choice("scale", scale, ("response", "linear"))
        dpar = one_parameter(dpar, nlpar)
        with forecast_for(self.fitted, self, newdata, re_formula, allow_new_levels, options) as rows:
            output = prediction.linear(rows, dpar) if scale == "linear" else prediction.expected(rows, dpar)
            if summary:
                return headed(rows.model, summarise_output(rows, output, probs, robust))
            return collect_by_cell(rows, output)

    def predict(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        negative_rt: bool = False,
        **options: Any,
    ) -> Any:
        """Predict a new observation for each row. This summarises `posterior_predict`.

        Args:
            negative_rt: For the `wiener` family: make a time negative where the choice is the lower boundary.

        Returns:
            A table with each row's `Estimate`, `Est.Error` and quantiles; for categories, their
            probabilities.

        Examples:
            >>> new = pd.DataFrame({"Days": [9], "Subject": ["new"]})
            >>> fit.predict(new, allow_new_levels=True, seed=1)
        """
        check_flags(summary=summary, robust=robust, negative_rt=negative_rt)
        with forecast_for(self.predict, self, newdata, re_formula, allow_new_levels, options) as unsigned:
            rows = prediction.with_signed_times(unsigned, negative_rt)
            return (
                headed(rows.model, prediction.predictive_table(rows, probs, robust))
                if summary
                else prediction.predictive_draws(rows)
            )

    def residuals(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        method: str = "posterior_predict",
        type: str = "ordinary",
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        **options: Any,
    ) -> Any:
        """Compute each row's response less its prediction.

        Args:
            newdata: Other rows, with their responses. By default the fitted ones.
            method: `"posterior_predict"` subtracts new responses, and `"posterior_epred"` the expected one.
            type: `"ordinary"`, or `"pearson"` to divide by the SD of the row's new responses.

        Returns:
            A table with each row's `Estimate`, `Est.Error` and quantiles.

        Examples:
            >>> fit.residuals(method="posterior_epred")["Estimate"]
        """
        check_flags(summary=summary, robust=robust)
        with forecast_for(
            self.residuals, self, newdata, re_formula, allow_new_levels, options, needs_response=True
        ) as rows:
            if summary:
                return headed(rows.model, prediction.residual_table(rows, method, type, probs, robust))
            return prediction.residual_draws(rows, method, type)


@contextmanager
def forecast_for(
    method: Callable,
    fit: FitBase,
    newdata: Any,
    re_formula: Any,
    allow_new_levels: bool,
    options: dict[str, Any],
    needs_response: bool = False,
) -> Iterator[Forecast]:
    """Its chunks of rows share the fit's cores, against which BLAS's own threads would spin."""
    refuse_extras(method, options, PREDICTION_OPTIONS, _ADVICE)
    rows = prediction.forecast(
        fit.posterior, newdata, re_formula, allow_new_levels, needs_response=needs_response, **options
    )
    with single_threaded_blas():
        yield replace(rows, threads=thread_count(fit.posterior.settings))
