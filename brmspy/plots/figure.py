"""The figure that every plot returns, and what plots share: their look, labels and rows of intervals."""

from __future__ import annotations

import io
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os.path import commonprefix
from types import MappingProxyType
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator
from numpy.typing import ArrayLike

from brmspy.arrays import FloatArray
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.posterior.estimability import FROM_PRIOR

_USERS_LABELS: ContextVar[Mapping[str, str]] = ContextVar("labels", default=MappingProxyType({}))
_SHARED_NOTES: ContextVar[Sequence[str]] = ContextVar("notes", default=())


@contextmanager
def noting(notes: Sequence[str]) -> Iterator[None]:
    """The figures that are made within it have these notes before their own."""
    token = _SHARED_NOTES.set(notes)
    try:
        yield
    finally:
        _SHARED_NOTES.reset(token)


@contextmanager
def renaming(names: Any) -> Iterator[None]:
    """The figures that are made within it show the user's label for each of these names."""
    if not isinstance(names, Mapping | pd.Series | None):
        raise BrmspyError(f"labels takes a dict, as in {{'rt': 'Reading time (ms)'}}, not {names!r:.80}.")
    spelled = {
        spell(name): str(text)
        for name, text in ({} if names is None else names).items()
        for spell in (label_of, str)
    }
    token = _USERS_LABELS.set({name: text for name, text in spelled.items() if name})
    try:
        yield
    finally:
        _USERS_LABELS.reset(token)


def renamed(name: object) -> str:
    """A label for the whole name; or else for its parts, as in `b_x:z`, `a - b` and `sd_g__x`."""
    text, known = str(name), _USERS_LABELS.get()
    if not known or text in known:
        return known.get(text, text)
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    part = rf"(?:^b(?:s|sp)?_|(?<![\w.])|(?<=__)|(?<=^sd_)|(?<=^cor_)|(?<=^r_))({names})(?=__|[^\w.]|$)"
    return re.sub(part, lambda found: known[found[1]], text)


def label(text: object, width: int = 32, lines: int = 2) -> str:
    return fitted_text(renamed(text), width, lines)


def fitted_text(text: str, width: int, lines: int) -> str:
    """Wrapped; and if still too long, cut in the middle, since names tend to differ at their ends."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(plain) > (room := width * lines):
        plain = f"{plain[: room // 2]}…{plain[1 - room // 2 :]}"
    wrapped = textwrap.wrap(plain, width, break_on_hyphens=False)
    if len(wrapped) > lines:
        wrapped = [plain[start : start + width] for start in range(0, len(plain), width)]
    # Between two dollar signs, matplotlib would read mathematics.
    return "\n".join(wrapped).replace("$", r"\$")


def labels(texts: Iterable[object], width: int = 32, lines: int = 2) -> list[str]:
    """Names that cutting would make alike are shown from where they begin to differ."""
    names = list(map(renamed, texts))
    shown = [fitted_text(name, width, lines) for name in names]
    for repeated in (text for text, count in Counter(shown).items() if count > 1):
        places = [place for place, text in enumerate(shown) if text == repeated]
        start = len(commonprefix([names[place] for place in places])) - width * lines // 4
        for place in places if start > 0 else ():
            shown[place] = fitted_text(f"…{names[place][start:]}", width, lines)
    return shown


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
    draws: FloatArray | None = None
    """Draws x rows of `table`, where the figure is all of its call's result."""

    __iter__ = None  # Indexing by name must not make matplotlib take a figure for a sequence.

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.tables:
            known = f"only {', '.join(self.tables)}" if self.tables else "and its numbers are in .table"
            raise BrmspyError(
                f"The plot has no table {name!r}, {known}.{did_you_mean(str(name), self.tables)}"
            )
        return self.tables[name]

    def plot(self, *args: Any, **options: Any) -> Plot:
        """The figure itself, so that R's `plot(conditional_effects(fit))` ports as it is."""
        if args or options:
            raise BrmspyError(
                "This figure is already drawn. Pass the options to the call that makes it, "
                "as in conditional_effects(fit, points=True)."
            )
        return self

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
    return annotated(Plot(figsize=(width, height), layout="constrained"), table, notes)


