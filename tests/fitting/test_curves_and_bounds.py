"""Fits of non-linear formulas and of bounded coefficients, against grids and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from tests.monte_carlo import assert_means, assert_mixes, assert_same_posterior

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
X = np.linspace(0, 6, 30)


def gradients(fit):
    return fit.posterior.statistics["n_leapfrog__"].sum() / fit.diagnostics.min_ess_bulk


@pytest.mark.parametrize(
    ("text", "function", "truth", "prior"),
    [
        ("a^2 * x", lambda a: a**2 * X, 1.0, (0.4, 1)),
        ("sin(a * x)", lambda a: np.sin(a * X), 5.0, (2, 2)),
        ("log(x + a)", lambda a: np.log(X + a), 0.3, (-1, 2)),
    ],
    ids=["two modes", "a narrow mode far from the prior's centre", "undefined at the prior's centre"],
)
def test_one_parameter_against_a_grid(text, function, truth, prior):
    y, grid = np.random.default_rng(0).normal(function(truth), 0.3), np.linspace(-8, 10, 36001)
    with np.errstate(all="ignore"):
        heights = stats.norm(function(grid[:, None]), 0.3).logpdf(y).sum(axis=1) + stats.norm(*prior).logpdf(
            grid
        )
    formula = bp.bf(f"y ~ {text}", "a ~ 1", nl=True, sigma=0.3)
    fit = bp.brm(formula, pd.DataFrame({"x": X, "y": y}), prior=bp.prior(f"normal{prior}", nlpar="a"), seed=1)
    expected = special.softmax(np.fmax(heights, -np.inf)) @ grid
    assert_means(
        fit.as_draws_df()["b_a_Intercept"], expected, slack=0.02 * ("^" in text)
    )  # The modes' weights.


@cache
def growth():
    """Only `a` varies by group."""
    rng, g, x = np.random.default_rng(1), np.repeat(np.arange(20), 10), np.tile(np.linspace(0.5, 8, 10), 20)
    y = np.exp(rng.normal(1, 0.4, 20)[g] + 0.3 * (g % 2)) * x / (2 + x) + rng.normal(0, 0.2, 200)
    formula = bp.bf(
        "y ~ top * x / (exp(k) + x)", bp.nlf("top ~ exp(a)"), "a ~ f + (1 | g)", "k ~ 1 + (1 | g)", nl=True
    )
    data = pd.DataFrame({"x": x, "y": y, "g": g, "f": np.array(["a", "b"])[g % 2]})
    prior = bp.prior("normal(0, 2)", nlpar=["a", "k"]) + bp.prior("normal(0, 1)", "sd", nlpar=["a", "k"])
    return bp.brm(formula, data, prior=prior, seed=1, chains=2)


def test_a_multilevel_curve_mixes_cheaply():
    assert_mixes(growth(), ess=300)
    assert gradients(growth()) < 100  # The textbook program needs several hundred.


def test_predictions_of_the_parameters():
    fit, new = growth(), pd.DataFrame({"x": [3.0], "f": ["b"], "g": [5]})
    d = fit.as_draws_df()
    a = d["b_a_Intercept"] + d["b_a_fb"] + d["r_g__a[5,Intercept]"]
    half = np.exp(d["b_k_Intercept"] + d["r_g__k[5,Intercept]"])
    np.testing.assert_allclose(fit.posterior_linpred(new, nlpar="a")[:, 0], a)
    np.testing.assert_allclose(fit.posterior_epred(new, nlpar="top")[:, 0], np.exp(a))
    assert fit.fitted(new)["Estimate"].item() == pytest.approx(np.mean(np.exp(a) * 3 / (half + 3)))
    np.testing.assert_allclose(fit.emmeans("f", nlpar="a").pairs().draws[:, 0], -d["b_a_fb"])
    np.testing.assert_allclose(fit.avg_comparisons("f", nlpar="a").draws[:, 0], d["b_a_fb"])
    assert fit.conditional_effects(nlpar="top")["f"]["estimate__"].iloc[0] == pytest.approx(
        np.median(np.exp(d["b_a_Intercept"]))
    )
    assert len(fit.conditional_effects()["x"]) == 100


@pytest.mark.parametrize("scale", ["link", "response"])
def test_a_population_average_goes_through_the_formula(scale):
    fit = growth()
    d = fit.as_draws_df()
    top = np.exp(d["b_a_Intercept"] + d["sd_g__a_Intercept"] ** 2 / 2)
    means = fit.emmeans("f", nlpar="top", scale=scale, average="population")
    np.testing.assert_allclose(means.draws[:, 0], top, rtol=1e-5)
    z = np.linspace(-7, 7, 101)[:, None]
    halves = np.exp(d["b_k_Intercept"].to_numpy() + z * d["sd_g__k_Intercept"].to_numpy())
    share = special.softmax(-(z[:, 0] ** 2) / 2) @ (3 / (halves + 3))
    means = fit.emmeans("f", at={"x": 3}, scale=scale, average="population")
    np.testing.assert_allclose(means.draws[:, 0], top * share, rtol=1e-4)


def test_what_has_no_meaning_says_so():
    with pytest.raises(bp.BrmspyError, match="own scales"):
        growth().icc()
    prior = bp.prior("normal(1, 0.1)", nlpar="a") + bp.prior("constant(0.5)", "sd", nlpar="a")
    formula = bp.bf("y ~ x / a", "a ~ 1 + (1 | g)", nl=True)
    fit = bp.brm(formula, growth().data, prior=prior, sample_prior="only", chains=1, iter=400, seed=1)
    with pytest.raises(bp.BrmspyError, match="without limit"):
        fit.emmeans("x", average="population")


def test_pruning_keeps_the_parameter_that_varies():
    formulas = bp.prune(growth()).fit.formula.splitlines()
    assert formulas == ["y ~ top * x/(exp(k) + x)", "top ~ exp(a)", "a ~ f + (1 | g)", "k ~ 1"]


def correlated(slopes):
    rng, lags = np.random.default_rng(2), np.abs(np.subtract.outer(*[range(len(slopes))] * 2))
    x = rng.multivariate_normal(np.zeros(len(slopes)), 0.9**lags, 300)
    data = pd.DataFrame(x).add_prefix("x")
    return bp.bf(f"y ~ 0 + {' + '.join(data)}", sigma=1), data.assign(y=rng.normal(x @ slopes)), x


@pytest.mark.parametrize("bounds", [{"lb": 0}, {"ub": 0.4}, {"lb": 0, "ub": 0.5}])
def test_bounded_coefficients_against_rejection(bounds):
    formula, data, x = correlated([0, 0.3, 0.1, 0.4, 0.2])
    covariance = np.linalg.inv(x.T @ x + np.eye(5))
    exact = np.random.default_rng(0).multivariate_normal(covariance @ x.T @ data.y, covariance, 400_000)
    exact = exact[((exact > bounds.get("lb", -9)) & (exact < bounds.get("ub", 9))).all(axis=1)][:8000]
    fit = bp.brm(formula, data, prior=bp.prior("normal(0, 1)", **bounds), seed=1)
    assert_same_posterior(fit.fixef(summary=False), exact[: len(exact) // 2 * 2])


@pytest.mark.parametrize(
    ("bounds", "most"), [({"lb": -5, "ub": 5}, 30), ({"lb": 0}, 100)], ids=["far", "binding"]
)
def test_many_bounded_coefficients_stay_whitened(bounds, most):
    """The textbook program needs over a thousand gradients for an effective draw of the second."""
    formula, data, _ = correlated([0, 0.5] * 35)
    assert gradients(bp.brm(formula, data, prior=bp.prior("normal(0, 2)", **bounds), chains=2, seed=1)) < most
