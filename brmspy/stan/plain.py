"""The textbook program, to read, publish or cross-check with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from brmspy.model import GroupBlock, Model
from brmspy.model.draws import first_guess
from brmspy.model.names import predictor_tag
from brmspy.stan.likelihood import render_likelihood
from brmspy.stan.program import STAN_ADAPT_DELTA, STAN_WARMUP, Program
from brmspy.stan.slots import Slot, model_slots
from brmspy.stan.templates import render_program
from brmspy.stan.textbook import (
    NO_LIKELIHOOD,
    block_context,
    residual_correlations,
    textbook_context,
    textbook_data,
    textbook_start,
)


def plain_program(model: Model) -> Program:
    slots = model_slots(model, {})
    likelihood = NO_LIKELIHOOD if model.sample_prior == "only" else render_likelihood(model)
    data = {"N": model.n_rows, **textbook_data(model, slots, slice(None)), **likelihood.data}
    for position, predictor in enumerate(model.predictors):
        tag, design = predictor_tag(model, position), predictor.design
        data[f"X_{tag}"] = design.matrix - design.centres
        data |= {f"offset_{tag}": design.offset} if design.offset.any() else {}
    blocks = []
    for number, block in enumerate(model.blocks, start=1):
        blocks.append(block_context(model, block, number) | {"sets": _sets(block, number)})
        data |= _block_data(model, block, number)
    context = textbook_context(model, slots, likelihood, [each.design.offset for each in model.predictors])
    return Program(
        render_program("plain.stan.j2", **context, blocks=blocks, is_rotated=False),
        data,
        STAN_WARMUP,
        STAN_ADAPT_DELTA,
        model,
        range(len(model.blocks)),
        [np.arange(len(block.coefs)) for block in model.blocks],
        lambda rng: _start(model, slots),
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


def _start(model: Model, slots: Sequence[Slot]) -> dict[str, Any]:
    """For where Stan's random starts all fall outside the support, and for what `init` leaves out."""
    values = textbook_start(model, slots, first_guess(model))
    for number, block in enumerate(model.blocks, start=1):
        values[f"z_{number}"] = np.zeros((len(block.levels), len(block.coefs)))
        for names, correlation in zip(_sets(block, number), block.correlations, strict=True):
            values[names["name"]] = np.eye(len(correlation.members))
    return values | ({"L_rescor": matrix.typical()} if (matrix := residual_correlations(model)) else {})
