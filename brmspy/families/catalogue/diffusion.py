"""The diffusion model of a choice between two responses, and of the time that it takes.

The formulas are in standard units: boundaries at 0 and 1, time in units of bs^2, and the drift mu * bs.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.catalogue.positive import NDT, sample_passage_time
from brmspy.families.distribution import POSITIVE, Distribution, Support
from brmspy.families.links import POSITIVE_LINKS
from brmspy.families.parameters import Dpar, FamilyParameters, probability
from brmspy.families.special import LOG_ROOT_TWO_PI

_SWITCH = 0.4
"""Five terms of the short-time series before it, and three of the long-time one after it, give 11 digits."""


def _log_passage_density(time: FloatArray, distance: Any) -> FloatArray:
    """Of leaving by a boundary this far away, with no drift (Navarro and Fuss, 2009, equations 5 and 6)."""
    late = np.maximum(time, _SWITCH)
    decay, cosine = np.exp(-(np.pi**2) / 2 * late), np.cos(np.pi * distance)
    cubed = decay * decay * decay
    series = np.sin(np.pi * distance) * (1 + cubed * (4 * cosine + cubed * decay**2 * (12 * cosine**2 - 3)))
    is_early = time < _SWITCH
    factor = np.where(is_early, distance * _survival_of_path(time, distance) / (time * np.sqrt(time)), series)
    early = -(distance**2) / (2 * time) - LOG_ROOT_TWO_PI
    return np.log(factor) + np.where(is_early, early, np.log(np.pi) - np.pi**2 / 2 * late)


def _survival_of_path(time: FloatArray, distance: Any) -> FloatArray:
    """The chance that a path which first reaches this boundary at a short time has not met the other."""
    back, forth = np.exp(-2 * (1 - distance) / time), np.exp(-2 * (1 + distance) / time)
    both = back * forth
    images = back * (distance - 2 + both * back * (distance - 4))
    return 1 + (images + forth * (distance + 2 + both * forth * (distance + 4))) / distance


def _sample_exit_time(rng: Generator, drift: FloatArray) -> FloatArray:
    """From the middle. A time to one boundary is kept if the other came later, as over half of them are."""
    times, pending = np.empty(drift.shape), np.arange(drift.size)
    while pending.size:
        times[pending] = time = sample_passage_time(rng, np.abs(drift[pending]) / 2, pending.shape) / 4
        log_free = np.log(0.5) - 1.5 * np.log(time) - 1 / (8 * time) - LOG_ROOT_TWO_PI
        pending = pending[
            rng.standard_exponential(pending.shape) < log_free - _log_passage_density(time, 0.5)
        ]
    return times


def _sample_paths(rng: Generator, drift: FloatArray, place: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Exact times and boundaries, by jumps to the edge of the widest interval that is centred on the path.

    From the middle of an interval the side and the time are independent. About half of the jumps end a path.
    """
    times, place, pending = np.zeros(drift.shape), place.copy(), np.arange(drift.size)
    while pending.size:
        here = place[pending]
        width = 2 * np.minimum(here, 1 - here)
        pull = drift[pending] * width
        times[pending] += width**2 * _sample_exit_time(rng, pull)
        rises = rng.random(pending.shape) < special.expit(pull)
        place[pending] = here = np.where(rises, np.minimum(2 * here, 1), np.maximum(2 * here - 1, 0))
        pending = pending[(here > 0) & (here < 1)]
    return times, place == 1


