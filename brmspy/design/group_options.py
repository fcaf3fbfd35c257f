"""Group terms beyond one level a row and one SD a column: `mm()` with `mmc()`, and `gr(by=)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Columns, Strata, coefficient_name, level_suffixes
from brmspy.design.factors import Factor, are_numbers
from brmspy.design.newdata import known_codes
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Bar


def stacked(factors: Sequence[Factor]) -> Factor:
    """One after another, so that a label is one level whichever of them has it."""
    levels = tuple(dict.fromkeys(level for factor in factors for level in factor.levels))
    if any(factor.levels != levels for factor in factors):
        levels = tuple(sorted(levels, key=float if are_numbers(levels) else str.casefold))
    return Factor(np.concatenate([factor.codes_in(levels) for factor in factors]), levels)


def member_columns(variables: Variables, bar: Bar, build: Callable[[], Columns]) -> Columns:
    """Rows x members x columns: the term's columns, times each member's weight and its own `mmc()`."""
    for call in bar.member_covariates:
        variables.assume(call, np.ones(len(variables.table)))
    columns = build()
    matrix = columns.matrix[:, None, :] * _weights(variables, bar)[:, :, None]
    for call in bar.member_covariates:
        values = np.column_stack([variables.vector(node) for node in call.arguments])
        matrix[:, :, [str(call) in source.variables for source in columns.sources]] *= values[:, :, None]
    return replace(columns, matrix=matrix)


def _weights(variables: Variables, bar: Bar) -> FloatArray:
    if not bar.weights:
        return np.full((len(variables.table), len(bar.factors)), 1 / len(bar.factors))
    weights = np.column_stack([variables.vector(node) for node in bar.weights])
    if bar.has_raw_weights:
        return weights
    for node, column in zip(bar.weights, weights.T, strict=True):
        variables.refuse(column < 0, node, "is a negative weight, which needs mm(..., scale = FALSE),")
    totals = weights.sum(axis=1, keepdims=True)
    variables.refuse(totals[:, 0] == 0, bar.weights[0], "is zero, as are all the other weights of mm(),")
    return weights / totals


def merge_repeats(index: IntArray, matrix: FloatArray) -> None:
    """Where a row names a level twice, its first mention takes the values of both."""
    for first, later in combinations(range(index.shape[1]), 2):
        same = index[:, first] == index[:, later]
        matrix[same, first] += matrix[same, later]
        matrix[same, later] = 0


def by_stratum(
    variables: Variables, bar: Bar, columns: Columns, levels: Sequence[str], index: IntArray
) -> Columns:
    """A copy of the columns for each value of `by`, which is zero in the others' rows."""
    factor = stacked([variables.factor(node) for node in bar.by])

    def learn() -> tuple[tuple[str, ...], Strata]:
        values, flat = factor.present(), index.T.ravel()
        codes, of_level = factor.codes_in(values), np.zeros(len(levels), dtype=np.int64)
        of_level[flat] = codes
        if len(strays := np.flatnonzero(of_level[flat] != codes)):
            level, code = flat[strays[0]], codes[strays[0]]
            raise BrmspyError(
                f"In {bar}, each level must have one value of by, but {levels[level]!r} has both "
                f"{values[code]!r} and {values[of_level[level]]!r}. For a factor that varies within "
                "levels, write (0 + f | g); if the labels repeat across its values, write gr(g:f, by = f)."
            )
        name = str(bar.by[0]) if len(bar.by) == 1 else f"cbind({', '.join(map(str, bar.by))})"
        labels = tuple(coefficient_name(name + suffix) for suffix in level_suffixes(values))
        return values, Strata(labels, of_level)

    values, strata = variables.remember(_key(bar), learn)
    of_row = known_codes(variables.recipe, bar.by[0], factor, values).reshape(index.T.shape).T
    parts = [columns.matrix * (of_row == k)[..., None] for k in range(len(values))]
    coefs = tuple(f"{coef}:{label}" for label in strata.labels for coef in columns.coefs)
    return Columns(np.concatenate(parts, axis=-1), coefs, columns.sources * len(parts))


def strata_of(variables: Variables, bar: Bar) -> Strata | None:
    return variables.recipe.learned[_key(bar)][1] if bar.by else None


def _key(bar: Bar) -> str:
    return f"strata of {bar.group} by {', '.join(map(str, bar.by))}"
