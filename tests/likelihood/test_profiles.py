"""Profile limits against lme4's and a dense likelihood; the bootstrap against exact distributions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import brmspy as bp
from tests.shared import read_data, read_json

LME4 = read_json(Path(__file__).with_name("profile_reference.json"))
SLEEP = read_data("lme4/sleepstudy").assign(w=lambda d: 1 + d.Days % 3)
FITS = {
    "sleep": lambda: bp.lmer("Reaction ~ Days + (Days | Subject)", SLEEP),
    "dyes": lambda: bp.lmer("Yield ~ 1 + (1 | Batch)", read_data("lme4/Dyestuff")),
    "singular": lambda: bp.lmer("Yield ~ 1 + (1 | Batch)", read_data("lme4/Dyestuff2")),
    "crossed": lambda: bp.lmer("diameter ~ 1 + (1 | plate) + (1 | sample)", read_data("lme4/Penicillin")),
    "weighted": lambda: bp.lmer("Reaction ~ Days + (Days || Subject)", SLEEP, weights="w"),
    "herds": lambda: bp.glmer(
        "incidence | trials(size) ~ period + (1 | herd)", read_data("lme4/cbpp", ["period"]), "binomial"
    ),
}


def our_name(theirs):
    name, _, group = theirs.replace("(Intercept)", "Intercept").partition("|")
    kind, _, coefs = name.partition("_")
    return f"{kind}_{group}__{'__'.join(coefs.split('.')[::-1])}" if group else name


@pytest.mark.parametrize("name", FITS)
def test_profile_limits_are_lme4s(name):
    found, expected = FITS[name]().confint(), {our_name(key): each for key, each in LME4[name].items()}
    assert set(found.index) == set(expected)
    # With weights, lme4's own profiles of the coefficients fail.
    for key in found.index[: 3 if name == "weighted" else None]:
        assert found.loc[key].tolist() == pytest.approx(expected[key], abs=1e-3 * np.ptp(expected[key])), key


def dense_deviance(frame, sds, correlation, sigma, slope=None):
    x, same = np.column_stack([np.ones(len(frame)), frame.x]), np.equal.outer(*[frame.g.to_numpy()] * 2)
    matrix = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    root = np.linalg.cholesky(same * (x @ matrix @ x.T) + np.diag(sigma**2 / frame.w))
    y, columns = (frame.y, x) if slope is None else (frame.y - slope * frame.x, x[:, :1])
    squares = np.linalg.lstsq(np.linalg.solve(root, columns), np.linalg.solve(root, y))[1].item()
    return squares + 2 * np.log(root.diagonal()).sum() + len(y) * np.log(2 * np.pi)


@pytest.mark.parametrize("spread", [0.0, 0.3, 1.5])
def test_the_deviance_has_risen_by_z_squared_at_each_limit(spread):
    rng, g, x = np.random.default_rng(1), np.repeat(np.arange(8), 5), np.tile(np.arange(5.0), 8)
    y = x + rng.normal(0, 2, 8)[g] + x * rng.normal(0, spread, 8)[g] + rng.normal(size=40)
    frame = pd.DataFrame({"y": y, "x": x, "g": g, "w": rng.uniform(0.5, 2, 40)})
    fit = bp.lmer("y ~ x + (x | g)", frame, REML=False, weights="w")
    names = ["sd_g__Intercept", "sd_g__x", "cor_g__Intercept__x", "sigma", "x"]
    for k, limits in enumerate(fit.confint(0.9, parm=names).to_numpy()):
        for limit in limits:
            bounds = [(0, 20), (0, 20), (-1, 1), (0.1, 20), (-20, 20)]
            bounds[k] = limit, limit
            searches = (
                optimize.minimize(
                    lambda p: dense_deviance(frame, p[:2], *p[2:]), [2, 1, start, 1, 1], bounds=bounds
                )
                for start in (-0.7, 0.7)
            )
            rise = min(each.fun for each in searches) - fit.deviance - stats.chi2.ppf(0.9, 1)
            assert rise < 0.01 and (rise > -0.01 or limit in (0, -1, 1)), (names[k], limit)


def test_no_default_output_has_limits_for_an_sd():
    fit = FITS["sleep"]()
    assert fit.summary().random["Subject"].iloc[:, 2:].isna().all(axis=None)
    assert fit.VarCorr()["Subject"]["sd"].iloc[:, 2:].isna().all(axis=None)
    asked = fit.VarCorr(probs=(0.025, 0.975))["Subject"]
    found = [*asked["sd"].to_numpy()[:, 2:], asked["cor"]["Days"].to_numpy()[0, 2:]]
    np.testing.assert_allclose(found, fit.confint(parm="theta_").iloc[:3])
    assert "nan" not in str(fit).lower() + bp.model_table(fit)._repr_html_().lower()


def test_bootstrap_limits_are_the_quantiles_of_the_estimates():
    fit, count = FITS["dyes"](), 1500
    found = fit.confint(0.8, method="boot", nsim=count, parm="Intercept").iloc[0]
    shares = stats.norm(*fit.fixef().iloc[0, :2]).cdf(found)
    assert shares == pytest.approx([0.1, 0.9], abs=5 * (0.09 / count) ** 0.5)


def test_a_bootstrap_test_of_a_variance_is_the_f_test():
    rng, g, count = np.random.default_rng(3), np.repeat(np.arange(6), 4), 1500
    frame = pd.DataFrame({"g": g, "y": rng.normal(0, 0.6, 6)[g] + rng.normal(size=24)})
    exact = stats.f_oneway(*frame.y.to_numpy().reshape(6, 4)).pvalue
    found = bp.anova(bp.lmer("y ~ 1", frame), bp.lmer("y ~ 1 + (1 | g)", frame), nsim=count)
    assert 0.005 < exact < 0.4
    assert found["Pr(boot)"].iloc[1] == pytest.approx(exact, abs=5 * (exact * (1 - exact) / count) ** 0.5)


def test_a_bootstrap_of_counts_is_near_the_profile():
    fit = FITS["herds"]()
    boot, profile = (fit.confint(0.8, parm="period2", method=each, nsim=200) for each in ("boot", "profile"))
    np.testing.assert_allclose(
        boot, profile, atol=5 * 1.71 * fit.fixef().loc["period2", "Est.Error"] / 200**0.5
    )
