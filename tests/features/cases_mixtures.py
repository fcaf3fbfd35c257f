import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
is_slow = rng.random(len(frame)) < np.where(frame.f == "a", 0.25, 0.5)
frame = frame.assign(y=rng.normal(eta + 4 * is_slow, 0.5), z=rng.normal(eta + 4 * (frame.index >= 48), 0.5))
frame = frame.assign(size=10 + frame.index % 3)
frame = frame.assign(hits=rng.binomial(frame["size"], rng.beta(8 * np.exp(eta), 8)))
means = ["mu1", "mu2"]
prior = bp.set_prior("normal(0, 0.3)", dpar=means) + bp.set_prior("normal(0, 0.3)", class_="sd", dpar=means)
prior += bp.set_prior(["normal(0, 0.5)", "normal(4, 0.5)"], class_="Intercept", dpar=means)
prior += bp.set_prior("lognormal(-0.7, 0.3)", class_=["sigma1", "sigma2"])
code = """real bb_lpmf(int y, real mu, real phi, int n) {
  return beta_binomial_lpmf(y | n, mu * phi, (1 - mu) * phi);
}"""

FEATURES = {
    "mixture": Feature(
        bp.bf("y ~ x + f + (1 | g)", "theta2 ~ f"),
        frame,
        bp.mixture("gaussian", "gaussian"),
        prior + bp.set_prior("normal(0, 1)", dpar="theta2"),
        dpar="theta2",
    ),
    "mixture_by_group": Feature(
        "z ~ x + f + (1 | g)",
        frame,
        bp.mixture("gaussian", "gaussian", gr="g"),
        prior,
        refused={"loo": "DIC needs rows that are independent"},
        dpar="mu1",
    ),
    "custom_family": Feature(
        "hits | vint(size) ~ x + f + (1 | g)",
        frame,
        bp.custom_family("bb", ["mu", "phi"], ["logit", "log"], "int", vars="vint1[n]"),
        bp.set_prior("normal(0, 1)") + bp.set_prior("lognormal(2.5, 0.5)", class_="phi"),
        more={"stanvars": bp.stanvar(scode=code, block="functions")},
    ),
}
