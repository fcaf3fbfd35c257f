"""Where searches start, and when one is not enough."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.search.covariance import Point, Space
from brmspy.likelihood.search.derivatives import State
from brmspy.likelihood.search.descent import NEGLIGIBLE, Optimum, approach, attempt, descend
from brmspy.solver.crossproducts import EffectLayout

CHEAP = 1500
"""Up to this many effects, further starts cost little."""
FEW_LEVELS = 5
"""With fewer levels than this for each column, a factor's likelihood is far from quadratic."""


def minimise(
    evaluate: Callable[[Point], State],
    layout: EffectLayout,
    space: Space,
    matrix: FloatArray | None,
    coefficients: FloatArray,
    thorough: bool,
) -> Optimum[State]:
    """Search from a given covariance `matrix`, or from scratch."""
    state = evaluate(space.from_matrix(2 * np.eye(space.size) if matrix is None else matrix, coefficients))
    if not space.size and not len(coefficients):
        return Optimum(state, True)
    best = descend(approach(state) if matrix is None else state)
    if not (thorough and space.size):
        return best
    for other in _further_starts(layout, best.state.point):
        if start := attempt(best.state, space.from_matrix(other, best.state.point.coefficients)):
            found = descend(start, known=best if best.converged else None)
            margin = NEGLIGIBLE / 100 if best.converged else -NEGLIGIBLE
            if found.converged and found.state.deviance < best.state.deviance - margin:
                best = found
        if not best.converged:
            break
    return best


def _further_starts(layout: EffectLayout, found: Point) -> Iterator[FloatArray]:
    """Rival peaks differ in which variances are zero, so start high, at zero and, in small data, anywhere."""
    size, is_singular = found.space.size, not found.sds.all()
    if is_singular or layout.size <= CHEAP:
        yield 30 * np.eye(size)
    if layout.size > CHEAP:
        return
    if found.sds.any():
        yield np.zeros((size, size))
    has_few_levels = any(levels < FEW_LEVELS * width for levels, width in layout.shapes)
    if is_singular and has_few_levels and size > 1 and layout.size <= CHEAP / 10:
        rng = np.random.default_rng(0)
        for _ in range(4):
            root = rng.normal(size=(size, size)) * rng.lognormal(0, 2, size=(size, 1))
            yield root @ root.T
