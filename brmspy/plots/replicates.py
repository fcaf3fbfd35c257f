"""The data, beside data sets that the model simulates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.encoded import RIGHT_CENSORED
from brmspy.errors import BrmspyError
from brmspy.families import simulate
from brmspy.families.censoring import censored_rows, censoring_interval
from brmspy.model import Response, select_draws, take_rows
from brmspy.prediction import Forecast, Piece, censored_count, collect, observed, simulated

MOST_EXPANDED_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Replicates:
    response: Response
    y: FloatArray
    simulations: FloatArray
    """Draws x rows."""
    is_event: BoolArray
    """False where `y` is only a lower limit."""
    rows: IntArray
    """Each one's position in the data."""
    x: Any = None
    """A predictor's values, where a check uses one."""
    notes: tuple[str, ...] = ()

    @property
    def stacked(self) -> FloatArray:
        """The data, then the simulations."""
        return np.vstack([self.y, self.simulations])

    def take(self, chosen: IntArray) -> Replicates:
        return replace(
            self,
            y=self.y[chosen],
            simulations=self.simulations[:, chosen],
            is_event=self.is_event[chosen],
            rows=self.rows[chosen],
            x=None if self.x is None else self.x[chosen],
        )


def is_right_censored(response: Response) -> bool:
    """Whether it has censored values, and all of them are lower limits."""
    count = censored_count(response)
    return count > 0 and count == np.sum(response.observations.censoring == RIGHT_CENSORED)


def counted_rows(response: Response) -> tuple[IntArray, list[str]]:
    """Each row as often as its weight says, so that every check treats weights alike."""
    weights, size = response.observations.weights, len(response.observations.y)
    if weights is None:
        return np.arange(size), []
    if not weights.any():
        raise BrmspyError("Every weight is zero, so there are no data to check.")
    if np.all(weights == np.round(weights)) and weights.sum() <= max(size, MOST_EXPANDED_ROWS):
        return np.repeat(np.arange(size), weights.astype(np.int64)), [
            "Each row counts as often as its weight."
        ]
    size = int(np.clip(weights.sum(), size, max(size, MOST_EXPANDED_ROWS)))
    marks = (np.arange(size) + 0.5) * weights.sum() / size
    return np.searchsorted(weights.cumsum(), marks), ["Rows are resampled in proportion to their weights."]


def replicate(rows: Forecast, keep_limits: bool) -> Replicates:
    """Unless `keep_limits`, censored values are drawn from the model, as the simulations are not censored."""
    position = rows.responses[0]
    chosen, notes = counted_rows(rows.model.responses[position])
    if notes:
        rows = replace(rows, model=take_rows(rows.model, chosen))
    response = rows.model.responses[position]
    y, is_censored = observed(response), censored_rows(response.observations)
    if is_censored.any() and not keep_limits:
        y = y.copy()
        y[is_censored] = _beyond_limits(rows, np.flatnonzero(is_censored))
        notes.append(
            f"The {is_censored.sum()} censored values are drawn from the model, within their limits."
        )
    simulations = np.ascontiguousarray(collect(rows, simulated(rows)))
    return Replicates(response, y, simulations, ~is_censored, chosen, notes=tuple(notes))


def _beyond_limits(rows: Forecast, censored: IntArray) -> FloatArray:
    model, draw = take_rows(rows.model, censored), select_draws(rows.draws, np.array([0]))

    def within_limits(_: slice, piece: Piece) -> FloatArray:
        family, observations, parameters = piece.arguments(rows.responses[0])
        lower, upper = censoring_interval(family.distribution, observations)
        # The interval excludes its lower end, which a truncation would include.
        within = replace(observations, lower=lower + family.is_discrete, upper=upper)
        return simulate(family, within, parameters, piece.rng)[0]

    return np.concatenate(list(replace(rows, model=model, draws=draw, seed=rows.seed + 1).map(within_limits)))
