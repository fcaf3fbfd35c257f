"""A normal linear model as few rows with the same sum of squares, for any parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brmspy.arrays import Distinct, FloatArray, distinct_rows
from brmspy.model import Model, bound_terms
from brmspy.pilot.rows import RowDesign, level_sums, row_design
from brmspy.solver.crossproducts import Effects

WORTHWHILE = 0.6
"""Rotate only to under this share of the rows: rotated rows lose the repeats that make a gradient cheap."""
ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class NormalRows:
    """The log-likelihood is `log_constant - count log(sigma) - (|y - eta|^2 + leftover) / (2 sigma^2)`."""

    design: RowDesign
    y: FloatArray
    leftover: float
    count: float
    log_constant: float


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


def compress(model: Model, cells: Distinct) -> NormalRows:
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
    effects = tuple(Effects(e.index, e.matrix * root, e.n_levels) for e in merged.effects)
    shared, effects = _rotate(shared, effects)
    log_slopes = float(weights @ normal) if response.family.distribution.models_log else 0.0
    count = float(counts.sum())
    design = RowDesign((shared[:, :-1],), (np.zeros(len(shared)),), effects)
    return NormalRows(design, shared[:, -1], leftover, count, -log_slopes - count * np.log(2 * np.pi) / 2)


def _rotate(shared: FloatArray, effects: tuple[Effects, ...]) -> tuple[FloatArray, tuple[Effects, ...]]:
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
