"""Each way of cross-validating, against closed forms and quadrature."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.criteria.psis import heavy_tail_factor
from brmspy.criteria.rescoring import Budget, rescore
from tests.criteria.exact import ALL, DATA, MODELS, gaussian_evidence, gaussian_fit, predictive, rows_of
from tests.monte_carlo import assert_near

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
each_model = pytest.mark.parametrize(("fit", "evidence"), MODELS.values(), ids=MODELS)


def assert_within_error(result, expected):
    assert_near(result.pointwise, expected, result.pointwise_mcse, slack=0.005)
    # So that the bound means something, the error that the draws themselves show must be small.
    unseen = np.sqrt(heavy_tail_factor(getattr(result, "pareto_k", 0.0)))
    assert (result.pointwise_mcse / unseen).max() < 0.1


# Under the wider prior, one row's importance ratios have no variance (k is about 0.66), and so no error bar.
@pytest.mark.parametrize(
    ("fit", "evidence"),
    [MODELS["gaussian"], [partial(each, spread=0.7) for each in MODELS["bernoulli"]]],
    ids=MODELS,
)
def test_loo(fit, evidence):
    result = fit().loo()
    assert result.pointwise.index.equals(DATA.index)
    assert_within_error(result, [predictive(evidence, [row]) for row in ALL])


@each_model
def test_leave_one_group_out(fit, evidence):
    result = fit().loo(group="g", reloo=False)
    assert list(result.pointwise.index) == sorted(set(DATA.g))
    assert_within_error(result, [predictive(evidence, rows) for rows in rows_of("g")])
    assert result.se == pytest.approx(np.sqrt(8) * result.pointwise.std())


@each_model
def test_random_folds(fit, evidence):
    result = fit().kfold(3)
    folds = result.folds.to_numpy()
    assert_within_error(
        result, [predictive(evidence, [row], np.flatnonzero(folds == folds[row])) for row in ALL]
    )


@each_model
def test_held_out_groups_get_new_effects_and_are_scored_jointly(fit, evidence):
    result = fit().kfold(3, group="g")
    folds = result.folds.to_numpy()
    assert result.K == 3 and (result.folds.groupby(DATA.g).nunique() == 1).all()
    expected = [predictive(evidence, rows, np.flatnonzero(folds == folds[rows[0]])) for rows in rows_of("g")]
    assert_within_error(result, expected)


def test_held_out_groups_row_by_row():
    result = gaussian_fit().kfold(2, group="g", joint=False)
    folds = result.folds.to_numpy()
    expected = [predictive(gaussian_evidence, [row], np.flatnonzero(folds == folds[row])) for row in ALL]
    assert_within_error(result, expected)


def test_the_crossed_factor_is_named_and_can_be_left_out_too():
    result = gaussian_fit().loo(group="h")
    assert "conditional on the effects of g" in repr(result)
    assert_within_error(result, [predictive(gaussian_evidence, rows) for rows in rows_of("h")])


def test_only_groups_with_a_high_k_are_refitted():
    smoothed = gaussian_fit().loo(group="g", reloo=False)
    doubted = replace(smoothed, pareto_k=smoothed.pareto_k.mask(smoothed.pareto_k.index == "g5", 1.2))
    result = rescore(gaussian_fit().posterior, doubted, None, Budget.of(gaussian_fit().posterior))
    assert list(result.pointwise.index[result.pointwise != smoothed.pointwise]) == ["g5"]
    assert_within_error(result, [predictive(gaussian_evidence, rows) for rows in rows_of("g")])


def test_held_out_expected_values():
    fit = bp.brm("y ~ x", DATA, prior=bp.set_prior("", class_="Intercept"), seed=1, progress=False)
    result = fit.kfold(folds=np.resize(["a", "b"], 48))
    for fold in "ab":
        out = result.folds == fold
        line = np.polyfit(DATA.x[~out], DATA.y[~out], 1)
        assert result.fitted()[out].to_numpy() == pytest.approx(np.polyval(line, DATA.x[out]), abs=0.06)
    lpd = special.logsumexp(fit.log_lik(), axis=0) - np.log(fit.ndraws)
    assert result.p == pytest.approx(lpd.sum() - result.elpd)


def test_waic_and_dic_follow_their_definitions():
    fit = gaussian_fit()
    log_lik = np.asarray(fit.log_lik())
    lpd, deviance = special.logsumexp(log_lik, axis=0) - np.log(len(log_lik)), -2 * log_lik.sum(axis=1)
    assert fit.waic().pointwise.to_numpy() == pytest.approx(lpd - log_lik.var(axis=0, ddof=1))
    at_mean = -2 * stats.norm(np.mean(fit.posterior_epred(), axis=0)).logpdf(DATA.y).sum()
    assert fit.dic().p == pytest.approx(deviance.var(ddof=1) / 2)
    assert fit.dic().ic == pytest.approx(at_mean + deviance.var(ddof=1))
    assert fit.dic(penalty="mean").ic == pytest.approx(2 * deviance.mean() - at_mean)
