"""What sampling leaves behind: plain data, with no engine object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from brmspy.arrays import FloatArray

if TYPE_CHECKING:
    from brmspy.backends.protocol import SamplerSettings
    from brmspy.backends.settings import FitSettings
    from brmspy.model.draws import Draws
    from brmspy.model.records import Model


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    model: Model
    draws: Draws
    statistics: Mapping[str, FloatArray]
    """Chains x draws, under Stan's names: `lp__`, `divergent__` and the rest."""
    settings: FitSettings
    """What the user asked for, with the seed and the engine filled in. Refits inherit these."""
    sampler: SamplerSettings
    """What the engine ran, with every default resolved."""
    engine: str
    engine_version: str
    code: str
    """The Stan program that was sampled."""

    @property
    def n_chains(self) -> int:
        return self.statistics["lp__"].shape[0]

    @property
    def n_draws(self) -> int:
        """Over all chains."""
        return self.statistics["lp__"].size

    def by_chain(self, values: FloatArray) -> FloatArray:
        """Draws x anything, as chains x draws x the same."""
        return values.reshape(*self.statistics["lp__"].shape, *values.shape[1:])
