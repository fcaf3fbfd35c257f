"""Small simulated data sets whose posteriors are hard to sample."""

import numpy as np
import pandas as pd
from scipy.special import expit


def grouped(rng, levels, rows, sds, cor=0.0, shift=0.0):
    """A frame with a factor `g`, a predictor `x`, and `u`: the rows' share of the intercepts and slopes."""
    g = np.repeat(np.arange(levels), rows)
    x = rng.normal(size=len(g)) + shift
    covariance = np.outer(sds, sds) * np.array([[1, cor], [cor, 1]])
    effects = rng.multivariate_normal([0, 0], covariance, levels)
    return pd.DataFrame({"g": g, "x": x, "u": effects[g, 0] + effects[g, 1] * x})


def normal(rng, *design, **more):
    frame = grouped(rng, *design, **more)
    return frame.assign(y=0.5 * frame.x + frame.u + rng.normal(size=len(frame)))


def binary(rng, intercept, *design):
    frame = grouped(rng, *design)
    return frame.assign(y=rng.binomial(1, expit(intercept + 0.5 * frame.x + frame.u)))


def nested_counts(rng):
    site, plot = np.repeat(np.arange(12), 20), np.repeat(np.arange(60), 4)
    x = rng.normal(size=240)
    eta = 1.5 + 0.3 * x + rng.normal(0, 0.7, 12)[site] + rng.normal(0, 0.5, 60)[plot]
    return pd.DataFrame({"site": site, "plot": plot % 5, "x": x, "y": rng.poisson(np.exp(eta))})


INTERCEPTS, SLOPES = "y ~ x + (1 | g)", "y ~ x + (1 + x | g)"
HARD_CASES = {
    "three groups": (INTERCEPTS, "gaussian", lambda rng: normal(rng, 3, 20, (2, 0))),
    "correlation 0.99": (SLOPES, "gaussian", lambda rng: normal(rng, 30, 20, (1, 1), cor=0.99)),
    "true SD of zero": (SLOPES, "gaussian", lambda rng: normal(rng, 30, 10, (0, 0))),
    "uncentred slope": (SLOPES, "gaussian", lambda rng: normal(rng, 30, 10, (1, 0.5), shift=10)),
    "two rows a group, slopes": (SLOPES, "gaussian", lambda rng: normal(rng, 40, 2, (1, 0.5))),
    "binary, two rows a group": (INTERCEPTS, "bernoulli", lambda rng: binary(rng, 0, 100, 2, (3, 0))),
    "binary, 96% correct": (INTERCEPTS, "bernoulli", lambda rng: binary(rng, 3.6, 40, 30, (1, 0))),
    "the same, with slopes": (SLOPES, "bernoulli", lambda rng: binary(rng, 3.6, 40, 30, (1, 0.5))),
    "binary, rare events": (INTERCEPTS, "bernoulli", lambda rng: binary(rng, -5, 20, 30, (1.5, 0))),
    "nested counts": ("y ~ x + (1 | site/plot)", "poisson", nested_counts),
}
