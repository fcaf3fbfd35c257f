"""A column's storage type, and stray spaces in its name or labels, do not change the model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from brmspy.design.factors import plain_number, widened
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
    # Whole numbers that could be IDs stay exact.
    values = values[~((np.abs(values) >= 2**24) & (np.abs(values) < 2**63))]
    np.testing.assert_array_equal(widened(values), values.astype(str).astype(float))


def test_spaces_in_a_categorical_do_not_make_an_order():
    rating = DATA.b.astype(str).mask(DATA.index == 1, " mid").astype("category")
    with pytest.raises(BrmspyError, match="needs an order"):
        design("r ~ 1", {"r": rating}, "ordinal")
    with pytest.raises(BrmspyError, match="needs an order"):
        design("y ~ mo(r)", DATA.assign(r=rating))
    answers = pd.Series(["yes", "no"] * 18)
    clean, padded = (
        DATA.assign(r=each.astype("category"))
        for each in (answers, answers.mask(DATA.index % 10 == 0, " yes"))
    )
    assert observations("r ~ 1", padded, "binary").categories == ("no", "yes")
    assert_same(design("y ~ r", padded).responses, design("y ~ r", clean).responses)
    declared = rating.cat.reorder_categories([" mid", "lo", "mid", "hi"], ordered=True)
    assert observations("r ~ 1", {"r": declared}, "ordinal").categories == ("lo", "mid", "hi")


def test_a_polars_categorical_is_text_in_an_arrow_table_too():
    frame = pl.DataFrame({"hit": ["yes", "no"] * 2}).cast({"hit": pl.Categorical})
    assert observations("hit ~ 1", frame.to_arrow(), "binary").categories == ("no", "yes")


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


@pytest.mark.parametrize("form", NARROW)
@pytest.mark.parametrize("wide", [float, "Float64", object, "category"])
def test_new_data_may_hold_the_narrow_values_widened(form, wide):
    values = DATA.dose.astype("float16" if form in ("float16", "arrow") else "float32").astype(float)
    for text in [
        "y ~ factor(dose) + (1 | dose)",
        *["y ~ I(dose > 0.3) + I(dose > 0.1) + I(dose > 0.2)"] * (form != "categorical"),
    ]:
        first = design(text, NARROW[form](DATA))
        for built in (first, design(text, first.data, earlier=first.recipe)):
            for new in (DATA.assign(dose=values.astype(wide)), DATA):
                assert_same(built.encode(new, response=True).responses, first.responses)


def test_a_fit_saved_without_its_precision_reads_narrow_floats_as_it_did():
    narrow = DATA.astype({"dose": "float32"})
    built = design("y ~ I(dose > 0.2) + (1 | dose)", narrow.astype({"dose": float}))
    types = {name: replace(each, precision=None) for name, each in built.recipe.types.items()}
    saved = replace(built, recipe=replace(built.recipe, types=types))
    assert_same(saved.encode(narrow, response=True).responses, built.responses)


@pytest.mark.parametrize("value", [np.float32(67108872), np.float16(4112)])
def test_whole_narrow_floats_stay_exact(value):
    assert plain_number(value) == widened(np.array([value]))[0] == int(value)
    built = predictor("y ~ (1 | g)", DATA.assign(g=np.resize([value, value / 2], 36)))
    assert built.groups[0].levels[1] == str(int(value))


def test_a_padded_categorical_keeps_its_order():
    doses = [" 5 mg", "10 mg", "20 mg"]
    built = design("y ~ dose", DATA.assign(dose=pd.Categorical(doses * 12, doses)))
    assert built.recipe.types["dose"].levels == ("5 mg", "10 mg", "20 mg")
