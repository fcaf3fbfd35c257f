"""Counts and shares of categories against SciPy, with each row's parameters taken from brms's names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.families import expected_value, simulate
from brmspy.model import build_model, named_draws, outcome, pointwise_log_likelihood, select_draws, specify
from brmspy.model.predictors import take_rows
from brmspy.pilot import make_plan
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.posterior.handmade import made_up_fit
from tests.stan.probe import dimension, draws_at
from tests.stan.structures import study
from tests.stan.test_exactness import density_error, misled

DATA, rng = study().iloc[::3], np.random.default_rng(0)
DATA = DATA.assign(
    **dict(zip("abc", rng.poisson(2, (3, len(DATA))), strict=True)),
    **dict(zip("pqrs", rng.dirichlet([2, 3, 4, 2], len(DATA)).T, strict=True)),
)
COUNTS, SHARES = "cbind(a, b, c) | trials(a + b + c)", "cbind(p, q, r, s)"
PROPER = [bp.set_prior("normal(0, 1)", dpar=f"mu{label}") for label in "abc"]
MODELS = {
    "categorical": ("choice ~ f + (1 | g)", bp.categorical(refcat="q")),
    "multinomial": (f"{COUNTS} + weights(w) ~ f + (1 | g)", bp.multinomial()),
    "no reference": (f"{COUNTS} ~ f", bp.dirichlet_multinomial(refcat=np.nan), PROPER),
    "dirichlet_multinomial": (bp.bf(f"{COUNTS} ~ f", "phi ~ f"), bp.dirichlet_multinomial(refcat="c")),
    "dirichlet": (f"{SHARES} | weights(w) ~ f + (1 | g)", bp.dirichlet(refcat="r")),
    "predicted phi": (bp.bf(f"{SHARES} ~ f", "phi ~ f"), bp.dirichlet(link_phi="softplus")),
    "logistic_normal": (bp.bf(f"{SHARES} | weights(w) ~ f", "sigmar ~ f"), bp.logistic_normal(refcat="q")),
}


class LogisticNormal:
    def __init__(self, means, covariance, reference):
        self.normal, self.reference = stats.multivariate_normal(means, covariance, seed=0), reference

    def logpdf(self, y):
        return self.normal.logpdf(np.delete(np.log(y / y[self.reference]), self.reference)) - np.log(y).sum()

    def rvs(self, size):
        return special.softmax(np.insert(self.normal.rvs(size), self.reference, 0, axis=1), axis=1)


def distribution_of(model, named, row):
    def linear(dpar):
        parts = [f"b_{dpar}_Intercept", f"b_{dpar}_f{row.f}", f"r_g__{dpar}[{row.g},Intercept]"]
        return sum(named.get(part, 0) for part in parts)

    family, labels = model.responses[0].family, model.responses[0].observations.categories
    odds = np.array([linear(f"mu{label}") for label in labels])
    if family.name == "logistic_normal":
        sds = np.array([named["sigmap"], np.exp(linear("sigmar")), named["sigmas"]])
        pairs = [[named.get(f"lncor__{i}__{j}", 0) for j in "prs"] for i in "prs"]
        return LogisticNormal(
            np.delete(odds, 1), (np.eye(3) + pairs + np.transpose(pairs)) * np.outer(sds, sds), 1
        )
    mean, total = special.softmax(odds), row.a + row.b + row.c
    phi = named.get("phi") or (
        np.logaddexp(0, linear("phi")) if "softplus" in family.links else np.exp(linear("phi"))
    )
    return {
        "categorical": lambda: stats.multinomial(1, mean),
        "multinomial": lambda: stats.multinomial(total, mean, seed=0),
        "dirichlet": lambda: stats.dirichlet(phi * mean, seed=0),
        "dirichlet_multinomial": lambda: stats.dirichlet_multinomial(phi * mean, total),
    }[family.name]()


@pytest.mark.parametrize("name", MODELS)
def test_densities_means_and_draws(name, monkeypatch):
    monkeypatch.setenv("STANLI_NO_INTERPRETER", "1")
    model = build_model(specify(*MODELS[name]), DATA[DATA.a + DATA.b + DATA.c > 0])
    wrong = program_for(model, misled(make_plan(model), np.random.default_rng(2)))
    for program in (wrong, translate(model, "plain")):
        assert density_error(program, 0) == pytest.approx(0, abs=1e-4)

    draws = draws_at(wrong, np.random.default_rng(1).normal(0, 0.6, (1, dimension(wrong))))
    named = {key: values[0] for key, values in named_draws(model, draws).items()}
    observed = model.responses[0].observations
    y = observed.y if observed.y.ndim > 1 else np.eye(3)[observed.y.astype(int)]
    laws = [distribution_of(model, named, row) for row in DATA.loc[model.design.data.index].itertuples()]
    expected = [
        (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(own) for law, own in zip(laws, y, strict=True)
    ]
    weights = 1 if observed.weights is None else observed.weights
    np.testing.assert_allclose(pointwise_log_likelihood(model, draws)[0], weights * np.array(expected), 1e-8)

    size, law = 20_000, laws[-1]
    mean = expected_value(*outcome(model, draws, 0)[1:])[0, -1]
    _, *arguments = outcome(take_rows(model, np.array([-1])), select_draws(draws, np.zeros(size, int)), 0)
    new = simulate(*arguments, np.random.default_rng(0))[:, 0]
    new = new if new.ndim > 1 else np.eye(3)[new.astype(int)]
    if name == "logistic_normal":
        truth = law.rvs(20 * size)
        np.testing.assert_array_less(abs(mean - truth.mean(axis=0)), 5 * stats.sem(truth))
        covariance = np.cov(truth.T)
    else:
        np.testing.assert_allclose(mean, law.mean(), 1e-8)
        covariance = law.cov()
    np.testing.assert_array_less(abs(new.mean(axis=0) - mean), 5 * stats.sem(new))
    products = (new - mean)[:, :, None] * (new - mean)[:, None]
    np.testing.assert_array_less(abs(products.mean(axis=0) - covariance), 5.5 * stats.sem(products))


def test_tiny_concentrations_still_give_shares():
    model = build_model(specify(f"{SHARES} ~ 1", "dirichlet"), DATA)
    program = translate(model)
    _, family, observations, values = outcome(model, draws_at(program, np.zeros((1, dimension(program)))), 0)
    new = simulate(family, observations, replace(values, scalars={"phi": np.array([1e-4])}), rng)
    np.testing.assert_allclose(new.sum(axis=-1), 1)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("cbind(p, q, r) ~ x", "dirichlet", r"do not sum to one in .*\b0, 3, 6"),
        ("cbind(hit, 1 - hit) ~ x", "logistic_normal", "must be above zero"),
        ("cbind(a, b) | trials(a + b + c) ~ x", "multinomial", "does not sum to its trials"),
        ("cbind(p, q) | trials(1) ~ x", "multinomial", "not a whole number"),
        ("cbind(a, b) ~ x", "multinomial", r"trials\(a \+ b\)"),
        ("cbind(a, a) | trials(2 * a) ~ x", "multinomial", "has a twice"),
        ("p ~ x", "dirichlet", r"cbind\(a, b, c\)"),
        ("cbind(a, b) ~ x", "binomial", r"trials\(n\)"),
        ("choice ~ x", bp.categorical(refcat="z"), "the categories are 'p', 'q'"),
        ("choice ~ x", bp.categorical(refcat="NA"), "only their priors place the coefficients 'x'"),
        (bp.bf(f"{SHARES} ~ x", "mur ~ 1"), bp.dirichlet(refcat="r"), "'r' is the reference"),
        (bp.bf(f"{SHARES} ~ x", "sigma ~ 1"), "logistic_normal", "sigmaq, sigmar, sigmas"),
        (bp.bf(f"{SHARES} ~ x", family="dirichlet") + bp.bf("y ~ x"), None, "on its own"),
    ],
)
def test_what_makes_no_model_is_refused(formula, family, message):
    with pytest.raises(bp.BrmspyError, match=message):
        build_model(specify(formula, family), DATA)


def test_results_have_an_axis_for_the_columns():
    fit = made_up_fit(f"{COUNTS} ~ x", DATA, family=bp.multinomial(refcat="b"), chains=2, iter=20)
    counts, new = DATA[list("abc")].to_numpy(), fit.posterior_predict(seed=1)
    np.testing.assert_array_equal(new.sum(axis=2), np.tile(counts.sum(axis=1), (fit.ndraws, 1)))
    errors = fit.residuals(method="posterior_epred", summary=False)
    np.testing.assert_allclose(errors, counts - fit.posterior_epred())
    assert list(fit.emmeans().table["category"]) == ["a", "c"]
    tree = fit.to_arviz(posterior_predictive=True)
    np.testing.assert_array_equal(tree.observed_data["cbindabc"].sel(category="c"), DATA.c)
    assert tree.posterior_predictive["cbindabc"].shape == (2, fit.ndraws // 2, *counts.shape)


def coefficients(formula, data):
    model = build_model(specify(formula), data, check=False)
    return [each.design.coefs for each in model.predictors], [block.coefs for block in model.blocks]


def test_a_dot_is_every_other_column():
    data = pd.DataFrame(DATA[["y", "x", "f", "w", "g"]]).rename(columns={"x": "a b"})
    assert coefficients("y | weights(w) ~ . - g + (1 | g)", data) == (
        [("Intercept", "ab", "fb")],
        [("Intercept",)],
    )
    assert coefficients("log(w) ~ (. - g - y)^2", data)[0] == [("Intercept", "ab", "fb", "ab:fb")]
    assert bp.maximal("y ~ . - w - g", data, groups="g") == bp.maximal("y ~ `a b` + f", data, groups="g")


def test_cmc_keeps_the_contrasts_of_its_own_formula():
    right = "0 + f + (0 + f | g)"
    first = bp.bf(f"y ~ {right}", f"sigma ~ {right}", cmc=False)
    second = bp.bf(f"y ~ {right}") + bp.lf(f"sigma ~ {right}", cmc=False)
    assert coefficients(first, DATA) == ([("fb",), ("fa", "fb")], [("fb", "fa", "fb")])
    assert coefficients(second, DATA) == ([("fa", "fb"), ("fb",)], [("fa", "fb", "fb")])
    for formula in (first, second):
        specification = specify(formula)
        assert specification.formula == formula == eval(str(formula), vars(bp) | {"bf": bp.bf, "lf": bp.lf})
        assert (
            specification.updated(formula=". ~ . + x").responses[0].contrasted
            == specification.responses[0].contrasted
        )
