"""Parameters' means and intervals, and their densities and traces."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.lines import Line2D
from scipy.ndimage import gaussian_filter1d

from brmspy.arrays import FloatArray, IntArray
from brmspy.errors import BrmspyError
from brmspy.model import Quantity
from brmspy.plots.figure import (
    PALETTE,
    TITLE_SIZE,
    Plot,
    add_legend,
    colours,
    draw_intervals,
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
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.posterior.estimates import bandwidth, estimate_table, percent, tails
from brmspy.posterior.extractors import draws_columns, draws_table, select_columns


def interval_note(prob: float) -> str:
    return f"Posterior means and {percent(prob)}% equal-tailed intervals."


def estimates_plot(
    posterior: Posterior,
    variable: str | Collection[str] | None = None,
    regex: bool = False,
    prob: float = 0.95,
) -> Plot:
    """Each kind of parameter has its own panel, since their scales differ."""
    printed = printed_quantities(posterior)
    if variable is None:
        chosen = {each.name: each.values for each in printed}
    else:
        chosen = select_columns(draws_columns(posterior), variable, regex)
    if not chosen:
        raise BrmspyError("There is no parameter to show. Name one with variable=.")
    table = estimate_table(np.column_stack([*chosen.values()]), list(chosen), tails(prob))
    kinds = {each.name: parameter_kind(each, len(posterior.model.responses) > 1) for each in printed}
    titles = np.array([kinds.get(name, "") for name in chosen])
    parts = {title: table[titles == title] for title in dict.fromkeys(titles)}
    plot, grid = stacked(table, parts, [interval_note(prob)])
    for axes, part in zip(grid, parts.values(), strict=True):
        draw_intervals(axes, *part.to_numpy()[:, [0, 2, 3]].T)
    return plot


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
    heights = [spacing * rows_height(part.index) + 0.1 for part in parts.values()]
    width = 5 + max(names_width(part.index) for part in parts.values())
    plot = new_plot(table, width, sum(heights) + 0.7 * len(parts) + 0.4, notes)
    plot.set_layout_engine("constrained", h_pad=0.08)
    grid = [tidy(axes) for axes in plot.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0]]
    for axes, (title, part) in zip(grid, parts.items(), strict=True):
        axes.set_title(label(title, 56), fontsize=TITLE_SIZE, loc="left", weight="bold")
        name_rows(axes, part.index, "parameters")
        if title.startswith(("Coefficients", "Group", "Correlations")):
            mark_zero(axes)
        if title == "Correlations":
            axes.set_xlim(-1, 1)
    return plot, grid


MOST_BY_DEFAULT, MOST_TRACES = 20, 60


def trace_plot(
    posterior: Posterior, variable: str | Collection[str] | None = None, regex: bool = False
) -> Plot:
    chosen, notes = _choose(posterior, variable, regex)
    pairs = 1 if len(chosen) <= 8 else 2
    rows = -(-len(chosen) // pairs)
    plot = new_plot(draws_table(posterior, list(chosen)), 8 if pairs == 1 else 13, 1.4 * rows + 0.5, notes)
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


def _choose(
    posterior: Posterior, variable: str | Collection[str] | None, regex: bool
) -> tuple[dict[str, FloatArray], list[str]]:
    if variable is not None:
        chosen = select_columns(draws_columns(posterior), variable, regex)
        if not 0 < len(chosen) <= MOST_TRACES:
            raise BrmspyError(
                f"variable selects {len(chosen)} parameters, and one figure holds 1 to {MOST_TRACES}. "
                "For many at once, use plot_estimates() or plot_ranef()."
            )
        return chosen, []
    printed = printed_quantities(posterior)
    # Correlations are the many and the least read, so they give way first.
    kept = sorted(printed, key=lambda each: (each.class_ == "cor", not each.is_family_parameter))
    chosen = {each.name: each.values for each in printed if each in kept[:MOST_BY_DEFAULT]}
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


GRID_POINTS = 256


def densities(samples: FloatArray, low: float, high: float, width: float) -> tuple[FloatArray, FloatArray]:
    """The grid, and samples x grid. Mass outside the window is lost, not spread over the rest.

    The kernel is reflected at the window's ends, so a density does not sag at a bound.
    """
    if not high - low > 1e-12 * abs(low):
        low, high = low - 0.01 * (abs(low) or 1), high + 0.01 * (abs(high) or 1)
    edges, step = np.linspace(low, high, GRID_POINTS + 1, retstep=True)
    counts = np.array([_binned((each[(each >= low) & (each <= high)] - low) / step) for each in samples])
    smoothed = gaussian_filter1d(counts, max(width / step, 0.5), axis=1, mode="reflect")
    return (edges[:-1] + edges[1:]) / 2, smoothed / (samples.shape[1] * step)


def _binned(places: FloatArray) -> FloatArray:
    """Each value is shared between the two nearest bins' centres."""
    share, below = np.modf(np.clip(places - 0.5, 0, GRID_POINTS - 1))
    first = below.astype(np.int64)
    size = GRID_POINTS + 1
    counts = np.bincount(first, 1 - share, size) + np.bincount(first + 1, share, size)
    return counts[:-1].astype(float)
