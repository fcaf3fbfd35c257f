"""Checks of keywords and names, with what to use in place of those that brms has and brmspy lacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from inspect import signature

from brmspy.errors import BrmspyError, did_you_mean

_ALL_KEPT = "Leave it out: every draw that any criterion needs is always kept."
_OWN_STAN = "Put Stan functions and their data in the family, as in custom_family(..., code=, data=)."
_ADVICE = {
    "adapt_delta": "Pass control={'adapt_delta': 0.95}.",
    "algorithm": "brmspy always samples by NUTS. For a quick approximation, use lmer() or glmer().",
    "autocor": "Add the term to the formula, as in y ~ x + ar(time, gr).",
    "cov_ranef": "Write (1 | gr(g, cov = A)), and pass data2={'A': matrix}.",
    "draws": "Pass iter=, which counts the warm-up too, and warmup=.",
    "drop_unused_levels": "Leave it out: a predictor's levels that have no rows are always dropped.",
    "empty": "To see a model without fitting it, call stancode(), standata() or get_prior().",
    "file_compress": "Leave it out: saved fits are not compressed.",
    "file_refit": "Leave it out: file= refits whenever something that affects the fit changed. "
    "To force a refit, delete the file; never to refit, open it with load().",
    "fit": "Call fit.update(...). Compiled programs are cached and reused in any case.",
    "future": "Pass cores= to run chains in parallel. kfold() and prune() take executor=.",
    "inits": "Pass init=.",
    "link": "Give the link with the family, as in family=brmsfamily('bernoulli', link='probit').",
    "max_treedepth": "Pass control={'max_treedepth': 12}.",
    "na_action": "Leave it out: rows with missing values are always dropped, and the summary counts them.",
    "normalize": "Leave it out: the log density always has its normalising constants.",
    "offset": "Put it in the formula, as in y ~ x + offset(log(exposure)).",
    "open_progress": "Pass progress=True or progress=False.",
    "opencl": "Leave it out: brmspy does not use a GPU.",
    "priors": "Pass prior=.",
    "random_seed": "Pass seed=.",
    "recompile": "Leave it out: a program is compiled only when it is not in the cache.",
    "refresh": "Pass progress=False to hide the progress bar.",
    "rename": "Leave it out: draws always have brms's names.",
    "rescor": "Give it with the formula, as in bf('mvbind(y1, y2) ~ x', rescor=True).",
    "save_all_pars": _ALL_KEPT,
    "save_mevars": _ALL_KEPT,
    "save_model": "Write the text of stancode(fit) to a file.",
    "save_pars": _ALL_KEPT,
    "save_ranef": _ALL_KEPT,
    "save_warmup": "Leave it out: warm-up draws are not kept.",
    "silent": "Pass progress=False to hide the progress bar.",
    "sparse": "Leave it out: group terms are never held as dense matrices.",
    "stan_funs": _OWN_STAN,
    "stan_model_args": "Leave it out: brmspy sets the compiler's options.",
    "stanvars": _OWN_STAN,
    "subset": "Select the rows first, as in data[data['region'] == 'noun'].",
    "target_accept": "Pass control={'adapt_delta': 0.95}.",
    "threads": "Pass cores= to run chains in parallel. One chain always runs on one thread.",
    "tune": "Pass warmup=.",
    "weights": "Put them in the formula, as in y | weights(w) ~ x.",
}


def refuse_unknown(
    caller: str, given: Iterable[str], known: Collection[str], advice: Mapping[str, str] = {}
) -> None:
    """`advice` is the caller's own, and comes before the general."""
    for name in given:
        if name not in known:
            key = name.replace(".", "_")
            fix = advice.get(key) or _general_advice(key, known) or did_you_mean(name, known, 0.75).strip()
            fix = fix or f"It takes: {', '.join(known)}."
            raise BrmspyError(f"{caller}() has no argument {name!r}. {fix}")


def _general_advice(name: str, known: Collection[str]) -> str:
    """Only for a caller that takes the argument which it advises, or else a formula."""
    text = _ADVICE.get(name, "")
    needed = re.search(r"Pass (\w+)=", text)
    return text if (needed[1] if needed else "formula") in known else ""


def refuse_extras(
    function: Callable, given: Collection[str], shared: Sequence[str] = (), advice: Mapping[str, str] = {}
) -> None:
    """Raise for any keyword that a function's `**` caught, unless it is among the `shared` ones."""
    if any(name not in shared for name in given):
        own = [each.name for each in signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        refuse_unknown(function.__name__, given, [*own, *shared], advice)


_ABSENT_FUNCTIONS = {
    "add_criterion add_loo add_waic save_pars": "Leave it out: fit.loo() is cached, and saved with the fit.",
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
    "loo_model_weights post_prob": "Use model_weights().",
    "kfold_predict": "Use fit.kfold().fitted().",
    "as_draws as_draws_array as_draws_matrix posterior_samples": "Use as_draws_df(), or fit.idata.",
    "prior_draws prior_samples": 'With sample_prior="yes", they are the prior_ columns of as_draws_df().',
    "parnames get_variables": "Use variables().",
    "posterior_interval": "Use posterior_summary().",
    "hdi eti": 'Use describe_posterior(), or summary(); each takes interval="hdi" or "eti".',
    "mean_qi median_qi mode_qi mean_hdi median_hdi mode_hdi mean_hdci median_hdci": "Use point_interval().",
    "fitted_draws add_fitted_draws": "Use epred_draws().",
    "tidy_draws": "Use as_draws_df().",
    "pd": "Use p_direction().",
    "summarize_draws": "Use summarise_draws().",
    "marginal_effects": "Use conditional_effects().",
    "marginal_smooths": "Use conditional_smooths().",
    "stanplot": "Use mcmc_plot().",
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
    "saveRDS readRDS": "Use fit.save(path) and load(path).",
    "ranova": "Compare fits with and without a group term by anova(m1, m2), or use prune().",
    "normal": "Use gaussian().",
    "nlmer": "For a non-linear formula, pass bf(..., nl=True) to brm.",
}


def absent_name(name: str, known: Iterable[str]) -> AttributeError:
    """An AttributeError, so that `hasattr` works."""
    advice = next((f" {text}" for names, text in _ABSENT_FUNCTIONS.items() if name in names.split()), "")
    return AttributeError(f"brmspy has no {name!r}.{advice or did_you_mean(name, known, likeness=0.8)}")
