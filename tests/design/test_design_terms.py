"""Contrasts, group terms, single columns, monotonic terms and smooths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline

from brmspy.design import write_effects
from brmspy.errors import BrmspyError
from brmspy.formula import Evaluator, parse_expression, parse_formula
from tests.design.building import assert_same, crossed, design, mu, predictor

DATA = crossed()
BRMS_WIDTH = 0.4576
"""The root mean square row length of brms's penalised columns for s(x), on 100 evenly spaced values."""


@pytest.mark.parametrize(
    ("bar", "coefs", "correlated"),
    [
        ("(b || g)", ("Intercept", "bmid", "bhi"), False),
        ("(0 + b | g)", ("blo", "bmid", "bhi"), True),
        ("((b - 1) | g)", ("blo", "bmid", "bhi"), True),
        ("(0 + a * x | g)", ("aa1", "aa2", "x", "aa2:x"), True),
        ("(o | g)", ("Intercept", "o"), True),
        ("(0 + Intercept + a | g)", ("Intercept", "aa2"), True),
        ("(col(b, 2):x + col(b, 'lo') | g)", ("Intercept", "blo", "bhi:x"), True),
    ],
)
def test_group_columns(bar, coefs, correlated):
    (term,) = predictor(f"y ~ {bar}", DATA).groups
    assert (term.coefs, term.correlated) == (coefs, correlated)
    assert [term.levels[i] for i in term.index] == DATA.g.astype(str).tolist()


def test_nested_levels_that_read_alike_stay_apart():
    data = {"y": [1.0, 2, 3, 4], "site": ["a_b", "a", "a", "d"], "plot": ["c", "b_c", "b_c", "c"]}
    _, nested = predictor("y ~ (1 | site/plot)", data).groups
    assert (nested.group, nested.levels) == ("site:plot", ("a:b_c", "a_b:c", "d_c"))
    assert nested.index.tolist() == [1, 0, 0, 2]


def test_centres_and_offsets():
    built = predictor("y ~ x + a + offset(log(k)) + offset(z)", DATA)
    assert built.classes == ("Intercept", "b", "b")
    np.testing.assert_allclose(built.centres, [0, DATA.x.mean(), 0.5])
    np.testing.assert_allclose(built.offset, np.log(DATA.k) + DATA.z)
    for uncentred in (
        predictor("y ~ 0 + Intercept + x + a", DATA),
        predictor("y ~ x + a", DATA, center=False),
    ):
        assert (uncentred.coefs, uncentred.classes) == (built.coefs, ("b", "b", "b"))
        assert not uncentred.centres.any()
        np.testing.assert_array_equal(uncentred.matrix, built.matrix)


@pytest.mark.parametrize(
    "matrix",
    [
        {"lin": [-1, 0, 1]},
        {"lin": {"hi": 1, "lo": -1, "mid": 0}},
        pd.DataFrame({"lin": [1, 0, -1]}, index=["hi", "mid", "lo"]),
    ],
)
def test_a_named_contrast_matrix_is_matched_by_level(matrix):
    built = design("y ~ b", DATA, contrasts={"b": matrix})
    assert mu(built).coefs == ("Intercept", "blin")
    assert mu(built).matrix[:, 1].tolist() == (DATA.b.cat.codes - 1).tolist()
    assert built.coding == ("b: custom coding, 'lo' = -1, 'mid' = 0, 'hi' = 1",)


def test_the_coding_is_stated_and_so_is_its_effect_on_uncorrelated_slopes():
    assert design("y ~ b + (b | g)", DATA).coding == ("b: treatment coding, reference level 'lo'",)
    first, second = design("y ~ a + (a || g)", DATA, contrasts={"a": "deviation"}).coding
    assert first == "a: deviation coding, 'a1' = 0.5, 'a2' = -0.5"
    assert "another coding is another model" in second


def test_contrasts_reach_a_column_through_factor():
    assert predictor("y ~ factor(k)", DATA, contrasts={"k": "sum"}).coefs == (
        "Intercept",
        "factork1",
        "factork2",
    )


