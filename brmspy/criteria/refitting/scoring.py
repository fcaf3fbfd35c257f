"""What a posterior makes of rows that it did not see."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from brmspy.criteria.groupings import members_of
from brmspy.criteria.new_levels.integration import Integrator
from brmspy.criteria.pointwise import row_chunks
from brmspy.criteria.psis import log_mean
from brmspy.criteria.scored import Scored
from brmspy.families import expected_value
from brmspy.model import Model, design_cells, dpar_values, identical_rows, take_observations, take_rows
from brmspy.posterior import Posterior


@dataclass(frozen=True, eq=False)
class HeldOut:
    units: IntArray
    """Positions among the rows or groups that are scored."""
    rows: IntArray
    groups: Sequence[IntArray] = ()
    """The rows of each unit, where units are groups."""

    def kept(self, model: Model) -> IntArray:
        return np.delete(np.arange(model.n_rows), self.rows)

    def unseen(self, model: Model) -> list[BoolArray]:
        """In each block, the levels that are left with no row."""
        kept = self.kept(model)
        return [np.bincount(block.index[kept], minlength=len(block.levels)) == 0 for block in model.blocks]


def hold_out(scored: Scored, units: Mapping[str, IntArray]) -> dict[str, HeldOut]:
    if scored.grouping is None:
        return {label: HeldOut(rows, rows) for label, rows in units.items()}
    members = scored.grouping.members()
    groups = {label: [members[unit] for unit in some] for label, some in units.items()}
    return {label: HeldOut(units[label], np.concatenate(rows), rows) for label, rows in groups.items()}


def score_held_out(
    model: Model, posterior: Posterior, held_out: HeldOut, response: int | None
) -> tuple[FloatArray, tuple[FloatArray, ...]]:
    """Each unit's elpd and its Monte Carlo variance; and each response's expected values."""
    tested, unseen = take_rows(model, held_out.rows), held_out.unseen(model)
    kinds = identical_rows(tested, design_cells(tested))
    distinct = held_out.rows[kinds.first]
    integrate = Integrator(model, posterior.draws, unseen, posterior.sampler.seed)
    if held_out.groups:
        estimates = (integrate(rows, response).estimate[None] for rows in held_out.groups)
        scores = np.hstack([_log_mean(each, posterior) for each in estimates])
    else:
        scores = np.empty((2, kinds.size))
        for places in _batches(model, distinct, unseen, posterior.n_draws):
            scores[:, places] = _log_mean(integrate.one_by_one(distinct[places], response), posterior)
        scores = scores[:, kinds.of_row]
    means = (_expected(model, posterior, distinct, k)[kinds.of_row] for k in range(len(model.responses)))
    return scores, tuple(means)


def _batches(model: Model, rows: IntArray, unseen: Sequence[BoolArray], n_draws: int) -> Iterator[IntArray]:
    """Places among `rows`, a few at a time that have the same new levels."""
    levels = (block.index[rows] for block in model.blocks)
    new_levels = (np.where(is_new[each], each, -1) for is_new, each in zip(unseen, levels, strict=True))
    for places in members_of(distinct_rows(new_levels, len(rows)).of_row):
        yield from (places[some] for some in row_chunks(len(places), n_draws))


def _log_mean(values: FloatArray, posterior: Posterior) -> FloatArray:
    return np.array(log_mean(np.fmax(values, -np.inf), posterior.n_chains))  # fmax drops NaN.


def _expected(model: Model, posterior: Posterior, rows: IntArray, position: int) -> FloatArray:
    """A level that was held out has no rows, so its draws are those of a new level."""
    response, means = model.responses[position], []
    for some in row_chunks(len(rows), posterior.n_draws):
        values = dpar_values(model, posterior.draws, position, rows[some])
        observations = take_observations(response.observations, rows[some])
        means.append(expected_value(response.family, observations, values).mean(axis=0))
    return np.concatenate(means)
