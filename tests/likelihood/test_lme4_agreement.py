import numpy as np
import pytest

import brmspy as bp
from brmspy.design import coefficient_name
from brmspy.likelihood.problems import effects_of
from tests.likelihood.dense_truth import generalised_least_squares, marginal_covariance
from tests.shared import LME4_CASES, read_data

KB07_FIXED = "RTtrunc ~ 1 + S + P + C + SP + SC + PC + SPC + "
KB07_ALL = "1 + S + P + C + SP + SC + PC + SPC"
KB07_LADDER = {
    "m0": (f"({KB07_ALL} | subj + item)", 81, 28586),
    "m1": (f"({KB07_ALL} || subj + item)", 25, 28671),
    "m2": ("(1 + S + P + C + SP + PC || subj) + (1 + P + C + SC + PC + SPC || item)", 21, 28671),
    "m3": ("(1 + C + SP + PC || subj) + (1 + P + C + PC || item)", 17, 28673),
    "m4": ("(1 | subj) + (1 + P || item)", 12, 28682),
    "m5": ("(1 | subj + item)", 11, 28826),
    "m6": ("(1 | subj) + (1 + P | item)", 13, 28665.7),
}


def fit_case(case):
    data = read_data(case["data"], case.get("factors", ()))
    if case["family"] == "gaussian":
        return bp.lmer(case["formula"], data, REML=case["REML"])
    return bp.glmer(case["formula"], data, family=case["family"])


@pytest.mark.parametrize("name", [name for name in LME4_CASES.names if name != "kb07_maximal_ml"])
def test_fit_matches_lme4(name):
    case, fit = LME4_CASES[name], fit_case(LME4_CASES[name])
    tolerance = 0.01 if case["family"] == "gaussian" else 0.05
    assert fit.converged
    assert fit.npar == case["df"]
    assert fit.loglik == pytest.approx(case["loglik"], abs=tolerance)
    assert (fit.aic, fit.bic) == pytest.approx((case["aic"], case["bic"]), abs=2 * tolerance)
    # lme4 stops just short of this boundary; the published analysis finds rank 3 of 4.
    assert fit.is_singular == (case["singular"] or name == "kwdyz_ml")
    table, errors = fit.fixef(), np.array(list(case["se"].values()))
    assert list(table.index) == [coefficient_name(coef) for coef in case["estimate"]]
    np.testing.assert_array_less(abs(table["Estimate"] - list(case["estimate"].values())), 0.02 * errors)
    np.testing.assert_allclose(table["Est.Error"], errors, rtol=0.02)
    components = fit.VarCorr()
    for row in case["varcorr"]:
        group = {"Residual": "residual__", "cask:batch": "batch:cask"}.get(
            row["grp"], row["grp"].removesuffix(".1")
        )
        sds = components[group]["sd"]["Estimate"]
        sd = sds[coefficient_name(row["var1"])] if "var1" in row else sds.item()
        if "var2" not in row:
            assert sd == pytest.approx(row["sdcor"], rel=0.02, abs=0.01 * fit.sigma)
        elif min(sd, sds[coefficient_name(row["var2"])]) > 0.01 * fit.sigma:
            correlation = components[group]["cor"][coefficient_name(row["var1"])].loc[
                coefficient_name(row["var2"]), "Estimate"
            ]
            assert correlation == pytest.approx(row["sdcor"], abs=0.02)


def test_maximal_kb07_passes_lme4_as_a_dense_computation_confirms():
    case = LME4_CASES["kb07_maximal_ml"]
    fit = fit_case(case)
    noise = np.full(fit.nobs, fit.sigma**2)
    covariance = marginal_covariance(effects_of(fit.model), fit.estimates.group_covariances, noise)
    fixed, y = fit.model.predictors[0].design.matrix, fit.data["RTtrunc"].to_numpy(float)
    loglik, coefficients, errors = generalised_least_squares(fixed, y, covariance, reml=False)
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    assert fit.loglik > case["loglik"]
    assert (round(fit.deviance), fit.npar, fit.is_singular, fit.converged) == (28586, 81, True, True)
    np.testing.assert_allclose(
        fit.fixef().iloc[:, :2], np.column_stack([coefficients, errors.diagonal() ** 0.5])
    )


@pytest.mark.parametrize(("formant", "printed"), [("f1", [630.6, 43.1, 16.9]), ("f2", [1191.9, 100.8, 40.1])])
def test_published_vowel_formants(formant, printed):
    fit = bp.lmer(f"{formant} ~ 1 + (1 | speaker)", read_data("pb52_male_wedge.csv"), REML=False)
    ours = [fit.fixef().iloc[0, 0], fit.VarCorr()["speaker"]["sd"].iloc[0, 0], fit.sigma]
    assert ours == pytest.approx(printed, abs=0.05)


