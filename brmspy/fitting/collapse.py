"""Chains in which a component of a mixture collapsed onto tied values are discarded, and run again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from brmspy.backends import EngineDraws
from brmspy.model import dpar_values
from brmspy.model.collapse import CollapseError, Ties

if TYPE_CHECKING:
    from brmspy.stan import Program

ATTEMPTS = 4
MOST_CHECKED, MOST_VALUES = 20, 2**19
"""Draws of each chain, and densities in all. A chain that has collapsed stays so."""


def sound_chains(
    program: Program, sample: Callable[[int], EngineDraws]
) -> tuple[EngineDraws, tuple[str, ...]]:
    """As many chains as one run has, from a function of the attempt's number; and where others collapsed."""
    draws, ties = sample(0), Ties.of(program.model)
    if not ties or not any(places := _collapses(program, ties, draws)):
        return draws, ()
    runs, wanted = [draws], len(places)
    while places.count("") < wanted:
        if len(runs) == ATTEMPTS or not places.count(""):
            raise CollapseError(next(filter(None, places)))
        runs.append(sample(len(runs)))
        places += _collapses(program, ties, runs[-1])
    kept = np.flatnonzero(np.equal(places, ""))[:wanted]
    variables, statistics = (
        {name: np.concatenate([each[name] for each in parts])[kept] for name in parts[0]}
        for parts in ([run.variables for run in runs], [run.statistics for run in runs])
    )
    metrics = [run.inverse_metric for run in runs if run.inverse_metric is not None]
    metric = np.concatenate(metrics)[kept] if metrics else None
    return EngineDraws(variables, statistics, metric), tuple(dict.fromkeys(filter(None, places)))


def _collapses(program: Program, ties: list[Ties], draws: EngineDraws) -> list[str]:
    """For each chain, the ties that it collapsed onto, or nothing."""
    model, (chains, length) = program.model, draws.statistics["lp__"].shape
    count = int(np.clip(MOST_VALUES // (chains * model.n_rows), 1, MOST_CHECKED))
    checked = np.linspace(length - 1, 0, count, endpoint=False).astype(int)
    some = program.read({name: values[:, checked] for name, values in draws.variables.items()})
    found = [each.collapsed(dpar_values(model, some, each.position)) for each in ties]
    return [
        max(chain.flat)
        for chain in np.array(found, dtype=object).reshape(len(ties), chains, -1).swapaxes(0, 1)
    ]
