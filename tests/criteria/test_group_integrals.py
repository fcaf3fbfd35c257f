"""The likelihood of a group with its effects integrated out, against matrix algebra and fine grids."""

import numpy as np
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.criteria.groupings import grouping_of
from brmspy.criteria.integration import Integrator, own_levels
from brmspy.model import (
    linear_predictor,
    log_effect_density,
    pointwise_log_likelihood,
    select_draws,
)
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


def make_data():
    rng, frame = np.random.default_rng(5), study()
    return frame.assign(
        positive=np.exp(frame.y / 2) + 2,
        count=rng.poisson(np.exp(frame.y)),
        huge=rng.poisson(400, len(frame)),
        never=0,
        share=special.expit(frame.y),
        w=rng.uniform(0.5, 2, len(frame)),
        late=np.resize([0, 0, 1], len(frame)),
        plot=np.resize(["p", "q"], len(frame)),
    )


DATA = make_data()
ROWS = np.arange(10)


def made_up(formula, **arguments):
    posterior = made_up_fit(formula, DATA, iter=20, **arguments).posterior
    return posterior.model, posterior.draws


def integral(model, draws, response=None):
    return Integrator(model, draws, own_levels(model, grouping_of(model, "g")), 1)(ROWS, response)


def without(draws, *blocks):
    return draws.replacing({f"r_{k + 1}": 0 * draws.blocks[k].effects for k in blocks})


def covariance(values, draw):
    return values.correlation[draw] * np.outer(values.sds[draw], values.sds[draw])


def test_gaussian_slopes_with_nested_and_crossed_factors_and_unequal_variances():
    model, draws = made_up(bp.bf("y ~ x + (1 + x | g) + (1 | g:plot) + (1 | h)", "sigma ~ z"))
    position = {block.group: k for k, block in enumerate(model.blocks)}
    means = linear_predictor(model, without(draws, position["g"], position["g:plot"]), 0, ROWS)
    sigmas = np.exp(linear_predictor(model, draws, 1, ROWS))
    z, plot = np.column_stack([np.ones(10), DATA.x[ROWS]]), DATA["plot"].to_numpy()[ROWS]
    expected = [
        stats.multivariate_normal(
            means[draw],
            z @ covariance(draws.blocks[position["g"]], draw) @ z.T
            + covariance(draws.blocks[position["g:plot"]], draw) * (plot[:, None] == plot)
            + np.diag(sigmas[draw] ** 2),
        ).logpdf(DATA.y[ROWS])
        for draw in range(len(means))
    ]
    assert integral(model, draws).estimate == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("outlier", [1e4, 1e9, 1e12])
def test_a_gross_outlier_among_held_out_rows(outlier):
    y = DATA.y.mask(DATA.index == 2, outlier)
    model = made_up_fit("y ~ x + (1 | g)", DATA.assign(y=y), iter=20).posterior.model
    draws = made_up("y ~ x + (1 | g)")[1]
    means, sds = linear_predictor(model, without(draws, 0), 0, ROWS), draws.blocks[0].sds[:, 0]
    sigmas = draws["sigma"]
    jointly = [
        stats.multivariate_normal(mean, sd**2 + sigma**2 * np.eye(10)).logpdf(y[ROWS])
        for mean, sd, sigma in zip(means, sds, sigmas, strict=True)
    ]
    assert integral(model, draws).estimate == pytest.approx(jointly)
    alone = Integrator(model, draws, [np.ones(6, bool)], 1).one_by_one(ROWS, None)
    assert pytest.approx(stats.norm(means, np.hypot(sds, sigmas)[:, None]).logpdf(y[ROWS])) == alone.T


