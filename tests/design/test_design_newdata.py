"""New data and folds go through the frozen recipe."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brmspy.errors import BrmspyError
from tests.design.building import assert_same, crossed, design, mu

DATA = crossed()
FORMULAS = [
    "scale(y) | weights(x, scale = TRUE) + cens(l) + trunc(ub = 9) ~ 0 + b * x + (1 + l | g/c)",
    "y ~ poly(x, 3):c + I(scale(z)^2) + I(x - mean(x)) + offset(log(k)) + (col(b, 2) || g)",
    "mvbind(y, z) ~ factor(k) + relevel(c, 'w') + I(b != 'hi') + ifelse(l, 'p', 'q') + mo(o) * a",
    "y ~ a + s(x, by = a) + s(z, by = k, k = 4)",
]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(FORMULAS), st.lists(st.integers(0, 35), min_size=1, max_size=6))
def test_any_training_rows_encode_as_they_did(text, rows):
    built = design(text, DATA, more=["sigma ~ scale(x) + (1 | g)"], contrasts={"b": "sum"})
    encoded, taken = built.encode(DATA.iloc[rows], response=True), built.take(rows)
    assert_same(encoded.responses, taken.responses)
    assert encoded.data.index.tolist() == taken.data.index.tolist() == taken.positions.tolist() == rows
    np.testing.assert_array_equal(mu(taken).matrix, mu(built).matrix[rows])
    np.testing.assert_array_equal(mu(taken).centres, mu(built).centres)


def test_a_design_pickles():
    built = design(FORMULAS[2], DATA)
    assert_same(pickle.loads(pickle.dumps(built)).encode(DATA, response=True).responses, built.responses)


@pytest.mark.parametrize("trained", [int, str, "category"])
@pytest.mark.parametrize("new", [int, float, str])
def test_new_levels_follow_the_training_levels(trained, new):
    built = design("y ~ (1 | g)", DATA.astype({"g": trained}), more=["sigma ~ (1 | g)"])
    newdata = {"g": [new(value) for value in (999, 102, 999, 998)]}
    for part in built.encode(newdata, response=False, allow_new_levels=True).responses[0].predictors.values():
        assert part.groups[0].levels[5:] == ("106", "998", "999")
        assert part.groups[0].index.tolist() == [7, 1, 7, 6]
    with pytest.raises(BrmspyError, match=r"'999'.*allow_new_levels"):
        built.encode(newdata, response=False)


def test_a_missing_group_is_a_new_level_where_those_are_allowed():
    built = design("y ~ x + (1 | g)", DATA)
    for newdata in ({"x": 1}, {"x": 1, "g": [np.nan]}, {"x": 1, "g": [None]}):
        assert mu(built.encode(newdata, response=False, allow_new_levels=True)).groups[0].index.tolist() == [
            6
        ]


def test_groups_left_out_need_no_columns_and_add_nothing():
    built = design("y | trials(k) + weights(o) ~ x + (z | g) + (1 | c)", DATA)
    encoded = built.encode({"x": 2, "c": "v", "k": 5}, response=False, groups=["c"])
    left_out, kept = mu(encoded).groups
    assert (left_out.matrix.tolist(), kept.index.tolist()) == ([[0, 0]], [1])
    found = encoded.responses[0].observations
    assert (np.isnan(found.y).all(), found.trials.tolist(), found.weights) == (True, [5], None)


@pytest.mark.parametrize(("right", "column", "level"), [("(1 | g)", "g", 103), ("c", "c", "w")])
def test_a_level_lost_to_missing_values_is_named_as_such(right, column, level):
    data = DATA.assign(y=DATA.y.mask(DATA[column] == level))
    with pytest.raises(BrmspyError, match=f"'{level}' was dropped from the fit for missing values"):
        design(f"y ~ {right}", data).encode(data, response=False)


def test_new_data_take_the_training_types():
    built = design("y ~ l + x + factor(k)", DATA)
    encoded = built.encode({"l": [1, 0], "x": ["2.5", "3"], "k": ["10", "33"]}, response=False)
    assert mu(encoded).matrix.tolist() == [[1, 1, 2.5, 1, 0], [1, 0, 3, 0, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"c": "zzz"}, "known levels are 'u', 'v', 'w'"),
        ({"l": 2}, "True and False"),
        ({"x": "big"}, "held numbers"),
        ({"x": np.nan}, "'x' is missing in 36 rows"),
        ({"o": 5}, "known levels are '1'"),
        ({"x": 0}, "finite"),
    ],
)
def test_faulty_new_data_are_refused_even_where_new_groups_are_allowed(change, message):
    with pytest.raises(BrmspyError, match=message):
        design("y ~ c + l + log(x) + mo(o)", DATA).encode(
            DATA.assign(**change), response=False, allow_new_levels=True
        )


def test_a_function_that_reads_other_rows_cannot_encode_new_data():
    functions = {"cube": lambda x: x**3, "centred": lambda x: x - x.mean(), "shifted": lambda x: x - x.min()}
    assert (
        mu(design("y ~ cube(x)", DATA, functions=functions).encode({"x": 2}, response=False)).matrix[0, 1]
        == 8
    )
    for right in ("centred(x)", "shifted(o)"):
        with pytest.raises(BrmspyError, match="depends on the other rows"):
            design(f"y ~ {right}", DATA, functions=functions).encode(DATA[:1], response=False)


def test_a_smooth_goes_on_in_a_straight_line():
    far = mu(design("y ~ s(x)", DATA).encode({"x": [11 - 1e-3, 11, 12, 13]}, response=False)).terms[0].matrix
    np.testing.assert_allclose([far[3] - far[2], (far[1] - far[0]) / 1e-3], [far[2] - far[1]] * 2, atol=1e-4)


@pytest.mark.parametrize(
    "right",
    ["ifelse(c == 'v', 0.5, -0.5)", "I('v' != c)", "I(c %in% c('u', 'v'))", "I(relevel(c, 'w') == 'v')"],
)
def test_a_comparison_refuses_an_unseen_level(right):
    built = design(f"y ~ {right}", DATA)
    assert_same(mu(built.encode(DATA[:1], response=True)).matrix, mu(built).matrix[:1])
    for values in (["v", "V"], ["zzz"], [1, 2]):
        with pytest.raises(BrmspyError, match="has not seen.*known levels"):
            built.encode({"c": values}, response=False, allow_new_levels=True)


def test_two_columns_are_compared_on_new_labels_but_not_on_respelled_ones():
    built = design("y ~ I(c == d)", DATA.assign(d=["u", "v"] * 18))
    assert mu(built.encode({"c": ["p", "q"], "d": "p"}, response=False)).matrix[:, 1].tolist() == [1, 0]
    with pytest.raises(BrmspyError, match="'U'.*'u'"):
        built.encode({"c": "U", "d": "u"}, response=False)


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.g, "D")
BERLIN = DAYS.dt.tz_localize("Europe/Berlin")


@pytest.mark.parametrize("allow", [False, True])
@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (DATA.g.map("{:05}".format), DATA.g),
        (DATA.g, DATA.g.map("{}.0".format)),
        (DATA.g.map("s{}".format), DATA.g.map("S{}".format)),
        (DATA.g.map("s{}".format), DATA.g.map("s0{}".format)),
        ((DATA.g / 10).astype("float32").astype(float), DATA.g / 10),
        (BERLIN, BERLIN.dt.tz_convert("UTC")),
        (BERLIN, DAYS),
        (DAYS, BERLIN),
    ],
)
def test_a_known_group_written_another_way_is_not_a_new_one(trained, new, allow):
    built = design("y ~ (1 | g:c)", DATA.assign(g=trained))
    with pytest.raises(BrmspyError, match="g has the level '.*' in the new data, and had '.*' when"):
        built.encode(DATA.assign(g=new), response=False, allow_new_levels=allow)


def test_times_keep_their_zone_and_the_next_hour_is_a_new_group():
    built = design("y ~ (1 | g)", data := DATA.assign(g=BERLIN))
    assert_same(built.encode(pl.from_pandas(data), response=True).responses, built.responses)
    later = {"g": BERLIN + pd.Timedelta(hours=1)}
    assert mu(built.encode(later, response=False, allow_new_levels=True)).groups[0].index.min() == 6
    with pytest.raises(BrmspyError, match="known levels are '2020-04-11"):
        built.encode(later, response=False)


@pytest.mark.parametrize(("known", "new"), [("Rose", "rose"), ("1.1", "1.10")])
def test_a_categorical_of_text_keeps_a_new_group_apart(known, new):
    built = design("y ~ (1 | g)", DATA.assign(g=[known, "other"] * 18))
    with pytest.raises(BrmspyError, match="Categorical of text"):
        built.encode({"g": [known, new]}, response=False, allow_new_levels=True)
    declared = {"g": pd.Categorical([known, new])}
    groups = mu(built.encode(declared, response=False, allow_new_levels=True)).groups[0]
    assert [groups.levels[each] for each in groups.index] == [known, new]
    with pytest.raises(BrmspyError, match="allow_new_levels"):
        built.encode(declared, response=False)


def test_a_categorical_of_numbers_has_no_spelling_to_keep():
    built = design("y ~ (1 | g)", DATA.assign(g=DATA.g.map("{:05}".format)))
    with pytest.raises(BrmspyError, match="in the new data, and had"):
        built.encode({"g": DATA.g.astype("category")}, response=False, allow_new_levels=True)
