import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats

import brmspy as bp
from brmspy.api.fit import Fit
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("error")
STATISTICS = ["Estimate", "Est.Error", "Q2.5", "Q97.5"]


@pytest.fixture(scope="module")
def fit():
    return made_up_fit("y ~ x + f + (1 + x | g) + (0 + z | g) + (1 | h)")


@pytest.fixture(scope="module")
def draws(fit):
    return fit.as_draws_df()


def described(values):
    return [values.mean(), values.std(), values.quantile(0.025), values.quantile(0.975)]


def with_statistics(fit, **statistics):
    return Fit(replace(fit.posterior, statistics={**fit.posterior.statistics, **statistics}))


def with_sigma(fit, sigma):
    return Fit(replace(fit.posterior, draws=fit.posterior.draws.replacing({"sigma": np.ravel(sigma)})))


def test_draws_have_brms_names_in_brms_order(fit, draws):
    assert [name for name in draws if not name.startswith("r_")] == [
        *("b_Intercept", "b_x", "b_fb", "b_fc", "sd_g__Intercept", "sd_g__x", "sd_g__z", "sd_h__Intercept"),
        *("cor_g__Intercept__x", "sigma", "Intercept", "lprior", "lp__", ".chain", ".iteration", ".draw"),
    ]
    np.testing.assert_array_equal(draws["r_g[s.2,x]"], fit.posterior.draws.blocks[0].effects[:, 2, 1])
    assert draws.loc[500, [".chain", ".iteration", ".draw"]].tolist() == [2, 1, 501]
    assert draws.loc[503, "lp__"] == fit.posterior.statistics["lp__"][1, 3]
    assert fit.variables() == list(draws)[:-3]


def test_draws_are_selected_by_name_stem_or_pattern(fit):
    assert list(fit.as_draws_df(["sigma", "r_h"]))[:3] == ["sigma", "r_h[i,Intercept]", "r_h[j,Intercept]"]
    assert list(fit.as_draws_df("^b_f", regex=True))[:-3] == ["b_fb", "b_fc"]
    with pytest.raises(bp.BrmspyError, match="Did you mean 'sigma'"):
        fit.as_draws_df("sigm")


def test_summary_rows_hold_their_own_parameters(fit, draws):
    summary = fit.summary()
    assert list(summary.fixed) == [
        "Estimate",
        "Est.Error",
        "l-95% CI",
        "u-95% CI",
        "Rhat",
        "Bulk_ESS",
        "Tail_ESS",
    ]
    assert list(summary.random["g"].index) == ["sd(Intercept)", "sd(x)", "sd(z)", "cor(Intercept,x)"]
    rows = {
        "b_fc": summary.fixed.loc["fc"],
        "sd_h__Intercept": summary.random["h"].loc["sd(Intercept)"],
        "cor_g__Intercept__x": summary.random["g"].loc["cor(Intercept,x)"],
        "sigma": summary.spec_pars.loc["sigma"],
    }
    for name, row in rows.items():
        chains = draws[name].to_numpy().reshape(2, -1)
        measures = (
            array_stats.rhat(chains),
            array_stats.ess(chains),
            array_stats.ess(chains, method="tail", prob=0.05),
        )
        np.testing.assert_allclose(row, [*described(draws[name]), *measures])


def test_summary_takes_other_intervals_and_points(fit, draws):
    summary = fit.summary(prob=0.89, interval="hdi", point="median")
    row = summary.spec_pars.loc["sigma"]
    assert row["Estimate"] == pytest.approx(draws["sigma"].median())
    np.testing.assert_array_equal(
        row[["l-89% CI", "u-89% CI"]], array_stats.hdi(draws["sigma"].to_numpy(), 0.89)
    )
    assert "median" in repr(summary) and "highest posterior density" in repr(summary)
    assert fit.summary(point="mode").spec_pars.iloc[0, 0] == pytest.approx(np.exp(-0.04), abs=0.1)
    pd.testing.assert_frame_equal(fit.summary(robust=True).fixed, fit.summary(point="median").fixed)


@pytest.mark.parametrize("options", [{"prob": 95}, {"interval": "hpd"}, {"point": "map"}, {"digits": -1}])
def test_summary_refuses_bad_options(fit, options):
    with pytest.raises(bp.BrmspyError, match=f"{next(iter(options))} must"):
        fit.summary(**options)


def test_summary_prints_in_brms_layout():
    data = study()
    data.loc[[1, 2], "x"] = np.nan
    fit = made_up_fit("acc ~ x + f + (1 | g)", data, family="bernoulli", contrasts={"f": "sum"}, seed=77)
    text = repr(fit)
    expected = [
        *(" Family: bernoulli", "  Links: mu = logit", "Formula: acc ~ x + f + (1 | g)"),
        *("(Number of observations: 58)", "Dropped: 2 rows with missing values (x: 2)", " Coding: f", "sum"),
        f"  Event: acc = {fit.posterior.model.responses[0].observations.categories[1]}",
        *(
            "  Draws: 2 chains, each with iter = 1000; warmup = 500; thin = 1;",
            "total post-warmup draws = 1000",
        ),
        *(
            "embedded",
            "seed = 77",
            "Multilevel Hyperparameters:\n~g (Number of levels: 6)",
            "Regression Coefficients:",
        ),
    ]
    assert re.search(".*".join(map(re.escape, expected)), text, re.DOTALL), text
    assert re.search(r"\nx( +\d\.\d\d){5}( +\d+){2}\n", text)
    assert "Further" not in text and "Priors" not in text and "Priors:" in repr(fit.summary(priors=True))


