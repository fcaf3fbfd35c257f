"""Gaussian processes against dense closed forms, SciPy, and what brms makes of the same calls."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.model import bound_terms, build_model, specify
from brmspy.pilot import make_plan
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from brmspy.terms.kernels import NUGGET
from tests.monte_carlo import assert_means, assert_near, log_spread_of
from tests.shared import shared_path
from tests.stan.test_exactness import assert_gradient_is_the_slope, density_error, misled

SMOOTHNESS = {"exp_quad": np.inf, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}
FRAME = pd.DataFrame(
    {
        "x": [1.0, 2, 2, 4, 7, 8, 9, 12, 13, 15, 20, 21],
        "z": [3.0, 1, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5],
        "f": list("ab") * 6,
        "y": [0.3, -0.5, 0.1, 1.2, 2.0, 1.1, 0.4, -1.0, -0.2, 0.6, 1.9, 1.4],
        "count": [0, 2, 1, 4, 7, 3, 2, 0, 1, 2, 6, 5],
    }
)
pytestmark = [pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")]


def correlation(cov, distance):
    """Matérn's definition, by the Bessel function."""
    if np.isinf(nu := SMOOTHNESS[cov]):
        return np.exp(-(distance**2) / 2)
    r = np.sqrt(2 * nu) * np.maximum(distance, 1e-30)
    return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)


def covariance(cov, one, other, sd, lscale):
    steps = np.abs(one[:, None] - other[None])
    if len(lscale) == 1:
        return sd**2 * correlation(cov, np.linalg.norm(steps, axis=2) / lscale[0])
    return sd**2 * correlation(cov, steps / lscale).prod(axis=2)


def model_of(formula, **more):
    return build_model(specify(formula, **more), FRAME)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("gp(x, k = 3)", {"gpx": (2.938537, 0.415087)}),
        ("gp(x, z, scale = FALSE, gr = FALSE)", {"gpxz": (5.037828, 26.077958)}),
        (
            "gp(x, by = f, cmc = FALSE)",
            {"gpxfIntercept": (2.938537, 0.415087), "gpxfb": (4.818587, 1.192249)},
        ),
        (
            "gp(x, z, iso = FALSE, by = f, k = 2, c = 3/2)",
            {
                "gpxzfax": (3.024868, 0.44463),
                "gpxzfaz": (11.830309, 2.238178),
                "gpxzfbx": (4.818587, 1.166675),
                "gpxzfbz": (11.830309, 1.095084),
            },
        ),
    ],
)
def test_names_and_default_priors_are_brmss(call, expected):
    table = bp.get_prior(f"y ~ {call}", FRAME).query("`class` == 'lscale'")
    assert dict(zip(table.coef, table.prior, strict=True)) == {
        c: f"inv_gamma{p}" for c, p in expected.items()
    }


def test_the_basis_is_brmss():
    first = bound_terms(model_of("y ~ gp(x, z, iso = FALSE, by = f, k = 2, c = 1.5)"))[0].columns({})
    np.testing.assert_allclose(first[::2, 0], [0.6074, 0.6146, 0.6558, 0.6397, 0.6431, 0.5402], atol=1e-4)
    np.testing.assert_allclose(first[::2, 1], [0.4982, 0.4416, 0.1203, -0.0235, -0.3043, -0.6318], atol=1e-4)
    assert not first[1::2].any()


@pytest.mark.parametrize("cov", SMOOTHNESS)
@pytest.mark.parametrize("inputs", ["x, k = 2000", "x, z, k = 50", "x, z, k = 50, iso = FALSE"])
def test_a_large_basis_has_the_kernels_covariance(cov, inputs):
    (bound,) = bound_terms(model_of(f'y ~ gp({inputs}, c = 1.5, cov = "{cov}")'))
    term, lscale = bound.term, np.array([0.3, 0.4])[: len(bound.term.length_names)]
    root = bound.columns({}) * term.process.basis_sds(np.array([2.0]), lscale[None])
    expected = covariance(cov, term.places / lscale, term.places / lscale, 2, [1])
    # The roughest kernel keeps about 1 / (lscale × the highest frequency) of its variance beyond the basis.
    np.testing.assert_allclose(root @ root.T, expected, atol=0.3 if cov == "exponential" else 0.01)


