"""A family as a model uses it: a distribution, and a link for each parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.records import Observations, ResponseKind
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.families.catalogue import categories, counts, inflated, positive, proportions, real
from brmspy.families.checks import check_observations
from brmspy.families.distribution import Distribution
from brmspy.families.links import LINKS, Link
from brmspy.families.parameters import Dpar

DISTRIBUTIONS: dict[str, Distribution] = {
    record.name: record()
    for module in (real, positive, proportions, counts, inflated, categories)
    for record in vars(module).values()
    if isinstance(record, type) and issubclass(record, Distribution) and "name" in vars(record)
}


@dataclass(frozen=True, repr=False)
class Family:
    """`brmsfamily` makes one, and checks it."""

    distribution: Distribution
    links: tuple[str, ...]
    """One for each of `dpars`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "links", tuple(self.links))

    def __repr__(self) -> str:
        chosen = [f"link={self.links[0]!r}"] + [
            f"link_{dpar.name}={link!r}"
            for dpar, link in zip(self.dpars[1:], self.links[1:], strict=True)
            if link != dpar.links[0]
        ]
        return f"{self.name}({', '.join(chosen)})"

    @property
    def name(self) -> str:
        return self.distribution.name

    @property
    def kind(self) -> ResponseKind:
        return self.distribution.kind

    @property
    def is_discrete(self) -> bool:
        return self.kind != "real"

    @property
    def noise(self) -> str | None:
        """The parameter that is a residual SD on the scale of mu's linear predictor."""
        return self.distribution.noise if self.links[0] == "identity" else None

    @property
    def normal_scale(self) -> Callable[[FloatArray], FloatArray] | None:
        """The transform of y that is normal around mu with SD sigma, if there is one."""
        return self.distribution.normal_scale

    @property
    def allows_rescor(self) -> bool:
        return self.distribution.allows_rescor

    @property
    def dpars(self) -> tuple[Dpar, ...]:
        """With an identity link, an intercept has the prior that the parameter itself would have."""
        return tuple(
            replace(dpar, default_intercept_prior=dpar.default_prior) if link == "identity" else dpar
            for dpar, link in zip(self.distribution.dpars, self.links, strict=True)
        )

    def _position(self, dpar: str) -> int:
        names = [known.name for known in self.distribution.dpars]
        if self.kind == "categorical" and dpar.startswith("mu"):
            return 0
        if dpar not in names:
            raise BrmspyError(
                f"The {self.name} family has no parameter {dpar!r}; it has {', '.join(names)}."
                + did_you_mean(dpar, names)
            )
        return names.index(dpar)

    def link(self, dpar: str = "mu") -> Link:
        name = self.links[self._position(dpar)]
        return LINKS["identity" if self.kind == "categorical" and dpar != "mu" else name]

    def bounds(self, dpar: str, observations: Observations) -> tuple[float, float]:
        record = self.distribution.dpars[self._position(dpar)]
        return float(record.lower), float(self.distribution.upper_bound(record, observations))

    def check(self, observations: Observations, label: str) -> None:
        """Raise unless the response, called `label`, and its terms suit this family."""
        check_observations(self.distribution, observations, label)

    def start(self, observations: Observations) -> dict[str, float]:
        """A natural-scale value of each parameter, which its link can reach and the data allow."""
        values = self.distribution.start(observations)
        if self.kind in ("ordinal", "categorical"):
            values["mu"] = float(self.link("mu").inverse(0.0))
        return {dpar.name: _within(self.link(dpar.name), values[dpar.name]) for dpar in self.dpars}

    def start_thresholds(self, observations: Observations) -> FloatArray:
        """Increasing thresholds that give an ordinal response's frequencies when its predictor is zero."""
        frequencies = (
            np.bincount(observations.y.astype(np.int64), minlength=len(observations.categories)) + 0.5
        )
        return self.link("mu").apply(np.cumsum(frequencies)[:-1] / frequencies.sum())


def _within(link: Link, value: float) -> float:
    if link.lower < value < link.upper and (value != 0 or link.name != "inverse"):
        return value
    return float(link.inverse(0.5))
