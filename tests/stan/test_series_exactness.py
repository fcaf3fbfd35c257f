"""Both programs' densities are those of dense matrices, whatever the pilot says."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from brmspy.backends import get_backend
from brmspy.model import linear_predictor
from brmspy.model.conditioning import without_rows
from brmspy.model.draws import log_prior
from brmspy.parameters.declarations import cholesky_factors
from brmspy.pilot import make_plan
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.model import series_truth as truth
from tests.stan.probe import dimension, draws_at
from tests.stan.test_exactness import STEP, assert_gradient_is_the_slope, misled

CASES = [
    ("ar", "gaussian", " + (1 | g) + (1 | item)", None),
    ("ma", "student", "", "sigma ~ x"),
    ("arma", "poisson", " + (1 | g)", None),
    ("stationary ar", "gaussian", "", "sigma ~ x"),
    ("stationary ma", "poisson", "", None),
    ("stationary arma", "student", "", None),
    ("cosy", "student", "", None),
    ("unstr", "gaussian", "", "sigma ~ x"),
    ("unstr", "poisson", "", None),
    ("fcor", "gaussian", "", None),
    ("fcor", "student", " + (1 | g)", None),
    ("lag", "student", "", None),
    ("error", "gaussian", "", None),
]


def free_values(draws):
    """Correlations are those of the Cholesky factor, to which the LKJ density refers."""
    values = {key: each for key, each in draws.values.items() if not key.startswith("cor_")}
    if "cortime" in values:
        size = values["cortime"].shape[1]
        values["cortime"] = cholesky_factors(values["cortime"], np.arange(size))[
            :, *np.tril_indices(size, -1)
        ]
    return np.hstack([each.reshape(len(each), -1) for each in values.values()])


def log_joint(name, model, draws):
    draw, frame = {key: each[0] for key, each in draws.values.items()}, model.design.data
    eta = [linear_predictor(model, draws, at)[0] for at in range(len(model.predictors))]
    total = log_prior(model, draws.values)[0]
    for block in draws.blocks:
        total += stats.norm.logpdf(block.effects[0], 0, block.sds[0]).sum()
    if "err" in draw:
        total += truth.log_density(name, frame, draw, draw["err"], 0, draw["sderr"])
        assert log_prior(model, draws.values, with_latent=True)[0] == pytest.approx(total)
        return total + stats.poisson.logpmf(frame.k, np.exp(eta[0] + draw["err"])).sum()
    y = frame.y.to_numpy(copy=True)
    if (rows := model.residuals.missing) is not None:
        centre, spread = model.residuals.missing_scale
        y[rows] = (centre if name == "lag" else eta[0][rows]) + spread * draw["missing"]
    sigma = draw["sigma"] if "sigma" in draw else np.exp(eta[1])
    return total + truth.log_density(name, frame, draw, y, eta[0], sigma, draw.get("nu"))


def assert_exact(name, program):
    size = dimension(program)
    point = np.random.default_rng(1).normal(0, 0.4, size)
    draws = draws_at(program, point + STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))
    values = free_values(draws)
    log_jacobian = np.linalg.slogdet((values[1 : size + 1] - values[size + 1 :]) / (2 * STEP))[1]
    found = get_backend("embedded").evaluate(program.code, program.data, point[None])[0]
    assert found == pytest.approx(log_joint(name, program.model, draws) + log_jacobian, abs=1e-4)
    assert_gradient_is_the_slope(program)


@pytest.mark.parametrize(("name", "family", "more", "sigma"), CASES)
def test_both_programs_are_exact(name, family, more, sigma):
    model, rng = truth.model_of(name, family, more, sigma), np.random.default_rng(2)
    plan = misled(make_plan(model), rng)
    if plan.series:
        wrong = {key: each * rng.uniform(0.7, 1.4, each.shape) for key, each in vars(plan.series).items()}
        plan = replace(plan, series=replace(plan.series, **wrong))
    assert_exact(name, program_for(model, plan))
    assert_exact(name, translate(model, "plain"))


def test_latent_residuals_that_are_whitened_in_time_are_exact(monkeypatch):
    monkeypatch.setattr("brmspy.pilot.sweeps.MANY_LEVELS", 10)
    model = truth.model_of("stationary arma", "poisson", " + (1 | g)")
    program = program_for(model, misled(make_plan(model), np.random.default_rng(2)))
    assert program.data["directions_2"] == 0
    assert_exact("stationary arma", program)


@pytest.mark.parametrize("name", ["arma", "lag"])
def test_a_refit_samples_the_held_out_rows_that_link_others(name):
    model = truth.model_of(name)
    smaller = without_rows(model, model.design.data.index.get_indexer(["r1", "r4", "r7"]))
    assert smaller.n_rows == truth.SIZE - (name == "arma")  # r4 is the last of its series.
    assert_exact(name, translate(smaller))
