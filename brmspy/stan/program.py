"""A Stan program with its data, and how to start it and read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.pilot.arrangement import Placement
from brmspy.model import Draws, Model
from brmspy.stan.reading import output_names, read_draws

STAN_WARMUP, STAN_ADAPT_DELTA = 1000, 0.8


@dataclass(frozen=True, eq=False)
class Program:
    """Its log density has every normalising constant and Jacobian."""

    code: str
    data: Mapping[str, Any]
    warmup: int
    adapt_delta: float
    model: Model
    placements: tuple[Placement, ...]
    start: Callable[[np.random.Generator], dict[str, Any]]
    """Draws one chain's value of each variable in the parameters block."""

    @property
    def outputs(self) -> list[str]:
        return output_names(self.model)

    @property
    def parameters(self) -> list[str]:
        return list(self.start(np.random.default_rng(0)))

    def initial_values(self, rng: np.random.Generator, chains: int) -> list[dict[str, Any]]:
        return [self.start(rng) for _ in range(chains)]

    def read(self, variables: Mapping[str, FloatArray]) -> Draws:
        """From chains x draws x ... of the `outputs`."""
        return read_draws(self.model, self.placements, variables)
