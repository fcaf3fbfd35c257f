import brmspy as bp
from tests.likelihood.test_identification import sites


def test_a_variance_that_the_treatments_absorb_is_not_pruned_as_zero():
    fit = bp.brm("y ~ treatment * x + (x || site)", sites(), seed=1)
    result = bp.prune(fit, seed=1)
    assert result.formula == fit.formula
    assert "does not identify" in repr(result)
    assert result.steps["p"].isna().all()
