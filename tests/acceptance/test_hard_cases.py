"""Small inputs of the kinds that have broken other mixed-model packages, from the call to the numbers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import special, stats

import brmspy as bp
from tests.acceptance.users import LONG, experiment, quick, warnings_of
from tests.monte_carlo import assert_means, assert_same_posterior, assert_sds

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = experiment()
WIDE = bp.set_prior("normal(0, 5)", class_="b")


def relabelled(*labels):
    return DATA.f.map(dict(zip("abc", labels, strict=True)))


@pytest.mark.parametrize(
    "labels", [("yes", "no", "n/a!"), ("left_hand", "right_hand", "both"), ("short", "medium", "long")]
)
def test_categories_keep_their_labels_and_stay_out_of_the_program(labels):
    data = DATA.assign(ans=relabelled(*labels)).drop(DATA.index[DATA.f == "a"][:8])
    fit = quick("ans ~ x", data, family="categorical", **LONG)
    assert bp.stancode(fit) == bp.stancode("f ~ x", DATA, family="categorical")
    assert all(label in repr(fit.fitted()) + " ".join(map(str, fit.predict().columns)) for label in labels)
    shares = data.ans.value_counts(normalize=True)[sorted(labels)]
    np.testing.assert_allclose(fit.posterior_epred().mean(axis=(0, 1)), shares, atol=0.04)


@pytest.mark.parametrize("ordered", [True, False])
def test_the_first_declared_category_is_the_reference(ordered):
    lengths = ["short", "medium", "long"]
    data = DATA.assign(size=pd.Categorical(relabelled(*lengths), lengths, ordered))
    names = quick("size ~ x", data, family="categorical").fixef().index
    assert set(names) == {"mumedium_Intercept", "mulong_Intercept", "mumedium_x", "mulong_x"}


def test_signs_in_levels_change_no_number():
    plain = DATA.assign(f=pd.Categorical.from_codes(DATA.d, ["p", "q"]))
    signed = DATA.assign(f=pd.Categorical.from_codes(DATA.d, ["+anim", "-anim"]))
    first, second = quick("y ~ x * f", plain), quick("y ~ x * f", signed)
    pd.testing.assert_frame_equal(first.predict(plain, seed=1), second.predict(signed, seed=1))
    np.testing.assert_array_equal(*(fit.conditional_effects()["x:f"].estimate__ for fit in (first, second)))
    assert second.plot().axes
    plt.close("all")


def test_responses_are_chosen_by_their_own_names():
    data = DATA.rename(columns={"y": "first_fix", "y2": "total_time"})
    fit = quick("mvbind(first_fix, total_time) ~ x", data, **LONG)
    for name in ("first_fix", "total_time"):
        assert fit.fitted(resp=name).Estimate.mean() == pytest.approx(data[name].mean(), abs=0.1)
    assert fit.loo(resp="first_fix").elpd > fit.loo().elpd


def test_an_unused_rating_keeps_its_place():
    data = pd.DataFrame({"r": pd.Categorical([1, 3, 4, 5] * 10, range(1, 6), ordered=True)})
    assert "2" in warnings_of("r ~ 1", data, family="cumulative")
    shares = quick("r ~ 1", data, family="cumulative", **LONG).posterior_epred().mean(axis=(0, 1))
    np.testing.assert_allclose(shares, [0.25, 0, 0.25, 0.25, 0.25], atol=0.04)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("d + (d | g)", ["sd(Intercept)", "sd(d)", "cor(Intercept,d)"]),
        ("f + (f || g)", ["sd(Intercept)", "sd(fb)", "sd(fc)"]),
        ("x + (1 | g) + (0 + x | g)", ["sd(Intercept)", "sd(x)"]),
    ],
)
def test_group_columns_are_the_population_columns(terms, names):
    fit = quick(f"y ~ {terms}", DATA)
    assert fit.summary().random["g"].index.tolist() == names
    for name, mean in fit.fixef().Estimate.items():
        np.testing.assert_allclose(fit.coef()["g"][name].Estimate, fit.ranef()["g"][name].Estimate + mean)


@pytest.mark.parametrize("coding", ["treatment", "sum"])
def test_the_summary_states_the_coding_of_uncorrelated_slopes(coding):
    text = repr(quick("y ~ f + (f || g)", DATA, contrasts={"f": coding}).summary()).lower()
    assert coding in text and "uncorrelated" in text


def median_log_odds(hits, misses):
    grid = np.linspace(-300, 300, 60001)
    mass = stats.t(3, 0, 2.5).pdf(grid) * special.expit(grid) ** hits * special.expit(-grid) ** misses
    return np.interp(0.5, mass.cumsum() / mass.sum(), grid)


@pytest.mark.parametrize(("value", "sign"), [(1, 1), (True, 1), (0, -1), (False, -1)])
def test_a_binary_response_that_never_varies_keeps_its_meaning(value, sign):
    data = {"hit": [value] * 12}
    assert "hit" in warnings_of("hit ~ 1", data, family="bernoulli")
    draws = quick("hit ~ 1", data, family="bernoulli", **LONG).as_draws_df().b_Intercept
    assert_means(sign * draws < median_log_odds(12, 0), 0.5)


def test_the_summary_names_the_event():
    fit = quick("acc ~ 1", {"acc": ["wrong"] * 3 + ["correct"] * 17}, family="bernoulli")
    assert any("event" in line.lower() and "wrong" in line for line in repr(fit).splitlines())
    assert fit.fixef().Estimate.Intercept < -1


def test_one_binomial_row():
    draws = quick("k | trials(n) ~ 1", {"k": [3], "n": [9]}, family="binomial", **LONG).as_draws_df()
    assert_means(draws.b_Intercept < median_log_odds(3, 6), 0.5)


def test_only_gaps_in_used_columns_drop_rows():
    data = DATA.assign(y=DATA.y.mask(DATA.index == 4), unused=DATA.x.mask(DATA.index > 32))
    fit = quick("y ~ x", data)
    assert fit.residuals().index.equals(data.index.drop(4))
    assert any("1 row" in line and "missing" in line for line in repr(fit).splitlines())


def test_rows_lost_to_another_response_are_reported():
    data = DATA.assign(rt=DATA.y.mask(DATA.index < 5), acc=DATA.d)
    fit = quick(bp.bf("rt ~ x") + bp.bf("acc ~ x", family="bernoulli"), data)
    assert fit.nobs == 31
    assert any("5" in line and "rt" in line and "missing" in line for line in repr(fit).splitlines())


def test_names_follow_the_columns_when_a_response_lacks_a_level():
    data = DATA.assign(y2=DATA.y2.mask(DATA.f == "b"))
    draws = quick(bp.bf("y ~ f") + bp.bf("y2 ~ f") + bp.set_rescor(False), data, **LONG).as_draws_df()
    means = data.groupby("f").y2.mean()
    assert "b_y2_fb" not in draws
    assert_means(draws.b_y2_fc, means.c - means.a)


@pytest.mark.parametrize(
    ("formula", "data", "options", "named"),
    [
        ("y ~ q + q2", DATA.assign(q=pd.Categorical(relabelled(1, 2, 3)), q2=DATA.x), {}, "q2"),
        ("k ~ 1", DATA, {"family": "binomial"}, r"k \| trials\("),
        ("y ~ x + (1 | lab)", DATA.assign(lab="ours"), {}, "lab"),
        ("y ~ f", DATA[DATA.f == "b"], {}, "f.*'b'"),
        ("y ~ f", DATA.astype({"f": "category"})[DATA.f == "b"], {}, "f.*'b'"),
        ("y ~ cm + mm + (1 | g)", DATA.assign(cm=DATA.x, mm=10 * DATA.x), {}, "cm.*mm|mm.*cm"),
        ("y ~ freq", DATA.assign(freq=DATA.x), {"prior": bp.prior("normal(0, 1)", coef="frq")}, "freq"),
    ],
)
def test_a_faulty_model_is_refused_by_name(formula, data, options, named):
    with pytest.raises(bp.BrmspyError, match=named):
        bp.brm(formula, data, **options)


def test_aliased_columns_share_their_effect_under_proper_priors():
    data = DATA.assign(cm=DATA.x, mm=10 * DATA.x)
    assert "mm" in warnings_of("y ~ cm + mm + (1 | g)", data, prior=WIDE)
    draws = quick("y ~ cm + mm + (1 | g)", data, prior=WIDE, **LONG).as_draws_df()
    alone = quick("y ~ x + (1 | g)", data, prior=bp.prior(f"normal(0, {5 * 101**0.5})"), **LONG).as_draws_df()
    assert_same_posterior((draws.b_cm + 10 * draws.b_mm).to_frame(), alone[["b_x"]])
    assert_sds(10 * draws.b_cm - draws.b_mm, 5 * 101**0.5)


@pytest.mark.parametrize(
    ("response", "family", "is_warned"),
    [
        ("y", "gaussian", True),
        ("y", "student", True),
        ("k", "poisson", False),
        ("k | trials(n)", "binomial", False),
        ("y | se(n)", "gaussian", False),
    ],
)
def test_unreplicated_slopes_are_confounded_only_with_a_free_residual_sd(response, family, is_warned):
    data = experiment(rows=3).assign(n=50)
    assert ("residual" in warnings_of(f"{response} ~ f + (f | g)", data, family=family)) == is_warned


@pytest.mark.parametrize("terms", ["poly(x, 2)", "0 + f * x", "scale(x) + f + (1 | g/d)"])
def test_training_rows_predict_their_fitted_values(terms):
    fit = quick(f"y ~ {terms}", DATA)
    for rows in (DATA, DATA.iloc[[20, 3, 9, 8]], DATA[-1:]):
        pd.testing.assert_frame_equal(fit.fitted(rows), fit.fitted().loc[rows.index])


def test_the_parameterizations_give_one_posterior_under_tight_priors():
    prior = [bp.prior("normal(0, 0.3)", class_=name) for name in ("b", "Intercept", "sd")]
    fits = [
        quick("y ~ x + (1 + x | g)", DATA, prior=prior, parameterization=form, **LONG)
        for form in ("auto", "plain")
    ]
    assert_same_posterior(*(fit.as_draws_df().filter(regex="^(b_|sd_|cor_|sigma|r_)") for fit in fits))


def test_an_intercept_prior_applies_at_the_mean_unless_centring_is_off():
    data, slope = DATA.assign(year=1990 + DATA.index % 31), bp.prior("normal(0, 1)", class_="b")
    centred = quick(
        "y ~ year", data, prior=slope + bp.prior("normal(0, 1)", "Intercept"), sample_prior="only", **LONG
    )
    assert "mean" in repr(centred.prior_summary())
    assert_sds(centred.posterior_epred({"year": [data.year.mean()]}), 1)
    for formula in ("y ~ 0 + Intercept + year", bp.bf("y ~ year", center=False)):
        fit = quick(formula, data, prior=slope, sample_prior="only", **LONG)
        assert_sds(fit.posterior_epred({"year": [0]}), 1)


def test_counts_compare_across_dtypes_but_not_across_kinds_of_likelihood():
    whole, real = (quick("k ~ x", DATA.astype({"k": kind}), family="poisson") for kind in (int, float))
    assert bp.loo_compare(whole, real).table.elpd_diff.tolist() == [0, 0]
    with pytest.raises(bp.BrmspyError, match="poisson.*gaussian"):
        bp.loo_compare(whole, quick("k ~ x", DATA))


def test_a_stratum_of_one_row_is_held_out_once():
    data = DATA[:17].assign(stratum=np.repeat(["a", "b", "c"], [8, 8, 1]))
    result = quick("y ~ x", data).kfold(K=4, folds="stratified", group="stratum", seed=1)
    assert result.pointwise.index.equals(data.index) and np.isfinite(result.pointwise).all()
    assert (pd.crosstab(data.stratum, result.folds).loc[["a", "b"]] == 2).all(axis=None)
