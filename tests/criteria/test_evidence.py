import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.criteria.bayes_factors import log_ordered_mass
from brmspy.fitting.bridge import bridge
from brmspy.priors import Density
from tests.criteria.exact import (
    DATA,
    MODELS,
    bernoulli_evidence,
    bernoulli_fit,
    gaussian_evidence,
    gaussian_fit,
)
from tests.monte_carlo import assert_near
from tests.posterior.handmade import made_up_fit

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
QUIET = {"seed": 1, "progress": False}


def assert_estimates(estimate, error, exact, exact_error=0.0):
    """The error is small by design, and honest to 30% by the next test. The slack is for quadrature."""
    assert np.max(error) <= 0.05
    assert_near(estimate, exact, np.hypot(1.3 * error, exact_error), slack=0.002)


def test_the_bridge_is_unbiased_and_its_error_is_honest():
    rng, mixing = np.random.default_rng(0), np.tril(np.ones((6, 6)))

    def log_density(points):
        return 7 + stats.loggamma(2).logpdf(points @ np.linalg.inv(mixing)).sum(axis=1)

    def gradient(points):
        return (2 - np.exp(points @ np.linalg.inv(mixing))) @ np.linalg.inv(mixing).T

    samples = np.log(rng.gamma(2, size=(60, 4, 200, 6))) @ mixing
    runs = [bridge(points, log_density, gradient, rng) for points in samples]
    scores = [(estimate - 7) / error for estimate, error in runs]
    assert abs(np.mean(scores)) < 0.4 and 0.7 < np.std(scores) < 1.3


def test_the_bridge_is_exact_for_a_normal_with_more_dimensions_than_draws():
    rng = np.random.default_rng(0)
    normal = stats.norm(rng.normal(size=1000), rng.lognormal(size=1000))
    estimate, error = bridge(
        normal.rvs((4, 150, 1000), rng),
        lambda points: normal.logpdf(points).sum(axis=1),
        lambda points: (normal.mean() - points) / normal.var(),
        rng,
    )
    assert abs(estimate) < 1e-6 and error < 1e-6


def test_the_bridge_allows_for_walls_that_the_gradient_does_not_show():
    rng, cut = np.random.default_rng(0), stats.truncnorm([1, -0.1, -5], [5, 0.1, 5])
    samples = cut.rvs((60, 4, 200, 3), rng)
    runs = np.array([bridge(x, lambda at: cut.logpdf(at).sum(axis=1), np.negative, rng) for x in samples])
    scores = runs[:, 0] / runs[:, 1]
    assert runs[:, 1].max() < 0.05 and abs(scores.mean()) < 0.4 and 0.7 < scores.std() < 1.3


@pytest.mark.parametrize("settings", [{}, {"parameterization": "plain"}], ids=["auto", "plain"])
@pytest.mark.parametrize(("fit", "evidence"), MODELS.values(), ids=MODELS)
def test_marginal_likelihoods(fit, evidence, settings):
    found = fit(**settings).bridge_sampler()
    assert_estimates(found.logml, found.error, evidence())


@pytest.mark.cmdstan
def test_marginal_likelihood_on_cmdstan():
    found = bernoulli_fit(backend="cmdstan").bridge_sampler()
    assert_estimates(found.logml, found.error, bernoulli_evidence())


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
def test_correlated_slopes_with_unknown_variances(parameterization):
    frame, rng, size = DATA.iloc[:24], np.random.default_rng(0), 60_000
    prior = [
        bp.set_prior("normal(0, 1)", class_="b"),
        bp.set_prior("normal(1, 1)", class_="Intercept"),
        bp.set_prior("normal(0.3, 0.5)", class_="sd"),
        bp.set_prior("lkj(2)", class_="cor"),
        bp.set_prior("gamma(20, 20)", class_="sigma"),
    ]
    fit = bp.brm("y ~ x + (1 + x | g)", frame, prior=prior, parameterization=parameterization, **QUIET)
    x, same = frame.x.to_numpy(), frame.g.to_numpy()[:, None] == frame.g.to_numpy()
    first, second = stats.truncnorm(-0.6, np.inf, 0.3, 0.5).rvs((2, size, 1, 1), rng)
    correlation, sigma = 2 * rng.beta(2, 2, (size, 1, 1)) - 1, rng.gamma(20, 1 / 20, (size, 1, 1))
    heights = []
    for s in np.split(np.arange(size), 30):
        own = (
            first[s] ** 2
            + correlation[s] * first[s] * second[s] * (x[:, None] + x)
            + second[s] ** 2 * np.outer(x, x)
        )
        whole = 1 + np.outer(x - x.mean(), x - x.mean()) + same * own + sigma[s] ** 2 * np.eye(24)
        residual = frame.y.to_numpy() - 1
        heights.append(
            -(np.linalg.slogdet(2 * np.pi * whole)[1] + np.linalg.solve(whole, residual) @ residual) / 2
        )
    found, relative_error = fit.bridge_sampler(), stats.variation(np.exp(heights), axis=None) / np.sqrt(size)
    assert_estimates(found.logml, found.error, special.logsumexp(heights) - np.log(size), relative_error)


