"""Conditional densities and predictions of correlated rows, against dense matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from brmspy.errors import BrmspyError
from brmspy.model import Draws, declarations, linear_predictor, rebind, select_draws
from brmspy.model import conditioning as module
from brmspy.model.conditioning import Conditioner
from brmspy.priors.distributions import sample_lkj
from tests.model import series_truth as truth

STEPWISE, SERIES = ("ar", "ma", "arma"), list(truth.TERMS)[:8]


def made_up(model, size=2):
    rng = np.random.default_rng(3)
    values = {each.key: rng.uniform(-0.3, 0.6, (size, *each.shape)) for each in declarations(model)}
    values |= {key: 0.5 + abs(values[key]) * 0.7 for key in ("sigma", "sderr", "cosy") if key in values}
    values |= {"nu": rng.uniform(2, 6, size)} if "nu" in values else {}
    values |= {"cortime": sample_lkj(rng, size, 5, 2.0)} if "cortime" in values else {}
    return Draws(values, np.zeros(size))


def parts(model, draws):
    """The last draw, with its mu and sigma."""
    draw = {key: each[-1] for key, each in draws.values.items()}
    eta = [linear_predictor(model, draws, at)[-1] for at in range(len(model.predictors))]
    return draw, eta[0], np.exp(eta[1]) if len(eta) > 1 else draw.get("sigma", 1.0) * np.ones(model.n_rows)


def about(model, draws, frame, scored=False):
    new = rebind(model, model.design.encode(frame, response=scored, allow_new_levels=True))
    return Conditioner(model, draws, new=(new, draws), is_scored=scored), new


def given(matrix, u, known, wanted):
    slopes = np.linalg.solve(matrix[np.ix_(known, known)], matrix[np.ix_(known, wanted)]).T
    return slopes @ u[known], matrix[np.ix_(wanted, wanted)] - slopes @ matrix[np.ix_(known, wanted)]


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("name", truth.TERMS)
def test_a_row_is_scored_given_all_the_others(name, family):
    model = truth.model_of(
        name, family, sigma="sigma ~ x" if name in ("arma", "stationary ar", "unstr") else None
    )
    draws, frame, rows = made_up(model), model.design.data, np.arange(truth.SIZE)
    (draw, mu, sigma), y = parts(model, draws), frame.y.to_numpy()
    joint = truth.log_density(name, frame, draw, y, mu, sigma, nu := draw.get("nu"))
    assert Conditioner(model, draws).given_past(rows)[-1].sum() == pytest.approx(joint)

    u, matrix = y - truth.mean(name, frame, draw, mu), truth.covariance(name, frame, draw, sigma)
    expected, means = [], []
    for row in rows:
        linked = rows if name not in SERIES else rows[frame.g == frame.g.iloc[row]]
        others = linked[linked != row]
        (centre,), ((variance,),) = given(matrix, u, others, [row])
        if nu is None:
            expected.append(stats.norm.logpdf(u[row], centre, variance**0.5))
        elif name in STEPWISE:
            grid, white = np.sinh(np.linspace(-7, 7, 801)), np.linalg.inv(truth.colouring(frame, draw))
            heights = stats.t.logpdf(white @ u + np.outer(grid, white[:, row]), nu, 0, sigma).sum(axis=1)
            masses = np.exp(heights - joint) * np.gradient(grid)
            expected.append(-np.log(masses.sum()))
            centre = u[row] + grid @ masses / masses.sum()
        else:
            inner = matrix[np.ix_(others, others)]
            rest = stats.multivariate_t.logpdf(u[others], None, inner, nu) if len(others) else 0
            expected.append(
                stats.multivariate_t.logpdf(u[linked], None, matrix[np.ix_(linked, linked)], nu) - rest
            )
        means.append(y[row] - u[row] + centre)
    tolerance = 1e-3 if nu and name in STEPWISE else 1e-8
    np.testing.assert_allclose(Conditioner(model, draws).given_others(rows)[-1], expected, atol=tolerance)
    np.testing.assert_allclose(
        mu + Conditioner(model, draws, leaves_out=True).shift(rows)[-1], means, atol=3 * tolerance
    )
    again = about(model, draws, frame.iloc[[7, 2]], scored=True)[0].given_others(np.arange(2))[-1]
    np.testing.assert_allclose(again, np.take(expected, [7, 2]), atol=tolerance)


@pytest.mark.parametrize("name", ["ar", "stationary arma", "unstr"])
def test_a_latent_residual_is_integrated_out(name):
    model = truth.model_of(name, "poisson")
    draws, frame, rows = made_up(model), model.design.data, np.arange(truth.SIZE)
    draw, mu, _ = parts(model, draws)
    matrix = truth.covariance(name, frame, draw, draw["sderr"] * np.ones(truth.SIZE))
    for row, found in zip(rows, Conditioner(model, draws).given_others(rows)[-1], strict=True):
        (centre,), ((variance,),) = given(matrix, draw["err"], np.delete(rows, row), [row])
        grid = np.linspace(-8, 8, 2001)
        heights = stats.poisson.pmf(frame.k.iloc[row], np.exp(mu[row] + grid))
        heights *= stats.norm.pdf(grid, centre, variance**0.5)
        assert found == pytest.approx(np.log(integrate.trapezoid(heights, grid)), abs=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "student", "poisson"])
@pytest.mark.parametrize("name", SERIES)
def test_new_times_and_series_are_predicted_given_the_fitted_rows(name, family):
    model, size = truth.model_of(name, family), 6000
    draws = select_draws(made_up(model), np.ones(size, dtype=int))
    if family == "student":
        draws = draws.replacing({"nu": np.full(size, 12.0)})
    new = pd.DataFrame({"g": list("dzdzde"), "t": [2, 1, 1, 0, 3, 4], "x": np.linspace(-1, 1, 6)})
    asked, bound = about(model, draws, new)
    frame, rows = pd.concat([model.design.data, new]), np.arange(6)
    draw, mu, sigma = parts(model, draws)
    u = draw["err"] if family == "poisson" else model.design.data.y.to_numpy() - mu
    matrix = truth.covariance(name, frame, draw, np.full(len(frame), draw.get("sderr", sigma[0])))
    centre, covariance = given(matrix, u, np.arange(truth.SIZE), truth.SIZE + rows)
    if family == "student":
        known = [np.flatnonzero((model.design.data.g == g) & (name not in STEPWISE)) for g in new.g]
        factors = [(12 + u[k] @ np.linalg.solve(matrix[np.ix_(k, k)], u[k])) / (10 + len(k)) for k in known]
        covariance = covariance * np.sqrt(np.outer(factors, factors))
    values = asked.shift(rows) if family == "poisson" else asked.residual_draws(rows)
    sds = np.sqrt(covariance.diagonal())
    assert (abs(values.mean(axis=0) - centre) < 5 * sds / size**0.5).all()
    assert (abs(np.cov(values.T) - covariance) < 5 * np.outer(sds, sds) * (3 / size) ** 0.5).all()
    if family != "poisson":
        np.testing.assert_allclose(asked.shift(rows)[0], centre, atol=1e-10)
        # A forecast does not depend on whether the steps before it were asked for too.
        assert about(model, draws, new.iloc[[4]])[0].shift(rows[:1])[0, 0] == pytest.approx(centre[4])
        assert bound.n_rows == 6


@pytest.mark.parametrize("name", truth.TERMS)
def test_fitted_rows_follow_their_past_or_are_repeated_afresh(name):
    model, size = truth.model_of(name), 3000
    draws, frame, rows = (
        select_draws(made_up(model), np.ones(size, int)),
        model.design.data,
        np.arange(truth.SIZE),
    )
    (draw, mu, sigma), asked = parts(model, draws), Conditioner(model, draws)
    centre, covariance = truth.mean(name, frame, draw, mu) - mu, truth.covariance(name, frame, draw, sigma)
    if name in STEPWISE:
        u = frame.y.to_numpy() - mu
        centre, covariance = u - np.linalg.solve(truth.colouring(frame, draw), u), np.diag(sigma**2)
    np.testing.assert_allclose(asked.shift(rows)[0], centre, atol=1e-10)
    values, sds = asked.residual_draws(rows), np.sqrt(covariance.diagonal())
    assert (abs(values.mean(axis=0) - centre) < 5 * sds / size**0.5).all()
    assert (abs(np.cov(values.T) - covariance) < 5 * np.outer(sds, sds) * (2 / size) ** 0.5).all()
    few, twice = select_draws(draws, slice(2)), [3, 9, 3]
    for new in (frame.iloc[twice], frame.iloc[twice].drop(columns="y")):
        np.testing.assert_allclose(about(model, few, new)[0].shift(rows[:3])[0], centre[twice], atol=1e-10)


def test_stretches_and_blocks_change_nothing(monkeypatch):
    model = truth.model_of("arma")
    draws, rows = made_up(model, 5), np.random.default_rng(0).permutation(truth.SIZE)
    whole = Conditioner(model, draws).given_others(rows)
    monkeypatch.setattr(module, "KEPT_VALUES", 20)
    monkeypatch.setattr(module, "BLOCK_VALUES", 8)
    np.testing.assert_allclose(Conditioner(model, draws).given_others(rows), whole)


def test_an_unstructured_correlation_knows_only_its_times():
    model = truth.model_of("unstr")
    asked, _ = about(model, made_up(model), pd.DataFrame({"g": ["a"], "t": 9, "x": 0.0}))
    with pytest.raises(BrmspyError, match="only for the times 0, 1, 2, 3, 4"):
        asked.shift(np.arange(1))
