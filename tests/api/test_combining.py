import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from tests.posterior.handmade import study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


def fit_with(seed, formula="y ~ x + (1 | g)", **options):
    return bp.brm(formula, study(), seed=seed, **{"chains": 1, "iter": 400, "sample_prior": "yes"} | options)


def test_the_chains_follow_each_other(tmp_path):
    fits = [fit_with(1), fit_with(2, chains=2)]
    combined = bp.combine_models(*fits)
    expected = pd.concat([each.as_draws_df("^[brs]", regex=True) for each in fits])
    found = combined.as_draws_df("^[brs]", regex=True)
    np.testing.assert_array_equal(found.iloc[:, :-3], expected.iloc[:, :-3])
    assert list(found[".chain"].unique()) == [1, 2, 3] and len(combined.as_draws_df("prior_sigma")) == len(
        found
    )
    combined.save(tmp_path / "all.brmspy")
    assert str(bp.load(tmp_path / "all.brmspy")) == str(bp.combine_models(fits))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "one seed"),
        ({"seed": 2, "iter": 500}, "equally long"),
        ({"seed": 2, "prior": bp.set_prior("normal(0, 1)")}, "differ"),
    ],
)
def test_unlike_fits_are_refused(options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.combine_models(fit_with(1), fit_with(**options))
