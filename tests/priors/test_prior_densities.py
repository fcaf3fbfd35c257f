import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from brmspy.errors import BrmspyError
from brmspy.priors.density import bounded_density
from brmspy.priors.distributions import (
    DISTRIBUTIONS,
    SPECIAL_CASES,
    dirichlet_log_density,
    inverse_wishart_log_density,
    lkj_log_density,
    sample_inverse_wishart,
    sample_lkj,
)
from brmspy.priors.parsing import parse_prior

exp, sqrt, gamma = math.exp, math.sqrt, math.gamma
# The densities as Stan's function reference defines them.
STAN = {
    "normal(1, 2)": lambda y: exp(-(((y - 1) / 2) ** 2) / 2) / (2 * sqrt(2 * math.pi)),
    "std_normal()": stats.norm.pdf,
    "student_t(4, 1, 2)": stats.t(4, 1, 2).pdf,
    "cauchy(1, 2)": lambda y: 1 / (math.pi * 2 * (1 + ((y - 1) / 2) ** 2)),
    "logistic(1, 2)": stats.logistic(1, 2).pdf,
    "double_exponential(1, 2)": lambda y: exp(-abs(y - 1) / 2) / 4,
    "gumbel(1, 2)": lambda y: exp(-(y - 1) / 2 - exp(-(y - 1) / 2)) / 2,
    "skew_normal(1, 2, 3)": lambda y: stats.norm.pdf(y, 1, 2) * (1 + math.erf(3 * (y - 1) / (2 * sqrt(2)))),
    "exp_mod_normal(1, 2, 3)": lambda y: (
        1.5 * exp(1.5 * (2 + 12 - 2 * y)) * math.erfc((13 - y) / (2 * sqrt(2)))
    ),
    "lognormal(1, 2)": lambda y: stats.norm.pdf(math.log(y), 1, 2) / y,
    "exponential(3)": lambda y: 3 * exp(-3 * y),
    "gamma(2.5, 3)": lambda y: 3**2.5 / gamma(2.5) * y**1.5 * exp(-3 * y),
    "inv_gamma(2.5, 3)": lambda y: 3**2.5 / gamma(2.5) * y**-3.5 * exp(-3 / y),
    "inv_wishart(3, 2)": lambda y: 2 * y * stats.invwishart(3, 2).pdf(y * y),
    "weibull(2, 3)": lambda y: 2 / 3 * (y / 3) * exp(-((y / 3) ** 2)),
    "frechet(2, 0.5)": lambda y: 4 * (y / 0.5) ** -3 * exp(-((y / 0.5) ** -2)),
    "loglogistic(2, 3)": lambda y: 1.5 * (y / 2) ** 2 / (1 + (y / 2) ** 3) ** 2,
    "pareto(0.2, 3)": lambda y: 3 * 0.2**3 / y**4,
    "pareto_type_2(0.1, 2, 3)": lambda y: 1.5 * (1 + (y - 0.1) / 2) ** -4,
    "beta(2, 3)": lambda y: y * (1 - y) ** 2 / special.beta(2, 3),
    "beta_proportion(0.4, 5)": lambda y: y * (1 - y) ** 2 / special.beta(2, 3),
    "uniform(-1, 3)": lambda y: 0.25,
    "log_uniform(-2, 3)": lambda y: 1 / (5 * y),
    "chi_square(3)": stats.chi2(3).pdf,
    "inv_chi_square(3)": lambda y: 2**-1.5 / gamma(1.5) * y**-2.5 * exp(-1 / (2 * y)),
    "scaled_inv_chi_square(3, 0.5)": lambda y: 1.5**1.5 / gamma(1.5) * 0.125 * y**-2.5 * exp(-0.375 / y),
    "rayleigh(2)": lambda y: y / 4 * exp(-(y**2) / 8),
}


def density(text, lower=-math.inf, upper=math.inf):
    parsed = parse_prior(text)
    return bounded_density(parsed.name, parsed.args, lower, upper)


def test_every_distribution_has_a_case():
    assert {text.partition("(")[0] for text in STAN} == {*DISTRIBUTIONS, *SPECIAL_CASES, "log_uniform"}


@pytest.mark.parametrize("text", STAN)
def test_densities_are_stans_and_truncation_renormalises(text):
    points = [0.35, 0.6, 0.85]
    expected = np.log([STAN[text](point) for point in points])
    assert density(text).log_density(points) == pytest.approx(expected, abs=1e-9)
    mass = integrate.quad(STAN[text], 0.3, 0.9)[0]
    truncated = density(text, 0.3, 0.9)
    assert truncated.log_density(points) == pytest.approx(expected - math.log(mass), abs=1e-7)
    assert np.isneginf(truncated.log_density([0.2, 1.0])).all()


