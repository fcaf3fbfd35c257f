"""One run of an engine on one program, repeated with more care if it goes badly."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from brmspy.backends import Backend, EngineDraws, FitSettings, Inits, SamplerSettings, StartError
from brmspy.backends.failures import ShortWarmupError
from brmspy.backends.protocol import POINT
from brmspy.backends.warmup import BURN_IN, SHORT_WARMUP, is_troubled
from brmspy.fitting.collapse import sound_chains
from brmspy.fitting.effort import CAREFUL_ADAPT_DELTA, deserves_smaller_steps, may_warm_up_briefly, shortfall
from brmspy.fitting.jobs import within_job
from brmspy.fitting.seeds import derive_seed
from brmspy.fitting.starts import starting_values
from brmspy.model.components import with_memberships
from brmspy.model.imputation import with_imputations
from brmspy.posterior.posterior import Posterior

if TYPE_CHECKING:
    from brmspy.stan import Program


@dataclass(frozen=True, eq=False)
class Run:
    """In the Stan program's own terms."""

    program: Program
    sampler: SamplerSettings
    draws: EngineDraws
    collapses: tuple[str, ...] = ()
    """The tied values onto which a mixture's component collapsed, in chains that were discarded."""


@dataclass(frozen=True, eq=False)
class Runner:
    backend: Backend
    settings: FitSettings
    """With a seed."""
    keeps_parameters: bool
    """Whether to keep the variables of the parameters block, as well as those that a fit needs."""
    kept: int | None = None
    """The draws that each chain keeps, if not those of the settings."""
    keeps_points: bool = False
    """Whether to keep the unconstrained values too, for bridge sampling."""
    is_patient: bool = False
    """Whether to go straight to Stan's own warm-up."""
    is_hasty: bool = False
    """Whether to try first with no tuning at all."""

    def sampler_for(self, program: Program) -> SamplerSettings:
        sampler = within_job(self.settings.for_sampler(program.warmup, program.adapt_delta))
        return sampler if self.kept is None else replace(sampler, draws=self.kept * sampler.thin)

    def run(self, program: Program, sampler: SamplerSettings, inits: Inits | None = None) -> Run:
        """Each try takes more care than the last, and follows only trouble."""
        if inits is None and not self.is_patient and may_warm_up_briefly(self.settings):
            for warmup in (BURN_IN, SHORT_WARMUP) if self.is_hasty else (SHORT_WARMUP,):
                with suppress(ShortWarmupError):
                    quick = self.run_once(program, replace(sampler, warmup=warmup, has_short_warmup=True))
                    if not is_troubled(quick.draws):
                        return quick
        first = self.run_once(program, sampler, inits)
        if not deserves_smaller_steps(self.settings, sampler, first.draws):
            return first
        second = self.run_once(program, replace(sampler, adapt_delta=CAREFUL_ADAPT_DELTA), inits)
        return min(second, first, key=lambda run: shortfall(self.posterior(run)))

    def run_once(self, program: Program, sampler: SamplerSettings, inits: Inits | None = None) -> Run:
        keep = [*program.outputs, *(program.parameters if self.keeps_parameters else ())]
        keep += [POINT] * self.keeps_points

        def start_from(inits: Inits) -> Run:
            def sample(attempt: int) -> EngineDraws:
                own = (
                    replace(sampler, seed=derive_seed(sampler.seed, "again", attempt)) if attempt else sampler
                )
                return self.backend.sample(program.code, program.data, inits, own, keep)

            return Run(program, sampler, *sound_chains(program, sample))

        *choices, last = starting_values(program, self.settings.init, sampler) if inits is None else [inits]
        for choice in choices:
            try:
                return start_from(choice)
            except StartError:
                continue
        return start_from(last)

    def posterior(self, run: Run) -> Posterior:
        rng = np.random.default_rng(derive_seed(run.sampler.seed, "components"))
        model = run.program.model
        draws = with_memberships(model, run.program.read(run.draws.variables), rng)
        # The engine is named only now, since the default one hands CmdStan a program that it cannot build.
        return Posterior(
            model=model,
            draws=with_imputations(model, draws, rng),
            statistics=run.draws.statistics,
            settings=replace(self.settings, backend=self.backend.name),
            sampler=run.sampler,
            engine=self.backend.name,
            engine_version=self.backend.version(),
            code=run.program.code,
        )
