"""From draws, what the other rows of its series say of a row: its mean, a new value, and its density.

New rows join the fitted rows of their series. A row's residual is `u = y - mu`, or the latent one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from brmspy.design.encoded import SeriesRows
from brmspy.errors import BrmspyError
from brmspy.families import log_likelihood
from brmspy.families.evaluate import bind_parameters, quietly, require_in_range
from brmspy.formula import names_in
from brmspy.model.autocorrelation import Spatial
from brmspy.model.draws import Draws, select_draws
from brmspy.model.model import Model
from brmspy.model.predictors import Include, outcome, take_rows
from brmspy.model.residuals import Outcome
from brmspy.model.series import (
    ERR,
    MISSING,
    Batch,
    CorrelatedRows,
    LatentRows,
    batches_of,
    series_of,
    steps_in_time,
    term_of,
)
from brmspy.model.series_densities import Series, integrate_latent

BLOCK_VALUES, KEPT_VALUES = 2**17, 2**25
"""Draws times rows that are worked on at once; and that are kept for the chunks that follow."""
MOST_STEPS_AHEAD = 10_000
FITTED, GIVEN, UNKNOWN = range(3)
"""What is known of a row's response: it was fitted, the new data give it, or nothing."""

Kind = Literal["mean", "draw", "given others", "given past", "left-out mean", "left-out draw", "latent"]


class Entries(NamedTuple):
    """The rows of whole series. Rows are counted through the fitted data, and on through the new."""

    series: IntArray
    time: FloatArray
    own: IntArray
    """The row whose predictors it has."""
    source: IntArray
    """The row whose residual it has."""
    status: IntArray
    target: IntArray
    """Its place among the rows that were asked for, or -1."""


