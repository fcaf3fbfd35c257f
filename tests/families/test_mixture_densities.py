"""Mixtures of every family, in NumPy and in Stan, against sums of SciPy's densities."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.design.encoded import Observations
from brmspy.families import (
    DISTRIBUTIONS,
    DparValues,
    brmsfamily,
    expected_value,
    log_likelihood,
    response_variance,
    simulate,
)
from tests.families.cases import CELLS, observe, term_sets, true_log_likelihood, typical_values
from tests.families.programs import wrap

SHARES = np.array([0.2, 0.5, 0.3])


def can_be_mixed(name):
    try:
        return bool(bp.mixture(name, name))
    except bp.BrmspyError:
        return False


def mixed(components, observations, predicts_all, predicts_shares):
    """The family, its values, and each row's log-likelihood from SciPy."""
    predicted, scalars, densities = {}, {}, []
    for k, family in enumerate(components, start=1):
        values = typical_values(family, [each.name for each in family.dpars if predicts_all], CELLS + k)
        predicted |= {f"{name}{k}": value for name, value in values.predicted.items()}
        scalars |= {f"{name}{k}": value for name, value in values.scalars.items()}
        densities.append(true_log_likelihood(family, replace(observations, weights=None), values))
    odds = np.outer(np.arange(len(components)), np.sin(CELLS + 1))
    shares = special.softmax(odds, axis=0) if predicts_shares else np.array([[0.3], [0.7]])
    if predicts_shares:
        predicted |= {f"theta{k + 1}": odds[k] for k in range(1, len(components))}
    else:
        scalars |= {"theta1": shares[0], "theta2": shares[1]}
    weights = 1 if observations.weights is None else observations.weights
    expected = weights * special.logsumexp(densities, b=shares, axis=0)
    return bp.mixture(*components), DparValues(predicted, scalars), expected


def assert_agrees(components, observations, predicts_all, cells):
    family, values, expected = mixed(components, observations, predicts_all, predicts_shares=True)
    np.testing.assert_allclose(log_likelihood(family, observations, values), expected, rtol=1e-8, atol=1e-9)
    program = wrap(family, observations, values, cells)
    value, gradient = program.engine().log_prob_grad(program.point)
    assert value == pytest.approx(expected.sum(), rel=1e-8)
    slopes = program.numerical_gradient(lambda at: log_likelihood(family, observations, at[0]))
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [*filter(can_be_mixed, DISTRIBUTIONS)])
def test_every_family_is_a_component(name, monkeypatch):
    monkeypatch.setenv("STANLI_NO_INTERPRETER", "1")
    family, terms = brmsfamily(name), [term for term in term_sets(name)[-1] if term != "se"]
    assert_agrees([family] * 2, observe(family, terms), predicts_all=False, cells=CELLS)
    assert_agrees([family] * 2, observe(family), predicts_all=True, cells=None)


def test_each_component_is_truncated_within_its_own_support():
    components = [brmsfamily(name) for name in ("lognormal", "gaussian", "gamma")]
    observations = replace(observe(components[0], ["weights", "cens"]), lower=np.zeros(len(CELLS)))
    assert_agrees(components, observations, predicts_all=False, cells=CELLS)


def test_fixed_shares():
    components = [brmsfamily("poisson"), brmsfamily("zero_inflated_negbinomial")]
    observations = observe(components[0])
    family, values, expected = mixed(components, observations, predicts_all=False, predicts_shares=False)
    np.testing.assert_allclose(log_likelihood(family, observations, values), expected)
    program = wrap(family, observations, values, CELLS)
    assert program.engine().log_prob_grad(program.point)[0] == pytest.approx(expected.sum())


@pytest.mark.parametrize("lower", [None, 1.0])
def test_moments_and_draws_are_those_of_the_weighted_components(lower):
    laws = [stats.norm(-1, 0.8), stats.lognorm(0.5, 0, np.exp(1)), stats.expon(0, 2)]
    scalars = {"sigma1": 0.8, "sigma2": 0.5} | {f"theta{k + 1}": share for k, share in enumerate(SHARES)}
    values = DparValues(
        {"mu1": np.array([-1.0]), "mu2": np.ones(1), "mu3": np.log([2.0])},
        {name: np.array([value]) for name, value in scalars.items()},
    )
    size, least = 20_000, -np.inf if lower is None else lower
    family = bp.mixture("gaussian", "lognormal", "exponential")
    observations = Observations(np.full(size, np.nan), lower=lower and np.full(size, lower))

    def moment(order):
        return SHARES @ [law.expect(lambda y: y**order, lb=lower, conditional=True) for law in laws]

    def cdf(x):
        return SHARES @ [(law.cdf(x) - law.cdf(least)) / law.sf(least) for law in laws]

    np.testing.assert_allclose(expected_value(family, observations, values), moment(1), rtol=1e-6)
    if lower is None:
        variance = response_variance(family, observations, values)
        np.testing.assert_allclose(variance, moment(2) - moment(1) ** 2, rtol=1e-6)
    assert stats.kstest(simulate(family, observations, values, np.random.default_rng(0)), cdf).pvalue > 1e-4


def test_the_arguments_are_brmss():
    assert bp.mixture("gaussian", nmix=3) == bp.mixture(bp.gaussian, "normal", bp.gaussian(), order=True)
    family = bp.mixture("gaussian", "student", nmix=[2, 1])
    assert (family.name, family.order) == ("mixture(gaussian, gaussian, student)", "none")
    assert eval(repr(family), {"bp": bp, "mixture": bp.mixture}) == family


@pytest.mark.parametrize(
    ("families", "options", "message"),
    [
        (["gaussian"], {}, "two or more"),
        (["gaussian", "poisson"], {}, "different kinds"),
        (["categorical"] * 2, {}, "cannot be a component"),
        ([bp.mixture("gaussian", nmix=2), "gaussian"], {}, "cannot be a component"),
        (["gaussian"], {"nmix": 2.5}, "nmix"),
        (["gaussian", "student"], {"nmix": [1, 2, 3]}, "nmix"),
        (["gaussian"] * 2, {"order": "sigma"}, "order must be"),
        (["gaussian"] * 2, {"gr": ["a"]}, "gr must name"),
    ],
)
def test_what_cannot_be_mixed(families, options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.mixture(*families, **options)
