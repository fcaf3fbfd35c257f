"""Fits of mixtures against exact posteriors on a grid; and their search for modes."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from tests.monte_carlo import assert_means, assert_mixes, assert_sds

# Some levels have one row, which alone decides their component.
COUNTS = pd.DataFrame(
    {
        "y": [1, 3, 2, 0, 2, 9, 12, 8, 5, 4, 6, 11, 1, 7, 10, 2, 3, 13, 0],
        "g": list("aaabbcccdddefgghhij"),
    }
)


class Exact:
    """A mixture of two Poisson distributions, with normal priors on their log means."""

    def __init__(self, centres=(1.5, 1.5), is_ordered=True, by_group=False):
        line, shares = np.linspace(-1.5, 3.5, 51), (np.arange(24) + 0.5) / 24
        self.first, self.second, self.share = (
            each.ravel() for each in np.meshgrid(line, line + 0.05, shares)
        )
        prior = stats.norm.logpdf(self.first, centres[0], 0.7) + stats.norm.logpdf(
            self.second, centres[1], 0.7
        )
        prior = np.where((self.first < self.second) | (not is_ordered), prior, -np.inf)
        self.prior, self.units = prior - special.logsumexp(prior), COUNTS.g if by_group else COUNTS.index
        self.densities = stats.poisson.logpmf(
            COUNTS.y.to_numpy()[:, None, None], np.exp([self.first, self.second])
        )
        self.terms = {unit: self.term(self.units == unit) for unit in set(self.units)}
        self.joint = self.prior + sum(self.terms.values())
        self.logml, self.weights = special.logsumexp(self.joint), special.softmax(self.joint)

    def by_component(self, rows):
        return np.log([self.share, 1 - self.share]) + self.densities[np.asarray(rows)].sum(axis=0)

    def term(self, rows):
        return np.logaddexp(*self.by_component(rows))

    def without(self, row):
        """The joint density of the other rows and the parameters, by the component of this row."""
        unit = self.units[row]
        return self.joint - self.terms[unit] + self.by_component((self.units == unit) & (COUNTS.index != row))

    def assert_posterior_of(self, fit):
        values = np.column_stack([self.first, self.second, self.share])
        draws = fit.as_draws_df()[["b_mu1_Intercept", "b_mu2_Intercept", "theta1"]]
        assert_means(draws, mean := self.weights @ values)
        assert_sds(draws, np.sqrt(self.weights @ (values - mean) ** 2))


def fit_counts(centres=(1.5, 1.5), **options):
    prior = bp.set_prior(
        [f"normal({each}, 0.7)" for each in centres], class_="Intercept", dpar=["mu1", "mu2"]
    )
    return bp.brm("y ~ 1", COUNTS, bp.mixture("poisson", nmix=2, **options), prior, seed=1)


def assert_marginal_likelihood(fit, exact):
    found = fit.bridge_sampler()
    assert found.logml == pytest.approx(exact.logml, abs=5 * found.error + 0.01)


def test_ordered_components_under_priors_that_differ():
    fit, exact = fit_counts((1.8, 1.2)), Exact((1.8, 1.2))
    exact.assert_posterior_of(fit)
    assert_marginal_likelihood(fit, exact)
    second = [special.softmax(exact.by_component(COUNTS.index == row), axis=0)[1] for row in (1, 8)]
    assert_means(fit.pp_mixture(summary=False)[:, [1, 8], 1], second @ exact.weights)
    assert list(fit.pp_mixture().columns.levels[0]) == ["P(K = 1 | Y)", "P(K = 2 | Y)"]
    np.testing.assert_allclose(fit.posterior_epred(dpar="theta2")[:, 3], fit.as_draws_df().theta2)
    assert "no prior density of its own" in " ".join(str(fit.hypothesis("mu1_Intercept = 1")).split())


def test_relabellings_are_one_mode_with_the_evidence_of_all():
    fit = fit_counts(order="none")
    assert fit.posterior.modes is None
    Exact().assert_posterior_of(fit)
    assert_marginal_likelihood(fit, Exact(is_ordered=False))


@cache
def by_group():
    return fit_counts(gr="g"), Exact(by_group=True)


def test_a_mixture_by_group_has_the_exact_posterior_and_memberships():
    fit, exact = by_group()
    exact.assert_posterior_of(fit)
    assert_marginal_likelihood(fit, exact)
    second = special.softmax(exact.by_component(COUNTS.g == "d"), axis=0)[1]
    assert list(fit.pp_mixture().index) == list("abcdefghij")
    assert_means(fit.pp_mixture(summary=False)[:, 3, 1], exact.weights @ second)
    new = pd.DataFrame({"g": ["d", "new"]})
    shares = np.array([second, 1 - exact.share])
    means = (shares * np.exp(exact.second) + (1 - shares) * np.exp(exact.first)) @ exact.weights
    assert_means(fit.posterior_epred(new, allow_new_levels=True, seed=1), means)
    assert_means(fit.posterior_epred(new[[]], re_formula="NA")[:, 0], means[1])
    assert_means(fit.emmeans("g", scale="response").draws[:, 3], means[0])
    assert_means(fit.avg_predictions(average="population").draws[:, 0], means[1])


def test_the_rows_of_a_new_level_share_their_component():
    fit, _ = by_group()
    means = fit.posterior_epred(pd.DataFrame({"g": ["new", "new", "other"]}), allow_new_levels=True, seed=1)
    assert (means[:, 0] == means[:, 1]).all() and 0.3 < np.mean(means[:, 0] == means[:, 2]) < 0.7


def test_criteria_of_a_mixture_by_group_leave_out_the_evidence_of_the_component_too():
    fit, exact = by_group()
    left_out = [exact.without(row) for row in COUNTS.index]
    by_row = [exact.logml - special.logsumexp(each) for each in left_out]
    by_level = [exact.logml - special.logsumexp(exact.joint - exact.terms[unit]) for unit in "abcdefghij"]
    for found, expected in ((fit.loo(), by_row), (fit.loo(group="g"), by_level)):
        assert np.all(np.abs(found.pointwise - expected) < 5 * found.pointwise_mcse + 0.02)
    means = [np.sum(special.softmax(each) * np.exp([exact.first, exact.second])) for each in left_out]
    np.testing.assert_allclose(np.ravel(fit.loo_epred()), means, atol=0.45)  # About five errors.
    with pytest.raises(bp.BrmspyError, match="share an unknown component"):
        fit.dic()
    with pytest.raises(bp.BrmspyError, match="share an unknown component"):
        fit.loo(group=COUNTS.index % 4)


def test_levels_with_effects_of_their_own_move_between_components():
    """With the SDs fixed, the effects integrate out of each level's mean in closed form."""
    rng, n = np.random.default_rng(0), 25
    x = np.tile(np.linspace(-1, 1, n), 8)
    g, levels = np.repeat(np.arange(8), n), np.array([-0.5, 0, 0.4, 0.9, 1.2, 1.7, 2.1, 2.6])
    data = pd.DataFrame(
        {"g": g, "x": x, "y": levels[g] + rng.normal(0, 0.3, 8)[g] * x + rng.normal(0, 0.2, 8 * n)}
    )
    means, sds = ["mu1", "mu2"], [(0.4, 0.2), (0.6, 0.4)]
    prior = bp.set_prior(["normal(0, 0.5)", "normal(2, 0.5)"], class_="Intercept", dpar=means)
    for dpar, own in zip(means, sds, strict=True):
        constants = [f"constant({sd})" for sd in own]
        prior += bp.set_prior(constants, class_="sd", group="g", coef=["Intercept", "x"], dpar=dpar)
    formula = bp.bf("y ~ 1 + (1 + x || g)", sigma1=0.2, sigma2=0.2, theta1=0.5, theta2=0.5)
    fit = bp.brm(formula, data, bp.mixture("gaussian", nmix=2, gr="g"), prior, seed=1)

    line, columns = np.linspace(-2, 4, 200), np.column_stack([np.ones(n), x[:n]])
    laws = [
        stats.multivariate_normal(cov=0.04 * np.eye(n) + columns * np.square(own) @ columns.T) for own in sds
    ]
    first, second = (law.logpdf(data.y.to_numpy().reshape(8, 1, n) - line[:, None]) for law in laws)
    either = np.logaddexp(first[:, :, None], second[:, None, :])
    prior = np.triu(np.outer(stats.norm.pdf(line, 0, 0.5), stats.norm.pdf(line, 2, 0.5)))
    joint = (either + np.log(0.5)).sum(axis=0)
    weights = prior * np.exp(joint - joint.max())
    shares = (np.exp(second[:, None, :] - either) * weights).sum(axis=(1, 2)) / weights.sum()
    assert_means(fit.pp_mixture(summary=False)[:, 2:5, 1], shares[2:5])
    found = fit.bridge_sampler()
    assert found.logml == pytest.approx(
        special.logsumexp(joint, b=prior / prior.sum()), abs=5 * found.error + 0.01
    )
    assert_mixes(fit, ess=1000)


