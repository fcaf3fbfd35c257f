"""Group effects: their caterpillars, and how far they shrink the raw means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import sparse

from brmspy.errors import BrmspyError
from brmspy.model import GroupBlock, Model
from brmspy.plots.distributions import Intervals, describe_intervals, draw_rows, percentages
from brmspy.plots.figure import (
    ACCENT,
    DARK,
    GREY,
    LIGHT,
    MAX_PANELS,
    MOST_NAMED,
    Plot,
    add_legend,
    draw_intervals,
    mark_zero,
    name_axes,
    name_rows,
    names_width,
    panels,
    point_size,
    rows_height,
)
from brmspy.plots.outcomes import PlottedResponse, censoring_notes, one_response, outcome_of, quantity_name
from brmspy.posterior.estimates import check_widths, estimate_names, tails
from brmspy.posterior.extractors import Tables
from brmspy.posterior.options import select
from brmspy.posterior.uncertainty import Estimated, Uncertainty
from brmspy.prediction import Forecast, averages, forecast

_MOST_VALUES = 2**25


def caterpillar_plot(estimated: Estimated, ranef: Callable[..., Tables], prob: Any) -> Plot:
    """`ranef` gives the chosen effects' tables for some `probs`."""
    _require_groups(estimated.model)
    widths, has_draws = sorted(check_widths(prob)), estimated.uncertainty.has_draws
    found = [ranef(probs=tails(width)) for width in widths]
    keys = [(group, coef) for group, table in found[0].items() for coef in table.columns.unique(0)]
    if not 0 < len(keys) <= MAX_PANELS:
        raise BrmspyError(
            f"That makes {len(keys)} panels; 1 to {MAX_PANELS} fit. Choose with groups= and pars=."
        )
    shown, parts = {}, {}
    for group, coef in keys:
        own = Intervals.of_tables(widths, [tables[group][coef] for tables in found])
        order = np.argsort(-own.centres, kind="stable")
        shown[group, coef] = own.take(order)
        parts[group, coef] = pd.DataFrame(shown[group, coef].columns(), found[0][group].index[order])
    table = pd.concat(parts, names=["group", "coef", "level"]).reset_index()
    modes = f"Conditional modes, and {percentages(widths)} intervals from their conditional SDs."
    note = describe_intervals(widths, True) if has_draws else modes
    plot, grid = _row_panels(table, [part.index for part in parts.values()], [note])
    for axes, ((group, coef), part) in zip(grid, parts.items(), strict=True):
        draw_rows(axes, shown[group, coef], most=MOST_NAMED)
        mark_zero(axes)
        name_rows(axes, part.index)
        name_axes(axes, f"{coef} | {group}", "Group effect")
    return plot


