"""The programs' densities, and the likelihood with each row's values integrated out, against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import brmspy as bp
from brmspy.model import build_model, declarations, named_draws, pointwise_log_likelihood, specify
from brmspy.model.draws import Draws
from brmspy.pilot import make_plan
from brmspy.pilot.latent import Evidence, LatentPilot
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.latent.designs import DESIGNS, Named, frame
from tests.stan.probe import bound, dimension, draws_at
from tests.stan.test_exactness import misled

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
STEP = 1e-5


def model_of(name):
    design = DESIGNS[name]
    return build_model(specify(design.formula, design.family, design.prior), frame())


def misled_latent(plan, rng):
    def off(values):
        return values * rng.lognormal(0, 0.3, np.shape(values))

    evidence = {at: Evidence(off(mean), off(root)) for at, (mean, root) in plan.latent.evidence.items()}
    scale = np.where(plan.latent.scale == 1, 1, off(plan.latent.scale))  # That of a constant stays.
    pilot = LatentPilot(off(plan.latent.centre), scale, evidence)
    return replace(misled(replace(plan, latent=None), rng), latent=pilot)


def log_integral(density, size):
    """Of the exponential of a quadratic."""
    unit, centre = np.eye(size), density(np.zeros(size))
    ups, downs = (np.array([density(sign * move) for move in unit]) for sign in (1, -1))
    bends = ups[:, None] + ups - centre - np.array([[density(a + b) for b in unit] for a in unit])
    slope = (ups - downs) / 2
    return centre + slope @ np.linalg.solve(bends, slope) / 2 - np.linalg.slogdet(bends / (2 * np.pi))[1] / 2


def density_error(program, design, rng):
    data, size = frame(), dimension(program)
    point = rng.uniform(-0.5, 0.5, size)
    draws = draws_at(program, point + STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))
    named = named_draws(program.model, draws)
    slopes = {name: (x[1 : size + 1] - x[size + 1 :]) / (2 * STEP) for name, x in named.items()}
    # What is drawn afterwards jumps between neighbouring points.
    drawn = [name for name, slope in slopes.items() if np.median(abs(slope)) > 100]
    moving = [
        x
        for name, x in slopes.items()
        if x.any() and name not in drawn and not name.startswith(("Intercept", "lprior"))
    ]
    jacobian = np.array(moving)
    is_idle = ~jacobian.any(axis=0)  # The coordinate of a constant is standard normal.
    total = (
        draws.log_prior[0]
        + np.linalg.slogdet(jacobian[:, ~is_idle])[1]
        + stats.norm.logpdf(point[is_idle]).sum()
    )
    first = {name: values[0] for name, values in named.items()}
    total += (
        log_integral(
            lambda x: design.density(Named(first | dict(zip(drawn, x, strict=True))), data), len(drawn)
        )
        if drawn
        else design.density(Named(first), data)
    )
    return bound(program).log_prob_grad(point)[0] - total, bool(drawn)


@pytest.mark.parametrize("name", DESIGNS)
def test_both_programs_have_scipys_density_under_a_wrong_pilot(name):
    model, rng = model_of(name), np.random.default_rng(1)
    programs = translate(model, "plain"), program_for(model, misled_latent(make_plan(model), rng))
    errors, are_integrated = zip(*(density_error(each, DESIGNS[name], rng) for each in programs), strict=True)
    np.testing.assert_allclose(errors, 0, atol=1e-4)
    assert are_integrated == (False, name in ("correlated", "by_level", "chain", "residual"))


def drawn(model, **values):
    """One draw, typical but for these."""
    found = {each.key: each.typical() for each in declarations(model)} | values
    return Draws.of(model, {key: np.array([value], dtype=float) for key, value in found.items()})


LIKELIHOODS = {
    "bernoulli": ("hit", {}, lambda y, eta: stats.bernoulli.pmf(y, expit(eta))),
    "poisson": ("count", {}, lambda y, eta: stats.poisson.pmf(y, np.exp(eta))),
    "student": ("y", {"sigma": 0.2, "nu": 3}, lambda y, eta: stats.t.pdf(y, 3, eta, 0.2)),
}


@pytest.mark.parametrize("slope", [0.3, 2.5, 6])
@pytest.mark.parametrize("family", LIKELIHOODS)
def test_a_rows_likelihood_is_integrated_over_its_true_value(family, slope):
    (y, scalars, likelihood), data = LIKELIHOODS[family], frame()
    model = build_model(specify(f"{y} ~ me(x, s)", family), data)
    found = pointwise_log_likelihood(
        model, drawn(model, b_mu=[-0.5, slope], meanme_1=[0.7], sdme_1=[1.2], **scalars)
    )
    sds = (1.2**-2 + data["s"] ** -2) ** -0.5
    means, x = sds**2 * (0.7 / 1.2**2 + data["x"] / data["s"] ** 2), np.linspace(-12, 12, 4001)[:, None]
    values = likelihood(data[y].to_numpy(), -0.5 + slope * (means.to_numpy() + sds.to_numpy() * x))
    np.testing.assert_allclose(
        found[0], np.log(np.trapezoid(values * stats.norm.pdf(x), x, axis=0)), atol=5e-3
    )


@pytest.mark.parametrize("size", [2, 3, 4])
def test_several_true_values_are_integrated_out_together(size):
    data, names = frame(), ["x", "z", "a", "y"][:size]
    model = build_model(
        specify("hit ~ " + " + ".join(f"me({x}, 0.8)" for x in names), bp.bernoulli("probit")), data
    )
    found = pointwise_log_likelihood(model, drawn(model, b_mu=[-1, *[0.9] * size], sdme_1=np.ones(size)))
    trust = 1 / (1 + 0.8**2)
    eta = (-1 + 0.9 * trust * data[names].sum(axis=1)) / np.sqrt(1 + size * 0.9**2 * (1 - trust))
    np.testing.assert_allclose(found[0], stats.norm.logcdf((2 * data["hit"] - 1) * eta), atol=0.01)


def test_a_missing_positive_predictor_is_integrated_over_its_own_family():
    data, model = frame(), model_of("positive")
    draws = drawn(model, b_mu_1=[-0.3, 0.6], b_mu_2=[0.4, 0.2], shape_2=2.5)
    x, mean = np.linspace(1e-9, 40, 20001)[:, None], np.exp(0.4 + 0.2 * data["a"].to_numpy())
    prior = stats.gamma(2.5, scale=mean / 2.5)

    def likelihood(x):
        return stats.poisson.pmf(data["count"].to_numpy(), np.exp(-0.3 + 0.6 * x))

    integral = np.log(np.trapezoid(prior.pdf(x) * likelihood(x), x, axis=0))
    own = np.nan_to_num(prior.logpdf(data["pm"]))
    given = np.where(data["pm"].isna(), integral, np.log(likelihood(data["pm"].to_numpy())))
    for response, expected in ((0, given), (1, own), (None, given + own)):
        np.testing.assert_allclose(
            pointwise_log_likelihood(model, draws, response=response)[0], expected, atol=2e-3
        )
