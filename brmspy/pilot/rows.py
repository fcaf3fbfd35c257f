"""The rows that the linear predictors are computed on: the data's, or fewer that say the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np

from brmspy.arrays import Distinct, FloatArray, IntArray, distinct_rows
from brmspy.model import GroupBlock, Model, Response, bound_terms, identical_rows, take_rows
from brmspy.model.shaped_slopes import drawn_columns, has_shaped_slopes, shaped_slopes
from brmspy.parameters.declarations import Arrays
from brmspy.solver.crossproducts import Effects
from brmspy.solver.structured import StructuredEffects

MANY_ROWS = 5000
WORTHWHILE = 0.6
"""Rotate only to under this share of the rows: rotated rows lose the repeats that make a gradient cheap."""
ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class RowDesign:
    fixed: tuple[FloatArray, ...]
    """By predictor: the columns of its part of the population vector, centred."""
    offsets: tuple[FloatArray, ...]
    effects: tuple[Effects, ...]
    """By block."""

    @property
    def size(self) -> int:
        return len(self.offsets[0])


def informative_rows(model: Model, cells: Distinct) -> IntArray:
    """One row of each cell that the likelihood depends on. Rows with no weight or no trials say nothing."""
    is_telling = np.zeros(model.n_rows, dtype=bool)
    for observed in (response.observations for response in model.responses):
        sizes = [size > 0 for size in (observed.weights, observed.trials) if size is not None]
        is_telling |= np.logical_and.reduce(sizes)
    return cells.first[np.bincount(cells.of_row, is_telling) > 0]


def count_repeats(model: Model, cells: Distinct) -> Model:
    """The same likelihood with identical rows as one, weighted by their number, where that saves much."""
    if model.n_rows < MANY_ROWS:
        return model
    kinds = identical_rows(model, cells)
    if kinds.size > model.n_rows / 2:
        return model
    return scale_weights(take_rows(model, kinds.first), np.bincount(kinds.of_row).astype(float))


def scale_weights(model: Model, factors: FloatArray) -> Model:
    def scaled(position: int, response: Response) -> Response:
        weights = model.row_weights(position)
        weights = factors if weights is None else factors * weights
        return replace(response, observations=replace(response.observations, weights=weights))

    return replace(model, responses=tuple(starmap(scaled, enumerate(model.responses))))


def row_design(model: Model, rows: IntArray | slice = slice(None), held: Arrays | None = None) -> RowDesign:
    """`held` has, by key, the terms' parameters that are not estimated, if not at typical values."""
    return RowDesign(
        tuple(_fixed_columns(model, position, rows, held or {}) for position in range(len(model.predictors))),
        tuple(predictor.design.offset[rows] for predictor in model.predictors),
        tuple(_effects(model, block, rows, held or {}) for block in model.blocks),
    )


def _effects(model: Model, block: GroupBlock, rows: IntArray | slice, held: Arrays) -> Effects:
    kind = Effects if block.index.ndim == 1 else StructuredEffects
    matrix = block.matrix[rows]
    if held and has_shaped_slopes(model):
        owners = (slope.owner for slope in shaped_slopes(model, block))
        draw = {key: x[None] for each in owners for key, x in each.by_key(each.held_at(held)).items()}
        matrix = drawn_columns(model, block, block.matrix, draw, rows)[0]
    return kind(block.index[rows], matrix, len(block.levels))


def _fixed_columns(model: Model, position: int, rows: IntArray | slice, held: Arrays) -> FloatArray:
    predictor = model.predictors[position]
    matrix = predictor.design.matrix[rows] - predictor.design.centres
    shift = [np.ones(len(matrix))] if model.has_thresholds(predictor) else []
    terms = (each.columns(held)[rows] for each in bound_terms(model, position) if each.linear)
    return np.column_stack([*shift, matrix, *terms])


def level_sums(index: IntArray, values: FloatArray, n_levels: int) -> FloatArray:
    """Sum rows x columns within levels."""
    sums = np.empty((n_levels, values.shape[1]))
    for column in range(values.shape[1]):
        sums[:, column] = np.bincount(index, values[:, column], n_levels)
    return sums


def columns_of(predictors: Sequence[int], predictor: int) -> IntArray:
    """The columns of a block that belong to one predictor."""
    return np.flatnonzero(np.equal(predictors, predictor))


