"""For every part of the templates, CmdStan gives the density that is proved on the embedded engine."""

import numpy as np
import pytest

import brmspy as bp
from brmspy.backends import get_backend
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.probe import dimension
from tests.stan.structures import structure, study
from tests.stan.test_exactness import programs

pytestmark = pytest.mark.cmdstan
P = bp.set_prior


@pytest.fixture
def unoptimised(monkeypatch):
    """These programs are evaluated only thrice, and optimising them takes minutes."""
    monkeypatch.setenv("O", "0")


def assert_engines_agree(program):
    points = np.random.default_rng(0).normal(0, 0.6, (3, dimension(program)))
    embedded, cmdstan = (
        get_backend(name).evaluate(program.code, program.data, points) for name in ("embedded", "cmdstan")
    )
    assert np.isfinite(embedded).all()
    np.testing.assert_allclose(cmdstan, embedded, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize(
    "name", ["crossed and correlated", "uncorrelated", "partly correlated", "many levels", "nearly nested"]
)
def test_every_branch_of_the_two_block_program(name, balanced):
    for program in list(programs(name, balanced))[:2]:
        assert_engines_agree(program)


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
def test_all_the_optional_parts_at_once(parameterization, unoptimised):
    formula = bp.bf(
        'k ~ s(x, k=5) + mo(dose) + between + v + offset(w) + (1 + x |p| g) + (1 | gr(h, dist="student"))',
        family="poisson",
    ) + bp.bf('rating ~ f + (1 |p| g) + (0 + x | g) + (1 | gr(site, dist="lognormal"))', family="cumulative")
    formula += bp.bf("y ~ a * (dose / 3)^exp(b) + step(v - b)", "a ~ f", "b ~ 1", nl=True)
    priors = [
        P("normal(0, 1)", nlpar=["a", "b"], resp="y", ub=50),
        P("normal(0, 1)", class_="b", coef="v", resp="k", lb=0),
        P("constant(0.2)", class_="b", resp="rating"),
        P("log_uniform(-3, 1)", class_="sd", group="h", resp="k"),
    ]
    assert_engines_agree(translate(build_model(specify(formula, prior=priors), study()), parameterization))


def test_residual_correlations_with_inverse_wishart_priors(unoptimised):
    assert_engines_agree(translate(structure("inverse-Wishart")))
