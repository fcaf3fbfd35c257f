"""Many responses fitted at once get the estimates that each gets alone."""

import numpy as np
import pytest

from brmspy.likelihood import Effects, LinearProblem
from brmspy.likelihood.batches import BatchProblem

STRUCTURES = [
    [[[0]]],
    [[[0, 1]]],
    [[[0], [1]], [[0, 1]]],
    [[[0]], [[0, 2], [1]]],
    [[[0, 1, 2]], [[0]], [[0, 1]]],
]


def study(structure, rng, rows=300):
    """Unbalanced, with uncentred columns, weights, and variances from none to large."""
    fixed = np.column_stack([np.ones(rows), rng.normal(3, 2, rows), rng.integers(2, size=rows)])
    effects, responses = [], 50 + rng.normal(size=(25, rows))
    for sets in structure:
        width, levels = sum(map(len, sets)), rng.integers(15, 25)
        effects.append(Effects(rng.permutation(rows) % levels, fixed[:, :width], levels))
        drawn = rng.normal(size=(25, levels, width)) * rng.choice([0, 0.3, 3], (25, 1, width))
        responses += (drawn[:, effects[-1].index] * fixed[:, :width]).sum(axis=2)
    return LinearProblem(fixed, effects, responses[0], rng.integers(1, 3, rows).astype(float)), responses


@pytest.mark.parametrize("number", range(len(STRUCTURES)))
def test_a_batch_equals_its_single_fits(number):
    structure = STRUCTURES[number]
    problem, responses = study(structure, np.random.default_rng(number))
    clear, found = BatchProblem.of(problem, structure).fit(responses)
    assert len(clear) > len(responses) / 2
    freedom = found.freedom(np.tile(np.eye(3), (len(clear), 1, 1)))
    for k, y in enumerate(responses[clear]):
        alone = problem.with_response(y).fit(structure, reml=True)
        assert (abs(found.coefficients[k] - alone.coefficients) < 1e-3 * alone.standard_errors).all()
        np.testing.assert_allclose(found.covariance[k].diagonal(), alone.covariance.diagonal(), rtol=1e-3)
        np.testing.assert_allclose(freedom[k], alone.satterthwaite.freedom(np.eye(3)), rtol=0.01)


def test_a_design_that_confounds_two_variances_is_left_to_single_fits():
    rng = np.random.default_rng(0)
    twice = [Effects(np.arange(60) % 12, np.ones((60, 1)), 12)] * 2
    assert (
        BatchProblem.of(LinearProblem(np.ones((60, 1)), twice, rng.normal(size=60)), [[[0]], [[0]]]) is None
    )
