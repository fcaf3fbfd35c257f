import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
is_slow = rng.random(len(frame)) < np.where(frame.f == "a", 0.3, 0.6)
frame = frame.assign(y=rng.normal(eta + 4 * is_slow, 0.5), z=rng.normal(eta + 4 * (frame.index >= 48), 0.5))
slopes = [bp.set_prior("normal(0, 2)", dpar=dpar) for dpar in ("mu1", "mu2", "theta2")]
sds = [bp.set_prior("normal(0, 0.5)", class_="sd", dpar=dpar) for dpar in ("mu1", "mu2")]
places = [bp.set_prior(f"normal({at}, 1)", class_="Intercept", dpar=f"mu{k}") for k, at in ((1, 0), (2, 4))]

FEATURES = {
    "mixture": Feature(
        bp.bf("y ~ x + f + (1 | g)", "theta2 ~ f"),
        frame,
        bp.mixture("gaussian", "gaussian"),
        slopes + sds + places,
        dpar="theta2",
    ),
    "mixture_by_group": Feature(
        "z ~ x + f + (1 | g)",
        frame,
        bp.mixture("gaussian", "gaussian", gr="g"),
        slopes[:2] + sds + places,
        dpar="mu1",
    ),
}
