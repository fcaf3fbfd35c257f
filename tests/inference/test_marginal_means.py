import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import brmspy as bp
from brmspy.design import coefficient_name
from tests.posterior.handmade import made_up_fit, study
from tests.prediction.studies import with_block, with_coefficients

R = json.loads(Path(__file__).with_name("emmeans_reference.json").read_text())
DATA = study().assign(rt=lambda frame: np.exp(frame.y), share=lambda frame: special.expit(frame.y))


def at_lme4_estimates(formula, estimates, family):
    fit = made_up_fit(formula, pd.DataFrame(R["data"]), family=family, iter=8)
    named = {coefficient_name(name): value for name, value in estimates.items()}
    return with_coefficients(fit, [named[name] for name in fit.posterior.model.predictors[0].design.coefs])


LINEAR = at_lme4_estimates(
    "log(rt) ~ a * b + a * log(x) + two + factor(dose) + (1 | g)", R["linear"], "gaussian"
)
COUNTS = at_lme4_estimates("count ~ a + b + offset(log(time)) + (1 | g)", R["counts"], "poisson")
means = LINEAR.emmeans
CALLS = {
    "one": lambda: means("a"),
    "by": lambda: means("a", by="b"),
    "crossed": lambda: means("~ a * b"),
    "overall": lambda: means("~ 1"),
    "two": lambda: means("two"),
    "at": lambda: means("~ x | a", at={"x": [0.5, 2], "b": "q"}),
    "proportional": lambda: means("a", weights="proportional"),
    "outer": lambda: means("a", weights="outer"),
    "cells": lambda: means("a", weights="cells"),
    "response": lambda: means("a", scale="response"),
    "ratios": lambda: means("a", scale="response").pairs(ratio=True),
    "differences": lambda: means("a", scale="response").pairs(),
    "pairs": lambda: means("a", by="b").pairs(),
    "crossed_pairs": lambda: means(["a", "b"]).pairs(),
    "revpairwise": lambda: means("dose").pairs(reverse=True),
    "consec": lambda: means("dose").contrast("consec"),
    "poly": lambda: means("dose").contrast("poly"),
    "eff": lambda: means("a").contrast("eff"),
    "del.eff": lambda: means("a").contrast("del.eff"),
    "control": lambda: means("a").contrast("trt.vs.ctrl", ref="lo"),
    "custom": lambda: means("a").contrast({"mine": {"hi": 1, "lo": -0.5, "mid-way": -0.5}}),
    "interaction": lambda: means("~ a * b").contrast("pairwise", interaction=True),
    "slopes": lambda: LINEAR.emtrends("a", var="x"),
    "offset": lambda: COUNTS.emmeans("b"),
    "backtransformed": lambda: COUNTS.emmeans("b", scale="backtransformed"),
    "rates": lambda: COUNTS.emmeans("b", scale="response"),
}


@pytest.mark.parametrize("name", R["cases"])
def test_values_rows_and_labels_are_those_of_rs_emmeans(name):
    result, expected = CALLS[name](), R["cases"][name]
    assert_allclose(result["Estimate"], expected["values"], rtol=1e-5 if name == "slopes" else 1e-8)
    labels = {column: [str(value).removesuffix(".0") for value in result[column]] for column in result.grid}
    assert labels == ({} if name == "overall" else expected["labels"])


def test_tables_summarise_the_draws_that_they_keep():
    fit = made_up_fit("y ~ f * x + (1 | g)")
    named, pairs = fit.as_draws_df(), bp.emmeans(fit, "f").pairs()
    expected = -named.b_fb - named["b_fb:x"] * DATA.x.mean()
    assert_allclose(pairs.as_draws_df()["a - b"], expected)
    row = [expected.mean(), expected.std(), *expected.quantile([0.025, 0.975]), (expected > 0).mean()]
    assert_allclose(pairs.table.iloc[0, 1:6].astype(float), row)
    assert_allclose(
        pairs.summary(prob=0.8, point="median").loc[0, ["Estimate", "Q90"]].astype(float),
        expected.quantile([0.5, 0.9]),
    )
    assert_allclose(fit.emtrends("f", var="x").draws[:, 1], named.b_x + named["b_fb:x"], atol=1e-9)
    assert "<table" in pairs._repr_html_()


