import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.backends import get_backend
from tests.monte_carlo import assert_means, assert_sds
from tests.posterior.handmade import study

FORMULA = "y ~ x + f + (1 + x | g)"
pytestmark = pytest.mark.filterwarnings("ignore::brmspy.errors.BrmspyWarning")


@pytest.fixture(scope="module")
def fit():
    return bp.brm(FORMULA, study(groups=15), chains=2, iter=600)


@pytest.mark.filterwarnings("error")
def test_a_known_sigma_gives_the_normal_posterior_and_no_warning():
    data = study()
    # With an ESS of many thousands, R-hat cannot reach the warning's limit by chance.
    fit = bp.brm("y ~ x", data, prior=[bp.set_prior("constant(2)", class_="sigma")], iter=8000, seed=1)
    slopes, row = fit.as_draws_df()["b_x"], fit.summary().fixed.loc["x"]
    assert_means(slopes, stats.linregress(data["x"], data["y"]).slope)
    assert_sds(slopes, 2 / (data["x"].std(ddof=0) * len(data) ** 0.5))
    assert [row["Estimate"], row["Est.Error"]] == pytest.approx([slopes.mean(), slopes.std()])
    assert fit.summary().spec_pars.loc["sigma", ["Estimate", "Est.Error"]].tolist() == [2, 0]


def test_the_recorded_seed_gives_the_same_draws(fit):
    again = bp.brm(fit.formula, study(groups=15), chains=2, iter=600, seed=fit.seed)
    pd.testing.assert_frame_equal(again.as_draws_df(), fit.as_draws_df(), check_exact=True)


def test_a_loaded_or_unpickled_fit_gives_the_same_bits_and_refits_alike(fit, tmp_path):
    for other in (bp.load(fit.save(tmp_path / "fit")), pickle.loads(pickle.dumps(fit))):
        theirs, ours = other.to_arviz(True, True), fit.to_arviz(True, True)
        assert all(theirs[group].equals(ours[group]) for group in ours)
        pd.testing.assert_frame_equal(other.coef()["g"], fit.coef()["g"], check_exact=True)
        pd.testing.assert_frame_equal(other.update().as_draws_df(), fit.as_draws_df(), check_exact=True)


def test_code_and_data_are_those_of_the_fit_and_run_as_they_are(fit):
    code, data = bp.stancode(FORMULA, study(groups=15)), bp.standata(FORMULA, study(groups=15))
    assert code == bp.stancode(fit) != bp.stancode(fit, parameterization="plain")
    np.testing.assert_equal(data, bp.standata(fit))
    run = get_backend("embedded").sample(code, data, 0.1, fit.posterior.sampler, [])
    density = run.statistics["lp__"]
    assert density.mean() == pytest.approx(fit.as_draws_df()["lp__"].mean(), abs=density.std())


def test_real_divergences_are_counted_and_warned_of():
    with pytest.warns(bp.BrmspyWarning) as caught:
        fit = bp.brm(FORMULA, study(), chains=2, iter=200, control={"adapt_delta": 0.05}, seed=1)
    count = int(fit.idata.sample_stats["diverging"].sum())
    assert any(str(each.message).startswith(f"{count} of 200 transitions") for each in caught)
