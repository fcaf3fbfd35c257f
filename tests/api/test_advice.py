"""A message gives advice that can be followed, or none."""

import numpy as np
import pytest

import brmspy as bp
from brmspy.errors import BrmspyError
from tests.acceptance.users import experiment, quick, quietly

DATA = experiment()


@pytest.fixture(scope="module")
def fit():
    return quick("y ~ x + f + (1 | g)", DATA)


def test_contrasts_of_a_fit_ask_for_its_marginal_means(fit):
    with pytest.raises(BrmspyError, match=r"contrast\(emmeans\(fit"):
        bp.contrast(fit)
    assert len(bp.contrast(bp.emmeans(fit, "f")).table) == len(bp.pairs(bp.emmeans(fit, "f")).table) == 3


@pytest.mark.parametrize("options", [{}, {"group": "g"}, {"x": "x"}, {"stat": "sd"}])
def test_an_unknown_check_is_refused_before_its_arguments(fit, options):
    with pytest.raises(BrmspyError, match="has no type 'violin'"):
        fit.pp_check("violin_grouped", **options)


def test_no_call_advises_an_argument_that_it_lacks(fit):
    for call, lacked in (
        (lambda: fit.pp_check(draws=10), "iter="),
        (lambda: fit.predict(silent=True), "progress="),
        (lambda: fit.plot(tune=5), "warmup="),
        (lambda: bp.fixef(fit, priors=1), "prior="),
        (lambda: fit.loo(weights=1), "formula"),
        (lambda: bp.lmer("y ~ (1 | g)", DATA, tune=5), "warmup="),
        (lambda: bp.prune(fit, adapt_delta=0.9), "control="),
    ):
        with pytest.raises(BrmspyError, match="has no argument") as caught:
            call()
        assert lacked not in str(caught.value)


def test_a_pruning_advises_its_own_arguments_and_names_coefficients():
    data = experiment(8, 9)
    data.loc[0, ["x", "y"]] = 12, -30
    with quietly():
        fit = quick("y ~ x + f + (f | g)", data, contrasts={"f": "sum"})
    with pytest.warns(
        bp.BrmspyWarning, match="unreliable. To check the result, prune with criterion='kfold'."
    ):
        result = bp.prune(fit, rule="parsimonious", criterion="waic")
    assert "provisional" in result.verdict
    assert not any(advice in str(result) for advice in ("kfold", "reloo", "loo()"))
    assert {"f1 | g", "f2 | g"} <= set(result.steps["term"])
    with pytest.raises(BrmspyError, match="criterion='kfold'"):
        bp.prune(fit, moment_match=True)


@pytest.mark.parametrize("name", ["hdi", "bic", "mode", "loop2"])
def test_an_absent_name_is_not_matched_with_an_unrelated_one(name):
    with pytest.raises(AttributeError) as caught:
        getattr(bp, name)
    assert "Did you mean" not in str(caught.value)


def test_too_many_draws_are_refused_before_sampling(fit):
    with pytest.raises(BrmspyError, match="limit is 10,000,000. Lower iter"):
        fit.update(iter=10**8, chains=1)
    groups = {"y": np.sin(np.arange(4000)), "g": np.arange(4000) // 2}
    with pytest.raises(BrmspyError, match="4,000,000 draws of 2,003 parameters.*memory"):
        bp.brm("y ~ (1 | g)", groups, iter=2 * 10**6)


@pytest.mark.parametrize("text", ["1 ~ 1", "~ 1", "y ~ 0"])
def test_a_re_formula_without_group_terms_has_none(fit, text):
    assert fit.fitted(re_formula=text).equals(fit.fitted(re_formula="NA"))


@pytest.mark.parametrize("bars", ["(1 |p| g/f)", "(1 |p| g + f)", "(1 |p| g) + (1 | gr(f, id = 'p'))"])
def test_an_id_cannot_join_different_grouping_factors(bars):
    with pytest.raises(BrmspyError, match="only effects of one grouping factor"):
        bp.get_prior(f"y ~ {bars}", DATA)
