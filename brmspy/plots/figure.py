"""The figure that every plot returns, and the look that they share."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.plots.labels import label, labels

DARK, MID, LIGHT, ACCENT, GREY = "#12395b", "#2f7ab8", "#a9cbe6", "#d55e00", "#8a8f98"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
MAX_PANELS = 36
TITLE_SIZE, TICK_SIZE, NOTE_SIZE = 10, 9, 8.5
_LETTERS_AN_INCH = 12


class Plot(Figure):
    """A matplotlib figure with its numbers: `table`, and where it shows several, `tables` by name."""

    table: pd.DataFrame
    tables: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]
    """What is printed under the figure."""

    __iter__ = None  # Indexing by name must not make matplotlib take a figure for a sequence.

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.tables:
            known = f"only {', '.join(self.tables)}" if self.tables else "and its numbers are in .table"
            raise BrmspyError(
                f"The plot has no table {name!r}, {known}.{did_you_mean(str(name), self.tables)}"
            )
        return self.tables[name]

    def _repr_png_(self) -> bytes:
        self.savefig(stream := io.BytesIO(), format="png")
        return stream.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook draws every open figure at the end of a cell, so one that it has drawn is closed."""
        from matplotlib import pyplot

        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return {}


def new_plot(table: pd.DataFrame, width: float, height: float, notes: Sequence[str] = ()) -> Plot:
    """`height` is for the panels; the notes get their own."""
    lines = "\n".join(label(note, int(14.5 * width), 6) for note in notes)
    plot = Plot(figsize=(width, height + 0.15 * len(lines.splitlines())), layout="constrained")
    plot.table, plot.tables, plot.notes = table, {}, tuple(notes)
    if notes:
        plot.supxlabel(lines, fontsize=NOTE_SIZE, color="#555555")
    return plot


def panels(
    table: pd.DataFrame,
    count: int,
    notes: Sequence[str] = (),
    size: tuple[float, float] | None = None,
    most_columns: int | None = None,
    **sharing: Any,
) -> tuple[Plot, list[Axes]]:
    """A grid of equal panels, each `size` inches if that is given."""
    most = most_columns or (2 if count == 4 else 3 if count <= 9 else 4 if count <= 16 else 6)
    rows = math.ceil(count / most)
    columns = math.ceil(count / rows)
    width, height = size or ((6.2, 4.0) if count == 1 else (3.4, 2.8) if count <= 9 else (2.2, 1.8))
    plot = new_plot(table, width * columns, height * rows + 0.2, notes)
    grid = list(plot.subplots(rows, columns, squeeze=False, **sharing).ravel())
    for place in range(count, len(grid)):
        grid[place].remove()
        grid[place - columns].tick_params(labelbottom=True)
    return plot, [tidy(axes) for axes in grid[:count]]


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=TICK_SIZE, color=GREY)
    return axes


def inches(axes: Axes) -> float:
    """The width of the axes' column in the grid."""
    grid = axes.get_gridspec()
    assert grid is not None
    return axes.figure.bbox.width / axes.figure.dpi / grid.ncols


def name_axes(axes: Axes, title: object = "", x: object = "", y: object = "") -> None:
    """Call it after the rows have their names, which take from the width."""
    fixed = isinstance(axes.yaxis.get_major_locator(), FixedLocator)
    names = (
        [line for text in axes.get_yticklabels() for line in text.get_text().splitlines()] if fixed else []
    )
    width = max(16, int(0.85 * _LETTERS_AN_INCH * inches(axes)) - max(map(len, names), default=0))
    axes.set_title(label(title, width), fontsize=TITLE_SIZE)
    axes.set_xlabel(label(x, width), fontsize=TITLE_SIZE)
    if y:
        axes.set_ylabel(label(y, min(width, 36)), fontsize=TITLE_SIZE)


def name_grid(grid: Sequence[Axes], titles: Sequence[object], x: object, y: object) -> None:
    """Panels that share their axes' meanings name them only along the edges."""
    specs = [spec for axes in grid if (spec := axes.get_subplotspec()) is not None]
    columns = specs[0].get_gridspec().ncols
    for place, (axes, title) in enumerate(zip(grid, titles, strict=True)):
        name_axes(axes, title, x if place >= len(grid) - columns else "", "" if place % columns else y)


def name_levels(axes: Axes, levels: Sequence[object]) -> None:
    """Label positions 0, 1, ... on the x axis, slanted if they are crowded and thinned if they are many."""
    step = math.ceil(len(levels) / (4 * inches(axes)))
    shown = [str(level) for level in levels[::step]]
    room = max(1, int(0.8 * _LETTERS_AN_INCH * inches(axes) / len(shown)))
    if max(map(len, shown)) <= (2 * room if room >= 8 else room):
        axes.set_xticks(range(0, len(levels), step), labels(shown, room))
    else:
        slanted = labels(shown, 20, 1)
        axes.set_xticks(range(0, len(levels), step), slanted, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, len(levels) - 0.4)


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def add_legend(plot: Plot, entries: Mapping[str, Artist]) -> None:
    """In one row above the panels."""
    texts = [label(text, 30) for text in entries]
    legend = plot.legend(
        list(entries.values()),
        texts,
        loc="outside upper center",
        ncols=len(entries),
        frameon=False,
        fontsize=TICK_SIZE,
    )
    for handle in legend.legend_handles:
        if isinstance(handle, Line2D) and handle.get_markersize() < 5:
            handle.set(markersize=5, markeredgewidth=1)


def colours(count: int, ordered: bool = False) -> list[Any]:
    if count <= len(PALETTE) and not ordered:
        return list(PALETTE[:count])
    return list(matplotlib.colormaps["viridis"](np.linspace(0, 0.88, count)))
