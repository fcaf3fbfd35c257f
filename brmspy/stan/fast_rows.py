"""The design as the fast program reads it: whatever repeats is computed once, then looked up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from brmspy.arrays import Distinct, FloatArray, IntArray, distinct_rows
from brmspy.model import Model
from brmspy.model.names import predictor_tag
from brmspy.pilot.rows import RowDesign, columns_of
from brmspy.solver.crossproducts import Effects

LOOKUP_COST = 3
"""A row's look-up costs about as much as this many of a matrix product's terms."""
_NO_ROWS = np.zeros(0, dtype=np.int64)


def predictor_rows(model: Model, design: RowDesign, shared: Mapping[str, Any]) -> dict[str, Any]:
    """A block with no levels adds nothing."""
    data: dict[str, Any] = {}
    for position in range(len(model.predictors)):
        tag = predictor_tag(model, position)
        terms = {
            f"{number}_{tag}": (
                effects,
                columns_of(block.predictors, position) if effects.n_levels else _NO_ROWS,
            )
            for number, (block, effects) in enumerate(zip(model.blocks, design.effects, strict=True), start=1)
            if position in block.predictors
        }
        matrix = shared[f"X_{tag}"]
        stages = _stages(matrix, list(terms.values()))
        data |= _named(
            tag, {"distinct": stages[0].size, "X": matrix[stages[0].first]} | _lookup(*stages[-2:])
        )
        for (name, (effects, columns)), before, own in zip(terms.items(), stages, stages[1:], strict=False):
            rows = _group_rows(effects.take(own.first), columns)
            data |= _named(name, {"distinct": own.size} | _lookup(before, own) | rows)
    return data


def _named(suffix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}_{suffix}": value for name, value in values.items()}


def _stages(matrix: FloatArray, terms: Sequence[tuple[Effects, IntArray]]) -> list[Distinct]:
    """The rows on which X, then each block, is added up; and last, all rows. Each repeats in the next."""
    n_rows, width = matrix.shape
    stages = [distinct_rows(matrix.T, n_rows)]
    for effects, columns in terms:
        columns_seen = [effects.index, *effects.matrix.T[columns]] if len(columns) else []
        stages.append(distinct_rows([stages[-1].of_row, *columns_seen], n_rows))
    stages.append(Distinct(np.arange(n_rows), np.arange(n_rows)))
    costs = [width, *(LOOKUP_COST * 2 for _ in terms)]
    for stage, cost in reversed(list(enumerate(costs))):
        own, following = stages[stage].size, stages[stage + 1].size
        if own * cost + LOOKUP_COST * following >= following * cost:
            stages[stage] = stages[stage + 1]
    return stages


def _lookup(before: Distinct, after: Distinct) -> dict[str, Any]:
    row = _NO_ROWS if before is after else before.of_row[after.first] + 1
    return {"repeats": len(row), "row": row}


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
        "cell": effects.index + effects.n_levels * kinds.of_row + 1 if tabled else _NO_ROWS,
        "others": len(others),
        "column": np.array(others, dtype=np.int64) + 1,
        "Z": effects.matrix[:, others].T,
        "level": effects.index + 1 if others else _NO_ROWS,
    }
