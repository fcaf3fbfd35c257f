"""What a design cannot tell: terms that do not vary within a group, or vary without replication."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design import ColumnSource
from brmspy.design.encoded import Observations
from brmspy.families import Family
from brmspy.model import Model
from brmspy.pruning.terms import Term, columns_of

ROUNDING = 1e-10
"""Within a level, a column with less than this share of its length to itself follows from the others."""
FEWEST_LEVELS = 2
"""One level's effect says nothing of an SD."""
_DISPERSIONS = ("sigma", "shape", "phi")


def has_dispersion(free: Collection[str]) -> bool:
    return any(name in free for name in _DISPERSIONS)


def row_counts(observations: Observations, is_dispersed: bool) -> FloatArray:
    """How many rows each stands for. Copies of a value say nothing of a dispersion, so there it is one."""
    weights = np.ones(len(observations.y)) if observations.weights is None else observations.weights
    return np.where(weights > 0, 1.0 if is_dispersed else np.maximum(np.floor(weights), 1), 0.0)


def needs_replication(family: Family, observations: Observations, free: Collection[str]) -> bool:
    """Whether effects that fit every row would be lost in the residual. `free` are estimated dpars."""
    if family.kind in ("binary", "ordinal", "categorical") or has_dispersion(free):
        return True
    return observations.trials is not None and bool(observations.trials.max() <= 1)


def unidentified_terms(
    group: str,
    index: IntArray,
    matrix: FloatArray,
    sources: Sequence[ColumnSource],
    counts: FloatArray,
    replication: bool,
) -> dict[str, str]:
    """Each term that the levels cannot support beside the simpler ones, with the reason."""
    spare = np.bincount(index, counts)
    basis: list[FloatArray] = []
    faults = {}
    for term, columns in _by_term(sources).items():
        added, gains = _extend(basis, index, matrix[:, columns] * (counts > 0)[:, None])
        # The first term of `(0 + f | g)` holds the intercept too, which must not go with it.
        is_divisible = bool(basis) or len(columns) == 1
        if np.count_nonzero(gains) < FEWEST_LEVELS and term != "1":
            faults[term] = _invariance(term, group, bool(gains.any()), len(basis) > 1)
        elif replication and is_divisible and np.count_nonzero(spare > gains) < FEWEST_LEVELS:
            faults[term] = _no_replication(term, group)
        else:
            basis, spare = basis + added, spare - gains
    return faults


def _by_term(sources: Sequence[ColumnSource]) -> dict[str, list[int]]:
    columns = defaultdict(list)
    for position, source in sorted(enumerate(sources), key=lambda each: each[1].order):
        columns[source.term].append(position)
    return columns


def _extend(
    basis: list[FloatArray], index: IntArray, matrix: FloatArray
) -> tuple[list[FloatArray], IntArray]:
    """Gram-Schmidt within all levels at once: the new columns, and by how much each level's rank grows."""
    added: list[FloatArray] = []
    gains: list[BoolArray] = []
    for column in matrix.T:
        rest = column
        for earlier in 2 * (basis + added):
            rest = rest - earlier * np.bincount(index, earlier * rest)[index]
        length = np.sqrt(np.bincount(index, rest**2))
        gains.append(length > ROUNDING * np.sqrt(np.bincount(index, column**2)))
        added.append(rest / np.where(gains[-1], length, np.inf)[index])
    return added, np.sum(gains, axis=0)


def _invariance(term: str, group: str, varies_once: bool, has_others: bool) -> str:
    beside = " apart from the terms before it" if has_others else ""
    if varies_once:
        return f"{term} varies within only one level of {group}{beside}, which says nothing of an SD."
    return f"{term} does not vary within {group}{beside}, so no level has a slope of its own."


def _no_replication(term: str, group: str) -> str:
    if term == "1":
        return (
            f"The levels of {group} have one row each, so their intercepts cannot be told from the residual."
        )
    return (
        f"{term} has no replication within {group}: with it a level has as many effects as rows, "
        "so its slopes cannot be told from the residual."
    )


def unidentified(model: Model, terms: Sequence[Term]) -> Iterator[tuple[Term, str]]:
    """Highest order first."""
    faults: dict[tuple[int, int], dict[str, str]] = {}
    for term in sorted(terms, key=lambda term: -term.order):
        key = term.block, min(term.predictors)
        if key not in faults:
            faults[key] = _faults(model, *key)
        if reason := faults[key].get(term.source.term):
            yield term, reason


def _faults(model: Model, position: int, predictor: int) -> dict[str, str]:
    block, response = model.blocks[position], model.responses[model.predictors[predictor].response]
    own = {k: each.source for k, each in enumerate(columns_of(model, block)) if each.predictor == predictor}
    free = [
        *response.predictors,
        *(name for name, each in response.scalars.items() if not each.prior.is_constant),
    ]
    is_location = model.predictors[predictor].dpar.startswith("mu")
    return unidentified_terms(
        block.group,
        block.index,
        block.matrix[:, list(own)],
        list(own.values()),
        row_counts(response.observations, has_dispersion(free)),
        is_location and needs_replication(response.family, response.observations, free),
    )