@dataclass(frozen=True, eq=False)
class Conditioner:
    model: Model
    """Over the fitted rows."""
    draws: Draws
    include: Include = None
    seed: int = 0
    new: tuple[Model, Draws] | None = None
    """Other rows to ask about, with effects for their levels."""
    is_scored: bool = False
    """Whether those rows' responses all count, even where they repeat fitted ones."""
    leaves_out: bool = False
    """Whether means and new values are given all the other rows."""
    held_out: IntArray | None = None
    """Rows that the draws' fit did not see."""
    _kept: dict[str, tuple[int, FloatArray]] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=Lock, init=False)

    @property
    def residuals(self) -> CorrelatedRows:
        assert isinstance(self.model.residuals, CorrelatedRows)
        return self.model.residuals

    @property
    def is_latent(self) -> bool:
        return isinstance(self.residuals, LatentRows)

    @property
    def shifts_predictor(self) -> bool:
        """Whether `shift` is on the scale of mu's linear predictor."""
        return self.is_latent or self.model.responses[0].family.link("mu").name == "identity"

    def shift(self, rows: IntArray) -> FloatArray:
        """Draws x rows, as all that follow: what the series adds to mu."""
        if self.is_latent:
            return self._values("latent", rows)[0] + (self._left_out_latent(rows) if self.leaves_out else 0)
        return self._values("left-out mean" if self.leaves_out else "mean", rows)[0]

    def shifted(self, given: Outcome, rows: IntArray) -> Outcome:
        if self.shifts_predictor:
            return _moved(given, self.shift(rows))
        predicted = dict(given.values.predicted)
        mean = given.family.link("mu").inverse(predicted.pop("mu")) + self.shift(rows)
        values = replace(given.values, predicted=predicted, scalars={**given.values.scalars, "mu": mean})
        return given._replace(values=values)

    def residual_draws(self, rows: IntArray) -> FloatArray:
        """New values of `y - mu`."""
        return self._values("left-out draw" if self.leaves_out else "draw", rows)[0]

    def given_others(self, rows: IntArray) -> FloatArray:
        """Each row's log density given all the other rows; or, if latent, given their residuals."""
        if not self.is_latent:
            return self._values("given others", rows)[0]
        err, centre, scale = self._values("latent", rows)
        return integrate_latent(self._latent_density(rows, err), centre, scale)

    def given_past(self, rows: IntArray) -> FloatArray:
        """Log densities whose sum over a series is its own, given any latent residuals."""
        if not self.is_latent:
            return self._values("given past", rows)[0]
        return self._latent_density(rows, self._values("latent", rows)[0])(0.0)

    def _left_out_latent(self, rows: IntArray) -> FloatArray:
        _, centre, scale = self._values("latent", rows)
        return centre + scale * np.random.default_rng([self.seed, rows[0], 1]).standard_normal(centre.shape)

    def _latent_density(self, rows: IntArray, err: FloatArray) -> Callable[[Any], FloatArray]:
        own = outcome(*(self.new or (self.model, self.draws)), 0, rows, self.include)
        return lambda move: log_likelihood(*_moved(own, err + move)[1:])

    def _values(self, kind: Kind, rows: IntArray) -> FloatArray:
        """Layers x draws x rows. A long stretch is worked out at once, since chunks cut across series."""
        step, parts = max(1, KEPT_VALUES // len(self.draws)), []
        order = np.argsort(rows // step, kind="stable")
        with self._lock:
            for start in np.unique(rows // step) * step:
                if self._kept.get(kind, (None,))[0] != start:
                    self._kept.pop(kind, None)
                    self._kept[kind] = start, self._stretch(kind, start, start + step)
                parts.append(self._kept[kind][1][:, rows[rows // step * step == start] - start])
        return np.concatenate(parts, axis=1)[:, np.argsort(order)].mT

    def _stretch(self, kind: Kind, start: int, stop: int) -> FloatArray:
        entries, n_draws = self._entries, len(self.draws)
        size = min(stop, entries.target.max() + 1) - start
        found = np.empty((3 if kind == "latent" else 1, size, n_draws))
        most = BLOCK_VALUES // (8 if "nu" in self.draws.values else 1)  # A t may need a grid for each value.
        for number, batch in enumerate(self._batches):
            places = entries.target[batch.rows] - start
            if not (is_wanted := (places >= 0) & (places < size)).any():
                continue
            # A dense matrix is applied to many draws at once, to be read only once.
            step = max(1, most // batch.rows.size, 256 * self.residuals.structure.reads_times)
            for first in range(0, n_draws, step):
                some, rng = slice(first, first + step), np.random.default_rng([self.seed, number, first])
                values = self._compute(kind, batch, some, rng)
                for layer, each in zip(found, values, strict=True):
                    shape = (min(step, n_draws - first), *places.shape)
                    layer[places[is_wanted], some] = np.broadcast_to(each, shape)[:, is_wanted].T
        return found

    @cached_property
    def _batches(self) -> list[Batch]:
        entries, structure = self._entries, self.residuals.structure
        # Where order is free, what is known comes first, so that the rest is conditional on all of it.
        first = 0 * entries.status if structure.is_sequence else entries.status
        found = batches_of(
            entries.series, entries.time, first, entries.status, by_times=structure.reads_times
        )
        return [
            Batch(part, times)
            for rows, times in found
            for part in np.array_split(rows, min(len(rows), 1 + rows.size * 256 // BLOCK_VALUES))
        ]

    @quietly
    def _compute(self, kind: Kind, batch: Batch, some: slice, rng: Generator) -> tuple[Any, ...]:
        own, source, status = (each[batch.rows] for each in self._entries[2:5])
        status, structure, draws = status[0], self.residuals.structure, select_draws(self.draws, some)
        if self.is_latent:
            sd = draws["sderr"][:, None, None] * np.ones(own.shape)
            series = Series(structure, batch.times, draws.values, sd)
            err = series.completed(
                draws[ERR][:, np.where(status == FITTED, source, 0)], status == FITTED, rng
            )
            return err, *series.normal_given_others(err)
        is_conditional = np.ptp(status) or (structure.scales_innovations and status[0] != UNKNOWN)
        if kind == "mean" and not (is_conditional or structure.spills_over):
            return (0.0,)
        y, mu, sigma = self._parameters(source, some)
        _, own_mu, own_sigma = (y, mu, sigma) if np.array_equal(own, source) else self._parameters(own, some)
        nu = draws["nu"][:, None, None] if "nu" in self.model.responses[0].scalars else None
        series = Series(structure, batch.times, draws.values, sigma, nu, mu)
        fresh, u = replace(series, sigma=own_sigma, mu=own_mu), y - mu
        if kind in ("mean", "draw"):
            return (_predicted(series, fresh, u, status, rng if kind == "draw" else None),)
        if kind == "given past":
            return (series.given_past(u),)
        state = u.copy()
        if MISSING in draws.values:
            at = pd.Index(self._unseen[0]).get_indexer(pd.Index(source.ravel())).reshape(source.shape)
            centre, spread = missing_scale(self.model)
            values = spread * draws[MISSING][:, at] + (centre - mu if structure.spills_over else 0)
            state = np.where(at >= 0, values, state)
        state = series.completed(state, status != UNKNOWN, rng)
        others = series.given_others(state)
        if kind == "given others":
            return (others.log_density(u - state),)
        return (state + (others.mean() if kind == "left-out mean" else others.draw(rng)),)

    def _parameters(self, rows: IntArray, some: slice) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The response, mu and sigma, in the shape of `rows`."""
        size, found = self.model.n_rows, None
        for (model, draws), offset in [
            ((self.model, self.draws), 0),
            *([(self.new, size)] if self.new else []),
        ]:
            if (is_own := (rows >= offset) & (rows < offset + model.n_rows)).any():
                chosen, draws = rows[is_own] - offset, select_draws(draws, some)
                _, family, observations, values = outcome(model, draws, 0, chosen, self.include)
                p = bind_parameters(family, observations, values)
                require_in_range(family, values, p)
                found = np.empty((3, len(draws), *rows.shape)) if found is None else found
                for layer, each in zip(found, (series_of(model).y[chosen], p["mu"], p["sigma"]), strict=True):
                    layer[:, is_own] = each
        assert found is not None
        return found[0], found[1], found[2]

    @cached_property
    def _unseen(self) -> tuple[IntArray, IntArray]:
        assert self.held_out is not None
        return _split_held_out(self.model, self.held_out)

    @cached_property
    def _entries(self) -> Entries:
        fitted = series_of(self.model)
        rows, status = np.arange(self.model.n_rows), np.full(self.model.n_rows, FITTED)
        if self.model.sample_prior == "only" and not self.is_latent:  # Its responses may be placeholders.
            status[:] = UNKNOWN
        if self.held_out is not None and not self.is_latent:
            status[self._unseen[1]] = UNKNOWN
        own = Entries(fitted.series, fitted.time, rows, rows, status, rows)
        return own if self.new is None else self._joined(own, self.new[0])

    def _joined(self, fitted: Entries, model: Model) -> Entries:
        """A time that the new rows have more than once makes as many copies of its series."""
        old, new, size = series_of(self.model), series_of(model), len(fitted.own)
        time, rows = self._new_times(model), np.arange(model.n_rows)
        slots = distinct_rows([new.series, time], len(rows)).of_row
        copies = distinct_rows([new.series, pd.Series(slots).groupby(slots).cumcount().to_numpy()], len(rows))
        lengths = np.bincount(old.series, minlength=new.series.max() + 1)
        order, starts = np.argsort(old.series, kind="stable"), lengths.cumsum() - lengths
        counts = lengths[new.series[copies.first]]
        shifts = counts.cumsum() - counts - starts[new.series[copies.first]]
        owners = np.repeat(np.arange(copies.size), counts)
        past = order[np.arange(len(owners)) - shifts[owners]]
        history = Entries(
            owners, old.time[past], past, past.copy(), fitted.status[past], np.full(len(past), -1)
        )

        same = pd.MultiIndex.from_arrays([old.series, old.time]).get_indexer(
            pd.MultiIndex.from_arrays([new.series, time])
        )
        is_old = same >= 0
        at = (shifts[copies.of_row] + np.argsort(order)[same])[is_old]
        history.own[at], history.target[at] = size + rows[is_old], rows[is_old]
        has_y = (
            ~np.isnan(new.y) & (self.model.sample_prior != "only" or self.is_scored) & (not self.is_latent)
        )
        if not self.is_latent:
            replaces = (has_y & (self.is_scored | (new.y != old.y[same])) | (fitted.status[same] == UNKNOWN))[
                is_old
            ]
            history.source[at[replaces]] = size + rows[is_old][replaces]
            history.status[at[has_y[is_old]]] = FITTED
        added = Entries(copies.of_row, time, size + rows, size + rows, np.where(has_y, GIVEN, UNKNOWN), rows)
        parts = [history, Entries._make(each[~is_old] for each in added)]
        parts += self._skipped(parts[1], new.series[~is_old], old)
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))

    def _new_times(self, model: Model) -> FloatArray:
        """Without a time, a row is a fitted one if it has its label and response. Others follow in turn."""
        old, new, term = series_of(self.model), series_of(model), term_of(model.design)
        if term is None or term.is_placed:
            return new.time
        ours, theirs = self.model.design.data, model.design.data
        same = np.full(len(theirs), -1)
        if is_whole := ours.index.equals(theirs.index):
            same = np.arange(len(theirs))
        elif ours.index.is_unique and ours.index.nlevels == theirs.index.nlevels:
            same = ours.index.get_indexer(theirs.index)
        is_same: BoolArray = (same >= 0) & (old.series[same] == new.series)
        for name in names_in(model.design.recipe.responses[0].formulas["mu"].responses[0]):
            if name in theirs and theirs[name].notna().any():
                is_same &= theirs[name].to_numpy(object) == ours[name].to_numpy(object)[same]
            elif name in theirs or not is_whole:
                is_same[:] = False
        return np.where(is_same, old.time[same], old.time.max() + 1 + np.arange(len(theirs)))

    def _skipped(self, added: Entries, series: IntArray, old: SeriesRows) -> Iterator[Entries]:
        """Where the fitted times are evenly spaced, a forecast passes through any steps that it skips."""
        term, steps = term_of(self.model.design), steps_in_time(old)
        if not (term and term.is_sequence and term.time is not None and len(series)):
            return
        if np.mean(np.abs(steps / (step := np.median(steps)) - 1) < 0.25) < 0.75:
            return
        last = pd.Series(old.time).groupby(old.series).max().reindex(series).to_numpy()
        is_new = np.isnan(last)  # A new series starts at its own first time.
        last = np.where(is_new, pd.Series(added.time).groupby(added.series).transform("min"), last)
        ahead = np.flatnonzero(added.time > last)
        ahead = ahead[np.lexsort((added.time[ahead], added.series[ahead]))]
        is_first = np.diff(added.series[ahead], prepend=-1) != 0
        before = np.where(is_first, last[ahead], np.roll(added.time[ahead], 1))
        counts = np.maximum(_steps_between(before, added.time[ahead], old.time, step) - 1, 0)
        counts[(is_new & (self.is_scored | (added.status != UNKNOWN)))[ahead]] = 0  # As in a fit.
        if counts.any() and (counts.max() > MOST_STEPS_AHEAD or (self.is_scored and not self.is_latent)):
            raise BrmspyError(
                f"The new rows skip {counts.max():,.0f} steps of {term.time} after the end of their series. "
                "Give the rows in between too, or give these rows a series of their own."
            )
        at = np.repeat(np.arange(len(ahead)), counts.astype(np.int64))
        rows, none = ahead[at], np.full(len(at), -1)
        time = (added.time[rows] + before[at]) / 2
        yield Entries(added.series[rows], time, added.own[rows], added.own[rows], 0 * none + UNKNOWN, none)


def _steps_between(starts: FloatArray, ends: FloatArray, fitted: FloatArray, step: float) -> FloatArray:
    """Times that the fitted ones pass over in every cycle, as trading days do weekends, are no steps."""
    counts, places = np.rint((ends - starts) / step), np.unique(np.rint((fitted - fitted.min()) / step))
    cycles, repeats = np.unique(np.diff(places[1:][np.diff(places) > 1]), return_counts=True)
    if repeats.max(initial=0) < max(2, repeats.sum() / 2):
        return counts
    cycle = cycles[repeats.argmax()]
    used = np.unique(places % cycle)

    def reached(times: FloatArray) -> FloatArray:
        whole, rest = np.divmod(np.rint((times - fitted.min()) / step), cycle)
        return whole * len(used) + np.searchsorted(used, rest, side="right")

    return counts if len(used) == cycle else reached(ends) - reached(starts)


def without_rows(model: Model, rows: IntArray) -> Model:
    """For a refit: the same model of the other rows, in which a held-out row still parts its neighbours."""
    own, kept = model.residuals, np.ones(model.n_rows, dtype=bool)
    if isinstance(own, LatentRows):
        kept[rows], (response,) = False, model.responses
        weights = kept * (1.0 if (stated := response.observations.weights) is None else stated)
        unseen = replace(response, observations=replace(response.observations, weights=weights))
        return replace(model, responses=(unseen,))
    missing, dropped = _split_held_out(model, rows) if isinstance(own, CorrelatedRows) else ((), rows)
    kept[dropped] = False
    smaller = take_rows(model, np.flatnonzero(kept))
    if isinstance(own, CorrelatedRows) and len(missing):
        own = replace(own, missing=kept.cumsum()[missing] - 1, missing_scale=missing_scale(model))
    return replace(smaller, residuals=own)


def _split_held_out(model: Model, rows: IntArray) -> tuple[IntArray, IntArray]:
    """Those whose responses a refit must sample; and those that it can drop, such as the last of a series."""
    assert isinstance(model.residuals, CorrelatedRows)
    structure, own, rows = model.residuals.structure, series_of(model), np.sort(rows)
    last = np.full(own.series.max() + 1, np.inf if isinstance(structure, Spatial) else -np.inf)
    if structure.is_sequence:
        np.maximum.at(last, np.delete(own.series, rows), np.delete(own.time, rows))
    is_needed = own.time[rows] < last[own.series[rows]]
    return rows[is_needed], rows[~is_needed]


def missing_scale(model: Model) -> tuple[float, float]:
    """A centre and a spread for the responses that a refit samples. Any values leave it exact."""
    y = series_of(model).y
    return float(y.mean()), float(y.std()) or 1.0


def _predicted(
    series: Series, fresh: Series, u: FloatArray, status: IntArray, rng: Generator | None
) -> FloatArray:
    """Residuals, or without `rng` their means. `fresh` has the predictors of the rows that were asked for."""
    if series.structure.scales_innovations:  # Each row follows from the rows before it.
        u = series.completed(u, status != UNKNOWN, rng)
        step = u - series.sigma * series.innovations(u)[0]
        return np.where(status == UNKNOWN, u, step + (0 if rng is None else fresh.sigma * fresh.noise(rng)))
    # A fitted row is repeated afresh. Any other is predicted from the rows of which more is known.
    found = np.zeros(u.shape)
    for level in np.unique(status):
        is_known = status < level
        found = np.where(
            status == level, (series if is_known.any() else fresh).completed(u, is_known, rng), found
        )
    return found


def _moved(given: Outcome, move: FloatArray) -> Outcome:
    predicted = given.values.predicted
    return given._replace(values=replace(given.values, predicted={**predicted, "mu": predicted["mu"] + move}))
