"""Leave-future-out cross-validation, with importance sampling between refits (Bürkner et al. 2020)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.groupings import Grouping
from brmspy.criteria.pointwise import row_chunks, sequential_log_likelihood
from brmspy.criteria.psis import likelihood_efficiency, log_mean, log_mean_exp, smooth, weighted_log_mean
from brmspy.criteria.refits import HeldOut, Refit, check_refits, refit_all, refit_problems
from brmspy.criteria.results import Criterion, shared_fields
from brmspy.criteria.scored import describe
from brmspy.design import row_values, source_column
from brmspy.design.factors import Factor, as_factor
from brmspy.design.series import level_times
from brmspy.design.table import clean_column
from brmspy.display import Block, Paragraph, counted
from brmspy.errors import BrmspyError
from brmspy.model import Draws, Model, take_rows
from brmspy.model.memberships import refuse_by_group
from brmspy.model.series import series_of, term_of
from brmspy.posterior import Posterior
from brmspy.posterior.options import is_whole
from brmspy.storage import storable


@storable("lfo")
@dataclass(frozen=True, eq=False, repr=False)
class Lfo(Criterion):
    """The result of `lfo`. Higher `elpd` is better."""

    name = "lfo"
    ic_name = "lfoic"

    L: int
    M: int
    pareto_k: pd.Series
    """For each forecast, before any refit."""
    refits: tuple[str, ...]
    """The times from which the refits forecast."""
    pointwise_mcse: pd.Series
    refit_problems: tuple[str, ...]

    @property
    def problems(self) -> list[str]:
        return list(self.refit_problems)

    @property
    def flag(self) -> str:
        return "refits" * bool(self.refit_problems)

    def _basis(self) -> str:
        return (
            f"Based on {counted(len(self.pointwise), 'forecast')} of the next {counted(self.M, 'time')}, "
            f"each given only earlier times: at first {self.L}."
        )

    def _details(self) -> list[Block]:
        text = f"It took {counted(len(self.refits), 'refit')}, with importance sampling between them."
        return [Paragraph(text + " Forecasts overlap, so the SEs are too small." * (self.M > 1))]


def read_times(model: Model, given: Any, source: Any) -> Grouping:
    """The distinct times, in order: those of the model's series, or else the `given` column or values."""
    if isinstance(name := given, str) and (given := source_column(model.design, source, name)) is None:
        raise BrmspyError(f"time={name!r} names no column of the fit. Pass the values, as in time=data[...].")
    if given is not None and not isinstance(name, str):
        given = row_values(model.design, source, "time", given)
    refuse_by_group(model, "lfo()", "Use kfold().")
    if (term := term_of(model.design)) is None:
        if given is None:
            raise BrmspyError(
                "This model has no term with a time, so say which column has it: lfo(time=...)."
            )
        name, column = str(given.name or "time"), clean_column(given, "time")
        labels = as_factor(column)
        if labels.codes.min() < 0:
            raise BrmspyError(
                f"{name} is missing in some of the fit's rows. Fill it in, or fit without them."
            )
        origins = {str(column.origin) if isinstance(column, Factor) else "declared"}
        return _in_order(name, level_times(labels.levels, origins, name, True)[labels.codes], labels)
    if term.matrix is not None:
        raise BrmspyError(f"{term.call} puts the rows in no order of time. Use loo() or kfold().")
    if given is not None and given.name != str(term.time):
        raise BrmspyError(f"The times are those of {term.call}. Leave out time=.")
    rows = series_of(model)
    time = (
        rows.time
        if term.time is not None
        else pd.Series(rows.time).groupby(rows.series).rank().to_numpy(np.float64)
    )
    own = model.design.data.get(name := str(term.time or "step"))
    return _in_order(
        name,
        np.asarray(time, float),
        as_factor(time if own is None or term.time is None else clean_column(own, name)),
    )


