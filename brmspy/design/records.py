"""The arrays that a formula makes of a data frame. Rows are on the first axis throughout."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from brmspy.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from brmspy.design.terms.special import EncodedTerm

ResponseKind = Literal["real", "count", "binary", "ordinal", "categorical"]
GroupDistribution = Literal["gaussian", "student", "lognormal"]

OBSERVED, RIGHT_CENSORED, LEFT_CENSORED, INTERVAL_CENSORED = 0, 1, -1, 2


@dataclass(frozen=True)
class ColumnSource:
    """Where one population or group column came from."""

    term: str
    """As a formula names it: `1`, `x` or `f:x`."""
    variables: tuple[str, ...]
    """The term's variables, with `f` for `col(f, 1)`. One term contains another if these do."""
    text: str
    """What gives just this column, with the same values and name: `1`, `x` or `col(f, 1):x`."""
    width: int = 1
    """How many columns the term has."""
    codings: tuple[Literal["numeric", "contrasts", "indicators"], ...] = ()
    """How each variable entered."""
    centred: bool = False
    """Whether every variable is a contrast that sums to zero, or a two-valued number such as -1 and 1."""

    @property
    def order(self) -> int:
        """0 for the intercept, 1 for a main effect, 2 for a two-way interaction."""
        return len(self.variables)


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """One bar term for one grouping factor: `(1 + x | a + b)` makes two."""

    group: str
    levels: tuple[str, ...]
    """The training levels. In new data, unseen levels follow them."""
    index: IntArray
    matrix: FloatArray
    coefs: tuple[str, ...]
    correlated: bool
    link_id: str | None = None
    """The `p` of `(1 |p| g)`: terms that share it are correlated across formulas."""
    dist: GroupDistribution = "gaussian"
    sources: tuple[ColumnSource, ...] = ()
    """One a column. A predictor's terms are in the order of its `Formula.groups`."""


@dataclass(frozen=True, eq=False)
class PredictorDesign:
    """The right-hand side of one formula."""

    matrix: FloatArray
    """Uncentred population columns."""
    coefs: tuple[str, ...]
    classes: tuple[str, ...]
    """Each column's prior class: `Intercept` (only ever the first), `b`, or a term's own."""
    centres: FloatArray
    """The means at which an `Intercept` prior applies. Zero for the intercept; all zero if none."""
    offset: FloatArray
    groups: tuple[GroupTerm, ...] = ()
    terms: tuple[EncodedTerm, ...] = ()
    sources: tuple[ColumnSource, ...] = ()
    """One a column."""


@dataclass(frozen=True, eq=False)
class Observations:
    """The left-hand side of one formula. An absent response term is None."""

    y: FloatArray
    """After any transform; NaN if not supplied. Binary, ordinal and categorical ones are codes from 0."""
    categories: tuple[str, ...] = ()
    """The label of each code. For a binary response the second is the event."""
    trials: FloatArray | None = None
    weights: FloatArray | None = None
    se: FloatArray | None = None
    se_adds_to_sigma: bool = False
    censoring: IntArray | None = None
    interval_end: FloatArray | None = None
    lower: FloatArray | None = None
    upper: FloatArray | None = None

    def has_only(self, *extras: str) -> bool:
        """Whether no array but these comes with the response. A shortcut names those that it can handle."""
        return all(
            name in ("y", *extras) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        )


@dataclass(frozen=True, eq=False)
class ResponseDesign:
    name: str
    """As in brms's draws: `logrt` for `log(rt)`."""
    label: str
    """As the user wrote it."""
    observations: Observations
    predictors: Mapping[str, PredictorDesign]
    """By distributional parameter, `mu` first."""
