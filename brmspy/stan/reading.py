"""From a program's variables to the model's draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import BlockDraws, Draws, Model, declarations
from brmspy.model.declarations import shape_key
from brmspy.parameters.declarations import Arrays, Scalars

DRAWN_AFTERWARDS = "integrated_"
"""Begins the name of a block's effects where they are integrated out."""


def output_names(model: Model, order: Sequence[int]) -> list[str]:
    """The variables that reading needs. `order` has the model's position of each of the program's blocks."""
    names = _stan_names(model, order).values()
    return [*names, *(f"{DRAWN_AFTERWARDS}r_{number + 1}" for number in range(len(order)))]


def _stan_names(model: Model, order: Sequence[int]) -> dict[str, str]:
    """By key. A program holds a correlation matrix as its Cholesky factor."""
    names = {each.key: "L_rescor" if each.key == "rescor" else each.key for each in declarations(model)}
    for place, position in enumerate(order):
        block, keys, theirs = model.blocks[position], BlockDraws.keys(position), BlockDraws.keys(place)
        names |= {keys.sds: theirs.sds, keys.effects: theirs.effects, keys.correlation: f"L_{place + 1}"}
        names |= {shape_key(block, position): shape_key(block, place)} if block.shape else {}
    return names


def read_draws(model: Model, order: Sequence[int], columns: Sequence[IntArray], variables: Arrays) -> Draws:
    """`columns` has, for each of the program's blocks, the model's position of each of its columns."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in variables.items()}
    size, names = len(next(iter(flat.values()))), _stan_names(model, order)
    values: dict[str, FloatArray] = {}
    for each in declarations(model):
        if (name := names[each.key]) not in flat:  # It is empty, or a matrix with no correlations.
            values[each.key] = np.tile(each.typical(), (size, *[1] * len(each.shape)))
        else:
            values[each.key] = _correlation(flat[name]) if name.startswith("L_") else flat[name]
        if isinstance(each, Scalars):
            values[each.key] = values[each.key] - each.shift(values)
    for position, own in zip(order, columns, strict=True):
        values |= _in_model_order(BlockDraws.of(values, position), position, own)
    return Draws.of(model, values)


def _in_model_order(drawn: BlockDraws, position: int, columns: IntArray) -> Iterator[tuple[str, FloatArray]]:
    keys, back = BlockDraws.keys(position), np.argsort(columns)
    effects = np.empty(drawn.effects.shape, order="F")  # As a Posterior keeps them.
    effects[:, :, columns] = drawn.effects
    yield keys.effects, effects
    yield keys.sds, drawn.sds.take(back, axis=1)
    yield keys.correlation, drawn.correlation.take(back, axis=1).take(back, axis=2)


def _correlation(factors: FloatArray) -> FloatArray:
    # An engine's text output rounds the rows' lengths.
    unit = factors / np.sqrt(np.einsum("sab,sab->sa", factors, factors))[:, :, None]
    return unit @ unit.mT
