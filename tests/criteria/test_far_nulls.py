"""Bayes factors of values far beyond the draws, against quadrature over the SDs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp

LOGS = np.linspace(-7, 3.5, 141)
SDS, LOG_MASSES = (
    np.exp(LOGS),
    stats.halfnorm.logpdf(np.exp(LOGS), scale=2) + LOGS + np.log(LOGS[1] - LOGS[0]),
)
SCALES = [bp.set_prior("normal(0, 2)", class_=each) for each in ("sigma", "sd")]


def log_normal(squares, count, variance):
    return -(squares / variance + count * np.log(2 * np.pi * variance)) / 2


def assert_accurate(result, expected):
    ((found, error),) = result.bayes_factors[["log_bf", "error"]].to_numpy()
    assert error < 0.1 and found == pytest.approx(expected, abs=min(0.3, 5 * error + 0.03))
    assert result["Evid.Ratio"].item() == pytest.approx(np.exp(found))
    assert "Monte Carlo error" in str(result) or error <= 0.07


@pytest.mark.parametrize("distance", [5, 10, 40])
def test_a_slope_and_a_difference_under_known_noise(distance):
    x = np.random.default_rng(0).normal(size=(60, 2)) @ [[1, 0.5], [0, 1]]
    y = x @ [distance / 7, 0.1] + np.random.default_rng(1).normal(size=60)
    prior = bp.set_prior("normal(0, 3)") + bp.set_prior("constant(1)", class_="sigma")
    fit = bp.brm("y ~ 0 + a + b", {"y": y, "a": x[:, 0], "b": x[:, 1]}, prior=prior, seed=1)
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 9)
    for text, weights, value in (
        ("a = 0", np.array([1, 0]), 0),
        ("a + 0.2 = 2 * b", np.array([1, -2]), -0.2),
    ):
        after = stats.norm(weights @ covariance @ x.T @ y, np.sqrt(weights @ covariance @ weights))
        before = stats.norm(0, 3 * np.linalg.norm(weights))
        assert_accurate(fit.hypothesis(text), after.logpdf(value) - before.logpdf(value))


def crossed(effect, subjects, items, spreads):
    """A balanced design, whose strata are independent: the mean, subjects, items and the rest."""
    rng = np.random.default_rng(2)
    y = effect + rng.normal(0, spreads[0], (subjects, 1)) + rng.normal(0, spreads[1], items)
    y += rng.normal(size=y.shape)
    mean, rows, columns = y.mean(), y.mean(axis=1, keepdims=True), y.mean(axis=0)
    sigma, subject, item = np.ix_(SDS[60:], SDS, np.append(SDS, 0))
    noise, by_subject, by_item = sigma**2, items * subject**2, subjects * item**2
    rest = (
        log_normal(((y - rows - columns + mean) ** 2).sum(), (subjects - 1) * (items - 1), noise)
        + log_normal(items * ((rows - mean) ** 2).sum(), subjects - 1, noise + by_subject)
        + log_normal(subjects * ((columns - mean) ** 2).sum(), items - 1, noise + by_item)
        + LOG_MASSES[60:, None, None]
        + LOG_MASSES[:, None]
    )

    def evidence(scale, has_items=True):
        total = rest + log_normal(y.size * mean**2, 1, noise + by_subject + by_item + y.size * scale**2)
        return special.logsumexp(total[..., :-1] + LOG_MASSES if has_items else total[..., -1])

    frame = pd.DataFrame(y).stack().rename_axis(["subj", "item"]).reset_index(name="y")
    prior = [*SCALES, bp.set_prior("normal(0, 3)", class_="Intercept")]
    return bp.brm("y ~ 1 + (1 | subj) + (1 | item)", frame, prior=prior, seed=1), evidence


@pytest.mark.parametrize(
    ("effect", "subjects", "items", "spreads"),
    [
        (1.0, 20, 12, (0.5, 0.5)),
        (2.0, 30, 16, (0.5, 0.6)),
        (1.5, 24, 24, (0.5, 0.5)),
        (1.5, 20, 30, (0.2, 0.7)),
    ],
)
def test_an_effect_that_either_of_two_sds_could_absorb(effect, subjects, items, spreads):
    fit, evidence = crossed(effect, subjects, items, spreads)
    assert_accurate(fit.hypothesis("Intercept = 0"), evidence(0) - evidence(3))


def test_an_sd_that_is_far_from_zero():
    fit, evidence = crossed(0.0, 20, 12, (0.5, 0.8))
    assert_accurate(fit.hypothesis("sd_item__Intercept = 0"), evidence(3, has_items=False) - evidence(3))


def test_a_strong_correlation():
    y = np.random.default_rng(3).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 100)
    prior = [bp.set_prior("constant(1)", class_="sigma", resp=name) for name in "ab"]
    prior += [bp.set_prior("constant(0)", class_="Intercept", resp=name) for name in "ab"]
    formula = bp.bf("mvbind(a, b) ~ 1") + bp.set_rescor(True)
    fit = bp.brm(formula, pd.DataFrame(y, columns=["a", "b"]), prior=prior, seed=1)
    grid = np.linspace(-0.99, 0.99, 199)
    heights = np.array([stats.multivariate_normal.logpdf(y, cov=[[1, r], [r, 1]]).sum() for r in grid])
    assert_accurate(
        fit.hypothesis("rescor__a__b = 0"), heights[99] - special.logsumexp(heights + np.log(0.005))
    )