@pytest.mark.parametrize("locations", [(0, 0), (1, -1)])
def test_ordinal_threshold_priors_are_normalised(locations):
    prior = [
        bp.set_prior(f"normal({at}, 2)", class_="Intercept", coef=str(k)) for k, at in enumerate(locations, 1)
    ]
    fit = bp.brm(
        "r ~ 1", pd.DataFrame({"r": [1] * 5 + [2] * 8 + [3] * 4}), "cumulative", prior=prior, **QUIET
    )
    low, high = np.meshgrid(np.arange(-12, 12, 0.02), np.arange(-12, 12, 0.02) + 0.01)
    mass = stats.norm(locations[0], 2).pdf(low) * stats.norm(locations[1], 2).pdf(high) * (low < high)
    likelihood = (
        special.expit(low) ** 5 * (special.expit(high) - special.expit(low)) ** 8 * special.expit(-high) ** 4
    )
    found = fit.bridge_sampler()
    assert_estimates(found.logml, found.error, np.log((mass * likelihood).sum() / mass.sum()))


def test_the_orders_of_unequal_priors_share_all_the_mass():
    priors = [Density("normal", (0, 1)), Density("student_t", (3, 1, 2.5)), Density("normal", (-4, 0.1))]
    assert sum(np.exp(log_ordered_mass(each)) for each in itertools.permutations(priors)) == pytest.approx(
        1, abs=1e-3
    )


def test_bayes_factor_and_its_sensitivity(tmp_path):
    effect, null = gaussian_fit(), gaussian_fit(slope=0)
    found = bp.bayes_factor(effect, null)
    assert_estimates(found.log_bf, found.error, gaussian_evidence() - gaussian_evidence(slope=0))
    assert float(found) == pytest.approx(1 / bp.bayes_factor(null, effect).bf)
    assert "in favour of effect over null" in repr(found)
    varied = bp.bayes_factor(effect, null, prior_scales=[0.05, 5])
    expected = [gaussian_evidence(slope=scale) - gaussian_evidence(slope=0) for scale in (0.05, 5)]
    assert_estimates(varied.table["log_bf"], varied.table["error"], expected)
    assert list(varied.table["prior"]) == ["normal(0, 0.05)", "normal(0, 5)"]
    for result in (found, varied):
        assert repr(bp.load(result.save(tmp_path / type(result).__name__))) == repr(result)


def test_a_transformed_response_has_its_jacobian():
    frame = DATA.assign(rt=np.exp(DATA.y + 4))
    logged, direct = bp.brm("log(rt) ~ 1", frame, **QUIET), bp.brm("rt ~ 1", frame, "lognormal", **QUIET)
    found = bp.bayes_factor(logged, direct)
    assert_estimates(found.log_bf, found.error, 0)
    assert "Jacobian" in repr(found)


def test_a_point_null_with_no_parameters():
    frame = pd.DataFrame({"k": [14], "n": [20]})
    free, chance = (
        bp.brm("k | trials(n) ~ 1", frame, "binomial", prior=bp.set_prior(text, class_="Intercept"), **QUIET)
        for text in ("logistic(0, 1)", "constant(0)")
    )
    found = bp.bayes_factor(free, chance)
    assert_estimates(np.log(found.bf), found.error, -np.log(21 * stats.binom(20, 0.5).pmf(14)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"flat \(improper\): 'b_x', 'b_z'"),
        ({"prior_scales": [1], "parameters": "b_x"}, r"flat \(improper\): 'b_z'"),
        ({"prior_scales": [0]}, "positive numbers"),
        ({"prior_scales": [1], "parameters": "b_xx"}, "Did you mean 'b_x'"),
        ({"log": True}, "log_bf"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.bayes_factor(made_up_fit("y ~ x + z"), made_up_fit("y ~ 1"), **options)


def test_a_flat_prior_on_the_same_column_cancels():
    frame = DATA.assign(w=np.cos(np.arange(len(DATA))), rt=np.exp(DATA.y))
    known = bp.set_prior("constant(1)", class_="sigma")
    slope = bp.set_prior("normal(0, 0.5)", coef="x")
    full = bp.brm("log(rt) ~ 0 + w + x", frame, prior=known + slope, **QUIET)
    null = bp.brm("rt ~ 0 + other", frame.rename(columns={"w": "other"})[::-1], "lognormal", known, **QUIET)
    wide = np.eye(len(frame)) + 1e6 * np.outer(frame.w, frame.w)
    first, second = (
        stats.multivariate_normal.logpdf(frame.y, cov=wide + scale**2 * np.outer(frame.x, frame.x))
        for scale in (0.5, 0)
    )
    found = bp.bayes_factor(full, null)
    assert_estimates(found.log_bf, found.error, first - second)
    assert "flat priors on 'b_w'" in str(found)
    with pytest.raises(bp.BrmspyError, match="flat"):
        full.bridge_sampler()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("rt ~ I(2 * x)", "gaussian"),
        ("log(rt) ~ x", "gaussian"),
        ("rt ~ x", "lognormal"),
        ("rt ~ x", bp.gaussian("log")),
    ],
)
def test_a_flat_prior_in_other_units_does_not_cancel(formula, family):
    frame = DATA.assign(rt=np.exp(DATA.y))
    with pytest.raises(bp.BrmspyError, match="flat"):
        bp.bayes_factor(made_up_fit("rt ~ x", frame), made_up_fit(formula, frame, family=family))
