import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_rows_that_matching_calls_reliable_are_not_flattered():
    """With two effects for each row, maps that are fitted to the draws they move would overfit."""
    y = np.random.default_rng(0).normal(0, 0.9, 11)
    prior = bp.set_prior("constant(0.6)", class_="sd") + bp.set_prior("constant(0.2)", class_="sigma")
    frame = pd.DataFrame({"y": y, "a": range(11), "b": range(11)})
    loo = bp.brm("y ~ 0 + (1 | a) + (1 | b)", frame, prior=prior, seed=1).loo(
        method="psis", moment_match=True
    )
    gaps = loo.pointwise - stats.norm.logpdf(y, 0, np.sqrt(0.76))
    trusted = (loo.scored_by == "moment matching") & (loo.pareto_k <= 0.7)
    assert (loo.scored_by == "moment matching").any()
    assert abs(gaps[trusted].sum()) <= 5 * np.linalg.norm(loo.pointwise_mcse[trusted])
