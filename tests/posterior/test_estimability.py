"""Results that the prior alone sets are marked, and no others."""

import itertools

import numpy as np
import pytest
from scipy.linalg import null_space

import brmspy as bp
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("ignore:.*aliased columns")
PROPER = bp.set_prior("normal(0, 2)", class_="b")


def cells(*empty):
    rows = [cell for cell in itertools.product("pqr", "uv") if "".join(cell) not in empty] * 12
    return study(size=12).iloc[: len(rows)].assign(a=[a for a, _ in rows], b=[b for _, b in rows])


def marks(result):
    table = getattr(result, "table", result)
    return (table["Prior.Only"] == "yes").tolist() if "Prior.Only" in table else [False] * len(table)


def test_aliased_coefficients_are_marked_in_summaries_and_reports(tmp_path):
    fit = made_up_fit("y ~ x + mm + z", study().eval("mm = 10 * x + 3"), prior=PROPER)
    assert fit.summary().prior_only == ("Intercept", "x", "mm")
    rows = {line.split()[0]: line for line in repr(fit).splitlines() if line}
    assert rows["mm"].endswith("yes")
    assert "yes" not in rows["z"]
    bp.report(fit, tmp_path / "report.md")
    assert "prior alone" in (tmp_path / "report.md").read_text()
    assert "Prior.Only" not in repr(made_up_fit("y ~ x + z", prior=PROPER))


@pytest.mark.parametrize("coding", ["treatment", "sum", "helmert"])
@pytest.mark.parametrize("empty", [["pu"], ["qv"], ["rv", "qu"]])
def test_the_marked_coefficients_are_those_in_the_null_space(empty, coding):
    fit = made_up_fit("y ~ a * b + x", cells(*empty), prior=PROPER, contrasts={"a": coding, "b": coding})
    design = fit.posterior.model.predictors[0].design
    expected = np.array(design.coefs)[abs(null_space(design.matrix)).max(axis=1) > 1e-9]
    assert set(fit.summary().prior_only) == set(expected)


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("rating ~ x + mm + z", {"family": "cumulative"}, {"x", "mm", *(f"Intercept[{k}]" for k in "123")}),
        (bp.bf("y ~ x", "sigma ~ z + I(2 * z)"), {}, {"sigma_z", "sigma_I2MUz"}),
        ("y | weights(w) ~ f", {}, {"fc"}),
        ("positive ~ f", {"family": "hurdle_lognormal"}, {"fc"}),
        ("y ~ mo(dose) + x", {}, set()),
        ("y ~ x + mm", {"prior": [PROPER, bp.set_prior("constant(1)", coef="mm")]}, set()),
    ],
)
def test_every_kind_of_predictor_is_marked(formula, options, expected):
    data = (
        study().eval("mm = 10 * x + 3").assign(w=lambda d: 1.0 * (d.f != "c")).eval("positive = w * exp(y)")
    )
    priors = [PROPER, *[bp.set_prior("normal(0, 1)", dpar="sigma")] * (not isinstance(formula, str))]
    assert set(made_up_fit(formula, data, **{"prior": priors} | options).summary().prior_only) == expected


def test_a_hypothesis_is_marked_unless_the_data_estimate_it():
    fit = made_up_fit("y ~ x + mm", study().eval("mm = 10 * x"), prior=PROPER)
    result = fit.hypothesis(["x > 0", "x + 10 * mm > 0", "exp(x + 10 * mm) > 1", "x > mm"])
    assert marks(result) == [True, False, False, True]
    assert "prior alone" in repr(result)


@pytest.mark.parametrize("coding", ["treatment", "sum"])
@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("acc", "bernoulli")])
@pytest.mark.parametrize("scale", ["link", "response"])
def test_an_empty_cell_and_all_that_rests_on_it_are_marked(left, family, scale, coding):
    fit = made_up_fit(f"{left} ~ a * b", cells("pu"), prior=PROPER, family=family, contrasts={"a": coding})
    each = fit.emmeans("a", by="b", scale=scale)
    assert marks(each) == [True, False, False, False, False, False]
    assert marks(each.pairs()) == [True, True, False, False, False, False]
    assert marks(fit.emmeans("a", scale=scale)) == [True, False, False]
    assert marks(fit.emmeans(["a", "b"], scale=scale).contrast("pairwise", interaction=True)) == [
        True,
        True,
        False,
    ]
    assert not any(marks(fit.emmeans("a", scale=scale, weights="cells")))
    assert "prior alone" in repr(each) and "prior alone" in each.pairs()._repr_html_()


def test_slopes_ratios_and_other_parameters_are_marked():
    fit = made_up_fit("dose ~ a * b * x", cells("qv"), prior=PROPER, family="poisson")
    assert marks(fit.emtrends("a", var="x")) == [False, True, False]
    assert marks(fit.emmeans("a", scale="response").pairs(ratio=True)) == [True, False, True]
    fit = made_up_fit(
        bp.bf("y ~ a", "sigma ~ a * b"), cells("qv"), prior=bp.set_prior("normal(0, 1)", dpar="sigma")
    )
    assert not any(marks(fit.emmeans("a")))
    assert marks(fit.emmeans("a", dpar="sigma")) == [False, True, False]


def test_a_contrast_that_the_model_makes_zero_is_exactly_zero():
    result = made_up_fit("y ~ a + b", cells()).emmeans(["a", "b"]).contrast("pairwise", interaction=True)
    assert not result.draws.any()


@pytest.mark.parametrize(
    ("left", "family", "options"),
    [
        ("y", "gaussian", {}),
        ("y", "gaussian", {"method": "predict", "re_formula": None}),
        ("rating", "cumulative", {}),
    ],
)
@pytest.mark.parametrize("empty", ["pu", "qv"])
def test_conditional_effects_mark_an_empty_cell(left, family, options, empty):
    fit = made_up_fit(f"{left} ~ a * b + (1 | h)", cells(empty), prior=PROPER, family=family)
    with pytest.warns(bp.BrmspyWarning, match="prior alone"):
        (table,) = fit.conditional_effects("a:b", **options).tables.values()
    assert marks(table) == ((table.a == empty[0]) & (table.b == empty[1])).tolist()
