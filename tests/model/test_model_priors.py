import math
import pickle

import numpy as np
import pytest
from scipy import stats

from brmspy.api.formulas import bf
from brmspy.errors import BrmspyError
from brmspy.families import brmsfamily
from brmspy.model import build_model, improper_parameters, parameter_prior_draws, prior_draws, specify
from brmspy.priors import Density, PriorFrame, set_prior
from tests.model.examples import DATA, model_of

NORMAL = "normal(0, 1)"


def rows(model, *columns):
    return [" ".join(filter(None, row)) for row in model.priors.to_frame()[list(columns)].to_numpy()]


def test_the_table_has_brmss_rows():
    model = model_of(bf("y ~ mo(o) * x + s(freq) + (x | h) + (1 | g)", "sigma ~ s(x) + (1 | g)"))
    assert rows(model, "class", "coef", "group", "dpar") == [
        *["b", "b moo", "b moo:x", "b sfreq_1", "b x", "cor", "cor h", "Intercept", "sd", "sd g"],
        *[
            "sd Intercept g",
            "sd h",
            "sd Intercept h",
            "sd x h",
            "sds",
            "sds s(freq)",
            "simo moo1",
            "simo moo:x1",
        ],
        *["b sigma", "b sx_1 sigma", "Intercept sigma", "sd sigma", "sd g sigma", "sd Intercept g sigma"],
        *["sds sigma", "sds s(x) sigma"],
    ]


def test_the_narrowest_prior_wins_and_bounds_are_inherited():
    priors = [
        set_prior("normal(0, 3)", "sd", coef="x", group="g"),
        set_prior(NORMAL, "sd", ub=9),
        set_prior("normal(0, 2)", "sd", group="g"),
    ]
    model = model_of(bf("y ~ x + (x | g) + (1 | h)", "sigma ~ (1 | g)"), prior=priors)
    found = {sd.name: sd.prior for block in model.blocks for sd in block.sds}
    assert found.pop("sd_g__sigma_Intercept").name == "student_t"
    scales = {"sd_h__Intercept": 1, "sd_g__Intercept": 2, "sd_g__x": 3}
    assert found == {name: Density("normal", (0, scale), 0, 9) for name, scale in scales.items()}
    assert "normal(0, 2) sd Intercept g (vectorized)" in rows(
        model, "prior", "class", "coef", "group", "source"
    )


def test_class_b_spares_a_centred_intercept_only():
    centred, uncentred = (
        model_of(bf("y ~ x", center=each), prior=set_prior(NORMAL)) for each in (True, False)
    )
    assert [each.prior.name for each in centred.predictors[0].coefficients] == ["student_t", "normal"]
    assert [each.prior.name for each in uncentred.predictors[0].coefficients] == ["normal", "normal"]
    assert not uncentred.predictors[0].design.centres.any()
    assert "at its mean" in repr(centred.priors)
    assert "at its mean" not in repr(uncentred.priors)


def test_defaults_follow_offsets_and_links():
    data = DATA.assign(y=np.resize([10.0, 20, 30], len(DATA)), shift=1.25)
    offset = model_of("y ~ x + offset(shift)", data).predictors[0].coefficients[0]
    assert offset.prior.args == (3, 18.75, 14.8)
    logged = model_of("y ~ x", data, family=brmsfamily("gaussian", "log"))
    assert rows(logged, "prior")[-2:] == ["student_t(3, 3, 2.5)", "student_t(3, 0, 14.8)"]
    for link, scale in (("identity", 14.8), ("log", 2.5)):
        model = model_of(bf("y ~ x", "sigma ~ 1"), data, family=brmsfamily("gaussian", link_sigma=link))
        assert model.predictors[1].coefficients[0].prior.args == (3, 0, scale)


def test_the_shift_stays_below_the_least_response():
    least = DATA.rt.min()
    for prior, name in ((None, "uniform"), (set_prior("normal(100, 50)", "ndt", ub="min_Y"), "normal")):
        ndt = model_of("rt ~ x", family="shifted_lognormal", prior=prior).responses[0].scalars["ndt"].prior
        assert (ndt.name, ndt.lower, ndt.upper) == (name, 0, least)


def test_coefficients_and_responses_may_be_named_as_written():
    prior = set_prior(NORMAL, coef="I(x^2)", resp="total_time")
    model = model_of("mvbind(y, total_time) ~ I(x^2)", prior=prior)
    assert [each.coefficients[1].prior.name for each in model.predictors] == ["flat", "normal"]
    assert model.response_position("total_time") == model.response_position("totaltime") == 1


