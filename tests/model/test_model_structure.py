import warnings

import numpy as np
import pandas as pd
import pytest

from brmspy.api.formulas import bf, set_rescor
from brmspy.errors import BrmspyError, BrmspyWarning
from brmspy.model import check_model, named_draws, quantities, take_rows
from brmspy.priors import Density, set_prior
from tests.model.examples import DATA, model_of, random_draws


def names(model, effects=False):
    return list(named_draws(model, random_draws(model), effects))


def test_terms_of_one_factor_share_a_block_and_correlate_only_as_asked():
    model = model_of(bf("y ~ (1 | h) + (1 |p| g) + (0 + x + freq | g)", "sigma ~ (1 |p| g) + (0 + f || g)"))
    block = model.blocks[0]
    assert [each.group for each in model.blocks] == ["g", "h"]
    assert block.coefs == ("Intercept", "Intercept", "x", "freq", "fa", "fb")
    assert block.predictors == (0, 1, 0, 0, 1, 1)
    assert [each.members for each in block.correlations] == [(0, 1), (2, 3)]
    assert block.matrix[:, 2] == pytest.approx(DATA.x.to_numpy())


def test_names_come_in_brmss_order():
    model = model_of(bf("y ~ x + mo(o) + s(freq) + (x + w | g)", "sigma ~ (1 | g)"), family="student")
    assert names(model) == [
        *["b_Intercept", "b_sigma_Intercept", "b_x", "bs_sfreq_1", "bsp_moo"],
        *["sd_g__Intercept", "sd_g__x", "sd_g__w", "sd_g__sigma_Intercept"],
        *["cor_g__Intercept__x", "cor_g__Intercept__w", "cor_g__x__w", "sds_sfreq_1", "nu"],
        *["Intercept", "Intercept_sigma", "simo_moo1[1]", "simo_moo1[2]", "simo_moo1[3]", "lprior"],
    ]
    effects = [name for name in names(model, effects=True) if name.startswith("r_")]
    assert effects[:2] == ["r_g[g.0,Intercept]", "r_g[g.1,Intercept]"]
    assert effects[-1] == "r_g__sigma[g.5,Intercept]"
    labels = {each.label for each in quantities(model, random_draws(model), effects=False)}
    assert {"sd(sigma_Intercept)", "cor(Intercept,x)", "sds(sfreq_1)", "moo1[2]", "sigma_Intercept"} < labels


def test_a_categorical_response_has_a_predictor_for_each_later_category():
    model = model_of(bf("c ~ x + (1 |p| g)", "muC ~ freq + (1 |p| g)"), family="categorical")
    assert model.responses[0].predictors == {"muB": 0, "muC": 1}
    assert names(model)[:7] == [
        *["b_muB_Intercept", "b_muC_Intercept", "b_muB_x", "b_muC_freq"],
        *["sd_g__muB_Intercept", "sd_g__muC_Intercept", "cor_g__muB_Intercept__muC_Intercept"],
    ]


def test_categories_that_differ_only_in_punctuation_stay_apart():
    data = DATA.assign(c=pd.Categorical(DATA.c).rename_categories(["n/a!", "+anim", "-anim"]))
    assert list(model_of("c ~ 1", data, family="categorical").responses[0].predictors) == [
        "muanim2",
        "muanim3",
    ]


@pytest.mark.parametrize("center", [True, False])
def test_thresholds_replace_an_ordinal_intercept(center):
    model = model_of(bf("o ~ x", center=center), family="cumulative")
    assert model.predictors[0].design.coefs == ("x",)
    draws = named_draws(model, random_draws(model))
    assert draws["b_Intercept[3]"] == pytest.approx(
        draws["Intercept[3]"] + center * DATA.x.mean() * draws["b_x"]
    )


@pytest.mark.parametrize(
    ("formula", "family", "has_rescor"),
    [
        ("mvbind(y, rt) ~ x", "gaussian", True),
        ("mvbind(y, rt) ~ x", "student", True),
        ("mvbind(y, rt) ~ x", ["gaussian", "student"], False),
        ("mvbind(w, rt) ~ x", "lognormal", False),
        (bf("y ~ x") + bf("rt | trunc(lb = 0) ~ 1"), None, False),
        (bf("y ~ x") + bf("rt ~ 1") + set_rescor(False), None, False),
    ],
)
def test_residuals_correlate_by_default_where_they_can(formula, family, has_rescor):
    assert model_of(formula, family=family).residuals.has_independent_responses != has_rescor


def test_correlated_student_responses_share_nu():
    model = model_of("mvbind(y, rt) ~ 1", family="student", prior=set_prior("gamma(3, 1)", "nu"))
    assert model.responses[0].scalars["nu"] is model.responses[1].scalars["nu"]
    assert names(model)[2:5] == ["sigma_y", "sigma_rt", "nu"]
    assert "nu_rt" in names(model_of(bf("mvbind(y, rt) ~ 1", rescor=False), family="student"))


