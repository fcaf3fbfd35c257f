"""A small data set with a column for every feature, and made-up draws for any model of it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from brmspy.model import BlockDraws, Draws, PredictorDraws, ResponseDraws, build_model, log_prior, specify
from brmspy.priors.matrices import sample_lkj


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


def random_draws(model, count=7):
    rng = np.random.default_rng(2)

    def positive(*shape):
        return rng.uniform(1.2, 2, (count, *shape))

    def block_draws(block):
        size = len(block.coefs)
        correlation = np.tile(np.eye(size), (count, 1, 1))
        for each in block.correlations:
            correlation[:, *np.ix_(each.members, each.members)] = sample_lkj(rng, count, len(each.members), 4)
        effects = rng.normal(0, 0.03, (count, len(block.levels), size))
        return BlockDraws(positive(size), correlation, effects, positive() if block.shape else None)

    def predictor_draws(design):
        return PredictorDraws(
            rng.normal(0, 0.3, (count, len(design.coefs))),
            rng.normal(size=(count, len(design.monotonics))),
            tuple(rng.dirichlet(np.ones(term.steps), count) for term in design.monotonics),
            positive(len(design.smooths)),
            tuple(rng.normal(size=(count, smooth.matrix.shape[1])) for smooth in design.smooths),
        )

    scalars = {each.name: positive() for response in model.responses for each in response.scalars.values()}
    draws = Draws(
        tuple(predictor_draws(predictor.design) for predictor in model.predictors),
        tuple(map(block_draws, model.blocks)),
        tuple(
            ResponseDraws(
                {dpar: scalars[each.name] for dpar, each in response.scalars.items()},
                positive(len(response.thresholds)).cumsum(axis=1) if response.thresholds else None,
            )
            for response in model.responses
        ),
        sample_lkj(rng, count, len(model.responses), 2) if model.rescor else None,
        np.zeros(count),
    )
    return replace(draws, log_prior=log_prior(model, draws))
