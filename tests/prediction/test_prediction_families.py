import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import brmspy as bp
from tests.families.cases import CASES, log_density
from tests.posterior.handmade import made_up_fit, study
from tests.prediction.studies import distribution, family_fit, predictor, with_block

FROM_ONE = ("cumulative", "sratio", "cratio", "acat", "categorical")
CATEGORIES = (*FROM_ONE, "hurdle_cumulative")


@pytest.mark.parametrize("name", CASES)
def test_means_and_log_likelihoods_are_scipys(name):
    fit, data = family_fit(name)
    new = data.iloc[[7, 2, 9, 0]].assign(x=[0.5, 1.0, 2.5, 3.0])
    means, scores, named = fit.posterior_epred(new), fit.log_lik(new), fit.as_draws_df()
    codes = np.resize(CASES[name].points, len(data))[new.index]
    for draw in (0, 5):
        for place, row in enumerate(new.itertuples()):
            truth = distribution(fit, named.iloc[draw], row)
            mean = list(truth.masses.values()) if name in CATEGORIES else truth.moment(1)
            if name == "von_mises":  # The mean direction.
                mean = 2 * np.arctan(predictor(named.iloc[draw], row))
            assert_allclose(means[draw, place], mean, rtol=1e-7)
            assert_allclose(scores[draw, place], log_density(truth, codes[place]), rtol=1e-8)


@pytest.mark.parametrize("name", CASES)
def test_new_responses_follow_the_draws_distribution(name):
    fit, data = family_fit(name)
    row = next(data.itertuples())
    truth = distribution(fit, fit.as_draws_df().iloc[3], row)
    values = fit.posterior_predict(data.iloc[[0] * 20], draw_ids=[3] * 500, seed=1) - (name in FROM_ONE)
    assert (values.dtype.kind == "i") == fit.family.is_discrete
    for point in CASES[name].points:
        assert abs((values <= point).mean() - truth.cdf(point)) < 4 * 0.5 / np.sqrt(values.size)


@pytest.mark.filterwarnings("ignore:R-squared")
@pytest.mark.parametrize("name", [name for name in CASES if name != "von_mises"])
def test_every_summary_works_for_the_family(name):
    fit, data = family_fit(name)
    fit = with_block(fit, sds=0.3)
    means = fit.posterior_epred()
    assert_allclose(fit.fitted().filter(like="Estimate").to_numpy().ravel(), means.mean(axis=0).ravel())
    assert fit.predict(seed=1).index.equals(data.index)
    if name in ("wiener", "discrete_weibull", "com_poisson"):
        with pytest.raises(bp.BrmspyError, match="variance"):
            fit.icc()
    else:
        assert ((fit.icc()["Estimate"] > 0) & (fit.icc()["Estimate"] < 1)).all()
    typical = fit.posterior_epred(pd.DataFrame({"x": [data.x.mean()]}), re_formula="NA")
    per_trial = 12 if "binomial" in name and "neg" not in name else 1
    assert_allclose(fit.emmeans(scale="response").draws * per_trial, typical.reshape(fit.ndraws, -1))
    assert np.isfinite(fit.emtrends(var="x", scale="response", average="population").draws).all()
    if name in CATEGORIES:
        assert_allclose(fit.predict(), means.mean(axis=0))
        with pytest.raises(bp.BrmspyError, match="no residuals"):
            fit.residuals()
    else:
        errors = fit.residuals(method="posterior_epred", summary=False)
        assert_allclose(errors, data.y.to_numpy() - means)


def test_linear_predictors_and_parameters():
    data = study()
    fit = made_up_fit(bp.bf("y ~ x + (1 | g)", "sigma ~ x + (1 | g)"), family="student")
    named, row = fit.as_draws_df(), next(data.itertuples())
    log_sigma = predictor(named, row, "sigma")
    assert_allclose(fit.posterior_linpred()[:, 0], predictor(named, row))
    assert_allclose(fit.posterior_linpred(dpar="sigma")[:, 0], log_sigma)
    assert_allclose(fit.posterior_linpred(dpar="sigma", transform=True)[:, 0], np.exp(log_sigma))
    assert_allclose(fit.fitted(dpar="sigma").iloc[0, 0], np.exp(log_sigma).mean())
    assert_allclose(fit.fitted(dpar="sigma", scale="linear", robust=True).iloc[0, 0], log_sigma.median())
    assert_allclose(fit.posterior_epred(dpar="nu")[:, 7], named["nu"])


