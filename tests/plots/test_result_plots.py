"""Half-eyes, ridges, ribbons and spaghetti; ArviZ's plots; labels; and the plots of likelihood fits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from numpy.testing import assert_allclose

import brmspy as bp
from brmspy.plots.figure import renamed, renaming
from tests.plots.subjects import awkward_fit, fit_of, small_fit, table
from tests.plots.test_every_plot import shown_texts


@pytest.fixture(scope="module")
def fit():
    return small_fit("y ~ x * f + h + (1 | g)")


@pytest.fixture(scope="module")
def reml():
    return bp.lmer("y ~ x + f + (1 | g)", table())


def segments(axes):
    return [np.array(each.get_segments()) for each in axes.collections if isinstance(each, LineCollection)]


@pytest.mark.parametrize("type", ["intervals", "halfeye"])
def test_each_row_of_each_panel_shows_its_own_intervals(fit, type):
    result = fit.emmeans("f", by="x", at={"x": [0, 3]}).pairs()
    figure = result.plot(type, prob=[0.9, 0.5])
    assert list(figure.table) == ["contrast", "x", "Estimate", "Est.Error", "Q5", "Q25", "Q75", "Q95"]
    for axes, x in zip(figure.axes, [0, 3], strict=True):
        assert axes.get_title() == f"x = {x}"
        for drawn, prob in zip(segments(axes), [0.5, 0.9], strict=True):
            own = result.summary(prob).query("x == @x")
            assert_allclose(drawn[..., 0], own.iloc[:, 4:6])
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == ["a - b", "a - c", "b - c"]


def test_a_result_along_a_number_is_ribbons_or_lines_of_its_draws(fit):
    result = fit.emmeans("x", by="f", at={"x": [4, 0, 1, 2, 3]})
    rows = result.table.query("f == 'b'").sort_values("x")
    (axes,) = result.plot().axes
    assert_allclose(axes.lines[1].get_xydata(), rows[["x", "Estimate"]])
    assert len(axes.collections) == 6
    lines = segments(result.plot("spaghetti", ndraws=7).axes[0])[1]
    assert len(lines) == 7
    assert_allclose(lines[0, :, 1], result.draws[0, rows.index])


def test_conditional_effects_take_several_probs_and_spaghetti(fit):
    both = fit.conditional_effects("x:f", prob=[0.95, 0.5]).table
    assert_allclose(
        both[["lower_50__", "upper_50__"]], fit.conditional_effects("x:f", prob=0.5).table.iloc[:, -2:]
    )
    assert both.iloc[:, :-2].equals(fit.conditional_effects("x:f").table)
    for each, effect in (fit, "x:f"), (fit_of("cumulative"), "x"):
        axes = each.conditional_effects(effect, spaghetti=True, ndraws=9, robust=False).axes[0]
        for lines, centre in zip(segments(axes), axes.lines, strict=True):
            assert len(lines) == 9
            assert_allclose(lines.mean(axis=0), centre.get_xydata())


def test_a_smooth_is_the_predictor_less_every_other_term():
    fit = small_fit(bp.bf("y ~ f + z + s(x, k = 4, by = f) + mo(dose)", "sigma ~ s(z, k = 4)"))
    figure, draws = fit.conditional_smooths(robust=False, resolution=5), fit.as_draws_df()
    assert list(figure.tables) == ["mu: s(x, k = 4, by = f)", "sigma: s(z, k = 4)"]
    first, second = figure.tables.values()
    rest = draws[["b_Intercept"]].to_numpy() + draws.assign(b_fa=0)["b_f" + first["f"].astype(str)].to_numpy()
    assert_allclose(figure.draws[:, :15], fit.posterior_linpred(first.assign(z=0, dose=0)) - rest, atol=1e-10)
    sigma = fit.posterior_linpred(second.assign(x=0, f="a", dose=0), dpar="sigma").mean(axis=0)
    assert_allclose(second["estimate__"], sigma - draws["b_sigma_Intercept"].mean(), atol=1e-10)
    assert list(bp.conditional_smooths(fit, "s(z,k=4)").tables) == ["sigma: s(z, k = 4)"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_seventy_coefficients_and_eight_panels_are_all_named_and_apart():
    data = table(70, 8).assign(region=np.resize([f"region {k}" for k in range(8)], 560))
    many, crossed = small_fit("y ~ 0 + g", data), small_fit("y ~ f * region", data)
    for figure, count in (
        (many.plot_estimates("^b_", True, type="ridges"), 70),
        (many.emmeans("g").plot(), 70),
        (crossed.emmeans("f", by="region").pairs().plot(), 6),
    ):
        texts = shown_texts(figure)
        assert sum(text in texts for axes in figure.axes for text in axes.get_yticklabels()) == count
        boxes = [text.get_window_extent() for text in texts]
        assert all(figure.bbox.padded(2).contains(*corner) for box in boxes for corner in box.corners())
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_every_plot_takes_labels(fit, reml):
    names = {"labels": {"x": "Dose $1 $2", "y": "Dose $1 $2", "g": "Dose $1 $2"}}
    figures = [
        fit.plot("b_x", **names),
        fit.emtrends("f", var="x").plot(**names),
        fit.hypothesis("x > 0").plot(**names),
    ]
    figures += [
        bp.pairs(fit, ["b_x", "sigma"], **names),
        fit.mcmc_plot("b_x", "acf", **names),
        bp.plot(reml, **names),
    ]
    for each in fit, reml:
        figures += [each.plot_estimates(**names), each.plot_ranef(**names), each.plot_shrinkage(**names)]
        figures += [each.pp_check(ndraws=2, **names), each.conditional_effects("x", **names)]
    for figure in [*figures, fit.plot_calibration(None, **names)]:
        texts = [
            each
            for axes in figure.axes
            for each in (axes.get_title(), axes.get_title("left"), axes.get_xlabel())
        ]
        texts += [text.get_text() for axes in figure.axes for text in axes.get_yticklabels()]
        assert r"Dose \$1 \$2" in " ".join(texts).replace("\n", " ")
    assert "b_x" in figures[0].table


def test_a_label_replaces_whole_names_only():
    with renaming({"x": "X", "b": "B", "x:b": "Both", 1: "one"}):
        names = ["b_x", "b_x2", "b_x:b", "a - b", "sd_g__x", "max", "dose = 1", "0.1", "b_z"]
        assert [*map(renamed, names)] == [
            "X",
            "b_x2",
            "Both",
            "a - B",
            "sd_g__X",
            "max",
            "dose = one",
            "0.1",
            "b_z",
        ]
    assert renamed("x") == "x"


@pytest.mark.parametrize("type", ["pairs", "rank", "acf", "energy"])
def test_arviz_plots_are_figures_with_their_draws(type):
    fit = awkward_fit()
    figure = fit.mcmc_plot(None if type == "energy" else fit.variables()[1:3], type)
    assert pyplot.get_fignums() == [figure.number]
    assert len(figure.table) == fit.ndraws
    assert not any(text._preprocess_math(text.get_text())[1] for text in shown_texts(figure))


def test_loo_pit_and_sensitivity_plots_hold_their_results():
    fit = bp.brm("y ~ x", table(), prior=bp.prior("normal(0, 1)"), seed=1)
    assert_allclose(fit.pp_check("loo_pit").table["pit"], fit.loo_pit(seed=fit.seed))
    sensitivity = fit.prior_sensitivity()
    assert bp.plot(sensitivity, "b_x").table.equals(sensitivity.table.loc[["b_x"]])


def test_a_likelihood_fits_plots_show_its_own_tables(reml):
    summary = reml.summary(0.9)
    printed = pd.concat([summary.fixed, summary.random["g"], summary.spec_pars])
    assert_allclose(reml.plot_estimates(prob=0.9).table, printed.iloc[:, :4])
    effects = reml.plot_ranef().table.set_index("level")
    assert_allclose(effects.iloc[:, 2:], reml.ranef()["g"]["Intercept"].loc[effects.index])
    shrunk = reml.plot_shrinkage().table.set_index("level").sort_index()
    assert_allclose(shrunk["Estimate"], reml.fitted()["Estimate"].groupby(table()["g"]).mean())
    assert_allclose(shrunk["Estimate"] - shrunk["typical"], effects["Estimate"].sort_index())
    assert_allclose(reml.plot().table["residual"], reml.residuals(type="pearson")["Estimate"])
    for result in reml.emmeans("f").pairs(), reml.hypothesis("x = 0"):
        assert_allclose(result.plot().table.iloc[:, 1:], result.table.iloc[:, 1:5])
    means = reml.pp_check(stat="mean").table["simulated"]
    error = reml.summary().spec_pars["Estimate"].item() / 60**0.5
    assert abs(means.mean() - table()["y"].mean()) < 5 * error / 1000**0.5
    assert abs(means.std() / error - 1) < 5 / 2000**0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, _: fit.emmeans("f").plot("ribbon"), "none varies"),
        (lambda fit, _: fit.emmeans("f").plot("halfeyes"), "Did you mean 'halfeye'"),
        (lambda fit, _: fit.emmeans("f").plot(by="h"), "not among the result's labels"),
        (lambda fit, _: fit.plot_estimates(labels=["a"]), "labels takes a dict"),
        (lambda fit, _: fit.conditional_smooths(), "no smooth terms"),
        (lambda fit, _: fit.pairs("r_g|b_", regex=True), "one figure holds 1 to 10"),
        (lambda fit, _: fit.pp_check("loo_pit", group="g"), "Leave out group="),
        (lambda _, reml: reml.plot_estimates(type="ridges"), "needs posterior draws"),
        (lambda _, reml: reml.emmeans("f").plot("halfeye"), "needs posterior draws"),
        (lambda _, reml: reml.conditional_effects(spaghetti=True), "only to a fit from brm"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(fit, reml, call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call(fit, reml)
    assert not pyplot.get_fignums()


def test_a_weighted_likelihood_fit_simulates_each_row_with_its_own_variance():
    data = table().assign(w=lambda frame: np.resize([0.25, 1, 16], len(frame)))
    fit = bp.lmer("y ~ x + (1 | g)", data, weights="w")
    found = fit.pp_check("intervals", seed=1).table
    widths = (found["upper"] - found["lower"]).to_numpy() * np.sqrt(data.w.to_numpy())
    # A 90% range from 1,000 draws has a relative error of 0.03.
    assert_allclose(widths, 2 * 1.645 * fit.sigma, rtol=0.15)
    with pytest.raises(bp.BrmspyError, match="only the fitted rows"):
        fit.pp_check(newdata=data)


def test_a_long_quantity_is_whole_under_a_narrow_panel():
    plot = small_fit("rating ~ f", family="cumulative").avg_comparisons().plot()
    names = [axes.get_xlabel().replace("\n", " ") for axes in plot.axes]
    assert set(names) - {""} == {"Difference in the probability of each rating"}
