import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
height = 2 + eta - 0.5 * frame.x
frame = frame.assign(y=rng.normal(height * np.exp(0.6 * frame.x), 0.4 * np.exp(0.3 * frame.x)))

FEATURES = {
    "non-linear": Feature(
        bp.bf("y ~ a * exp(r * x)", "a ~ f + (1 | p | g)", "r ~ 1 + (1 | p | g)", nl=True)
        + bp.nlf("sigma ~ s + r * x / 2")
        + bp.lf("s ~ 1"),
        frame,
        prior=bp.set_prior("normal(0, 2)", nlpar=["a", "s"]) + bp.set_prior("normal(0, 1)", nlpar="r", lb=0),
    ),
}
