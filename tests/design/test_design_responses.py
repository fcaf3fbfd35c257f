import numpy as np
import pandas as pd
import pytest

from brmspy.errors import BrmspyError
from tests.design.building import design, observations

RT = np.array([199.001, 250.0, 480.0, 9000.0])


@pytest.mark.parametrize(
    ("left", "name", "slope"),
    [
        ("rt", "rt", np.ones(4)),
        ("log(rt)", "logrt", 1 / RT),
        ("-1000/rt", "X1000rt", 1000 / RT**2),
        ("log(rt - 199)", "logrt199", 1 / (RT - 199)),
        ("I(1/sqrt(rt))", "I1sqrtrt", 0.5 * RT**-1.5),
        ("scale(log(rt))", "scalelogrt", 1 / RT / np.log(RT).std(ddof=1)),
        ("cube(rt)", "cubert", 3 * RT**2),
        ("I(exp(rt/1000))", "Iexprt1000", np.exp(RT / 1000) / 1000),
    ],
)
def test_a_monotone_response_has_its_jacobian(left, name, slope):
    built = design(f"{left} ~ 1", {"rt": RT}, functions={"cube": lambda x: x**3})
    column, jacobian = built.log_jacobian(0)
    assert (built.responses[0].name, column) == (name, "rt")
    np.testing.assert_allclose(jacobian, np.log(slope), atol=1e-7)
    np.testing.assert_allclose(built.take([2, 0]).log_jacobian(0)[1], np.log(slope[[2, 0]]), atol=1e-7)


@pytest.mark.parametrize(
    "left", ["I((rt - 300)^2)", "rt/n", "pmin(rt, 500)", "round(rt)", "1/(rt - 300)", "rt > 300"]
)
def test_other_responses_have_no_jacobian(left):
    assert design(f"{left} ~ 1", {"rt": RT, "n": [1, 2, 3, 4]}).log_jacobian(0) is None


@pytest.mark.parametrize(
    ("kind", "values", "categories", "codes"),
    [
        ("binary", [1, 1], ("0", "1"), [1, 1]),
        ("binary", [False, False], ("FALSE", "TRUE"), [0, 0]),
        ("binary", ["wrong", "correct"], ("correct", "wrong"), [1, 0]),
        ("binary", [1.0, -1.0], ("-1", "1"), [1, 0]),
        ("binary", pd.Categorical(["hit"], ["miss", "hit"]), ("miss", "hit"), [1]),
        ("ordinal", [3, 1, 4], ("1", "2", "3", "4"), [2, 0, 3]),
        ("ordinal", [-1, 1], ("-1", "0", "1"), [0, 2]),
        ("ordinal", pd.Categorical([1, 3], [1, 2, 3, 4], ordered=True), ("1", "2", "3", "4"), [0, 2]),
        ("categorical", ["yes", "n/a!", "No"], ("n/a!", "No", "yes"), [2, 0, 1]),
        (
            "categorical",
            pd.Categorical(["long", "short"], ["short", "mid", "long"]),
            ("short", "long"),
            [1, 0],
        ),
    ],
)
def test_categories_and_codes(kind, values, categories, codes):
    first = design("y ~ 1", {"y": values}, kind)
    for built in (first, design("y ~ 1", first.data, kind)):
        found = built.responses[0].observations
        assert (found.categories, found.y.tolist()) == (categories, codes)


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("binary", [0, 1, 2], "trials"),
        ("binary", ["a", "a"], "0 and 1"),
        ("ordinal", ["lo", "hi"], "needs an order"),
        ("ordinal", [1, 2.5], "whole number"),
        ("ordinal", [1, 10**9], "limit"),
        ("categorical", ["a"], "has 1"),
        ("real", ["1.5", "fast"], "'fast'"),
        ("real", ["1,5", "2,5"], "decimal=','"),
        ("real", [1, np.inf], "finite"),
    ],
)
def test_a_response_of_the_wrong_kind_is_refused(kind, values, message):
    with pytest.raises(BrmspyError, match=message):
        design("y ~ 1", {"y": values}, kind)


DATA = {
    "y": [1.0, 2, 3, 4],
    "n": [4, 4, 6, 6],
    "how": ["none", "left", "right", "interval"],
    "end": [np.nan, np.nan, np.nan, 5],
}


def test_response_terms():
    found = observations(
        "y | trials(n) + weights(n, scale = TRUE) + se(n/2, sigma = TRUE) + trunc(ub = 9) ~ 1", DATA
    )
    np.testing.assert_allclose([found.trials, found.weights * 5, found.se * 2], [DATA["n"]] * 3)
    assert (found.se_adds_to_sigma, found.lower, found.upper.tolist()) == (True, None, [9] * 4)


def test_only_interval_censored_rows_need_an_upper_end():
    found = observations("y | cens(how, end) ~ 1", DATA)
    assert (found.censoring.tolist(), found.interval_end[3]) == ([0, -1, 1, 2], 5)
    assert observations("y | cens(y > 2) ~ 1", DATA).censoring.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("trials(n/4)", "whole number"),
        ("weights(-n)", "negative"),
        ("weights(0)", "every row"),
        ("se(y - 1)", "positive"),
        ("cens(n)", "not one of"),
        ("cens(how)", "upper end"),
        ("cens(how, y)", "above the response"),
        ("trunc(lb = 2)", r"excludes the response in 1 row \(index 0\)"),
        ("trunc(9, 0)", "below its upper"),
    ],
)
def test_a_faulty_response_term_is_named(term, message):
    with pytest.raises(BrmspyError, match=message):
        design(f"y | {term} ~ 1", DATA)
