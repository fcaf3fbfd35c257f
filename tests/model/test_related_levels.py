"""gr(cov=), gr(by=) and mm(), against SciPy and dense closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.criteria.row_integration import RowIntegrator
from brmspy.formula import parse_formula
from brmspy.model import build_model, linear_predictor, log_effect_density, relatedness, specify
from brmspy.pilot import make_plan
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.model.examples import random_draws
from tests.monte_carlo import assert_means, assert_near, assert_sds
from tests.stan.natural_density import effects_density
from tests.stan.test_exactness import density_error, misled

rng = np.random.default_rng(0)
LABELS = list("hgfedcba")
places = np.array([0, 1, 3, 4, 7, 9, 2, 2.5])
A = pd.DataFrame(2 * 0.8 ** np.abs(np.subtract.outer(places, places)), LABELS, LABELS)
DATA = pd.DataFrame(
    {"g": np.repeat(LABELS[:6], 3), "h": rng.choice(LABELS[1:7], 18), "site": np.arange(18) % 3}
)
DATA = DATA.assign(
    x=rng.normal(size=18), z=rng.normal(size=18), w=rng.uniform(size=18), y=rng.normal(size=18)
)
DATA = DATA.assign(count=rng.poisson(4, 18), arm=DATA["g"] < "f", other=DATA["h"] < "f")
DATA["copy"] = DATA["g"].map(dict(zip(LABELS, rng.permutation(8), strict=True)))
PHYLOGENY, MEMBERS = "(1 | gr(g, cov = A))", "(1 + mmc(x, z) | mm(g, h, weights = cbind(w, 1)))"


def model_of(formula, data=DATA, matrix=A, **options):
    return build_model(specify(formula, data2={"A": matrix}, **options), data)


@pytest.mark.parametrize(
    ("formula", "family", "first_row"),
    [
        (f"y ~ x + {PHYLOGENY} + (1 | g)", "gaussian", 1),
        ("y ~ x + (1 + x | gr(g, cov = A)) + (1 | site)", "gaussian", 0),
        (f"count ~ x + {PHYLOGENY} + (1 | copy)", "poisson", 0),
        (f"y ~ x + {MEMBERS} + (1 | site)", "gaussian", 0),
        ("count ~ x + (1 | mm(g, h, cov = A))", "poisson", 0),
        ("count ~ x + (1 | mm(g, h, by = cbind(arm, other), dist = 'student'))", "poisson", 0),
        ("y ~ x + (1 + x | gr(g, by = arm))", "gaussian", 0),
        (bp.bf("y ~ (1 |p| gr(g, cov = A))", "sigma ~ (1 |p| gr(g, cov = A))"), "gaussian", 0),
    ],
)
def test_both_programs_are_exact_under_a_wrong_pilot(formula, family, first_row):
    model = model_of(formula, DATA[first_row:], family=family)
    plan = make_plan(model)
    assert all(block.information.max() > 0.1 for block in plan.coordinates.blocks)
    programs = translate(model, "plain"), program_for(model, misled(plan, np.random.default_rng(1)))
    np.testing.assert_allclose([density_error(each, 0) for each in programs], 0, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "rows"),
    [
        (f"y | weights(w) ~ x + {PHYLOGENY}", slice(1, None)),
        (f"y ~ x + {PHYLOGENY}", slice(None, None, 3)),
        (f"y ~ x + {PHYLOGENY} + (1 | copy)", slice(None)),
    ],
)
def test_rotated_rows_have_the_density_of_the_datas(formula, rows):
    model = model_of(formula, DATA[rows])
    plan = make_plan(model)
    assert plan.normal.is_diagonal and plan.is_integrated
    sampled = program_for(model, misled(replace(plan, is_integrated=False), np.random.default_rng(1)))
    assert abs(density_error(sampled, 0)) < 1e-4


def test_related_effects_have_the_density_of_a_matrix_normal():
    model = model_of("y ~ (1 + x | gr(g, cov = A))")
    block, values = model.blocks[0], random_draws(model).blocks[0]
    assert log_effect_density(block, values)[0].sum() == pytest.approx(effects_density(block, values))


def test_members_add_up_by_their_weights():
    model = model_of(f"y ~ 0 + {MEMBERS}")
    draws, block = random_draws(model), model.blocks[0]
    effects = dict(zip(block.levels, draws.blocks[0].effects[0], strict=True))
    expected = [
        (r.w * effects[r.g] @ [1, r.x] + effects[r.h] @ [1, r.z]) / (1 + r.w) for r in DATA.itertuples()
    ]
    np.testing.assert_allclose(linear_predictor(model, draws, 0)[0], expected)
    assert (block.group, block.coefs) == ("mmgh", ("Intercept", "mmcxz"))


def indicators(column):
    return 1.0 * np.equal.outer(np.asarray(column, object), LABELS)


def design_of(term, frame):
    """Z, and the levels' covariance."""
    if "mm" in term:
        return (indicators(frame["g"]) + indicators(frame["h"])) / 2, A.to_numpy() if "A" in term else np.eye(
            8
        )
    return indicators(frame["g"]), A.to_numpy() + np.eye(8) * ("+" in term)


