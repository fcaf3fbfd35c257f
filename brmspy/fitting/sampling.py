"""One fit: translate the model, run an engine, and read the draws back."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from brmspy import stan
from brmspy.backends import FitSettings, get_backend
from brmspy.fitting.blas import single_threaded_blas
from brmspy.fitting.effort import shortfall
from brmspy.fitting.modes import Exploration, explore, mixed_posterior
from brmspy.fitting.parts import fit_in_parts
from brmspy.fitting.rounds import Goal, in_rounds, lengthened
from brmspy.fitting.runs import Runner
from brmspy.posterior.diagnostics import diagnose
from brmspy.posterior.posterior import Posterior

if TYPE_CHECKING:
    from brmspy.model.model import Model

EASY_REFIT_DRAWS = 1500
"""In each chain. They keep the Monte Carlo error of k-fold scores as low as brms's."""


def fit_model(model: Model, settings: FitSettings, goal: Goal | None = None) -> Posterior:
    settings, goal = settings.seeded(), goal or Goal.of(settings)
    # CmdStan would compile each part, and starting values are those of the whole program.
    is_ours = settings.parameterization == "auto" and settings.init is None
    if is_ours and _is_fixed(goal) and get_backend(settings.backend).name == "embedded":
        own = goal and replace(goal, shortage=lambda _: 0)
        if posterior := fit_in_parts(model, settings, partial(_fit_whole, goal=own)):
            return posterior
    return _fit_whole(model, settings, goal)


def _is_fixed(goal: Goal | None) -> bool:
    """Whether the number of draws is known. Otherwise the goal says what is enough."""
    return goal is None or goal.first == goal.most


def _fit_whole(model: Model, settings: FitSettings, goal: Goal | None) -> Posterior:
    backend = get_backend(settings.backend)
    with single_threaded_blas():
        candidates = stan.candidates(model, settings.parameterization)
        may_weigh = candidates.may_have_modes
        runner = Runner(backend, settings, keeps_parameters=may_weigh, keeps_points=may_weigh)
        posterior = _fit(runner, candidates, goal)
        if _is_fixed(goal) and posterior.sampler.has_short_warmup and shortfall(posterior) > 0:
            return min(_fit(replace(runner, is_patient=True), candidates, goal), posterior, key=shortfall)
    return posterior


def _fit(runner: Runner, candidates: stan.Candidates, goal: Goal | None) -> Posterior:
    if goal is None:
        posterior = mixed_posterior(runner, found := _sample(runner, candidates))
    else:
        posterior, found = in_rounds(runner, lambda each: _sample(each, candidates), goal)
    collapses = [
        *candidates.collapses,
        *found.collapses,
        *(each for run in found.runs for each in run.collapses),
    ]
    return replace(posterior, conflicts=candidates.conflicts, collapses=tuple(dict.fromkeys(collapses)))


def refit_model(model: Model, settings: FitSettings, is_easy: bool) -> tuple[Posterior, list[str]]:
    """A fit and its problems. A model that `was_easy` on other rows gets more draws."""
    goal = Goal(lambda _: 0, EASY_REFIT_DRAWS, EASY_REFIT_DRAWS) if is_easy and not settings.until else None
    return (posterior := fit_model(model, settings, goal)), diagnose(posterior).problems


def sample_model(model: Model, settings: FitSettings) -> Exploration:
    """The runs behind `fit_model`, with the variables of the parameters block too."""
    return Sampling(model, settings).run()


class Sampling:
    """The runs of one model, which can be made longer."""

    def __init__(self, model: Model, settings: FitSettings, programs: stan.Candidates | None = None) -> None:
        backend, settings = get_backend(settings.backend), replace(settings, until={}).seeded()
        self._runner = Runner(backend, settings, keeps_parameters=True, keeps_points=True)
        self._found: Exploration | None = None
        with single_threaded_blas():
            self._programs = programs or stan.candidates(model, settings.parameterization)

    def run(self, draws: int | None = None) -> Exploration:
        """With so many draws in each chain. One mode's chains go on, and several modes are sampled anew."""
        runner, found = replace(self._runner, kept=draws), self._found
        with single_threaded_blas():
            if found is None or draws is None or found.regions is not None or found.unweighed:
                self._found = _sample(runner, self._programs)
            else:
                self._found = replace(found, runs=(lengthened(runner, found.runs[0], draws),))
        return self._found


def _sample(runner: Runner, candidates: stan.Candidates) -> Exploration:
    if candidates.may_have_modes:
        return explore(runner, candidates.programs)
    (program,) = candidates.programs
    return Exploration((runner.run(program, runner.sampler_for(program)),))
