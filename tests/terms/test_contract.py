"""What every kind of term must satisfy."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.design.encoded import KINDS
from brmspy.model import build_model, design_cells, linear_predictor, specify
from brmspy.stan import translate
from tests.model.examples import random_draws
from tests.stan.test_exactness import density_error

CASES = {
    "gp": 'gp(time, dose, k = 2, cov = "matern32", by = f)',
    "mo": "mo(dose) * f",
    "s": "s(time, k = 4, by = f)",
    "t2": "t2(time, dose, k = 3)",
    "s by level": 's(time, f, bs = "fs", k = 4)',
    "car": "car(W, gr = time)",
    "decay": "decay(time)",
}
CHAIN = pd.DataFrame(np.eye(6, k=1) + np.eye(6, k=-1))
SETTINGS = {
    "gaussian": ("y ~ f + {} + (1 | g)", "gaussian"),
    "counts": ("count ~ f + {} + (1 | g)", "poisson"),
    "ordinal": ("rating ~ f + {}", "cumulative"),
    "sigma": ("y ~ f\nsigma ~ f + {}", "gaussian"),
}
pytestmark = [pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")]
every_kind = pytest.mark.parametrize("kind", CASES)


def repeated_rows():
    """Many rows agree in everything but a term's variable, so a wrong merge would show."""
    rng, n = np.random.default_rng(0), 240
    levels = {"g": 3, "f": 2, "dose": 4, "time": 6, "count": 5, "rating": 3}
    frame = pd.DataFrame({name: rng.integers(count, size=n) for name, count in levels.items()})
    return frame.assign(f=frame.f.map({0: "a", 1: "b"}), rating=frame.rating + 1, y=rng.normal(size=n))


def arguments(kind, setting):
    formula, family = SETTINGS[setting]
    return {
        "formula": bp.bf(*formula.format(CASES[kind]).split("\n")),
        "family": family,
        "data2": {"W": CHAIN},
    }


def model_of(kind, setting):
    return build_model(specify(**arguments(kind, setting)), repeated_rows())


def test_every_kind_has_a_case():
    assert KINDS.keys() <= CASES.keys()


@every_kind
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("parameterization", ["auto", "plain"])
def test_stan_equals_numpy_on_unmerged_rows(kind, setting, parameterization):
    assert abs(density_error(translate(model_of(kind, setting), parameterization), 0)) < 1e-4


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_smooth_whose_sd_is_zero_is_its_straight_line(setting):
    flat = bp.set_prior("constant(0)", class_="sds", dpar="sigma" * (setting == "sigma"))
    fit = bp.brm(data=repeated_rows(), **arguments("s", setting), prior=flat, chains=1, iter=60, seed=1)
    assert np.abs(fit.as_draws_df().filter(regex="^s_").to_numpy()).max() < 1e-9


@every_kind
def test_merged_rows_have_one_value(kind):
    model = model_of(kind, "counts")
    cells, values = design_cells(model), linear_predictor(model, random_draws(model), 0)
    np.testing.assert_allclose(values[:, cells.first[cells.of_row]], values, atol=1e-12)
    assert (cells.size < model.n_rows) == (model.predictors[0].design.terms[0].row_keys() is not None)


@every_kind
@pytest.mark.parametrize("setting", ["gaussian", "sigma"])
def test_new_data_and_saved_fits_give_the_fitted_values(kind, setting, tmp_path):
    frame = repeated_rows()
    fit = bp.brm(data=frame, **arguments(kind, setting), sample_prior="yes", chains=1, iter=60, seed=1)
    rows, expected = [17, 3, 200], fit.log_lik()
    np.testing.assert_allclose(fit.log_lik(frame.iloc[rows]), expected[:, rows])
    loaded = bp.load(fit.save(tmp_path / "fit"))
    np.testing.assert_allclose(loaded.log_lik(frame.iloc[rows]), expected[:, rows])
    pd.testing.assert_frame_equal(loaded.as_draws_df(), fit.as_draws_df())
    assert str(loaded) == str(fit)