@pytest.mark.parametrize(
    ("right", "contrasts", "message"),
    [
        ("b", {"b": "helmet"}, "Did you mean 'helmert'"),
        ("b", {"bb": "sum"}, "not a column"),
        ("k", {"k": "sum"}, r"factor\(k\)"),
        ("b", {"b": [1, -1]}, "right shape"),
        ("b", "sum", "must map"),
        ("b", {"b": [[1, 2], [0, 0], [-1, -2]]}, "combination"),
        ("b", {"b": {"lo": 1, "hi": 2}}, "have the rows"),
        ("col(b, 3)", None, "does not exist"),
        ("mo(c)", None, "needs an order"),
        ("mo(y)", None, "whole number"),
        ("mo(o):mo(x)", None, "two mo"),
        ("s(k)", None, "k = 3"),
        ("log(mo(o))", None, "must be a term"),
        ("log(z)", None, "not a finite number"),
        ("log(c)", None, "numeric"),
        ("poly(k, 3)", None, "Lower the degree"),
        ("I(c == 'U')", None, "Did you mean 'u'"),
        ("xx", None, "'x'"),
        ("I(c > 'u')", None, "ordered"),
        ("I(log(z) > 0)", None, "not a number"),
        ("Intercept + x", None, "reserved"),
        ("x + y", None, "own predictor"),
        ("I(poly(x, 2) + 1)", None, "several columns"),
        (".", None, "List the"),
    ],
)
def test_a_faulty_term_is_named(right, contrasts, message):
    with pytest.raises(BrmspyError, match=message):
        design(f"y ~ {right}", DATA, contrasts=contrasts)


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    st.sampled_from(
        ["b * a * x", "0 + b * x", "a/b", "x + z:x + l", "0 + x:b + a", "poly(x, 2) * factor(k)"]
    ),
    st.sampled_from(["treatment", "sum", "sdif"]),
    st.booleans(),
    st.data(),
)
def test_any_choice_of_columns_can_be_written_as_a_formula(effects, scheme, in_population, draw):
    formula = parse_formula(f"y ~ {effects if in_population else 1} + ({effects} | g)")
    (whole,) = predictor(str(formula), DATA, contrasts={"b": scheme}).groups
    chosen = sorted(draw.draw(st.sets(st.integers(0, len(whole.coefs) - 1), min_size=1)))
    sources = [whole.sources[k] for k in chosen]
    for text in (write_effects(sources), " + ".join(["0", *(source.text for source in sources)])):
        smaller = formula.with_groups([replace(formula.groups[0], effects=parse_expression(text))])
        (part,) = predictor(str(smaller), DATA, contrasts={"b": scheme}).groups
        assert sorted(part.coefs) == sorted(whole.coefs[k] for k in chosen)
        np.testing.assert_array_equal(
            part.matrix, whole.matrix[:, [whole.coefs.index(c) for c in part.coefs]]
        )


def test_whole_terms_are_written_by_name():
    sources = predictor("y ~ (b * x | g)", DATA, contrasts={"b": "sum"}).groups[0].sources
    assert [source.order for source in sources] == [0, 1, 1, 1, 2, 2]
    assert [source.centred for source in sources] == [False, True, True, False, False, False]
    assert write_effects(sources) == "1 + b + x + b:x"
    assert write_effects(sources[:5]) == "1 + b + x + col(b, 1):x"
    assert write_effects(sources[1:3]) == "0 + col(b, 1) + col(b, 2)"


def test_monotonic_terms_and_their_interactions():
    built = predictor("y ~ mo(o) * a + x:mo(b)", DATA.assign(b=DATA.b.cat.as_ordered()))
    main, by_factor, by_number = built.terms
    assert built.coefs == ("Intercept", "aa2")
    assert [(term.name, term.steps) for term in built.terms] == [
        ("moo", 3),
        ("moo:aa2", 3),
        ("x:mob", 2),
    ]
    np.testing.assert_array_equal([main.codes, by_number.codes], [DATA.o - 1, DATA.b.cat.codes])
    np.testing.assert_array_equal(
        [main.multiplier, by_factor.multiplier, by_number.multiplier], [np.ones(36), DATA.a == "a2", DATA.x]
    )


def test_a_smooth_by_a_factor_has_one_curve_a_level():
    plain, by = predictor("y ~ s(x, k = 6)", DATA), predictor("y ~ a + s(x, by = a, k = 6)", DATA)
    assert (plain.coefs, plain.classes) == (("Intercept", "sx_1"), ("Intercept", "bs"))
    assert by.coefs[2:] == ("sx:aa1_1", "sx:aa2_1")
    assert [smooth.name for smooth in by.terms] == ["sxaa1", "sxaa2"]
    np.testing.assert_allclose(plain.terms[0].matrix.sum(axis=0), np.zeros(4), atol=1e-12)
    np.testing.assert_allclose(by.terms[1].matrix, plain.terms[0].matrix * (DATA[["a"]] == "a2").to_numpy())


