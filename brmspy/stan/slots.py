"""The program's vectors and scalars that carry univariate priors, and those priors as data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model import Model, declarations
from brmspy.model.mixtures import ordered_predictors
from brmspy.model.names import predictor_tag
from brmspy.parameters.declarations import Ordered, Scalars
from brmspy.priors import Density

Source = Literal["population", "scalars", "sds", "thresholds", "autocor", "noisy"]
_STANDARDISED = Density("constant", (0.0,), 0.0, 0.0)
"""A constant's coordinate is standard normal, so it serves a shrunk coefficient as its value over its SD."""


@dataclass(frozen=True)
class PriorKind:
    """The entries of a slot that have priors from one distribution."""

    name: str
    distribution: str
    n_arguments: int
    is_indexed: bool
    entries: tuple[int, ...]


@dataclass(frozen=True)
class Slot:
    name: str
    size: str | None
    """A Stan expression; None for a scalar."""
    meaning: str
    priors: tuple[Density, ...]
    source: Source | None
    """The vector that the fast program takes it from, unless it is a parameter itself."""
    summation: FloatArray | None = None
    """If some entries must exceed the one before: the matrix that gives all from those gaps and the rest."""

    @property
    def is_ordered(self) -> bool:
        """Whether all ascend."""
        return self.summation is not None and bool(self.summation[-1].all())

    @property
    def free_priors(self) -> tuple[Density, ...]:
        """Their bounds are those of what is summed."""
        if self.summation is None or self.is_ordered:
            return self.priors
        return tuple(Density("flat", lower=0.0 if n > 1 else -np.inf) for n in self.summation.sum(axis=1))

    above: str | None = None
    """The slot whose first entry its own must exceed."""

    @cached_property
    def kinds(self) -> list[PriorKind]:
        kinds = []
        for distribution in sorted({prior.name for prior in self.priors} - {"flat", "constant"}):
            entries = tuple(i for i, prior in enumerate(self.priors) if prior.name == distribution)
            n_arguments = 0 if distribution == "log_uniform" else len(self.priors[entries[0]].args)
            # Coefficients are always indexed, so that their number stays out of the program's shape.
            is_indexed = str(self.size).startswith("K_") or len(entries) < len(self.priors)
            kinds.append(
                PriorKind(f"{self.name}_{distribution}", distribution, n_arguments, is_indexed, entries)
            )
        return kinds

    def prior_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for kind in self.kinds:
            if kind.is_indexed:
                data |= {f"{kind.name}_n": len(kind.entries), f"{kind.name}_at": np.add(kind.entries, 1)}
            if kind.n_arguments:
                arguments = np.array([self.priors[i].args for i in kind.entries], dtype=float).T
                data[kind.name] = arguments if self.size else arguments[:, 0]
        return data

    @property
    def is_mixed(self) -> bool:
        """Whether one Stan declaration cannot give its bounds."""
        bounds = {(prior.lower, prior.upper) for prior in self.free_priors}
        return len(bounds) > 1 or self.above is not None or any(prior.is_constant for prior in self.priors)

    @property
    def constraint(self) -> str:
        sides = [
            f"{side}={0 if value == 0 else f'{self.name}_{side}'}" for side, value in self._finite_bounds()
        ]
        return f"<{', '.join(sides)}>" if sides else ""

    @property
    def data_bounds(self) -> dict[str, Any]:
        if self.is_mixed:
            return dict(zip(("lower", "upper"), bounds_of(self.free_priors), strict=True))
        return {side: value for side, value in self._finite_bounds() if value != 0}

    def _finite_bounds(self) -> list[tuple[str, float]]:
        sides = [(side, getattr(prior, side)) for prior in self.priors[:1] for side in ("lower", "upper")]
        return [(side, value) for side, value in sides if np.isfinite(value)]


def bounds_of(priors: Iterable[Density]) -> np.ndarray:
    return np.array([(prior.lower, prior.upper) for prior in priors], dtype=float).reshape(-1, 2).T


def model_slots(model: Model, sources: Mapping[str, Source]) -> list[Slot]:
    """Those whose keys are not among the `sources` keep the textbook's coordinates."""
    sizes = {f"b_{(tag := predictor_tag(model, at))}": f"K_{tag}" for at in range(len(model.predictors))}
    sizes |= {f"sd_{i + 1}": f"M_{i + 1}" for i in range(len(model.blocks))}
    chains = ([f"b_{predictor_tag(model, at)}" for at in chain] for chain in ordered_predictors(model))
    above = {upper: lower for chain in chains for lower, upper in pairwise(chain)}
    return [
        Slot(
            each.key,
            sizes.get(each.key, f"n_{each.key}") if each.is_vector else None,
            each.meaning,
            tuple(_STANDARDISED if p.prior.is_shrunk else p.prior for p in each.parameters),
            sources.get(each.key),
            each.summation if isinstance(each, Ordered) and set(each.runs) != {1} else None,
            above.get(each.key),
        )
        for each in declarations(model)
        if isinstance(each, Scalars)
    ]
