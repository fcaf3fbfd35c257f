"""Checks that set the data against intervals or a histogram of the simulations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.plots.check_curves import window
from brmspy.plots.figure import DARK, GREY, LIGHT, MID, name_levels, whole_ticks
from brmspy.plots.replicates import Replicates
from brmspy.posterior.estimates import quantiles, tails
from brmspy.prediction import category_values

Statistic = Callable[[FloatArray], Any]
STATISTICS: dict[str, Statistic] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda y: np.std(y, ddof=1) if len(y) > 1 else np.nan,
    "var": lambda y: np.var(y, ddof=1) if len(y) > 1 else np.nan,
    "min": np.min,
    "max": np.max,
    "prop_zero": lambda y: np.mean(y == 0),
}
MOST_BARS = 80
MOST_ROWS_DRAWN = 20_000


def spread(observed: FloatArray, simulated: FloatArray, prob: float) -> dict[str, FloatArray]:
    """`simulated` is draws x anything."""
    lower, upper, median = quantiles(simulated, [*tails(prob), 0.5])
    return {"observed": observed, "median": median, "lower": lower, "upper": upper}


def frequency_table(data: Replicates, prob: float) -> pd.DataFrame:
    """By category, by count, or by bin of `width` from `value` up."""
    response, samples = data.response, data.stacked
    if categories := response.observations.categories:
        values = np.arange(2) if response.family.kind == "binary" else category_values(response)
        counts = np.array([np.sum(samples == value, axis=1) for value in values]).T
        return pd.DataFrame({"value": categories, **spread(counts[0], counts[1:], prob)})
    low, high = window(data)
    if response.family.is_discrete:
        step = np.ceil((high - low + 1) / MOST_BARS)
        edges = np.arange(low, high + step + 1, step)
    else:
        edges = np.histogram_bin_edges([low, high], int(np.clip(2 * len(data.y) ** (1 / 3), 5, 40)))
    counts = np.array(
        [np.histogram(sample, edges - 0.5 * response.family.is_discrete)[0] for sample in samples]
    )
    return pd.DataFrame({"value": edges[:-1], "width": np.diff(edges), **spread(counts[0], counts[1:], prob)})


def draw_bars(axes: Axes, table: pd.DataFrame, is_discrete: bool) -> dict[str, Any]:
    if "width" in table:
        places, width = table["value"] + (table["width"] - is_discrete) / 2, 0.9 * table["width"]
        if is_discrete:
            whole_ticks(axes)
    else:
        places, width = pd.Series(range(len(table))), pd.Series([0.8])
        name_levels(axes, table["value"].tolist())
    bars = axes.bar(places, table["observed"], width.iloc[0], color=LIGHT)
    axes.vlines(places, table["lower"], table["upper"], color=DARK, lw=1)
    points = axes.plot(places, table["median"], "o", color=DARK, ms=4.5 if len(table) < 20 else 2.5)[0]
    return {"Observed": bars[0], "Simulated": points}


def draw_rootogram(axes: Axes, table: pd.DataFrame, is_discrete: bool) -> dict[str, Any]:
    """A root scale shows the rare counts of the tail."""
    entries = draw_bars(axes, table, is_discrete)
    axes.set_yscale("function", functions=(lambda count: np.sqrt(np.maximum(count, 0)), np.square))
    top = 1.05 * max(table["observed"].max(), table["upper"].max(), 1)
    axes.set_yticks(sorted({float(f"{count:.1g}") // 1 for count in np.linspace(0, top**0.5, 7)[:-1] ** 2}))
    axes.set_ylim(0, top)
    return entries


def statistic_of(stat: str | Statistic) -> tuple[str, Statistic]:
    if callable(stat):
        name = getattr(stat, "__name__", "<lambda>")
        return "Statistic" if name == "<lambda>" else name, partial(_one_number, stat)
    if not isinstance(stat, str) or stat not in STATISTICS:
        raise BrmspyError(f"stat must be a function or one of {', '.join(STATISTICS)}, not {stat!r}.")
    return stat, STATISTICS[stat]


def _one_number(stat: Statistic, y: FloatArray) -> float:
    value = np.asarray(stat(y))
    if value.size != 1 or value.dtype.kind not in "fiub":
        raise BrmspyError("stat must turn one data set, an array, into one number.")
    return float(value.item())


def statistic_table(data: Replicates, statistic: Statistic) -> pd.DataFrame:
    """A row for each simulation."""
    simulated = np.array([statistic(sample) for sample in data.simulations], dtype=float)
    return pd.DataFrame({"observed": float(statistic(data.y)), "simulated": simulated})


def draw_statistic(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    values = table["simulated"].to_numpy()
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    # A statistic that is constant, but for rounding, leaves no room for bins.
    margin = 0.0 if high - low > 1e-9 * abs(low) else 0.01 * (abs(low) or 1)
    counts, edges = np.histogram(values, 30, (low - margin, high + margin))
    bars = axes.stairs(counts, edges, fill=True, color=LIGHT)
    axes.locator_params(axis="x", nbins=5)
    return {"Observed": axes.axvline(table["observed"].iloc[0], color=DARK, lw=2), "Simulated": bars}


@np.errstate(invalid="ignore", over="ignore")
def row_table(data: Replicates, prob: float) -> pd.DataFrame:
    """Without a predictor, `x` is the row's rank by its simulations' mean."""
    mean = data.simulations.mean(axis=0)
    x = np.argsort(np.argsort(mean, kind="stable")) + 1 if data.x is None else data.x
    return pd.DataFrame({"row": data.rows, "x": x, "mean": mean, **spread(data.y, data.simulations, prob)})


def _thinned(table: pd.DataFrame) -> pd.DataFrame:
    return table.sample(MOST_ROWS_DRAWN, random_state=0) if len(table) > MOST_ROWS_DRAWN else table


def draw_row_intervals(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    table = _thinned(table)
    lines = axes.vlines(table["x"], table["lower"], table["upper"], color=LIGHT, lw=1.2)
    return {
        "Observed": axes.plot(table["x"], table["observed"], ".", color=DARK, ms=3.5)[0],
        "Simulated": lines,
    }


def draw_scatter(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    table = _thinned(table)
    axes.plot(table["mean"], table["observed"], ".", color=MID, alpha=0.6, mew=0)
    axes.axline((table["mean"].median(),) * 2, slope=1, color=GREY, lw=0.8, ls="--")
    return {}


def draw_errors(axes: Axes, table: pd.DataFrame, against: str) -> dict[str, Any]:
    table = _thinned(table)
    axes.plot(table[against], table["observed"] - table["mean"], ".", color=MID, alpha=0.6, mew=0)
    axes.axhline(0, color=GREY, lw=0.8, ls="--")
    return {}
