"""Means, variances and random draws against SciPy, with and without truncation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from brmspy.design.encoded import Observations
from brmspy.errors import BrmspyError
from brmspy.families import (
    DISTRIBUTIONS,
    DparValues,
    brmsfamily,
    expected_value,
    response_variance,
    simulate,
)
from tests.families.cases import CASES, LATENT, log_density, observe, truth, typical_values
from tests.families.extremes import EXTREMES
from tests.families.programs import joint_simulate

NUMERIC = [
    name for name in CASES if DISTRIBUTIONS[name].kind in ("real", "count", "binary") and name != "von_mises"
]
ORDINAL = [name for name in CASES if DISTRIBUTIONS[name].kind == "ordinal"]
TRUNCATABLE = [name for name in CASES if "trunc" in DISTRIBUTIONS[name].terms]
DRAWS = 20_000
# By the Dvoretzky-Kiefer-Wolfowitz inequality, exceeded by chance once in a million.
LARGEST_GAP = np.sqrt(np.log(2e6) / (2 * DRAWS))


def one_row(family, **terms):
    observations = replace(observe(family, y=[np.nan]), **{k: np.array([x], float) for k, x in terms.items()})
    values = typical_values(family, cells=np.zeros(1))
    return observations, values, truth(family, observations, values, 0)


def draw(family, observations, values, size=DRAWS):
    repeated = replace(
        values, predicted={dpar: np.tile(x, (size, 1)) for dpar, x in values.predicted.items()}
    )
    draws = simulate(family, observations, repeated, np.random.default_rng(0))
    assert draws.shape == (size, 1)
    return draws[:, 0]


def assert_follows(draws, cdf):
    grid = np.unique(np.quantile(draws, np.linspace(0, 1, 21), method="nearest"))
    assert max(abs(np.mean(draws <= x) - cdf(x)) for x in grid) < LARGEST_GAP


@pytest.mark.parametrize("name", NUMERIC)
def test_mean_and_variance(name):
    family = brmsfamily(name)
    observations, values, distribution = one_row(
        family, **{"se": 0.7} if "se" in family.distribution.terms else {}
    )
    mean = distribution.moment(1)
    assert expected_value(family, observations, values) == pytest.approx([mean], rel=1e-7)
    variance = distribution.moment(2) - mean**2
    assert response_variance(family, observations, values) == pytest.approx([variance], rel=1e-7)


@pytest.mark.parametrize(
    "family", [brmsfamily("categorical"), *(brmsfamily(name, x) for name in ORDINAL for x in LATENT)], ids=str
)
@pytest.mark.parametrize("predicted", [["mu"], ["mu", "disc"]])
def test_categories_have_probabilities(family, predicted):
    observations, values = observe(family, y=[np.nan]), typical_values(family, predicted, np.zeros(1))
    distribution = truth(family, observations, values, 0)
    np.testing.assert_allclose(
        expected_value(family, observations, values), [list(distribution.masses.values())]
    )
    assert response_variance(family, observations, values) is None


@pytest.mark.parametrize("name", CASES)
def test_draws(name):
    family = brmsfamily(name)
    observations, values, distribution = one_row(family)
    assert_follows(draw(family, observations, values), distribution.cdf)


@pytest.mark.parametrize("name", TRUNCATABLE)
@pytest.mark.parametrize("bounds", ["lower", "upper", "both", "high", "low"])
def test_truncated_mean_and_draws(name, bounds):
    """The last two hold so little mass that most draws come from inversion."""
    family, (_, b, c, d) = brmsfamily(name), CASES[name].points
    narrow = (d + 3, d + 5) if family.is_discrete else (d, d * 1.02)
    low = (b, b) if family.is_discrete else (b, b + abs(b) / 100)
    lower, upper = {"lower": (b, np.inf), "upper": (-np.inf, c), "both": (b, d), "high": narrow, "low": low}[
        bounds
    ]
    observations, values, distribution = one_row(family, lower=lower, upper=upper)
    below = distribution.cdf(lower - family.is_discrete)
    mass = distribution.cdf(upper) - below
    if family.is_discrete:
        support = np.arange(max(lower, 0), min(upper, 150) + 1)
        total = sum(y * np.exp(log_density(distribution, y)) for y in support)
    else:
        start = max(lower, family.distribution.support.lower)
        end = min(upper, family.distribution.support.upper)
        weight = (lambda y: np.exp(1j * y)) if name == "von_mises" else (lambda y: y)
        total = integrate.quad(
            lambda y: weight(y) * np.exp(log_density(distribution, y)),
            start,
            end,
            complex_func=True,
            epsabs=1e-11,
        )[0]
        total = np.angle(total) * mass if name == "von_mises" else total.real
    assert expected_value(family, observations, values) == pytest.approx([total / mass], rel=1e-7)
    draws = draw(family, observations, values)
    assert lower <= draws.min() and draws.max() <= upper
    assert_follows(draws, lambda x: (distribution.cdf(x) - below) / mass)


@pytest.mark.parametrize(
    "case", [case for case in EXTREMES if "cut at" in case.label], ids=lambda case: case.label
)
def test_mean_and_draws_agree_when_truncated_to_a_far_tail(case):
    bound = case.observations.y[0]
    distances = (draw(case.family, case.observations, case.values, 400) - bound) / abs(bound)
    mean = (expected_value(case.family, case.observations, case.values)[0] - bound) / abs(bound)
    assert (distances >= 0).all() if case.observations.upper is None else (distances <= 0).all()
    assert abs(distances.mean() - mean) < 5 * distances.std() / np.sqrt(400)


def test_far_truncated_normal():
    family = brmsfamily("gaussian")
    observations, values, normal = one_row(family, lower=70)
    truncated = stats.truncnorm((70 - normal.mean()) / normal.std(), np.inf, normal.mean(), normal.std())
    assert expected_value(family, observations, values) == pytest.approx([truncated.mean()], rel=1e-9)
    assert_follows(draw(family, observations, values), truncated.cdf)


def test_huge_rates_can_be_drawn():
    draws = simulate(
        brmsfamily("poisson"),
        Observations(np.zeros(1)),
        DparValues({"mu": np.array([60.0])}),
        np.random.default_rng(0),
    )
    assert draws == pytest.approx([np.exp(60)])


def test_a_negative_rate_cannot_be_drawn():
    values = DparValues({"mu": np.array([-1.0])})
    with pytest.raises(BrmspyError, match="identity link, mu leaves the range"):
        simulate(
            brmsfamily("poisson", "identity"), Observations(np.zeros(1)), values, np.random.default_rng(0)
        )


@pytest.mark.parametrize("name", ["gaussian", "student"])
def test_correlated_draws(name):
    family, rescor = brmsfamily(name), np.array([[1, -0.6], [-0.6, 1]])
    observations, values, marginal = one_row(family)
    stacked = np.tile(rescor, (DRAWS, 1, 1))
    draws = joint_simulate([family] * 2, [observations] * 2, [values] * 2, stacked, np.random.default_rng(0))[
        :, 0
    ]
    assert_follows(draws[:, 1], marginal.cdf)
    scores = (draws - marginal.mean()) / values.scalars["sigma"]
    distances = np.einsum("ni,ij,nj->n", scores, np.linalg.inv(rescor), scores)
    assert_follows(distances, stats.f(2, 5.5, scale=2).cdf if name == "student" else stats.chi2(2).cdf)
