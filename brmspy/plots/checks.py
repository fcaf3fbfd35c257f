"""Posterior predictive checks, whole or by group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design import as_frame, clean_series, source_column
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import Model, Response
from brmspy.plots.check_kinds import CheckKind, Statistic, check_kind, default_kind, kinds, spread
from brmspy.plots.figure import (
    DARK,
    LIGHT,
    MAX_PANELS,
    MID,
    Plot,
    add_legend,
    draw_intervals,
    name_axes,
    name_grid,
    name_rows,
    names_width,
    panels,
    point_size,
    rows_height,
)
from brmspy.plots.outcomes import Replicates, as_one_column, counted_rows, one_response, replicate
from brmspy.posterior.estimates import check_prob, percent
from brmspy.posterior.options import check_names
from brmspy.posterior.uncertainty import Estimated
from brmspy.prediction import forecast

_MOST_VALUES = 20_000_000
_FEWEST_DRAWS = 20


def predictive_check(
    posterior: Estimated,
    type: str | None = None,
    ndraws: int | None = None,
    *,
    group: str | None = None,
    x: str | None = None,
    stat: str | Statistic | None = None,
    prob: float = 0.9,
    resp: str | None = None,
    newdata: Any = None,
    source: Any = None,
    seed: int | None = None,
    **options: Any,
) -> Plot:
    """`source` is the frame that was fitted, for columns that the model does not use."""
    check_names(group=group, x=x)
    name, prob = one_response(posterior.model, resp).name, check_prob(prob)
    options |= {
        "resp": name,
        "needs_response": True,
        "seed": seed,
    }
    model = posterior.model
    if newdata is not None:
        model, source = forecast(posterior, newdata, **options).model, newdata
    response = as_one_column(one_response(model, name))
    groups = None if group is None else _groups(model, source, group)
    known = kinds(response, prob, "mean" if stat is None else stat, x)
    chosen = _choose(type, response, groups, stat is not None, x is not None)
    check_kind(chosen, known, response, callable(stat))
    _check_arguments(str(type), chosen, groups is not None, stat is not None, x is not None)
    if ndraws is None and options.get("draw_ids") is None:
        affordable = max(_FEWEST_DRAWS, _MOST_VALUES // len(counted_rows(response)[0]))
        ndraws = min(posterior.n_draws, known[chosen].ndraws, affordable)
    predictor = None if x is None else _numbers(model, source, x)
    data = replicate(forecast(posterior, newdata, ndraws=ndraws, **options), chosen == "km_overlay")
    if predictor is not None:
        data = replace(data, x=predictor[data.rows])
    parts = {"": data}
    if groups is not None:
        parts = {level: data.take(rows) for level, rows in _members(groups[data.rows]).items()}
    if data.y.ndim > 1:
        columns = ((level, *each) for level, part in parts.items() for each in part.by_column().items())
        parts = {f"{level}, {label}" if level else label: part for level, label, part in columns}
        group = f"{group}, column" if group else "column"
    if group is None:
        return _faceted(known[chosen], parts)
    if chosen == "stat":
        return _statistic_by_level(known[chosen], parts, str(group), prob)
    return _faceted(known[chosen], parts, str(group))


def _choose(type: Any, response: Response, groups: pd.Categorical | None, has_stat: bool, has_x: bool) -> str:
    if type is None:
        is_crowded = groups is not None and len(groups.categories) > MAX_PANELS
        if has_stat or (is_crowded and response.family.kind != "categorical" and not has_x):
            return "stat"
        return "intervals" if has_x else default_kind(response)
    return str(type).removesuffix("_grouped").removesuffix("_vs_x")


def _check_arguments(type: str, name: str, has_groups: bool, has_stat: bool, has_x: bool) -> None:
    if type.endswith("_grouped") and not has_groups:
        raise BrmspyError(f"type={type!r} needs group=, the name of a column.")
    if has_stat and name != "stat":
        raise BrmspyError("stat= belongs to type='stat'. Leave out one of the two.")
    if has_x and name not in ("intervals", "error_scatter_avg"):
        raise BrmspyError("x= belongs to the types 'intervals' and 'error_scatter_avg'.")


def _column(model: Model, source: Any, name: str) -> pd.Series:
    used = model.design.data
    if name in used:
        return used[name]
    if (column := source_column(model.design, source, name)) is None:
        known = map(str, used if source is None else as_frame(source, ()))
        hint = " A loaded fit has only the model's columns: pass the data as newdata=." * (source is None)
        raise BrmspyError(f"The data have no column {name!r}.{did_you_mean(name, known) or hint}")
    return clean_series(column, name)


def _numbers(model: Model, source: Any, name: str) -> np.ndarray:
    column = _column(model, source, name)
    if column.dtype.kind not in "fiu":
        raise BrmspyError(f"x must name a numeric column, and {name} is not one. Pass it as group= instead.")
    return column.to_numpy(float, na_value=np.nan)


def _groups(model: Model, source: Any, name: str) -> pd.Categorical[Any]:
    for block in model.blocks:
        if block.group == name and ":" in name:
            return pd.Categorical.from_codes(block.index, pd.Index(block.levels))
    groups = pd.Categorical(_column(model, source, name)).remove_unused_categories()
    if not len(groups.categories):
        raise BrmspyError(f"{name} is missing in every row, so it makes no groups.")
    return groups


def _members(groups: pd.Categorical) -> dict[str, IntArray]:
    """Rows that lack a value make the last group."""
    codes = np.where(groups.codes < 0, len(groups.categories), groups.codes)
    names = [*map(label_of, groups.categories), "(missing)"]
    members = np.split(
        np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(names)).cumsum()[:-1]
    )
    return {name: rows for name, rows in zip(names, members, strict=True) if len(rows)}


def _faceted(kind: CheckKind, parts: Mapping[str, Replicates], group: str = "") -> Plot:
    tables = {level: kind.table(part) for level, part in parts.items()}
    shown, first = list(tables)[:MAX_PANELS], next(iter(parts.values()))
    notes = [*([kind.note] if kind.note else []), *first.notes, *_overflow(parts, tables)]
    if len(shown) < len(tables):
        notes.append(f"The first {len(shown)} of {len(tables)} levels are shown. The table holds them all.")
    table = pd.concat(tables, names=["level"]).reset_index(0).reset_index(drop=True) if group else tables[""]
    plot, grid = panels(table, len(shown), notes, sharex=True)
    for axes, level in zip(grid, shown, strict=True):
        entries = kind.draw(axes, tables[level])
    name_grid(grid, [f"{group} = {level}" if group else "" for level in shown], kind.x, kind.y)
    if entries:
        add_legend(plot, entries)
    return plot


def _overflow(parts: Mapping[str, Replicates], tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """A far tail is cut off so that the data stay legible, which must not pass unsaid."""
    beyond = total = 0
    for level, table in tables.items():
        if "value" not in table or table["value"].dtype.kind != "f":
            return []
        values, grid = parts[level].simulations, table["value"].to_numpy()
        step = np.diff(grid).min() if len(grid) > 1 else 0.0  # Each point stands for a bin.
        beyond += int(np.sum((values < grid[0] - step) | (values > grid[-1] + step)))
        total += values.size
    return [f"{beyond / total:.0%} of the simulated values lie beyond the range shown."] * bool(
        beyond > 0.02 * total
    )


def _statistic_by_level(kind: CheckKind, parts: Mapping[str, Replicates], group: str, prob: float) -> Plot:
    tables = [kind.table(part).to_numpy() for part in parts.values()]
    observed, simulated = (
        np.array([each[0, 0] for each in tables]),
        np.column_stack([each[:, 1] for each in tables]),
    )
    table = pd.DataFrame({"level": list(parts), **spread(observed, simulated, prob)})
    table = table.sort_values("median", ascending=False, kind="stable", ignore_index=True)
    notes = [f"The simulations' medians and {percent(prob)}% intervals.", *next(iter(parts.values())).notes]
    levels = table["level"].tolist()
    plot, (axes,) = panels(table, 1, notes, (5.2 + names_width(levels), rows_height(levels) + 1.3))
    medians = draw_intervals(axes, table["median"], table["lower"], table["upper"], (MID, LIGHT))
    points = axes.plot(
        table["observed"], table.index, "D", color=DARK, ms=point_size(len(table)), mew=0, zorder=4
    )
    name_rows(axes, levels)
    name_axes(axes, group, kind.x)
    add_legend(plot, {"Observed": points[0], "Simulated": medians})
    return plot
