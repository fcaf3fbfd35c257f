"""The kinds of predictive check, and which suit a response."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import Response
from brmspy.plots import check_curves as curves
from brmspy.plots import check_summaries as summaries
from brmspy.plots.replicates import Replicates, is_right_censored
from brmspy.posterior.estimates import percent
from brmspy.prediction import censored_count

CURVE_DRAWS, SUMMARY_DRAWS = 50, 1000
MOST_COUNTS_AS_BARS = 20


class Kind(NamedTuple):
    table: Callable[[Replicates], pd.DataFrame]
    draw: Callable[[Axes, pd.DataFrame], dict[str, Any]]
    """Returns the legend's entries."""
    x: str
    y: str
    ndraws: int = SUMMARY_DRAWS
    note: str = ""


def kinds(response: Response, prob: float, stat: str | summaries.Statistic, x: str | None) -> dict[str, Kind]:
    name, is_discrete = response.label, response.family.is_discrete
    stat_name, statistic = summaries.statistic_of(stat)
    frequencies, rows = partial(summaries.frequency_table, prob=prob), partial(summaries.row_table, prob=prob)
    note = f"The simulations' medians and {percent(prob)}% intervals."
    bars = Kind(frequencies, partial(summaries.draw_bars, is_discrete=is_discrete), name, "Count", note=note)
    errors = partial(summaries.draw_errors, against="x" if x else "mean")
    return {
        "dens_overlay": Kind(curves.density_table, curves.draw_curves, name, "Density", CURVE_DRAWS),
        "ecdf_overlay": Kind(curves.ecdf_table, curves.draw_steps, name, "Share at or below", CURVE_DRAWS),
        "km_overlay": Kind(curves.survival_table, curves.draw_steps, name, "Share above", CURVE_DRAWS),
        "bars": bars,
        "hist": bars,
        "rootogram": bars._replace(
            draw=partial(summaries.draw_rootogram, is_discrete=is_discrete), y="Count (root scale)"
        ),
        "stat": Kind(
            partial(summaries.statistic_table, statistic=statistic),
            summaries.draw_statistic,
            f"{stat_name} of {name}",
            "Simulations",
        ),
        "intervals": Kind(
            rows,
            summaries.draw_row_intervals,
            x or "Rows, by their prediction",
            name,
            note=f"The simulations' {percent(prob)}% intervals.",
        ),
        "scatter_avg": Kind(rows, summaries.draw_scatter, "Mean of the simulations", name),
        "error_scatter_avg": Kind(rows, errors, x or "Mean of the simulations", f"Residual of {name}"),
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


def check_kind(name: str, known: dict[str, Kind], response: Response, has_own_statistic: bool) -> None:
    if name not in known:
        hint = did_you_mean(name, known)
        raise BrmspyError(f"pp_check has no type {name!r}. It has {', '.join(known)}.{hint}")
    counts_categories = name in ("bars", "hist", "rootogram") or (name == "stat" and has_own_statistic)
    if response.family.kind == "categorical" and not counts_categories:
        raise BrmspyError(f"The categories of {response.label} have no order. Use type='bars'.")
    if name == "km_overlay" and censored_count(response) and not is_right_censored(response):
        raise BrmspyError("km_overlay needs values that are censored only on the right. Use 'ecdf_overlay'.")