def test_slopes_on_the_response_scale():
    fit = made_up_fit("acc ~ x", family="bernoulli")
    named = fit.as_draws_df()
    expected = named.b_x * stats.logistic.pdf(named.b_Intercept + 3 * named.b_x)
    assert_allclose(fit.emtrends(var="x", at={"x": 3}, scale="response").draws[:, 0], expected, rtol=1e-6)


def test_a_named_grouping_factor_keeps_its_effects():
    fit = made_up_fit("y ~ x + (1 + x | g) + (1 | h)")
    named = fit.as_draws_df()
    assert_allclose(fit.emtrends("g", var="x").draws[:, 2], named.b_x + named["r_g[s.2,x]"], atol=1e-9)


def normal_mean(function, sd, density=stats.norm.pdf):
    return integrate.quad(lambda z: function(sd * z) * density(z), -np.inf, np.inf)[0]


@pytest.mark.parametrize("sd", [0.1, 2.5, 12])
def test_a_typical_group_and_the_population_average_are_told_apart(sd):
    fit = with_block(with_coefficients(made_up_fit("acc ~ (1 | g)", family="bernoulli", iter=8), -3), sds=sd)
    typical, population = (fit.emmeans(scale="response", average=kind) for kind in ("typical", "population"))
    assert_allclose(typical.draws, special.expit(-3))
    assert_allclose(population.draws, normal_mean(lambda u: special.expit(u - 3), sd), rtol=1e-6)
    assert "typical group" in repr(typical) and "population average" not in repr(typical)
    assert "population average" in repr(population) and "probability of acc = wrong" in repr(population)


def test_lognormal_means_have_their_closed_forms():
    fit = made_up_fit("rt ~ x + (1 + x | g) + (1 | h)", DATA, family="lognormal", iter=50)
    d = fit.as_draws_df()
    mu = d.b_Intercept + 0.7 * d.b_x
    slope, rho = 0.7 * d.sd_g__x, d.cor_g__Intercept__x
    groups = d.sd_g__Intercept**2 + slope**2 + 2 * rho * slope * d.sd_g__Intercept + d.sd_h__Intercept**2
    logged = made_up_fit("log(rt) ~ x + (1 + x | g) + (1 | h)", DATA, iter=50)
    for scale, average, added in [
        ("backtransformed", "typical", 0),
        ("mean", "typical", d.sigma**2 / 2),
        ("mean", "population", (d.sigma**2 + groups) / 2),
    ]:
        for each in (fit, logged):
            result = each.emmeans(at={"x": 0.7}, scale=scale, average=average)
            assert_allclose(result.draws[:, 0], np.exp(mu + added), rtol=1e-6)
    assert "Quantity: mean of rt" in repr(fit.emmeans(scale="response"))
    assert "geometric mean of rt" in repr(logged.emmeans(scale="response"))


def test_population_average_over_linked_parameters():
    fit = made_up_fit(bp.bf("dose ~ (1 |p| g)", "zi ~ (1 |p| g)"), family="zero_inflated_poisson", iter=8)
    fit = with_block(fit, sds=[0.8, 1.5], correlation=[[1, 0.6], [0.6, 1]])
    named = fit.as_draws_df().iloc[0]
    # Weighting by exp(u) shifts the other effect by their covariance.
    kept = normal_mean(lambda v: special.expit(-named.b_zi_Intercept - 0.72 - v), 1.5)
    result = fit.emmeans(scale="response", average="population").draws[0, 0]
    assert result == pytest.approx(np.exp(named.b_Intercept + 0.32) * kept, rel=1e-6)
    inflation = fit.emmeans(dpar="zi", scale="response", average="population").draws[0, 0]
    assert inflation == pytest.approx(normal_mean(lambda v: special.expit(named.b_zi_Intercept + v), 1.5))


