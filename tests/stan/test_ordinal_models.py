"""Ordinal models against their definitions, written out row by row from brms's names alone."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.families import expected_value
from brmspy.model import Draws, build_model, named_draws, outcome, pointwise_log_likelihood, specify
from brmspy.model.draws import first_guess, from_coordinates, to_coordinates
from brmspy.pilot import make_plan
from brmspy.pilot.elimination import marginal_information
from brmspy.pilot.estimate import GeneralEstimator
from brmspy.pilot.problem import Problem
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.families.cases import INVERSE_LINKS, ordinal_probabilities
from tests.posterior.handmade import made_up_fit
from tests.stan.probe import dimension, draws_at
from tests.stan.structures import study
from tests.stan.test_exactness import density_error, misled

DATA = study().iloc[::2]
DATA = DATA.assign(short=np.where(DATA.f == "a", DATA.rating.clip(upper=3), DATA.rating))
MODELS = {
    "equidistant": ("rating ~ x + (1 | g)", bp.cumulative(threshold="equidistant")),
    "equidistant groups": ("short | thres(gr = f) ~ x + (1 | g)", bp.acat("probit", threshold="equidistant")),
    "sum to zero": ("rating ~ x + (1 | g)", bp.cumulative("cloglog", threshold="sum_to_zero")),
    "groups sum to zero": ("short | thres(gr = f) ~ x + (1 | g)", bp.sratio(threshold="sum_to_zero")),
    "ordered groups": ("short | thres(gr = f) + weights(w) ~ (1 | g)", bp.cumulative()),
    "more thresholds": ("rating | thres(5) ~ x + (1 | g)", bp.cratio("cloglog")),
    "hurdle groups": ("short - 1 | thres(gr = f) ~ x + (1 | g)", bp.hurdle_cumulative("probit")),
    "specific": ("rating ~ cs(x) + (1 | g)", bp.acat()),
    "specific by group": ("rating ~ cs(x) + (cs(1) | g)", bp.sratio("probit")),
}


@pytest.fixture(autouse=True)
def no_slow_path(monkeypatch):
    monkeypatch.setenv("STANLI_NO_INTERPRETER", "1")


def model_of(name):
    return build_model(specify(*MODELS[name]), DATA)


def by_definition(model, named):
    """Rows x categories."""
    family, found = model.responses[0].family, []
    for row in DATA.itertuples():
        start = f"b_Intercept[{row.f}," if "b_Intercept[a,1]" in named else "b_Intercept["
        edges = np.array([value for name, value in named.items() if name.startswith(start)])
        edges -= named.get("b_x", 0) * row.x + named.get(f"r_g[{row.g},Intercept]", 0)
        for k in range(1, len(edges) + 1):
            edges[k - 1] -= named.get(f"bcs_x[{k}]", 0) * row.x + named.get(f"r_g[{row.g},Intercept[{k}]]", 0)
        own = ordinal_probabilities(family.name, INVERSE_LINKS[family.links[0]], edges, named.get("hu"))
        found.append(np.pad(own, (0, len(model.responses[0].observations.categories) - len(own))))
    return np.array(found)


def assert_is_as_defined(model, draws):
    named = {name: values[0] for name, values in named_draws(model, draws).items()}
    observations, expected = model.responses[0].observations, by_definition(model, named)
    np.testing.assert_allclose(expected_value(*outcome(model, draws, 0)[1:])[0], expected, atol=1e-12)
    own = np.log(expected[np.arange(len(DATA)), observations.y.astype(int)])
    weights = 1 if observations.weights is None else observations.weights
    np.testing.assert_allclose(pointwise_log_likelihood(model, draws)[0], weights * own, rtol=1e-7)
    return named


@pytest.mark.filterwarnings("ignore:No row of")
@pytest.mark.parametrize("name", MODELS)
def test_numpy_and_both_programs_follow_the_definition(name):
    model = model_of(name)
    wrong = program_for(model, misled(make_plan(model), np.random.default_rng(2)))
    for program in (wrong, translate(model, "plain")):
        assert density_error(program, 0) == pytest.approx(0, abs=1e-4)
    draws = draws_at(wrong, np.full((1, dimension(wrong)), 0.3))
    named = assert_is_as_defined(model, draws)
    moved, _ = from_coordinates(model, draws, to_coordinates(model, draws))
    np.testing.assert_allclose(moved["thresholds"], draws["thresholds"])
    last = [value for key, value in named.items() if key.startswith("b_Intercept[")][-3:]
    if "equidistant" in name:
        np.testing.assert_allclose(np.diff(last), named.get("delta", named.get("delta_2")))
    if "zero" in name:
        assert sum(last) == pytest.approx(0, abs=1e-12)


def test_cumulative_thresholds_may_differ_by_row_but_not_cross():
    model = build_model(specify("rating ~ cs(x)", "cumulative", bp.set_prior("normal(0, 0.05)")), DATA)
    values = {key: value[None] for key, value in first_guess(model).items()}
    assert_is_as_defined(model, Draws.of(model, values | {"b_cs2": np.array([[0.2]])}))
    crossed = Draws.of(model, values | {"b_cs2": np.array([[2.0]])})
    assert pointwise_log_likelihood(model, crossed).sum() == -np.inf
    with pytest.raises(bp.BrmspyError, match="thresholds cross"):
        expected_value(*outcome(model, crossed, 0)[1:])
    assert density_error(translate(model), 0) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("rating ~ x + cs(x)", "acat", r"'cs\(x\)' follows from 'x'"),
        ("rating | thres(gr = f) ~ f", "sratio", "follows from 'the thresholds of b'"),
        ("rating | thres(gr = f) ~ cs(x)", "acat", "one set of thresholds"),
        ("rating ~ cs(x):f", "acat", r"as in cs\(a \* b\)"),
        ("y ~ cs(x)", "gaussian", "needs an ordinal family"),
        ("y ~ cs(x)", bp.mixture("gaussian", "gaussian"), "needs an ordinal family"),
        ("choice ~ cs(x)", "categorical", "needs an ordinal family"),
        (bp.bf("rating ~ 1", "disc ~ 0 + cs(x)"), "acat", "main formula"),
        ("k | thres(3) ~ x", "poisson", r"does not take thres\(\)"),
        ("rating | thres(2) ~ x", "acat", "above the highest category"),
        ("rating | thres(dose + 3) ~ x", "acat", "differs from other rows"),
        ("rating | thres(2.5) ~ x", "acat", "not a number of thresholds"),
        ("rating - 2 ~ x", "hurdle_cumulative", "negative values"),
        ("hit ~ x", bp.acat(threshold="equidistant"), "three or more categories"),
    ],
)
def test_what_makes_no_model_is_refused(formula, family, message):
    with pytest.raises(bp.BrmspyError, match=message):
        build_model(specify(formula, family), DATA)


def test_a_hurdle_is_zero_even_where_no_row_has_it():
    with pytest.warns(bp.BrmspyWarning, match="category '0'"):
        model = build_model(specify("rating ~ x", "hurdle_cumulative"), DATA)
    assert len(model.responses[0].thresholds) == 3
    listed = build_model(specify("ordered(rating, levels = c(4, 1, 2, 3)) ~ x", "hurdle_cumulative"), DATA)
    assert listed.responses[0].observations.categories == ("4", "1", "2", "3")


def test_a_row_needs_only_its_own_groups_derivatives():
    problem = Problem(model_of("ordered groups"))
    pilot = problem.estimator()
    general = GeneralEstimator(pilot.model, pilot.population, pilot.design, pilot.values, pilot.scales)
    found = [each.total_derivatives(each.point(), np.zeros(1, int)) for each in (pilot, general)]
    found += [
        [marginal_information(pilot.model, pilot.population, each.estimate(*each.curvature()))]
        for each in (pilot, general)
    ]
    assert pilot.curvature()[0].shape[1] < general.curvature()[0].shape[1]
    for own, expected in zip([*found[0], *found[2]], [*found[1], *found[3]], strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4)


def test_results_of_specific_effects_are_by_threshold():
    fit = made_up_fit("rating ~ x + cs(f) + (1 | g) + (0 + cs(x) || g)", DATA, family="cratio")
    named, typical = fit.as_draws_df(), {"re_formula": "NA"}
    specific = named.filter(regex="^bcs_fb").to_numpy()
    np.testing.assert_allclose(np.abs(fit.emmeans("f").pairs().draws), np.abs(specific))
    edges = fit.posterior_linpred(**typical) - named.filter(regex="^b_Intercept").to_numpy()[:, None]
    np.testing.assert_allclose(fit.posterior_linpred(incl_thres=True, **typical), edges)
    np.testing.assert_allclose(fit.posterior_epred(**typical)[..., 0], special.expit(-edges[..., 0]))
    own = fit.posterior_linpred(re_formula="~ (0 + cs(x) | g)") - fit.posterior_linpred(**typical)
    np.testing.assert_allclose(own[:, 0, 1], DATA.x.iloc[0] * named["r_g[0,x[2]]"])
    by_level = fit.coef(summary=False)["g"]
    np.testing.assert_allclose(np.asarray(by_level["x[2]"])[:, 0], named["b_x"] + named["r_g[0,x[2]]"])
    assert list(fit.linpred_draws(DATA.iloc[:1], ndraws=1)[".category"]) == ["1|2", "2|3", "3|4"]


def test_specific_group_effects_are_in_brmss_order():
    (block,) = build_model(specify("rating ~ (cs(x) | g)", "acat"), DATA).blocks
    assert block.coefs == tuple(f"{coef}[{k}]" for coef in ("Intercept", "x") for k in (1, 2, 3))
    assert [each.members for each in block.correlations] == [tuple(range(6))]
    np.testing.assert_array_equal(block.matrix[:, 3], DATA.x)
    assert block.predictors == (1, 2, 3) * 2


@pytest.mark.parametrize("family", ["sratio", "cumulative"])
def test_the_marginal_likelihood_of_thresholds_by_group(family):
    """With three categories and no predictor, each group is an integral over two thresholds."""
    data, grid = DATA.assign(y=DATA.rating.clip(upper=3)), np.linspace(-6, 6, 601)
    first, second = special.expit(np.meshgrid(grid, grid))
    priors = np.outer(*[stats.norm.pdf(grid) * 0.02] * 2)
    middle = (1 - first) * second if family == "sratio" else np.maximum(second - first, 0)
    top = 1 - first - middle
    expected = 0
    for _, own in data.groupby("f"):
        a, b, c = np.bincount(own.y)[1:]
        # Half of the priors' mass has the thresholds in order.
        expected += np.log(np.sum(first**a * middle**b * top**c * priors) * (1 + (family == "cumulative")))
    prior = bp.set_prior("normal(0, 1)", class_="Intercept")
    found = bp.brm("y | thres(gr = f) ~ 1", data, family=family, prior=prior, seed=1).bridge_sampler()
    assert found.logml == pytest.approx(expected, abs=0.01 + 6 * found.error)


def test_numbered_groups_of_thresholds_are_levels_in_a_grid():
    fit = made_up_fit("rating | thres(3, gr = h) ~ x", DATA, family="acat")
    rows = pd.DataFrame({"h": range(4), "x": DATA.x.mean()})
    np.testing.assert_allclose(fit.emmeans(scale="response").draws, fit.posterior_epred(rows).mean(axis=1))
