"""Long frames hold the same numbers as the arrays, each beside its own labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import brmspy as bp
from tests.plots.subjects import MODELS, fit_of, small_fit, table

PLACES = [".chain", ".iteration", ".draw"]


@pytest.fixture(scope="module")
def fit():
    return small_fit("y ~ x + f + (1 + x | g) + (1 | h)")


def looked_up(array, frame, draws):
    """The array's value for each row of the frame."""
    places = [pd.Index(draws).get_indexer(frame[".draw"]), frame[".row"] - 1]
    if array.ndim == 3:
        places.append(
            frame.groupby(frame.filter([".response", ".category"]).columns.tolist(), sort=False).ngroup()
        )
    return array[tuple(places)]


@pytest.mark.parametrize("name", MODELS)
def test_every_family_gives_the_numbers_of_its_arrays(name):
    fit, options = fit_of(name), {"draw_ids": [150, 3, 77], "seed": 1}
    for long, wide in (fit.epred_draws, fit.posterior_epred), (fit.linpred_draws, fit.posterior_linpred):
        frame, array = long(**options), wide(**options)
        assert len(frame) == array.size
        assert_array_equal(frame.iloc[:, -1], looked_up(array, frame, [151, 4, 78]))
        assert_array_equal(frame["x"], fit.data["x"].iloc[frame[".row"] - 1])
    frame, array = fit.predicted_draws(dpar=True, **options), fit.posterior_predict(**options)
    expected = looked_up(array, frame, [151, 4, 78])
    if frame[".prediction"].dtype.kind == "O":
        expected = np.take(fit.posterior.model.responses[0].observations.categories, expected - 1)
    assert_array_equal(frame[".prediction"], expected)


def test_a_subset_keeps_each_draws_number_and_new_levels_agree(fit):
    new = pd.DataFrame({"x": [0, 1], "f": "a", "g": ["new", "s 1"], "note": ["p", "q"]}, index=[7, 7])
    options = {"re_formula": "~ (1 + x | g)", "allow_new_levels": True, "ndraws": 9, "seed": 4}
    frame = fit.epred_draws(new, dpar={"sigma": "sd"}, **options)
    assert list(frame) == [*new, ".row", *PLACES, ".epred", "sd"]
    assert_array_equal(frame[".epred"], fit.posterior_epred(new, **options).T.ravel())
    assert_array_equal(frame["sd"], frame.merge(fit.as_draws_df("sigma"), "left", PLACES)["sigma"])
    assert frame.equals(new.pipe(bp.add_epred_draws, fit, dpar={"sigma": "sd"}, **options))
    assert_array_equal(fit.spread_draws("sigma", ndraws=9, seed=4)["sigma"], frame["sd"][:9])


def test_a_dpar_is_on_the_scale_of_the_call_and_missing_where_a_response_lacks_it():
    fit = fit_of("distributional")
    assert_allclose(fit.epred_draws(dpar="sigma")["sigma"], np.exp(fit.linpred_draws(dpar="sigma")["sigma"]))
    frame = fit_of("mixed families").epred_draws(dpar="sigma", ndraws=2)
    assert_array_equal(frame["sigma"].isna(), frame[".response"] == "acc")


def test_residuals_are_the_response_less_the_prediction(fit):
    frame = fit.residual_draws(method="posterior_epred")
    assert_allclose(frame[".residual"], frame["y"] - fit.epred_draws()[".epred"])


