"""Parts of a model that share no parameter are sampled apart, and their product is the whole posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import brmspy as bp
from brmspy.model import build_model, specify
from brmspy.model.parts import independent_parts, joined_draws
from brmspy.stan import translate
from tests.monte_carlo import assert_same_posterior
from tests.stan.natural_density import log_joint
from tests.stan.probe import dimension, draws_at
from tests.stan.test_exactness import density_error

GROUPS = "x + (1 + x | g) + (1 | h)"


def trials(size=300):
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(12, size=size), rng.integers(5, size=size), rng.normal(1, 1, size).round()
    first, second = rng.normal(0, 0.6, (2, 12))[:, g] + 0.3 * x
    is_zero = (rng.random(size) < expit(second - 1)) | (g == 0)  # One level never passes the hurdle.
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "x": x,
            "t": rng.random(size),
            "step": rng.integers(4, size=size),
            "w": rng.integers(3, size=size),
            "time": ~is_zero * rng.lognormal(first, 0.5),
            "count": ~is_zero * (1 + rng.poisson(np.exp(first))),
            "slider": np.where(is_zero, rng.integers(2, size=size), expit(rng.normal(first))),
            "rating": 1 + np.searchsorted([-1, 0, 1], rng.logistic(second)),
            "y": rng.normal(first),
        }
    )


def hurdle(response, other=GROUPS, **options):
    return bp.bf(f"{response} ~ {GROUPS}", f"hu ~ {other}", **options)


def both(first, second):
    return first + second + bp.set_rescor(False)


PRIORS = [
    bp.prior("normal(1, 2)", "Intercept", dpar="hu"),
    bp.prior("normal(0, 0.5)", "b", dpar="hu", lb=-1),
    bp.prior("exponential(3)", "sd", dpar="hu"),
    bp.prior("lkj(3)", "cor"),
]
SEPARABLE = {
    "lognormal": (hurdle("time"), "hurdle_lognormal", PRIORS, 2),
    "gamma, weighted": (hurdle("time | weights(w)"), "hurdle_gamma", None, 2),
    "poisson": (hurdle("count", "0 + Intercept + offset(t) + (1 | h)"), "hurdle_poisson", None, 2),
    "negbinomial": (hurdle("count", center=False), "hurdle_negbinomial", None, 2),
    "terms": (hurdle("time", "s(t, k=4) + mo(step) + (x || g)"), "hurdle_lognormal", None, 2),
    "sliders": (
        bp.bf("slider ~ x + (1 |p| g)", "coi ~ (1 | h)", "phi ~ (1 |p| g)", f"zoi ~ {GROUPS}"),
        "zero_one_inflated_beta",
        None,
        3,
    ),
    "responses": (
        both(bp.bf("y ~ (1 | gr(h, dist = 'student'))"), bp.bf(f"rating ~ {GROUPS}", family="cumulative")),
        None,
        None,
        2,
    ),
    "responses and a hurdle": (
        both(bp.bf("y ~ x", family="student"), hurdle("time", family="hurdle_lognormal")),
        None,
        None,
        3,
    ),
}
STUDENT = "(1 | gr(g, dist = 'student'))"
INSEPARABLE = {
    "correlated effects": (bp.bf("time ~ (1 |p| g)", "hu ~ (1 |p| g)"), "hurdle_lognormal", None),
    "one df": (bp.bf(f"time ~ {STUDENT}", f"hu ~ {STUDENT}"), "hurdle_lognormal", None),
    "zeros from both": (bp.bf("count ~ (1 | g)", "zi ~ (1 | g)"), "zero_inflated_poisson", None),
    "truncation": (hurdle("time | trunc(ub = 100)"), "hurdle_lognormal", None),
    "residual correlations": ("mvbind(y, t) ~ (1 | g)", None, None),
    "shrinkage": (hurdle("time"), "hurdle_lognormal", bp.prior("horseshoe()", "b")),
    "no ends": (bp.bf("t ~ (1 | g)", "zoi ~ (1 | g)", "coi ~ (1 | g)"), "zero_one_inflated_beta", None),
}


@pytest.mark.parametrize("name", SEPARABLE)
@pytest.mark.parametrize("size", [300, 9000])  # The pilot merges many rows.
def test_the_densities_of_the_parts_multiply_to_the_whole(name, size):
    *arguments, count = SEPARABLE[name]
    model, rng = build_model(specify(*arguments), trials(size)), np.random.default_rng(1)
    parts = independent_parts(model)
    assert len(parts) == count
    programs = [translate(part.model) for part in parts]
    draws = [draws_at(each, rng.normal(0, 0.7, (1, dimension(each)))) for each in programs]
    total = sum(log_joint(part.model, own) for part, own in zip(parts, draws, strict=True))
    assert total == pytest.approx(log_joint(model, joined_draws(model, parts, draws)), rel=1e-10)
    assert [density_error(each, 2) for each in programs] == pytest.approx([0] * count, abs=1e-4)


@pytest.mark.parametrize("name", INSEPARABLE)
def test_parts_that_share_anything_stay_together(name):
    assert not independent_parts(build_model(specify(*INSEPARABLE[name]), trials()))


@pytest.fixture(scope="module")
def apart():
    return bp.brm(hurdle("time"), trials(), "hurdle_lognormal", PRIORS, seed=1, backend="embedded")


def test_the_posterior_is_that_of_the_whole_program(apart):
    whole = apart.update(until={"ess": 2000})
    assert len(apart.posterior.part_codes) == 2
    assert not whole.posterior.part_codes
    first, second = (each.as_draws_df().filter(regex="^(b|sd|cor|r)_|sigma") for each in (apart, whole))
    assert list(first) == list(second)
    assert_same_posterior(first, second)


def test_the_parts_are_independent_and_repeatable(apart):
    draws = apart.as_draws_df()
    # Chains with one seed would move together.
    pairs = draws.filter(regex="^(b|sd)_").corr().filter(like="hu_").filter(regex="^(?!.*hu_)", axis=0)
    assert pairs.abs().max(axis=None) < 0.12
    pd.testing.assert_frame_equal(apart.update().as_draws_df(), draws)


def test_it_keeps_its_programs_and_gives_the_whole_one(apart, tmp_path):
    apart.save(tmp_path / "fit")
    loaded = bp.load(tmp_path / "fit")
    assert loaded.posterior.part_codes == apart.posterior.part_codes
    assert bp.stancode(loaded) == bp.stancode(hurdle("time"), trials(), "hurdle_lognormal", PRIORS)
    assert "2 parts share no parameter" in str(bp.methods_text(loaded))
    assert bp.standata(loaded)["M_1"] == 2
