"""Fits with `me()` and `mi()`: their criteria, imputations and predictions against Gaussian closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from tests.latent.designs import APART, DESIGNS, frame
from tests.monte_carlo import assert_means, assert_near, assert_same_posterior, assert_sds

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
SAMPLER = {"seed": 1, "chains": 2, "warmup": 200, "iter": 1700}
DATA = frame(40).set_axis(np.arange(40)[::-1] * 3)
NEW = pd.DataFrame({"x": [3.0, -1.0], "s": [1.5, 0.1], "xm": [np.nan, 2.0], "a": [1.0, 0.0]})
JOINT = bp.bf("ym | mi() ~ a + mi(xm)") + bp.bf("xm | mi() ~ a") + APART


@cache
def noisy():
    return bp.brm("y ~ me(x, s)", DATA, **SAMPLER)


@cache
def gapped():
    return bp.brm(JOINT, DATA, **SAMPLER)


def columns(fit):
    return {name: values.to_numpy()[:, None] for name, values in fit.as_draws_df().items()}


def assert_standard(values, mean, variance):
    scores = (values - mean) / np.sqrt(variance)
    assert_means(scores, 0)
    assert_sds(scores, 1)


def measured(p, data):
    """The mean and variance of a true value, given its measurement."""
    x, s = data["x"].to_numpy(), data["s"].to_numpy()
    variance = 1 / (p["sdme_mex"] ** -2 + s**-2)
    return variance * (p["meanme_mex"] / p["sdme_mex"] ** 2 + x / s**2), variance


def given_y(mean, variance, rest, slope, sigma):
    """The same, once `rest` is known to be the slope times it, plus noise."""
    narrower = 1 / (1 / variance + slope**2 / sigma**2)
    return narrower * (mean / variance + slope * rest / sigma**2), narrower


def test_a_noisy_row_is_scored_and_imputed_as_in_closed_form():
    fit, y = noisy(), DATA["y"].to_numpy()
    p = columns(fit)
    (mean, variance), slope = measured(p, DATA), p["bsp_mexs"]
    expected = stats.norm.logpdf(
        y, p["b_Intercept"] + slope * mean, np.sqrt(p["sigma"] ** 2 + slope**2 * variance)
    )
    np.testing.assert_allclose(fit.log_lik(), expected, atol=1e-8)
    np.testing.assert_allclose(fit.log_lik(DATA), expected, atol=1e-8)
    true = np.hstack([p[f"Xme_mex[{k + 1}]"] for k in range(len(y))])
    assert_standard(true, *given_y(mean, variance, y - p["b_Intercept"], slope, p["sigma"]))
    np.testing.assert_allclose(fit.posterior_epred(), p["b_Intercept"] + slope * true)
    pd.testing.assert_series_equal(
        fit.imputed()["Estimate"], pd.Series(true.mean(0), DATA.index, name="Estimate")
    )


def test_a_new_row_is_predicted_from_what_its_measurement_says():
    p = columns(noisy())
    mean, variance = measured(p, NEW)
    centre, spread = p["b_Intercept"] + p["bsp_mexs"] * mean, p["bsp_mexs"] ** 2 * variance
    assert_standard(noisy().posterior_epred(NEW, seed=1), centre, spread)
    assert_standard(noisy().posterior_predict(NEW, seed=1), centre, spread + p["sigma"] ** 2)


def test_effects_are_those_of_the_true_value():
    for fit, name, slope, resp in ((noisy(), "x", "bsp_mexs", None), (gapped(), "xm", "bsp_ym_mixm", "ym")):
        b = columns(fit)[slope]
        np.testing.assert_allclose(fit.avg_slopes(name, resp=resp).draws, b, rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(fit.avg_comparisons({name: [0, 2]}, resp=resp).draws, 2 * b, atol=1e-9)
        means = fit.emmeans(name, at={name: [0, 3]}, resp=resp).draws
        np.testing.assert_allclose(np.diff(means), 3 * b, atol=1e-9)
    np.testing.assert_allclose(
        gapped().avg_slopes("a", resp="ym").draws, columns(gapped())["b_ym_a"], atol=1e-7
    )


def test_loo_is_exact_where_the_model_is_a_regression_on_the_calibrated_measurement():
    known = {"meanme": 1, "sdme": 1.2, "sigma": 0.9}
    prior = [bp.prior(f"constant({value})", class_) for class_, value in known.items()]
    fit = bp.brm(
        "y ~ me(x, s)",
        DATA,
        prior=[*prior, bp.prior("constant(1.5)"), bp.prior("normal(0, 2)", "Intercept")],
        **SAMPLER,
    )
    mean, variance = measured({"meanme_mex": 1, "sdme_mex": 1.2}, DATA)
    rest, precision = DATA["y"].to_numpy() - 1.5 * mean, 1 / (0.9**2 + 1.5**2 * variance)
    others = precision.sum() - precision + 1 / 4
    centre = (precision @ rest - precision * rest) / others
    expected = stats.norm.logpdf(rest, centre, np.sqrt(1 / precision + 1 / others))
    loo = fit.loo()
    assert_near(loo.pointwise.to_numpy(), expected, loo.pointwise_mcse.to_numpy(), slack=0.003)
    error = np.sqrt((1.5**2 * variance + 1 / others) / 1000)
    assert_near(fit.loo_epred().to_numpy().ravel(), centre + 1.5 * mean, error)


def test_gaps_are_integrated_out_of_the_score_and_imputed_as_in_closed_form():
    fit, (y, x, a) = gapped(), DATA[["ym", "xm", "a"]].to_numpy().T
    p, lacks_x = columns(fit), np.isnan(x)
    mean, slope, base = (
        p["b_xm_Intercept"] + p["b_xm_a"] * a,
        p["bsp_ym_mixm"],
        p["b_ym_Intercept"] + p["b_ym_a"] * a,
    )
    sd = np.sqrt(p["sigma_ym"] ** 2 + lacks_x * (slope * p["sigma_xm"]) ** 2)
    of_y = np.nan_to_num(stats.norm.logpdf(y, base + slope * np.where(lacks_x, mean, x), sd))
    of_x = np.nan_to_num(stats.norm.logpdf(x, mean, p["sigma_xm"]))
    for resp, expected in (("ym", of_y), ("xm", of_x), (None, of_y + of_x)):
        np.testing.assert_allclose(fit.log_lik(resp=resp), expected, atol=1e-8)
    true = np.tile(x, (fit.ndraws, 1))
    true[:, lacks_x] = np.hstack([p[f"Ymi_xm[{k + 1}]"] for k in np.flatnonzero(lacks_x)])
    moments = given_y(mean, p["sigma_xm"] ** 2, np.nan_to_num(y) - base, slope * ~np.isnan(y), p["sigma_ym"])
    assert_standard(true[:, lacks_x], *(each[:, lacks_x] for each in moments))
    filled_in = np.hstack([p[f"Ymi_ym[{k + 1}]"] for k in np.flatnonzero(np.isnan(y))])
    assert_standard(filled_in, (base + slope * true)[:, np.isnan(y)], p["sigma_ym"] ** 2)
    table = fit.imputed()
    assert table.groupby("variable").groups["xm"].equals(DATA.index[lacks_x]) and len(fit.imputed("ym")) == 8
    assert "Imputed: ym: 8, xm: 14" in str(fit) and fit.nobs == 40


def test_a_new_rows_gap_is_drawn_from_its_own_model():
    p, found = columns(gapped()), gapped().posterior_epred(NEW, resp="ym", seed=1)
    slope = p["bsp_ym_mixm"]
    centre = p["b_ym_Intercept"] + p["b_ym_a"] + slope * (p["b_xm_Intercept"] + p["b_xm_a"])
    assert_standard(found[:, :1], centre, (slope * p["sigma_xm"]) ** 2)
    np.testing.assert_allclose(found[:, 1:], p["b_ym_Intercept"] + 2 * slope)
    np.testing.assert_allclose(gapped().posterior_epred(NEW[1:], resp="ym"), found[:, 1:])


def test_a_gap_in_a_skewed_predictor_is_drawn_from_its_family():
    design = DESIGNS["positive"]
    fit = bp.brm(design.formula, DATA, design.family, **SAMPLER)
    p, eta = columns(fit), fit.posterior_linpred(NEW.assign(pm=np.nan), resp="count", seed=1)
    x, mean = (
        (eta - p["b_count_Intercept"]) / p["bsp_count_mipm"],
        np.exp(p["b_pm_Intercept"] + p["b_pm_a"] * [1, 0]),
    )
    assert_standard(stats.norm.ppf(stats.gamma.cdf(x, p["shape_pm"], scale=mean / p["shape_pm"])), 0, 1)


def test_a_level_keeps_its_true_value_and_a_new_one_is_drawn():
    fit = bp.brm("y ~ me(w, 0.4, gr = g)", DATA, prior=bp.prior("normal(0, 1)", "sdme"), **SAMPLER)
    p = columns(fit)
    np.testing.assert_allclose(fit.posterior_epred(DATA.iloc[5:7]), fit.posterior_epred()[:, 5:7])
    found = fit.posterior_epred(pd.DataFrame({"w": 2.0, "g": [9, 9]}), seed=1)
    np.testing.assert_array_equal(*found.T)
    renamed = {"meanme_mex": p["meanme_mew"], "sdme_mex": p["sdme_mew"]}
    true = (found[:, :1] - p["b_Intercept"]) / p["bsp_mew0.4grEQg"]
    assert_standard(true, *measured(renamed, pd.DataFrame({"x": [2.0], "s": [0.4]})))


def test_the_other_calls_count_only_what_was_observed(tmp_path):
    fit, seen = gapped(), DATA["ym"].notna()
    loo = fit.loo(resp="ym")
    assert loo.se == pytest.approx(np.sqrt(seen.sum()) * loo.pointwise[seen].std())
    assert fit.loo_pit(resp="ym").notna().equals(seen) and fit.residuals(resp="ym")[
        "Estimate"
    ].notna().equals(seen)
    assert fit.kfold(K=4, seed=1).elpd == pytest.approx(fit.loo().elpd, abs=fit.loo().p)
    assert np.isfinite([fit.bayes_R2()["Estimate"], fit.loo_R2()["Estimate"]]).all()
    fit.save(tmp_path / "fit.brmspy")
    pd.testing.assert_frame_equal(bp.load(tmp_path / "fit.brmspy").imputed(), fit.imputed())


def test_names_and_priors_are_brmss():
    formula = "y ~ me(x, s) * a + me(x, s):me(z, s) + me(w, 0.4, gr = g) + (me(x, s) | g)"
    table = bp.get_prior(formula, DATA)
    assert set(table.query("`class` == 'b'")["coef"]) == {
        "",
        "a",
        "mew0.4grEQg",
        "mexs",
        "mexs:a",
        "mexs:mezs",
    }
    own = table[table["class"].str.endswith("me") & (table["coef"] == "")]
    assert dict(zip(own["class"], own["prior"], strict=True)) == {
        "corme": "lkj(1)",
        "meanme": "(flat)",
        "sdme": "(flat)",
    }
    assert "corme" not in set(bp.get_prior(bp.bf(formula) + bp.set_mecor(False), DATA)["class"])


def test_dropped_rows_are_counted_with_the_way_to_keep_them():
    fit = bp.brm("y ~ xm", DATA, chains=1, warmup=50, iter=100, seed=1)
    assert "14 rows with missing values (xm: 14); mi() can keep such rows" in str(fit)


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("y ~ mi(xm)", None, "needs a model of xm"),
        (bp.bf("ym | mi() ~ mi(xm)") + bp.bf("xm | mi() ~ mi(ym)"), None, "predicts itself"),
        ("y ~ I(me(x, s)^2)", None, "can only be a term"),
        ("y ~ s(me(x, s))", None, "can only be a term"),
        ("y ~ mo(g):me(x, s)", None, "can only be a term"),
        ("y ~ me(x, s) + me(x, 0.2):a", None, "two true values"),
        (bp.bf("y ~ mi(xm)") + bp.bf("xm | mi() + subset(g > 0) ~ 1"), None, "needs both"),
        (bp.bf("y ~ mi(wm, idx = g)") + bp.bf("wm | mi() + index(g) ~ 1"), None, "a label of its own"),
        (bp.bf("y ~ 1") + bp.bf("z | subset(g > 0) ~ xm"), None, "Outside the subset"),
        ("y ~ me(x, a)", None, "not positive"),
        ("y ~ me(x, s, gr = g)", None, "one measurement"),
        ("hit | mi() ~ x", "bernoulli", "continuous response"),
        ("xm | mi(ym) ~ 1", None, "missing or negative"),
        (
            bp.bf("y ~ mi(pm)") + bp.bf("pm | mi() ~ 1"),
            ["gaussian", "inverse.gaussian"],
            "cannot have the family",
        ),
        (bp.bf("y ~ mi(xm)") + bp.bf("xm | mi() + trunc(lb = -9) ~ 1"), None, "cannot have trunc"),
    ],
)
def test_what_cannot_be_fitted_says_why(formula, family, words):
    with pytest.raises(bp.BrmspyError, match=words):
        bp.stancode(formula, DATA, family)


def test_what_would_take_a_measurement_for_the_truth_is_refused():
    with pytest.raises(bp.BrmspyError, match=r"me\(\), mi\(\)"):
        bp.lmer("y ~ me(x, s) + (1 | g)", DATA)
    with pytest.raises(bp.BrmspyError, match="same me"):
        bp.bayes_factor(noisy(), bp.brm("y ~ 1", DATA, **SAMPLER))


@pytest.mark.parametrize(
    ("y", "family"),
    [("ym", "student"), ("hit", "bernoulli"), ("g", "cumulative"), ("count | trials(n)", "binomial")],
)
def test_a_subset_is_the_model_of_its_own_rows(y, family):
    data = DATA.assign(n=DATA["count"] + 1, g=DATA["g"] + 1)
    joined = f"{y} {'+' if '|' in y else '|'} subset(z > -0.5) ~ x"
    formula, name = bp.bf(joined, family=family) + bp.bf("a ~ x"), y.split()[0]
    both, alone = (
        bp.brm(formula, data, **SAMPLER),
        bp.brm(f"{y} ~ x", data.query("z > -0.5"), family, **SAMPLER),
    )
    scores, is_own = both.log_lik(resp=name), data.index.isin(alone.data.index)
    assert both.nobs == 40 and not scores[:, ~is_own].any()
    assert_same_posterior(scores[:, is_own], alone.log_lik())
    assert both.loo(resp=name).se == pytest.approx(alone.loo().se, rel=0.1)


def test_rows_read_their_levels_value_through_an_index():
    fit = bp.brm(DESIGNS["indexed"].formula, DATA, **SAMPLER)
    p, new = columns(fit), pd.DataFrame({"g": [1, 2], "wm": np.nan, "is_first": False})
    true = np.hstack([p["Ymi_wm[2]"], np.full((fit.ndraws, 1), DATA["w"].iloc[2])])
    np.testing.assert_allclose(
        fit.posterior_epred(new, resp="y"), p["b_y_Intercept"] + p["bsp_y_miwmidxEQg"] * true
    )
    assert list(fit.imputed().index) == [DATA.index[1]] and np.isfinite(fit.loo().elpd)
    with pytest.raises(bp.BrmspyError, match="stand alone"):
        fit.kfold(K=2)


def test_groups_with_latent_slopes_are_left_out_only_by_refits():
    fit = bp.brm(
        "y ~ me(x, s) + (0 + me(x, s) | k)", DATA.assign(k=np.arange(40) % 8), seed=1, chains=1, iter=400
    )
    with pytest.raises(bp.BrmspyError, match="cannot be integrated out"):
        fit.loo(group="k")
    held_out = fit.kfold(K=2, group="k")
    assert np.isfinite(held_out.elpd) and "elpd_kfold" in str(held_out)
    assert held_out.estimates.loc["p_kfold"].isna().all()


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_an_average_counts_only_the_rows_of_the_subset():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["y", "z"])
    both = bp.bf("y | subset(is_in) ~ 1") + bp.bf("z ~ 1") + bp.set_rescor(False)
    fit = bp.brm(both, frame.assign(is_in=frame.index < 12), chains=1, iter=200, seed=1)
    assert "the 12 fitted rows" in str(fit.avg_predictions(resp="y"))
