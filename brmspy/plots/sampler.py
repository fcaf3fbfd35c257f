"""ArviZ's plots of the sampler, LOO-PIT and prior sensitivity, each with our labels and its numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import arviz_base
import arviz_plots
import numpy as np
import pandas as pd
import xarray

from brmspy.criteria.power_scaling import PriorSensitivity
from brmspy.errors import BrmspyError
from brmspy.plots.estimates import MOST_BY_DEFAULT, MOST_TRACES, chosen_parameters
from brmspy.plots.figure import (
    ACCENT,
    MID,
    PALETTE,
    TICK_SIZE,
    TITLE_SIZE,
    Plot,
    annotated,
    fitted_text,
    labels,
    renamed,
    tidy,
)
from brmspy.posterior import Posterior
from brmspy.posterior.extractors import draws_table, select_columns
from brmspy.posterior.options import Names

_PAIRS_BY_DEFAULT, _MOST_PAIRS, _SENSITIVE_BY_DEFAULT = 6, 10, 6


def sampler_plot(
    posterior: Posterior, type: str, variable: str | Collection[str] | None, regex: bool
) -> Plot:
    statistics = {
        "diverging": posterior.statistics["divergent__"] > 0,
        "energy": posterior.statistics["energy__"],
    }
    groups = {"sample_stats": _dataset(statistics)}
    if type == "energy":
        if variable is not None:
            raise BrmspyError("The energy belongs to no one parameter. Leave out variable=.")
        table = draws_table(posterior, []).assign(energy__=statistics["energy"].ravel())
        return _drawn(arviz_plots.plot_energy, groups, table, (8, 3.5), [])
    limits = (_PAIRS_BY_DEFAULT, _MOST_PAIRS) if type == "pairs" else (MOST_BY_DEFAULT, MOST_TRACES)
    chosen, notes = chosen_parameters(posterior, variable, regex, *limits)
    chosen = {name: values for name, values in chosen.items() if np.ptp(values) > 0}
    if len(chosen) < 1 + (type == "pairs"):
        raise BrmspyError(
            f"type={type!r} needs at least {1 + (type == 'pairs')} parameters that are not constant."
        )
    # Names of our own choosing, since a DataTree gives some characters a meaning.
    groups["posterior"] = _dataset(
        {f"v{k}": posterior.by_chain(each) for k, each in enumerate(chosen.values())}
    )
    table, count = draws_table(posterior, list(chosen)), len(chosen)
    if type == "pairs":
        side = max(5.0, 1.9 * count)
        dots = {"color": MID, "size": 4, "alpha": 0.3, "width": 0}
        visuals = {"scatter": dots, "divergence": {"color": "red", "size": 10}, "dist": {"color": MID}}
        plot = _drawn(arviz_plots.plot_pair, groups, table, (side, side), notes, visuals=visuals)
    else:
        columns = min(count, 3 if count <= 9 else 4 if count <= 24 else 6)
        draw = arviz_plots.plot_rank if type == "rank" else arviz_plots.plot_autocorr
        size = (max(6.0, 2.9 * columns), 0.6 + 2.1 * math.ceil(count / columns))
        shades = list(np.resize(PALETTE, posterior.n_chains))
        plot = _drawn(draw, groups, table, size, notes, col_wrap=columns, color=shades)
    return _named(plot, [fitted_text(renamed(name).replace("__", " "), 22, 3) for name in chosen])


def sensitivity_plot(result: PriorSensitivity, variable: Names = None, regex: bool = False) -> Plot:
    """By default the parameters that the prior moves most."""
    table = result.table
    if variable is None:
        names = table.index[table.index.isin(table["prior"].nlargest(_SENSITIVE_BY_DEFAULT).index)].tolist()
    else:
        names = list(select_columns(dict.fromkeys(table.index, np.zeros(0)), variable, regex))
    if not 0 < len(names) <= MOST_BY_DEFAULT:
        raise BrmspyError(
            f"variable selects {len(names)} parameters; one figure holds 1 to {MOST_BY_DEFAULT}."
        )
    if not np.ptp(result.log_prior):
        raise BrmspyError(
            "These priors are flat, so scaling them changes nothing and there is nothing to plot."
        )
    chosen = {f"v{k}": result.draws[..., table.index.get_loc(name)] for k, name in enumerate(names)}
    groups = {
        # ArviZ fails on a posterior that has only one variable.
        "posterior": _dataset({**chosen, "spare": chosen["v0"]}),
        "log_prior": _dataset({"prior": result.log_prior - result.log_prior.mean()}),
        "log_likelihood": _dataset({"likelihood": result.log_likelihood - result.log_likelihood.mean()}),
    }
    notes = ["Each posterior under a weaker and a stronger prior (left) or likelihood (right)."]
    if len(names) < len(table):
        notes.append(f"{len(names)} of {len(table)} parameters are shown. Choose others with variable=.")
    size, shades = (9, 0.6 + 1.6 * len(names)), [MID, "black", ACCENT]
    options = {
        "var_names": list(chosen),
        "color": shades,
        "ci_prob": 0.95,
        "ci_kind": "eti",
        "point_estimate": "mean",
    }
    plot = _drawn(arviz_plots.plot_psense_dist, groups, table.loc[names], size, notes, **options)
    for place, axes in enumerate(plot.axes):
        name = labels(names, 36)[place // 2]
        axes.set_title(f"{name}: {('prior', 'likelihood')[place % 2]}", fontsize=TITLE_SIZE)
    return plot


def _named(plot: Plot, shown: Sequence[str]) -> Plot:
    names = {f"v{k}": name for k, name in enumerate(shown)}
    for axes in plot.axes:
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            text.set_text(names.get(text.get_text(), text.get_text()))
    return plot


def pit_plot(values: pd.Series, response: str, n_draws: int) -> Plot:
    # A share of finitely many draws can be exactly 0 or 1, which ArviZ's test would take for proof of misfit.
    # The row's rank among the draws, spread evenly over its own bin, is uniform.
    shares = values.dropna().to_numpy()
    ranks = (shares * n_draws + np.random.default_rng(0).uniform(size=len(shares))) / (n_draws + 1)
    groups = {"loo_pit": xarray.Dataset({"pit": ("row", ranks)})}
    note = "If the predictions are calibrated, the curve stays near zero."
    options = {"group": "loo_pit", "sample_dims": ["row"], "visuals": {"ylabel": {}, "remove_axis": False}}
    plot = _drawn(arviz_plots.plot_ecdf_pit, groups, values.to_frame("pit"), (6.2, 4.0), [note], **options)
    plot.axes[0].set_title(labels([response], 60)[0], fontsize=TITLE_SIZE)
    plot.axes[0].set_xlabel("LOO-PIT", fontsize=TITLE_SIZE)
    return plot


def _dataset(variables: Mapping[str, np.ndarray]) -> xarray.Dataset:
    chains, draws = next(iter(variables.values())).shape
    places = {"chain": np.arange(chains) + 1, "draw": np.arange(draws)}
    return xarray.Dataset({name: (("chain", "draw"), values) for name, values in variables.items()}, places)


def _drawn(
    draw: Callable[..., Any],
    groups: Mapping[str, xarray.Dataset],
    table: pd.DataFrame,
    size: tuple[float, float],
    notes: Sequence[str],
    **options: Any,
) -> Plot:
    figure = {"FigureClass": Plot, "figsize": size, "layout": "constrained"}
    with arviz_base.rc_context({"plot.max_subplots": None}):
        drawn = draw(xarray.DataTree.from_dict(groups), backend="matplotlib", figure_kwargs=figure, **options)
    plot: Plot = drawn.viz["figure"].item()
    for axes in plot.axes:
        tidy(axes).title.set_fontsize(TITLE_SIZE)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set_fontsize(TICK_SIZE)
    return annotated(plot, table, notes)