def test_summary_has_a_section_for_every_kind_of_parameter():
    formula = bp.bf("y ~ mo(dose) + s(x, k=5) + (1 |p| g)", "sigma ~ z + (1 |p| g)")
    summary = made_up_fit(formula, family="student").summary()
    assert list(summary.fixed.index) == ["Intercept", "sigma_Intercept", "sigma_z", "sx_1", "modose"]
    assert list(summary.splines.index) == ["sds(sx_1)"] and list(summary.spec_pars.index) == ["nu"]
    assert list(summary.mo.index) == ["modose1[1]", "modose1[2]", "modose1[3]"]
    assert summary.random["g"].index[-1] == "cor(Intercept,sigma_Intercept)"
    assert re.search(
        "mu = identity; sigma = log.*Smoothing.*Multi.*Regression.*Mono.*Further", repr(summary), re.S
    )
    summary = made_up_fit(bp.bf("mvbind(y, y2) ~ 1 + (1 | gr(g, dist='student'))", rescor=True)).summary()
    assert list(summary.rescor.index) == ["rescor(y,y2)"] and "df" in summary.random["g"].index
    assert "MV(gaussian, gaussian)" in repr(summary)
    assert "mub = logit; muc = logit" in repr(made_up_fit("f ~ x", family="categorical"))


def test_labels_stay_text_in_html():
    fit = made_up_fit("y ~ f + (1 | g)", study().replace({"f": {"b": "<b>"}, "g": {"s 1": "<script>"}}))
    for result in (fit, fit.ranef(), fit.coef(), fit.VarCorr(), fit.diagnostics):
        assert "<table" in result._repr_html_() and not re.search("<(b|script)>", result._repr_html_())


def test_fixef(fit, draws):
    assert list(fit.fixef()) == STATISTICS
    np.testing.assert_allclose(fit.fixef().loc["x"], described(draws["b_x"]))
    np.testing.assert_array_equal(fit.fixef(summary=False, pars="fb")["fb"], draws["b_fb"])
    assert made_up_fit("y ~ 0 + (1 | g)").fixef().shape == (0, 4)


def test_ranef_joins_the_terms_of_a_group(fit, draws):
    table = fit.ranef()["g"]
    assert list(table.columns.unique(0)) == ["Intercept", "x", "z"] and list(table["z"]) == STATISTICS
    np.testing.assert_allclose(table["z"].loc["s 4"], described(draws["r_g[s.4,z]"]))
    np.testing.assert_array_equal(fit.ranef(summary=False)["h"]["Intercept"]["k"], draws["r_h[k,Intercept]"])
    assert list(fit.ranef(pars="x")) == ["g"] and list(fit.ranef(groups="h")) == ["h"]
    with pytest.raises(bp.BrmspyError, match="no grouping factor 'subject'"):
        fit.ranef(groups="subject")


def test_coef_adds_draw_by_draw(fit, draws):
    table = fit.coef()["g"]
    np.testing.assert_allclose(table["x"].loc["s 1"], described(draws["b_x"] + draws["r_g[s.1,x]"]))
    np.testing.assert_allclose(table["z"].loc["s 1"], described(draws["r_g[s.1,z]"]))
    np.testing.assert_allclose(table["fb"].loc["s 5"], described(draws["b_fb"]))


def test_coef_of_an_ordinal_model_lowers_the_thresholds():
    fit = made_up_fit("rating ~ x + (1 | h)", family="cumulative")
    draws, table = fit.as_draws_df(), fit.coef()["h"]
    assert list(table.columns.unique(0)) == ["Intercept[1]", "Intercept[2]", "Intercept[3]", "x"]
    expected = draws["b_Intercept[2]"] - draws["r_h[j,Intercept]"]
    np.testing.assert_allclose(table["Intercept[2]"].loc["j"], described(expected))


def test_varcorr(fit, draws):
    parts = fit.VarCorr()
    assert {group: list(part) for group, part in parts.items()} == {
        "g": ["sd", "cor", "cov"],
        "h": ["sd"],
        "residual__": ["sd"],
    }
    covariance = draws["sd_g__Intercept"] * draws["sd_g__x"] * draws["cor_g__Intercept__x"]
    np.testing.assert_allclose(parts["g"]["cov"]["x"].loc["Intercept"], described(covariance))
    np.testing.assert_allclose(parts["g"]["cor"]["z"]["Estimate"], [0, 0, 1])
    np.testing.assert_allclose(parts["residual__"]["sd"].iloc[0], described(draws["sigma"]))


