"""What an engine does for us."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from brmspy.arrays import FloatArray

StanValues = Mapping[str, Any]
Inits = Sequence[StanValues] | float
"""Constrained values of every parameter for each chain, or the radius of uniform unconstrained ones."""
POINT = "point__"
"""Names a draw's unconstrained values, as one more variable to keep. An engine may leave it out."""


@dataclass(frozen=True)
class SamplerSettings:
    chains: int
    warmup: int
    draws: int
    """Iterations after warm-up in each chain, before thinning."""
    thin: int
    seed: int
    adapt_delta: float
    max_treedepth: int
    cores: int
    progress: bool
    step_size: float | None = None
    inverse_metric: tuple[float, ...] = ()
    """With `step_size`, what an earlier warm-up found, for a run that goes on from it."""
    has_short_warmup: bool = False
    """Whether warmup.py takes the place of Stan's adaptation, and so of `adapt_delta`."""

    @property
    def iterations(self) -> int:
        """Over all chains, warm-up included."""
        return self.chains * (self.warmup + self.draws)


@dataclass(frozen=True, eq=False)
class EngineDraws:
    variables: Mapping[str, FloatArray]
    """Chains x draws x the declared shape. A variable of size zero is absent."""
    statistics: Mapping[str, FloatArray]
    """Chains x draws, under Stan's names: `lp__`, `divergent__` and the rest."""
    inverse_metric: FloatArray | None = None
    """Chains x unconstrained values, after a warm-up."""


class Backend(Protocol):
    name: str

    def version(self) -> str: ...

    def sample(
        self,
        code: str,
        data: StanValues,
        inits: Inits,
        settings: SamplerSettings,
        keep: Sequence[str],
    ) -> EngineDraws:
        """Run NUTS, and return the variables in `keep`."""

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        """The log density, with its Jacobian, at each row of unconstrained values; -inf where it fails."""
