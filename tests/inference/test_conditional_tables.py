from inspect import signature

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import brmspy as bp
from brmspy.inference import conditional_tables
from tests.posterior.handmade import made_up_fit, study

DATA = study().assign(n=np.resize([5, 8], 60), positive=lambda frame: np.exp(2 * frame.z))
FIT = made_up_fit("y ~ f * x + x:z + mo(dose) + (1 | g)", DATA)


def tables_of(fit, *args, **options):
    """What `conditional_effects` draws, with its defaults."""
    given = signature(fit.conditional_effects).bind(*args, **options)
    given.apply_defaults()
    return conditional_tables(fit.posterior, *given.args, seed=1, **given.arguments["options"])


def table(fit, *args, **options):
    (effect,) = tables_of(fit, *args, **options).values()
    return effect.table


def test_default_effects_put_numbers_first():
    assert set(tables_of(FIT)) == {"f", "x", "dose", "x:f", "x:z"}


@pytest.mark.parametrize(
    ("terms", "is_ordered", "name"),
    [
        ("x * mo(dose)", False, "dose:x"),
        ("f * mo(dose)", False, "dose:f"),
        ("mo(dose) * x", True, "x:dose"),
        ("f * mo(dose)", True, "dose:f"),
    ],
)
def test_monotonic_interactions_have_brms_names_and_take_either_order(terms, is_ordered, name):
    data = DATA.assign(dose=pd.Categorical(DATA.dose, ordered=True)) if is_ordered else DATA
    fit, names = made_up_fit(f"y ~ {terms}", data), name.split(":")
    assert set(tables_of(fit)) == {*names, name}
    for first, second in (names, names[::-1]):
        found = table(fit, f"{first}:{second}")
        assert found["effect1__"].tolist() == found[first].tolist()
        assert_allclose(found["estimate__"], np.median(fit.posterior_epred(found), axis=0))


def test_other_predictors_are_at_their_means_and_first_levels():
    result = table(FIT, "x")
    x = np.linspace(DATA.x.min(), DATA.x.max(), 100)
    draws = FIT.posterior_epred(pd.DataFrame({"x": x, "f": "a", "z": DATA.z.mean(), "dose": 2}), "NA")
    assert_allclose(result.effect1__, x)
    assert_allclose(
        result[["estimate__", "lower__", "upper__"]].T, np.quantile(draws, [0.5, 0.025, 0.975], axis=0)
    )
    assert_allclose(result.se__, stats.median_abs_deviation(draws, scale=1 / 1.4826))


def test_a_second_number_is_at_its_mean_and_an_sd_either_side():
    assert_allclose(table(FIT, "x:z").effect2__[:3], DATA.z.mean() + DATA.z.std() * np.array([-1, 0, 1]))
    assert list(table(FIT, "f:z", int_conditions={"z": [1, -1]}).effect2__) == [-1, 1] * 3
    assert table(made_up_fit("y ~ x * log(positive)", DATA), "x:positive").effect2__.min() > 0


def test_conditions_can_name_groups():
    result = table(FIT, "f", conditions={"g": ["s 4", "s 1"], "x": 1}, re_formula=None, robust=False)
    assert list(result.cond__.cat.categories) == ["g = s 4 & x = 1", "g = s 1 & x = 1"]
    assert list(result.g) == ["s 4"] * 3 + ["s 1"] * 3
    assert_allclose(result.estimate__, FIT.fitted(result)["Estimate"])


def test_new_groups_and_new_responses_widen_the_band():
    plain = table(FIT, "f").se__
    assert (table(FIT, "f", re_formula=None, seed=1).se__ > 2 * plain).all()
    assert (table(FIT, "f", method="posterior_predict", seed=1).se__ > 2 * plain).all()


def test_categories_get_a_curve_each():
    fit = made_up_fit("rating ~ f", family="cumulative")
    result, expected = table(fit, robust=False), fit.posterior_epred({"f": list("abc")}).mean(axis=0)
    assert_allclose(result.pivot(index="f", columns="cats__", values="estimate__"), expected)
    assert_allclose(table(fit, robust=False, categorical=False).estimate__, expected @ [1, 2, 3, 4])


def test_binomials_are_per_trial_unless_the_trials_are_given():
    fit = made_up_fit("dose | trials(n) ~ f", DATA, family="binomial")
    effect = tables_of(fit, robust=False)["f"]
    share = special.expit(fit.as_draws_df().b_Intercept).mean()
    assert effect.table.estimate__[0] == pytest.approx(share)
    assert_allclose(effect.points.resp__, DATA.dose / DATA.n)
    assert table(fit, conditions={"n": 10}, robust=False).estimate__[0] == pytest.approx(10 * share)


def test_parameters_and_responses_have_their_own_effects():
    fit = made_up_fit(bp.bf("y ~ x", "sigma ~ f") + bp.bf("dose ~ z", family="poisson"))
    assert list(tables_of(fit)) == ["y.y_x", "y.y_f", "dose.dose_z"]
    sigma = table(fit, resp="y", dpar="sigma").estimate__[0]
    assert sigma == pytest.approx(np.exp(fit.as_draws_df().b_sigma_y_Intercept).median())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "x:z:f"}, "over two"),
        ({"effects": "dos"}, "Did you mean 'dose'"),
        ({"conditions": {"f": "d"}}, "no level 'd'"),
        ({"conditions": {"f": ["a", "b"], "z": [1, 2, 3]}}, "one value"),
        ({"categorical": True}, "ordinal or categorical"),
        ({"resolution": 1}, "resolution must"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        tables_of(FIT, **options)


def test_a_binomial_is_per_trial_in_a_new_group_and_over_the_population():
    data = study().assign(size=20, k=lambda frame: frame["dose"] * 5)
    binomial = made_up_fit("k | trials(size) ~ f + (1 | g)", data, family="binomial")
    bernoulli = made_up_fit("acc ~ f + (1 | g)", data, family="bernoulli")  # With the same draws.
    curves, means = zip(
        *(
            (
                tables_of(fit, re_formula=None)["f"].table["estimate__"],
                fit.emmeans("f", scale="response", average="population").draws,
            )
            for fit in (binomial, bernoulli)
        ),
        strict=True,
    )
    np.testing.assert_allclose(*means)
    np.testing.assert_allclose(*curves)


@pytest.mark.parametrize("method", ["fitted", "predict"])
@pytest.mark.parametrize(
    ("formula", "shown"),
    [
        ("trials(n) ~ f", {"n": 1}),
        ("trials(n + 2) ~ f", {"trials__": 1}),
        ("trials(9) ~ f", {"trials__": 1}),
        ("trials(n) ~ f + n", {"n": 5, "trials__": 1}),
        ("trials(n) ~ f + offset(log(n))", {"n": 5, "trials__": 1}),
    ],
)
def test_the_table_shows_the_trials_that_were_used(formula, shown, method):
    data = DATA.assign(n=np.resize([5, 5, 5, 5, 5, 5, 8], 60))
    result = table(made_up_fit(f"dose | {formula}", data, family="binomial"), "f", method=method)
    assert result.filter(["n", "trials__"]).drop_duplicates().to_dict("records") == [shown]
    assert result.upper__.max() <= 1
