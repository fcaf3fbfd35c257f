"""The short warm-up, and the return to Stan's own where it will not do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.backends import SamplerSettings
from brmspy.backends.embedded import EmbeddedBackend
from brmspy.backends.failures import ShortWarmupError
from brmspy.backends.warmup import BURN_IN, SHORT_WARMUP
from brmspy.fitting.rounds import Goal
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.structures import study

FORMULA = "y ~ x + (1 | many)"
SETTINGS = SamplerSettings(4, SHORT_WARMUP, 1000, 1, 1, 0.9, 10, 2, False, has_short_warmup=True)
NORMAL = """
data { int n; vector[n] sds; real tie; }
parameters { vector[n] z; }
model { z ~ normal(0, sds); target += -0.5 * square(tie * (z[1] - z[2])); }
"""


def sample_normal(sds, tie=0.0, warmup=SHORT_WARMUP):
    settings = replace(SETTINGS, warmup=warmup)
    return EmbeddedBackend().sample(NORMAL, {"n": len(sds), "sds": sds, "tie": tie}, 1.5, settings, ["z"])


@pytest.mark.parametrize("size, steps", [(40, 7), (1000, 15)])
def test_it_learns_the_scales_and_takes_the_fewest_steps(size, steps):
    sds = np.geomspace(0.4, 2.5, size)
    draws = sample_normal(sds)
    np.testing.assert_allclose(np.sqrt(draws.inverse_metric[0]), sds, rtol=0.05)
    assert draws.statistics["n_leapfrog__"].mean() < steps + 0.5
    standardised = (draws.variables["z"] / sds)[:, ::20]
    assert stats.kstest(standardised.ravel(), "norm").pvalue > 1e-4


def test_it_serves_thousands_of_levels():
    rng, levels = np.random.default_rng(0), np.repeat(np.arange(4000), 2)
    counts = rng.poisson(np.exp(3 + rng.normal(0, 0.5, 4000)[levels]))
    program = translate(
        build_model(specify("y ~ (1 | g)", "poisson"), pd.DataFrame({"y": counts, "g": levels}))
    )
    starts, settings = program.initial_values(rng, 2), replace(SETTINGS, chains=2, draws=20)
    statistics = EmbeddedBackend().sample(program.code, program.data, starts, settings, []).statistics
    assert statistics["n_leapfrog__"].mean() < 16
    assert statistics["accept_stat__"].mean() > 0.5


def test_it_gives_up_on_a_ridge():
    with pytest.raises(ShortWarmupError):
        sample_normal([5, 5, 1], tie=30)


def test_a_burn_in_serves_only_where_the_scales_are_near_one():
    sds = np.geomspace(0.9, 1.3, 40)
    standardised = (sample_normal(sds, warmup=BURN_IN).variables["z"] / sds)[:, ::20]
    assert stats.kstest(standardised.ravel(), "norm").pvalue > 1e-4
    with pytest.raises(ShortWarmupError):
        sample_normal([1, 1, 0.1], warmup=BURN_IN)


def test_an_engine_builds_its_model_anew_for_other_data():
    engine = EmbeddedBackend()
    first, wide, again, repeated = (
        engine.sample(NORMAL, {"n": 2, "sds": [sd, sd], "tie": 0}, 1.5, SETTINGS, ["z"]).variables["z"]
        for sd in (1, 2, 1, 1)
    )
    assert wide.std() > 1.5 * first.std()
    assert np.array_equal(first, again) and np.array_equal(first, repeated)


def test_a_default_fit_records_it(tmp_path):
    fit = bp.brm(FORMULA, study(), seed=1)
    assert f"iter = {SHORT_WARMUP + 1000}; warmup = {SHORT_WARMUP};" in str(fit)
    assert bp.load(fit.save(tmp_path / "fit")).posterior.sampler == fit.posterior.sampler
    pd.testing.assert_frame_equal(fit.update(seed=1, cores=1).as_draws_df(), fit.as_draws_df())


@pytest.mark.parametrize(
    "choice, warmup",
    [
        ({"iter": 800}, 400),
        ({"warmup": 900}, 900),
        ({"init": 0}, 300),
        ({"control": {"adapt_delta": 0.9}}, 300),
    ],
)
def test_the_users_own_settings_get_stans_warmup(choice, warmup):
    sampler = bp.brm(FORMULA, study(), seed=1, **choice).posterior.sampler
    assert (sampler.warmup, sampler.has_short_warmup) == (warmup, False)


@pytest.mark.parametrize("fault", ["refusal", "divergence", "held chain", "stray chain", "later round"])
def test_trouble_leaves_the_draws_of_stans_warmup(monkeypatch, fault):
    sample = EmbeddedBackend.sample
    options = {"seed": 1, "until": {"ess": 3000}, "chains": 2} if fault == "later round" else {"seed": 1}
    if fault == "later round":
        goal = Goal.of
        monkeypatch.setattr(Goal, "of", lambda given: replace(goal(given), first=300))

    def spoilt(self, code, data, inits, settings, keep):
        draws = sample(self, code, data, inits, settings, keep)
        if settings.has_short_warmup:
            if fault == "refusal":
                raise ShortWarmupError
            if fault == "held chain":
                draws.statistics["accept_stat__"][1, 100:130] = 0
            elif fault == "stray chain":
                draws.variables["b_mu"][0] += 5
            elif fault == "divergence" or not settings.warmup:
                draws.statistics["divergent__"][0, -1] = 1
        return draws

    monkeypatch.setattr(EmbeddedBackend, "sample", spoilt)
    fit = bp.brm(FORMULA, study(), **options)
    patient = bp.brm(FORMULA, study(), control={"adapt_delta": 0.9}, **options)
    assert fit.posterior.sampler == patient.posterior.sampler
    pd.testing.assert_frame_equal(fit.as_draws_df(), patient.as_draws_df())
