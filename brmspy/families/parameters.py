"""The distributional parameters: what each is, and the values that they take."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray, FloatArray
from brmspy.families.links import CDF_LINKS, POSITIVE_LINKS, Link


@dataclass(frozen=True)
class Dpar:
    name: str
    links: tuple[str, ...]
    """Those allowed; the first is the default."""
    lower: float = -np.inf
    upper: float = np.inf
    default_prior: str | None = None
    """When it has no formula. None is the half-Student-t scaled to the data."""
    default_intercept_prior: str | None = None
    """When it has a formula. None is the Student-t scaled to the data, and an empty text is flat."""
    is_optional: bool = False
    """Whether it is left out of the model unless it is given a formula or a value."""


def probability(name: str) -> Dpar:
    return Dpar(name, ("logit", "identity"), 0, 1, "beta(1, 1)", "logistic(0, 1)")


def precision(name: str, prior: str = "gamma(0.01, 0.01)") -> Dpar:
    return Dpar(name, POSITIVE_LINKS, 0, np.inf, prior, "student_t(3, 0, 2.5)")


SIGMA = Dpar("sigma", POSITIVE_LINKS, 0)
PROPORTION = Dpar("mu", (*CDF_LINKS, "identity", "log"), 0, 1)


@dataclass(frozen=True, eq=False)
class DparValues:
    """Every parameter of one response. Leading axes, such as draws, are free."""

    predicted: Mapping[str, FloatArray]
    """(..., rows), on the link scale. A categorical response's are in the order of its categories."""
    scalars: Mapping[str, FloatArray] = field(default_factory=dict)
    """(..., 1), on the natural scale."""
    thresholds: FloatArray | None = None
    """(..., thresholds), group by group."""
    correlation: FloatArray | None = None
    """(..., categories - 1, categories - 1), of a logistic normal's log ratios."""


@dataclass(frozen=True, eq=False)
class FamilyParameters:
    """What a distribution's formulas read: each parameter on whichever scale keeps its digits."""

    values: Mapping[str, FloatArray]
    """Each on the scale of its link. They broadcast against each other; the trials are among them."""
    links: Mapping[str, Link]
    thresholds: Any = None
    observations: Any = None
    """Of all the rows, for their categories and groups: `rows` and `entries` leave it as it is."""
    correlation: FloatArray | None = None
    _natural: dict[str, FloatArray] = field(default_factory=dict, init=False)

    def __getitem__(self, name: str) -> FloatArray:
        if name not in self._natural:
            self._natural[name] = self.links[name].inverse(self.values[name])
        return self._natural[name]

    def log(self, name: str) -> FloatArray:
        return self.links[name].log_inverse(self.values[name])

    def log1m(self, name: str) -> FloatArray:
        return self.links[name].log1m_inverse(self.values[name])

    @property
    def shape(self) -> tuple[int, ...]:
        leading = () if self.thresholds is None else (*self.thresholds.shape[:-1], 1)
        return np.broadcast_shapes(leading, *(value.shape for value in self.values.values()))

    def rows(self, chosen: BoolArray) -> FamilyParameters:
        if chosen.all():
            return self
        return self._map(lambda value: value if value.shape[-1:] in ((), (1,)) else value[..., chosen])

    def entries(self, chosen: BoolArray) -> FamilyParameters:
        """The values where a mask of the full shape is true, as one long row."""
        return self._map(lambda value: np.broadcast_to(value, chosen.shape)[chosen])

    def _map(self, change: Callable[[FloatArray], FloatArray]) -> FamilyParameters:
        return replace(self, values={name: change(value) for name, value in self.values.items()})