@pytest.mark.parametrize("cov", SMOOTHNESS)
@pytest.mark.parametrize("is_isotropic", [True, False])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_both_programs_are_scipys_density_under_a_wrong_pilot(cov, is_isotropic, family):
    response = "y" if family == "gaussian" else "count"
    priors = bp.set_prior("normal(0, 2)", "Intercept") + bp.set_prior("gamma(2, 2)", ["sdgp", "lscale"])
    call = f'gp(x, z, cov = "{cov}", scale = FALSE, iso = {str(is_isotropic).upper()})'
    model = model_of(f"{response} ~ {call}", family=family, prior=priors)
    site, sites = pd.factorize(pd.MultiIndex.from_frame(FRAME[["x", "z"]]))
    sites = np.array(list(sites))

    def log_joint(model, draws, is_integrated=False):
        intercept, sd, lscale, f = (
            draws[key][0] for key in ("b_mu", "sdgp_gp1_mu", "lscale_gp1_mu", "f_gp1_mu")
        )
        prior = covariance(cov, sites, sites, sd, lscale) + NUGGET * sd**2 * np.eye(len(sites))
        total = stats.norm(0, 2).logpdf(intercept[0]) + stats.gamma(2, scale=0.5).logpdf([sd, *lscale]).sum()
        if family == "poisson":
            total += stats.poisson(np.exp(intercept + f[site])).logpmf(FRAME["count"]).sum()
        else:
            sigma = draws["sigma"][0]
            total += np.log(2) + stats.t(3, 0, 2.5).logpdf(sigma)
            marginal = is_integrated * prior[np.ix_(site, site)] + sigma**2 * np.eye(len(site))
            total += stats.multivariate_normal(intercept + f[site] * (not is_integrated), marginal).logpdf(
                FRAME.y
            )
        return total + (0 if is_integrated else stats.multivariate_normal(cov=prior).logpdf(f))

    keys = ["b_mu", "sdgp_gp1_mu", "lscale_gp1_mu", *["sigma"] * (family == "gaussian")]

    def natural(model, draws, is_integrated=False):
        return np.column_stack([draws[key] for key in keys + ["f_gp1_mu"] * (not is_integrated)])

    plan = make_plan(model)
    fast = program_for(model, misled(plan, np.random.default_rng(2)))
    assert plan.coordinates.integrates_terms == (is_integrated := family == "gaussian")
    errors = [
        density_error(translate(model, "plain"), 0, natural, log_joint),
        density_error(
            fast, 0, *(partial(each, is_integrated=is_integrated) for each in (natural, log_joint))
        ),
    ]
    np.testing.assert_allclose(errors, 0, atol=1e-4)
    assert_gradient_is_the_slope(fast)


@pytest.mark.parametrize("cov", SMOOTHNESS)
@pytest.mark.parametrize("inputs", ["x", "x, z", "x, z, iso = FALSE"])
def test_new_places_have_the_conditional_normal_given_the_sites(cov, inputs):
    model, rng, count = model_of(f'y ~ gp({inputs}, cov = "{cov}")'), np.random.default_rng(1), 1500
    new = pd.DataFrame({"x": [5.5, 17.0, 18.0, 40.0], "z": [2.0, 4.0, 4.0, 0.0]})
    term = model.design.encode(new, response=False).responses[0].predictors["mu"].terms[0]
    sites, lscale = term.process.sites, np.array([0.12, 0.2])[: len(term.length_names)]
    own = covariance(cov, sites, sites, 2, lscale) + 4 * NUGGET * np.eye(len(sites))
    across = covariance(cov, term.places, sites, 2, lscale)
    f = rng.multivariate_normal(np.zeros(len(sites)), own, count)
    draws = {"sdgp": np.full(count, 2.0), "lscale": np.tile(lscale, (count, 1)), "f": f}
    left = covariance(cov, term.places, term.places, 2, lscale) - across @ np.linalg.solve(own, across.T)
    departures = term.value(draws) - f @ np.linalg.solve(own, across.T)
    standard = np.linalg.solve(np.linalg.cholesky(left), departures.T)
    assert_near(standard.mean(axis=1), 0, count**-0.5)
    assert_near(np.cov(standard), np.eye(len(new)), (2.5 / count) ** 0.5)
    assert_near((np.abs(standard) < 1.96).mean(axis=1), 0.95, (0.95 * 0.05 / count) ** 0.5)


def test_a_stored_process_cannot_claim_an_endless_basis():
    data = pd.DataFrame({"x": np.arange(9.0), "y": np.arange(9.0) % 4})
    (term,) = build_model(specify("y ~ gp(x, k = 3)"), data).predictors[0].design.terms
    for damage in ({"k": 10**18}, {"centre": np.zeros(24)}):
        with pytest.raises(ValueError, match="too many"):
            replace(term.process, **damage)


def test_a_place_has_one_value_whatever_else_is_predicted():
    fit = bp.brm("y ~ gp(x, by = f)", FRAME, chains=1, iter=100, seed=1)
    new = pd.DataFrame({"x": [3.0, 9.0, 30.0, 3.0, 9.0 + 1e-7], "f": list("aabaa")})
    whole = fit.posterior_epred(new)
    np.testing.assert_allclose(fit.posterior_epred(new.iloc[[2]], draw_ids=[7]), whole[[7]][:, [2]])
    np.testing.assert_allclose(whole[:, [3, 1]], np.c_[whole[:, 0], fit.posterior_epred()[:, 6]])
    np.testing.assert_allclose(whole[:, 4], whole[:, 1], atol=0.01)
    assert fit.as_draws_df().filter(like="zgp_gpxfb[").shape[1] == 6


