"""The draws of group effects, coefficient by coefficient."""

from __future__ import annotations

from dataclasses import dataclass

from brmspy.arrays import FloatArray
from brmspy.parameters.naming import Owner
from brmspy.posterior.record import Posterior


@dataclass(frozen=True, eq=False)
class GroupEffects:
    group: str
    levels: tuple[str, ...]
    prefix: str
    coef: str
    values: FloatArray
    """Draws x levels."""

    @property
    def label(self) -> str:
        return self.prefix + self.coef

    @property
    def variable(self) -> str:
        return f"r_{self.group}_{Owner(self.prefix).suffix}" if self.prefix else f"r_{self.group}"


def group_effects(posterior: Posterior) -> list[GroupEffects]:
    model = posterior.model
    return [
        GroupEffects(
            block.group, block.levels, model.predictors[position].prefix, coef, values.effects[..., k]
        )
        for block, values in zip(model.blocks, posterior.draws.blocks, strict=True)
        for k, (coef, position) in enumerate(zip(block.coefs, block.predictors, strict=True))
    ]
