import datetime as dt
import json
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brmspy.errors import BrmspyError
from brmspy.storage import digest, load_result, storable
from brmspy.storage.codec import Decoder, Encoder
from brmspy.storage.files import save

TIMES = pd.date_range("2024-10-27", periods=4, freq="h")
COLUMNS = {
    **{
        name: pd.Series([1, 0, 1, 1], dtype=name)
        for name in ("int8", "uint64", "float32", "bool", "complex128")
    },
    **{name: pd.Series([1, None, 0, 1], dtype=name) for name in ("Int64", "UInt8", "Float32", "boolean")},
    "huge": pd.Series([2**63 - 1, None, 2**63 - 2, 0], dtype="Int64"),
    "float": pd.Series([np.nan, np.inf, -0.0, 1e-320]),
    "text": pd.Series(["é\0x", None, "é\0y", "nan"]),
    "string": pd.Series(["a", None, "a", "日本"], dtype="string[python]"),
    "object text": pd.Series(["a", None, "b\ud800", np.nan], dtype=object),
    "only text in objects": pd.Series(list("abcd"), dtype=object),
    "mixed": pd.Series([1, "1", (1, "a"), 10**30], dtype=object),
    "dates": pd.Series([dt.date(2020, 1, day) for day in (1, 2, 3, 4)]),
    "ordered": pd.Series(pd.Categorical(["lo", None, "hi", "lo"], ["lo", "mid", "hi"], ordered=True)),
    "bins": pd.Series(pd.cut([1, 2, 3, 9], 3)),
    "intervals": pd.Series(pd.interval_range(0, 4, closed="left")),
    "times": pd.Series([*TIMES[:3], pd.NaT]).dt.as_unit("s"),
    "zoned": pd.Series(TIMES.tz_localize("UTC").tz_convert("Europe/Berlin")),
    "half hour": pd.Series(TIMES.tz_localize("UTC").tz_convert(ZoneInfo("Asia/Kolkata"))),
    "offset": pd.Series(TIMES.tz_localize(dt.timezone(dt.timedelta(hours=-3.5)))),
    "spans": pd.Series(pd.to_timedelta([1, None, 3, 4], unit="ms")),
    "periods": pd.Series(pd.PeriodIndex(["2020Q1", None, "2020Q3", "2021Q1"], freq="Q-NOV")),
    "sparse": pd.Series([0, 0, 2, 0], dtype="Sparse[int32]"),
}
INDEXES = {
    "range": pd.RangeIndex(10, 2, -2, name="trial"),
    "regular times": TIMES,
    "multi": pd.MultiIndex.from_arrays([["a", "a", None, "b"], TIMES], names=["who", ("when", 1)]),
    "tuples": pd.Index([(1, 2), (1, 3), (2, 2), (2, 3)], tupleize_cols=False),
}
SCALARS = [
    *(b"\0\xff", 1 + 2j, Decimal("1.10"), Fraction(1, 3), UUID(int=7), Path("a/b"), frozenset({1, 2}), {2}),
    *(
        dt.time(1, 2, 3, 4),
        dt.timedelta(-1, 2, 3),
        dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("CET")),
    ),
    *(pd.Timestamp("2020-01-01 00:00:00.000000001", tz="Asia/Tokyo"), pd.Timedelta(1), pd.Period("2020-03")),
    *(pd.Interval(0, 1.5, "both"), pd.NA, pd.NaT, np.float64(0.1), np.float32(0.1), np.uint64(2**64 - 1)),
    *(np.bool_(True), np.str_("a"), np.datetime64("2020-01-01"), np.timedelta64(3, "ns"), np.complex128(1j)),
]


@storable("test_box")
@dataclass(frozen=True, eq=False)
class Box:
    content: object
    extras: dict = field(default_factory=dict)


@pytest.fixture
def stored(tmp_path):
    return lambda value: load_result(save(Box(value), tmp_path / "box")).content


def assert_same_frame(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_index_type=True)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_returns_as_a_column_and_as_an_index(stored, name):
    column = COLUMNS[name]
    index = pd.Index(column, dtype=column.dtype, name=name, tupleize_cols=False)
    frame = pd.DataFrame({0: column, "b": column}).set_axis(index)
    assert_same_frame(stored(frame), frame)
    pd.testing.assert_series_equal(stored(frame[0]), frame[0], check_exact=True)
    assert_same_frame(stored(frame.iloc[:0]), frame.iloc[:0])
    assert digest(stored(frame)) == digest(frame)


@pytest.mark.parametrize("name", INDEXES)
def test_every_kind_of_index_returns_on_both_axes(stored, name):
    frame = pd.DataFrame(np.arange(16.0).reshape(4, 4), INDEXES[name], INDEXES[name])
    assert_same_frame(stored(frame), frame)


@pytest.mark.parametrize(
    "dtype", ["int64[pyarrow]", "double[pyarrow]", "string[pyarrow]", "large_string[pyarrow]"]
)
def test_arrow_columns_return(stored, dtype):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"a": pd.Series([1, None, 3], dtype="int64[pyarrow]").astype(dtype)})
    assert_same_frame(stored(frame), frame)


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_scalars_keep_their_value_and_type(stored, value):
    found = stored(value)
    assert type(found) is type(value)
    assert found is value or found == value
    assert isinstance(value, frozenset) or repr(found) == repr(value)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
KEYS = st.sampled_from(["type", "array", "float", 1, None, (1, 2)])
TREES = st.recursive(
    LEAVES, lambda t: st.lists(t) | st.lists(t).map(tuple) | st.dictionaries(KEYS, t), max_leaves=12
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(TREES)
def test_plain_values_return_through_strict_json(value):
    text = json.dumps(Encoder().encode(value), allow_nan=False)
    assert repr(Decoder([]).decode(json.loads(text))) == repr(value)


def test_what_was_one_object_is_stored_once_and_is_one_again(stored):
    array = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    inner = Box(array)
    first, second, third = stored([inner, inner, array])
    assert first is second and third is first.content and third.flags.f_contiguous
    np.testing.assert_array_equal(third, array)


def test_an_unregistered_type_is_refused_by_name(stored):
    class Subclass(Box):
        pass

    with pytest.raises(BrmspyError, match="Subclass cannot be saved"):
        stored(Subclass(1))


def test_a_tag_names_one_type():
    with pytest.raises(ValueError, match="taken"):
        storable("frame")(Box)


def test_a_function_is_saved_by_name_only(tmp_path):
    path = save(Box({"cube": lambda x: x**3}), tmp_path / "box")
    with pytest.raises(BrmspyError, match="functions={'cube'"):
        load_result(path).content["cube"](2)
    assert load_result(path, {"cube": abs}).content["cube"] is abs


def test_an_inexact_digest_ignores_rounding_but_not_change():
    values = np.random.default_rng(0).normal(size=(50, 2)) * [1e-9, 1e9]
    values[0] = 0
    noisy = values * (1 + 2e-16) - [1e-26, 0]
    assert digest(noisy) != digest(values)
    assert digest(noisy, exact=False) == digest(values, exact=False)
    assert digest(values * [1.00001, 1], exact=False) != digest(values, exact=False)
