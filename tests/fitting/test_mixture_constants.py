"""Mixtures with fixed or shared parameters, of angles, and of counts with extra zeros."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
SAMPLER = {"seed": 1, "chains": 2}
rng = np.random.default_rng(0)
ANGLES = pd.DataFrame({"y": rng.vonmises(0.5, np.where(rng.random(200) < 0.7, 8, 0))})


def assert_mean(draws, values, log_density):
    """Within six Monte Carlo errors, at 400 effective draws."""
    weights = special.softmax(log_density)
    assert draws.mean() == pytest.approx(np.sum(weights * values), abs=0.3 * draws.std())


def test_guesses_among_remembered_angles():
    formula = bp.bf("y ~ 1", mu1=0.5, mu2=0, kappa2=0.01)
    fit = bp.brm(formula, ANGLES, bp.mixture("von_mises", nmix=2, order="none"), **SAMPLER)
    draws, y = fit.as_draws_df(), ANGLES["y"].to_numpy()

    def density(y, share, kappa):
        return share * stats.vonmises.pdf(y, kappa, 0.5) + (1 - share) * stats.vonmises.pdf(y, 0.01)

    share, kappa = np.meshgrid(np.linspace(0.4, 0.95, 60), np.linspace(2, 25, 90))
    height = np.log(density(y[:, None, None], share, kappa)).sum(axis=0) + np.log(kappa) - kappa / 100
    assert_mean(draws["theta1"], share, height)
    assert_mean(draws["kappa1"], kappa, height)
    circle = np.linspace(-np.pi, np.pi, 400, endpoint=False)
    direction = np.angle(density(circle, *draws[["theta1", "kappa1"]].iloc[0]) @ np.exp(1j * circle))
    assert fit.posterior_epred(ANGLES[:2])[0] == pytest.approx(direction)
    assert "mu1 = 0.5" in str(fit)


def test_components_fixed_at_different_means_are_not_swapped():
    data = pd.DataFrame({"y": [0, 1, 0, 2, 1, 0, 1, 9, 7]})
    fit = bp.brm(bp.bf("y ~ 1", mu1=1, mu2=8), data, bp.mixture("poisson", nmix=2, order="none"), **SAMPLER)
    share = np.linspace(0.001, 0.999, 500)
    low, high = (stats.poisson.pmf(data[["y"]], mu) for mu in (1, 8))
    assert_mean(fit.as_draws_df()["theta1"], share, np.log(share * low + (1 - share) * high).sum(axis=0))
    with pytest.raises(bp.BrmspyError, match="not inside its range"):
        bp.get_prior(bp.bf("y ~ 1", mu1=0), data, fit.family)


def test_counts_with_extra_zeros_mix_with_other_counts():
    data = pd.DataFrame({"y": [0, 0, 0, 0, 3, 2, 3, 12, 15, 11]})
    fit = bp.brm("y ~ 1", data, bp.mixture("zero_inflated_poisson", "poisson"), **SAMPLER)
    draw, y = fit.as_draws_df().iloc[0], data["y"]
    first, second = (stats.poisson.pmf(y, np.exp(draw[f"b_mu{k}_Intercept"])) for k in (1, 2))
    first = draw["zi1"] * (y == 0) + (1 - draw["zi1"]) * first
    np.testing.assert_allclose(fit.log_lik()[0], np.log(draw["theta1"] * first + draw["theta2"] * second))


def test_two_components_share_one_sd():
    data = pd.DataFrame({"y": np.r_[stats.norm.ppf(np.arange(1, 40) / 40), 20 + np.linspace(-4, 4, 21)]})
    formula = bp.bf("y ~ 1") + bp.nlf("sigma1 ~ s") + bp.nlf("sigma2 ~ s") + bp.lf("s ~ 1")
    fit = bp.brm(
        formula, data, bp.mixture("gaussian", nmix=2), bp.prior("normal(0, 9)", nlpar="s"), **SAMPLER
    )
    squares, log_sd = (
        39 * data[:39].var(ddof=0)["y"] + 21 * data[39:].var(ddof=0)["y"],
        np.linspace(-1, 2, 300),
    )
    assert_mean(fit.as_draws_df()["b_s_Intercept"], log_sd, -58 * log_sd - squares / np.exp(2 * log_sd) / 2)


def test_angles_mix_only_with_angles():
    with pytest.raises(bp.BrmspyError, match="different kinds"):
        bp.mixture("von_mises", "gaussian")
