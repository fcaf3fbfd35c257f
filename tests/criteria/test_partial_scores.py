"""What criteria say where a row has nothing to score, or a coefficient no prior of its own."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=30), "y": np.append(rng.normal(size=24), [np.nan] * 6)})


def test_only_observed_rows_are_counted():
    gapped, complete = (bp.brm(f, DATA, chains=1, seed=1) for f in ("y | mi() ~ x", "y ~ x"))
    assert "of 24 rows" in str(gapped.kfold(K=2, seed=1))
    assert "over 24 rows" in str(bp.loo_compare(gapped, gapped.update(". ~ 1")))
    with pytest.raises(bp.BrmspyError, match="keep rows that other models drop"):
        bp.loo_compare(gapped, complete)


def test_a_shrunk_coefficient_is_not_called_flat():
    fit = bp.brm("y ~ x", DATA, prior=bp.set_prior("horseshoe(1)"), chains=1, seed=1)
    with pytest.raises(bp.BrmspyError, match="no prior of a single parameter 'b_x'"):
        fit.prior_sensitivity(priors="b_x")
