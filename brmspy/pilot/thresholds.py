"""Thresholds as the pilot holds them: an intercept that lowers them all, and scalars for their distances.

The intercept is then like any other, and the thresholds need no case of their own. The scalars are each
further group's place beside the first, and the gaps within groups; an order is a gap's being positive.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import Model, Response
from brmspy.model.thresholds import Thresholds
from brmspy.parameters.declarations import Arrays
from brmspy.priors import Density
from brmspy.priors.scope import Parameter

_POSITIVE = Density("flat", (), 0.0, np.inf)
_MODERATE = Density("student_t", (3.0, 0.0, 2.5), 0.0, np.inf)
_DIFFERENCE = Density("student_t", (3.0, 0.0, 5.0))
"""Roughly the prior of the difference between two thresholds that have the default one."""


class Contrast(NamedTuple):
    weights: FloatArray
    """On the thresholds' parameters."""
    prior: Density
    """A stand-in for what their priors imply."""


@dataclass(frozen=True, eq=False)
class ThresholdMap:
    thresholds: Thresholds
    contrasts: FloatArray
    """Any intercept, then the scalars, x the thresholds' parameters."""
    places: IntArray
    """Of the scalars, counted from the population's first."""

    @property
    def has_intercept(self) -> bool:
        return len(self.contrasts) > len(self.places)

    def weights(self, n_scalars: int) -> dict[str, FloatArray]:
        """By key, its parameters x all the population's scalars. The intercept is then taken off."""
        matrix = np.zeros((len(self.contrasts), n_scalars))
        matrix[:, self.places] = np.linalg.inv(self.contrasts)[:, int(self.has_intercept) :]
        keys = self.thresholds.keys
        return dict(zip(keys, np.split(matrix, len(keys)), strict=True))

    @property
    def groups(self) -> IntArray:
        """The group whose thresholds each scalar moves."""
        own = self.thresholds
        of_parameter = np.tile(np.repeat(np.arange(len(own.counts)), own.n_parameters), len(own.keys))
        return of_parameter[np.abs(np.linalg.inv(self.contrasts)).argmax(axis=0)[int(self.has_intercept) :]]

    @property
    def log_determinant(self) -> float:
        return -float(np.linalg.slogdet(self.contrasts)[1])

    def coordinates(self, values: Arrays) -> tuple[FloatArray, FloatArray]:
        """Any intercept, and the scalars."""
        found = self.contrasts @ np.concatenate([values[key] for key in self.thresholds.keys])
        return found[: int(self.has_intercept)], found[int(self.has_intercept) :]


def threshold_contrasts(own: Thresholds, response: Response) -> tuple[FloatArray, list[Density]]:
    """`ThresholdMap.contrasts`, and the priors of the scalars."""
    anchors = list(map(_anchors, own.distribution.frequencies(own.observations)))
    centres = np.asarray(block_diag(*(each / each.sum() for each in anchors)))
    if own.is_equidistant:
        centres = centres @ own.spacing
        steps = np.eye(2 * len(anchors))[len(anchors) :]
        gaps = [Contrast(row, each.prior) for row, each in zip(steps, response.deltas, strict=True)]
    else:
        steps = block_diag(*(np.diff(np.eye(count), axis=0) for count in own.counts))
        is_inner = np.concatenate([each[:-1] & each[1:] for each in anchors])
        # The data set no limit to a gap beyond the anchors, so a prior must stand in.
        priors = [_POSITIVE if inner else _MODERATE for inner in is_inner]
        gaps = list(
            map(Contrast, steps, priors if own.distribution.is_ordered else [_DIFFERENCE] * len(steps))
        )
    if own.sums_to_zero:  # Only the priors place a group's mean.
        means = block_diag(*(np.full(count, 1 / count) for count in own.counts))
        groups = np.split(np.array(response.thresholds), np.cumsum(own.counts)[:-1])
        scalars = [*map(Contrast, -means, map(intercept_prior, map(list, groups))), *gaps]
        return np.array([each.weights for each in scalars]), [each.prior for each in scalars]
    scalars = [*(Contrast(row - centres[0], _DIFFERENCE) for row in centres[1:]), *gaps]
    return np.array([-centres[0], *(s.weights for s in scalars)]), [s.prior for s in scalars]


def _anchors(frequencies: FloatArray) -> np.ndarray:
    """Which thresholds have rows on both sides; all, if none has. Their mean is the group's place."""
    is_used = frequencies > 0
    is_anchor = (np.cumsum(is_used) > 0)[:-1] & (np.cumsum(is_used[::-1])[::-1] > 0)[1:]
    return is_anchor if is_anchor.any() else ~is_anchor


def first_group(model: Model, position: int) -> Sequence[Parameter]:
    """The thresholds whose place the intercept is."""
    own = Thresholds.of(model, position)
    return model.responses[position].thresholds[: own.n_parameters[0]] if own else ()


def intercept_prior(thresholds: Sequence[Parameter]) -> Density:
    """Roughly what the thresholds' priors say of an intercept, which lowers them all."""
    means, precisions = np.transpose([p.prior.normal_approximation() for p in thresholds])
    if not precisions.any():
        return Density("flat")
    centre, scale = -float(np.average(means, weights=precisions)), precisions.sum() ** -0.5
    if all(p.prior.name in ("student_t", "cauchy", "flat") for p in thresholds):
        return Density("student_t", (3.0, centre, scale))
    return Density("normal", (centre, scale))


def shared_inputs(maps: Iterable[ThresholdMap], n_scalars: int, model: Model) -> tuple[FloatArray, IntArray]:
    """Directions that move one scalar of every group at once; and rows x directions, each row's own scalar.

    A row depends on its own group's thresholds alone, so a few such directions give all its derivatives.
    """
    sets, alone = [], set(range(n_scalars))
    for each, response in zip(maps, (r for r in model.responses if r.thresholds), strict=True):
        if (of_row := response.observations.threshold_group) is None:
            continue
        by_group = [each.places[each.groups == group] for group in range(len(each.thresholds.counts))]
        for k in range(max(map(len, by_group))):
            members = [own[k] for own in by_group if k < len(own)]
            # A row whose group has no such scalar has no derivative there, so any member will do.
            sets.append(
                (members, np.array([own[k] if k < len(own) else members[0] for own in by_group])[of_row])
            )
        alone -= set(each.places)
    sets += [([place], np.full(model.n_rows, place)) for place in sorted(alone)]
    directions = np.array([np.isin(np.arange(n_scalars), members) for members, _ in sets], dtype=float)
    return directions, np.column_stack([own for _, own in sets])
