"""From a model to everything that its fast program takes as data."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace

import numpy as np

from brmspy.distinct import Distinct
from brmspy.likelihood.pilot.arrangement import Placement, arrange, column_order
from brmspy.likelihood.pilot.bounds import latent_mode
from brmspy.likelihood.pilot.compression import NormalRows, compress, is_normal_linear
from brmspy.likelihood.pilot.coordinates import BlockCoordinates, Coordinates, choose_coordinates
from brmspy.likelihood.pilot.estimate import Estimate, Estimator
from brmspy.likelihood.pilot.estimate_general import GeneralEstimator
from brmspy.likelihood.pilot.estimate_normal import NormalEstimator
from brmspy.likelihood.pilot.integration import (
    can_integrate,
    outlasts_rounding,
    pays_to_integrate,
    sorted_by_last_block,
)
from brmspy.likelihood.pilot.population import Population, lay_out
from brmspy.likelihood.pilot.rows import RowDesign, count_repeats, informative_rows, row_design
from brmspy.likelihood.pilot.start import first_guess
from brmspy.likelihood.pilot.sweeps import MANY_LEVELS, Sweep, find_sweep, no_sweep, without_harmful
from brmspy.model import design_cells
from brmspy.model.records import Model


@dataclass(frozen=True, eq=False)
class Plan:
    model: Model
    """With its blocks and their columns as `placements` orders them."""
    placements: tuple[Placement, ...]
    population: Population
    cells: Distinct
    normal: NormalRows | None
    coordinates: Coordinates
    is_integrated: bool = False
    """Whether the last block's effects are integrated out."""

    @property
    def sampled_blocks(self) -> tuple[BlockCoordinates, ...]:
        blocks = self.coordinates.blocks
        return (*blocks[:-1], blocks[-1].without_levels()) if self.is_integrated else blocks

    def integrated(self) -> Plan:
        assert self.normal is not None
        return replace(self, normal=sorted_by_last_block(self.normal), is_integrated=True)


def make_plan(original: Model) -> Plan:
    population, cells = lay_out(original), design_cells(original)
    design = row_design(original, cells.first)
    rows = informative_rows(original, cells)
    informative = design if len(rows) == cells.size else row_design(original, rows)
    placements, sweeps = _place_blocks(original, population, informative)
    model = arrange(original, placements)
    has_likelihood = model.sample_prior != "only"
    normal = compress(model, cells) if has_likelihood and is_normal_linear(model) else None

    with np.errstate(all="ignore"):
        start = first_guess(model, population, design)

        def estimator() -> Estimator:
            if normal is not None:
                return NormalEstimator(model, population, normal, *start)
            counted = arrange(count_repeats(original, cells), placements)
            return GeneralEstimator(counted, population, row_design(counted), *start)

        if has_likelihood:
            with suppress(np.linalg.LinAlgError, ValueError):
                pilot = estimator()
                estimate = pilot.run()
                harmless = without_harmful(sweeps, model, population, estimate)
                coordinates = choose_coordinates(model, population, estimate, harmless)
                if _is_finite(coordinates):
                    plan = Plan(model, placements, population, cells, normal, coordinates)
                    return plan.integrated() if _should_integrate(pilot, estimate) else plan
        unswept = [no_sweep(block, population) for block in model.blocks]
        coordinates = choose_coordinates(model, population, _uninformed(estimator()), unswept)
    return Plan(model, placements, population, cells, normal, coordinates)


def _should_integrate(pilot: Estimator, estimate: Estimate) -> bool:
    return (
        isinstance(pilot, NormalEstimator)
        and can_integrate(pilot.model, pilot.normal)
        and len(pilot.model.blocks[-1].levels) >= MANY_LEVELS
        and pays_to_integrate(estimate)
        and outlasts_rounding(pilot)
    )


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


def _is_finite(value: object) -> bool:
    if is_dataclass(value):
        return all(_is_finite(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, tuple | dict):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return value is None or bool(np.isfinite(np.asarray(value)).all())


def _uninformed(estimator: Estimator) -> Estimate:
    """No evidence from the data: the coordinates are then the plain ones, shifted and scaled."""
    is_proper = estimator.peak_precision > 0
    estimator.values[estimator.linear][is_proper] = estimator.prior_mean[is_proper]
    if estimator.model.sample_prior == "only":
        # The response may be a placeholder, in other units than the priors.
        for place, prior in enumerate(estimator.population.scalar_priors, start=estimator.linear.stop):
            if prior.is_proper:
                estimator.values[place] = latent_mode(prior)
    shape = (estimator.design.size, len(estimator.scales))
    trust = tuple(np.zeros(effects.shape) for effects in estimator.effects)
    return estimator.estimate(np.zeros(shape), np.zeros((*shape, shape[1])), trust)
