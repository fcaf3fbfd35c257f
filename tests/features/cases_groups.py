import numpy as np
import pandas as pd

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
labels = [f"g{k}" for k in range(11)]
kin = pd.DataFrame(0.6 ** np.abs(np.subtract.outer(range(11), range(11))), labels, labels)
frame = frame.assign(
    y=rng.normal(eta, 0.5),
    count=rng.poisson(2.7**eta),
    h=rng.permutation(frame["g"]),
    share=rng.uniform(size=len(frame)),
    arm=frame["g"] < "g5",
)
prior, related = bp.set_prior("normal(0, 2)"), {"data2": {"A": kin}}
chain = {"data2": {"W": 1 * (kin == 0.6)}}

FEATURES = {
    "phylogeny": Feature("y ~ x + f + (1 | gr(g, cov = A))", frame, None, prior, related),
    "related slopes": Feature("count ~ x + f + (1 + x | gr(g, cov = A))", frame, "poisson", prior, related),
    "members": Feature("y ~ x + f + (1 | mm(g, h, weights = cbind(share, 1 - share)))", frame, None, prior),
    "strata": Feature("count ~ x + f + (1 + x | gr(g, by = arm))", frame, "poisson", prior),
    "areas": Feature(
        'count ~ x + f + car(W, gr = h, type = "bym2") + (1 | g)', frame, "poisson", prior, chain
    ),
}