LABELS = {
    "integers": lambda codes: codes * 10,
    "nullable": lambda codes: pd.array(codes, "Int32"),
    "objects": lambda codes: pd.Series([f"a, [b] {code}" for code in codes], dtype=object),
    "ordered": lambda codes: pd.Categorical(codes, range(codes.max(), -1, -1), True),
    "dates": lambda codes: pd.Timestamp("2020-01-01") + pd.to_timedelta(codes, "D"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_keep_their_types(kind):
    data = table().assign(g=LABELS[kind](np.repeat(np.arange(6), 10)))
    fit = small_fit("y ~ x + (1 | g)", data)
    fit._source = data
    spread = fit.spread_draws("r_g[g,]")
    for frame in spread, fit.gather_draws("r_g[g, term]"), fit.epred_draws(), fit.predicted_draws(data):
        assert frame["g"].dtype == data["g"].dtype == bp.point_interval(frame)["g"].dtype
    effects = fit.linpred_draws().assign(typical=fit.linpred_draws(re_formula="NA")[".linpred"])
    joined = effects.merge(spread, on=["g", ".draw"], validate="m:1")
    assert len(joined) == len(effects)
    assert_allclose(joined[".linpred"] - joined["typical"], joined["r_g"])


def test_categories_keep_their_labels_and_order():
    data = table()
    data["rating"] = pd.Categorical.from_codes(
        data["rating"] - 1, ["never", "rarely", "often", "always"], True
    )
    fit = small_fit("rating ~ x", data, family="cumulative")
    frame = fit.epred_draws(pl.DataFrame({"x": [1.0, 2.0]}))
    assert frame[".category"].dtype == fit.predicted_draws()[".prediction"].dtype == data["rating"].dtype
    below = 1 / (1 + np.exp(fit.as_draws_df().eval("b_x - `b_Intercept[1]`")))
    assert_allclose(frame[(frame[".category"] == "never") & (frame["x"] == 1)][".epred"], below)
    assert fit.spread_draws("b_Intercept[k]")["k"].unique().tolist() == [1, 2, 3]
    assert list(fit.spread_draws("b_Intercept[2]")) == [*PLACES, "b_Intercept[2]"]


def test_a_rating_that_nobody_gave_is_still_a_number():
    with pytest.warns(bp.BrmspyWarning, match="No row"):
        fit = small_fit("rating ~ x", table().query("rating != 2"), family="cumulative")
    assert fit.epred_draws(ndraws=1)[".category"].unique().tolist() == [1, 2, 3, 4]


def test_a_shuffled_frame_is_summarised_as_its_fit_is(fit):
    frame = fit.spread_draws("r_h[h,]").sample(frac=1, random_state=0)
    found = bp.summarise_draws(frame).set_index("h").sort_index()
    assert_allclose(found, fit.summarise_draws("r_h"))
    means = frame.groupby(["h", ".draw"])[["r_h"]].mean()
    assert_allclose(bp.point_interval(means)["r_h"], found["mean"])


def test_log_odds_are_labelled_by_the_categories_that_are_not_the_reference():
    fit = small_fit("choice ~ 1", family=bp.categorical(refcat="no"))
    means = bp.point_interval(fit.linpred_draws({"z": [0]})).set_index(".category")[".linpred"]
    assert_allclose(
        means[["n/a!", "yes"]], fit.fixef().loc[["muna_Intercept", "muyes_Intercept"], "Estimate"]
    )


def test_a_non_linear_parameter_is_a_dpar():
    formula = bp.bf("y ~ top * x", "top ~ s(z, k = 4)", nl=True)
    fit = small_fit(formula, prior=bp.prior("normal(0, 5)", nlpar="top"))
    frame = fit.epred_draws(dpar="top", ndraws=3)
    assert_allclose(frame[".epred"], frame["top"] * frame["x"])
    figure = fit.conditional_smooths()
    top = fit.posterior_linpred(figure.table.assign(x=1), nlpar="top")
    assert_allclose(figure.draws, top - fit.as_draws_df()[["b_top_Intercept"]].to_numpy(), atol=1e-10)


def test_spread_matches_indices_of_one_name_and_crosses_the_others(fit):
    frame, wide = fit.spread_draws("c(b_x, sigma)", "r_g[g, term]", "r_h[h,]"), fit.as_draws_df()
    assert len(frame) == 6 * 2 * 5 * fit.ndraws
    for row in frame.sample(30, random_state=0).to_dict("records"):
        own = wide.iloc[row[".draw"] - 1]
        assert row["r_g"] == own[f"r_g[{row['g'].replace(' ', '.')},{row['term']}]"]
        assert (row["r_h"], row["b_x"]) == (own[f"r_h[{row['h']},Intercept]"], own["b_x"])
    both = fit_of("distributional").spread_draws("r_g[g, term]", "r_g__sigma[g, term]")
    assert len(both) == 6 * fit.ndraws
    by_term = fit.spread_draws("r_g[g, term] | term")
    assert_array_equal(by_term["x"], fit.spread_draws("r_g[g, term]").query("term == 'x'")["r_g"])


def test_gather_stacks_the_variables(fit):
    frame = fit.gather_draws("^b_f[bc]", "r_[gh][level, term]", regex=True)
    means = bp.point_interval(frame)
    assert means[".variable"].tolist() == ["b_fb", "b_fc", *["r_g"] * 12, *["r_h"] * 5]
    assert_allclose(means[".value"][:2], fit.fixef()["Estimate"][2:])
    assert_allclose(means.query("term == 'x'")[".value"], fit.ranef()["g"]["x"]["Estimate"])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 200), st.sampled_from(["object", "string", "category"]))