@dataclass(frozen=True, eq=False)
class NormalRows:
    """The log-likelihood is `log_constant - count log(sigma) - (|y - eta|^2 + leftover) / (2 sigma^2)`."""

    design: RowDesign
    y: FloatArray
    leftover: float
    count: float
    log_constant: float
    is_diagonal: bool = False
    """Whether each block has one column and one row a level, the levels being those of (22)."""

    def take(self, rows: IntArray) -> NormalRows:
        design = self.design
        effects = tuple(each.take(rows) for each in design.effects)
        taken = RowDesign((design.fixed[0][rows],), (design.offsets[0][rows],), effects)
        return replace(self, design=taken, y=self.y[rows])


def is_normal_linear(model: Model) -> bool:
    response = model.responses[0]
    observed = response.observations
    return (
        len(model.predictors) == 1
        and response.family.normal_scale is not None
        and response.family.noise in response.scalars
        and observed.has_only("weights")
        and model.residuals.has_independent_rows
        and all(each.term.is_linear for each in bound_terms(model))
    )


def rotated_rows(model: Model, cells: Distinct) -> NormalRows:
    """A normal linear model as few rows with the same sum of squares, for any parameters."""
    response = model.responses[0]
    observed, to_normal = response.observations, response.family.normal_scale
    assert to_normal is not None
    normal = to_normal(observed.y)
    weights = np.ones(len(normal)) if observed.weights is None else observed.weights
    y = normal - model.predictors[0].design.offset
    counts = np.bincount(cells.of_row, weights)
    means = np.bincount(cells.of_row, weights * y) / np.where(counts > 0, counts, 1)
    leftover = float(weights @ (y - means[cells.of_row]) ** 2)

    merged, root = row_design(model, cells.first), np.sqrt(counts)[:, None]
    shared = np.column_stack([merged.fixed[0], means]) * root
    effects = tuple(replace(e, matrix=(e.matrix.T * root[:, 0]).T) for e in merged.effects)
    if all(each.index.ndim == 1 for each in effects):
        shared, effects = _rotate_within_levels(shared, effects)
    log_slopes = float(weights @ normal) if response.family.distribution.models_log else 0.0
    count = float(counts.sum())
    design = RowDesign((shared[:, :-1],), (np.zeros(len(shared)),), effects)
    return NormalRows(design, shared[:, -1], leftover, count, -log_slopes - count * np.log(2 * np.pi) / 2)


def _rotate_within_levels(
    shared: FloatArray, effects: tuple[Effects, ...]
) -> tuple[FloatArray, tuple[Effects, ...]]:
    """Gram-Schmidt among the rows that share all their levels. What group effects cannot reach is pooled."""
    if not effects:
        return np.asarray(np.linalg.qr(shared, mode="r")), effects
    combinations = distinct_rows((e.index for e in effects), len(shared))
    index, n_combinations = combinations.of_row, combinations.size
    varying = np.column_stack([e.matrix for e in effects])
    kinds = _distinct_columns(varying)
    if n_combinations * kinds.size + shared.shape[1] > WORTHWHILE * len(shared):
        return shared, effects

    table = np.column_stack([varying[:, kinds.first], shared])
    sizes = np.sqrt(level_sums(index, table[:, : kinds.size] ** 2, n_combinations))
    rotated, owners = [], []
    for column in range(kinds.size):
        length = np.sqrt(np.bincount(index, table[:, column] ** 2, n_combinations))
        present = length > ROUNDING * sizes[:, column]
        direction = table[:, column] * (present / np.where(present, length, 1))[index]
        row = level_sums(index, table * direction[:, None], n_combinations)
        table -= direction[:, None] * row[index]
        rotated.append(row[present])
        owners.append(combinations.first[present])
    pooled = np.linalg.qr(table[:, kinds.size :], mode="r")
    table = np.vstack([*rotated, np.pad(pooled, ((0, 0), (kinds.size, 0)))])
    owner = np.concatenate([*owners, np.zeros(len(pooled), dtype=np.int64)])
    matrices = np.split(table[:, kinds.of_row], np.cumsum([e.matrix.shape[1] for e in effects])[:-1], axis=1)
    return table[:, kinds.size :], tuple(
        Effects(e.index[owner], matrix, e.n_levels) for e, matrix in zip(effects, matrices, strict=True)
    )


def _distinct_columns(matrix: FloatArray) -> Distinct:
    contents = np.array([column.tobytes() for column in matrix.T], dtype=object)
    return distinct_rows([contents], len(contents))
