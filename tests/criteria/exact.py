"""Small models whose marginal likelihoods are known, and so their cross-validation scores too."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special, stats

import brmspy as bp
from tests.reseeding.plugin import cached_fit


def make_data():
    rng = np.random.default_rng(3)
    g, h, x = np.repeat(np.arange(8), 6), np.tile(np.arange(6), 8), rng.normal(size=48).round(2)
    y = 1 + 0.4 * x + rng.normal(0, 0.8, 8)[g] + rng.normal(0, 0.5, 6)[h] + rng.normal(size=48)
    frame = pd.DataFrame({"y": y, "x": x, "g": [f"g{i}" for i in g], "h": [f"h{i}" for i in h]})
    frame["hit"] = rng.binomial(1, special.expit(rng.normal(0.3, 1.5, 8)[g]))
    return frame.set_axis(pd.Index(range(100, 148), name="trial"))


DATA = make_data()
ALL = np.arange(len(DATA))


def indicators(column):
    return pd.get_dummies(DATA[column]).to_numpy(float)


@cached_fit
def gaussian_fit(slope=0.5, **settings):
    """Crossed effects with known SDs, so that the responses are jointly normal."""
    prior = [
        bp.set_prior("normal(0, 2)", class_="Intercept"),
        bp.set_prior("constant(0.8)", class_="sd", group="g"),
        bp.set_prior("constant(0.5)", class_="sd", group="h"),
        bp.set_prior("constant(1)", class_="sigma"),
        *([bp.set_prior(f"normal(0, {slope})", class_="b")] if slope else []),
    ]
    formula = f"y ~ {'x' if slope else '1'} + (1 | g) + (1 | h)"
    return bp.brm(formula, DATA, prior=prior, seed=1, progress=False, **settings)


def gaussian_evidence(rows=ALL, slope=0.5):
    x, g, h = (DATA.x - DATA.x.mean()).to_numpy(), indicators("g"), indicators("h")
    covariance = 4 + slope**2 * np.outer(x, x) + 0.64 * g @ g.T + 0.25 * h @ h.T + np.eye(len(x))
    return stats.multivariate_normal(cov=covariance[np.ix_(rows, rows)]).logpdf(DATA.y.to_numpy()[rows])


@cached_fit
def bernoulli_fit(spread=2, **settings):
    prior = [
        bp.set_prior("normal(0, 1.5)", class_="Intercept"),
        bp.set_prior(f"normal(0, {spread})", class_="sd"),
    ]
    return bp.brm("hit ~ 1 + (1 | g)", DATA, "bernoulli", prior=prior, seed=1, progress=False, **settings)


@cache
def _bernoulli_grid(spread):
    """The prior's log mass over intercepts x SDs, and each count's probability there."""
    intercept, sd, u = np.linspace(-7, 7, 71), np.arange(0.05, 10, 0.1), np.linspace(-6, 6, 241)
    prior = (
        stats.norm(0, 1.5).logpdf(intercept)[:, None]
        + stats.halfnorm(0, spread).logpdf(sd)
        + np.log(0.2 * 0.1)
    )
    p = special.expit(intercept[:, None, None] + sd[:, None] * u)
    return prior, cache(lambda hits, misses: np.log(p**hits * (1 - p) ** misses @ (stats.norm.pdf(u) * 0.05)))


def bernoulli_evidence(rows=ALL, spread=2):
    prior, group = _bernoulli_grid(spread)
    counts = DATA.iloc[rows].groupby("g").hit.agg(["sum", "size"]).to_numpy()
    return special.logsumexp(prior + sum(group(hits, size - hits) for hits, size in counts))


def predictive(evidence, scored, held_out=None):
    """The log density of the scored rows, given all rows but the held-out ones."""
    kept = np.delete(ALL, scored if held_out is None else held_out)
    return evidence(np.concatenate([kept, scored])) - evidence(kept)


def rows_of(column):
    return [np.flatnonzero(level) for level in indicators(column).T]


MODELS = {"gaussian": (gaussian_fit, gaussian_evidence), "bernoulli": (bernoulli_fit, bernoulli_evidence)}
