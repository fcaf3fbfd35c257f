"""The shortcuts that only large data take, in whole programs, against SciPy."""

import numpy as np
import pandas as pd
import pytest

from brmspy import bf
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.test_exactness import assert_gradient_is_the_slope, density_error

CASES = {
    "rotated rows": ("y ~ f + x + (f + x || g) + (1 + x | h) + (1 | k)", "lognormal", 1),
    "another coding": ("binary ~ 0 + f + I(2 * x + 100) + (f + x | g)", "bernoulli", 1),
    "thresholds": ("rating ~ x + (x | g) + (1 | h)", "cumulative", 1),
    "a shared block": (bf("y ~ x + (x | p | g)", "hu ~ x + (x | p | g)"), "hurdle_gamma", 1),
    "a slope is lacking": ("count ~ f + x + (x | g)", "negbinomial", 0),
    "nearly the same slope": ("count ~ near + (x | g)", "negbinomial", 0),
    "slopes alone": ("binary ~ 0 + x + (0 + x | g)", "bernoulli", 0),
}
"""A formula, its family, and whether the first block's effects carry the coefficients."""


def study(size=1400):
    rng = np.random.default_rng(0)
    x, g, h = rng.normal(2, size=size), rng.integers(4, size=size), rng.integers(12, size=size)
    eta = 0.3 * x + 0.2 * g - 1
    return pd.DataFrame({"x": x, "g": g, "h": h, "f": rng.choice(["a", "b"], size)}).assign(
        k=np.arange(size) % 5,
        near=x + 1e-7 * rng.normal(size=size),
        y=rng.lognormal(eta),
        binary=1 * (rng.logistic(eta) > 0),
        rating=1 + np.searchsorted([-1, 0, 1], rng.logistic(eta)),
        count=rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
    )


@pytest.mark.parametrize("name", CASES)
def test_density_is_scipys(name):
    formula, family, is_carried = CASES[name]
    data = study()
    if family == "hurdle_gamma":
        data["y"] *= data["binary"]
    program = translate(build_model(specify(formula, family), data))
    assert program.data["is_carried_mu"] == is_carried
    assert density_error(program, 0) == pytest.approx(0, abs=1e-4)
    assert_gradient_is_the_slope(program)