@pytest.mark.parametrize(
    ("formula", "prior", "message"),
    [
        ("y ~ freq", set_prior(NORMAL, coef="frq"), "Did you mean 'freq'"),
        ("y ~ x", set_prior(NORMAL, coef="Intercept"), "class_='Intercept'"),
        ("y ~ x", set_prior(NORMAL, "intercept"), "Did you mean 'Intercept'"),
        ("y ~ x + (1 | g)", set_prior("lkj(2)", "cor"), "no class 'cor'"),
        ("y ~ x + (x | g)", set_prior(NORMAL, "sd", coef="x"), "group='g'"),
        ("y ~ x + (x | g)", set_prior(NORMAL, "sd", group="G"), "Did you mean 'g'"),
        ("mvbind(y, rt) ~ x", set_prior(NORMAL), "resp='rt'"),
        (bf("y ~ x", "sigma ~ x"), set_prior(NORMAL, "sigma"), "class_='Intercept', dpar='sigma'"),
        ("y ~ x", set_prior(NORMAL) + set_prior("normal(0, 2)"), "Duplicated"),
        ("y ~ (x | g)", set_prior("lkj(2)", "L") + set_prior("lkj(3)", "cor"), "Duplicated"),
        ("y ~ (x | g)", set_prior(NORMAL, "cor"), "takes lkj"),
        ("y ~ (x | g)", set_prior("lkj(2)", "sd"), "belongs on class cor"),
        ("y ~ (x | g)", set_prior("inv_wishart(1, 1)", "cor"), "more than 1 degrees"),
        ("y ~ (x | g)", set_prior("inv_wishart(3, [[1]])", "cor"), "2 by 2"),
        ("y ~ (x | g)", set_prior("inv_wishart(3, 1)", "cor") + set_prior(NORMAL, "sd"), "inverse-Wishart"),
        (bf("mvbind(y, rt) ~ 1", "sigma ~ x"), set_prior("inv_wishart(3, 1)", "rescor"), "free sigma"),
        ("y ~ x", set_prior("uniform(-2, -1)", "sigma"), "no probability"),
        ("y ~ x", set_prior("constant(-1)", "sigma"), "no probability"),
        ("y ~ x", set_prior("constant(0)", "sigma"), "cannot be constant"),
        ("y ~ x", set_prior(NORMAL, "sigma", lb=-1), "between 0 and inf"),
        ("y ~ mo(o)", set_prior("dirichlet(1, 2)", "simo", coef="moo1"), "or 3"),
        (bf("o ~ x", family="cumulative"), set_prior("uniform(-5, 5)", "Intercept"), "Thresholds"),
        (bf("y ~ x", sigma=1), set_prior(NORMAL, "sigma"), "fixes sigma"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused_with_its_mend(formula, prior, message):
    with pytest.raises(BrmspyError, match=message):
        model_of(formula, prior=prior)


def test_prior_only_sampling_names_the_improper_priors():
    with pytest.raises(BrmspyError, match="b_freq") as caught:
        model_of("y ~ x + freq", prior=set_prior(NORMAL, coef="x"), sample_prior="only")
    assert "b_x" not in str(caught.value)


def test_an_inverse_wishart_covers_its_sds():
    priors = set_prior("inv_wishart(4, 2)", ["cor", "rescor"])
    model = model_of("mvbind(y, rt) ~ (1 |p| g) + (1 | h)", prior=priors, sample_prior="only")
    assert (
        model.residuals.correlation.prior.scale
        == model.blocks[0].correlations[0].prior.scale
        == ((2, 0), (0, 2))
    )
    assert [sd.prior.name for block in model.blocks for sd in block.sds] == ["flat"] * 2 + ["student_t"] * 2
    assert improper_parameters(model) == []
    draws = parameter_prior_draws(model, np.random.default_rng(0), 2000)
    assert stats.kstest(draws["sigma_rt"] ** 2, stats.invgamma(1.5).cdf).pvalue > 1e-4


def test_an_inverse_wishart_on_one_variance_is_an_inverse_gamma():
    model = model_of("y ~ (1 | g)", prior=set_prior("inv_wishart(4, 6)", ["sd", "sigma"]))
    draws = parameter_prior_draws(model, np.random.default_rng(0), 2000)
    for name in ("sigma", "sd_g__Intercept"):
        assert stats.kstest(draws[name] ** 2, stats.invgamma(2, scale=3).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("text", "class_", "message"),
    [
        ("inv_wishart(4, 6)", "cor", 'put inv_wishart on class_="sd"'),
        ("inv_wishart(4, 6)", "Intercept", "belongs on class"),
        ("inv_wishart(4, [[1, 0], [0, 1]])", "sd", "must be one number"),
    ],
)
def test_a_misplaced_inverse_wishart_is_told_its_place(text, class_, message):
    with pytest.raises(BrmspyError, match=message):
        model_of("y ~ (1 | g)", prior=set_prior(text, class_))


def test_prior_columns_are_shared_unless_a_coefficient_has_its_own():
    formula = 'y ~ x + freq + (x | g) + (1 | gr(h, dist = "student"))'
    rng = np.random.default_rng(0)
    shared = {"prior_Intercept", "prior_sigma", "prior_sd_g", "prior_sd_h", "prior_df_h", "prior_cor_g"}
    assert set(prior_draws(model_of(formula), rng, 5)) == shared
    assert set(prior_draws(model_of(formula, prior=set_prior(NORMAL)), rng, 5)) == shared | {"prior_b"}
    draws = prior_draws(model_of(formula, prior=set_prior("normal(5, 0.1)", coef="x")), rng, 1000)
    assert set(draws) == shared | {"prior_b_x"}
    assert draws["prior_b_x"].mean() == pytest.approx(5, abs=4 * 0.1 / math.sqrt(1000))
    assert draws["prior_df_h"].min() >= 1


def test_priors_that_no_longer_match_can_be_dropped():
    kept = set_prior(NORMAL, "sd", group="g")
    gone = set_prior(NORMAL, "sd", "freq", "g") + set_prior(f"inv_wishart(5, {np.eye(3).tolist()})", "cor")
    model = build_model(specify("y ~ (x | g)", prior=kept + gone), DATA, drop_unmatched=True)
    assert model.specification.priors == kept.items
    assert model.blocks[0].correlations[0].prior.name == "lkj"


def test_a_prior_table_pickles_and_gives_back_the_users_priors():
    prior = set_prior(NORMAL)
    table = pickle.loads(pickle.dumps(PriorFrame.of(model_of("y ~ x", prior=prior).priors)))
    assert specify("y ~ x", prior=table).priors == prior.items
    assert table.source.tolist() == ["user", "(vectorized)", "default", "default"]
