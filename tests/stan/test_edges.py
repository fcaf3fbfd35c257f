"""Posteriors beside a wall or a zero, whose coordinates are (24) to (26)."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.model import build_model, specify
from brmspy.pilot import make_plan
from brmspy.stan import translate
from tests.monte_carlo import assert_means, assert_mixes, assert_sds
from tests.stan.probe import dimension, draws_at
from tests.stan.structures import study
from tests.stan.test_exactness import assert_gradient_is_the_slope, density_error

CROSSED = bp.bf("rt ~ x + (1 |p| g)", "ndt ~ f + offset(v / 9) + (1 + f |p| g) + (1 | h)")
BY_GROUP = bp.bf("rt ~ x + (1 |p| g)", "sigma ~ (1 |p| g)", "beta ~ f + (1 | h)")


def model_of(formula, family, frame=None, **more):
    return build_model(specify(formula, family=family, **more), study() if frame is None else frame)


@pytest.mark.parametrize(
    "formula, family, step",
    [
        (CROSSED, "shifted_lognormal", "hard_wall_shift"),
        (BY_GROUP, "exgaussian", "soft_wall_shift"),
        (bp.bf("rt ~ x", "sigma ~ v"), "exgaussian", "vanishing_1_slopes"),
        ("k ~ f", "com_poisson", "vanishing_1_centre"),
    ],
)
def test_the_density_is_exact_and_has_its_gradient(formula, family, step):
    program = translate(model_of(formula, family))
    assert step in program.code
    np.testing.assert_allclose([density_error(program, seed) for seed in range(2)], 0, atol=1e-4)
    assert_gradient_is_the_slope(program)


def test_a_hard_wall_lies_exactly_at_a_levels_fastest_response():
    frame = study()
    model = model_of(bp.bf("rt ~ (1 | g)", "ndt ~ (1 | g)"), "shifted_lognormal")
    program = translate(model)
    past = {"vanishing_1_centre": 3.0, "centre": [0, 3.0, 0], "wall_information": np.zeros(6)}
    fixed = {
        "sd_map": [[-1, -1], [1, 1], [0, 0]],
        "score_1": np.zeros(12),
        "coupling_1": 0 * program.data["coupling_1"],
    }
    program = replace(program, data={**program.data, **past, **fixed})
    draws = draws_at(program, np.zeros((1, dimension(program))))
    ndt = np.exp(draws["b_ndt"][0] + draws.blocks[0].effects[0, :, 1])
    room = 1 - ndt / frame.groupby("g").rt.min().to_numpy()
    assert room.min() > 0 and np.median(room) < 1e-3


@pytest.mark.parametrize("response", ["rt | cens(f == 'a')", "rt | weights(rep)", "gappy | mi()"])
def test_a_row_that_sets_no_wall_is_not_given_one(response):
    frame = study().assign(gappy=lambda own: own.rt.where(own.rep > 0))
    model = model_of(bp.bf(f"{response} ~ 1", "ndt ~ (1 | g)"), "shifted_lognormal", frame)
    assert make_plan(model).walls is None


@pytest.mark.filterwarnings("ignore:.*aliased columns")
def test_more_columns_than_rows_against_quadrature():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 20))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :3].sum(axis=1) + rng.normal(size=12))
    formula = "y ~ 0 + " + " + ".join(frame.columns[:-1])
    prior = [bp.set_prior("normal(0.2, 0.5)"), bp.set_prior("normal(0, 1)", class_="sigma")]
    program = translate(model_of(formula, "gaussian", frame, prior=prior))
    assert program.data["n_following"] == 21 and abs(density_error(program, 0)) < 1e-4

    sigmas, misfit = np.linspace(0.001, 6, 3000), frame.y.to_numpy() - 0.2 * x.sum(axis=1)
    strengths, vectors = np.linalg.eigh(0.25 * x @ x.T)
    variances = strengths + sigmas[:, None] ** 2
    mass = special.softmax(stats.norm.logpdf(misfit @ vectors, 0, variances**0.5).sum(axis=1) - sigmas**2 / 2)
    means = 0.2 + 0.25 * (mass @ (misfit @ vectors / variances)) @ vectors.T @ x
    fit = bp.brm(formula, frame, prior=prior, seed=1)
    draws = fit.as_draws_df()
    assert_mixes(fit, ess=1000)
    assert_means(draws[[*(f"b_x{k}" for k in range(20)), "sigma"]], np.r_[means, mass @ sigmas])
    assert_sds(draws["sigma"], np.sqrt(mass @ sigmas**2 - (mass @ sigmas) ** 2))
