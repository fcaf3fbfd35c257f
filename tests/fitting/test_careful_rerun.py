"""Divergences under the default settings get further runs, with smaller steps."""

import numpy as np
import pytest

import brmspy as bp
from brmspy.backends.embedded import EmbeddedBackend
from tests.stan.structures import study


@pytest.fixture
def targets(monkeypatch):
    """The adapt_delta of each run, where every run below 0.95 diverges often."""
    seen, sample = [], EmbeddedBackend.sample

    def diverging(self, code, data, inits, settings, keep):
        seen.append("short" if settings.has_short_warmup else settings.adapt_delta)
        draws = sample(self, code, data, inits, settings, keep)
        draws.statistics["divergent__"][:] = (np.arange(settings.draws) < 50) * (settings.adapt_delta < 0.95)
        return draws

    monkeypatch.setattr(EmbeddedBackend, "sample", diverging)
    return seen


def test_the_second_run_is_kept_and_can_be_asked_for_directly(targets):
    fit = bp.brm("y ~ x + (1 | many)", study(), seed=1)
    assert targets == ["short", 0.9, 0.99]
    assert fit.diagnostics.divergences == 0
    direct = fit.update(control={"adapt_delta": fit.posterior.sampler.adapt_delta})
    np.testing.assert_array_equal(direct.fixef(), fit.fixef())


@pytest.mark.parametrize("choice", [{"control": {"adapt_delta": 0.8}}, {"parameterization": "plain"}])
def test_the_users_own_settings_run_once(targets, choice):
    with pytest.warns(bp.BrmspyWarning, match="divergent"):
        bp.brm("y ~ x + (1 | many)", study(), seed=1, **choice)
    assert targets == [0.8]


@pytest.mark.parametrize("fault", ["stray chain", "slow chains", "more divergences"])
def test_a_second_run_that_is_worse_is_not_kept(monkeypatch, fault):
    sample = EmbeddedBackend.sample

    def spoilt(self, code, data, inits, settings, keep):
        draws = sample(self, code, data, inits, settings, keep)
        draws.statistics["divergent__"][:] = 0
        if settings.adapt_delta < 0.95:
            draws.statistics["divergent__"][0, :3] = 1
        elif fault == "stray chain":
            draws.variables["b_mu"][0] += 5
        elif fault == "slow chains":
            draws.variables["b_mu"][:] = draws.variables["b_mu"][:, ::100].repeat(100, axis=1)
        else:
            draws.statistics["divergent__"][:, :100] = 1
        return draws

    monkeypatch.setattr(EmbeddedBackend, "sample", spoilt)
    with pytest.warns(bp.BrmspyWarning, match="3 of 4000 transitions"):
        fit = bp.brm("y ~ x + (1 | many)", study(), seed=1)
    assert fit.posterior.sampler.adapt_delta == 0.9
