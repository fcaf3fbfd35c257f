"""The Gaussian copula against quadrature and closed forms, in NumPy and in Stan."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import stanli
from scipy import integrate, optimize, special, stats

from brmspy.backends.encoding import to_json
from brmspy.design.encoded import Observations
from brmspy.families import DparValues, brmsfamily
from brmspy.families.bivariate_normal import log_rectangle
from brmspy.families.evaluate import bind_parameters
from brmspy.families.normal_scores import FAR, value_at
from brmspy.model.copula import Copula, unfit_margin
from brmspy.stan.templates import definitions_for
from tests.families.cases import CASES, ROWS, log_density, observe, truth, typical_values
from tests.families.programs import Wrapped, joint_log_likelihood, outcomes, stand_in

MARGINS = [name for name in CASES if not unfit_margin(brmsfamily(name))]
RESCOR = np.array([[1, 0.5, -0.3, 0.2], [0.5, 1, 0.2, -0.3], [-0.3, 0.2, 1, 0.1], [0.2, -0.3, 0.1, 1]])


@pytest.fixture(autouse=True)
def no_slow_path(monkeypatch):
    monkeypatch.setenv("STANLI_NO_INTERPRETER", "1")


def pair(rho):
    return np.array([[1, rho], [rho, 1]])


def log_interval(start, end):
    start, end = (-end, -start) if start + end > 0 else (start, end)
    return special.log_ndtr(end) + np.log(-np.expm1(special.log_ndtr(start) - special.log_ndtr(end)))


def true_rectangle(start_x, end_x, start_y, end_y, rho):
    """Adaptive quadrature over x, split ever more finely around the peak and the edges."""
    sd = np.sqrt(1 - rho**2)

    def log_slice(x):
        return -x * x / 2 + log_interval((start_y - rho * x) / sd, (end_y - rho * x) / sd)

    bounds = max(start_x, -300), min(end_x, 300)
    peak = optimize.minimize_scalar(lambda x: -log_slice(x), bounds=bounds, options={"xatol": 1e-9}).x
    steps = np.outer([-1, 1], 12 / 4.0 ** np.arange(8)).ravel()
    breaks = np.unique(
        np.clip([*(peak + steps), *np.add.outer([start_y / rho, end_y / rho], [-sd, sd]).flat], *bounds)
    )
    top = log_slice(peak)
    parts = (
        integrate.quad(lambda x: np.exp(log_slice(x) - top), *ends, epsabs=1e-15, epsrel=1e-9)[0]
        for ends in pairwise(breaks)
    )
    return top + np.log(sum(parts) / np.sqrt(2 * np.pi))


def rectangles(rng, reach, n):
    """Narrow and wide sides, and some that are open at one end."""
    starts = rng.uniform(-reach, reach, (2, n))
    ends, kind = starts + 10 ** rng.uniform(-2, 0.7, (2, n)), rng.integers(4, size=(2, n))
    starts, ends = np.where(kind == 0, -FAR, starts), np.where(kind == 1, FAR, ends)
    return np.array([starts[0], ends[0], starts[1], ends[1]])


def stan_rectangles(sides, rho):
    """The sum over the rectangles, as a function of their sides and rho, and the point that holds those."""
    n, call = sides.shape[1], "log_normal_rectangle(x[1], x[2], x[3], x[4], rho)"
    functions = "\n".join(definitions_for(call))
    code = f"""functions {{ {functions} }} data {{ int n; }} parameters {{ array[4] vector[n] x; real rho; }}
        model {{ target += sum({call}); }}"""
    return stanli.Model(stan_code=code, data=to_json({"n": n}).decode()), np.r_[sides.ravel(), rho]


@pytest.mark.parametrize(
    ("rho", "reach"), [(0.6, 1), (-0.92, 0.5), (0.05, 40), (-0.7, 8), (0.97, 3), (-0.999, 2)]
)
def test_rectangles_equal_quadrature(rho, reach):
    sides = rectangles(np.random.default_rng(1), reach, 16)
    expected = np.array([true_rectangle(*each, rho) for each in sides.T])
    np.testing.assert_allclose(log_rectangle(*sides, np.array(rho)), expected, atol=2e-7, rtol=1e-9)
    model, point = stan_rectangles(sides, rho)
    value, gradient = model.log_prob_grad(point)
    assert value == pytest.approx(expected.sum(), abs=1e-6, rel=1e-9)
    steps = 1e-6 * np.eye(len(point))
    up, down = (
        log_rectangle(*np.split(moved[:, :-1], 4, axis=1), moved[:, -1:]).sum(axis=1)
        for moved in (point + steps, point - steps)
    )
    np.testing.assert_allclose(gradient, (up - down) / 2e-6, rtol=1e-4, atol=1e-3)


def true_density(margins, ys, rescor):
    """Of one row, from SciPy's distributions, each paired with whether it is discrete."""

    def score(distribution, y):
        if hasattr(distribution, "logsf") and distribution.cdf(y) > 0.5:
            return -special.ndtri_exp(distribution.logsf(y))
        below = distribution.logcdf(y) if hasattr(distribution, "logcdf") else np.log(distribution.cdf(y))
        return special.ndtri_exp(min(below, 0))

    discrete = np.array([is_discrete for _, is_discrete in margins])
    with np.errstate(divide="ignore"):
        starts, ends = (
            np.clip(
                [score(own, y - by * is_discrete) for (own, is_discrete), y in zip(margins, ys, strict=True)],
                -FAR,
                FAR,
            )
            for by in (1, 0)
        )
    z, given = ends[~discrete], rescor[~discrete][:, ~discrete]
    total = sum(log_density(margins[k][0], ys[k]) for k in np.flatnonzero(~discrete))
    total += (z @ z - z @ np.linalg.solve(given, z) - np.linalg.slogdet(given)[1]) / 2
    slopes = np.linalg.solve(given, rescor[~discrete][:, discrete]).T
    left = rescor[discrete][:, discrete] - slopes @ given @ slopes.T
    sds = np.sqrt(left.diagonal())
    sides = ((np.array([starts, ends])[:, discrete] - slopes @ z) / sds).T.ravel()
    if discrete.sum() == 2:
        return total + true_rectangle(*sides, left[0, 1] / sds.prod())
    return total + (log_interval(*sides) if discrete.any() else 0)


