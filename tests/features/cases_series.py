import numpy as np
import pandas as pd

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
noise = rng.normal(0, 0.5, (10, 12))
for step in range(1, 12):
    noise[:, step] += 0.5 * noise[:, step - 1]
frame = frame.assign(
    t=frame.index % 12, y=eta + noise.ravel(), count=rng.poisson(np.exp(1.5 + eta + noise.ravel()))
)
ring = pd.DataFrame((np.roll(np.eye(120), 1, axis=1) + np.roll(np.eye(120), -1, axis=1)) / 2)
prior = bp.set_prior("normal(0, 2)")

FEATURES = {
    "autoregressive": Feature(
        "y ~ x + f + (1 | g) + ar(t, g)", frame, prior=prior + bp.set_prior("normal(0, 0.5)", class_="ar")
    ),
    "latent_residuals": Feature(
        "count ~ x + f + (1 | g) + ar(t, g)",
        frame,
        "poisson",
        prior + bp.set_prior("normal(0, 0.5)", class_="ar"),
        refused={"new_groups": "joint=False"},
    ),
    "spatial_lag": Feature(
        "y ~ x + f + (1 | g) + sar(W)",
        frame,
        prior=prior,
        more={"data2": {"W": ring}},
        refused={"new_groups": "cut across the rows", "new_levels": "do not say which they are"},
    ),
}
