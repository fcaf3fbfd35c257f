"""Hypotheses, contrasts and explained variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.api.arguments import refuse_extras
from brmspy.api.average_effects import AverageEffectMethods
from brmspy.api.base import FitBase
from brmspy.api.prediction import PREDICTION_OPTIONS, forecast_for
from brmspy.arrays import FloatArray
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.posterior import Posterior
from brmspy.posterior.estimates import DEFAULT_PROBS
from brmspy.posterior.extractors import TableOptions
from brmspy.posterior.options import Names, check_choice, check_flags, one_parameter
from brmspy.prediction.forecast import entropy_of, included_columns, uses_components

if TYPE_CHECKING:
    from brmspy.inference import Hypotheses, MarginalMeans
    from brmspy.inference.statements import Texts

_CLASS = {"class": "Python reserves that word: pass class_=."}
_FROM_R = {
    "type": "Pass scale='response', or scale='backtransformed' to average on the link scale first.",
    **dict.fromkeys(("epred", "regrid", "transform"), "Pass scale='response'."),
    "re_formula": "Pass average='population' to average over groups, or name a grouping factor in by=.",
    "adjust": "Posterior intervals take no adjustment. For lmer() and glmer(), pass it to .pairs().",
    **dict.fromkeys(("level", "prob", "probs"), "Call .summary(prob=0.9) on the result."),
}


@documented()
class EstimateMethods(AverageEffectMethods):
    """What fits from `brm`, `lmer` and `glmer` all answer, each with its own kind of uncertainty."""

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
        """Test statements about the parameters.

        Args:
            hypothesis: Text such as `"x > 0"` or `"fb = fc"`, a list of such, or a dict of them by label. An
                equality's evidence ratio needs proper priors on what it names.
            class_: The class of the names, such as `"sd"`. A full name, such as `sd_subj__Intercept`, needs
                none.
            group: The grouping factor, for a class such as `"sd"` or for `scope`.
            scope: `"ranef"` tests the effects of each level of `group`, and `"coef"` its coefficients.
            alpha: An equality's interval has probability `1 - alpha`, and an inequality's `1 - 2 * alpha`.
            seed: For any new draws that an equality needs. By default the fit's.

        Returns:
            A `Hypotheses`. Its `.table` has the left side less the right, with `Evid.Ratio`: the posterior
            odds of an inequality, or the Bayes factor for an equality. `.bayes_factors` has the logs of
            those, with their errors. From `lmer` and `glmer`, the table has a Wald test instead.

        Examples:
            >>> fit.hypothesis(["Days > 5", "Days = 8"])
            >>> fit.hypothesis("Days > 0", scope="coef", group="Subject").table
        """
        from brmspy.criteria.far_nulls import FarNulls
        from brmspy.inference.hypotheses import Request, assess, assess_by_wald

        refuse_extras(self.hypothesis, unknown, advice=_CLASS)
        check_flags(robust=robust)
        request, source = Request(hypothesis, class_, group, scope, alpha), self.estimated
        if not isinstance(source, Posterior):
            if robust or seed is not None:
                raise BrmspyError("robust and seed are about draws, which only a fit from brm() has.")
            return assess_by_wald(source, request)
        seed = entropy_of(source.sampler.seed if seed is None else seed)
        return assess(source, request, robust, seed, FarNulls(source, seed))

    def icc(
        self,
        resp: Names = None,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
    ) -> pd.DataFrame:
        """Compute each grouping factor's share of the group and residual variance, on the link scale.

        Returns:
            A table with a row for each grouping factor, and `total` if there are several.

        Examples:
            >>> fit.icc()
        """
        from brmspy.inference import intraclass_correlations, share_table

        shares = intraclass_correlations(prediction.forecast(self.estimated, resp=resp))
        layout, uncertainty = (
            TableOptions(self.estimated.model, summary, robust, probs),
            self.estimated.uncertainty,
        )
        if uncertainty.has_draws:
            return _table(shares, layout)
        if robust or not summary:
            raise BrmspyError("summary and robust are about draws, which only a fit from brm() has.")
        return share_table(uncertainty, shares, probs)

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
        nlpar: str | None = None,
        resp: str | None = None,
        nesting: bool = True,
        **unknown: Any,
    ) -> MarginalMeans:
        """Estimate the mean at each level of some predictors, averaged over the other factors.

        Args:
            specs: The predictors, as a name, a list, or text such as `"~ a | b"`.
            by: More predictors. Contrasts are then taken within each of their levels.
            at: Values for some predictors, as in `{"x": [0, 1]}`. Other numbers are at their means, unless
                they have only two values or are in `mo()`: those count as factors.
            scale: `"link"` is the linear predictor. `"response"` is the response's mean; for a response such
                as `log(rt)`, its mean taken back to `rt`. `"mean"` is always the arithmetic mean.
                `"backtransformed"` averages on the link scale first.
            average: `"typical"` sets the group effects to zero. `"population"` averages over their
                distribution.
            weights: How the other factors' levels count: `"equal"`, or by their frequencies, jointly
                (`"proportional"`), factor by factor (`"outer"`) or within each mean (`"cells"`).
            var: A numeric predictor, to get its slopes in place of the means.
            resp: Which response, if there are several.
            nesting: Find the factors that are nested in others, and use only their cells that occur.

        Returns:
            A `MarginalMeans`, with `.table`, `.pairs()` and `.contrast()`.

        Examples:
            >>> fit.emmeans("Days", at={"Days": [0, 9]}).pairs()
        """
        from brmspy.inference import marginal_means

        refuse_extras(self.emmeans, unknown, advice=_FROM_R)
        dpar = one_parameter(dpar, nlpar)
        return marginal_means(
            self.estimated, specs, by, at, scale, average, weights, var, dpar, resp, nesting
        )

    def emtrends(self, specs: Names = None, by: Names = None, *, var: str, **options: Any) -> MarginalMeans:
        """Estimate the slope in a numeric predictor, at each level of other predictors.

        Args:
            specs: The predictors at whose levels to take it. By default, one slope averaged over all factors.
            by: More predictors. Contrasts are then taken within each of their levels.
            var: The numeric predictor.
            **options: Those of `emmeans`, such as `at` and `scale`.

        Returns:
            A `MarginalMeans` of slopes.

        Examples:
            >>> fit.emtrends(var="Days")
        """
        return self.emmeans(specs, by, var=var, **options)


@documented()
class InferenceMethods(FitBase, EstimateMethods):
    def tail_probability(
        self, expression: Texts | None = None, class_: str | None = "b", group: str = ""
    ) -> pd.Series:
        """Compute twice the posterior probability of the rarer sign, sometimes called an MCMC p-value.

        Args:
            expression: Arithmetic on parameters, such as `"fb - fc"`, a list of such, or a dict of them by
                label. By default, each population-level coefficient.
            class_: The class of the names, as in `hypothesis`.
            group: The grouping factor, for a class such as `"sd"`.

        Returns:
            A Series with a value for each expression. A 0 means that no draw had the rarer sign.

        Examples:
            >>> fit.tail_probability("Days - 10")
        """
        from brmspy.inference import tail_probabilities

        return tail_probabilities(self.posterior, expression, class_, group)

    @documented(*PREDICTION_OPTIONS)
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
        """Compute the share of variance that the model explains.

        Args:
            newdata: Other rows to explain, with their responses. By default the fitted ones.
            method: Where the unexplained variance comes from. By default the `"residual"` variance, as in
                brms; or else the variance that the `"model"` itself implies.

        Returns:
            A table with a row for each response.

        Examples:
            >>> fit.bayes_R2()
            >>> fit.bayes_R2(re_formula="NA")  # without the group effects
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
            shares = r_squared(rows, kept, method, uses_components(self.posterior.model, re_formula))
            return _table(shares, TableOptions(self.estimated.model, summary, robust, probs))


def _table(draws: Mapping[str, FloatArray], layout: TableOptions) -> pd.DataFrame:
    return layout.table(np.column_stack(list(draws.values())), list(draws))
