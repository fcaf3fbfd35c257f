"""What should not matter does not: row order, labels and units. And every program is valid Stan."""

import numpy as np
import pandas as pd
import pytest
import stanli
from hypothesis import given, settings
from hypothesis import strategies as st

import brmspy as bp
from tests.acceptance.users import LONG, experiment, quick
from tests.monte_carlo import assert_same_posterior

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = experiment(groups=8).assign(
    rt=lambda d: np.exp(d.y / 3),
    share=lambda d: 1 / (1 + np.exp(-d.y)),
    rating=lambda d: np.digitize(d.y, [0, 2, 3]) + 1,
    dose=lambda d: d.index % 4,
    n=50,
)
MODELS = st.sampled_from([("y", "gaussian"), ("k", "poisson")])
LABELS = st.text("abÄß日 +-!/_1", min_size=1, max_size=4).map("<{}>".format)


def few(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def fitted(model, data, unit=1.0):
    """Columns of draws that no order, label or unit should change."""
    prior = bp.prior("normal(0, 1)", class_="b") + [
        bp.prior(f"normal(0, {0.2 / unit})", class_="b", coef="x"),
        bp.prior(f"exponential({4 * unit})", class_="sd", group="g", coef="x"),
    ]
    fit = quick(f"{model[0]} ~ x + f + (1 + x | g)", data, family=model[1], prior=prior, **LONG)
    draws = fit.as_draws_df()
    means = fit.posterior_linpred(data.loc[DATA.index[::7]])
    return np.column_stack([means, draws[["b_x", "sd_g__x"]] * unit, draws.cor_g__Intercept__x])


@pytest.fixture(scope="module")
def original():
    return {model: fitted(model, DATA) for model in [("y", "gaussian"), ("k", "poisson")]}


@few(4)
@given(MODELS, st.permutations(range(len(DATA))))
def test_row_order_does_not_change_the_posterior(original, model, order):
    assert_same_posterior(original[model], fitted(model, DATA.loc[order]))


@few(4)
@given(MODELS, st.lists(LABELS, min_size=8, max_size=8, unique=True))
def test_labels_do_not_change_the_posterior(original, model, labels):
    # The groups may sort differently. The conditions keep their reference, which the priors refer to.
    conditions = pd.Categorical.from_codes(pd.factorize(DATA.f)[0], [f"{x}{i}" for i, x in enumerate(labels)])
    groups = pd.Categorical(np.array(labels)[pd.factorize(DATA.g)[0]])
    assert_same_posterior(original[model], fitted(model, DATA.assign(f=conditions, g=groups)))


@few(6)
@given(MODELS, st.sampled_from([1e-8, 1e-3, 60.0, 1e8]))
def test_units_do_not_change_the_posterior_once_priors_follow(original, model, unit):
    assert_same_posterior(original[model], fitted(model, DATA.assign(x=DATA.x * unit), unit))


RESPONSES = {
    "gaussian": [
        "y",
        "y | se(rt)",
        "y | se(rt, sigma=TRUE)",
        "y | cens(d)",
        "mvbind(y, y2)",
        "y | weights(rt)",
    ],
    "student": ["y", "mvbind(y, y2)"],
    "skew_normal": ["y"],
    "exgaussian": ["rt"],
    "lognormal": ["rt", "rt | trunc(lb=0.01)"],
    "shifted_lognormal": ["rt"],
    "hurdle_lognormal": ["k"],
    "gamma": ["rt"],
    "weibull": ["rt | cens(d)"],
    "exponential": ["rt"],
    "beta": ["share"],
    "zero_one_inflated_beta": ["share"],
    "bernoulli": ["d", "d | weights(rt)"],
    "binomial": ["k | trials(n)"],
    "beta_binomial": ["k | trials(n)"],
    "poisson": ["k", "k | trunc(ub=50)"],
    "negbinomial": ["k"],
    "zero_inflated_poisson": ["k"],
    "zero_inflated_negbinomial": ["k"],
    "cumulative": ["rating"],
    "categorical": ["f"],
}
TERMS = [
    "x",
    "offset(share)",
    "mo(dose)",
    "s(y2, k=4)",
    "(1 + x |p| g)",
    "(0 + dose || g)",
    "(1 | g:d)",
    '(1 | gr(dose, dist="student"))',
    '(1 | gr(rating, dist="lognormal"))',
]


@pytest.mark.parametrize("family", RESPONSES)
@few(2)
@given(st.data())
def test_every_program_passes_stans_checker(family, data):
    rng = np.random.default_rng([data.draw(st.integers(0, 2**32)), *family.encode()])
    terms = " + ".join(
        [rng.choice(["1", "0 + Intercept"] if family != "cumulative" else ["1"])]
        + [term for term in TERMS if rng.uniform() < 0.35]
    )
    formula = f"{rng.choice(RESPONSES[family])} ~ {terms}"
    for parameterization in ("auto", "plain"):
        assert stanli.stan_to_mir(bp.stancode(formula, DATA, family, parameterization=parameterization))