def test_thresholds_give_cumulative_probabilities():
    fit = made_up_fit(bp.bf("rating ~ x", "disc ~ 0 + z"), family="cumulative")
    below = special.expit(fit.posterior_linpred(incl_thres=True))
    assert_allclose(below, fit.posterior_epred().cumsum(axis=-1)[..., :-1])


def test_the_inverse_link_of_a_categorical_model_gives_probabilities():
    fit = made_up_fit("f ~ x + (1 | g)", family="categorical")
    probabilities = special.softmax(np.pad(fit.posterior_linpred(), ((0, 0), (0, 0), (1, 0))), axis=-1)
    assert_allclose(fit.posterior_linpred(transform=True), probabilities)
    assert_allclose(fit.posterior_epred(dpar="mu"), probabilities)
    assert_allclose(fit.posterior_linpred(dpar="mub", transform=True), fit.posterior_linpred()[..., 0])


def test_simulated_ratings_keep_a_scale_that_starts_at_zero():
    fit = made_up_fit("dose ~ x", family="cumulative")
    assert set(np.unique(fit.posterior_predict(seed=1))) == {0, 1, 2, 3}
    assert list(fit.predict().columns) == [f"P(Y = {k})" for k in range(4)]


def test_truncation_weights_and_censoring():
    data = study().assign(w=np.resize([1, 2.5], 60), c=np.resize(["none", "none", "right"], 60))
    fit = made_up_fit("y | trunc(lb = -3) + weights(w) + cens(c) ~ x", data)
    mu, sigma = fit.posterior_linpred()[:3], fit.as_draws_df()[["sigma"]].to_numpy()[:3]
    truth = stats.truncnorm((-3 - mu) / sigma, np.inf, mu, sigma)
    assert_allclose(fit.posterior_epred(data[["x"]])[:3], truth.mean())
    expected = data.w.to_numpy() * np.where(data.c == "right", truth.logsf(data.y), truth.logpdf(data.y))
    assert_allclose(fit.log_lik(data)[:3], expected)
    assert fit.posterior_predict(seed=1).min() >= -3
    with pytest.warns(bp.BrmspyWarning, match="censored in 20 rows"):
        fit.residuals()


def test_correlated_responses_are_scored_and_simulated_jointly():
    data = study()
    fit = made_up_fit(bp.bf("mvbind(y, y2, z) ~ x + (1 |p| g)", rescor=True))
    named, means = fit.as_draws_df().iloc[4], fit.posterior_epred()[4]
    sds, rho = named[["sigma_z", "sigma_y"]].to_numpy(dtype=float), named["rescor__y__z"]
    covariance = np.outer(sds, sds) * [[1, rho], [rho, 1]]
    truth = stats.multivariate_normal(cov=covariance).logpdf(data[["z", "y"]] - means[:, [2, 0]])
    assert_allclose(fit.log_lik(data.drop(columns="y2"), resp=["z", "y"])[4], truth)
    assert_allclose(fit.log_lik(combine=False)[4, :, 0], stats.norm.logpdf(data.y, means[:, 0], sds[1]))
    noise = (fit.posterior_predict(draw_ids=[4] * 500, seed=1) - means)[..., [2, 0]].reshape(-1, 2)
    assert_allclose(np.cov(noise.T), covariance, atol=0.05)
    assert_allclose(fit.fitted()["y2"], fit.fitted(resp="y2"))


def test_responses_of_different_families():
    fit = made_up_fit(bp.bf("y ~ x") + bp.bf("rating ~ z + (1 | g)", family="cumulative"))
    assert_allclose(fit.log_lik(), fit.log_lik(resp="y") + fit.log_lik(resp="rating"))
    assert_allclose(fit.predict()["rating"], fit.posterior_epred(resp="rating").mean(axis=0))
    assert fit.posterior_epred().shape == (1000, 60, 5)
    assert_allclose(fit.fitted(study()[["x"]], resp="y"), fit.fitted(resp="y"))
