"""LOO where Pareto k is high, and its predictions, against closed forms and quadrature."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import brmspy as bp
from brmspy.criteria import Budget, rescoring
from brmspy.criteria.own_effects import ConditionalLikelihood
from brmspy.criteria.psis import heavy_tail_factor, leave_out
from brmspy.criteria.row_integration import RowIntegrator
from brmspy.model import pointwise_log_likelihood, select_draws
from tests.monte_carlo import assert_near
from tests.posterior.handmade import made_up_fit, study
from tests.reseeding.plugin import cached_fit

quiet = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
FLAT = [bp.set_prior("", class_="Intercept"), bp.set_prior("log_uniform(-100, 100)", class_="sigma")]


def assert_scores(result, expected, slack=0.005):
    assert not result.problems and result.high_k.empty
    assert_near(result.pointwise, expected, result.pointwise_mcse, slack=slack)


@cached_fit
def crossed():
    """Known SDs make the responses jointly normal. Three rows a subject leave many a high k."""
    rng = np.random.default_rng(1)
    g, h, x = np.repeat(np.arange(12), 3), rng.permutation(36) % 9, rng.normal(size=36)
    same_g, same_h = np.equal.outer(g, g), np.equal.outer(h, h)
    covariance = 4 + same_g * (4 + np.outer(x, x)) + same_h + 0.25 * np.eye(36)
    y = rng.multivariate_normal(np.zeros(36), covariance)
    prior = [
        bp.set_prior("normal(0, 2)", class_="Intercept"),
        bp.set_prior("constant(1)", class_="sd"),
        bp.set_prior("constant(2)", class_="sd", group="g", coef="Intercept"),
        bp.set_prior("constant(0.5)", class_="sigma"),
    ]
    frame = pd.DataFrame({"y": y, "x": x, "g": g, "h": h}, index=range(100, 136))
    fit = bp.brm("y ~ 1 + (x || g) + (1 | h)", frame, prior=prior, seed=1, progress=False)
    precision = np.linalg.inv(covariance)
    return fit, y, stats.norm(y - precision @ y / np.diag(precision), np.diag(precision) ** -0.5)


def test_crossed_effects_and_slopes_are_integrated_out_exactly():
    fit, y, exact = crossed()
    result = fit.loo()
    assert_scores(result, exact.logpdf(y))
    was_high = result.influence_pareto_k > result.k_threshold
    assert was_high.sum() > 5 and (result.scored_by[was_high] != "psis").all()
    assert result.pointwise_mcse[was_high].median() < 0.05 and "by integrating out" in repr(result)
    with pytest.warns(bp.BrmspyWarning, match="LOO is unreliable. This is plain"):
        plain = fit.loo(method="psis")
    assert (plain.scored_by == "psis").all() and plain.high_k.index.equals(was_high.index[was_high])
    assert result.elpd + result.p == pytest.approx(plain.elpd + plain.p)


def test_predictions_are_those_of_the_other_rows():
    fit, y, exact = crossed()
    # At a k of 0.5 there are some 300 effective draws.
    error, ends = exact.std() / np.sqrt(300), fit.loo_predictive_interval(0.8, seed=1)
    assert_near(fit.loo_predict()["mean"], exact.mean(), error)
    assert_near(fit.loo_linpred()["mean"], exact.mean(), error)
    assert_near(np.sqrt(fit.loo_predict("var", seed=1)["var"]), exact.std(), error)
    assert_near(np.sqrt(fit.loo_epred("var")["var"] + 0.25), exact.std(), error)
    assert_near(ends[["q10", "q90"]].T, exact.ppf([[0.1], [0.9]]), 1.7 * error)
    assert_near(fit.loo_pit(seed=1), exact.cdf(y), 0.5 / np.sqrt(300))
    assert ends.index.equals(fit.data.index) and ends.attrs["high_k"] == []
    with pytest.warns(bp.BrmspyWarning, match="predictions are unreliable"):
        assert len(fit.loo_predict(method="psis").attrs["high_k"]) > 5


def test_r_squared_is_a_bayesian_bootstrap_of_the_errors():
    fit, y, _ = crossed()
    errors = y - fit.loo_predict()["mean"].to_numpy()
    weights = np.random.default_rng(0).dirichlet(np.ones(36), 20_000)
    unexplained, total = (weights @ each**2 - (weights @ each) ** 2 for each in (errors, y))
    assert stats.ks_2samp(fit.loo_R2(summary=False, seed=1)["R2"], 1 - unexplained / total).pvalue > 1e-5


@quiet
def test_quadrature_agrees_with_the_closed_form(monkeypatch):
    """With known residual SDs, the line of the quadrature holds all that the row says of its effects."""
    frame = study().assign(z=lambda d: d.y[::-1].to_numpy(), error=0.7)
    both = bp.bf("y | se(error) ~ (x | p | g)") + bp.bf("z | se(error) ~ (1 | p | g)") + bp.set_rescor(False)
    for formula, resp in ("y | se(error) ~ x + (x | g) + (x | f)", None), (both, 1), (both, None):
        posterior = made_up_fit(formula, frame, iter=400).posterior
        exact = RowIntegrator(posterior, resp)(7)
        with monkeypatch.context() as patch:
            patch.setattr(ConditionalLikelihood, "is_quadratic", False)
            found = RowIntegrator(posterior, resp)(7)
        assert np.std(found.log_weights - exact.log_weights) < 0.1
        assert found.elpd == pytest.approx(exact.elpd, abs=0.05)


@quiet
@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        (bp.bf("y ~ x + (1 | p | g)", "sigma ~ (1 | p | g)"), {}),
        ("y ~ x + (1 | gr(g, dist = 'student'))", {"family": "student"}),
        ("y | cens(late) ~ x + (1 | g)", {}),
        (bp.bf("y ~ exp(a) * x", "a ~ (1 | g)", nl=True), {"prior": bp.set_prior("normal(0, 1)", nlpar="a")}),
        ("y ~ (1 | g)", {"family": bp.mixture("gaussian", "gaussian")}),
    ],
    ids=["two predictors", "long tails", "censored", "non-linear", "mixture"],
)
def test_quadrature_agrees_with_a_fine_grid(formula, arguments):
    """One draw's parameters, with the level's effects drawn from the grid, given all of its rows."""
    frame = study().assign(late=np.resize([0, 0, 1], 60))
    posterior = made_up_fit(formula, frame, iter=2000, **arguments).posterior
    model, block, row = posterior.model, posterior.model.blocks[0], 2
    rows, width = np.flatnonzero(block.index == block.index[row]), len(block.coefs)
    axis = np.linspace(-8, 8, 2001 if width == 1 else 161)
    grid = np.stack(np.meshgrid(*[axis] * width), axis=-1).reshape(-1, width)

    def one_draw_with(effects):
        draws = select_draws(posterior.draws, np.zeros(len(effects), int))
        draws["r_1"][:, block.index[row]] = effects
        return draws

    draws = one_draw_with(grid)
    scores = pointwise_log_likelihood(model, draws, rows)
    whole = scores.sum(axis=1) + bp.model.log_effect_density(block, draws.blocks[0])[:, block.index[row]]
    exact = special.logsumexp(whole) - special.logsumexp(whole - scores[:, list(rows).index(row)])
    chosen = np.random.default_rng(0).choice(grid, posterior.n_draws, p=special.softmax(whole))
    found = RowIntegrator(replace(posterior, draws=one_draw_with(chosen)), None)(row)
    assert_near(found.elpd, exact, np.sqrt(found.variance), slack=0.002)
    assert found.variance < 1e-4


def test_counts_with_an_effect_for_each_row():
    rng = np.random.default_rng(2)
    y = rng.poisson(np.exp(rng.normal(2.5, 1, 30)))
    prior = [bp.set_prior("normal(2, 2)", class_="Intercept"), bp.set_prior("normal(0, 1)", class_="sd")]
    frame = pd.DataFrame({"y": y, "row": range(30)})
    fit = bp.brm("y ~ (1 | row)", frame, "poisson", prior=prior, seed=1, progress=False)
    centre, sd, eta = np.linspace(1, 4, 46)[:, None], np.linspace(0.4, 2.4, 41), np.arange(-6, 9, 0.02)
    effects = stats.norm(centre[..., None], sd[:, None]).pdf(eta) * 0.02
    rows = effects @ stats.poisson(np.exp(eta)[:, None]).pmf(y)
    mass = (stats.norm(2, 2).pdf(centre) * stats.norm.pdf(sd) * rows.prod(axis=2))[..., None]
    result, without = fit.loo(), (mass / rows) / (mass / rows).sum(axis=(0, 1))
    assert_scores(result, np.log((without * rows).sum(axis=(0, 1))))
    assert result.mcse < 0.15

    below = [effects @ stats.poisson(np.exp(eta)[:, None]).cdf(end) for end in (y - 1, y)]
    lower, upper = ((without * each).sum(axis=(0, 1)) for each in below)
    pit = fit.loo_pit(seed=1)
    assert_near(pit, pit.clip(lower, upper), 0.5 / np.sqrt(300))


@cached_fit
def with_outlier(value, seed=1):
    """With flat priors on the mean and on log sigma, a held-out value has a t distribution."""
    y = np.append(np.random.default_rng(0).normal(size=29), value)
    fit = bp.brm("y ~ 1", pd.DataFrame({"y": y}), prior=FLAT, seed=seed, progress=False)
    return fit, stats.t(28, y[:29].mean(), y[:29].std(ddof=1) * np.sqrt(1 + 1 / 29))


def test_moments_are_matched_where_there_is_nothing_to_integrate():
    fit, exact = with_outlier(9.0)
    result = fit.loo(reloo=False)
    assert result.scored_by[29] == "moment matching" and result.influence_pareto_k[29] > 0.7
    # Smoothing the largest weights adds a bias of about 0.03.
    assert_near(result.pointwise[29], exact.logpdf(9), result.pointwise_mcse[29], slack=0.05)
    assert result.pointwise_mcse[29] < 0.5
    assert_near(fit.loo_predict()["mean"][29], exact.mean(), 0.17 / np.sqrt(100))


@pytest.mark.parametrize("value", [9.0, 1000.0])
def test_a_refit_is_accurate_however_extreme_the_row(value):
    fit, exact = with_outlier(value)
    result = fit.loo(method="psis", reloo=True)
    assert result.scored_by[29] == "refit" and not result.problems
    assert_near(result.pointwise[29], exact.logpdf(value), result.pointwise_mcse[29])
    assert result.pointwise_mcse[29] < 0.1
    assert_near(fit.loo_predict(moment_match=False)["mean"][29], exact.mean(), 0.17 / np.sqrt(1000))


@quiet
def test_refits_go_to_the_worst_rows_within_the_budget():
    fit, y, exact = crossed()
    plain, result = fit.loo(method="psis"), fit.loo(method="psis", max_refits=2)
    refitted = (result.scored_by == "refit").to_numpy()
    assert set(result.pointwise.index[refitted]) == set(plain.pareto_k.nlargest(2).index)
    assert_near(result.pointwise[refitted], exact.logpdf(y)[refitted], result.pointwise_mcse[refitted])
    assert len(result.high_k) == len(plain.high_k) - 2 and "reloo=True" in result.problems[0]


def test_a_costly_fit_gets_fewer_refits_unless_more_are_asked_for():
    posterior = crossed()[0].posterior
    steps = np.full((4, 1000), rescoring.MOST_REFIT_WORK / 3.5 / 4000 / 36)
    costly = replace(posterior, statistics={**posterior.statistics, "n_leapfrog__": steps})
    options = {}, {"max_refits": 7}, {"reloo": True}, {"reloo": False}, {"method": "psis"}
    assert [Budget.of(costly, **each).refits for each in options] == [3, 7, np.inf, 0, 0]
    assert Budget.of(posterior).refits == 10


def test_a_row_that_alone_estimates_a_coefficient_stays_unreliable():
    frame = with_outlier(0.0)[0].data.assign(last=np.arange(30) == 29)
    fit = bp.brm("y ~ last", frame, seed=1, progress=False)
    with pytest.warns(bp.BrmspyWarning) as caught:
        result = fit.loo()
    assert result.high_k.to_dict() == {29: np.inf} and result.scored_by[29] == "psis"
    assert "cannot be fitted without row 29" in str(caught[-1].message)


@settings(derandomize=True, max_examples=3, deadline=None)
@given(st.integers(0, 2**32))
def test_monte_carlo_errors_hold_where_the_weights_have_no_variance(seed):
    """A normal mean, which one value decides by up to 80%."""
    rng = np.random.default_rng(seed)
    share, z = rng.uniform(0.05, 0.8, (600, 1)), rng.uniform(0, 3, (600, 1))
    noise, y = np.sqrt(1 / share - 1), z / np.sqrt(share)
    means = share * y + np.sqrt(1 - share) * rng.standard_normal((600, 2000))
    found = leave_out(-0.5 * ((y - means) / noise) ** 2 - np.log(noise * np.sqrt(2 * np.pi)), 4)
    errors = found.elpd - stats.norm(0, share**-0.5).logpdf(y)[:, 0]
    ratios = errors / np.sqrt(found.variance * heavy_tail_factor(found.pareto_k))
    assert 0.6 < np.sqrt(np.mean(ratios[(found.pareto_k > 0.5) & (found.pareto_k < 0.7)] ** 2)) < 1.6


def test_r_squared_of_a_table_of_counts_is_that_of_its_people():
    table = pd.DataFrame({"f": [*"aabb"], "y": [0, 1, 0, 1], "n": [70, 30, 30, 70]})
    prior = bp.set_prior("normal(0, 10)", class_="b")
    fit = bp.brm("y | weights(n) ~ 0 + f", table, family="bernoulli", prior=prior, seed=1, progress=False)
    # Without one person, the share in that person's group is 69 or 29 of 99.
    exact = 1 - (0.7 * (30 / 99) ** 2 + 0.3 * (70 / 99) ** 2) / 0.25
    assert fit.loo_R2(seed=1)["Estimate"].item() == pytest.approx(exact, abs=0.02)


@quiet
def test_an_outliers_pit_value_has_a_finite_normal_score():
    frame = study().assign(y=lambda each: each.y + 1e3 * np.resize([1, -1], len(each)))
    pit = made_up_fit("y ~ x", frame, iter=200).loo_pit(method="psis", seed=1)
    assert np.isfinite(special.ndtri(pit)).all() and np.minimum(pit, 1 - pit).max() < 0.01


@quiet
def test_an_exact_process_is_integrated_out_as_the_dense_covariance_has_it():
    rng, x = np.random.default_rng(0), np.r_[np.arange(16.0), 3, 9]
    y, w = np.sin(x) + rng.normal(0, 0.1, 18), 1 + x / 15
    frame = pd.DataFrame({"x": x, "w": w, "y": np.exp(y)})
    fit = bp.brm("y ~ gp(x, by = w)", frame, "lognormal", chains=2, warmup=200, iter=700, seed=1)
    scores, means = [], []
    for b, sd, length, sigma in fit.as_draws_df().filter(regex="^(b_|sdgp|lscale|sigma)").to_numpy():
        kernel = np.outer(w, w) * sd**2 * np.exp(-((np.subtract.outer(x, x) / 15 / length) ** 2) / 2)
        precision = np.linalg.inv(kernel + sigma**2 * np.eye(18))
        variance = 1 / precision.diagonal()
        means.append(y - precision @ (y - b) * variance)
        scores.append(stats.norm.logpdf(y, means[-1], variance**0.5) - y)
    # Smoothed, since one raw weight can decide a row.
    weights = np.exp(array_stats.psislw(np.array(scores), axis=0)[0]).T
    found, expected = fit.loo(reloo=False, moment_match=False), np.average(np.exp(scores), 0, weights)
    assert (is_own := (found.scored_by == "process").to_numpy()).sum() > 9
    np.testing.assert_allclose(found.pointwise[is_own], np.log(expected)[is_own], atol=0.1)
    left_out = np.ravel(fit.loo_linpred(reloo=False, moment_match=False))
    np.testing.assert_allclose(left_out[is_own], np.average(means, 0, weights)[is_own], atol=0.1)