def quiet_fit(formula, data, family):
    with warnings.catch_warnings():
        warnings.simplefilter("error", bp.BrmspyWarning)
        return bp.brm(formula, data, family, seed=1).posterior_summary()


def test_components_that_differ_only_in_spread_or_slope_keep_their_labels():
    rng = np.random.default_rng(0)
    x, is_second = rng.normal(size=400), np.arange(400) % 4 == 0
    data = pd.DataFrame({"x": x, "y": rng.normal(0, np.where(is_second, 6, 1))})
    family = bp.mixture("gaussian", nmix=2, order="none")
    np.testing.assert_allclose(
        quiet_fit("y ~ 1", data, family).Estimate[["sigma1", "sigma2"]], [1, 6], rtol=0.25
    )
    data["y"] = rng.normal(np.where(is_second, 2, -1) * x, 0.5)
    np.testing.assert_allclose(
        quiet_fit("y ~ x", data, family).Estimate[["b_mu1_x", "b_mu2_x"]], [-1, 2], atol=0.25
    )


def test_a_small_component_far_from_two_large_ones_is_found():
    y = np.random.default_rng(0).normal(np.repeat([0, 6, 40], [200, 150, 10]))
    found = quiet_fit("y ~ 1", pd.DataFrame({"y": y}), bp.mixture("gaussian", nmix=3)).Estimate
    np.testing.assert_allclose(found[[f"b_mu{k}_Intercept" for k in (1, 2, 3)]], [0, 6, 40], atol=1.5)


