"""The kinds of predictive check: which suit a response, and each one's table and drawing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from brmspy.arrays import BoolArray, FloatArray
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import Response
from brmspy.plots.distributions import GRID_POINTS, densities
from brmspy.plots.figure import DARK, GREY, LIGHT, MID, name_levels, whole_ticks
from brmspy.plots.outcomes import Replicates, is_right_censored
from brmspy.posterior.estimates import bandwidth, percent, quantiles, tails
from brmspy.prediction import category_values, censored_count

CURVE_DRAWS, SUMMARY_DRAWS = 50, 1000
MOST_COUNTS_AS_BARS = 20


class CheckKind(NamedTuple):
    table: Callable[[Replicates], pd.DataFrame]
    draw: Callable[[Axes, pd.DataFrame], dict[str, Any]]
    """Returns the legend's entries."""
    x: str
    y: str
    ndraws: int = SUMMARY_DRAWS
    note: str = ""


def kinds(response: Response, prob: float, stat: str | Statistic, x: str | None) -> dict[str, CheckKind]:
    name, is_discrete = response.label, response.family.is_discrete
    stat_name, statistic = statistic_of(stat)
    frequencies, rows = partial(frequency_table, prob=prob), partial(row_table, prob=prob)
    note = f"The simulations' medians and {percent(prob)}% intervals."
    bars = CheckKind(frequencies, partial(draw_bars, is_discrete=is_discrete), name, "Count", note=note)
    errors = partial(draw_errors, against="x" if x else "mean")
    return {
        "dens_overlay": CheckKind(density_table, draw_curves, name, "Density", CURVE_DRAWS),
        "ecdf_overlay": CheckKind(ecdf_table, draw_steps, name, "Share at or below", CURVE_DRAWS),
        "km_overlay": CheckKind(survival_table, draw_steps, name, "Share above", CURVE_DRAWS),
        "bars": bars,
        "hist": bars,
        "rootogram": bars._replace(
            draw=partial(draw_rootogram, is_discrete=is_discrete), y="Count (root scale)"
        ),
        "stat": CheckKind(
            partial(statistic_table, statistic=statistic),
            draw_statistic,
            f"{stat_name} of {name}",
            "Simulations",
        ),
        "intervals": CheckKind(
            rows,
            draw_row_intervals,
            x or "Rows, by their prediction",
            name,
            note=f"The simulations' {percent(prob)}% intervals.",
        ),
        "scatter_avg": CheckKind(rows, draw_scatter, "Mean of the simulations", name),
        "error_scatter_avg": CheckKind(rows, errors, x or "Mean of the simulations", f"Residual of {name}"),
    }


def default_kind(response: Response) -> str:
    family, y = response.family, response.observations.y
    if is_right_censored(response):
        return "km_overlay"
    if family.is_discrete:
        return "bars" if family.kind != "count" or np.ptp(y) < MOST_COUNTS_AS_BARS else "rootogram"
    # Values on a bound of the support are a point mass, which a density would smear.
    support = family.distribution.support
    return "ecdf_overlay" if np.isin(y, (support.lower, support.upper)).any() else "dens_overlay"


def check_kind(name: str, known: dict[str, CheckKind], response: Response, has_own_statistic: bool) -> None:
    if name not in known:
        hint = did_you_mean(name, known)
        raise BrmspyError(f"pp_check has no type {name!r}. It has {', '.join(known)}.{hint}")
    counts_categories = name in ("bars", "hist", "rootogram") or (name == "stat" and has_own_statistic)
    if response.family.kind == "categorical" and not counts_categories:
        raise BrmspyError(f"The categories of {response.label} have no order. Use type='bars'.")
    if name == "km_overlay" and censored_count(response) and not is_right_censored(response):
        raise BrmspyError("km_overlay needs values that are censored only on the right. Use 'ecdf_overlay'.")


def window(data: Replicates) -> tuple[float, float]:
    """All of the data, and the simulations short of a far tail that would squash them."""
    low, high = data.y.min(), data.y.max()
    least, most = np.quantile(data.simulations[:, :10_000], (0.002, 0.998), method="nearest")
    inner = np.quantile(data.simulations[:, :10_000], (0.1, 0.9), method="nearest")
    reach = max(high - low, inner[1] - inner[0])
    return min(low, max(least, min(low, inner[0]) - reach)), max(high, min(most, max(high, inner[1]) + reach))