KNOWN = [
    bp.set_prior(text, class_=name) for name, text in [("sd", "constant(0.7)"), ("sigma", "constant(0.5)")]
]
KNOWN += [bp.set_prior("normal(0, 1)", class_="Intercept")]


@pytest.fixture(
    scope="module", params=[PHYLOGENY, f"{PHYLOGENY} + (1 | g)", "(1 | mm(g, h))", "(1 | mm(g, h, cov = A))"]
)
def known(request):
    """A fit whose variances are known, and the prior covariance of the means of any rows."""

    def covariance(first, second):
        (left, levels), (right, _) = design_of(request.param, first), design_of(request.param, second)
        return 1 + 0.7**2 * left @ levels @ right.T

    return bp.brm(f"y ~ {request.param}", DATA, prior=KNOWN, data2={"A": A}, seed=1), covariance


def log_density(covariance, rows):
    return stats.multivariate_normal(cov=covariance(rows, rows) + 0.25 * np.eye(len(rows))).logpdf(rows["y"])


def test_new_levels_are_predicted_jointly_from_their_relatives(known):
    fit, covariance = known
    new = pd.DataFrame({"g": ["a", "b", "h"], "h": ["a", "h", "a"]})
    gain = covariance(new, DATA) @ np.linalg.inv(covariance(DATA, DATA) + 0.25 * np.eye(18))
    contrasts = np.vstack([np.eye(3), [1, -1, 0]])
    spread = contrasts @ (covariance(new, new) - gain @ covariance(DATA, new)) @ contrasts.T
    found = fit.posterior_epred(new, allow_new_levels=True, seed=1) @ contrasts.T
    assert_means(found, contrasts @ gain @ DATA["y"])
    assert_sds(found, np.sqrt(spread.diagonal()))


def test_leaving_out_rows_and_levels_equals_the_closed_form(known):
    fit, covariance = known
    whole, integrate = log_density(covariance, DATA), RowIntegrator(fit.posterior, None)
    for row in (0, 10):
        found = integrate(row)
        assert_near(found.elpd, whole - log_density(covariance, DATA.drop(row)), found.variance**0.5, 1e-3)
    by_level = fit.loo(group="g")
    exact = [whole - log_density(covariance, DATA[DATA["g"] != level]) for level in by_level.pointwise.index]
    assert_near(by_level.pointwise, exact, by_level.pointwise_mcse, slack=0.05)


def test_folds_that_hold_out_whole_levels_equal_the_closed_form(known):
    fit, covariance = known
    folds = DATA["g"].isin(["h", "e"]).to_numpy()
    found = fit.kfold(folds=folds * 1, seed=1)
    kept = [DATA[folds != fold] for fold in folds]
    exact = [
        log_density(covariance, pd.concat([rows, DATA[row : row + 1]])) - log_density(covariance, rows)
        for row, rows in enumerate(kept)
    ]
    assert_near(found.pointwise, exact, found.pointwise_mcse, slack=0.01)


def test_the_marginal_likelihood_is_the_closed_form(known):
    fit, covariance = known
    found = bp.bridge_sampler(fit, seed=1)
    assert_near(found.logml, log_density(covariance, DATA), found.error, slack=1e-3)


def test_a_level_keeps_its_effect_and_a_new_one_has_its_stratums_sd():
    frame = DATA.assign(y=np.where(DATA["arm"], 0, DATA["g"].map({"f": -9, "g": 0, "h": 9})) + DATA["y"])
    fit = bp.brm("y ~ 0 + (1 | gr(g, by = arm))", frame, seed=1)
    draws, new = fit.as_draws_df(), pd.DataFrame({"g": ["h", "h", "new", "other"], "arm": [False, True] * 2})
    found = fit.posterior_epred(new, allow_new_levels=True, seed=1)
    np.testing.assert_allclose(found[:, :2], draws[["r_g[h,Intercept]"] * 2])
    assert_sds(
        found[:, 2:] / draws[["sd_g__Intercept:armFALSE", "sd_g__Intercept:armTRUE"]].to_numpy(), [1, 1]
    )
    borrowed = fit.posterior_epred(new, allow_new_levels=True, sample_new_levels="uncertainty", seed=1)
    assert (
        (draws[[f"r_g[{level},Intercept]" for level in "cde"]].to_numpy() == borrowed[:, 3:])
        .any(axis=1)
        .all()
    )


