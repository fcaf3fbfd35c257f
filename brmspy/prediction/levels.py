"""Effects for group levels that the model has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.model import BlockDraws, GroupBlock

METHODS = ("gaussian", "uncertainty", "old_levels")


def covariance_factor(values: BlockDraws) -> FloatArray:
    """Draws x columns x columns: `diag(sd) L`."""
    try:
        root = np.linalg.cholesky(values.correlation)
    except np.linalg.LinAlgError:
        # A draw's correlation can round to exactly 1.
        root = np.linalg.cholesky(values.correlation + 1e-10 * np.eye(values.sds.shape[1]))
    return values.sds[:, :, None] * root


def standard_effects(block: GroupBlock, values: BlockDraws, rng: Generator) -> FloatArray:
    """Draws x columns: one level's effects before they are scaled and correlated."""
    normal = rng.standard_normal(values.sds.shape)
    if values.shape is None:
        return normal
    shape = values.shape[:, None]
    if block.dist == "student":
        return normal * np.sqrt(shape / rng.chisquare(shape))
    return standard_lognormal(normal, shape)


def standard_lognormal(normal: FloatArray, sdlog: FloatArray) -> FloatArray:
    """With mean 0 and variance 1."""
    return np.expm1(sdlog * normal - sdlog**2 / 2) / np.sqrt(np.expm1(sdlog**2))


def with_new_levels(
    block: GroupBlock, values: BlockDraws, factor: FloatArray, method: str, seed: Sequence[int]
) -> tuple[GroupBlock, FloatArray]:
    """The block over only the levels that its rows have, each with effects.

    A new level's random numbers follow from its label, so it has the same effects in every chunk of rows.
    """
    used, index = np.unique(block.index, return_inverse=True)
    size, known, width = values.effects.shape
    effects = np.empty((size, len(used), width), order="F")
    effects[:, used < known] = values.effects[:, used[used < known]]
    for position in np.flatnonzero(used >= known):
        rng = np.random.default_rng([*seed, *block.levels[used[position]].encode(errors="replace")])
        if method == "gaussian":
            effects[:, position] = np.einsum("sij,sj->si", factor, standard_effects(block, values, rng))
        else:
            borrowed = rng.integers(known, size=size if method == "uncertainty" else 1)
            effects[:, position] = values.effects[np.arange(size), borrowed]
    levels = tuple(block.levels[level] for level in used)
    return replace(block, levels=levels, index=index), effects
