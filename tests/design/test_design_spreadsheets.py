"""Files as people and spreadsheets save them, read with the defaults of `pd.read_csv`."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brmspy as bp
from brmspy.errors import BrmspyError
from tests.design.building import design, predictor

FORMULA = "rt ~ day + cond + (1 | subj)"
CLEAN = pd.DataFrame(
    {
        "rt": np.random.default_rng(1).lognormal(6.4, 0.5, 60).astype(int),
        "day": np.tile(np.arange(-2, 3), 12),
        "cond": ["cold", "warm"] * 30,
        "subj": np.repeat(np.arange(1, 7), 10),
    }
)


def reread(data, above="", **options):
    return pd.read_csv(io.StringIO(above + data.to_csv(index=False)), **options)


def with_cell(column, value, rows=(2,)):
    data = CLEAN.astype(object)
    data.loc[list(rows), column] = value
    return reread(data)


@pytest.mark.parametrize("cell", ["about 1", "1 day", "O", "-1?", "-"])
def test_a_stray_cell_does_not_turn_a_number_of_few_values_into_a_factor(cell):
    data = with_cell("day", cell)
    with pytest.raises(BrmspyError, match=r"day looks like numbers.*factor\(day\)") as caught:
        design(FORMULA, data)
    assert repr(cell) in str(caught.value)
    assert len(predictor("rt ~ factor(day)", data).coefs) == 6


@pytest.mark.parametrize("mark", ["?", "-"])
def test_a_mark_for_missing_numbers_is_refused_however_frequent(mark):
    with pytest.raises(BrmspyError, match="coerce"):
        design(FORMULA, with_cell("day", mark, range(20)))


@pytest.mark.parametrize(
    "levels",
    [["0", "10", "control"], ["1", "2", "3+"], ["10%", "20%"], ["-", "0", "+"], ["1", "2"], ["go", "go."]],
)
def test_labels_that_share_the_rows_stay_a_factor(levels):
    assert len(predictor("rt ~ f", CLEAN.assign(f=np.resize(levels, 60))).coefs) == len(levels)


def test_a_rare_open_category_stays_a_level():
    assert len(predictor("rt ~ day", with_cell("day", "3+")).coefs) == 6


@pytest.mark.parametrize(
    "rows",
    [
        {"3": 3, "4": 40, "6": 16, "rotary": 1},
        {"1": 27, "2": 27, "1OT": 6},
        {"1": 30, "2": 24, "3": 4, ">3": 2},
        {"≤1": 1, "2": 30, "3": 29},
        {"1": 19, "2": 19, "3": 19, "neutral": 3},
        {"1": 20, "2": 20, "missing": 20},
        {"1": 30, "2": 29, "3 or more": 1},
        {"1": 30, "2": 29, "other": 1},
        {"0": 12, "1": 12, "2": 12, "3": 12, "4": 11, "more than 4": 1},
        {"1": 30, "2": 29, "3-5": 1},
        {"2015": 12, "2016": 12, "2017": 12, "2018": 12, "2019": 11, "2020/21": 1},
        {"null": 20, "25%": 20, "50%": 20},
        {"null": 20, "25": 20, "50": 20},
        {"n/a": 20, "25%": 20, "50%": 20},
        {"1": 20, "1,2": 20, "1,2,3": 20},
    ],
)
def test_a_rare_category_among_numbered_ones_stays_a_level(rows):
    labels = np.repeat(list(rows), list(rows.values()))
    assert len(predictor("rt ~ f", CLEAN.assign(f=labels)).coefs) == len(rows)


def test_numbered_conditions_stay_a_factor_when_the_fillers_have_no_response():
    data = CLEAN.assign(f=np.resize(["filler", "1", "2", "3"], 60), rt=CLEAN.rt.mask(CLEAN.index % 4 == 0))
    assert predictor("rt ~ f", data).coefs == ("Intercept", "f2", "f3")


def test_the_words_of_a_text_keep_their_punctuation():
    words = np.resize(["the", "dog"] * 8 + ["dog.", "ran,", "home.", "ran"], 60)
    assert len(predictor("rt ~ (1 | word)", CLEAN.assign(word=words)).groups[0].levels) == 6


def test_a_last_count_that_equals_the_few_before_it_is_not_a_total():
    assert len(design("y ~ 1", {"y": [0, 0, 1] * 7 + [7]}).data) == 22


def test_a_declared_factor_is_taken_as_it_is():
    data = with_cell("day", "#DIV/0!").astype({"day": "category"})
    assert len(predictor("rt ~ day", data).coefs) == 6


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda day: f"{day / 2}".replace(".", ","), "decimal=','"),
        (lambda day: f"{day}".replace("-", "−"), "'−1'.*plain digits"),
    ],
)
def test_numbers_in_another_notation_are_named_and_never_coerced_away(write, message):
    data = reread(CLEAN.assign(day=CLEAN.day.map(write)))
    for call in (
        lambda: design(FORMULA, data),
        lambda: design("day ~ cond", data),
        lambda: design(FORMULA, CLEAN).encode(data, response=False),
    ):
        with pytest.raises(BrmspyError, match=message) as caught:
            call()
        assert "coerce" not in str(caught.value)


@pytest.mark.parametrize(("formula", "unit"), [("rt ~ cond", "ms"), ("cond ~ day", "days")])
def test_a_row_of_units_is_named_though_it_is_dropped(formula, unit):
    data = reread(pd.concat([pd.DataFrame({"rt": ["ms"], "day": ["days"]}), CLEAN]))
    with pytest.raises(BrmspyError, match=f"holds '{unit}'"):
        bp.get_prior(formula, data, family="gaussian" if unit == "ms" else "bernoulli")


def test_a_stray_cell_in_a_rating_is_named():
    with pytest.raises(BrmspyError, match=r"read as text. It holds '\?'"):
        bp.get_prior("day ~ cond", with_cell("day", "?"), family="cumulative")


@pytest.mark.parametrize("column", CLEAN)
def test_a_spreadsheet_error_is_refused_in_any_column(column):
    data = with_cell(column, "#DIV/0!")
    with pytest.raises(BrmspyError, match=f"'{column}' holds the spreadsheet error"):
        design(FORMULA, data)
    assert design(FORMULA, reread(data, na_values=["#DIV/0!"])).dropped.count == 1


@pytest.mark.parametrize(
    "cell", ["cold.", "cold,", "ｃｏｌｄ", "co\u200bld", "cold\x01", "\x1b[32mcold\x1b[0m"]
)
def test_a_slip_in_a_label_does_not_make_a_level(cell):
    with pytest.raises(BrmspyError, match="Column 'cond' has the levels.*replace"):
        design(FORMULA, with_cell("cond", cell))


def test_phonetic_symbols_stay_apart():
    sounds = np.resize(["th"] * 7 + ["tʰ", "t'", "t"], 60)
    assert len(predictor("rt ~ sound", CLEAN.assign(sound=sounds)).coefs) == 4


@pytest.mark.parametrize("gap", [False, True])
def test_a_row_of_totals_is_refused(gap):
    data = CLEAN.assign(day=CLEAN.day.mask(gap & (CLEAN.index == 4)))
    totals = pd.DataFrame([{"rt": data.rt.sum(), "day": 2, "subj": "Total"}, {}])
    data = reread(pd.concat([data, totals]))
    with pytest.raises(BrmspyError, match="last row of 'rt'.*totals"):
        design("rt ~ day + (1 | subj)", data)
    assert design("rt ~ cond", data).dropped.count == 2


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, 2**32), st.integers(3, 200), st.floats(-3, 7), st.integers(0, 3))
def test_skewed_measurements_and_sparse_counts_are_accepted(seed, size, centre, decimals):
    values = np.random.default_rng(seed).lognormal(centre, 1, size).round(decimals)
    assert design("y ~ 1", {"y": values}).data.y.tolist() == values.tolist()


@pytest.mark.parametrize("above", ["Study 1,,,\n,,,\n", "Study 1\n", "sep=,\n", "Values,,Labels,\n"])
def test_lines_above_the_header_are_named(above):
    with pytest.raises(BrmspyError, match="no column 'rt'.*skiprows"):
        design(FORMULA, reread(CLEAN, above))
