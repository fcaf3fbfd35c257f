"""Criteria of models with correlated residuals, against closed forms.

Sigma, the SDs and the correlation are constants, so with the rest integrated out the responses are normal.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from tests.model import series_truth as truth

CONSTANTS = {"arma": {"ar": [0.6], "ma": [0.3]}, "cosy": {"cosy": 0.4}, "lag": {"lagsar": 0.4}}
pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


@cache
def fitted(name):
    """The fit, and the covariance of its responses around zero."""
    draw, has_groups = CONSTANTS[name], name != "lag"
    values = {key: np.ravel(value)[0] for key, value in draw.items()} | {"sigma": 1.2} | {"sd": 0.7}
    prior = [
        bp.prior(f"constant({value})", key) for key, value in values.items() if has_groups or key != "sd"
    ]
    prior += [bp.prior("normal(0, 1)", "Intercept"), bp.prior("normal(0, 1)")]
    fit = bp.brm(**truth.arguments(name, more=" + (1 | g)" * has_groups), prior=prior, seed=1, cores=1)
    frame = truth.inputs()[0]
    columns = np.column_stack([np.ones(len(frame)), frame.x - frame.x.mean()])
    columns = np.column_stack([columns, 0.7 * has_groups * pd.get_dummies(frame.g).to_numpy(float)])
    columns = truth.mean(name, frame, draw, columns)
    return fit, frame, columns @ columns.T + truth.covariance(name, frame, draw, np.full(len(frame), 1.2))


def log_density(frame, matrix, rows, given):
    def joint(some):
        return stats.multivariate_normal.logpdf(frame.y[some], cov=matrix[np.ix_(some, some)])

    return joint(np.asarray(rows | given)) - joint(np.asarray(given))


def assert_close(found, expected):
    assert (abs(found.pointwise - expected) < 5 * found.pointwise_mcse + 0.005).all()


@pytest.mark.parametrize("name", CONSTANTS)
def test_rows_and_folds_are_scored_given_the_rest(name):
    fit, frame, matrix = fitted(name)
    rows, folds = np.eye(len(frame), dtype=bool), np.arange(len(frame)) % 2
    loo = fit.loo()
    assert_close(loo, [log_density(frame, matrix, row, ~row) for row in rows])
    assert "given all the other rows" in " ".join(str(loo).split())
    precision = np.linalg.inv(matrix)
    means = frame.y - precision @ frame.y / precision.diagonal()
    # One row's Pareto k is near 0.55, so it needs this many draws for 0.12 to be five errors.
    longer = fit.update(iter=21_000, warmup=1000)
    np.testing.assert_allclose(longer.loo_epred().to_numpy().ravel(), means, atol=0.12)
    expected = [log_density(frame, matrix, row, folds != fold) for row, fold in zip(rows, folds, strict=True)]
    assert_close(fit.kfold(folds=folds), expected)


@pytest.mark.parametrize("name", ["arma", "cosy"])
def test_whole_series_and_the_future_are_left_out(name):
    fit, frame, matrix = fitted(name)
    expected = [log_density(frame, matrix, frame.g == g, frame.g != g) for g in "abcde"]
    assert_close(fit.loo(group="g"), expected)
    for ahead in (1, 2):
        future = [
            log_density(frame, matrix, frame.t.between(t, t + ahead - 1), frame.t < t)
            for t in range(2, 6 - ahead)
        ]
        assert_close(found := fit.lfo(L=2, M=ahead), future)
        assert bp.loo_compare({"a": found, "b": found}).table["elpd_diff"].tolist() == [0, 0]
    with pytest.raises(bp.BrmspyError, match="cut across the rows"):
        fit.loo(group=frame.item)


def test_the_marginal_likelihood_has_every_constant():
    fit, frame, matrix = fitted("arma")
    found = fit.bridge_sampler()
    assert found.logml == pytest.approx(
        stats.multivariate_normal.logpdf(frame.y, cov=matrix), abs=5 * found.error
    )


def test_a_model_without_a_series_forecasts_by_a_column():
    frame = truth.inputs()[0]
    prior = bp.prior("normal(0, 1)", "Intercept") + bp.prior("constant(1.2)", "sigma")
    fit, matrix = bp.brm("y ~ 1", frame, prior=prior, seed=1), 1 + 1.44 * np.eye(len(frame))
    expected = [log_density(frame, matrix, frame.t == t, frame.t < t) for t in (3, 4)]
    assert_close(fit.lfo(L=3, time="t"), expected)
    with pytest.raises(bp.BrmspyError, match=r"lfo\(time=...\)"):
        fit.lfo()
