"""Score again what Pareto smoothing cannot: by integration, moment matching and refits, within a budget."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.criteria.left_out import INTEGRATION, MATCHING, PROCESS, PSIS, REFIT, LeftOut
from brmspy.criteria.moment_matching import Matcher
from brmspy.criteria.own_process import integrable_processes, integrate_process
from brmspy.criteria.predictive import linked_responses, smoothed_loo, sole_source_units
from brmspy.criteria.psis import k_threshold
from brmspy.criteria.refits import HeldOut, check_refits, faults_of_refit, hold_out, refit_all, refit_problems
from brmspy.criteria.reloo import TRUSTED_VARIANCE, score_refit
from brmspy.criteria.results import Loo
from brmspy.criteria.row_integration import RowIntegrator, rows_sharing_effects
from brmspy.criteria.scored import Scored
from brmspy.display import joined
from brmspy.errors import BrmspyError
from brmspy.fitting import JobError
from brmspy.fitting.blas import single_threaded_blas
from brmspy.model import design_cells, identical_rows
from brmspy.model.names import markov_fields
from brmspy.posterior import Posterior
from brmspy.posterior.options import map_chunks, thread_count

# An estimated k is low just where the draws have missed the largest weights, and the score is then too high.
# So beside rows with a high k, those above 0.5 are integrated too; and all rows, if a high k is common.
DOUBTFUL_K, COMMON_SHARE = 0.5, 0.05
NOISY_VARIANCE = 0.01
"""An integral with a Monte Carlo error above 0.1 goes on to moment matching, whatever its k."""
ROUGH_VARIANCE, MOST_ROUGH_REFITS = 0.0025, 3
"""A new score whose error is still above 0.05 is a gross outlier's, and tends to be too high."""

# The default budget, which docs/comparing.md states. It counts work and never time, so results repeat.
INTEGRATED_PASSES, FEWEST_INTEGRATED_ROWS = 10, 10_000
MOST_MATCHING_PASSES, MOST_MATCHING_ROWS = 200, 100_000
MOST_REFITS, MOST_REFIT_WORK = 10, 2_000_000_000


