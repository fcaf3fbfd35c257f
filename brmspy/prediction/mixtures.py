"""Which component of a mixture a row, or a level, belongs to."""

from __future__ import annotations

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.families.evaluate import quietly
from brmspy.families.mixtures import Mixture, log_total
from brmspy.model.components import level_memberships
from brmspy.model.memberships import membership_groups
from brmspy.prediction.forecast import Chunk, Forecast
from brmspy.prediction.outputs import Output


def mixture_of(forecast: Forecast) -> tuple[int, Mixture]:
    families = {position: forecast.model.responses[position].family for position in forecast.responses}
    found = [(position, family) for position, family in families.items() if isinstance(family, Mixture)]
    if len(found) != 1:
        cause = (
            "Several responses are mixtures: choose one with resp=." if found else "Fit family=mixture(...)."
        )
        raise BrmspyError(f"pp_mixture() needs one response that is a mixture. {cause}")
    return found[0]


def _labels(family: Mixture) -> tuple[str, ...]:
    return tuple(f"P(K = {k + 1} | Y)" for k in range(len(family.components)))


def row_memberships(forecast: Forecast) -> Output:
    """Logs of theta_k f_k(y), over its sum."""
    position, family = mixture_of(forecast)

    @quietly
    def compute(piece: Chunk) -> FloatArray:
        joint = family.log_joint(*piece.arguments(position)[1:])
        return np.moveaxis(joint - log_total(joint), 0, -1)

    return Output(compute, _labels(family))


def group_memberships(forecast: Forecast) -> tuple[FloatArray, pd.Index, tuple[str, ...]]:
    """Logs, as draws x levels x components, given those levels' rows in the forecast; and their labels."""
    groups = membership_groups(forecast.model)
    assert groups is not None
    present, model, draws = np.unique(groups.index), *forecast.whole()
    joint = level_memberships(model, draws, forecast.include)[1]
    index = pd.Index([groups.levels[level] for level in present], name=groups.group)
    return np.moveaxis(joint[..., present], 0, -1), index, _labels(mixture_of(forecast)[1])
