"""A term that says nothing of merging, rotation or whitening, against quadrature.

Given the rate, and with sigma known, the response is multivariate normal.
Each bound is five Monte Carlo errors.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import brmspy as bp

SIGMA, RATES = 0.5, np.linspace(0.005, 6, 400)
TIME = np.tile(np.arange(6.0), 6)
Y = 1 + 3 * np.exp(-0.7 * TIME) + np.random.default_rng(0).normal(0, SIGMA, len(TIME))
ROWS = np.arange(len(Y))


def covariance(rate, first, second):
    return 25 * (1 + np.outer(np.exp(-rate * first), np.exp(-rate * second)))


def log_joint(rows):
    """Of these rows and each rate."""
    noise = SIGMA**2 * np.eye(len(rows))
    laws = (stats.multivariate_normal(cov=covariance(rate, TIME[rows], TIME[rows]) + noise) for rate in RATES)
    return [law.logpdf(Y[rows]) for law in laws] + stats.gamma.logpdf(RATES, 2, scale=0.5)


def log_predictive(row, given):
    return logsumexp(log_joint(np.r_[given, row])) - logsumexp(log_joint(given))


@pytest.fixture(scope="module", params=["auto", "plain"])
def fit(request, tmp_path_factory):
    fitted = bp.brm(
        bp.bf("y ~ decay(time)", sigma=SIGMA),
        pd.DataFrame({"y": Y, "time": TIME}),
        prior=bp.set_prior("normal(0, 5)", class_="Intercept"),
        parameterization=request.param,
        seed=1,
    )
    return bp.load(fitted.save(tmp_path_factory.mktemp("fits") / "fit"))


def test_the_posterior(fit):
    row = fit.summary().fixed.loc["decaytime_rate"]
    error = row["Est.Error"] / np.sqrt(row["Bulk_ESS"])
    assert row["Estimate"] == pytest.approx(softmax(log_joint(ROWS)) @ RATES, abs=5 * error)


def test_predictions_at_new_times(fit):
    times, noise = np.array([0.5, 9.0]), SIGMA**2 * np.eye(len(Y))
    means = [
        covariance(r, times, TIME) @ np.linalg.solve(covariance(r, TIME, TIME) + noise, Y) for r in RATES
    ]
    draws = fit.posterior_epred(pd.DataFrame({"time": times}))
    errors = draws.std(axis=0) / np.sqrt(fit.diagnostics.min_ess_bulk)
    assert np.all(np.abs(draws.mean(axis=0) - softmax(log_joint(ROWS)) @ means) < 5 * errors)


def test_loo_and_kfold(fit):
    rows, folds = [1, 8, 17], ROWS // 6 % 2
    # A row's likelihood has a relative SD of under one here, and there are some 500 effective draws.
    bound = 5 / np.sqrt(500)
    left_out = [log_predictive(row, np.delete(ROWS, row)) for row in rows]
    np.testing.assert_allclose(fit.loo().pointwise.iloc[rows], left_out, atol=bound)
    held_out = [log_predictive(row, ROWS[folds != folds[row]]) for row in rows]
    np.testing.assert_allclose(fit.kfold(folds=folds).pointwise.iloc[rows], held_out, atol=bound)
