"""Fits of every family and kind of model."""

import warnings

import numpy as np
import pandas as pd

import brmspy as bp
from brmspy.families import DISTRIBUTIONS
from tests.posterior.handmade import made_up_fit, study

AWKWARD = [
    "<b>",
    "a|b",
    "50%_x",
    r"$\frac$ & $5",
    "_under *star* [x](y)",
    "\\end{verbatim} #1 {~^}",
    "é α ʌ -- `q`",
]
RESPONSES = {
    "bernoulli": "acc",
    "binomial": "count | trials(size)",
    "beta_binomial": "count | trials(size)",
    "poisson": "count",
    "negbinomial": "count",
    "zero_inflated_poisson": "count",
    "zero_inflated_negbinomial": "count",
    "beta": "share",
    "zero_one_inflated_beta": "closed",
    "hurdle_lognormal": "closed",
    **dict.fromkeys(("cumulative", "sratio", "cratio", "acat", "hurdle_cumulative"), "rating"),
    **dict.fromkeys(
        ("multinomial", "dirichlet_multinomial"), "cbind(count, b = size - count, c = 2) | trials(size + 2)"
    ),
    **dict.fromkeys(
        ("dirichlet", "logistic_normal"), "cbind(a = share^2, b = share - share^2, c = 1 - share)"
    ),
    "categorical": "choice",
    **dict.fromkeys(("negbinomial2", "geometric", "discrete_weibull", "com_poisson"), "count"),
    **dict.fromkeys(("hurdle_poisson", "hurdle_negbinomial"), "count"),
    **dict.fromkeys(("zero_inflated_binomial", "zero_inflated_beta_binomial"), "count | trials(size)"),
    **dict.fromkeys(("zero_inflated_beta", "von_mises"), "share"),
    **dict.fromkeys(("xbeta", "ordbeta"), "closed"),
    "wiener": "time | dec(right)",
}
MODELS = {
    **{
        name: (f"{RESPONSES.get(name, 'time')} ~ x + f + (1 | g)", name)
        for name in DISTRIBUTIONS
        if name != "cox"
    },
    "right-censored": ("time | cens(right) ~ x + (1 | g)", "weibull"),
    "censored": ("time | cens(side, later) ~ x + (1 | g)", "lognormal"),
    "truncated": ("time | trunc(lb = 0) ~ x + (1 | g)", "gaussian"),
    "weighted": ("y | weights(share) ~ x + (1 | g)", "gaussian"),
    "known errors": ("y | se(share) ~ x + (1 | g)", "gaussian"),
    "distributional": (bp.bf("y ~ x + (1 |p| g)", "sigma ~ x + (1 |p| g)"), "gaussian"),
    "multivariate": (bp.bf("mvbind(y, y2) ~ x + (1 |p| g)", rescor=True), "gaussian"),
    "mixed families": (bp.bf("y ~ x + (1 | g)") + bp.bf("acc ~ x + (1 | h)", family="bernoulli"), None),
    "heavy-tailed groups": ('y ~ x + (1 + x | gr(g, dist = "student")) + (1 | g:h)', "gaussian"),
    "smooth and monotonic": ("y ~ s(x, k = 5) + mo(dose) + (1 | g)", "gaussian"),
}


def table(groups=6, size=10):
    data = study(groups=groups, size=size)
    rng, rows = np.random.default_rng(1), len(data)
    data = data.assign(
        time=rng.lognormal(1, 0.5, rows),
        count=rng.integers(0, 6, rows),
        size=rng.integers(5, 12, rows),
        share=rng.uniform(0.1, 0.9, rows),
        choice=rng.choice(["yes", "no", "n/a!"], rows),
        right=rng.uniform(size=rows) < 0.3,
        side=rng.choice(["none", "none", "left", "right", "interval"], rows),
    )
    return data.assign(closed=np.clip(2 * data["share"] - 0.5, 0, 1), later=data["time"] + 1)


def small_fit(formula, data=None, **arguments):
    return made_up_fit(formula, table() if data is None else data, **{"iter": 200, **arguments})


def fit_of(name):
    formula, family = MODELS[name]
    # Made-up draws would leave the range of its default link.
    return small_fit(formula, family=bp.brmsfamily(name, "log") if name == "inverse.gaussian" else family)


def awkward_fit():
    """Markup in the names of the columns and in the levels."""
    rng, rows = np.random.default_rng(0), 70
    data = pd.DataFrame(
        {
            "$y_<i>$": rng.normal(size=rows),
            "f": np.resize(AWKWARD, rows),
            "<u>g|%": np.repeat(AWKWARD, rows // len(AWKWARD)),
        }
    )
    return small_fit("`$y_<i>$` ~ f + (1 | `<u>g|%`)", data)


def sampled_fit(name):
    formula, family = MODELS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bp.BrmspyWarning)
        return bp.brm(formula, table(), family=family, chains=2, iter=200, seed=1)
