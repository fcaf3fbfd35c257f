"""Predictions from a fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from brmspy import prediction
from brmspy.api.arguments import refuse_extras
from brmspy.api.base import FitBase
from brmspy.arrays import FloatArray
from brmspy.fitting.blas import single_threaded_blas
from brmspy.posterior.estimates import DEFAULT_PROBS
from brmspy.posterior.options import check_choice, check_flags, thread_count
from brmspy.prediction import Forecast, collect, collect_by_cell, summarise_output

_SHARED = ("sample_new_levels", "resp", "ndraws", "draw_ids", "seed")
_ADVICE = {
    "nsamples": "Pass ndraws=.",
    "subset": "Pass draw_ids=, which count from 0.",
    "data": "Pass newdata=.",
    "re_form": "Pass re_formula=.",
    **dict.fromkeys(("cores", "sort", "ntrys"), "Leave it out: it is not needed."),
}


class PredictionMethods(FitBase):
    """Every method here takes these arguments.

    newdata: the rows to predict; by default the fitted ones.
    re_formula: None for all group effects, "NA" for none, or some terms, as in "~ (1 | subj)".
    allow_new_levels: draw effects for groups that the model has not seen.
    sample_new_levels: "gaussian" (from the fitted distribution), "uncertainty" or "old_levels".
    resp: one response, or a list of them. Several make a last axis, or two-level columns.
    ndraws, draw_ids: a random subset of the draws, or the ones at these positions, counted from 0.
    seed: makes the subset, the new effects and the simulated responses repeatable.
    """

    def posterior_linpred(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        transform: bool = False,
        dpar: str | None = None,
        incl_thres: bool = False,
        **options: Any,
    ) -> FloatArray:
        """Draws x rows of the linear predictor. `transform` applies the inverse link."""
        check_flags(transform=transform, incl_thres=incl_thres)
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
        **options: Any,
    ) -> FloatArray:
        """Draws x rows of the response's mean; for categories, draws x rows x their probabilities."""
        with forecast_for(self.posterior_epred, self, newdata, re_formula, allow_new_levels, options) as rows:
            return collect_by_cell(rows, prediction.expected(rows, dpar))

    def posterior_predict(
        self, newdata: Any = None, re_formula: Any = None, allow_new_levels: bool = False, **options: Any
    ) -> np.ndarray:
        """Draws x rows of new responses. Categories count from 1, unless their labels are whole numbers."""
        with forecast_for(
            self.posterior_predict, self, newdata, re_formula, allow_new_levels, options
        ) as rows:
            return prediction.predictive_draws(rows)

    def log_lik(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        combine: bool = True,
        **options: Any,
    ) -> FloatArray:
        """Draws x rows, given the group effects. Several responses have one joint value, if `combine`."""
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
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        **options: Any,
    ) -> Any:
        """A table of `posterior_epred`, or with `scale="linear"` of `posterior_linpred`."""
        check_flags(summary=summary, robust=robust)
        check_choice("scale", scale, ("response", "linear"))
        with forecast_for(self.fitted, self, newdata, re_formula, allow_new_levels, options) as rows:
            output = prediction.linear(rows, dpar) if scale == "linear" else prediction.expected(rows, dpar)
            return summarise_output(rows, output, probs, robust) if summary else collect_by_cell(rows, output)

    def predict(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        **options: Any,
    ) -> Any:
        """A table of `posterior_predict`; for categories, of their probabilities."""
        check_flags(summary=summary, robust=robust)
        with forecast_for(self.predict, self, newdata, re_formula, allow_new_levels, options) as rows:
            return (
                prediction.predictive_table(rows, probs, robust)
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
        """The response less new responses, or with `method="posterior_epred"` less its mean."""
        check_flags(summary=summary, robust=robust)
        with forecast_for(
            self.residuals, self, newdata, re_formula, allow_new_levels, options, needs_response=True
        ) as rows:
            if summary:
                return prediction.residual_table(rows, method, type, probs, robust)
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
    refuse_extras(method, options, _SHARED, _ADVICE)
    rows = prediction.forecast(
        fit.posterior, newdata, re_formula, allow_new_levels, needs_response=needs_response, **options
    )
    with single_threaded_blas():
        yield replace(rows, threads=thread_count(fit.posterior.settings))
