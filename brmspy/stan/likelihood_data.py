"""The data that a likelihood's text asks for: a statistic of the rows, over a subset, gathered into units."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from brmspy.design.encoded import Observations
from brmspy.families.catalogue.survival import hazard_basis
from brmspy.families.censoring import Interval, censored_rows, censoring_interval, truncation_interval
from brmspy.families.special import log_choose
from brmspy.model.model import Response

Unit = Literal["row", "cell", "outcome", "distinct"]
"""What one element stands for: a row; a cell's rows; a cell's rows with one outcome; all rows with one."""
Summary = Literal["size", "index", "value", "matrix", "integer", "sum", "total", "mean", "scatter"]

BUNDLE = 8
"""Elements that are multiplied before one logarithm is taken, by `products` and `compounded` in Stan."""
MANY_ELEMENTS = 200
"""On fewer, the extra steps of bundling cost more than the logarithms that they save."""


class Subset(NamedTuple):
    filters: tuple[str, ...]
    unit: Unit


class Request(NamedTuple):
    subset: Subset
    summary: Summary
    statistic: str
    bundled_by: tuple[str, ...] = ()
    """If given, it is about bundles of elements that agree in their sums of these statistics."""


def _trials(observations: Observations) -> FloatArray:
    return np.ones_like(observations.y) if observations.trials is None else observations.trials


_STATISTICS: dict[str, Callable[[Observations], Any]] = {
    "one": lambda o: np.ones_like(o.y),
    "y": lambda o: o.y,
    "log_y": lambda o: np.log(o.y),
    "log1m_y": lambda o: np.log1p(-o.y),
    "log_factorial": lambda o: special.gammaln(o.y + 1),
    "log_choose": lambda o: log_choose(_trials(o), o.y),
    "trials": _trials,
    "failures": lambda o: _trials(o) - o.y,
    "lead": lambda o: o.y - _trials(o) / 2,
    "zero_lead": lambda o: (o.y == 0) - 0.5,
    "end_lead": lambda o: np.isin(o.y, (0, 1)) - 0.5,
    "some_trials": lambda o: np.maximum(_trials(o), 1),
    "has_start": lambda o: 1.0 * (o.y > 0),
    "has_end": lambda o: np.ones_like(o.y) if o.trials is None else 1.0 * (o.y < o.trials),
    "start_cut": lambda o: np.maximum(o.y - 1, 0),
    "end_cut": lambda o: o.y if o.trials is None else np.maximum(np.minimum(o.y, o.trials - 1), 0),
    "se": lambda o: o.se,
    "exposure": lambda o: o.exposure,
    "log_exposure": lambda o: np.log(np.asarray(o.exposure)),
    "dec": lambda o: o.decisions,
    "side": lambda o: 2 * np.asarray(o.decisions) - 1,
    "stratum": lambda o: np.asarray(o.stratum) + 1,
    "inverse_y": lambda o: 1 / o.y,
    "cos_y": lambda o: np.cos(o.y),
    "sin_y": lambda o: np.sin(o.y),
    "log_step": lambda o: np.maximum(-np.log1p(1 / o.y), -1e30),
}
_FILTERS: dict[str, Callable[[Observations], BoolArray]] = {
    "observed": lambda o: ~censored_rows(o),
    "censored": censored_rows,
    "truncated": lambda o: np.ones(len(o.y), dtype=bool),
    "zero": lambda o: o.y == 0,
    "one": lambda o: o.y == 1,
    "nonzero": lambda o: o.y != 0,
    "end": lambda o: np.isin(o.y, (0, 1)),
    "inside": lambda o: (o.y > 0) & (o.y < 1),
}
_OF_INTERVAL: dict[str, Callable[[Interval], FloatArray]] = {
    "lower": lambda ends: ends.lower,
    "upper": lambda ends: ends.upper,
    "positive_lower": lambda ends: np.where(ends.lower > 0, ends.lower, 0.5),
    "positive_upper": lambda ends: np.where(ends.upper > 0, ends.upper, 0.5),
    "zero_held": lambda ends: np.where((ends.lower < 0) & (ends.upper >= 0), 0, -1e30),
}
_INTERVALS = {"censored": censoring_interval, "truncated": truncation_interval}
_FINITE_ENDS = {"above": (True, False), "below": (False, True), "between": (True, True)}


@dataclass(frozen=True, eq=False)
class Units:
    """The rows of one subset, and the unit that each belongs to."""

    response: Response
    cells: IntArray | None
    subset: Subset

    @cached_property
    def _interval(self) -> Interval | None:
        find = _INTERVALS.get(self.subset.filters[0]) if self.subset.filters else None
        return find(self.response.family.distribution, self.response.observations) if find else None

    def _passes(self, name: str) -> BoolArray:
        if self._interval and name in _FINITE_ENDS:
            has_lower, has_upper = _FINITE_ENDS[name]
            return (np.isfinite(self._interval.lower) == has_lower) & (
                np.isfinite(self._interval.upper) == has_upper
            )
        return _FILTERS[name](self.response.observations)

    @cached_property
    def _rows(self) -> IntArray | slice:
        if not self.subset.filters:
            return slice(None)
        weights = self.response.observations.weights
        counted = [] if weights is None else [weights > 0]
        return np.flatnonzero(np.logical_and.reduce([*map(self._passes, self.subset.filters), *counted]))

    def _statistic(self, name: str) -> FloatArray:
        observations = self.response.observations
        if self._interval and name in _OF_INTERVAL:
            return _OF_INTERVAL[name](self._interval)[self._rows]
        if name in (own := observations.for_custom_family()):
            return own[name][self._rows]
        if name.startswith(("splines_at_", "areas_to_")):
            times = self._statistic(name.rpartition("_")[2])
            return hazard_basis(observations.knots, times, integrated=name.startswith("areas"))
        with np.errstate(divide="ignore", invalid="ignore"):  # In rows outside the subset.
            return _STATISTICS[name](observations)[self._rows]

    @cached_property
    def _positions(self) -> IntArray:
        """Each row's place in the linear predictors."""
        everywhere = np.arange(len(self.response.observations.y)) if self.cells is None else self.cells
        return everywhere[self._rows]

    @cached_property
    def _members(self) -> IntArray:
        """Each row's unit."""
        if self.subset.unit == "row":
            return np.arange(len(self._positions))
        if self.subset == ((), "cell"):
            return self._positions
        keys: list[Any] = [] if self.subset.unit == "distinct" else [self._positions]
        if self.subset.unit != "cell":
            keys += map(self._statistic, (*(Interval._fields if self._interval else ["y"]), "trials"))
        return distinct_rows(keys, len(self._positions)).of_row

    @cached_property
    def _size(self) -> int:
        return int(self._members.max(initial=-1)) + 1

    def _sum(self, values: FloatArray | float) -> FloatArray:
        weights = self.response.observations.weights
        weighted = values * (np.ones(len(self._members)) if weights is None else weights[self._rows])
        return np.bincount(self._members, weighted, self._size).astype(float)

    def _mean(self, values: FloatArray) -> FloatArray:
        weight = self._sum(1.0)
        return self._sum(values) / np.where(weight > 0, weight, 1)

    def _shared(self, values: np.ndarray) -> np.ndarray:
        result = np.empty(self._size, dtype=values.dtype)
        result[self._members] = values
        return result

    def summarise(self, summary: Summary, statistic: str) -> Any:
        if summary == "size":
            return self._size
        if summary == "index":
            return self._shared(self._positions) + 1
        values = self._statistic(statistic)
        summaries: dict[str, Callable[[], Any]] = {
            "value": lambda: self._shared(values),
            "matrix": lambda: values,
            "integer": lambda: self._shared(values).astype(np.int64),
            "sum": lambda: self._sum(values),
            "total": lambda: float(self._sum(values).sum()),
            "mean": lambda: self._mean(values),
            "scatter": lambda: self._sum((values - self._mean(values)[self._members]) ** 2),
        }
        return summaries[summary]()


