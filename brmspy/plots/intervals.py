"""Named rows of points and intervals, from three of them to thousands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from brmspy.plots.figure import DARK, GREY, MID, TICK_SIZE
from brmspy.plots.labels import labels

MOST_NAMED = 60
_LABEL_WIDTH = 34


def rows_height(names: Sequence[object] | pd.Index) -> float:
    """In inches, for `name_rows`."""
    if len(names) > MOST_NAMED:
        return 4.5
    is_wrapped = any(len(str(name)) > _LABEL_WIDTH for name in names)
    return len(names) * (0.34 if is_wrapped else 0.24 if len(names) <= 20 else 0.16)


def names_width(names: Sequence[object] | pd.Index) -> float:
    """In inches, for `name_rows`."""
    return 0.3 if len(names) > MOST_NAMED else 0.08 * min(_LABEL_WIDTH, max(len(str(name)) for name in names))


def name_rows(axes: Axes, names: Sequence[object] | pd.Index, noun: str = "levels") -> None:
    """The first row is at the top. Too many to read are counted instead."""
    if len(names) > MOST_NAMED:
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


def mark_zero(axes: Axes) -> None:
    axes.axvline(0, color=GREY, lw=0.8, ls="--", zorder=0)