@pytest.mark.parametrize("text", STAN)
def test_draws_follow_the_truncated_density(text):
    draws = density(text, 0.3, 0.9).sample(np.random.default_rng(0), 4000)
    share = integrate.quad(STAN[text], 0.3, 0.55)[0] / integrate.quad(STAN[text], 0.3, 0.9)[0]
    assert 0.3 <= draws.min() < draws.max() <= 0.9
    assert np.mean(draws < 0.55) == pytest.approx(share, abs=4 * 0.5 / sqrt(4000))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-25, 25), st.floats(0.01, 10))
def test_truncation_keeps_its_digits_far_in_either_tail(lower, width):
    truth, ours = stats.truncnorm(lower, lower + width), density("normal(0, 1)", lower, lower + width)
    point = lower + width / 3
    assert ours.log_density(point) == pytest.approx(truth.logpdf(point), abs=1e-7)
    draws = ours.sample(np.random.default_rng(0), 1000)
    assert np.mean(draws < truth.median()) == pytest.approx(0.5, abs=0.07)


def test_support_narrows_the_bounds():
    narrowed = [
        density(*case) for case in [("gamma(2, 1)",), ("uniform(-5, 2)", 0), ("log_uniform(0, 1)", 0)]
    ]
    assert [(each.lower, each.upper) for each in narrowed] == [(0, math.inf), (0, 2), (1, math.e)]
    assert density("", 1, 5).log_density(2.0) == pytest.approx(-math.log(4))


def test_flat_and_constant_priors():
    rng = np.random.default_rng(0)
    assert not density("", 0).is_proper
    assert density("").normal_approximation() == (0, 0)
    assert density("constant(2)").sample(rng, 3).tolist() == [2, 2, 2]
    with pytest.raises(BrmspyError, match="flat"):
        density("").sample(rng, 1)


@pytest.mark.parametrize("text", ["normal(1, 2)", "student_t(3, 1, 2)", "cauchy(1, 2)", "logistic(1, 2)"])
def test_the_normal_approximation_has_the_curvature_at_the_mode(text):
    centre, precision = density(text).normal_approximation()
    values = density(text).log_density(centre + np.array([-1e-3, 0, 1e-3]))
    assert centre == 1
    assert precision == pytest.approx(-np.diff(values, 2)[0] / 1e-6, rel=1e-4)


def factor_of(below, size):
    factor = np.zeros((size, size))
    factor[np.tril_indices(size, -1)] = below
    return factor + np.diag(np.sqrt(1 - (factor**2).sum(axis=1)))


@pytest.mark.parametrize("eta", [1, 2.5])
def test_the_lkj_density_integrates_to_one_over_cholesky_factors(eta):
    nodes, weights = np.polynomial.legendre.leggauss(40)
    first, radius = np.meshgrid(np.sin(nodes * np.pi / 2), np.sin((nodes + 1) * np.pi / 4))
    factors = np.array([factor_of([a, r, 0], 3) for a, r in zip(first.flat, radius.flat, strict=True)])
    area = np.outer(weights * np.pi / 4, weights * np.pi / 2) * np.sqrt((1 - first**2) * (1 - radius**2))
    assert np.exp(lkj_log_density(factors, eta)) @ (2 * np.pi * radius * area).ravel() == pytest.approx(1)


def test_lkj_draws_have_beta_margins():
    draws = sample_lkj(np.random.default_rng(0), 4000, 4, 1.5)
    for i, j in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.kstest(draws[:, i, j], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-4


def test_the_inverse_wishart_density_has_the_jacobian_of_sds_and_factor():
    scale = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
    point = np.array([0.7, 1.3, 2.0, 0.3, -0.4, 0.5])

    def covariance(x):
        root = x[:3, None] * factor_of(x[3:], 3)
        return root @ root.T

    steps = [(covariance(point + h) - covariance(point - h))[np.tril_indices(3)] for h in 1e-6 * np.eye(6)]
    expected = (
        stats.invwishart.logpdf(covariance(point), 4.5, scale) + np.linalg.slogdet(np.array(steps) / 2e-6)[1]
    )
    ours = inverse_wishart_log_density(point[None, :3], factor_of(point[3:], 3)[None], 4.5, scale)
    assert ours == pytest.approx([expected])


def test_inverse_wishart_variances_are_inverse_gamma():
    sds, correlations = sample_inverse_wishart(np.random.default_rng(0), 2000, 5, [[2, 0], [0, 6]])
    assert stats.kstest(sds[:, 1] ** 2, stats.invgamma(2, scale=3).cdf).pvalue > 1e-4
    assert correlations[:, 0, 0] == pytest.approx(1)


def test_the_dirichlet_density():
    point = np.array([0.2, 0.3, 0.5])
    assert dirichlet_log_density(point, (1, 2, 3)) == pytest.approx(stats.dirichlet.logpdf(point, [1, 2, 3]))
