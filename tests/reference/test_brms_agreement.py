"""The project's own models and those of the shared catalogue, against long runs of R's brms."""

from functools import partial

import numpy as np
import pytest
from arviz_stats.base import array_stats

import brmspy as bp
from brmspy.criteria.pointwise import Pointwise
from brmspy.criteria.psis import leave_out
from brmspy.model.series import correlated_rows
from tests.monte_carlo import assert_mixes
from tests.shared import BRMS_CASES, read_data

QUICK = ("sleep_correlated", "wine_ordinal")
SLOW_GRADIENTS = ("verbagg", "kb07_maximal", "lexdec_exgaussian", "bluetit_multivariate")


def fit_case(name, **settings):
    case = BRMS_CASES[name]
    formula = bp.bf(
        case["formula"], *case.get("more", ()), **({"rescor": True} if case.get("rescor") else {})
    )
    # An interval's width is the noisiest thing compared, most of all under heavy tails.
    # More chains keep the default warm-up, which `iter` would replace.
    chains = 6 if name in SLOW_GRADIENTS else 16
    return bp.brm(
        formula,
        read_data(case["data"], case.get("factors", ())),
        family=bp.brmsfamily(case["family"], link=case.get("link")),
        **{"seed": 1, "chains": chains, **settings},
    )


def assert_like(values, chains, expected, label):
    error = array_stats.mcse(values.reshape(chains, -1))
    allowed = 4 * np.hypot(error, expected["mcse_mean"]) + 0.02 * expected["sd"]
    assert values.mean() == pytest.approx(expected["mean"], abs=allowed), label
    width = np.ptp(np.quantile(values, [0.025, 0.975]))
    assert width == pytest.approx(expected["q97.5"] - expected["q2.5"], rel=0.15), label


def assert_agrees(fit, name, cases=BRMS_CASES):
    reference, draws = cases[name], fit.as_draws_df()
    assert fit.nobs == reference["rows"]
    for parameter, expected in reference["parameters"].items():
        values = draws[parameter].to_numpy()
        if parameter.startswith("bs_sxz"):  # A plane's two columns are defined up to a rotation.
            continue
        if parameter.startswith("bs_"):  # And the others up to their signs.
            values = values * np.sign(values.mean() * expected["mean"])
        assert_like(values, fit.nchains, expected, parameter)
    if fitted := reference.get("fitted"):
        rows = list(map(int, fitted))
        # As new data, rows would not keep their own true values.
        is_latent = fit.posterior.model.design.latent
        means = fit.posterior_epred()[:, rows] if is_latent else fit.posterior_epred(fit.data.iloc[rows])
        for values, (row, expected) in zip(means.T, fitted.items(), strict=True):
            assert_like(values, fit.nchains, expected, f"the mean of row {row}")
    if "loo" in reference and not reference["loo"]["high_k"]:
        # An elpd's Monte Carlo variance is about p_loo over the ESS of the log-likelihood, which is about a
        # quarter of the draws. Five errors exceed 1.5 only where p_loo is in the hundreds.
        error = np.sqrt(4 * reference["loo"]["p"] * (1 / fit.ndraws + 1 / reference["draws"]))
        elpd = fit.loo(method="psis").elpd
        if (own := correlated_rows(fit.posterior.model)) and own.structure.scales_innovations:
            # brms scores such a row given only its past.
            found = Pointwise(fit.posterior).measure(
                partial(leave_out, chains=fit.nchains), given_others=False
            )
            elpd = found[0].sum()
        assert elpd == pytest.approx(reference["loo"]["elpd"], abs=max(1.5, 5 * error))
        if "waic" in reference:
            assert fit.waic().elpd == pytest.approx(reference["waic"]["elpd"], abs=max(1.5, 5 * error))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in BRMS_CASES.names]
)
def test_the_default_agrees_with_brms(name):
    fit = fit_case(name)
    assert_agrees(fit, name)
    assert_mixes(fit, divergent=0.02)


@pytest.mark.parametrize(
    "name",
    [
        "sleep_correlated",
        "bacteria_binary",
        "gw_maximal",
        "cbpp",
        "wine_cumulative_probit",
        "sleepstudy_truncated",
        "vowel_multivariate",
    ],
)
def test_the_textbook_program_agrees_with_brms(name):
    assert_agrees(fit_case(name, parameterization="plain", chains=4, warmup=1000, iter=4000), name)


@pytest.mark.cmdstan
@pytest.mark.parametrize(
    "name", ["sleep_correlated", "gw_intercepts", "gw_uncorrelated", "gw_maximal", "pastes_nested", "cbpp"]
)
def test_cmdstan_agrees_with_brms(name):
    fit = fit_case(name, backend="cmdstan")
    assert fit.backend == "cmdstan"
    assert_agrees(fit, name)