@dataclass(frozen=True, eq=False)
class Bundles:
    """Elements with the same weights, `BUNDLE` at a time; then those that are left over, one at a time."""

    units: Units
    statistics: tuple[str, ...]

    @cached_property
    def _members(self) -> tuple[IntArray, IntArray]:
        """`BUNDLE` x bundles, and the rest. Each row mostly ascends, as memory is read fastest in order."""
        size = self.units.summarise("size", "one")
        kinds = distinct_rows([self.units.summarise("sum", each) for each in self.statistics], size).of_row
        order, counts = np.argsort(kinds, kind="stable"), np.bincount(kinds)
        ranks, lengths = (
            np.arange(size) - (counts.cumsum() - counts)[kinds[order]],
            counts[kinds[order]] // BUNDLE,
        )
        is_bundled = ranks < BUNDLE * lengths
        if is_bundled.sum() < max(MANY_ELEMENTS, size / 2):
            return np.zeros((BUNDLE, 0), dtype=np.int64), np.arange(size)
        by_place = np.argsort(ranks[is_bundled] // lengths[is_bundled], kind="stable")
        return order[is_bundled][by_place].reshape(BUNDLE, -1), order[~is_bundled]

    def summarise(self, summary: Summary, statistic: str) -> Any:
        bundles, rest = self._members
        if summary == "index":
            return np.r_[bundles.ravel(), rest] + 1
        firsts = np.r_[bundles[0], rest]
        return len(firsts) if summary == "size" else self.units.summarise("sum", statistic)[firsts]


def requested_data(
    requests: Mapping[str, Request], response: Response, cells: IntArray | None, kind: type[Units] = Units
) -> dict[str, Any]:
    units = {request.subset: kind(response, cells, request.subset) for request in requests.values()}
    sources: dict[tuple[Subset, tuple[str, ...]], Units | Bundles] = {
        (subset, by): Bundles(units[subset], by) if by else units[subset]
        for subset, _, _, by in requests.values()
    }
    return {
        name: sources[subset, by].summarise(summary, statistic)
        for name, (subset, summary, statistic, by) in requests.items()
    }
