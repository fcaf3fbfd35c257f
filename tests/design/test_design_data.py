"""Data frames as users have them."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brmspy.errors import BrmspyError
from tests.design.building import assert_same, crossed, design, mu, predictor
from tests.versions import NEEDS_PANDAS_3

FORMULA = "log(y) ~ x * c + l + z + (1 + x | g)"
CLEAN = crossed()[["y", "x", "c", "l", "z", "g"]]
FORMS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda d: d.assign(
        c=pd.arrays.ArrowExtensionArray(pa.array(d.c).dictionary_encode())
    ),
    "arrow table": pa.Table.from_pandas,
    "object": lambda d: d.astype(object),
    "categorical": lambda d: d.astype({"c": "category", "g": "category"}),
    "narrow numbers": lambda d: d.astype({"x": "float32", "z": "int8", "g": "uint64"}),
    "sparse": lambda d: d.astype({"x": pd.SparseDtype(float)}),
    "decimal": lambda d: d.assign(x=d.x.map(Decimal)),
    "text ids": lambda d: d.astype({"g": str}),
    "float ids": lambda d: d.astype({"g": float}),
    "polars": pl.from_pandas,
    "polars lazy": lambda d: pl.from_pandas(d).lazy(),
    "polars enum": lambda d: pl.from_pandas(d).with_columns(pl.col("c").cast(pl.Enum(["u", "v", "w"]))),
    "polars categorical": lambda d: pl.from_pandas(d).with_columns(pl.col("c").cast(pl.Categorical)),
    "dict of lists": lambda d: d.to_dict("list"),
    "dict of arrays": lambda d: {name: d[name].to_numpy() for name in d},
    "duplicated index": lambda d: d.set_axis([0] * len(d)),
    "multi-level index": lambda d: d.set_index(["g", "c"], drop=False),
    "stray spaces": lambda d: d.assign(c=d.c.where(d.l, d.c + "\xa0 ")).rename(columns={"x": " x"}),
    "unused oddities": lambda d: d.assign(gap=np.nan, lists=[[1]] * len(d)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gap", [False, True])
def test_every_form_of_the_data_gives_the_same_design(form, gap):
    data = CLEAN.assign(y=CLEAN.y.mask(CLEAN.index == 3)) if gap else CLEAN
    expected, built = design(FORMULA, data), design(FORMULA, FORMS[form](data))
    assert_same((built.responses, built.positions), (expected.responses, expected.positions))
    assert_same(expected.encode(FORMS[form](data.dropna()), response=True).responses, expected.responses)
    rebuilt = design(FORMULA, built.data)
    assert_same((rebuilt.responses, rebuilt.coding), (built.responses, built.coding))
    pd.testing.assert_frame_equal(rebuilt.data, built.data)


@pytest.mark.parametrize("form", ["nullable", "arrow", "object", "polars", "dict of lists"])
def test_empty_rows_are_dropped(form):
    text = CLEAN.to_csv(index=False) + ",,,,,\n" * 2
    data = pl.read_csv(text.encode()) if form == "polars" else FORMS[form](pd.read_csv(io.StringIO(text)))
    built = design(FORMULA, data)
    assert built.dropped.count == 2
    assert_same(built.responses, design(FORMULA, CLEAN).responses)


def test_dropped_rows_are_counted_by_column_and_the_index_is_kept():
    data = CLEAN.assign(unused=np.nan).set_axis(range(100, 136))
    data.loc[101, ["y", "x"]] = np.nan
    data.loc[105, "c"] = " "
    before = data.copy()
    built = design(FORMULA, data)
    assert (built.dropped.count, built.dropped.by_column) == (2, {"y": 1, "x": 1, "c": 1})
    assert (
        built.data.index.tolist()
        == data.index[built.positions].tolist()
        == [100, 102, 103, 104, *range(106, 136)]
    )
    pd.testing.assert_frame_equal(data, before)


def test_the_design_shares_no_memory_with_the_users_data():
    data = {"y": np.arange(3.0), "x": np.arange(3.0)}
    built = design("y ~ x", data)
    data["y"][:] = data["x"][:] = 9
    assert built.responses[0].observations.y.tolist() == built.data.x.tolist() == [0, 1, 2]


def test_contrasts_for_an_unused_column_survive_a_rebuild():
    built = design("y ~ x", CLEAN.assign(c=CLEAN.c.mask(CLEAN.l)), contrasts={"c": "sum"})
    assert built.dropped.count == 0
    assert_same(design("y ~ x", built.data, contrasts={"c": "sum"}).responses, built.responses)


@pytest.mark.parametrize(
    ("values", "coefs"),
    [
        (["b", "C", "a", "a"], ("fb", "fC")),
        (["-1", "1", " 1", "NA"], ("f1",)),
        (["+anim", "-anim"] * 2, ("fManim",)),
        (["é", "e\u0301", "日本", "日本"], ("f日本",)),
        ([1, 2.5, "NA", 3], ("f",)),
        ([1, "1", "b", "b"], ("fb",)),
        (pd.Categorical(["lo", "hi"] * 2, ["lo", "unused", "hi"], ordered=True), ("fhi",)),
        (["i", "I", "u", "e"], ("fI", "fi", "fu")),
        (pd.Categorical(["a", "A", "NA", "a"]), ("fNA", "fa")),
    ],
)
def test_levels(values, coefs):
    assert predictor("y ~ f", {"y": [1.0, 2, 3, 4], "f": values}).coefs[1:] == coefs


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([str(i) for i in range(36)], r"to_numeric.*factor\(f\)"),
        ([f"{i},5" for i in range(36)], "decimal=','"),
        ([*map(str, range(35)), "?"], r"'\?'"),
        (["Yes", "no"] + ["yes", "no"] * 17, "'Yes' and 'yes', in 1 and 17 rows"),
        (["M", "F"] + ["m", "f"] * 17, "'F' and 'f'"),
        (["a b", "a  b"] * 18, "case or spaces"),
        (["EU", "NA"] * 18, "level or a missing value"),
        (pd.date_range("2020", periods=36), "dates"),
        ([[1]] * 36, "lists"),
        ([1j] * 36, "complex"),
        (np.array([1j, 2.5] * 18, dtype=object), "complex"),
        pytest.param(np.array([10**400, 2.5] * 18, dtype=object), "too large", marks=NEEDS_PANDAS_3),
        pytest.param(np.array([-(10**5000), 2] * 18, dtype=object), "too large", marks=NEEDS_PANDAS_3),
        ([None] * 36, "'f' is missing in 36"),
        (["a"] * 36, "f has only one level, 'a'"),
        ([np.inf] * 36, "finite"),
        ([1e308] * 36, "too large"),
    ],
)
def test_an_ambiguous_column_is_refused(values, message):
    with pytest.raises(BrmspyError, match=message):
        design("y ~ f", CLEAN.assign(f=values))


def test_number_like_text_and_dates_serve_as_declared_factors_and_groups():
    data = CLEAN.assign(f=[str(i) for i in range(36)], day=pd.date_range("2020", periods=36))
    built = predictor("y ~ factor(f) + (1 | f) + (1 | day)", data)
    assert (len(built.coefs), built.groups[1].levels[0]) == (36, "2020-01-01")


def test_long_identifiers_stay_distinct():
    for ids in (np.array([2**62, 2**62 + 1]), np.array([2**63, 2**63 + 1], "uint64"), [10**30, 10**30 + 1]):
        assert len(predictor("y ~ (1 | g)", {"y": [1.0, 2], "g": ids}).groups[0].levels) == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.set_index("x"), "reset_index"),
        (CLEAN[["y", "x", "x"]], "several columns"),
        (CLEAN[:0], "no rows"),
        (pd.DataFrame({"y;x": ["1;2"]}), "separator"),
        ({"y": [1, 2], "x": [1]}, "differ in length"),
        ("data.csv", "read_csv"),
        ({"y": [1, 2], "x": np.ones((2, 2))}, "one column"),
    ],
)
def test_a_faulty_frame_is_refused(data, message):
    with pytest.raises(BrmspyError, match=message):
        design("y ~ x", data)


def test_a_design_past_the_limits_is_refused():
    ids = np.arange(300_000)
    data = {"y": ids * 1.0, "id": ids, "a": ids % 100, "b": ids % 101, "c": ids % 1000}
    for right, message in (("factor(id)", "5,000"), ("factor(a):factor(b)", "5,000"), ("factor(c)", "cells")):
        with pytest.raises(BrmspyError, match=message):
            design(f"y ~ {right}", data)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.permutations(range(36)))
def test_row_order_does_not_change_the_design(order):
    text, data = "y ~ scale(x) * c + poly(z, 2) + mo(o) + s(x, k = 5) + (a | g/c)", crossed()
    assert_same(design(text, data.iloc[order]).responses, design(text, data).take(order).responses)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text(max_size=6), min_size=3, max_size=3))
def test_level_labels_do_not_change_the_numbers(texts):
    labels = {level: f"{level}{text}" for level, text in zip("uvw", texts, strict=True)}
    plain, odd = (mu(design("y ~ x * c + (1 | c)", d)) for d in (CLEAN, CLEAN.assign(c=CLEAN.c.map(labels))))
    assert_same((odd.matrix, odd.groups[0].index), (plain.matrix, plain.groups[0].index))


def test_series_in_a_dict_are_paired_only_where_that_is_clear():
    y = pd.Series([1.0, 4, 2, 8, 5], [6, 4, 3, 2, 1])
    x = 2 * y
    built = design("y ~ x", {"y": y, "x": x[::-1]})
    np.testing.assert_array_equal(built.data["x"], 2 * built.data["y"])
    for data in ({"y": y, "x": x.reset_index(drop=True)}, {"y": y, "z": x[::-1], "x": x.to_numpy()}):
        with pytest.raises(BrmspyError, match="different indexes"):
            design("y ~ x", data)