def density_table(data: Replicates) -> pd.DataFrame:
    width = bandwidth(data.y) or bandwidth(data.simulations[0])
    (low, high), (least, most) = window(data), _bounds(data.response)
    return _table(*densities(data.stacked, max(low - 2 * width, least), min(high + 2 * width, most), width))


def _bounds(response: Response) -> tuple[float, float]:
    """Of the values that the model allows."""
    support, observations = response.family.distribution.support, response.observations
    if response.family.is_discrete:
        return -np.inf, np.inf
    lower = support.lower if observations.lower is None else max(support.lower, observations.lower.min())
    return lower, support.upper if observations.upper is None else min(
        support.upper, observations.upper.max()
    )


def ecdf_table(data: Replicates) -> pd.DataFrame:
    grid = _steps(data, *window(data))
    return _table(grid, _cumulative(data.stacked, grid))


def survival_table(data: Replicates) -> pd.DataFrame:
    """Kaplan and Meier's estimate for the data, as far as they reach."""
    grid = _steps(data, window(data)[0], data.y.max())
    simulated = 1 - _cumulative(data.simulations, grid)
    return _table(grid, np.vstack([_kaplan_meier(data.y, data.is_event, grid), simulated]))


def _steps(data: Replicates, low: float, high: float) -> FloatArray:
    even = np.linspace(low, high, GRID_POINTS)
    marks = np.quantile(data.y, np.linspace(0, 1, 2 * GRID_POINTS), method="nearest")
    return np.unique(np.concatenate([even.round() if data.response.family.is_discrete else even, marks]))


def _cumulative(samples: FloatArray, grid: FloatArray) -> FloatArray:
    return (
        np.array([np.searchsorted(np.sort(sample), grid, "right") for sample in samples]) / samples.shape[1]
    )


def _kaplan_meier(y: FloatArray, is_event: BoolArray, grid: FloatArray) -> FloatArray:
    times, events = np.unique(y[is_event], return_counts=True)
    at_risk = len(y) - np.searchsorted(np.sort(y), times)
    return np.cumprod(np.append(1.0, 1 - events / at_risk))[np.searchsorted(times, grid, "right")]


def _table(grid: FloatArray, curves: FloatArray) -> pd.DataFrame:
    columns = ["value", "observed", *(f"rep_{number}" for number in range(1, len(curves)))]
    return pd.DataFrame(np.column_stack([grid, curves.T]), columns=columns)


def draw_curves(axes: Axes, table: pd.DataFrame, style: str = "default") -> dict[str, Any]:
    grid, curves = table["value"].to_numpy(), table.to_numpy()[:, 2:]
    simulated = axes.plot(grid, curves, color=LIGHT, lw=0.7, drawstyle=style)[0]
    observed = axes.plot(grid, table["observed"], color=DARK, lw=1.8, drawstyle=style)[0]
    axes.set_ylim(bottom=0)
    return {"Observed": observed, "Simulated": simulated}


def draw_steps(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    return draw_curves(axes, table, "steps-post")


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
    # Two digits, because counts rounded to one can fall so close that their labels overlap.
    axes.set_yticks(sorted({float(f"{count:.2g}") // 1 for count in np.linspace(0, top**0.5, 7)[:-1] ** 2}))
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


def _even_edges(values: FloatArray) -> FloatArray:
    """About 30 bins. A statistic that moves in steps, as a share does, gets equally many steps in each."""
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    gaps = np.diff(np.sort(values))
    gaps = gaps[gaps > 1e-9 * max(abs(low), abs(high))]
    if not gaps.size:  # Constant, but for rounding.
        return low + np.array([-0.01, 0.01]) * (abs(low) or 1)
    step = gaps.min()
    width = step * np.ceil((high - low + step) / step / 30)
    return low - step / 2 + width * np.arange((high - low + step / 2) // width + 2)


def draw_statistic(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    values = table["simulated"].to_numpy()
    values = values[np.isfinite(values)]
    counts, edges = np.histogram(values, _even_edges(values))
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
