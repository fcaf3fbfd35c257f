"""Naming a family, its links and defaults, its checks and its starting values."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import brmspy.families as families
from brmspy.design.encoded import Observations
from brmspy.errors import BrmspyError
from brmspy.families import DISTRIBUTIONS, LINKS, DparValues, brmsfamily, log_likelihood, resolve_family
from tests.families.cases import CASES, INVERSE_LINKS, observe, term_sets


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_every_spelling_gives_the_same_family(name):
    constructor = getattr(families, name.replace(".", "_"))
    family = constructor()
    assert family == resolve_family(name.upper()) == resolve_family(constructor) == resolve_family(family)
    assert pickle.loads(pickle.dumps(family)) == family


def test_links_are_chosen_as_in_r():
    assert (families.Gamma().link().name, brmsfamily("Gamma").link().name) == ("inverse", "log")
    family = families.student("log", link_nu="identity")
    assert repr(family) == "student(link='log', link_nu='identity')"
    assert [family.link(dpar).name for dpar in ("mu", "sigma", "nu")] == ["log", "log", "identity"]
    assert families.categorical().link("muB").name == "identity"


def test_an_identity_link_gives_the_intercept_the_natural_prior():
    assert families.zero_inflated_poisson().dpars[1].default_intercept_prior == "logistic(0, 1)"
    assert families.zero_inflated_poisson(link_zi="identity").dpars[1].default_intercept_prior == "beta(1, 1)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: brmsfamily("lognorml"), "Did you mean 'lognormal'"),
        (lambda: families.poisson("logit"), "'logit' is not a link for mu"),
        (lambda: families.poisson(link_sigma="log"), "no argument 'link_sigma'"),
        (lambda: families.gaussian().link("sigm"), "Did you mean 'sigma'"),
        (lambda: resolve_family(3), "must be a name"),
        (lambda: resolve_family(brmsfamily), "must be a name"),
    ],
)
def test_a_wrong_name_is_explained(call, message):
    with pytest.raises(BrmspyError, match=message):
        call()


@pytest.mark.parametrize("name", LINKS)
def test_links_invert(name):
    link, eta = LINKS[name], np.array([0.3, 1.4])
    np.testing.assert_allclose(link.inverse(eta), INVERSE_LINKS[name](eta))
    np.testing.assert_allclose(link.apply(link.inverse(eta)), eta)


@pytest.mark.parametrize(
    ("name", "y", "terms", "message"),
    [
        ("lognormal", [1, 0], {}, "'rt' must be positive.*1 row.*hurdle_lognormal"),
        ("poisson", [1.5, -1], {}, "whole number.*2 rows"),
        ("beta", [0.5, 1], {}, "zero_one_inflated_beta"),
        ("gaussian", [0, np.inf], {}, "must be finite"),
        ("binomial", [1, 2], {}, r"rt \| trials\(n\)"),
        ("binomial", [1, 4], {"trials": [3, 3]}, "exceeds its number of trials"),
        ("bernoulli", [0, 1], {"trials": [3, 3]}, "family='binomial'"),
        ("gamma", [1, 2], {"se": [1, 1]}, r"does not take se\(\)"),
        ("gaussian", [1, 2], {"upper": [2, 2], "censoring": [0, 1]}, "no possible value"),
        ("gaussian", [1, 2], {"lower": [1, 1], "censoring": [-1, 0]}, "no possible value"),
        ("gaussian", [1, 1], {"lower": [1, 1], "upper": [1, 2]}, "no room"),
        ("weibull", [0, 2], {"censoring": [-1, 0]}, "no possible value"),
        ("binomial", [3, 2], {"trials": [3, 3], "censoring": [1, 0]}, "no possible value"),
    ],
)
def test_unsuitable_responses_are_refused(name, y, terms, message):
    observations = Observations(np.array(y, float), **{term: np.array(x) for term, x in terms.items()})
    with pytest.raises(BrmspyError, match=message):
        brmsfamily(name).check(observations, "rt")


def test_an_interval_may_start_at_zero():
    family = brmsfamily("exponential")
    observations = Observations(np.zeros(1), censoring=np.array([2]), interval_end=np.array([3.0]))
    family.check(observations, "time")
    actual = log_likelihood(family, observations, DparValues({"mu": np.zeros(1)}))
    assert actual == pytest.approx([np.log(1 - np.exp(-3))])


def test_the_shift_stays_below_every_response():
    assert brmsfamily("shifted_lognormal").bounds("ndt", Observations(np.array([5.0, 2, 9]))) == (0, 2)


@pytest.mark.parametrize("name", [name for name in CASES if name != "categorical"])
def test_starting_values_are_possible(name):
    default = brmsfamily(name)
    samples = [
        observe(default, term_sets(name)[-1]),
        *(observe(default, y=[x] * 3) for x in CASES[name].points),
    ]
    for link in default.dpars[0].links:
        family = replace(default, links=(link, *default.links[1:]))
        for observations in samples:
            start = family.start(observations)
            for dpar in family.dpars[1:]:
                lower, upper = family.bounds(dpar.name, observations)
                assert lower < start[dpar.name] < upper
            linear = {dpar: np.atleast_1d(family.link(dpar).apply(x)) for dpar, x in start.items()}
            thresholds = (
                family.distribution.start_thresholds(observations, family.link())
                if family.kind == "ordinal"
                else None
            )
            assert np.isfinite(log_likelihood(family, observations, DparValues(linear, {}, thresholds))).all()
