"""Predictions along one or two predictors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.inference.conditional_effects import ConditionalEffect
from brmspy.model import Model
from brmspy.plots.distributions import draw_ribbon, draw_spaghetti, line_widths
from brmspy.plots.figure import (
    GREY,
    MAX_PANELS,
    MID,
    NOTE_SIZE,
    Plot,
    colours,
    label,
    labels,
    name_axes,
    name_levels,
    panels,
)
from brmspy.plots.outcomes import quantity_name
from brmspy.plots.surfaces import HATCH_NOTE, draw_surface

MOST_IN_LEGEND = 12
MOST_POINTS = 20_000


def conditional_plot(
    model: Model, effects: Mapping[str, ConditionalEffect], note: str, points: bool = False, lines: int = 0
) -> Plot:
    """A panel for each effect and condition. That many `lines` of draws take the place of the bands."""
    if points and all(effect.points is None for effect in effects.values()):
        raise BrmspyError("These predictions are not on the scale of the data, so leave out points=True.")
    facets = [(name, *facet) for name, effect in effects.items() for facet in _facets(effect)]
    tables = {name: effect.table for name, effect in effects.items()}
    whole = (
        pd.concat(tables, names=["effect__"]).reset_index(0)
        if len(tables) > 1
        else next(iter(tables.values()))
    )
    notes = [
        note,
        *[HATCH_NOTE] * any(each.sides is not None and each.is_about_zero for each in effects.values()),
    ]
    if len(facets) > MAX_PANELS:
        notes.append(f"{MAX_PANELS} of {len(facets)} panels are shown. The tables hold them all.")
    facets = facets[:MAX_PANELS]
    has_legend = any("effect2__" in table for table in tables.values())
    size = (6.2, 4.0) if len(facets) == 1 else (3.6 + 1.1 * has_legend, 3.1)
    plot, grid = panels(
        whole.reset_index(drop=True),
        len(facets),
        notes,
        size,
        2 if len(facets) == 4 else 4 if len(facets) in (7, 8) and not has_legend else 3,
    )
    plot.tables = tables
    first: dict[str, Axes] = {}
    for axes, (name, title, table) in zip(grid, facets, strict=True):
        effect, quantity = effects[name], _quantity(model, effects[name])
        if first.setdefault(name, axes) is not axes:
            axes.sharey(first[name])
        axes.locator_params(nbins=5)  # Ticks take most of the time of drawing a panel.
        if effect.sides is None:
            _draw(axes, effect, table, points, lines)
        else:
            draw_surface(axes, effect, table, quantity)
            if points and effect.points is not None:
                _draw_points(axes, effect.points.assign(resp__=effect.points["effect2__"]), None, {})
        name_axes(axes, title, effect.effects[0], effect.effects[1] if effect.sides else quantity)
    return plot


def _quantity(model: Model, effect: ConditionalEffect) -> str:
    """Which outcome a probability is of, or that a count is per trial."""
    for response in model.responses:
        is_own = response.label == effect.response and effect.points is not None
        if is_own and (effect.is_per_trial or response.observations.categories):
            return quantity_name(response)
    return effect.response


def _facets(effect: ConditionalEffect) -> list[tuple[str, pd.DataFrame]]:
    table, facets = effect.table, []
    conditions = table["cond__"].nunique()
    for condition, part in table.groupby("cond__", observed=True):
        title = str(condition) if conditions > 1 or condition != "1" else ""
        if "cats__" in table and len(effect.effects) == 2:
            categories = part.groupby("cats__", observed=True)
            facets += [(f"{title} P(Y = {category})".strip(), own) for category, own in categories]
        else:
            facets.append((title, part))
    return facets


def _draw(axes: Axes, effect: ConditionalEffect, table: pd.DataFrame, points: bool, lines: int) -> None:
    levels = table["effect1__"].unique().tolist() if effect.is_discrete[0] else None
    has_series = "effect2__" in table
    series = list(table.groupby("effect2__", observed=True, sort=False)) if has_series else [("", table)]
    is_numeric = len(effect.effects) == 2 and not effect.is_discrete[1]
    shades = colours(len(series), ordered=is_numeric) if has_series else [MID]
    shifts = (
        (np.arange(len(series)) - (len(series) - 1) / 2) * min(0.2, 0.7 / len(series)) * (levels is not None)
    )
    draws = effect.draws if lines else None
    if draws is not None:
        draws = draws[np.linspace(0, len(draws) - 1, min(lines, len(draws))).astype(int)]
    handles = [
        _draw_series(axes, _places(part, levels) + shift, part, shade, levels is not None, len(series), draws)
        for (_, part), shade, shift in zip(series, shades, shifts, strict=True)
    ]
    if points and effect.points is not None:
        styles = {key: style for (key, _), *style in zip(series, shades, shifts, strict=True)}
        # As in brms, a condition shows only the rows that have its levels.
        own = effect.points
        for factor in own.columns.difference(["effect1__", "effect2__", "resp__"]):
            own = own[own[factor] == table[factor].iloc[0]]
        _draw_points(axes, own, levels, styles if has_series and not is_numeric else {})
    if effect.is_about_zero:
        axes.axhline(0, color=GREY, lw=0.8, zorder=0)
    if levels is not None:
        name_levels(axes, levels)
    if has_series and len(series) <= MOST_IN_LEGEND:
        names = _numbers([key for key, _ in series]) if is_numeric else [key for key, _ in series]
        axes.legend(
            handles,
            labels(names, 16),
            title=label(effect.effects[1] if len(effect.effects) == 2 else "Category", 16),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=NOTE_SIZE,
            title_fontsize=NOTE_SIZE,
        )


def _numbers(values: list[Any]) -> list[str]:
    """With as few digits as keep them apart."""
    texts = ([f"{value:.{digits}g}" for value in values] for digits in range(4, 18))
    return next(each for each in texts if len(set(each)) == len(values))


def _places(table: pd.DataFrame, levels: list[Any] | None) -> FloatArray:
    if levels is None:
        return table["effect1__"].to_numpy(float)
    places = pd.Index(levels).get_indexer(pd.Index(table["effect1__"].tolist()))
    return np.where(places < 0, np.nan, places)


def _draw_series(
    axes: Axes,
    x: FloatArray,
    part: pd.DataFrame,
    shade: Any,
    discrete: bool,
    count: int,
    draws: FloatArray | None,
) -> Any:
    # From the inner band to the outer.
    ends = [str(name)[5:] for name in part if re.fullmatch(r"lower_[\d.]+__", str(name))] + ["__"]
    bands = [(part[f"lower{end}"], part[f"upper{end}"]) for end in ends]
    if discrete:
        is_dense = len(x) * count > 40
        for band, width in zip(bands, line_widths(len(bands)), strict=True):
            axes.vlines(x, *band, color=shade, lw=width * (0.4 if is_dense else 1))
        return axes.plot(x, part["estimate__"], "o", color=shade, ms=2 if is_dense else 4 + len(bands))[0]
    if draws is not None:
        return draw_spaghetti(axes, x, part["estimate__"], draws[:, part.index], shade)
    if count > MOST_IN_LEGEND:
        return draw_ribbon(axes, x, part["estimate__"], [], shade, 0.6)
    return draw_ribbon(axes, x, part["estimate__"], bands, shade)


def _draw_points(
    axes: Axes, points: pd.DataFrame, levels: list[Any] | None, styles: Mapping[Any, Any]
) -> None:
    rng = np.random.default_rng(0)
    points = points.sample(MOST_POINTS, random_state=rng) if len(points) > MOST_POINTS else points
    parts = points.groupby("effect2__", observed=True) if styles else [(None, points)]
    for key, part in parts:
        if not styles or key in styles:
            shade, shift = styles.get(key, ("#444444", 0))
            jitter = 0 if levels is None else rng.uniform(-0.07, 0.07, len(part))
            x = _places(part, levels) + shift + jitter
            axes.plot(x, part["resp__"], ".", color=shade, alpha=0.3, ms=4, mew=0, zorder=1)
