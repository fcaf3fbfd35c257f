"""The pilot's coordinates make the posterior nearly standard normal, and no data can break it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import brmspy as bp
from brmspy.backends import FitSettings, get_backend
from brmspy.fitting import sample_model
from brmspy.model import build_model, specify
from brmspy.pilot import plan
from brmspy.stan import translate
from tests.monte_carlo import assert_mixes, assert_same_posterior
from tests.stan.probe import dimension
from tests.stan.structures import structure, study
from tests.stan.test_exactness import density_error


@pytest.mark.parametrize(
    "name",
    [
        "crossed and correlated",
        "nested with slopes",
        "nearly nested",
        "many levels",
        "binary",
        "ordinal",
        "smooth alone",
    ],
)
def test_the_samplers_coordinates_are_nearly_standard_normal(name):
    (sample,) = sample_model(structure(name, balanced=False), FitSettings(seed=1)).runs
    variables = [sample.draws.variables.get(name) for name in sample.program.parameters]
    z = np.column_stack([values.reshape(4000, -1) for values in variables if values is not None])
    assert np.abs(z.mean(axis=0)).max() < 1.5
    assert z.std(axis=0).min() > 0.5 and z.std(axis=0).max() < 2
    assert np.linalg.eigvalsh(np.corrcoef(z.T)).max() < 3


def unequal_noise(seed):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(12), 8)
    frame = pd.DataFrame({"g": g, "y": rng.normal(rng.normal(0, 0.15, 12)[g], np.geomspace(0.1, 10, 12)[g])})
    return bp.bf("y ~ 1 + (1 |p| g)", "sigma ~ 1 + (1 |p| g)"), frame


@pytest.mark.parametrize("seed", range(4))
def test_groups_of_very_unequal_noise_sample_cleanly(seed):
    # Of 4,000 draws, up to two usually diverge, and the ESS is 900 or more.
    assert_mixes(bp.brm(*unequal_noise(seed), seed=1))


def test_a_block_with_a_dominant_level_is_left_unswept_and_exact():
    formula, frame = unequal_noise(0)
    program = translate(build_model(specify(formula), frame))
    assert program.data["directions_1"] == 0
    assert abs(density_error(program, 0)) < 1e-4
    even = frame.assign(y=np.random.default_rng(0).normal(size=len(frame)))
    assert bp.standata(formula, even)["directions_1"] == 1


@pytest.mark.parametrize(
    "family, totals, directions",
    [
        ("bernoulli", [0, 6, 2, 3, 3, 4, 1, 3], 1),
        ("poisson", [0, 1, 1, 2, 3, 4, 4, 5], 1),
        ("poisson", [0, 0, 0, 2, 3, 4, 60, 3000], 0),
        ("poisson", [1, 2, 300, 400], 0),
    ],
)
def test_only_evenly_measured_levels_are_swept_whether_or_not_they_have_a_peak(family, totals, directions):
    frame = pd.DataFrame([(g, (total + i) // 6) for g, total in enumerate(totals) for i in range(6)])
    data = bp.standata("y ~ 1 + (1 | g)", frame.set_axis(["g", "y"], axis=1), family=family)
    assert data["directions_1"] == directions


def test_the_intercepts_scale_follows_the_sd_of_few_unbalanced_groups():
    g = np.repeat(np.arange(6), [1, 2, 3, 5, 60, 90])
    frame = pd.DataFrame({"g": g, "y": np.random.default_rng(0).normal(size=len(g))})
    variables = (
        sample_model(build_model(specify("y ~ 1 + (1 | g)"), frame), FitSettings(seed=1))
        .runs[0]
        .draws.variables
    )
    order = np.argsort(variables["sd_1"], axis=None)

    def growth(name):
        values = variables[name][..., 0].ravel()[order]
        return values[-400:].std() / values[:400].std()

    assert growth("b_mu") > 3
    assert 1 / 1.5 < growth("z_population") < 1.5


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize(
    "formula, family", [("y ~ x + (1 | g)", "gaussian"), ("hit ~ x + (1 | g)", "bernoulli")]
)
def test_a_predictors_units_change_only_its_coefficient(formula, family, unit):
    frame = study()
    usual, scaled = (bp.brm(formula, frame.assign(x=frame.x * k), family=family, seed=1) for k in (1, unit))
    assert_mixes(scaled)
    assert_same_posterior(scaled.as_draws_df()["b_x"] * unit, usual.as_draws_df()["b_x"])


def test_a_failed_pilot_leaves_an_exact_program(monkeypatch):
    def fail(self):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(plan.NormalEstimator, "run", fail)
    program = translate(structure("crossed and correlated"))
    assert not program.data["information_1"].any()
    assert abs(density_error(program, 0)) < 1e-4


def test_repeated_rows_cost_a_gradient_nothing():
    frame = study()
    programs = [
        translate(build_model(specify(formula, family), pd.concat([frame] * copies)))
        for formula, family in [("y ~ x + (1 + x | g)", "gaussian"), ("hit ~ f + (1 + f | g)", "bernoulli")]
        for copies in (1, 100)
    ]
    assert [program.data["N"] for program in programs] == [15, 15, 12, 12]


FORMULAS = [
    "{} ~ 1",
    "{} ~ x + (1 | g)",
    "{} ~ 0 + f + (0 + f | g)",
    "{} ~ f * x + (1 + x || g) + (1 + f | h)",
    "{} ~ x + (1 | g/h)",
]
RESPONSES = [
    ("y", "gaussian"),
    ("y", "student"),
    ("hit", "bernoulli"),
    ("k", "zero_inflated_negbinomial"),
    ("rt", "shifted_lognormal"),
    ("rt", "weibull"),
    ("rating", "cumulative"),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(FORMULAS),
    st.sampled_from(RESPONSES),
    st.integers(25, 144),
    st.integers(-6, 6),
    st.integers(0, 1000),
)
def test_every_start_has_a_finite_density(formula, response, n_rows, power, seed):
    assume(response[1] != "cumulative" or "~ 0 +" not in formula)  # Thresholds stand in for an intercept.
    frame = study(seed).sample(n_rows, random_state=seed)
    frame = frame.assign(
        y=frame.y * 10.0**power, rt=frame.rt * 10.0**power, x=frame.x * 10.0 ** (seed % 7 - 3)
    )
    program = translate(build_model(specify(formula.format(response[0]), response[1]), frame))
    points = np.random.default_rng(seed).uniform(-1.5, 1.5, (4, dimension(program)))
    assert np.isfinite(get_backend("embedded").evaluate(program.code, program.data, points)).all()
