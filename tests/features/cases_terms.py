import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
frame = frame.assign(y=rng.normal(eta, 0.5), count=rng.poisson(2.7**eta), dose=frame.index % 3)
prior = bp.set_prior("normal(0, 2)")

FEATURES = {
    "smooth": Feature("y ~ f + s(x, k = 4) + (1 | g)", frame, prior=prior),
    "monotonic": Feature("count ~ x + f + mo(dose) + (1 | g)", frame, "poisson", prior),
}
