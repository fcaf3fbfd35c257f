"""What is particular to some families: brms's defaults, choices, angles, exposure and fixed parameters."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stanli
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import brmspy as bp
from brmspy.design.encoded import Observations
from brmspy.families import (
    DparValues,
    brmsfamily,
    expected_value,
    log_likelihood,
    response_variance,
    simulate,
)
from tests.families import truths
from tests.families.programs import wrap
from tests.families.test_family_moments import DRAWS, LARGEST_GAP, assert_follows, draw

BRMS = json.loads((Path(__file__).parent / "brms_families.json").read_text(encoding="utf-8"))
SAMPLER = {"seed": 1, "chains": 2, "iter": 800, "warmup": 300}


def at(family, **natural):
    """One row's parameters."""
    mu = np.atleast_1d(family.link().apply(natural.pop("mu")))
    return DparValues({"mu": mu}, {name: np.array([float(x)]) for name, x in natural.items()})


@pytest.mark.parametrize("name", BRMS["families"])
def test_links_terms_and_priors_are_brmss(name):
    theirs, family = BRMS["families"][name], brmsfamily(name)
    assert [dpar.name for dpar in family.dpars] == theirs["dpars"]
    assert family.links[0] == theirs["links"][0] and set(theirs["links"]) <= set(family.dpars[0].links)
    assert set(family.distribution.terms) == set(theirs["terms"])
    for key, others in (("priors", []), ("priors_with_formulas", theirs["dpars"][1:])):
        formula = bp.bf(f"{theirs['left']} ~ x", *(f"{dpar} ~ x" for dpar in others))
        table = bp.get_prior(formula, pd.DataFrame(BRMS["data"]), family).query("prior != '(flat)'")
        ours = dict(zip((table["class"] + " " + table["dpar"]).str.strip(), table["prior"], strict=True))
        wider = {"Intercept kappa": "student_t(3, 0, 2.5)"} if name == "von_mises" and others else {}
        assert ours == theirs[key] | wider


WIENER = brmsfamily("wiener")
DIFFUSIONS = [
    {"mu": 0.8, "bs": 1.5, "ndt": 0.3, "bias": 0.4},
    {"mu": 0.0, "bs": 0.7, "ndt": 0.0, "bias": 0.9},
    {"mu": 0.02, "bs": 2.0, "ndt": 0.1, "bias": 0.5},
    {"mu": -6.0, "bs": 3.0, "ndt": 0.2, "bias": 0.97},
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.floats(-7, 5), st.floats(-8, 8), st.floats(0.2, 5), st.floats(0.01, 0.99), st.booleans())
def test_the_diffusion_density_at_any_time(log_time, mu, bs, bias, is_upper):
    y, given = np.exp([log_time]), {"mu": mu, "bs": bs, "ndt": 0.0, "bias": bias}
    actual = log_likelihood(
        WIENER, Observations(y, decisions=np.array([1.0 * is_upper])), at(WIENER, **given)
    )
    assert actual[0] == pytest.approx(
        truths.wiener(**given, decision=is_upper).logpdf(y[0]), rel=1e-10, abs=1e-9
    )


@pytest.mark.parametrize("given", DIFFUSIONS, ids=str)
def test_the_diffusion_density_is_stans_own(given):
    y, decisions = given["ndt"] + np.geomspace(0.02, 6, 12), np.arange(12.0) % 2
    values = at(WIENER, **given)
    program = wrap(
        WIENER,
        Observations(y, decisions=decisions),
        replace(values, predicted={"mu": np.full(12, given["mu"])}),
    )
    stated = "target += wiener_lpdf({}' | {bs}, {ndt} + 1e-300, {}, {});"
    upper = stated.format(y[1::2].tolist(), given["bias"], given["mu"], **given)
    lower = stated.format(y[::2].tolist(), 1 - given["bias"], -given["mu"], **given)
    theirs = stanli.Model(stan_code=f"parameters {{ real x; }} model {{ {upper} {lower} }}", data="{}")
    # Stan's series stop at an error of 1e-6.
    assert program.engine().log_prob_grad(program.point)[0] == pytest.approx(
        theirs.log_prob_grad(np.zeros(1))[0], abs=1e-4
    )


