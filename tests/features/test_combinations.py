"""Where features meet: a slice of `benchmarks/combinations.py`, and particular cases."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from benchmarks import combinations
from brmspy.backends import get_backend
from brmspy.criteria.flat_priors import _flat_parameters
from brmspy.model import Draws, build_model, specify
from brmspy.model.mixtures import exchangeable
from brmspy.model.series_densities import integrate_latent
from brmspy.stan import translate
from tests.monte_carlo import assert_means

pytestmark = pytest.mark.filterwarnings("ignore")
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(2, 1, 40), "keep": np.arange(40) % 4 > 0, "w": rng.uniform(0.5, 2, 40)})
DATA["y"] = rng.normal(6 * (np.arange(40) % 2), 1)


def model_of(formula, data=DATA, **more):
    return build_model(specify(formula, **more), data)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_combination_has_the_density_of_its_definition(seed):
    assert combinations.check(seed) in ("agreed", "refused")


def test_the_check_notices_a_lost_jacobian(monkeypatch):
    whole = combinations.default_program

    def damaged(model, integrates):
        program = whole(model, integrates)
        return replace(program, code=program.code.replace("target += log_jacobian;", ""))

    monkeypatch.setattr(combinations, "default_program", damaged)
    with pytest.raises(combinations.Disagreement, match="default program"):
        list(map(combinations.check, range(12)))


@pytest.mark.parametrize("sd", [0.3, 1, 4])
@pytest.mark.parametrize(
    "log_density",
    [
        special.log_expit,
        lambda eta: np.logaddexp(-1.5, -np.exp(eta)),  # A zero-inflated Poisson's zero.
        lambda eta: stats.laplace_asymmetric.logpdf(0.3, 2, eta, 0.5),
        lambda eta: stats.exponnorm.logpdf(1, 5, eta, 0.1),
    ],
)
def test_a_latent_residual_is_integrated_out_of_flat_skewed_and_cornered_densities(log_density, sd):
    centre, grid = sd * np.linspace(-1, 1, 5)[:, None], np.linspace(-9, 9, 18001)[:, None, None]
    expected = special.logsumexp(log_density(centre + sd * grid) + stats.norm.logpdf(grid), axis=0, b=0.001)
    np.testing.assert_allclose(integrate_latent(log_density, centre, sd + 0 * centre), expected, atol=2e-3)


def test_a_truncated_hurdle_draws_exact_zeros_where_little_mass_is_left():
    data = pd.DataFrame({"y": [0, 0.1, 0.2, 0.3]})
    prior = bp.set_prior("constant(5)", "Intercept")
    model = model_of(
        bp.bf("y | trunc(ub = 1) ~ 1", hu=0.001, sigma=1.6), data, family="hurdle_lognormal", prior=prior
    )
    values = {"b_mu": np.full((1000, 1), 5.0), "hu": np.full(1000, 0.001), "sigma": np.full(1000, 1.6)}
    drawn = combinations.as_fit(model, Draws.of(model, values)).posterior_predict(seed=1)
    assert_means((drawn == 0).ravel(), 0.001 / (0.001 + 0.999 * stats.norm.cdf(0, 5, 1.6)))


@pytest.mark.parametrize(
    "first",
    [
        bp.bf("y | subset(keep) ~ a * x", "a ~ 1", nl=True),
        bp.bf("y | subset(keep) + cens(2, y + 1) ~ x"),
        bp.bf("y | weights(w) ~ gp(x, k = 4)"),
    ],
)
def test_terms_that_meet_give_a_program_that_runs(first):
    prior = bp.set_prior("normal(0, 1)", nlpar="a", resp="y") if first.parts[0].nonlinear else None
    formula = first + bp.bf("w ~ 1") + bp.set_rescor(False) if "subset" in str(first) else first
    program, engine = translate(model_of(formula, prior=prior)), get_backend("embedded")
    points = engine.unconstrain(program.code, program.data, program.initial_values(rng, 1))
    assert np.isfinite(engine.evaluate(program.code, program.data, points)).all()


def test_a_response_of_several_columns_is_told_why_it_has_no_series():
    data = DATA.assign(a=1 + DATA.keep, b=2, c=2 - DATA.keep, n=5)
    with pytest.raises(bp.BrmspyError, match="needs a family with one mean"):
        model_of("cbind(a, b, c) | trials(n) ~ x + ar()", data, family="multinomial")


def test_a_horseshoe_counts_only_the_rows_of_its_subset():
    prior = bp.set_prior("horseshoe(par_ratio = 0.5)", resp="y")
    both = model_of(bp.bf("y | subset(keep) ~ x") + bp.bf("w ~ 1") + bp.set_rescor(False), prior=prior)
    alone = model_of("y ~ x", DATA[DATA.keep], prior=prior)
    assert both.predictors[0].coefficients[1].prior == alone.predictors[0].coefficients[1].prior


def test_lf_says_where_an_intercepts_prior_applies():
    formula = bp.bf("y ~ a + b * w", nl=True) + bp.lf("a ~ x", center=True) + bp.lf("b ~ x")
    formula += bp.lf("sigma ~ x", center=False, cmc=False)
    prior = bp.set_prior("normal(0, 1)", "Intercept", nlpar="a") + bp.set_prior("normal(0, 1)", nlpar="b")
    specification = specify(formula, prior=prior)
    assert "lf('sigma ~ x', center=False, cmc=False)" in str(specification.formula)
    for each in (
        specification,
        specify(specification.formula, prior=prior),
        specification.updated(formula="b ~ . + w"),
    ):
        slopes = {own.name: own.design.centres[1:2].sum() for own in build_model(each, DATA).predictors}
        assert slopes == {"mu": 0, "sigma": 0, "a": pytest.approx(DATA.x.mean()), "b": 0}
    with pytest.raises(bp.BrmspyError, match='"Intercept", nlpar="a"'):
        model_of(formula, prior=bp.set_prior("normal(0, 1)", nlpar=["a", "b"]))


def test_components_can_share_a_parameter(tmp_path):
    formula = bp.bf("y ~ 1", family=bp.mixture("gaussian", nmix=2, order="none"), sigma2="sigma1")
    assert formula == bp.bf("y ~ 1", "sigma2 = sigma1", family=formula.parts[0].family)
    fit = bp.brm(formula, DATA, chains=2, seed=1)
    draws = fit.as_draws_df()
    assert "sigma2" not in draws and "sigma2 = sigma1" in str(bp.load(fit.save(tmp_path / "fit")))
    parts = (
        draws[[f"theta{k}"]].to_numpy()
        * stats.norm.pdf(DATA.y, draws[[f"b_mu{k}_Intercept"]], draws[["sigma1"]])
        for k in (1, 2)
    )
    np.testing.assert_allclose(fit.log_lik(), np.log(sum(parts)))
    assert fit.diagnostics.max_rhat < 1.05


def test_only_components_that_share_alike_can_swap_labels():
    formula = bp.bf("y ~ 1", family=bp.mixture("gaussian", nmix=3, order="none"), sigma1="sigma3")
    assert exchangeable(model_of(formula), 0) == [[0, 2]]


def test_a_shared_flat_prior_counts_once_in_a_bayes_factor():
    family = bp.mixture("gaussian", nmix=2)
    shared = model_of(bp.bf("y ~ 1", sigma2="sigma1"), family=family, prior=bp.set_prior("flat", "sigma1"))
    assert len(list(_flat_parameters(shared, np.arange(len(DATA))))) == 1


@pytest.mark.parametrize(
    ("family", "stated"),
    [
        ("student", {"sigma": "nu1"}),
        (bp.mixture("student", nmix=2), {"sigma2": "nu1"}),
        (bp.mixture("student", nmix=2), {"mu2": "mu1"}),
        (bp.mixture("student", nmix=2), {"theta2": "theta1"}),
        (bp.mixture("student", nmix=2), {"sigma2": "sigma3"}),
        (bp.mixture("student", nmix=2), {"sigma2": "sigma2"}),
        (bp.mixture("student", nmix=2), {"sigma2": "sigma1", "sigma1": "~ x"}),
    ],
)
def test_unlike_parameters_cannot_be_equal(family, stated):
    with pytest.raises(bp.BrmspyError, match="cannot equal"):
        specify(bp.bf("y ~ 1", **stated), family)
