"""The cells over which marginal means are taken, and each cell's weight, as R's emmeans lays them out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.errors import BrmspyError, listing
from brmspy.inference.conditions import short
from brmspy.inference.grids import Variable, check_cell_count, grid_column
from brmspy.inference.nesting import Nesting, with_parents
from brmspy.posterior.options import check_choice

WEIGHTS = ("equal", "proportional", "outer", "cells")


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    variables: Mapping[str, Variable]
    values: Mapping[str, Sequence[Any]]
    nesting: Nesting
    cells: pd.DataFrame
    """Each cell's place among each variable's values."""
    rows: pd.DataFrame
    """The same of the factors, for the data's rows that lie in the grid."""
    row_weights: FloatArray

    def frame(self) -> pd.DataFrame:
        return self._frame(self.cells)

    def margins(self, names: Sequence[str]) -> pd.DataFrame:
        """A row for each combination of some variables."""
        firsts = np.unique(_combinations(self.cells, names), return_index=True)[1]
        return self._frame(self.cells[list(names)].iloc[firsts])

    def _frame(self, places: pd.DataFrame) -> pd.DataFrame:
        columns = {
            name: grid_column(self.variables[name], self.values[name], places[name].to_numpy())
            for name in places.columns
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(len(places)))

    def averaged(self, names: Sequence[str]) -> list[str]:
        return [name for name in self.values if name not in names and self.cells[name].nunique() > 1]

    def held(self, names: Sequence[str]) -> list[str]:
        held = (name for name in self.values if name not in (*names, *self.averaged(names)))
        return [f"{name} = {short(self.values[name][self.cells[name].iloc[0]])}" for name in held]

    def averaging(self, names: Sequence[str], weights: str) -> sparse.csr_array:
        """Cells x the rows of `margins(names)`. Each column sums to one."""
        check_choice("weights", weights, WEIGHTS)
        shares = np.ones(len(self.cells))
        for averaged, kept, strata in self._stages(names):
            counted = {
                "equal": [],
                "proportional": [[*averaged, *strata]],
                "outer": [[name, *strata] for name in averaged],
                "cells": [[*averaged, *kept]],
            }[weights]
            own = np.prod([np.ones(len(shares)), *map(self._counts, counted)], axis=0)
            # The shares so far sum to one within each of the means that this stage averages.
            margin = _combinations(self.cells, kept)
            totals = np.bincount(margin, shares * own)[margin]
            shares *= own / np.where(totals > 0, totals, 1)
        margin = _combinations(self.cells, names)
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
        names = [name for name in self.rows.columns if name in names]
        found = _combinations(pd.concat([self.cells[names], self.rows[names]]), names)
        of_cells, of_rows = np.split(found, [len(self.cells)])
        return np.bincount(of_rows, self.row_weights, found.max() + 1)[of_cells].astype(float)


def _combinations(places: pd.DataFrame, names: Sequence[str]) -> IntArray:
    """Each row's number among the combinations that occur. The first variable varies fastest, as in R."""
    if not names:
        return np.zeros(len(places), dtype=np.int64)
    return np.asarray(places.groupby(list(reversed(names))).ngroup(), dtype=np.int64)


def factors_of(variables: Mapping[str, Variable], at: Mapping[str, Sequence[Any]]) -> dict[str, Variable]:
    """As in R's emmeans, a number with only two values is a factor, unless `at` gives it values."""

    def has_levels(name: str, variable: Variable) -> bool:
        if variable.is_discrete:
            return set(at.get(name, ())) <= set(variable.levels)
        return variable.is_predictor and name not in at and len(variable.levels) == 2

    return {name: variable for name, variable in variables.items() if has_levels(name, variable)}


def reference_grid(
    variables: Mapping[str, Variable],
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
        for name, each in factors.items()
    }
    rows = pd.DataFrame(places, index=pd.RangeIndex(len(row_weights)))
    cells = pd.DataFrame(index=pd.RangeIndex(1))
    for name in sorted(values, key=lambda name: len(nesting.get(name, ()))):
        if name in nesting:
            occurring = rows.loc[(row_weights > 0) & (rows[name] >= 0), [name, *nesting[name]]]
            cells = cells.merge(occurring.drop_duplicates())
        else:
            check_cell_count(len(cells) * len(values[name]), {each: len(values[each]) for each in values})
            cells = cells.merge(pd.DataFrame({name: np.arange(len(values[name]))}), how="cross")
        if cells.empty:
            raise BrmspyError(
                f"{name} is nested in {listing(nesting[name])}, and the levels in at= never occur together. "
                "Choose levels that do, or pass nesting=False to predict a cell that does not exist."
            )
    check_cell_count(len(cells), {name: len(each) for name, each in values.items()})
    inside = (rows >= 0).all(axis=1).to_numpy()
    return ReferenceGrid(variables, values, nesting, cells, rows[inside], row_weights[inside])
