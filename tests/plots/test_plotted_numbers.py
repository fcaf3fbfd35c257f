"""The plots' tables against direct computation, and the marks against the tables."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import brmspy as bp
from brmspy.plots.check_kinds import draw_statistic
from brmspy.plots.distributions import densities
from tests.monte_carlo import assert_near, mean_of
from tests.plots.subjects import fit_of, small_fit, table

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


def marks(axes, marker="o"):
    return [line for line in axes.lines if line.get_marker() == marker]


def test_traces_are_the_draws_chain_by_chain():
    fit = small_fit("y ~ x")
    figure, draws = fit.plot("b_x"), fit.as_draws_df("b_x")
    pd.testing.assert_frame_equal(figure.table, draws)
    assert_array_equal(figure.axes[1].lines[1].get_ydata(), draws["b_x"][draws[".chain"] == 2])


def test_estimates_are_means_and_quantiles():
    fit = small_fit("y ~ x + z")
    figure, draws = fit.plot_estimates(["b_x", "b_z"], prob=0.8), fit.as_draws_df()[["b_x", "b_z"]]
    assert_allclose(marks(figure.axes[0])[0].get_xdata(), draws.mean())
    ends = np.array(figure.axes[0].collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, draws.quantile([0.1, 0.9]).T)


def test_a_caterpillar_puts_each_name_beside_its_effect():
    fit = small_fit("y ~ x + (x | g)")
    axes = fit.plot_ranef(pars="x").axes[0]
    names = [text.get_text() for text in axes.get_yticklabels()]
    assert_allclose(marks(axes)[0].get_xdata(), fit.ranef()["g"]["x"]["Estimate"][names])


def test_densities_agree_with_scipy():
    sample = np.random.default_rng(0).normal(size=500)
    grid, (heights,) = densities(sample[None], -6, 6, 0.3)
    assert_allclose(heights, stats.gaussian_kde(sample, 0.3 / sample.std(ddof=1))(grid), atol=2e-3)


def test_a_density_does_not_sag_at_a_bound():
    data = table(10, 400).assign(share=np.random.default_rng(0).uniform(size=4000))
    curve = small_fit("share ~ 1", data, family="beta").pp_check(ndraws=2).table
    assert curve["value"].between(0, 1).all()
    assert_allclose(curve["observed"], 1, atol=0.15)


def test_checks_use_the_simulations_of_posterior_predict():
    fit = small_fit("y ~ x + (1 | g)")
    y, simulated = fit.data["y"].to_numpy(), fit.posterior_predict(ndraws=30, seed=4)
    curve = fit.pp_check("ecdf_overlay", 30, seed=4).table
    assert_allclose(curve["observed"], stats.ecdf(y).cdf.evaluate(curve["value"]))
    assert_allclose(curve["rep_30"], stats.ecdf(simulated[29]).cdf.evaluate(curve["value"]))
    spreads = fit.pp_check("stat", 30, stat="sd", seed=4).table
    assert_allclose(spreads["simulated"], simulated.std(axis=1, ddof=1))
    rows = fit.pp_check("intervals", 30, x="x", prob=0.5, seed=4).table
    assert_allclose(
        rows[["x", "observed", "upper"]].T, [fit.data["x"], y, np.quantile(simulated, 0.75, axis=0)]
    )
    levels = fit.pp_check("stat_grouped", 30, group="g", seed=4).table.set_index("level").sort_index()
    means = pd.DataFrame(simulated.T).groupby(fit.data["g"].to_numpy()).mean()
    assert_allclose(levels["lower"], means.quantile(0.05, axis=1))
    assert_allclose(levels["observed"], fit.data.groupby("g", observed=True)["y"].mean())


@pytest.mark.parametrize(
    ("name", "column"), [("bernoulli", "acc"), ("cumulative", "rating"), ("categorical", "choice")]
)
def test_bars_count_each_category_under_its_label(name, column):
    bars = fit_of(name).pp_check().table
    assert (
        dict(zip(bars["value"], bars["observed"], strict=True))
        == table()[column].astype(str).value_counts().to_dict()
    )


@pytest.mark.parametrize(("scale", "kind"), [(1, "bars"), (1000, "rootogram"), (0.37, "hist")])
def test_bins_hold_every_observation(scale, kind):
    data = table().eval(f"count = count * {scale}")
    fit = small_fit("count ~ 1", data, family="gaussian" if kind == "hist" else "poisson")
    bins = fit.pp_check(kind).table
    assert bins["observed"].sum() == len(data)
    for start, width, count in bins[["value", "width", "observed"]].to_numpy()[:-1]:
        assert count == data["count"].between(start, start + width, inclusive="left").sum()


@pytest.mark.parametrize("steps", [2, 7, 53, 200])
def test_a_statistic_that_moves_in_steps_has_no_false_dips(steps):
    axes = Figure().subplots()
    draw_statistic(axes, pd.DataFrame({"observed": 0.3, "simulated": (100 + np.arange(steps)) / 403}))
    counts = axes.patches[0].get_data().values
    assert counts.sum() == steps and len(set(counts[:-1])) == 1


def test_right_censored_data_get_kaplan_and_meiers_curve():
    data, curve = table(), fit_of("right-censored").pp_check().table
    estimate = stats.ecdf(stats.CensoredData.right_censored(data["time"], data["right"]))
    assert_allclose(curve["observed"], estimate.sf.evaluate(curve["value"]))


def test_censored_values_are_drawn_within_their_limits():
    data = table()
    y = fit_of("censored").pp_check("intervals").table["observed"]
    lower = data["time"].where(data["side"] != "left", 0)
    upper = (
        data["time"].where(data["side"] != "right", np.inf).where(data["side"] != "interval", data["later"])
    )
    assert y.between(lower, upper).all()
    assert_array_equal(y == data["time"], data["side"] == "none")


@pytest.mark.parametrize("scale", [1, 1e6])
def test_weights_count_as_frequencies(scale):
    data = pd.DataFrame({"rating": [1, 2, 3, 3], "w": np.array([50, 30, 20, 0]) * scale})
    counts = (
        small_fit("rating | weights(w) ~ 1", data, family="cumulative").pp_check(ndraws=5).table["observed"]
    )
    assert_allclose(counts / counts.sum(), [0.5, 0.3, 0.2])


def test_a_group_that_the_model_lacks_lines_up_with_the_rows_kept():
    data = table().set_axis(np.arange(60) // 2)
    data.iloc[:7, data.columns.get_loc("x")] = np.nan
    data["h"] = data["h"].where(data["h"] != "m")
    fit = bp.brm("y ~ x", data, chains=2, iter=200, seed=1)
    expected = data.iloc[7:].fillna({"h": "(missing)"}).groupby("h")["y"].mean().to_dict()
    for options in {}, {"newdata": data.iloc[:6:-1]}:
        found = fit.pp_check("stat", group="h", **options).table
        assert dict(zip(found["level"], found["observed"], strict=True)) == pytest.approx(expected)


def test_many_groups_get_one_panel_or_the_first_few():
    fit = small_fit("y ~ x + (1 | g)", table(300, 2))
    assert len(fit.pp_check(group="g").axes) == 1
    figure = fit.pp_check("ecdf_overlay", 2, group="g")
    assert (len(figure.axes), figure.table["level"].nunique()) == (36, 300)


def test_shrinkage_averages_over_each_levels_own_rows():
    data = table().iloc[4:]
    fit = small_fit("count | trials(size) ~ x + (1 | g) + (1 | h)", data, family="binomial")
    found = fit.plot_shrinkage("g").table.set_index("level").sort_index()

    def shares(counts):
        return (
            pd.DataFrame(counts.T)
            .groupby(data["g"].to_numpy())
            .sum()
            .div(data.groupby("g")["size"].sum(), axis=0)
        )

    assert_allclose(found["raw"], shares(data["count"].to_numpy())[0])
    assert_allclose(found["Q97.5"], shares(fit.posterior_epred()).quantile(0.975, axis=1))
    assert_allclose(found["typical"], shares(fit.posterior_epred(re_formula="~ (1 | h)")).mean(axis=1))


def test_a_seed_chooses_the_draws_of_shrinkage():
    fit = small_fit("y ~ x + (1 | g)")
    usual, same, other = (
        fit.plot_shrinkage(ndraws=20, seed=seed).table for seed in (None, fit.seed, fit.seed + 1)
    )
    assert usual.equals(same) and not usual.equals(other)


def test_shrinkage_follows_the_normal_closed_form():
    data = table(8, 10).sample(45, random_state=0)
    known = [
        bp.set_prior("constant(1)", "sd"),
        bp.set_prior("constant(2)", "sigma"),
        bp.set_prior("constant(0)", "Intercept"),
    ]
    fit = bp.brm("y ~ 1 + (1 | g)", data, prior=known, iter=8000, seed=1)
    found, (_, errors, _) = fit.plot_shrinkage().table, mean_of(fit.as_draws_df().filter(like="r_g"))
    assert_near(found["Estimate"], found["raw"] * found["n"] / (found["n"] + 4), errors.max())


def test_calibration_bins_predictions_with_wilson_intervals():
    data, edges = table(), [0, 0.6, 0.7, 0.75, 1]
    fit = small_fit("acc ~ x", data, family="bernoulli")
    found = fit.plot_calibration(None, edges).table
    rows = pd.DataFrame({"p": fit.posterior_epred().mean(axis=0), "y": data["acc"] == "wrong"})
    bins = rows.groupby(pd.cut(rows["p"], edges), observed=True)
    assert_allclose(found[["predicted", "observed"]], bins.mean())
    intervals = [
        stats.binomtest(part["y"].sum(), len(part)).proportion_ci(method="wilson") for _, part in bins
    ]
    assert_allclose(found[["lower", "upper"]], intervals, atol=1e-12)


def test_held_out_predictions_follow_the_conjugate_form():
    """Under a uniform prior, the rows that remain in a cell predict (hits + 1) / (rows + 2)."""
    data = pd.DataFrame({"f": ["a"] * 12 + ["b"] * 12, "hit": [1] * 3 + [0] * 9 + [1] * 10 + [0] * 2})
    # A posterior SD of 0.15 over the root of an ESS of 25,000 is an eighth of the tolerance.
    fit = bp.brm("hit ~ 0 + f", data, "bernoulli", bp.set_prior("logistic(0, 1)"), iter=20_000, seed=1)
    found = fit.plot_calibration(bins=100).table.query("prediction == 'Leave-one-out'")
    # Sorted by their leave-one-out predictions, the rows would make bins of only hits and only misses.
    assert_allclose(found["observed"], [3 / 12, 10 / 12])
    assert_allclose(found["predicted"], [(3 - 3 / 12 + 1) / 13, (10 - 10 / 12 + 1) / 13], atol=0.008)
    folds = fit.kfold(folds=np.arange(24) % 2)
    found = fit.plot_calibration(folds).table.query("prediction == '2-fold'")
    assert_allclose(found["predicted"], [2.5 / 8, 6 / 8], atol=0.008)
    with pytest.raises(bp.BrmspyError, match="another model"):
        small_fit("hit ~ f", data, family="bernoulli").plot_calibration(folds)


def test_leave_one_out_means_are_importance_weighted():
    from brmspy.plots.calibration import leave_one_out

    fit = bp.brm("acc ~ x", table(), "bernoulli", seed=1)
    weights = special.softmax(-fit.log_lik(), axis=0)
    expected = (weights * fit.posterior_epred()).sum(axis=0)
    assert_allclose(leave_one_out(fit.posterior, None).values[:, 0], expected, atol=0.002)


def test_conditional_effects_draw_their_tables():
    figure = small_fit("acc ~ x * f", family="bernoulli").conditional_effects()
    assert list(figure.tables) == ["x", "f", "x:f"]
    assert_allclose(figure.axes[0].lines[0].get_xydata(), figure["x"][["x", "estimate__"]])
    assert_allclose(marks(figure.axes[1])[0].get_ydata(), figure["f"]["estimate__"])
    assert_allclose(figure.axes[2].lines[2].get_ydata(), figure["x:f"].query("f == 'c'")["estimate__"])
    assert figure.axes[0].get_ylabel() == "P(acc = wrong)"


def test_criteria_and_prunings_plot_their_own_numbers():
    data = table()
    data.loc[17, "y"] = 40
    fit = bp.brm("y ~ x + (x | g)", data, chains=2, iter=600, seed=1)
    figure = bp.plot(fit.loo())
    assert "17" in [text.get_text() for text in figure.axes[0].texts]
    assert_allclose(figure.table["pareto_k"], fit.loo().pareto_k)
    result = bp.prune(fit)
    assert_array_equal(bp.plot(result).axes[0].lines[0].get_xdata(), [3, *result.steps["parameters"]])
    maximal, final = marks(bp.plot(result, "estimates").axes[1])
    assert_allclose(
        [*maximal.get_xdata(), *final.get_xdata()],
        [each.fixef()["Estimate"]["x"] for each in (fit, result.fit)],
    )
    comparison = bp.loo_compare({"slopes": fit, "none": small_fit("y ~ x", data)})
    assert_allclose(marks(bp.plot(comparison).axes[0])[0].get_xdata(), comparison.table["elpd_diff"])


def test_a_prior_check_says_how_much_lies_beyond_its_axis():
    prior = bp.set_prior("normal(0, 300)")
    fit = bp.brm("time ~ x", table(), "lognormal", prior, sample_prior="only", chains=2, iter=300, seed=1)
    figure, simulated = fit.pp_check(ndraws=50, seed=2), fit.posterior_predict(ndraws=50, seed=2)
    share = np.mean(simulated > figure.table["value"].max())
    assert figure.notes == (
        "These draws are from the prior alone.",
        f"{share:.0%} of the simulated values lie beyond the range shown.",
    )
    assert len(fit.pp_check("stat").table) == fit.ndraws


def test_a_condition_shows_only_the_points_of_its_own_levels():
    fit = small_fit("y ~ x + z + (1 | g)")
    data = fit.data
    levels = data["g"].unique()[:2].tolist()
    figure = fit.conditional_effects("x", {"g": levels, "z": 0}, re_formula=None, points=True)
    for axes, level in zip(figure.axes, levels, strict=True):
        assert_array_equal(marks(axes, ".")[0].get_xydata(), data.loc[data["g"] == level, ["x", "y"]])