def shrinkage_plot(
    posterior: Estimated,
    group: str | None,
    resp: str | None,
    prob: float,
    ndraws: int | None,
    seed: int | None,
) -> Plot:
    """Each level's raw mean, and the model's mean over the same rows with and without the level's effects."""
    response = one_response(posterior.model, resp)
    block = _choose_block(posterior.model, posterior.model.responses.index(response), group)
    posterior = posterior.for_levels()
    uncertainty = posterior.uncertainty
    if not uncertainty.has_draws and ndraws is not None:
        raise BrmspyError("Leave out ndraws, which applies only to a fit from brm().")
    if ndraws is None:
        width = len(block.levels) * (len(response.observations.categories) or 1)
        ndraws = min(posterior.n_draws, max(200, _MOST_VALUES // width))
    rows = forecast(posterior, resp=response.name, ndraws=ndraws, seed=seed)
    outcome = outcome_of(rows, as_rating=True)
    parts = _shrinkage_tables(rows, outcome, block, uncertainty, tails(prob))
    table = pd.concat(parts, names=["category", "level"]).reset_index()
    notes = [describe_intervals([prob], uncertainty.has_draws), *censoring_notes(response)]
    shown = dict(list(parts.items())[:MAX_PANELS])
    plot, grid = _row_panels(
        table.drop(columns=["category"] * (len(parts) == 1)), [p.index for p in shown.values()], notes
    )
    for axes, (layer, part) in zip(grid, shown.items(), strict=True):
        entries = _draw_shrinkage(axes, part)
        title = f"{block.group}: {response.label} = {layer}" if len(parts) > 1 else block.group
        name_rows(axes, part.index)
        name_axes(axes, title, quantity_name(response))
    add_legend(plot, entries)
    return plot


def _require_groups(model: Model) -> None:
    if not model.blocks:
        raise BrmspyError("The model has no group terms, so there are no group effects to plot.")


def _choose_block(model: Model, response: int, group: str | None) -> GroupBlock:
    _require_groups(model)
    own = {
        block.group: block
        for block in model.blocks
        if any(model.predictors[position].response == response for position in block.predictors)
    }
    if not own:
        raise BrmspyError(f"The formula of {model.responses[response].label} has no group terms.")
    return next(iter(select(own, None if group is None else str(group), "grouping factor").values()))


def _shrinkage_tables(
    rows: Forecast,
    outcome: PlottedResponse,
    block: GroupBlock,
    uncertainty: Uncertainty,
    probs: tuple[float, float],
) -> dict[str, pd.DataFrame]:
    if block.index.ndim > 1:
        raise BrmspyError(
            f"Rows belong to several levels of {block.group}, so no level has a raw mean. Use plot_ranef()."
        )
    sizes = np.bincount(block.index, outcome.weights, len(block.levels))
    shares = outcome.weights / np.where(sizes > 0, sizes, 1)[block.index]
    places = (np.arange(len(shares)), block.index)
    averaging = sparse.csr_array((shares, places), shape=(len(shares), len(sizes)))
    masks = zip(rows.model.blocks, rows.include, strict=True)
    without = replace(rows, include=[mask & (each.group != block.group) for each, mask in masks])
    raw, means = averaging.T @ outcome.y, averages(rows, outcome.prediction, averaging)
    typical = averages(without, outcome.prediction, averaging)
    typical = typical.mean(axis=1) if uncertainty.has_draws else typical[:, 0]
    tables = {}
    for k, layer in enumerate(outcome.layers):
        known = pd.DataFrame(
            {"n": sizes, "raw": raw[:, k], "typical": typical[:, k]}, index=list(block.levels)
        )
        found = uncertainty.estimates(means[:, :, k].T, probs)
        if not uncertainty.has_draws:
            # Wald limits are symmetric on the link scale, which keeps them in range.
            link = rows.model.responses[0].family.link("mu")
            with np.errstate(divide="ignore", invalid="ignore"):
                limits = uncertainty.estimates(link.apply(means[:, :, k].T), probs)[:, 2:]
            found[:, 2:] = np.sort(link.inverse(limits))
        table = pd.concat([known, pd.DataFrame(found, known.index, estimate_names(probs))], axis=1)
        tables[layer] = table[sizes > 0].sort_values("raw", ascending=False, kind="stable")
    return tables


def _draw_shrinkage(axes: Axes, part: pd.DataFrame) -> dict[str, Any]:
    places, size = np.arange(len(part)), point_size(len(part))
    estimate = draw_intervals(axes, part["Estimate"], part.iloc[:, -2], part.iloc[:, -1], (DARK, LIGHT))
    axes.hlines(places, part["raw"], part["Estimate"], color=ACCENT, lw=size / 6)
    raw = axes.plot(part["raw"], places, "o", mfc="white", color=ACCENT, ms=size, mew=size / 5)[0]
    typical = axes.plot(part["typical"], places, "|", color=GREY, ms=2 * size, zorder=1)[0]
    return {"Raw mean": raw, "Estimate": estimate, "Without its effects": typical}


def _row_panels(table: pd.DataFrame, names: list[pd.Index], notes: list[str]) -> tuple[Plot, list[Axes]]:
    width = (5.2 if len(names) == 1 else 2.9) + max(map(names_width, names))
    return panels(table, len(names), notes, (width, max(map(rows_height, names)) + 1.3), 4)
