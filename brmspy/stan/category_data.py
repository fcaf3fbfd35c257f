"""The data of likelihoods over unordered categories. These are numbered as their predictors are, from 1."""

from __future__ import annotations

from functools import cached_property
from typing import cast

import numpy as np

from brmspy.arrays import FloatArray, IntArray, distinct_rows
from brmspy.families.catalogue.categories import Categorical, codes_of
from brmspy.families.catalogue.compositions import log_multinomial
from brmspy.stan.likelihood_data import Units


class CategoryUnits(Units):
    @cached_property
    def _table(self) -> FloatArray:
        """Rows x categories, the reference first. Without one, that column is idle."""
        y, categories = self.response.observations.y[self._rows], self.response.observations.categories
        table = y if y.ndim > 1 else np.eye(len(categories))[codes_of(y)]
        reference = cast(Categorical, self.response.family.distribution).reference(categories)
        if reference is None:
            return np.column_stack([np.zeros(len(table)), table])
        return np.column_stack([table[:, reference], np.delete(table, reference, axis=1)])

    def _statistic(self, name: str) -> FloatArray:
        table, (stem, _, number) = self._table, name.rpartition("_of_")
        if stem == "y":
            return table[:, int(number)]
        if stem:
            return np.log(table[:, int(number)] / (table[:, 0] if stem == "log_ratio" else 1))
        statistics = {
            "one": lambda: np.ones(len(table)),
            "trials": lambda: table.sum(axis=1),
            "log_multinomial": lambda: log_multinomial(table),
            "log_product": lambda: np.log(table).sum(axis=1),
        }
        return np.asarray(statistics[name]())

    @cached_property
    def _members(self) -> IntArray:
        if self.subset.unit in ("row", "cell"):
            return super()._members
        keys = (
            [self._statistic("trials")]
            if self.subset.unit == "distinct"
            else [self._positions, *self._table.T]
        )
        return distinct_rows(keys, len(self._table)).of_row