def test_point_interval_equals_pandas_for_any_order_and_size_of_groups(seed, size, dtype):
    rng = np.random.default_rng(seed)
    labels = {
        "a": pd.Series(rng.choice(["p", "q", None], size), dtype=dtype),
        "b": rng.choice([1, np.nan], size),
    }
    frame = pd.DataFrame(labels).iloc[np.repeat(range(size), rng.integers(1, 4, size))]
    frame["v"] = rng.normal(size=len(frame))
    found, groups = (
        bp.point_interval(frame, "v", ["a", "b"], 0.8),
        frame.groupby(["a", "b"], dropna=False, observed=True),
    )
    expected = [groups["v"].mean(), groups["v"].quantile(0.1), groups["v"].quantile(0.9)]
    assert_allclose(found[["v", ".lower", ".upper"]].T, expected, atol=1e-12)


def test_levels_are_compared_within_the_other_columns_and_draw_by_draw(fit):
    new = pd.DataFrame({"f": ["a", "b", "c"] * 2, "code": [-1, 0, 1] * 2, "x": [0] * 3 + [1] * 3})
    frame, wide = (
        fit.epred_draws(new, "NA").sample(frac=1, random_state=0),
        fit.as_draws_df().set_index(".draw"),
    )
    found = bp.compare_levels(frame, ".epred", by="f")
    assert list(found) == ["x", "f", *PLACES, ".epred"]
    assert len(found) == 6 * fit.ndraws
    own = found[found["f"] == "c - b"]
    assert_allclose(own[".epred"], wide.eval("b_fc - b_fb")[own[".draw"]])
    ratios = bp.compare_levels(frame.query("x == 0"), ".epred", "f", [("a", "c")], "/")
    assert_allclose(ratios[".epred"], wide.eval("b_Intercept / (b_Intercept + b_fc)")[ratios[".draw"]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda fit: fit.epred_draws(pd.concat([table()] * 3000)),
            "the limit is 500,000,000 cells. Pass ndraws",
        ),
        (lambda fit: fit.epred_draws(table().assign(sigma=1), dpar="sigma"), "two columns named 'sigma'"),
        (lambda fit: fit.epred_draws(dpar="sigam"), "Did you mean 'sigma'"),
        (lambda fit: fit.epred_draws(n=5), "no argument 'n'"),
        (lambda fit: fit.spread_draws(), "Name the parameters"),
        (lambda fit: fit.spread_draws("b_z"), "No parameter matches"),
        (lambda fit: fit.spread_draws("r_k[g, term]"), "No parameter matches 'r_k'"),
        (lambda fit: fit.spread_draws("r_g[g]"), "each of its 2 indices"),
        (lambda fit: fit.spread_draws("r_g[g,]"), "blank index"),
        (lambda fit: fit.spread_draws("r_g[g, x]"), "not choose one"),
        (lambda fit: fit.spread_draws("sigma[i]"), "takes no index"),
        (
            lambda fit: fit.spread_draws("r_g[level, term]", "r_h[level, term]"),
            "no value of level, term in common",
        ),
        (lambda fit: bp.point_interval(fit.epred_draws(), "epred"), "Did you mean '.epred'"),
        (lambda fit: bp.point_interval(fit.epred_draws(), "f"), "does not hold numbers"),
        (lambda fit: bp.point_interval(fit.epred_draws(), prob=[0.5, 95]), "prob must"),
        (lambda fit: bp.point_interval(fit.epred_draws()[[".draw", ".epred"]]), "Name the columns with by="),
        (
            lambda fit: bp.compare_levels(fit.epred_draws(), ".epred", "f", within=[]),
            "Average within each draw",
        ),
        (lambda fit: bp.compare_levels(fit.epred_draws(), ".epred", "f"), "Say with within="),
        (lambda fit: bp.compare_levels(fit.epred_draws(), ".epred", "f", [("a", "z")]), "pairs of levels"),
    ],
)
def test_a_mistake_is_named(fit, call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call(fit)


def test_ratios_of_levels_have_a_direction_about_one():
    top = np.exp(np.random.default_rng(1).normal(0.1, 0.2, 200))
    frame = pd.DataFrame({"f": np.repeat(["a", "b"], 200), ".draw": [*range(200)] * 2, "v": [*top**0, *top]})
    ratios = bp.compare_levels(frame, "v", by="f", fun="/")
    for each in ratios, ratios.assign(v=np.log(ratios.v)), bp.compare_levels(frame, "v", by="f"):
        assert bp.p_direction(each).table["pd"].item() == (top > 1).mean()
