import numpy as np
import pytest

from brmspy.design import aliased_columns, groups_confounded_with_residual
from brmspy.errors import BrmspyError
from tests.design.building import crossed, design, predictor

DATA = crossed()


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("x + z + mm", [["x", "mm"]]),
        ("x + shifted", [["Intercept", "x", "shifted"]]),
        ("x + constant", [["Intercept", "constant"]]),
        ("x + zero", [["zero"]]),
        ("0 + x + shifted", []),
        ("stamp + z", []),
        ("a * b * x", []),
        ("a:l", [["Intercept", "aa1:lFALSE", "aa2:lFALSE", "aa1:lTRUE", "aa2:lTRUE"]]),
    ],
)
def test_aliased_columns_are_found_in_any_units(right, expected, unit):
    x = DATA.x * unit
    data = DATA.assign(
        x=x, mm=10 * DATA.x, shifted=x + 3 * unit, constant=0.1 * unit, zero=0, stamp=x + 1e9 * unit
    )
    built = predictor(f"y ~ {right}", data)
    assert [[built.coefs[k] for k in found] for found in aliased_columns(built.matrix)] == expected


def test_a_constant_outside_the_matrix_counts():
    matrix = predictor("y ~ 0 + a", DATA).matrix
    assert (aliased_columns(matrix), aliased_columns(matrix, with_constant=True)) == ([], [(0, 1)])


def test_columns_beyond_the_number_of_rows_are_aliased():
    assert [found[-1] for found in aliased_columns(np.random.default_rng(0).normal(size=(3, 5)))] == [3, 4]


@pytest.mark.parametrize(
    ("bars", "expected"),
    [
        ("(a * b | g)", ["g"]),
        ("(a + b | g) + (0 + col(a, 1):(col(b, 1) + col(b, 2)) | g)", ["g"]),
        ("(a + b | g)", []),
        ("(1 | g:a:b) + (1 | c)", ["g:a:b"]),
        ("(c * l | g)", []),
    ],
)
def test_effects_that_fit_every_row_are_confounded_with_the_residual(bars, expected):
    assert groups_confounded_with_residual(predictor(f"y ~ {bars}", DATA).groups) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ (1 | lab)", "lab has only one level"),
        ("y ~ (1 | g) + (x | g)", "'Intercept' of g is duplicated"),
        ("y ~ (1 | g:c) + (1 | c:g)", "duplicated"),
        ("y ~ q + q2", "a coefficient of q and q2 would both be named 'q2'"),
        ("y ~ I((x + z) * k) + I(x + z * k)", "both be named"),
        ("mvbind(a_b, ab) ~ 1", "a_b and ab would both be named 'ab'"),
        ("y ~ (offset(x)|g)", "not supported inside"),
        ("y ~ (s(x)|g)", "factor smooth"),
        ("y ~ s(x):g", "by = f"),
        ("y ~ (offset(x) | g)", "not supported inside"),
        ("y ~ x__1", "'__'"),
    ],
)
def test_a_degenerate_design_is_refused(text, message):
    data = DATA.assign(lab="one", q=DATA.o.astype(str), q2=DATA.x, a_b=DATA.x, ab=DATA.z, x__1=DATA.x)
    with pytest.raises(BrmspyError, match=message):
        design(text, data)
