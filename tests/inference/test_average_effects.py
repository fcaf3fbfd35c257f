"""Average effects against R's marginaleffects, and against arithmetic on `posterior_epred`."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import brmspy as bp
from brmspy.model import quantities
from brmspy.prediction import tables
from tests.posterior.handmade import made_up_fit, study

R = json.loads(Path(__file__).with_name("effects_reference.json").read_text())
DATA = pd.DataFrame(R["data"])
MODELS = {
    "logistic": ("yes ~ a * b + on + log(x) + poly(z, 2) + (1 + x || g)", "bernoulli"),
    "ordinal": ("rating ~ b + scale(z) + mo(dose) + (1 | g)", "cumulative"),
    "choices": ("choice ~ b + z", "categorical"),
    "inflated": (bp.bf("count ~ b + z + offset(log(size))", "zi ~ z"), "zero_inflated_poisson"),
    "trials": ("k | trials(size) ~ a + z", "binomial"),
}


@cache
def fit_of(name):
    """By likelihood, or with R's draws."""
    if name == "linear":
        return bp.lmer("y ~ a * b + log(x) + z + (z | g) + (1 | h)", DATA)
    if name == "counted":
        return bp.glmer("k | trials(size) ~ a + b * x + z + (1 | g)", DATA, "binomial")
    formula, family = MODELS[name]
    fit = made_up_fit(formula, DATA, family=family, chains=1, iter=8)
    views = {each.name: each.values for each in quantities(fit.posterior.model, fit.posterior.draws)}
    for parameter, draws in R["draws"][name].items():
        views[parameter][:] = draws
    return fit


P, C, S = "avg_predictions", "avg_comparisons", "avg_slopes"
CALLS = {
    "overall": ("logistic", P, None, {}),
    "by": ("logistic", P, None, {"by": ["a", "b"]}),
    "by_group": ("logistic", P, None, {"by": "g", "scale": "link"}),
    "counterfactual": ("logistic", P, "a", {"average": "typical"}),
    "five_numbers": ("logistic", P, "x", {}),
    "weighted": ("logistic", P, None, {"by": "h", "newdata": DATA, "wts": "w"}),
    "grid": ("logistic", P, None, {"by": ["x", "b"], "grid": {"x": [1, 2], "b": ["p", "q"]}}),
    "defaults": ("logistic", C, None, {}),
    "ratio": ("logistic", C, "a", {"by": "b", "comparison": "ratio"}),
    "weighted_ratio": ("logistic", C, "x", {"wts": DATA.w, "comparison": "ratio"}),
    "odds": ("logistic", C, "b", {"comparison": "oddsratio"}),
    "lnratio": ("logistic", C, "b", {"comparison": "lnratio"}),
    "lift": ("logistic", C, "b", {"comparison": "lift"}),
    "pairwise": ("logistic", C, {"a": "pairwise"}, {}),
    "sequential": ("logistic", C, {"a": "revsequential"}, {}),
    "numbers": ("logistic", C, {"x": "iqr", "z": "sd"}, {}),
    "more_numbers": ("logistic", C, {"x": [1, 3], "z": 0.5}, {}),
    "some_effects": ("logistic", C, {"x": "minmax", "z": "2sd"}, {"re_formula": "~ (1 | g)"}),
    "at_means": ("logistic", C, "b", {"newdata": "mean"}),
    "balanced": ("logistic", C, "b", {"newdata": "balanced"}),
    "slopes": ("logistic", S, ["b", "on", "x", "z"], {}),
    "slopes_by": ("logistic", S, "z", {"by": "a"}),
    "eyex": ("logistic", S, "x", {"slope": "eyex"}),
    "eydx": ("logistic", S, "z", {"slope": "eydx"}),
    "dyex": ("logistic", S, "z", {"slope": "dyex"}),
    "ratings": ("ordinal", P, None, {"by": "b"}),
    "rating_slopes": ("ordinal", S, "z", {}),
    "monotonic": ("ordinal", C, {"dose": [0, 2]}, {}),
    "choices": ("choices", C, None, {}),
    "inflated": ("inflated", S, None, {}),
    "dpar": ("inflated", S, "z", {"dpar": "zi"}),
    "trials": ("trials", C, "a", {}),
    "lmer_by": ("linear", P, None, {"by": "a"}),
    "lmer_comparisons": ("linear", C, None, {}),
    "lmer_ratio": ("linear", C, "a", {"comparison": "ratio", "re_formula": "NA"}),
    "lmer_slopes": ("linear", S, ["x", "z"], {"by": "b"}),
    "glmer_by": ("counted", P, None, {"by": "b"}),
    "glmer_comparisons": ("counted", C, ["a", "x"], {}),
    "glmer_odds": ("counted", C, "a", {"comparison": "lnor", "transform": np.exp}),
    "glmer_slopes": ("counted", S, "x", {"by": "b", "re_formula": "NA"}),
}
COLUMNS = {"estimate": "Estimate", "std.error": "Est.Error", "conf.low": "Q2.5", "conf.high": "Q97.5"}


