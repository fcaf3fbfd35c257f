"""A Stan program with its data, and how to start it and read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import Draws, Model
from brmspy.stan.reading import DRAWN_AFTERWARDS, output_names, read_draws

STAN_WARMUP, STAN_ADAPT_DELTA = 1000, 0.8


@dataclass(frozen=True, eq=False)
class Program:
    """Its log density has every normalising constant and Jacobian."""

    code: str
    data: Mapping[str, Any]
    warmup: int
    adapt_delta: float
    model: Model
    block_order: Sequence[int]
    """The model's position of each of the program's blocks."""
    column_orders: Sequence[IntArray]
    """Likewise, of each block's columns."""
    start: Callable[[np.random.Generator], dict[str, Any]]
    """Draws one chain's value of each variable in the parameters block."""
    centre: Mapping[str, Any] | None = None
    """The pilot, in the same variables. The textbook program has none."""

    @property
    def outputs(self) -> list[str]:
        return output_names(self.model, self.block_order)

    @property
    def landmarks(self) -> list[str]:
        """The outputs that the parameters decide, without those that are drawn afterwards."""
        return [name for name in self.outputs if not name.startswith(DRAWN_AFTERWARDS)]

    @property
    def parameters(self) -> list[str]:
        return list(self.start(np.random.default_rng(0)))

    @property
    def dimensions(self) -> int:
        return sum(map(np.size, self.start(np.random.default_rng(0)).values()))

    def initial_values(self, rng: np.random.Generator, chains: int) -> list[dict[str, Any]]:
        return [self.start(rng) for _ in range(chains)]

    def natural(self, variables: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """The `outputs`, under names that do not depend on whether a block was integrated out."""
        return {
            name.removeprefix(DRAWN_AFTERWARDS): variables[name] for name in self.outputs if name in variables
        }

    def read(self, variables: Mapping[str, FloatArray]) -> Draws:
        """From chains x draws x ... of the `outputs`."""
        return read_draws(self.model, self.block_order, self.column_orders, self.natural(variables))
