"""`power`, against the noncentral t and the normal's closed forms; and how its runs are scheduled."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import brmspy as bp
from brmspy.planning import replicates
from brmspy.planning.analyses import ByLikelihood
from tests.monte_carlo import assert_near

FORMULA = "y ~ cond + (1 + cond | subj)"
DESIGN = bp.factorial(subj=10, within={"cond": [-0.5, 0.5]}, repeats=4)
TRUTH = {"b_Intercept": 6, "b_cond": 0.6, "sd_subj__Intercept": 1.5, "sd_subj__cond": 1, "sigma": 0.4}
TRUTH["cor_subj__Intercept__cond"] = 0.2
SD = (1 + 2 * 0.4**2 / 4) ** 0.5
"""Of a subject's mean difference."""
QUICK = {"method": "likelihood", "seed": 1, "cores": 1}


def t_power(shift, freedom):
    critical = stats.t.isf(0.025, freedom)
    return stats.nct.sf(critical, freedom, shift) + stats.nct.sf(critical, freedom, -shift)


def assert_rates(found, exact, n):
    assert_near(found, exact, np.sqrt(np.multiply(exact, np.subtract(1, exact)) / n))


@pytest.fixture(scope="module")
def plan():
    sizes = {"subj": [10, 20, 40]}
    return bp.power(FORMULA, DESIGN, TRUTH, test="cond", sizes=sizes, effects=[0, 0.6], n=600, **QUICK)


def test_a_paired_design_has_the_power_of_the_noncentral_t(plan):
    table = plan.table
    columns = ["subj", "b_cond", "power", "lower", "upper", "type_s", "type_m", "coverage", "width", "failed"]
    assert list(table) == columns
    assert_rates(table.power, t_power(table.b_cond / SD * table.subj**0.5, table.subj - 1), 600)
    assert_rates(table.power[table.b_cond == 0].mean(), 0.05, 1800)
    assert_rates(table.coverage, [0.95] * 6, 600)
    assert not table.failed.any()
    exact = stats.binomtest(round(table.power[1] * 600), 600).proportion_ci(method="wilson")
    np.testing.assert_allclose(table.loc[1, ["lower", "upper"]].to_numpy(float), exact)


def test_sign_and_magnitude_errors_are_those_of_the_t_test(plan):
    rng = np.random.default_rng(0)
    means, errors = rng.normal(0.6, SD / 10**0.5, 10**6), SD * np.sqrt(rng.chisquare(9, 10**6) / 90)
    reach = stats.t.isf(0.025, 9) * errors
    won, row = means[abs(means) > reach], plan.table.iloc[1]
    assert_near(row.type_m, abs(won).mean() / 0.6, won.std() / 0.6 / (600 * row.power) ** 0.5)
    assert_near(row.width, 2 * reach.mean(), 2 * reach.std() / 600**0.5)
    assert row.type_s < 0.02
    assert plan.table.loc[0, ["type_s", "type_m"]].isna().all()


def test_the_required_size_is_that_of_the_noncentral_t(plan):
    with pytest.warns(bp.BrmspyWarning, match="not crossed from 10 to 40"):
        null, found = plan.required(0.8).to_dict("records")
    exact = optimize.brentq(lambda n: t_power(0.6 / SD * n**0.5, n - 1) - 0.8, 5, 100)
    assert_near(found["Estimate"], exact, found["Est.Error"], slack=0.3)
    assert 0.3 < found["Est.Error"] < 2
    assert found["lower"] < found["Estimate"] <= found["subj"]
    assert np.isnan(null["subj"])
    assert f"needs subj = {found['subj']:.0f}" in plan.paragraph


def test_groups_of_subjects_have_the_power_of_the_two_sample_t():
    design = bp.factorial(subj=6, between={"subj": {"group": ["a", "b"]}}, repeats=2)
    truth = {"b_Intercept": 0, "b_groupb": 1, "sd_subj__Intercept": 1, "sigma": 0.5}
    sizes, tests = {"subj": 16, "repeats": 5}, ["groupb", "groupb > 0"]
    table = bp.power(
        "log(y) ~ group + (1 | subj)", design, truth, test=tests, sizes=sizes, n=1000, **QUICK
    ).table
    shift = 1 / np.sqrt((1 + 0.25 / 5) * 4 / 16)
    assert_rates(table.power, [t_power(shift, 14), stats.nct.sf(stats.t.isf(0.05, 14), 14, shift)], 1000)


