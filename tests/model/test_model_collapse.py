"""Weights on rows that the effects fit exactly."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from tests.model.examples import model_of

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = pd.DataFrame({"g": np.repeat(range(15), 2), "x": np.tile([-0.5, 0.5], 15), "w": 2.0, "s": 0.1})
DATA["y"] = np.random.default_rng(1).lognormal(size=30)
FULL = "y | weights(w) ~ x + (1 + x | g)"


def on_sigma(text, **bounds):
    return {"prior": bp.set_prior(text, class_="sigma", **bounds)}


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        (FULL, DATA, {}),
        (FULL, DATA, {"family": "lognormal"}),
        (FULL, DATA, {"family": bp.gaussian("log")}),
        (FULL, DATA, on_sigma("gamma(2, 1)")),
        (FULL, DATA.assign(w=[2] + [1] * 29), {}),
        (FULL, pd.concat([DATA, DATA.assign(w=0)]), {}),
        (bp.bf(FULL, "sigma ~ x"), DATA, {}),
        ("y | weights(w) ~ factor(g) + (0 + x | g)", DATA, {}),
        ("y | weights(w) ~ factor(g) * x", DATA, {}),
    ],
)
def test_weights_that_drive_sigma_to_zero_are_refused(formula, data, options):
    with pytest.raises(bp.BrmspyError, match="sigma = 0"):
        model_of(formula, data, **options)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        (FULL, DATA.assign(w=1), {}),
        (FULL, DATA.assign(w=0.5), {}),
        (FULL, DATA.assign(w=[1.5] + [1] * 29), {}),
        (FULL, DATA, on_sigma("inv_gamma(2, 1)")),
        (FULL, DATA, on_sigma("gamma(40, 40)")),
        (FULL, DATA, on_sigma("normal(0, 1)", lb=0.1)),
        ("y | weights(w, scale = TRUE) ~ x + (1 + x | g)", DATA.assign(w=DATA.y), {}),
        ("y | weights(w) + se(s, sigma = TRUE) ~ x + (1 + x | g)", DATA, {}),
    ],
)
def test_a_proper_posterior_keeps_its_warning(formula, data, options):
    with pytest.warns(bp.BrmspyWarning, match="confounded"):
        model_of(formula, data, **options)


@pytest.mark.filterwarnings("error")
def test_weights_are_fine_with_rows_to_spare_or_a_known_sigma():
    model_of("y | weights(w) ~ x + (1 | g)", DATA)
    model_of(bp.bf(FULL, sigma=1), DATA)


def test_lmer_refuses_an_infinite_likelihood_and_sees_through_equal_precisions():
    with pytest.raises(bp.BrmspyError, match="likelihood is infinite"):
        bp.lmer(FULL, DATA)
    with pytest.warns(bp.BrmspyWarning, match="confounded"):
        bp.lmer("y ~ x + (1 + x | g)", DATA, weights="w")


def test_pruning_removes_the_slope_by_design():
    fit = bp.brm(FULL, DATA, chains=2, iter=400, seed=1, cores=1, **on_sigma("inv_gamma(5, 5)"))
    step = bp.prune(fit, criterion="waic").path[0]
    assert (step.stage, step.term, step.outcome) == ("design", "x | g", "removed")
