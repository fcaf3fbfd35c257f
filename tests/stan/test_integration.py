"""A normal model's largest block, integrated out and drawn afterwards, against dense normal algebra."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.backends import get_backend
from brmspy.model import build_model, specify, take_rows
from brmspy.pilot import make_plan
from brmspy.stan.fast import program_for
from tests.monte_carlo import CHANCE, assert_near
from tests.stan.probe import bound, dimension

LEVELS = 30
FORMULAS = {
    "intercepts": "y ~ x + (1 | g)",
    "correlated slopes": "y ~ x + f + (1 + f + x | g)",
    "no coefficients": "y ~ 0 + (1 + f || g)",
    "nested": "y ~ f + (1 + f | site) + (1 + f | g)",
    "crossed": "y ~ x + (1 | item) + (1 + x | g)",
    "weights, offset and smooth": "y | weights(w) ~ s(x, k=4) + offset(w) + (1 | g)",
}


def study(balanced, levels=LEVELS, spread=1.0):
    rng = np.random.default_rng(0)
    g, item = np.divmod(np.arange(6 * levels), 6)
    frame = pd.DataFrame({"g": g, "item": item, "site": g // 6, "f": item % 2, "x": item**2 / 10})
    effects = spread * rng.normal(size=(2, levels))
    frame["y"] = effects[0, g] + (0.5 + effects[1, g] / 2) * frame.f + rng.normal(size=len(g))
    if balanced:
        return frame.assign(w=2.0)
    frame = frame.assign(x=rng.normal(size=len(g)), w=rng.uniform(0.5, 2, len(g)))
    return frame[(item == 0) | (rng.uniform(size=len(g)) < 0.6)].sample(frac=1, random_state=1)


def both_programs(model):
    plan = replace(make_plan(model), is_integrated=False)
    return program_for(model, plan), program_for(model, plan.integrated())


def integral_over_last_effects(program, others):
    """The sampled program's density is exactly quadratic in them, so Laplace's formula is exact."""
    model, size = bound(program), dimension(program) - len(others)
    at_zero, slope = model.log_prob_grad(np.r_[others, np.zeros(size)])
    slopes = np.array([model.log_prob_grad(np.r_[others, step])[1][-size:] for step in np.eye(size)])
    precision, slope = slope[-size:] - slopes, slope[-size:]
    peak = at_zero + slope @ np.linalg.solve(precision, slope) / 2
    return peak - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


def assert_density_is_the_integral(model):
    sampled, integrated = both_programs(model)
    assert sampled.code == integrated.code
    points = np.random.default_rng(1).normal(size=(2, dimension(integrated)))
    found = get_backend("embedded").evaluate(integrated.code, integrated.data, points)
    np.testing.assert_allclose(found, [integral_over_last_effects(sampled, at) for at in points], atol=1e-7)


@pytest.mark.parametrize("balanced", [True, False], ids=["balanced", "unbalanced"])
@pytest.mark.parametrize("name", FORMULAS)
def test_density_is_the_sampled_ones_integral(name, balanced):
    assert_density_is_the_integral(build_model(specify(FORMULAS[name]), study(balanced)))


def test_levels_with_no_rows_integrate_to_one():
    frame = study(balanced=False)
    model = build_model(specify(FORMULAS["nested"]), frame)
    assert_density_is_the_integral(take_rows(model, np.flatnonzero(~frame.g.isin([0, 7, LEVELS - 1]))))


@pytest.mark.parametrize("balanced", [True, False], ids=["balanced", "unbalanced"])
@pytest.mark.parametrize("name", ["correlated slopes", "crossed"])
def test_gradient_is_the_densitys_slope(name, balanced):
    program = both_programs(build_model(specify(FORMULAS[name]), study(balanced)))[1]
    point, steps = np.random.default_rng(2).normal(size=dimension(program)), 1e-5 * np.eye(dimension(program))
    up, down = (
        get_backend("embedded").evaluate(program.code, program.data, point + s) for s in (steps, -steps)
    )
    np.testing.assert_allclose(bound(program).log_prob_grad(point)[1], (up - down) / 2e-5, atol=1e-5)


def standardised_effects(fit, frame):
    """Each draw of each level's two effects, less its conditional mean and over its conditional SD."""
    draws = fit.as_draws_df()
    sds = draws[["sd_g__Intercept", "sd_g__f"]].to_numpy()
    covariance = sds[:, :, None] * sds[:, None, :]
    covariance[:, [0, 1], [1, 0]] *= draws["cor_g__Intercept__f"].to_numpy()[:, None]
    variance, coefficients = draws["sigma"].to_numpy()[:, None] ** 2, draws[["b_Intercept", "b_f"]].to_numpy()
    for level, rows in frame.groupby("g"):
        columns = np.column_stack([np.ones(len(rows)), rows.f])
        precision = np.linalg.inv(covariance) + columns.T @ columns / variance[:, None]
        score = (rows.y.to_numpy() - coefficients @ columns.T) @ columns / variance
        effects = draws[[f"r_g[{level},Intercept]", f"r_g[{level},f]"]].to_numpy()[:, :, None]
        distance = effects - np.linalg.solve(precision, score[:, :, None])
        yield (np.linalg.cholesky(precision).mT @ distance)[:, :, 0]


