"""A normal mean under a normal prior, whose power-scaled posteriors are known."""

import numpy as np
import pytest
from scipy import stats

import brmspy as bp
from tests.posterior.handmade import made_up_fit
from tests.prediction.studies import with_coefficients

Y, SIZE = np.random.default_rng(0).normal(1, 1, 25), 20_000


def posterior(centre, sd, prior_power=1.0, likelihood_power=1.0):
    precisions = np.array([prior_power / sd**2, likelihood_power * len(Y)])
    return stats.norm(precisions @ [centre, Y.mean()] / precisions.sum(), precisions.sum() ** -0.5)


def exact_fit(centre, sd):
    prior = bp.set_prior(f"normal({centre}, {sd})") + bp.set_prior("constant(1)", class_="sigma")
    fit = made_up_fit("y ~ 0 + Intercept", {"y": Y}, prior=prior, iter=SIZE)
    return with_coefficients(fit, posterior(centre, sd).ppf((np.arange(SIZE) + 0.5) / SIZE)[:, None])


def distance(one, other):
    """The cumulative Jensen-Shannon distance, over the range of the draws, from the worse side."""
    grid = np.linspace(*one.ppf([0.5 / SIZE, 1 - 0.5 / SIZE]), 5000)

    def side(p, q):
        return np.sqrt((p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))).sum() / (p + q).sum())

    return max(side(one.cdf(grid), other.cdf(grid)), side(one.sf(grid), other.sf(grid)))


@pytest.mark.parametrize(
    ("centre", "sd", "diagnosis"),
    [(0, 10, "-"), (0, 0.2, "prior and data conflict"), (Y.mean(), 0.02, "prior outweighs data")],
)
def test_sensitivities_are_those_of_the_scaled_posteriors(centre, sd, diagnosis):
    found = exact_fit(centre, sd).prior_sensitivity()
    expected = [
        distance(posterior(centre, sd), posterior(centre, sd, *powers)) / np.log2(1.01)
        for powers in ((1.01, 1), (1, 1.01))
    ]
    assert found.table.iloc[0, :2].tolist() == pytest.approx(expected, rel=0.03, abs=1e-3)
    assert found.table["diagnosis"].tolist() == [diagnosis]
    assert ("b_Intercept" in found.verdict) == (diagnosis != "-")


def test_some_priors_can_be_scaled_alone():
    fit = made_up_fit("y ~ x + z + (1 | g)", prior=bp.set_prior("normal(0, 0.1)", coef="x"))
    assert "are flat" in str(fit.prior_sensitivity(priors="b_z"))
    alone = bp.prior_sensitivity(fit, ["b_x", "sigma"], priors="b_x")
    np.testing.assert_allclose(alone.log_prior.ravel(), stats.norm.logpdf(fit.as_draws_df()["b_x"], 0, 0.1))
    assert list(alone.table.index) == ["b_x", "sigma"]
    with pytest.raises(bp.BrmspyError, match="Did you mean 'b_x'"):
        fit.prior_sensitivity(priors="b_xx")
