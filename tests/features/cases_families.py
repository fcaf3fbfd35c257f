import numpy as np

import brmspy as bp
from tests.features.feature import Feature, design

frame, eta, rng = design()
size, latent = len(frame), eta + rng.logistic(size=len(frame))
time = rng.exponential(np.exp(-eta))
frame = frame.assign(
    y=rng.normal(eta, 0.5),
    count=rng.poisson(3 * np.exp(eta)) * (rng.random(size) < 0.7),
    hours=rng.uniform(1, 3, size),
    angle=rng.vonmises(2 * np.arctan(eta), 5),
    rt=0.25 + rng.wald(0.5, 1, size),
    upper=latent > 0,
    time=np.minimum(time, 2),
    censored=time > 2,
)
prior, right = bp.set_prior("normal(0, 2)"), "x + f + (1 | g)"

FEATURES = {
    "hurdle": Feature(bp.bf(f"count ~ {right}", "hu ~ 1"), frame, "hurdle_poisson", prior),
    "rate": Feature(f"count | rate(hours) ~ {right}", frame, "negbinomial", prior),
    "quantile": Feature(bp.bf(f"y ~ {right}", quantile=0.25), frame, "asym_laplace", prior),
    "angles": Feature(
        f"angle ~ {right}", frame, "von_mises", prior, refused={"average_effects": "holds angles"}
    ),
    "diffusion": Feature(f"rt | dec(upper) ~ {right}", frame, "wiener", prior),
    "cox": Feature(
        f"time | cens(censored) ~ {right}",
        frame,
        "cox",
        prior,
        refused=dict.fromkeys(
            (
                "new_rows",
                "new_levels",
                "plots",
                "predictive_check",
                "loo_predictions",
                "simulation",
                "tidy_draws",
                "average_effects",
            ),
            "cox model",
        ),
    ),
}
