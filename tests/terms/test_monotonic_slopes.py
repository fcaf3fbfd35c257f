"""`(mo(x) | g)`, against brms's formula: (bsp + r) * steps * sum(simplex[:x])."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.criteria.groupings import grouping_of
from brmspy.criteria.integration import group_integrator
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.test_exactness import density_error

pytestmark = [pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")]
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.tile(range(4), 60), "g": np.arange(240) // 40, "f": rng.choice(["a", "b"], 240)})
ETA = rng.normal(1, 0.4, 6)[DATA.g] * np.array([0, 1.4, 1.5, 1.8])[DATA.x]
DATA = DATA.assign(
    y=rng.normal(ETA, 0.3), n=rng.poisson(np.exp(ETA)), w=rng.normal(size=240), h=DATA.index % 3
)


@cache
def fit_of(response, family):
    return bp.brm(f"{response} ~ mo(x) + (mo(x) | g)", DATA, family, chains=2, iter=600, warmup=300, seed=1)


def steps_of(draws, x):
    shares = draws.filter(like="simo_mox1").to_numpy()
    return 3 * np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0)))[:, x]


def variance_of(draws, x):
    intercept, slope, cor = (
        draws[[name]].to_numpy() for name in ("sd_g__Intercept", "sd_g__mox", "cor_g__Intercept__mox")
    )
    slope = slope * steps_of(draws, x)
    return intercept**2 + 2 * cor * intercept * slope + slope**2


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ mo(x) * f + (mo(x) * f + w | g) + (0 + mo(x) | h)", "gaussian"),
        ("n ~ mo(x) + (mo(x) || g)", "poisson"),
        (bp.bf("y ~ mo(x) + (mo(x) |p| g)", "sigma ~ mo(x) + (mo(x) |p| g)"), "gaussian"),
    ],
)
def test_stan_equals_numpy(formula, family, parameterization):
    program = translate(build_model(specify(formula, family), DATA), parameterization)
    assert abs(density_error(program, 0)) < 1e-4


def test_names_are_in_brmss_order():
    (block,) = build_model(specify("y ~ mo(x) * f + (mo(x) * f + w | g)"), DATA).blocks
    assert block.coefs == ("Intercept", "fb", "w", "mox", "mox:fb")


def test_a_levels_slope_has_the_common_shape():
    fit, new = fit_of("y", "gaussian"), pd.DataFrame({"x": [2, 0, 1, 3], "g": 4})
    draws = fit.as_draws_df()
    intercept, slope, own, its_slope = (
        draws[[name]].to_numpy() for name in ("b_Intercept", "bsp_mox", "r_g[4,Intercept]", "r_g[4,mox]")
    )
    steps = steps_of(draws, new.x)
    np.testing.assert_allclose(fit.posterior_epred(new), intercept + own + (slope + its_slope) * steps)
    np.testing.assert_allclose(
        fit.posterior_epred(new, re_formula="~ (1 | g)"), intercept + own + slope * steps
    )
    np.testing.assert_allclose(fit.posterior_epred(new[["x"]], re_formula="NA"), intercept + slope * steps)
    assert fit.summary().fixed["Bulk_ESS"].min() > 0.1 * fit.ndraws


def test_the_icc_uses_that_shape():
    fit = fit_of("y", "gaussian")
    draws = fit.as_draws_df()
    between = variance_of(draws, DATA.x).mean(axis=1)
    assert fit.icc()["Estimate"].item() == pytest.approx(np.mean(between / (between + draws["sigma"] ** 2)))


def test_so_does_the_population_average():
    fit = fit_of("n", "poisson")
    draws, x = fit.as_draws_df(), np.arange(4)
    expected = fit.posterior_epred(pd.DataFrame({"x": x}), re_formula="NA") * np.exp(
        variance_of(draws, x) / 2
    )
    found = fit.avg_predictions(by="x", average="population").draws
    np.testing.assert_allclose(np.median(found, axis=0), np.median(expected, axis=0), rtol=1e-4)


def test_what_cannot_be_done_is_refused():
    with pytest.raises(bp.BrmspyError, match=r"Add mo\(x\) there too"):
        bp.get_prior("y ~ (mo(x) | g)", DATA)
    with pytest.raises(bp.BrmspyError, match="cov, by or mm"):
        bp.get_prior("y ~ mo(x) + (mo(x) | mm(g, h))", DATA)


def test_a_groups_effects_are_integrated_out_with_each_draws_shape():
    fit, rows = fit_of("y", "gaussian"), np.arange(40)
    found = group_integrator(fit.posterior, grouping_of(fit.posterior.model, "g"))(rows, None).estimate
    draws, means = fit.as_draws_df()[:5], fit.posterior_epred(re_formula="NA")[:, rows]
    for k, (steps, (_, draw)) in enumerate(zip(steps_of(draws, DATA.x[rows]), draws.iterrows(), strict=True)):
        columns = np.column_stack([np.full(40, draw["sd_g__Intercept"]), draw["sd_g__mox"] * steps])
        between = columns @ np.where(np.eye(2), 1, draw["cor_g__Intercept__mox"]) @ columns.T
        law = stats.multivariate_normal(means[k], between + draw["sigma"] ** 2 * np.eye(40))
        assert found[k] == pytest.approx(law.logpdf(DATA.y[rows]), abs=1e-6)