def assert_agrees(families, observations, values, rescor, expected=None):
    def density(at):
        return Copula(None).log_likelihood(outcomes(families, observations, at), {"rescor": rescor})

    if expected is None:
        parts = list(zip(families, observations, values, strict=True))
        expected = [
            true_density(
                [(truth(*each, row), each[0].is_discrete) for each in parts],
                [each.y[row] for each in observations],
                rescor,
            )
            for row in range(len(observations[0].y))
        ]
        expected *= next((each.weights for each in observations if each.weights is not None), np.ones(1))
    np.testing.assert_allclose(density(values), expected, rtol=1e-8, atol=1e-6)
    model = replace(stand_in(families, observations, values), residuals=Copula(None))
    program = Wrapped(model, values, factor=np.linalg.cholesky(rescor))
    value, gradient = program.engine().log_prob_grad(program.point)
    assert value == pytest.approx(np.sum(expected), rel=1e-8, abs=1e-6)
    slopes = program.numerical_gradient(density)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-5 + 1e-9 * abs(value))


def typical(*families, terms=()):
    families = [brmsfamily(*each.split()) for each in families]
    seen = [observe(family, terms if k == 1 else ()) for k, family in enumerate(families)]
    seen = [replace(each, y=np.roll(each.y, k)) for k, each in enumerate(seen)]
    return families, seen, [typical_values(family) for family in families]


@pytest.mark.parametrize(
    "name",
    [
        *MARGINS,
        "bernoulli cloglog",
        "cumulative probit",
        "cumulative cauchit",
        "cratio cloglog",
        "acat probit",
    ],
)
def test_every_margin(name):
    assert_agrees(*typical("lognormal", name), pair(-0.6))


@pytest.mark.parametrize(
    ("names", "terms"),
    [
        (("bernoulli", "gamma", "cumulative", "student"), ("weights",)),
        (("sratio", "negbinomial"), ("rate",)),
        (("beta", "gaussian", "weibull"), ("se",)),
    ],
)
def test_several_responses_in_any_order(names, terms):
    assert_agrees(*typical(*names, terms=terms), RESCOR[: len(names), : len(names)])


def test_gaussian_margins_are_the_multivariate_normal():
    parts = typical("gaussian", "gaussian", "gaussian", terms=("weights",))
    assert_agrees(*parts, RESCOR[:3, :3], joint_log_likelihood(*parts, RESCOR[:3, :3]))


def test_two_probits_are_the_bivariate_probit():
    families, seen, values = typical("bernoulli probit", "bernoulli probit")
    signs, etas = (
        2 * np.array([each.y for each in seen]) - 1,
        np.array([each.predicted["mu"] for each in values]),
    )
    expected = [
        stats.multivariate_normal(cov=pair(0.7 * sign.prod())).logcdf(sign * eta)
        for sign, eta in zip(signs.T, etas.T, strict=True)
    ]
    assert_agrees(families, seen, values, pair(0.7), expected)


def one_predictor(name, y, eta, **scalars):
    values = DparValues({"mu": np.array(eta, float)}, {key: np.array([x]) for key, x in scalars.items()})
    return brmsfamily(name), Observations(np.array(y, float)), values


