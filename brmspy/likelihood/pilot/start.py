"""A first guess at the population, inside the support, and the size of a large move of each channel."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.pilot.bounds import inside, unconstrain
from brmspy.likelihood.pilot.population import Population, has_thresholds
from brmspy.likelihood.pilot.rows import RowDesign
from brmspy.model.records import Model

_LINKS_WITH_UNITS = ("identity", "inverse", "sqrt", "softplus", "squareplus")


def first_guess(model: Model, population: Population, design: RowDesign) -> tuple[FloatArray, FloatArray]:
    starts = [response.family.start(response.observations) for response in model.responses]
    values = np.zeros(population.size)
    scales = np.ones(len(model.predictors) + len(population.scalar_priors))
    for position, predictor in enumerate(model.predictors):
        response, start = model.responses[predictor.response], starts[predictor.response]
        link = response.family.link(predictor.dpar)
        level = float(link.apply(start[predictor.dpar])) if predictor.dpar in start else 0.0
        if has_thresholds(model, predictor):
            thresholds = response.family.start_thresholds(response.observations)
            level = -float(thresholds[population.anchors[predictor.response]].mean())
        span = population.of_predictor[position]
        values[span] = _reaching(level, design, position, position in population.intercepts)
        if link.name in _LINKS_WITH_UNITS and predictor.dpar in start:
            scales[position] = _typical_move(model, position, start, level)

    for (position, dpar), place in population.scalars.items():
        prior, guess = population.scalar_priors[place], starts[position][dpar]
        allowed = inside(guess, prior, margin=0.1 * (abs(guess) or 1))
        values[population.n_linear + place] = unconstrain(allowed, prior)
    for position, places in population.gaps.items():
        response = model.responses[position]
        gaps = np.diff(response.family.start_thresholds(response.observations))
        values[population.n_linear + places] = np.log(gaps)
    return values, scales


def _reaching(level: float, design: RowDesign, predictor: int, has_intercept: bool) -> FloatArray:
    """Coefficients that bring the predictor near one level."""
    columns, target = design.fixed[predictor], level - design.offsets[predictor]
    if has_intercept:
        return np.r_[target.mean(), np.zeros(columns.shape[1] - 1)]
    return np.asarray(np.linalg.lstsq(columns, target)[0], dtype=float)


def _typical_move(model: Model, position: int, start: dict[str, float], level: float) -> float:
    predictor = model.predictors[position]
    response = model.responses[predictor.response]
    family = response.family
    if predictor.dpar != "mu":
        return abs(level) / 3 or 1.0
    if family.noise is not None:
        return start[family.noise]
    lower, _ = family.bounds("mu", response.observations)
    spread = (
        abs(level) / 3 if np.isfinite(lower) else float(np.std(family.link().apply(response.observations.y)))
    )
    return spread if np.isfinite(spread) and spread > 0 else 1.0
