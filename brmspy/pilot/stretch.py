"""How the population's scale follows the SDs of a last block that has few levels and is not swept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.model import Model
from brmspy.pilot.elimination import Conditional
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.spreads import level_covariances
from brmspy.pilot.sweeps import MANY_LEVELS, Sweep

LEAST_BASE = 0.001
"""Keeps the scale from vanishing with the SDs."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """Each population coordinate has the variance `base + weights @ sds**2`, which is one at the pilot."""

    base: FloatArray
    weights: FloatArray


def find_stretch(
    model: Model,
    conditionals: Sequence[Conditional],
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    root: FloatArray,
) -> Stretch | None:
    if not sweeps or sweeps[-1].counts.any() or len(model.blocks[-1].levels) >= MANY_LEVELS:
        return None
    last, covariance = conditionals[-1], estimate.covariances[-1]
    responses = level_covariances(last.information, covariance) @ last.coupling @ root
    # The slope of each coordinate's variance in each of the block's variances.
    slopes = np.square(np.linalg.solve(covariance, responses)).sum(axis=0).T
    weights = slopes / np.maximum(slopes @ covariance.diagonal() / (1 - LEAST_BASE), 1)[:, None]
    return Stretch(1 - weights @ covariance.diagonal(), weights)
