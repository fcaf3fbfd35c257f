"""Where each slot's entries sit in the vector that is its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from brmspy.likelihood.pilot.population import Population
from brmspy.model import Model
from brmspy.stan.names import predictor_tag, scalar_names, smooth_names, threshold_name
from brmspy.stan.slots import Slot


def slot_places(model: Model, population: Population, slots: Sequence[Slot]) -> dict[str, Any]:
    """Counted from 0, under the fast program's names for them."""
    places: dict[str, Any] = {
        f"{name}_place": population.scalars[key] for key, name in scalar_names(model).items()
    }
    for position, predictor in enumerate(model.predictors):
        tag = predictor_tag(model, position)
        ordinary, monotonic = np.split(population.coefficients[position], [len(predictor.coefficients)])
        places[f"b_{tag}_place"] = ordinary
        if len(monotonic):
            places[f"bsp_{tag}_place"] = monotonic
        for name, columns in zip(smooth_names(model, position), population.smooths[position], strict=True):
            places[f"s_{name}_place"] = columns
    for position, gaps in population.gaps.items():
        name, mu = threshold_name(model, position), model.responses[position].predictors["mu"]
        places |= {f"{name}_place": gaps, f"{name}_shift": population.intercepts[mu]}
        anchors = population.anchors[position]
        places |= {f"{name}_first": anchors.start, f"{name}_last": anchors.stop - 1}
    taken = 0
    for slot in (slot for slot in slots if slot.source == "spreads"):
        places[f"{slot.name}_place"] = taken + np.arange(len(slot.priors)) if slot.size else taken
        taken += len(slot.priors)
    return places
