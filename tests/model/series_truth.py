"""Correlated residuals as dense matrices, written from their definitions."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg, stats

import brmspy as bp
from brmspy.model import build_model, specify

LENGTHS = (5, 5, 3, 1, 4)
SIZE = sum(LENGTHS)
TERMS = {
    "ar": "ar(t, g, p = 2)",
    "ma": "ma(t, g, q = 2)",
    "arma": "arma(t, g)",
    "stationary ar": "ar(t, g, cov = TRUE)",
    "stationary ma": "ma(t, g, cov = TRUE)",
    "stationary arma": "arma(t, g, cov = TRUE)",
    "cosy": "cosy(t, g)",
    "unstr": "unstr(t, g)",
    "fcor": "fcor(M)",
    "lag": "sar(W)",
    "error": 'sar(W, type = "error")',
}


@cache
def inputs():
    """Unequal series in shuffled rows, and two matrices in another order."""
    rng = np.random.default_rng(0)
    times = [np.arange(length) + 2 * (length == 3) for length in LENGTHS]
    frame = pd.DataFrame({"g": np.repeat(list("abcde"), LENGTHS), "t": np.concatenate(times)})
    frame = frame.assign(x=rng.normal(size=SIZE), item=rng.integers(3, size=SIZE), k=rng.poisson(4, SIZE))
    frame = frame.assign(y=rng.normal(1 + frame.x)).set_axis([f"r{k}" for k in range(SIZE)])
    root, links = rng.normal(size=(SIZE, 2 * SIZE)), (rng.random((SIZE, SIZE)) < 0.2) * (1 - np.eye(SIZE))
    links += np.roll(np.eye(SIZE), 1, axis=1)
    matrices = {"M": root @ root.T / SIZE, "W": links / links.sum(axis=1, keepdims=True)}
    labelled = {name: pd.DataFrame(each, frame.index, frame.index) for name, each in matrices.items()}
    return frame.sample(frac=1, random_state=1), labelled


def arguments(name, family="gaussian", more="", sigma=None):
    frame, data2 = inputs()
    formula = f"{'k' if family == 'poisson' else 'y'} ~ x{more} + {TERMS[name]}"
    return {
        "formula": bp.bf(formula, *[sigma] * bool(sigma)),
        "data": frame,
        "family": family,
        "data2": data2,
    }


def model_of(*given, **more):
    stated = arguments(*given, **more)
    frame = stated.pop("data")
    return build_model(specify(**stated), frame)


def covariance(name, frame, draw, sigma):
    """Of the residuals, under one draw. `sigma` is one a row."""
    if name in ("fcor", "lag", "error"):
        matrix = inputs()[1]["M" if name == "fcor" else "W"].loc[frame.index, frame.index].to_numpy()
        if name != "fcor":
            root = np.linalg.inv(np.eye(len(frame)) - draw[f"{name}sar"] * matrix)
            matrix = root @ root.T
        return matrix * np.outer(sigma, sigma)
    if name in ("ar", "ma", "arma"):
        root = colouring(frame, draw) * sigma
        return root @ root.T
    t, is_same = frame.t.to_numpy(), np.equal.outer(*[frame.g.to_numpy(str)] * 2)
    lags = np.abs(np.subtract.outer(t, t))
    if name == "cosy":
        matrix = np.where(lags == 0, 1, draw["cosy"])
    elif name == "unstr":
        matrix = draw["cortime"][np.ix_(t, t)]
    else:
        (ar,), (ma,) = draw.get("ar", [0]), draw.get("ma", [0])
        later = (1 + ar * ma) * (ar + ma) * ar ** np.maximum(lags - 1, 0)
        matrix = np.where(lags == 0, 1 + ma**2 + 2 * ar * ma, later) / (1 - ar**2)
    return is_same * matrix * np.outer(sigma, sigma)


def colouring(frame, draw):
    """From an ARMA process's innovations to its residuals."""
    t, is_same = frame.t.to_numpy(), np.equal.outer(*[frame.g.to_numpy(str)] * 2)
    lags = np.subtract.outer(t, t)
    ar, ma = (
        sum((value * (lags == k) * is_same for k, value in enumerate(draw.get(key, []), start=1)), 0 * lags)
        for key in ("ar", "ma")
    )
    return linalg.solve(np.eye(len(t)) - ar, np.eye(len(t)) + ma)


def mean(name, frame, draw, mu):
    weights = inputs()[1]["W"].loc[frame.index, frame.index] if name == "lag" else None
    return (
        mu if weights is None else np.linalg.solve(np.eye(len(mu)) - draw["lagsar"] * weights.to_numpy(), mu)
    )


def log_density(name, frame, draw, y, mu, sigma, nu=None):
    u, sigma = y - mean(name, frame, draw, mu), sigma * np.ones(len(y))
    if nu is not None and name in ("ar", "ma", "arma"):
        return stats.t.logpdf(np.linalg.solve(colouring(frame, draw), u.T).T, nu, 0, sigma).sum(axis=-1)
    matrix = covariance(name, frame, draw, sigma)
    if nu is None:
        return stats.multivariate_normal.logpdf(u, cov=matrix)
    series = [np.arange(len(y))] if name in ("fcor", "lag", "error") else frame.groupby("g").indices.values()
    return sum(stats.multivariate_t.logpdf(u[rows], None, matrix[np.ix_(rows, rows)], nu) for rows in series)
