"""Default priors leave a fit the same whatever the data's units."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "time": rng.wald(0.5, 5, 80),
        "upper": rng.random(80) < 0.7,
        "count": rng.negative_binomial(2, 0.1, 80),
        "exposure": rng.uniform(0.5, 2, 80),
    }
)


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
@pytest.mark.parametrize("has_formula", [False, True])
@pytest.mark.parametrize(
    ("formula", "family", "column", "dpar", "power"),
    [
        ("time ~ 1", bp.inverse_gaussian("log"), "time", "shape", 1),
        ("time | dec(upper) ~ 1", "wiener", "time", "bs", 0.5),
        ("count | rate(exposure) ~ 1", "negbinomial", "exposure", "shape", -1),
        ("count | rate(exposure) ~ 1", "negbinomial2", "exposure", "sigma", 1),
    ],
)
def test_a_parameter_scales_with_the_data(formula, family, column, dpar, power, has_formula):
    def log_draws(factor):
        data = DATA.assign(**{column: DATA[column] * factor})
        fit = bp.brm(bp.bf(formula, *[f"{dpar} ~ 1"] * has_formula), data, family, seed=1, chains=2)
        draws = fit.as_draws_df()
        return (draws[f"b_{dpar}_Intercept"] if has_formula else np.log(draws[dpar])) - power * np.log(factor)

    small, large = log_draws(1), log_draws(1000)
    # Six Monte Carlo errors of a difference, with 800 effective draws in each.
    assert large.mean() == pytest.approx(small.mean(), abs=0.3 * small.std())


def test_a_component_has_its_familys_units():
    data = DATA.assign(exposure=1e5)
    priors = bp.get_prior("count | rate(exposure) ~ 1", data, bp.mixture("poisson", "negbinomial"))
    assert priors.set_index("class").loc["shape2", "prior"] == "inv_gamma(0.4, 3e-06)"


def test_a_formula_for_kappa_allows_widely_spread_angles():
    y = stats.vonmises.ppf(np.arange(0.5, 60) / 60, 1)
    fit = bp.brm(bp.bf("y ~ 1", "kappa ~ 1"), pd.DataFrame({"y": y}), "von_mises", seed=1, chains=2)
    # The error is 0.2. With a prior of normal(5, 0.8), the median is about 0.3.
    assert np.median(fit.as_draws_df()["b_kappa_Intercept"]) == pytest.approx(0, abs=0.12)
