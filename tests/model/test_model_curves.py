"""Stating non-linear models: names, priors, updates and faults. The names and defaults are brms 2.23's."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.model import build_model, design_cells, specify
from brmspy.model.draws import Draws, first_guess, named_draws

DATA = pd.DataFrame(
    {"x": np.arange(24.0) % 6, "g": np.arange(24) // 6, "f": list("ab") * 12, "h": list("pqr") * 8}
)
DATA = DATA.assign(y=10 * np.sin(np.arange(24)), y2=np.cos(np.arange(24)), hit=np.arange(24) % 2)
PRIOR = bp.prior("normal(1, 1)", nlpar=["a", "b"])


def model_of(formula, prior=PRIOR, data=DATA, **others):
    return build_model(specify(formula, prior=prior, **others), data)


def names_of(model):
    return list(
        named_draws(model, Draws.of(model, {k: np.array([x]) for k, x in first_guess(model).items()}))
    )


def curve(text="y ~ a * exp(b * x)", *others):
    return bp.bf(text, *(others or ["a + b ~ 1"]), nl=True)


def test_names():
    names = names_of(model_of(curve("y ~ a * exp(b * x)", "a ~ f + (1 |p| g)", "b ~ 1 + (1 |p| g)")))
    assert names[:8] == [
        "b_a_Intercept", "b_a_fb", "b_b_Intercept", "sd_g__a_Intercept", "sd_g__b_Intercept",
        "cor_g__a_Intercept__b_Intercept", "sigma", "r_g__a[0,Intercept]",
    ]  # fmt: skip


def test_each_response_has_its_own_parameters():
    formula = curve("y ~ a * x", "a ~ 1") + bp.bf("y2 ~ x^a", nl=True) + bp.lf("a ~ (1 | g)", resp="y2")
    names = names_of(model_of(formula, bp.prior("normal(1, 1)", nlpar="a", resp=["y", "y2"])))
    assert {"b_y_a_Intercept", "b_y2_a_Intercept", "r_g__y2_a[0,Intercept]", "rescor__y__y2"} <= set(names)


def test_default_priors_and_an_edited_table():
    formula = curve("y ~ a * x + b", "a ~ 1 + (1 | g)", "b ~ f")
    table = bp.get_prior(formula, DATA)
    scaled = table.prior[table["class"] == "sigma"].item()
    rows = table[table.source == "default"][["prior", "class", "nlpar"]].to_numpy().tolist()
    assert rows == [[scaled, "sigma", ""], ["(flat)", "b", "a"], [scaled, "sd", "a"], ["(flat)", "b", "b"]]
    table.loc[(table["class"] == "b") & (table.coef == "Intercept"), "prior"] = "normal(0, 3)"
    coefficients = [each.prior.name for p in model_of(formula, table).predictors for each in p.coefficients]
    assert coefficients == ["normal", "normal", "flat"]


def test_a_factor_is_its_contrast_and_rows_merge_by_covariates():
    model = model_of(curve("y ~ a * f + b * scale(x)"), contrasts={"f": "sum"})
    covariates = model.predictors[0].design.curve.covariates
    np.testing.assert_allclose(covariates.T, [[1, -1] * 12, (DATA.x - DATA.x.mean()) / DATA.x.std()])
    assert design_cells(model).size == 6


def test_the_stated_formula_gives_the_model_back():
    old = specify(
        bp.bf("y ~ a * x", bp.nlf("a ~ exp(b)"), "b ~ 1", nl=True) + bp.nlf("sigma ~ c * x") + bp.lf("c ~ 1")
    )
    assert specify(old.formula).responses == old.responses
    assert eval(f"bp.bf({', '.join(old.formula.parts[0].arguments('bp.'))})") == old.formula
    assert (
        str(old.formula)
        == "bf('y ~ a * x', nlf('a ~ exp(b)'), 'b ~ 1', nlf('sigma ~ c * x'), 'c ~ 1', nl=True)"
    )


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        ("a ~ . + f", ["y ~ a + b * x", "a ~ f", "b ~ 1"]),
        ("y2 ~ .", ["y2 ~ a + b * x", "a ~ 1", "b ~ 1"]),
        (". ~ . * 2", ["y ~ (a + b * x) * 2", "a ~ 1", "b ~ 1"]),
        ("y ~ a - x^b", ["y ~ a - x^b", "a ~ 1", "b ~ 1"]),
        (bp.bf(". ~ . + c", "c ~ 0 + f"), ["y ~ (a + b * x) + c", "a ~ 1", "b ~ 1", "c ~ 0 + f"]),
        (bp.bf("y ~ x + f"), ["y ~ x + f"]),
    ],
)
def test_updates(change, lines):
    new = specify(curve("y ~ a + b * x")).updated(formula=change)
    assert new.formula_lines() == lines
    assert new.responses[0].formulas["mu"].is_nonlinear == (len(lines) > 1)


def test_a_linear_model_is_updated_to_a_curve():
    assert specify("y ~ x").updated(formula=curve()).responses == specify(curve()).responses


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: model_of(curve("y ~ a * x + b", "a ~ 1")), "'b' is neither a column nor a parameter"),
        (lambda: model_of(curve("y ~ a * x")), "'b' has a formula, but no non-linear formula uses it"),
        (lambda: model_of(bp.bf("y ~ a * x", nl=True)), "has no parameter"),
        (lambda: model_of(bp.bf("y ~ a * x", "a ~ 1")), "nl=True"),
        (lambda: model_of(curve(), bp.prior("normal(0, 1)", nlpar="a")), "'b' has no proper prior"),
        (lambda: model_of(curve(), bp.prior("normal(0, 1)")), "nlpar='a'"),
        (
            lambda: model_of(curve(), PRIOR + bp.prior("normal(0, 1)", "Intercept", nlpar="a")),
            "coef='Intercept'",
        ),
        (
            lambda: model_of(curve(), data=DATA.assign(a=1)),
            "'a' is both a column of the data and a parameter",
        ),
        (lambda: model_of(curve("y ~ sigma * x", "sigma ~ 1")), "parameter of the gaussian family"),
        (lambda: model_of(curve("y ~ a", bp.nlf("a ~ b"), bp.nlf("b ~ a"))), "depends on itself"),
        (lambda: model_of(curve("y ~ a * b + (1 | g)")), "cannot hold the group term"),
        (lambda: model_of(curve("y ~ a * b + (x | g)")), "cannot hold the group term"),
        (lambda: model_of(curve("y ~ a * b * h")), "more than two levels"),
        (lambda: model_of(curve("y ~ a * expp(b)")), "Did you mean 'exp'"),
        (lambda: model_of(curve("g ~ a * b * cs(x)"), family="acat"), "for each threshold"),
        (lambda: model_of(curve("y ~ a:b")), "cannot be applied to a parameter"),
        (lambda: model_of(curve("y ~ a * b * y")), "also its own predictor"),
        (lambda: model_of(curve("y ~ a + b * log(x)")), "log.x. is not a finite number"),
        (lambda: model_of(curve("y ~ a + b / x")), "not a finite number at any of 480 starting values"),
        (lambda: model_of(curve("hit ~ 2 + exp(a * b)"), family=bp.bernoulli("identity")), "does not allow"),
        (lambda: bp.lmer(curve(), DATA), "non-linear formula"),
    ],
)
def test_faults(make, message):
    with pytest.raises(bp.BrmspyError, match=message):
        make()


def test_other_spellings_of_a_curve():
    plain = bp.bf("y ~ a * exp(b * x)", "a + b ~ 1")
    assert plain + bp.set_nl() == curve() and curve() + bp.set_nl(False) == plain
    spread = bp.bf("y ~ x") + bp.nlf("sigma ~ a * x^b") + bp.lf("a + b ~ f")
    assert bp.bf("y ~ x") + bp.nlf("sigma ~ a * x^b", "a + b ~ f") == spread
    assert bp.bf("y ~ x", bp.nlf("sigma ~ a * x^b", "a + b ~ f")) == spread
    assert bp.bf("y ~ x", "sigma ~ a * x^b", "a + b ~ f") + bp.set_nl(dpar="sigma") == spread
    with pytest.raises(bp.BrmspyError, match="formula for 'sigma'"):
        plain + bp.set_nl(dpar="sigma")


@pytest.mark.parametrize(
    ("terms", "proper", "flat"),
    [
        ("f", ["fb"], "Intercept"),
        ("0 + f", ["fa"], "fb"),
        ("f", ["Intercept"], ""),
        ("0 + f + y2", ["fa", "fb"], ""),
    ],
)
def test_a_parameter_needs_a_proper_prior_in_every_row(terms, proper, flat):
    prior = [bp.prior("normal(0, 1)", coef=coef, nlpar="a") for coef in proper]
    with pytest.raises(bp.BrmspyError, match=f"no proper prior for '?{flat}") if flat else nullcontext():
        assert model_of(curve("y ~ exp(a) * x", f"a ~ {terms}"), prior).has_curves
