"""The program's vectors and scalars that carry univariate priors, and those priors as data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from brmspy.model.records import Model, Parameter
from brmspy.priors import Density
from brmspy.stan.names import SHAPE_NAMES, predictor_tag, scalar_names, smooth_names, threshold_name

Source = Literal["population", "scalars", "spreads"]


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
    source: Source
    """The vector that the fast program takes it from."""
    is_ordered: bool = False

    @cached_property
    def kinds(self) -> list[PriorKind]:
        kinds = []
        for distribution in sorted({prior.name for prior in self.priors} - {"flat", "constant"}):
            entries = tuple(i for i, prior in enumerate(self.priors) if prior.name == distribution)
            n_arguments = 0 if distribution == "log_uniform" else len(self.priors[entries[0]].args)
            # Coefficients are always indexed, so that their number stays out of the program's shape.
            is_indexed = self.source == "population" or len(entries) < len(self.priors)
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
        bounds = {(prior.lower, prior.upper) for prior in self.priors}
        return len(bounds) > 1 or any(prior.is_constant for prior in self.priors)

    @property
    def constraint(self) -> str:
        sides = [
            f"{side}={0 if value == 0 else f'{self.name}_{side}'}" for side, value in self._finite_bounds()
        ]
        return f"<{', '.join(sides)}>" if sides else ""

    @property
    def data_bounds(self) -> dict[str, Any]:
        if self.is_mixed:
            return dict(zip(("lower", "upper"), bounds_of(self.priors), strict=True))
        return {side: value for side, value in self._finite_bounds() if value != 0}

    def _finite_bounds(self) -> list[tuple[str, float]]:
        sides = [(side, getattr(prior, side)) for prior in self.priors[:1] for side in ("lower", "upper")]
        return [(side, value) for side, value in sides if np.isfinite(value)]


def bounds_of(priors: Iterable[Density]) -> np.ndarray:
    return np.array([(prior.lower, prior.upper) for prior in priors], dtype=float).reshape(-1, 2).T


def model_slots(model: Model) -> list[Slot]:
    return [*_coefficient_slots(model), *_family_slots(model), *_spread_slots(model)]


def _priors(parameters: Iterable[Parameter]) -> tuple[Density, ...]:
    return tuple(parameter.prior for parameter in parameters)


def _coefficient_slots(model: Model) -> Iterator[Slot]:
    for position, predictor in enumerate(model.predictors):
        tag = predictor_tag(model, position)
        yield Slot(
            f"b_{tag}", f"K_{tag}", f"coefficients of {tag}", _priors(predictor.coefficients), "population"
        )
        if monotonic := _priors(predictor.monotonic_coefficients):
            yield Slot(
                f"bsp_{tag}", str(len(monotonic)), "monotonic effects, a step", monotonic, "population"
            )


def _family_slots(model: Model) -> Iterator[Slot]:
    seen = set()
    for (position, dpar), name in scalar_names(model).items():
        parameter = model.responses[position].scalars[dpar]
        if name not in seen:
            seen.add(name)
            yield Slot(name, None, "a parameter of the family", (parameter.prior,), "scalars")
    for position, response in enumerate(model.responses):
        if priors := _priors(response.thresholds):
            name = threshold_name(model, position)
            yield Slot(
                name, f"n_{name}", "thresholds, at the columns' means", priors, "scalars", is_ordered=True
            )


def _spread_slots(model: Model) -> Iterator[Slot]:
    for i, block in enumerate(model.blocks, start=1):
        yield Slot(f"sd_{i}", f"M_{i}", f"SDs of block {i}", _priors(block.sds), "spreads")
    for position, predictor in enumerate(model.predictors):
        for name, sd in zip(smooth_names(model, position), predictor.smooth_sds, strict=True):
            yield Slot(f"sds_{name}", None, "SD of a smooth's coefficients", (sd.prior,), "spreads")
    for i, block in enumerate(model.blocks, start=1):
        if block.shape is not None:
            name = f"{SHAPE_NAMES[block.dist]}_{i}"
            yield Slot(name, None, f"shape of the effects of block {i}", (block.shape.prior,), "spreads")