@dataclass(frozen=True)
class Budget:
    integrated_rows: float
    """An integral reads every row that shares a level with the row that it scores."""
    matching_passes: float
    """Evaluations of the posterior density at every draw."""
    refits: float
    insists: bool = False
    """Whether a refit that cannot be made is an error."""
    executor: Executor | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        method: str = "auto",
        moment_match: bool | None = None,
        reloo: bool | None = None,
        max_refits: int | None = None,
        executor: Executor | None = None,
    ) -> Budget:
        """True lifts a step's limit and False skips it. `method="psis"` skips all that is not asked for."""
        n_rows, is_auto = posterior.model.n_rows, method == "auto"

        def limit(asked: bool | None, default: float) -> float:
            return default * is_auto if asked is None else math.inf if asked else 0

        work = max(float(posterior.statistics["n_leapfrog__"].sum()), 1) * n_rows
        refits = limit(reloo, min(MOST_REFITS, MOST_REFIT_WORK // work))
        return cls(
            limit(
                is_auto and (moment_match or reloo or None),
                max(INTEGRATED_PASSES * n_rows, FEWEST_INTEGRATED_ROWS),
            ),
            limit(moment_match, min(MOST_MATCHING_PASSES, MOST_MATCHING_ROWS // n_rows)),
            refits if max_refits is None else max_refits,
            bool(reloo),
            executor,
        )


class Rescoring:
    """Yields some identical rows, or a group, with a better score. A later score replaces an earlier one."""

    def __init__(
        self, posterior: Posterior, scored: Scored, pareto_k: FloatArray, response: int | None, budget: Budget
    ) -> None:
        self._posterior, self._model, self._scored = posterior, posterior.model, scored
        self._response, self._budget, self._threshold = response, budget, k_threshold(posterior.n_draws)
        self.pareto_k, self.problems = pareto_k.copy(), list[str]()
        """Both are up to date once the last score has been yielded."""
        self._variance = np.zeros(len(pareto_k))

    def __iter__(self) -> Iterator[tuple[IntArray, LeftOut]]:
        if not self._is_high.any():
            return
        by_row = self._scored.grouping is None and self._model.residuals.has_independent_rows
        steps = [self._integrate, self._integrate_processes, self._match] if by_row else []
        for step in (*steps, self._refit):
            for unit, found in step():
                units = np.flatnonzero(self._kinds == self._kinds[unit])
                # A refit has no k of its own, so one that is not to be trusted keeps the last.
                if found.method != REFIT or found.pareto_k == 0:
                    self.pareto_k[units] = found.pareto_k
                self._variance[units] = found.variance
                yield units, found

    @cached_property
    def _kinds(self) -> IntArray:
        if self._scored.grouping is not None:
            return np.arange(len(self.pareto_k))
        return identical_rows(self._model, design_cells(self._model)).of_row

    @property
    def _is_high(self) -> BoolArray:
        return self.pareto_k > self._threshold

    @property
    def _is_doubtful(self) -> BoolArray:
        return self._is_high | (self.pareto_k > DOUBTFUL_K) | (self._is_high.mean() > COMMON_SHARE)

    def _worst_first(self, is_chosen: BoolArray) -> list[int]:
        """One unit of each kind."""
        units = np.flatnonzero(is_chosen)
        units = np.sort(units[np.unique(self._kinds[units], return_index=True)[1]])
        return units[np.argsort(-self.pareto_k[units], kind="stable")].tolist()

    def _reweightable(self, is_chosen: BoolArray) -> list[int]:
        """Without a row that alone estimates a coefficient, that has its prior, which no draw covers."""
        if not len(rows := np.array(self._worst_first(is_chosen), np.int64)):
            return []
        linked = linked_responses(self._model, self._response)
        is_sole = sole_source_units(self._model, list(rows[:, None]), linked)
        self.pareto_k[rows[is_sole]] = np.inf
        return rows[~is_sole].tolist()

    def _integrate(self) -> Iterator[tuple[int, LeftOut]]:
        left, rows = self._budget.integrated_rows, []
        if not (left and (self._model.blocks or markov_fields(self._model))):
            return
        for row in self._reweightable(self._is_doubtful):
            if (cost := len(rows_sharing_effects(self._model, row))) <= left:
                left -= cost
                rows.append(row)
        integrate = RowIntegrator(self._posterior, self._response)
        with single_threaded_blas():
            found = map_chunks(integrate, rows, thread_count(self._posterior.settings))
            yield from ((row, each) for row, each in zip(rows, found, strict=True) if each is not None)

    def _integrate_processes(self) -> Iterator[tuple[int, LeftOut]]:
        """It costs less than the fit did, so it has no limit."""
        processes = list(integrable_processes(self._model, self._response))
        if not (processes and self._budget.integrated_rows):
            return
        rows = np.array(self._reweightable(self._is_doubtful), np.int64)
        for owner, term in processes:
            with single_threaded_blas():
                for row, found in integrate_process(self._posterior, self._response, owner, term, rows):
                    if found.pareto_k < max(self.pareto_k[row], DOUBTFUL_K):
                        yield row, found

    def _match(self) -> Iterator[tuple[int, LeftOut]]:
        if not self._budget.matching_passes:
            return
        matcher = Matcher(self._posterior, self._response, self._budget.matching_passes)
        for row in self._reweightable(self._is_high | (self._variance > NOISY_VARIANCE)):
            if matcher.is_spent:
                return
            if self._obstacle(self._held_out([row])):
                continue
            if (found := matcher.match(row)) is None or found.pareto_k >= self.pareto_k[row]:
                continue
            if self._is_high[row] or found.variance < self._variance[row]:
                yield row, found

    def _refit(self) -> Iterator[tuple[int, LeftOut]]:
        units, obstacles = list[int](), []
        # A row that the model cannot do without is left as unreliable, but a whole such group is refused.
        is_fatal = self._budget.insists or self._scored.grouping is not None
        is_rough = ~self._is_high & (self._variance > ROUGH_VARIANCE)
        rough = sorted(self._worst_first(is_rough), key=lambda unit: -self._variance[unit])
        for unit in [*self._worst_first(self._is_high), *rough[:MOST_ROUGH_REFITS]]:
            if len(units) >= self._budget.refits:
                break
            if not is_fatal and (obstacle := self._obstacle(self._held_out([unit]))):
                obstacles.append(obstacle)
            else:
                units.append(unit)
        self.problems += obstacles[:1]
        if not units:
            return
        held_out, seed = self._held_out(sorted(units)), self._posterior.sampler.seed
        check_refits(self._model, held_out)
        score = partial(score_refit, self._response, self._posterior.draws)
        try:
            refits = refit_all(
                self._posterior,
                held_out,
                score,
                seed,
                self._budget.executor,
                are_rows=self._scored.grouping is None,
            )
        except JobError as error:
            if self._budget.insists:
                raise
            refits = dict(error.results)
            self.problems.append(f"The refit without {error}")
        self.problems += refit_problems(refits, TRUSTED_VARIANCE)
        yield from ((int(held_out[label].units[0]), each) for label, each in refits.items())

    def _held_out(self, units: list[int]) -> dict[str, HeldOut]:
        scored = self._scored
        noun = "row" if scored.grouping is None else scored.grouping.name
        labels = [f"{noun} {label}" for label in scored.units[units]]
        if not scored.units.is_unique or len(set(labels)) < len(units):
            labels = [f"{noun} number {unit + 1}" for unit in units]
        return hold_out(scored, dict(zip(labels, np.array(units)[:, None], strict=True)))

    def _obstacle(self, held_out: dict[str, HeldOut]) -> str:
        """Why there is no posterior without these rows, if there is none."""
        try:
            for label, each in held_out.items():
                faults_of_refit(self._model, label, each)
        except BrmspyError as error:
            return str(error)
        return ""


def compute_loo(posterior: Posterior, budget: Budget, response: int | None = None) -> Loo:
    """`response` scores one of several on its own."""
    return rescore(posterior, smoothed_loo(posterior, response), response, budget)


def rescore(posterior: Posterior, smoothed: Loo, response: int | None, budget: Budget) -> Loo:
    if not smoothed.is_high.any():
        return smoothed
    scores, errors = smoothed.pointwise.copy(), smoothed.pointwise_mcse.copy()
    methods = smoothed.scored_by.copy()
    rescoring = Rescoring(posterior, smoothed.scored, smoothed.pareto_k.to_numpy(), response, budget)
    for units, found in rescoring:
        scores.iloc[units], errors.iloc[units] = found.elpd, math.sqrt(found.variance)
        methods.iloc[units] = found.method
    counts = methods[smoothed.scored.is_observed].value_counts()
    tried = {"moment_match": (budget.matching_passes, MATCHING), "reloo": (budget.refits, REFIT)}
    return replace(
        smoothed,
        pointwise=scores,
        pointwise_p=smoothed.pointwise_p + (smoothed.pointwise.to_numpy() - scores.to_numpy()),
        pointwise_mcse=errors,
        pareto_k=smoothed.scored.series(rescoring.pareto_k, "pareto_k"),
        scored_by=methods,
        mended={name: int(counts.get(method, 0)) for name, (allowed, method) in tried.items() if allowed},
        notes=(*smoothed.notes, *_account(counts, smoothed.scored)),
        refit_problems=tuple(rescoring.problems),
    )


_HOW = {
    INTEGRATION: "by integrating out group effects",
    PROCESS: "by integrating out the Gaussian process",
    MATCHING: "by moment matching",
    REFIT: "by refitting",
}


def _account(counts: pd.Series, scored: Scored) -> list[str]:
    ways = [f"{counts[method]} {how}" for method, how in _HOW.items() if method in counts]
    rest = f"the other {counts[PSIS]} by importance sampling" if PSIS in counts else ""
    return (
        [f"Of the {counts.sum()} {scored.noun}, LOO scored {joined([*ways, *filter(None, [rest])])}."]
        if ways
        else []
    )
