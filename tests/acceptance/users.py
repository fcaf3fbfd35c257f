"""A small experiment, and a short fit of it, made as a user would."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

import brmspy as bp

SHORT = {"chains": 2, "cores": 1, "warmup": 150, "iter": 400, "seed": 1, "progress": False}
LONG = {"chains": 4, "warmup": 200, "iter": 1200}
"""For `quick`, where a test compares moments."""
STATISTICS = ["Estimate", "Est.Error", "Q2.5", "Q97.5"]


def experiment(groups=6, rows=6):
    rng = np.random.default_rng(11)
    group, size = np.repeat(np.arange(groups), rows), groups * rows
    level, x = np.arange(size) % 3, rng.normal(size=size)
    mean = 1 + x + level + rng.normal(size=groups)[group]
    return pd.DataFrame(
        {
            "y": mean + rng.normal(size=size) / 2,
            "y2": rng.normal(size=size) - mean,
            "x": x,
            "f": np.array(["a", "b", "c"])[level],
            "d": np.arange(size) % 2,
            "g": [f"g{i}" for i in group],
            "k": rng.poisson(np.exp(mean / 3)),
        }
    )


@contextmanager
def quietly():
    """Short chains are warned of."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bp.BrmspyWarning)
        yield


def quick(formula, data, **options):
    with quietly():
        return bp.brm(formula, data, **SHORT | options)


def warnings_of(formula, data, **options):
    """What the model is warned of before any sampling."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bp.stancode(formula, data, **options)
    return " ".join(str(each.message) for each in caught)
