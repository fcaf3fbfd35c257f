"""Positive parameters that the data may allow to be zero, such as `ndt`, which (24) moves on their own scale.

There the likelihood is nearly normal. In their logs its ridges bend, and have long tails.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.model import GroupBlock, Model
from brmspy.model.names import predictor_tag
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.population import Population
from brmspy.priors import Density
from brmspy.priors.density import is_bounded


@dataclass(frozen=True, eq=False)
class Vanishing:
    place: int
    """In the population: of a scalar, or of a predictor's intercept."""
    centre: float
    slopes: BoolArray | None = None
    """Over the population, the predictor's other coefficients that stretch with the intercept."""
    sds: tuple[BoolArray, ...] = ()
    """Likewise, over each block's columns."""
    effect: FloatArray | None = None
    """The population's regression on it, given the earlier such parameters."""


def vanishing_parameters(model: Model, population: Population, values: FloatArray) -> tuple[Vanishing, ...]:
    if model.sample_prior == "only":
        return ()
    found, priors = dict[int, Vanishing](), population.priors
    for position, response in enumerate(model.responses):
        for dpar in response.family.distribution.may_vanish:
            if dpar in response.scalars:
                place = population.n_linear + population.scalars[position, dpar]
                if _is_positive(priors[place]):
                    found[place] = Vanishing(place, values[place])
            elif dpar in response.predictors and response.family.link(dpar).name == "log":
                at = response.predictors[dpar]
                own = population.of_key[f"b_{predictor_tag(model, at)}"]
                free = [k for k in own if not (is_bounded(priors[k]) or priors[k].is_shrunk)]
                if (place := population.intercepts.get(at, -1)) in free:
                    slopes = np.isin(np.arange(population.size), np.setdiff1d(free, place))
                    sds = tuple(_free_sds(block) & np.equal(block.predictors, at) for block in model.blocks)
                    found[place] = Vanishing(place, values[place], slopes, sds)
    return tuple(found.values())


def with_stretch(
    found: Sequence[Vanishing],
    population: Population,
    estimate: Estimate,
    effects: Sequence[FloatArray],
    values: FloatArray,
) -> Estimate:
    """As `x` rises, what stretches with it shrinks. So it moves a row's predictor by 1 less all that."""
    fixed = list(estimate.design.fixed)
    for each in found:
        if each.slopes is None:
            continue
        at, span = next(
            (k, s) for k, s in enumerate(population.of_predictor) if s.start <= each.place < s.stop
        )
        stretched = fixed[at] @ (values * each.slopes)[span]
        for rows, own, mask in zip(estimate.design.effects, effects, each.sds, strict=True):
            stretched += np.einsum("nk,nk->n", rows.matrix, own[rows.index] * mask) if mask.any() else 0
        fixed[at] = fixed[at].copy()
        fixed[at][:, each.place - span.start] -= stretched
    return replace(estimate, design=replace(estimate.design, fixed=tuple(fixed)))


def with_own_coordinates(
    found: tuple[Vanishing, ...], root: FloatArray, free: IntArray
) -> tuple[tuple[Vanishing, ...], FloatArray]:
    """With `R` reflected so that each has a coordinate of its own, which alone holds its long tail."""
    taken, led = np.zeros(len(free), dtype=bool), []
    for each in found:
        row, own = root[each.place] * ~taken, free == each.place
        mirror = row + np.copysign(np.linalg.norm(row), row @ own) * own
        root = root - np.outer(root @ mirror, 2 * mirror / (mirror @ mirror))
        effect = root @ own / (root[each.place] @ own)
        effect[free[taken]] = 0
        led.append(replace(each, effect=effect))
        taken |= own
    return tuple(led), root


def _is_positive(prior: Density) -> bool:
    return (prior.lower, prior.upper) == (0, np.inf)


def _free_sds(block: GroupBlock) -> BoolArray:
    return np.array([block.is_simple and not block.sd_runs and _is_positive(sd.prior) for sd in block.sds])
