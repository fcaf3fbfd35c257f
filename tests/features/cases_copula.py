import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
first, second = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], len(frame)).T
frame = frame.assign(y=np.exp(eta + 0.4 * first), correct=(eta + second > 0).astype(int))
formula = bp.bf("y ~ x + f + (1 | g)", family="lognormal") + bp.bf("correct ~ x + f", family="bernoulli")
prior = [bp.set_prior("normal(0, 2)", resp=name) for name in ("y", "correct")]

FEATURES = {"copula": Feature(formula + bp.set_rescor(True), frame, prior=prior, resp="y")}
