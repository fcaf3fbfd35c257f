import numpy as np
from scipy.special import softmax

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
odds = np.outer(eta, [0, 1, -1])
counts = rng.multinomial(totals := rng.integers(5, 12, len(eta)), softmax(odds, axis=1))
shares = softmax(odds + rng.normal(0, 0.4, odds.shape), axis=1)
frame = frame.assign(n=totals, **dict(zip("abcpqr", [*counts.T, *shares.T], strict=True)))


def priors(*dpars):
    return [bp.set_prior("normal(0, 2)", dpar=dpar) for dpar in dpars]


FEATURES = {
    "counts_of_categories": Feature(
        "cbind(a, b, c) | trials(n) ~ x + f + (1 | g)",
        frame,
        bp.multinomial(refcat="b"),
        priors("mua", "muc"),
    ),
    "shares_of_categories": Feature(
        "cbind(p, q, r) ~ x + f + (1 | g)", frame, "logistic_normal", priors("muq", "mur")
    ),
}
