"""New data: brought to the types that the training data had, and checked for labels that those lacked."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray, IntArray
from brmspy.design.columns import as_frame, column_of, find_column, is_categorical_text
from brmspy.design.data_checks import conversion_advice, visible_form
from brmspy.design.factors import Column, Factor, as_factor, label_of
from brmspy.design.recipe import (
    Recipe,
    gapped_columns,
    grouping_columns,
    interval_columns,
    measurement_columns,
    predictor_columns,
    required_columns,
    response_columns,
    series_columns,
)
from brmspy.design.table import ColumnType, DataTable, read_columns, with_gaps
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import Expression, names_in

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def read_newdata(
    recipe: Recipe,
    data: Any,
    response: bool,
    groups: Collection[str] | None,
    allow_new_levels: bool,
    is_exact: bool = False,
) -> DataTable:
    """No row is dropped. Where new levels are allowed, a missing group is a new one."""
    frame = as_frame(data, recipe.types)
    if not len(frame):
        raise BrmspyError("The new data have no rows.")
    responses = recipe.responses
    values = [*response_columns(responses, response), *predictor_columns(responses, groups)]
    gapped = set(gapped_columns(responses)) - set(required_columns(responses))
    if not is_exact:
        by_response = (gapped_columns([each]) for each in responses)
        values += [
            *measurement_columns(responses),
            *(x for some in by_response if some and some[0] in values for x in some),
        ]
    labels = [name for name in grouping_columns(responses, groups) if name not in values]
    ends = interval_columns(responses) if response else ()
    absent = [name for name in labels if allow_new_levels and find_column(frame, name) is None]
    names = [name for name in dict.fromkeys([*values, *labels, *ends]) if name not in absent]
    # Correlated residuals use what the rows say of their series, their times and their responses.
    wanted = (
        [*own, *response_columns(responses)]
        if (own := series_columns(responses)) or any(each.formulas["mu"].autocor for each in responses)
        else []
    )
    spare = [
        name for name in dict.fromkeys(wanted) if name not in names and find_column(frame, name) is not None
    ]
    names += spare
    of_series = set(series_columns(responses, times=False)).intersection(spare)
    read = read_columns(frame, names, recipe.types)
    declared = frozenset(name for name in names if is_categorical_text(column_of(frame, name)))
    table = DataTable({}, frame.index, np.arange(len(frame)), declared=declared)
    for name, (column, missing) in read.items():
        if (
            missing.any()
            and name not in gapped
            and (name in values or (name in labels and not allow_new_levels))
        ):
            raise BrmspyError(
                f"In the new data, {name!r} is missing in {table.name_rows(missing)}. "
                f"Fill it in, or drop those rows with dropna(subset=[{name!r}])."
            )
        table.columns[name] = _conform(
            column, missing, recipe.types[name], name, name in labels or name in of_series
        )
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


_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]\d\d?)?")
_LONG_FRACTION = re.compile(r"-?\d{1,7}\.\d{8,}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDING = re.compile(r"(?<![\d.])0+(?=\d)")
_TRUTH_AS_NUMBER = {"true": "1", "false": "0"}


def known_codes(recipe: Recipe, node: Expression, factor: Factor, levels: tuple[str, ...]) -> IntArray:
    codes = factor.codes_in(levels)
    if codes.min() < 0:
        unknown = factor[codes < 0].present()
        raise BrmspyError(
            f"{node} has the level {listing(unknown)}, which the model has not seen."
            f"{why_unknown(recipe, node, unknown[0], levels)} The known levels are {listing(levels, 20)}."
        )
    return codes


def why_unknown(recipe: Recipe, node: Expression, label: str, levels: tuple[str, ...]) -> str:
    if any(label in recipe.lost_levels.get(name, ()) for name in names_in(node)):
        return f" Every row with {label!r} was dropped from the fit for missing values."
    return "" if label.isdigit() else did_you_mean(label, levels[:1000])


def refuse_respelled(
    table: DataTable, node: Expression, labels: Iterable[str], levels: Sequence[str]
) -> None:
    """A known level that is written another way must not pass for a new one."""
    if table.declared.issuperset(names_in(node)):
        return
    unseen = sorted(set(labels).difference(levels, [""]), reverse=True)
    by_form = {form: label for label in unseen for form in _forms(label, is_known=False)}
    pairs = [
        (by_form[form], level)
        for level in (levels if unseen else ())
        for form in _forms(level, is_known=True)
        if form in by_form
    ]
    # Among many new words, a few differ from known ones in case alone, as "aids" does from "AIDS".
    if 10 * len(pairs) < len(unseen):
        pairs = [(label, level) for label, level in pairs if label.casefold() != level.casefold()]
    if pairs:
        raise BrmspyError(
            f"{node} has the level {pairs[0][0]!r} in the new data, and had {pairs[0][1]!r} when the "
            "model was fitted. If they are the same, give the column the type and spelling that it "
            "had then; if it is a new level, make the column a pd.Categorical of text."
        )


def _forms(label: str, is_known: bool) -> list[Hashable]:
    """What is left of a label without its case, padding and notation."""
    text = visible_form(label).casefold()
    text = _TRUTH_AS_NUMBER.get(text, text)
    if _LONG_FRACTION.fullmatch(text) and label_of(float(narrow := np.float32(text))) == text:
        text = label_of(narrow)
    if _NUMBER.fullmatch(text):
        return [Decimal(text)]
    if _DATE.match(text):
        with suppress(ValueError, OverflowError):
            return _forms_of_time(datetime.fromisoformat(text.upper()), is_known)
    return [_PADDING.sub("", text)]


def _forms_of_time(time: datetime, is_known: bool) -> list[Hashable]:
    """Two times with zones match as instants. One without may be the other's local time, or its UTC."""
    if (offset := time.utcoffset()) is None:
        return [time, (time, is_known)]
    local = time.replace(tzinfo=None)
    return [(local - offset, "UTC"), (local, not is_known), (local - offset, not is_known)]