def test_population_average_of_many_categories():
    fit = made_up_fit("h ~ (1 | g)", family="categorical", iter=8)
    simulated = fit.posterior_epred({"g": np.arange(40)}, allow_new_levels=True, draw_ids=[0] * 5000, seed=1)
    assert_allclose(
        fit.emmeans(scale="response", average="population").draws[0], simulated.mean(axis=(0, 1)), atol=0.003
    )


@pytest.mark.parametrize(
    ("dist", "shape", "truth"),
    [
        ("student", 3, stats.t(3)),
        ("lognormal", 0.8, stats.lognorm(0.8, *np.array([-np.exp(0.32), 1]) / stats.lognorm.std(0.8))),
    ],
)
def test_population_average_of_effects_that_are_not_normal(dist, shape, truth):
    term = f'(1 | gr(g, dist = "{dist}"))'
    fit = with_coefficients(made_up_fit(f"acc ~ {term}", family="bernoulli", iter=8), -2)
    result = with_block(fit, sds=1.5, shape=shape).emmeans(scale="response", average="population")
    assert_allclose(result.draws, truth.expect(lambda u: special.expit(1.5 * u - 2)), rtol=2e-3)
    with pytest.raises(bp.BrmspyError, match="need not exist"):
        made_up_fit(f"dose ~ {term}", family="poisson").emmeans(scale="response", average="population")


@pytest.mark.parametrize(
    ("left", "undo", "name"),
    [
        ("log10(rt)", lambda y: 10**y, "geometric mean of rt"),
        ("log(rt / 1000, 2)", lambda y: 1000 * 2**y, "geometric mean of rt"),
        ("log(rt + 1)", np.expm1, "back-transformed mean of rt"),
        ("I(-1000 / rt)", lambda y: -1000 / y, "harmonic mean of rt"),
        ("sqrt(rt)", np.square, "back-transformed mean of rt"),
        ("I(3 - rt^0.25 * 2)", lambda y: ((3 - y) / 2) ** 4, "back-transformed mean of rt"),
        ("qlogis(share)", special.expit, "back-transformed mean of share"),
        ("scale(rt)", lambda y: DATA.rt.mean() + DATA.rt.std() * y, "Quantity: mean of rt"),
        ("I(rt / 1000)", lambda y: y, "mean of I(rt/1000)"),
        ("I(y - z)", lambda y: y, "mean of I(y - z)"),
    ],
)
def test_transformed_responses_are_taken_back_and_named(left, undo, name):
    fit = made_up_fit(f"{left} ~ f", DATA, iter=20)
    result = fit.emmeans("f", scale="response")
    assert_allclose(result.draws, undo(fit.emmeans("f").draws))
    assert name in repr(result)


def test_ordinal_means_are_latent_probabilities_or_ratings():
    fit = made_up_fit("rating ~ f", family="cumulative")
    probabilities = fit.posterior_epred({"f": list("abc")})
    by_category = fit.emmeans("f", scale="response")
    assert_allclose(by_category.as_draws_df()["b rating3"], probabilities[:, 1, 2])
    assert_allclose(by_category.pairs().draws[:, 3], probabilities[:, 0, 1] - probabilities[:, 1, 1])
    assert_allclose(fit.emmeans("f", scale="mean").draws, probabilities @ [1, 2, 3, 4])
    assert_allclose(fit.emmeans("f").draws[:, 1], fit.as_draws_df().b_fb)


