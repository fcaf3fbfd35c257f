"""Priors that the data contradict, and the modes that this makes.

One mode follows the data and pays in the prior's tail. In another, the parameter obeys its prior, and an SD
or the residual noise grows to take up the misfit.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from brmspy.arrays import FloatArray, over_members
from brmspy.model import declarations
from brmspy.parameters.declarations import Scalars
from brmspy.pilot.elimination import marginal_information
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.problem import PENALTIES, Detour, Place, Problem
from brmspy.priors import Density
from brmspy.priors.density import constrain, latent_log_prior, latent_mode, unconstrain

SURPRISING = 4.5
"""The fall in log density that a normal prior has at three SDs."""
ORDINARY = 1.0
"""A fall that counts for nothing, however many parameters have it."""
WIDENING, WIDE_REACHES, WIDE_LOG_SD = 1e4, 100.0, 3.0
CURVE_WIDENING = 10.0, 3.0
"""With less of a prior, the parameters of a non-linear formula could run off along a ridge."""
PLACED = 0.6
"""The largest error, on the real line, of a scalar that the data place. One that they leave open has 1."""
MOST_SINGLED_OUT = 3
MEAN_THRESHOLD = "the mean threshold"
"""The pilot's intercept is minus this."""


def lifted_priors(problem: Problem) -> dict[Place, Density]:
    """Priors that say next to nothing. A family's scalars keep their defaults, which they often need."""
    population, stated = problem.population, {prior.target.class_ for prior in problem.model.priors.stated}
    scalars = {population.n_linear + at for (_, dpar), at in population.scalars.items() if dpar in stated}
    defaults = set(range(population.n_linear, population.size)) - scalars
    return {
        place: _lifted(problem, place)
        for place, prior in problem.priors.items()
        if prior.is_proper and not (prior.is_constant or prior.is_shrunk) and place not in defaults
    }


def _lifted(problem: Problem, place: Place) -> Density:
    prior = problem.priors[place]
    if isinstance(place, int) and place < problem.population.n_linear:
        centre, precision = prior.normal_approximation()
        if precision > 0:  # Still proper, for columns that only their priors tell apart.
            widening, reaches = CURVE_WIDENING if problem.model.has_curves else (WIDENING, WIDE_REACHES)
            scale = max(widening / precision**0.5, reaches * problem.reaches[place])
            return Density("normal", (centre, float(scale)), prior.lower, prior.upper)
    elif isinstance(place, int) and prior.lower >= 0 and prior.upper == np.inf:
        # Still proper: data without heavy tails or overdispersion would send nu or shape to infinity.
        return Density("lognormal", (float(np.log(_peak(prior)[0])), WIDE_LOG_SD), prior.lower, prior.upper)
    return Density("flat", (), prior.lower, prior.upper)


def constant(value: float) -> Density:
    return Density("constant", (value,), value, value)


def natural_values(problem: Problem, estimate: Estimate) -> dict[Place, float]:
    population = problem.population
    values: dict[Place, float] = dict(enumerate(estimate.values.tolist()))
    for place, prior in enumerate(population.scalar_priors, start=population.n_linear):
        values[place] = float(constrain(values[place], prior))
    for i, covariance in enumerate(estimate.covariances):
        values |= {(i, k): float(variance) ** 0.5 for k, variance in enumerate(covariance.diagonal())}
    return values | {(PENALTIES, k): sd for k, sd in enumerate(estimate.penalty_sds)}


def contradicted(problem: Problem, free: Mapping[Place, float]) -> list[Place]:
    """Where the data alone put parameters far out in their priors, the furthest first."""
    falls = {place: _fall(prior, free[place]) for place, prior in problem.priors.items()}
    excess = {place: fall - ORDINARY for place, fall in falls.items() if fall > ORDINARY}
    return sorted(excess, key=lambda at: -excess[at]) if sum(excess.values()) > SURPRISING - ORDINARY else []


