import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import brmspy as bp
from benchmarks.pruning_simulation import FORMULA, Cell, as_frame
from benchmarks.pruning_stand_in import CORRELATED, NO_SLOPE, UNCORRELATED, Summaries
from brmspy.pruning import screen
from brmspy.pruning.result import RULES
from tests.pruning.studies import crossed, effects, screened, survivors
from tests.shared import read_data

BOTH_RULES = pytest.mark.parametrize("rule", RULES)


def outcomes(trail):
    return {step.term: step.outcome for step in trail.steps}


@pytest.mark.parametrize(("rule", "fewest_dropped"), [("cautious", 5), ("parsimonious", 10)])
def test_kb07_keeps_the_item_slope_and_its_correlation(rule, fewest_dropped):
    trail = screened("RTtrunc ~ S * P * C + (1 + S * P * C | subj + item)", read_data("kb07.csv"), rule)
    sds, pairs = survivors(trail)
    assert frozenset({"sd_item__Intercept", "sd_item__P"}) in pairs
    assert 14 - sum("Intercept" not in name for name in sds) >= fewest_dropped
    orders = [step.term.count(":") for step in trail.steps if step.stage == "slopes"]
    assert len(orders) == 14
    assert orders == sorted(orders, reverse=True)


@BOTH_RULES
def test_sleepstudy_keeps_its_slope_on_the_evidence_of_the_reml_fits(rule):
    data = read_data("lme4/sleepstudy")
    trail = screened("Reaction ~ Days + (Days | Subject)", data, rule)
    assert survivors(trail) == ({"sd_Subject__Intercept", "sd_Subject__Days"}, set())
    centred = data.assign(Days=data.Days - data.Days.mean())
    larger, smaller = (
        bp.lmer(f"Reaction ~ Days + ({part} || Subject)", centred, REML=True).loglik for part in ("Days", "1")
    )
    step = next(step for step in trail.steps if step.stage == "slopes")
    assert step.chisq == pytest.approx(2 * (larger - smaller), abs=1e-3)
    assert step.p == pytest.approx(stats.chi2.sf(step.chisq, 1) / 2)


def test_the_true_structure_is_found():
    truth = (
        {"sd_subj__Intercept", "sd_subj__a", "sd_subj__b", "sd_item__Intercept"},
        {frozenset({"sd_subj__Intercept", "sd_subj__a"})},
    )
    exact = 0
    for seed in range(12):
        data = crossed(seed, 40, 24)
        data["y"] += effects(data, "subj", ["1", "a"], [1, 1], 0.8, seed)
        data["y"] += effects(data, "subj", ["a", "1", "b"], [0, 0, 1], 0, seed)
        data["y"] += effects(data, "item", ["1"], [0.7], 0, seed)
        found = {rule: survivors(screened("y ~ a * b + (a * b | subj + item)", data, rule)) for rule in RULES}
        assert all(truth[0] <= sds and truth[1] <= pairs for sds, pairs in found.values())
        exact += found["parsimonious"] == truth
    # Five null SDs at 2.5% each and one test of correlations at 5%: 84% should be exact.
    assert exact >= 8


def test_a_set_whose_correlations_are_all_real_stays_whole():
    data = crossed(0, 40, 24)
    data["y"] += effects(data, "subj", ["1", "a", "b"], [1, 1, 1], 0.7)
    trail = screened("y ~ a + b + (a + b | subj)", data, "parsimonious")
    assert trail.structure == trail.maximal


@BOTH_RULES
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), y_unit=st.sampled_from([1e-6, 1e5]), x_unit=st.sampled_from([1e-4, 1e6]))
def test_evidence_does_not_depend_on_units(rule, seed, y_unit, x_unit):
    data, formula = crossed(seed), "y ~ x + a + (x + a | subj) + (x | item)"
    data["y"] += effects(data, "subj", ["1", "x"], [0.5, 0.2], 0.3, seed)
    rescaled = data.assign(y=(data.y + 7) * y_unit, x=data.x * x_unit, a=data.a * x_unit)
    first, second = (screened(formula, each, rule).steps for each in (data, rescaled))
    assert [(step.term, step.outcome) for step in first] == [(step.term, step.outcome) for step in second]
    np.testing.assert_allclose([step.chisq for step in first], [step.chisq for step in second], atol=0.01)


def test_evidence_for_a_slope_does_not_depend_on_its_origin():
    data = crossed()
    data["y"] += effects(data, "subj", ["1", "x"], [0.5, 0.3])
    trails = [screened("y ~ x + (x | subj)", data.assign(x=data.x + origin)) for origin in (0, 2000)]
    near, far = (next(step for step in trail.steps if step.stage == "slopes") for trail in trails)
    assert (near.outcome, far.outcome) == ("kept", "kept")
    assert far.chisq == pytest.approx(near.chisq, abs=0.01)
    assert trails[1].structure.n_correlations == 1