KNOWN = [bp.prior("constant(1)", class_="sigma"), bp.prior("normal(0, 1)", class_="b")]
UNITS = pd.DataFrame({"x": np.ones(24)})
"""With sigma known, the posterior is normal(24 / 25 mean(y), 1 / 5)."""


def above(estimate, effect):
    return stats.norm.sf(estimate * 25 / 24, effect, 24**-0.5)


@pytest.mark.parametrize(
    ("effect", "goal", "exact"),
    [
        (0.4, {"test": "x"}, above(0.392, 0.4)),
        (0.0, {"test": "x = 0", "rope": (-0.55, 0.55)}, 1 - 2 * above(0.55 - 0.392, 0)),
        (0.6, {"test": "x", "bayes_factor": 10}, above((2 * np.log(50)) ** 0.5 / 5, 0.6)),
    ],
)
def test_sampling_has_the_power_of_the_exact_posterior(effect, goal, exact):
    """Each decision is compared too, but for those within five Monte Carlo errors of the threshold."""
    n = 8 if "bayes_factor" in goal else 80
    plan = bp.power("y ~ 0 + x", UNITS, {"b_x": effect}, prior=KNOWN, n=n, seed=1, cores=1, **goal)
    assert_rates(plan.table.power, exact, n)
    rows = plan.replicates
    edge = optimize.brentq(lambda at: above(at, effect) - (exact if effect else (1 - exact) / 2), 0, 1)
    clear = abs(rows.Estimate.abs() - edge) > 0.1
    assert (rows.success == ((rows.Estimate.abs() > edge) == bool(effect)))[clear].all()
    np.testing.assert_allclose(rows["Est.Error"].mean(), 0.2, rtol=0.1)


def test_assurance_averages_over_the_pilot_s_posterior():
    pilot = bp.brm("y ~ 0 + x", UNITS.assign(y=np.linspace(-1, 1.625, 24)), prior=KNOWN, seed=1)
    given = {"test": "x > 0", "sizes": {"rows": 200}, "n": 1000, **QUICK}
    rows = bp.power(pilot, assurance=True, **given).replicates
    assert_near(rows.truth.std(), 0.2, 0.2 / 1000**0.5)
    assert_rates(rows.success.mean(), stats.norm.sf(1.653 / 200**0.5, 0.3, (0.04 + 1 / 200) ** 0.5), 700)
    assert bp.power(pilot, **given | {"n": 2}).replicates.truth[0] == pytest.approx(pilot.fixef().iloc[0, 0])


def test_a_coefficient_that_depends_on_the_rows_is_still_covered():
    truth = {"b_Intercept": 0, "b_polyx21": 5, "b_polyx22": 5, "sigma": 1}
    frame, sizes = pd.DataFrame({"x": np.arange(20.0)}), {"rows": 80}
    plan = bp.power("y ~ poly(x, 2)", frame, truth, test="polyx22", sizes=sizes, width=4, n=300, **QUICK)
    assert plan.replicates.truth[0] == pytest.approx(10)
    assert_rates(plan.table.coverage, 0.95, 300)
    assert_rates(plan.table.power, stats.chi2.cdf(77 * (2 / stats.t.isf(0.025, 77)) ** 2, 77), 300)


def test_failures_count_against_the_power_and_are_listed():
    design, truth = bp.factorial(subj=6, within={"x": [0, 1]}), {"b_Intercept": -1, "b_x": 3}
    with pytest.warns(bp.BrmspyWarning, match="fits failed, and count against the power"):
        plan = bp.power("y ~ x", design, truth, family="bernoulli", test="x", n=40, **QUICK)
    assert 5 < plan.table.failed[0] == len(plan.failures) < 40
    assert plan.table.power[0] == plan.replicates.success.sum() / 40
    assert "separate the outcomes" in str(plan)


