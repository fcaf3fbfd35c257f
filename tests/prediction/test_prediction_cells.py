"""Rows that share their predictors are predicted once, and chunks of rows on threads."""

import importlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy import prediction
from brmspy.prediction import tables
from tests.posterior.handmade import made_up_fit

LAG = {"lag": lambda x: np.arange(len(x)) % 2 + 0.0 * np.asarray(x)}
MODELS = [
    ("y ~ a + (b | g)", {}),
    ("y ~ a + offset(b)", {}),
    ("y ~ mo(dose):b + (1 | g)", {}),
    ("y ~ s(time, k=4)", {}),
    ("y ~ lag(b)", {"functions": LAG}),
    ("y | trunc(lb=floor) ~ a", {}),
    ("y | se(n, sigma=TRUE) ~ a", {}),
    ("k | trials(n) ~ a + (1 | g)", {"family": "binomial"}),
    ("dose ~ a + (1 | g)", {"family": "cumulative"}),
    (bp.bf("y ~ a + (1 |p| g)", "sigma ~ b + (1 |p| g)"), {}),
    (bp.bf("y ~ a") + bp.bf("k ~ b + (1 | g)") + bp.set_rescor(True), {}),
]


@pytest.fixture(scope="module")
def data():
    rng, size = np.random.default_rng(0), 150
    columns = {
        "y": rng.normal(size=size),
        "a": rng.choice(["u", "v"], size),
        "b": rng.choice([-1.0, 2.0], size),
        "g": rng.choice(list("pqr"), size),
        "dose": rng.integers(1, 4, size),
        "time": rng.integers(8, size=size),
        "k": rng.integers(3, size=size),
        "n": rng.integers(2, 4, size),
        "floor": rng.choice([-4.0, -5.0], size),
    }
    return pd.DataFrame(columns, index=rng.permutation(size))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(importlib.import_module("brmspy.prediction.forecast"), "CHUNK_VALUES", 1000)


def results(fit):
    found = [fit.fitted(), fit.fitted(re_formula="NA", robust=True), fit.posterior_epred()]
    found += [fit.posterior_linpred(), fit.bayes_R2(method="residual", summary=False)]
    kind = fit.posterior.model.responses[0].family.kind
    found.append(fit.predict() if kind == "ordinal" else fit.residuals(method="posterior_epred"))
    if fit.ngrps:
        new = fit.data.assign(g=np.resize(["p", "new", "other"], fit.nobs))
        found += [fit.icc(), fit.fitted(new, allow_new_levels=True, seed=1)]
    return found + ([fit.bayes_R2(method="model")] if fit.ngrps and kind != "ordinal" else [])


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_cells_give_what_rows_give(data, formula, options, monkeypatch, small_chunks):
    fit = made_up_fit(formula, data, iter=200, **options)
    by_row = results(fit)
    monkeypatch.setattr(tables, "FEWEST_VALUES", 0)
    assert tables.cells_of(prediction.forecast(fit.posterior))[0].model.n_rows <= 18
    for found, expected in zip(results(fit), by_row, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
        assert isinstance(found, np.ndarray) or found.index.equals(expected.index)


def test_each_row_keeps_its_predictive_distribution_and_its_own_draws(data, monkeypatch):
    monkeypatch.setattr(tables, "FEWEST_VALUES", 0)
    fit = made_up_fit("y ~ a + (b | g)", data, iter=4000)
    means, sigma = fit.posterior_epred(), fit.as_draws_df()["sigma"].to_numpy()
    spread, table = np.sqrt(means.var(axis=0) + np.mean(sigma**2)), fit.predict(seed=1)
    error = spread.max() / np.sqrt(fit.ndraws)
    np.testing.assert_allclose(table["Estimate"], means.mean(axis=0), atol=4 * error)
    np.testing.assert_allclose(table["Est.Error"], spread, atol=4 * error)
    residuals = fit.residuals(type="pearson", seed=1)
    np.testing.assert_allclose(residuals["Q2.5"], (data["y"] - table["Q97.5"]) / table["Est.Error"])
    assert len(np.unique(fit.posterior_predict(seed=1)[0])) == len(data)


def test_chunks_have_independent_noise_that_threads_do_not_change(data, small_chunks):
    fit = made_up_fit("y ~ a + (b | g)", data)
    rows = prediction.forecast(fit.posterior, seed=1)
    alone, threaded = (prediction.predictive_draws(replace(rows, threads=count)) for count in (1, 3))
    np.testing.assert_array_equal(threaded, alone)
    correlations = np.corrcoef((alone - fit.posterior_epred()).T) - np.eye(len(data))
    assert np.abs(correlations).max() < 6 / np.sqrt(fit.ndraws)


def test_a_refusal_on_a_thread_reaches_the_caller(data, small_chunks):
    fit = made_up_fit("k ~ b", data, family=bp.poisson(link="identity"))
    rows = prediction.forecast(fit.posterior, data.assign(b=-100.0))
    with pytest.raises(bp.BrmspyError, match="leaves the range"):
        prediction.predictive_draws(replace(rows, threads=2))


@pytest.mark.parametrize(
    ("formula", "family"), [("k ~ a + (b | g)", "poisson"), ("k | trials(n) ~ a + b + (1 | g)", "binomial")]
)
@pytest.mark.parametrize("average", ["typical", "population"])
def test_cells_give_the_same_marginal_means(data, formula, family, average, monkeypatch):
    fit = made_up_fit(formula, data, family=family, iter=100)
    options = {"at": {"b": [0.0, 1.0, 2.0]}, "scale": "response", "average": average}
    by_row = fit.emmeans("b", **options).draws
    monkeypatch.setattr(tables, "FEWEST_VALUES", 0)
    np.testing.assert_allclose(fit.emmeans("b", **options).draws, by_row)
