"""car() against dense algebra, on maps with separate regions, islands and areas without rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import brmspy as bp
from brmspy.model import build_model, specify
from brmspy.parameters.neighbours import MarkovField, Neighbours
from brmspy.pilot import fields, make_plan
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.model.examples import random_draws
from tests.monte_carlo import assert_means, assert_near, assert_sds
from tests.stan.natural_density import field_law, of_terms
from tests.stan.test_exactness import density_error, misled


def lattice(rows, columns):
    def chain(size):
        return sparse.eye_array(size, k=1) + sparse.eye_array(size, k=-1)

    return sparse.csr_array(sparse.kronsum(chain(rows), chain(columns)))


WHOLE = lattice(3, 4)
BROKEN = sparse.block_diag([lattice(2, 4), np.zeros((1, 1)), lattice(1, 3)], format="csr")
LABELS = list("lkjihgfedcba")
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"area": np.repeat(LABELS[1:], 2), "g": np.arange(22) % 3, "x": rng.normal(size=22)})
DATA = DATA.assign(y=rng.normal(DATA.index / 8), count=rng.poisson(3 + DATA.index))


def model_of(formula, adjacency=WHOLE, data=DATA, **options):
    return build_model(specify(formula, data2={"W": (adjacency, LABELS)}, **options), data)


@pytest.mark.parametrize("kind", ["escar", "icar", "bym2"])
@pytest.mark.parametrize(
    ("formula", "family", "adjacency"),
    [("y ~ x", "gaussian", WHOLE), ("count ~ x + (1 | g)", "poisson", BROKEN)],
    ids=["whole", "broken"],
)
def test_both_programs_are_exact_under_a_wrong_pilot(kind, formula, family, adjacency, monkeypatch):
    monkeypatch.setattr(fields, "ALL_SMOOTH", 5)
    monkeypatch.setattr(fields, "SMOOTH", 3)
    data = DATA if adjacency is BROKEN else DATA.assign(area=np.resize(LABELS, len(DATA)))
    model = model_of(f"{formula} + car(W, area, '{kind}')", adjacency, data, family=family)
    plan = misled(make_plan(model), rng := np.random.default_rng(1))
    ((key, chosen),) = plan.coordinates.fields.items()
    assert chosen.data["strengths"][:, 2].any()  # A pilot that fails has no information.
    names = {"strengths", "smooth_score", "area_score", "area_information", "absorber_prior"} & set(
        chosen.data
    )
    wrong = {
        name: chosen.data[name] * rng.uniform(0.7, 1.4, chosen.data[name].shape) for name in sorted(names)
    }
    coordinates = replace(plan.coordinates, fields={key: replace(chosen, data=chosen.data | wrong)})
    programs = translate(model, "plain"), program_for(model, replace(plan, coordinates=coordinates))
    np.testing.assert_allclose([density_error(each, 0) for each in programs], 0, atol=1e-4)


@pytest.mark.parametrize("kind", ["escar", "icar", "bym2"])
def test_the_prior_and_its_draws_are_those_of_the_dense_covariance(kind):
    model = model_of(f"y ~ car(W, area, '{kind}')", BROKEN)
    (field,), draws = of_terms(model, MarkovField), random_draws(model).values
    draws = draws | {field.given[-1].key: np.full(len(draws[field.key]), 0.8)}
    dependence, law = field.field_shape(draws).dependence[0], field_law(field, draws)
    sample = np.array([field.neighbours.random(dependence, rng) for _ in range(1000)])
    assert_means(sample[:, :, None] * sample[:, None, :], law.cov)
    some = sample[: len(draws[field.key])]
    np.testing.assert_allclose(field.log_prior(draws | {field.key: some}), law.logpdf(some))


@pytest.mark.parametrize("adjacency", [lattice(21, 22), sparse.block_diag([lattice(1, 450), BROKEN], "csr")])
def test_a_large_maps_determinant_needs_no_eigenvalues(adjacency):
    own, dependence = Neighbours(adjacency, "escar"), np.array([0, 0.03, 0.3, 0.77, 0.99, 1 - 1e-5, 1 - 1e-8])
    exact = [np.linalg.slogdet(own.precision(each).toarray() / (2 * np.pi))[1] / 2 for each in dependence]
    assert len(own.spectrum[0]) < 100
    np.testing.assert_allclose(own.log_normaliser(dependence), exact, rtol=0, atol=1e-5)


def test_an_area_without_rows_is_predicted_from_its_neighbours():
    known = {"sdcar": 0.8, "car": 0.9, "sigma": 0.5, "Intercept": 1}
    prior = [bp.set_prior(f"constant({value})", class_=name) for name, value in known.items()]
    matrix = pd.DataFrame(WHOLE.toarray(), LABELS, LABELS)
    fit = bp.brm("y ~ car(W, gr = area)", DATA, prior=prior, data2={"W": matrix.sort_index()}, seed=1)
    rows = np.equal.outer(DATA["area"].to_numpy(object), LABELS) / 0.5
    covariance = np.linalg.inv((np.diag(matrix.sum()) - 0.9 * matrix) / 0.8**2 + rows.T @ rows)
    found = fit.posterior_epred(pd.DataFrame({"area": LABELS}))
    assert_means(found, 1 + covariance @ rows.T @ (DATA["y"] - 1) / 0.5)
    assert_sds(found, np.sqrt(covariance.diagonal()))
    np.testing.assert_allclose(fit.as_draws_df()["rcar[l]"], found[:, 0] - 1, atol=1e-12)
    assert "1 without rows" in str(fit)


@pytest.mark.parametrize(
    ("kind", "adjacency", "more"),
    [
        ("escar", BROKEN, {"car": 0.9}),
        ("icar", WHOLE, {}),
        ("bym2", WHOLE, {"rhocar": 0.7}),
        ("bym2", BROKEN, {"rhocar": 0.3}),
    ],
)
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_leaving_out_an_area_equals_the_closed_form(kind, adjacency, more):
    known, data = {"sdcar": 0.8, "sigma": 0.2} | more, DATA[::2]
    prior = [bp.set_prior(f"constant({value})", class_=name) for name, value in known.items()]
    prior.append(bp.set_prior("normal(0, 20)", class_="Intercept"))
    fit = bp.brm(f"y ~ car(W, area, '{kind}')", data, prior=prior, data2={"W": (adjacency, LABELS)}, seed=1)
    (field,), share = of_terms(fit.posterior.model, MarkovField), more.get("rhocar", 1)
    spatial = share * field_law(field, fit.posterior.draws).cov + (1 - share) * np.eye(12)
    precision = np.linalg.inv(400 + 0.8**2 * spatial[1:, 1:] + 0.2**2 * np.eye(11))
    misses, sds = precision @ data["y"] / precision.diagonal(), precision.diagonal() ** -0.5
    found = fit.loo(moment_match=False, reloo=False)
    assert (found.scored_by == "integration").mean() > 0.5
    assert_near(found.pointwise, stats.norm.logpdf(misses, 0, sds), found.pointwise_mcse, slack=0.01)
    predicted = fit.loo_epred(moment_match=False, reloo=False).to_numpy().ravel()
    assert_near(predicted, data["y"] - misses, sds * (1000**-0.5 + found.pointwise_mcse))


@pytest.mark.parametrize(
    ("term", "adjacency", "message"),
    [
        ("car(W)", WHOLE, "needs the column that holds each row's area"),
        ("car(V, area)", WHOLE, "needs the matrix V"),
        ("car(W, g)", WHOLE, "no row for these levels of g: '0'"),
        ("car(W, area, 'bym')", WHOLE, "type must be one of"),
        ("car(W, area)", sparse.triu(WHOLE), "'l' has the neighbour 'k', but not"),
        ("car(W, area)", np.abs(np.subtract.outer(range(12), range(12))), "For distances"),
        ("car(W, area) + car(W, area, 'icar')", WHOLE, "one car"),
    ],
)
def test_bad_input_names_its_cause(term, adjacency, message):
    with pytest.raises(bp.BrmspyError, match=message):
        model_of(f"y ~ {term}", adjacency)
