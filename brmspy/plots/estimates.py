"""Parameters' means and intervals, and their densities and traces."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.lines import Line2D

from brmspy.arrays import FloatArray, IntArray
from brmspy.errors import BrmspyError
from brmspy.model import Quantity, quantities
from brmspy.plots.distributions import (
    ROW_SPACING,
    ROW_TYPES,
    Intervals,
    densities,
    describe_intervals,
    draw_rows,
)
from brmspy.plots.figure import (
    MOST_ESTIMATES,
    PALETTE,
    TITLE_SIZE,
    Plot,
    add_legend,
    colours,
    label,
    labels,
    mark_zero,
    name_rows,
    names_width,
    new_plot,
    rows_height,
    tidy,
)
from brmspy.posterior import Posterior
from brmspy.posterior.descriptions import Estimands
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.posterior.estimates import bandwidth
from brmspy.posterior.extractors import draws_columns, draws_table, select_columns
from brmspy.posterior.options import check_choice
from brmspy.posterior.uncertainty import Estimated


def interval_note(prob: float, has_draws: bool = True) -> str:
    return describe_intervals([prob], has_draws)


def estimates_plot(
    estimated: Estimated,
    variable: str | Collection[str] | None = None,
    regex: bool = False,
    prob: Any = 0.95,
    type: str = "intervals",
    summary: Callable[[float], Any] | None = None,
    **settings: Any,
) -> Plot:
    """Each kind of parameter has its own panel, since their scales differ.

    A likelihood fit gives its `summary`, whose limits are the ones to show.
    """
    check_choice("type", type, ROW_TYPES)
    found = quantities(estimated.model, estimated.draws, effects=False)
    printed = {each.name: each for each in found if each.kind.section is not None}
    chosen = {name: each.values for name, each in printed.items()}
    if variable is not None:
        known = draws_columns(estimated) if isinstance(estimated, Posterior) else chosen
        chosen = select_columns(known, variable, regex)
    if not chosen:
        raise BrmspyError("There is no parameter to show. Name one with variable=.")
    estimands = Estimands(pd.DataFrame(index=list(chosen)), np.array([*chosen.values()]).T)
    if summary is not None:
        wald = partial(_summarised, summary, [printed[name] for name in chosen])
        estimands = replace(estimands, draws=None, wald=wald)
    if type != "intervals":
        estimands.require_draws(f"type={type!r}")
    shown = Intervals.of(estimands, prob, **settings)
    table = estimands.beside(shown.columns())
    kinds = {name: parameter_kind(each, len(estimated.model.responses) > 1) for name, each in printed.items()}
    titles = np.array([kinds.get(name, "") for name in chosen])
    parts = {title: table[titles == title] for title in dict.fromkeys(titles)}
    plot, grid = stacked(table, parts, [shown.note], ROW_SPACING[type])
    for axes, title in zip(grid, parts, strict=True):
        draw_rows(axes, shown.take(titles == title), type)
    return plot


def _summarised(summary: Callable[[float], Any], chosen: Sequence[Quantity], prob: float) -> FloatArray:
    tables = summary(prob)
    own = (
        tables.random[each.group] if each.group else tables.fixed if each.is_coefficient else tables.spec_pars
        for each in chosen
    )
    return np.array([table.loc[each.label].iloc[:4] for each, table in zip(chosen, own, strict=True)], float)


def parameter_kind(quantity: Quantity, by_response: bool) -> str:
    if not quantity.is_coefficient:
        title = quantity.kind.caption or quantity.class_
        if quantity.class_ != "sd":
            return title
    else:
        title = "Intercepts" if quantity.is_intercept else "Coefficients"
    owners = [quantity.resp] * by_response + [quantity.dpar] * (not quantity.dpar.startswith("mu"))
    return f"{title}: {', '.join(owners)}" if owners else title


def stacked(
    table: pd.DataFrame, parts: Mapping[str, pd.DataFrame], notes: Sequence[str], spacing: float = 1.0
) -> tuple[Plot, list[Axes]]:
    """Panels one above another, each with a named row for each row of its part."""
    heights = [spacing * rows_height(part.index, MOST_ESTIMATES) + 0.1 for part in parts.values()]
    width = 5 + max(names_width(part.index, MOST_ESTIMATES) for part in parts.values())
    plot = new_plot(table, width, sum(heights) + 0.7 * len(parts) + 0.4, notes)
    plot.set_layout_engine("constrained", h_pad=0.08)
    grid = [tidy(axes) for axes in plot.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0]]
    for axes, (title, part) in zip(grid, parts.items(), strict=True):
        axes.set_title(label(title, 56), fontsize=TITLE_SIZE, loc="left", weight="bold", y=1)
        name_rows(axes, part.index, "parameters", MOST_ESTIMATES)
        if title.startswith(("Coefficients", "Group", "Correlations")):
            mark_zero(axes)
        if title == "Correlations":
            axes.set_xlim(-1, 1)
    return plot, grid


MOST_BY_DEFAULT, MOST_TRACES = 20, 100


def trace_plot(
    posterior: Posterior, variable: str | Collection[str] | None = None, regex: bool = False
) -> Plot:
    chosen, notes = chosen_parameters(posterior, variable, regex, MOST_BY_DEFAULT, MOST_TRACES)
    pairs = 1 if len(chosen) <= 8 else 2 if len(chosen) <= 40 else 3
    rows = -(-len(chosen) // pairs)
    plot = new_plot(draws_table(posterior, list(chosen)), max(8, 6.5 * pairs), 1.4 * rows + 0.5, notes)
    grid = _grid(plot, rows, pairs)
    divergent = np.flatnonzero(np.any(posterior.statistics.get("divergent__", [[0]]), axis=0)) + 1
    for place, (name, values) in enumerate(zip(labels(chosen, 70, 1), chosen.values(), strict=True)):
        pair, row = divmod(place, rows)
        left, right = (tidy(plot.add_subplot(grid[row, 2 * pair + side])) for side in (0, 1))
        _draw(left, right, posterior.by_chain(values), divergent)
        left.set_title(name, fontsize=TITLE_SIZE, loc="left", y=1)
        if row == rows - 1 or place == len(chosen) - 1:
            right.set_xlabel("Draw", fontsize=TITLE_SIZE)
        else:
            right.set_xticks([])  # They are the same in every row, and ticks are most of a figure's cost.
    shades = colours(posterior.n_chains) if posterior.n_chains <= len(PALETTE) else []
    entries = {f"Chain {chain}": Line2D([], [], color=shade) for chain, shade in enumerate(shades, start=1)}
    if len(divergent):
        entries["Divergence"] = Line2D([], [], color="red", marker="|", ls="")
    if entries:
        add_legend(plot, entries)
    return plot


def _grid(plot: Plot, rows: int, pairs: int) -> GridSpec:
    """Margins in inches. Fitting them to the labels would take as long as all the rest."""
    plot.set_layout_engine(None)
    width, height = plot.get_size_inches()
    sides = {"left": 0.3 / width, "right": 1 - 0.3 / width, "top": 1 - 0.6 / height}
    bottom = (0.5 + 0.25 * len(plot.notes)) / height
    return plot.add_gridspec(
        rows, 2 * pairs, width_ratios=[2, 3] * pairs, wspace=0.26, hspace=0.65, bottom=bottom, **sides
    )


def chosen_parameters(
    posterior: Posterior, variable: str | Collection[str] | None, regex: bool, by_default: int, most: int
) -> tuple[dict[str, FloatArray], list[str]]:
    if variable is not None:
        chosen = select_columns(draws_columns(posterior), variable, regex)
        if not 0 < len(chosen) <= most:
            raise BrmspyError(
                f"variable selects {len(chosen)} parameters, and one figure holds 1 to {most}. "
                "For many at once, use plot_estimates() or plot_ranef()."
            )
        return chosen, []
    printed = printed_quantities(posterior)
    # Correlations are the many and the least read, so they give way first.
    kept = sorted(printed, key=lambda each: (each.class_ == "cor", not each.is_family_parameter))
    chosen = {each.name: each.values for each in printed if each in kept[:by_default]}
    note = f"{len(chosen)} of {len(printed)} parameters are shown. Choose others with variable=."
    return chosen, [note] if len(chosen) < len(printed) else []


def _draw(left: Axes, right: Axes, chains: FloatArray, divergent: IntArray) -> None:
    finite = chains[np.isfinite(chains)]
    left.yaxis.set_visible(False)
    left.spines["left"].set_visible(False)
    if not finite.size:
        return
    low, high = np.quantile(finite, (0.0005, 0.9995))
    grid, heights = densities(chains, low, high, bandwidth(finite) * len(chains) ** 0.2)
    for chain, height, shade in zip(chains, heights, colours(len(chains)), strict=True):
        left.plot(grid, height, color=shade, lw=1.1)
        right.plot(np.arange(1, len(chain) + 1), chain, color=shade, lw=0.5, alpha=0.7)
    right.plot(
        divergent, np.full(len(divergent), 0.04), "|", color="red", transform=right.get_xaxis_transform()
    )
    left.set_ylim(bottom=0)
    left.locator_params(axis="x", nbins=4)
    right.locator_params(axis="y", nbins=3)
    right.margins(x=0)
