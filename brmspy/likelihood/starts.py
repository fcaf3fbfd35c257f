"""Where searches start, and when one is not enough."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.covariance import Point, Space
from brmspy.likelihood.layout import Layout
from brmspy.likelihood.search import Optimum, State, approach, descend


def minimise(
    evaluate: Callable[[Point], State],
    layout: Layout,
    space: Space,
    matrix: FloatArray | None,
    coefficients: FloatArray,
    thorough: bool,
) -> Optimum[State]:
    state = evaluate(space.from_matrix(2 * np.eye(space.size) if matrix is None else matrix, coefficients))
    if not space.size and not len(coefficients):
        return Optimum(state, True)
    best = descend(approach(state) if matrix is None else state)
    return best
