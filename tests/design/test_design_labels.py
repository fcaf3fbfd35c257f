"""Where an order comes from, which labels are ordinary, and what their coefficients are called."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brmspy as bp
from brmspy.design import coefficient_name
from brmspy.errors import BrmspyError
from tests.design.building import assert_same, design, mu, observations, predictor

SCALE = ["lo", "mid", "hi"]
RATINGS = ["mid", "hi", "lo", "lo", "hi", "mid"]
# As pd.read_spss gives a scale of which only the ends are labelled.
SPSS = pd.Series(["1 Not at all", 2.0, 3.0, 4.0, "5 Very much", 2.0]).astype("category")


def with_response(**columns):
    return {"y": np.sin(np.arange(len(next(iter(columns.values()))))), **columns}


def repeated(rows):
    return with_response(f=np.repeat(list(rows), list(rows.values())))


@pytest.mark.parametrize(
    "column",
    [
        SPSS,
        RATINGS,
        pd.Categorical(RATINGS, SCALE),
        pa.array(RATINGS).dictionary_encode(),
        pl.Series(RATINGS, dtype=pl.Categorical),
        pl.Series(["lo", "hi", "mid", *RATINGS], dtype=pl.Categorical).to_pandas()[3:].array,
    ],
)
def test_labels_have_no_order_unless_it_is_declared(column):
    for text, kind in (("r ~ 1", "ordinal"), ("y ~ mo(r)", "real"), ("y ~ mo(factor(r))", "real")):
        with pytest.raises(BrmspyError, match="needs an order.*ordered=True"):
            design(text, with_response(r=column), kind)


@pytest.mark.parametrize(
    ("written", "column"),
    [
        ("r", pd.Categorical(RATINGS, SCALE, ordered=True)),
        ("r", pl.Series(RATINGS, dtype=pl.Enum(SCALE))),
        ("r", pl.Series(RATINGS, dtype=pl.Enum(SCALE)).to_arrow()),
        ("factor(r, levels = c('lo', 'mid', 'hi'))", RATINGS),
        ("ordered(r, c('lo', 'mid', 'hi'))", RATINGS),
        ("ordered(r)", pd.Categorical(RATINGS, SCALE)),
        ("r", ["9", "10", "8", "8", "10", "9"]),
        ("r", pd.Categorical([9, 10, 8, 8, 10, 9], [9, 10, 8])),
        ("r", np.array([0.2, 0.3, 0.1, 0.1, 0.1 + 0.2, 0.2]) / 0.1),
    ],
)
def test_an_order_comes_from_numbers_or_a_declaration(written, column):
    data, ranks = with_response(r=column), [SCALE.index(each) for each in RATINGS]
    assert observations(f"{written} ~ 1", data, "ordinal").y.tolist() == ranks
    built = design(f"y ~ mo({written})", data)
    for each in (built, built.encode(data, response=False)):
        assert mu(each).terms[0].codes.tolist() == ranks


def test_a_partly_labelled_scale_can_be_ordered_as_the_message_shows_its_levels():
    left = "ordered(r, levels = c('1 Not at all', '2', '3', '4', '5 Very much'))"
    assert observations(f"{left} ~ 1", {"r": SPSS}, "ordinal").y.tolist() == [0, 1, 2, 3, 4, 1]


def test_a_stata_file_keeps_the_order_of_its_codes():
    file = io.BytesIO()
    labels = {"r": {1: "Never", 4: "Always"}, "age": {99: "Refused"}}
    ages = [*range(20, 55), 99]
    pd.DataFrame(with_response(r=[4, 2, 1, 3] * 9, age=ages)).to_stata(file, value_labels=labels)
    data = pd.read_stata(io.BytesIO(file.getvalue()))
    assert observations("r ~ 1", data, "ordinal").categories == ("Never", "2", "3", "Always")
    with pytest.raises(BrmspyError, match="age looks like numbers.*'Refused'"):
        design("y ~ age", data)


def test_a_categorical_of_many_floats_is_treated_like_numbers_in_text():
    data = pd.DataFrame(with_response(age=pd.Categorical(np.arange(18.0, 51))))
    with pytest.raises(BrmspyError, match=r"pd.to_numeric.*factor\(age\)"):
        design("y ~ age", data)
    assert predictor("y ~ age", data.assign(age=pd.to_numeric(data.age))).coefs == ("Intercept", "age")
    assert len(predictor("y ~ factor(age)", data).coefs) == 33
    assert len(predictor("y ~ age", data, contrasts={"age": "sum"}).coefs) == 33
    assert len(predictor("y ~ (1 | age)", data).groups[0].levels) == 33


@pytest.mark.parametrize("ids", [np.arange(33), np.arange(33).astype(str)])
def test_a_categorical_of_many_identifiers_is_a_factor(ids):
    assert len(predictor("y ~ id", with_response(id=pd.Categorical(ids))).coefs) == 33


@pytest.mark.parametrize(
    "rows",
    [
        {"AA": 81, "Aa": 18, "aa": 1},
        {"AA": 81, "Aa": 18, "aa": 1, "unknown": 10},
        {"AABB": 90, "AaBb": 9, "aabb": 1},
        {"i": 50, "I": 9, "e": 30, "E": 2, "a": 80},
        {"n": 300, "N": 10, "t": 250, "k": 100},
        {"AIDS": 4, "aids": 4, "nan": 4, "null": 4, **{f"word{i}": 4 for i in range(300)}},
        {"bill": 30, "Bill": 1, **{f"word{i}": 1 + 100 // (i + 1) for i in range(300)}},
        {"AABB": 90, "AaBb": 9, "aabb": 1, "unknown": 40},
        {"word": 40, "WORD": 37, "nonword": 41},
        {"3": 3, "4": 49, "5": 2, "6": 31, "8": 7, "rotary": 1},
        {"k": 20, "k'": 2, "t": 20, "t'": 9},
        {"low freq": 9, "lowfreq": 9, "high": 9},
    ],
)
def test_labels_that_resemble_each_other_stay_apart(rows):
    data = repeated(rows)
    for text in ("y ~ f", "y ~ 0 + f + (1 | f)"):
        built = design(text, data)
        assert len(set(mu(built).coefs)) == len(rows)
        assert_same(built.encode(data, response=True).responses, built.responses)


@pytest.mark.parametrize(
    "rows",
    [
        {"yes": 25, "Yes": 25, "no": 50},
        {"yes": 50, "Yes": 1, "no": 30, "No": 20},
        {"male": 40, "MALE": 12, "female": 45},
        {**{f"s{i}": 10 for i in range(40)}, "s1": 5, "S1": 5},
    ],
)
def test_a_level_that_two_spellings_split_is_refused(rows):
    for text in ("y ~ f", "y ~ (1 | f)"):
        with pytest.raises(BrmspyError, match="differ only in case"):
            design(text, repeated(rows))
        design(text, pd.DataFrame(repeated(rows)).astype({"f": "category"}))


def test_a_few_new_words_may_differ_from_known_ones_in_case():
    built = design("y ~ (1 | f)", repeated({"AIDS": 2, "cat": 2}))
    new = {"f": ["aids", *(f"word{i}" for i in range(30))]}
    assert mu(built.encode(new, response=False, allow_new_levels=True)).groups[0].index.min() == 2


def test_doses_of_any_size_are_numbers():
    doses = [2.125, 5.375, 12.625, *range(100, 901, 25)]
    assert predictor("y ~ dose", with_response(dose=doses)).matrix[:, 1].tolist() == doses


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sets(st.text("k'?(.+P", min_size=1, max_size=3), min_size=2, max_size=6))
def test_every_level_has_a_name_of_its_own(levels):
    coefs = predictor("y ~ 0 + f", with_response(f=pd.Categorical(sorted(levels)))).coefs
    assert len(set(map(coefficient_name, coefs))) == len(levels)


def test_a_level_is_not_named_like_the_reference_and_a_prior_finds_it():
    data = repeated({"k": 3, "k'": 3, "t": 3, "t'": 3})
    built = design("y ~ f", data)
    assert mu(built).coefs == ("Intercept", "fk.", "ft", "ft.")
    assert """"k'" is 'k.'""" in built.coding[0]
    for written in ("ft'", "ft."):
        table = bp.get_prior("y ~ f", data, prior=bp.set_prior("normal(0, 7)", coef=written))
        assert table["coef"][table["prior"] == "normal(0, 7)"].tolist() == ["ft."]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_counts_that_were_computed_lose_their_rounding_error(dtype):
    shares = (np.arange(101) / 100).astype(dtype)
    data = pd.DataFrame({"p": shares, "n": 100, "k": shares * 100, "m": 0.07 * 100 / 7 * 100})
    for left in ("p * n | trials(n)", "k | trials(m)"):
        found = observations(f"{left} ~ 1", data, "count")
        assert (found.y.tolist(), set(found.trials)) == (list(range(101)), {100})
    with pytest.raises(BrmspyError, match="such as 0.001"):
        bp.get_prior("p * n + 0.001 | trials(101) ~ 1", data, family="binomial")
