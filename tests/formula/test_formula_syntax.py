import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brmspy.errors import BrmspyError
from brmspy.formula import evaluate, parse_expression, parse_formula, term_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("10 - 3 - 2", 5),
        ("12/3/2", 2),
        ("1e3 + .5 + 2. + 3L", 1005.5),
        ("-7 %% 3", 2),
        ("2 * 7 %/% 2", 6),
        ("!1 > 2 & TRUE", True),
        ("TRUE | FALSE & FALSE", True),
        ("log(8, base = 2)", 3),
        ("`a b` * .z + _z", 7),
        ("(1 > 0) + (2 > 0)", 2),
        ("inv_logit(0)", 0.5),
    ],
)
def test_arithmetic_has_the_precedence_of_r(text, expected):
    assert evaluate(parse_expression(text), {"a b": 2, ".z": 3, "_z": 1}) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["__import__('os')", "np.log(x)", "I.__globals__.__len__()", "eval('1')"])
def test_only_listed_functions_can_be_called(text):
    with pytest.raises(BrmspyError, match="is not known"):
        evaluate(parse_expression(text), {"x": np.ones(2)})


def test_a_users_function_is_called():
    result = evaluate(
        parse_expression("times(x, by = 3)"), {"x": np.arange(2)}, {"times": lambda x, by: x * by}
    )
    assert result.tolist() == [0, 3]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("y ~ x ", "z", "missing operator"),
        ("y ~ x + z", ") + w", "unmatched"),
        ("y ~ 1 + x ", "| g", "parentheses"),
        ("y ~ (x + z", "", "the end"),
        ("y ~ x + ", "", "Expected a name"),
        ("y ~ x + ", "* z", "Expected a name"),
        ("y ~ d", "$x", "column alone"),
        ("y ~ ", "`a b", "backtick"),
        ("y ~ I(f == ", "'a)", "never closed"),
        ("y ~ x ", "− 1", "minus"),
        ("y ~ x ", "~ z", "Unexpected"),
        ("y ", "= x", "Expected '~'"),
        ("y ~ x", "[1]", "Unexpected character"),
        ("y ~ (1|a) ", "(1|b)", "operator"),
        ("y ~ log(x ", "2)", "','"),
    ],
)
def test_a_syntax_error_points_at_its_token(before, after, message):
    with pytest.raises(BrmspyError, match=message) as caught:
        parse_formula(before + after)
    assert str(caught.value).splitlines()[-2:] == [f"  {before}{after}", f"  {' ' * len(before)}^"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x/10", "inside I"),
        ("y ~ 1*x", "no variable"),
        ("y ~ x + (z > 1)", "inside I"),
        ("y ~ x:(1|g)", "only be added"),
        ("y ~ (0|g)", "no effects"),
        ("y ~ (1|1)", "must be columns"),
        ("y ~ offset(x):z", "interaction"),
        ("y ~ x - offset(z)", r"\+ offset\(-x\)"),
        ("y ~ -offset(z) + x", "Cannot remove offset"),
        ("y ~ x + -(w + offset(z))", "Cannot remove"),
        ("y ~ (1 | g - h)", "must be columns"),
        ("y ~ (1|gr(g, pw = w))", "'pw' is not supported"),
        ("y ~ (1|gr(g, dist = 'cauchy'))", "gaussian, student"),
        ("y ~ (1|p|gr(g, id = 'q'))", "another id"),
        ("y | trails(n) ~ 1", "Did you mean 'trials'"),
        ("y | se(a) + se(b) ~ 1", "twice"),
        ("y | trunc() ~ 1", "bound"),
        ("mvbind(a, a) ~ 1", "different"),
        ("3 ~ x", "must be a column"),
        ("y ~ x - (1|g)", "no such group term"),
        ("", "Expected text"),
        (None, "Expected text"),
    ],
)
def test_nothing_is_dropped_silently(text, message):
    with pytest.raises(BrmspyError, match=message):
        parse_formula(text)


def names(count):
    return [f"x{i}" for i in range(count)]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (" + ".join(names(5000)), "20,000"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("-" * 900 + "x", "nested"),
        ("I(" + "x^" * 900 + "x)", "nested"),
        ("*".join(names(40)), "2,000 terms"),
        (f"({'+'.join(names(900))})^9", "2,000 terms"),
        (f"(1 | {'+'.join(names(300))})", "200 group"),
    ],
    ids=range(7),
)
def test_a_formula_past_a_limit_is_refused(right, message):
    with pytest.raises(BrmspyError, match=message):
        parse_formula(f"y ~ {right}")