RANKED = DATA.assign(b=DATA.b.cat.as_ordered())


@pytest.mark.parametrize("reference", ["s(x, k = 5)", "s(x, by = a, k = 4)", "x"])
def test_smooths_by_an_ordered_factor_are_differences_from_another_curve(reference):
    built = design(f"y ~ b + s(x, by = b, k = 6) + {reference}", RANKED)
    every = predictor("y ~ s(x, by = b, k = 6)", DATA)
    assert [coef for coef in mu(built).coefs if ":b" in coef] == ["sx:bmid_1", "sx:bhi_1"]
    assert_same(mu(built).terms[:2], every.terms[1:])
    assert built.coding[0].endswith("s(x, by = b, k = 6) is a level's minus that of 'lo'")
    assert_same(mu(built.encode(DATA[2:7], response=True)), mu(built.take(slice(2, 7))))


def test_without_another_curve_an_ordered_factors_first_level_keeps_its_own():
    built = design("y ~ b + s(z, k = 4) + s(x, by = b, k = 6)", RANKED)
    assert [smooth.name for smooth in mu(built).terms] == ["sz", "sxblo", "sxbmid", "sxbhi"]
    assert built.coding[0].endswith("is a level's own")


def test_a_recipe_that_learned_no_differences_keeps_a_curve_for_every_level():
    built = design("y ~ s(x, k = 5) + s(x, by = b, k = 6)", DATA)
    types = {**built.recipe.types, "b": replace(built.recipe.types["b"], ordered=True)}
    saved = replace(built, recipe=replace(built.recipe, types=types))
    assert_same(mu(saved.encode(RANKED, response=True)), mu(built))


@pytest.mark.parametrize("rows", [slice(30, 3, -4), [5, -1, 5], np.arange(36) % 5 == 0, []])
def test_rows_are_taken_by_slice_position_or_mask(rows):
    assert mu(design("y ~ x", DATA).take(rows)).matrix[:, 1].tolist() == DATA.x.to_numpy()[rows].tolist()


@pytest.mark.parametrize(
    ("term", "x", "in_r"),
    [
        ("round(x, 1)", [0.15, 0.35, 0.45, 0.65, -10.35, 288.65], [0.1, 0.3, 0.4, 0.7, -10.3, 288.6]),
        ("round(x)", [0.5, 1.5, -2.5, 1e20], [0, 2, -2, 1e20]),
        ("round(x, -1)", [15, 25, 26], [20, 20, 30]),
        ("round(x, 400)", [0.15, 0], [0.15, 0]),
        ("floor(log(x, 10))", [10, 1000, 1e15], [1, 3, 15]),
        ("ceiling(log(x, base = 2))", [2**29, 8], [29, 3]),
        ("ifelse(x %in% 1, 5, 7)", [True, False], [5, 7]),
        ("ifelse(x %in% c(TRUE, 2), 5, 7)", [0, 1, 2], [7, 5, 5]),
    ],
)
def test_arithmetic_on_an_edge_falls_as_in_r(term, x, in_r):
    assert predictor(f"y ~ {term}", {"y": np.arange(len(x)), "x": x}).matrix[:, 1].tolist() == in_r


@pytest.mark.parametrize("codes", [[10**400, 1], [1j, 1], np.array([1 + 1j, 2]), [1e200, 1]])
def test_contrasts_that_are_no_usable_numbers_are_refused(codes):
    with pytest.raises(BrmspyError, match="contrasts for a"):
        design("y ~ a", DATA, contrasts={"a": codes})


