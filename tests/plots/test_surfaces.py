"""Surfaces, and differences between curves, against predictions on the same points."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import brmspy as bp

pytestmark = [pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")]
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.uniform(size=150), "f": np.tile(list("abc"), 50), "g": np.arange(150) // 15})
DATA = DATA.assign(z=rng.normal(DATA.x, 0.2), y=rng.normal(DATA.x), rating=rng.integers(1, 4, 150))


@cache
def fit_of(formula, family="gaussian"):
    return bp.brm(formula, DATA, family, chains=1, iter=140, warmup=100, seed=1)


def surfaces():
    return fit_of("y ~ f + t2(x, z, by = f, k = 3)")


def test_a_surface_is_the_prediction_near_the_data():
    figure = surfaces().conditional_effects("x:z", surface=True, too_far=0.1, resolution=12, points=True)
    table, sides = figure.table, [np.linspace(DATA[v].min(), DATA[v].max(), 12) for v in "xz"]
    np.testing.assert_allclose(table["estimate__"], np.median(surfaces().posterior_epred(table), axis=0))
    gaps = [
        np.subtract.outer(side, DATA[v].to_numpy()) / np.ptp(side)
        for side, v in zip(sides, "xz", strict=True)
    ]
    assert len(table) == (np.hypot(gaps[0][:, None], gaps[1]).min(axis=2) <= 0.1).sum() < 144
    assert [axes.get_ylabel() for axes in figure.axes] == ["z", "y"]


def test_differences_of_curves_keep_the_draws_paired():
    fit = surfaces()
    table = fit.conditional_effects("x:f", {"z": [0, 1]}, {"f": ["b", "c", "a"]}, differences=True).table
    draws = fit.posterior_epred(table) - fit.posterior_epred(table.assign(f="b"))
    assert set(table["f"]) == {"a", "c"}
    expected = np.quantile(draws, [0.5, 0.025, 0.975], axis=0).T
    np.testing.assert_allclose(table[["estimate__", "lower__", "upper__"]], expected, atol=1e-10)


def test_differences_of_smooths_leave_out_the_factors_own_effect():
    fit = surfaces()
    figure = fit.conditional_smooths(differences=True, resolution=5, too_far=0.2)
    table = figure.table
    own = fit.as_draws_df()[[f"b_f{level}" for level in table["f"]]].to_numpy()
    expected = fit.posterior_epred(table) - fit.posterior_epred(table.assign(f="a")) - own
    np.testing.assert_allclose(figure.draws, expected, atol=1e-10)


def test_differences_of_categories_probabilities():
    fit = fit_of("rating ~ f * bs(x, 4)", "cumulative")
    table = fit.conditional_effects("x:f", differences=True, robust=False, resolution=4, spaghetti=True).table
    means = (fit.posterior_epred(table) - fit.posterior_epred(table.assign(f="a"))).mean(axis=0)
    np.testing.assert_allclose(table["estimate__"], means[table.index, table["cats__"].cat.codes], atol=1e-10)


def test_a_likelihood_fits_difference_is_its_coefficient():
    fit = bp.lmer("y ~ f + ns(x, 3) + (1 | g)", DATA)
    table = fit.conditional_effects("x:f", differences=True, resolution=2).table
    expected = fit.fixef().loc["f" + table["f"].astype(str), ["Estimate", "Est.Error"]]
    np.testing.assert_allclose(table[["estimate__", "se__"]], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"effects": "x", "differences": True}, "curves to compare"),
        ({"differences": True, "method": "predict"}, "expected values"),
        ({"too_far": 3}, "from 0 to 1"),
        ({"effects": "x:z", "surface": True, "too_far": 1e-9}, "Raise too_far"),
        ({"effects": "x:z", "surface": True, "int_conditions": {"z": 1}}, "two or more values"),
    ],
)
def test_a_faulty_view_is_named(options, words):
    with pytest.raises(bp.BrmspyError, match=words):
        surfaces().conditional_effects(**options)
