"""A model as the pilot takes it: its blocks in the program's order, on as few rows as will do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from brmspy.arrays import BoolArray, FloatArray
from brmspy.model import Model, design_cells
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.arrangement import Placement, arrange, column_order
from brmspy.pilot.compression import compress, is_normal_linear
from brmspy.pilot.estimate import Estimator
from brmspy.pilot.estimate_general import GeneralEstimator
from brmspy.pilot.estimate_normal import NormalEstimator
from brmspy.pilot.population import Population, lay_out
from brmspy.pilot.rows import (
    RowDesign,
    count_repeats,
    informative_rows,
    row_design,
    scale_weights,
)
from brmspy.pilot.start import starting_point
from brmspy.pilot.sweeps import Sweep, find_sweep
from brmspy.priors import Density

Place = int | tuple[int, int]
"""An entry of the population vector, or the block and the column of an SD."""
PENALTIES = -1
"""Stands for the block of the penalised terms' SDs."""


@dataclass(frozen=True, eq=False)
class Detour:
    """A variant of the model. A pilot that starts from its fit may reach another mode of the real one."""

    priors: Mapping[Place, Density] = field(default_factory=dict)
    left_out: BoolArray | None = None
    """Over the rows of `Problem.counted`."""
    level_scales: Mapping[int, FloatArray] = field(default_factory=dict)
    """By block, a multiple of the SDs for each level. It stands for heavy tails, so outlasts the detour."""


DIRECT = Detour()


class Problem:
    def __init__(self, original: Model) -> None:
        self.original, self.population, self.cells = original, lay_out(original), design_cells(original)
        design = row_design(original, self.cells.first)
        rows = informative_rows(original, self.cells)
        informative = design if len(rows) == self.cells.size else row_design(original, rows)
        self.placements, self.sweeps = _place_blocks(original, self.population, informative)
        self.model = arrange(original, self.placements)
        self.has_likelihood = original.sample_prior != "only"
        is_normal = self.has_likelihood and is_normal_linear(self.model)
        self.normal = compress(self.model, self.cells) if is_normal else None
        self.guess, self.scales = starting_point(self.model, self.population)
        sizes = [np.abs(columns).mean(axis=0) for columns in design.fixed]
        # By coefficient, a value that moves its predictor a long way.
        self.reaches = np.concatenate(
            [self.scales[p] / np.where(s > 0, s, np.inf) for p, s in enumerate(sizes)]
        )

    @cached_property
    def counted(self) -> Model:
        return arrange(count_repeats(self.original, self.cells), self.placements)

    @cached_property
    def priors(self) -> dict[Place, Density]:
        priors: dict[Place, Density] = dict(enumerate(self.population.priors))
        for i, block in enumerate(self.model.blocks):
            priors |= {(i, k): sd.prior for k, sd in enumerate(block.sds)}
        stated = {prior.target.class_ for prior in self.model.priors.stated}
        for k, sd in enumerate(each.sd for each in self.population.penalised):
            priors |= {(PENALTIES, k): sd.parameters[0].prior} if sd.entries[0].class_ in stated else {}
        return priors

    def estimator(self, held: Arrays | None = None, detour: Detour = DIRECT) -> Estimator:
        """A pilot at the first guess, ready to run."""
        model, population = self.model if self.normal else self.counted, self.population
        if detour.priors or detour.left_out is not None:
            model, population = _varied(model, population, self.priors | dict(detour.priors), detour.left_out)
        guess = population.adopt(self.guess, self.population)
        design = self.normal.design if self.normal else row_design(model, held=held)
        effects = list(design.effects)
        for i, scales in detour.level_scales.items():
            effects[i] = replace(effects[i], matrix=effects[i].matrix * scales[effects[i].index, None])
        design = replace(design, effects=tuple(effects))
        if self.normal is not None:
            return NormalEstimator(model, population, replace(self.normal, design=design), guess, self.scales)
        return GeneralEstimator(model, population, design, guess, self.scales)


def _varied(
    model: Model, population: Population, priors: Mapping[Place, Density], left_out: BoolArray | None
) -> tuple[Model, Population]:
    blocks = tuple(
        replace(block, sds=tuple(replace(sd, prior=priors[i, k]) for k, sd in enumerate(block.sds)))
        for i, block in enumerate(model.blocks)
    )
    penalised = list(population.penalised)
    for k, each in enumerate(penalised):
        if prior := priors.get((PENALTIES, k)):
            penalised[k] = replace(
                each, sd=replace(each.sd, parameters=[replace(each.sd.parameters[0], prior=prior)])
            )
    model = model if left_out is None else scale_weights(model, np.where(left_out, 0.0, 1.0))
    own = tuple(priors[place] for place in range(population.size))
    return replace(model, blocks=blocks), replace(population, priors=own, penalised=tuple(penalised))


def _place_blocks(
    model: Model, population: Population, design: RowDesign
) -> tuple[tuple[Placement, ...], list[Sweep]]:
    """Fewest levels first, which puts each block after those that it is nested in."""
    order = sorted(range(len(model.blocks)), key=lambda i: len(model.blocks[i].levels))
    placements, sweeps = [], []
    for i in order:
        sweep = find_sweep(model, i, design, population, is_last=i == order[-1])
        placements.append(Placement(i, column_order(model.blocks[i], sweep.counts)))
        sweeps.append(sweep.reordered(placements[-1].columns))
    return tuple(placements), sweeps
