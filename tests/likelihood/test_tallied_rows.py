"""Rows that are tallied, by weights() or trials(), give what the single rows do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import brmspy as bp

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


@pytest.fixture(scope="module")
def rows():
    rng, size = np.random.default_rng(0), 600
    a, g = rng.random(size) < 0.2, rng.integers(8, size=size)
    b = rng.random(size) < 0.2 + 0.4 * a
    effects = rng.normal(0, [0.5, 0.2], (8, 2))[g]
    y = np.round(rng.normal(0.3 * b + effects[:, 0] + a * effects[:, 1]))
    return pd.DataFrame({"a": np.where(a, "u", "v"), "b": np.where(b, "p", "q"), "g": g, "y": y})


def both(right, rows):
    return bp.lmer(f"y ~ {right}", rows), bp.lmer(
        f"y | weights(count) ~ {right}", rows.value_counts().reset_index()
    )


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_in_tests_of_terms(rows, kind):
    single, tallied = (bp.anova(each, type=kind).table for each in both("a * b + (1 | g)", rows))
    assert_allclose(tallied, single, rtol=1e-3)


def test_in_a_pruning(rows):
    single, tallied = (bp.prune(each).steps.drop(columns="formula") for each in both("a + (a | g)", rows))
    pd.testing.assert_frame_equal(tallied, single, atol=1e-3)


def test_in_proportional_weights(rows):
    rows = rows.assign(y=1 * (rows.y > 0))
    cells = rows.groupby(["a", "b", "g"]).y.agg(y="sum", n="size").reset_index()
    fits = (
        bp.glmer("y ~ a + b + (1 | g)", rows, "bernoulli"),
        bp.glmer("y | trials(n) ~ a + b + (1 | g)", cells, "binomial"),
    )
    single, tallied = (each.emmeans("a", weights="proportional").table["Estimate"] for each in fits)
    assert_allclose(tallied, single, atol=1e-3)
