"""The prior covariance of each smooth against brms's, and `bs()` and `ns()` against R's, also on new data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from brmspy.model import build_model, specify

CASES = json.loads(Path(__file__).with_name("smooth_bases.json").read_text())
SHOWN = [0, 3, 99]


def rows(i):
    frame = pd.DataFrame(
        {"x": (i * 37 % 101 / 50) ** 2, "z": i * 53 % 97 / 20 - 1, "w": i * 29 % 89 / 40 - 0.7}
    )
    frame = frame.assign(g=np.array(list("abc"))[i % 3], f=np.array(list("uv"))[i // 3 % 2], y=np.sin(i))
    return frame.assign(o=pd.Categorical(frame.f, ordered=True), tied=frame.x.clip(1.2))


DATA = rows(np.arange(1, 241))
NEW = rows(np.array([3, 13, 17, 33])).assign(
    x=[-0.3, 0.77, 2.2, 4.4], z=[0.1, 4.5, -1.5, 2], tied=[1, 2, 3, 4]
)


def designs(formula, knots=None, data=DATA, new=NEW):
    design = build_model(specify(f"y ~ 0 + {formula}", knots=knots), data, check=False).design
    return [each.responses[0].predictors["mu"] for each in (design, design.encode(new, response=False))]


def error_of(old, new, expected):
    """Of the covariance among some old rows and the new ones, relative to its largest entry."""
    assert old.shape[1] == expected["width"]
    stacked = np.vstack([old[SHOWN], new])
    found, theirs = (stacked @ stacked.T)[np.tril_indices(len(stacked))], np.array(expected["covariance"])
    return np.abs(found - theirs).max() / (np.abs(theirs).max() or 1)


def cases_with(key):
    chosen = [case for case in CASES if key in case]
    return pytest.mark.parametrize("case", chosen, ids=[case["formula"] for case in chosen])


ROUNDING_DECIDES = {"s(x, z)": 0.15, "s(x, z, w, k = 20)": 0.15}
"""mgcv scales a plane's columns after a rotation that changes with the last digits of the data."""


@cases_with("penalised")
def test_the_prior_of_a_curve_is_brmss(case):
    old, new = designs(case["formula"], case["knots"])
    assert list(old.coefs) == case["names"]
    assert error_of(old.matrix, new.matrix, case["free"]) < ROUNDING_DECIDES.get(case["formula"], 1e-5)
    parts = [(a.columns({}), b.columns({})) for a, b in zip(old.terms, new.terms, strict=True)]
    orders = [parts]
    if '"fs"' in case["formula"] and len(parts) == 3:  # Rounding decides the order of the two lines too.
        orders.append([parts[0], parts[2], parts[1]])
    errors = ([error_of(*a, b) for a, b in zip(each, case["penalised"], strict=True)] for each in orders)
    assert min(map(max, errors)) < 1e-5


@cases_with("matrix")
def test_regression_splines_are_rs(case):
    old, new = designs(case["formula"])
    np.testing.assert_allclose(np.vstack([old.matrix[SHOWN], new.matrix]), case["matrix"], atol=1e-7)
