"""Families that add point masses to another."""

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.catalogue.counts import NegativeBinomial, Poisson
from brmspy.families.catalogue.positive import Lognormal
from brmspy.families.catalogue.proportions import Beta
from brmspy.families.censoring import log_mass_between
from brmspy.families.distribution import COUNTS, Distribution, Support, share
from brmspy.families.parameters import FamilyParameters, probability
from brmspy.families.special import patch


class _ExtraZeros(Distribution):
    """Zero with the probability that the last parameter gives; otherwise a draw from `base`."""

    base: Distribution

    @property
    def extra(self) -> str:
        return self.dpars[-1].name

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        from_base = p.log1m(self.extra) + self.base.log_density(y, p)
        return patch(from_base, y == 0, np.logaddexp, from_base, p.log(self.extra))

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        from_base = p.log1m(self.extra) + self.base.log_tail(x, p, upper)
        return from_base if upper else np.logaddexp(p.log(self.extra), from_base)

    def log_inner_mass(self, lower: FloatArray, upper: FloatArray, p: FamilyParameters) -> FloatArray:
        # Such an interval excludes zero, whose mass would swamp a small difference.
        return p.log1m(self.extra) + self.base.log_inner_mass(lower, upper, p)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return np.exp(p.log1m(self.extra)) * self.base.mean(p)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        # The extra zeros add mass, but nothing to the sum.
        base_mass = log_mass_between(self.base, lower, upper, p)
        base_mean = self.base.truncated_mean(lower, upper, base_mass, p)
        return np.where(
            base_mass == -np.inf, 0, np.exp(p.log1m(self.extra) + base_mass - log_mass) * base_mean
        )

    def variance(self, p: FamilyParameters) -> FloatArray:
        within = self.base.variance(p)
        assert within is not None
        return (1 - p[self.extra]) * (within + p[self.extra] * self.base.mean(p) ** 2)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return np.where(rng.random(shape) < p[self.extra], 0, self.base.sample(rng, p, shape))

    def start(self, observations: Observations) -> dict[str, float]:
        zeros = share(int(np.sum(observations.y == 0)), len(observations.y))
        return self.base.start(observations) | {self.extra: zeros / 2 if self.kind == "count" else zeros}


class ZeroInflatedPoisson(_ExtraZeros):
    name = "zero_inflated_poisson"
    base = Poisson()
    dpars = (*base.dpars, probability("zi"))
    kind = "count"
    support = COUNTS


class ZeroInflatedNegativeBinomial(_ExtraZeros):
    name = "zero_inflated_negbinomial"
    base = NegativeBinomial()
    dpars = (*base.dpars, probability("zi"))
    kind = "count"
    support = COUNTS


class HurdleLognormal(_ExtraZeros):
    name = "hurdle_lognormal"
    base = Lognormal()
    dpars = (*base.dpars, probability("hu"))
    support = Support("0 or more", 0, closed=True, advice="Fix them, or use a family such as skew_normal.")
    noise = "sigma"
    models_log = True


class ZeroOneInflatedBeta(Distribution):
    """Exactly 0 or 1 with probability zoi, and then 1 with probability coi; otherwise beta."""

    name = "zero_one_inflated_beta"
    base = Beta()
    dpars = (*base.dpars, probability("zoi"), probability("coi"))
    support = Support("from 0 to 1", 0, 1, closed=True, advice="Divide percentages by 100.")
    terms = ("weights",)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        at_end = p.log("zoi") + np.where(y == 1, p.log("coi"), p.log1m("coi"))
        return np.where((y == 0) | (y == 1), at_end, p.log1m("zoi") + self.base.log_density(y, p))

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["zoi"] * p["coi"] + (1 - p["zoi"]) * p["mu"]

    def variance(self, p: FamilyParameters) -> FloatArray:
        zoi, coi = p["zoi"], p["coi"]
        return zoi * coi * (1 - coi) + (1 - zoi) * (self.base.variance(p) + zoi * (coi - p["mu"]) ** 2)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return np.where(
            rng.random(shape) < p["zoi"], rng.random(shape) < p["coi"], self.base.sample(rng, p, shape)
        )

    def start(self, observations: Observations) -> dict[str, float]:
        zeros, ones = int(np.sum(observations.y == 0)), int(np.sum(observations.y == 1))
        ends = {"zoi": share(zeros + ones, len(observations.y)), "coi": share(ones, zeros + ones)}
        return self.base.start(observations) | ends
