"""A fit's parameters with their uncertainty, from draws or from a covariance matrix.

What is done after a fit is written once, as a function of `Draws`, whose first axis runs over points in the
parameters' space. From `brm` the points are draws. From `lmer` and `glmer` they are the estimate and small
steps around it, so the same function gives the derivatives that the delta method needs. An `Uncertainty` then
reads any array of points x quantities as estimates, errors and limits.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd
from scipy import special

from brmspy.arrays import BoolArray, FloatArray
from brmspy.model import Draws, Model
from brmspy.posterior.estimates import DEFAULT_PROBS, check_probs, estimate_names, estimates


class Estimated(Protocol):
    """A `Posterior`, or a likelihood fit's `Linearised`. Either kind of fit has one as `.estimated`."""

    @property
    def model(self) -> Model: ...

    @property
    def draws(self) -> Draws: ...

    @property
    def n_draws(self) -> int: ...

    @property
    def uncertainty(self) -> Uncertainty: ...

    def for_levels(self) -> Estimated:
        """The same, for questions about particular levels of a group: their effects are uncertain too."""


class Uncertainty(ABC):
    """`values` are always points x quantities."""

    has_draws: ClassVar[bool]
    interval_name: ClassVar[str]

    @abstractmethod
    def estimates(
        self, values: FloatArray, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
    ) -> FloatArray:
        """Quantities x `estimate_names(probs)`."""

    @abstractmethod
    def covariance(self, values: FloatArray) -> FloatArray: ...

    def table(
        self, values: FloatArray, index: Any, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
    ) -> pd.DataFrame:
        return pd.DataFrame(self.estimates(values, probs, robust), index, estimate_names(probs))


@dataclass(frozen=True)
class Sampled(Uncertainty):
    has_draws = True
    interval_name = "credible"

    def estimates(
        self, values: FloatArray, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
    ) -> FloatArray:
        return estimates(values, probs, robust)

    def covariance(self, values: FloatArray) -> FloatArray:
        return np.atleast_2d(np.cov(values, rowvar=False))


@dataclass(frozen=True, eq=False)
class Wald(Uncertainty):
    """The points are the estimate, a step up each axis, and then a step down each.

    The axes are uncorrelated and one standard error long, and the first of them span the coefficients. So
    with d a quantity's derivatives along them, its variance is d'd.
    """

    steps: FloatArray
    """The share of each axis that a step takes."""
    is_arbitrary: BoolArray
    """The axes along which the design leaves the variances undetermined."""
    arbitrary_shifts: FloatArray
    """What each such direction adds to the covariance of some basis of the coefficients."""
    to_basis: FloatArray
    """Takes derivatives along the coefficients' axes to that basis."""
    shifts: FloatArray | None = None
    """Independent one-SE shifts of the covariance along the coefficients' axes. None gives normal theory."""

    has_draws = False
    interval_name = "confidence"

    def derivatives(self, values: FloatArray) -> FloatArray:
        """Axes x quantities. NaN for a quantity whose error rests on an undetermined variance."""
        up, down = np.split(values[1:], 2)
        changes = np.where(abs(up - down) <= 1e-14 * abs(values[0]), 0, up - down)
        found = changes / (2 * self.steps[:, None])
        own = self.to_basis @ found[: len(self.to_basis)]
        is_unknown = (abs(_quadratic(self.arbitrary_shifts, own)) > 1e-7 * (own**2).sum(axis=0)).any(axis=0)
        # Rounding is small beside the error, but need not be beside an estimate near zero.
        known = found[~self.is_arbitrary]
        is_unknown |= (abs(found[self.is_arbitrary]) > 1e-3 * np.linalg.norm(known, axis=0)).any(axis=0)
        return np.where(is_unknown, np.nan, known)

    def errors(self, values: FloatArray) -> FloatArray:
        return np.linalg.norm(self.derivatives(values), axis=0)

    def freedom(self, values: FloatArray) -> FloatArray:
        """Satterthwaite's degrees of freedom: 2 v^2 / var(v), where v is the quantity's variance."""
        if self.shifts is None:
            return np.full(values.shape[1], np.inf)
        found = self.derivatives(values)
        spread = np.square(_quadratic(self.shifts, found[: len(self.to_basis)])).sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(spread == 0, np.inf, 2 * np.square(found).sum(axis=0) ** 2 / spread)

    def estimates(
        self, values: FloatArray, probs: Sequence[float] = DEFAULT_PROBS, robust: bool = False
    ) -> FloatArray:
        errors, freedom = self.errors(values), self.freedom(values)
        limits = (values[0] + errors * t_quantile(freedom, prob) for prob in check_probs(probs))
        return np.column_stack([values[0], errors, *limits])

    def covariance(self, values: FloatArray) -> FloatArray:
        found = self.derivatives(values)
        return found.T @ found


def _quadratic(matrices: FloatArray, columns: FloatArray) -> FloatArray:
    """Matrices x columns: c'Mc."""
    forms = [(matrix @ columns * columns).sum(axis=0) for matrix in matrices]
    return np.reshape(forms, (len(matrices), columns.shape[1]))


def t_quantile(freedom: FloatArray, prob: float) -> FloatArray:
    return np.where(np.isinf(freedom), special.ndtri(prob), special.stdtrit(freedom, prob))
