"""Each family's Stan statements, on the embedded engine, against SciPy and against the NumPy density."""

from dataclasses import replace

import numpy as np
import pytest

from brmspy.families import DISTRIBUTIONS, brmsfamily, log_likelihood
from brmspy.stan.likelihood import can_merge_rows
from tests.families.cases import CELLS, observe, true_log_likelihood, typical_values
from tests.families.programs import wrap


@pytest.fixture(autouse=True)
def no_slow_path(monkeypatch):
    monkeypatch.setenv("STANLI_NO_INTERPRETER", "1")


def assert_agrees(family, observations, values, expected=None, cells=CELLS, tolerance=1e-9):
    """In value and gradient, with rows merged and not."""
    if expected is None:
        expected = true_log_likelihood(family, observations, values)
    assert np.isfinite(expected).all()
    programs = [wrap(family, observations, values)]
    if can_merge_rows(programs[0].model):
        programs.append(wrap(family, observations, values, cells))
    for program in programs:
        value, gradient = program.engine().log_prob_grad(program.point)
        assert value == pytest.approx(expected.sum(), rel=tolerance)
        slopes = program.numerical_gradient(lambda at: log_likelihood(family, observations, at[0]))
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6 + 1e-10 * abs(value))


def all_dpars(name):
    return [dpar.name for dpar in DISTRIBUTIONS[name].dpars]


def term_sets(name):
    allowed = [term for term in DISTRIBUTIONS[name].terms if term != "trials"]
    return dict.fromkeys([(), *((term,) for term in allowed), tuple(allowed)])


@pytest.mark.parametrize(
    ("name", "terms"), [(name, terms) for name in DISTRIBUTIONS for terms in term_sets(name)], ids=str
)
def test_response_terms(name, terms):
    family = brmsfamily(name)
    for predicted in {("mu",), tuple(all_dpars(name))}:
        assert_agrees(family, observe(family, terms), typical_values(family, predicted))


@pytest.mark.parametrize(
    ("name", "dpar", "link"),
    [
        (name, dpar.name, link)
        for name, each in DISTRIBUTIONS.items()
        for dpar in each.dpars
        for link in dpar.links[1:]
    ],
)
def test_links(name, dpar, link):
    family = brmsfamily(name, **{"link" if dpar == "mu" else f"link_{dpar}": link})
    values = typical_values(family, [dpar])
    assert_agrees(family, observe(family), values)
    if dpar == "mu":
        assert_agrees(family, observe(family, list(term_sets(name))[-1]), values)


@pytest.mark.parametrize("name", ["gaussian", "student", "skew_normal"])
def test_known_errors_without_sigma(name):
    family = brmsfamily(name)
    values = typical_values(family)
    values = replace(values, scalars={dpar: x for dpar, x in values.scalars.items() if dpar != "sigma"})
    assert_agrees(family, observe(family, ["se"]), values)
