"""Hypotheses, contrasts and explained variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.api.arguments import refuse_extras
from brmspy.api.base import FitBase
from brmspy.api.prediction import forecast_for
from brmspy.arrays import FloatArray
from brmspy.posterior.estimates import DEFAULT_PROBS
from brmspy.posterior.extractors import TableOptions
from brmspy.posterior.options import Names, check_choice, check_flags
from brmspy.prediction.forecast import included_columns

if TYPE_CHECKING:
    from brmspy.inference import Hypotheses, MarginalMeans
    from brmspy.inference.statements import Texts

_CLASS = {"class": "Python reserves that word: pass class_=."}
_FROM_R = {
    "type": "Pass scale='response', or scale='backtransformed' to average on the link scale first.",
    **dict.fromkeys(("epred", "regrid", "transform"), "Pass scale='response'."),
    "re_formula": "Pass average='population' to average over groups, or name a grouping factor in by=.",
    "adjust": "Leave it out: posterior intervals take no adjustment for multiple comparisons.",
    **dict.fromkeys(("level", "prob", "probs"), "Call .summary(prob=0.9) on the result."),
}


class InferenceMethods(FitBase):
    def hypothesis(
        self,
        hypothesis: Texts,
        class_: str | None = "b",
        group: str = "",
        scope: str = "standard",
        *,
        alpha: float = 0.05,
        robust: bool = False,
        seed: int | None = None,
        **unknown: Any,
    ) -> Hypotheses:
        """Test statements such as "x > 0" or "fb = fc": one, a list, or a dict with labels as its keys.

        A name is a coefficient of `class_` (and `group`), or any full name, such as "sd_subj__Intercept".
        `scope="ranef"` or `"coef"` tests each level of `group`. An equality needs proper priors.
        `alpha` sets the intervals, `robust` gives medians, and `seed` fixes any draws from the priors.
        """
        from brmspy.inference import assess

        refuse_extras(self.hypothesis, unknown, advice=_CLASS)
        check_flags(robust=robust)
        return assess(self.posterior, hypothesis, class_, group, scope, alpha, robust, seed)

    def tail_probability(
        self, expression: Texts | None = None, class_: str | None = "b", group: str = ""
    ) -> pd.Series:
        """Twice the posterior probability of the rarer sign, for each coefficient or each expression."""
        from brmspy.inference import tail_probabilities

        return tail_probabilities(self.posterior, expression, class_, group)

    def bayes_R2(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        method: str | None = None,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        **options: Any,
    ) -> pd.DataFrame:
        """The share of variance explained, with the group effects unless `re_formula` leaves them out.

        method: the unexplained variance is by default the "residual" one, as in brms, or the "model"'s own.
        Other arguments are those of `fitted`. For example, `fit.bayes_R2(re_formula="NA")`.
        """
        from brmspy.inference import r_squared

        if method is not None:
            check_choice("method", method, ("model", "residual"))
        # The model's own variance is around the means with every group effect.
        bound, kept = (
            None if method == "model" else re_formula,
            included_columns(self.posterior.model, re_formula),
        )
        with forecast_for(self.bayes_R2, self, newdata, bound, allow_new_levels, options, True) as rows:
            return _table(r_squared(rows, kept, method), TableOptions(summary, robust, probs))

    def icc(
        self,
        resp: Names = None,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
    ) -> pd.DataFrame:
        """Each grouping factor's share of the group and residual variance, on the link scale."""
        from brmspy.inference import intraclass_correlations

        rows = prediction.forecast(self.posterior, resp=resp)
        return _table(intraclass_correlations(rows), TableOptions(summary, robust, probs))

    def emmeans(
        self,
        specs: Names = None,
        by: Names = None,
        *,
        at: Mapping[str, Any] | None = None,
        scale: str = "link",
        average: str = "typical",
        weights: str = "equal",
        var: str | None = None,
        dpar: str | None = None,
        resp: str | None = None,
        nesting: bool = True,
        **unknown: Any,
    ) -> MarginalMeans:
        """The mean at each level of `specs` within `by`, averaged over the other factors.

        at: values for some predictors. Other numbers are at their means.
        scale: "link"; "response" (the mean, or for a response such as log(rt) its mean taken back to rt);
            "mean" (always the arithmetic mean); "backtransformed" (averaged on the link scale first).
        average: "typical" sets the group effects to zero; "population" averages over their distribution.
        weights: of the other factors' levels: "equal", "proportional", "outer" or "cells".
        var: a numeric predictor, to get its slopes and not the means.
        dpar, resp: a distributional parameter, and one of several responses.
        nesting: find the factors that are nested in others, and use only their cells that occur.

        For example, `fit.emmeans("condition", by="group").pairs()`.
        """
        from brmspy.inference import marginal_means

        refuse_extras(self.emmeans, unknown, advice=_FROM_R)
        return marginal_means(
            self.posterior, specs, by, at, scale, average, weights, var, dpar, resp, nesting
        )

    def emtrends(self, specs: Names = None, by: Names = None, *, var: str, **options: Any) -> MarginalMeans:
        """The slope in `var` at each level of `specs`: `emmeans` with `var`."""
        return self.emmeans(specs, by, var=var, **options)


def _table(draws: Mapping[str, FloatArray], layout: TableOptions) -> pd.DataFrame:
    return layout.table(np.column_stack(list(draws.values())), list(draws))
