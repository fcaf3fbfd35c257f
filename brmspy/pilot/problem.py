"""A model as the pilot takes it: its blocks in the program's order, on few rows, with a first guess."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.model import design_cells
from brmspy.model.curves import finite_start
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import scalar_key
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.curves import CurveEstimator, curve_scales
from brmspy.pilot.estimate import Estimator, GeneralEstimator, NormalEstimator
from brmspy.pilot.population import Population, lay_out
from brmspy.pilot.related_levels import Bases, choose_bases, rotated_by_levels, with_bases
from brmspy.pilot.rows import (
    RowDesign,
    count_repeats,
    informative_rows,
    is_normal_linear,
    rotated_rows,
    row_design,
    scale_weights,
)
from brmspy.pilot.sweeps import Sweep, find_sweep, no_sweep
from brmspy.pilot.threshold_groups import GroupedThresholdsEstimator
from brmspy.priors import Density
from brmspy.priors.density import unconstrain
from brmspy.priors.scope import Correlation

Place = int | tuple[int, int]
"""An entry of the population vector, or the block and the column of an SD."""
PENALTIES = -1
"""Stands for the block of the penalised terms' SDs."""
START = "population"
"""The key, among the values that a pilot holds, of a population vector to start from."""
_LINKS_WITH_UNITS = ("identity", "inverse", "1/mu^2", "sqrt", "softplus", "squareplus")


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
    def __init__(self, original: Model, keeps_rows: bool = False, may_follow: bool = True) -> None:
        """With `keeps_rows`, none are merged or rotated. Without `may_follow`, any last block is swept."""
        self.keeps_rows, self._may_follow = keeps_rows, may_follow
        self.original, self.population, self.cells = original, lay_out(original), design_cells(original)
        design = row_design(original, self.cells.first)
        rows = informative_rows(original, self.cells)
        self._informative = design if len(rows) == self.cells.size else row_design(original, rows)
        self.placements, self.sweeps = _place_blocks(original, self.population, self._informative, may_follow)
        self.model = arrange(original, self.placements)
        self.has_likelihood = original.sample_prior != "only"
        is_normal = self.has_likelihood and not keeps_rows and is_normal_linear(self.model)
        self.normal = rotated_rows(self.model, self.cells) if is_normal else None
        self.guess, self.scales = _starting_point(original, self.population)
        if original.has_curves:
            self.scales = curve_scales(
                original, self.population, row_design(original), self.guess, self.scales
            )
        sizes = [np.abs(columns).mean(axis=0) for columns in design.fixed]
        # By coefficient, a value that moves its predictor a long way.
        self.reaches = np.concatenate(
            [self.scales[p] / np.where(s > 0, s, np.inf) for p, s in enumerate(sizes)]
        )
        self.bases: Bases = {}
        if any(block.covariance for block in original.blocks):
            self._relate_levels()

    def _relate_levels(self) -> None:
        if self.normal and (rotated := rotated_by_levels(self.model, self.normal)):
            self.normal, self.bases = rotated
            self.sweeps = [no_sweep(block, self.population) for block in self.model.blocks]
            return
        if self.has_likelihood:
            with suppress(np.linalg.LinAlgError, ValueError):
                self.bases = choose_bases(self.model, self.population, self.estimator().run())
        related = (block.related for block in self.model.blocks)
        self.bases = self.bases or {i: each.root for i, each in enumerate(related) if each}

    @cached_property
    def counted(self) -> Model:
        if self.keeps_rows:
            return self.model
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

    def sweeps_without(self, places: IntArray) -> list[Sweep]:
        """Where these coefficients must not absorb anything."""
        if not any(sweep.absorption[places].any() for sweep in self.sweeps):
            return self.sweeps
        sweeps = []
        for block, placed in zip(self.model.blocks, self.placements, strict=True):
            is_last = self._may_follow and placed is self.placements[-1]
            sweep = find_sweep(
                self.original, placed.source, self._informative, self.population, is_last, places
            )
            sweep = sweep.reordered(placed.columns)
            for members in (list(each.members) for each in block.correlations):  # As `_column_order` needs.
                sweep.counts[members] = np.minimum.accumulate(sweep.counts[members][::-1])[::-1]
            sweeps.append(sweep)
        return sweeps

    def rows_of(self, model: Model, held: Arrays | None) -> RowDesign:
        return row_design(model, held=held)

    def estimator(self, held: Arrays | None = None, detour: Detour = DIRECT) -> Estimator:
        """A pilot at the first guess, ready to run."""
        model, population = self.model if self.normal else self.counted, self.population
        if detour.priors or detour.left_out is not None:
            model, population = _varied(model, population, self.priors | dict(detour.priors), detour.left_out)
        guess = population.adopt((held or {}).get(START, self.guess), self.population)
        design = self.normal.design if self.normal else self.rows_of(model, held)
        is_diagonal = self.normal is not None and self.normal.is_diagonal
        effects = list(with_bases(design, {} if is_diagonal else self.bases).effects)
        for i, scales in detour.level_scales.items():
            effects[i] = replace(effects[i], matrix=effects[i].matrix * scales[effects[i].index, None])
        design = replace(design, effects=tuple(effects))
        if self.normal is not None:
            return NormalEstimator(model, population, replace(self.normal, design=design), guess, self.scales)
        is_grouped = len(model.responses) == 1 and model.responses[0].observations.threshold_group is not None
        general = GroupedThresholdsEstimator if is_grouped and population.scalar_priors else GeneralEstimator
        kind = CurveEstimator if model.has_curves else general
        return kind(model, population, design, guess, self.scales)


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
    model: Model, population: Population, design: RowDesign, may_follow: bool
) -> tuple[tuple[Placement, ...], list[Sweep]]:
    """Fewest levels first, which puts each block after those that it is nested in."""
    order = sorted(
        range(len(model.blocks)), key=lambda i: (len(model.blocks[i].levels), not model.blocks[i].covariance)
    )
    placements, sweeps = [], []
    for i in order:
        sweep = find_sweep(model, i, design, population, is_last=may_follow and i == order[-1])
        placements.append(Placement(i, _column_order(model.blocks[i], sweep.counts)))
        sweeps.append(sweep.reordered(placements[-1].columns))
    return tuple(placements), sweeps


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a block of the program comes from in the model."""

    source: int
    columns: IntArray


def _column_order(block: GroupBlock, swept: IntArray | None = None) -> IntArray:
    """Correlated sets first, each in one run.

    The covariance's factor is triangular, so sweeping a column moves the later ones of its set too:
    those that give up the fewest directions go first.
    """
    counts = np.zeros(len(block.coefs)) if swept is None else swept
    order = [
        k for correlation in block.correlations for k in sorted(correlation.members, key=lambda k: counts[k])
    ]
    return np.array(order + [k for k in range(len(block.coefs)) if k not in order], dtype=np.int64)


def arrange(model: Model, placements: Sequence[Placement]) -> Model:
    return replace(model, blocks=tuple(_reorder(model.blocks[p.source], p.columns) for p in placements))


def _reorder(block: GroupBlock, columns: IntArray) -> GroupBlock:
    new_places = np.argsort(columns)
    is_unchanged = np.array_equal(columns, np.arange(len(columns)))
    return replace(
        block,
        matrix=block.matrix if is_unchanged else block.matrix[..., columns],
        coefs=tuple(block.coefs[k] for k in columns),
        predictors=tuple(block.predictors[k] for k in columns),
        sds=tuple(block.sds[k] for k in columns),
        correlations=tuple(_renumber(correlation, new_places) for correlation in block.correlations),
    )


def _renumber(correlation: Correlation, new_places: IntArray) -> Correlation:
    places = new_places[list(correlation.members)]
    order, scale = np.argsort(places), correlation.prior.scale
    moved = tuple(tuple(scale[row][column] for column in order) for row in order) if scale else ()
    return Correlation(tuple(places[order].tolist()), replace(correlation.prior, scale=moved))


def _starting_point(model: Model, population: Population) -> tuple[FloatArray, FloatArray]:
    """A first guess at the population, inside the support, and the size of a large move of each input."""
    guess, values = finite_start(model, np.random.default_rng(0)), np.zeros(population.size)
    for key, places in population.of_key.items():
        values[places] = guess[key]
    scalars = values[population.n_linear :]
    for (position, dpar), place in population.scalars.items():
        scalars[place] = unconstrain(
            guess[scalar_key(model, position, dpar)], population.scalar_priors[place]
        )
    for position, own in population.thresholds.items():
        intercept, distances = own.coordinates(guess)
        scalars[own.places] = [
            unconstrain(value, population.scalar_priors[place])
            for value, place in zip(distances, own.places, strict=True)
        ]
        if own.has_intercept:
            values[population.intercepts[model.responses[position].predictors["mu"]]] = intercept[0]

    scales = np.ones(len(model.predictors) + len(population.scalar_priors))
    for response in model.responses:
        start = response.family.start(response.observations)
        for dpar, position in response.predictors.items():
            if (link := response.family.link(dpar)).name in _LINKS_WITH_UNITS and dpar in start:
                scales[position] = _typical_move(model, position, float(link.apply(start[dpar])))
    return values, scales


def _typical_move(model: Model, position: int, level: float) -> float:
    predictor = model.predictors[position]
    response = model.responses[predictor.response]
    family, dpar = response.family.owner(predictor.dpar)
    if dpar != "mu":
        return abs(level) / 3 or 1.0
    start = family.start(response.observations)
    if scale := start[family.noise] if family.noise else family.distribution.scale_of_mu(start):
        return scale
    lower, _ = family.bounds("mu", response.observations)
    move = (
        abs(level) / 3 if np.isfinite(lower) else float(np.std(family.link().apply(response.observations.y)))
    )
    return move if np.isfinite(move) and move > 0 else 1.0
