"""False positives and power after pruning, in the designs of Matuschek et al. (2017).

python -m benchmarks.pruning_simulation grid    the table of docs/pruning.md, by the stand-in for MCMC
python -m benchmarks.pruning_simulation check   `prune` itself against the stand-in, on 300 of those data sets
python -m benchmarks.pruning_simulation tune    other thresholds, on other seeds
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import brmspy as bp
from benchmarks.pruning_stand_in import CORRELATED, NO_SLOPE, UNCORRELATED, Summaries
from brmspy.arrays import FloatArray
from brmspy.pruning.result import RULES, Rule

DESIGNS = ((30, 10), (50, 20))
SLOPE_SDS = (0, 20, 40, 60, 80, 120)
CORRELATIONS = (0.6, 0.0)
"""Of intercepts and slopes. The second is the harder case: no correlation gives a slope away."""
MEAN, INTERCEPT_SD, RESIDUAL_SD = 2000, 100, 300
EFFECT_IN_ERRORS = 2.5
"""The true effect, in standard errors of the design without slopes."""
DATA_SETS = 2000
REPORTED_SEED, TUNING_SEEDS = 2017, (1, 2, 3)
CHECKED = {(30, 10): 21, (50, 20): 4}
"""Data sets in each cell. Every second one has the effect."""
SAMPLER: dict[str, Any] = {"chains": 2, "iter": 700, "warmup": 200, "cores": 1}
CONDITIONS = np.array([-0.5, 0.5])
FORMULA = "y ~ x + (1 + x | subj) + (1 + x | item)"


class Cell(NamedTuple):
    subjects: int
    items: int
    correlation: float
    slope_sd: int

    @property
    def effect(self) -> float:
        return EFFECT_IN_ERRORS * RESIDUAL_SD * (2 / (self.subjects * self.items)) ** 0.5

    def simulate(self, seed: int, count: int = DATA_SETS) -> FloatArray:
        """Data sets x subjects x items x conditions, with no effect of the condition."""
        rng = np.random.default_rng(
            [seed, self.subjects, self.items, round(10 * self.correlation), self.slope_sd]
        )
        y = rng.normal(MEAN, RESIDUAL_SD, (count, self.subjects, self.items, 2))
        for shape in ((count, self.subjects, 1, 1), (count, 1, self.items, 1)):
            first, second = rng.standard_normal((2, *shape))
            slopes = self.slope_sd * (self.correlation * first + (1 - self.correlation**2) ** 0.5 * second)
            y += INTERCEPT_SD * first + slopes * CONDITIONS
        return y


CELLS = [Cell(*design, rho, sd) for design, rho, sd in product(DESIGNS, CORRELATIONS, SLOPE_SDS)]


def as_frame(y: FloatArray, effect: float) -> pd.DataFrame:
    subject, item, condition = np.indices(y.shape).reshape(3, -1)
    x = CONDITIONS[condition]
    return pd.DataFrame({"y": y.ravel() + effect * x, "x": x, "subj": subject, "item": item})


def rates(rules: Mapping[str, Rule], seed: int, cells: Sequence[Cell] = CELLS) -> pd.DataFrame:
    """The percentage of intervals that exclude zero, by design, measure and model, and by the slopes' SD."""
    found: dict[tuple[str, float, str, str], dict[int, float]] = {}
    for cell in cells:
        data = Summaries.of(cell.simulate(seed))
        structures = {
            "maximal": data.everywhere(CORRELATED),
            **{name: data.prune(rule) for name, rule in rules.items()},
            "intercepts only": data.everywhere(NO_SLOPE),
        }
        for measure, effect in (("false positives", 0.0), ("power", cell.effect)):
            for name, structure in structures.items():
                key = f"{cell.subjects} x {cell.items}", cell.correlation, measure, name
                found.setdefault(key, {})[cell.slope_sd] = 100 * data.excludes_zero(structure, effect).mean()
    return pd.DataFrame(found).T.rename_axis(["design", "correlation", "measure", "model"])


def headlines(table: pd.DataFrame) -> pd.DataFrame:
    """The worst false-positive rate, and the share of the maximal model's lost power that is won back."""
    worst = table.max(axis=1).xs("false positives", level="measure").unstack(["design", "correlation"])
    power = table[0].xs("power", level="measure").unstack(["design", "correlation"])
    won = 100 * (power - power.loc["maximal"]) / (power.loc["intercepts only"] - power.loc["maximal"])
    return pd.concat({"worst false positives": worst, "power won back": won}, axis=1)


def grid() -> None:
    table = rates(RULES, REPORTED_SEED)
    print(table.round(2).to_string(), headlines(table).round(2).to_string(), sep="\n\n")


def tune() -> None:
    rules = {
        f"sd {sd}, correlated {correlated}": replace(RULES["cautious"], sd=sd, correlated_sd=correlated)
        for sd, correlated in product((0.125, 0.15, 0.175, 0.2, 0.25), (0.01, 0.05, 0.1))
    }
    first, *others = (rates(rules, seed) for seed in TUNING_SEEDS)
    print(headlines(sum(others, first) / len(TUNING_SEEDS)).round(2).to_string())


def structure_of(fit: bp.Fit) -> list[int]:
    found = {
        block.group: CORRELATED if block.correlations else UNCORRELATED
        for block in fit.posterior.model.blocks
        if "x" in block.coefs
    }
    return [found.get(group, NO_SLOPE) for group in ("subj", "item")]


def checked_data_sets() -> list[tuple[int, Cell, FloatArray]]:
    """The first of every cell, then the second, and so on."""
    found = [
        (position, cell, y.copy())
        for cell in CELLS
        for position, y in enumerate(cell.simulate(REPORTED_SEED)[: CHECKED[cell.subjects, cell.items]])
    ]
    return sorted(found, key=lambda each: each[0])


def agreements() -> Iterator[tuple[bool, bool]]:
    """For each data set, whether `prune` and the stand-in agree on the effect, and on the structure."""
    for position, cell, y in checked_data_sets():
        data, effect = Summaries.of(y[None]), cell.effect * (position % 2)
        structure = data.prune(RULES["cautious"])
        result = bp.prune(bp.brm(FORMULA, as_frame(y, effect), seed=position, **SAMPLER))
        lower, upper = (result.fixed[f"{end}_final"]["x"] for end in ("Q2.5", "Q97.5"))
        yield (
            (lower > 0 or upper < 0) == data.excludes_zero(structure, effect)[0],
            structure_of(result.fit) == structure[0].tolist(),
        )


def check() -> None:
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    totals = np.zeros(2, dtype=int)
    for count, agreed in enumerate(agreements(), start=1):
        totals += agreed
        if count % 12 == 0:
            print(
                f"Of {count} data sets: the same verdict in {totals[0]}, structure in {totals[1]}", flush=True
            )


if __name__ == "__main__":
    commands = {"grid": grid, "check": check, "tune": tune}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    commands[parser.parse_args().command]()
