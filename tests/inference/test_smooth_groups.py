"""Marginal means treat smooths by level as the group terms that they are."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    speaker = np.arange(8).repeat(6)
    frame = pd.DataFrame(
        {"speaker": speaker, "arm": np.where(speaker % 2, "b", "a"), "item": np.arange(48) % 3}
    )
    frame = frame.assign(x=rng.uniform(size=48), y=rng.poisson(np.exp(1 + rng.normal(0, 0.5, 8)[speaker])))
    prior = [bp.set_prior("normal(0, 0.5)", class_=name) for name in ("sd", "sds")]
    formula = 'y ~ arm + x + s(factor(speaker), bs = "re") + (1 | item)'
    return bp.brm(formula, frame, "poisson", prior, chains=1, seed=1)


def test_a_contrast_between_speakers_has_the_error_of_its_coefficient(fit):
    found = fit.emmeans("arm").pairs()
    np.testing.assert_allclose(np.ravel(found.draws), -fit.as_draws_df()["b_armb"], atol=1e-12)


@pytest.mark.parametrize("average", ["typical", "population"])
def test_averages_leave_out_the_speakers_or_integrate_over_them(fit, average):
    draws = fit.as_draws_df()
    variance = (draws.filter(regex="^sds?_") ** 2).sum(axis=1) * (average == "population")
    exact = np.exp(draws["b_Intercept"] + variance / 2)
    grid = fit.emmeans(at={"arm": "a", "x": 0}, scale="response", average=average)
    rows = fit.avg_predictions(variables={"arm": ["a"], "x": [0]}, average=average)
    for found in grid, rows:
        np.testing.assert_allclose(np.ravel(found.draws), exact, 1e-4)
        assert "factor(speaker)" in str(found)


def test_a_named_speaker_keeps_its_own_effect(fit):
    own = pd.DataFrame({"speaker": [1], "arm": "b", "x": 0.0})
    found = fit.emmeans("speaker", at={"speaker": 1, "arm": "b", "x": 0})
    np.testing.assert_allclose(found.draws, fit.posterior_linpred(own, re_formula="NA"))


@pytest.mark.parametrize("term", ["car(W, gr = area)", 't2(x, area, bs = c("cr", "re"), k = 3)'])
def test_a_contrast_between_areas_has_the_error_of_its_coefficient(term):
    rng, labels = np.random.default_rng(0), list("abcdef")
    neighbours = pd.DataFrame(np.eye(6, k=1) + np.eye(6, k=-1), labels, labels)
    frame = pd.DataFrame({"area": labels * 6, "arm": ["a", "b"] * 18, "x": rng.normal(size=36)})
    frame["y"] = rng.normal(np.tile(rng.normal(size=6), 6), 0.5)
    fit = bp.brm(
        f"y ~ arm + {term}", frame, data2={"W": neighbours} if "W" in term else None, chains=1, seed=1
    )
    found = fit.emmeans("arm").pairs()
    np.testing.assert_allclose(np.ravel(found.draws), -fit.as_draws_df()["b_armb"], atol=1e-12)
    assert len(fit.emmeans("area").grid) == 6