def _cumulants(drift: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and variance of the time to cross the whole interval, given that it is crossed."""
    square, ratio = drift**2, drift / np.tanh(drift)
    is_small = square < 0.0025
    mean = np.where(is_small, 1 / 3 - square / 45 + 2 * square**2 / 945, (ratio - 1) / square)
    direct = (ratio + (drift / np.sinh(drift)) ** 2 - 2) / square**2
    return mean, np.where(is_small, 2 / 45 - 8 * square / 945 + 2 * square**2 / 1575, direct)


class Wiener(Distribution):
    """Evidence starts at bias * bs and drifts by mu, with unit noise, until it reaches 0 or bs."""

    name = "wiener"
    wall = ("ndt",)
    may_vanish = ("ndt",)
    dpars = (
        Dpar("mu", ("identity", "log", "softplus", "squareplus")),
        Dpar("bs", POSITIVE_LINKS, 0, np.inf, "gamma(1, 1)", "normal(-0.6, 1.3)"),
        NDT,
        probability("bias"),
    )
    support = Support(POSITIVE.description, 0, advice="Give the times unsigned, and the choices in dec().")
    terms = ("weights", "dec")
    mu_is_mean = False
    _lower_sign = 1
    meaningless = (("icc", "A drift rate has no residual variance, so no intraclass correlation."),)

    def upper_bound(self, dpar: Dpar, observations: Observations) -> float:
        return float(observations.y.min(initial=np.inf)) if dpar.name == "ndt" else dpar.upper

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        side, time = 2 * p["decisions"] - 1, y - p["ndt"]
        distance = p["decisions"] - side * p["bias"]
        tilt = p["mu"] * (side * distance * p["bs"] - p["mu"] * time / 2) - 2 * p.log("bs")
        return np.where(time <= 0, -np.inf, tilt + _log_passage_density(time / p["bs"] ** 2, distance))

    def _outcomes(self, p: FamilyParameters) -> list[tuple[FloatArray, FloatArray, FloatArray]]:
        """For the upper boundary and the lower: its probability, and the mean and variance of its time."""
        drift = p["mu"] * p["bs"]
        speed, whole, found = np.abs(drift), _cumulants(drift), []
        for towards, behind in ((drift, p["bias"]), (-drift, 1 - p["bias"])):
            chance = behind * special.exprel(-2 * speed * behind) / special.exprel(-2 * speed)
            chance = chance * np.exp((towards - speed) * (1 - behind))
            # Crossing the whole interval is reaching the start, and then going on from there.
            mean, variance = _cumulants(drift * behind)
            found.append((chance, whole[0] - behind**2 * mean, whole[1] - behind**4 * variance))
        return found

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["ndt"] + p["bs"] ** 2 * sum(chance * mean for chance, mean, _ in self._outcomes(p))

    def variance(self, p: FamilyParameters) -> FloatArray:
        upper, lower = self._outcomes(p)
        between = upper[0] * lower[0] * (upper[1] - lower[1]) ** 2
        return p["bs"] ** 4 * (upper[0] * upper[2] + lower[0] * lower[2] + between)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        drift, place = (np.broadcast_to(x, shape).ravel() for x in (p["mu"] * p["bs"], p["bias"]))
        times, is_upper = (each.reshape(shape) for each in _sample_paths(rng, drift, place))
        return np.where(is_upper, 1, self._lower_sign) * (p["ndt"] + p["bs"] ** 2 * times)

    def signed(self) -> Distribution:
        return _SignedWiener()

    def start(self, observations: Observations) -> dict[str, float]:
        """Without a bias, the log odds of the upper boundary are mu * bs."""
        assert observations.decisions is not None
        ndt = 0.8 * float(observations.y.min())
        drift = float(special.logit(np.clip(observations.decisions.mean(), 0.02, 0.98))) or 0.01
        bs = float(np.sqrt((observations.y.mean() - ndt) * 2 * drift / np.tanh(drift / 2)))
        return {"mu": drift / bs, "bs": bs, "ndt": ndt, "bias": 0.5}

    def prior_units(self, observations: Observations) -> dict[str, float]:
        """bs grows with the root of the times, so it is about 30 times as large in milliseconds."""
        return {"bs": 30 ** max(np.round(np.log10(np.median(observations.y)) / 3), 0)}

    def scale_of_mu(self, start: Mapping[str, float]) -> float:
        return 1 / start["bs"]


class _SignedWiener(Wiener):
    _lower_sign = -1
