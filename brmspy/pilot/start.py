"""A first guess at the population, inside the support, and the size of a large move of each channel."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.draws import first_guess
from brmspy.model.model import Model
from brmspy.model.names import scalar_key, threshold_key
from brmspy.pilot.population import Population
from brmspy.priors.density import unconstrain

_LINKS_WITH_UNITS = ("identity", "inverse", "sqrt", "softplus", "squareplus")


def starting_point(model: Model, population: Population) -> tuple[FloatArray, FloatArray]:
    guess, values = first_guess(model), np.zeros(population.size)
    for key, places in population.of_key.items():
        values[places] = guess[key]
    scalars = values[population.n_linear :]
    for (position, dpar), place in population.scalars.items():
        scalars[place] = unconstrain(
            guess[scalar_key(model, position, dpar)], population.scalar_priors[place]
        )
    for position, places in population.gaps.items():
        thresholds, mu = guess[threshold_key(model, position)], model.responses[position].predictors["mu"]
        scalars[places] = np.log(np.diff(thresholds))
        values[population.intercepts[mu]] = -thresholds[population.anchors[position]].mean()

    scales = np.ones(len(model.predictors) + len(population.scalar_priors))
    for response in model.responses:
        start = response.family.start(response.observations)
        for dpar, position in response.predictors.items():
            if (link := response.family.link(dpar)).name in _LINKS_WITH_UNITS and dpar in start:
                scales[position] = _typical_move(model, position, start, float(link.apply(start[dpar])))
    return values, scales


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
