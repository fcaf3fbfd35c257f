"""Grouping factors: each row's level, with unseen levels after the training ones."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from brmspy.arrays import IntArray
from brmspy.design.data.factors import Factor
from brmspy.design.expressions.levels import refuse_respelled, why_unknown
from brmspy.design.expressions.variables import Variables
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Bar, Call, Expression, bind

Keys = tuple[tuple[str, ...], ...]
"""For each of a group's factors, its label in every level."""

_UNNAMED = "NA"


def learn_groups(variables: Variables, bar: Bar) -> tuple[tuple[str, ...], IntArray]:
    keys, index = _combine([variables.factor(_column(node)) for node in bar.factors])
    return variables.remember(f"levels of {bar.group}", lambda: (keys, _labels(keys)))[1], index


def trained_levels(variables: Variables, bar: Bar) -> tuple[str, ...]:
    return variables.recipe.learned[f"levels of {bar.group}"][1]


def match_groups(variables: Variables, bar: Bar, allow_new_levels: bool) -> tuple[tuple[str, ...], IntArray]:
    known, levels = variables.recipe.learned[f"levels of {bar.group}"]
    keys, index = _combine([variables.factor(_column(node)) for node in bar.factors])
    position = {key: i for i, key in enumerate(zip(*known, strict=True))}
    found = list(zip(*keys, strict=True))
    unseen = [key for key in found if key not in position]
    for node, labels, own in zip(bar.factors, keys, known, strict=True) if unseen else ():
        refuse_respelled(variables, node, labels, own)
    if unseen and not allow_new_levels:
        reasons = (
            why_unknown(variables, node, label, own)
            for node, label, own in zip(bar.factors, unseen[0], known, strict=True)
            if label not in own
        )
        raise BrmspyError(
            f"The grouping factor {bar.group} has the level {listing(map('_'.join, unseen))}, "
            f"which the model has not seen.{next(reasons, '')} The known levels are {listing(levels)}. "
            "Pass allow_new_levels=True to predict for new groups."
        )
    position.update({key: len(levels) + i for i, key in enumerate(unseen)})
    added = _distinct(["_".join(part or _UNNAMED for part in key) for key in unseen], set(levels))
    return levels + added, np.array([position[key] for key in found])[index]


def _column(node: Expression) -> Expression:
    """`factor(g)` is the same grouping as `g`."""
    return bind(node, ("x",))["x"] if isinstance(node, Call) else node


def _combine(factors: Sequence[Factor]) -> tuple[Keys, IntArray]:
    """The combinations that occur, in the order of the factors' levels. A missing label is blank."""
    if len(factors) == 1 and factors[0].codes.min() >= 0:
        levels = factors[0].present()
        return (levels,), factors[0].codes_in(levels)
    index = np.zeros(len(factors[0]), dtype=np.int64)
    for factor in factors:
        index, distinct = pd.factorize(index * (len(factor.levels) + 1) + factor.codes + 1, sort=True)
    example = np.empty(len(distinct), dtype=np.int64)
    example[index] = np.arange(len(index))
    return tuple(tuple(label or "" for label in factor[example].labels()) for factor in factors), index


def _labels(keys: Keys) -> tuple[str, ...]:
    """Joined by `_`, or by `:` where that would confuse ("a_b", "c") with ("a", "b_c")."""
    if len(keys) == 1:
        return keys[0]
    parts = list(zip(*keys, strict=True))
    joined = list(map("_".join, parts))
    counts = Counter(joined)
    if len(counts) == len(joined):
        return tuple(joined)
    return _distinct(
        [label if counts[label] == 1 else ":".join(key) for label, key in zip(joined, parts, strict=True)],
        set(),
    )


def _distinct(labels: Sequence[str], taken: set[str]) -> tuple[str, ...]:
    result = []
    for label in labels:
        while label in taken:
            label += "'"
        taken.add(label)
        result.append(label)
    return tuple(result)
