"""Forecasts over calendars, and grids of rows in no known series, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import brmspy as bp
from brmspy.model import build_model, specify
from tests.model import series_truth as truth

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


def residual_variances(name, fit, scale):
    """For each draw, the mean over the fitted rows."""
    frame, values = truth.inputs()[0], fit.posterior.draws.values
    draws = ({key: each[s] for key, each in values.items()} for s in range(fit.ndraws))
    return np.array(
        [truth.covariance(name, frame, x, np.full(len(frame), x[scale])).trace() for x in draws]
    ) / len(frame)


@pytest.mark.parametrize("name", truth.TERMS)
def test_an_arithmetic_mean_has_the_whole_variance_of_a_residual(name):
    stated = truth.arguments(name)
    frame = stated.pop("data")
    stated["formula"] = f"log(rt) ~ x + {truth.TERMS[name]}"
    prior = bp.prior("normal(0, 0.3)", f"{name}sar") if "sar" in truth.TERMS[name] else None
    fit = bp.brm(**stated, data=frame.assign(rt=np.exp(frame.y / 10)), prior=prior, **QUICK)
    variances, at = residual_variances(name, fit, "sigma"), {"x": [1]}
    means = fit.emmeans("x", at=at, scale="mean").draws - fit.emmeans("x", at=at, scale="response").draws
    geometric = np.exp(fit.emmeans("x", at=at).draws[:, 0])
    assert_allclose(np.log1p(means[:, 0] / geometric), variances / 2, rtol=0.01)


def test_a_large_ring_of_places_has_the_variance_that_its_eigenvalues_give():
    size, rho = 600, np.linspace(-0.5, 0.9, 30)
    ring = pd.DataFrame(np.roll(np.eye(size), 1, 0) + np.roll(np.eye(size), -1, 0)) / 2
    stated = specify('y ~ sar(W, type = "error")', data2={"W": ring})
    model = build_model(stated, pd.DataFrame({"y": np.resize(Y, size)}))
    exact = np.mean((1 - np.outer(rho, np.cos(2 * np.pi * np.arange(size) / size))) ** -2.0, axis=1)
    assert_allclose(model.residuals.structure.mean_variance(None, {"errorsar": rho}), exact, rtol=0.03)


@pytest.mark.parametrize("name", ["ar", "stationary ar", "cosy"])
def test_a_new_rows_mean_is_over_its_latent_residual_and_a_fitted_row_keeps_its_own(name):
    priors = [bp.prior("normal(0, 0.3)", "sderr"), *[bp.prior("normal(0, 0.3)", "ar")] * (name != "cosy")]
    fit = bp.brm(**truth.arguments(name, "poisson", " + t"), prior=priors, **QUICK)
    b, slope = fit.as_draws_df()[["b_Intercept", "b_t"]].to_numpy().T
    expected = np.exp(b + 2 * slope + residual_variances(name, fit, "sderr") / 2)
    row = pd.DataFrame({"x": [0], "t": 2, "g": "a"})
    assert_allclose(fit.emmeans("t", at={"x": [0], "t": [2]}, scale="response").draws[:, 0], expected, 1e-6)
    assert_allclose(fit.avg_predictions(newdata=row).draws[:, 0], expected, 1e-6)
    shown = fit.conditional_effects("t", int_conditions={"t": [2]}, conditions=row[["x"]]).table
    assert shown["estimate__"].iloc[0] == pytest.approx(np.median(expected))
    moved = np.exp(fit.posterior_linpred() + np.outer(slope, 3 - truth.inputs()[0].t))
    assert_allclose(fit.avg_predictions({"t": [1, 3]}).draws[:, 1], moved.mean(axis=1))


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_a_prediction_band_is_that_of_a_new_series(family):
    rng, size = np.random.default_rng(1), 400
    y = np.array([np.convolve(rng.normal(0, 0.1, 60), 0.8 ** np.arange(40), "valid")[:10] for _ in range(40)])
    y += rng.normal(0, 0.07, y.shape)  # With no noise of its own, a lognormal mixes slowly.
    frame = pd.DataFrame({"y": np.exp(y.ravel()), "g": np.arange(size) // 10, "t": np.arange(size) % 10})
    fit = bp.brm(
        "y ~ f + ar(t, g, cov = TRUE)", frame.assign(f=np.where(frame.g % 2, "a", "b")), family, seed=1
    )
    band = fit.conditional_effects("f", method="posterior_predict").table.iloc[0]
    new = fit.predict(pd.DataFrame({"f": ["a"], "g": 99, "t": 0}), seed=1).iloc[0]
    # One step's surprise alone would give under 0.8 of the width.
    assert band["upper__"] - band["lower__"] == pytest.approx(new["Q97.5"] - new["Q2.5"], rel=0.15)


def test_a_mean_that_a_few_draws_decide_brings_a_warning():
    walk = pd.DataFrame({"t": np.arange(50), "y": np.exp(Y.cumsum() / 3)})
    fit = bp.brm("log(y) ~ ar(t, p = 2)", walk, seed=1)
    with pytest.warns(bp.BrmspyWarning, match="Report its median"):
        fit.emmeans("1", scale="mean")
