"""Forecasts over calendars, and grids under a spatial lag, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import brmspy as bp

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

QUICK = {"chains": 1, "warmup": 100, "iter": 200, "seed": 1}
Y = np.random.default_rng(0).normal(size=50)
CALENDARS = {
    "weekdays": pd.bdate_range("2024-01-01", periods=60),
    "with a holiday": pd.bdate_range("2023-12-29", periods=61).delete(13),
    "numbered months": pd.period_range("2020-01", periods=60, freq="M").strftime("%Y%m").astype(int),
    "with gaps": np.delete(np.arange(63), [5, 12, 30]),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_forecast_counts_the_steps_of_the_fitted_calendar(name):
    times = CALENDARS[name]
    fit = bp.brm("y ~ ar(t)", pd.DataFrame({"t": times[:48], "y": Y[:48]}), **QUICK)
    b, ar = fit.as_draws_df()[["b_Intercept", "ar[1]"]].to_numpy().T
    for ahead in 1, 3, 9:
        found = fit.posterior_epred(pd.DataFrame({"t": times[[47 + ahead]]}))[:, 0]
        assert_allclose(found, b + ar**ahead * (Y[47] - b))


def test_a_forecast_of_a_new_series_counts_the_steps_that_it_skips():
    fit = bp.brm(
        "y ~ ar(t, g)", pd.DataFrame({"t": np.arange(50) % 5, "g": np.arange(50) // 5, "y": Y}), **QUICK
    )
    b, ar = fit.as_draws_df()[["b_Intercept", "ar[1]"]].to_numpy().T
    found = fit.posterior_epred(pd.DataFrame({"t": [0, 3], "g": 99, "y": [4, np.nan]}))[:, 1]
    assert_allclose(found, b + ar**3 * (4 - b))


@pytest.mark.parametrize("is_standardised", [True, False])
def test_a_grid_under_a_spatial_lag_has_the_mean_of_the_places(is_standardised):
    weights = np.eye(50, k=1) + np.eye(50, k=-1)
    weights /= weights.sum(axis=1, keepdims=True) if is_standardised else 1
    frame = pd.DataFrame({"x": np.arange(50) % 3, "y": 10 + np.convolve(Y, np.ones(4), "same")})
    fit = bp.brm('y ~ x + sar(W, type = "lag")', frame, data2={"W": pd.DataFrame(weights)}, **QUICK)
    b, slope, rho = fit.as_draws_df()[["b_Intercept", "b_x", "lagsar"]].to_numpy().T
    gain = np.linalg.inv(np.eye(50) - rho[:, None, None] * weights).sum(axis=2).mean(axis=1)
    for scale in "link", "response":
        assert_allclose(fit.emmeans("x", at={"x": [2]}, scale=scale).draws[:, 0], gain * (b + 2 * slope))
    assert_allclose(fit.emtrends(var="x").draws, fit.avg_slopes("x").draws, atol=1e-6)
    assert fit.conditional_effects("x").table["estimate__"].iloc[0] == pytest.approx(np.median(gain * b))
