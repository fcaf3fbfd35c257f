"""What a family's record must say."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.encoded import Observations, ResponseKind
from brmspy.errors import BrmspyError
from brmspy.families.parameters import Dpar, FamilyParameters
from brmspy.families.special import LOG_HALF, log_diff_exp


@dataclass(frozen=True)
class Support:
    description: str
    lower: float = -np.inf
    upper: float = np.inf
    closed: bool = False
    advice: str = ""

    def contains(self, y: FloatArray) -> BoolArray:
        if self.closed:
            return np.isfinite(y) & (y >= self.lower) & (y <= self.upper)
        return (y > self.lower) & (y < self.upper)


POSITIVE = Support(
    "positive", 0, advice="Remove those rows, or use hurdle_lognormal if zeros are real outcomes."
)
COUNTS = Support("a whole number, 0 or more", 0, closed=True, advice="Fix them, or use a continuous family.")


@dataclass(frozen=True, eq=False)
class Stage:
    """A factor of a family's density that has parameters of its own, such as whether a hurdle is passed."""

    distribution: Distribution
    dpars: tuple[str, ...]
    """The family's parameters that stand for the distribution's."""
    y: FloatArray
    rows: BoolArray
    """Those that reach this stage."""

    @property
    def names(self) -> dict[str, str]:
        return {dpar: own.name for dpar, own in zip(self.dpars, self.distribution.dpars, strict=True)}


class Distribution:
    """One family's facts and formulas. Its Stan side is its `template`.

    Only a family that allows `cens` or `trunc` needs `log_tail`, and only one that allows `trunc` needs
    `log_deficit` or its own `truncated_mean`.
    """

    name: str
    dpars: tuple[Dpar, ...]
    kind: ResponseKind = "real"
    support: Support = Support("finite")
    terms: tuple[str, ...] = ("weights", "cens", "trunc")
    """The response terms that it allows. Where `trials` or `dec` is allowed it is required."""
    columns: str = ""
    """What `cbind()` holds, if the response has a column for each category: `counts` or `shares`."""
    by_category: tuple[str, ...] = ()
    """The parameters of which each category has its own, such as `muB`."""
    noise: str | None = None
    normal_scale: Callable[[FloatArray], FloatArray] | None = None
    models_log: bool = False
    """Whether mu and sigma describe log(y)."""
    mu_is_mean: bool = True
    is_circular: bool = False
    point_masses: tuple[float, ...] = ()
    """The values at which a continuous family has a probability, and not a density."""
    meaningless: tuple[tuple[str, str], ...] = ()
    """Any of `prediction`, `r_squared` and `icc` that it lacks, each with the reason."""
    allows_rescor: bool = False
    has_heavy_tails: bool = False
    """Whether it can write a row off as an outlier, and so have a mode with the row and one without."""
    rival_values: tuple[tuple[str, float], ...] = ()
    """Values of its parameters near which another mode may lie. The first best tolerates outliers."""
    wall: tuple[str, ...] = ()
    """A parameter that must stay below the response; or one that, less a second, does to within a third."""
    may_vanish: tuple[str, ...] = ()
    """The positive parameters at whose zero the density is still an ordinary one."""
    options: Mapping[str, str] = {}
    """The attributes that `brmsfamily` can set, each with its help. Their defaults are the class's."""

    def read_option(self, name: str, value: object) -> object:
        """The value to keep, which a file can hold; or an error."""
        return value

    def with_options(self, **given: object) -> Self:
        changed, read = copy(self), {name: self.read_option(name, given[name]) for name in given}
        vars(changed).update({name: value for name, value in read.items() if value != getattr(self, name)})
        return changed

    @property
    def chosen_options(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name in self.options}

    @property
    def template(self) -> str:
        return f"families/{self.name}"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        raise NotImplementedError

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        """log P(Y > x) if `upper`, else log P(Y <= x), for an x that cuts the support in two."""
        raise NotImplementedError

    def log_inner_mass(self, lower: FloatArray, upper: FloatArray, p: FamilyParameters) -> FloatArray:
        """log P(lower < Y <= upper), from whichever tails are small, since those keep their digits."""
        below = self.log_tail(lower, p, upper=False)
        result = log_diff_exp(self.log_tail(upper, p, upper=False), below)
        if (high := np.broadcast_to(below > LOG_HALF, result.shape)).any():
            there = p.entries(high)
            start, end = (np.broadcast_to(x, high.shape)[high] for x in (lower, upper))
            result[high] = log_diff_exp(*(self.log_tail(x, there, upper=True) for x in (start, end)))
        return result

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["mu"]

    def variance(self, p: FamilyParameters) -> FloatArray | None:
        """None where the response is not a number."""
        return None

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        raise NotImplementedError

    def start(self, observations: Observations) -> dict[str, float]:
        """Rough values, on the natural scale, at which these observations are possible."""
        raise NotImplementedError

    def upper_bound(self, dpar: Dpar, observations: Observations) -> float:
        return dpar.upper

    def prior_units(self, observations: Observations) -> dict[str, float]:
        """For parameters whose size depends on the data's units: what their default priors take for 1."""
        return {}

    def require(self, summary: str) -> None:
        if reason := dict(self.meaningless).get(summary):
            raise BrmspyError(reason)

    def smoothed(self) -> Distribution:
        """For the pilot, which needs two derivatives: nearly this distribution, without a kink."""
        return self

    def stages(self, y: FloatArray) -> tuple[Stage, ...]:
        """The factors of the density, if they share no parameter. They can then be sampled apart."""
        return ()

    def signed(self) -> Distribution:
        """The one whose draws are negative where the choice in `dec()` is the lower."""
        return self

    def scale_of_mu(self, start: Mapping[str, float]) -> float | None:
        """A large change of mu, if that is in other units than the response."""
        return None

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        """log E[(mean - Y) 1(Y <= x)], which for most families is the density times a polynomial."""
        raise NotImplementedError

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        """The mean given lower < Y <= upper, an event whose log probability is `log_mass`."""
        shift = between(lambda x: np.exp(self.log_deficit(x, p) - log_mass), lower, upper)
        return self.mean(p) - shift


def between(function: Callable[[FloatArray], FloatArray], lower: FloatArray, upper: FloatArray) -> FloatArray:
    """function(upper) - function(lower), for a function that vanishes at both infinities."""

    def at(x: FloatArray) -> FloatArray:
        finite = np.isfinite(x)
        return np.where(finite, function(np.where(finite, x, 0)), 0) if finite.any() else np.zeros(1)

    return at(upper) - at(lower)


def centre_and_spread(values: FloatArray) -> tuple[float, float]:
    """The mean and a positive SD, even of constant values or of none."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    centre = float(values.mean())
    spread = float(values.std())
    return centre, spread if spread > 1e-12 * abs(centre) else 0.1 * abs(centre) or 1.0


def share(events: float, total: float) -> float:
    """A proportion that is never 0 or 1."""
    return float((events + 0.5) / (total + 1))
