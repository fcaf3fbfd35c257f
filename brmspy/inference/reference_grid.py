"""The cells over which marginal means are taken, with their weights and nesting, as in R's emmeans."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.errors import BrmspyError, listing
from brmspy.formula import names_in
from brmspy.inference.conditional_effects import short
from brmspy.inference.grids import GridVariable, check_cell_count, grid_column
from brmspy.model import Model
from brmspy.posterior.options import check_choice

WEIGHTS = ("equal", "proportional", "outer", "cells")


class Places(NamedTuple):
    """Some rows' places among each variable's values. As a DataFrame they would take most of the time."""

    size: int
    of: Mapping[str, IntArray]

    def take(self, rows: IntArray) -> Places:
        return Places(len(rows), {name: column[rows] for name, column in self.of.items()})

    def combinations(self, names: Sequence[str]) -> IntArray:
        """Each row's number among the combinations that occur. The first variable varies fastest, as in R."""
        found = np.zeros(self.size, dtype=np.int64)
        for column in (self.of[name] for name in reversed(names)):
            found = np.unique(found * (column.max() + 1) + column, return_inverse=True)[1]
        return found


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    variables: Mapping[str, GridVariable]
    values: Mapping[str, Sequence[Any]]
    nesting: Nesting
    cells: Places
    rows: Places
    """Of the factors, for the data's rows that lie in the grid."""
    row_weights: FloatArray

    def frame(self) -> pd.DataFrame:
        return self._frame(self.cells, [*self.cells.of])

    def margins(self, names: Sequence[str]) -> pd.DataFrame:
        """A row for each combination of some variables."""
        firsts = np.unique(self.cells.combinations(names), return_index=True)[1]
        return self._frame(self.cells.take(firsts), names)

    def _frame(self, places: Places, names: Sequence[str]) -> pd.DataFrame:
        columns = {
            name: grid_column(self.variables[name], self.values[name], places.of[name]) for name in names
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(places.size), copy=False)

    def averaged(self, names: Sequence[str]) -> list[str]:
        return [name for name in self.values if name not in names and np.ptp(self.cells.of[name])]

    def held(self, names: Sequence[str]) -> list[str]:
        held = (name for name in self.values if name not in (*names, *self.averaged(names)))
        return [f"{name} = {short(self.values[name][self.cells.of[name][0]])}" for name in held]

    def averaging(self, names: Sequence[str], weights: str) -> sparse.csr_array:
        """Cells x the rows of `margins(names)`. Each column sums to one."""
        check_choice("weights", weights, WEIGHTS)
        shares = np.ones(self.cells.size)
        for averaged, kept, strata in self._stages(names):
            counted = {
                "equal": [],
                "proportional": [[*averaged, *strata]],
                "outer": [[name, *strata] for name in averaged],
                "cells": [[*averaged, *kept]],
            }[weights]
            own = np.prod([np.ones(len(shares)), *map(self._counts, counted)], axis=0)
            # The shares so far sum to one within each of the means that this stage averages.
            margin = self.cells.combinations(kept)
            totals = np.bincount(margin, shares * own)[margin]
            shares *= own / np.where(totals > 0, totals, 1)
        margin = self.cells.combinations(names)
        if not np.bincount(margin, shares).all():
            raise BrmspyError(
                f"Some of these means have no data, so no {weights} weights. Use weights='equal'."
            )
        return sparse.csr_array((shares, (np.arange(len(shares)), margin)))

    def _stages(self, names: Sequence[str]) -> Iterator[tuple[list[str], list[str], list[str]]]:
        """What is averaged, what is kept, and within what rows are counted. The deepest factor goes first."""
        left = self.averaged(names)
        nested = sorted((name for name in left if name in self.nesting), key=lambda n: len(self.nesting[n]))
        while left:
            deepest = nested.pop() if nested else None
            strata = with_parents([*nested, *self.nesting[deepest]], self.nesting) if deepest else []
            averaged, left = [name for name in left if name not in strata], [n for n in left if n in strata]
            yield averaged, [*names, *left], strata

    def _counts(self, names: Sequence[str]) -> FloatArray:
        """For each cell, the rows of the data that share its levels of these variables."""
        names = [name for name in self.rows.of if name in names]
        both = {name: np.append(self.cells.of[name], self.rows.of[name]) for name in names}
        found = Places(self.cells.size + self.rows.size, both).combinations(names)
        of_cells, of_rows = np.split(found, [self.cells.size])
        return np.bincount(of_rows, self.row_weights, found.max() + 1)[of_cells].astype(float)


def factors_of(
    variables: Mapping[str, GridVariable], at: Mapping[str, Sequence[Any]]
) -> dict[str, GridVariable]:
    """As in R's emmeans, a number with only two values is a factor, unless `at` gives it values."""

    def has_levels(name: str, variable: GridVariable) -> bool:
        if variable.is_discrete:
            return set(at.get(name, ())) <= set(variable.levels)
        return variable.is_predictor and name not in at and len(variable.levels) == 2

    return {name: variable for name, variable in variables.items() if has_levels(name, variable)}


