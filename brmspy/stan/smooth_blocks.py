"""A program that samples a model's factor smooths as group terms, and reads its draws as the model's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from brmspy.arrays import FloatArray
from brmspy.model import Draws, Model
from brmspy.model.smooth_blocks import from_smooth_blocks
from brmspy.stan.program import Program


@dataclass(frozen=True, eq=False)
class _Regrouped(Program):
    sampled: Program = field(kw_only=True)

    @property
    def outputs(self) -> list[str]:
        return self.sampled.outputs

    @property
    def landmarks(self) -> list[str]:
        return self.sampled.landmarks

    def read(self, variables: Mapping[str, FloatArray]) -> Draws:
        return from_smooth_blocks(self.model, self.sampled.model, self.sampled.read(variables))


def read_as(model: Model, program: Program) -> Program:
    """The program is that of `with_smooth_blocks(model)`."""
    return (
        program if program.model is model else _Regrouped(**vars(program) | {"model": model}, sampled=program)
    )