@pytest.mark.parametrize("name", R["effects"])
def test_average_effects_equal_marginaleffects(name):
    (model, method, variables, options), expected = CALLS[name], R["effects"][name]
    fit, options = fit_of(model), dict(options)
    if "grid" in options:
        options["newdata"] = fit.datagrid(**options.pop("grid"))
    found = getattr(bp, method)(fit, variables, **options)
    # R calls the categories `group`, and orders and words its rows in its own way.
    theirs = pd.DataFrame(expected["labels"] or {}, index=range(len(found))).drop(
        columns="contrast", errors="ignore"
    )
    ours = found.grid.rename(columns=dict.fromkeys(["rating", "choice"], "group"))[[*theirs]]
    ours = ours.map(lambda value: f"{value:g}" if isinstance(value, float) else str(value)).astype(str)
    mine, other = (each.sort_values([*theirs], kind="stable").index for each in (ours, theirs))
    assert ours.loc[mine].to_numpy().tolist() == theirs.loc[other].to_numpy().tolist()
    if "draws" in expected:
        assert_allclose(found.draws[:, mine], np.array(expected["draws"])[:, other], rtol=1e-6, atol=1e-8)
    for column, values in (expected["numbers"] or {}).items():
        assert_allclose(found.table[COLUMNS[column]][mine], np.array(values)[other], rtol=2e-4, atol=1e-5)
    assert (found.draws is None) == bool(expected["numbers"])


@pytest.mark.parametrize("seed", range(4))
def test_any_average_is_a_weighted_mean_of_expected_values(seed, monkeypatch):
    monkeypatch.setattr(tables, "FEWEST_VALUES", [0, 2**22][seed % 2])
    rng = np.random.default_rng(seed)
    data = study(seed).sample(200, replace=True, random_state=seed).assign(w=rng.uniform(size=200))
    data["count"] = rng.poisson(2, 200)
    fit = made_up_fit("count ~ f * x + s(z) + mo(dose) + (x | g)", data, family="poisson", iter=20, seed=seed)

    def by_h(**changes):
        values = fit.posterior_epred(data.assign(**changes))
        return np.column_stack([np.average(values, 1, data.w * (data.h == h)) for h in "ijklm"])

    options = {"by": "h", "wts": "w", "newdata": data}
    assert_allclose(fit.avg_predictions(**options).draws, by_h())
    assert_allclose(fit.avg_comparisons("x", **options).draws, by_h(x=data.x + 1) - by_h())
    ratios = fit.avg_comparisons({"dose": "minmax"}, comparison="ratio", **options)
    assert_allclose(ratios.draws, by_h(dose=3) / by_h(dose=0))
    slopes = (by_h(z=data.z + 1e-5) - by_h(z=data.z - 1e-5)) / 2e-5
    assert_allclose(fit.avg_slopes("z", **options).draws, slopes, rtol=1e-4, atol=1e-5)


