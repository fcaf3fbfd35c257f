"""A conditional effect of two numbers, as a contour map."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.inference.conditional_effects import ConditionalEffect
from brmspy.plots.figure import GREY, NOTE_SIZE, TICK_SIZE, label

HATCH_NOTE = "Surfaces are hatched where the interval includes zero."


def draw_surface(axes: Axes, effect: ConditionalEffect, table: pd.DataFrame, quantity: str) -> None:
    """The panels of one effect share their colours."""
    assert effect.sides is not None
    x, z = effect.sides.values()
    if min(len(x), len(z)) < 2:
        raise BrmspyError("A surface needs two or more values of each variable. Pass surface=False.")

    def gridded(column: str) -> FloatArray:
        wide = table.pivot(index="effect2__", columns="effect1__", values=column)
        return wide.reindex(index=z, columns=x).to_numpy(float)

    low, high = effect.table["estimate__"].agg(["min", "max"])
    levels = MaxNLocator(12, symmetric=effect.is_about_zero).tick_values(low, high)
    heights = gridded("estimate__")
    filled = axes.contourf(x, z, heights, levels, cmap="RdBu_r" if effect.is_about_zero else "viridis")
    axes.contour(x, z, heights, levels, colors="black", linewidths=0.3, alpha=0.5, linestyles="solid")
    if effect.is_about_zero:
        # Positive where zero lies between the limits.
        margin = np.minimum(gridded("upper__"), -gridded("lower__"))
        unsure = axes.contourf(x, z, margin, [0, np.finfo(float).max], colors="none", hatches=["///"])
        unsure.set(edgecolor=GREY, linewidth=0)
    bar = axes.figure.colorbar(filled, ax=axes)
    bar.set_label(label(quantity, 30), fontsize=NOTE_SIZE)
    bar.ax.tick_params(labelsize=TICK_SIZE)