def test_observe_changes_the_data_that_are_fitted():
    given = {"test": "cond", "n": 5, **QUICK}
    whole = bp.power(FORMULA, DESIGN, TRUTH, **given).replicates
    doubled = bp.power(FORMULA, DESIGN, TRUTH, observe=lambda data, rng: data.assign(y=2 * data.y), **given)
    np.testing.assert_allclose(
        doubled.replicates[["lower", "upper"]], 2 * whole[["lower", "upper"]], atol=1e-3
    )


def test_any_executor_gives_the_same_result(monkeypatch):
    def run(**options):
        return bp.power(FORMULA, DESIGN, TRUTH, test="cond", n=230, **QUICK | options).replicates

    here = run()
    with ThreadPoolExecutor(3) as threads:
        pd.testing.assert_frame_equal(run(executor=threads), here, check_exact=True)
    monkeypatch.setattr(replicates, "WORTH_PROCESSES", 0)
    pd.testing.assert_frame_equal(run(cores=2), here, check_exact=True)


def test_the_batches_of_a_worker_that_dies_are_run_here(monkeypatch):
    parent = os.getpid()

    def observe(data, rng):
        return data if os.getpid() == parent else os._exit(1)

    def run(cores):
        given = {"test": "cond", "n": 5, "observe": observe, **QUICK, "cores": cores}
        return bp.power(FORMULA, DESIGN, TRUTH, **given).replicates

    monkeypatch.setattr(replicates, "WORTH_PROCESSES", 0)
    monkeypatch.setattr(ByLikelihood, "batch_size", 1)
    with pytest.warns(bp.BrmspyWarning, match="A worker died"):
        pd.testing.assert_frame_equal(run(2), run(1))


def test_an_interrupted_run_resumes_with_its_seed(monkeypatch, tmp_path):
    batch, started = replicates._batch, []

    def counted(trial, numbers):
        started.append(numbers.start)
        if started == [0, 100, 200]:
            raise KeyboardInterrupt
        return batch(trial, numbers)

    def run(**options):
        return bp.power(FORMULA, DESIGN, TRUTH, test="cond", n=210, method="likelihood", cores=1, **options)

    monkeypatch.setattr(replicates, "_batch", counted)
    with pytest.raises(KeyboardInterrupt):
        run(file=tmp_path / "plan")
    resumed = run(file=tmp_path / "plan")
    assert started.count(0) == 1
    started[:] = ["finished"]
    for saved in (run(file=tmp_path / "plan"), bp.load(tmp_path / "plan")):
        pd.testing.assert_frame_equal(saved.table, resumed.table)
    assert started == ["finished"]
    pd.testing.assert_frame_equal(run(seed=resumed.seed).replicates, resumed.replicates)
    with pytest.warns(bp.BrmspyWarning, match="alpha"):
        run(file=tmp_path / "plan", alpha=0.01)


def test_it_plots_and_reports(plan, tmp_path):
    assert len(plan.plot(labels={"subj": "Subjects"}).axes[0].containers) == 2
    text = plan.report(tmp_path / "plan.html").read_text()
    assert "<svg" in text or "<img" in text
    assert "Satterthwaite" in text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"test": "cnd"}, "Did you mean 'cond'"),
        ({"test": "sigma"}, "only coefficients"),
        ({"sizes": {"subject": [5]}}, "subject"),
        ({"sizes": {"subj": [0]}}, "whole number"),
        ({"effects": {"b_x": [1]}}, "no parameter 'b_x'"),
        ({"bayes_factor": 10}, "no Bayes factor"),
        ({"bayes_factor": 10, "method": "brm"}, "no Bayes factor, because"),
        ({"rope": (1, 0)}, "ascending"),
        ({"rope": (0, 1), "width": 1}, "different criteria"),
        ({"n": 0}, "whole number"),
        ({"nsim": 10}, "no argument 'nsim'"),
        ({"assurance": True}, "a fit's posterior"),
        ({"family": "student", "parameters": TRUTH | {"nu": 4}}, "student family"),
        ({"formula": "y | cens(c) ~ cond + (1 + cond | subj)"}, "observe="),
    ],
)
def test_faulty_requests_are_refused(changes, words):
    given = {"formula": FORMULA, "design": DESIGN, "parameters": TRUTH, "test": "cond", **QUICK}
    with pytest.raises(bp.BrmspyError, match=words):
        bp.power(**given | changes)