def _fall(prior: Density, value: float) -> float:
    """How far the log prior is below its peak, whether on the parameter's own scale or on the real line."""
    if not prior.is_proper or prior.is_constant or prior.is_shrunk:
        return 0.0
    _, height, latent_height = _peak(prior)
    if (fall := height - float(prior.log_density(value))) <= ORDINARY:
        return 0.0
    return float(np.fmin(fall, latent_height - latent_log_prior(unconstrain(value, prior), prior)))


@lru_cache(maxsize=256)
def _peak(prior: Density) -> tuple[float, float, float]:
    latent = latent_mode(prior)
    peak = float(constrain(latent, prior))
    return peak, float(prior.log_density(peak)), float(latent_log_prior(latent, prior))


def conflict_detours(problem: Problem, free: Mapping[Place, float], places: list[Place]) -> Iterator[Detour]:
    """Hold some contradicted parameters at their priors' peaks, and let one block or the noise give way."""
    if not places:
        return
    lifted, population = lifted_priors(problem), problem.population
    yield Detour(lifted)
    absorbers: list[list[Place]] = [list(range(population.n_linear, population.size))]
    absorbers += [[(i, k) for k in range(len(block.sds))] for i, block in enumerate(problem.model.blocks)]
    singles = [[place] for place in places[:MOST_SINGLED_OUT]] if len(places) > 1 else []
    others = [[other for other in places if other != one] for (one,) in singles] if len(places) > 2 else []
    for obeyed in (places, *singles, *others):
        for absorber in absorbers:
            held = {at: free[at] for each in absorbers if each is not absorber for at in each}
            held |= {at: _peak(problem.priors[at])[0] for at in obeyed}
            yield Detour(lifted | {at: constant(value) for at, value in held.items()})


def clear_conflicts(problem: Problem, free: Estimate, places: list[Place]) -> dict[str, float]:
    """By name, the data's own estimates that their priors would all but rule out, even allowing for error."""
    if not places:
        return {}
    values, names = natural_values(problem, free), _names(problem)
    errors = np.sqrt(np.linalg.inv(marginal_information(problem.model, problem.population, free)).diagonal())
    found = {}
    for place in (place for place in places if place in names):
        value, prior = values[place], problem.priors[place]
        peak = _peak(prior)[0]
        if isinstance(place, int) and place < problem.population.n_linear:
            nearest = np.clip(peak, value - 3 * errors[place], value + 3 * errors[place])
        elif _is_placed(problem, free, place, value, errors):
            nearest = np.clip(peak, value / 2, value * 2)
        else:
            continue
        if _fall(prior, float(nearest)) > SURPRISING:
            found[names[place]] = -value if names[place] == MEAN_THRESHOLD else value
    return found


def _is_placed(problem: Problem, estimate: Estimate, place: Place, value: float, errors: FloatArray) -> bool:
    """Whether the data bound a scalar or an SD on both sides. An SD must exceed its effects' errors."""
    if isinstance(place, int):
        return bool(errors[place] < PLACED)
    i, k = place
    if i == PENALTIES:
        coefficients = problem.population.penalised_places[k]
        return bool(errors[coefficients].min() < value / 3)
    rows, predictor = estimate.design.effects[i], problem.model.blocks[i].predictors[k]
    information = (
        estimate.information[:, predictor, predictor] @ over_members(rows)[:, k] ** 2 / rows.n_levels
    )
    return bool(value**2 * information > 1)


def _names(problem: Problem) -> dict[Place, str]:
    model, population = problem.model, problem.population
    names: dict[Place, str] = dict.fromkeys(population.intercepts.values(), MEAN_THRESHOLD)
    for each in declarations(model):
        if isinstance(each, Scalars) and each.key in population.of_key:
            names |= zip(
                population.of_key[each.key].tolist(), (p.name for _, p in each.stated()), strict=True
            )
    for (position, dpar), at in population.scalars.items():
        names[population.n_linear + at] = model.responses[position].scalars[dpar].name
    names |= {(PENALTIES, k): each.sd.parameters[0].name for k, each in enumerate(population.penalised)}
    return names | {(i, k): sd.name for i, block in enumerate(model.blocks) for k, sd in enumerate(block.sds)}
