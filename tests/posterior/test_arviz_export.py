import arviz
import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

import brmspy as bp
from tests.posterior.handmade import made_up_fit, study


@pytest.fixture(scope="module")
def fit():
    return made_up_fit("y ~ x + (x | g)", study().set_axis([f"trial {row}" for row in range(60)]), iter=400)


def test_variables_have_brms_names_and_labelled_axes(fit):
    draws, posterior = fit.as_draws_df(), fit.idata.posterior
    np.testing.assert_array_equal(posterior["b_x"].sel(chain=1), draws.loc[draws[".chain"] == 2, "b_x"])
    effects = posterior["r_g"].sel(g__level="s 3", g__coef="x")
    np.testing.assert_array_equal(effects.values.ravel(), draws["r_g[s.3,x]"])
    assert fit.idata.sample_stats["diverging"].dtype == bool
    assert fit.idata.observed_data["y"].sel(__obs__="trial 4") == study()["y"][4]


def test_arviz_summarises_as_we_do(fit):
    table = arviz_stats.summary(fit.idata, ci_prob=0.95, ci_kind="eti", round_to="none")
    theirs = table.loc["b_x", ["mean", "eti95_lb", "r_hat", "ess_bulk"]].astype(float)
    np.testing.assert_allclose(
        theirs, fit.summary().fixed.loc["x", ["Estimate", "l-95% CI", "Rhat", "Bulk_ESS"]]
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_log_likelihood_serves_loo_and_compare(fit):
    tree, draws, row = fit.to_arviz(log_likelihood=True), fit.as_draws_df(), study().iloc[25]
    mean = (
        draws["b_Intercept"] + draws["r_g[s.2,Intercept]"] + (draws["b_x"] + draws["r_g[s.2,x]"]) * row["x"]
    )
    expected = stats.norm.logpdf(row["y"], mean, draws["sigma"])
    np.testing.assert_allclose(tree.log_likelihood["y"].sel(__obs__="trial 25").values.ravel(), expected)
    other = made_up_fit("y ~ 1", fit.data, iter=400).to_arviz(log_likelihood=True)
    table = arviz_stats.compare({"slopes": tree, "mean": other})
    # Newer releases of ArviZ round this table to the precision of its errors.
    assert table.loc["slopes", "elpd"] == pytest.approx(
        arviz_stats.loo(tree).elpd, abs=table.loc["slopes", "se"]
    )


@pytest.mark.parametrize("rescor", [True, False])
def test_predictive_draws_have_the_model_s_spread(rescor):
    fit = made_up_fit(bp.bf("mvbind(y, y2) ~ 1", rescor=rescor))
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=True)
    scores = (tree.posterior_predictive["y2"] - tree.posterior["b_y2_Intercept"]) / tree.posterior["sigma_y2"]
    np.testing.assert_allclose([scores.mean(), scores.std()], [0, 1], atol=4 / scores.size**0.5)
    assert len(tree.log_likelihood.data_vars) == 1


def test_arviz_draws_its_plots(fit):
    tree = fit.to_arviz(posterior_predictive=True)
    for plot, options in (
        (arviz_plots.plot_trace_dist, {"var_names": ["b_x"]}),
        (arviz_plots.plot_forest, {"var_names": ["r_g"], "combined": True}),
        (arviz_plots.plot_ppc_dist, {"num_samples": 3}),
    ):
        figure = plot(tree, backend="matplotlib", **options).viz["figure"].item()
        assert any(axes.lines for axes in figure.axes)
        plt.close(figure)


IS_BEFORE_ARVIZ_1 = arviz.__version__.startswith("0.")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_the_installed_arviz_summarises_and_compares(fit):
    table, ours = arviz.summary(fit.idata, round_to="none"), fit.summary().fixed
    np.testing.assert_allclose(
        table.loc["b_x", ["mean", "r_hat"]].astype(float), ours.loc["x", ["Estimate", "Rhat"]]
    )
    other = made_up_fit("y ~ 1", fit.data, iter=400)
    fits = {"slopes": fit, "mean": other}
    trees = {name: each.to_arviz(log_likelihood=True) for name, each in fits.items()}
    scores = {name: arviz.loo(tree) for name, tree in trees.items()}
    elpds = {name: score.elpd_loo if IS_BEFORE_ARVIZ_1 else score.elpd for name, score in scores.items()}
    assert elpds["slopes"] == pytest.approx(arviz_stats.loo(trees["slopes"]).elpd, rel=0.01)
    assert arviz.compare(trees).index[0] == max(elpds, key=elpds.get)


@pytest.mark.parametrize("plot", ["plot_trace", "plot_forest", "plot_energy", "plot_ppc"])
def test_the_installed_arviz_draws_its_plots(fit, plot):
    plot = "plot_ppc_dist" if plot == "plot_ppc" and not IS_BEFORE_ARVIZ_1 else plot
    getattr(arviz, plot)(fit.to_arviz(posterior_predictive=True), backend="matplotlib")
    assert any(axes.lines or axes.collections for axes in plt.gcf().axes)
    plt.close("all")


def test_every_group_comes_back_from_netcdf(fit, tmp_path):
    tree, path = fit.to_arviz(log_likelihood=True, posterior_predictive=True), str(tmp_path / "fit.nc")
    tree.to_netcdf(path)
    loaded = arviz.from_netcdf(path)
    assert set(loaded) == set(tree)
    for group in tree:
        for name, values in tree[group].data_vars.items():
            xarray.testing.assert_equal(loaded[group][name], values)


def test_awkward_names_and_indexes_still_export(tmp_path):
    data = (
        study()
        .rename(columns={"g": "site/plot", "h": "chain", "y": "draw"})
        .assign(siteDplot=lambda d: d["f"])
    )
    data.index = pd.MultiIndex.from_arrays([data["f"], data["dose"]], names=["a", "b"])
    fit = made_up_fit("draw ~ I(x/2) + (1 | `site/plot`) + (1 | siteDplot) + (1 | chain)", data)
    tree = fit.to_arviz(log_likelihood=True)
    assert sorted(variable.size // 1000 for variable in tree.posterior.data_vars.values())[-3:] == [3, 5, 6]
    tree.to_netcdf(str(tmp_path / "fit.nc"))
    assert tree.log_likelihood["draw_"].shape == (2, 500, 60)
