"""Correlated residuals for responses of any families, by a Gaussian copula (Song 2000).

Each response keeps its own distribution F. What is jointly normal is the scores z = Phi^-1(F(y)). A row's
density is the product of the responses' own, times the ratio of the scores' joint density to their density
under independence. A discrete response has an interval of scores, and so a probability in place of a density.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.families import DISTRIBUTIONS, Family, log_likelihood
from brmspy.families.bivariate_normal import log_rectangle
from brmspy.families.catalogue.real import log_normal_mass
from brmspy.families.censoring import Interval
from brmspy.families.evaluate import bind_parameters, quietly, require_in_range, weigh
from brmspy.families.normal_scores import continuous_score, discrete_scores, value_at
from brmspy.model.residuals import CorrelatedResponses, Independent, Outcome
from brmspy.parameters.declarations import Arrays
from brmspy.priors.scope import Correlation

_LEAST_HALF_WIDTH = 1e-5
"""A narrower interval has lost its digits. Widening it changes the ratio only to second order."""


@dataclass(frozen=True)
class Copula(CorrelatedResponses):
    template = "likelihood/copula"

    @quietly
    def log_likelihood(self, outcomes: Sequence[Outcome], draws: Arrays) -> FloatArray:
        if len(outcomes) == 1:
            return Independent().log_likelihood(outcomes, draws)
        outcomes = sorted(outcomes, key=lambda each: each.family.is_discrete)
        own = sum(log_likelihood(f, replace(seen, weights=None), values) for _, f, seen, values in outcomes)
        joint = np.where(own == -np.inf, own, own + _log_ratio(outcomes, self._factor(outcomes, draws)))
        weighted = (each.observations for each in outcomes if each.observations.weights is not None)
        return weigh(joint, next(weighted, outcomes[0].observations))

    @quietly
    def simulate(self, outcomes: Sequence[Outcome], draws: Arrays, rng: Generator) -> FloatArray:
        if len(outcomes) == 1:
            return Independent().simulate(outcomes, draws, rng)
        factor, parameters = self._factor(outcomes, draws), [bind_parameters(*each[1:]) for each in outcomes]
        rows = (*factor.shape[:-2], len(outcomes[0].observations.y))
        shape = np.broadcast_shapes(rows, *(p.shape for p in parameters))
        values = rng.standard_normal((*shape, len(outcomes))) @ factor.mT
        for k, (each, p) in enumerate(zip(outcomes, parameters, strict=True)):
            require_in_range(each.family, each.values, p)
            values[..., k] = value_at(each.family.distribution, values[..., k], p, rng)
        return values

    def _factor(self, outcomes: Sequence[Outcome], draws: Arrays) -> FloatArray:
        positions = [each.position for each in outcomes]
        return np.asarray(np.linalg.cholesky(draws[self.key].take(positions, -1).take(positions, -2)), float)


def _log_ratio(outcomes: Sequence[Outcome], factor: FloatArray) -> FloatArray:
    """With the continuous responses first, the Cholesky factor gives the others' scores given theirs."""
    total, whitened, intervals = np.zeros(1), list[FloatArray](), list[Interval]()
    for i, (_, family, observations, values) in enumerate(outcomes):
        arguments = family.distribution, observations.y, bind_parameters(family, observations, values)
        mean = sum(factor[..., i, j, None] * each for j, each in enumerate(whitened))
        sd = np.linalg.norm(factor[..., i, len(whitened) :], axis=-1, keepdims=True)
        if family.is_discrete:
            start, end = discrete_scores(*arguments)
            padding = np.maximum(_LEAST_HALF_WIDTH - (end - start) / 2, 0)
            start, end = start - padding, end + padding
            intervals.append(Interval((start - mean) / sd, (end - mean) / sd))
            total = total - log_normal_mass(start, end)
        else:
            score = continuous_score(*arguments)
            whitened.append((score - mean) / sd)
            total = total + (score**2 - whitened[-1] ** 2) / 2 - np.log(sd)
    if len(intervals) == 2:
        return total + log_rectangle(*intervals[0], *intervals[1], factor[..., -1, -2, None] / sd)
    return total + log_normal_mass(*intervals[0]) if intervals else total


def needs_copula(families: Sequence[Family]) -> bool:
    """All gaussian responses are multivariate normal, and all student ones multivariate t."""
    return len({family.name for family in families}) > 1 or not families[0].allows_rescor


def check_margins(families: Sequence[Family], correlation: Correlation) -> None:
    if correlation.prior.name != "lkj":
        raise BrmspyError(
            "An inverse-Wishart prior on the residuals needs all responses gaussian, or all student. "
            "Use lkj() on class rescor instead."
        )
    for family in families:
        if reason := unfit_margin(family):
            raise BrmspyError(
                f"A {family.name} response cannot have residual correlations, because {reason}. Use "
                "rescor=False. Group effects can still be correlated across responses, as in (1 |p| g)."
            )
    if len(discrete := [family.name for family in families if family.is_discrete]) > 2:
        raise BrmspyError(
            f"Residual correlations allow at most two discrete responses, but there are {len(discrete)}: "
            f"{', '.join(discrete)}. Use rescor=False, or fit them two at a time."
        )


def unfit_margin(family: Family) -> str | None:
    """Why its values have no normal scores."""
    own = family.distribution
    if type(own) is not type(DISTRIBUTIONS.get(own.name)):
        return "mixtures and custom families are not supported there"
    if family.kind == "categorical" or own.is_circular or getattr(own, "has_hurdle", False):
        return "its values are not in one order from low to high"
    if family.kind == "real" and own.point_masses:
        return "it is partly discrete and partly continuous"
    if {"dec", "bhaz"} & set(own.terms):
        return "brmspy has no quantiles for that family"
    return None