@pytest.mark.parametrize("formula", ["y ~ gp(x)", "y ~ gp(x) + (1 | f)", "y ~ gp(x, k = 4)"])
def test_a_process_whose_sd_is_zero_adds_nothing(formula):
    fit = bp.brm(formula, FRAME, prior=bp.set_prior("constant(0)", "sdgp"), chains=1, iter=60, seed=1)
    means = fit.posterior_epred(pd.DataFrame({"x": [2, 5.5]}), re_formula="NA")
    np.testing.assert_allclose(means, fit.as_draws_df()[["b_Intercept"] * 2])


def test_the_motorcycle_data_agree_with_the_closed_form():
    """A grid over the three SDs and the intercept, with the process integrated out."""
    frame = pd.read_csv(shared_path("data", "mcycle.csv"))
    fit = bp.brm("accel ~ gp(times)", frame, seed=1, chains=2, iter=800, warmup=300)
    x, new = frame[["times"]].to_numpy() / np.ptp(frame.times), np.array([10.1, 30.3, 62.0])
    sd, sigma = np.geomspace(15, 300, 30)[:, None, None], np.geomspace(17, 31, 14)[:, None]
    intercept, parts = np.linspace(-200, 180, 60), []
    for lscale in np.geomspace(0.03, 0.2, 30):
        strengths, vectors = np.linalg.eigh(covariance("exp_quad", x, x, 1, [lscale]))
        variances = (sd**2)[..., None] * strengths + (sigma**2)[..., None]
        residuals = (frame.accel.to_numpy() - intercept[:, None]) @ vectors
        height = -np.sum(residuals**2 / variances + np.log(variances), axis=-1) / 2
        height += stats.t(3, -13.3, 35.6).logpdf(intercept) + np.log(sd * sigma * lscale)
        height += stats.t(3, 0, 35.6).logpdf(sd) + stats.t(3, 0, 35.6).logpdf(sigma)
        height += stats.invgamma(1.494197, scale=0.056607).logpdf(lscale)
        across = vectors.T @ covariance("exp_quad", x, new[:, None] / np.ptp(frame.times), 1, [lscale])
        means = intercept[:, None] + (sd**2)[..., None] * (residuals / variances @ across)
        spreads = (sd**2)[..., None] - (sd**4)[..., None] * (1 / variances @ across**2)
        values = np.stack(np.broadcast_arrays(intercept, np.log(sd), lscale, sigma), axis=-1)
        values = np.concatenate([values, means], axis=-1)
        parts.append((height, values, values**2 + np.pad(spreads, [(0, 0)] * 3 + [(4, 0)])))
    heights, values, squares = map(np.array, zip(*parts, strict=True))
    mean, square = (np.tensordot(special.softmax(heights), each, 4) for each in (values, squares))
    draws = fit.as_draws_df().assign(sdgp_gptimes=lambda d: np.log(d.sdgp_gptimes))
    found = draws[["b_Intercept", "sdgp_gptimes", "lscale_gptimes", "sigma"]].to_numpy()
    found = np.hstack([found, fit.posterior_epred(pd.DataFrame({"times": new}))])
    assert_means(found, mean)
    spread, error, ess = log_spread_of(found)
    assert_near(spread, np.log(square - mean**2) / 2, error, ess=ess)
    assert_means(draws.filter(like="zgp_").to_numpy()[:, -3:], 0)


@pytest.mark.parametrize(
    ("length", "options", "advice"),
    [
        (0.05, "k = 10", "too small .* k = 44"),
        (1, "k = 10", r"too narrow .* c = 3\.2\."),
        (0.25, "k = 10", None),
    ],
)
def test_a_basis_that_cannot_hold_the_length_scale_is_noted(length, options, advice):
    fixed = bp.set_prior(f"constant({length})", "lscale")
    notes = bp.brm(f"y ~ gp(x, {options})", FRAME, prior=fixed, chains=1, iter=60, seed=1).diagnostics.notes
    assert pd.Series(notes, dtype=str).str.contains(advice or "basis").any() == bool(advice)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("gp()", "needs a predictor"),
        ("gp(f)", "must be numeric"),
        ("gp(x, k = 0)", "k must be from 1 to 2500"),
        ("gp(x, z, k = 51)", "k must be from 1 to 50"),
        ("gp(x, k = 5, c = 0.3)", "beyond the boundary"),
        ("gp(x, k = 5, c = z)", "c must be a positive number"),
        ('gp(x, cov = "periodic")', "cov must be one of"),
        ("gp(x * 0)", "two different values"),
        ("gp(x) + gp(x, k = 5)", "both be named gpx"),
        ("gp(x):f", "by = f"),
    ],
)
def test_bad_calls_are_refused(call, words):
    with pytest.raises(bp.BrmspyError, match=words):
        bp.stancode(f"y ~ {call}", FRAME)


def test_too_many_places_are_refused_with_the_approximate_form():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 3)), columns=["x", "z", "y"])
    with pytest.raises(bp.BrmspyError, match=r"at most 1,500.*gp\(x, z, k = 15\)"):
        bp.brm("y ~ gp(x, z)", frame)
