"""Effects for the levels that a model has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.model import BlockDraws, Draws, GroupBlock, Model, bound_terms
from brmspy.model.relatedness import relatedness
from brmspy.terms.smooth import Smooth

METHODS = ("gaussian", "uncertainty", "old_levels")


def covariance_factor(values: BlockDraws) -> FloatArray:
    """Draws x columns x columns: `diag(sd) L`."""
    try:
        root = np.linalg.cholesky(values.correlation)
    except np.linalg.LinAlgError:
        # A draw's correlation can round to exactly 1.
        root = np.linalg.cholesky(values.correlation + 1e-10 * np.eye(values.sds.shape[1]))
    return values.sds[:, :, None] * root


def new_level_factor(block: GroupBlock, values: BlockDraws) -> FloatArray:
    """The same for a level that is related to no other."""
    return np.sqrt(block.level_variance) * covariance_factor(values)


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
    lenders = block.strata.parts(block.coefs) if block.strata else [(np.arange(known), np.arange(width))]
    for position in np.flatnonzero(used >= known):
        rng = _generator(seed, block.levels[used[position]])
        if method == "gaussian":
            effects[:, position] = np.einsum("sij,sj->si", factor, standard_effects(block, values, rng))
            continue
        for pool, columns in lenders:
            borrowed = pool[rng.integers(len(pool), size=size if method == "uncertainty" else 1)]
            effects[:, position, columns] = values.effects[np.arange(size), borrowed][:, columns]
    levels = tuple(block.levels[level] for level in used)
    return replace(block, levels=levels, index=index.reshape(block.index.shape)), effects


def with_new_curves(model: Model, draws: Draws, method: str, seed: Sequence[int]) -> Draws:
    """With coefficients for the unseen levels of smooths such as `bs = "fs"`."""
    size = len(draws)
    for number, each in enumerate(bound_terms(model)):
        if not (isinstance(term := each.term, Smooth) and term.levels):
            continue
        own, width = each.by_role(draws.values), term.matrix.shape[1]
        known, added = own["s"].reshape(size, -1, width), []
        for label in term.levels[known.shape[1] :]:
            if method == "gaussian":
                added.append(
                    own["sds"][:, None] * _generator([*seed, number], label).normal(size=(size, width))
                )
            else:  # Every penalty borrows from the same level.
                rng = _generator(seed, label)
                borrowed = rng.integers(known.shape[1], size=size if method == "uncertainty" else 1)
                added.append(known[np.arange(size), borrowed])
        if added:
            draws = draws.replacing(each.by_key({"s": np.hstack([own["s"], *added])}))
    return draws


def _generator(seed: Sequence[int], label: str) -> Generator:
    return np.random.default_rng([*seed, *label.encode(errors="replace")])


def effects_for_new_rows(
    block: GroupBlock, values: BlockDraws, method: str, seed: Sequence[int]
) -> FloatArray:
    """The effects, with what cannot wait until a few of the rows need it."""
    if block.strata:  # A fitted level keeps its own effects, whatever stratum a row puts it in.
        return block.own_effects(values.effects)
    known = values.effects.shape[1]
    if block.covariance is None or len(block.levels) == known:
        return values.effects
    every = replace(block, index=np.arange(len(block.levels)))
    effects = with_new_levels(every, values, new_level_factor(block, values), method, seed)[1]
    places = {label: k for k, label in enumerate(block.levels) if k >= known}
    rows = np.flatnonzero([label in places for label in block.covariance.labels])
    if labels := [block.covariance.labels[row] for row in rows]:
        weights, root = relatedness(block.covariance, block.levels[:known]).given_fitted(
            block.covariance, rows
        )
        normal = np.stack(
            [standard_effects(block, values, _generator(seed, each)) for each in labels], axis=1
        )
        drawn = np.tensordot(weights, values.effects, (1, 1))
        drawn += np.tensordot(root, normal @ covariance_factor(values).mT, (1, 1))
        effects[:, [places[label] for label in labels]] = drawn.swapaxes(0, 1)
    return effects
