"""The text and data that the textbook program and the fast one have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from brmspy.arrays import IntArray
from brmspy.likelihood.pilot.population import Population
from brmspy.likelihood.pilot.rows import RowDesign
from brmspy.model.records import GroupBlock, Model
from brmspy.stan.likelihood import Likelihood, response_suffix
from brmspy.stan.names import (
    SHAPE_NAMES,
    all_smooth_names,
    monotonic_names,
    predictor_tag,
    scalar_names,
    smooth_names,
)
from brmspy.stan.slots import Slot

NO_LIKELIHOOD = Likelihood("", "", {})


def shared_context(
    model: Model, slots: Sequence[Slot], likelihood: Likelihood, design: RowDesign
) -> dict[str, Any]:
    predictors = [
        {
            "tag": predictor_tag(model, position),
            "has_offset": bool(offset.any()),
            "monotonics": monotonic_names(model, position),
            "smooths": smooth_names(model, position),
        }
        for position, offset in enumerate(design.offsets)
    ]
    return {
        "likelihood": likelihood,
        "has_likelihood": likelihood is not NO_LIKELIHOOD,
        "slots": slots,
        "predictors": predictors,
        "smooths": all_smooth_names(model),
        "ordinals": [
            response_suffix(model, i) for i, response in enumerate(model.responses) if response.thresholds
        ],
        "rescor": _rescor_context(model),
    }


def block_context(model: Model, block: GroupBlock, number: int) -> dict[str, Any]:
    return {
        "id": number,
        "dist": block.dist,
        "can_integrate": False,
        "tags": [predictor_tag(model, position) for position in sorted(set(block.predictors))],
        "shape": block.shape and f"{SHAPE_NAMES[block.dist]}_{number}",
    }


def _rescor_context(model: Model) -> dict[str, Any] | None:
    if model.rescor is None:
        return None
    size = len(model.responses)
    sds = [name for (_, dpar), name in scalar_names(model).items() if dpar == "sigma"]
    return {"kind": model.rescor.prior.name, "size": size, "pairs": size * (size - 1) // 2, "sds": sds}


def shared_data(
    model: Model, slots: Sequence[Slot], population: Population, design: RowDesign, rows: IntArray | slice
) -> dict[str, Any]:
    """`design` is on the given `rows` of the model."""
    data: dict[str, Any] = {
        "N": design.size,
        "log_constant": -sum(prior.log_mass for slot in slots for prior in slot.priors),
    }
    for slot in slots:
        data |= slot.prior_data()
        if slot.is_ordered:
            data[f"n_{slot.name}"] = len(slot.priors)
    for position, predictor in enumerate(model.predictors):
        tag, start = predictor_tag(model, position), population.of_predictor[position].start
        own = population.coefficients[position][: len(predictor.coefficients)]
        data |= {f"K_{tag}": len(own), f"X_{tag}": design.fixed[position][:, own - start]}
        if design.offsets[position].any():
            data[f"offset_{tag}"] = design.offsets[position]
        for name, places in zip(smooth_names(model, position), population.smooths[position], strict=True):
            data |= {f"K_{name}": len(places), f"Z_{name}": design.fixed[position][:, places - start]}
        terms = zip(
            monotonic_names(model, position),
            predictor.design.monotonics,
            predictor.simplex_priors,
            strict=True,
        )
        for name, term, concentrations in terms:
            data[f"steps_{name}"], data[f"simo_{name}_dirichlet"] = term.steps, np.array(concentrations)
            data[f"category_{name}"], data[f"multiplier_{name}"] = term.codes[rows] + 1, term.multiplier[rows]
    for i, block in enumerate(model.blocks, start=1):
        data |= {f"J_{i}": len(block.levels), f"M_{i}": len(block.coefs)}
    if model.rescor is not None:
        data[f"rescor_{model.rescor.prior.name}"] = model.rescor.prior.args[0]
        if model.rescor.prior.scale:
            data["rescor_scale"] = np.array(model.rescor.prior.scale)
    return data
