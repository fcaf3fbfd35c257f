"""Smooths by level in the fast program, `knots=` through a fit's life, and faulty calls."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.criteria.groupings import grouping_of
from brmspy.criteria.integration import group_integrator
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.test_exactness import density_error

pytestmark = [pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")]
SHORT = {"chains": 1, "iter": 60, "seed": 1}


def curves(levels=3, rows=20, times=None):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(levels), rows)
    t = rng.uniform(size=len(g)) if times is None else rng.integers(times, size=len(g)) / times
    eta = np.sin(6 * t) + sum(rng.normal(0, 0.4, levels)[g] * np.cos(np.pi * k * t) for k in range(4))
    frame = pd.DataFrame({"t": t, "g": g.astype(str), "id": g, "f": np.tile(["a", "b"], len(g) // 2)})
    return frame.assign(y=rng.normal(eta, 0.3), w=rng.normal(size=len(g)), k=rng.integers(1, 4, len(g)))


FS = 's(t, g, bs = "fs", k = 4, m = 1)'
MODELS = {
    "beside other terms": {"formula": f'y ~ {FS} + s(w, k = 4) + mo(k) + s(g, f, bs = "re") + (1 + w | g)'},
    "by a factor": {"formula": 'y ~ f + s(t, g, bs = "fs", k = 3, by = f)'},
    "in two predictors": {"formula": bp.bf(f"y ~ {FS}", f"sigma ~ {FS}")},
    "in a non-linear formula": {
        "formula": bp.bf("y ~ a * exp(b * w)", f"a ~ {FS}", "b ~ 1", nl=True),
        "prior": [bp.prior("normal(0, 1)", nlpar="a"), bp.prior("normal(0, 0.3)", nlpar="b")],
    },
    "for each category": {"formula": f"k ~ {FS}", "family": "categorical"},
    "with a constant SD": {"formula": f"y ~ {FS}", "prior": bp.prior("constant(2)", class_="sds")},
    "with a bounded SD": {"formula": f"y ~ {FS}", "prior": bp.prior("normal(0, 3)", class_="sds", lb=1)},
    "of the prior": {"formula": f"y ~ {FS}", "sample_prior": "only"},
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_smooths_by_level_keep_their_density_as_blocks(name):
    program = translate(build_model(specify(**MODELS[name]), curves()))
    assert "level_s" not in program.code
    assert abs(density_error(program, 0)) < 1e-4


def test_so_they_do_on_many_repeated_rows():
    model = build_model(specify(f"k ~ {FS}", "poisson"), curves(3, 2000, times=6))
    assert abs(density_error(translate(model), 0)) < 1e-4


def test_the_program_grows_in_proportion_to_the_levels():
    formula = specify('y ~ s(t) + s(t, g, bs = "fs", m = 1)')
    small, large = (translate(build_model(formula, curves(levels))) for levels in (30, 300))
    assert sum(map(np.size, large.data.values())) < 12 * sum(map(np.size, small.data.values()))


def test_curves_that_are_integrated_out_have_their_exact_posterior():
    data, sd, sigma = curves(40, 8, times=8), 2.0, 0.3
    priors = [bp.prior(f"constant({sd})", class_="sds"), bp.prior("lognormal(-1.204, 0.001)", class_="sigma")]
    fit = bp.brm(f"y ~ 0 + {FS}", data, prior=priors, chains=2, seed=1)
    columns = np.hstack([term.columns({}) for term in fit.posterior.model.predictors[0].design.terms])
    covariance = np.linalg.inv(columns.T @ columns / sigma**2 + np.eye(columns.shape[1]) / sd**2)
    draws = fit.as_draws_df().filter(regex="^s_").to_numpy()
    scores = (draws - covariance @ columns.T @ data.y / sigma**2) / np.sqrt(covariance.diagonal())
    error = (len(draws) / 4) ** -0.5
    assert np.abs(scores.mean(axis=0)).max() < 5 * error and np.abs(scores.std(axis=0) - 1).max() < 5 * error


def prior_covariances(fit, rows):
    """Draws x rows x rows, of one level's curve."""
    draws, terms = fit.as_draws_df(), fit.posterior.model.predictors[0].design.terms
    parts = [(draws[f"sds_stg_{term.penalty}"], term.matrix[rows]) for term in terms if term.levels]
    return sum(np.multiply.outer(sd.to_numpy() ** 2, columns @ columns.T) for sd, columns in parts)


def test_a_new_level_gets_one_curve_from_the_prior_or_from_a_known_level():
    fit, rows = bp.brm(f"y ~ 0 + {FS}", curves(), chains=2, seed=1), [0, 1, 2, 0]
    new = curves().iloc[rows].assign(g=["new", "new", "new", "other"])
    with pytest.raises(bp.BrmspyError, match="allow_new_levels"):
        fit.posterior_epred(new)
    drawn, covariances = fit.posterior_epred(new, allow_new_levels=True, seed=1), prior_covariances(fit, rows)
    covariances[:, 3, :3] = covariances[:, :3, 3] = 0
    standard = np.linalg.solve(np.linalg.cholesky(covariances), drawn[:, :, None])[:, :, 0]
    np.testing.assert_allclose(standard.T @ standard / len(drawn), np.eye(4), atol=7 / len(drawn) ** 0.5)
    borrowed = fit.posterior_epred(new[:3], allow_new_levels=True, sample_new_levels="uncertainty", seed=1)
    known = np.array([fit.posterior_epred(new[:3].assign(g=level)) for level in "012"])
    assert np.isclose(known, borrowed).all(axis=2).any(axis=0).all()


