"""The path of a pruning, and what it did to the coefficients."""

from __future__ import annotations

import numpy as np
from matplotlib.lines import Line2D

from brmspy.errors import BrmspyError
from brmspy.plots.estimates import interval_note, kind_of, stacked
from brmspy.plots.figure import (
    ACCENT,
    DARK,
    GREY,
    LIGHT,
    MID,
    NOTE_SIZE,
    PALETTE,
    Plot,
    add_legend,
    name_axes,
    panels,
    whole_ticks,
)
from brmspy.plots.intervals import MOST_NAMED, draw_intervals, name_rows, names_width, rows_height
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.pruning import Pruning
from brmspy.pruning.record import FINAL, MAXIMAL
from brmspy.pruning.structure import Structure

_MARKS = {
    "removed": ("X", ACCENT),
    "kept": ("o", MID),
    "restored": ("P", PALETTE[2]),
    "confirmed": ("s", DARK),
    "rejected": ("D", PALETTE[3]),
    "undecided": ("v", GREY),
}


def path_plot(pruning: Pruning) -> Plot:
    """How many SDs and correlations are left after each step."""
    steps, start = pruning.steps, Structure.of(pruning.maximal.posterior.model).n_parameters
    names = [
        "maximal model",
        *(f"{number}. {step.term}" for number, step in enumerate(pruning.path, start=1)),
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
    posterior, table = pruning.maximal.posterior, pruning.fixed.copy()
    if table.empty:
        raise BrmspyError("The model has no population-level coefficients to plot.")
    kinds = {
        each.label: kind_of(each, len(posterior.model.responses) > 1)
        for each in printed_quantities(posterior)
        if each.is_coefficient
    }
    titles = np.array([kinds[name] for name in table.index])
    parts = {title: table[titles == title] for title in dict.fromkeys(titles)}
    plot, grid = stacked(table, parts, [interval_note(0.95)], spacing=1.4)
    styles = {MAXIMAL: (GREY, -0.17), FINAL: (MID, 0.17)}
    for axes, part in zip(grid, parts.values(), strict=True):
        for name, (shade, shift) in styles.items():
            centres, lower, upper = (part[f"{column}_{name}"] for column in ("Estimate", "Q2.5", "Q97.5"))
            draw_intervals(axes, centres, lower, upper, (shade, shade), shift)
    add_legend(
        plot, {name: Line2D([], [], color=shade, marker="o", ms=4) for name, (shade, _) in styles.items()}
    )
    return plot
