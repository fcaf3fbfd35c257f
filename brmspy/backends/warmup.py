"""A short warm-up, for chains that start near a good pilot. "The warm-up" in docs/sampling.md explains it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from brmspy.arrays import FloatArray
from brmspy.backends.failures import ShortWarmupError
from brmspy.backends.protocol import POINT, EngineDraws, SamplerSettings

STAGES = (15, 20, 25)
"""The iterations of each chain between two updates of the metric and the step."""
SHORT_WARMUP, BURN_IN = sum(STAGES), 15
STEPS = np.array([0.5, 0.465, 0.28, 0.25, 0.225, 0.14, 0.125, 0.11, 0.07, 0.055])
"""In posterior SDs. A path turns back after pi SDs, and NUTS can stop only after 7, 15, 31 or 63 steps.
These just get there, since a step between them wastes much of the last doubling."""
LEAST_ACCEPTANCE = np.array([0.62, 0.62, 0.74, 0.7, 0.62, 0.74, 0.7, 0.62, 0.7, 0.62])
"""At each step. It is higher where the next one costs no more gradients."""
FIRST_STEP, FIRST_ACCEPTANCE = 0.25, 0.8
"""The first stage is careful, since a chain that starts off the typical set has larger errors."""
STRIDE = 1.35
"""What all rows share mixes worst and is few, so it can step this much further at little cost."""
SHARED = ("z_population", "z_near", "z_sds", "z_pairs", "z_rescor", "z_autocor")
MOST_BEND, BENT_STEP, BENT_STRIDE = 1.65, 0.28, 1.25
"""One of those that is far from normal, or tied to others, needs more steps to reach its tails."""
MOST_LOST = 0.12
"""Acceptance that is lost to many dimensions is harmless. A further loss comes before divergences."""
DEEPEST_TREE, LONGEST_PATH = 7, 4 * np.pi
STUCK_ITERATIONS, STUCK_ACCEPTANCE = 15, 0.15


def warm_up(
    advance: Callable[[FloatArray, SamplerSettings], EngineDraws],
    gradients: Callable[[FloatArray], FloatArray],
    names: Sequence[str],
    starts: FloatArray,
    settings: SamplerSettings,
) -> tuple[FloatArray, SamplerSettings]:
    """Where the chains end, and settings with one step and one metric for all, and no further warm-up.

    `advance` runs chains from unconstrained values, whose `names` these are.
    """
    is_shared = np.array([name.startswith(SHARED) for name in names])
    strides = np.where(is_shared, STRIDE, 1)
    ideal = _ideal_acceptance(strides)
    least = np.maximum(ideal - MOST_LOST, LEAST_ACCEPTANCE)
    step = min(FIRST_STEP, float(STEPS[ideal >= FIRST_ACCEPTANCE].max(initial=STEPS[-1])))
    metric, recent = strides**2, list[FloatArray]()
    seeds = np.random.SeedSequence(settings.seed).generate_state(len(STAGES)).tolist()
    brief = replace(settings, thin=1, max_treedepth=min(settings.max_treedepth, DEEPEST_TREE))
    for stage, (length, seed) in enumerate(zip(STAGES, seeds, strict=True)):
        draws = advance(starts, _fixed(replace(brief, draws=length, seed=seed), step, metric))
        points, statistics = draws.variables[POINT], draws.statistics
        starts, points = points[:, -1].copy(), points.reshape(-1, len(names))
        recent = [*recent[-1:], np.stack([points, gradients(points)])]
        variances, bends = _shapes(*np.concatenate(recent, axis=1))
        if stage > 0 and is_troubled(draws):  # At first, the start may be to blame.
            least[step / STRIDE <= STEPS] = np.inf
        if stage == 1 and (bends[is_shared] > MOST_BEND).any():  # In time for the last stage to try it.
            least[STEPS > BENT_STEP] = np.inf
            strides = np.where(is_shared, BENT_STRIDE * np.sqrt(np.clip(bends, 1, 2)), 1)
        is_safe = _acceptance_at_each_step(statistics["accept_stat__"].mean(), step) >= least
        if not is_safe.any() or not np.isfinite(metric := variances * strides**2).all():
            raise ShortWarmupError
        path, step = statistics["n_leapfrog__"].mean() * step, float(STEPS[is_safe][0])
    # A long path follows a ridge that the pilot missed, along which the chains may still be moving.
    if path > LONGEST_PATH or is_troubled(draws):
        raise ShortWarmupError
    return starts, _fixed(settings, step, metric)


def burn_in(
    advance: Callable[[FloatArray, SamplerSettings], EngineDraws],
    starts: FloatArray,
    settings: SamplerSettings,
) -> tuple[FloatArray, SamplerSettings]:
    """As `warm_up`, but with the pilot's own scales, for a run too short to repay any tuning."""
    ones = np.ones(starts.shape[1])
    step = float(STEPS[_ideal_acceptance(ones) >= LEAST_ACCEPTANCE + MOST_LOST].max(initial=STEPS[-1]))
    seed = int(np.random.SeedSequence(settings.seed).generate_state(1)[0])
    brief = replace(settings, draws=BURN_IN, seed=seed, thin=1, max_treedepth=DEEPEST_TREE)
    draws = advance(starts, _fixed(brief, step, ones))
    acceptance, steps = (draws.statistics[name].mean() for name in ("accept_stat__", "n_leapfrog__"))
    if acceptance < LEAST_ACCEPTANCE.min() or steps * step > LONGEST_PATH or is_troubled(draws):
        raise ShortWarmupError
    return draws.variables[POINT][:, -1].copy(), _fixed(settings, step, ones)


def is_troubled(draws: EngineDraws) -> bool:
    """Whether a chain diverged, or was held for a while where the step is too long."""
    totals = np.pad(draws.statistics["accept_stat__"].cumsum(axis=1), ((0, 0), (1, 0)))
    stretches = (totals[:, STUCK_ITERATIONS:] - totals[:, :-STUCK_ITERATIONS]) / STUCK_ITERATIONS
    return bool(draws.statistics["divergent__"].any() or (stretches < STUCK_ACCEPTANCE).any())


def _fixed(settings: SamplerSettings, step: float, metric: FloatArray) -> SamplerSettings:
    return replace(settings, warmup=0, step_size=step, inverse_metric=tuple(metric.tolist()))


def _shapes(points: FloatArray, gradients: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each coordinate's variance; and its bend, which is 1 if it is normal and independent of the others.

    Such a one's gradient is its draw over minus its variance, so the noise of the draws cancels.
    The ones keep a chain that has not moved at the pilot's own scale.
    """
    x, g = (each - each.mean(axis=0) for each in (points, gradients))
    spread, slope, cross = (1 + np.abs(np.einsum("ij,ij->j", a, b)) for a, b in ((x, x), (g, g), (x, g)))
    return np.sqrt(spread / slope), np.sqrt(spread * slope) / cross


def _ideal_acceptance(strides: FloatArray) -> FloatArray:
    """At each of `STEPS` on a standard normal, from the mean error of the leapfrog's energy."""
    squares = np.outer(STEPS, strides) ** 2
    error = np.sum(squares**2 / (1 - squares / 4), axis=1) / 64
    return 2 * ndtr(-np.sqrt(error / 2))


def _acceptance_at_each_step(seen: float, step: float) -> FloatArray:
    """The SD of the energy's error grows as the square of the step."""
    return 2 * ndtr(ndtri(max(seen, 0.01) / 2) * (STEPS / step) ** 2)
