import numpy as np
import pytest

from brmspy.likelihood.generalised import BinomialResponse, LaplaceProblem, PoissonResponse
from brmspy.solver.crossproducts import Effects
from tests.likelihood.dense_truth import MEANS, hessian, indicator, laplace_loglik


def simulated(link):
    rng, ones = np.random.default_rng(0), np.ones(150)
    fixed, offset = np.column_stack([ones, rng.normal(size=150)]), rng.normal(0, 0.2, 150)
    effects = [
        Effects(rng.integers(12, size=150), fixed, 12),
        Effects(rng.integers(8, size=150), fixed[:, :1], 8),
    ]
    mean = MEANS[link][0](
        offset + sum(indicator(e) @ rng.normal(0, 0.45, indicator(e).shape[1]) for e in effects)
    )
    if link == "log":
        y = rng.poisson(mean) * 1.0
        return fixed, effects, offset, y, ones, PoissonResponse(y, ones)
    trials = rng.integers(0, 9, 150)
    y = rng.binomial(trials, mean) * 1.0
    return fixed, effects, offset, y, trials, BinomialResponse(y, trials * 1.0, ones, link)


@pytest.mark.parametrize("link", MEANS)
def test_fit_is_the_peak_of_the_dense_approximation_with_its_curvature(link):
    fixed, effects, offset, y, trials, response = simulated(link)
    fit = LaplaceProblem(fixed, effects, response, offset).fit([[[0], [1]], [[0]]])

    def loglik(point):
        return laplace_loglik(
            offset + fixed @ point[:2], effects, [np.diag(point[2:4]), point[None, 4:]], y, trials, link
        )

    point = np.concatenate(
        [fit.coefficients, *(matrix.diagonal() ** 0.5 for matrix in fit.group_covariances)]
    )
    covariance = np.linalg.inv(-hessian(loglik, point))
    slopes = np.array([(loglik(point + move) - loglik(point - move)) / 2e-5 for move in 1e-5 * np.eye(5)])
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik(point), abs=1e-7)
    assert slopes @ covariance @ slopes < 1e-6
    np.testing.assert_allclose(fit.covariance, covariance[:2, :2], rtol=2e-3, atol=1e-6)


def test_correlated_effects_cannot_be_improved_from_a_cold_or_a_warm_start():
    fixed, effects, offset, y, trials, response = simulated("logit")
    problem = LaplaceProblem(fixed, effects, response, offset)
    fit = problem.fit()
    assert problem.fit(start=problem.fit([[], []]), thorough=False).loglik == pytest.approx(
        fit.loglik, abs=1e-6
    )
    base, rng = offset + fixed @ fit.coefficients, np.random.default_rng(1)
    assert laplace_loglik(base, effects, fit.relative_factors, y, trials, "logit") == pytest.approx(
        fit.loglik
    )
    for _ in range(10):
        roots = [root + rng.normal(0, 0.01, root.shape) for root in fit.relative_factors]
        assert laplace_loglik(base, effects, roots, y, trials, "logit") < fit.loglik


def test_weights_count_rows():
    fixed, effects, _, y, _, _ = simulated("log")
    counts = np.arange(150) % 3
    rows = np.repeat(np.arange(150), counts)
    copies = [Effects(e.index[rows], e.matrix[rows], e.n_levels) for e in effects]
    truth = LaplaceProblem(fixed[rows], copies, PoissonResponse(y[rows], np.ones(len(rows)))).fit()
    assert LaplaceProblem(fixed, effects, PoissonResponse(y, counts * 1.0)).fit().loglik == pytest.approx(
        truth.loglik
    )