@pytest.fixture(scope="module")
def three_levels():
    design = bp.factorial(subj=6, within={"cond": ["a", "b", "c"]}, repeats=2)
    truth = {"b_Intercept": 0, "b_condb": 9, "b_condc": 4, "sd_subj__Intercept": 1, "sigma": 1}
    return bp.lmer("y ~ cond + (1 | subj)", bp.simulate("y ~ cond + (1 | subj)", design, truth, seed=1))


@pytest.mark.parametrize("levels", ["bac", "cba", "ca"])
def test_a_pilots_coefficient_keeps_its_meaning_on_another_design(three_levels, levels):
    design = bp.factorial(subj=8, within={"cond": list(levels)}, repeats=2)
    rows = bp.power(three_levels, design, test="condc", effects=[1], n=20, **QUICK).replicates
    assert np.allclose(rows["truth"], 1)
    assert_near(rows["Estimate"].mean(), 1, rows["Est.Error"].mean() / 20**0.5)
    assert list(bp.simulate(three_levels, design)["cond"].cat.categories) == list(levels)


def test_a_design_without_the_pilots_reference_level_is_refused(three_levels):
    with pytest.raises(bp.BrmspyError, match="change their meaning"):
        bp.power(three_levels, bp.factorial(subj=8, within={"cond": ["b", "c"]}), test="condc", n=2, **QUICK)


def test_observing_the_rows_in_another_order_changes_no_truth():
    def shuffled(data, rng):
        return data.sample(frac=1, random_state=rng)

    found = bp.power(FORMULA, DESIGN, TRUTH, test="cond", observe=shuffled, n=2, **QUICK)
    assert np.allclose(found.replicates["truth"], 0.6)


@pytest.mark.parametrize(
    ("contrasts", "name", "coding"),
    [
        (None, "fb", "treatment coding, reference level 'a'"),
        ({"f": "deviation"}, "f1", "deviation coding, 'a' = 0.5, 'b' = -0.5"),
    ],
)
def test_the_paragraph_has_the_contrasts(contrasts, name, coding):
    design = bp.factorial(subj=8, within={"f": ["a", "b"]}, repeats=3)
    truth = {"b_Intercept": 0, f"b_{name}": 1, "sd_subj__Intercept": 0.5, "sigma": 1}
    found = bp.power("y ~ f + (1 | subj)", design, truth, test=name, contrasts=contrasts, n=2, **QUICK)
    assert f"The factor f had {coding}." in found.paragraph
    pilot = bp.lmer("y ~ f + (1 | subj)", design.assign(y=np.cos(np.arange(48))), contrasts=contrasts)
    assert coding in bp.power(pilot, design, test=name, n=2, **QUICK).paragraph


def test_the_paragraph_has_the_link_and_the_values_as_stated():
    truth = {"b_Intercept": 0.1234, "b_cond": 1, "sd_subj__Intercept": 0.5}
    family = bp.bernoulli(link="probit")
    found = bp.power("y ~ cond + (1 | subj)", DESIGN, truth, test="cond", family=family, n=2, **QUICK)
    assert "bernoulli (probit link)" in found.paragraph and "b_Intercept = 0.1234," in found.paragraph


@pytest.mark.parametrize("term", ["(1 | gr(subj, cov = A))", "(1 | subj) + fcor(A)"])
def test_likelihood_fits_refuse_matrices_without_asking_for_them(term):
    data = DESIGN.assign(y=np.arange(len(DESIGN)))
    with pytest.raises(bp.BrmspyError, match="likelihood fit cannot have"):
        bp.glmer(f"y ~ {term}", data, family="poisson")
    with pytest.raises(bp.BrmspyError, match="likelihood fit cannot have"):
        bp.lmer(f"y ~ {term}", data)