def test_published_dative_alternation():
    fit = fit_case(LME4_CASES["dative"])
    printed = [2.32, 1.31, -1.17, 2.14, -0.92, 1.33, -1.76, -1.54, 2.20, 0.80, -1.09]
    assert list(fit.fixef()["Estimate"]) == pytest.approx(printed, abs=0.01)
    assert fit.VarCorr()["Verb"]["sd"].iloc[0, 0] == pytest.approx(2.33, abs=0.01)
    three_way = fit.update(
        '. ~ . - I(AccessOfRec != "given") - I(AccessOfTheme != "given") + AccessOfRec + AccessOfTheme'
    )
    assert list(bp.anova(fit, three_way).table.iloc[1][["Chisq", "Df"]]) == pytest.approx([3.93, 2], abs=0.01)


@pytest.fixture(scope="module")
def ladder():
    data = read_data("kb07.csv")
    return {name: bp.lmer(KB07_FIXED + terms, data, REML=False) for name, (terms, *_) in KB07_LADDER.items()}


def test_published_kb07_deviances(ladder):
    for name, (_, count, deviance) in KB07_LADDER.items():
        assert (ladder[name].npar, ladder[name].deviance) == (count, pytest.approx(deviance, abs=0.5))
    assert (ladder["m6"].aic, ladder["m6"].bic) == pytest.approx((28691.7, 28763.1), abs=0.05)


@pytest.mark.parametrize(
    ("pair", "statistic", "freedom", "p_value"),
    [
        ("m1 m0", 84.60, 56, 0.008),
        ("m2 m1", 0, 4, 1),
        ("m3 m2", 2.01, 4, 0.73),
        ("m4 m3", 9.14, 5, 0.10),
        ("m5 m4", 144.37, 1, 0),
        ("m4 m6", 16.34, 1, 0),
        ("m6 m0", 79.42, 68, 0.16),
    ],
)
def test_published_kb07_tests(ladder, pair, statistic, freedom, p_value):
    row = bp.anova(*(ladder[name] for name in pair.split())).table.iloc[1]
    assert list(row[["Chisq", "Df", "Pr(>Chisq)"]]) == pytest.approx([statistic, freedom, p_value], abs=0.006)


def test_published_kb07_principal_components(ladder):
    result = bp.rePCA(ladder["m0"])
    printed = {"subj": [0.4881, 0.1989, 0.1747, 0.1390], "item": [0.6449, 0.2772, 0.1307, 0.1048, 0.0528]}
    for group, sds in printed.items():
        assert list(result[group]["SD"].iloc[: len(sds)]) == pytest.approx(sds, abs=2e-4)
        assert not result[group]["SD"].iloc[len(sds) :].any()
        assert result[group]["Cumulative"].iloc[len(sds) - 1] == pytest.approx(1)


def test_satterthwaite_is_classical_for_nested_pastes():
    data = read_data("lme4/Pastes")
    assert bp.lmer("strength ~ 1 + (1 | batch/cask)", data).summary().fixed["df"].item() == pytest.approx(
        9, rel=1e-4
    )
    casks = data.groupby(["batch", "cask"])["strength"].mean().unstack()
    ratio = 3 * casks.mean(axis=1).var() / casks.var(axis=1).mean()
    row = bp.anova(bp.lmer("strength ~ batch + (1 | batch:cask)", data)).table.loc["batch"]
    assert list(row.iloc[:3]) == pytest.approx([9, 20, ratio], rel=1e-4)


def test_satterthwaite_is_classical_for_machines():
    data = read_data("nlme/Machines")
    cells = data.groupby(["Worker", "Machine"])["score"].mean().unstack()
    interaction = (cells - cells.mean()).sub((cells - cells.mean()).mean(axis=1), axis=0)
    ratio = 6 * cells.mean().var() / ((interaction**2).sum().sum() / 10)
    row = bp.anova(bp.lmer("score ~ Machine + (1 | Worker/Machine)", data)).table.loc["Machine"]
    assert list(row.iloc[:3]) == pytest.approx([2, 10, ratio], rel=1e-4)
    paired = bp.lmer("score ~ Machine + (Machine - 1 | Worker)", data).summary().fixed
    assert list(paired["df"]) == pytest.approx([5, 5, 5], rel=1e-4)
