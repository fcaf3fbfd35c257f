import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, minimize_scalar

from brmspy.likelihood.linear import LinearProblem
from brmspy.solver.crossproducts import Effects
from tests.likelihood.dense_truth import generalised_least_squares, hessian, indicator, marginal_covariance


def crossed(seed, n_rows=60, spread=0.7):
    rng = np.random.default_rng(seed)
    fixed = np.column_stack([np.ones(n_rows), rng.normal(size=n_rows), rng.random(n_rows) < 0.5])
    effects = [
        Effects(rng.integers(9, size=n_rows), fixed[:, :2], 9),
        Effects(rng.integers(7, size=n_rows), fixed[:, :1], 7),
    ]
    y = rng.normal(size=n_rows) + sum(
        indicator(e) @ rng.normal(0, spread, indicator(e).shape[1]) for e in effects
    )
    return fixed, effects, y, rng.uniform(0.5, 2, n_rows)


def dense_fit(fixed, effects, y, parameters, reml, precisions=1.0):
    first = np.array([[parameters[0], 0], parameters[1:3]])
    matrices = [first @ first.T, np.array([[parameters[3] ** 2]])]
    noise = np.ones(len(y)) * parameters[4] ** 2 / precisions
    return generalised_least_squares(fixed, y, marginal_covariance(effects, matrices, noise), reml)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 9999), st.booleans(), st.sampled_from([0, 0.2, 1, 20]))
def test_fit_is_the_maximum_of_the_dense_likelihood(seed, reml, spread):
    fixed, effects, y, precisions = crossed(seed, spread=spread)
    fit = LinearProblem(fixed, effects, y, precisions=precisions).fit(reml=reml)
    covariance = marginal_covariance(effects, fit.group_covariances, fit.sigma**2 / precisions)
    loglik, coefficients, errors = generalised_least_squares(fixed, y, covariance, reml)
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik, abs=1e-7)
    np.testing.assert_allclose(fit.coefficients, coefficients, atol=1e-7)
    np.testing.assert_allclose(fit.covariance, errors, rtol=1e-6, atol=1e-9)
    rival = minimize(
        lambda p: -dense_fit(fixed, effects, y, p, reml, precisions)[0], [spread + 0.5] * 4 + [1]
    )
    assert fit.loglik > -rival.fun - 1e-6


def test_effects_and_errors_of_predictions_solve_the_mixed_model_equations():
    fixed, effects, y, _ = crossed(1, 90, spread=1.5)
    fit = LinearProblem(fixed, effects, y).fit()
    full = np.hstack([indicator(each) for each in effects])
    prior = np.zeros((25, 25))
    prior[:18, :18], prior[18:, 18:] = (
        np.kron(np.eye(n), m) for n, m in zip((9, 7), fit.group_covariances, strict=True)
    )
    precision = full.T @ full / fit.sigma**2 + np.linalg.inv(prior)
    modes = np.linalg.solve(precision, full.T @ (y - fixed @ fit.coefficients) / fit.sigma**2)
    np.testing.assert_allclose(np.concatenate([each.ravel() for each in fit.effects]), modes, atol=1e-8)
    sds = np.concatenate([each.ravel() for each in fit.effect_sds])
    np.testing.assert_allclose(sds**2, np.linalg.inv(precision).diagonal(), rtol=1e-7)

    new_fixed, new_effects, _, _ = crossed(2, 40)
    joint = np.hstack([fixed, full]).T @ np.hstack([fixed, full]) / fit.sigma**2
    joint[3:, 3:] = precision
    rows = np.hstack([new_fixed, *map(indicator, new_effects)])
    variances = np.diag(rows @ np.linalg.solve(joint, rows.T))
    np.testing.assert_allclose(fit.predictor_errors(new_fixed, new_effects) ** 2, variances, rtol=1e-7)


@pytest.mark.parametrize("reml", [False, True])
def test_satterthwaite_and_errors_of_sds_follow_from_the_dense_hessian(reml):
    fixed, effects, y, _ = crossed(1, 90, spread=1.5)
    fit = LinearProblem(fixed, effects, y).fit(reml=reml)
    first, second = fit.group_covariances
    point = np.array([*np.linalg.cholesky(first)[np.tril_indices(2)], second[0, 0] ** 0.5, fit.sigma])
    spread = np.linalg.inv(-hessian(lambda p: dense_fit(fixed, effects, y, p, reml)[0], point))
    variances = [
        [dense_fit(fixed, effects, y, point + s * m, reml)[2].diagonal() for s in (1, -1)]
        for m in 1e-5 * np.eye(5)
    ]
    slopes = np.array([(above - below) / 2e-5 for above, below in variances])
    freedom = 2 * fit.covariance.diagonal() ** 2 / np.diag(slopes.T @ spread @ slopes)
    np.testing.assert_allclose(fit.satterthwaite.freedom(np.eye(3)), freedom, rtol=1e-3)
    errors = [np.linalg.norm(shifts[:, 0, 0]) for shifts in fit.covariance_shifts]
    np.testing.assert_allclose(errors, (2 * point * spread.diagonal() ** 0.5)[[0, 3, 4]], rtol=1e-3)


