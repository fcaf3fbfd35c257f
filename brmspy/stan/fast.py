"""The fast program: the textbook's density on as few rows as will do, in the pilot's coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from brmspy.arrays import Distinct, FloatArray, IntArray, by_member, distinct_rows
from brmspy.model import GroupBlock, Model, bound_terms, declarations
from brmspy.model.names import predictor_tag
from brmspy.parameters.neighbours import StandardNormals
from brmspy.pilot import Plan
from brmspy.pilot.coordinates import scaling_block
from brmspy.pilot.integration import can_integrate
from brmspy.pilot.rows import ROUNDING, RowDesign, columns_of, row_design
from brmspy.solver.crossproducts import Effects
from brmspy.stan.latent import latent_text, noisy_sources
from brmspy.stan.likelihood import Likelihood, can_merge_rows, render_likelihood
from brmspy.stan.pilot_data import (
    correlation_kinds,
    has_bounds,
    integration_data,
    pilot_data,
    sd_priors,
    slot_sources,
)
from brmspy.stan.program import STAN_ADAPT_DELTA, Program
from brmspy.stan.series import series_part
from brmspy.stan.slots import Slot, model_slots
from brmspy.stan.templates import render, render_program
from brmspy.stan.textbook import (
    NO_LIKELIHOOD,
    block_context,
    member_suffixes,
    textbook_context,
    textbook_data,
    textbook_start,
)

WARMUP, ADAPT_DELTA = 300, 0.9
"""Short, since the chains start in place; and careful, since an SD bends the posterior."""
MANY_DIMENSIONS = 200
"""From here on, Stan's own adapt_delta gives steps as short as ours gives a small model."""
JITTER = 1.5
"""Chains start within this many posterior SDs of the pilot, so that R-hat still means something."""
LOOKUP_COST = 3
"""A row's look-up costs about as much as this many of a matrix product's terms."""
MANY_ROWS = 500
"""A product with fewer distinct rows of X costs too little to be worth avoiding."""
_NO_COLUMNS = np.zeros(0, dtype=np.int64)


def program_for(original: Model, plan: Plan) -> Program:
    model, series = plan.model, series_part(plan.model, plan.series)
    sources = {**slot_sources(plan), **series.sources}
    slots = model_slots(model, sources | noisy_sources(model))
    latent = latent_text(model, plan.latent)
    is_merged = model.sample_prior == "only" or can_merge_rows(model)
    rows = plan.cells.first if is_merged else slice(None)
    design = plan.normal.design if plan.normal else row_design(model, rows)
    likelihood = _likelihood(plan, is_merged)

    data = {
        "N": design.size,
        **textbook_data(model, slots, None if plan.normal else rows),
        **likelihood.data,
        **latent.data,
    }
    for position, (columns, offset) in enumerate(zip(design.fixed, design.offsets, strict=True)):
        tag, population = predictor_tag(model, position), plan.population
        own = {key: at - population.of_predictor[position].start for key, at in population.of_key.items()}
        data[f"X_{tag}"] = columns[:, own[f"b_{tag}"]]
        data |= {f"offset_{tag}": offset} if offset.any() else {}
        if plan.normal:  # Rotated rows are none of the data's, but each term is its columns times a vector.
            linear = [term.linear for term in bound_terms(model, position)]
            data |= {f"columns_{each.key}": columns[:, own[each.key]] for each in linear if each}
    data |= _predictor_rows(model, _sampled(design, plan), data)
    coordinates, log_determinant = pilot_data(plan, slots)
    may_integrate = can_integrate(model, plan.normal)
    data |= coordinates | (integration_data(plan) if may_integrate else {})
    data |= series.data
    data["log_constant"] += (
        series.log_determinant + log_determinant + (plan.normal.log_constant if plan.normal else 0)
    )
    blocks = [_block(model, block, number) for number, block in enumerate(model.blocks, start=1)]
    if may_integrate:
        blocks[-1]["can_integrate"] = True
    is_diagonal = plan.normal is not None and plan.normal.is_diagonal
    for i, basis in plan.bases.items():
        blocks[i]["has_basis"] = not is_diagonal
        data |= {} if is_diagonal else {f"basis_of_levels_{i + 1}": basis}
    shares = list(plan.population.sticks)
    normals = (*plan.population.penalised, *plan.population.scaled, *_of_fields(plan))
    whitened = [*(each.key for each in normals), *shares]
    code = render_program(
        "fast.stan.j2",
        **textbook_context(model, slots, likelihood, design.offsets, whitened, plan.normal is not None),
        penalised=plan.population.penalised,
        scaled=plan.sampled_scaled,
        integrated_terms=() if plan.sampled_scaled else plan.population.scaled,
        has_sds="n_sds" in data,
        blocks=blocks,
        scaling=scaling_block(model) + 1,
        is_marginal=is_diagonal and plan.is_integrated,
        shares=shares,
        series=series.text,
        latent=latent,
        follows_sigma=plan.coordinates.following is not None,
        vanishing=[each.slopes is None for each in plan.coordinates.vanishing],
        walls=plan.walls,
        pseudo_priors=plan.pseudo_priors and plan.pseudo_priors.position + 1,
        orders=[bool(each.places[0] >= plan.population.n_linear) for each in plan.orders],
        has_bounded="n_near" in data,
        is_idle="z_idle" in _coordinate_shapes(plan, slots),
        has_sd_bounds="sd_bounds" in data,
        has_scalar_bounds="scalar_bounds" in data,
        has_scalars=len(plan.population.scalar_priors) > 0,
    )
    shapes = _coordinate_shapes(plan, slots)
    shapes |= {name: each.shape for name, each in latent.start.items()}
    is_bent = (
        bool({"z_sds", "z_autocor"} & shapes.keys()) and sum(map(prod, shapes.values())) < MANY_DIMENSIONS
    )
    adapt_delta = ADAPT_DELTA if is_bent else STAN_ADAPT_DELTA
    own = textbook_start(
        model, slots, {d.key: d.typical() for d in declarations(model)} | dict(plan.held), whitened
    )
    own |= series.start
    centre = {name: np.zeros(shape) for name, shape in shapes.items()} | own
    placed = plan.placements[: len(original.blocks)]  # Without any block of latent residuals.
    orders = [each.source for each in placed], [each.columns for each in placed]
    bases = {f"r_{i + 1}": basis for i, basis in plan.bases.items() if is_diagonal}
    return Program(
        code, data, WARMUP, adapt_delta, original, *orders, partial(_start, shapes, own), centre, bases
    )


