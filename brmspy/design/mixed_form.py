"""Penalised splines as a mixed model: free columns, and for each penalty, columns that share one SD.

An SD means something only with its columns' scale. These follow mgcv's conventions, and so brms's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from scipy.linalg import null_space

from brmspy.arrays import FloatArray
from brmspy.design.splines import Penalised, Spline, combined
from brmspy.errors import BrmspyError


@dataclass(frozen=True, eq=False)
class MixedForm:
    margins: tuple[Spline, ...]
    parts: tuple[FloatArray, ...]
    """From the products of the margins' columns to the free columns, and then to those of each penalty."""

    def at(self, values: Sequence[FloatArray]) -> list[FloatArray]:
        columns = _products([each.at(x) for each, x in zip(self.margins, values, strict=True)])
        return [columns @ part for part in self.parts]


def one_penalty(basis: Penalised, x: FloatArray, by: FloatArray, is_centred: bool) -> MixedForm:
    """The free columns are as large as the penalised ones are on average, once multiplied by `by`."""
    columns, null = basis.spline.at(x), basis.null
    allowed = np.eye(columns.shape[1])
    if is_centred:
        means = columns.mean(axis=0)
        allowed = null_space(means[None])
        null = null @ _orthogonal_to(means @ null) if null.size else null
    penalty = basis.penalty * _size(columns) ** 2 / np.linalg.norm(basis.penalty, 1)
    wiggles = allowed @ _inverse_root(allowed.T @ penalty @ allowed, null.shape[1])
    scaled = columns * by[:, None]
    free = _rising(null, columns, x) * _rms(scaled @ wiggles) / _column_rms(scaled @ null)
    return MixedForm((basis.spline,), (free, _signed(wiggles, columns, x)))


def by_level(basis: Penalised, x: FloatArray) -> MixedForm:
    """A factor smooth penalises all: each polynomial, and the wiggles that are orthogonal to them."""
    columns, n_null = basis.spline.at(x), basis.null.shape[1]
    null = basis.null @ np.linalg.inv(np.linalg.qr(columns @ basis.null / np.sqrt(len(x)), mode="r"))
    # As in mgcv, one of them is the nearest to the first basis function. The flattest goes first.
    null = null @ np.linalg.qr((columns @ null).T @ columns[:, :1], mode="complete")[0]
    null = _rising(null[:, np.argsort((columns @ null).var(axis=0))], columns, x)
    wiggles = _inverse_root(basis.penalty, n_null)
    wiggles -= null @ ((columns @ null).T @ (columns @ wiggles) / len(x))
    wiggles = wiggles @ np.linalg.svd(columns @ wiggles, full_matrices=len(x) < len(wiggles))[2].T
    whole = np.hstack([_signed(wiggles, columns, x) / _rms(columns @ wiggles), null])
    parts = np.split(whole / _size(columns @ whole), len(whole) - np.arange(n_null, 0, -1), axis=1)
    return MixedForm((basis.spline,), (whole[:, :0], *parts))


def tensor(
    bases: Sequence[Penalised], values: Sequence[FloatArray], is_full: bool, is_centred: bool
) -> MixedForm:
    """Wood, Scheipl and Faraway (2013): a penalty for each product of the margins' wiggles and polynomials.

    With `is_full`, each polynomial counts apart.
    """
    margins, choices = [], []
    for basis, x in zip(bases, values, strict=True):
        columns, n_null = basis.spline.at(x), basis.null.shape[1]
        wiggles, null = _inverse_root(basis.penalty, n_null), basis.null / _column_rms(columns @ basis.null)
        null = _rising(_constant_first(null, columns), columns, x)
        wiggles = _signed(wiggles, columns, x) / _rms(columns @ wiggles)
        margins.append(combined(basis.spline, np.hstack([wiggles, null])))
        cuts = range(wiggles.shape[1], len(wiggles))
        choices.append(np.split(np.eye(len(wiggles)), cuts if is_full else cuts[:1], axis=1))
    columns = _products([each.at(x) for each, x in zip(margins, values, strict=True)])
    parts, free = list[FloatArray](), [np.zeros((columns.shape[1], 0))]
    for backwards in product(*(range(len(each)) for each in choices[::-1])):
        chosen = reduce(_kronecker, (own[k] for own, k in zip(choices, backwards[::-1], strict=True)))
        (free if all(backwards) else parts).append(chosen)
    null = np.hstack(free)
    if is_centred and null.size:
        null = null @ _orthogonal_to(columns.mean(axis=0) @ null)
    return MixedForm(tuple(margins), (null, *(each / _size(columns) for each in parts)))


def _kronecker(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.asarray(np.kron(first, second))


def _products(margins: Sequence[FloatArray]) -> FloatArray:
    """Row by row, with the last margin's columns varying fastest."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), margins)


def _inverse_root(penalty: FloatArray, n_null: int) -> FloatArray:
    """`W` with `W' S W = I`, over the directions that have a penalty."""
    values, vectors = np.linalg.eigh(penalty)
    if not values[n_null] > 1e-15 * values[-1]:
        raise BrmspyError("the values are too bunched for this basis. Lower k, or transform them")
    return (vectors[:, n_null:] / np.sqrt(values[n_null:]))[:, ::-1]


def _orthogonal_to(vector: FloatArray) -> FloatArray:
    return np.linalg.qr(vector[:, None], mode="complete")[0][:, 1:]


def _constant_first(null: FloatArray, columns: FloatArray) -> FloatArray:
    """Rotated so that the functions' variances over the rows ascend."""
    functions = columns @ null
    functions -= functions.mean(axis=0)
    return null @ np.linalg.eigh(functions.T @ functions)[1]


def _rising(null: FloatArray, columns: FloatArray, x: FloatArray) -> FloatArray:
    """Eigenvectors have no sign of their own. With these, a constant is positive and a line rises."""
    guides = np.column_stack([np.ones(len(x)), x - x.mean(axis=0)])
    likeness = (guides / _column_rms(guides)).T @ (columns @ null)
    return null * np.sign(likeness[np.abs(likeness).argmax(axis=0), range(null.shape[1])])


def _signed(wiggles: FloatArray, columns: FloatArray, x: FloatArray) -> FloatArray:
    """With signs that depend on neither machine nor row order, by weights that no symmetry cancels."""
    ordered = columns[np.lexsort(x.reshape(len(x), -1).T)]
    return wiggles * np.where(np.cos(np.arange(len(columns)) ** 1.5) @ ordered @ wiggles < 0, -1, 1)


def _size(columns: FloatArray) -> float:
    return float(np.linalg.norm(columns, np.inf))


def _rms(columns: FloatArray) -> float:
    return float(np.sqrt(np.mean(columns**2)))


def _column_rms(columns: FloatArray) -> FloatArray:
    sizes = np.sqrt(np.mean(columns**2, axis=0))
    return np.where(sizes > 0, sizes, 1)