@pytest.mark.parametrize("given", DIFFUSIONS, ids=str)
def test_simulated_choices_and_times_and_their_moments(given):
    unseen, values = Observations(np.full(1, np.nan)), at(WIENER, **given)
    signed = draw(WIENER.varied(lambda own: own.signed()), unseen, values)
    for decision, times in enumerate([-signed[signed < 0], signed[signed > 0]]):
        joint = truths.Density(truths.wiener(**given, decision=decision).logpdf, given["ndt"], 200)
        for x in np.quantile(abs(signed), [0.05, 0.3, 0.6, 0.9, 1]):
            assert abs(np.sum(times <= x) / DRAWS - joint.cdf(x)) < 2 * LARGEST_GAP
    truth = truths.wiener(**given)
    assert expected_value(WIENER, unseen, values) == pytest.approx([truth.moment(1)], rel=1e-8)
    variance = truth.moment(2) - truth.moment(1) ** 2
    assert response_variance(WIENER, unseen, values) == pytest.approx([variance], rel=1e-7)


@pytest.mark.parametrize(
    ("name", "given", "truth"),
    [
        ("hurdle_poisson", {"mu": 1e-9, "hu": 0}, truths.zero_truncated(stats.poisson(1e-9))),
        (
            "hurdle_negbinomial",
            {"mu": 0.05, "shape": 0.01, "hu": 0},
            truths.zero_truncated(stats.nbinom(0.01, 1 / 6)),
        ),
        ("discrete_weibull", {"mu": 0.999, "shape": 1.5}, truths.discrete_weibull(0.999, 1.5)),
        ("discrete_weibull", {"mu": 0.6, "shape": 0.5}, truths.discrete_weibull(0.6, 0.5)),
        ("com_poisson", {"mu": 1e6, "shape": 2}, truths.com_poisson(1e6, 2)),
        ("com_poisson", {"mu": 0.9, "shape": 0.01}, truths.com_poisson(0.9, 0.01)),
        ("gen_extreme_value", {"mu": 1, "sigma": 2, "xi": 0}, stats.gumbel_r(1, 2)),
        ("gen_extreme_value", {"mu": 1, "sigma": 2, "xi": -0.4}, stats.genextreme(0.4, 1, 2)),
    ],
)
def test_moments_and_draws_near_a_familys_limits(name, given, truth):
    family, unseen = brmsfamily(name), Observations(np.full(1, np.nan))
    values, mean = at(family, **given), truth.moment(1)
    assert expected_value(family, unseen, values) == pytest.approx([mean], rel=1e-6)
    assert response_variance(family, unseen, values) == pytest.approx(
        [truth.moment(2) - mean**2], rel=1e-4, abs=1e-8
    )
    assert_follows(draw(family, unseen, values), truth.cdf)


@pytest.mark.parametrize("xi", [-0.4, 0.0, 1.3])
def test_extreme_values_that_are_cut_off_beyond_their_support(xi):
    family, truth = brmsfamily("gen_extreme_value"), stats.genextreme(-xi, 1, 2)
    observations, values = (
        Observations(np.ones(1), lower=np.full(1, -4.0), upper=np.full(1, 9.0)),
        at(family, mu=1, sigma=2, xi=xi),
    )
    expected = truth.logpdf(1) - np.log(truth.cdf(9) - truth.cdf(-4))
    program = wrap(family, observations, values)
    value, gradient = program.engine().log_prob_grad(program.point)
    assert [value, *log_likelihood(family, observations, values)] == pytest.approx([expected] * 2)
    assert np.isfinite(gradient).all()
    ends = np.clip([-4, 9], *truth.support())
    assert expected_value(family, observations, values) == pytest.approx(
        [truth.expect(lb=ends[0], ub=ends[1], conditional=True)]
    )


def test_angles_far_from_a_sharp_mode():
    family, truth = brmsfamily("von_mises"), stats.vonmises(2000, 0.5)
    observations = Observations(np.array([3.0, 2.0]), censoring=np.array([0, 1]))
    values = at(family, mu=np.full(2, 0.5), kappa=2000)
    beyond = truths.Density(lambda y: truth.logpdf(y) - truth.logpdf(2), 2, 2.05).cdf(2.05)
    expected = [truth.logpdf(3), truth.logpdf(2) + np.log(beyond)]
    np.testing.assert_allclose(log_likelihood(family, observations, values), expected, rtol=1e-9)
    program = wrap(family, observations, values)
    assert program.engine().log_prob_grad(program.point)[0] == pytest.approx(sum(expected), rel=1e-9)


def test_a_bound_at_an_inflated_zero_includes_it():
    family = brmsfamily("zero_inflated_asym_laplace")
    values = at(family, mu=0, sigma=1, quantile=0.5, zi=0.2)
    observations = Observations(np.zeros(1), lower=np.zeros(1))
    program = wrap(family, observations, values)
    actual = [program.engine().log_prob_grad(program.point)[0], *log_likelihood(family, observations, values)]
    assert actual == pytest.approx([np.log(0.2 / 0.6)] * 2)
    assert np.mean(draw(family, observations, values) == 0) == pytest.approx(1 / 3, abs=LARGEST_GAP)


