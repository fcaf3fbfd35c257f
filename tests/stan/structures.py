"""Small models that between them use every part of the programs."""

import numpy as np
import pandas as pd

import brmspy as bp
from brmspy.model import build_model, specify


def study(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.MultiIndex.from_product(
        [range(6), range(4), ["a", "b"], range(3)], names=["g", "h", "f", "rep"]
    ).to_frame(index=False)
    n = len(frame)
    between, effects = rng.normal(size=6)[frame.g], rng.normal(size=6)[frame.g] + rng.normal(size=4)[frame.h]
    frame = frame.assign(
        x=rng.normal(size=n), v=rng.uniform(size=n), between=between, dose=rng.integers(0, 4, n)
    )
    eta = 0.5 * frame.x + 0.5 * effects + 0.3 * (frame.f == "b")
    return frame.assign(
        chain=(frame.g * 2 + (frame.f == "b") + frame.rep % 2) % 12,
        site=frame.g // 2,
        many=frame.g * 8 + frame.h * 2 + (frame.f == "b"),
        y=eta + rng.normal(size=n),
        y2=rng.normal(size=n) - eta,
        rt=np.exp(eta / 3 + rng.normal(size=n) / 4) + 0.2,
        hit=rng.binomial(1, 1 / (1 + np.exp(-eta))),
        k=rng.poisson(np.exp(eta / 2)),
        rating=np.digitize(eta + rng.logistic(size=n), [-1, 0, 1.5]) + 1,
        choice=rng.choice(["p", "q", "r"], n),
        w=rng.uniform(0.5, 2, n),
    )


P = bp.set_prior
STRUCTURES = {
    "no groups": {"formula": "y ~ x + f"},
    "no coefficients": {"formula": "hit ~ 0 + (1 | g)", "family": "bernoulli"},
    "crossed and correlated": {"formula": "y ~ f + x + (1 + f | g + h)"},
    "uncorrelated": {"formula": "y ~ f + x + (1 + f + x || g) + (1 | h)"},
    "partly correlated": {
        "formula": "y ~ f * x + (0 + x | g) + (1 + f | g) + (1 | h)",
        "prior": P("lkj(2)", class_="cor"),
    },
    "between-level predictor": {"formula": "y ~ between + f + (1 + f + x | g)"},
    "nested with slopes": {"formula": "y ~ f + (1 + f | site) + (1 + f | g) + (1 | g:h)"},
    "many levels": {"formula": "y | weights(w) ~ x + offset(v) + (1 | many) + (1 | g)"},
    "nearly nested": {"formula": "y ~ x + (1 + x | chain) + (1 | g:f)"},
    "tight priors": {
        "formula": "rt ~ f + (1 + f | g + h)",
        "family": "lognormal",
        "prior": [
            P("normal(1, 0.05)", class_="b"),
            P("normal(0, 0.1)", class_="Intercept"),
            P("exponential(4)", class_="sd"),
        ],
    },
    "bounds and constants": {
        "formula": "y ~ x + f + v + (1 + x | g)",
        "prior": [
            P("normal(0, 1)", class_="b", coef="x", ub=0),
            P("constant(0.3)", class_="b", coef="fb"),
            P("uniform(-2, 3)", class_="b", coef="v"),
            P("constant(0.4)", class_="sd", group="g", coef="x"),
            P("log_uniform(-3, 2)", class_="sd", group="g", coef="Intercept"),
            P("constant(1.2)", class_="sigma"),
        ],
    },
    "inverse-Wishart variances": {
        "formula": "y ~ x + (1 + x || g)",
        "prior": [P("inv_wishart(3, 2)", class_="sd"), P("inv_wishart(2, 0.5)", class_="sigma")],
    },
    "prior only": {
        "formula": "y ~ x + (1 + x | g)",
        "prior": P("normal(0, 1)", class_="b"),
        "sample_prior": "only",
    },
    "binary": {"formula": "hit ~ f + (1 + f | g) + (1 | h)", "family": "bernoulli"},
    "counts with an offset": {"formula": "k ~ x + offset(v) + (1 | site/g)", "family": "negbinomial"},
    "shifted": {"formula": "rt ~ x + (1 | g)", "family": "shifted_lognormal"},
    "ordinal": {"formula": "rating ~ x + f + (1 | g)", "family": "cumulative"},
    "categorical": {"formula": "choice ~ x + (1 |p| h)", "family": "categorical"},
    "distributional": {"formula": bp.bf("y ~ f + (1 + f |p| g)", "sigma ~ f + (1 |p| g)")},
    "multivariate": {"formula": bp.bf("mvbind(y, y2) ~ x + (1 |p| g)", rescor=True), "family": "student"},
    "copula": {
        "formula": bp.bf("hit ~ x + (1 |p| g)", family="bernoulli")
        + bp.bf("rt ~ f + (1 |p| g)", family="shifted_lognormal")
        + bp.bf("rating ~ x", family="cumulative", rescor=True)
    },
    "inverse-Wishart": {
        "formula": bp.bf("mvbind(y, y2) ~ 1 + (1 |p| g)", rescor=True),
        "prior": [P("inv_wishart(3, 0.5)", class_="cor"), P("inv_wishart(4, 2)", class_="rescor")],
    },
    "student and lognormal groups": {
        "formula": 'y ~ x + (1 + x | gr(g, dist="student")) + (1 | gr(h, dist="lognormal"))'
    },
    "smooth and monotonic": {"formula": "y ~ s(x, k=5) + mo(dose) + (1 | g)"},
    "bounds near and far": {
        "formula": "y ~ x + f + v + between + (1 + f | g)",
        "prior": [
            P("normal(0, 5)", class_="Intercept", lb=-30, ub=20),
            P("normal(0, 1)", coef="x", lb=-1),
            P("normal(0, 1)", coef="fb", ub=9),
            P("normal(0, 1)", coef="v", ub=0),
            P("normal(0, 1)", coef="between", lb=0, ub=0.5),
        ],
    },
    "non-linear": {
        "formula": bp.bf("y ~ a + b * inv_logit(c * x)", "a + b ~ 1 + (1 |p| g)", "d ~ f", "e ~ 1", nl=True)
        + bp.nlf("c ~ exp(d)")
        + bp.nlf("sigma ~ e * v + 0.1 * a"),
        "prior": [P("normal(0, 1)", nlpar=["a", "d", "e"]), P("normal(2, 1)", nlpar="b", lb=0)],
    },
    "non-linear with terms": {
        "formula": bp.bf("rating ~ exp(a * f) * b", "a ~ 1", "b ~ 0 + mo(dose) + (1 | g)", nl=True),
        "family": "cumulative",
        "prior": P("normal(0, 1)", nlpar=["a", "b"]),
    },
    "smooth alone": {"formula": "y ~ s(x, k=5, by=f) + f"},
}


def structure(name, balanced=True):
    frame = study()
    arguments = dict(STRUCTURES[name])
    data = (
        frame if balanced else frame[np.random.default_rng(1).uniform(size=len(frame)) < 0.25 + frame.g / 7]
    )
    return build_model(specify(arguments.pop("formula"), **arguments), data)
