from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from brmspy import BrmspyError
from brmspy.solver import remainder, structured
from brmspy.solver.crossproducts import CrossProducts, Effects, MixedDesign
from brmspy.solver.structured import StructuredDesign, design_of, solve
from brmspy.solver.system import Elimination
from tests.likelihood.dense_truth import indicator


def problem(rng, n_rows, n_fixed, shapes, indices=None):
    indices = indices or [rng.integers(levels, size=n_rows) for levels, _ in shapes]
    effects = [Effects(i, rng.normal(size=(n_rows, k)), j) for i, (j, k) in zip(indices, shapes, strict=True)]
    factors = [rng.normal(size=(k, k)) * (rng.random(k) < 0.8) for _, k in shapes]
    return rng.normal(size=(n_rows, n_fixed)), effects, factors, rng.uniform(0.2, 2, n_rows)


def scaled_indicators(effects, factors):
    return [
        indicator(Effects(e.index, e.matrix @ f, e.n_levels)) for e, f in zip(effects, factors, strict=True)
    ]


def check_solution(rng, design, fixed, effects, factors, weights):
    y, ridge = rng.normal(size=len(fixed)), rng.random(fixed.shape[1])
    full = np.hstack([fixed, *scaled_indicators(effects, factors)])
    penalty = block_diag(np.diag(ridge), np.eye(full.shape[1] - len(ridge)))
    truth = np.linalg.solve(full.T * weights @ full + penalty, full.T @ (weights * y))
    scores = [(indicator(e).T @ (weights * y)).reshape(e.n_levels, -1) for e in effects]
    cross = design(fixed, effects).cross(weights)
    coefficients, solved = solve(cross, factors, ridge, fixed.T @ (weights * y), scores)
    parts = np.split(truth, np.cumsum([len(ridge)] + [score.size for score in scores]))
    np.testing.assert_allclose(coefficients, parts[0], atol=1e-7)
    for values, part, factor in zip(solved, parts[1:], factors, strict=False):
        np.testing.assert_allclose(values, part.reshape(values.shape) @ factor.T, atol=1e-7)


def check_inverse(cross, effects, factors, weights):
    layout, columns = cross.layout, scaled_indicators(effects, factors)
    full = np.hstack([columns[factor] for factor in layout.order])
    precision = full.T * weights @ full + np.eye(layout.size)
    elimination, truth = Elimination(cross, factors), np.linalg.inv(precision)
    inverse = elimination.inverse()
    assert elimination.log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])
    np.testing.assert_allclose(elimination.solve(precision[:, -3:]), np.eye(layout.size)[:, -3:], atol=1e-9)
    for pair, blocks in ({(i, i): b for i, b in enumerate(inverse.levels)} | inverse.pairs).items():
        np.testing.assert_allclose(blocks.ravel(), truth[layout.entries(pair)], atol=1e-9)


SHAPES = st.tuples(st.integers(1, 12), st.integers(1, 3))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 999), st.integers(0, 3), st.lists(SHAPES, max_size=4))
def test_solution_equals_the_dense_one(seed, n_fixed, shapes):
    rng = np.random.default_rng(seed)
    arrays = problem(rng, 25, n_fixed, shapes)
    check_solution(rng, MixedDesign, *arrays)
    if len(shapes) > 1:
        with patch.object(structured, "TOLERANCE", 1e-10):  # Iterated as far as the check is fine.
            check_solution(rng, StructuredDesign, *arrays)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999), st.lists(SHAPES, min_size=1, max_size=4))
def test_selected_inverse_of_chosen_columns_equals_the_dense_one(seed, shapes):
    rng = np.random.default_rng(seed)
    fixed, effects, _, weights = problem(rng, 25, 1, shapes)
    columns = [rng.permutation(k)[: rng.integers(i == 0, k + 1)] for i, (_, k) in enumerate(shapes)]
    kept = [
        Effects(e.index, e.matrix[:, c], e.n_levels) for e, c in zip(effects, columns, strict=True) if len(c)
    ]
    factors = [rng.normal(size=(len(c), len(c))) for c in columns if len(c)]
    maps = {i: np.eye(shapes[i][1])[:, c] for i, c in enumerate(columns) if len(c)}
    check_inverse(CrossProducts.of(fixed, effects, weights).project(maps), kept, factors, weights)


@pytest.mark.parametrize("design", ["nested", "nested and crossed", "chain", "crossed"])
def test_sparse_plans_equal_the_dense_inverse(design, monkeypatch):
    monkeypatch.setattr(remainder, "SMALLEST_SPARSE", 5)
    monkeypatch.setattr(remainder, "DENSE_ADVANTAGE", 1)
    rng, row = np.random.default_rng(1), np.arange(900)
    shapes, indices = {
        "nested": ([(300, 2), (100, 2), (20, 1)], [row // 3, row // 9, row // 45]),
        "nested and crossed": ([(450, 1), (150, 2), (3, 1)], [row // 2, row // 6, row % 3]),
        "chain": ([(450, 1), (301, 1)], [row // 2, (row + 1) // 3]),
        "crossed": ([(200, 2), (150, 2)], None),
    }[design]
    fixed, effects, factors, weights = problem(rng, 900, 2, shapes, indices)
    check_inverse(CrossProducts.of(fixed, effects, weights), effects, factors, weights)


def test_large_crossed_factors_are_solved_by_iteration_and_refused_for_a_likelihood():
    rng = np.random.default_rng(2)
    effects = [Effects(rng.integers(15_000, size=150_000), np.ones((150_000, 1)), 15_000) for _ in range(2)]
    y, factors = rng.normal(size=150_000) + 3, [np.eye(1)] * 2
    ones = np.ones((150_000, 1))
    scores = [np.bincount(e.index, y, e.n_levels)[:, None] for e in effects]
    mean, solved = solve(design_of(ones, effects).cross(None), factors, np.zeros(1), y @ ones, scores)
    residuals = y - mean - sum(b[e.index, 0] for b, e in zip(solved, effects, strict=True))
    for b, e in zip(solved, effects, strict=True):
        np.testing.assert_allclose(np.bincount(e.index, residuals, e.n_levels), b[:, 0], atol=1e-5)
    with pytest.raises(BrmspyError, match="at most 12,000"):
        Elimination(CrossProducts.of(ones, effects), factors)
