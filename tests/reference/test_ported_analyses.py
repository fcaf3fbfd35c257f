"""Two analyses by Bürkner, against the figures that he printed."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.monte_carlo import assert_near, log_spread_of, mean_of
from tests.reference.test_examples import run
from tests.shared import shared_path

pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto k")

TRAITS = "tarsus_Intercept__back_Intercept"
BLUE_TITS = {  # Estimate, Est.Error and Bulk_ESS
    "shared": {
        "sd_dam__tarsus_Intercept": (0.48, 0.05, 793),
        "sd_dam__back_Intercept": (0.25, 0.07, 516),
        f"cor_dam__{TRAITS}": (-0.52, 0.21, 604),
        "sd_fosternest__tarsus_Intercept": (0.26, 0.05, 890),
        "sd_fosternest__back_Intercept": (0.35, 0.06, 594),
        f"cor_fosternest__{TRAITS}": (0.70, 0.20, 324),
        "b_tarsus_Intercept": (-0.41, 0.07, 1706),
        "b_back_Intercept": (-0.01, 0.07, 2446),
        "b_tarsus_sexMale": (0.77, 0.06, 3870),
        "b_tarsus_sexUNK": (0.23, 0.13, 3792),
        "b_tarsus_hatchdate": (-0.04, 0.06, 1760),
        "b_back_sexMale": (0.01, 0.07, 4419),
        "b_back_sexUNK": (0.15, 0.15, 3227),
        "b_back_hatchdate": (-0.09, 0.05, 2540),
        "sigma_tarsus": (0.76, 0.02, 2466),
        "sigma_back": (0.90, 0.02, 2507),
        "rescor__tarsus__back": (-0.05, 0.04, 3095),
    },
    "separate": {
        f"cor_dam__{TRAITS}": (-0.50, 0.22, 518),
        f"cor_fosternest__{TRAITS}": (0.66, 0.21, 311),
        "b_tarsus_sexMale": (0.77, 0.06, 4384),
        "b_back_hatchdate": (-0.09, 0.05, 1787),
    },
    "skewed": {
        "sd_fosternest__back_Intercept": (0.31, 0.06, 555),
        "b_sigma_tarsus_sexFem": (-0.30, 0.04, 2928),
        "b_sigma_tarsus_sexMale": (-0.25, 0.04, 2784),
        "b_sigma_tarsus_sexUNK": (-0.39, 0.13, 2247),
        "alpha_tarsus": (-1.24, 0.40, 1693),
    },
}
AGGRESSION = {
    "rasch": {
        "sd_id__Intercept": (1.39, 0.07, 906),
        "sd_item__Intercept": (1.20, 0.19, 531),
        "b_Intercept": (-0.16, 0.26, 196),
    },
    "items": {
        "sd_id__modewant": (1.47, 0.09, 1827),
        "sd_id__modedo": (1.67, 0.10, 1766),
        "cor_id__modewant__modedo": (0.77, 0.04, 1678),
        "sd_item__Intercept": (0.46, 0.09, 1641),
        "b_Intercept": (1.89, 0.25, 1844),
        "b_btypescold": (-1.13, 0.24, 1938),
        "b_btypeshout": (-2.24, 0.25, 2095),
        "b_situself": (-1.12, 0.21, 2106),
        "b_modedo": (-0.78, 0.21, 2197),
    },
}
AGGRESSION_INTERVALS = {  # Estimate and 95% interval, from the text
    ("bias", "dif"): (-0.94, -1.22, -0.66),
    ("people", "Anger"): (0.06, 0.02, 0.09),
    ("graded", "Anger"): (0.07, 0.04, 0.11),
}
ROUNDING = 0.005
LEAST_ESS = 400  # Where the paper prints none.
QUANTILE_ERROR = 2.7  # The Monte Carlo error of a normal's 2.5% point, over that of its mean.


@pytest.fixture(autouse=True)
def figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def assert_mean_as_printed(draws, printed, their_ess=LEAST_ESS):
    mean, error, ess = mean_of(draws)
    assert_near(mean, printed, error * np.sqrt(1 + ess / their_ess), ROUNDING, ess)


def assert_as_printed(fits, printed):
    for model, rows in printed.items():
        draws, (means, sds, their_ess) = fits[model].as_draws_df()[list(rows)], np.transpose([*rows.values()])
        assert_mean_as_printed(draws, means, their_ess)
        log_sds, errors, ess = log_spread_of(draws)
        assert_near(log_sds, np.log(sds), errors * np.sqrt(1 + ess / their_ess), ROUNDING / sds, ess)


def test_blue_tits():
    fits, explained, comparison = run("blue_tits.py", shared_path("data", "BTdata.csv"))
    assert_as_printed(fits, BLUE_TITS)
    assert_near(explained["Estimate"], [0.434, 0.199], explained["Est.Error"] * np.sqrt(2 / LEAST_ESS))
    # Some Pareto k are high on both sides, and each elpd has a Monte Carlo error of about 1.
    table = comparison.table.loc[["shared", "separate"]]
    assert_near(table["elpd"], [-2127.2, -2124.5], np.sqrt(2))
    np.testing.assert_allclose(table["se"], [33.7, 33.6], atol=0.5)


def test_verbal_aggression():
    fits, spread = run("verbal_aggression.py")
    assert_as_printed(fits, AGGRESSION)
    for (model, name), printed in AGGRESSION_INTERVALS.items():
        row, (_, error, ess) = fits[model].fixef().loc[name], mean_of(fits[model].as_draws_df()[f"b_{name}"])
        errors = error * np.sqrt(1 + ess / LEAST_ESS) * np.array([1, QUANTILE_ERROR, QUANTILE_ERROR])
        assert_near(row[["Estimate", "Q2.5", "Q97.5"]], printed, errors, ROUNDING, ess)
    gap = np.ravel(spread.draws)
    assert spread.table.iloc[0][["Estimate", "Post.Prob"]].tolist() == pytest.approx(
        [gap.mean(), np.mean(gap > 0)]
    )
    assert_mean_as_printed(gap, 0.2)
    assert_near(np.mean(gap > 0), 0.97, np.sqrt(0.97 * 0.03 * 2 / LEAST_ESS), ROUNDING)