def _sampled(design: RowDesign, plan: Plan) -> RowDesign:
    if not plan.is_integrated:
        return design
    return replace(design, effects=(*design.effects[:-1], replace(design.effects[-1], n_levels=0)))


def _likelihood(plan: Plan, is_merged: bool) -> Likelihood:
    if plan.model.sample_prior == "only":
        return NO_LIKELIHOOD
    if plan.normal is None:
        return render_likelihood(
            plan.model, plan.cells.of_row if is_merged else None, plan.pseudo_priors is not None
        )
    data = {"y": plan.normal.y, "leftover": plan.normal.leftover, "count": plan.normal.count}
    name = "marginal.stan.j2" if plan.normal.is_diagonal and plan.is_integrated else "statements.stan"
    statements = render(f"normal/{name}", block=len(plan.model.blocks))
    return Likelihood(render("normal/declarations.stan"), statements, data)


def _block(model: Model, block: GroupBlock, number: int) -> dict[str, Any]:
    return block_context(model, block, number) | {"kinds": correlation_kinds(block)}


def _of_fields(plan: Plan) -> list[StandardNormals]:
    return [each for each in declarations(plan.model) if isinstance(each, StandardNormals)]


def _coordinate_shapes(plan: Plan, slots: Sequence[Slot]) -> dict[str, tuple[int, ...]]:
    """The variables of the parameters block that the pilot whitens, in its order."""
    coordinates = plan.coordinates
    n_sds = len(sd_priors(plan, slots))
    shapes = {"z_population": coordinates.root.shape[1:]}
    shapes |= {"z_near": coordinates.near_centre.shape} if has_bounds(plan) else {}
    shapes |= {"z_sds": (n_sds,)} if n_sds else {}
    shapes |= {f"z_{each.key}": each.shape for each in (*plan.population.penalised, *plan.sampled_scaled)}
    shapes |= {f"z_{each.key}": each.shape for each in _of_fields(plan)}
    for number, block in enumerate(plan.sampled_blocks, start=1):
        shapes |= {f"z_pairs_{number}": block.pair_map.shape[1:], f"z_{number}": block.score.shape}
    if coordinates.rescor_map is not None:
        shapes["z_rescor"] = coordinates.rescor_map.shape[1:]
    shapes |= {"z_autocor": plan.series.centre.shape} if plan.series else {}
    return shapes if any(map(prod, shapes.values())) else shapes | {"z_idle": (1,)}


