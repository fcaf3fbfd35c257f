"""On the same draws, summaries equal those of bayestestR, ggdist, tidybayes and posterior."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import brmspy as bp
from tests.posterior.handmade import made_up_fit

R = json.loads(Path(__file__).with_name("reference.json").read_text())


def made_up_draws(n):
    def normal(step):
        return ndtri(np.arange(1, n + 1) ** 2 * step % 1)

    return pd.DataFrame(
        {
            "near": 0.15 + 0.2 * normal(0.6180339887),
            "skewed": np.exp(0.7 * normal(0.4142135623)) - 0.4,
            "null": 0.02 * normal(0.7320508075),
            "far": -3 + normal(0.2360679774),
        }
    )


LONG = made_up_draws(1000).assign(**{".draw": range(1, 1001)}).melt(".draw", var_name="level", value_name="x")


@pytest.mark.parametrize("case", R["described"], ids=lambda case: "{n}-{prob}-{interval}".format(**case))
def test_descriptions_equal_bayestestr(case):
    draws, settings = made_up_draws(case["n"]), {"prob": case["prob"], "interval": case["interval"]}
    table = bp.describe_posterior(draws, rope=(-0.1, 0.1), **settings).table
    assert_allclose(table.iloc[:, 2:4].T, [case["lower"], case["upper"]], rtol=1e-9)
    assert_allclose(table[["pd", "ROPE_Percentage"]].T, [case["pd"], case["inside"]], rtol=1e-9)
    assert_allclose(table["Estimate"], draws.mean())
    assert table["ROPE_Equivalence"].tolist() == case["verdict"]
    assert_allclose(bp.p_direction(draws)["pd"], case["pd"])
    assert_allclose(bp.rope(draws, (-0.1, 0.1), **settings)["ROPE_Percentage"], case["inside"])
    whole = bp.equivalence_test(draws, (-0.1, 0.1), prob=1)
    assert_allclose(whole["ROPE_Percentage"], case["whole"])
    assert whole["ROPE_Equivalence"].tolist() == case["whole_verdict"]
    limits = bp.point_interval(draws.melt(), "value", **settings)[[".lower", ".upper"]]
    assert_allclose(limits.T, [case["lower"], case["upper"]], rtol=1e-9)


@pytest.mark.parametrize("point", ["mean", "median"])
def test_point_interval_equals_ggdist(point):
    found = bp.point_interval(LONG, "x", by="level", prob=[0.66, 0.95], point=point)
    expected = pd.DataFrame(R[f"{point}_qi"]).assign(**{".interval": "eti"})
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def test_the_hdi_is_as_short_as_the_local_minimum_of_ggdist():
    found = bp.point_interval(LONG, "x", by="level", prob=[0.66, 0.95], interval="hdi")
    expected = pd.DataFrame(R["median_hdci"])
    ratios = (found[".upper"] - found[".lower"]) / (expected[".upper"] - expected[".lower"])
    assert ratios.between(0.95, 1 + 1e-9).all()


@pytest.mark.parametrize("comparison", R["compared"])
def test_compare_levels_equals_tidybayes(comparison):
    found = bp.point_interval(bp.compare_levels(LONG, "x", "level", comparison), "x", by="level")
    expected = pd.DataFrame(R["compared"][comparison]).assign(**{".interval": "eti"})
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def test_summarise_draws_and_vcov_equal_posterior():
    posterior, draws = made_up_fit("y ~ x + f").posterior, made_up_draws(1000)
    fit = bp.Fit(replace(posterior, draws=posterior.draws.replacing({"b_mu": draws.to_numpy()})))
    found = fit.summarise_draws("^b_", regex=True)
    expected = pd.DataFrame(R["summarised"], found.index)
    # The two middle draws are equally far from the median, so rounding decides their ranks in R-hat.
    assert_allclose(found.pop("rhat"), expected.pop("rhat"), atol=1e-4)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)
    assert_allclose(bp.vcov(fit), np.cov(draws.T))
    assert_allclose(fit.vcov(True, ["x", "fc"]), np.corrcoef(draws[["skewed", "far"]].T))
    assert list(fit.vcov()) == list(fit.fixef().index)