@pytest.mark.parametrize("rho", [-0.95, 0.4])
def test_far_into_the_tails(rho):
    """Tail probabilities down to exp(-2000), whose logs have closed forms for these two families."""
    times = one_predictor("exponential", [2000, 1e-200, 700, 1e-12, 40], np.zeros(5))
    choices = one_predictor("bernoulli", [1, 0, 0, 1, 1], [-900, 40, -3, 700, -30])
    y, sign, eta = times[1].y, 2 * choices[1].y - 1, choices[2].predicted["mu"]
    z = np.where(y > 1, -special.ndtri_exp(-y), special.ndtri(-np.expm1(-y)))
    cut = np.sign(eta) * special.ndtri_exp(special.log_expit(-np.abs(eta)))
    expected = -y + special.log_ndtr(sign * (rho * z - cut) / np.sqrt(1 - rho**2))
    assert_agrees(*zip(times, choices, strict=True), pair(rho), expected)
    counts = one_predictor("poisson", [0, 120, 3, 400, 1], np.log([300, 2, 150, 400, 1e-9]))
    others = one_predictor("negbinomial", [600, 0, 2, 1, 30], np.log([3, 5000, 2, 1e-6, 1]), shape=4.0)
    assert_agrees(*zip(counts, others, strict=True), pair(rho))


def test_a_count_whose_interval_of_scores_rounds_to_nothing():
    """Just above the extra zeros, F(y) - F(y - 1) is below 1e-30 of F(y), so the score is that of zi."""
    counts = one_predictor("zero_inflated_poisson", [1, 4], np.log([100, 100]), zi=0.3)
    normal = one_predictor("gaussian", [0.5, -2], [0, 0], sigma=1.0)
    given = stats.norm(0.6 * special.ndtri(0.3), 0.8)
    expected = np.log(0.7) + stats.poisson(100).logpmf([1, 4]) + given.logpdf([0.5, -2])
    assert_agrees(*zip(counts, normal, strict=True), pair(0.6), expected)


def test_a_row_without_trials_says_nothing():
    family, seen, values = one_predictor("binomial", [0, 1], [0.3, 0.3])
    normal = one_predictor("gaussian", [0.5, -2], [0, 0], sigma=1.0)
    cut = special.ndtri(special.expit(-0.3))
    expected = stats.norm.logpdf([0.5, -2]) + [0, stats.norm(-1.2, 0.8).logsf(cut)]
    successes = family, replace(seen, trials=np.array([0.0, 1.0])), values
    assert_agrees(*zip(successes, normal, strict=True), pair(0.6), expected)


@pytest.mark.parametrize("name", MARGINS)
def test_quantiles_invert_scipys_distribution_function(name):
    family, rng = brmsfamily(name), np.random.default_rng(0)
    seen, values = observe(family), typical_values(family)
    z = rng.uniform(-5, 5, (4, ROWS))
    with np.errstate(all="ignore"):
        found = value_at(family.distribution, z, bind_parameters(family, seen, values), rng)
    for row in range(ROWS):
        cdf = truth(family, seen, values, row).cdf
        for y, share in zip(found[:, row], special.ndtr(z[:, row]), strict=True):
            if family.is_discrete:
                assert cdf(y - 1) < share <= cdf(y)
            else:
                assert cdf(y) == pytest.approx(share, rel=1e-7, abs=1e-12)


def test_simulated_cells_have_the_density():
    families, seen, values = typical("cumulative", "bernoulli")
    n = 20_000
    draws = {"rescor": np.broadcast_to(pair(-0.7), (n, 2, 2))}
    simulated = Copula(None).simulate(outcomes(families, seen, values), draws, np.random.default_rng(0))
    shares = (simulated == np.column_stack([each.y for each in seen])).all(axis=-1).mean(axis=0)
    expected = np.exp(Copula(None).log_likelihood(outcomes(families, seen, values), {"rescor": pair(-0.7)}))
    assert (np.abs(shares - expected) < 4.5 * np.sqrt(expected * (1 - expected) / n)).all()


@pytest.mark.parametrize(
    ("name", "eta", "scalars"),
    [
        ("gamma", 0, {"shape": 0.03}),
        ("beta", 0, {"phi": 1.5}),
        ("student", 1e4, {"sigma": 1e-3, "nu": 1.01}),
        ("shifted_lognormal", 0, {"sigma": 2.0, "ndt": 0.3}),
        ("zero_inflated_poisson", 10, {"zi": 0.4}),
        ("negbinomial", 8, {"shape": 0.05}),
        ("hurdle_poisson", -12, {"hu": 0.5}),
    ],
)
def test_quantiles_of_awkward_shapes(name, eta, scalars):
    z = np.linspace(-4, 4, 40)
    family, seen, values = one_predictor(name, z, np.full(len(z), eta), **scalars)
    with np.errstate(all="ignore"):
        y = value_at(family.distribution, z, bind_parameters(family, seen, values), np.random.default_rng(0))
    cdf = np.vectorize(truth(family, seen, values, 0).cdf)
    if family.is_discrete:
        assert ((cdf(y - 1) < special.ndtr(z)) & (special.ndtr(z) <= cdf(y))).all()
    else:
        np.testing.assert_allclose(special.ndtri(cdf(y)), z, atol=1e-6)
