"""A response of several columns, `cbind(a, b, c)`: counts of categories, or their shares."""

from collections import Counter

import numpy as np

from brmspy.design.encoded import Observations
from brmspy.design.ordinal import check_categories
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Name

ROUNDING = 1e-5
"""By which shares may miss a sum of one, as they do in single precision or when written with six digits."""


def read_columns(variables: Variables, call: Call, holds: str, observed: bool) -> Observations:
    """`holds` is `counts` or `shares`. A category is named by its keyword, or else as it is written."""
    named = [(node.name if isinstance(node, Name) else str(node), node) for node in call.arguments]
    named += call.keywords
    categories = tuple(label for label, _ in named)
    check_categories(call, categories)
    if repeated := [label for label, count in Counter(categories).items() if count > 1]:
        raise BrmspyError(f"{call} has {repeated[0]} twice. List each category once.")
    if not observed:
        return Observations(np.full((len(variables.table), len(named)), np.nan), categories)
    if not holds:  # With no family, as in maximal(), it only says which rows there are.
        return Observations(np.column_stack([variables.vector(node) for _, node in named]), categories)
    if holds == "counts":
        y = np.column_stack([variables.counts(node) for _, node in named])
        is_wrong = np.asarray(((y < 0) | (y != np.floor(y))).any(axis=1))
        variables.refuse(is_wrong, call, "has a count that is not a whole number of 0 or more")
        return Observations(y, categories)
    y = np.column_stack([variables.vector(node) for _, node in named])
    totals = y.sum(axis=1)
    if (is_wrong := abs(totals - 1) > ROUNDING).any():
        raise BrmspyError(
            f"The shares {call} do not sum to one in {variables.table.name_rows(is_wrong)}; the first of "
            f"those sums to {totals[is_wrong][0]:.6g}. If they are percentages or were rounded, divide each "
            "by its row's sum. For counts, use the multinomial family."
        )
    if (is_wrong := y.min(axis=1) <= 0).any():
        raise BrmspyError(
            f"The shares {call} must be above zero, but one is not in {variables.table.name_rows(is_wrong)}. "
            "Merge rare categories, or model the counts with the dirichlet_multinomial family."
        )
    return Observations(y / totals[:, None], categories)


def check_totals(variables: Variables, call: Call, observations: Observations) -> None:
    if observations.trials is not None:
        is_wrong = abs(observations.y.sum(axis=1) - observations.trials) > 0
        variables.refuse(is_wrong, call, "does not sum to its trials()")
