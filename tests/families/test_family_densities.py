"""The NumPy log-likelihoods against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from brmspy.design.encoded import Observations
from brmspy.families import DISTRIBUTIONS, DparValues, brmsfamily, log_likelihood
from brmspy.families.special import log_skew_normal_cdf
from tests.families.cases import CASES, ROWS, observe, term_sets, true_log_likelihood, typical_values
from tests.families.extremes import EXTREMES, log_integral
from tests.families.programs import joint_log_likelihood


def test_every_family_has_a_case():
    # A hazard that is a spline has tests of its own, and so have responses of several columns.
    assert {*CASES, "cox"} == {name for name, each in DISTRIBUTIONS.items() if not each.columns}


@pytest.mark.parametrize("name", CASES)
def test_every_link_and_term(name):
    for dpar in DISTRIBUTIONS[name].dpars:
        for link in dpar.links:
            family = brmsfamily(name, **{"link" if dpar.name == "mu" else f"link_{dpar.name}": link})
            values = typical_values(family, [dpar.name])
            is_default = dpar.name == "mu" and link == dpar.links[0]
            for terms in term_sets(name) if is_default else term_sets(name)[-1:]:
                observations = observe(family, terms)
                family.check(observations, "y")
                expected = true_log_likelihood(family, observations, values)
                np.testing.assert_allclose(
                    log_likelihood(family, observations, values), expected, 1e-9, 1e-12
                )


@pytest.mark.parametrize("case", EXTREMES, ids=lambda case: case.label)
def test_far_into_the_tails(case):
    assert np.isfinite(case.expected).all()
    actual = log_likelihood(case.family, case.observations, case.values)
    np.testing.assert_allclose(actual, case.expected, rtol=1e-9, atol=1e-7)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(0.05, 60), st.floats(-30, 30))
def test_skew_normal_tail(distance, alpha):
    expected = log_integral(lambda z: stats.skewnorm.logpdf(z, alpha), -distance, -np.inf)
    with np.errstate(all="ignore"):
        actual = log_skew_normal_cdf(np.array([-distance]), np.array([alpha]))
    assert actual[0] == pytest.approx(expected, rel=1e-9, abs=1e-8)


@pytest.mark.parametrize("name", CASES)
def test_leading_axes_are_independent_and_inputs_are_left_alone(name):
    family = brmsfamily(name)
    observations, one = observe(family, term_sets(name)[-1]), typical_values(family)
    factors = np.array([[1.0, 0.9, 1.1], [0.95, 1.05, 0.8]])[..., None]

    def scaled(by):
        parts = ({dpar: x * by for dpar, x in part.items()} for part in (one.predicted, one.scalars))
        return DparValues(*parts, None if one.thresholds is None else one.thresholds * by)

    values = scaled(factors)
    for array in [*values.predicted.values(), *values.scalars.values(), observations.y]:
        array.flags.writeable = False
    together = log_likelihood(family, observations, values)
    assert together.shape == (2, 3, ROWS)
    np.testing.assert_allclose(together[1, 2], log_likelihood(family, observations, scaled(0.8)), rtol=1e-12)


def test_impossible_parameters_have_no_likelihood_unless_the_row_has_no_weight():
    observations = Observations(np.array([0.0, 2, 2, 2]), weights=np.array([1.0, 1, 0, 1]))
    values = DparValues({"mu": np.array([-1.0, -1, -1, 3])})
    actual = log_likelihood(brmsfamily("poisson", "identity"), observations, values)
    np.testing.assert_allclose(actual, [-np.inf, -np.inf, 0, stats.poisson.logpmf(2, 3)])


def test_a_response_below_its_shift_is_impossible():
    values = DparValues({"mu": np.zeros(2), "ndt": np.log([2.0, 2])}, {"sigma": np.ones(1)})
    actual = log_likelihood(brmsfamily("shifted_lognormal"), Observations(np.array([1.0, 3])), values)
    np.testing.assert_allclose(actual, [-np.inf, stats.lognorm.logpdf(1, 1)])


@pytest.mark.parametrize("name", CASES)
def test_an_absent_response_has_no_likelihood(name):
    family = brmsfamily(name)
    y = observe(family).y.copy()
    y[3] = np.nan
    actual = log_likelihood(family, observe(family, y=y), typical_values(family))
    assert np.flatnonzero(np.isnan(actual)).tolist() == [3]


def test_a_count_truncated_at_one_is_zero_truncated():
    y, rate = np.array([1.0, 4]), np.array([1e-9, 2.0])
    actual = log_likelihood(
        brmsfamily("poisson"), Observations(y, lower=np.ones(2)), DparValues({"mu": np.log(rate)})
    )
    np.testing.assert_allclose(
        actual, y * np.log(rate) - np.log(np.expm1(rate)) - special.gammaln(y + 1), atol=1e-12
    )


@pytest.mark.parametrize("name", ["gaussian", "student"])
def test_correlated_residuals(name):
    family, rescor = brmsfamily(name), np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
    weighted = observe(family, ["weights"])
    observations = [replace(weighted, y=np.roll(weighted.y, shift)) for shift in range(3)]
    values = [typical_values(family, ["sigma"], np.arange(ROWS) + shift) for shift in range(3)]
    expected = []
    for row in range(ROWS):
        mu, log_sigma = np.transpose(
            [[each.predicted[dpar][row] for dpar in ("mu", "sigma")] for each in values]
        )
        scale = rescor * np.exp(np.add.outer(log_sigma, log_sigma))
        joint = (
            stats.multivariate_t(mu, scale, 5.5)
            if name == "student"
            else stats.multivariate_normal(mu, scale)
        )
        expected.append(joint.logpdf([each.y[row] for each in observations]) * weighted.weights[row])
    actual = joint_log_likelihood([family] * 3, observations, values, np.stack([rescor, np.eye(3)]))
    np.testing.assert_allclose(actual[0], expected, rtol=1e-10)
