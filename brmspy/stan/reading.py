"""From a program's variables to the model's natural parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.pilot.arrangement import Placement
from brmspy.model import BlockDraws, Draws, GroupBlock, Model, PredictorDraws, ResponseDraws, log_prior
from brmspy.stan.names import (
    SHAPE_NAMES,
    monotonic_names,
    predictor_tag,
    scalar_names,
    smooth_names,
    threshold_name,
)


def output_names(model: Model) -> list[str]:
    """The variables that reading needs. A program has only those that apply to it."""
    names = [*scalar_names(model).values(), "L_rescor"]
    names += [threshold_name(model, position) for position in range(len(model.responses))]
    for position in range(len(model.predictors)):
        names += [f"{kind}_{predictor_tag(model, position)}" for kind in ("b", "bsp")]
        names += [f"simo_{name}" for name in monotonic_names(model, position)]
        names += [f"{kind}_{name}" for name in smooth_names(model, position) for kind in ("s", "sds")]
    kinds = ("sd", "L", "r", "integrated_r", *SHAPE_NAMES.values())
    names += [f"{kind}_{i + 1}" for i in range(len(model.blocks)) for kind in kinds]
    return list(dict.fromkeys(names))


class _Variables:
    def __init__(self, variables: Mapping[str, FloatArray]) -> None:
        self.arrays = {name: array.reshape(-1, *array.shape[2:]) for name, array in variables.items()}
        self.n_draws = len(next(iter(self.arrays.values())))

    def __getitem__(self, name: str) -> FloatArray:
        return self.arrays.get(name, np.empty((self.n_draws, 0)))


def read_draws(model: Model, placements: Sequence[Placement], variables: Mapping[str, FloatArray]) -> Draws:
    values = _Variables(variables)
    blocks = {
        placement.source: _block(model.blocks[placement.source], placement, values, number)
        for number, placement in enumerate(placements, start=1)
    }
    draws = Draws(
        predictors=tuple(_predictor(model, position, values) for position in range(len(model.predictors))),
        blocks=tuple(blocks[source] for source in sorted(blocks)),
        responses=tuple(_response(model, position, values) for position in range(len(model.responses))),
        rescor=None if model.rescor is None else _correlation(values["L_rescor"]),
        log_prior=np.zeros(values.n_draws),
    )
    return replace(draws, log_prior=log_prior(model, draws))


def _predictor(model: Model, position: int, values: _Variables) -> PredictorDraws:
    tag, design = predictor_tag(model, position), model.predictors[position].design
    smooths = smooth_names(model, position)
    coefficients = values[f"b_{tag}"].copy()
    if design.classes[:1] == ("Intercept",):
        coefficients[:, 0] -= coefficients @ design.centres
    return PredictorDraws(
        coefficients,
        values[f"bsp_{tag}"],
        tuple(values[f"simo_{name}"] for name in monotonic_names(model, position)),
        np.column_stack([np.empty((values.n_draws, 0)), *(values[f"sds_{name}"] for name in smooths)]),
        tuple(values[f"s_{name}"] for name in smooths),
    )


def _response(model: Model, position: int, values: _Variables) -> ResponseDraws:
    response, names = model.responses[position], scalar_names(model)
    scalars = {dpar: values[names[position, dpar]] for dpar in response.scalars}
    if not response.thresholds:
        return ResponseDraws(scalars)
    mu = response.predictors["mu"]
    at_means = values[f"b_{predictor_tag(model, mu)}"] @ model.predictors[mu].design.centres
    return ResponseDraws(scalars, values[threshold_name(model, position)] + at_means[:, None])


def _block(block: GroupBlock, placement: Placement, values: _Variables, number: int) -> BlockDraws:
    back = np.argsort(placement.columns)
    correlation = np.tile(np.eye(len(back)), (values.n_draws, 1, 1))
    if block.correlations:
        correlation = _correlation(values[f"L_{number}"]).take(back, axis=1).take(back, axis=2)
    drawn = values[f"r_{number}"]
    effects = np.empty(drawn.shape, order="F")  # As a Posterior keeps them.
    effects[:, :, placement.columns] = drawn
    return BlockDraws(
        values[f"sd_{number}"].take(back, axis=1),
        correlation,
        effects,
        None if block.shape is None else values[f"{SHAPE_NAMES[block.dist]}_{number}"],
    )


def _correlation(factors: FloatArray) -> FloatArray:
    # An engine's text output rounds the rows' lengths.
    unit = factors / np.sqrt(np.einsum("sab,sab->sa", factors, factors))[:, :, None]
    return unit @ unit.mT
