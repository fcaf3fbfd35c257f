import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from tests.versions import NEEDS_PANDAS_3

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::brmspy.BrmspyWarning")
STATISTICS = ["Estimate", "Est.Error", "Q2.5", "Q97.5"]


@pytest.fixture(scope="module")
def data():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(15), 10)
    x = rng.normal(size=150)
    mean = 0.5 * x + rng.normal(size=15)[group] + rng.normal(0, 0.7, 15)[group] * x
    columns = {"g": group, "x": x, "f": rng.choice(["a", "b", "c"], 150), "y": mean + rng.normal(0, 0.5, 150)}
    columns |= {"k": rng.binomial(6, special.expit(mean)), "n": 6, "w": rng.uniform(0.5, 2, 150)}
    return pd.DataFrame(columns, index=np.arange(150) * 2).assign(hit=lambda frame: frame["k"] > 3)


@pytest.fixture(scope="module")
def fit(data):
    return bp.lmer("y ~ x + f + (x | g)", data)


@pytest.fixture(scope="module")
def bayesian(data):
    return bp.brm("y ~ x + f + (x | g)", data, seed=1, progress=False, iter=5000, warmup=500)


def test_tables_have_the_labels_of_a_bayesian_fit_and_nearly_its_values(fit, bayesian):
    def tables(each):
        components, summary = bp.VarCorr(each), bp.summary(each)
        nested = [
            *components["g"].values(),
            components["residual__"]["sd"],
            bp.ranef(each)["g"],
            bp.coef(each)["g"],
        ]
        return [
            bp.fixef(each),
            *nested,
            *(t.iloc[:, :4] for t in (summary.fixed, summary.random["g"], summary.spec_pars)),
        ]

    for ours, theirs in zip(tables(fit), tables(bayesian), strict=True):
        assert (list(ours.index), list(ours.columns)) == (list(theirs.index), list(theirs.columns))
        assert ours.iloc[:, 0].tolist() == [
            pytest.approx(mean, abs=sd) for mean, sd in theirs.iloc[:, :2].to_numpy()
        ]
    np.testing.assert_allclose(
        fit.coef()["g"]["x"]["Est.Error"], bayesian.coef()["g"]["x"]["Est.Error"], rtol=0.15
    )


def test_bayesian_components_have_intervals_from_the_draws(fit, bayesian):
    draws = bayesian.as_draws_df()
    first, second = (draws[f"sd_g__{coef}"] ** 2 for coef in ("Intercept", "x"))
    half_gap = np.sqrt((first - second) ** 2 / 4 + first * second * draws["cor_g__Intercept__x"] ** 2)
    smaller = np.sqrt((first + second) / 2 - half_gap) / draws["sigma"]
    table = bp.rePCA(bayesian, prob=0.9)["g"]
    assert bayesian.rePCA(0.9)["g"].equals(table)
    assert list(table.loc["PC2", ["SD", "SD.Q5", "SD.Q95"]]) == pytest.approx(
        [smaller.mean(), *smaller.quantile([0.05, 0.95])]
    )
    assert bp.rePCA(fit)["g"]["SD"].between(table["SD.Q5"], table["SD.Q95"]).all()


def test_components_rebuild_the_covariance_matrix(fit):
    result = fit.rePCA()
    root = result.rotation["g"] * result["g"]["SD"] * fit.sigma
    np.testing.assert_allclose(root @ root.T, fit.VarCorr()["g"]["cov"].xs("Estimate", axis=1, level=1))


def test_without_group_terms_it_is_least_squares(data):
    fit, truth = bp.lmer("y ~ x", data), stats.linregress(data["x"], data["y"])
    row = fit.summary().fixed.loc["x", ["Estimate", "Est.Error", "df", "Pr(>|t|)"]]
    assert list(row) == pytest.approx([truth.slope, truth.stderr, 148, truth.pvalue])
    assert list(fit.confint(0.9, method="Wald").loc["x"]) == pytest.approx(
        stats.norm(truth.slope, truth.stderr).interval(0.9)
    )
    assert not fit.is_singular
    assert not fit.ranef()


