"""Families that add point masses to another: zero-inflated ones, hurdles, and betas with exact ends."""

import numpy as np
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.catalogue.counts import Events, NegativeBinomial, Poisson
from brmspy.families.catalogue.positive import Gamma, Lognormal
from brmspy.families.catalogue.proportions import UNIT_INTERVAL, Bernoulli, Beta, BetaBinomial, Binomial
from brmspy.families.catalogue.real import AsymmetricLaplace
from brmspy.families.censoring import log_mass_between
from brmspy.families.distribution import COUNTS, POSITIVE, Distribution, Stage, Support, share
from brmspy.families.links import LINKS
from brmspy.families.parameters import Dpar, FamilyParameters, precision, probability
from brmspy.families.special import log1m_exp, log1p_exp, patch

_WITH_ZERO = {
    POSITIVE: Support("0 or more", 0, closed=True, advice="Fix them, or use a family such as skew_normal."),
    Beta.support: Support(
        "0 or more, and below 1",
        0,
        float(np.nextafter(1, 0)),
        closed=True,
        advice="Divide percentages by 100, and use zero_one_inflated_beta if there are exact 1s.",
    ),
}


class _ZeroTruncated(Distribution):
    """The counts beyond a hurdle."""

    kind = "count"
    support = COUNTS

    def __init__(self, counts: Events) -> None:
        self.counts, self.dpars, self.name = counts, counts.dpars, f"zero_truncated_{counts.name}"

    @property
    def template(self) -> str:
        return "families/zero_truncated"

    def _log_kept(self, p: FamilyParameters) -> FloatArray:
        return log1m_exp(self.counts.log_zero(p))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return np.where(y == 0, -np.inf, self.counts.log_density(y, p) - self._log_kept(p))

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        if upper:
            return self.counts.log_tail(x, p, upper) - self._log_kept(p)
        return self.log_inner_mass(np.zeros(1), x, p)

    def log_inner_mass(self, lower: FloatArray, upper: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.counts.log_inner_mass(lower, upper, p) - self._log_kept(p)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] / -np.expm1(self.counts.log_zero(p))

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return self.counts.truncated_mean(np.maximum(lower, 0), upper, log_mass + self._log_kept(p), p)

    def variance(self, p: FamilyParameters) -> FloatArray:
        mean = self.mean(p)
        return mean * (np.asarray(self.counts.variance(p)) / p["mu"] + p["mu"] - mean)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return self.counts.sample_positive(rng, p, shape)

    def start(self, observations: Observations) -> dict[str, float]:
        positive = observations.y[observations.y > 0]
        return self.counts.start(Observations(positive if positive.size else np.ones(1)))


def _choice(dpar: str, is_yes: BoolArray, rows: BoolArray) -> Stage:
    return Stage(Bernoulli(), (dpar,), is_yes.astype(float), rows)


class _ExtraZeros(Distribution):
    """Zero with the probability `extra`; otherwise a draw from `base`. A hurdle's base has no zeros."""

    base: Distribution
    extra: str
    mu_is_mean = False

    def __init__(self) -> None:
        base = self.base
        self.dpars = (*base.dpars, probability(self.extra))
        self.kind, self.noise, self.models_log = base.kind, base.noise, base.models_log
        self.terms = tuple(term for term in base.terms if term != "rate")
        self.support = _WITH_ZERO.get(base.support, base.support)
        self.point_masses = (0.0,)

    @property
    def template(self) -> str:
        return "families/extra_zeros"

    def smoothed(self) -> Distribution:
        smooth = type(self)()
        smooth.base = self.base.smoothed()
        return smooth

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        from_base = p.log1m(self.extra) + self.base.log_density(y, p)
        if self.kind == "real":
            return np.where(y == 0, p.log(self.extra), from_base)
        return patch(from_base, y == 0, np.logaddexp, from_base, p.log(self.extra))

    def stages(self, y: FloatArray) -> tuple[Stage, ...]:
        if self.kind == "count" and self.extra == "zi":  # A zero may come from either.
            return ()
        beyond = Stage(self.base, tuple(dpar.name for dpar in self.base.dpars), y, y != 0)
        return beyond, _choice(self.extra, y == 0, np.ones(len(y), dtype=bool))

    def _with_zero(self, base_mass: FloatArray, holds_zero: BoolArray, p: FamilyParameters) -> FloatArray:
        from_base = p.log1m(self.extra) + base_mass
        return patch(from_base, holds_zero, np.logaddexp, from_base, p.log(self.extra))

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return self._with_zero(self.base.log_tail(x, p, upper), (x < 0) == upper, p)

    def log_inner_mass(self, lower: FloatArray, upper: FloatArray, p: FamilyParameters) -> FloatArray:
        # As a difference of tails, the mass at zero would swamp a small interval.
        return self._with_zero(self.base.log_inner_mass(lower, upper, p), (lower < 0) & (upper >= 0), p)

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
        is_zero = observations.y == 0
        zeros = share(int(is_zero.sum()), len(is_zero))
        if self.kind == "count" and self.extra == "zi":
            zeros /= 2
        return self.base.start(observations) | {self.extra: zeros}


class ZeroInflatedPoisson(_ExtraZeros):
    name, base, extra = "zero_inflated_poisson", Poisson(), "zi"


