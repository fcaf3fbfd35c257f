"""Power curves, recovered parameters, and a pruning's error rates."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import PercentFormatter
from scipy import stats

from brmspy.planning.error_rates import MEASURES, ErrorRates
from brmspy.planning.power import TEST, Power, groups_of
from brmspy.planning.recovery import Recovery, rank_counts
from brmspy.plots.figure import (
    GREY,
    LIGHT,
    MAX_PANELS,
    MID,
    Plot,
    add_legend,
    colours,
    draw_intervals,
    mark_zero,
    name_axes,
    name_levels,
    name_rows,
    names_width,
    panels,
    renamed,
    rows_height,
)

_LIMITS = "Bars are 95% Monte Carlo intervals."


def power_plot(result: Power) -> Plot:
    """Against the first size or effect that varies, with a curve for each value of the others."""
    table = result.table
    x, *others = [key for key in result.keys if table[key].nunique() > 1] or [TEST]
    plot, (axes,) = panels(table, 1, [f"{_LIMITS} The dashed line is 80%."])
    curves, entries = list(groups_of(table, others)), {}
    for (labels, rows), colour in zip(curves, colours(len(curves)), strict=True):
        rows = rows if x == TEST else rows.sort_values(x)
        places, power = np.arange(len(rows)) if x == TEST else rows[x], rows["power"]
        reach = np.maximum([power - rows["lower"], rows["upper"] - power], 0)
        drawn = axes.errorbar(
            places, power, reach, fmt="o" if x == TEST else "o-", color=colour, ms=4, lw=1.2
        )
        name = ", ".join(
            renamed(at) if key == TEST else f"{renamed(key)} = {at:g}" for key, at in labels.items()
        )
        entries[name] = drawn.lines[0]
    if x == TEST:
        name_levels(axes, result.replicates[TEST].unique().tolist())
    else:
        axes.set_xticks(table[x].unique())
    axes.axhline(0.8, color=GREY, lw=0.8, ls="--", zorder=0)
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    name_axes(axes, x="" if x == TEST else x, y="Power")
    if others:
        add_legend(plot, entries)
    return plot


def recovery_plot(result: Recovery) -> Plot:
    """A row a parameter: its estimates, and if the truth came from the priors, its ranks."""
    every, width = list(result.replicates.groupby("parameter", sort=False)), 1 + result.from_priors
    shown = every[: MAX_PANELS // width]
    notes = [
        "The dashed line is the truth." + " Ranks should be flat, within the 99% band." * result.from_priors
    ]
    notes += [f"Only the first {len(shown)} of {len(every)} parameters are shown."] * (
        len(shown) < len(every)
    )
    plot, grid = panels(
        result.replicates, width * len(shown), notes, (3.0, 2.1), width * (1 + (len(shown) > 4))
    )
    for place, (name, own) in enumerate(shown):
        axes = grid[width * place]
        if not result.from_priors:
            axes.hist(own["Estimate"], "auto", color=LIGHT)
            axes.axvline(own["truth"].iloc[0], color=GREY, ls="--")
            name_axes(axes, name, "Estimate", "Fits")
            continue
        axes.plot(own["truth"], own["Estimate"], ".", color=MID, ms=3)
        axes.axline((own["truth"].median(),) * 2, slope=1, color=GREY, lw=0.8, ls="--")
        name_axes(axes, name, "Truth", "Estimate")
        counts, axes = rank_counts(own["rank"]), grid[width * place + 1]
        axes.axhspan(*stats.binom.interval(0.99, len(own), 1 / len(counts)), color=LIGHT, alpha=0.5, lw=0)
        axes.stairs(counts, np.linspace(0, 100, len(counts) + 1), color=MID, lw=1.5)
        name_axes(axes, name, "Rank of the truth", "Fits")
    return plot


def error_rate_plot(result: ErrorRates) -> Plot:
    table = result.table
    names = [
        f"{renamed(name)}: {analysis}" for name, analysis in table[["coefficient", "analysis"]].to_numpy()
    ]
    size = (2.6 + names_width(names) / 2, 0.9 + rows_height(names))
    plot, grid = panels(table, 2, [f"{_LIMITS} The dashed line is 5%."], size, sharey=True)
    for axes, measure in zip(grid, MEASURES, strict=True):
        draw_intervals(axes, table[measure], table[f"{measure}_lower"], table[f"{measure}_upper"])
        name_rows(axes, names, "analyses")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        name_axes(axes, x=measure.replace("_", " ").capitalize())
    mark_zero(grid[0], 0.05)
    return plot
