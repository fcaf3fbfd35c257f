"""Factors whose levels each meet only a few levels of an earlier factor: nested, or nearly so."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray, IntArray, distinct_rows
from brmspy.solver.crossproducts import Effects

MOST_PARTNERS = 4
LEAST_LEVELS_A_PARTNER = 5
"""With fewer, the factors are crossed, and sweeping their means is enough."""


@dataclass(frozen=True, eq=False)
class Link:
    partners: IntArray
    """Places x levels: the earlier factor's levels that each level meets."""
    coupling: FloatArray
    """Places x levels x columns x the earlier factor's columns; zero in a place that is not filled."""


def find_partners(rows: Effects, earlier: Effects) -> tuple[IntArray, IntArray] | None:
    """The partners, and each row's position among them once flattened; None if there are many."""
    pairs = distinct_rows([rows.index, earlier.index], len(rows.index))
    levels = rows.index[pairs.first]
    counts = np.bincount(levels, minlength=rows.n_levels)
    if counts.max() > max(1, min(MOST_PARTNERS, earlier.n_levels // LEAST_LEVELS_A_PARTNER)):
        return None
    places = np.empty(pairs.size, dtype=np.int64)
    places[np.argsort(levels, kind="stable")] = np.arange(pairs.size) - np.repeat(
        counts.cumsum() - counts, counts
    )
    partners = np.zeros((counts.max(), rows.n_levels), dtype=np.int64)
    partners[places, levels] = earlier.index[pairs.first]
    return partners, (places * rows.n_levels + levels)[pairs.of_row]
