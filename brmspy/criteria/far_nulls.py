"""The Savage-Dickey ratio of a value that lies beyond the posterior's draws, by umbrella sampling.

Write h for the hypothesis's left side less its right. The posterior is multiplied by a normal curve u(h),
which holds h near zero (Torrie and Valleau 1977), and is sampled again. With Z and Z_u the two marginal
likelihoods,

    p(h = 0 | y) / p(h = 0) = Z_u / (Z u(0)) * p_u(h = 0 | y) / p(h = 0).

Bridge sampling gives Z and Z_u, in which flat priors cancel. The new draws give the last ratio.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from brmspy.arrays import FloatArray
from brmspy.backends import SamplingError
from brmspy.criteria.bayes_factors import FIRST_DRAWS, Weighing, weighings
from brmspy.families.special import LOG_ROOT_TWO_PI
from brmspy.fitting import derive_seed
from brmspy.inference.savage_dickey import Line, PriorMass, Ratio, Unresolved, density_ratio
from brmspy.model import named_draws
from brmspy.posterior import Posterior
from brmspy.stan.umbrella import Umbrella, candidates_under

TARGET_ERROR = 0.04
"""Of each log marginal likelihood."""
DRAWS = 500
"""In each chain under an umbrella, where they give a density too."""
MOST_ERROR = 0.5
SMOOTHING = 2.0
"""Under an umbrella the density is nearly normal, so a wide kernel costs no bias."""
MOST_UMBRELLAS, NARROWING = 5, 2.5
_FAILED = "the posterior could not be sampled and weighed so far from the estimate"


class FarNulls:
    """Serves the hypotheses of one call, which share Z."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        self._posterior, self._seed = posterior, seed
        # Each hypothesis has a program of its own, which the embedded engine need not compile.
        self._settings = replace(
            posterior.settings,
            backend="embedded",
            parameterization="auto",
            seed=derive_seed(seed, "whole"),
            warmup=None,
            iter=None,
        )

    def __call__(self, line: Line, prior_mass: PriorMass) -> Ratio:
        if self._posterior.model.imputations:
            raise Unresolved("it lies beyond the draws, and a fit to several frames cannot be sampled again")
        try:
            return self._ratio(line, prior_mass)
        except SamplingError:
            raise Unresolved(_FAILED) from None

    def _ratio(self, line: Line, prior_mass: PriorMass) -> Ratio:
        model, named = self._posterior.model, named_draws(self._posterior.model, self._posterior.draws, False)
        values = line.at(named)
        mean, sd = values.mean(), values.std()
        width = sd * min(1.0, 2 * sd / abs(mean))
        # A normal posterior needs twice this pull to reach zero, and one with heavy tails next to none.
        centre = -mean * (width / sd) ** 2 / 2
        slopes = {name: np.cov(named[name], values)[0, 1] / sd**2 for name in line.weights}
        at_zero = {name: named[name].mean() - slope * mean for name, slope in slopes.items()}
        for attempt in range(MOST_UMBRELLAS):
            expected = {name: (at_zero[name], width / sd * named[name].std()) for name in line.weights}
            programs = candidates_under(model, Umbrella(line.weights, centre - line.shift, width), expected)
            settings = replace(self._settings, seed=derive_seed(self._seed, "umbrella", attempt))
            held = next(longer := weighings(model, settings, TARGET_ERROR, DRAWS, programs))
            values = _mixed_values(held, line)
            if abs(values.mean()) < 1.5 * values.std():
                *_, held = held, *longer
                with suppress(Unresolved):
                    near = density_ratio(_mixed_values(held, line), prior_mass, SMOOTHING)
                    return self._combined(
                        held, near, -((centre / width) ** 2) / 2 - math.log(width) - LOG_ROOT_TWO_PI
                    )
            # The pull that balanced the posterior's slope at the mean should do so at zero too.
            centre, width = (centre - values.mean()) / NARROWING**2, width / NARROWING
        raise Unresolved(_FAILED)

    def _combined(self, held: Weighing, near: Ratio, log_height: float) -> Ratio:
        error = math.hypot(held.error, self._whole.error, near.error)
        if not error < MOST_ERROR:
            raise Unresolved(_FAILED)
        problems = tuple(dict.fromkeys(held.problems + self._whole.problems))
        return Ratio(float(held.log_mass - self._whole.log_mass - log_height + near.log), error, problems)

    @cached_property
    def _whole(self) -> Weighing:
        return [*weighings(self._posterior.model, self._settings, TARGET_ERROR, FIRST_DRAWS)][-1]


def _mixed_values(held: Weighing, line: Line) -> FloatArray:
    """The draws of h, with each mode's share of them."""
    if not math.isfinite(held.error):
        raise Unresolved(_FAILED)
    found, parts = held.exploration, []
    for mode, (run, share) in enumerate(zip(found.runs, softmax(held.masses), strict=True)):
        named = named_draws(run.program.model, run.program.read(run.draws.variables), effects=False)
        values = line.at(named)[found.inside(mode, run).ravel()]
        count = round(share * found.runs[0].draws.statistics["lp__"].size)
        parts.append(values[np.arange(count) * len(values) // max(count, 1)])
    return np.concatenate(parts)