def _in_order(name: str, time: FloatArray, labels: Factor) -> Grouping:
    _, first, index = np.unique(time, return_index=True, return_inverse=True)
    return Grouping(name, tuple(labels[first].labels()), index)


def leave_future_out(
    posterior: Posterior, times: Grouping, first: int | None, ahead: int, threshold: float, seed: int
) -> Lfo:
    model, count = posterior.model, len(times.levels)
    first = count // 2 if first is None else first
    if not (is_whole(first, 1) and is_whole(ahead, 1) and first + ahead <= count):
        raise BrmspyError(
            f"L and M must be whole numbers, 1 or more, whose sum is at most the {count} values of "
            f"{times.name}. They are {first!r} and {ahead!r}."
        )
    if not (isinstance(threshold, Real) and threshold <= 1):
        raise BrmspyError(f"k_threshold must be a number, at most 1, not {threshold!r}.")
    starts, members = range(first, count - ahead + 1), times.members()
    windows = [np.concatenate(members[start : start + ahead]) for start in starts]
    units = Grouping(
        times.name,
        times.levels[first : starts.stop],
        np.repeat(np.arange(len(starts)), list(map(len, windows))),
    )
    scored, chains = describe(take_rows(model, np.concatenate(windows)), None, units), posterior.n_chains
    whole = _by_time(model, posterior.draws, times.index)
    found, refits, cut, logs = list[tuple[float, ...]](), dict[str, Refit](), -1, whole
    for start in starts:
        pareto_k = np.array([np.nan])
        if cut >= 0:
            efficiency = likelihood_efficiency(
                scores := logs[start : start + ahead].sum(axis=0)[None], chains
            )
            log_weights, pareto_k = smooth(logs[cut:start].sum(axis=0)[None], efficiency)
            elpd, variance = weighted_log_mean(scores, log_weights, efficiency)
        if not pareto_k[0] <= threshold:
            rows, cut = np.flatnonzero(times.index >= start), start
            held_out = {(label := f"{times.name} {times.levels[start]} and later"): HeldOut(rows, rows)}
            if not refits:
                check_refits(model, held_out)
            logs, problems = refit_all(posterior, held_out, partial(_score, times.index), seed)[label]
            elpd, variance = log_mean(logs[start : start + ahead].sum(axis=0)[None], chains)
            refits[label] = Refit(elpd, variance, (), problems)
        lpd = log_mean_exp(whole[start : start + ahead].sum(axis=0)[None])
        found.append((elpd[0], lpd[0], variance[0], pareto_k[0]))
    elpd, lpd, variance, pareto_k = np.array(found).T
    return Lfo(
        **shared_fields(posterior, scored, "lfo", elpd, lpd - elpd),
        notes=(),
        L=first,
        M=ahead,
        pareto_k=scored.series(pareto_k, "pareto_k"),
        refits=tuple(np.array(units.levels)[~(pareto_k <= threshold)].tolist()),
        pointwise_mcse=scored.series(np.sqrt(variance), "mcse_elpd_lfo"),
        refit_problems=refit_problems(refits),
    )


def _score(
    index: IntArray, model: Model, refit: Posterior, held_out: HeldOut, problems: tuple[str, ...]
) -> tuple[FloatArray, tuple[str, ...]]:
    return _by_time(model, refit.draws, index), problems


def _by_time(model: Model, draws: Draws, index: IntArray) -> FloatArray:
    """Times x draws: the log density of each time's rows, given the earlier ones."""
    rows, density = np.arange(model.n_rows), sequential_log_likelihood(model, draws)
    total = np.zeros((index.max() + 1, len(draws)))
    for some in row_chunks(len(rows), len(draws)):
        present, places = np.unique(index[some], return_inverse=True)
        sums = sparse.csr_array((np.ones(len(places)), (places, np.arange(len(places)))))
        total[present] += sums @ np.fmax(density(rows[some]).T, -np.inf)
    return total