def test_a_held_out_levels_curve_is_integrated_out():
    data, rows = curves().sort_values(["g", "t"], ignore_index=True), np.arange(20)
    fit = bp.brm(f"y ~ {FS} + s(w, k = 3)", data, **SHORT)
    found = group_integrator(fit.posterior, grouping_of(fit.posterior.model, "g"))(rows, None).estimate
    own = fit.conditional_smooths(FS, {"t": data.t[rows], "g": ["0"]}).draws
    noise = np.multiply.outer(fit.as_draws_df()["sigma"].to_numpy() ** 2, np.eye(20))
    laws = map(
        stats.multivariate_normal, fit.posterior_epred()[:, rows] - own, prior_covariances(fit, rows) + noise
    )
    np.testing.assert_allclose(found, [law.logpdf(data.y[rows]) for law in laws], atol=1e-6)
    assert "integrated out" in str(fit.kfold(folds="grouped", group="g", K=3, joint="group"))


def test_overlapping_penalties_are_whitened_together():
    data = curves(4, 60)
    fit = bp.brm("y ~ t2(t, w) + s(t, by = f, m = 1)", data, chains=2, seed=1)
    assert fit.summary().splines["Bulk_ESS"].min() > 0.2 * fit.ndraws


def test_knots_set_the_cycle_and_stay_with_the_fit(tmp_path):
    call = {"formula": 'y ~ s(t, bs = "cc", k = 5)', "data": curves(), "file": tmp_path / "fit", **SHORT}
    fit, new = bp.brm(**call, knots={"t": np.array([0, 2])}), pd.DataFrame({"t": [0.3, 2.3, -1.7]})
    for each in (fit, fit.update(". ~ . + 0"), bp.load(tmp_path / "fit")):
        assert np.ptp(each.posterior_epred(new), axis=1).max() < 1e-9
    assert fit.update("y ~ s(w, k = 4)").nobs == fit.nobs
    with pytest.warns(bp.BrmspyWarning, match="the knots of 't'"):
        bp.brm(**call, knots={"t": [0, 3]})


@pytest.mark.parametrize("basis", ["tp", "cr", "cc", "ps"])
@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 1e5), (0, 1e-9), (-3e30, 1e30)])
def test_the_prior_does_not_depend_on_units_or_the_order_of_rows(basis, shift, unit):
    def prior_covariance(data):
        design = build_model(specify(f'y ~ s(t, bs = "{basis}")'), data).predictors[0].design
        columns = np.hstack([design.matrix[:, 1:], design.terms[0].matrix])[np.argsort(data.index)]
        return columns @ columns.T

    data = curves()
    expected = prior_covariance(data)
    found = prior_covariance(data.assign(t=shift + unit * data.t).sample(frac=1, random_state=0))
    np.testing.assert_allclose(found, expected, atol=1e-6 * expected.max())


@pytest.mark.parametrize(
    ("term", "knots", "words"),
    [
        ("s()", None, "needs its variables"),
        ("s(t, t)", None, "once each"),
        ("s(t, g)", None, "by = g"),
        ('s(t, id, bs = "fs")', None, r"factor\(id\)"),
        ('s(id, bs = "re")', None, r"factor\(id\)"),
        ('s(t, g, f, bs = "fs")', None, "one factor"),
        ('s(t, bs = "ad")', None, "basis must be"),
        ('s(t, w, bs = "cr")', None, r"t2\(\)"),
        ("s(t, w, m = 1)", None, "m must be 2"),
        ("s(t, k = 2)", None, "3 or more"),
        ("s(t, k = 2.5)", None, "whole number"),
        ("s(t, k = c(4, 5))", None, "one value"),
        ("s(t, fx = TRUE)", None, "not supported"),
        ("s(t, I(0 * w))", None, "never varies"),
        ("s(t, I(2 * t))", None, "follows from"),
        ("s(t, by = I(0 * w))", None, "zero in every row"),
        ("t2(t, k)", None, "k = 3 or less"),
        ("t2(t, w, d = 3)", None, "each margin"),
        ("t2(t, w, k = 50)", None, "limit"),
        ("(s(t) | g)", None, '"fs"'),
        ("te(t, w)", None, r"t2\(x, z\)"),
        ("s(t)", {"time": [0, 1]}, "no variable of a smooth"),
        ("s(t)", {"t": [0, np.nan]}, "two or more numbers"),
        ("s(t)", [0, 1], "two or more numbers"),
        ('s(t, bs = "cr")', {"t": [0, 0.5, 1]}, "agree"),
        ('s(t, bs = "cc")', {"t": [0, 0.5]}, "enclose"),
        ('s(t, bs = "ps")', {"t": [0, 0.5]}, "enclose"),
        ("bs(t, df = 2)", None, "from 3"),
        ("ns(t, knots = c(0.5, 7))", None, "lie between"),
        ("ns(t, knots = w)", None, "list numbers"),
    ],
)
def test_a_faulty_smooth_is_named(term, knots, words):
    with pytest.raises(bp.BrmspyError, match=words):
        bp.stancode(f"y ~ {term}", curves(), knots=knots)