def test_without_group_terms_glmer_is_the_log_odds(data):
    hits, misses = data["hit"].sum(), (~data["hit"]).sum()
    row = bp.glmer("hit ~ 1", data, family="binomial").fixef().iloc[0, :2]
    assert list(row) == pytest.approx([np.log(hits / misses), np.sqrt(1 / hits + 1 / misses)], rel=1e-5)


@pytest.mark.parametrize(("scale", "origin"), [(1e-8, 0), (1e8, 0), (1, 2000), (60, 1.7e9)])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_units_and_origin_of_a_predictor_change_nothing(data, family, scale, origin):
    def fitted(frame):
        if family == "gaussian":
            return bp.lmer("y ~ x + (x | g)", frame, REML=False)
        return bp.glmer("k | trials(n) ~ x + (x | g)", frame, family)

    plain, other = fitted(data), fitted(data.assign(x=data["x"] * scale + origin))
    assert (other.converged, other.is_singular) == (True, False)
    assert other.loglik == pytest.approx(plain.loglik, abs=1e-5)
    np.testing.assert_allclose(other.fixef().loc["x"] * scale, plain.fixef().loc["x"], rtol=1e-4)
    np.testing.assert_allclose(other.fitted(), plain.fitted(), atol=1e-4)


def test_predictions_are_the_coefficients_of_each_level(data, fit):
    own = fit.coef()["g"].xs("Estimate", axis=1, level=1).loc[data["g"].astype(str)].set_axis(data.index)
    means = (
        own["Intercept"]
        + own["x"] * data["x"]
        + own["fb"] * (data["f"] == "b")
        + own["fc"] * (data["f"] == "c")
    )
    for table in (fit.fitted(), fit.predict(), bp.predict(fit, data.drop(columns="y"))):
        assert list(table.columns) == STATISTICS
        pd.testing.assert_series_equal(table["Estimate"], means, check_names=False)
    np.testing.assert_allclose(fit.residuals()["Estimate"], data["y"] - means)
    np.testing.assert_allclose(fit.residuals(type="pearson")["Estimate"], (data["y"] - means) / fit.sigma)
    np.testing.assert_allclose(fit.predict()["Est.Error"] ** 2 - fit.fitted()["Est.Error"] ** 2, fit.sigma**2)


def test_group_terms_can_be_left_out_and_new_levels_add_their_variance(fit):
    row, intercept = pd.DataFrame({"x": [0.0], "f": ["a"]}), fit.fixef().loc["Intercept"]
    np.testing.assert_allclose(fit.fitted(row, re_formula="NA").iloc[0], intercept)
    with pytest.raises(bp.BrmspyError, match="99"):
        fit.fitted(row.assign(g=99))
    new = fit.fitted(row.assign(g=99), allow_new_levels=True).iloc[0]
    sd = fit.VarCorr()["g"]["sd"].iloc[0, 0]
    assert list(new.iloc[:2]) == pytest.approx([intercept.iloc[0], np.hypot(intercept.iloc[1], sd)])
    partial = fit.fitted(row.assign(x=1.0, g=3), re_formula="~ (1 | g)").iloc[0, 0]
    assert partial == pytest.approx(
        fit.coef()["g"].loc["3", ("Intercept", "Estimate")] + fit.fixef().iloc[1, 0]
    )


@pytest.mark.parametrize(
    ("formula", "family"), [("k | trials(n) ~ x + (1 | g)", "binomial"), ("k ~ x + (1 | g)", "poisson")]
)
def test_predicted_counts_agree_with_simulation(data, formula, family):
    fit, rng = bp.glmer(formula, data, family), np.random.default_rng(1)
    linear, table = fit.fitted(data.head(8), scale="linear"), fit.predict(data.head(8), probs=(0.1, 0.9))
    predictors = rng.normal(linear["Estimate"], linear["Est.Error"], (100_000, 8))
    counts = (
        rng.poisson(np.exp(predictors)) if family == "poisson" else rng.binomial(6, special.expit(predictors))
    )
    np.testing.assert_allclose(table["Est.Error"], counts.std(axis=0), rtol=0.02)
    for prob, limit in (0.1, table["Q10"].to_numpy()), (0.9, table["Q90"].to_numpy()):
        assert ((counts <= limit).mean(axis=0) > prob - 0.005).all()
        assert ((counts < limit).mean(axis=0) < prob + 0.005).all()


