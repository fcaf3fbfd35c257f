"""Parameters' posterior means and intervals."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from brmspy.errors import BrmspyError
from brmspy.model import Quantity
from brmspy.plots.figure import TITLE_SIZE, Plot, new_plot, tidy
from brmspy.plots.intervals import draw_intervals, mark_zero, name_rows, names_width, rows_height
from brmspy.plots.labels import label
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.posterior.draws_table import draws_columns, select_columns
from brmspy.posterior.estimates import estimate_table, percent, tails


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
    kinds = {each.name: kind_of(each, len(posterior.model.responses) > 1) for each in printed}
    titles = np.array([kinds.get(name, "") for name in chosen])
    parts = {title: table[titles == title] for title in dict.fromkeys(titles)}
    plot, grid = stacked(table, parts, [interval_note(prob)])
    for axes, part in zip(grid, parts.values(), strict=True):
        draw_intervals(axes, *part.to_numpy()[:, [0, 2, 3]].T)
    return plot


def kind_of(quantity: Quantity, by_response: bool) -> str:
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
