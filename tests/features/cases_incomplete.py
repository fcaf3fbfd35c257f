"""Measurement error, and missing values inside the model."""

import numpy as np
from scipy.special import expit

import brmspy as bp
from tests.features.feature import Feature, design

data, eta, rng = design()
_size = len(data)
_noisy = data.assign(x=data["x"] + rng.normal(0, 0.25, _size), se=0.25)
_y = rng.normal(eta, 0.5)
_z = np.random.default_rng(1).normal(data["x"], 0.5)
_SLOPES = bp.prior("normal(0, 2)", class_="b")
_TRUTH = _SLOPES + bp.prior("normal(0, 1)", class_="meanme") + bp.prior("normal(0, 1)", class_="sdme")

FEATURES = {
    "measurement_error": Feature(
        "y ~ me(x, se) + f + (1 | g)", _noisy.assign(y=_y), prior=_TRUTH, has_true_values=True
    ),
    "measurement_error_in_slopes": Feature(
        "y ~ me(x, se) + f + (me(x, se) || g)",
        _noisy.assign(y=1 * (rng.random(_size) < expit(2 * eta))),
        "bernoulli",
        _TRUTH,
        refused={"new_groups": "cannot be integrated out"},
        has_true_values=True,
    ),
    "missing_predictor": Feature(
        bp.bf("y ~ x + mi(z) + f + (1 | g)") + bp.bf("z | mi() ~ x") + bp.set_rescor(False),
        data.assign(y=_y + _z / 2, z=np.where(np.arange(_size) % 9 == 8, np.nan, _z)),
        prior=[bp.prior("normal(0, 2)", class_="b", resp=name) for name in "yz"],
        resp="y",
        has_true_values=True,
    ),
    "missing_response": Feature(
        "y | mi() ~ x + f + (1 | g)",
        data.assign(y=np.where(np.arange(_size) % 9 == 8, np.nan, _y)),
        prior=_SLOPES,
    ),
}
