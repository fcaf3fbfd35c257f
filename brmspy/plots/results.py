"""One plot for every table of estimates: means, contrasts, hypotheses, average effects and descriptions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from brmspy.arrays import FloatArray, IntArray
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.inference.conditional_effects import short
from brmspy.plots.distributions import (
    ROW_SPACING,
    ROW_TYPES,
    Intervals,
    draw_ribbon,
    draw_rows,
    draw_spaghetti,
)
from brmspy.plots.figure import (
    ACCENT,
    GREY,
    MAX_PANELS,
    MID,
    MOST_ESTIMATES,
    Plot,
    add_legend,
    colours,
    mark_zero,
    name_grid,
    name_rows,
    names_width,
    panels,
    rows_height,
)
from brmspy.posterior.descriptions import Estimands
from brmspy.posterior.estimates import Interval, Point
from brmspy.posterior.options import check_choice, is_whole, listed

_CURVE_TYPES = ("ribbon", "spaghetti")
_FEWEST_ON_A_CURVE, _MOST_HALF_EYES, _MOST_CURVES = 5, 20, 8


def result_plot(
    estimands: Estimands,
    type: str | None = None,
    prob: Any = None,
    point: Point = "mean",
    interval: Interval = "eti",
    x: str | None = None,
    by: Any = None,
    ndraws: int = 100,
    ropes: FloatArray | None = None,
) -> Plot:
    grid = estimands.labels
    if type is not None:
        check_choice("type", type, (*ROW_TYPES, *_CURVE_TYPES))
    if not is_whole(ndraws, 1):
        raise BrmspyError(f"ndraws must be a whole number, 1 or more, not {ndraws!r}.")
    if x is not None and type in ROW_TYPES:
        raise BrmspyError("x= belongs to the types 'ribbon' and 'spaghetti'.")
    facets = _columns(grid, estimands.by if by is None else by)
    if type not in ROW_TYPES:
        x = _along(grid, x, () if by is None else facets, is_needed=type is not None)
    facets = [name for name in facets if name != x]
    others = [name for name in grid if name not in (x, *facets)]
    if x is not None and by is None:
        # Curves are best compared in one panel, for as long as their colours can be told apart.
        is_few = len(_parts(grid, [*others, *facets])) <= _MOST_CURVES // 2
        facets, others = ([], [*others, *facets]) if is_few else (facets, others)
        while len(_parts(grid, others)) > _MOST_CURVES:
            facets.insert(0, others.pop())
    elif by is None and len(_parts(grid, facets)) == len(grid):
        facets, others = [], [*others, *facets]  # Rather than a panel for each row.
    parts = _parts(grid, facets)
    if type is None:
        is_few = estimands.draws is not None and max(map(len, parts.values())) <= _MOST_HALF_EYES
        type = "ribbon" if x is not None else "halfeye" if is_few else "intervals"
    if type not in ("intervals", "ribbon"):
        estimands.require_draws(f"type={type!r}")
    prob = prob if prob is not None else 0.95 if estimands.draws is None else (0.66, 0.95)
    shown = Intervals.of(estimands, prob, point, interval)
    notes = [shown.note, *estimands.notes]
    if type == "spaghetti" and shown.draws is not None:
        chosen = np.linspace(0, len(shown.draws) - 1, min(ndraws, len(shown.draws))).astype(int)
        notes[0] = f"Posterior {point}s, and {len(chosen):,} draws."
    if estimands.is_prior_only.any():
        notes.append(
            "†: the prior alone sets this estimate." if x is None else "The prior alone sets some of these."
        )
    if ropes is not None and not np.isnan(ropes).all():
        notes.append("The orange band is the region of practical equivalence.")
    if len(parts) > MAX_PANELS:
        notes.append(f"{MAX_PANELS} of {len(parts)} panels are shown. The table holds them all.")
        parts = dict(list(parts.items())[:MAX_PANELS])
    table = estimands.beside(shown.columns())
    if x is None:
        names = np.array(_row_names(estimands, others), dtype=object)
        # Different predictors' effects, and different hypotheses, are in different units.
        is_one_scale = all(grid[name].nunique() == 1 for name in facets if name in ("term", "Hypothesis"))
        plot, axes = _row_panels(
            table, [names[rows].tolist() for rows in parts.values()], notes, type, is_one_scale
        )
        for each, rows in zip(axes, parts.values(), strict=True):
            draw_rows(each, shown.take(rows), type)
            if estimands.null is not None:
                mark_zero(each, estimands.null)
            if ropes is not None:
                _draw_ropes(each, ropes[:, rows])
        name_grid(axes, list(parts), estimands.quantity, "")
        return plot
    plot, axes = panels(table, len(parts), notes, sharex=True, sharey=True)
    curves, entries = _parts(grid, [name for name in others if grid[name].nunique() > 1]), {}
    shades = colours(len(curves)) if len(curves) > 1 else [MID]
    for each, rows in zip(axes, parts.values(), strict=True):
        for (name, own), shade in zip(curves.items(), shades, strict=True):
            if len(both := np.intersect1d(rows, own)):
                places = grid[x].to_numpy(float)[both]
                curve, places = shown.take(both[np.argsort(places)]), np.sort(places)
                entries[name] = (
                    draw_ribbon(each, places, curve.centres, list(curve.bounds), shade)
                    if type == "ribbon" or curve.draws is None
                    else draw_spaghetti(each, places, curve.centres, curve.draws[chosen], shade)
                )
        if estimands.null is not None:
            each.axhline(estimands.null, color=GREY, lw=0.8, ls="--", zorder=0)
        if ropes is not None and np.isfinite(ropes).all() and not np.ptp(ropes, axis=1).any():
            each.axhspan(*ropes[:, 0], color=ACCENT, alpha=0.18, lw=0)
    name_grid(axes, list(parts), x, estimands.quantity)
    if 1 < len(entries) <= 2 * _MOST_CURVES:
        add_legend(plot, entries)
    return plot


def _columns(grid: pd.DataFrame, given: Any) -> list[Any]:
    for name in listed(given):
        if not isinstance(name, str) or name not in grid:
            hint = did_you_mean(str(name), map(str, grid))
            raise BrmspyError(
                f"{name!r} is not among the result's labels ({listing(grid) or 'it has none'}).{hint}"
            )
    return listed(given)


def _along(grid: pd.DataFrame, x: Any, facets: Any, is_needed: bool) -> Any:
    """The column on the horizontal axis. Unasked, whole numbers are not one: they may name subjects."""
    numbers = [name for name in grid if grid[name].dtype.kind in "fiu" and name not in facets]
    if x is not None:
        if _columns(grid, [x])[0] not in numbers:
            raise BrmspyError(f"x must name a numeric column that is not in by, and {x} is not one.")
        return x
    counts = {name: grid[name].nunique() for name in numbers if is_needed or grid[name].dtype.kind == "f"}
    longest = max(counts, key=lambda name: (grid[name].dtype.kind == "f", counts[name]), default=None)
    if counts.get(longest, 0) >= (2 if is_needed else _FEWEST_ON_A_CURVE):
        return longest
    if is_needed:
        raise BrmspyError(
            "Ribbons and spaghetti run along a numeric predictor, and none varies in this result."
        )
    return None


def _texts(grid: pd.DataFrame, names: list[Any]) -> list[str]:
    """A number or a truth value follows its column's name, without which it would say nothing."""
    columns = [
        [
            ""
            if pd.isna(value)
            else f"{name} = {short(value)}"
            if grid[name].dtype.kind in "biuf"
            else str(value)
            for value in grid[name]
        ]
        for name in names
    ]
    return [", ".join(filter(None, parts)) for parts in zip(*columns, strict=True)] or [""] * len(grid)


