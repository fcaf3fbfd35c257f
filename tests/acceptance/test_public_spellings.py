"""Every documented spelling works, and its tables have the documented shape."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import brmspy as bp
from tests.acceptance.users import LONG, SHORT, STATISTICS, quick
from tests.monte_carlo import assert_mixes

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
FORMULA = "log(rt) ~ so + (1 + so | subj + item)"
ROWS, DRAWS = 48, 500


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(5)
    frame = pd.MultiIndex.from_product([range(8), range(6)], names=["subj", "item"]).to_frame(index=False)
    is_object = (frame.subj + frame.item) % 2 == 0
    log_rt = 6 - 0.4 * is_object + rng.normal(0, 0.3, 8)[frame.subj] + rng.normal(0, 0.2, ROWS)
    return frame.assign(
        so=np.where(is_object, "object", "subject"),
        group=np.where(frame.subj < 4, "young", "old"),
        rt=np.exp(log_rt),
        x=rng.normal(size=ROWS),
        slow=log_rt > 5.8,
    ).set_axis(range(100, 100 + ROWS))


@pytest.fixture(scope="module")
def fit(data, tmp_path_factory):
    return bp.brm(
        FORMULA,
        data,
        family="gaussian",
        prior=[bp.set_prior("normal(0, 1)", class_="b")],
        contrasts={"so": "sum"},
        thin=1,
        init=None,
        control={"adapt_delta": 0.9, "max_treedepth": 12},
        parameterization="auto",
        sample_prior="no",
        backend="embedded",
        file=str(tmp_path_factory.mktemp("work") / "fits" / "maximal"),
        **SHORT,
    )


@pytest.fixture(scope="module")
def fixed(data):
    return quick("log(rt) ~ so", data, prior=bp.prior("normal(0, 1)", class_="b"))


def assert_displays(*results):
    for result in results:
        assert "object at 0x" not in repr(result)
        assert "<" in result._repr_html_()


@pytest.mark.parametrize(
    ("coding", "difference"),
    [("treatment", 1), ("sum", -2), ("deviation", -1), ("helmert", 2), ("sdif", 1), ("poly", 2**0.5)],
)
def test_each_coding_scales_the_difference(data, coding, difference):
    means = data.groupby("so").rt.mean()
    slope = bp.lmer("rt ~ so + (1 | subj)", data, contrasts={"so": coding}).fixef().Estimate.iloc[1]
    assert slope * difference == pytest.approx(means["subject"] - means["object"])


def test_a_model_can_be_seen_before_it_is_fitted(data):
    linked = bp.bf("rt ~ x + (1 |p| subj)", "sigma ~ x + (1 |p| subj)")
    joint = bp.bf("mvbind(rt, x) ~ 1 + (1 |p| subj)", rescor=True)
    added = bp.bf("rt ~ x", family=bp.brmsfamily("gamma", link="log")) + bp.bf("x ~ 1", family=bp.student())
    for formula in (linked, joint, added):
        assert "model {" in bp.stancode(formula, data)
        assert bp.standata(formula, data, parameterization="plain")["N"] == ROWS
        assert_displays(bp.get_prior(formula, data), formula)
    priors = bp.prior("normal(0, 7)", class_="b", coef="x", dpar="sigma") + bp.set_prior(
        "normal(0, 9)", class_="sd", group="subj", lb=0, ub=5
    )
    table = bp.get_prior(linked, data, family=bp.lognormal(), prior=priors)
    assert "normal(0, 7)" in repr(table) and "normal(0, 9)" in repr(table)
    assert "normal(0, 3)" in repr(
        bp.get_prior(joint, data, prior=bp.prior("normal(0, 3)", "sigma", resp="x"))
    )


def test_prior_tables_have_brms_columns(data, fit):
    for table in (bp.get_prior(FORMULA, data), fit.prior_summary()):
        assert table.columns.tolist()[:4] == ["prior", "class", "coef", "group"]
        assert table.loc[table["class"] == "Intercept", "prior"].item().startswith("student_t(3, ")


def test_summaries(fit):
    summary = fit.summary()
    columns = ["Estimate", "Est.Error", "l-95% CI", "u-95% CI", "Rhat", "Bulk_ESS", "Tail_ESS"]
    for table in (summary.fixed, summary.random["subj"], summary.spec_pars):
        assert table.columns.tolist() == columns
    assert summary.random["subj"].index.tolist() == ["sd(Intercept)", "sd(so1)", "cor(Intercept,so1)"]
    assert summary.rescor is None or summary.rescor.empty
    for point in ("mean", "median", "mode"):
        assert "l-89% CI" in fit.summary(prob=0.89, interval="hdi", point=point).fixed
    assert fit.fixef().columns.tolist() == STATISTICS
    assert fit.fixef().Estimate.tolist() == pytest.approx([5.8, -0.2], abs=0.3)
    for table in (fit.ranef()["subj"]["so1"], fit.coef()["subj"]["so1"], fit.VarCorr()["subj"]["sd"]):
        assert table.columns.tolist() == STATISTICS
    pd.testing.assert_frame_equal(bp.fixef(fit), fit.fixef())
    assert_displays(fit, bp.summary(fit), fit.ranef(), fit.VarCorr(), fit.prior_summary(), fit.diagnostics)


def test_draws_and_facts(fit, data):
    names = [
        "b_so1",
        "sd_subj__so1",
        "cor_item__Intercept__so1",
        "r_subj[0,so1]",
        "Intercept",
        "lprior",
        "lp__",
    ]
    assert fit.as_draws_df()[[*names, ".chain", ".iteration", ".draw"]].shape == (DRAWS, 10)
    assert fit.idata.posterior.sizes["chain"] == 2
    assert "log_likelihood" in fit.to_arviz(log_likelihood=True)
    found = fit.diagnostics
    assert found.divergences == fit.idata.sample_stats["diverging"].sum()
    assert (found.max_rhat, found.min_ess_bulk) == (found.table.Rhat.max(), found.table.Bulk_ESS.min())
    assert_mixes(quick(FORMULA, data, **LONG))
    assert all(isinstance(problem, str) for problem in found.problems)
    assert (fit.nobs, fit.formula, fit.backend) == (ROWS, FORMULA, "embedded")
    assert fit.update(formula="log(rt) ~ so", data=data[:40]).nobs == 40


def test_predictions(fit, data):
    new = data[:3].assign(subj=99)
    for method in (fit.posterior_epred, fit.posterior_linpred, fit.posterior_predict, fit.log_lik):
        assert method(data[:3]).shape == method(new, allow_new_levels=True).shape == (DRAWS, 3)
    for without in ("NA", np.nan, "~0"):
        typical = fit.posterior_epred(data[:1], re_formula=without)[:, 0]
        np.testing.assert_allclose(typical, fit.as_draws_df()[["b_Intercept", "b_so1"]].sum(axis=1))
    for table in (fit.fitted(data), fit.predict(data), fit.residuals()):
        assert table.index.equals(data.index) and table.columns.tolist() == STATISTICS


def test_inference_and_plots(fit, data):
    hypothesis, conditional = fit.hypothesis("so1 < 0"), fit.conditional_effects()
    assert hypothesis["Post.Prob"].iloc[0] == (fit.as_draws_df().b_so1 < 0).mean()
    assert fit.bayes_R2().columns.tolist() == STATISTICS
    assert fit.pp_check().axes and fit.plot().axes
    pairs = quick("log(rt) ~ so * group", data).emmeans("so", by="group", scale="response").pairs()
    assert_displays(hypothesis, fit.bayes_R2(), pairs)
    assert conditional["so"].estimate__.is_monotonic_increasing
    plt.close("all")


def test_saving(fit, tmp_path):
    fit.loo()
    fit.save(str(tmp_path / "m.brmspy"))
    for copy in (bp.load(str(tmp_path / "m.brmspy")), pickle.loads(pickle.dumps(fit))):
        assert repr(copy) == repr(fit) and copy.loo().elpd == fit.loo().elpd


def test_criteria(fit, data):
    folded = fit.kfold(K=2, group="subj", folds=None, seed=1, executor=None)
    for result in (bp.loo(fit), fit.waic(), fit.dic(), folded):
        assert result.ic == pytest.approx(-2 * result.elpd) and result.se > 0 and np.isfinite(result.p)
        assert result.pointwise.sum() == pytest.approx(result.elpd)
        assert_displays(result)
    for series in (fit.loo().pointwise, fit.loo().pareto_k, fit.waic().pointwise, folded.folds):
        assert series.index.equals(data.index)


def test_comparisons(fit, fixed, data):
    comparison = bp.loo_compare({"FE": fixed, "MaxME": fit}, criterion="loo")
    assert comparison.table.index.tolist() == ["MaxME", "FE"] and "MaxME" in comparison.verdict
    assert {"elpd", "se", "p", "ic", "elpd_diff", "se_diff", "p_worse", "weight"} <= set(comparison.table)
    np.testing.assert_array_equal(bp.loo(fixed, fit).table.elpd, comparison.table.elpd)
    assert len(comparison.pairwise) == 1
    assert len(bp.waic(fixed, fit).table) == len(bp.kfold(fixed, fit, K=2, seed=1).table) == 2
    factor = bp.bayes_factor(fixed, quick("log(rt) ~ 1", data))
    assert factor.bf > 1
    assert_displays(comparison, factor)


def test_pruning_and_reports(fit, fixed, tmp_path):
    result = bp.prune(fit, keep=["so | subj"], rule="cautious")
    assert result.fit.formula == result.formula
    assert "sd(so1)" in result.fit.summary().random["subj"].index
    assert isinstance(result.steps, pd.DataFrame) and isinstance(result.fixed, pd.DataFrame)
    assert_displays(result)
    for subject, suffix in ((result, "html"), (bp.loo_compare(fit, fixed), "md"), (fixed, "tex")):
        bp.report(subject, str(tmp_path / f"report.{suffix}"))
        assert "log(rt)" in (tmp_path / f"report.{suffix}").read_text(encoding="utf-8")


def test_likelihood_fits(data):
    ml, smaller = (bp.lmer(formula, data, REML=False) for formula in (FORMULA, "log(rt) ~ so + (1 | subj)"))
    assert (ml.aic, ml.bic) == pytest.approx((18 - 2 * ml.loglik, 9 * np.log(ROWS) - 2 * ml.loglik))
    assert ml.is_singular in (True, False) and ml.fixef().columns.tolist()[:2] == STATISTICS[:2]
    assert len(ml.predict(data)) == ROWS and set(ml.ranef()) == {"subj", "item"}
    binary = bp.glmer("slow ~ so + (1 | subj)", data, family="bernoulli")
    assert binary.fixef().Estimate.iloc[1] > 0
    assert_displays(ml, binary, ml.summary(), ml.VarCorr(), bp.anova(smaller, ml), bp.rePCA(ml))
