"""Simulated designs, and the search's first half, which needs no sampler."""

import numpy as np
import pandas as pd

from brmspy.model import build_model, specify
from brmspy.pruning.elimination import SearchPath, remove_unidentified
from brmspy.pruning.protection import read_keep
from brmspy.pruning.result import RULES
from brmspy.pruning.screen import likelihood_screen
from brmspy.pruning.search import run_screen


def crossed(seed=0, subjects=24, items=12, repeats=1):
    """`a`, `b` and `f` vary within both factors; `age` and `group` only between subjects. `y` is noise."""
    rng = np.random.default_rng(seed)
    subj, item, _ = np.indices((subjects, items, repeats)).reshape(3, -1)
    size = len(subj)
    return pd.DataFrame(
        {
            "subj": subj,
            "item": item,
            "a": rng.choice([-0.5, 0.5], size),
            "b": rng.choice([-0.5, 0.5], size),
            "x": rng.normal(size=size),
            "f": rng.choice(["p", "q", "r"], size),
            "age": rng.uniform(20, 60, subjects)[subj],
            "group": np.array(["young", "old"])[subj % 2],
            "y": rng.normal(size=size),
        }
    )


def effects(data, group, columns, sds, correlation=0.0, seed=0):
    """What a factor adds to each row. The effects have exactly these SDs and this correlation."""
    rng = np.random.default_rng([seed, len(group), ord(group[0])])
    levels, width = data[group].nunique(), len(sds)
    noise = rng.normal(size=(levels, width))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * (levels - 1) ** 0.5
    root = np.linalg.cholesky(np.full((width, width), correlation) + (1 - correlation) * np.eye(width))
    matrix = np.column_stack([np.ones(len(data)) if name == "1" else data[name] for name in columns])
    return (matrix * (white @ root.T * sds)[data[group]]).sum(axis=1)


def model_of(formula, data, **options):
    return build_model(specify(formula, **options), data, check=False)


def screened(formula, data, rule="cautious", keep=None, **options):
    trail = SearchPath(model_of(formula, data, **options), read_keep(keep))
    remove_unidentified(trail)
    run_screen(trail, likelihood_screen(trail.model, trail.structure), RULES[rule])
    return trail


def group_parameters(model):
    """The names of the SDs, and the correlated pairs."""
    sds = {sd.name for block in model.blocks for sd in block.sds}
    pairs = {
        frozenset((block.sds[i].name, block.sds[j].name))
        for block in model.blocks
        for each in block.correlations
        for i in each.members
        for j in each.members
        if i < j
    }
    return sds, pairs


def survivors(trail):
    return group_parameters(trail.writer.build(trail.structure))
