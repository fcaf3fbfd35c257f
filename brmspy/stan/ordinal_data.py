"""The data of ordinal likelihoods: which thresholds each row lies between, and its choice at each."""

from __future__ import annotations

from functools import cached_property
from typing import Any, cast

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from brmspy.families.catalogue.ordinal import Ordinal, Ranks
from brmspy.stan.likelihood_data import Summary, Units

_STEPS = {"reached", "stopped", "passed", "adjacent", "every_step", "ladders"}
"""With one of these filters, a unit is the rows of one cell and group, at one threshold."""


class OrdinalUnits(Units):
    @cached_property
    def _ranks(self) -> Ranks:
        return cast(Ordinal, self.response.family.distribution).ranks(self.response.observations)

    @property
    def _n_cells(self) -> int:
        return len(self._ranks.passed) if self.cells is None else int(self.cells.max()) + 1

    def _passes(self, name: str) -> BoolArray:
        passed, _, count = self._ranks
        filters = {
            "first": passed == 0,
            "last": passed == count,
            "middle": (passed > 0) & (passed < count),
        }
        return filters[name] if name in filters else super()._passes(name)

    def _statistic(self, name: str) -> FloatArray:
        passed, first, count = (each[self._rows].astype(float) for each in self._ranks)
        steps = {"category": passed, "previous": passed - 1}
        steps |= {"start_cut": np.maximum(passed - 1, 0), "end_cut": np.minimum(passed, count - 1)}
        if (step := steps.get(name.removeprefix("specific_"))) is None:
            return (passed < count).astype(float) if name == "has_end" else super()._statistic(name)
        return first + step + 1 if name in steps else step * self._n_cells + self._positions + 1

    @cached_property
    def _members(self) -> IntArray:
        members, first = super()._members, self._ranks.first[self._rows]
        if self.subset.unit in ("row", "cell"):
            return members
        return distinct_rows([members, first], len(members)).of_row

    def summarise(self, summary: Summary, statistic: str) -> Any:
        if _STEPS.isdisjoint(self.subset.filters):
            return super().summarise(summary, statistic)
        values = self._steps["index" if summary in ("size", "index") else statistic]
        return len(values) if summary == "size" else values

    @cached_property
    def _steps(self) -> dict[str, np.ndarray]:
        """Threshold by threshold. A ladder is the rows that share their predictors and their thresholds."""
        passed, first, count = self._ranks
        cells = np.arange(len(passed)) if self.cells is None else self.cells
        ladders = distinct_rows([cells, first], len(cells))
        weights = np.zeros((count.max() + 1, ladders.size))
        given = self.response.observations.weights
        np.add.at(weights, (passed, ladders.of_row), (passed >= 0) * (1.0 if given is None else given))
        # The cumulative logit sees only the two categories on either side of a threshold.
        is_adjacent = self.subset.filters[0] == "adjacent"
        stops, passes = weights[:-1], (weights if is_adjacent else np.cumsum(weights[::-1], axis=0)[::-1])[1:]
        step, cell = np.arange(count.max())[:, None], cells[ladders.first]
        is_present = step < count[ladders.first]
        chosen = {
            "reached": is_present & (stops + passes > 0),
            "adjacent": is_present & (stops + passes > 0),
            "stopped": is_present & (stops > 0),
            "passed": passes > 0,
            "every_step": True,
            "ladders": step == 0,
        }[self.subset.filters[0]]
        found = {
            "index": cell + 1,
            "category": first[ladders.first] + step * is_present + 1,
            "specific_category": step * self._n_cells + cell + 1,
            "present": is_present * 1,
            "stops": stops,
            "passes": passes,
            "arrivals": stops + passes,
            "stop_lead": (stops - passes) / 2,
        }
        where = np.broadcast_to(chosen, stops.shape)
        return {name: np.broadcast_to(values, stops.shape)[where] for name, values in found.items()}
