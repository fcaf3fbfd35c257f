"""What sampling leaves behind: plain data, with no engine object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.backends.cmdstan.installation import find_cmdstan
from brmspy.errors import warn
from brmspy.model import BlockDraws, prior_draws
from brmspy.model.names import scalar_key
from brmspy.posterior.uncertainty import Sampled

if TYPE_CHECKING:
    from brmspy.backends.protocol import SamplerSettings
    from brmspy.backends.settings import FitSettings
    from brmspy.model import Draws
    from brmspy.model.model import Model
    from brmspy.posterior.modes import Modes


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
    """The Stan program that was sampled. Empty if there are `part_codes`."""
    prior_draws: Mapping[str, FloatArray] | None = None
    """brms's `prior_*` columns. They are drawn here, once, so that a saved fit keeps the same ones."""
    modes: Modes | None = None
    """Where the chains found several."""
    conflicts: Mapping[str, float] = field(default_factory=dict)
    """By parameter, what the data alone say where its prior all but rules that out."""
    collapses: tuple[str, ...] = ()
    """The tied values onto which a mixture's component collapsed, in searches that were discarded."""
    part_codes: tuple[str, ...] = ()
    """The programs of the model's independent parts, if those were sampled apart."""

    def __post_init__(self) -> None:
        # Nearly all later work reads one level's draws at a time, several times faster if they are adjacent.
        keys = [BlockDraws.keys(position).effects for position in range(len(self.model.blocks))]
        if unordered := [key for key in keys if not self.draws[key].flags.f_contiguous]:
            ordered = {key: np.asfortranarray(self.draws[key]) for key in unordered}
            object.__setattr__(self, "draws", self.draws.replacing(ordered))
        if self.prior_draws is None and self.model.sample_prior == "yes":
            rng = np.random.default_rng(self.sampler.seed)
            object.__setattr__(self, "prior_draws", prior_draws(self.model, rng, self.n_draws))

    @property
    def n_chains(self) -> int:
        return self.statistics["lp__"].shape[0]

    @property
    def n_draws(self) -> int:
        """Over all chains."""
        return self.statistics["lp__"].size

    @property
    def uncertainty(self) -> Sampled:
        return Sampled()

    def for_levels(self) -> Posterior:
        return self

    @property
    def has_several_modes(self) -> bool:
        """Whether the draws are a mixture in which the lesser modes matter."""
        return self.modes is not None and self.modes.matter

    def scalars(self, response: int) -> dict[str, FloatArray]:
        """The draws of a family's parameters that have no formula."""
        dpars = self.model.responses[response].scalars
        return {dpar: self.draws[scalar_key(self.model, response, dpar)] for dpar in dpars}

    def refit_settings(self) -> FitSettings:
        """`settings`, on the embedded engine if the fit came from CmdStan and this machine lacks it."""
        if self.settings.backend != "cmdstan" or find_cmdstan() is not None:
            return self.settings
        warn(
            "This fit was sampled by CmdStan, which is not installed here. Refitting on the embedded engine."
        )
        return replace(self.settings, backend="embedded")

    def by_chain(self, values: FloatArray) -> FloatArray:
        """Draws x anything, as chains x draws x the same."""
        return values.reshape(*self.statistics["lp__"].shape, *values.shape[1:])