def test_known_errors_replace_sigma_unless_asked():
    assert not model_of("y | se(w) ~ 1").responses[0].scalars
    assert list(model_of("y | se(w, sigma = TRUE) ~ 1").responses[0].scalars) == ["sigma"]


def test_group_distributions_have_a_shape():
    model = model_of('y ~ (1 | gr(g, dist = "student")) + (1 | gr(h, dist = "lognormal"))')
    assert {block.shape.name: block.shape.prior for block in model.blocks} == {
        "df_g": Density("gamma", (2, 0.1), 1),
        "sdlog_h": Density("normal", (0, 1), 0),
    }


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (bf("y ~ x", "sgma ~ x"), "Did you mean 'sigma'"),
        (bf("y ~ x", "sigma ~ x", sigma="~ 1"), "two formulas"),
        (bf("y | se(w) ~ x", "sigma ~ x"), "sigma = TRUE"),
        (bf("c ~ x", "muA ~ 1", family="categorical"), "reference"),
        (bf("y ~ x") + bf("y ~ freq"), "two formulas"),
        (bf("y ~ x", rescor=True), "two or more"),
        (bf("mvbind(y, rt) ~ x", "nu ~ x", family="student"), "share one nu"),
        (bf("y | weights(w) ~ x") + bf("rt | weights(o) ~ x"), "weights differ"),
        (bf("y ~ (1 |p| g)", "sigma ~ (1 |p| h)"), "one grouping factor"),
        (bf("y ~ (1 |p| g)", 'sigma ~ (1 |p| gr(g, dist = "student"))'), "differ in dist"),
        ("y ~ (1 | g) + (x | g)", r"0 \+"),
        ("~ x", "no response"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(formula, message):
    with pytest.raises(BrmspyError, match=message):
        model_of(formula)


def test_aliased_columns_are_an_error_only_under_flat_priors():
    data = DATA.assign(mm=10 * DATA.x)
    with pytest.raises(BrmspyError, match="mm"):
        model_of("y ~ x + mm", data)
    for prior in (set_prior("normal(0, 1)"), set_prior("normal(0, 1)", coef="x")):
        with pytest.warns(BrmspyWarning, match="mm"):
            model_of("y ~ x + mm", data, prior=prior)


def test_a_fold_can_lose_a_column():
    rows = np.flatnonzero(DATA.c != "C")
    with pytest.raises(BrmspyError, match="cC"):
        check_model(take_rows(model_of("y ~ c"), rows))
    with pytest.warns(BrmspyWarning, match="cC"):
        check_model(take_rows(model_of("y ~ c", prior=set_prior("normal(0, 1)")), rows))


def test_slopes_are_confounded_only_with_a_free_residual_sd():
    data = DATA.drop_duplicates(["g", "f"])
    with pytest.warns(BrmspyWarning, match="residual"):
        model_of("y ~ f + (f | g)", data)
    with warnings.catch_warnings(action="error"):
        model_of("o ~ f + (f | g)", data, family="poisson")
        model_of("y | se(w) ~ f + (f | g)", data)
        model_of(bf("y ~ f + (f | g)", sigma=1), data)


def test_a_column_that_never_varies_is_aliased_with_the_intercept_or_thresholds():
    for formula, family in (("y ~ x + k", "gaussian"), ("o ~ x + k", "cumulative")):
        with pytest.raises(BrmspyError, match="'k' never varies"):
            model_of(formula, DATA.assign(k=0.1), family=family)
    with pytest.raises(BrmspyError, match="cC"):
        model_of("y | weights(w) ~ c", DATA.assign(w=1.0 * (DATA.c != "C")))


def test_a_declared_category_with_no_rows_is_kept_with_a_warning():
    data = DATA.assign(o=pd.Categorical(DATA.o.replace(2, 5), [1, 2, 3, 4, 5], ordered=True))
    with pytest.warns(BrmspyWarning, match="category '2'"):
        assert len(model_of("o ~ x", data, family="cumulative").responses[0].thresholds) == 4


def test_a_response_that_never_varies():
    with pytest.warns(BrmspyWarning, match="no variation"):
        model_of("y ~ 1", DATA.assign(y=1), family="bernoulli")
    with pytest.raises(BrmspyError, match="sigma cannot be estimated"):
        model_of("y ~ 1", DATA.assign(y=1))


def test_names_cannot_collide_across_formulas():
    with pytest.raises(BrmspyError, match="b_sigma_x"):
        model_of(bf("y ~ sigma_x", "sigma ~ x"), DATA.assign(sigma_x=DATA.freq))
