"""The fast program: the textbook's density on as few rows as will do, in the pilot's coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.pilot import Plan
from brmspy.likelihood.pilot.integration import can_integrate
from brmspy.likelihood.pilot.rows import RowDesign, row_design
from brmspy.model import GroupBlock, Model
from brmspy.stan.fast_data import coordinate_data, correlation_kinds, integration_data, spread_priors
from brmspy.stan.fast_rows import predictor_rows
from brmspy.stan.likelihood import Likelihood, can_merge_rows, render_likelihood
from brmspy.stan.names import all_smooth_names, simplex_names
from brmspy.stan.program import STAN_ADAPT_DELTA, Program
from brmspy.stan.shared import (
    NO_LIKELIHOOD,
    block_context,
    shared_context,
    shared_data,
)
from brmspy.stan.slots import Slot, model_slots
from brmspy.stan.templates import render, render_program

WARMUP, ADAPT_DELTA = 300, 0.9
"""Short, since the chains start in place; and careful, since an SD bends the posterior."""
MANY_DIMENSIONS = 200
"""From here on, Stan's own adapt_delta gives steps as short as ours gives a small model."""
JITTER = 1.5
"""Chains start within this many posterior SDs of the pilot, so that R-hat still means something."""


def program_for(original: Model, plan: Plan) -> Program:
    model, slots = plan.model, model_slots(plan.model)
    is_merged = model.sample_prior == "only" or can_merge_rows(model)
    rows = plan.cells.first if is_merged else slice(None)
    design = plan.normal.design if plan.normal else row_design(model, rows)
    likelihood = _likelihood(plan, is_merged)

    data = shared_data(model, slots, plan.population, design, rows) | dict(likelihood.data)
    data |= predictor_rows(model, _sampled(design, plan), data)
    coordinates, log_determinant = coordinate_data(plan, slots)
    may_integrate = can_integrate(model, plan.normal)
    data |= coordinates | (integration_data(plan) if may_integrate else {})
    data["log_constant"] += log_determinant + (plan.normal.log_constant if plan.normal else 0)
    blocks = [_block(model, block, number) for number, block in enumerate(model.blocks, start=1)]
    if may_integrate:
        blocks[-1]["can_integrate"] = True
    code = render_program(
        "fast.stan.j2",
        **shared_context(model, slots, likelihood, design),
        blocks=blocks,
        has_bounded=len(plan.coordinates.bounded) > 0,
        has_scalars=len(plan.population.scalar_priors) > 0,
    )
    shapes = _coordinate_shapes(plan, slots)
    is_bent = "z_spreads" in shapes and sum(map(prod, shapes.values())) < MANY_DIMENSIONS
    adapt_delta = ADAPT_DELTA if is_bent else STAN_ADAPT_DELTA
    simplexes = dict(zip(simplex_names(model), plan.simplexes, strict=True))
    start = partial(_start, shapes, simplexes)
    centre = {name: np.zeros(shape) for name, shape in shapes.items()} | simplexes
    return Program(code, data, WARMUP, adapt_delta, original, plan.placements, start, centre)


def _sampled(design: RowDesign, plan: Plan) -> RowDesign:
    if not plan.is_integrated:
        return design
    return replace(design, effects=(*design.effects[:-1], replace(design.effects[-1], n_levels=0)))


def _likelihood(plan: Plan, is_merged: bool) -> Likelihood:
    if plan.model.sample_prior == "only":
        return NO_LIKELIHOOD
    if plan.normal is None:
        return render_likelihood(plan.model, plan.cells.of_row if is_merged else None)
    data = {"y": plan.normal.y, "leftover": plan.normal.leftover, "count": plan.normal.count}
    return Likelihood(render("normal/declarations.stan"), render("normal/statements.stan"), data)


def _block(model: Model, block: GroupBlock, number: int) -> dict[str, Any]:
    return block_context(model, block, number) | {"kinds": correlation_kinds(block)}


def _coordinate_shapes(plan: Plan, slots: Sequence[Slot]) -> dict[str, tuple[int, ...]]:
    """The variables of the parameters block but the simplexes, in its order."""
    model, coordinates = plan.model, plan.coordinates
    counts = {"bounded": len(coordinates.bounded), "spreads": len(spread_priors(slots))}
    shapes = {"z_population": coordinates.root.shape[1:]}
    shapes |= {f"z_{name}": (count,) for name, count in counts.items() if count}
    for name, smooth in zip(all_smooth_names(model), coordinates.smooths, strict=True):
        shapes[f"z_{name}"] = smooth.score.shape
    for number, block in enumerate(plan.sampled_blocks, start=1):
        shapes |= {f"z_pairs_{number}": block.correlation_centre.shape, f"z_{number}": block.score.shape}
    if coordinates.rescor_warp is not None:
        shapes["z_rescor"] = coordinates.rescor_warp.shape[1:]
    return shapes


def _start(
    shapes: dict[str, tuple[int, ...]], simplexes: dict[str, FloatArray], rng: np.random.Generator
) -> dict[str, Any]:
    shaken = {name: shares * rng.uniform(0.7, 1.3, len(shares)) for name, shares in simplexes.items()}
    starts = {name: rng.uniform(-JITTER, JITTER, shape) for name, shape in shapes.items()}
    return starts | {name: shares / shares.sum() for name, shares in shaken.items()}
