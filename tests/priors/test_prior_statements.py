import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brmspy.errors import BrmspyError
from brmspy.priors import Target, collect_priors, prior, set_prior
from brmspy.priors.parsing import ParsedPrior, parse_prior
from brmspy.priors.scope import location_and_scale


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" normal( log(300) , 1/4 ) ", ("normal", (math.log(300), 0.25))),
        ("normal(-2^2, pi())", ("normal", (-4, math.pi))),
        ("student_t(3,-1e-2,.5)", ("student_t", (3, -0.01, 0.5))),
        ("lkj_corr_cholesky(2)", ("lkj", (2,))),
        ("dirichlet(c(1, 2, 3))", ("dirichlet", (1, 2, 3))),
        ("dirichlet([1, 2])", ("dirichlet", (1, 2))),
        ("dirichlet(rep(2, 3))", ("dirichlet", (2, 2, 2))),
        ("inv_wishart(2, 1e-5)", ("inv_wishart", (2, 1e-5))),
        ("inv_wishart(3, [[2, 1/2], [0.5, 1]])", ("inv_wishart", (3,), ((2, 0.5), (0.5, 1)))),
        ("", ("flat",)),
    ],
)
def test_text_becomes_numbers(text, expected):
    assert parse_prior(text) == ParsedPrior(*expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normal(0, -1)", "sigma must be positive"),
        ("normal(0)", r"normal\(mu, sigma\)"),
        ("normal(0, 1,)", "not a number"),
        ("Normal(0, 1)", "Did you mean 'normal'"),
        ("laplace(0, 1)", "Did you mean 'double_exponential'"),
        ("normal(0, scale)", "'scale' is not a number"),
        ("normal(mu = 0, sigma = 1)", "argument names"),
        ("normal(0, 1/0)", "finite"),
        ("normal(log(-1), 1)", "finite"),
        ("normal(0, 1) T[0,]", "lb= and ub="),
        ("normal(0, 1); target += normal(0, 1)", "one distribution"),
        ("uniform(2, 1)", "below"),
        ("log_uniform(1, 1000)", "log scale"),
        ("lkj(0)", "eta must be positive"),
        ("dirichlet(1, 0)", "positive"),
        ("inv_wishart(3, [[1, 2], [2, 1]])", "positive definite"),
        ("inv_wishart(3, [1, 2])", "square"),
        (3, "is text"),
    ],
)
def test_bad_text_is_refused_when_stated(text, message):
    with pytest.raises(BrmspyError, match=message):
        set_prior(text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["normal", "dirichlet", "inv_wishart", "constant"]),
    st.text("0129.,e-^/()[]c x'", max_size=9),
)
def test_any_text_gives_finite_numbers_or_our_error(name, arguments):
    with contextlib.suppress(BrmspyError):
        assert np.isfinite(parse_prior(f"{name}({arguments})").args).all()


def test_priors_add_and_lists_broadcast():
    first, second = prior("normal(0, 1)", coef=["x", "z"], dpar="mu"), set_prior("lkj(2)", "L")
    targets = [Target("b", "x"), Target("b", "z"), Target("cor")]
    for joined in (first + second, sum([first, second]), [first] + second, [first, [second, None]]):
        assert [each.target for each in collect_priors(joined)] == targets


def test_priors_print_as_the_calls_that_make_them():
    assert repr(set_prior("normal(0, 1)", "sd", group="g", ub="2*3")) == (
        "set_prior('normal(0, 1)', class_='sd', group='g', ub=6.0)"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lb": 2, "ub": 1}, "must be below"),
        ({"lb": math.inf}, "number"),
        ({"check": False}, "no argument 'check'"),
        ({"coef": ["a", "b"], "group": ["g", "h", "i"]}, "one length"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(BrmspyError, match=message):
        set_prior("normal(0, 1)", **arguments)


def test_bare_text_is_not_a_prior():
    with pytest.raises(BrmspyError, match="set_prior"):
        collect_priors(["normal(0, 1)"])


def test_the_scale_has_a_floor_and_zeros_survive_a_log():
    assert location_and_scale(np.array([0.0, 0, 0, 5]), "log") == (-2.3, 2.5)
    assert location_and_scale(np.array([-1.0, 100, 1e9]), "log") == (0, 2.5)
    assert location_and_scale(np.array([0.0, 10, 20]), "identity") == (10, 14.8)


def test_halves_round_as_in_r():
    in_r = {
        0.15: 0.1,
        0.25: 0.2,
        0.35: 0.3,
        0.65: 0.7,
        288.65: 288.6,
        -10.35: -10.3,
        256.05: 256,
        256.95: 257,
    }
    assert {x: location_and_scale(np.array([x]), "identity")[0] for x in in_r} == in_r


def test_a_bound_may_be_an_array_of_no_dimensions():
    assert set_prior("normal(0, 1)", lb=np.array(0.5)) == set_prior("normal(0, 1)", lb=0.5)