def test_editing_a_result_leaves_the_fit_alone():
    fit = made_up_fit("y ~ x + (1 | g)")
    before = fit.as_draws_df()
    for table in (fit.as_draws_df(), fit.fixef(False), fit.ranef(False)["g"], fit.VarCorr(False)["g"]["sd"]):
        table.iloc[0, 0] = 99.0
    fit.idata.posterior["sigma"].values[:] = 99.0
    pd.testing.assert_frame_equal(fit.as_draws_df(), before)


def test_prior_draws_follow_the_priors():
    fit = made_up_fit("y ~ x + (x | g)", prior=bp.set_prior("normal(5, 2)"), sample_prior="yes")
    draws = fit.as_draws_df()
    assert {"prior_Intercept", "prior_b", "prior_sigma", "prior_sd_g", "prior_cor_g"} < set(draws)
    np.testing.assert_allclose(described(draws["prior_b"])[:2], [5, 2], atol=4 * 2 / 1000**0.5)


def test_functions_forward_to_methods(fit):
    pd.testing.assert_frame_equal(bp.fixef(fit, probs=[0.5]), fit.fixef(probs=[0.5]))
    for name in ("summary", "ranef", "coef", "VarCorr", "prior_summary", "as_draws_df", "variables"):
        assert repr(getattr(bp, name)(fit)) == repr(getattr(fit, name)())
    with pytest.raises(bp.BrmspyError, match="does not apply to a DataFrame"):
        bp.update(study(), study())


def test_posterior_summary_describes_each_variable(fit, draws):
    table = bp.posterior_summary(fit)
    assert list(table.index) == fit.variables() and list(table.columns) == STATISTICS
    np.testing.assert_allclose(table, [described(draws[name]) for name in table.index], atol=1e-12)
    medians = fit.posterior_summary("^sd_", regex=True, robust=True, probs=[0.1])
    assert list(medians.columns) == ["Estimate", "Est.Error", "Q10"]
    np.testing.assert_allclose(medians["Estimate"], draws.filter(regex="^sd_").median())


def test_sound_draws_and_constants_raise_no_alarm():
    fit = made_up_fit("y ~ x", prior=bp.set_prior("constant(0.1)", class_="sigma"))
    assert fit.diagnostics.problems == [] and fit.diagnostics.max_rhat < 1.01
    assert fit.diagnostics.min_ess_bulk == fit.summary().fixed["Bulk_ESS"].min()
    assert np.isnan(fit.summary().spec_pars.loc["sigma", "Rhat"]) and "nan" not in repr(fit).lower()


def test_one_divergence_is_reported_with_a_higher_target(fit):
    troubled = with_statistics(fit, divergent__=np.eye(1, 1000).reshape(2, 500))
    (problem,) = troubled.diagnostics.problems
    assert (
        troubled.diagnostics.divergences == 1
        and "'adapt_delta': 0.95" in problem
        and problem in repr(troubled)
    )
    careful = Fit(replace(troubled.posterior, sampler=replace(fit.posterior.sampler, adapt_delta=0.95)))
    assert "'adapt_delta': 0.99" in careful.diagnostics.problems[0]


def test_each_kind_of_trouble_is_named(fit):
    rng = np.random.default_rng(0)
    noise, drift = rng.uniform(size=(2, 500)), np.tile(np.arange(500.0), (2, 1))
    troubled = {
        r"R-hat is above 1.01 for sigma \(.*iter=2000, warmup=1000": with_sigma(fit, noise + [[0], [1]]),
        "too few effective draws of sigma:.*200 are needed": with_sigma(fit, np.repeat(noise[:, :25], 20)),
        "sigma are not finite": with_sigma(fit, np.where(drift == 7, np.nan, noise)),
        "'max_treedepth': 12": with_statistics(fit, treedepth__=np.full((2, 500), 10.0)),
        "E-BFMI": with_statistics(fit, energy__=drift),
        "cannot be checked": made_up_fit("y ~ x", chains=1, iter=2),
    }
    for pattern, each in troubled.items():
        assert re.search(pattern, repr(each)), pattern


def test_a_chain_that_never_moved_is_not_taken_for_a_constant():
    fit = with_sigma(made_up_fit("y ~ 0"), np.ones(1000))
    assert "2 of 2 chains never moved" in with_statistics(fit, lp__=np.ones((2, 500))).diagnostics.problems[0]


def test_a_short_prior_summary_has_only_the_rows_that_state_a_prior():
    fit = made_up_fit("y ~ x + z + (1 | g)", prior=bp.set_prior("normal(0, 1)", coef="x"))
    short = bp.prior_summary(fit, all=False)
    assert [*zip(short["class"], short["coef"], strict=True)] == [
        ("b", "x"),
        ("Intercept", ""),
        ("sd", ""),
        ("sigma", ""),
    ]
