"""`until=` samples in rounds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.reports.repetition import brm_call

FORMULA = "y ~ x + (1 | g)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(15), 6), rng.normal(size=90)
    return pd.DataFrame({"y": x + rng.normal(size=15)[g] + rng.normal(size=90), "x": x, "g": g})


@pytest.fixture(scope="module")
def fit(data):
    return bp.brm(FORMULA, data, until={"ess": 1000}, seed=1)


def test_it_stops_soon_after_the_goal(fit):
    found = fit.diagnostics
    assert found.min_ess_bulk >= 1000
    assert found.min_ess_tail >= 500
    assert min(found.min_ess_bulk / 1000, found.min_ess_tail / 500) < 2.5
    assert not found.problems
    assert fit.posterior.sampler.draws * 4 == fit.ndraws


def test_the_draws_depend_on_the_seed_and_not_on_the_cores(fit, data):
    for cores in (1, 2):
        again = bp.brm(FORMULA, data, until={"ess": 1000}, seed=1, cores=cores)
        pd.testing.assert_frame_equal(again.as_draws_df(), fit.as_draws_df())


@pytest.mark.parametrize("options", [{}, {"parameterization": "plain", "thin": 2}])
def test_later_rounds_keep_their_tuning_and_draw_from_the_posterior(data, options):
    """With a known sigma and a flat prior, a coefficient's posterior is normal."""
    prior, x = bp.prior("constant(1)", class_="sigma"), data.x.to_numpy() * 100
    fit = bp.brm("y ~ 0 + x", data.assign(x=x), prior=prior, until={"ess": 3000}, chains=2, seed=2, **options)
    statistics = fit.posterior.statistics
    assert fit.ndraws > 3000
    later = fit.posterior.by_chain(fit.as_draws_df()["b_x"].to_numpy())[:, 1500:]
    assert statistics["accept_stat__"][:, 1500:].mean() > 0.7
    assert statistics["n_leapfrog__"][:, 1500:].mean() < 8
    exact = stats.norm(x @ data.y / (x @ x), (x @ x) ** -0.5)
    assert stats.kstest(later[:, ::10].ravel(), exact.cdf).pvalue > 1e-4


def test_iter_is_a_limit_that_is_reported(data):
    with pytest.warns(bp.BrmspyWarning) as caught:
        fit = bp.brm(FORMULA, data, until={"ess": 10_000}, iter=600, warmup=200, chains=2, seed=1)
    assert fit.ndraws == 800
    assert any("short of until's ESS of 10,000" in str(each.message) for each in caught)


def test_it_reaches_updates_files_and_the_repeat_call(fit, data, tmp_path):
    assert "until={'ess': 1000}" in brm_call(fit.posterior, "fit")
    path = fit.save(tmp_path / "fit")
    assert bp.load(path).posterior.settings.until == {"ess": 1000}
    assert bp.brm(FORMULA, data, until={"ess": 1000}, file=path).seed == 1
    with pytest.warns(bp.BrmspyWarning, match="until's ESS"):
        assert fit.update(until={"ess": 1100}, file=path).diagnostics.min_ess_bulk >= 1100
    assert fit.update(until=None).ndraws == 4000


@pytest.mark.parametrize("until", [1000, {"rhat": 1.01}, {"ess": 0}, {"ess": "many"}])
def test_a_wrong_goal_is_refused(data, until):
    with pytest.raises(bp.BrmspyError, match="until"):
        bp.brm(FORMULA, data, until=until)
