"""A small data set with a column for every feature, and made-up draws for any model of it."""

from functools import partial

import numpy as np
import pandas as pd

from brmspy.model import Draws, build_model, declarations, specify
from brmspy.parameters.declarations import Correlations, Ordered, Simplex
from brmspy.priors.distributions import sample_lkj


def make_data(n=120):
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "y": rng.normal(10, 5, n),
            "total_time": rng.normal(100, 50, n),
            "rt": rng.lognormal(6, 0.3, n),
            "x": rng.normal(3, 1, n),
            "freq": rng.normal(size=n),
            "w": rng.uniform(0.5, 2, n),
            "g": rng.permutation([f"g {i % 6}" for i in range(n)]),
            "h": rng.permutation([f"h{i % 5}" for i in range(n)]),
            "f": rng.choice(["a", "b"], n),
            "c": rng.choice(["A", "B", "C"], n),
            "o": rng.integers(1, 5, n),
        }
    )


DATA = make_data()


def model_of(formula, data=DATA, **arguments):
    return build_model(specify(formula, **arguments), data)


def made_up_values(model, rng, count, positive, coefficients, effects):
    """Some draws of every declaration. Each of the functions takes a shape."""

    def draw(each):
        shape = (count, *each.shape)
        if isinstance(each, Correlations):
            matrices = np.tile(each.typical(), (count, 1, 1))
            for own in each.sets:
                matrices[:, *np.ix_(own.members, own.members)] = sample_lkj(rng, count, len(own.members), 4)
            return matrices
        if isinstance(each, Simplex):
            return rng.dirichlet(np.ones(each.shape), count)
        if each.is_latent:
            return effects(shape)
        if isinstance(each, Ordered):
            return positive(shape).cumsum(axis=1)
        values = (coefficients if all(entry.is_coefficient for entry in each.entries) else positive)(shape)
        values += 3 * each.key.startswith("df_")
        for column, parameter in enumerate(each.parameters):
            if parameter.prior.is_constant:
                values.reshape(count, -1)[:, column] = parameter.prior.args[0]
            elif parameter.name == "zi":
                values *= 0.3
        return values

    return {each.key: draw(each) for each in declarations(model)}


def random_draws(model, count=7):
    rng = np.random.default_rng(2)
    draws = (partial(rng.uniform, 1.2, 2), partial(rng.normal, 0, 0.3), partial(rng.normal, 0, 0.03))
    return Draws.of(model, made_up_values(model, rng, count, *draws))
