"""New data, brought to the types that the training data had."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray
from brmspy.design import usage
from brmspy.design.data.cleaning import Table, read_columns, with_gaps
from brmspy.design.data.columns import is_categorical_text
from brmspy.design.data.factors import Column, Factor, as_factor
from brmspy.design.data.frames import as_frame, column_of, find_column
from brmspy.design.data.slips import conversion_advice
from brmspy.design.recipe import ColumnType, Recipe
from brmspy.errors import BrmspyError, listing

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def read_newdata(
    recipe: Recipe, data: Any, response: bool, groups: Collection[str] | None, allow_new_levels: bool
) -> Table:
    """No row is dropped. Where new levels are allowed, a missing group is a new one."""
    frame = as_frame(data, recipe.types)
    if not len(frame):
        raise BrmspyError("The new data have no rows.")
    responses = recipe.responses
    values = [*usage.response_columns(responses, response), *usage.predictor_columns(responses, groups)]
    labels = [name for name in usage.grouping_columns(responses, groups) if name not in values]
    ends = usage.interval_columns(responses) if response else ()
    absent = [name for name in labels if allow_new_levels and find_column(frame, name) is None]
    names = [name for name in dict.fromkeys([*values, *labels, *ends]) if name not in absent]
    read = read_columns(frame, names, recipe.types)
    declared = frozenset(name for name in names if is_categorical_text(column_of(frame, name)))
    table = Table({}, frame.index, np.arange(len(frame)), declared=declared)
    for name, (column, missing) in read.items():
        if missing.any() and (name in values or (name in labels and not allow_new_levels)):
            raise BrmspyError(
                f"In the new data, {name!r} is missing in {table.name_rows(missing)}. "
                f"Fill it in, or drop those rows with dropna(subset=[{name!r}])."
            )
        table.columns[name] = _conform(column, missing, recipe.types[name], name, name in labels)
    for name in absent:
        table.columns[name] = Factor(np.full(len(frame), -1), ())
    return table


def _conform(column: Column, missing: BoolArray, trained: ColumnType, name: str, is_label: bool) -> Column:
    if is_label and trained.kind != "logical":
        factor = as_factor(column)
        return replace(factor, codes=np.where(missing, -1, factor.codes))
    if trained.kind == "factor":
        factor = as_factor(column)
        levels = tuple(dict.fromkeys(trained.levels + factor.present()))
        return Factor(factor.codes_in(levels), levels, trained.ordered)
    if trained.kind == "number" and not isinstance(column, Factor):
        return with_gaps(column.astype(np.int64) if column.dtype.kind == "b" else column, missing)
    factor = as_factor(column)
    factor = factor.with_levels(factor.present())
    try:
        parsed = [float(text) if trained.kind == "number" else _TRUTH[text.lower()] for text in factor.levels]
    except (KeyError, ValueError):
        expected = "numbers" if trained.kind == "number" else "True and False"
        advice = f"It holds {listing(factor.levels, 4)}. Convert it to {expected}."
        raise BrmspyError(
            f"Column {name!r} held {expected} when the model was fitted, but in the new data it does not. "
            f"{conversion_advice(factor) if trained.kind == 'number' else advice}"
        ) from None
    return with_gaps(np.array([*parsed, False])[factor.codes], missing)
