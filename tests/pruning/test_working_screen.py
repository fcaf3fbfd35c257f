"""The screen for models that have no likelihood fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import brmspy as bp
from brmspy.pruning import confirmation
from brmspy.pruning.elimination import SearchPath
from brmspy.pruning.result import RULES
from brmspy.pruning.screen import likelihood_screen, working_screen
from brmspy.pruning.search import run_screen
from brmspy.pruning.structure import Structure
from tests.pruning.studies import crossed, effects, survivors

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

SHORT = {"chains": 2, "iter": 400, "warmup": 200, "seed": 1}
RIGHT = "x + a + (1 + x + a || subj)"


def study(slope_sd=1.0, seed=0):
    """Every response has the same linear predictor, in which `x` has a slope by subject and `a` has none."""
    data, rng = crossed(seed, 16, 16), np.random.default_rng(seed + 100)
    data["x"] = np.tile([-1.0, 1.0], len(data) // 2)
    eta, n = effects(data, "subj", ["1", "x"], [0.7, slope_sd]), len(data)
    normal, counts, share = eta + data.y, rng.poisson(np.exp(eta)), expit(eta + data.y)
    return data.assign(
        y=normal,
        other=rng.normal(size=n),
        spread=np.exp(eta / 2) * data.y,
        time=0.3 + np.exp(normal / 2),
        wait=rng.exponential(np.exp(eta)),
        count=counts,
        sparse=counts * (rng.random(n) < 0.8),
        hurdle=np.exp(normal) * (rng.random(n) < 0.8),
        share=share,
        inflated=np.where(rng.random(n) < 0.1, rng.integers(2, size=n), share),
        hits=rng.binomial(10, share),
        n=10,
        rating=np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]) + 1,
        choice=np.array(list("ABC"))[np.argmax(np.outer(eta, [0, 2, -2]) + rng.gumbel(size=(n, 3)), axis=1)],
        capped=np.minimum(normal, 1),
        censored=(normal > 1).astype(int),
        one=1.0,
        w=rng.integers(0, 3, n),
        dose=rng.integers(1, 5, n),
    )


def slope_evidence(screen, model):
    full = Structure.of(model)
    return [screen.centred.compare(full, full.without(0, [column])).chisq for column in (1, 2)]


@pytest.mark.parametrize(
    ("left", "family"), [("y", "gaussian"), ("y | weights(w)", "gaussian"), ("count", "poisson")]
)
@pytest.mark.parametrize("slope_sd", [0, 0.2, 0.3])
def test_its_evidence_is_on_the_scale_of_the_likelihood(left, family, slope_sd):
    posterior = bp.brm(f"{left} ~ {RIGHT}", study(slope_sd), family, **SHORT).posterior
    model = posterior.model
    exact = slope_evidence(likelihood_screen(model, Structure.of(model)), model)
    working = slope_evidence(working_screen(model, posterior), model)
    # As z statistics, whose own sampling error is 1. Far past every threshold the two part, because the
    # working screen holds sigma where a likelihood fit lets it absorb a missing slope.
    np.testing.assert_allclose(*np.minimum(np.sqrt([working, exact]), 4), atol=0.6)


KINDS = [
    *((f"y ~ {RIGHT}", family) for family in ("student", "skew_normal", "exgaussian")),
    (f"time ~ {RIGHT}", "shifted_lognormal"),
    *((f"wait ~ {RIGHT}", bp.brmsfamily(name, link="log")) for name in ("gamma", "weibull", "exponential")),
    (f"count ~ {RIGHT}", "negbinomial"),
    *((f"sparse ~ {RIGHT}", f"zero_inflated_{name}") for name in ("poisson", "negbinomial")),
    (f"hurdle ~ {RIGHT}", "hurdle_lognormal"),
    (f"share ~ {RIGHT}", "beta"),
    (f"inflated ~ {RIGHT}", "zero_one_inflated_beta"),
    (f"hits | trials(n) ~ {RIGHT}", "beta_binomial"),
    (f"rating ~ {RIGHT}", "cumulative"),
    (f"choice ~ {RIGHT}", "categorical"),
    (f"capped | cens(censored) ~ {RIGHT}", None),
    (f"time | trunc(lb = 0.3) ~ {RIGHT}", "lognormal"),
    (f"y | se(one) ~ {RIGHT}", None),
    (f"y ~ mo(dose) + s(age, k = 4) + {RIGHT}", None),
    ("y ~ x + a + (1 + x + a || gr(subj, dist = 'student'))", None),
    (bp.bf("spread ~ 1", f"sigma ~ {RIGHT}"), None),
    (bp.bf(f"y ~ {RIGHT}") + bp.bf("other ~ 1") + bp.set_rescor(True), None),
]


@pytest.mark.parametrize(("formula", "family"), KINDS, ids=str)
def test_every_kind_of_model_keeps_a_real_slope_and_loses_a_null_one(formula, family):
    posterior = bp.brm(formula, study(), family, **SHORT).posterior
    trail = SearchPath(posterior.model)
    run_screen(trail, working_screen(posterior.model, posterior), RULES["parsimonious"])
    assert {name.rpartition("_")[2] for name in survivors(trail)[0]} == {"Intercept", "x"}


def test_its_evidence_does_not_depend_on_units():
    data, found = study(0.25), []
    for unit in (1, 1000):
        # With priors in the same units, the two posteriors differ only by Monte Carlo error.
        priors = [
            bp.set_prior(f"normal(0, {3 * unit})", class_=name) for name in ("Intercept", "sd", "sigma")
        ]
        formula = bp.bf(f"y ~ {RIGHT}", nu=5)
        posterior = bp.brm(formula, data.assign(y=data.y * unit), "student", priors, **SHORT).posterior
        found.append(slope_evidence(working_screen(posterior.model, posterior), posterior.model))
    np.testing.assert_allclose(*np.sqrt(found), atol=0.15)


def test_a_distributional_model_is_pruned_and_can_be_fitted_again():
    formula, settings = bp.bf("y ~ x + (x |p| subj)", "sigma ~ a + (a |p| subj)"), SHORT | {"iter": 800}
    result = bp.prune(bp.brm(formula, study(), **settings), rule="parsimonious")
    assert result.formula == "y ~ x + (1 + x || subj)\nsigma ~ a"
    assert bp.brm(result.formula, study(), **settings).fixef().equals(result.fit.fixef())


def test_draws_that_cannot_be_trusted_screen_nothing(monkeypatch):
    fit = bp.brm(f"y ~ {RIGHT}", study(), "student", **SHORT)
    statistics = fit.posterior.statistics
    broken = replace(
        fit.posterior, statistics={**statistics, "divergent__": np.ones_like(statistics["lp__"])}
    )
    monkeypatch.setattr(confirmation, "fit_model", lambda *_: broken)
    result = bp.prune(bp.Fit(broken))
    assert result.formula == fit.formula
    assert result.steps.outcome.tolist() == ["undecided"]


def test_a_known_sigma_identifies_an_effect_for_each_row():
    data = study().head(60).assign(row=range(60))
    known = bp.set_prior("constant(0.7)", class_="sigma")
    result = bp.prune(bp.brm("y ~ 1 + (1 | row)", data, prior=known, **SHORT), rule="parsimonious")
    assert result.steps[["stage", "outcome"]].to_numpy().tolist() == [["intercepts", "kept"]]