def test_a_population_average_integrates_over_the_groups_slopes_too():
    data = study().assign(count=np.arange(60) % 4)
    fit = made_up_fit("count ~ x + (x | g) + (1 | h)", data, family="poisson", iter=20)
    p = {name: column.to_numpy()[:, None] for name, column in fit.as_draws_df().items()}
    own = np.hstack([p[f"r_h[{level},Intercept]"] for level in data.h])

    def log_mean(x):
        a, b = p["sd_g__Intercept"], p["sd_g__x"] * x
        return p["b_Intercept"] + p["b_x"] * x + (a**2 + b**2) / 2 + p["cor_g__Intercept__x"] * a * b

    x, spread = data.x.to_numpy(), p["sd_h__Intercept"] ** 2 / 2
    for options, added in [({}, spread), ({"re_formula": "~ (1 | h)"}, own)]:
        low, high = (np.exp(log_mean(each) + added).mean(axis=1) for each in (x, x + 1))
        assert_allclose(fit.avg_predictions(average="population", **options).draws[:, 0], low, rtol=1e-3)
        found = fit.avg_comparisons("x", average="population", newdata=data.drop(columns="g"), **options)
        assert_allclose(found.draws[:, 0], high - low, rtol=5e-3)


def test_a_new_level_has_the_same_effects_on_both_sides():
    fit = made_up_fit("y ~ x + (1 | g)")
    new = {"newdata": study().assign(g="unseen"), "allow_new_levels": True}
    assert_allclose(fit.avg_comparisons("x", **new).draws[:, 0], fit.as_draws_df()["b_x"])
    assert "the effects of 1 new level of g are drawn" in str(fit.avg_predictions(**new))
    added = fit.avg_predictions(**new).draws - fit.avg_predictions(average="typical").draws
    assert (added[:, 0] / fit.as_draws_df()["sd_g__Intercept"]).std() == pytest.approx(1, abs=0.12)


def test_a_slope_under_a_logarithm_is_right_beside_zero():
    data = study().assign(frequency=np.geomspace(1e-9, 1e3, 60))
    fit = made_up_fit("y ~ log(frequency)", data, iter=20)
    expected = fit.as_draws_df()["b_logfrequency"] * (1 / data.frequency).mean()
    assert_allclose(fit.avg_slopes().draws[:, 0], expected, rtol=1e-6)


def test_a_slope_across_a_jump_or_along_a_grouping_factor_is_refused():
    with pytest.raises(bp.BrmspyError, match="jumps"):
        bp.lmer("y ~ I(dose >= 2)", DATA).avg_slopes()
    level = bp.lmer("y ~ I(x^2)", DATA.assign(x=DATA.x - DATA.x.mean())).avg_slopes()
    assert level["Estimate"][0] == pytest.approx(0, abs=1e-9)
    hinged = bp.lmer("y ~ I((dose > 1.5) * (dose - 1.5)) + (1 | dose)", DATA)
    with pytest.raises(bp.BrmspyError, match="grouping factor"):
        hinged.avg_slopes(allow_new_levels=True)
    expected = hinged.fixef().iloc[1, :2] * (DATA.dose > 1.5).mean()
    assert_allclose(hinged.avg_slopes(average="typical").table.iloc[0, 2:4].astype(float), expected, 1e-5)


