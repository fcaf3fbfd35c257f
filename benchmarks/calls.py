"""The calls after a fit, in Python and in R, and how they are timed."""

import io
import pickle
import subprocess
import sys
from functools import partial
from statistics import median_low

from matplotlib import pyplot

import brmspy as bp
from benchmarks.cases import brm_arguments
from benchmarks.harness import timed
from brmspy.formula import parse_formula
from brmspy.model import build_model, specify
from brmspy.stan import translate

REPEATS, BUDGET = 3, 5
# A coefficient and a predictor of each model.
SUBJECTS = {
    "gw_maximal": ("so1", "so"),
    "dative": ("AnimacyOfRecinanimate", "AnimacyOfRec"),
    "inhaler_cumulative": ("treat", "treat"),
}


def median_seconds(call, fit=None):
    """The median of a few calls, or fewer if they are slow. Each has its own copy of the fit and cache.

    Of a pair of functions, the first prepares the argument of the second, and is not timed.
    """
    times, frozen = [], pickle.dumps(fit)
    while len(times) < REPEATS and sum(times) < BUDGET:
        prepare, measured = call if isinstance(call, tuple) else (lambda fit: fit, call)
        times.append(timed(measured, prepare(pickle.loads(frozen)))[0])
    return {"seconds": median_low(times)}


def run_python(*arguments, **options):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL, **options)


def drawn(plot):
    plot.savefig(io.BytesIO(), format="pdf")
    pyplot.close("all")


def paired_calls(name, data, file):
    """Each call as a function of our fit, and as R code. Plots are drawn to PDF on both sides."""
    coefficient, predictor = SUBJECTS[name]
    claim, new, is_ordinal = f"{coefficient} < 0", data.head(100), name == "inhaler_cumulative"
    plain = ["posterior_linpred", "posterior_epred", "posterior_predict", "log_lik", "fitted", "predict"]
    plain += ["loo", "loo_predict", "loo_epred", "loo_predictive_interval"]
    plain += (
        [] if is_ordinal else ["residuals", "bayes_R2", "loo_R2"]
    )  # brms refuses or advises against them.
    check = "dens_overlay" if name == "gw_maximal" else "bars"
    effects = f"conditional_effects(fit, '{predictor}', categorical = {str(is_ordinal).upper()})"
    return {each: (getattr(bp, each), f"{each}(fit)") for each in plain} | {
        "predict, 100 new rows": (lambda fit: fit.predict(new), "predict(fit, newdata = new)"),
        "hypothesis": (lambda fit: fit.hypothesis(claim), f"hypothesis(fit, '{claim}')"),
        "emmeans": (
            lambda fit: repr(fit.emmeans(predictor)),
            f"summary(emmeans::emmeans(fit, '{predictor}'))",
        ),
        "conditional_effects": (
            lambda fit: drawn(fit.conditional_effects(predictor)),
            f"drawn(plot({effects}))",
        ),
        "pp_check": (
            lambda fit: drawn(fit.pp_check(check, ndraws=50)),
            f"drawn(print(pp_check(fit, '{check}', ndraws = 50)))",
        ),
        "plot": (lambda fit: drawn(fit.plot()), "drawn(plot(fit, ask = FALSE))"),
        "model_table": (
            lambda fit: bp.model_table(fit).to_html(),
            # By default it would also compute LOO and WAIC.
            "modelsummary::modelsummary(fit, statistic = 'conf.int', output = 'html', "
            f"metrics = '{'none' if is_ordinal else 'R2'}')",
        ),
        **{
            # The second fit has the same draws and a cache of its own, so that each side scores two.
            each: (
                lambda fit, each=each: getattr(bp, each)(fit, bp.Fit(fit.posterior)),
                f"{each}(fit, fit, model_names = c('a', 'b'))",
            )
            for each in ("model_weights", "pp_average")
        },
        "save": (lambda fit: fit.save(file), "saveRDS(fit, file)"),
        "load": (lambda _: bp.load(file), "readRDS(file)"),
    }


def draws_calls(name, data):
    """Those of tidybayes, bayestestR and posterior. In R code, only the last statement is timed."""
    group = {"gw_maximal": "subj", "dative": "Verb", "inhaler_cumulative": "subject"}[name]
    effects, new = f"r_{group}[{group}, term]", data.head(100)
    kinds = ["epred", "linpred", "predicted"] + ["residual"] * (name != "inhaler_cumulative")
    calls = {
        f"{kind}_draws": (
            partial(getattr(bp, f"{kind}_draws"), newdata=new),
            f"tidybayes::{kind}_draws(fit, new)",
        )
        for kind in kinds
    }
    for each in ("spread_draws", "gather_draws"):
        calls[each] = (
            lambda fit, each=each: getattr(fit, each)(effects),
            f"tidybayes::{each}(fit, {effects})",
        )
    for each in ("describe_posterior", "p_direction", "rope", "equivalence_test"):
        calls[each] = (getattr(bp, each), f"bayestestR::{each}(fit)")
    return calls | {
        "point_interval": (
            (lambda fit: fit.epred_draws(new), partial(bp.point_interval, value=".epred", prob=[0.66, 0.95])),
            "long <- tidybayes::epred_draws(fit, new); ggdist::mean_qi(long, .epred, .width = c(0.66, 0.95))",
        ),
        "compare_levels": (
            (
                lambda fit: fit.gather_draws(effects),
                partial(bp.compare_levels, value=".value", by=group, comparison="control"),
            ),
            f"long <- tidybayes::gather_draws(fit, {effects}); "
            f"tidybayes::compare_levels(long, .value, {group}, comparison = control)",
        ),
        "summarise_draws": (bp.summarise_draws, "posterior::summarise_draws(fit)"),
        "vcov": (bp.vcov, "vcov(fit)"),
        "half-eye plot": (
            lambda fit: drawn(fit.plot_estimates("^b_", True, type="halfeye")),
            "drawn(print(mcmc_plot(fit, variable = '^b_', regex = TRUE, type = 'areas')))",
        ),
    }


SMOOTH_CALLS = {
    "conditional_smooths": (
        lambda fit: drawn(fit.conditional_smooths()),
        "drawn(plot(conditional_smooths(fit)))",
    )
}


def own_calls(case, predictor, folder):
    arguments = brm_arguments(case)

    def build():
        return build_model(specify(arguments["formula"], arguments["family"]), arguments["data"])

    model, spaces, file = build(), iter(range(1, 100)), folder / f"{case['id']}.brmspy"
    return {
        "parsing": lambda _: parse_formula(
            case["formula"] + " " * next(spaces)
        ),  # Parses are cached by text.
        "design and priors": lambda _: build(),
        "pilot and program": lambda _: translate(model),
        "brm": lambda _: bp.brm(**arguments, backend="embedded", seed=1),
        "summary": lambda fit: repr(fit.summary()),
        **{name: getattr(bp, name) for name in ("ranef", "loo", "waic", "dic", "fitted", "predict")},
        "kfold": lambda fit: fit.kfold(K=10, seed=1),
        "emmeans": lambda fit: repr(fit.emmeans(predictor).pairs()),
        "prune": lambda fit: bp.prune(fit, seed=1),
        "report": lambda fit: bp.report(fit, folder / "report.html"),
        "save": lambda fit: fit.save(file),
        "load": lambda _: bp.load(file),
    }
