import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from brmspy.posterior.convergence import convergence


def autoregressive(rng, correlation, shape):
    return lfilter([1], [1, -correlation], rng.normal(size=shape), axis=-1)


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    chains=st.integers(1, 5),
    draws=st.integers(4, 300),
    correlation=st.floats(-0.95, 0.995),
    gap=st.sampled_from([0, 0.3, 5]),
    repeats=st.sampled_from([1, 3]),
    seed=st.integers(0, 10**6),
)
def test_agrees_with_arviz(chains, draws, correlation, gap, repeats, seed):
    series = autoregressive(np.random.default_rng(seed), correlation, (3, chains, draws))
    series = np.exp(0.3 * np.repeat(series, repeats, axis=-1)) + gap * np.arange(chains)[:, None]
    found = convergence(series)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(series, method="bulk"), rtol=1e-8)
    np.testing.assert_allclose(found.ess_tail, array_stats.ess(series, method="tail", prob=0.05), rtol=1e-8)
    if chains > 1:
        np.testing.assert_allclose(found.rhat, array_stats.rhat(series), rtol=1e-8)


def test_effective_size_of_an_autoregression_is_its_closed_form():
    series = autoregressive(np.random.default_rng(0), 0.6, (60, 4, 2000))
    assert convergence(series).ess_bulk.mean() == pytest.approx(8000 * 0.4 / 1.6, rel=0.04)


def test_one_chain_that_drifts_has_a_high_rhat():
    series = np.random.default_rng(0).normal(size=(1, 1, 400)) + np.linspace(0, 4, 400)
    assert convergence(series).rhat[0] > 1.3


@pytest.mark.filterwarnings("error")
def test_constant_and_broken_series_are_not_measured():
    series = np.random.default_rng(0).normal(size=(6, 2, 50))
    series[0], series[1], series[2, 0, 3], series[3, 1, 1] = 0, 0.3, np.nan, np.inf
    series[1, :, ::2] = 0.1 + 0.2
    series[4] *= 1e-30
    assert np.isnan(convergence(series)).all(axis=0).tolist() == [True] * 4 + [False] * 2


def test_chains_stuck_at_different_values_have_not_converged():
    assert convergence(np.repeat([[[1.0], [2.0]]], 50, axis=-1)).rhat[0] > 100
