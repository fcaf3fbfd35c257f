"""The oracles of the named structures, on small models and ragged data drawn at random."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brmspy as bp
from brmspy.model import build_model, specify, take_rows
from brmspy.pilot import make_plan
from brmspy.stan.fast import program_for
from tests.stan.test_exactness import assert_gradient_is_the_slope, density_error, misled
from tests.stan.test_integration import LEVELS, assert_density_is_the_integral

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

POPULATION = ["0", "1", "x", "0 + f", "x * f", "between + offset(x)"]
SLOPES = ["1", "1 + f", "1 + x", "0 + f", "0 + x", "1 + f + x", "1 + between"]
PRIORS = [
    [],
    [bp.set_prior("constant(0.7)", class_="sigma")],
    [bp.set_prior("constant(0.5)", class_="sd")],
    [bp.set_prior("uniform(0.2, 3)", class_="sd")],
]


def ragged_study(rng, levels):
    """Levels of one row to many, so that some cannot tell their slopes apart."""
    g = np.repeat(np.arange(levels), rng.choice([1, 2, 5, 12], levels))
    n = len(g)
    frame = pd.DataFrame({"g": g, "site": g % 2, "h": rng.permutation(n) % 3, "f": np.arange(n) % 2})
    x = rng.normal(size=n) if rng.uniform() < 0.5 else rng.permutation(n) % 3 / 2
    return frame.assign(
        x=x,
        between=rng.normal(size=levels)[g],
        w=rng.permutation(np.resize([0, 0.5, 1, 2], n)),
        y=np.exp((rng.normal(size=levels)[g] + x + rng.normal(size=n)) / 2),
    )


@st.composite
def models(draw, levels):
    groups = ["g", *draw(st.lists(st.sampled_from(["site", "h", "site:f"]), unique=True))]
    terms = [draw(st.sampled_from(POPULATION))]
    terms += [f"({draw(st.sampled_from(SLOPES))} {draw(st.sampled_from(['|', '||']))} {g})" for g in groups]
    formula = f"{draw(st.sampled_from(['y', 'y | weights(w)']))} ~ {' + '.join(terms)}"
    family, priors = draw(st.sampled_from(["gaussian", "lognormal"])), draw(st.sampled_from(PRIORS))
    frame = ragged_study(np.random.default_rng(draw(st.integers(0, 10**6))), levels)
    model = build_model(specify(formula, family, priors), frame)
    return take_rows(model, np.flatnonzero(frame.g != 1)) if draw(st.booleans()) else model


@settings(max_examples=8, derandomize=True, deadline=None)
@given(models(levels=7), st.booleans())
def test_density_and_gradient_are_the_models(model, is_misled):
    plan = make_plan(model)
    program = program_for(model, misled(plan, np.random.default_rng(2)) if is_misled else plan)
    assert abs(density_error(program, 0)) < 1e-4
    assert_gradient_is_the_slope(program)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(models(levels=LEVELS))
def test_integrated_density_is_the_sampled_ones_integral(model):
    assert_density_is_the_integral(model)