def test_smooths_monotonic_terms_and_one_of_several_responses():
    fit = made_up_fit(bp.bf("y ~ mo(dose) + s(x)") + bp.bf("rating ~ z", family="poisson"))
    expected = fit.posterior_epred({"dose": [0, 1, 2, 3], "x": [DATA.x.mean()] * 4}, resp="y")
    assert_allclose(fit.emmeans("dose", resp="y").draws, expected)
    with pytest.raises(bp.BrmspyError, match="resp="):
        fit.emmeans("dose")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: means("aa"), "Did you mean 'a'"),
        (lambda: means("a", at={"b": "r"}), "no level 'r'"),
        (lambda: means("a", at={"x": "big"}), "finite numbers"),
        (lambda: means("a", type="response"), "scale='response'"),
        (lambda: means("a", scale="ms"), "scale must"),
        (lambda: means("a", average="all"), "average must"),
        (lambda: means("a", var="b"), "not a slope"),
        (lambda: means("pairwise ~ a"), r"\.pairs\(\)"),
        (lambda: means("x").pairs(), "at= gives it values"),
        (lambda: means("a").contrast({"short": [1, -1]}), "one number for each"),
        (lambda: means("a").pairs().pairs(ratio=True), "positive"),
        (lambda: means("a", at={"x": np.linspace(1, 2, 5000)}), "the limit is"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call()


def test_a_nested_group_is_named_with_its_parent():
    fit = made_up_fit("y ~ (1 | g/h)")
    result = fit.emmeans("h", by="g")
    assert_allclose(result.draws, fit.posterior_epred(result.grid))
    with pytest.raises(bp.BrmspyError, match="only within g:h"):
        fit.emmeans("h")


def test_a_loaded_fit_gives_the_same_means(tmp_path):
    fit = made_up_fit("scale(log(rt)) ~ f + poly(x, 2) + (1 | g)", DATA)
    fit.save(tmp_path / "fit.brmspy")
    loaded = bp.load(tmp_path / "fit.brmspy")
    assert loaded.emmeans("f", scale="response").table.equals(fit.emmeans("f", scale="response").table)


@pytest.mark.parametrize("weights", ["proportional", "outer", "cells"])
def test_frequencies_count_a_row_as_often_as_its_weight(weights):
    data = DATA.assign(w=np.random.default_rng(0).integers(1, 9, len(DATA)))
    weighted = made_up_fit("y | weights(w) ~ f + h + acc", data)
    repeated = made_up_fit("y ~ f + h + acc", data.loc[data.index.repeat(data.w)])
    assert_allclose(*(fit.emmeans("f", weights=weights).draws for fit in (weighted, repeated)))


def test_a_population_mean_that_the_rarest_sigmas_decide_is_refused():
    fit = made_up_fit(bp.bf("rt ~ 1", "sigma ~ (1 | g)"), DATA, family="lognormal", iter=8)
    fit = with_coefficients(with_coefficients(fit, 0), np.log(0.3), position=1)
    truth = stats.norm(0, 0.2).expect(lambda u: np.exp((0.3 * np.exp(u)) ** 2 / 2), lb=-1.4, ub=1.4)
    assert_allclose(with_block(fit, sds=0.2).emmeans(scale="mean", average="population").draws, truth, 1e-6)
    for sd in (0.55, 2):
        with pytest.raises(bp.BrmspyError, match="sigma varies so much"):
            with_block(fit, sds=sd).emmeans(scale="mean", average="population")


@pytest.mark.parametrize(
    ("left", "family"), [("dose | trials(9)", "binomial"), ("dose", "zero_inflated_poisson")]
)
def test_an_identity_link_is_not_called_the_mean_where_it_is_not(left, family):
    fit = made_up_fit(f"{left} ~ f", DATA, family=bp.brmsfamily(family, "identity"))
    assert dict(fit.emmeans("f").about)["Quantity"].startswith("linear predictor")


def test_backtransformed_means_undo_the_linear_predictor_under_truncation_too():
    fit = made_up_fit("log(rt) | trunc(lb = -2) ~ 1", DATA)
    assert_allclose(fit.emmeans(scale="backtransformed").draws[:, 0], np.exp(fit.as_draws_df().b_Intercept))
