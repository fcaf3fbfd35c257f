"""What to use in place of the functions that brms and lme4 have and brmspy lacks."""

from collections.abc import Iterable

from brmspy.errors import did_you_mean

_ADVICE = {
    "add_criterion add_loo add_waic save_pars": "Leave it out: fit.loo() is cached, and saved with the fit.",
    "lf": 'Put the formula inside bf, as in bf("y ~ x", "sigma ~ x").',
    "mvbf mvbrmsformula": "Add the formulas, as in bf(...) + bf(...).",
    "brmsformula": "Use bf().",
    "mo s gr trials cens trunc se offset": 'Write it in the formula, as in "y | trials(n) ~ mo(x)".',
    "mvbind": 'Write it in the formula, as in "mvbind(y1, y2) ~ x".',
    "prior_string": "Use set_prior().",
    "make_stancode": "Use stancode().",
    "make_standata": "Use standata().",
    "LOO": "Use loo().",
    "WAIC": "Use waic().",
    "reloo": "Use fit.loo(reloo=True).",
    "loo_moment_match": "Use fit.loo(moment_match=True).",
    "loo_model_weights model_weights": "Stacking weights are in loo_compare(...).table.",
    "kfold_predict": "Use fit.kfold().fitted().",
    "marginal_effects conditional_smooths marginal_smooths": "Use conditional_effects().",
    "mcmc_plot stanplot": "Use fit.plot_estimates(), or fit.plot() for densities and traces.",
    "as_draws as_draws_array as_draws_matrix posterior_samples": "Use as_draws_df(), or fit.idata.",
    "prior_draws prior_samples": 'With sample_prior="yes", they are the prior_ columns of as_draws_df().',
    "parnames get_variables": "Use variables().",
    "posterior_interval": "Use posterior_summary().",
    "hdi": 'Use summary(interval="hdi").',
    "eti rope describe_posterior": "fixef() gives equal-tailed intervals, and as_draws_df() the draws.",
    "p_direction pd": "Use hypothesis(), as in hypothesis(fit, 'x > 0').",
    "predictive_interval": "Use predict().",
    "predictive_error": "Use residuals(fit, summary=False).",
    "rhat neff_ratio nuts_params": "See fit.diagnostics, the summary's tables and fit.idata.sample_stats.",
    "nobs": "Use fit.nobs.",
    "ngrps": "Use fit.ngrps.",
    "ndraws nsamples": "Use fit.ndraws.",
    "nchains": "Use fit.nchains.",
    "isSingular": "Use fit.is_singular, of a fit from lmer() or glmer().",
    "logLik AIC BIC": "Use fit.loglik, fit.aic or fit.bic after lmer() or glmer(), and loo() after brm().",
    "confint": "Use fit.confint() on a fit from lmer() or glmer(), and fixef() on one from brm().",
    "vcov": "Use fit.vcov() on a fit from lmer() or glmer(), and as_draws_df() on one from brm().",
    "saveRDS readRDS": "Use fit.save(path) and load(path).",
    "ranova": "Compare fits with and without a group term by anova(m1, m2), or use prune().",
    "normal": "Use gaussian().",
    "nlf set_nl nlmer": "Non-linear formulas are not supported.",
    "acat cratio sratio": "The one ordinal family is cumulative.",
    "brm_multiple custom_family mixture stanvar": "It is not supported.",
}


def absent_name(name: str, known: Iterable[str]) -> AttributeError:
    """An AttributeError, so that `hasattr` works."""
    advice = next((f" {text}" for names, text in _ADVICE.items() if name in names.split()), "")
    return AttributeError(f"brmspy has no {name!r}.{advice or did_you_mean(name, known, likeness=0.8)}")