def test_twin_terms_have_their_own_names_and_can_be_chosen_apart():
    fit = bp.brm(f"y ~ 0 + {PHYLOGENY} + (1 | g)", DATA, data2={"A": A}, seed=1)
    for term, name in (PHYLOGENY, "r_g_A[h,Intercept]"), ("(1 | g)", "r_g[h,Intercept]"):
        np.testing.assert_allclose(fit.posterior_epred(re_formula=f"~ {term}")[:, 0], fit.as_draws_df()[name])


@pytest.mark.parametrize(
    "term",
    [
        PHYLOGENY,
        MEMBERS,
        "(x || gr(g, by = f))",
        '(1 |p| mm(a, b, scale = FALSE, by = cbind(f, k), dist = "student"))',
    ],
)
def test_a_term_is_written_as_it_is_read(term):
    assert [*map(str, parse_formula(f"y ~ {term}").groups)] == [term]


@pytest.mark.parametrize(
    ("term", "matrix", "message"),
    [
        (PHYLOGENY, A.drop(index=["h", "c"], columns=["h", "c"]), "no row for these levels of g: 'c'.*'h'"),
        (PHYLOGENY, 2 - A, "not positive definite"),
        (PHYLOGENY, A * 0 + 1, "not positive definite"),
        (PHYLOGENY, A * np.tri(8), "not symmetric"),
        ("(1 | gr(g, cov = B))", A, "needs the matrix B"),
        ("(1 | gr(g, cov = A, by = arm))", A, "cov cannot go with by"),
        ("(1 | gr(g, by = site))", A, "each level must have one value of by"),
        ("(1 | mm(g))", A, "two or more columns"),
        ("(1 | mm(g, h, weights = w))", A, r"weights = cbind\(w1, w2\)"),
        ("(1 | mm(g, h, weights = cbind(w, x)))", A, "negative weight"),
        ("(mmc(x, z) | g)", A, "one column for each member"),
    ],
)
def test_bad_input_names_its_cause(term, matrix, message):
    with pytest.raises(bp.BrmspyError, match=message):
        model_of(f"y ~ {term}", matrix=matrix)


def test_too_many_related_levels_are_refused(monkeypatch):
    monkeypatch.setattr(relatedness, "MOST_LEVELS", 5)
    with pytest.raises(bp.BrmspyError, match="at most 5. Approximate it"):
        model_of(f"y ~ {PHYLOGENY}")


def test_labels_without_rows_change_no_share_or_average():
    larger = A.copy()
    larger.loc["a", "a"] = larger.loc["b", "b"] = 50.0
    fit = bp.brm(f"y ~ {PHYLOGENY}", DATA, data2={"A": larger}, chains=1, seed=1)
    variance, sigma = 2 * fit.as_draws_df()["sd_g__Intercept"] ** 2, fit.as_draws_df()["sigma"]
    np.testing.assert_allclose(np.ravel(fit.icc(summary=False)), variance / (variance + sigma**2))


def test_population_averages_weigh_the_members():
    prior = bp.set_prior("normal(0, 0.5)", class_="sd")
    fit = bp.brm("count ~ x + (1 | mm(g, h))", DATA, "poisson", prior, chains=1, seed=1)
    draws = fit.as_draws_df()
    centre, variance = (draws[[name]].to_numpy() for name in ("b_Intercept", "sd_mmgh__Intercept"))
    variance, squares = variance**2, np.where(DATA["g"] == DATA["h"], 1, 0.5)
    assert np.ptp(squares)
    rows = fit.avg_predictions(variables={"x": [0]}, average="population")
    np.testing.assert_allclose(np.ravel(rows.draws), np.exp(centre + variance * squares / 2).mean(1), 1e-4)
    grid = fit.emmeans(at={"x": 0}, scale="response", average="population")
    np.testing.assert_allclose(np.ravel(grid.draws), np.exp(centre + variance / 4).ravel(), 1e-4)


def test_a_smooth_by_level_has_its_share_of_the_variance():
    fit = bp.brm('y ~ s(g, bs = "re") + (1 | site)', DATA, chains=1, seed=1)
    parts = fit.as_draws_df()[["sd_site__Intercept", "sds_sg_1", "sigma"]].to_numpy() ** 2
    found = fit.icc(summary=False)
    np.testing.assert_allclose(np.asarray(found)[:, :2], parts[:, :2] / parts.sum(axis=1, keepdims=True))
