"""For each population-level term, the combinations of coefficients that are zero if it has no effect."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design import ColumnSource
from brmspy.likelihood.fits.whitening import triangle_of


def term_columns(sources: Sequence[ColumnSource]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for position, source in enumerate(sources):
        if source.order:
            columns.setdefault(source.term, []).append(position)
    return columns


def sequential_hypotheses(matrix: FloatArray, sources: Sequence[ColumnSource]) -> dict[str, FloatArray]:
    """Type I: each term after those before it."""
    triangle = triangle_of(matrix)
    return {term: _after(triangle, range(own[0]), own) for term, own in term_columns(sources).items()}


def marginal_hypotheses(matrix: FloatArray, sources: Sequence[ColumnSource]) -> dict[str, FloatArray]:
    """Type II: each term after all those that do not contain it."""
    triangle, hypotheses = triangle_of(matrix), {}
    for term, own in term_columns(sources).items():
        variables = set(sources[own[0]].variables)
        others = [
            position for position, source in enumerate(sources) if not variables <= set(source.variables)
        ]
        is_last = len(others) + len(own) == len(sources)
        hypotheses[term] = np.eye(len(sources))[own] if is_last else _after(triangle, others, own)
    return hypotheses


def _after(triangle: FloatArray, earlier: Sequence[int], own: Sequence[int]) -> FloatArray:
    basis, ordered = np.linalg.qr(triangle[:, [*earlier, *own]])
    return (basis / ordered.diagonal())[:, len(earlier) :].T @ triangle
