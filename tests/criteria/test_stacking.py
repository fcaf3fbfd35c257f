import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from brmspy.criteria.comparison import stacking_weights


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.integers(0, 1000),
    st.integers(2, 6),
    st.sampled_from([3, 50, 2000]),
    st.sampled_from([1e-3, 0.3, 3, 500]),
)
def test_stacking_weights_are_optimal(seed, models, rows, spread):
    rng = np.random.default_rng(seed)
    elpd = -1000 + spread * (rng.normal(size=(rows, models)) + 0.3 * rng.normal(size=models))
    weights = stacking_weights(elpd)

    def loss(candidate):
        return -special.logsumexp(elpd + special.log_softmax(candidate), axis=1).sum()

    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert loss(np.log(weights)) <= optimize.minimize(loss, np.zeros(models)).fun + 1e-6


def test_stacking_shares_between_equal_models_and_survives_huge_gaps():
    good = np.random.default_rng(0).normal(-900, 1, 20_000)
    weights = stacking_weights(np.column_stack([good, good - 1, good, good - 800]))
    assert weights == pytest.approx([0.5, 0, 0.5, 0], abs=1e-4)
