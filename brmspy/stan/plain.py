"""The textbook program, to read, publish or cross-check with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from brmspy.likelihood.pilot.arrangement import Placement
from brmspy.likelihood.pilot.bounds import constrain, inside, unconstrain
from brmspy.likelihood.pilot.population import Population, centred_thresholds, lay_out
from brmspy.likelihood.pilot.rows import RowDesign, even_simplexes, row_design
from brmspy.likelihood.pilot.start import first_guess
from brmspy.model import GroupBlock, Model
from brmspy.stan.likelihood import render_likelihood
from brmspy.stan.names import predictor_tag, simplex_names, smooth_names
from brmspy.stan.places import slot_places
from brmspy.stan.program import STAN_ADAPT_DELTA, STAN_WARMUP, Program
from brmspy.stan.shared import (
    NO_LIKELIHOOD,
    block_context,
    shared_context,
    shared_data,
)
from brmspy.stan.slots import Slot, model_slots
from brmspy.stan.templates import render_program


def plain_program(model: Model) -> Program:
    population, design, slots = lay_out(model), row_design(model), model_slots(model)
    likelihood = NO_LIKELIHOOD if model.sample_prior == "only" else render_likelihood(model)
    data = shared_data(model, slots, population, design, slice(None)) | dict(likelihood.data)
    for slot in slots:
        data |= {f"{slot.name}_{side}": value for side, value in slot.data_bounds.items()}
    blocks = []
    for number, block in enumerate(model.blocks, start=1):
        blocks.append(block_context(model, block, number) | {"sets": _sets(block, number)})
        data |= _block_data(model, block, number)
    context = shared_context(model, slots, likelihood, design)
    return Program(
        render_program("plain.stan.j2", **context, blocks=blocks),
        data,
        STAN_WARMUP,
        STAN_ADAPT_DELTA,
        model,
        tuple(Placement(i, np.arange(len(block.coefs))) for i, block in enumerate(model.blocks)),
        partial(_start, model, slots, population, design),
    )


def _sets(block: GroupBlock, number: int) -> list[dict[str, str]]:
    sets = []
    for i, correlation in enumerate(block.correlations, start=1):
        suffix = f"{number}" if len(correlation.members) == len(block.coefs) else f"{number}_{i}"
        sets.append({"name": f"L_{suffix}", "size": f"M_{suffix}", "kind": correlation.prior.name})
    return sets


def _block_data(model: Model, block: GroupBlock, number: int) -> dict[str, Any]:
    data: dict[str, Any] = {f"level_{number}": block.index + 1}
    for position in set(block.predictors):
        data[f"Z_{number}_{predictor_tag(model, position)}"] = block.matrix * np.equal(
            block.predictors, position
        )
    for names, correlation in zip(_sets(block, number), block.correlations, strict=True):
        name, prior = names["name"], correlation.prior
        data[f"{name}_{prior.name}"] = prior.args[0]
        if len(correlation.members) < len(block.coefs):
            data |= {names["size"]: len(correlation.members), f"{name}_at": np.add(correlation.members, 1)}
        if prior.scale:
            data[f"{name}_scale"] = np.array(prior.scale)
    return data


def _start(
    model: Model, slots: Sequence[Slot], population: Population, design: RowDesign, rng: np.random.Generator
) -> dict[str, Any]:
    """Near a model with no effects: for where Stan's random starts all fall outside the support."""
    guess, scales = first_guess(model, population, design)
    linear, latent = np.split(guess, [population.n_linear])
    for span, columns, scale in zip(population.of_predictor, design.fixed, scales, strict=False):
        reach = np.abs(columns).max(axis=0) * columns.shape[1]
        linear[span] += rng.uniform(-0.5, 0.5, len(reach)) * scale / np.where(reach > 0, reach, 1)
    latent += rng.uniform(-0.3, 0.3, len(latent))
    sources = {
        "population": linear,
        "scalars": np.array(list(map(constrain, latent, population.scalar_priors)), dtype=float),
        "spreads": _small_spreads(model, scales) * rng.uniform(0.5, 1.5),
    }
    places = slot_places(model, population, slots)
    values: dict[str, Any] = dict(zip(simplex_names(model), even_simplexes(model), strict=True))
    for slot in slots:
        start = sources[slot.source][places[f"{slot.name}_place"]]
        if slot.is_ordered:
            anchors = slice(places[f"{slot.name}_first"], places[f"{slot.name}_last"] + 1)
            values[slot.name] = centred_thresholds(start, anchors) - linear[places[f"{slot.name}_shift"]]
            continue
        allowed = [
            inside(x, prior, abs(x) or 1e-3) for x, prior in zip(np.ravel(start), slot.priors, strict=True)
        ]
        if slot.is_mixed:
            values[f"free_{slot.name}"] = np.array(list(map(unconstrain, allowed, slot.priors)))
        else:
            values[slot.name] = np.reshape(allowed, np.shape(start))
    for number, block in enumerate(model.blocks, start=1):
        values[f"z_{number}"] = rng.uniform(-1, 1, (len(block.levels), len(block.coefs)))
        for names, correlation in zip(_sets(block, number), block.correlations, strict=True):
            values[names["name"]] = np.eye(len(correlation.members))
    for position, smooths in enumerate(population.smooths):
        for name, smooth in zip(smooth_names(model, position), smooths, strict=True):
            values[f"z_{name}"] = rng.uniform(-1, 1, len(smooth))
    return values | ({} if model.rescor is None else {"L_rescor": np.eye(len(model.responses))})


def _small_spreads(model: Model, scales: np.ndarray) -> np.ndarray:
    sds = [0.2 * scales[list(b.predictors)] / (np.abs(b.matrix).max(axis=0) + 1e-12) for b in model.blocks]
    smooths = [
        0.1 * scale / np.abs(smooth.matrix).max()
        for predictor, scale in zip(model.predictors, scales, strict=False)
        for smooth in predictor.design.smooths
    ]
    shapes = [block.shape.prior.lower + 1 for block in model.blocks if block.shape]
    return np.concatenate([*sds, smooths, shapes])
