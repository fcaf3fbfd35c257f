"""Whatever is read from a fit of the priors alone says so."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import brmspy as bp
from brmspy.posterior.estimability import FROM_PRIOR, PRIOR_ONLY
from tests.reseeding.plugin import cached_fit

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
ROWS = np.arange(24)
DATA = pd.DataFrame({"y": np.cos(ROWS), "x": ROWS / 24, "f": ["a", "b"] * 12, "g": ROWS // 4})
TABLES = {
    **{name: getattr(bp, name) for name in ("fixef", "fitted", "predict", "residuals", "posterior_summary")},
    "ranef": lambda fit: fit.ranef()["g"],
    "coef": lambda fit: fit.coef()["g"],
    "VarCorr": lambda fit: fit.VarCorr()["g"]["sd"],
}
RESULTS = {
    "emmeans": lambda fit: fit.emmeans("f").pairs(),
    "hypothesis": lambda fit: fit.hypothesis("x > 0"),
    "describe_posterior": bp.describe_posterior,
    "avg_slopes": lambda fit: fit.avg_slopes("x"),
}
PLOTS = ("plot", "plot_estimates", "plot_ranef", "pp_check", "conditional_effects")


@cached_fit
def fit_with(sample_prior):
    options = {"sample_prior": sample_prior, "chains": 1, "iter": 200, "seed": 1, "progress": False}
    return bp.brm("y ~ x + f + (1 | g)", DATA, prior=bp.set_prior("normal(0, 1)"), **options)


@pytest.mark.parametrize("read", TABLES.values(), ids=TABLES)
def test_a_table_is_marked_and_keeps_its_columns(read):
    prior, posterior = read(fit_with("only")), read(fit_with("no"))
    assert PRIOR_ONLY in repr(prior) and PRIOR_ONLY not in repr(posterior)
    assert list(prior) == list(posterior) and prior.to_numpy().dtype == float


@pytest.mark.parametrize("read", RESULTS.values(), ids=RESULTS)
def test_a_result_and_its_plot_are_marked(read):
    result = read(fit_with("only"))
    assert FROM_PRIOR in str(result) and FROM_PRIOR not in str(read(fit_with("no")))
    assert (plot := result.plot()).notes.count(FROM_PRIOR) == 1 and "Posterior" not in plot.get_supxlabel()
    pyplot.close(plot)


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_is_marked(name):
    text = getattr(fit_with("only"), name)().get_supxlabel()
    assert text.count(FROM_PRIOR) == 1 and "Posterior" not in text
    assert FROM_PRIOR not in getattr(fit_with("no"), name)().get_supxlabel()
    pyplot.close("all")


def test_scores_that_simulate_repeat_and_predictions_do_not():
    fit = fit_with("no")
    assert fit.loo_predict("quantile", method="psis").equals(fit.loo_predict("quantile", method="psis"))
    assert not fit.predict().equals(fit.predict())
