"""How hard the sampler tries: briefly at first, and with more care after trouble."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from brmspy.backends import EngineDraws, FitSettings, SamplerSettings
from brmspy.posterior.diagnostics import EFFECTIVE_DRAWS_A_CHAIN, RHAT_LIMIT, diagnose
from brmspy.posterior.posterior import Posterior

CAREFUL_ADAPT_DELTA, CAREFUL_ITERATIONS = 0.99, 1000
MANY_DIVERGENCES = 0.01
"""The share of transitions that counts as much as an R-hat of 1.02."""


def may_warm_up_briefly(settings: FitSettings) -> bool:
    return _are_steps_ours(settings) and all(
        each is None for each in (settings.iter, settings.warmup, settings.init)
    )


def deserves_smaller_steps(settings: FitSettings, sampler: SamplerSettings, draws: EngineDraws) -> bool:
    """Whether to do what the user would be told to do next."""
    return _are_steps_ours(settings) and sampler.warmup > 0 and bool(draws.statistics["divergent__"].any())


def shortfall(posterior: Posterior) -> float:
    """How far a run is from clean diagnostics, to choose between it and its repeat. Zero if it is clean."""
    found = diagnose(posterior)
    fewest = np.fmin(found.min_ess_bulk, found.min_ess_tail)
    ratios = [(found.max_rhat - 1) / (RHAT_LIMIT - 1), EFFECTIVE_DRAWS_A_CHAIN * posterior.n_chains / fewest]
    return float(
        np.fmax(np.subtract(ratios, 1), 0).sum() + found.divergences / posterior.n_draws / MANY_DIVERGENCES
    )


def was_easy(posterior: Posterior) -> bool:
    """Whether the sampler's settings were left to us, and the first ones did well."""
    return posterior.sampler.has_short_warmup and not diagnose(posterior).problems


def careful_settings(settings: FitSettings, failed: SamplerSettings) -> FitSettings:
    warmup = max(CAREFUL_ITERATIONS, failed.warmup)
    draws = max(CAREFUL_ITERATIONS * failed.thin, 2 * failed.draws)
    control = {**settings.control, "adapt_delta": max(CAREFUL_ADAPT_DELTA, failed.adapt_delta)}
    return replace(settings, iter=warmup + draws, warmup=warmup, control=control, until={})


def _are_steps_ours(settings: FitSettings) -> bool:
    """The user's own choices are left alone."""
    return settings.parameterization == "auto" and "adapt_delta" not in settings.control
