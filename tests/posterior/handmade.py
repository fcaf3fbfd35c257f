"""Fits whose draws are made up, for tests of what is read from draws."""

from functools import partial

import numpy as np
import pandas as pd

from brmspy.api.fit import Fit
from brmspy.backends import FitSettings
from brmspy.model import Draws, build_model, specify
from brmspy.posterior import Posterior
from tests.model.examples import made_up_values


def study(seed=0, groups=6, size=10):
    rng = np.random.default_rng(seed)
    rows = groups * size
    group = np.repeat(np.arange(groups), size)
    x = rng.normal(2, 1, rows)
    y = 1 + 0.5 * x + rng.normal(size=groups)[group] + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "y": y,
            "y2": rng.normal(size=rows),
            "x": x,
            "z": rng.normal(size=rows),
            "f": np.resize(["a", "b", "c"], rows),
            "g": [f"s {level}" for level in group],
            "h": np.resize(["i", "j", "k", "l", "m"], rows),
            "rating": np.resize([1, 2, 3, 4, 2, 3, 1], rows),
            "dose": np.resize([0, 1, 2, 3], rows),
            "acc": np.where(y > y.mean(), "wrong", "correct"),
        }
    )


def made_up_draws(model, rng, size):
    draws = (partial(rng.lognormal, 0, 0.2), partial(rng.normal, 0.3, 0.1), partial(rng.normal, 0, 0.1))
    return Draws(made_up_values(model, rng, size, *draws), rng.normal(size=size))


def made_up_posterior(model, settings):
    """Stands in for `fit_model`."""
    settings = FitSettings(**settings.seeded().to_dict() | {"backend": settings.backend or "embedded"})
    sampler = settings.for_sampler(200, 0.8)
    rng, shape = np.random.default_rng(sampler.seed), (sampler.chains, sampler.draws // sampler.thin)
    statistics = {
        "lp__": rng.normal(size=shape),
        "accept_stat__": rng.uniform(size=shape),
        "stepsize__": np.full(shape, 0.5),
        "treedepth__": np.full(shape, 3.0),
        "n_leapfrog__": np.full(shape, 7.0),
        "divergent__": np.zeros(shape),
        "energy__": rng.normal(size=shape),
    }
    draws = made_up_draws(model, rng, shape[0] * shape[1])
    return Posterior(model, draws, statistics, settings, sampler, settings.backend, "1.0", "model {}")


def made_up_fit(formula, data=None, *, chains=2, iter=1000, seed=1, **arguments):
    model = build_model(specify(formula, **arguments), study() if data is None else data)
    return Fit(made_up_posterior(model, FitSettings(chains=chains, iter=iter, seed=seed)))
