"""`recovery`, and a pruning's `error_rates`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.model import specify
from brmspy.planning.recovery import Recovery, measured
from brmspy.planning.replicates import Outcomes
from brmspy.planning.scenarios import Source
from brmspy.planning.truth import with_defaults_stated
from tests.monte_carlo import CHANCE, assert_near

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


def test_a_regression_is_calibrated(tmp_path):
    priors = [bp.prior("normal(0, 1)", class_="b"), bp.prior("lognormal(0, 0.5)", class_="sigma")]
    found = bp.recovery("y ~ x", {"x": np.linspace(5, 9, 30)}, prior=priors, n=60, seed=1, cores=1)
    table = found.table
    assert list(table.index) == ["b_Intercept", "b_x", "sigma"]
    assert table[["p_ranks", "p_coverage"]].min(axis=None) > CHANCE / 6
    assert table.correlation.min() > 0.8
    pd.testing.assert_frame_equal(bp.load(found.save(tmp_path / "recovery")).table, table)
    assert len(found.plot().axes) == 6
    assert "calibrat" in found.report(tmp_path / "recovery.md").read_text()


@pytest.mark.parametrize(("sd", "is_wrong"), [(1, False), (0.6, True), (1.8, True)])
def test_a_posterior_of_the_wrong_width_is_found_out(sd, is_wrong):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=400)
    values = [measured(rng.normal(each, sd, (500, 1)), rng.normal(each, 1, 1)) for each in centres]
    found = Recovery.of(["b"], Outcomes(np.array(values), {}), True, 1, "")
    assert found.miscalibrated == ["b"] * is_wrong


@pytest.mark.parametrize(
    ("family", "left"), [("gaussian", "y"), ("negbinomial", "y"), ("cumulative", "y | thres(2)")]
)
def test_default_priors_stay_those_that_the_truth_came_from(family, left):
    design = bp.factorial(g=6, within={"x": [0, 1]})
    specification = specify(f"{left} ~ x + (x | g)", family, bp.prior("normal(5, 1)", class_="b"))
    source = Source.of_design(specification, design, None)
    source = Source(with_defaults_stated(specification, source.model), source.model, source.frame, None)
    simulator = source.simulator(source.points(1, 1))
    fitted = simulator.model_of([np.arange(12.0) % 3 * (1 if family == "cumulative" else 1000)])
    assert list(fitted.priors.to_frame().prior) == list(source.model.priors.to_frame().prior)


def test_stated_parameters_are_recovered_without_tests_of_calibration():
    truth = {"b_Intercept": 3, "sigma": 1}
    found = bp.recovery("y ~ 1", bp.factorial(row=100), truth, n=20, seed=1, cores=1)
    assert list(found.table) == ["bias", "rmse", "coverage", "width"]
    assert_near(found.table.bias["b_Intercept"], 0, 0.1 / 20**0.5)


def test_error_rates_are_those_of_the_t_tests_and_enter_the_report(tmp_path):
    """So large a slope is always kept. Without it, the residual takes up the slopes' variance."""
    design, formula = bp.factorial(subj=12, within={"x": [-0.5, 0.5]}, repeats=20), "y ~ x + (1 + x || subj)"
    truth = {"b_Intercept": 0, "b_x": 0.8, "sd_subj__Intercept": 1, "sd_subj__x": 1, "sigma": 0.5}
    pruning = bp.prune(bp.lmer(formula, bp.simulate(formula, design, truth, seed=1)))
    assert "Error rates" not in str(pruning)
    rates = pruning.error_rates(n=80, parameters=truth, seed=1, cores=1)
    table, error = rates.table.set_index("analysis"), (1.025 / 12) ** 0.5
    rng = np.random.default_rng(0)
    residual = (0.25 * rng.chisquare(456, 10**5) + 10.25 * rng.chisquare(11, 10**5)) / 467
    inflated = np.mean(2 * stats.norm.sf(1.965 * np.sqrt(residual / 120) / error))
    exact = np.array([0.05, inflated, stats.nct.sf(stats.t.isf(0.025, 11), 11, 0.8 / error)])
    found = [*table.false_positives[["maximal", "intercepts only"]], table.power["maximal"]]
    assert_near(found, exact, np.sqrt(exact * (1 - exact) / 80))
    pd.testing.assert_series_equal(table.loc["pruned"], table.loc["maximal"], check_names=False)
    assert "intercepts only" in str(pruning).partition("Error rates")[2]
    saved = bp.load(pruning.save(tmp_path / "pruning"))
    assert "Error rates" in bp.report(saved, tmp_path / "pruning.html").read_text()
    with pytest.raises(bp.BrmspyError, match="test takes coefficients"):
        pruning.error_rates(test="x > 1")
