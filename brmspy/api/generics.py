"""Functions that forward to a result's method of the same name, so that an R script ports line by line."""

from __future__ import annotations

import re
from collections.abc import Callable
from inspect import cleandoc, signature
from typing import Any

from brmspy.api.base import forward
from brmspy.api.descriptions import describable
from brmspy.api.fit import Fit
from brmspy.docstrings import documented
from brmspy.inference import MarginalMeans

_FIT = "A fit from `brm`. For one from `lmer` or `glmer`, see whether `LikelihoodFit` has this method."
_DRAWS = "A fit from `brm`; a result that has draws; or a long frame, a wide frame or an array of draws."
_MEANS = "The result of `emmeans`, `emtrends` or an average effect."


def _generic(
    method: Callable[..., Any], first: str = _FIT, read: Callable[[Any], Any] = lambda fit: fit
) -> Callable[..., Any]:
    def generic(fit: Any, *args: Any, **options: Any) -> Any:
        return forward(read(fit), method.__name__, *args, **options)

    generic.__name__ = generic.__qualname__ = method.__name__
    own, *others = signature(method).parameters.values()
    vars(generic)["__signature__"] = signature(method).replace(parameters=[own.replace(name="fit"), *others])
    # In the examples, fit.fixef(...) becomes bp.fixef(fit, ...).
    text = re.sub(rf"(\w+)\.({method.__name__})\(", r"bp.\2(\1, ", cleandoc(method.__doc__ or ""))
    generic.__doc__ = text.replace(", )", ")")
    return documented(fit=first)(generic)


summary = _generic(Fit.summary)
fixef = _generic(Fit.fixef)
ranef = _generic(Fit.ranef)
coef = _generic(Fit.coef)
VarCorr = _generic(Fit.VarCorr)
prior_summary = _generic(Fit.prior_summary)
as_draws_df = _generic(Fit.as_draws_df)
variables = _generic(Fit.variables)
posterior_summary = _generic(Fit.posterior_summary)
update = _generic(Fit.update)

posterior_linpred = _generic(Fit.posterior_linpred)
posterior_epred = _generic(Fit.posterior_epred)
posterior_predict = _generic(Fit.posterior_predict)
lfo = _generic(Fit.lfo)
log_lik = _generic(Fit.log_lik)
fitted = _generic(Fit.fitted)
predict = _generic(Fit.predict)
imputed = _generic(Fit.imputed)
residuals = _generic(Fit.residuals)
pp_mixture = _generic(Fit.pp_mixture)

hypothesis = _generic(Fit.hypothesis)
tail_probability = _generic(Fit.tail_probability)
bayes_R2 = _generic(Fit.bayes_R2)
icc = _generic(Fit.icc)
emmeans = _generic(Fit.emmeans)
emtrends = _generic(Fit.emtrends)
avg_comparisons = _generic(Fit.avg_comparisons)
avg_predictions = _generic(Fit.avg_predictions)
avg_slopes = _generic(Fit.avg_slopes)
datagrid = _generic(Fit.datagrid)
pairs = _generic(MarginalMeans.pairs, f"{_MEANS} Given a fit from `brm`, this is `Fit.pairs`, a plot.")
contrast = _generic(MarginalMeans.contrast, _MEANS)

loo_R2 = _generic(Fit.loo_R2)
loo_predict = _generic(Fit.loo_predict)
loo_epred = _generic(Fit.loo_epred)
loo_linpred = _generic(Fit.loo_linpred)
loo_predictive_interval = _generic(Fit.loo_predictive_interval)
loo_pit = _generic(Fit.loo_pit)
bridge_sampler = _generic(Fit.bridge_sampler)
prior_sensitivity = _generic(Fit.prior_sensitivity)

epred_draws = _generic(Fit.epred_draws)
linpred_draws = _generic(Fit.linpred_draws)
predicted_draws = _generic(Fit.predicted_draws)
residual_draws = _generic(Fit.residual_draws)
spread_draws = _generic(Fit.spread_draws)
gather_draws = _generic(Fit.gather_draws)
vcov = _generic(Fit.vcov)
summarise_draws = _generic(
    Fit.summarise_draws, "A fit from `brm`, or a long or wide frame of draws.", describable
)

describe_posterior = _generic(Fit.describe_posterior, _DRAWS, describable)
p_direction = _generic(Fit.p_direction, _DRAWS, describable)
rope = _generic(Fit.rope, _DRAWS, describable)
equivalence_test = _generic(Fit.equivalence_test, _DRAWS, describable)

conditional_smooths = _generic(Fit.conditional_smooths)
mcmc_plot = _generic(Fit.mcmc_plot)
pp_check = _generic(Fit.pp_check)
conditional_effects = _generic(Fit.conditional_effects)