def test_margins_stay_with_their_interaction_unless_the_columns_are_centred():
    data = crossed(0, 40, 24)
    data["ab"] = data.a * data.b
    data["y"] = 0.1 * data.y + effects(data, "subj", ["1", "ab"], [1, 1])
    formula = "y ~ a * b + (a * b || subj)"
    assert survivors(screened(formula, data, "parsimonious"))[0] == {"sd_subj__Intercept", "sd_subj__a:b"}
    dummy = screened(formula, data.assign(a=data.a + 0.5, b=data.b + 0.5), "parsimonious")
    assert dummy.structure == dummy.maximal
    assert "a:b | subj" in next(step.reason for step in dummy.steps if step.term == "a | subj")


def test_centred_contrasts_go_singly_and_others_together():
    data = crossed(0, 40, 24)
    data["first"] = data.f.map({"p": -1.0, "q": 1.0, "r": 0.0})
    data["y"] += effects(data, "subj", ["1", "first"], [1, 1])
    helmert = screened("y ~ f + (f || subj)", data, "parsimonious", contrasts={"f": "helmert"})
    assert helmert.steps[-1].formula == "y ~ f + (1 + col(f, 1) || subj)"
    treatment = screened("y ~ f + (f | subj)", data, "parsimonious")
    assert [(step.term, step.df) for step in treatment.steps if step.stage == "slopes"] == [("f | subj", 2)]


def test_what_the_design_cannot_identify_goes_first():
    data = crossed().assign(row=lambda frame: frame.index)
    trail = screened("y ~ a * group + (a * group | subj) + (1 | row)", data)
    first = {step.term: step.reason for step in trail.steps[:3] if step.stage == "design"}
    assert first.keys() == {"a:group | subj", "group | subj", "1 | row"}
    assert "does not vary within subj" in first["group | subj"]
    assert "residual" in first["1 | row"]


def test_a_fit_that_did_not_converge_removes_nothing(monkeypatch):
    search = screen.RatioTests._search

    def failing(self, structure, start):
        found = search(self, structure, start)
        found.converged = structure.n_parameters == structure.n_sds == 2
        return found

    monkeypatch.setattr(screen.RatioTests, "_search", failing)
    trail = screened("y ~ a + (a | subj)", crossed())
    assert trail.structure == trail.maximal
    assert set(outcomes(trail).values()) == {"undecided"}


@pytest.mark.parametrize(
    ("keep", "sds", "n_correlations"),
    [
        ("a | subj", {"Intercept", "a"}, 0),
        ("(1 | subj)", {"Intercept"}, 0),
        (["1 + a | subj"], {"Intercept", "a"}, 1),
        (["1 + a || subj"], {"Intercept", "a"}, 0),
        (["col(f, 2) | subj"], {"Intercept", "f2"}, 0),
        (["f2 | subj"], {"Intercept", "f2"}, 0),
        (["f | subj", "b:a | subj"], {"Intercept", "f1", "f2", "a:b"}, 0),
        ("subj", {"Intercept", "a", "b", "a:b", "f1", "f2"}, 15),
    ],
)
def test_keep_protects_terms(keep, sds, n_correlations):
    data = crossed()
    # With each subject's own regression removed, every SD and correlation is estimated at zero.
    matrix = np.column_stack([data.a, data.b, data.a * data.b, *(data.f == level for level in "pqr")])
    for rows in data.groupby("subj").indices.values():
        y = data.y[rows].to_numpy()
        data.loc[rows, "y"] = y - matrix[rows] @ np.linalg.lstsq(matrix[rows], y)[0]
    trail = screened("y ~ a * b + f + (a * b + f | subj)", data, keep=keep, contrasts={"f": "sum"})
    assert survivors(trail)[0] == {f"sd_subj__{name}" for name in sds}
    assert trail.structure.n_correlations == n_correlations


@pytest.mark.parametrize("keep", ["b | subj", "a | item", "a", "a | ", "", "1 | Subj", 3, [None]])
def test_keep_must_match(keep):
    with pytest.raises(bp.BrmspyError, match="keep"):
        screened("y ~ a + b + (a | subj)", crossed(), keep=keep)


def test_terms_stay_where_removing_them_would_change_the_priors():
    wishart = bp.set_prior("inv_wishart(3, 1)", class_="cor", group="subj")
    constant = bp.set_prior("constant(0.5)", class_="sd", group="item")
    trail = screened("y ~ a + (a | subj) + (1 | item)", crossed(), "parsimonious", prior=[wishart, constant])
    assert trail.structure == trail.maximal


@BOTH_RULES
def test_the_screen_agrees_with_the_closed_forms_of_a_balanced_design(rule):
    y = Cell(30, 10, 0.6, 60).simulate(seed=5, count=15)
    for data, expected in zip(y, Summaries.of(y).prune(RULES[rule]), strict=True):
        sds, pairs = survivors(screened(FORMULA, as_frame(data, 0), rule, keep="1 | subj + item"))
        for group, structure in zip(("subj", "item"), expected, strict=True):
            slope = f"sd_{group}__x"
            is_correlated = any(slope in pair for pair in pairs)
            assert structure == (CORRELATED if is_correlated else UNCORRELATED if slope in sds else NO_SLOPE)
