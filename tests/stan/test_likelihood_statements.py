"""Each family's Stan statements, on the embedded engine, against SciPy and against the NumPy density."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from brmspy.families import DISTRIBUTIONS, DparValues, brmsfamily, log_likelihood
from brmspy.stan.likelihood import can_merge_rows, render_likelihood
from tests.families.cases import (
    CASES,
    CELLS,
    ROWS,
    TRIALS,
    observe,
    term_sets,
    true_log_likelihood,
    typical_values,
)
from tests.families.extremes import EXTREMES
from tests.families.programs import Wrapped, joint_log_likelihood, stand_in, wrap


@pytest.fixture(autouse=True)
def no_slow_path(monkeypatch):
    monkeypatch.setenv("STANLI_NO_INTERPRETER", "1")


def assert_agrees(family, observations, values, expected=None, cells=CELLS):
    """In value and gradient, with rows merged and not."""
    if expected is None:
        expected = true_log_likelihood(family, observations, values)
    assert np.isfinite(expected).all()
    programs = [wrap(family, observations, values)]
    if can_merge_rows(programs[0].model):
        programs.append(wrap(family, observations, values, cells))
    for program in programs:
        value, gradient = program.engine().log_prob_grad(program.point)
        assert value == pytest.approx(expected.sum(), rel=1e-9, abs=1e-7)
        slopes = program.numerical_gradient(lambda at: log_likelihood(family, observations, at[0]))
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6 + 1e-10 * abs(value))


def all_dpars(name):
    return [dpar.name for dpar in DISTRIBUTIONS[name].dpars]


@pytest.mark.parametrize(
    ("name", "terms"), [(name, terms) for name in CASES for terms in term_sets(name)], ids=str
)
def test_response_terms(name, terms):
    family = brmsfamily(name)
    for predicted in {("mu",), tuple(all_dpars(name))}:
        assert_agrees(family, observe(family, terms), typical_values(family, predicted))


@pytest.mark.parametrize(
    ("name", "dpar", "link"),
    [
        (name, dpar.name, link)
        for name in CASES
        for dpar in DISTRIBUTIONS[name].dpars
        for link in dpar.links[1:]
        if not name.startswith(("hurdle_", "zero_inflated_"))
        or link == dpar.links[-1]  # Their bases have all.
    ],
)
def test_links(name, dpar, link):
    family = brmsfamily(name, **{"link" if dpar == "mu" else f"link_{dpar}": link})
    values = typical_values(family, [dpar])
    assert_agrees(family, observe(family), values)
    if dpar == "mu":
        assert_agrees(family, observe(family, term_sets(name)[-1]), values)


@pytest.mark.parametrize("name", ["gaussian", "student", "skew_normal"])
def test_known_errors_without_sigma(name):
    family = brmsfamily(name)
    values = typical_values(family)
    values = replace(values, scalars={dpar: x for dpar, x in values.scalars.items() if dpar != "sigma"})
    assert_agrees(family, observe(family, ["se"]), values)


@pytest.mark.parametrize("case", EXTREMES, ids=lambda case: case.label)
def test_far_into_the_tails(case):
    assert_agrees(
        case.family, case.observations, case.values, case.expected, np.zeros(len(case.expected), int)
    )


def logistic_truth(name, y, eta, values):
    """In logarithms throughout, so that it holds however far out `eta` is."""
    if name == "cumulative":
        cuts = np.r_[-np.inf, values.thresholds, np.inf]
        start, end = cuts[y.astype(int)] - eta, cuts[y.astype(int) + 1] - eta
        is_high = start > 0
        near, far = (special.log_expit(np.where(is_high, -a, b)) for a, b in ((start, end), (end, start)))
        return near + np.log(-np.expm1(far - near))
    if name == "negbinomial":
        failures = values.scalars["shape"][0]
        eta, ways = eta - np.log(failures), -special.betaln(failures, y + 1) - np.log(failures + y)
    else:
        failures = (TRIALS if name == "binomial" else 1) - y
        ways = np.log(special.comb(y + failures, y))
    return ways + y * special.log_expit(eta) + failures * special.log_expit(-eta)


def many_rows(name, reach):
    """600 cells, of which some have two rows and a few have more, and every thirtieth is far out."""
    rng, family = np.random.default_rng(0), brmsfamily(name)
    cells = np.r_[np.arange(600), rng.integers(60, size=70)]
    eta = rng.normal(size=600) * np.where(np.arange(600) % 30, 1, reach)
    observations = observe(family, y=rng.choice(CASES[name].points, len(cells)))
    values = replace(typical_values(family), predicted={"mu": eta[cells]})
    likelihood = wrap(family, observations, values, cells).likelihood
    (n_bundles,) = (size for key, size in likelihood.data.items() if re.match("N_.*bundled", key))
    assert n_bundles < 400
    return family, observations, values, cells


@pytest.mark.parametrize(
    ("name", "reach"), [("bernoulli", 2000), ("binomial", 2000), ("cumulative", 2000), ("negbinomial", 100)]
)
def test_rows_that_share_a_logarithm(name, reach):
    family, observations, values, cells = many_rows(name, reach)
    program = wrap(family, observations, values, cells)
    value, gradient = program.engine().log_prob_grad(program.point)

    def truth(step):
        return logistic_truth(name, observations.y, values.predicted["mu"] + step, values)

    assert value == pytest.approx(truth(0).sum(), rel=1e-12)
    np.testing.assert_allclose(
        gradient[:600], np.bincount(cells, truth(1e-4) - truth(-1e-4)) / 2e-4, atol=1e-6
    )
    slopes = program.numerical_gradient(lambda at: log_likelihood(family, observations, at[0]))
    np.testing.assert_allclose(gradient[600:], slopes[600:], rtol=1e-5)


def test_shared_logarithms_keep_the_poisson_limit():
    family, observations, values, cells = many_rows("negbinomial", 1)
    program = wrap(family, observations, replace(values, scalars={"shape": np.array([1e17])}), cells)
    value, gradient = program.engine().log_prob_grad(program.point)
    means = np.exp(values.predicted["mu"])
    assert value == pytest.approx(stats.poisson.logpmf(observations.y, means).sum(), rel=1e-11)
    np.testing.assert_allclose(gradient[:600], np.bincount(cells, observations.y - means), atol=1e-10)


@pytest.mark.parametrize("name", [name for name in CASES if name != "categorical"])
def test_a_response_that_never_varies(name):
    """Every subset but one is then empty."""
    family = brmsfamily(name)
    observations = observe(family, y=np.full(ROWS, observe(family).y.min()))
    if "cens" in family.distribution.terms:
        observations = replace(observations, censoring=np.zeros(ROWS, int), interval_end=observations.y)
    assert_agrees(family, observations, typical_values(family, all_dpars(name)))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_discrimination(link):
    family = brmsfamily("cumulative", link)
    assert_agrees(family, observe(family), typical_values(family, ["disc"]))
    assert_agrees(family, observe(family), replace(typical_values(family), scalars={"disc": np.array([0.6])}))


def test_a_probability_fixed_at_its_bound():
    family = brmsfamily("zero_one_inflated_beta")
    observations, values = observe(family, y=np.resize([0, 0.2, 0.6], ROWS)), typical_values(family)
    program = wrap(family, observations, replace(values, scalars={**values.scalars, "coi": np.zeros(1)}))
    expected = true_log_likelihood(family, observations, program.values[0]).sum()
    assert program.engine().log_prob_grad(program.point)[0] == pytest.approx(expected)


def test_a_parameter_outside_its_range_is_rejected():
    family = brmsfamily("gaussian", link_sigma="identity")
    values = DparValues({"mu": np.zeros(ROWS), "sigma": np.resize([1, -0.1], ROWS)})
    program = wrap(family, observe(family, ["se"]), values)
    assert program.engine().log_prob_grad(program.point)[0] == -np.inf


@pytest.mark.parametrize("name", ["gaussian", "student"])
@pytest.mark.parametrize("terms", [(), ("weights", "se")])
def test_correlated_residuals(name, terms):
    families, rescor = [brmsfamily(name)] * 3, np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
    first = observe(families[0], terms)
    observations = [replace(first, weights=None), *(replace(first, y=np.roll(first.y, by)) for by in (1, 2))]
    values = [typical_values(families[0], predicted) for predicted in (["mu"], ["sigma"], ["mu"])]
    program = Wrapped(
        stand_in(families, observations, values, True), values, factor=np.linalg.cholesky(rescor)
    )
    value, gradient = program.engine().log_prob_grad(program.point)
    assert value == pytest.approx(
        joint_log_likelihood(families, observations, values, rescor).sum(), rel=1e-10
    )
    slopes = program.numerical_gradient(lambda at: joint_log_likelihood(families, observations, at, rescor))
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_the_text_ignores_sizes_numbers_and_labels(name):
    family = brmsfamily(name)
    values = typical_values(family)
    relabelled = {dpar.replace("mub", "mu*/ n/a!"): x[:2] for dpar, x in values.predicted.items()}
    first, second = (
        render_likelihood(stand_in([family], [observations], [given]))
        for observations, given in [
            (observe(family), values),
            (observe(family, y=observe(family).y[1:3]), replace(values, predicted=relabelled)),
        ]
    )
    assert vars(first) | {"data": None} == vars(second) | {"data": None}


@pytest.mark.parametrize("name", CASES)
def test_wherever_a_chain_may_wander(name):
    family = brmsfamily(name)
    observations = observe(family, term_sets(name)[-1])
    program = wrap(family, observations, typical_values(family, set(all_dpars(name)) - {"ndt"}))
    is_linear = np.hstack(
        [np.full(np.size(x), key.startswith("eta_")) for key, x in program.variables.items()]
    )
    moves = np.random.default_rng(0).uniform(-1, 1, (50, len(program.point)))
    points = program.point + is_linear * CASES[name].wander * moves
    expected = log_likelihood(family, observations, program.values_at(points)[0]).sum(axis=-1)
    values, gradients = zip(*map(program.engine().log_prob_grad, points), strict=True)
    # Truncation subtracts one sum from another, so rounding goes with the size of those sums.
    untruncated = replace(observations, lower=None, upper=None, censoring=None)
    magnitude = np.abs(log_likelihood(family, untruncated, program.values_at(points)[0])).sum(axis=-1)
    np.testing.assert_array_less(np.abs(values - expected), 1e-8 * np.abs(expected) + 1e-13 * magnitude)
    assert np.isfinite(gradients).all()
