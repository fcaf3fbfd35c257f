"""From draws, the probability that each row, or each level of a mixture by group, is of each component."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.evaluate import quietly, weigh
from brmspy.families.mixtures import LOT, Mixture, log_total, pick
from brmspy.model.declarations import BlockDraws
from brmspy.model.draws import Draws
from brmspy.model.memberships import LOG_MEMBERSHIPS, LOTS, OwnBlock, membership_groups, own_block
from brmspy.model.model import Model
from brmspy.model.predictors import Include, RowSelection, outcome, pointwise_log_likelihood
from brmspy.parameters.declarations import cholesky_factors

CHUNK_VALUES = 2**17
_IMPOSSIBLE = -1e300
"""A log density that can be multiplied by zero."""


def without_lots(draws: Draws) -> Draws:
    """The draws for a level whose component is unknown."""
    return Draws({key: value for key, value in draws.values.items() if key != LOTS}, draws.log_prior)


def log_shares(model: Model, draws: Draws, rows: RowSelection, include: Include = None) -> FloatArray:
    """Components x draws x rows, before a level's rows are seen."""
    _, family, observations, values = outcome(model, without_lots(draws), 0, rows, include)
    assert isinstance(family, Mixture)
    shape = (len(family.components), len(draws), len(observations.y))
    return np.broadcast_to(family.log_shares(values), shape)


@quietly
def log_densities(model: Model, draws: Draws, rows: RowSelection, include: Include = None) -> FloatArray:
    """Components x draws x rows, with the weights."""
    _, family, observations, values = outcome(model, without_lots(draws), 0, rows, include)
    assert isinstance(family, Mixture)
    return weigh(family.log_densities(observations, values), observations)


def level_memberships(model: Model, draws: Draws, include: Include = None) -> tuple[FloatArray, FloatArray]:
    """Logs, as components x draws x levels: of theta_k; and of that times the rows' f_k(y), over its sum."""
    groups, size = membership_groups(model), draws[LOG_MEMBERSHIPS].shape[2]
    assert groups is not None
    # A level that is held out has no rows, and its lot is uniform whatever its shares.
    present, first = np.unique(groups.index, return_index=True)
    prior = np.full((size, len(draws), len(groups.levels)), -np.log(size))
    prior[..., present] = log_shares(model, draws, first, include)
    joint, step = prior.copy(), max(1, CHUNK_VALUES // len(draws))
    for rows in (slice(start, start + step) for start in range(0, model.n_rows, step)):
        levels, index = np.unique(groups.index[rows], return_inverse=True)
        densities = np.fmax(log_densities(model, draws, rows, include), _IMPOSSIBLE)
        joint[..., levels] += densities @ np.eye(len(levels))[index]
    return prior, joint - log_total(joint)


def with_memberships(model: Model, draws: Draws, rng: Generator) -> Draws:
    """Draws each level's component, given all its rows."""
    if (groups := membership_groups(model)) is None:
        return draws
    if model.sample_prior == "only":
        return draws.replacing({LOTS: rng.random(draws[LOTS].shape)})
    prior, joint = level_memberships(model, draws)
    present = np.isin(np.arange(joint.shape[2]), groups.index)
    sampled = joint + present * np.moveaxis(draws[LOG_MEMBERSHIPS], -1, 0)
    components = pick(sampled - log_total(sampled), rng.random(joint.shape[1:]))
    if own := own_block(model):
        draws = _with_idle_effects(draws, own, components, rng)
        joint = level_memberships(model, draws)[1]
    lots = lots_for(prior, components, rng.random(joint.shape[1:]))
    return draws.replacing({LOTS: lots, LOG_MEMBERSHIPS: np.moveaxis(joint, 0, -1)})


def _with_idle_effects(draws: Draws, own: OwnBlock, components: IntArray, rng: Generator) -> Draws:
    """A level's effects in the components that it is not in follow their prior."""
    values = draws.blocks[own.position]
    factor = values.sds[:, :, None] * cholesky_factors(values.correlation, np.arange(len(own.components)))
    fresh = rng.standard_normal(values.effects.shape) @ factor.mT
    effects = np.where(components[..., None] == own.components, values.effects, fresh)
    return draws.replacing({BlockDraws.keys(own.position).effects: effects})


def with_new_lots(model: Model, draws: Draws, seed: Sequence[int]) -> Draws:
    """A new level's lots follow from its label, as its effects do."""
    groups = membership_groups(model)
    labels = groups.levels[draws[LOTS].shape[1] :] if groups else ()
    new = (
        np.random.default_rng([*seed, *label.encode(errors="replace")]).random(len(draws)) for label in labels
    )
    return draws.replacing({LOTS: np.column_stack([draws[LOTS], *new])})


def lots_for(prior: FloatArray, components: IntArray, fractions: FloatArray | float) -> FloatArray:
    """Lots that pick these components under these log shares, each some way through its stretch."""
    shares = np.exp(prior)
    return np.take_along_axis(shares.cumsum(axis=0) - fractions * shares, components[None], axis=0)[0]


def given_other_rows(
    model: Model, draws: Draws, rows: RowSelection, response: int | None = None
) -> FloatArray:
    """Draws x fitted rows: each one's log-likelihood given the parameters and all the other rows.

    Its reciprocal is the importance ratio for leaving that row out. In a mixture by group,
    1 / p(y_i | rest) = sum_k P(k | all rows) / f_k(y_i).
    """
    if membership_groups(model) is None:
        return pointwise_log_likelihood(model, draws, rows, response)
    return -log_total(_without_each(model, draws, rows))


def with_left_out_lots(model: Model, draws: Draws, rows: RowSelection, rng: Generator) -> Draws:
    """For predicting just these fitted rows: each one's component, drawn given its level's other rows."""
    if membership_groups(model) is None:
        return draws
    logs = _without_each(model, draws, rows)
    components = pick(logs - log_total(logs), rng.random(logs.shape[1:]))
    return draws.replacing({LOT: lots_for(log_shares(model, draws, rows), components, 0.5)})


@quietly
def _without_each(model: Model, draws: Draws, rows: RowSelection) -> FloatArray:
    """log(P(k | all rows) / f_k(y_i)), as components x draws x rows."""
    groups = membership_groups(model)
    assert groups is not None
    memberships = np.moveaxis(draws[LOG_MEMBERSHIPS][:, groups.index[rows]], -1, 0)
    return memberships - np.fmax(log_densities(model, draws, rows), _IMPOSSIBLE)
