"""How terms such as ar() read their data, and what they refuse."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.formula import parse_formula
from brmspy.model import build_model, specify
from brmspy.model.series import describe_series
from tests.model import series_truth as truth

FRAME, DATA2 = truth.inputs()
DAYS = pd.Timestamp("2024-01-30") + pd.to_timedelta(FRAME.t, "D")
WORDS = np.array(["first", "second", "third", "fourth", "fifth"])


def layout(frame, term="ar(t, g)"):
    data = bp.standata(f"y ~ x + {term}", frame, parameterization="plain")
    return np.c_[data["by_time"], data["earlier"].T]


@pytest.mark.parametrize(
    "time", [DAYS, DAYS.dt.date, DAYS.astype(str), 8 + FRAME.t * 0.5, pd.Categorical(WORDS[FRAME.t], WORDS)]
)
def test_a_time_of_any_type_only_orders_the_rows(time):
    np.testing.assert_array_equal(layout(FRAME.assign(t=time)), layout(FRAME))


def test_the_summary_tells_of_gaps():
    for frame, is_told in ((FRAME, False), (FRAME.assign(y=FRAME.y.drop("r2")), True)):
        assert (
            "1 longer gap in t" in describe_series(build_model(specify("y ~ ar(t, g)"), frame))
        ) == is_told


def test_the_term_survives_changes_to_the_formula():
    formula = parse_formula("y ~ x + ar(t, g) + (1 | g)")
    assert str(formula.update(". ~ . * z")) == "y ~ x + z + x:z + (1 | g) + ar(t, g)"
    assert formula.with_groups([]).autocor == formula.autocor
    assert formula.update(". ~ . - ar(t, g)").autocor is None


def test_a_non_linear_formula_takes_the_term():
    formula = bp.bf("y ~ a * exp(b * x)", "a + b ~ 1", nl=True, autocor="~ ar(t, g)")
    prior = bp.prior("normal(1, 1)", nlpar="a") + bp.prior("normal(0, 1)", nlpar="b")
    assert abs(bp.standata(formula, FRAME, prior=prior)["autocor_centre"][0]) < 1


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("y ~ ar(t)", {}, "each time only once.*Add gr"),
        ("y ~ ar(t, g)", {"data": FRAME.assign(t=WORDS[FRAME.t])}, "order in time is unclear"),
        ("y ~ ar(t, g) + ma(t, g)", {}, "one structure"),
        ("y ~ x:ar(t, g)", {}, "interaction"),
        ("y ~ (ar(t, g) | g)", {}, "inside the group term"),
        ("y ~ ar(t, g, p = 2, cov = TRUE)", {}, "only one lag"),
        ("y ~ ar(t, g, p = 5)", {}, "too many lags"),
        ("y | weights(k) ~ cosy(t, g)", {}, "cannot have weights"),
        ("mvbind(y, x) ~ ar(t, g)", {}, "one response"),
        (bp.bf("y ~ x", "sigma ~ ar(t, g)"), {}, "own formula"),
        ("y ~ cosy(gr = x)", {}, "every series has one row"),
        ("y ~ unstr(t, g)", {"data": pd.DataFrame({"y": range(50), "t": range(50), "g": "a"})}, "at most 40"),
        ("k ~ sar(W)", {"family": "poisson"}, "gaussian or student"),
        ("y ~ sar(W)", {"data": FRAME.iloc[1:]}, "for every place"),
        ("y ~ fcor(M)", {"data": FRAME.reset_index()}, "no row for these labels"),
        ("y ~ fcor(W)", {}, "not symmetric"),
        ("y ~ fcor(M)", {"data2": {"M": -DATA2["M"]}}, "not positive definite"),
    ],
)
def test_bad_input_names_its_cause(formula, changes, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.stancode(formula, **{"data": FRAME, "data2": DATA2, **changes})


def test_a_column_can_label_the_rows_of_a_matrix():
    by_index = bp.standata("y ~ x + sar(W)", FRAME, data2=DATA2)
    by_column = bp.standata("y ~ x + sar(W, gr = index)", FRAME.reset_index(), data2=DATA2)
    np.testing.assert_array_equal(by_index["by_time"], by_column["by_time"])


def test_likelihood_fits_refuse_the_term():
    with pytest.raises(bp.BrmspyError, match=r"ar\(\)"):
        bp.lmer("y ~ x + (1 | g) + ar(t, g)", FRAME)