def test_two_responses_with_correlated_effects_and_residuals():
    model, draws = made_up(bp.bf("mvbind(y, y2) ~ x + (1 |p| g)", rescor=True))
    means = np.hstack([linear_predictor(model, without(draws, 0), k, ROWS) for k in (0, 1)])
    y, joint, second = np.concatenate([DATA.y[ROWS], DATA.y2[ROWS]]), [], []
    for draw, mean in enumerate(means):
        sigmas = [draws[key][draw] for key in ("sigma_1", "sigma_2")]
        whole = np.kron(covariance(draws.blocks[0], draw), np.ones((10, 10)))
        whole += np.kron(draws["rescor"][draw] * np.outer(sigmas, sigmas), np.eye(10))
        joint.append(stats.multivariate_normal(mean, whole).logpdf(y))
        second.append(stats.multivariate_normal(mean[10:], whole[10:, 10:]).logpdf(y[10:]))
    assert integral(model, draws).estimate == pytest.approx(joint, abs=1e-8)
    assert integral(model, draws, 1).estimate == pytest.approx(second, abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "family", "response"),
    [
        ("y ~ x + (1 + x | g) + (1 | g:plot) + (1 | h)", "gaussian", None),
        ("y ~ x + (0 + x | g)", "gaussian", None),
        (bp.bf("positive | weights(w) ~ x + (1 + x || g)", "sigma ~ z"), "lognormal", None),
        ("y | se(w) ~ x + (1 | g)", "gaussian", None),
        ("positive | cens(late) ~ x + (1 | g)", "lognormal", None),
        (bp.bf("y ~ (1 | g)") + bp.bf("y2 ~ x", rescor=True), "gaussian", None),
        (bp.bf("y ~ (1 | g)") + bp.bf("y2 ~ x", rescor=True), "gaussian", 1),
        (bp.bf("mvbind(y, y2) ~ x + (1 |p| g)", rescor=True), "gaussian", 0),
        ("acc ~ x + (1 | g)", "bernoulli", None),
    ],
    ids=str,
)
def test_rows_one_by_one_equal_each_row_alone(formula, family, response):
    model, draws = made_up(formula, family=family)
    integrate = Integrator(model, draws, own_levels(model, grouping_of(model, "g")), 1)
    expected = np.array([integrate(row, response).estimate for row in ROWS[:, None]])
    assert integrate.one_by_one(ROWS, response) == pytest.approx(expected, rel=1e-7)


def on_a_grid(model, draws):
    """The log integral under the first draw, and effects drawn from their posterior."""
    width = len(model.blocks[0].coefs)
    axis = np.linspace(-12, 12, 12001) if width == 1 else np.linspace(-6, 6, 181)
    points = np.stack(np.meshgrid(*[axis] * width), axis=-1).reshape(-1, width)
    many = select_draws(draws, np.zeros(len(points), int))
    many.blocks[0].effects[:, 0] = points
    with np.errstate(all="ignore"):
        heights = pointwise_log_likelihood(model, many, ROWS).sum(axis=1)
    heights += log_effect_density(model.blocks[0], many.blocks[0])[:, 0]
    chosen = np.random.default_rng(0).choice(len(points), 1000, p=special.softmax(heights))
    return special.logsumexp(heights) + width * np.log(axis[1] - axis[0]), select_draws(many, chosen)


CASES = [
    ("acc ~ x + (1 + z | g)", "bernoulli"),
    ("never ~ 1 + (1 | g)", "bernoulli"),
    ("huge ~ 1 + (1 | g)", "poisson"),
    ("count ~ x + (1 | g)", "zero_inflated_negbinomial"),
    ("rating ~ x + (1 | g)", "cumulative"),
    ("f ~ x + (1 |p| g)", "categorical"),
    ("share ~ x + (1 | g)", "beta"),
    ("y ~ x + (1 | g)", "student"),
    ("y ~ x + (1 | g)", "exgaussian"),
    ("positive | weights(w) ~ x + (1 | g)", "lognormal"),
    ("positive | cens(late) ~ x + (1 | g)", "lognormal"),
    ("positive | trunc(lb = 2) ~ x + (1 | g)", "gaussian"),
    ("y | se(w) ~ x + (1 | g)", "gaussian"),
    ("y + 5 ~ x + (1 | gr(g, dist = 'student'))", "gaussian"),
    ("y ~ x + (1 | gr(g, dist = 'lognormal'))", "gaussian"),
    (bp.bf("y ~ x + (1 |p| g)", "sigma ~ (1 |p| g)"), "gaussian"),
]


@pytest.mark.parametrize(("formula", "family"), CASES, ids=str)
def test_any_family_against_a_grid(formula, family):
    model, draws = made_up(formula, family=family)
    if model.blocks[0].dist == "lognormal":
        draws.blocks[0].shape[:] = 0.6
    expected, repeated = on_a_grid(model, draws)
    found = integral(model, repeated)
    assert np.log(np.exp(found.estimate - expected).mean()) == pytest.approx(0, abs=0.02)
    assert np.log(np.exp(expected - found.anchored).mean()) == pytest.approx(0, abs=0.02)


def test_an_sd_fixed_at_zero_is_no_effect():
    prior = bp.set_prior("constant(0)", class_="sd", coef="x", group="g")
    model, draws = made_up("y ~ x + (1 + x || g)", prior=prior)
    draws.blocks[0].effects[:, :, 1] = 0
    means, sigma = linear_predictor(model, without(draws, 0), 0, ROWS), draws["sigma"]
    normal = stats.multivariate_normal(means[0], draws.blocks[0].sds[0, 0] ** 2 + sigma[0] ** 2 * np.eye(10))
    assert integral(model, draws).estimate[0] == pytest.approx(normal.logpdf(DATA.y[ROWS]))