def test_weights_are_precisions_and_follow_the_rows_that_are_kept(data):
    gappy = data.assign(x=data["x"].mask(data.index == 4), z=data["w"].mask(data.index == 8))
    fit, kept = bp.lmer("y ~ x", gappy, REML=False, weights="w"), gappy.drop(index=4)
    np.testing.assert_allclose(
        fit.fixef()["Estimate"][::-1], np.polyfit(kept["x"], kept["y"], 1, w=kept["w"] ** 0.5)
    )
    assert fit.loglik == pytest.approx(
        stats.norm.logpdf(fit.residuals()["Estimate"], 0, fit.sigma / kept["w"] ** 0.5).sum()
    )
    assert fit.update(". ~ . + z").loglik == pytest.approx(
        bp.lmer("y ~ x + z", gappy, False, weights="w").loglik
    )


def test_an_offset_is_subtracted(data):
    with_offset = bp.lmer("y ~ x + offset(w) + (1 | g)", data)
    assert with_offset.loglik == pytest.approx(bp.lmer("I(y - w) ~ x + (1 | g)", data).loglik)
    np.testing.assert_allclose(with_offset.residuals()["Estimate"].sum(), 0, atol=1e-8)


def test_a_singular_fit_says_so_without_a_warning(data):
    fit = bp.lmer("y ~ 1 + (1 | g)", data.assign(y=data["y"] - data.groupby("g")["y"].transform("mean")))
    assert (fit.is_singular, fit.converged, fit.VarCorr()["g"]["sd"].iloc[0, 0]) == (True, True, 0)
    assert "singular" in repr(fit)


def test_a_likelihood_with_no_maximum_is_reported(data):
    with pytest.warns(bp.BrmspyWarning, match="did not converge"):
        fit = bp.lmer("y ~ 1 + (1 | g)", data.assign(y=data.groupby("g")["y"].transform("first")))
    assert not fit.converged
    assert "did not converge" in repr(fit)


def test_separation_names_its_column(data):
    with pytest.warns(bp.BrmspyWarning, match="'fc' can predict"):
        fit = bp.glmer(
            "hit ~ x + f + (1 | g)", data.assign(hit=data["hit"] | (data["f"] == "c")), "bernoulli"
        )
    assert not fit.converged


def test_variances_that_the_design_cannot_separate_have_no_errors(data):
    fit = bp.lmer("y ~ x + (1 | g) + (1 | same)", data.assign(same=data["g"] + 100))
    assert fit.loglik == pytest.approx(bp.lmer("y ~ x + (1 | g)", data).loglik)
    assert np.isnan(fit.VarCorr()["g"]["sd"]["Est.Error"]).all()
    assert "does not identify" in repr(fit)


