"""Where the chains start: `init` as brms's users give it, as an engine takes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from brmspy.backends import Inits, SamplerSettings, StanValues
from brmspy.backends.settings import Init
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.fitting.seeds import derive_seed

if TYPE_CHECKING:
    from brmspy.model import Model
    from brmspy.stan import Program

RANDOM_RADIUS = 2.0
"""Stan's own default: uniform within this distance of zero, on the unconstrained scale."""
FURTHEST_LOG = 10.0


def starting_values(program: Program, init: Init, sampler: SamplerSettings) -> list[Inits]:
    """To be tried in turn, since a start may be outside the support."""
    if isinstance(init, str):
        return [RANDOM_RADIUS]
    if isinstance(init, int | float):
        return [float(init)]
    rng = np.random.default_rng(derive_seed(sampler.seed, "starting values"))
    defaults = program.initial_values(rng, sampler.chains)
    if init is None:
        # The textbook program is a cross-check, so its chains start far apart, as brms's do.
        # Only the priors say where a non-linear formula makes sense.
        radius = _safe_radius(program.model)
        is_random = program.centre is None and not program.model.has_curves
        return [radius, defaults] if is_random else [defaults, *_nearer(program, defaults), radius]
    given = [init] * sampler.chains if isinstance(init, Mapping) else init
    return [[_overlay(default, values) for default, values in zip(defaults, given, strict=True)]]


def _nearer(program: Program, starts: Sequence[StanValues]) -> Iterator[Inits]:
    """For a posterior beside a wall, such as the times that a predicted ndt must stay below."""
    if centre := program.centre:
        for share in (0.3, 0.0):
            yield [{k: centre[k] + share * (x - centre[k]) for k, x in each.items()} for each in starts]


def _safe_radius(model: Model) -> float:
    """Under a log link, a coefficient of 2 on a predictor in the hundreds leaves a chain stuck for good."""
    reaches = [
        np.quantile(np.abs(predictor.design.matrix).sum(axis=1), 0.9)
        for predictor in model.predictors
        if predictor.dpar and model.responses[predictor.response].family.link(predictor.dpar).name == "log"
    ]
    return float(FURTHEST_LOG / max([FURTHEST_LOG / RANDOM_RADIUS, *reaches]))


def _overlay(defaults: StanValues, given: StanValues) -> StanValues:
    known = [name for name, value in defaults.items() if np.size(value)]
    for name in given:
        if name not in known:
            raise BrmspyError(
                f"init names {name!r}, which is no parameter of the program.{did_you_mean(name, known)} "
                f"Its parameters are {', '.join(known)}: stancode() shows them, and parameterization='plain' "
                "gives the textbook ones."
            )
    return {**defaults, **{name: _shaped(name, given[name], np.shape(defaults[name])) for name in given}}


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value, dtype=float)
    if array.size == 1:
        return np.full(shape, array.item())
    if array.shape != shape:
        raise BrmspyError(f"init for {name!r} has shape {array.shape}. Give one number, or shape {shape}.")
    return array
