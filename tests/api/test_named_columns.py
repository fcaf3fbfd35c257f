"""Arguments that name a column, and updates, read the data as the formula does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import brmspy as bp
from tests.design.building import crossed
from tests.posterior.handmade import made_up_fit

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = crossed().assign(dose=[0.1, 0.2, 0.3, 0.4] * 9)
SPACED = DATA.rename(columns={"c": "c ", "x": "x ", "g": "g "})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_weights_and_contrasts_ignore_spaces_around_a_name(convert):
    expected = bp.lmer("y ~ c + (1 | g)", DATA, weights="x", contrasts={"c": "sum"}).fixef()
    first = bp.lmer("y ~ (1 | g)", convert(SPACED), weights="x", contrasts={"c ": "sum"})
    pd.testing.assert_frame_equal(first.update(". ~ . + c").fixef(), expected)


def test_weights_are_paired_with_rows_only_where_that_is_clear():
    shuffled = DATA.sample(frac=1, random_state=0)
    expected = bp.lmer("y ~ (1 | g)", shuffled, weights="x").loglik
    assert bp.lmer("y ~ (1 | g)", shuffled, weights=shuffled.x).loglik == expected
    with pytest.raises(bp.BrmspyError, match="index of weights"):
        bp.lmer("y ~ (1 | g)", pl.from_pandas(shuffled), weights=2 * shuffled.x)


def test_grids_ignore_spaces_around_a_name():
    fit = made_up_fit("y ~ c * x + (1 | g)", SPACED)
    expected = fit.emmeans("c", at={"x": [1, 2]}, by="x")
    np.testing.assert_array_equal(fit.emmeans(["c "], at={"x ": [1, 2]}, by="x ").draws, expected.draws)
    assert expected.pairs(by="x ").by == ("x",)
    for options in ({"conditions": SPACED[["x "]][:1]}, {"int_conditions": {"x ": [8]}}):
        effect = "c" if "conditions" in options else "c:x"
        assert set(fit.conditional_effects(effect, **options)[effect].x) == {8}
    assert bp.maximal("y ~ a + (1 | g)", SPACED, groups=["g "]).count("|") == 1


def test_grids_take_narrow_floats():
    narrow = DATA.astype({"dose": "float32"})
    fit = made_up_fit("y ~ factor(dose)", narrow)
    for values in ([0.1, 0.2], narrow.dose[:2], narrow.dose.to_numpy()[:2], narrow.dose[:2].tolist()):
        assert fit.emmeans("dose", at={"dose": values}).grid.dose.tolist() == [0.1, 0.2]


@pytest.mark.parametrize(
    ("values", "message"),
    [(pd.to_datetime(DATA.g, unit="D"), "holds dates"), (DATA.g.map("{},5".format), "read as text")],
)
def test_an_update_refuses_what_the_direct_call_does(values, message, tmp_path):
    data = DATA.assign(day=values)
    saved = bp.load(made_up_fit("y ~ x + (1 | day)", data).save(tmp_path / "fit"))
    for fit in (saved, bp.lmer("y ~ x + (1 | day)", data).update(". ~ . + z")):
        with pytest.raises(bp.BrmspyError, match=message):
            fit.update("y ~ x + day + (1 | day)")


def test_a_check_by_group_keeps_the_rows_whose_label_has_spaces():
    fit = made_up_fit("y ~ x", DATA)
    messy = SPACED.assign(**{"c ": DATA.c.mask(DATA.l, DATA.c + " ")})
    table = fit.pp_check("stat", group="c", newdata=messy).table
    np.testing.assert_allclose(table.set_index("level").observed.sort_index(), DATA.groupby("c").y.mean())


def test_a_check_by_truth_values_with_gaps_labels_them_as_such():
    data = DATA.assign(flag=pd.array([True, None, False] * 12))
    table = made_up_fit("y ~ x", DATA).pp_check("stat", group="flag", newdata=data).table
    assert set(table.level) == {"FALSE", "TRUE", "(missing)"}


def test_the_summary_states_the_order_of_a_monotonic_factor():
    text = str(made_up_fit("y ~ mo(b) + mo(o)", DATA.assign(b=DATA.b.cat.as_ordered())).summary())
    assert "mo(b): levels in the order lo < mid < hi" in text
    assert "mo(o):" not in text
