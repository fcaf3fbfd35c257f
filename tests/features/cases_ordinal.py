import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
rating = np.digitize(rng.logistic(2 * eta), [-1, 0.3, 1.5]) + 1
frame = frame.assign(y=rating, answer=rating * (rng.random(len(eta)) < 0.85), item=frame.index % 3)
prior = bp.set_prior("normal(0, 2)")

FEATURES = {
    "category_specific": Feature("y ~ f + cs(x) + (1 | g)", frame, "sratio", prior),
    "category_specific_groups": Feature("y ~ f + x + (cs(1) + x | g)", frame, "sratio", prior),
    "thresholds_by_item": Feature(
        "answer | thres(gr = item) ~ x + f + (1 | g)",
        frame,
        bp.hurdle_cumulative(threshold="equidistant"),
        [prior, bp.set_prior("normal(1, 1)", class_="delta")],
    ),
}
