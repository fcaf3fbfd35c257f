"""A likelihood fit's residuals: against its fitted values, and against the normal's quantiles."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from brmspy.plots.conditional import MOST_POINTS
from brmspy.plots.figure import GREY, MID, Plot, name_axes, panels


def residual_plot(fitted: pd.Series, residuals: pd.Series, response: str, is_normal: bool) -> Plot:
    """Only a normal response's residuals should follow the normal's quantiles."""
    table = pd.DataFrame({"fitted": fitted, "residual": residuals.to_numpy()})
    if is_normal:
        table["quantile"] = ndtri((residuals.rank(method="first").to_numpy() - 0.5) / residuals.count())
    plot, grid = panels(table, 1 + is_normal, size=(4.4, 3.6) if is_normal else None)
    shown = table.sample(MOST_POINTS, random_state=0) if len(table) > MOST_POINTS else table
    style: dict[str, Any] = {
        "color": MID,
        "alpha": float(np.clip(15 / len(shown) ** 0.5, 0.1, 0.7)),
        "mew": 0,
    }
    for axes, name, title in zip(
        grid, ("fitted", "quantile"), (f"Fitted {response}", "Normal quantile"), strict=False
    ):
        axes.plot(shown[name], shown["residual"], ".", **style)
        if name == "fitted":
            axes.axhline(0, color=GREY, lw=0.8, ls="--")
        else:
            axes.axline((0, 0), slope=table["residual"].std(), color=GREY, lw=0.8, ls="--")
        name_axes(axes, "", title, "Pearson residual")
    return plot
