"""The modes of a likelihood that can either fit some rows or write them off as noise."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, over_members
from brmspy.model import bound_terms
from brmspy.parameters.declarations import Scalars
from brmspy.pilot.conflicts import constant, lifted_priors
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.problem import Detour, Place, Problem
from brmspy.priors import Density
from brmspy.priors.density import inside
from brmspy.priors.scope import MAD_TO_SD

OUTLYING, STRAY = 3.5, 10.0
"""Robust SDs from a column's median. Heavy tails can write off the first; any free dispersion the second."""
MOST_SINGLED_OUT = 3
OUTVOTED = 0.6
"""Outliers for each fitted row with the same predictors."""
FREE = 1e4
"""A level with this many times the others' SD is all but unshrunk."""


def outlier_detours(problem: Problem, usual: Estimate) -> Iterator[Detour]:
    """Refits without the rows of high leverage, and with the values that a family says may start a mode."""
    model = problem.model
    if scales := _freed_levels(problem, usual):
        yield Detour(lifted_priors(problem), level_scales=scales)
    families = [response.family for response in model.responses]
    is_robust = any(f.distribution.has_heavy_tails or f.links[0] == "cauchit" for f in families)
    has_dispersion = any(len(family.dpars) > 1 and family.kind != "ordinal" for family in families)
    if problem.normal is not None or not (is_robust or has_dispersion):
        return
    rivals = list(_family_rivals(problem))
    left_out = list(_leverage_sets(problem, usual, OUTLYING if is_robust else STRAY))
    if is_robust:
        left_out += _outvoted_sets(usual, [each.predictors.get("mu", 0) for each in model.responses])
    if not (rivals or left_out):
        return
    lifted = lifted_priors(problem)
    yield from (Detour(lifted | held) for held in rivals)
    # With light tails, the rows that remain could still drag the fit to where it was.
    lifted |= rivals[0] if is_robust and rivals else {}
    yield from (Detour(lifted, rows) for rows in {rows.tobytes(): rows for rows in left_out}.values())


def _family_rivals(problem: Problem) -> Iterator[dict[Place, Density]]:
    population = problem.population
    for position, response in enumerate(problem.model.responses):
        for dpar, value in response.family.distribution.rival_values:
            if dpar in response.scalars:
                place = population.n_linear + population.scalars[position, dpar]
            elif response.predictors[dpar] in population.intercepts:
                place = population.intercepts[response.predictors[dpar]]
                value = float(response.family.link(dpar).apply(value))
            else:
                continue
            if np.isfinite(value) and not (prior := problem.priors[place]).is_constant:
                yield {place: constant(inside(value, prior, 0.1 * abs(value)))}


def _leverage_sets(problem: Problem, usual: Estimate, limit: float) -> Iterator[BoolArray]:
    """All outlying rows; those of one column; and all but one, since a fit may pass through that one."""
    model = problem.counted
    terms = (each.columns({}) for each in bound_terms(model) if isinstance(each.linear, Scalars))
    fixed = np.hstack([*(each.design.matrix for each in model.predictors), *terms])
    columns = [*fixed.T, *(column for rows in usual.design.effects for column in over_members(rows).T)]
    distances = np.array([*map(_robust_distances, columns), np.zeros(usual.design.size)])
    furthest = distances.max(axis=0)
    if (outlying := furthest > limit).any():
        yield outlying
        worst_columns = distances[np.argsort(-distances.max(axis=1))[:MOST_SINGLED_OUT]]
        yield from (column > STRAY for column in worst_columns if column.max() > STRAY)
        strays = np.argsort(-furthest)[: min(MOST_SINGLED_OUT, np.count_nonzero(furthest > STRAY))]
        yield from (outlying & (np.arange(len(furthest)) != row) for row in strays if outlying.sum() > 1)
    if limit < STRAY and fixed.size:
        # A row may be odd only in a combination of columns, and a cluster of rows masks itself.
        leverage = np.square(np.linalg.qr(fixed)[0]).sum(axis=1)
        if (high := leverage > 1.001 * np.quantile(leverage, 0.65)).any():
            yield high


def _robust_distances(column: FloatArray) -> FloatArray:
    """Ties at the median are no evidence of spread, or the ones of a dummy would all be outlying."""
    distances = np.abs(column - np.median(column))
    return distances / (MAD_TO_SD * np.median(distances[distances > 0])) if distances.any() else distances


def _outvoted_sets(usual: Estimate, means: list[int]) -> Iterator[BoolArray]:
    """The fitted rows that are nearly outnumbered by outliers like them, as in a cell with two clusters."""
    for mean in means:
        columns, is_far = usual.design.fixed[mean], usual.information[:, mean, mean] <= 0
        inverse = np.linalg.pinv(columns[~is_far])
        # A fit that stops midway between two clusters has no fitted row like theirs.
        is_adrift = ~np.isclose(
            columns, columns @ (inverse @ columns[~is_far]), atol=1e-6 * abs(columns).max(axis=0)
        ).all(axis=1)
        for side in (usual.score[:, mean] > 0, usual.score[:, mean] < 0):
            if (is_adrift & side).any():
                yield is_adrift & side
            is_outvoted = np.zeros(len(columns), dtype=bool)
            is_outvoted[~is_far] = columns[is_far & side].sum(axis=0) @ inverse > OUTVOTED
            if is_outvoted.any():
                yield is_outvoted | (is_far & ~side)


def _freed_levels(problem: Problem, usual: Estimate) -> dict[int, FloatArray]:
    """By block of Student-t effects, a wide scale for levels with outlying effects or stray predictors."""
    scales: dict[int, FloatArray] = {}
    for i, block in enumerate(problem.model.blocks):
        if block.dist == "student" and block.is_simple:
            columns = (
                column
                for p in set(block.predictors)
                for column in problem.model.predictors[p].design.matrix.T
            )
            is_stray = (
                reduce(np.maximum, map(_robust_distances, columns), np.zeros(len(block.index))) > OUTLYING
            )
            is_freed = np.bincount(block.index, is_stray - 0.5, len(block.levels)) > 0
            is_freed |= np.any(
                [_robust_distances(column) > STRAY / 2 for column in usual.effects[i].T], axis=0
            )
            scales |= {i: np.where(is_freed, FREE, 1.0)} if is_freed.any() else {}
    return scales
