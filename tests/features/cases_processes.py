import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
frame = frame.assign(x=frame.x.round(1), y=rng.normal(eta, 0.5), count=rng.poisson(np.exp(eta)))
prior = bp.set_prior("normal(0, 2)")

FEATURES = {
    "exact_gp": Feature("count ~ f + gp(x) + (1 | g)", frame, "poisson", prior),
    "approximate_gp": Feature("y ~ f + gp(x, k = 6, by = f) + (1 | g)", frame, prior=prior),
    "horseshoe": Feature("y ~ x + f + (1 | g)", frame, prior=bp.set_prior("horseshoe(1)")),
}
