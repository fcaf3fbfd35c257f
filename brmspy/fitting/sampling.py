"""One fit: translate the model, run an engine, and read the draws back."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from brmspy import stan
from brmspy.backends import FitSettings, get_backend
from brmspy.fitting.blas import single_threaded_blas
from brmspy.fitting.effort import brisk_settings, shortfall
from brmspy.fitting.modes import Exploration, explore, mixed_posterior
from brmspy.fitting.rounds import Goal, in_rounds
from brmspy.fitting.runs import Runner
from brmspy.posterior.diagnostics import diagnose
from brmspy.posterior.posterior import Posterior

if TYPE_CHECKING:
    from brmspy.model.model import Model


def fit_model(model: Model, settings: FitSettings, goal: Goal | None = None) -> Posterior:
    backend, goal = get_backend(settings.backend), goal or Goal.of(settings)
    with single_threaded_blas():
        candidates = stan.candidates(model, settings.parameterization)
        runner = Runner(backend, settings.seeded(), keeps_parameters=candidates.may_have_modes)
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
    """A fit and its problems. A model that `was_easy` on other rows gets a brisk run first."""
    posterior = fit_model(model, brisk_settings(settings) if is_easy else settings)
    if (problems := diagnose(posterior).problems) and is_easy:
        posterior = min(fit_model(model, settings), posterior, key=shortfall)
        problems = diagnose(posterior).problems
    return posterior, problems


def sample_model(model: Model, settings: FitSettings, programs: stan.Candidates | None = None) -> Exploration:
    """The runs behind `fit_model`, with the variables of the parameters block too."""
    runner = Runner(
        get_backend(settings.backend), replace(settings, until={}).seeded(), keeps_parameters=True
    )
    with single_threaded_blas():
        return _sample(runner, programs or stan.candidates(model, settings.parameterization))


def _sample(runner: Runner, candidates: stan.Candidates) -> Exploration:
    if candidates.may_have_modes:
        return explore(runner, candidates.programs)
    (program,) = candidates.programs
    return Exploration((runner.run(program, runner.sampler_for(program)),))
