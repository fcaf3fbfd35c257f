"""Parameters with their priors, and the scope in which a predictor's parameters ask for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from brmspy.errors import BrmspyError
from brmspy.priors.defaults import ResponseDefaults
from brmspy.priors.density import Density
from brmspy.priors.matching import UNBOUNDED, Limits, PriorMatcher
from brmspy.priors.parsing import FLAT
from brmspy.priors.statements import Target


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

    @property
    def prefix(self) -> str:
        """What brms puts in the predictor's names: nothing, `sigma_`, `y1_`, `sigma_y1_` or `muB_`."""
        return "".join(f"{part}_" for part in (self.dpar, self.resp) if part not in ("", "mu"))

    def target(self, class_: str, coef: str = "", group: str = "") -> Target:
        return Target(class_, coef, group, self.resp, "" if self.dpar == "mu" else self.dpar)

    def parameter(
        self, name: str, target: Target, default: str = FLAT, limits: Limits = UNBOUNDED
    ) -> Parameter:
        has_own_prior = bool(target.coef and self.matcher.stated(target))
        return Parameter(name, self.matcher.density(target, default, limits), has_own_prior)

    def simplex(self, name: str, target: Target, size: int) -> Parameter:
        given = self.matcher.joint(target, "dirichlet(1)", ("dirichlet",)).args
        if len(given) not in (1, size):
            raise BrmspyError(
                f"The Dirichlet prior of {target.coef} has {len(given)} concentrations. "
                f"Give one for all, or {size}: one for each step between levels."
            )
        return Parameter(name, Density("dirichlet", given * (size // len(given)), 0.0, 1.0))
