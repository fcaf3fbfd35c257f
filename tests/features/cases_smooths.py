import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
frame = frame.assign(y=rng.normal(eta, 0.5), z=rng.normal(size=len(eta)))
prior = bp.set_prior("normal(0, 2)")

FEATURES = {
    "monotonic_slope": Feature(
        "n ~ x + f + mo(dose) + (mo(dose) | g)",
        frame.assign(dose=frame.index % 3, n=rng.poisson(2.7**eta)),
        "poisson",
        prior,
    ),
    "tensor_product": Feature(
        'y ~ f + t2(x, z, bs = c("cr", "cc"), k = 4) + (1 | g)',
        frame,
        prior=prior,
        more={"knots": {"z": [-5, 5]}},
    ),
    "factor_smooth": Feature(
        'y ~ f + ns(x, 2) + s(x, g, bs = "fs", k = 4, m = 1) + (1 | g)',
        frame,
        prior=prior,
        refused={"new_levels": "Pass allow_new_levels"},
    ),
}