def test_scales_of_a_transformed_response_and_of_ratings_and_trials():
    fit = made_up_fit("log(rt) ~ x", study().assign(rt=lambda frame: np.exp(frame.y)), iter=20)
    logs, sigma = fit.posterior_epred(), fit.as_draws_df()[["sigma"]].to_numpy()
    assert_allclose(fit.avg_predictions().draws[:, 0], logs.mean(axis=1))
    assert_allclose(
        fit.avg_predictions(scale="mean").draws[:, 0], np.exp(logs + sigma**2 / 2).mean(axis=1), 1e-5
    )
    with pytest.warns(bp.BrmspyWarning) as caught:
        fit.avg_comparisons(comparison="ratio")
    assert "depends on the units of rt" in str(caught[0].message)
    ratings, trials = fit_of("ordinal"), fit_of("trials")
    assert_allclose(
        ratings.avg_predictions(scale="mean").draws[:, 0], ratings.avg_predictions().draws @ [1, 2, 3, 4]
    )
    shares = trials.avg_predictions("a", per_trial=True).draws
    assert_allclose(shares[:, 0], special.expit(trials.posterior_linpred(DATA.assign(a="hi"))).mean(axis=1))
    odds = trials.avg_comparisons("a", comparison="lnor").draws
    assert_allclose(odds, special.logit(shares[:, 1:]) - special.logit(shares[:, :1]))


def test_columns_outside_the_model_follow_the_rows_that_were_kept():
    data = DATA.assign(z=DATA.z.mask(DATA.index % 7 == 0)).set_axis(np.arange(120) // 2)
    fit = bp.lmer("y ~ z + (1 | g)", data)
    kept = data.dropna().assign(mean=fit.fitted()["Estimate"].to_numpy())
    expected = kept.groupby("h")[["mean", "w"]].apply(lambda rows: np.average(rows["mean"], weights=rows.w))
    for wts in ("w", data.w, kept.w.to_numpy()):
        assert_allclose(fit.avg_predictions(by="h", wts=wts)["Estimate"], expected)


def test_effects_that_the_model_makes_equal_differ_by_exactly_zero():
    assert not made_up_fit("y ~ x + f", iter=20).avg_slopes("x", by="f").pairs().draws.any()


def test_an_average_over_an_empty_cell_is_marked():
    data = study().query("not (f == 'a' and h == 'i')")
    with pytest.warns(bp.BrmspyWarning):
        fit = made_up_fit("y ~ f * h", data, prior=bp.set_prior("normal(0, 1)"), iter=100)
    assert "Prior.Only" not in fit.avg_predictions(by="f").table
    assert fit.avg_predictions("f").table["Prior.Only"].tolist() == ["yes", "", ""]


@pytest.mark.parametrize(
    ("model", "method", "variables", "options", "message"),
    [
        ("logistic", C, "logx", {}, "not among the model's predictors"),
        ("logistic", C, {"x": -5}, {}, "predictions at x - 5"),
        ("logistic", C, {"x": "sequential"}, {}, "comparison of x"),
        ("logistic", C, {"a": ["hi", "lo", "mid"]}, {}, "two values"),
        ("logistic", C, {"a": ["hi", "low"]}, {}, "no level 'low'"),
        ("logistic", C, [], {}, "empty"),
        ("logistic", S, {"x": 1}, {}, "takes names"),
        ("logistic", P, None, {"by": "nothing"}, "no column 'nothing'"),
        ("logistic", P, None, {"by": "a", "newdata": DATA.assign(a=None)}, "missing"),
        ("logistic", P, None, {"wts": -DATA.w}, "negative"),
        ("logistic", P, None, {"wts": DATA.w[::-1], "newdata": DATA}, "in its order"),
        ("logistic", P, None, {"wts": True}, "weights"),
        ("logistic", P, None, {"type": "link"}, "scale="),
        ("logistic", P, None, {"df": "satterthwaite"}, "lmer"),
        ("logistic", P, None, {"newdata": DATA.assign(g="new")}, "allow_new_levels"),
        ("inflated", C, "b", {"comparison": "oddsratio"}, "probabilities"),
        ("linear", P, None, {"ndraws": 2}, "brm"),
        ("counted", P, None, {"df": "satterthwaite"}, "lmer"),
    ],
)
def test_a_faulty_request_is_refused_with_its_cause(model, method, variables, options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        getattr(fit_of(model), method)(variables, **options)
