"""Parameters with their priors, brms's defaults, and the scope in which a predictor asks for them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations, is_category_specific
from brmspy.errors import BrmspyError
from brmspy.families import LINKS, Dpar, Family
from brmspy.formula.evaluation import round_as_r
from brmspy.priors.density import Density
from brmspy.priors.matching import UNBOUNDED, Limits, PriorMatcher
from brmspy.priors.parsing import FLAT
from brmspy.priors.statements import Target

LEAST_SCALE = 2.5
MAD_TO_SD = 1.4826
_LINKS_THAT_SCALE = ("identity", "log", "inverse", "sqrt", "1/mu^2")

CORRELATION = "lkj(1)"
GROUP_DF = "gamma(2, 0.1)"
GROUP_SDLOG = "normal(0, 1)"


class ResponseDefaults:
    """The default priors of one response, as text."""

    def __init__(self, family: Family, observations: Observations) -> None:
        self._family, self._observations = family, observations
        self._mu_link = _mu_link(family)
        self._by_link: dict[str | None, tuple[float, float]] = {}

    def sd(self, dpar: str = "mu") -> str:
        own = self._of(self._family.owner(dpar)[0])
        return _student(0.0, own._location_and_scale(own._mu_link)[1])

    def scalar(self, dpar: Dpar) -> str:
        family, name = self._family.owner(dpar.name)
        own = self._of(family)
        return _in_units(own._or_scaled(dpar.default_prior, "identity"), own._unit(name))

    def _unit(self, name: str) -> float:
        return self._family.distribution.prior_units(self._observations).get(name, 1)

    def _of(self, family: Family) -> ResponseDefaults:
        return self if family is self._family else ResponseDefaults(family, self._observations)

    def intercept(self, name: str, offset: FloatArray) -> str:
        family, name = self._family.owner(name)
        if family is not self._family:
            return self._of(family).intercept(name, offset)
        dpar = next((each for each in self._family.dpars if each.name == name), None)
        if dpar is not None and (name != "mu" or dpar.default_intercept_prior):
            link = self._family.link(name).name
            return _in_units(self._or_scaled(dpar.default_intercept_prior, link), self._unit(name), link)
        location, scale = self._location_and_scale(self._mu_link)
        return _student(location - (float(offset.mean()) if self._mu_link else 0.0), scale)

    def _or_scaled(self, fixed: str | None, link: str) -> str:
        if fixed is not None:
            return fixed or FLAT
        return _student(
            0.0, self._location_and_scale("log" if self._family.distribution.models_log else link)[1]
        )

    def _location_and_scale(self, link: str | None) -> tuple[float, float]:
        if link not in self._by_link:
            self._by_link[link] = location_and_scale(self._observations.y, link)
        return self._by_link[link]


def location_and_scale(y: FloatArray, link: str | None) -> tuple[float, float]:
    """The rounded median and MAD of the response on a link's scale."""
    if link is None or link not in _LINKS_THAT_SCALE:
        return 0.0, LEAST_SCALE
    with np.errstate(all="ignore"):
        linked = LINKS[link].apply(np.where(y == 0, 0.1, y) if link in ("log", "inverse", "1/mu^2") else y)
        median = float(np.median(linked))
        mad = MAD_TO_SD * float(np.median(np.abs(linked - median)))
    location = float(round_as_r(median, 1)) if math.isfinite(median) else 0.0
    return location, max(LEAST_SCALE, float(round_as_r(mad, 1))) if math.isfinite(mad) else LEAST_SCALE


def _mu_link(family: Family) -> str | None:
    """The transform of y that scales mu's default priors; None if they ignore the data."""
    if family.distribution.models_log:
        return "log"
    scales = family.links[0] in _LINKS_THAT_SCALE and family.kind in ("real", "count", "binary")
    return family.links[0] if scales else None


def _in_units(prior: str, unit: float, link: str = "identity") -> str:
    """The prior of a parameter, or of its value under a link, once it is multiplied by `unit`."""
    if unit == 1:
        return prior
    name, _, listed = prior.removesuffix(")").partition("(")
    *first, location, scale = map(float, listed.split(","))
    if link == "log":
        location = round(location + math.log(unit), 1)
    elif name.endswith("gamma"):
        scale *= unit if name == "inv_gamma" else 1 / unit
    else:
        # The other positive links are like the identity above 1, and like the log below it.
        location, scale = location * max(unit, 1), scale * max(unit, 1)
    return f"{name}({', '.join(f'{x:.6g}' for x in (*first, location, scale))})"


def _student(location: float, scale: float) -> str:
    # Adding zero turns -0 into 0.
    return f"student_t(3, {location + 0.0:.15g}, {scale:.15g})"


@dataclass(frozen=True)
class Parameter:
    """One scalar, or one simplex, under its brms name. Its density holds its bounds, whoever set them."""

    name: str
    prior: Density
    has_own_prior: bool = False
    """Whether the user set a prior for this very coefficient."""


@dataclass(frozen=True)
class MatrixPrior:
    """`lkj` with `(eta,)`, or `inv_wishart` with `(df,)` and a scale matrix.

    An inverse-Wishart covers the SDs too, whose own priors are then flat.
    """

    name: Literal["lkj", "inv_wishart"]
    args: tuple[float, ...]
    scale: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class Correlation:
    """One correlation matrix, over some columns of a block or over the responses."""

    members: tuple[int, ...]
    prior: MatrixPrior

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """In brms's order: (1, 2), (1, 3), (2, 3), (1, 4), ..."""
        return [
            (first, second) for count, second in enumerate(self.members) for first in self.members[:count]
        ]


@dataclass(frozen=True)
class Scope:
    """Where one predictor's parameters get their priors. `resp` is empty in a model of one response."""

    matcher: PriorMatcher
    resp: str
    dpar: str
    defaults: ResponseDefaults
    nlpar: str = ""

    @property
    def prefix(self) -> str:
        """What brms puts in the predictor's names: nothing, `sigma_`, `y1_`, `sigma_y1_` or `muB_`."""
        parts = [part for part in (self.target("").dpar, self.resp) if part != "mu"]
        return "".join(f"{part}_" for part in (*parts, self.nlpar) if part)

    def target(self, class_: str, coef: str = "", group: str = "") -> Target:
        is_mean = self.dpar == "mu" or is_category_specific(self.dpar)
        return Target(class_, coef, group, self.resp, "" if is_mean else self.dpar, self.nlpar)

    def parameter(
        self, name: str, target: Target, default: str = FLAT, limits: Limits = UNBOUNDED
    ) -> Parameter:
        has_own_prior = bool(target.coef and self.matcher.stated(target))
        return Parameter(name, self.matcher.density(target, default, limits), has_own_prior)

    def simplex(self, name: str, target: Target, size: int) -> Parameter:
        given = self.matcher.joint(target, "dirichlet(1)", ("dirichlet",)).args
        if len(given) not in (1, size):
            each = (
                "step between levels"
                if target.coef
                else "spline"
                if target.class_ == "sbhaz"
                else "component"
            )
            raise BrmspyError(
                f"The Dirichlet prior of {target.coef or name} has {len(given)} concentrations. "
                f"Give one for all, or {size}: one for each {each}."
            )
        return Parameter(name, Density("dirichlet", given * (size // len(given)), 0.0, 1.0))