def test_a_full_basis_with_a_ridge_is_the_smoothing_spline():
    x = np.arange(12.0) ** 1.5
    y = np.sin(x / 6)
    built = design("y ~ s(x, k = 12)", {"y": y, "x": x})
    grid = np.linspace(0, x[-1], 4001)
    dense = mu(built.encode({"x": grid}, response=False)).terms[0].matrix
    curvature = np.diff(dense, 2, axis=0) / (grid[1] - grid[0]) ** 2
    penalty = curvature.T @ curvature * (grid[1] - grid[0])
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(10), atol=1e-3)
    columns = np.hstack([mu(built).matrix, mu(built).terms[0].matrix])
    ridge = np.diag([0, 0, *[5 * penalty[0, 0]] * 10])
    fitted = columns @ np.linalg.solve(columns.T @ columns + ridge, columns.T @ y)
    np.testing.assert_allclose(fitted, make_smoothing_spline(x, y, lam=5)(x), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_smooths_prior_is_as_wide_as_in_brms_whatever_the_units(unit):
    x = np.linspace(0, 1, 100)
    reference, scaled = (predictor("y ~ s(x)", {"y": x, "x": v}).terms[0].matrix for v in (x, (x + 3) * unit))
    np.testing.assert_allclose(scaled @ scaled.T, reference @ reference.T, atol=1e-6)
    assert np.sqrt(np.mean(np.sum(scaled**2, axis=1))) == pytest.approx(BRMS_WIDTH, rel=0.2)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize(
    "codes",
    [
        {1: 0.5, 0: -0.5},
        {0: -0.5, 1: 0.5},
        {"c": {0: -0.5, 1: 0.5}},
        pd.Series([-0.5, 0.5])[::-1],
        pd.DataFrame({"level": [0, 1], "c": [-0.5, 0.5]}).set_index("level"),
    ],
)
def test_contrasts_labelled_with_whole_numbers_are_matched_by_level(codes, order):
    values = np.arange(36) % 2
    data = DATA.assign(f=pd.Categorical(values, order))
    np.testing.assert_array_equal(predictor("y ~ f", data, contrasts={"f": codes}).matrix[:, 1], values - 0.5)


def test_rows_that_may_be_positions_or_levels_are_refused():
    data = DATA.assign(f=pd.Categorical(np.arange(36) % 2, [1, 0]))
    with pytest.raises(BrmspyError, match="positions or its levels"):
        design("y ~ f", data, contrasts={"f": pd.Series([-0.5, 0.5])})
    assert predictor("y ~ f", data, contrasts={"f": [-0.5, 0.5]}).matrix[0, 1] == 0.5


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("I(x / max(x, z))", r"write pmax\(\)"),
        ("I(l & log(z))", r"log\(z\) is not a number"),
        ("I(!log(z))", r"log\(z\) is not a number"),
        ("I(x - mean(x, 0.2))", "too many arguments"),
        ("relevel(factor(k), ref = 2)", "position of the level '10'"),
    ],
)
def test_a_call_that_r_would_read_otherwise_is_refused(right, message):
    with pytest.raises(BrmspyError, match=message):
        design(f"y ~ {right}", DATA)


@pytest.mark.parametrize(
    ("right", "level"),
    [('relevel(factor(k), "2")', "2"), ("relevel(factor(k), 33)", "33"), ("relevel(factor(o), 3)", "3")],
)
def test_a_reference_level_that_is_clear_is_taken(right, level):
    assert design(f"y ~ {right}", DATA).coding[0].endswith(f"reference level {level!r}")


@pytest.mark.parametrize("wrapper", ["({} > 0)", "({} & TRUE)", "({} %in% c(TRUE))", "!!{}"])
def test_deeply_nested_conditions_are_evaluated_once(wrapper, monkeypatch):
    condition = "l"
    for _ in range(8):
        condition = wrapper.format(condition)
    reads, value = [], Evaluator.value
    monkeypatch.setattr(Evaluator, "value", lambda self, node: reads.append(node) or value(self, node))
    np.testing.assert_array_equal(predictor(f"y ~ I({condition})", DATA).matrix[:, 1], DATA["l"])
    assert len(reads) < 100


@pytest.mark.parametrize(
    ("right", "more", "place"),
    [
        ("0 + b + (b | g)", [], "the population-level term b"),
        ("0 + b * x", [], "the population-level term b"),
        ("b + b:x", [], "the population-level term b:x"),
        ("b + (0 + b | g)", [], "the term b by g"),
        ("0 + b", ["sigma ~ b"], "the population-level term b of y"),
        ("b", ["sigma ~ 0 + b"], "the population-level term b of sigma"),
        ("b + b:mo(o)", [], "the term b:mo(o)"),
    ],
)
def test_a_factor_coded_in_two_ways_says_where(right, more, place):
    (line,) = design(f"y ~ {right}", DATA, more=more).coding
    contrasts = "treatment coding, reference level 'lo'"
    assert line == f"b: one coefficient for each level in {place}, and elsewhere {contrasts}"


def test_a_single_level_is_not_called_a_contrast():
    (line,) = design("y ~ col(b, 'hi') + (b | g)", DATA, contrasts={"b": "sum"}).coding
    assert line.endswith("is 1 for that level and 0 otherwise")
