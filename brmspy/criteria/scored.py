"""What a criterion scored: enough to tell, without the fit, whether two of them can be compared."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.criteria.groupings import Grouping
from brmspy.design.encoded import INTERVAL_CENSORED, OBSERVED, Observations
from brmspy.errors import BrmspyError
from brmspy.formula import names_in
from brmspy.model import Model
from brmspy.model.imputations import require_one_frame
from brmspy.storage import storable


@storable("scored_event")
@dataclass(frozen=True, eq=False)
class Event:
    """What each row says beside its value."""

    reach: FloatArray
    """From the value to the far end of its range: 0 if exact, and infinite, with a sign, if one-sided."""
    untransformed_reach: FloatArray | None
    trials: FloatArray | None
    decisions: FloatArray | None = None


@storable("scored_outcome")
@dataclass(frozen=True, eq=False)
class ScoredResponse:
    label: str
    columns: tuple[str, ...]
    """The data's columns that the response is made of."""
    family: str
    is_discrete: bool
    y: FloatArray
    is_probability: BoolArray
    """Rows whose likelihood is a probability, not a density: discrete, censored or on a point mass."""
    is_censored: BoolArray
    weights: FloatArray | None
    untransformed: FloatArray | None
    log_jacobian: FloatArray | None
    """What each row's score gains on the scale of `untransformed`; None if the transform has no inverse."""
    event: Event | None = None
    """None in a result that was saved without it."""


@storable("scored_rows")
@dataclass(frozen=True, eq=False)
class Scored:
    index: pd.Index
    positions: IntArray
    missing: tuple[str, ...]
    """The columns whose missing values cost rows."""
    outcomes: tuple[ScoredResponse, ...]
    grouping: Grouping | None = None

    @property
    def units(self) -> pd.Index:
        """The labels of what is scored: rows, or groups."""
        return (
            self.index if self.grouping is None else pd.Index(self.grouping.levels, name=self.grouping.name)
        )

    @property
    def is_observed(self) -> BoolArray:
        """The units that have any of the responses. Under `mi()`, others score zero."""
        is_seen = np.any([~np.isnan(each.y).reshape(len(each.y), -1)[:, 0] for each in self.outcomes], axis=0)
        return self.by_unit(1.0 * is_seen) > 0

    @property
    def noun(self) -> str:
        return "rows" if self.grouping is None else f"levels of {self.grouping.name}"

    def by_unit(self, values: FloatArray) -> FloatArray:
        """Each unit's sum of its rows' values."""
        return values if self.grouping is None else np.bincount(self.grouping.index, values).astype(float)

    def series(self, values: FloatArray, name: str) -> pd.Series:
        return pd.Series(values, index=self.units, name=name)


def formula_of(model: Model) -> str:
    return ", ".join(model.specification.formula_lines())


def require_data(model: Model) -> None:
    require_one_frame(model)
    if model.sample_prior == "only":
        raise BrmspyError(
            'This fit has sample_prior="only", so it never saw the data and cannot be judged on them. '
            "Refit with fit.update(sample_prior='no')."
        )


def describe(model: Model, response: int | None = None, grouping: Grouping | None = None) -> Scored:
    require_data(model)
    design = model.design
    positions = range(len(model.responses)) if response is None else [response]
    outcomes = tuple(_outcome(model, position) for position in positions)
    return Scored(design.data.index, design.positions, tuple(design.dropped.by_column), outcomes, grouping)


def with_events(scored: Scored, model: Model) -> Scored:
    """Supplies from the model what a saved result lacks."""
    if all(each.event for each in scored.outcomes):
        return scored
    events = (_outcome(model, model.response_position(each.label)).event for each in scored.outcomes)
    outcomes = (replace(each, event=event) for each, event in zip(scored.outcomes, events, strict=True))
    return replace(scored, outcomes=tuple(outcomes))


def _outcome(model: Model, position: int) -> ScoredResponse:
    response = model.responses[position]
    family, observations = response.family, response.observations
    y, weights = observations.y, model.row_weights(position)
    if y.ndim > 1:  # The order of the columns makes no difference to a score.
        y = y[:, np.argsort(observations.categories)]
    reach = _reach(observations)
    is_censored = reach != 0
    is_probability = (
        is_censored
        | family.is_discrete
        | np.isin(y.reshape(len(y), -1)[:, 0], family.distribution.point_masses)
    )
    untransformed = untransformed_reach = log_jacobian = None
    if not (family.is_discrete or np.isnan(y).any()) and (found := model.design.log_jacobian(position)):
        untransformed = model.design.data[found[0]].to_numpy(float)
        untransformed_reach = model.design.untransformed_reach(position, reach)
        log_jacobian = np.where(is_probability, 0.0, found[1]) * (1.0 if weights is None else weights)
    node = model.design.recipe.responses[position].formulas["mu"].responses[0]
    return ScoredResponse(
        label=response.label,
        columns=tuple(names_in(node)),
        family=family.name,
        is_discrete=family.is_discrete,
        y=y,
        is_probability=is_probability,
        is_censored=is_censored,
        weights=weights,
        untransformed=untransformed,
        log_jacobian=log_jacobian,
        event=Event(reach, untransformed_reach, observations.trials, observations.decisions),
    )


def _reach(observations: Observations) -> FloatArray:
    censoring, end = observations.censoring, observations.interval_end
    if censoring is None:
        return np.zeros(len(observations.y))
    reach = np.where(censoring == OBSERVED, 0.0, np.copysign(np.inf, censoring))
    return reach if end is None else np.where(censoring == INTERVAL_CENSORED, end - observations.y, reach)