def test_a_long_formula_within_the_limits_parses():
    formula = parse_formula("y ~ " + " + ".join(names(1900)))
    assert len(formula.population.terms) == 1900
    assert hash(parse_formula(str(formula) + " ")) == hash(formula)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(1 + x | a + b)", ["(1 + x | a)", "(1 + x | b)"]),
        ("(1 | a/b/c)", ["(1 | a)", "(1 | a:b)", "(1 | a:b:c)"]),
        ("(1 | b) + (1 | a:b)", ["(1 | b)", "(1 | a:b)"]),
        ("(x || g) + ((0 + z | g) + w)", ["(x || g)", "(0 + z | g)"]),
        ("x + + (1 | g)", ["(1 | g)"]),
        ("+(1 | g) + +(+(1 | h))", ["(1 | g)", "(1 | h)"]),
        ("(x - 1 + (1 | g))", ["(1 | g)"]),
        ("(1 + x |p| g)", ["(1 + x |p| g)"]),
        ("(x | gr(g, cor = FALSE))", ["(x || g)"]),
        ("(x | gr(g, id = 'p', dist = 'student'))", ['(x |p| gr(g, dist = "student"))']),
        ("(1 |2| g)", ['(1 | gr(g, id = "2"))']),
        ("(1 | `my group`)", ["(1 | `my group`)"]),
    ],
)
def test_group_terms_expand_over_their_factors(text, expected):
    assert list(map(str, parse_formula(f"y ~ {text}").groups)) == expected


def test_group_terms_can_be_replaced():
    formula = parse_formula("k | trials(n) ~ (1 | g) + a * b - 1 + offset(z)")
    assert str(formula.with_groups(["(x || h)"])) == "k | trials(n) ~ a * b - 1 + offset(z) + (x || h)"
    assert str(parse_formula("y ~ (1 | g) - 1").with_groups([])) == "y ~ 1 - 1"


def test_a_slope_is_named_like_its_population_term():
    formula = parse_formula("y ~ a * b + (b * a | g)")
    assert list(map(term_text, formula.group_terms(formula.groups[0]).terms)) == ["b", "a", "a:b"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + z", "y | se(s) ~ a + b + z + a:b + (1 | g) + (1 | h)"),
        ("~ . - a:b - (1 | h)", "y | se(s) ~ a + b + (1 | g)"),
        ("log(.) | weights(w) ~ x", "log(y) | se(s) + weights(w) ~ x"),
        ("v ~ (. - a:b):z", "v ~ a:z + b:z + (1 | g) + (1 | h)"),
        (". ~ . - 1", "y | se(s) ~ 0 + a + b + a:b + (1 | g) + (1 | h)"),
    ],
)
def test_update_fills_in_the_dots(change, expected):
    assert str(parse_formula("y | se(s) ~ a * b + (1 | g + h)").update(change)) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . * b", "y ~ x + b + x:b + offset(z) + (1 | g)"),
        (". ~ b:.", "y ~ b:x + offset(z) + (1 | g)"),
        (". ~ (. + b)^2", "y ~ x + b + x:b + offset(z) + (1 | g)"),
        (". ~ . - offset(z)", "y ~ x + (1 | g)"),
        (". ~ . + + (1 | h) - x", "y ~ 1 + offset(z) + (1 | g) + (1 | h)"),
    ],
)
def test_an_update_keeps_an_offset_out_of_interactions(change, expected):
    assert str(parse_formula("y ~ x + offset(z) + (1 | g)").update(change)) == expected


@pytest.mark.parametrize("change", [". ~ . - w", ". ~ . + -x", ". ~ . - offset(x)", ". ~ . - x:z"])
def test_an_update_that_removes_nothing_is_refused(change):
    with pytest.raises(BrmspyError, match="Cannot remove"):
        parse_formula("y ~ x + z").update(change)


variables = st.sampled_from(
    [
        "a",
        "b.c",
        "`d e`",
        "`TRUE`",
        "größe",
        "हिंदी",
        "log(x + 1e-9)",
        "I(-x^2)",
        "I(f != 'a\"\\\\')",
        "col(f, 1)",
    ]
)
terms = st.recursive(
    variables,
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from(["+", "*", ":", "/", " %in% "]), inner),
    max_leaves=5,
)
bars = st.builds(
    "+({}{}{})".format,
    terms,
    st.sampled_from(["|", "||", "|p|"]),
    st.sampled_from(["g", "g/h", "gr(g,dist='student')"]),
)
lefts = st.sampled_from(["y", "-1000/rt", "mvbind(a,log(b))|weights(w)+trunc(lb=-1)", ""])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(lefts, terms, st.lists(bars, max_size=2))
def test_formulas_print_and_parse_back(left, population, groups):
    formula = parse_formula(f"{left}~{population}{''.join(groups)}")
    assert parse_formula(str(formula)) == formula
    rewritten = formula.with_groups(formula.groups)
    assert (rewritten.population, rewritten.groups) == (formula.population, formula.groups)


def test_an_ordinary_design_imports_nothing_heavy():
    script = (
        "import sys; from brmspy.design import *; from brmspy.formula import *;"
        "response = ResponseFormula({'mu': parse_formula('y ~ poly(x, 2)')});"
        "build_design([response], {'y': [1, 2, 4], 'x': [1, 2, 3]});"
        "print({'formulae', 'scipy.interpolate', 'scipy.stats', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
