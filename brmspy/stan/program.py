"""A Stan program with its data, how to start it, and how to read its variables as the model's draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import BlockDraws, Draws, Model, declarations
from brmspy.model.declarations import shape_key
from brmspy.model.memberships import LOG_MEMBERSHIPS, own_block
from brmspy.parameters.declarations import Arrays, CorrelatedNormals, Correlations, Scalars

STAN_WARMUP, STAN_ADAPT_DELTA = 1000, 0.8
DRAWN_AFTERWARDS = "integrated_"
"""Begins the name of a block's effects where they are integrated out."""


@dataclass(frozen=True, eq=False)
class Program:
    """Its log density has every normalising constant and Jacobian."""

    code: str
    data: Mapping[str, Any]
    warmup: int
    adapt_delta: float
    model: Model
    block_order: Sequence[int]
    """The model's position of each of the program's blocks."""
    column_orders: Sequence[IntArray]
    """Likewise, of each block's columns."""
    start: Callable[[np.random.Generator], dict[str, Any]]
    """Draws one chain's value of each variable in the parameters block."""
    centre: Mapping[str, Any] | None = None
    """The pilot, in the same variables. The textbook program has none."""
    level_bases: Mapping[str, FloatArray] = field(default_factory=dict)
    """By variable, the matrix that takes effects from the program's levels to the model's, if they differ."""

    @property
    def outputs(self) -> list[str]:
        return output_names(self.model, self.block_order)

    @property
    def landmarks(self) -> list[str]:
        """The outputs that the parameters decide, without those that are drawn afterwards."""
        own = own_block(self.model)
        effects = [f"r_{list(self.block_order).index(own.position) + 1}"] if own else []
        return [
            name
            for name in self.outputs
            if not name.startswith(DRAWN_AFTERWARDS)
            and name not in (LOG_MEMBERSHIPS, *effects, *_processes(self.model))
        ]

    @property
    def parameters(self) -> list[str]:
        return list(self.start(np.random.default_rng(0)))

    @property
    def dimensions(self) -> int:
        return sum(map(np.size, self.start(np.random.default_rng(0)).values()))

    def initial_values(self, rng: np.random.Generator, chains: int) -> list[dict[str, Any]]:
        return [self.start(rng) for _ in range(chains)]

    def natural(self, variables: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """The `outputs`, under names that do not depend on whether a block was integrated out."""
        return {
            name.removeprefix(DRAWN_AFTERWARDS): variables[name] for name in self.outputs if name in variables
        }

    def read(self, variables: Mapping[str, FloatArray]) -> Draws:
        """From chains x draws x ... of the `outputs`."""
        natural = self.natural(variables)
        for name, basis in self.level_bases.items():
            natural[name] = np.tensordot(natural[name], basis, (2, 1)).swapaxes(2, 3)
        return read_draws(self.model, self.block_order, self.column_orders, natural)


def output_names(model: Model, order: Sequence[int]) -> list[str]:
    """The variables that reading needs. `order` has the model's position of each of the program's blocks."""
    names = [
        *stan_names(model, order).values(),
        *(DRAWN_AFTERWARDS + each.key for each in model.design.latent if each.source is None),
    ]
    latent = [*(f"r_{number + 1}" for number in range(len(order))), *_processes(model)]
    return [*names, *(DRAWN_AFTERWARDS + name for name in latent)]


def _processes(model: Model) -> list[str]:
    return [each.key for each in declarations(model) if isinstance(each, CorrelatedNormals)]


def stan_names(model: Model, order: Sequence[int]) -> dict[str, str]:
    """By key. A program holds a correlation matrix as its Cholesky factor."""
    names = {each.key: "L_" * isinstance(each, Correlations) + each.key for each in declarations(model)}
    for place, position in enumerate(order):
        block, keys, theirs = model.blocks[position], BlockDraws.keys(position), BlockDraws.keys(place)
        names |= {keys.sds: theirs.sds, keys.effects: theirs.effects, keys.correlation: f"L_{place + 1}"}
        names |= {shape_key(block, position): shape_key(block, place)} if block.shape else {}
    return names


def read_draws(model: Model, order: Sequence[int], columns: Sequence[IntArray], variables: Arrays) -> Draws:
    """`columns` has, for each of the program's blocks, the model's position of each of its columns."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in variables.items()}
    size, names = len(next(iter(flat.values()))), stan_names(model, order)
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
