"""A model with no effects, at which its data are possible."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.declarations import declarations
from brmspy.model.names import is_centred, predictor_tag, scalar_key, threshold_key
from brmspy.model.records import Model
from brmspy.priors.bounds import inside


def first_guess(model: Model) -> dict[str, FloatArray]:
    """One value of each declaration, by key, with intercepts and thresholds at the columns' means."""
    values = {each.key: each.typical() for each in declarations(model)}
    for position, response in enumerate(model.responses):
        family, start = response.family, response.family.start(response.observations)
        for dpar, each in response.scalars.items():
            allowed = inside(start[dpar], each.prior, margin=0.1 * (abs(start[dpar]) or 1))
            values[scalar_key(model, position, dpar)] = np.asarray(allowed)
        if response.thresholds:
            values[threshold_key(model, position)] = family.start_thresholds(response.observations)
        for dpar, at in response.predictors.items():
            level = float(family.link(dpar).apply(start[dpar])) if dpar in start else 0.0
            design = model.predictors[at].design
            if is_centred(model.predictors[at]):
                coefficients = (level - design.offset.mean()) * np.eye(1, len(design.coefs))[0]
            elif dpar == "mu" and response.thresholds:
                coefficients = np.zeros(len(design.coefs))
                values[threshold_key(model, position)] += design.offset.mean()
            else:
                coefficients = np.linalg.lstsq(design.matrix, level - design.offset)[0].astype(float)
            values[f"b_{predictor_tag(model, at)}"] = coefficients
    return values
