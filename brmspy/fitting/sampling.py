"""One fit: translate the model, run an engine, and read the draws back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from brmspy import stan
from brmspy.backends import Backend, EngineDraws, FitSettings, SamplerSettings, StartError, get_backend
from brmspy.fitting.blas import single_threaded_blas
from brmspy.fitting.effort import CAREFUL_ADAPT_DELTA, brisk_settings, deserves_smaller_steps
from brmspy.fitting.jobs import within_job
from brmspy.fitting.starts import RANDOM_RADIUS, starting_values
from brmspy.posterior.diagnostics import diagnose
from brmspy.posterior.record import Posterior

if TYPE_CHECKING:
    from brmspy.model.records import Model
    from brmspy.stan import Program


@dataclass(frozen=True, eq=False)
class Sample:
    """A run in the Stan program's own terms."""

    program: Program
    draws: EngineDraws
    backend: Backend
    settings: FitSettings
    """As given, with the seed and the engine filled in."""
    sampler: SamplerSettings


def fit_model(model: Model, settings: FitSettings) -> Posterior:
    with single_threaded_blas():
        sample = sample_model(model, settings, keep_parameters=False)
        draws = sample.program.read(sample.draws.variables)
    return Posterior(
        model=model,
        draws=draws,
        statistics=sample.draws.statistics,
        settings=sample.settings,
        sampler=sample.sampler,
        engine=sample.backend.name,
        engine_version=sample.backend.version(),
        code=sample.program.code,
    )


def refit_model(model: Model, settings: FitSettings, is_easy: bool) -> tuple[Posterior, list[str]]:
    """A fit and its problems. A model that `was_easy` on other rows gets a brisk run first."""
    for attempt in (brisk_settings(settings), settings) if is_easy else (settings,):
        posterior = fit_model(model, attempt)
        if not (problems := diagnose(posterior).problems):
            break
    return posterior, problems


def sample_model(model: Model, settings: FitSettings, *, keep_parameters: bool = True) -> Sample:
    """The run behind `fit_model`, by default with the variables of the parameters block too."""
    backend = get_backend(settings.backend)
    settings = settings.seeded()
    with single_threaded_blas():
        program = stan.translate(model, settings.parameterization)
        sampler = within_job(settings.for_sampler(program.warmup, program.adapt_delta))
        keep = [*program.outputs, *(program.parameters if keep_parameters else ())]
        draws = _run(backend, program, settings, sampler, keep)
        if deserves_smaller_steps(settings, sampler, draws):
            sampler = replace(sampler, adapt_delta=CAREFUL_ADAPT_DELTA)
            del draws  # Two runs' draws need not be in memory together.
            draws = _run(backend, program, settings, sampler, keep)
    # Named only now, since the default engine hands CmdStan a program that it cannot build.
    return Sample(program, draws, backend, replace(settings, backend=backend.name), sampler)


def _run(
    backend: Backend, program: Program, settings: FitSettings, sampler: SamplerSettings, keep: Sequence[str]
) -> EngineDraws:
    inits = starting_values(program, settings.init, sampler)
    try:
        return backend.sample(program.code, program.data, inits, sampler, keep)
    except StartError:
        if settings.init is not None:
            raise
    # Our own guess was outside the support. Stan tries a hundred random points a chain.
    return backend.sample(program.code, program.data, RANDOM_RADIUS, sampler, keep)