def test_counts_too_wide_to_sum_are_refused():
    family = brmsfamily("com_poisson")
    with pytest.raises(bp.BrmspyError, match="too wide"):
        simulate(family, Observations(np.zeros(1)), at(family, mu=50, shape=0.1), np.random.default_rng(0))


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=150), "hours": rng.uniform(1, 20, 150)})
    is_upper = rng.random(150) < 0.7
    return frame.assign(
        rt=0.3 + rng.lognormal(-1, 0.6, 150),
        choice=np.where(is_upper, "upper", "lower"),
        count=rng.poisson(0.4 * frame.hours),
        angle=stats.vonmises.rvs(5, 3.1, size=150, random_state=rng),
    )


def test_choices_are_predicted_and_scored(trials):
    fit = bp.brm("rt | dec(choice) ~ 1", trials, "wiener", **SAMPLER)
    signed = fit.posterior_predict(pd.DataFrame(index=range(20)), negative_rt=True, seed=1)
    assert np.mean(signed > 0) == pytest.approx(np.mean(trials.choice == "upper"), abs=0.05)
    np.testing.assert_array_equal(abs(signed), fit.posterior_predict(pd.DataFrame(index=range(20)), seed=1))
    times_alone = bp.brm("rt ~ 1", trials, "lognormal", **SAMPLER)
    with pytest.raises(bp.BrmspyError, match="its time and its choice"):
        bp.loo_compare(fit, times_alone)
    with pytest.raises(bp.BrmspyError, match="negative_rt"):
        times_alone.predict(negative_rt=True)


@pytest.mark.parametrize("choice", ["choice == 'upper'", "as.numeric(choice == 'upper')"])
def test_every_coding_of_choices_is_the_same(trials, choice):
    first, second = (bp.standata(f"rt | dec({each}) ~ 1", trials, "wiener") for each in ("choice", choice))
    np.testing.assert_array_equal(first["side"], second["side"])


def test_a_rate_is_an_offset_for_poisson_counts(trials):
    rate = bp.brm("count | rate(hours) ~ x", trials, "poisson", **SAMPLER)
    new = pd.DataFrame({"x": 0.5, "hours": [1.0, 10.0], "count": 2})
    mu = rate.posterior_linpred(new, transform=True)
    np.testing.assert_allclose(rate.posterior_epred(new), mu * [1, 10])
    np.testing.assert_allclose(rate.log_lik(new), stats.poisson.logpmf(2, mu * [1, 10]))
    # A likelihood fit must not drop the exposure in silence.
    with pytest.raises(bp.BrmspyError, match="rate"):
        bp.glmer("count | rate(hours) ~ x + (1 | choice)", trials, family="poisson")


def test_angles_are_summarised_on_the_circle(trials):
    fit = bp.brm("angle ~ 1", trials, bp.von_mises(link="identity"), **SAMPLER)
    predicted = fit.predict(trials.iloc[:3], seed=1)
    assert np.cos(predicted["Estimate"] - 3.1).min() > 0.98 and predicted["Est.Error"].max() < 0.7
    for residuals in (fit.residuals(seed=1)["Estimate"], fit.residuals(summary=False, seed=1).mean(axis=0)):
        np.testing.assert_allclose(residuals, np.angle(np.exp(1j * (trials.angle - 3.1))), atol=0.4)
    for call in (fit.bayes_R2, fit.avg_predictions):
        with pytest.raises(bp.BrmspyError, match=r"[Aa]ngles"):
            call()
    with pytest.warns(bp.BrmspyWarning, match="cuts the circle"):
        bp.stancode("angle ~ 1", trials, "von_mises")


def test_a_constant_may_be_written_as_a_formula():
    assert bp.bf("y ~ x", "sigma = 1", "quantile=.25") == bp.bf("y ~ x", sigma=1, quantile=0.25)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("rt ~ x", "wiener", r"rt \| dec\(choice\)"),
        ("rt | dec(count) ~ x", "wiener", "is not 'upper' or 'lower'"),
        ("rt | dec(choice) ~ x", "lognormal", r"does not take dec\(\)"),
        ("count | rate(x) ~ 1", "poisson", "is not positive"),
        ("count | rate(hours) ~ 1", "hurdle_poisson", r"does not take rate\(\)"),
        ("hours ~ x", "von_mises", "radians"),
        ("rt / max(rt) ~ x", "zero_inflated_beta", "zero_one_inflated_beta"),
        (bp.bf("rt ~ x", quantile=1), "asym_laplace", "strictly between 0 and 1"),
        (bp.bf("rt | dec(choice) ~ x", ndt=5), "wiener", "ndt"),
    ],
)
def test_bad_input_names_its_cause(trials, formula, family, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.stancode(formula, trials, family)
