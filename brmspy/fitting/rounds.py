"""Sampling in rounds, until the draws are enough. The rounds depend only on the draws, and so on the seed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.backends import EngineDraws, FitSettings
from brmspy.backends.warmup import BURN_IN, is_troubled
from brmspy.fitting.effort import CAREFUL_ADAPT_DELTA, deserves_smaller_steps, shortfall
from brmspy.fitting.modes import Exploration, mixed_posterior, parameter_values
from brmspy.fitting.runs import Run, Runner
from brmspy.fitting.seeds import derive_seed
from brmspy.posterior.diagnostics import EFFECTIVE_DRAWS_A_CHAIN, RHAT_LIMIT, diagnose
from brmspy.posterior.posterior import Posterior

FEWEST_DRAWS = 100
RHAT_SHORTAGE = 1.25
MARGIN, MOST_GROWTH = 1.15, 4
"""A round aims a little past the goal, since an effective size is an estimate; and a small one is rough."""


@dataclass(frozen=True)
class Goal:
    shortage: Callable[[Posterior], float]
    """How many times as many draws are needed. One or less is enough."""
    first: int
    most: int
    """Draws kept in each chain: in the first round, and in all."""
    is_hasty: bool = False
    """Whether so few draws will do that tuning would cost more than it saves."""

    @classmethod
    def of(cls, settings: FitSettings) -> Goal | None:
        if not settings.until:
            return None
        ess, most = settings.until["ess"], settings.lengths(default_warmup=0)[1] // settings.thin

        def shortage(posterior: Posterior) -> float:
            found = diagnose(posterior)
            # Short chains often have a high R-hat by chance, which would bring a warning.
            is_split = found.max_rhat > RHAT_LIMIT and ess >= EFFECTIVE_DRAWS_A_CHAIN * settings.chains
            ratios = [ess / found.min_ess_bulk, ess / 2 / found.min_ess_tail, RHAT_SHORTAGE * is_split]
            return float(np.fmax.reduce(ratios))

        return cls(shortage, min(most, max(FEWEST_DRAWS, math.ceil(ess / settings.chains))), most)

    def next_total(self, posterior: Posterior) -> int | None:
        """The draws that each chain should have after another round, if it needs one."""
        kept, shortage = posterior.n_draws // posterior.n_chains, self.shortage(posterior)
        if kept >= self.most or not shortage > 1:
            return None
        return min(self.most, math.ceil(kept * min(MARGIN * shortage, MOST_GROWTH)))


def in_rounds(
    runner: Runner, sample: Callable[[Runner], Exploration], goal: Goal
) -> tuple[Posterior, Exploration]:
    """Chains go on from where they stopped. Separate modes are mixed at random, so those are sampled anew."""
    found = sample(runner := replace(runner, kept=goal.first, keeps_parameters=True, is_hasty=goal.is_hasty))
    while found.regions is not None or found.unweighed:
        posterior = mixed_posterior(runner, found)
        if found.unweighed or (total := goal.next_total(posterior)) is None:
            return posterior, found
        found = sample(runner := replace(runner, kept=total))
    (first,) = found.runs
    posterior, run = best = _continued(runner, first, goal)
    if first.sampler.has_short_warmup and is_troubled(run.draws):
        is_tuned = first.sampler.warmup > BURN_IN
        return in_rounds(replace(runner, is_patient=is_tuned), sample, replace(goal, is_hasty=False))
    was_retried = (
        first.draws.statistics["divergent__"].any() or run.sampler.adapt_delta >= CAREFUL_ADAPT_DELTA
    )
    if not was_retried and deserves_smaller_steps(runner.settings, run.sampler, run.draws):
        again = runner.run_once(run.program, replace(first.sampler, adapt_delta=CAREFUL_ADAPT_DELTA))
        posterior, run = min(_continued(runner, again, goal), best, key=lambda each: shortfall(each[0]))
    return posterior, replace(found, runs=(run,))


def _continued(runner: Runner, run: Run, goal: Goal) -> tuple[Posterior, Run]:
    while total := goal.next_total(posterior := runner.posterior(run)):
        run = lengthened(runner, run, total)
    return posterior, run


def lengthened(runner: Runner, run: Run, total: int) -> Run:
    """With no further warm-up: the chains share the mean of their metrics and their median step size."""
    metric, sampler, steps = run.draws.inverse_metric, run.sampler, run.draws.statistics["stepsize__"]
    tuned = replace(
        sampler,
        warmup=0,
        draws=(total - steps.shape[1]) * sampler.thin,
        seed=derive_seed(sampler.seed, "round", steps.shape[1]),
        step_size=float(np.median(steps[:, 0])),
        inverse_metric=() if metric is None else tuple(metric.mean(axis=0).tolist()),
    )
    ends = parameter_values(run, np.array([(chain, -1) for chain in range(sampler.chains)]))
    more = runner.run_once(run.program, tuned, ends)
    draws = EngineDraws(
        _joined(run.draws.variables, more.draws.variables),
        _joined(run.draws.statistics, more.draws.statistics),
        metric,
    )
    return Run(
        run.program, replace(sampler, draws=total * sampler.thin), draws, run.collapses + more.collapses
    )


def _joined(first: Mapping[str, FloatArray], second: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    return {name: np.concatenate([values, second[name]], axis=1) for name, values in first.items()}
