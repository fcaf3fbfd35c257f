"""Terms that correlate the residuals, such as `ar()`: each row's series, and its time or place in that."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, IntArray, distinct_rows, is_counter
from brmspy.design.encoded import SeriesRows
from brmspy.design.factors import Factor, are_numbers, label_of
from brmspy.design.labelled import named_matrix
from brmspy.design.predictors import learn_groups, match_groups, trained_levels
from brmspy.design.recipe import Recipe
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Expression, Formula, names_in
from brmspy.formula.autocor import Autocor
from brmspy.formula.nodes import is_call


def read_series(variables: Variables, formula: Formula, y: FloatArray) -> SeriesRows | None:
    if (term := formula.autocor) is None:
        return None
    size = len(variables.table)
    series, n_known = np.zeros(size, np.int64), 1
    if term.matrix is not None:
        time = _places(variables, term)
    else:
        time = np.arange(size, dtype=float) if variables.learning else np.full(size, np.nan)
        if term.time is not None and _has(variables, term.time):
            time = _times(variables, term, term.time)
        if term.bar is not None and variables.learning:
            series = learn_groups(variables, term.bar)[1]
        elif term.bar is not None:
            n_known = len(trained_levels(variables, term.bar))
            is_given = _has(variables, *term.bar.factors)
            series = match_groups(variables, term.bar, True)[1] if is_given else series + n_known
    if variables.learning:
        _require_distinct(variables, term, series, time)
    elif term.is_placed:
        series = np.where(np.isnan(time), max(n_known, series.max() + 1) + np.arange(size), series)
    if y.ndim > 1 or np.isnan(y).all():
        y = _given_response(variables, formula.responses[0])
    return SeriesRows(series.astype(np.int64), time, y, np.arange(size))


def time_labels(recipe: Recipe, term: Autocor) -> dict[float, str]:
    """Of the fitted times, in order."""
    times, labels = recipe.learned[f"times of {term.call}"]
    return dict(zip(times.tolist(), labels, strict=True))


def _has(variables: Variables, *nodes: Expression) -> bool:
    return all(name in variables.table.columns for name in names_in(*nodes))


def _given_response(variables: Variables, node: Expression) -> FloatArray:
    columns = [variables.table.columns.get(name) for name in names_in(node)]
    if is_call(node, "cbind") or any(column is None or isinstance(column, Factor) for column in columns):
        return np.full(len(variables.table), np.nan)
    values = variables.vector(node, finite=False)
    return np.where(np.isfinite(values), values, np.nan)


def _times(variables: Variables, term: Autocor, node: Expression) -> FloatArray:
    value = variables.value(node)
    if isinstance(value, Factor):
        origins = {variables.recipe.types[name].origin for name in names_in(node)}
        time = np.append(level_times(value.levels, origins, node, term.is_sequence), np.nan)[value.codes]
        if term.is_sequence and not variables.learning:
            _require_ordered(variables, node, value)
    else:
        time = variables.vector(node, finite=variables.learning)
    if term.call.function == "unstr" and variables.learning:
        distinct, first = np.unique(time, return_index=True)
        labels = tuple(variables.factor(node)[first].labels())
        variables.remember(f"times of {term.call}", lambda: (distinct, labels))
    return np.where(np.isfinite(time), time, np.nan)


def _require_ordered(variables: Variables, node: Expression, value: Factor) -> None:
    """A label has a place in time only if it was among the fitted column's categories."""
    known = {level for name in names_in(node) for level in variables.recipe.types[name].levels}
    unseen = [level for level in value.present() if level not in known]
    if known and unseen and _stated_times(value.levels) is None:
        raise BrmspyError(
            f"{node} has the new labels {listing(unseen, 4)}, whose place in time is unclear. Fit the model "
            "with numbers or dates, or with a pd.Categorical that has the later times among its categories."
        )


def _stated_times(levels: tuple[str, ...]) -> FloatArray | None:
    if are_numbers(levels) and len(set(map(float, levels))) == len(levels):
        return np.array(levels, dtype=float)
    if all(level[:4].isdigit() and level[4:5] == "-" for level in levels):
        dates = pd.to_datetime(pd.Series(levels), format="ISO8601", utc=True, errors="coerce")
        if dates.notna().all():
            return np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), np.float64)
    return None


def level_times(
    levels: tuple[str, ...], origins: Collection[str], node: object, needs_order: bool
) -> FloatArray:
    """Numbers and dates have their own order, and a Categorical has the one that it was given."""
    if (times := _stated_times(levels)) is not None:
        return times
    if needs_order and "declared" not in origins:
        raise BrmspyError(
            f"{node} holds labels ({listing(levels, 4)}), whose order in time is unclear. Make it numbers, "
            "dates, or a pd.Categorical with its categories in order."
        )
    return np.arange(len(levels), dtype=float)


def _places(variables: Variables, term: Autocor) -> FloatArray:
    """By the labels in the term's `gr`, or else in the data's index."""
    assert term.matrix is not None
    matrix, index = named_matrix(variables.recipe.data2, term.matrix, term.call), variables.table.index
    if term.bar is not None:
        if not _has(variables, *term.bar.factors):
            return np.full(len(index), np.nan)
        parts = (variables.factor(node).labels() for node in term.bar.factors)
        labels = ["_".join(map(str, each)) for each in zip(*parts, strict=True)]
        return matrix.positions(labels, f"levels of {term.bar.group}").astype(float)
    labels = ["_".join(map(label_of, each if isinstance(each, tuple) else (each,))) for each in index]
    fitted = variables.remember(f"rows of {term.call}", lambda: tuple(labels))
    if variables.learning:
        what = f"labels of the data's index (to use a column, write {term.call.function}(..., gr = column))"
        return matrix.positions(labels, what).astype(float)
    # An index that only counts the rows, as a grid's does, says nothing of which they are.
    if is_counter(index) and tuple(labels) not in (fitted, matrix.labels):
        return np.full(len(index), np.nan)
    found = pd.Index(matrix.labels).get_indexer(pd.Index(labels))
    return np.where(found < 0, np.nan, found)


def _require_distinct(variables: Variables, term: Autocor, series: IntArray, time: FloatArray) -> None:
    kinds = distinct_rows([series, time], len(time))
    if kinds.size == len(time):
        return
    shared = np.bincount(kinds.of_row) > 1
    rows = variables.table.name_rows(kinds.of_row == shared.argmax())
    if term.matrix is not None:
        raise BrmspyError(
            f"{term.call} needs one row of the data for each label of {term.matrix}, but {rows} share one. "
            "For several rows a label, use a group term with gr(g, cov = ...), or car()."
        )
    advice = "Add gr = to say which rows form a series"
    if term.bar is not None:
        advice = f"If {term.bar.group} has several series, name them all, as in gr = {term.bar.group}:session"
    raise BrmspyError(
        f"In {term.call}, a series can have each time only once, but {rows} have the same "
        f"{term.time}. {advice}."
    )
