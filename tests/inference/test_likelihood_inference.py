"""What is asked of lmer's and glmer's fits: against R's emmeans and lmerTest, and their own tables."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import brmspy as bp
from brmspy.inference import conditional_tables, wald_tests
from tests.inference.test_average_effects import DATA, fit_of
from tests.shared import read_data

R = json.loads(Path(__file__).with_name("wald_reference.json").read_text())
LINEAR, COUNTED = fit_of("linear"), fit_of("counted")
means = LINEAR.emmeans
CALLS = {
    "one": lambda: means("a"),
    "by": lambda: means("a", by="b", weights="proportional"),
    "at": lambda: means("z", at={"z": [-1, 2]}),
    "slopes": lambda: LINEAR.emtrends("b", var="z"),
    "pairs": lambda: means("a").pairs(),
    "pairs_by": lambda: means("a", by="b").pairs(),
    "crossed": lambda: means("~ a * b").pairs(),
    "eff": lambda: means("a").contrast("eff"),
    "poly": lambda: means("a").contrast("poly"),
    "interaction": lambda: means("~ a * b").contrast("pairwise", interaction=True),
    "holm": lambda: means("a").pairs(adjust="holm"),
    "sidak": lambda: means("a").pairs(adjust="sidak"),
    "bonferroni": lambda: means("a").pairs(adjust="bonferroni"),
    "consec": lambda: means("~ a * b").contrast("consec"),
    "control": lambda: means("a").contrast("trt.vs.ctrl"),
    "logits": lambda: COUNTED.emmeans("a"),
    "backtransformed": lambda: COUNTED.emmeans("a", scale="backtransformed"),
    "probabilities": lambda: COUNTED.emmeans("a", scale="response"),
    "logit_pairs": lambda: COUNTED.emmeans("a").pairs(),
    "odds_ratios": lambda: COUNTED.emmeans("a", scale="backtransformed").pairs(ratio="odds"),
    "risk_ratios": lambda: COUNTED.emmeans("a", scale="response").pairs(ratio=True),
}


@pytest.mark.parametrize("name", R["means"])
def test_marginal_means_equal_emmeans(name):
    result, expected = CALLS[name](), R["means"][name]
    table = result.table
    # Both sides simulate the multivariate t.
    slack = 5e-3 if name in ("consec", "control") else 1e-4
    assert result.draws is None
    assert_allclose(table[["Estimate", "Est.Error"]].T, [expected["estimate"], expected["error"]], 2e-4, 1e-6)
    assert_allclose(table[["Q2.5", "Q97.5"]].T, [expected["lower"], expected["upper"]], atol=slack)
    if "df" in table:
        assert_allclose(table["df"], expected["df"], rtol=1e-3)
    else:
        assert expected["df"] == [None] * len(table)
    if result.null is not None:
        assert_allclose(table.iloc[:, -1], expected["p"], rtol=2e-3, atol=slack if slack > 1e-4 else 0)


@pytest.mark.parametrize(("count", "freedom"), [(3, 2.0), (4, 17.3), (12, 5.0), (60, 400.0)])
def test_tukeys_tail_is_that_of_the_studentised_range(count, freedom):
    t = np.array([0.5, 2.5, 5.0])
    tail = wald_tests._studentised(wald_tests._range_tail(count * (count - 1) // 2), np.full(3, freedom))
    assert_allclose(tail(t), stats.studentized_range.sf(t * 2**0.5, count, freedom), rtol=1e-3)


def test_a_hypothesis_is_lmertests_contrast():
    table = LINEAR.hypothesis(["alo - amid = 0.1", "alo - amid > 0.1", "alo - amid < 0.1"]).table
    expected = {name: value[0] for name, value in R["contest"].items()}
    found = table.loc[0, ["Est.Error", "df", "t value", "p"]].astype(float)
    assert_allclose(found, [expected[name] for name in ("Std. Error", "df", "t value", "Pr(>|t|)")], 1e-3)
    assert_allclose(
        table.loc[0, ["CI.Lower", "CI.Upper"]].astype(float) + 0.1,
        [expected["lower"], expected["upper"]],
        atol=1e-4,
    )
    assert_allclose(table["p"][1:], stats.t.sf(table["t value"][1:] * [1, -1], expected["df"]), 1e-3)


def test_a_ratio_of_coefficients_gets_the_delta_methods_error():
    b, names = COUNTED.fixef()["Estimate"], ["x", "z"]
    slopes = np.array([1 / b["z"], -b["x"] / b["z"] ** 2])
    error = np.sqrt(slopes @ COUNTED.vcov().loc[names, names] @ slopes)
    assert COUNTED.hypothesis("x / z = 0")["Est.Error"][0] == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("fit", [LINEAR, COUNTED])
def test_variances_and_levels_have_the_errors_of_the_fits_own_tables(fit):
    table = fit.hypothesis("sd_g__Intercept > 0").table
    assert_allclose(table.iloc[0, 1:3].astype(float), fit.VarCorr()["g"]["sd"].iloc[0, :2], 1e-5)
    table = fit.hypothesis("Intercept > 0", scope="coef", group="g").table
    assert_allclose(table[["Estimate", "Est.Error"]], fit.coef()["g"]["Intercept"].iloc[:, :2], 1e-5)
    rows = DATA.drop_duplicates("g").sort_values("g")
    table = fit.avg_predictions(by="g", newdata=rows, scale="link").table
    assert_allclose(table.iloc[:, 1:], fit.fitted(rows, scale="linear"), 1e-5)


def test_a_balanced_icc_has_its_closed_form_and_fishers_error():
    data = read_data("lme4/sleepstudy")
    groups, size = data.groupby("Subject")["Reaction"], 10
    between, within = size * groups.mean().var(), groups.var().mean()
    share = (between - within) / (between + (size - 1) * within)
    error = (1 - share) * (1 + (size - 1) * share) / size * np.sqrt(2 / 17 + 2 / 162)
    found = bp.icc(bp.lmer("Reaction ~ (1 | Subject)", data)).loc["Subject"]
    limits = special.expit(
        special.logit(share) + stats.norm.ppf([0.025, 0.975]) * error / share / (1 - share)
    )
    assert_allclose(found, [share, error, *limits], 1e-4)


def test_a_population_average_counts_the_variances_error_and_its_covariance_with_the_intercept():
    fit = bp.glmer("count ~ (1 | g)", DATA, "poisson")
    y, index = DATA["count"].to_numpy(), pd.factorize(DATA.g)[0]
    totals, sizes = np.bincount(index, y), np.bincount(index)

    def laplace(b, sd):
        u = np.zeros(8)
        for _ in range(40):
            u += (totals - sizes * np.exp(b + u) - u / sd**2) / (sizes * np.exp(b + u) + sd**-2)
        rates = sizes * np.exp(b + u)
        return np.sum(totals * (b + u) - rates - (u / sd) ** 2 / 2 - np.log1p(rates * sd**2) / 2)

    point, steps = np.array([fit.fixef().iloc[0, 0], fit.VarCorr()["g"]["sd"].iloc[0, 0]]), 1e-4 * np.eye(2)
    hessian = [
        [
            sum(j * k * laplace(*point + j * one + k * other) for j in (1, -1) for k in (1, -1))
            for one in steps
        ]
        for other in steps
    ]
    mean = np.exp(point[0] + point[1] ** 2 / 2)
    slopes = mean * np.array([1, point[1]])
    error = np.sqrt(slopes @ np.linalg.solve(-np.array(hessian) / 4e-8, slopes))
    assert_allclose(fit.avg_predictions(average="population").table.iloc[0, :2], [mean, error], 1e-4)


def test_a_singular_fit_has_means_but_no_error_for_its_zero_variance():
    fit = bp.lmer("Yield ~ (1 | Batch)", read_data("lme4/Dyestuff2"))
    assert fit.icc().loc["Batch"].tolist() == pytest.approx([0, np.nan, np.nan, np.nan], nan_ok=True)
    assert fit.hypothesis("sd_Batch__Intercept > 0").table[["Est.Error", "p"]].isna().all(axis=None)
    assert_allclose(
        fit.emmeans(average="population", scale="response")["Est.Error"], fit.fixef()["Est.Error"]
    )


def test_what_rests_on_an_unidentified_variance_has_no_error():
    with pytest.warns(bp.BrmspyWarning, match="does not identify"):
        fit = bp.lmer("y ~ a + z + (1 | a)", DATA)
    assert fit.emmeans("a").pairs().table[["Est.Error", "Q2.5", "Pr(>|t|)"]].isna().all(axis=None)
    assert fit.avg_slopes("z")["Est.Error"][0] == pytest.approx(fit.fixef()["Est.Error"]["z"])
    assert fit.icc()["Est.Error"].isna().all()


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e4, 1), (0, 1e-6), (50, 1e6)])
def test_a_slopes_error_is_its_coefficients_in_any_units(origin, unit):
    fit = bp.lmer("y ~ a + z + (z | g)", DATA.assign(y=DATA.y + origin, z=(DATA.z + origin / 100) * unit))
    expected = fit.summary().fixed.loc["z", ["Estimate", "Est.Error", "df"]]
    for found in fit.emtrends(var="z"), fit.avg_slopes("z", average="typical", df="satterthwaite"):
        assert_allclose(found.table.loc[0, expected.index].astype(float), expected, 1e-3)


@pytest.mark.parametrize(
    ("method", "call"), [("posterior_epred", "fitted"), ("posterior_predict", "predict")]
)
def test_conditional_effects_are_the_fits_predictions(method, call):
    for fit, name in (LINEAR, "z"), (COUNTED, "a"):
        table = conditional_tables(fit.estimated, name, None, None, "NA", 0.95, True, method)[name].table
        assert_allclose(table.iloc[:, -4:], getattr(fit, call)(table, re_formula="NA"))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: LINEAR,
        lambda: COUNTED,
        lambda: bp.lmer("y ~ z + (z + x | h)", DATA, REML=False, weights="w"),
        lambda: bp.glmer("count ~ z", DATA, "poisson"),
    ],
)
def test_a_saved_fit_has_the_same_digits(fit, tmp_path):
    fit = fit()
    for loaded in bp.load(fit.save(tmp_path / "fit")), pickle.loads(pickle.dumps(fit)):
        assert str(loaded) == str(fit) and loaded.is_singular == fit.is_singular
        assert loaded.summary().fixed.equals(fit.summary().fixed)
        assert loaded.predict(DATA[::-1]).equals(fit.predict(DATA[::-1]))
        assert loaded.avg_slopes("z").table.equals(fit.avg_slopes("z").table)
        assert loaded.update(". ~ . - z").nobs == fit.nobs


def test_pruning_a_likelihood_fit_keeps_its_weights_and_tests_as_anova_does(tmp_path):
    data = DATA.assign(centred=DATA.x - DATA.x.mean(), z=DATA.z - DATA.z.mean())
    fit = bp.lmer("y ~ a + log(x) + z + (z || g) + (centred || h)", data, weights="w")
    pruned = bp.prune(fit, rule="parsimonious")
    expected = bp.lmer("y ~ a + log(x) + z + (z || g) + (1 | h)", data, weights="w")
    assert_allclose(pruned.fit.fixef(), expected.fixef(), 1e-6)
    assert_allclose(pruned.fixed["Q2.5_final"], expected.fixef()["Q2.5"], 1e-6)
    without = expected.update(". ~ a + log(x) + z + (1 | g) + (1 | h)")
    kept = pruned.steps.set_index("term").loc["z | g"]
    assert kept["chisq"] == pytest.approx(without.deviance - expected.deviance, abs=1e-4)
    assert pruned.maximal is fit and "MCMC" not in pruned.method.description
    assert str(bp.load(pruned.save(tmp_path / "pruned"))) == str(pruned)
    assert bp.prune(fit, keep="centred | h").fit is fit


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: means("a").summary(interval="hdi"), "draws"),
        (lambda: means("a").as_draws_df(), "no draws"),
        (lambda: means("a").contrast("eff", adjust="tukey"), "all pairs"),
        (lambda: fit_of("logistic").emmeans("a").pairs(adjust="holm"), "no adjustment"),
        (lambda: LINEAR.hypothesis("z > 0").samples, "no draws"),
        (lambda: LINEAR.icc(summary=False), "draws"),
        (lambda: bp.prune(LINEAR, criterion="kfold"), "likelihood-ratio"),
    ],
)
def test_what_needs_the_other_kind_of_fit_is_refused(call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_rare_outcomes_limits_are_probabilities_and_results_can_be_pickled(link):
    data = pd.DataFrame({"f": [*"ab"] * 20, "y": [1, 1, 0, 1] + [0] * 36})
    fit = bp.glmer("y ~ f", data, bp.bernoulli(link))
    direct, back = (fit.emmeans("f", scale=scale) for scale in ("response", "backtransformed"))
    assert_allclose(direct.table.iloc[:, 1:], back.table.iloc[:, 1:], rtol=1e-4)
    odds = fit.avg_comparisons(comparison="oddsratio", transform=np.sqrt)
    for result in direct, back, direct.pairs(ratio="odds"), odds:
        assert pickle.loads(pickle.dumps(result)).summary(0.9).equals(result.summary(0.9))


@pytest.mark.parametrize("left", ["log10(x + 1)", "-1000 / x", "scale(sqrt(x))", "asin(x / 1000)"])
def test_back_transformed_means_can_be_pickled(left):
    result = bp.lmer(f"{left} ~ a", DATA).emmeans("a", scale="response")
    assert pickle.loads(pickle.dumps(result)).table.equals(result.table)
