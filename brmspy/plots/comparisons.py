"""Pareto k values, differences between models, and the path and effect of a pruning."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from brmspy.criteria import Comparison, Loo
from brmspy.criteria.comparison import CLEAR_ERRORS, SMALL_DIFFERENCE
from brmspy.errors import BrmspyError
from brmspy.plots.estimates import interval_note, parameter_kind, stacked
from brmspy.plots.figure import (
    ACCENT,
    DARK,
    GREY,
    LIGHT,
    MID,
    MOST_NAMED,
    NOTE_SIZE,
    PALETTE,
    Plot,
    add_legend,
    draw_intervals,
    label,
    mark_zero,
    name_axes,
    name_rows,
    names_width,
    panels,
    rows_height,
    whole_ticks,
)
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.pruning import Pruning
from brmspy.pruning.structure import Structure
from brmspy.pruning.wording import FINAL, MAXIMAL

MOST_LABELLED = 10


def pareto_plot(loo: Loo) -> Plot:
    k, is_high = loo.pareto_k.to_numpy(), loo.is_high
    table = pd.DataFrame({"pareto_k": k, "high": is_high}, index=loo.pareto_k.index)
    notes = [f"k is above {loo.k_threshold:.2g} for {is_high.sum()} of {len(k)} {loo.scored.noun}."]
    if np.isinf(k).any():
        notes.append("Triangles mark infinite values.")
    plot, (axes,) = panels(table, 1, notes, (7, 3.4))
    top = 1.1 * np.max(k[np.isfinite(k)], initial=1.0)
    places, heights = np.arange(1, len(k) + 1), np.minimum(k, top)
    axes.plot(places[~is_high], k[~is_high], "+", color=MID, ms=4, mew=0.7, rasterized=len(k) > 10_000)
    for marker, chosen in ("o", is_high & np.isfinite(k)), ("^", np.isinf(k)):
        axes.plot(places[chosen], heights[chosen], marker, color=ACCENT, ms=4.5)
    for row in np.argsort(-k, kind="stable")[: min(MOST_LABELLED, is_high.sum())]:
        text, at = label(table.index[row], 16, 1), (places[row], heights[row])
        axes.annotate(text, at, (4, 2), textcoords="offset points", fontsize=NOTE_SIZE)
    axes.axhline(loo.k_threshold, color=ACCENT, lw=0.8, ls="--")
    axes.axhline(1, color=GREY, lw=0.8, ls=":")
    whole_ticks(axes)
    name_axes(axes, x=f"Position among the {loo.scored.noun}", y="Pareto k")
    return plot


def comparison_plot(comparison: Comparison) -> Plot:
    table = comparison.table.copy()
    note = (
        f"Bars: 1 and {CLEAR_ERRORS:g} standard errors. Band: within {SMALL_DIFFERENCE:g} of the best model."
    )
    size = (5.2 + names_width(table.index), 1.3 * rows_height(table.index) + 0.8)
    plot, (axes,) = panels(table, 1, [note], size)
    gap, error = table["elpd_diff"].to_numpy(), table["se_diff"].to_numpy()
    axes.axvspan(-SMALL_DIFFERENCE, 0, color="#e8eef4", lw=0, zorder=-1)
    draw_intervals(axes, gap, gap - CLEAR_ERRORS * error, gap + CLEAR_ERRORS * error, (DARK, MID))
    axes.hlines(np.arange(len(gap)), gap - error, gap + error, color=MID, lw=3.2)
    mark_zero(axes)
    axes.use_sticky_edges = False
    name_rows(axes, table.index, "models")
    name_axes(axes, x=f"elpd_{comparison.criterion}, less the best model's")
    return plot


_MARKS = {
    "removed": ("X", ACCENT),
    "left out": ("X", GREY),
    "kept": ("o", MID),
    "restored": ("P", PALETTE[2]),
    "confirmed": ("s", DARK),
    "rejected": ("D", PALETTE[3]),
    "undecided": ("v", GREY),
}


def path_plot(pruning: Pruning) -> Plot:
    """How many SDs and correlations are left after each step."""
    steps, start = pruning.steps, Structure.of(pruning.maximal.estimated.model).n_parameters
    names = [
        "maximal model",
        *(
            f"{number}. {pruning.names.term(step.term, is_brief=True)}"
            for number, step in enumerate(pruning.path, start=1)
        ),
    ]
    counts = np.array([start, *steps["parameters"]])
    plot, (axes,) = panels(steps, 1, size=(5 + names_width(names), rows_height(names) + 1))
    axes.plot(counts, range(len(counts)), color=LIGHT, lw=1.6, drawstyle="steps-pre")
    axes.plot(start, 0, "o", color=GREY, mfc="white")
    entries = {}
    for outcome, (marker, shade) in _MARKS.items():
        if len(places := np.flatnonzero(steps["outcome"] == outcome) + 1):
            entries[outcome] = axes.plot(counts[places], places, marker, color=shade, ms=7, mew=0)[0]
    for place, step in enumerate(pruning.path if len(names) <= MOST_NAMED else (), start=1):
        if not np.isnan(step.p):
            text = "p < 0.001" if step.p < 0.001 else f"p = {step.p:.3f}"
            beside = axes.get_yaxis_transform()
            axes.text(1.02, place, text, transform=beside, va="center", fontsize=NOTE_SIZE, color="#555555")
    name_rows(axes, names, "steps")
    name_axes(axes, x="Group-level SDs and correlations")
    axes.set_xlim(-0.03 * start, 1.05 * max(counts.max(), 1))
    axes.grid(axis="y", color="#eef1f4")
    axes.set_axisbelow(True)
    whole_ticks(axes)
    if entries:
        add_legend(plot, entries)
    return plot


def side_by_side_plot(pruning: Pruning) -> Plot:
    """The population-level coefficients under the maximal and the final model."""
    posterior, table = pruning.maximal.estimated, pruning.fixed.copy()
    if table.empty:
        raise BrmspyError("The model has no population-level coefficients to plot.")
    kinds = {
        each.label: parameter_kind(each, len(posterior.model.responses) > 1)
        for each in printed_quantities(posterior)
        if each.is_coefficient
    }
    titles = np.array([kinds[name] for name in table.index])
    named = table.rename(index=pruning.names.coefficient)
    parts = {title: named[titles == title] for title in dict.fromkeys(titles)}
    plot, grid = stacked(table, parts, [interval_note(0.95, posterior.uncertainty.has_draws)], spacing=1.4)
    styles = {MAXIMAL: (GREY, -0.17), FINAL: (MID, 0.17)}
    for axes, part in zip(grid, parts.values(), strict=True):
        for name, (shade, shift) in styles.items():
            centres, lower, upper = (part[f"{column}_{name}"] for column in ("Estimate", "Q2.5", "Q97.5"))
            draw_intervals(axes, centres, lower, upper, (shade, shade), shift)
    add_legend(
        plot, {name: Line2D([], [], color=shade, marker="o", ms=4) for name, (shade, _) in styles.items()}
    )
    return plot