def annotated(plot: Plot, table: pd.DataFrame, notes: Sequence[str]) -> Plot:
    width, height = plot.get_size_inches()
    notes = [*_SHARED_NOTES.get(), *notes]
    if FROM_PRIOR in notes:
        notes = [re.sub("^Posterior", "Prior", note) for note in notes]
    lines = "\n".join(fitted_text(note, int(14.5 * width), 6) for note in notes)
    plot.set_size_inches(width, height + 0.15 * len(lines.splitlines()))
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
    axes.set_xlabel(label(x, width, 4), fontsize=TITLE_SIZE)
    if y:
        axes.set_ylabel(label(y, min(width, 36), 3), fontsize=TITLE_SIZE)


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
    if max(len(renamed(level)) for level in shown) <= (2 * room if room >= 8 else room):
        axes.set_xticks(range(0, len(levels), step), labels(shown, room))
    else:
        slanted = labels(shown, 20, 1)
        axes.set_xticks(range(0, len(levels), step), slanted, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, len(levels) - 0.4)


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def add_legend(plot: Plot, entries: Mapping[str, Artist]) -> None:
    """Above the panels, in as few rows as fit."""
    texts = labels(entries, 30)
    widest = max(len(line) for text in texts for line in text.splitlines() or [""]) + 8
    room = 14 * plot.get_figwidth()
    fits_one_row = sum(len(text) + 8 for text in texts) <= room
    legend = plot.legend(
        list(entries.values()),
        texts,
        loc="outside upper center",
        ncols=len(entries) if fits_one_row else max(1, int(room / widest)),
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


MOST_NAMED, MOST_ESTIMATES = 60, 200
"""Rows with names: of levels, whose pattern matters most, and of estimates, which are read one by one."""
_LABEL_WIDTH = 34


def rows_height(names: Sequence[object] | pd.Index, most: int = MOST_NAMED) -> float:
    """In inches, for `name_rows`."""
    if len(names) > most:
        return 4.5
    is_wrapped = any(len(renamed(name)) > _LABEL_WIDTH for name in names)
    return len(names) * (0.34 if is_wrapped else 0.24 if len(names) <= 20 else 0.16)


def names_width(names: Sequence[object] | pd.Index, most: int = MOST_NAMED) -> float:
    """In inches, for `name_rows`."""
    return 0.3 if len(names) > most else 0.08 * min(_LABEL_WIDTH, max(len(renamed(name)) for name in names))


def name_rows(
    axes: Axes, names: Sequence[object] | pd.Index, noun: str = "levels", most: int = MOST_NAMED
) -> None:
    """The first row is at the top. Too many to read are counted instead."""
    if len(names) > most:
        axes.set_yticks([])
        axes.set_ylabel(f"{len(names):,} {noun}", fontsize=TICK_SIZE)
    else:
        texts = labels(names, _LABEL_WIDTH)
        axes.set_yticks(range(len(names)), texts, fontsize=TICK_SIZE - (len(names) > 20))
        axes.tick_params(axis="y", length=0)
    margin = max(0.6, 0.015 * len(names))
    axes.set_ylim(len(names) - 1 + margin, -margin)
    axes.locator_params(axis="x", nbins=5)


def point_size(count: int) -> float:
    return 5 if count <= 20 else 3.5 if count <= MOST_NAMED else 2


def draw_intervals(
    axes: Axes,
    centres: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shades: tuple[str, str] = (DARK, MID),
    shift: float = 0.0,
) -> Artist:
    count = np.size(centres)
    places, is_dense = np.arange(count) + shift, count > MOST_NAMED
    axes.hlines(
        places, lower, upper, color=shades[1], lw=0.5 if is_dense else 1.4, alpha=0.5 if is_dense else 1
    )
    return axes.plot(centres, places, "o", color=shades[0], markersize=point_size(count), mew=0, zorder=3)[0]


def mark_zero(axes: Axes, null: float = 0.0) -> None:
    axes.axvline(null, color=GREY, lw=0.8, ls="--", zorder=0)
