"""Summaries of models whose response terms carry part of the effect."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
SAMPLER = {"seed": 1, "chains": 1, "iter": 400}
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"g": np.arange(60) % 6, "f": list("ab") * 30, "area": rng.lognormal(3, 1.5, 60)})
DATA = DATA.assign(count=rng.poisson(DATA["area"] / 5), rating=rng.integers(1, 5, 60), x=rng.normal(size=60))


def test_the_icc_of_a_rate_is_that_of_the_average_count():
    fit = bp.brm("count | rate(area) ~ x + (1 | g)", DATA, "poisson", **SAMPLER)
    variance, mean = fit.as_draws_df()["sd_g__Intercept"] ** 2, fit.posterior_epred().mean(axis=1)
    assert fit.icc().loc["g", "Estimate"] == pytest.approx(
        np.mean(variance / (variance + np.log1p(1 / mean)))
    )


def test_com_poisson_has_no_icc():
    with pytest.raises(bp.BrmspyError, match="not of the mean"):
        bp.brm("rating ~ (1 | g)", DATA[:12], "com_poisson", **SAMPLER).icc()


def test_groups_with_their_own_thresholds_are_not_called_equal():
    fit = bp.brm("rating | thres(gr = f) ~ x", DATA, "acat", **SAMPLER)
    for call in (fit.emmeans, fit.avg_comparisons):
        with pytest.raises(bp.BrmspyError, match="f acts through"):
            call("f", scale="link")
    assert len(fit.emmeans("x", by="f").table) == 2
    assert fit.emmeans("f", scale="mean").pairs().draws.std() > 0