def reference_grid(
    variables: Mapping[str, GridVariable],
    at: Mapping[str, Sequence[Any]],
    nesting: Nesting,
    row_weights: FloatArray,
) -> ReferenceGrid:
    """Every level of each factor, and each number at its mean, unless `at` gives their values."""
    factors = factors_of(variables, at)
    values = {
        name: at.get(name) or (variable.levels if name in factors else [variable.reference])
        for name, variable in variables.items()
    }
    places = {
        name: pd.Index(values[name]).get_indexer(pd.Index(each.levels))[each.codes]
        if name in at
        else each.codes
        for name, each in factors.items()
    }
    rows, cells, sizes = (
        Places(len(row_weights), places),
        Places(1, {}),
        {k: len(v) for k, v in values.items()},
    )
    for name in sorted(values, key=lambda name: len(nesting.get(name, ()))):
        if name in nesting:
            occurring = pd.DataFrame({each: places[each] for each in (name, *nesting[name])})
            occurring = occurring[(row_weights > 0) & (places[name] >= 0)].drop_duplicates()
            merged = pd.DataFrame(cells.of).merge(occurring)
            cells = Places(len(merged), {str(each): column.to_numpy() for each, column in merged.items()})
        else:
            check_cell_count(count := cells.size * sizes[name], sizes)
            old, new = np.divmod(np.arange(count), sizes[name])
            cells = Places(count, {**cells.take(old).of, name: new})
        if not cells.size:
            raise BrmspyError(
                f"{name} is nested in {listing(nesting[name])}, and the levels in at= never occur together. "
                "Choose levels that do, or pass nesting=False to predict a cell that does not exist."
            )
    check_cell_count(cells.size, sizes)
    inside = np.flatnonzero(
        np.all([np.ones(rows.size, bool), *(each >= 0 for each in places.values())], axis=0)
    )
    return ReferenceGrid(variables, values, nesting, cells, rows.take(inside), row_weights[inside])


Nesting = Mapping[str, Sequence[str]]
"""Each nested factor, with all those that it lies within."""


def find_nesting(
    model: Model, response: int, factors: Mapping[str, GridVariable], rows: BoolArray
) -> Nesting:
    """As in R's emmeans, `b` is within `a` if each level occurs with only one of `a`, or by `a/b`."""
    formulas = model.design.recipe.responses[response].formulas.values()
    bars = [bar for formula in formulas for bar in formula.groups]
    terms = [set(names_in(*term)) for formula in formulas for term in formula.population.terms]
    groups = [set(names_in(*bar.factors)) for bar in bars]
    # An offset has no coefficient, so any value of it can go with any cell: rates compare at one exposure.
    modelled = set().union(*terms, *groups, *(names_in(*term) for bar in bars for term in bar.terms.terms))
    factors = {name: each for name, each in factors.items() if name in modelled and len(each.levels) > 1}
    parents: dict[str, set[str]] = {name: set() for name in factors}
    # Of two factors that make the same groups, the first is the nested one.
    for name in sorted(factors, key=lambda name: factors[name].is_predictor):
        others = (other for other in factors if other != name and name not in parents[other])
        parents[name] |= {other for other in others if is_within([factors[name]], factors[other], rows)}
    for name, outer in _stated(factors, terms, groups, rows):
        parents[name] |= {other for other in outer if name not in parents[other]}
    for _ in factors:
        parents = {name: own.union(*(parents[each] for each in own)) for name, own in parents.items()}
    return {
        name: [other for other in factors if other in own]
        for name, own in parents.items()
        if own and name not in own
    }


def is_within(inner: Sequence[GridVariable], outer: GridVariable, rows: BoolArray) -> bool:
    """Whether each combination of the inner factors occurs with only one level of the outer."""
    cells = np.ravel_multi_index([each.codes[rows] for each in inner], [len(each.levels) for each in inner])
    places, found = pd.factorize(cells)
    found[places] = outer.codes[rows]
    return np.array_equal(found[places], outer.codes[rows])


def with_parents(names: Sequence[str], nesting: Nesting) -> list[str]:
    """In R's order: the nested factors, those that they lie within, then the rest."""
    nested = [name for name in names if name in nesting]
    return list(dict.fromkeys([*nested, *(parent for name in nested for parent in nesting[name]), *names]))


def _stated(
    factors: Mapping[str, GridVariable],
    terms: Sequence[set[str]],
    groups: Sequence[set[str]],
    rows: BoolArray,
) -> Iterator[tuple[str, set[str]]]:
    """Factors that the formulas have only within others, whose labels may then repeat: `a/b`, `(1 | a/b)`."""
    for name, variable in factors.items():
        sets = terms if variable.is_predictor else groups
        partners = _always_with(name, sets, factors)
        yield name, {other for other in partners if name not in _always_with(other, sets, factors)}
        if partners and not variable.is_predictor:
            # Plot 1 of block I has one variety, though plot 1 and block I each have several.
            parts = [factors[each] for each in (name, *partners)]
            for other, outer in factors.items():
                if is_within(parts, outer, rows) and not any(is_within([p], outer, rows) for p in parts):
                    yield name, {other, *partners}


def _always_with(name: str, terms: Sequence[set[str]], factors: Collection[str]) -> set[str]:
    own = [term for term in terms if name in term]
    return {other for other in factors if own and other != name and all(other in term for term in own)}