def _start(
    shapes: dict[str, tuple[int, ...]], own: dict[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    # In many dimensions, only a variance of one is within reach of a full step.
    radii = {name: JITTER if prod(shape) < MANY_DIMENSIONS else 3**0.5 for name, shape in shapes.items()}
    return {name: rng.uniform(-radii[name], radii[name], shape) for name, shape in shapes.items()} | own


def _predictor_rows(model: Model, design: RowDesign, shared: Mapping[str, Any]) -> dict[str, Any]:
    """The design, with whatever repeats computed once and looked up. A block with no levels adds nothing."""
    data: dict[str, Any] = {}
    for position in range(len(model.predictors)):
        tag = predictor_tag(model, position)
        terms = {
            f"{number}_{tag}{suffix}": (
                Effects(*member, effects.n_levels),
                columns_of(block.predictors, position) if effects.n_levels else _NO_COLUMNS,
            )
            for number, (block, effects) in enumerate(zip(model.blocks, design.effects, strict=True), start=1)
            if position in block.predictors
            for suffix, member in zip(member_suffixes(block), by_member(effects), strict=True)
        }
        matrix = shared[f"X_{tag}"]
        stages = _stages(matrix, list(terms.values()))
        first = stages[0]
        data |= _named(tag, {"distinct": first.size, "X": matrix[first.first], "row": stages[-2].of_row + 1})
        for (name, (effects, columns)), before, own in zip(terms.items(), stages, stages[1:], strict=False):
            rows = _group_rows(effects.take(own.first), columns)
            data |= _named(name, {"distinct": own.size, "row": before.of_row[own.first] + 1} | rows)
        if terms:
            name, (effects, columns) = next(iter(terms.items()))
            is_worthwhile = (
                first.size > MANY_ROWS + LOOKUP_COST * effects.n_levels and data[f"patterns_{name}"]
            )
            means = _mean_effects(matrix, effects.matrix, columns) if is_worthwhile else None
            data[f"is_carried_{tag}"] = int(means is not None)
            data |= {} if means is None else _named(tag, {"distinct": len(means), "X": means})
    return data


def _mean_effects(fixed: FloatArray, varying: FloatArray, columns: IntArray) -> FloatArray | None:
    """A with X = Z A, if a block's columns span X. It then takes no pass over the rows to add X b."""
    means = np.zeros((varying.shape[1], fixed.shape[1]))
    means[columns] = np.linalg.lstsq(varying[:, columns], fixed)[0]
    means[columns] += np.linalg.lstsq(varying[:, columns], fixed - varying @ means)[0]  # To the last digits.
    is_exact = np.abs(fixed - varying @ means) <= ROUNDING * np.abs(fixed).mean(axis=0)
    return means if is_exact.all() else None


def _named(suffix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}_{suffix}": value for name, value in values.items()}


def _stages(matrix: FloatArray, terms: Sequence[tuple[Effects, IntArray]]) -> list[Distinct]:
    """The rows on which X, then each block, is added up; and last, all rows. Each repeats in the next.

    Two stages of one size are the same rows in the same order, which `repeated` relies on in Stan.
    """
    n_rows, width = matrix.shape
    stages = [distinct_rows(matrix.T, n_rows)]
    for effects, columns in terms:
        columns_seen = [effects.index, *effects.matrix.T[columns]] if len(columns) else []
        stages.append(distinct_rows([stages[-1].of_row, *columns_seen], n_rows))
    stages.append(Distinct(np.arange(n_rows), np.arange(n_rows)))
    costs = [width, *(LOOKUP_COST * 2 for _ in terms)]
    for stage, cost in reversed(list(enumerate(costs))):
        own, later = stages[stage].size, stages[stage + 1].size
        if own * cost + LOOKUP_COST * later >= later * cost:
            stages[stage] = stages[stage + 1]
    return stages


def _group_rows(effects: Effects, columns: IntArray) -> dict[str, Any]:
    """Tabulate levels x patterns for as many columns as keep the table small beside the rows."""
    n_rows, width = effects.matrix.shape
    tabled, others, kinds = [], [], distinct_rows([], n_rows)
    for column in columns:
        finer = distinct_rows([kinds.of_row, effects.matrix[:, column]], n_rows)
        if finer.size * effects.n_levels <= 2 * n_rows or finer.size == 1:
            tabled.append(column)
            kinds = finer
        else:
            others.append(column)
    pattern = np.zeros((width, kinds.size if tabled else 0))
    if tabled:
        pattern[tabled] = effects.matrix[np.ix_(kinds.first, tabled)].T
    return {
        "patterns": pattern.shape[1],
        "pattern": pattern,
        "cell": effects.index + effects.n_levels * kinds.of_row + 1,
        "others": len(others),
        "column": np.array(others, dtype=np.int64) + 1,
        "Z": effects.matrix[:, others].T,
        "level": effects.index + 1,
    }
