"""Unusual models get the right density, and coordinates that the sampler can move in."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.acceptance.users import LONG, experiment, quick
from tests.monte_carlo import assert_means, assert_mixes, assert_sds
from tests.stan.structures import study
from tests.stan.test_exactness import density_error

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = experiment(groups=4, rows=9).assign(
    row=lambda d: d.index,
    twice=lambda d: 2 * d.x,
    positive=lambda d: d.x > 0,
    rt=lambda d: np.exp(d.y / 4),
    present=lambda d: 1 * (d.g != "g0"),
    n=lambda d: (d.k + 1) * d.present,
    hits=lambda d: d.k * d.present,
    rating=lambda d: np.digitize(d.y, [1, 2, 3]) + 1,
)
SLOPES = {"prior": bp.prior("normal(0, 2)", class_="b")}
MODELS = {
    "one row": ("y ~ 1", DATA[:1], {}),
    "more columns than rows": ("y ~ x + y2 + rt + k", DATA[:3], SLOPES),
    "two levels": ("y ~ x + (1 + x | d)", DATA, {}),
    "perfect fit": ("twice ~ x", DATA, {"prior": bp.prior("inv_gamma(2, 2)", class_="sigma")}),
    "separation": ("positive ~ x + (1 | g)", DATA, {"family": "bernoulli", **SLOPES}),
    "aliased slopes": ("y ~ x + twice + (1 + x + twice | g)", DATA, SLOPES),
    "a level with no weight": ("y | weights(present) ~ x + (1 + x | g)", DATA, {}),
    "a level with no trials": ("hits | trials(n) ~ x + (1 | g)", DATA, {"family": "binomial"}),
    "uncentred": (bp.bf("y ~ rt + (1 | g)", center=False), DATA, {}),
    "two ratings and no predictor": ("I(d + 1) ~ 1", DATA, {"family": "cumulative"}),
    "unused ratings": (
        "rating ~ x + (1 | g)",
        DATA.assign(rating=pd.Categorical(DATA.rating, range(7), ordered=True)),
        {"family": "cumulative"},
    ),
    "inverse link": ("rt ~ x", DATA, {"family": bp.gamma("inverse")}),
    "known and unknown error": ("y | se(rt, sigma=TRUE) ~ x + (1 | g)", DATA, {}),
    "a level a row": ("k ~ x + (1 | g) + (1 | row)", DATA, {"family": "poisson"}),
    **{f"only a smooth of size {k}": (f"y ~ s(x, k = {k})", DATA, {}) for k in (3, 4, 10)},
}


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_exact(name):
    formula, data, options = MODELS[name]
    program = translate(build_model(specify(formula, **options), data))
    assert density_error(program, seed=0) == pytest.approx(0, abs=1e-4)


def test_a_lone_smooth_is_the_same_model_however_it_is_written():
    written, implied = (quick(formula, DATA).fitted() for formula in ("y ~ s(x, k = 10)", "y ~ s(x)"))
    pd.testing.assert_frame_equal(written, implied)


@pytest.mark.parametrize("scale", [range(1, 7), range(-1, 5), range(7)])
def test_unused_ends_of_a_rating_scale_do_not_stall_the_chains(scale):
    data = DATA.assign(rating=pd.Categorical(DATA.rating, scale, ordered=True))
    assert_mixes(quick("rating ~ x", data, family="cumulative", **LONG))


def test_a_level_with_no_trials_follows_the_others_distribution():
    fit = quick("hits | trials(n) ~ x + (1 | g)", DATA, family="binomial", **LONG)
    draws = fit.as_draws_df()
    assert_sds(draws["r_g[g0,Intercept]"] / draws.sd_g__Intercept, 1)
    assert_mixes(fit)


def test_prior_draws_do_not_depend_on_a_placeholder_responses_units():
    prior = bp.prior("normal(600, 50)", class_="Intercept") + bp.prior("normal(1000, 1)", class_="sigma")
    fit = quick("y ~ 1", DATA, prior=prior, sample_prior="only", **LONG)
    assert_means(fit.as_draws_df()[["b_Intercept", "sigma"]], [600, 1000])
    assert_mixes(fit)


@pytest.mark.parametrize(("formula", "family"), [("d ~ 0", "bernoulli"), ("k ~ 0 + offset(x)", "poisson")])
def test_a_model_with_no_parameters_is_refused_with_the_mend(formula, family):
    with pytest.raises(bp.BrmspyError, match=r"no parameters.*constant\(0\)"):
        bp.brm(formula, DATA, family)


def test_a_smooth_that_the_data_barely_see_starts_within_its_prior():
    prior = bp.prior("normal(0, 2)", class_="b", dpar="shape")
    for given in (None, prior):
        specification = specify(bp.bf("k ~ 1 + (1 | site)", "shape ~ s(v, k = 4)"), "negbinomial", given)
        program = translate(build_model(specification, study()))
        assert density_error(program, seed=0) == pytest.approx(0, abs=1e-4)
        assert np.exp(program.data["sd_map"][0]).max() < 25
