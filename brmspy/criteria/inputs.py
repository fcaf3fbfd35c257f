"""What users hand to a criterion: a response, a column's name, or a value for each row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.criteria.alignment import align
from brmspy.criteria.groupings import KINDS, Grouping, grouping_of, read_grouping
from brmspy.criteria.scored import describe
from brmspy.design import row_values, source_column
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import Model
from brmspy.posterior.options import listed


class SharedRows:
    """Models of the same rows, each perhaps in its own order. What this returns is in the first one's."""

    def __init__(self, models: Mapping[str, Model], sources: Mapping[str, Any], resp: Any) -> None:
        """Refuses models that cannot be compared. `sources` are the data that each was given, or None."""
        self._models, self._sources, self._first = models, sources, next(iter(models.values()))
        self.size = self._first.n_rows
        self._orders: Mapping[str, IntArray] = dict.fromkeys(models, np.arange(self.size))
        if len(models) > 1:
            scored = {name: describe(each, response_of(each, resp)) for name, each in models.items()}
            self._orders = align(scored).rows

    def own_order(self, name: str) -> IntArray:
        """From the first model's rows to this one's."""
        return self._orders[name].argsort()

    def grouping(self, what: str, given: Any) -> Grouping:
        """A column need be known to only one of the models."""
        if not isinstance(given, str):
            return read_grouping(str(getattr(given, "name", None) or what), self._row_values(what, given))
        for find in (self._in_model, self._in_source):
            for name, order in self._orders.items():
                if (found := find(name, given)) is not None:
                    return found.take(order)
        known = [*(block.group for block in self._first.blocks), *self._first.design.data.columns]
        raise BrmspyError(
            f"{what}={given!r} names no grouping factor or column of the fit.{did_you_mean(given, known)} "
            f"A saved fit holds only the columns that its model uses: pass the values, as in "
            f"{what}=data[...]."
        )

    def folds(self, given: Any) -> str | np.ndarray | None:
        """A kind of folds, or each row's label."""
        if given is None or (isinstance(given, str) and given in KINDS):
            return given
        if not isinstance(given, str):
            values = self._row_values("folds", given)
            column, own = read_grouping("folds", values), np.asarray(values)
            if pd.api.types.infer_dtype(own) not in ("string", "bytes", "mixed", "mixed-integer"):
                # Only text needs cleaning: numbers, dates and intervals keep their values.
                return own[np.unique(column.index, return_index=True)[1]][column.index]
        else:
            try:
                column = self.grouping("folds", given)
            except BrmspyError as error:
                raise BrmspyError(
                    f"{error} The kinds of folds are {', '.join(KINDS)}.{did_you_mean(given, KINDS)}"
                ) from None
        return np.array(column.levels, dtype=object)[column.index]

    def _row_values(self, what: str, given: Any) -> pd.Series:
        return row_values(self._first.design, self._sources[next(iter(self._models))], what, given)

    def _in_model(self, name: str, column: str) -> Grouping | None:
        return grouping_of(self._models[name], column)

    def _in_source(self, name: str, column: str) -> Grouping | None:
        values = source_column(self._models[name].design, self._sources[name], column)
        return None if values is None else read_grouping(column, values)


def response_of(model: Model, resp: Any) -> int | None:
    """None is all the responses together."""
    if resp is None:
        return None
    positions = {model.response_position(name) for name in listed(resp)}
    if len(positions) == len(model.responses):
        return None
    if len(positions) != 1:
        raise BrmspyError(f"resp must be one response, or left out to score all jointly, not {resp!r}.")
    return positions.pop()
