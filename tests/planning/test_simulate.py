"""`simulate`, against the distributions that its arguments state. Bounds are 4.5 Monte Carlo errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.model import specify
from brmspy.planning.scenarios import Source
from brmspy.planning.truth import named

FORMULA = "y ~ cond + (1 | subj)"
TRUTH = {"b_Intercept": 6, "b_condb": 0.05, "sd_subj__Intercept": 0.3, "sigma": 0.5}
DESIGN = bp.factorial(subj=12, item=8, within={"cond": ["a", "b"]})
ROWS = bp.factorial(row=4000)
LEAST_P = 1e-5


def assert_covariance(values, expected):
    variances = expected.diagonal()
    errors = np.sqrt((np.outer(variances, variances) + expected**2) / len(values))
    assert (abs(np.cov(values, rowvar=False) - expected) < 4.5 * errors).all()


def test_the_rows_have_the_covariance_of_the_model():
    design = bp.factorial(subj=4000, within={"x": [-1, 0, 2]})
    truth = {"b_Intercept": 1, "b_x": 2, "sd_subj__Intercept": 1.5, "sd_subj__x": 0.7, "sigma": 0.5}
    data = bp.simulate("y ~ x + (x | subj)", design, truth | {"cor_subj__Intercept__x": -0.6}, seed=1)
    y, z = data.y.to_numpy().reshape(-1, 3), np.array([[1, -1], [1, 0], [1, 2]])
    expected = z @ np.array([[2.25, -0.63], [-0.63, 0.49]]) @ z.T + 0.25 * np.eye(3)
    assert_covariance(y, expected)
    assert (abs(y.mean(axis=0) - z @ [1, 2]) < 4.5 * np.sqrt(expected.diagonal() / 4000)).all()
    assert "y" not in design


def test_related_levels_and_correlated_responses():
    matrix = pd.DataFrame(np.kron(np.eye(400), [[1, 0.8], [0.8, 2]]), range(1, 801), range(1, 801))
    truth = {"sd_row__Intercept": 2, "sigma": 0.5}
    data = bp.simulate("y ~ 0 + (1 | gr(row, cov = A))", ROWS[:800], truth, data2={"A": matrix}, seed=1)
    assert_covariance(data.y.to_numpy().reshape(-1, 2), np.array([[4.25, 3.2], [3.2, 8.25]]))
    truth = {"b_a_Intercept": 0, "b_logb_Intercept": 1, "sigma_a": 1, "sigma_logb": 2, "rescor__a__logb": 0.5}
    data = bp.simulate("mvbind(a, log(b)) ~ 1", ROWS, truth, seed=1)
    assert_covariance(np.column_stack([data.a, np.log(data.b)]), np.array([[1.0, 1], [1, 4]]))


@pytest.mark.parametrize(
    ("left", "family", "truth", "exact"),
    [
        ("log(y)", None, {"b_Intercept": 6, "sigma": 2}, stats.lognorm(2, scale=np.exp(6))),
        ("log(y - 200)", None, {"b_Intercept": 5, "sigma": 1}, stats.lognorm(1, 200, np.exp(5))),
        (
            "y",
            "shifted_lognormal",
            {"b_Intercept": 5, "sigma": 1, "ndt": 200},
            stats.lognorm(1, 200, np.exp(5)),
        ),
        ("y | trunc(lb = 3, ub = 5)", None, {"b_Intercept": 2, "sigma": 1}, stats.truncnorm(1, 3, 2)),
        ("y | cens(1 - seen)", "exponential", {"b_Intercept": 1}, stats.expon(0, np.e)),
        ("y", "beta", {"b_Intercept": 0, "phi": 6}, stats.beta(3, 3)),
    ],
)
def test_a_response_has_its_distribution_on_the_scale_of_its_column(left, family, truth, exact):
    data = bp.simulate(f"{left} ~ 1", ROWS, truth, family=family, seed=1)
    assert stats.kstest(data.y, exact.cdf).pvalue > LEAST_P
    assert "seen" not in left or (data.seen == 1).all()


def test_a_reciprocal_is_traced_back_only_while_it_can_be():
    truth = {"b_Intercept": -3, "sigma": 0.3}
    plain, inverse = (bp.simulate(f"{y} ~ 1", ROWS, truth, seed=1).y for y in ("y", "I(-1000 / y)"))
    np.testing.assert_allclose(-1000 / inverse, plain, rtol=1e-9)
    with pytest.raises(bp.BrmspyError, match="traced back"):
        bp.simulate("sqrt(y) ~ 1", ROWS, truth)


def test_categories_come_from_the_thresholds_or_from_an_empty_column():
    truth = {"b_Intercept[1]": -1, "b_Intercept[2]": 0.2, "b_Intercept[3]": 2}
    y = bp.simulate("y ~ 1", ROWS, truth, family="cumulative", seed=1).y
    shares = np.diff(special.expit([-np.inf, -1, 0.2, 2, np.inf]))
    assert stats.chisquare(y.value_counts()[[1, 2, 3, 4]], 4000 * shares).pvalue > LEAST_P
    assert y.mean() > 1
    truth = {"b_muB_Intercept": 1, "b_muA_Intercept": -1}
    with pytest.raises(bp.BrmspyError, match="empty column"):
        bp.simulate("y ~ 1", ROWS, truth, family="categorical")
    design = ROWS.assign(y=pd.Categorical([None] * 4000, ["C", "B", "A"]))
    y = bp.simulate("y ~ 1", design, truth, family="categorical", seed=1).y
    assert stats.chisquare(y.value_counts(sort=False), 4000 * special.softmax([0, 1, -1])).pvalue > LEAST_P


def test_a_diffusion_model_gets_its_choices():
    truth = {"b_Intercept": 0.5, "bs": 2, "ndt": 0.3, "bias": 0.5}
    data = bp.simulate("rt | dec(up) ~ 1", ROWS, truth, family="wiener", seed=1)
    assert stats.binomtest(data.up.sum(), 4000, special.expit(1)).pvalue > LEAST_P
    assert data.rt.min() > 0.3


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"sigma": None},
            "lacks 'sigma'. The model needs 'b_Intercept', 'b_condb', 'sigma', 'sd_subj__Intercept'",
        ),
        ({"b_condb": None, "condb": 1}, "no parameter 'condb'. Did you mean 'b_condb'. The model needs"),
        ({"sigma": -1}, "sigma must lie from 0"),
        ({"sd_subj__Intercept": -1}, "must lie from 0"),
        ({"sigma": "one"}, "one finite number"),
        ({"Intercept": 3}, "follows from the other parameters"),
    ],
)
def test_faulty_parameters_are_named(changes, words):
    truth = {name: value for name, value in (TRUTH | changes).items() if value is not None}
    with pytest.raises(bp.BrmspyError, match=words):
        bp.simulate(FORMULA, DESIGN, truth)


def test_constants_need_no_value_and_a_constant_intercept_is_the_centred_one():
    priors = [bp.prior("constant(3)", class_="Intercept"), bp.prior("constant(1e-9)", class_="sigma")]
    data = bp.simulate("y ~ x", {"x": [1.0, 2, 6]}, {"b_x": 2}, prior=priors)
    np.testing.assert_allclose(data.y, [-1, 1, 9], atol=1e-7)


def test_rows_that_lack_a_predictor_get_no_response():
    design = DESIGN.assign(cond=DESIGN.cond.where(DESIGN.item > 1)).set_axis([7] * len(DESIGN))
    data = bp.simulate(FORMULA, design, TRUTH, seed=1)
    assert (data.y.isna() == design.cond.isna()).all()


def test_priors_apply_to_the_centred_intercept_and_keep_their_order():
    priors = [bp.prior("normal(0, 1)", class_="b"), bp.prior("normal(0, 2)", class_="Intercept")]
    frame = pd.DataFrame({"x": [10.0, 20, 30]})
    source = Source.of_design(specify("y | thres(2) ~ x", "cumulative", priors), frame, None)
    drawn = named(source.model, source.points(3000, 1))
    lowest = drawn["b_Intercept[1]"] - 20 * drawn["b_x"]
    assert stats.kstest(lowest, lambda x: 1 - stats.norm.sf(x, 0, 2) ** 2).pvalue > LEAST_P
    with pytest.raises(bp.BrmspyError, match="these are flat: 'b_x'"):
        bp.simulate("y ~ x", frame)


def test_a_measured_predictor_acts_through_its_true_value():
    design = ROWS.assign(x=np.random.default_rng(0).normal(0, 2**0.5, 4000), se=1.0)
    truth = {"b_Intercept": 0, "bsp_mexse": 2, "meanme_mex": 0, "sdme_mex": 1, "sigma": 0.5}
    data = bp.simulate("y ~ me(x, se)", design, truth, seed=1)
    assert_covariance(data[["x", "y"]].to_numpy(), np.array([[2, 2], [2, 4.25]]))


def test_a_response_that_predicts_another_is_simulated_first_and_keeps_its_gaps():
    formula = bp.bf("y ~ mi(x)") + bp.bf("x | mi(se) ~ 1") + bp.set_rescor(False)
    truth = {"b_y_Intercept": 0, "b_x_Intercept": 3, "bsp_y_mix": 2, "sigma_y": 0.5, "sigma_x": 1}
    design = ROWS.assign(x=np.where(ROWS.row % 5, 0, np.nan), se=1.0)
    data = bp.simulate(formula, design, truth, seed=1)
    assert (data.x.isna() == design.x.isna()).all()
    assert_covariance(data[["x", "y"]].dropna().to_numpy(), np.array([[2, 2], [2, 4.25]]))


def test_a_response_of_a_subset_can_be_fitted_again():
    formula = bp.bf("y ~ 1") + bp.bf("z | subset(row < 9) ~ 1", family="poisson")
    truth = {"b_y_Intercept": 0, "b_z_Intercept": 3, "sigma_y": 1}
    design = ROWS[:20].assign(z=np.where(ROWS.row[:20] < 9, 0, np.nan))
    data = bp.simulate(formula, design, truth, seed=1)
    assert (data.z.isna() == design.z.isna()).all()
    assert abs(data.z.mean() - np.e**3) < 4.5 * (np.e**3 / 8) ** 0.5
    assert bp.standata(formula, data, parameterization="plain")["N"] == 20


LAGS = abs(np.subtract.outer(range(3), range(3)))


@pytest.mark.parametrize(
    ("term", "truth", "expected"),
    [
        ("ar(t, g, cov = TRUE)", {"ar[1]": 0.6}, 4 * 0.6**LAGS / 0.64),
        ("ma(gr = g)", {"ma[1]": 0.5}, np.array([[4.0, 2, 0], [2, 5, 2], [0, 2, 5]])),
        ("cosy(gr = g)", {"cosy": 0.7}, 4 * 0.7 ** np.sign(LAGS)),
    ],
)
def test_series_have_their_covariance_also_in_a_resized_design(term, truth, expected):
    source = Source.of_design(specify(f"y ~ 0 + {term}"), bp.factorial(g=5, t=3), truth | {"sigma": 2})
    simulator = source.simulator(source.points(1, 1)).resized({"g": 3000})
    assert_covariance(simulator.responses(0, np.random.default_rng(1))[0].reshape(-1, 3), expected)


def test_latent_residuals_reach_the_counts():
    truth = {"b_Intercept": 15, "cosy": 0.7, "sderr": 0.5}
    data = bp.simulate("y ~ cosy(gr = g)", bp.factorial(g=3000, t=3), truth, family="poisson", seed=1)
    assert_covariance(np.log(data.y).to_numpy().reshape(-1, 3), 0.25 * 0.7 ** np.sign(LAGS))


def test_a_fit_gives_its_estimates_with_new_group_effects():
    fit = bp.lmer(FORMULA, bp.simulate(FORMULA, DESIGN, TRUTH, seed=1))
    estimates = {f"b_{name}": value for name, value in fit.fixef()["Estimate"].items()}
    estimates |= {"sigma": fit.sigma, "sd_subj__Intercept": fit.estimates.group_covariances[0].item() ** 0.5}
    stated = bp.simulate(FORMULA, DESIGN, estimates | {"b_condb": 1}, seed=2)
    pd.testing.assert_frame_equal(bp.simulate(fit, parameters={"b_condb": 1}, seed=2), stated)
    larger = bp.simulate(fit, bp.factorial(subj=3000, within={"cond": ["b", "a"]}), seed=3)
    expected = estimates["sd_subj__Intercept"] ** 2 + fit.sigma**2 * np.eye(2)
    assert_covariance(larger.y.to_numpy().reshape(-1, 2), expected)


QUICK = {"chains": 1, "warmup": 100, "iter": 200, "seed": 1}
VISITS = bp.factorial(subj=12, within={"visit": ["pre", "mid", "post"]}).assign(
    y=np.random.default_rng(0).normal(size=36), x=np.tile([0.0, 1, 3], 12)
)


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
@pytest.mark.parametrize(
    "term",
    [
        's(factor(subj), bs = "re")',
        's(x, factor(subj), bs = "fs", k = 3)',
        't2(x, factor(subj), bs = c("cr", "re"), k = 3)',
        "car(W, gr = subj)",
    ],
)
def test_effects_by_level_in_a_special_term_are_new_in_each_data_set(term):
    ring = np.roll(np.eye(12), 1, axis=0)
    more = {"data2": {"W": (ring + ring.T, range(1, 13))}} if "W" in term else {}
    fit = bp.brm(f"y ~ {term}", VISITS, **more, **QUICK)
    first, second = (bp.simulate(fit, parameters={"sigma": 1e-6}, seed=seed).y for seed in (1, 2))
    assert (first - second).std() > 1e-3


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
@pytest.mark.parametrize(
    ("term", "truth", "expected"),
    [
        ("ar(visit, subj, cov = TRUE)", {"ar[1]": 0.6, "sigma": 0.8}, 0.6**LAGS),
        (
            "unstr(visit, subj)",
            {"cortime__pre__mid": 0.8, "cortime__pre__post": 0, "cortime__mid__post": -0.3, "sigma": 1},
            np.array([[1, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 1]]),
        ),
    ],
)
def test_another_design_keeps_the_fits_order_of_times(term, truth, expected):
    fit = bp.brm(f"y ~ {term}", VISITS, **QUICK)
    design = bp.factorial(subj=2000, within={"visit": ["mid", "post", "pre"]})
    y = bp.simulate(fit, design, truth, seed=1).y.to_numpy().reshape(-1, 3)
    assert_covariance(y[:, [2, 0, 1]], expected)


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_a_label_that_the_fit_did_not_order_has_no_place_in_a_series():
    fit = bp.brm("y ~ ar(visit, subj)", VISITS, **QUICK)
    with pytest.raises(bp.BrmspyError, match="'follow-up'.*place in time"):
        fit.fitted(pd.DataFrame({"subj": [1], "visit": ["follow-up"]}))


def test_the_levels_of_a_factor_smooth_are_resized_as_groups():
    design = bp.factorial(subj=12, between={"subj": {"arm": ["a", "b"]}}, repeats=2)
    source = Source.of_design(specify('y ~ arm + s(factor(subj), bs = "re")'), design, {})
    for size in 6, 18:
        frame = source.simulator({}).resized({"subj": size}).frame
        assert frame.groupby("arm", observed=True).subj.nunique().tolist() == [size // 2] * 2


CHAIN = bp.bf("y ~ m") + bp.bf("m ~ x") + bp.set_rescor(False)
PATHS = {"b_y_Intercept": 0, "b_y_m": 0.5, "b_m_Intercept": 1, "b_m_x": 2, "sigma_m": 1, "sigma_y": 1}


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
@pytest.mark.parametrize("from_fit", [False, True])
def test_a_response_follows_the_new_values_of_its_mediator(from_fit):
    design = bp.factorial(row=2000, within={"x": [-1, 1]})
    source = bp.brm(CHAIN, VISITS.assign(m=np.arange(36) % 5), **QUICK) if from_fit else CHAIN
    data = bp.simulate(source, design, PATHS, seed=1)
    assert_covariance(
        data[["x", "m", "y"]].to_numpy(float), np.array([[1, 2, 1], [2, 5, 2.5], [1, 2.5, 2.25]])
    )


def test_power_tests_the_stated_path_of_a_mediator():
    design = bp.factorial(row=100, within={"x": [-1, 1]})
    found = bp.power(CHAIN, design, PATHS, test="y_m", n=2, seed=1, cores=1).replicates
    np.testing.assert_allclose(found["truth"], 0.5)
    assert (abs(found["Estimate"] - 0.5) < 4.5 * found["Est.Error"]).all()


@pytest.mark.parametrize(
    ("second", "message"), [("m ~ y", "in a circle"), ("z ~ scale(y)", r"scale\(y\) takes its meaning")]
)
def test_mediators_that_cannot_be_simulated_are_refused(second, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.simulate(bp.bf("y ~ m") + bp.bf(second) + bp.set_rescor(False), ROWS.assign(m=ROWS.row), {})


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_trials_and_subsets_follow_the_response_that_sets_them():
    frame = VISITS.assign(n=2 + np.arange(36) % 9, k=2, is_in=np.arange(36) % 2 == 0)
    counts = bp.bf("k | trials(n) ~ 1", family="binomial") + bp.bf("n ~ 1", family="poisson")
    data = bp.simulate(bp.brm(counts, frame, **QUICK), parameters={"b_k_Intercept": 30}, seed=1)
    assert data.k.equals(data.n) and not data.n.equals(frame.n)
    chosen = bp.bf("y | subset(is_in) ~ 1") + bp.bf("is_in ~ 1", family="bernoulli")
    data = bp.simulate(bp.brm(chosen, frame.assign(y=frame.y.where(frame.is_in)), **QUICK), seed=1)
    assert data.y[data.is_in].notna().all()


def test_a_row_that_counts_several_times_is_as_many_observations():
    design = bp.factorial(row=5, within={"x": [0, 1]}).assign(w=4)
    truth = {"b_Intercept": 0, "b_x": 1, "sigma": 1}
    options = {"test": "x", "method": "likelihood", "n": 400, "seed": 1, "cores": 1}
    found = bp.power("y | weights(w) ~ x", design, truth, **options).replicates
    assert abs(found["Estimate"].std() / 0.1**0.5 - 1) < 4.5 / 800**0.5
    with pytest.raises(bp.BrmspyError, match="only as counts of rows"):
        bp.power("y | weights(w) ~ x", design.assign(w=1.5), truth, **options)


def test_the_true_variances_follow_a_column_that_the_design_rescales():
    truth = {"b_Intercept": 0, "sigma": 1, "sd_subj__Intercept": 2, "sd_subj__scalex": 1}
    design = bp.factorial(subj=5, within={"x": [0, 1]})
    source = Source.of_design(
        specify("y ~ (scale(x) | subj)"), design, truth | {"cor_subj__Intercept__scalex": 0}
    )
    longer = source.simulator(source.points(1, 1)).resized({"x": 4})
    found = longer.truth_for(longer.model_of(longer.responses(0, np.random.default_rng(0))))
    unit = design.x.std()  # The centre moves by 1.
    assert found["sd_subj__scalex"] == pytest.approx(longer.frame.x.std() / unit)
    assert found["sd_subj__Intercept"] == pytest.approx(np.hypot(2, 1 / unit))
    assert found["cor_subj__Intercept__scalex"] == pytest.approx(1 / np.hypot(2 * unit, 1))


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_a_monotonic_slope_needs_the_levels_of_the_fit():
    fit = bp.brm("y ~ mo(k)", VISITS.assign(k=np.arange(36) % 4), **QUICK)
    with pytest.raises(bp.BrmspyError, match=r"other levels in mo\(\)"):
        bp.power(fit, test="bsp_mok", sizes={"k": 3}, n=2, cores=1)


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
@pytest.mark.parametrize(("term", "sd"), [("s(x, k = 3)", "sds_sx_1"), ("gp(x)", "sdgp_gpx")])
def test_a_fitted_shape_stays_unless_its_sd_is_stated(term, sd):
    fit = bp.brm(f"y ~ {term}", VISITS, **QUICK)
    for stated in {}, {sd: 10}:
        first, second = (bp.simulate(fit, parameters=stated | {"sigma": 1e-6}, seed=k).y for k in (1, 2))
        assert ((first - second).std() > 1e-3) == bool(stated)


def test_a_series_is_resized_along_its_time():
    design = bp.factorial(subj=4, within={"t": [1.5, 0.5, 2.0, 1.0]})
    simulator = Source.of_design(specify("y ~ ar(t, subj)"), design, {}).simulator({})
    for size in 2, 6:
        assert sorted(set(simulator.resized({"t": size}).frame.t)) == [0.5 * (k + 1) for k in range(size)]


def test_a_study_that_loses_its_reference_level_fails():
    def observe(data, rng):
        return data[(data.f != "a") | (rng.random() < 0.5)]

    design = bp.factorial(row=8, within={"f": ["a", "b", "c"]})
    truth = {"b_Intercept": 0, "b_fb": 9, "b_fc": 9, "sigma": 1}
    with pytest.warns(bp.BrmspyWarning, match="lost or reordered"):
        found = bp.power(
            "y ~ f", design, truth, test="fc", method="likelihood", observe=observe, n=20, seed=1, cores=1
        )
    assert found.replicates["Estimate"].min() > 6 and len(found.failures)
