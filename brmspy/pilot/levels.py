"""The pilot of a mixture by group whose levels also have effects of their own.

Only the effects in a level's own component meet its rows; the others follow their wide prior. A chain could
then change a level's component only by chance. So the idle effects get a pseudo-prior (Carlin and Chib,
1995), namely their posterior if the level were in that component. It integrates to one, which leaves the rest
of the posterior as it is, and in the program's coordinates it is the standard normal.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.memberships import OwnBlock
from brmspy.pilot.coordinates import BlockCoordinates
from brmspy.pilot.covariances import level_covariances
from brmspy.pilot.curvature import RowLikelihood
from brmspy.pilot.estimate import Estimate, GeneralEstimator, working_weights
from brmspy.pilot.rows import level_sums

MOST_STEPS, SMALL_GAIN, LONGEST_STEP = 10, 0.05, 2.0
"""Of Newton's method. The last is in units of a predictor's scale."""


class EveryComponent(NamedTuple):
    """Each level, as if it were in each component."""

    estimate: Estimate
    gains: FloatArray
    """Columns x levels. Over a component's columns, they sum to what a level's log density gains when its
    effects are integrated out, and not held at the pilot's."""


def in_every_component(
    pilot: GeneralEstimator, estimate: Estimate, likelihood: RowLikelihood, own: OwnBlock
) -> EveryComponent:
    """`likelihood` counts every row in every component. The integral is Laplace's."""
    block, point = pilot.model.blocks[own.position], pilot.point()
    point, inputs = replace(point, variance=0 * point.variance), np.arange(len(point.eta))
    owners, count, effects = np.array(block.predictors), len(block.levels), pilot.effects[own.position]
    covariance, of_predictor = pilot.covariances[own.position], np.equal.outer(inputs, owners)
    products = block.matrix[:, :, None] * block.matrix[:, None, :] * np.equal.outer(owners, owners)
    precision = np.linalg.inv(covariance)
    gains = -effects * (effects @ precision) / 2
    for _ in range(MOST_STEPS):
        score, information = likelihood.derivatives(point, inputs, pilot.scales, crossed=False)
        weighted = products * working_weights(information, score)[owners].T[:, :, None]
        curvature = level_sums(block.index, weighted.reshape(len(score), -1), count)
        conditional = level_covariances(curvature.reshape(count, *covariance.shape), covariance)
        slope = level_sums(block.index, block.matrix * score[:, owners], count) - effects @ precision
        step = np.einsum("jab,jb->ja", conditional, slope)
        moves = of_predictor @ (block.matrix * step[block.index]).T
        reach = np.zeros(count)
        np.maximum.at(reach, block.index, np.abs(moves / pilot.scales[inputs, None]).max(axis=0))
        length = 1 / np.maximum(reach / LONGEST_STEP, 1)[:, None]
        gain = slope * step * (length - length**2 / 2)
        effects, gains = effects + length * step, gains + gain
        point = replace(point, eta=point.eta + moves * length[block.index].T)
        if gain.sum(axis=1).max() < SMALL_GAIN:
            break
    pivots = (
        np.linalg.cholesky(conditional).diagonal(axis1=1, axis2=2) / np.linalg.cholesky(covariance).diagonal()
    )
    score, information = likelihood.derivatives(point, np.arange(likelihood.n_inputs), pilot.scales)
    every = [effects if at == own.position else each for at, each in enumerate(estimate.effects)]
    level_weights = tuple(np.ones(each.shape) for each in every)
    moved = replace(
        estimate, effects=tuple(every), score=score, information=information, level_weights=level_weights
    )
    return EveryComponent(moved, (gains + np.log(pivots)).T)


def with_pseudo_priors(
    usual: BlockCoordinates, everywhere: BlockCoordinates, own: OwnBlock
) -> BlockCoordinates:
    """Each level's coordinates in each component apart, with the SDs and correlations as they were."""
    is_within = np.equal.outer(own.components, own.components)
    information = np.broadcast_to(everywhere.information * is_within, (len(usual.score), *is_within.shape))
    return replace(everywhere, information=information, sd_maps=usual.sd_maps, pair_map=usual.pair_map)
