"""Sample a model's independent parts one by one, since NUTS needs more steps in more dimensions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from brmspy.backends import FitSettings
from brmspy.fitting.seeds import derive_seed
from brmspy.model import Model
from brmspy.model.parts import independent_parts, joined_draws
from brmspy.posterior.posterior import Posterior

_JOINED: dict[str, Callable[..., np.ndarray]] = {
    "lp__": np.sum,
    "energy__": np.sum,
    "n_leapfrog__": np.sum,
    "accept_stat__": np.mean,
    "stepsize__": np.min,
    "treedepth__": np.max,
    "divergent__": np.max,
}


def fit_in_parts(
    model: Model, settings: FitSettings, fit: Callable[[Model, FitSettings], Posterior]
) -> Posterior | None:
    """None if the model is to be sampled whole. The settings have a seed."""
    assert settings.seed is not None
    parts = independent_parts(model)
    seeds = (derive_seed(settings.seed, "part", number) for number in range(len(parts)))
    fits = [fit(part.model, replace(settings, seed=seed)) for part, seed in zip(parts, seeds, strict=True)]
    modes = [each.modes for each in fits if each.modes is not None]
    if not fits or len(modes) > 1:  # A record of modes has one for each draw.
        return None
    hardest = max(fits, key=lambda each: (each.sampler.warmup, each.sampler.adapt_delta))
    return Posterior(
        model=model,
        draws=joined_draws(model, parts, [each.draws for each in fits]),
        statistics={
            name: join([each.statistics[name] for each in fits], axis=0) for name, join in _JOINED.items()
        },
        settings=replace(hardest.settings, seed=settings.seed),
        sampler=replace(hardest.sampler, seed=settings.seed),
        engine=hardest.engine,
        engine_version=hardest.engine_version,
        code="",
        modes=next(iter(modes), None),
        conflicts={name: value for each in fits for name, value in each.conflicts.items()},
        part_codes=tuple(each.code for each in fits),
    )
