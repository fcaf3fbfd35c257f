"""Descriptions of fits and results. Their numbers are held to bayestestR's in `tests/tidy`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import brmspy as bp
from tests.plots.subjects import fit_of, small_fit, table


@pytest.fixture(scope="module")
def fit():
    return small_fit("y ~ x + f + (1 | g)")


@pytest.mark.parametrize(
    ("formula", "family", "half"),
    [
        ("y ~ x", "student", 0.1 * table()["y"].std()),
        ("log(time) ~ x", "gaussian", 0.01),
        ("time ~ x", "shifted_lognormal", 0.01),
        ("acc ~ x", "bernoulli", 0.1813799),
        ("choice ~ x", "categorical", 0.1813799),
        ("rating ~ x", bp.cumulative("probit"), 0.1),
        ("count ~ x", "poisson", 0.1),
    ],
)
def test_the_default_rope_is_on_the_coefficients_scale(formula, family, half):
    assert_allclose(small_fit(formula, family=family).rope()["ROPE_high"], half, rtol=1e-6)


def test_only_the_mean_has_a_default_rope():
    found = fit_of("distributional").describe_posterior().table
    assert found["ROPE_Percentage"].isna().tolist() == [name.startswith("sigma") for name in found.index]
    assert (found.loc["sigma_x", "ROPE_Equivalence"]) == ""
    assert "ROPE_low" not in small_fit("time ~ x", family="weibull").describe_posterior().table


def test_a_fit_a_result_and_their_plain_draws_agree(fit):
    own = fit.describe_posterior(rope={"fb": (0.2, 0.35)}).table
    pd.testing.assert_frame_equal(own.iloc[:, :4], fit.fixef())
    long = bp.compare_levels(fit.epred_draws({"f": ["a", "b"], "x": 0}, "NA"), ".epred", "f")
    others = fit.hypothesis("fb > 0"), fit.emmeans("f").pairs(reverse=True), long, fit.as_draws_df("b_fb")
    for each in (*others, long[".epred"], long[".epred"].to_numpy(), fit.avg_comparisons("f")):
        found = bp.describe_posterior(each, rope=(0.2, 0.35)).table.loc[:, "Estimate":"ROPE_Percentage"]
        assert_allclose(found.iloc[0], own.loc["fb", "Estimate":"ROPE_Percentage"].astype(float))


def test_the_direction_of_a_ratio_is_from_one():
    ratios = small_fit("count ~ f", family="poisson").emmeans("f", scale="response").pairs(ratio=True)
    above = (ratios.draws > 1).mean(axis=0)
    assert_allclose(ratios.p_direction()["pd"], np.maximum(above, 1 - above))
    assert ratios.p_direction("b / c")["contrast"].tolist() == ["b / c"]


def test_a_rope_between_two_draws_is_not_rejected():
    assert bp.equivalence_test(np.arange(-99.5, 100), (-0.1, 0.1))["ROPE_Equivalence"].item() == "Undecided"


def test_what_the_prior_alone_sets_stays_marked():
    with pytest.warns(bp.BrmspyWarning):
        fit = small_fit("y ~ x + twice", table().eval("twice = 2 * x"), prior=bp.prior("normal(0, 1)"))
    assert fit.describe_posterior()["Prior.Only"].tolist() == ["", "yes", "yes"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.rope((1, -1)), "a lower and a higher limit"),
        (lambda fit: fit.rope(0.1), "a lower and a higher limit"),
        (lambda fit: fit.rope({"z": (-1, 1)}), "not among"),
        (lambda fit: fit.rope(prob=95), "prob must"),
        (lambda fit: fit.emmeans("f").pairs().rope(), "no conventional ROPE"),
        (lambda fit: bp.rope(fit, range=(-1, 1)), "no argument 'range'"),
        (lambda _: bp.p_direction([1.0, np.nan]), "missing or infinite"),
        (lambda _: bp.describe_posterior(bp.lmer("y ~ f + (1 | g)", table())), "no posterior draws"),
        (lambda _: bp.lmer("y ~ f + (1 | g)", table()).emmeans("f").p_direction(), "needs posterior draws"),
    ],
)
def test_a_mistake_is_named(fit, call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call(fit)