@pytest.mark.parametrize("backend", ["embedded", pytest.param("cmdstan", marks=pytest.mark.cmdstan)])
@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_drawn_effects_follow_their_conditional_posterior_independently(backend):
    frame = study(balanced=False, levels=300)
    fit = bp.brm("y ~ f + (1 + f | g)", frame, iter=200, seed=1, backend=backend)
    assert bp.standata(fit)["J_integrated"] == 300
    z = np.hstack(list(standardised_effects(fit, frame)))
    assert stats.kstest(z.ravel(), "norm").pvalue > CHANCE
    # No two draws share their noise, whether in one chain or in two.
    correlations = np.corrcoef(z)[np.triu_indices(len(z), 1)]
    assert_near(np.arctanh(correlations), 0, 1 / np.sqrt(z.shape[1] - 3), ess=np.inf)


@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_drawn_effects_follow_the_seed_and_not_the_cores():
    frame = study(balanced=True, levels=300)

    def effects(**settings):
        fit = bp.brm("y ~ f + (1 + f | g)", frame, iter=20, backend="embedded", **settings)
        return fit.posterior.draws.blocks[0].effects

    np.testing.assert_array_equal(effects(seed=1, cores=1), effects(seed=1, cores=2))
    assert (effects(seed=1) != effects(seed=2)).all()


@pytest.mark.parametrize(
    ("formula", "levels", "spread", "expected"),
    [
        ("y ~ f + (1 + f | g)", 300, 1, 300),
        ("y ~ f + (1 + f | g)", 20, 1, 0),
        ("y ~ f + (1 + f | g)", 300, 1e6, 0),
    ],
    ids=["many levels", "few levels", "noise lost in rounding"],
)
def test_only_many_levels_are_integrated_and_only_where_rounding_allows(formula, levels, spread, expected):
    assert bp.standata(formula, study(True, levels, spread))["J_integrated"] == expected


@pytest.mark.parametrize(
    ("formula", "rows", "noise"),
    [
        ("y ~ f + (1 + f | g)", "item < 2", 1),
        ("y ~ x + (1 | g)", "item == g % 6", 1),
        ("y ~ 1 + (1 | g) + (1 | item)", "item == g % 6 or (item == 0 and g < 6)", 1),
        ("y ~ f + (1 + f | g)", "item < 2 or g < 3", 1e-9),
    ],
    ids=["a row for each effect", "a row for each level", "both blocks together", "a few exact repeats"],
)
@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_effects_that_can_fit_every_row_are_sampled(formula, rows, noise):
    """Sigma may then near zero, where the integral would be rounding error of any size."""
    whole = study(True, 600)
    cell_means = whole.groupby(["g", "f"]).y.transform("mean")
    frame = whole.assign(y=cell_means + noise * (whole.y - cell_means)).query(rows)
    assert bp.standata(formula, frame)["J_integrated"] == 0
