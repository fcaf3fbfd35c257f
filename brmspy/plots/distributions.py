"""Estimates with inner and outer intervals: in rows, under their densities, or as ribbons along a number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from scipy.ndimage import gaussian_filter1d

from brmspy.arrays import FloatArray
from brmspy.display import joined
from brmspy.plots.figure import DARK, LIGHT, MID, MOST_ESTIMATES, point_size
from brmspy.posterior.descriptions import Estimands
from brmspy.posterior.estimates import (
    Interval,
    Point,
    bandwidth,
    centre_and_error,
    centres_and_bounds,
    check_widths,
    limit_names,
    percent,
    quantiles,
)

ROW_TYPES = ("intervals", "halfeye", "ridges")
ROW_SPACING = {"intervals": 1.0, "halfeye": 1.9, "ridges": 1.5}
"""Relative to a row of text."""
GRID_POINTS = 256


@dataclass(frozen=True, eq=False)
class Intervals:
    widths: tuple[float, ...]
    """In rising order."""
    centres: FloatArray
    errors: FloatArray
    bounds: FloatArray
    """Widths x 2 x estimates."""
    draws: FloatArray | None
    point: Point = "mean"
    interval: Interval = "eti"

    @classmethod
    def of(
        cls, estimands: Estimands, prob: Any, point: Point = "mean", interval: Interval = "eti"
    ) -> Intervals:
        widths = tuple(sorted(check_widths(prob)))
        if estimands.wald is not None and (point, interval) == ("mean", "eti"):
            return cls.of_tables(widths, list(map(estimands.wald, widths)))
        draws = estimands.require_draws("A choice of point or interval")
        bounds = centres_and_bounds(draws, widths, "mean", interval)[1]
        return cls(widths, *centre_and_error(draws, point), bounds, draws, point, interval)

    @classmethod
    def of_tables(cls, widths: Sequence[float], tables: Sequence[Any]) -> Intervals:
        """From a table of estimate, error and limits for each width."""
        columns = np.array([np.asarray(table, float)[:, :4].T for table in tables])
        return cls(tuple(widths), columns[0, 0], columns[0, 1], columns[:, 2:], None)

    def take(self, rows: Any) -> Intervals:
        draws = None if self.draws is None else self.draws[:, rows]
        own = self.centres[rows], self.errors[rows], self.bounds[..., rows]
        return replace(self, centres=own[0], errors=own[1], bounds=own[2], draws=draws)

    def columns(self) -> dict[str, FloatArray]:
        """The limits run from the lowest to the highest."""
        sides = [(k, 0) for k in reversed(range(len(self.widths)))] + [
            (k, 1) for k in range(len(self.widths))
        ]
        limits = {limit_names(self.widths[k], self.interval)[side]: self.bounds[k, side] for k, side in sides}
        return {"Estimate": self.centres, "Est.Error": self.errors, **limits}

    @property
    def note(self) -> str:
        return describe_intervals(self.widths, self.draws is not None, self.point, self.interval)


def describe_intervals(
    widths: Sequence[float], has_draws: bool, point: Point = "mean", interval: Interval = "eti"
) -> str:
    if not has_draws:
        return f"Estimates and {percentages(widths)} confidence intervals."
    kind = "equal-tailed" if interval == "eti" else "highest-density"
    return f"Posterior {point}s and {percentages(widths)} {kind} intervals."


def percentages(widths: Sequence[float]) -> str:
    return joined(f"{percent(width)}%" for width in widths)


def draw_rows(axes: Axes, shown: Intervals, type: str = "intervals", most: int = MOST_ESTIMATES) -> None:
    """Row k is at height k, on an axis that runs downwards."""
    count = len(shown.centres)
    places, scale = np.arange(count), 1 if count <= 20 else 0.8 if count <= most else 0.3
    if type != "intervals":
        _draw_densities(axes, shown, type)
        axes.set_ylim(count - 0.6, -1.0 if type == "halfeye" else -1.7)
    if type != "ridges":
        shade = MID if type == "intervals" else DARK
        for (lower, upper), thickness in zip(shown.bounds, line_widths(len(shown.widths)), strict=True):
            axes.hlines(places, lower, upper, color=shade, lw=scale * thickness)
        size = max(point_size(count), 4 * scale) + (len(shown.widths) > 1) * scale
        axes.plot(shown.centres, places, "o", color=DARK, markersize=size, mew=0, zorder=3)


def line_widths(count: int) -> FloatArray:
    """From the inner interval to the outer."""
    return np.linspace(1.2, 2 + 0.6 * count, count)[::-1] if count > 1 else np.array([1.4])


def _draw_densities(axes: Axes, shown: Intervals, type: str) -> None:
    """Each has the same height, so that a narrow one does not flatten the others."""
    assert shown.draws is not None
    shapes, faces, edges = [], [], []
    for row, column in enumerate(shown.draws.T):
        finite = column[np.isfinite(column)]
        if not finite.size or not np.ptp(finite):
            axes.plot(shown.centres[row], row, "|", color=DARK)
            continue
        # A far tail would squeeze every row into a corner.
        low, high = quantiles(finite[:, None], (0.001, 0.999))[:, 0]
        lower, upper = shown.bounds[-1, :, row]
        low, high = max(min(low, lower), 2 * lower - upper), min(max(high, upper), 2 * upper - lower)
        grid, (density,) = densities(finite[None], low, high, bandwidth(finite))
        heights = density / density.max() * (0.8 if type == "halfeye" else 1.5)
        parts: list[tuple[Any, Any, str]] = [(grid[[0, -1]], LIGHT, "none")]
        if type == "ridges":
            shades = [MID, *["#6fa5d0"] * (len(shown.widths) - 2), LIGHT][-len(shown.widths) :]
            inner = [
                (ends, shade, "none") for ends, shade in zip(shown.bounds[..., row], shades, strict=True)
            ]
            outline = (grid[[0, -1]], "none", DARK)
            parts = [
                (grid[[0, -1]], "#e9f1f8", "none"),
                *inner[::-1],
                outline,
                (shown.centres[[row, row]], "none", DARK),
            ]
        for (start, end), face, edge in parts:
            x = np.concatenate([[start], grid[(grid > start) & (grid < end)], [end]])
            shapes.append(
                np.column_stack([[start, *x, end], [row, *(row - np.interp(x, grid, heights)), row]])
            )
            faces.append(face)
            edges.append(edge)
    axes.add_collection(PolyCollection(shapes, facecolors=faces, edgecolors=edges, linewidths=0.7, zorder=1))
    axes.autoscale_view()


def draw_ribbon(
    axes: Axes, x: Any, centres: Any, bounds: Sequence[Any], shade: Any, width: float = 1.6
) -> Artist:
    """The bands lie on one another, so the inner ones are darker."""
    for lower, upper in bounds:
        axes.fill_between(x, lower, upper, color=shade, alpha=0.2, lw=0)
    return axes.plot(x, centres, color=shade, lw=width)[0]


def draw_spaghetti(axes: Axes, x: Any, centres: Any, draws: FloatArray, shade: Any) -> Artist:
    lines = np.stack(np.broadcast_arrays(np.asarray(x, float), draws), axis=-1)
    alpha = float(np.clip(1.5 / np.sqrt(len(draws)), 0.02, 0.6))
    axes.add_collection(LineCollection(list(lines), colors=[shade], linewidths=0.5, alpha=alpha))
    return axes.plot(x, centres, color=shade, lw=2)[0]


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
