import pytest

from brmspy.api.formulas import bf, set_rescor
from brmspy.errors import BrmspyError
from brmspy.families import lognormal
from brmspy.formula import parse_formula
from brmspy.model import build_model, specify
from brmspy.priors import set_prior
from tests.model.examples import DATA

DISTRIBUTIONAL = bf("y ~ x + (1 | g)", "sigma ~ x")
TWO = bf("y ~ x") + bf("rt ~ f")


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("y ~ x + (1 | g)", ". ~ . + f", ["y ~ x + f + (1 | g)"]),
        ("y ~ x + (1 | g)", "~ . - (1 | g)", ["y ~ x"]),
        ("rt ~ x", "log(.) ~ .", ["log(rt) ~ x"]),
        ("y ~ x", "mvbind(y, rt) ~ .", ["y ~ x", "rt ~ x"]),
        (DISTRIBUTIONAL, "rt ~ f", ["rt ~ f", "sigma ~ x"]),
        (DISTRIBUTIONAL, bf("y ~ f"), ["y ~ f"]),
        (DISTRIBUTIONAL, bf(". ~ . - x", "sigma ~ . + f"), ["y ~ 1 + (1 | g)", "sigma ~ x + f"]),
        (DISTRIBUTIONAL, "sigma ~ . + f", ["y ~ x + (1 | g)", "sigma ~ x + f"]),
        (DISTRIBUTIONAL, bf("y ~ .", sigma=2), ["y ~ x + (1 | g)", "sigma = 2"]),
        (TWO, ". ~ . + w", ["y ~ x + w", "rt ~ f + w"]),
        (TWO, "rt ~ . + w", ["y ~ x", "rt ~ f + w"]),
        (TWO + set_rescor(True), "rt ~ w", ["rt ~ w"]),
    ],
)
def test_updates(old, new, lines):
    updated = specify(old).updated(formula=new)
    assert updated.formula_lines() == lines
    assert len(build_model(updated, DATA).responses) == len(updated.responses)


def test_an_update_keeps_what_it_does_not_name():
    old = specify(
        bf("rt ~ x", center=False), "lognormal", set_prior("normal(0, 1)"), {"f": "sum"}, None, True
    )
    assert vars(old.updated(formula=". ~ .")) == vars(old)
    assert old.updated(family="gamma").responses[0].family.name == "gamma"
    assert old.updated(prior=[]).priors == ()


def test_new_data_get_new_defaults_and_keep_the_users_priors():
    model = build_model(specify("rt ~ x", prior=set_prior("normal(0, 1)")), DATA.assign(rt=DATA.rt / 1000))
    intercept, slope = build_model(model.specification, DATA).predictors[0].coefficients
    assert intercept.prior.args[1] == pytest.approx(DATA.rt.median(), abs=0.05)
    assert slope.prior.args == (0, 1)


def test_one_formula_can_be_replaced():
    replaced = specify(DISTRIBUTIONAL).with_formulas({(0, "sigma"): parse_formula("sigma ~ 1")})
    assert replaced.formula == bf("y ~ x + (1 | g)", "sigma ~ 1")
    assert specify("y ~ x").formula == "y ~ x"


def test_a_family_in_bf_wins():
    specification = specify((bf("rt ~ x") + lognormal()) + bf("y ~ x"), family="student")
    assert [response.family.name for response in specification.responses] == ["lognormal", "student"]
    assert specify(specification.formula).responses == specification.responses


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: specify(DATA), "formula comes first"),
        (lambda: specify("y ~ x", sample_prior="always"), "sample_prior"),
        (lambda: specify("y ~ x", family=["gaussian", "student"]), "2 families for 1"),
        (lambda: specify("y ~ x", contrasts="sum"), "map factors"),
        (lambda: bf("y ~ x", rescor="no"), "True or False"),
        (lambda: bf("y ~ x") + "sigma ~ x", "goes inside"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(BrmspyError, match=message):
        call()