@pytest.mark.parametrize(
    "structure", [[[[0], [1]], [[0]]], [[[1]], []], [[], [[0]]], [[[1, 0]], []], [[], []]]
)
def test_a_structure_equals_the_problem_of_its_columns_alone(structure):
    fixed, effects, y, _ = crossed(3)
    problem = LinearProblem(fixed, effects, y)
    own = [
        Effects(e.index, e.matrix[:, s], e.n_levels)
        for e, sets in zip(effects, structure, strict=True)
        for s in sets
    ]
    truth = LinearProblem(fixed, own, y).fit()
    for start in (None, problem.fit()):
        fit = problem.fit(structure, start=start, thorough=False)
        assert (fit.loglik, fit.n_parameters) == (pytest.approx(truth.loglik, abs=1e-6), truth.n_parameters)
        np.testing.assert_allclose(fit.standard_errors, truth.standard_errors, rtol=1e-3)


def test_a_start_with_every_variance_at_zero_is_no_trap():
    fixed, effects, y, _ = crossed(4)
    problem = LinearProblem(fixed, effects, y)
    fit = problem.fit(start=problem.fit([[], []]), thorough=False)
    assert fit.loglik == pytest.approx(problem.fit().loglik, abs=1e-6)


def test_the_higher_of_two_peaks_is_found():
    """Two large groups that agree favour no variance; two single rows that do not favour a large one."""
    index, ones = np.repeat(np.arange(4), [50, 50, 1, 1]), np.ones((102, 1))
    effects, winners = [Effects(index, ones, 4)], set()
    for gap in np.linspace(2.5, 4.5, 9):
        y = np.append(np.tile([-1.0, 1.0], 50), [-gap, gap])

        def deviance(ratio, y=y):
            matrix = marginal_covariance(effects, [np.array([[ratio**2]])], ones[:, 0])
            return np.linalg.slogdet(matrix)[1] + 102 * (
                1 + np.log(2 * np.pi * y @ np.linalg.solve(matrix, y) / 102)
            )

        peaks = [deviance(0), minimize_scalar(deviance, bounds=(0.7, 9)).fun]
        fit = LinearProblem(ones, effects, y).fit()
        assert fit.deviance == pytest.approx(min(peaks), abs=1e-5)
        assert fit.is_singular == (peaks[0] < peaks[1])
        winners.add(fit.is_singular)
    assert winners == {False, True}


@pytest.mark.parametrize("ratio", [0.2, 0.99, 0.9999, 1.0001, 1.01, 5, 1e4, 1e9])
def test_one_way_fit_is_singular_exactly_when_f_is_below_one(ratio):
    rng, index = np.random.default_rng(5), np.repeat(np.arange(8), 5)
    within, between = rng.normal(size=(8, 5)), rng.normal(size=8)
    within -= within.mean(axis=1, keepdims=True)
    y = (
        within.ravel() / np.sqrt((within**2).sum() / 32)
        + (between / between.std(ddof=1) * (ratio / 5) ** 0.5)[index]
    )
    fit = LinearProblem(np.ones((40, 1)), [Effects(index, np.ones((40, 1)), 8)], y).fit(reml=True)
    assert fit.converged
    assert fit.is_singular == (ratio < 1)
    assert fit.group_covariances[0][0, 0] == pytest.approx(max(ratio - 1, 0) / 5, rel=1e-3, abs=2e-5)


def test_weights_count_rows_and_a_new_response_keeps_the_design():
    fixed, effects, y, _ = crossed(6)
    counts = np.arange(60) % 3
    rows = np.repeat(np.arange(60), counts)
    copies = [Effects(e.index[rows], e.matrix[rows], e.n_levels) for e in effects]
    truth = LinearProblem(fixed[rows], copies, y[rows]).fit(reml=True)
    fit = LinearProblem(fixed, effects, y[::-1], weights=counts * 1.0).with_response(y).fit(reml=True)
    assert fit.loglik == pytest.approx(truth.loglik, abs=1e-7)
    np.testing.assert_allclose(fit.covariance, truth.covariance, rtol=1e-4)