def test_a_component_that_collapses_onto_ties_is_discarded():
    y = np.r_[np.random.default_rng(0).normal(np.repeat([0, 5], 150)), [8.0] * 12]
    with pytest.warns(bp.BrmspyWarning, match="collapse onto the 12 tied values y = 8"):
        fit = bp.brm("y ~ 1", pd.DataFrame({"y": y}), bp.mixture("gaussian", nmix=2), seed=1)
    assert "discarded" in str(fit) and fit.as_draws_df()[["sigma1", "sigma2"]].min(axis=None) > 0.5


def test_ties_that_leave_no_mode_are_an_error_which_its_advice_cures():
    data = pd.DataFrame({"y": np.r_[np.random.default_rng(0).normal(size=100), [9.0] * 30]})
    family = bp.mixture("gaussian", nmix=2)
    with pytest.raises(bp.BrmspyError, match="collapses onto the 30 tied values y = 9"):
        bp.brm("y ~ 1", data, family, seed=1)
    prior = bp.set_prior("normal(0, 1)", class_=["sigma1", "sigma2"], lb=0.1)
    assert bp.brm("y ~ 1", data, family, prior, seed=1).fixef().Estimate.iloc[1] == pytest.approx(9, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (bp.bf("y ~ 1", theta1=0.3, theta2=0.6), {}, "sum to one"),
        (bp.bf("y ~ 1", theta1=0.3), {}, "each of theta1, theta2"),
        (bp.bf("y ~ 1", "theta1 ~ x", "theta2 ~ x"), {}, "all but one"),
        (bp.bf("y ~ 1", "sigma ~ x"), {}, "no parameter 'sigma'"),
        ("y ~ 0 + x", {}, 'order="none"'),
        ("y | se(x + 1) ~ 1", {}, "does not take se"),
        ("y ~ 1", {"gr": "subject"}, "subject"),
        (bp.bf("y ~ 1", "theta2 ~ x"), {"gr": "g"}, "constant within"),
        (bp.bf("y ~ 1", "theta2 ~ (1 | g)"), {"gr": "g"}, "Remove that group term"),
        (bp.bf("y ~ 1") + bp.bf("x ~ 1"), {"gr": "g"}, "only response"),
    ],
)
def test_bad_input_is_refused_before_sampling(formula, options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.stancode(formula, COUNTS.assign(x=COUNTS.index), bp.mixture("gaussian", nmix=2, **options))