class ZeroInflatedNegativeBinomial(_ExtraZeros):
    name, base, extra = "zero_inflated_negbinomial", NegativeBinomial(), "zi"


class ZeroInflatedBinomial(_ExtraZeros):
    name, base, extra = "zero_inflated_binomial", Binomial(), "zi"


class ZeroInflatedBetaBinomial(_ExtraZeros):
    name, base, extra = "zero_inflated_beta_binomial", BetaBinomial(), "zi"


class ZeroInflatedBeta(_ExtraZeros):
    name, base, extra = "zero_inflated_beta", Beta(), "zi"


class ZeroInflatedAsymmetricLaplace(_ExtraZeros):
    name, base, extra = "zero_inflated_asym_laplace", AsymmetricLaplace(), "zi"


class HurdlePoisson(_ExtraZeros):
    name, base, extra = "hurdle_poisson", _ZeroTruncated(Poisson()), "hu"


class HurdleNegativeBinomial(_ExtraZeros):
    name, base, extra = "hurdle_negbinomial", _ZeroTruncated(NegativeBinomial()), "hu"


class HurdleGamma(_ExtraZeros):
    name, base, extra = "hurdle_gamma", Gamma(), "hu"


class HurdleLognormal(_ExtraZeros):
    name, base, extra = "hurdle_lognormal", Lognormal(), "hu"


class _BetaWithEnds(Distribution):
    """Exactly 0, exactly 1, or beta."""

    base = Beta()
    support = UNIT_INTERVAL
    point_masses = (0.0, 1.0)
    terms = ("weights",)
    mu_is_mean = False

    def _log_shares(self, p: FamilyParameters) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Of zeros, of ones and of the values between."""
        raise NotImplementedError

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        zero, one, inside = self._log_shares(p)
        return np.where(y == 0, zero, np.where(y == 1, one, inside + self.base.log_density(y, p)))

    def mean(self, p: FamilyParameters) -> FloatArray:
        _, one, inside = self._log_shares(p)
        return np.exp(one) + np.exp(inside) * p["mu"]

    def variance(self, p: FamilyParameters) -> FloatArray:
        (zero, one, inside), mean = map(np.exp, self._log_shares(p)), self.mean(p)
        return (
            zero * mean**2 + one * (1 - mean) ** 2 + inside * (self.base.variance(p) + (p["mu"] - mean) ** 2)
        )

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        zero, one, _ = map(np.exp, self._log_shares(p))
        is_end = rng.random(shape) < zero + one
        return np.where(is_end, rng.random(shape) < one / (zero + one), self.base.sample(rng, p, shape))


class ZeroOneInflatedBeta(_BetaWithEnds):
    """Exactly 0 or 1 with probability zoi, and then 1 with probability coi."""

    name = "zero_one_inflated_beta"
    dpars = (*Beta.dpars, probability("zoi"), probability("coi"))

    def _log_shares(self, p: FamilyParameters) -> tuple[FloatArray, FloatArray, FloatArray]:
        return p.log("zoi") + p.log1m("coi"), p.log("zoi") + p.log("coi"), p.log1m("zoi")

    def stages(self, y: FloatArray) -> tuple[Stage, ...]:
        at_end = np.isin(y, (0, 1))
        return (
            Stage(self.base, ("mu", "phi"), y, ~at_end),
            _choice("zoi", at_end, np.ones(len(y), dtype=bool)),
            _choice("coi", y == 1, at_end),
        )

    def start(self, observations: Observations) -> dict[str, float]:
        zeros, ones = int(np.sum(observations.y == 0)), int(np.sum(observations.y == 1))
        ends = {"zoi": share(zeros + ones, len(observations.y)), "coi": share(ones, zeros + ones)}
        return self.base.start(observations) | ends


class OrderedBeta(_BetaWithEnds):
    """Kubinec (2023). logit(mu) also orders the three kinds of value, by two cutpoints as in `cumulative`.

    The cutpoints are cutzero and cutzero + exp(cutone), as in R's ordbetareg.
    """

    name = "ordbeta"
    dpars = (
        Dpar("mu", ("logit",), 0, 1),
        precision("phi"),
        Dpar("cutzero", ("identity",), default_prior="student_t(3, 0, 2.5)"),
        Dpar("cutone", ("identity",), default_prior="normal(1, 1)"),
    )

    def _log_shares(self, p: FamilyParameters) -> tuple[FloatArray, FloatArray, FloatArray]:
        past_first, gap = p.log("mu") - p.log1m("mu") - p["cutzero"], np.exp(p["cutone"])
        zero, one = -log1p_exp(past_first), -log1p_exp(gap - past_first)
        return zero, one, zero + one + gap + log1m_exp(-gap)

    def start(self, observations: Observations) -> dict[str, float]:
        y, values, logit = observations.y, self.base.start(observations), LINKS["logit"].apply
        zeros, ones = ((np.sum(y == end) + 0.5) / (len(y) + 1.5) for end in (0, 1))
        gap = float(-logit(ones) - logit(zeros))
        return values | {"cutzero": float(logit(values["mu"]) + logit(zeros)), "cutone": float(np.log(gap))}
