"""A program that samples a model's factor smooths as group terms, and reads its draws as the model's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from brmspy.arrays import FloatArray
from brmspy.model import Draws, Model
from brmspy.model.mixtures import mixtures_of
from brmspy.model.term_blocks import from_term_blocks, with_term_blocks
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
        return from_term_blocks(self.model, self.sampled.model, self.sampled.read(variables))


def to_sample(model: Model) -> Model:
    """A mixture keeps its smooths, since the search for its modes matches group effects by their names."""
    return model if any(mixtures_of(model)) else with_term_blocks(model)


def read_as(model: Model, program: Program) -> Program:
    """The program is that of `to_sample(model)`."""
    fields: dict[str, Any] = {**vars(program), "model": model, "sampled": program}
    return program if program.model is model else _Regrouped(**fields)
