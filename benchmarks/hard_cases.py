"""Small simulated data sets whose posteriors are hard to sample."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import brmspy as bp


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


def by_subject(rng, family):
    """Times in seconds of 12 subjects with 30 trials each, who differ in every parameter."""
    frame = grouped(rng, 12, 30, (1, 0))
    first, second = rng.normal(size=(2, 12))[:, frame.g]
    if family == "exgaussian":
        normal_part = rng.normal(0.4 + 0.05 * frame.u + 0.02 * frame.x, 0.05 * np.exp(0.3 * first))
        return frame.assign(y=normal_part + rng.exponential(0.15 * np.exp(0.3 * second)))
    ndt = 0.25 * np.exp(0.2 * first)
    if family == "shifted_lognormal":
        return frame.assign(y=ndt + rng.lognormal(-1 + 0.2 * frame.u + 0.1 * frame.x, 0.5))
    step, drift = 0.001, (1 + 0.4 * frame.u + 0.5 * frame.x).to_numpy()
    paths = np.cumsum(rng.normal(drift * step, np.sqrt(step), (6000, len(frame))), axis=0)
    ends = np.argmax(np.abs(paths) > 0.75, axis=0)
    return frame.assign(y=ndt + step * (ends + 1), upper=paths[ends, frame.index] > 0)


def wide(rng):
    """40 rows and 80 columns, of which three matter."""
    frame = pd.DataFrame(rng.normal(size=(40, 80))).add_prefix("x")
    return frame.assign(y=2 * frame.x0 - frame.x1 + frame.x2 + rng.normal(size=40))


def correlated(rng):
    """70 correlated columns, whose coefficients lie between -1 and 1."""
    columns = rng.normal(size=(500, 70)) + 2 * rng.normal(size=(500, 1))
    frame = pd.DataFrame(columns).add_prefix("x")
    return frame.assign(y=columns @ rng.normal(0, 0.3, 70) + rng.normal(size=500))


def simulated(simulate, formulas, family=None, prior=None):
    def arguments(seed=1):
        frame = simulate(np.random.default_rng(seed))
        return {"formula": bp.bf(*formulas), "data": frame, "family": family, "prior": prior}

    return arguments


def times(family, response, *dpars):
    formulas = [f"{response} ~ x + (1 | g)", *(f"{dpar} ~ (1 | g)" for dpar in dpars)]
    # Under the default, flat prior, the posterior of a predicted ndt is improper, and plain chains drift off.
    prior = bp.set_prior("normal(-1.5, 1)", "Intercept", dpar="ndt") if "ndt" in dpars else None
    return simulated(partial(by_subject, family=family), formulas, family, prior)


def columns(simulate, count, prior, **bounds):
    formula = "y ~ " + " + ".join(f"x{each}" for each in range(count))
    return simulated(simulate, [formula], prior=bp.set_prior(prior, **bounds))


# For hunt.py: functions that give `brm`'s arguments.
BY_SUBJECT = {
    "ndt, shifted lognormal": times("shifted_lognormal", "y", "ndt"),
    "ndt, wiener": times("wiener", "y | dec(upper)", "ndt"),
    "sigma and beta": times("exgaussian", "y", "sigma", "beta"),
}
MANY_COLUMNS = {
    "80 columns": columns(wide, 80, "normal(0, 1)"),
    "80 columns, R2D2": columns(wide, 80, "R2D2()"),
    "80 columns, horseshoe": columns(wide, 80, "horseshoe()"),
    "no bounds": columns(correlated, 70, "normal(0, 1)"),
    "far bounds": columns(correlated, 70, "normal(0, 1)", lb=-1, ub=1),
    "binding bounds": columns(correlated, 70, "normal(0, 1)", lb=0),
}
