"""Bounds on sampler output that hold for almost any seed.

A seed does not fix the draws across processors and library versions. Right draws fail one call of these
functions about once in 1 / CHANCE runs, however many numbers it compares. A plain tolerance in a test
should be at least six Monte Carlo errors wider than any known bias. `--reseed` tries other draws.
"""

import numpy as np
from scipy import stats

CHANCE = 1e-5
LEAST_ESS = 100
"""Below this an estimated error means little, and stuck chains would pass for anything."""


def assert_near(found, expected, error, slack=0.0, ess=1000):
    """`error` is the standard error of each difference, and `slack` bounds a known bias, such as rounding.

    The bound is Bonferroni's, and Student's because an error is itself estimated: from sums of
    autocorrelations, with about a tenth of the ESS as degrees of freedom. One comparison gets 4.7 errors,
    and a hundred get 5.7.
    """
    gaps = np.subtract(np.asarray(found, float), np.asarray(expected, float))
    allowed = stats.t.isf(CHANCE / 2 / gaps.size, np.divide(ess, 10)) * np.asarray(error) + np.asarray(slack)
    np.testing.assert_allclose(gaps / allowed, 0, atol=1, err_msg=f"{found}\nis not near\n{expected}")


def mean_of(draws):
    """Each column's mean, its Monte Carlo error and its ESS. The rows hold one chain after another."""
    from arviz_stats.base import array_stats

    values = np.asarray(draws, float)
    halves = values.reshape(2, -1, *values.shape[1:])
    ess = array_stats.ess(halves, chain_axis=0, draw_axis=1, method="mean")
    assert np.min(ess) > LEAST_ESS
    return values.mean(axis=0), values.std(axis=0) / np.sqrt(ess), ess


def log_spread_of(draws, power=2):
    """Likewise the log of the SD, or with `power=1` of the mean absolute deviation. Logs are less skewed."""
    values = np.asarray(draws, float)
    moment, error, ess = mean_of(np.abs(values - values.mean(axis=0)) ** power)
    return np.log(moment) / power, error / moment / power, ess


def assert_means(draws, expected, slack=0.0):
    mean, error, ess = mean_of(draws)
    assert_near(mean, expected, error, slack, ess)


def assert_sds(draws, expected):
    log_sd, error, ess = log_spread_of(draws)
    assert_near(log_sd, np.log(expected), error, ess=ess)


def assert_same_posterior(first, second):
    """Columns of draws have the same means and spreads."""
    for measure in (mean_of, lambda draws: log_spread_of(draws, power=1)):
        values, errors, sizes = zip(measure(first), measure(second), strict=True)
        assert_near(*values, np.hypot(*errors), ess=np.minimum(*sizes))


def assert_mixes(fit, ess=400, divergent=0.005):
    """A floor on the ESS, a ceiling on the share of divergences, and an R-hat that chance explains.

    Over eight half chains, R-hat - 1 is about 4 / 7 of a chi-square on 7 degrees of freedom, over the ESS.
    That passes 30 / ESS once in 1e8, so the summary's 1.01 is certain only above an ESS of 3,000.
    Divergences come in clusters, so no Poisson bound holds: set `divergent` far above the usual share.
    """
    found = fit.diagnostics
    assert found.min_ess_bulk > ess, found
    assert found.max_rhat < max(1.01, 1 + 30 / min(found.min_ess_bulk, found.min_ess_tail)), found
    assert found.divergences <= divergent * fit.ndraws, found
