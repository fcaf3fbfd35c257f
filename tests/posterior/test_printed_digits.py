import re

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.display import Table
from tests.posterior.handmade import study

COLUMNS = ["Estimate", "Est.Error", "l-95% CI", "u-95% CI"]


def printed(*rows, **options):
    frame = pd.DataFrame(
        [(b, se, b - 2 * se, b + 2 * se, 1.001) for b, se in rows], columns=[*COLUMNS, "Rhat"]
    )
    return [" ".join(row) for row in Table(frame, **options).grid().body]


def test_a_small_effect_can_be_read():
    assert printed((0.012, 0.005)) == ["0.0120 0.0050 0.0020 0.0220 1.00"]


def test_ordinary_rows_keep_two_decimals():
    assert printed((251.4, 6.8), (1, 0.03), (0.001, 0.3), (0, 0)) == [
        "251.40 6.80 237.80 265.00 1.00",
        "1.00 0.03 0.94 1.06 1.00",
        "0.00 0.30 -0.60 0.60 1.00",
        "0.00 0.00 0.00 0.00 1.00",
    ]


def test_a_stated_format_is_kept():
    assert printed((0.012, 0.004), float_format=".2f") == ["0.01 0.00 0.00 0.02 1.00"]


def test_rows_of_any_size_show_their_estimate_to_a_fraction_of_its_error():
    rng = np.random.default_rng(1)
    for _ in range(200):
        errors = 10 ** rng.uniform(-18, 5, 3)
        rows = np.column_stack([errors * rng.normal(size=3) * 10 ** rng.uniform(-2, 6, 3), errors])
        for (estimate, error), text in zip(rows, printed(*rows), strict=True):
            allowed = 0.5 if abs(estimate) >= 0.1 and error >= 0.01 else 0.1
            assert list(map(float, text.split()[:2])) == pytest.approx([estimate, error], abs=allowed * error)


def test_limits_stand_in_for_a_missing_error():
    frame = pd.DataFrame([[0.012, 0.002, 0.022]], columns=["Estimate_final", "Q2.5_final", "Q97.5_final"])
    assert Table(frame).grid().body == [["0.0120", "0.0020", "0.0220"]]


@pytest.fixture(scope="module", params=["brm", "lmer"])
def small(request):
    options = {"seed": 1} if request.param == "brm" else {}
    return getattr(bp, request.param)("y ~ x + (1 | g)", study(groups=12).eval("y = y / 1000"), **options)


@pytest.mark.parametrize("show", [repr, lambda result: result._repr_html_()])
def test_every_table_of_a_fit_shows_small_numbers(small, show):
    wanted = [
        (small, small.fixef()["Estimate"]["x"]),
        (small, small.summary().spec_pars["Estimate"]["sigma"]),
        (small.VarCorr(), small.VarCorr()["g"]["sd"]["Estimate"].item()),
        (small.ranef(), small.ranef()["g"]["Intercept"]["Estimate"].max()),
        (small.coef(), small.coef()["g"]["x"]["Estimate"].max()),
    ]
    for result, value in wanted:
        numbers = np.array(re.findall(r"-?\d+\.\d+(?:e-\d+)?", show(result)), dtype=float)
        assert abs(numbers / value - 1).min() < 0.02


def test_digits_are_honoured(small):
    assert re.search(r"\nx +0\.00 +0\.00 +0\.00 +0\.00 ", repr(small.summary(digits=2)))