def _parts(grid: pd.DataFrame, names: list[Any]) -> dict[str, IntArray]:
    """The rows of each combination, by its title."""
    if not names:
        return {"": np.arange(len(grid))}
    codes = grid.groupby(names, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    texts, parts = _texts(grid, names), dict[str, IntArray]()
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        title = texts[rows[0]]
        while title in parts:  # Numbers that differ only past the digits that are shown.
            title += " "
        parts[title] = rows
    return parts


def _row_names(estimands: Estimands, columns: list[Any]) -> list[str]:
    names = _texts(estimands.labels, columns) if len(estimands.labels.columns) else estimands.names()
    marks = estimands.is_prior_only if len(estimands.is_prior_only) else [False] * len(names)
    return [name + " †" * bool(mark) for name, mark in zip(names, marks, strict=True)]


def _row_panels(
    table: pd.DataFrame, names: list[list[str]], notes: list[str], type: str, is_one_scale: bool
) -> tuple[Plot, list[Axes]]:
    """Panels with the same rows name them once, at the left."""
    is_shared, columns = all(own == names[0] for own in names), min(len(names), 2 if len(names) == 4 else 4)
    margin = max(names_width(own, MOST_ESTIMATES) for own in names)
    width = (5.0 if len(names) == 1 else 2.5) + margin / (columns if is_shared else 1)
    height = ROW_SPACING[type] * max(rows_height(own, MOST_ESTIMATES) for own in names) + 1.1
    plot, axes = panels(
        table, len(names), notes, (width, height), columns, sharex=is_one_scale, sharey=is_shared
    )
    for each, own in zip(axes, names, strict=True):
        name_rows(each, own, "estimates", MOST_ESTIMATES)
    return plot, axes


def _draw_ropes(axes: Axes, ropes: FloatArray) -> None:
    """An open end, as in a test of superiority, runs to the edge."""
    rows, limits = np.flatnonzero(~np.isnan(ropes[0])), axes.get_xlim()
    lower, upper = np.where(np.isinf(ropes), np.array(limits)[:, None], ropes)[:, rows]
    heights = axes.get_ylim()
    tops, bottoms = np.where(rows == 0, heights[1], rows - 0.6), np.minimum(rows + 0.4, heights[0])
    axes.barh(
        tops, upper - lower, bottoms - tops, lower, align="edge", color=ACCENT, alpha=0.18, lw=0, zorder=1.5
    )
    axes.use_sticky_edges = False
    axes.set_ylim(heights)
