"""Divergences under the default settings get one more run, with smaller steps."""

import numpy as np
import pytest

import brmspy as bp
from brmspy.backends.embedded import EmbeddedBackend
from tests.stan.structures import study


@pytest.fixture
def targets(monkeypatch):
    """The adapt_delta of each run, where every run below 0.95 diverges."""
    seen, sample = [], EmbeddedBackend.sample

    def diverging(self, code, data, inits, settings, keep):
        seen.append(settings.adapt_delta)
        draws = sample(self, code, data, inits, settings, keep)
        draws.statistics["divergent__"][0, 0] = settings.adapt_delta < 0.95
        return draws

    monkeypatch.setattr(EmbeddedBackend, "sample", diverging)
    return seen


def test_the_second_run_is_kept_and_can_be_asked_for_directly(targets):
    fit = bp.brm("y ~ x + (1 | many)", study(), seed=1)
    assert targets == [0.9, 0.99]
    assert fit.diagnostics.divergences == 0
    direct = fit.update(control={"adapt_delta": fit.posterior.sampler.adapt_delta})
    np.testing.assert_array_equal(direct.fixef(), fit.fixef())


@pytest.mark.parametrize("choice", [{"control": {"adapt_delta": 0.8}}, {"parameterization": "plain"}])
def test_the_users_own_settings_run_once(targets, choice):
    with pytest.warns(bp.BrmspyWarning, match="divergent"):
        bp.brm("y ~ x + (1 | many)", study(), seed=1, **choice)
    assert targets == [0.8]
