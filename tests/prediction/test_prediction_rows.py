import importlib
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import brmspy as bp
from tests.posterior.handmade import made_up_fit, study
from tests.prediction.studies import with_block

DATA = study().assign(primed=lambda frame: frame.z > 0).set_axis([f"row {i}" for i in range(60)])
FORMULAS = [
    "y ~ poly(x, 2)",
    "y ~ f + (1 | g)",
    "y ~ 0 + f * x",
    "y ~ (1 | g/h)",
    "y ~ scale(x) * primed + I(z - mean(z)) + (1 + f || g) + offset(y2)",
    "y ~ mo(dose) * z + s(x, by = f, k = 4) + factor(rating)",
]


@cache
def fit_of(formula):
    return made_up_fit(formula, DATA, iter=20)


@pytest.mark.parametrize("formula", FORMULAS)
@settings(derandomize=True, max_examples=12, deadline=None)
@given(rows=st.lists(st.integers(0, 59), min_size=1, max_size=70))
def test_any_training_rows_in_any_order_get_their_fitted_values(formula, rows):
    fit = fit_of(formula)
    pd.testing.assert_frame_equal(fit.fitted(DATA.iloc[rows]), fit.fitted().iloc[rows], rtol=1e-9)
    assert_allclose(fit.log_lik(DATA.iloc[rows]), fit.log_lik()[:, rows])


def test_nested_levels_that_join_to_one_label_stay_apart():
    data = study().assign(site=np.resize(["a_b", "a", "d"], 60), plot=np.resize(["c", "b_c", "c"], 60))
    data.loc[30:, "plot"] = "e"
    fit = made_up_fit("y ~ (1 | site/plot)", data)
    assert_allclose(fit.fitted(data), fit.fitted())
    plots = fit.posterior_epred(data.iloc[:2], re_formula="~ (1 | site:plot)")
    assert not np.allclose(plots[:, 0], plots[:, 1])


def test_identifiers_behave_alike_in_every_type():
    ids, results = pd.Series(np.repeat(np.arange(101, 107), 10)), []
    for column in (ids, ids.astype(str), ids.astype("category")):
        fit = made_up_fit("y ~ (1 | g)", study().assign(g=column))
        for new in ([103, 999], ["103", "999"], pd.Categorical([103, 999]), [103.0, 999.0]):
            with pytest.raises(bp.BrmspyError, match="'999'.*allow_new_levels"):
                fit.fitted({"g": new})
            results.append(fit.posterior_epred({"g": new}, allow_new_levels=True, seed=1))
    assert all(np.array_equal(result, results[0]) for result in results)


def test_a_new_level_of_a_predictor_is_refused_with_the_known_ones():
    with pytest.raises(bp.BrmspyError, match="'a', 'b', 'c'"):
        fit_of(FORMULAS[1]).fitted(DATA.assign(f="d"), allow_new_levels=True)


@pytest.mark.filterwarnings("ignore::brmspy.errors.BrmspyWarning")
def test_a_group_lost_to_missing_responses_is_explained():
    data = DATA.assign(y=DATA.y.where(DATA.g != "s 2"))
    fit = made_up_fit("y ~ (1 | g)", data)
    assert fit.fitted().index.equals(data.dropna().index)
    with pytest.raises(bp.BrmspyError, match="'s 2'.*missing"):
        fit.fitted(data)


def test_one_stands_for_true():
    fit = made_up_fit("y ~ primed", DATA)
    assert_allclose(fit.fitted({"primed": [1, 0]}), fit.fitted({"primed": [True, False]}))


def new_effects(fit, labels, **options):
    new = pd.DataFrame({"g": labels, "x": 0.0})
    with_effects = fit.posterior_linpred(new, allow_new_levels=True, seed=1, **options)
    return with_effects - fit.posterior_linpred(new, "NA", dpar=options.get("dpar"))


def test_rows_of_one_new_group_share_an_effect_across_chunks(monkeypatch):
    fit, labels = made_up_fit("y ~ (1 | g)", iter=4000), ["new1", "new2", "s 3", "new1"]
    whole = new_effects(fit, labels)
    monkeypatch.setattr(importlib.import_module("brmspy.prediction.forecast"), "CHUNK_VALUES", 1)
    assert_allclose(new_effects(fit, labels), whole)
    assert_allclose(whole[:, 0], whole[:, 3])
    assert abs(np.corrcoef(whole[:, 0], whole[:, 1])[0, 1]) < 4 / np.sqrt(4000)
    assert_allclose(whole[:, 2], fit.as_draws_df()["r_g[s.3,Intercept]"])


@pytest.mark.parametrize(
    ("dist", "truth"),
    [
        ("gaussian", stats.norm()),
        ("student", stats.t(3)),
        ("lognormal", stats.lognorm(0.8, *np.array([-np.exp(0.32), 1]) / stats.lognorm.std(0.8))),
    ],
)
def test_new_groups_come_from_the_fitted_distribution(dist, truth):
    fit = made_up_fit(f'y ~ (1 | gr(g, dist = "{dist}"))', iter=2000)
    fit = fit if dist == "gaussian" else with_block(fit, shape=3 if dist == "student" else 0.8)
    scores = new_effects(fit, list("abcde")) / fit.as_draws_df()[["sd_g__Intercept"]].to_numpy()
    assert stats.kstest(scores.ravel(), truth.cdf).pvalue > 0.001


