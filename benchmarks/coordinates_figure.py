"""The figure of docs/sampling.md: a posterior in three sets of coordinates, for noisy and precise groups."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from brmspy.fitting import FitSettings, sample_model
from brmspy.model import build_model, specify

GROUPS, ROWS = 12, 8
STUDIES = {"Noisy groups": 0.15, "Precise groups": 10.0}
"""The groups' SD, where the residual SD is one."""


def views(sd):
    """By title: the names and draws of two coordinates. The first group's effect is on the second axis."""
    rng, g = np.random.default_rng(3), np.repeat(np.arange(GROUPS), ROWS)
    frame = pd.DataFrame({"g": g, "y": rng.normal(rng.normal(0, sd, GROUPS)[g])})
    (run,) = sample_model(build_model(specify("y ~ 1 + (1 | g)"), frame), FitSettings(seed=1)).runs
    first = {name: draws.reshape(4000, -1)[:, 0] for name, draws in run.draws.variables.items()}
    log_sd = ("log SD", np.log(first["sd_1"]))
    return {
        "Centred": (log_sd, ("effect b", first["r_1"])),
        "Non-centred, as in brms": (log_sd, ("u = b / SD", first["r_1"] / first["sd_1"])),
        "brmspy": (("z of the SD", first["z_sds"]), ("z of the effect", first["z_1"])),
    }


def main():
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    for row, (study, sd) in zip(figure.subfigures(2), STUDIES.items(), strict=True):
        row.suptitle(study, x=0.01, ha="left", weight="bold")
        for axes, (title, (x, y)) in zip(row.subplots(1, 3), views(sd).items(), strict=True):
            axes.scatter(x[1], y[1], s=3, alpha=0.25, linewidths=0)
            axes.set(xlabel=x[0], ylabel=y[0])
            axes.set_title(title, size="medium")
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "coordinates.png", dpi=100)


if __name__ == "__main__":
    main()