def test_a_pickled_fit_keeps_its_results_and_no_unused_column(data):
    fit = bp.lmer("y ~ x + (1 | g)", data.assign(name="a private name"))
    assert b"a private name" not in pickle.dumps(fit)
    assert pickle.loads(pickle.dumps(fit))._repr_html_() == fit._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: bp.lmer("y ~ x + z", d.assign(z=10 * d["x"])), "'z' is determined by 'x'"),
        (lambda d: bp.lmer("y ~ (1 | row)", d.assign(row=d.index)), "'row' has a level for every row"),
        (lambda d: bp.lmer("n ~ x + (1 | g)", d), "fit the response exactly"),
        (lambda d: bp.lmer("y ~ x", d.head(2)), "2 rows"),
        (lambda d: bp.lmer("y ~ s(x)", d), r"s\(\).*brm"),
        (lambda d: bp.lmer("mvbind(y, w) ~ x", d), "several responses"),
        (lambda d: bp.lmer(bp.bf("y ~ x", "sigma ~ x"), d), "formula for sigma"),
        (lambda d: bp.lmer("y | se(w) ~ x", d), r"se\(\)"),
        (lambda d: bp.lmer('y ~ (1 | gr(g, dist = "student"))', d), "student"),
        (lambda d: bp.lmer("y ~ x", d, REML="no"), "True or False"),
        (lambda d: bp.lmer("y ~ x", d, reml=False), "REML"),
        (lambda d: bp.lmer("y ~ x", d, family="poisson"), "glmer"),
        (lambda d: bp.lmer("y ~ x", d, weights="x"), "positive"),
        pytest.param(
            lambda d: bp.lmer("y ~ x", d, weights=[10**400, *d["w"][1:]]), "too large", marks=NEEDS_PANDAS_3
        ),
        (lambda d: bp.lmer("y ~ x", d, weights=[[1, 2], *d["w"][1:]]), "lists"),
        (lambda d: bp.lmer("y ~ x", d, weights=d["w"] + 1j), "complex"),
        (lambda d: bp.lmer("y ~ x", d, weights=pd.date_range("2020", periods=len(d))), "positive"),
        (lambda d: bp.lmer("y ~ x", d, weights=d["w"][::-1]), "index"),
        (lambda d: bp.glmer("y ~ x", d), "lmer"),
        (lambda d: bp.glmer("k ~ x", d, "binomial"), "trials"),
        (lambda d: bp.glmer("k ~ x", d.assign(k=3 + 2 * d["hit"]), "binomial"), "trials"),
        (lambda d: bp.glmer("k ~ x", d, "negbinomial"), "negbinomial"),
        (lambda d: bp.glmer("k ~ x", d, "poisson", nAGQ=9), "Laplace"),
        (lambda d: bp.lmer("y ~ x + (1 | g)", d).fitted(re_formula="~ (x | g)"), "x"),
        (lambda d: bp.lmer("y ~ x", d).predict(type="link"), "scale="),
        (lambda d: bp.rePCA(d), "DataFrame"),
        (lambda d: bp.rePCA(bp.lmer("y ~ x + (1 | g)", d), prob=0.9), "no intervals"),
    ],
)
def test_bad_input_names_its_cause(data, call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call(data)


def test_new_rows_have_the_weights_of_their_column(data):
    fit = pickle.loads(pickle.dumps(bp.lmer("y ~ 1 + (1 | g)", data, weights="w").update(". ~ . + x")))
    rows = data.iloc[[7, 3]]
    noise = fit.predict(rows)["Est.Error"] ** 2 - fit.fitted(rows)["Est.Error"] ** 2
    np.testing.assert_allclose(noise, fit.sigma**2 / rows["w"])
    np.testing.assert_allclose(
        fit.residuals(rows, type="pearson"), fit.residuals(type="pearson").iloc[[7, 3]]
    )
    np.testing.assert_allclose(
        fit.predict({"x": [0, 1], "g": 3, "w": 4}), fit.predict({"x": [0, 1], "g": [3, 3], "w": [4, 4]})
    )
    assert dict(fit.summary().heading)["Weights"].startswith("w ")
    with pytest.raises(bp.BrmspyError, match="positive"):
        fit.predict(rows.assign(w=0))


@pytest.mark.parametrize("is_named", [True, False])
def test_unknown_weights_of_new_rows_warn_only_where_they_matter(data, is_named):
    fit, rows = bp.lmer("y ~ x", data, weights="w" if is_named else data["w"]), data[["x", "y"]]
    means, _ = fit.fitted(rows), fit.residuals(rows)
    with pytest.warns(bp.BrmspyWarning, match="weight of 1"):
        np.testing.assert_allclose(fit.predict(rows)["Est.Error"], np.hypot(means["Est.Error"], fit.sigma))
    with pytest.warns(bp.BrmspyWarning, match="weight of 1"):
        fit.residuals(rows, type="pearson")
    assert "Weights" in repr(fit)
