"""Population columns against R's `model.matrix`, under brms's names."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.design.building import crossed, predictor

CASES = json.loads(Path(__file__).with_name("model_matrices.json").read_text())


@pytest.mark.parametrize(("right", "scheme", "names", "sums"), CASES, ids=[f"{c[0]} {c[1]}" for c in CASES])
def test_columns_equal_those_of_r(right, scheme, names, sums):
    data = crossed()
    design = predictor(f"y ~ {right}", data, contrasts={"a": scheme, "b": scheme} if scheme else None)
    assert list(design.coefs) == names
    np.testing.assert_allclose(np.sqrt(np.arange(1, 37)) @ design.matrix, sums, rtol=1e-8, atol=1e-8)