def test_linked_effects_of_a_new_group_are_one_joint_draw():
    fit = made_up_fit(bp.bf("y ~ (1 |p| g)", "sigma ~ (1 |p| g)"), iter=4000)
    fit = with_block(fit, sds=[2, 0.5], correlation=[[1, -0.8], [-0.8, 1]])
    effects = [new_effects(fit, list("abcde"), dpar=dpar).ravel() for dpar in ("mu", "sigma")]
    assert_allclose(np.cov(effects), [[4, -0.8], [-0.8, 0.25]], rtol=0.05)


def test_new_groups_can_borrow_old_effects():
    fit = made_up_fit("y ~ (1 | g)")
    old = fit.posterior.draws.blocks[0].effects[..., 0]
    mixed, whole = (
        np.isclose(new_effects(fit, ["new"], sample_new_levels=method), old, rtol=0, atol=1e-12)
        for method in ("uncertainty", "old_levels")
    )
    assert mixed.any(axis=1).all() and mixed.any(axis=0).all()
    assert whole.all(axis=0).sum() == 1


def test_re_formula_keeps_the_named_terms():
    fit = made_up_fit("y ~ x + (1 + x | g) + (1 | h)")
    named, new = fit.as_draws_df(), pd.DataFrame({"x": [2.0], "g": "s 1"})
    fixed = named.b_Intercept + 2 * named.b_x
    intercept, slope = named["r_g[s.1,Intercept]"], 2 * named["r_g[s.1,x]"]
    for nothing in ("NA", np.nan, pd.NA, False, "~0", "~ 1"):
        assert_allclose(fit.posterior_epred(new[["x"]], nothing)[:, 0], fixed)
    for text, added in {"~ (1 | g)": intercept, "(0 + x | g)": slope, "~ (x | g)": intercept + slope}.items():
        assert_allclose(fit.posterior_epred(new, text)[:, 0], fixed + added)


def test_seeds_and_subsets_of_draws():
    fit = made_up_fit("y ~ x + (1 | g)")
    simulated = fit.posterior_predict(ndraws=50, seed=3)
    assert_array_equal(simulated, bp.posterior_predict(fit, ndraws=50, seed=3))
    assert not np.allclose(simulated, fit.posterior_predict(ndraws=50, seed=4))
    assert_allclose(fit.predict(ndraws=50, seed=3, probs=[0.1])["Q10"], np.quantile(simulated, 0.1, axis=0))
    errors = study().y.to_numpy() - simulated
    assert_allclose(fit.residuals(ndraws=50, seed=3, summary=False), errors)
    pearson = fit.residuals(ndraws=50, seed=3, type="pearson")["Estimate"]
    assert_allclose(pearson, errors.mean(axis=0) / simulated.std(axis=0, ddof=1))
    assert_allclose(fit.posterior_epred(draw_ids=[7, 0]), fit.posterior_epred()[[7, 0]])
    assert len(np.unique(fit.posterior_epred(ndraws=900)[:, 0])) == 900


def test_summaries_never_hold_every_draw():
    fit = made_up_fit("y ~ x + (1 | g)", iter=4000)
    new = pd.DataFrame({"x": 1.0, "g": np.arange(3000)})
    tracemalloc.start()
    fit.predict(new, allow_new_levels=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 3000 * 8 / 4
    with pytest.raises(bp.BrmspyError, match="GB"):
        fit.posterior_epred(pd.DataFrame({"x": np.zeros(300_000)}), "NA")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ndraws": 0}, "ndraws must"),
        ({"ndraws": 21}, "20 draws"),
        ({"draw_ids": [20]}, "0 to 19"),
        ({"draw_ids": [1], "ndraws": 1}, "not both"),
        ({"seed": -1}, "seed must"),
        ({"resp": "z"}, "no response 'z'"),
        ({"dpar": "sigm"}, "Did you mean 'sigma'"),
        ({"scale": "link"}, "scale must"),
        ({"re_formula": "~ (x | g)"}, "not part of the model"),
        ({"re_formula": "~ x"}, "takes group terms"),
        ({"sample_new_levels": "new"}, "sample_new_levels must"),
        ({"nsamples": 3}, "Pass ndraws"),
        ({"newdat": DATA}, "Did you mean 'newdata'"),
        ({"newdata": DATA[["g"]]}, "'f'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        fit_of(FORMULAS[1]).fitted(**options)


def test_an_impossible_new_response_is_refused():
    with pytest.raises(bp.BrmspyError, match="whole number"):
        made_up_fit("dose ~ x", family="poisson").log_lik({"x": [1], "dose": [0.5]})


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_a_mediator_is_predicted_without_its_own_column():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["x", "m", "y"])
    both = bp.bf("m ~ x") + bp.bf("y ~ m + x") + bp.set_rescor(False)
    fit = bp.brm(both, frame, chains=1, iter=200, seed=1)
    line = fit.as_draws_df()[["b_m_Intercept", "b_m_x"]].to_numpy()
    assert_allclose(fit.posterior_epred(pd.DataFrame({"x": [2.0]}), resp="m")[:, 0], line @ [1, 2])
    with pytest.raises(bp.BrmspyError, match="no column 'm'"):
        fit.log_lik(frame[["x"]], resp="m")
