"""Short ways to build designs, and a small crossed data set."""

from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd

import brmspy.terms  # noqa: F401 (each kind registers itself)
from brmspy.design import ResponseFormula, build_design
from brmspy.formula import parse_formula


def design(text, data, kind="real", more=(), **options):
    others = {line.split()[0]: parse_formula(line) for line in more}
    responses = [ResponseFormula({"mu": each, **others}, kind) for each in parse_formula(text).split()]
    return build_design(responses, data, **options)


def mu(built):
    return built.responses[0].predictors["mu"]


def predictor(text, data, **options):
    return mu(design(text, data, **options))


def observations(text, data, kind="real"):
    return design(text, data, kind).responses[0].observations


def crossed():
    i = np.arange(1, 37)
    return pd.DataFrame(
        {
            "y": 2 + np.sin(i),
            "a": pd.Categorical.from_codes((i - 1) % 2, ["a1", "a2"]),
            "b": pd.Categorical.from_codes((i - 1) // 2 % 3, ["lo", "mid", "hi"]),
            "c": np.array(["u", "v", "w"])[(i - 1) // 6 % 3],
            "x": i * 7 % 11 + 1.0,
            "z": i * 5 % 13 - 4,
            "l": i % 5 < 2,
            "k": np.array([10, 2, 33])[i % 3],
            "o": i % 4 + 1,
            "g": 101 + (i - 1) // 6,
        }
    )


def assert_same(left, right):
    """Records are equal, field by field."""
    if is_dataclass(left):
        for field in fields(left):
            assert_same(getattr(left, field.name), getattr(right, field.name))
    elif isinstance(left, dict):
        assert_same(tuple(left.items()), tuple(right.items()))
    elif isinstance(left, tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    elif isinstance(left, np.ndarray):
        assert left.shape == right.shape
        np.testing.assert_allclose(left, right, rtol=1e-10, atol=1e-10)
    else:
        assert left == right
