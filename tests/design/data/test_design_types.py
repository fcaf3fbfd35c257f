"""A column's storage type, and stray spaces in its name or labels, do not change the model."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from brmspy.design.data.floats import widened
from brmspy.errors import BrmspyError
from tests.design.building import assert_same, crossed, design, mu, observations, predictor

DATA = crossed().assign(dose=[0.1, 0.2, 0.3, 0.4] * 9)
NARROW = {
    **{
        str(dtype): lambda d, dtype=dtype: d.astype({"dose": dtype})
        for dtype in ("float32", "float16", "Float32", "float32[pyarrow]", pd.SparseDtype("float32"))
    },
    "categorical": lambda d: d.assign(dose=d.dose.astype("float32").astype("category")),
    "objects": lambda d: d.assign(dose=np.array([np.float32(each) for each in d.dose], dtype=object)),
    "polars": lambda d: pl.from_pandas(d).cast({"dose": pl.Float32}),
    "arrow": lambda d: pa.Table.from_pandas(d.astype({"dose": "float16"})),
}


@pytest.mark.parametrize("form", NARROW)
def test_narrow_floats_are_the_decimals_that_they_print_as(form):
    for text in ["y ~ factor(dose) + (1 | dose)", *["y ~ I(dose > 0.2)"] * (form != "categorical")]:
        clean, narrow = design(text, DATA), NARROW[form](DATA)
        assert_same(design(text, narrow).responses, clean.responses)
        assert_same(clean.encode(narrow, response=True).responses, clean.responses)


def test_widening_agrees_with_printing():
    values = np.random.default_rng(0).integers(0, 2**32, 100_000, dtype=np.uint32).view(np.float32)
    edges = np.float32([0, np.inf, *10.0 ** np.arange(-20, 30), *2.0 ** np.arange(-20, 24)])
    values = np.concatenate([values[~np.isnan(values)], edges, np.float32([np.nan])])
    np.testing.assert_array_equal(widened(values).astype(np.float32), values)
    # From 2^24 on, a shorter decimal may lie exactly between two neighbours.
    values = values[~(np.abs(values) >= 2**24)]
    np.testing.assert_array_equal(widened(values), values.astype(str).astype(float))


def test_spaces_in_a_categorical_do_not_make_an_order():
    rating = DATA.b.astype(str).mask(DATA.index == 1, " mid").astype("category")
    with pytest.raises(BrmspyError, match="needs an order"):
        design("r ~ 1", {"r": rating}, "ordinal")
    with pytest.raises(BrmspyError, match="needs an order"):
        design("y ~ mo(r)", DATA.assign(r=rating))
    for answers in ([" yes", "no", "yes"], [" yes", "no"]):
        assert observations("r ~ 1", {"r": pd.Categorical(answers)}, "binary").categories == ("no", "yes")
    declared = rating.cat.reorder_categories([" mid", "lo", "mid", "hi"], ordered=True)
    assert observations("r ~ 1", {"r": declared}, "ordinal").categories == ("lo", "mid", "hi")


def test_the_order_of_appearance_is_not_taken_for_a_scale():
    frame = pl.DataFrame({"r": ["mid", "hi", "lo", "lo"], "x": [None, 1, 2, 4], "hit": ["yes", "no"] * 2})
    frame = frame.cast({"r": pl.Categorical, "hit": pl.Categorical})
    assert observations("hit ~ 1", frame.to_arrow(), "binary").categories == ("no", "yes")
    for data in (frame, frame.to_arrow(), frame.to_pandas()):
        with pytest.raises(BrmspyError, match="needs an order.*ordered=True"):
            design("r ~ x", data, "ordinal")
    declared = pd.Categorical(frame["r"].to_list(), ["lo", "mid", "hi"])
    for data in ({"r": declared}, pa.table({"r": declared}), {"r": pa.array(declared)}):
        assert observations("r ~ 1", data, "ordinal").categories == ("lo", "mid", "hi")


def test_polars_columns_keep_their_meaning_in_a_frame_or_a_dict():
    frame = pl.from_pandas(DATA).cast({"c": pl.Enum(["w", "v", "u"]), "g": pl.Int128})
    for data in (frame, frame.to_dict()):
        built = predictor("y ~ c + (1 | g)", data)
        assert (built.coefs[1:], built.groups[0].levels[0]) == (("cv", "cu"), "101")


@pytest.mark.parametrize("test", ["l == TRUE", "FALSE != l", "l == 1", "l %in% c(TRUE)"])
@pytest.mark.parametrize("kind", [bool, int])
def test_a_categorical_of_truth_values_compares_as_they_do(test, kind):
    data = DATA.assign(l=DATA.l.astype(kind).astype("category"))
    built = design(f"y ~ I({test})", data)
    for found in (built, built.encode(data, response=False)):
        assert mu(found).matrix[:, 1].tolist() == DATA.l.tolist()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("column", "written", "key"),
    [("c ", "c", "c "), ("c ", "c", "c"), ("c", "c", " c"), ("e\u0301", "é", "e\u0301"), ("c", "`c `", "c")],
)
def test_contrasts_find_their_column_as_the_formula_does(convert, column, written, key):
    data = convert(DATA.rename(columns={"c": column}))
    expected = predictor("y ~ c", DATA, contrasts={"c": "sum"}).matrix
    for text in (f"y ~ {written}", f"y ~ factor({written})"):
        built = design(text, data, contrasts={key: "sum"})
        assert_same(mu(built).matrix, expected)
        assert_same(predictor(text, built.data, contrasts={key: "sum"}).matrix, expected)


def test_contrasts_tell_columns_apart_where_the_data_do():
    assert predictor("y ~ c", DATA.assign(**{"c ": DATA.a}), contrasts={"c ": "sum"}).coefs[1] == "cv"
    with pytest.raises(BrmspyError, match="twice"):
        design("y ~ c", DATA, contrasts={"c": "sum", "c ": "helmert"})
