"""Whole models with a copula: what turns it on, what it refuses, and the terms that its margins can have."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import brmspy as bp
from brmspy.criteria.rescoring import Budget, Rescoring
from brmspy.model import build_model, pointwise_log_likelihood, specify
from brmspy.model.copula import Copula
from brmspy.pilot import make_plan
from brmspy.stan import translate
from tests.posterior.handmade import made_up_fit
from tests.stan.test_exactness import density_error
from tests.stan.test_ordinal_models import DATA

TIMES = bp.bf("rt ~ x", family="lognormal")
ON = bp.set_rescor(True)


def test_it_must_be_asked_for():
    both = TIMES + bp.bf("hit ~ x", family="bernoulli")
    assert "rescor" not in set(bp.get_prior(both, DATA)["class"])
    assert isinstance(build_model(specify(both + ON), DATA).residuals, Copula)
    assert not isinstance(build_model(specify(bp.bf("mvbind(y, y2) ~ x") + ON), DATA).residuals, Copula)


@pytest.mark.parametrize(
    ("others", "words"),
    [
        (bp.bf("mvbind(hit, k, rating) ~ x", family="poisson"), "at most two discrete"),
        (bp.bf("choice ~ x", family="categorical"), "not in one order"),
        (bp.bf("rating ~ x", family="hurdle_cumulative"), "not in one order"),
        (bp.bf("k ~ x", family="hurdle_gamma"), "partly discrete"),
        (bp.bf("y ~ x", family=bp.mixture("gaussian", nmix=2)), "mixtures"),
        (bp.bf("w | dec(hit) ~ x", family="wiener"), "no quantiles"),
        (bp.bf("y | cens(hit) ~ x"), "without cens"),
        (bp.bf("y | mi() ~ x"), r"mi\(\)"),
        (bp.bf("y ~ me(x, w)"), r"me\(\)"),
        (bp.bf("y | subset(hit) ~ x"), "subset"),
        (bp.bf("y ~ ar()"), r"ar\(\)"),
    ],
)
def test_refusals(others, words):
    with pytest.raises(bp.BrmspyError, match=words):
        bp.stancode(TIMES + others + ON, DATA)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("short | thres(gr = f) ~ x", bp.acat("probit")),
        ("short | thres(gr = f) ~ x", bp.cratio("cloglog", threshold="sum_to_zero")),
        ("short | thres(gr = f) + weights(w) ~ x", bp.cumulative()),
        ("rating ~ cs(x)", bp.sratio()),
        ("rating ~ cs(I(x / 50))", bp.cumulative()),
    ],
)
def test_ordinal_terms(formula, family):
    model = build_model(specify(bp.bf(formula, "disc ~ 0 + v", family=family) + TIMES + ON), DATA)
    assert density_error(translate(model), 0) == pytest.approx(0, abs=1e-4)


def test_student_margins_keep_their_own_nu_and_imply_no_covariance():
    fit = made_up_fit(bp.bf("mvbind(y, y2) ~ x", family="student") + TIMES + ON, DATA)
    assert {"nu_y", "nu_y2", "rescor__y__rt"} <= set(fit.as_draws_df())
    assert list(fit.VarCorr()["residual__"]) == ["sd"]


def test_the_pilot_finds_the_correlations_and_their_spread():
    rng, truth = np.random.default_rng(0), np.array([[1, -0.6, 0.3], [-0.6, 1, 0.2], [0.3, 0.2, 1]])
    z = rng.multivariate_normal(np.zeros(3), truth, 1000)
    frame = pd.DataFrame({"hit": 1 * (z[:, 0] > 0), "rt": np.exp(z[:, 1]), "other": 1 * (z[:, 2] > 0.5)})
    formula = bp.bf("hit ~ 1", family="bernoulli") + bp.bf("rt ~ 1", family="lognormal")
    model = build_model(specify(formula + bp.bf("other ~ 1", family="bernoulli") + ON), frame)
    centres, scales = make_plan(model).coordinates.rescor_map
    partial = np.array([-0.6, 0.3, (0.2 + 0.18) / np.sqrt(0.64 * 0.91)])
    assert (np.abs(centres - ndtri((1 + partial) / 2)) < 5 * scales).all()
    assert ((scales > 0.02) & (scales < 0.1)).all()


def test_a_refit_scores_one_response_as_importance_sampling_does():
    """Both keep the density of the row's other response, given the one that is scored."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=7)
    frame = pd.DataFrame({"y": np.r_[0, y], "y2": np.r_[0.7, y + rng.normal(0, 0.3, 7)]})
    fit = bp.brm(bp.bf("mvbind(y, y2) ~ 1") + ON, frame, seed=1)
    smoothed, budget = fit.loo(resp="y2", method="psis"), Budget(0, 0, refits=1)
    ((_, found),) = Rescoring(fit.posterior, smoothed.scored, 1.0 * (frame.index == 0), 1, budget)
    error = np.sqrt(found.variance + smoothed.pointwise_mcse[0] ** 2)
    assert found.elpd == pytest.approx(smoothed.pointwise[0], abs=4.5 * error)
    joint, own = (
        pointwise_log_likelihood(fit.posterior.model, found.draws, slice(1), each)[:, 0] for each in (None, 1)
    )
    assert np.corrcoef(found.log_weights, joint - own)[0, 1] > 0.99
