"""Likelihoods written out with full matrices, sharing no code with the package."""

import numpy as np
from scipy import stats


def indicator(effects):
    n_rows, width = effects.matrix.shape
    full = np.zeros((n_rows, effects.n_levels, width))
    full[np.arange(n_rows), effects.index] = effects.matrix
    return full.reshape(n_rows, -1)


def marginal_covariance(effects, covariances, residual_variances):
    total = np.diag(residual_variances)
    for each, covariance in zip(effects, covariances, strict=True):
        total = total + (each.index[:, None] == each.index) * (each.matrix @ covariance @ each.matrix.T)
    return total


def generalised_least_squares(fixed, y, covariance, reml):
    """The log-likelihood, the coefficients and their covariance."""
    solved = np.linalg.solve(covariance, np.column_stack([fixed, y]))
    information = fixed.T @ solved[:, :-1]
    coefficients = np.linalg.solve(information, fixed.T @ solved[:, -1])
    squares = (y - fixed @ coefficients) @ (solved[:, -1] - solved[:, :-1] @ coefficients)
    deviance = np.linalg.slogdet(2 * np.pi * covariance)[1] + squares
    deviance += reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    return -deviance / 2, coefficients, np.linalg.inv(information)


MEANS = {
    "logit": (stats.logistic.cdf, stats.logistic.pdf),
    "probit": (stats.norm.cdf, stats.norm.pdf),
    "cloglog": (stats.gumbel_l.cdf, stats.gumbel_l.pdf),
    "log": (np.exp, np.exp),
}


def laplace_loglik(base, effects, roots, y, trials, link):
    columns = np.hstack(
        [indicator(e) @ np.kron(np.eye(e.n_levels), r) for e, r in zip(effects, roots, strict=True)]
    )
    modes = np.zeros(columns.shape[1])
    for _ in range(200):
        mean, slope = (function(base + columns @ modes) for function in MEANS[link])
        variance = mean if link == "log" else mean * (1 - mean)
        precision = columns.T * (trials * slope**2 / variance) @ columns + np.eye(len(modes))
        step = np.linalg.solve(precision, columns.T @ ((y - trials * mean) * slope / variance) - modes)
        if abs(step).max() < 1e-12:
            break
        modes += step / max(1, abs(step).max())
    rows = stats.poisson.logpmf(y, mean) if link == "log" else stats.binom.logpmf(y, trials, mean)
    return rows.sum() - modes @ modes / 2 - np.linalg.slogdet(precision)[1] / 2


def hessian(function, point, step=1e-3):
    moves = step * np.eye(len(point))
    corners = [(a, b, a * b) for a in (1, -1) for b in (1, -1)]
    return np.array(
        [
            [sum(sign * function(point + a * i + b * k) for a, b, sign in corners) for k in moves]
            for i in moves
        ]
    ) / (4 * step**2)
