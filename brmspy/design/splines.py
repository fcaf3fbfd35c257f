"""Spline bases with their penalties, as in Wood (2017), Generalized Additive Models, chapter 5."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import comb
from typing import Any, NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, distinct_rows
from brmspy.errors import BrmspyError, did_you_mean

Knots = Mapping[str, tuple[float, ...]]
"""By variable."""

MAX_SITES = 2_000
CYCLIC = -1
_LEAST_GAP = 1e-6
"""In ranges of x. Interpolation between closer sites would be unstable."""
_ROUNDING = 1e-9
_CHUNK = 1_000


def read_knots(given: Any) -> Knots:
    if given is None:
        return {}
    try:
        arrays = {name: np.asarray(values, dtype=float) for name, values in given.items()}
    except (AttributeError, TypeError, ValueError):
        arrays = {"": np.zeros(0)}
    for name, values in arrays.items():
        if not (isinstance(name, str) and values.ndim == 1 and len(values) > 1 and np.isfinite(values).all()):
            raise BrmspyError('knots= takes two or more numbers for each variable, as in {"hour": [0, 24]}.')
    return {name: tuple(values.tolist()) for name, values in arrays.items()}


def check_knots_used(knots: Knots, variables: Collection[str]) -> None:
    """A model with no smooth ignores them, so that several models can share them."""
    for name in sorted(knots.keys() - variables) if variables else ():
        raise BrmspyError(
            f"knots= names {name!r}, which is no variable of a smooth.{did_you_mean(name, variables)}"
        )


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Combinations of the B-splines of one variable."""

    knots: FloatArray
    degree: int
    weights: FloatArray
    """B-splines x columns."""
    beyond: int = 1
    """The degree of the polynomial that continues it outside the knots, or `CYCLIC`."""

    def at(self, x: FloatArray, derivative: int = 0) -> FloatArray:
        from scipy.interpolate import BSpline

        x, ends = x.ravel(), self.knots[[self.degree, -self.degree - 1]]
        spline = BSpline(self.knots, self.weights, self.degree, "periodic" if self.beyond == CYCLIC else True)
        if self.beyond in (CYCLIC, self.degree):
            return np.asarray(spline(x, derivative))
        inside = np.clip(x, *ends)
        columns, is_out = spline(inside, derivative), x != inside
        if self.beyond:
            columns[is_out] += (x - inside)[is_out, None] * spline(inside[is_out], 1)
        return np.asarray(columns)


@dataclass(frozen=True, eq=False)
class Radial:
    """Combinations of a thin plate's kernel at each site, and of the monomials that it does not penalise."""

    centre: FloatArray
    sites: FloatArray
    order: int
    weights: FloatArray

    def at(self, x: FloatArray) -> FloatArray:
        rows = distinct_rows(x.T, len(x))
        chunks = np.array_split(x[rows.first] - self.centre, rows.size // _CHUNK + 1)
        raw = (np.hstack([_kernel(c, self.sites, self.order), _monomials(c, self.order)]) for c in chunks)
        return np.vstack([each @ self.weights for each in raw])[rows.of_row]


Spline = Piecewise | Radial


def combined(spline: Spline, matrix: FloatArray) -> Spline:
    """Its columns times the matrix."""
    return replace(spline, weights=spline.weights @ matrix)


class Penalised(NamedTuple):
    spline: Spline
    penalty: FloatArray
    null: FloatArray
    """Orthonormal columns of the coefficients that have no penalty."""


def thin_plate(x: FloatArray, size: int | None, order: int | None, sites: FloatArray | None) -> Penalised:
    """Wood (2003): the leading eigenvectors of the kernel between sites, less what monomials can express."""
    dimension, centre = x.shape[1], x.mean(axis=0)
    order = (dimension + 3) // 2 if order is None else order
    if 2 * order <= dimension:
        raise BrmspyError(f"m must be {dimension // 2 + 1} or more")
    n_null = comb(order + dimension - 1, dimension)
    size = size or n_null + (8, 27, 100)[min(dimension, 3) - 1]
    sites = np.unique(x if sites is None else sites, axis=0) - centre
    _check_size(size, n_null + 1, len(sites))
    if len(sites) > MAX_SITES:
        sites = sites[np.linspace(0, len(sites) - 1, MAX_SITES).round().astype(int)]
    values, vectors = _leading_eigenvectors(_kernel(sites, sites, order), size)
    # The columns' norms scale the prior, so their rotation matters: it is Householder's, from the last one.
    overlap = vectors.T[::-1] @ _monomials(sites, order)
    overlap[np.abs(overlap) < _ROUNDING * np.abs(overlap).max(axis=0)] = 0  # Symmetric sites make it so.
    free = np.linalg.qr(overlap, mode="complete")[0][::-1, : n_null - 1 : -1]
    weights, penalty = np.zeros((len(sites) + n_null, size)), np.zeros((size, size))
    weights[:-n_null, :-n_null], weights[-n_null:, -n_null:] = vectors @ free, np.eye(n_null)
    penalty[:-n_null, :-n_null] = free.T * values @ free
    spline: Spline = Radial(centre, sites, order, weights)
    if dimension == 1 and order <= 2:  # The same functions, at a cost that does not grow with the sites.
        knots = sites[np.r_[True, np.diff(sites[:, 0]) > _LEAST_GAP * np.ptp(sites)]] + centre
        spline = interpolant(knots[:, 0], spline.at(knots), 2 * order - 1, order - 1)
    scales = np.sqrt(np.mean(spline.at(x) ** 2, axis=0))
    if not scales.all():
        raise BrmspyError("one of its variables never varies. Remove it")
    spline = combined(spline, np.diag(1 / scales))
    return Penalised(spline, penalty / np.outer(scales, scales), np.eye(size)[:, -n_null:])


def _kernel(x: FloatArray, sites: FloatArray, order: int) -> FloatArray:
    """Up to a positive factor, which the scaling of penalties removes."""
    from scipy.spatial.distance import cdist
    from scipy.special import xlogy

    distance, dimension = cdist(x, sites), x.shape[1]
    power = 2 * order - dimension
    sign = (-1) ** (power // 2 + 1)
    return np.asarray(sign * (distance**power if dimension % 2 else xlogy(distance**power, distance)))


def _monomials(x: FloatArray, order: int) -> FloatArray:
    powers = [each[::-1] for each in product(range(order), repeat=x.shape[1]) if sum(each) < order]
    return np.column_stack([np.prod(x**each, axis=1) for each in powers])


def _leading_eigenvectors(kernel: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Those of the largest absolute eigenvalues, with the values descending."""
    from scipy.sparse.linalg import eigsh

    if len(kernel) <= max(200, 4 * count):
        values, vectors = np.linalg.eigh(kernel)
    else:
        values, vectors = eigsh(kernel, count, v0=np.random.default_rng(0).normal(size=len(kernel)))
    kept = np.argsort(-np.abs(values))[:count]
    kept = kept[np.argsort(-values[kept])]
    return values[kept], vectors[:, kept] * np.where(vectors[0, kept] < 0, -1, 1)


def interpolant(knots: FloatArray, values: FloatArray, degree: int, beyond: int) -> Piecewise:
    from scipy.interpolate import make_interp_spline

    ends = None if degree == 1 else "periodic" if beyond == CYCLIC else "natural"
    spline = make_interp_spline((knots - knots[0]) / np.ptp(knots), values, degree, bc_type=ends)
    return Piecewise(knots[0] + spline.t * np.ptp(knots), degree, spline.c, beyond)


def cubic(x: FloatArray, size: int | None, knots: FloatArray | None, is_cyclic: bool) -> Penalised:
    """Its coefficients are its values at the knots, and its penalty the integral of its squared curvature."""
    size = size or 10
    if knots is None or (is_cyclic and len(knots) == 2):
        distinct = np.unique(x if knots is None else np.append(x, knots))
        if knots is not None and np.ptp(distinct) > np.ptp(knots):
            raise BrmspyError(f"its knots must enclose the data, which run from {x.min():g} to {x.max():g}")
        _check_size(size, 3 + is_cyclic, len(distinct))
        knots = np.quantile(distinct, np.linspace(0, 1, size))
    elif len(knots := np.unique(knots)) != size:
        raise BrmspyError(f"k is {size}, but knots= has {len(knots)} different values. Make them agree")
    _check_size(size, 3 + is_cyclic, size)
    width = size - is_cyclic
    spline = interpolant(knots, np.eye(width)[np.arange(size) % width], 3, CYCLIC if is_cyclic else 1)
    # The curvature is linear between knots, so two Gauss points a piece integrate its square exactly.
    gaps = np.diff(knots)
    points = knots[:-1, None] + gaps[:, None] * (0.5 + np.array([-1, 1]) / np.sqrt(12))
    root = spline.at(points, 2) * np.sqrt(gaps / 2).repeat(2)[:, None]
    return Penalised(spline, root.T @ root, _polynomials(knots[:width], 2 - is_cyclic))


def p_spline(x: FloatArray, size: int | None, orders: tuple[int, int], knots: FloatArray | None) -> Penalised:
    """Eilers and Marx (1996): B-splines on even knots, and a penalty on differences of their coefficients."""
    degree, differences = orders[0] + 1, orders[1]
    size = size or max(10, degree + 1)
    _check_size(size, max(degree, differences) + 1, np.inf if np.ptp(x) else 1)
    if knots is None or len(knots) == 2:
        span = np.array([x.min(), x.max()]) if knots is None else np.sort(knots)
        low, high = span + np.ptp(span) * np.array([-0.001, 0.001])
        knots = low + (high - low) * np.arange(-degree, size + 1) / (size - degree)
    elif len(knots := np.unique(knots)) != size + degree + 1:
        raise BrmspyError(f"knots= must hold the two ends, or {size + degree + 1} different values")
    if x.min() < knots[degree] or x.max() > knots[size]:
        raise BrmspyError(f"its knots must enclose the data, which run from {x.min():g} to {x.max():g}")
    root = np.diff(np.eye(size), differences, axis=0)
    null = _polynomials(np.arange(size, dtype=float), differences)
    return Penalised(Piecewise(knots, degree, np.eye(size)), root.T @ root, null)


def indicators(count: int) -> Penalised:
    """Of codes from 0, with a ridge penalty."""
    spline = Piecewise(np.arange(-0.5, count, dtype=float), 0, np.eye(count), 0)
    return Penalised(spline, np.eye(count), np.zeros((count, 0)))


def _polynomials(points: FloatArray, count: int) -> FloatArray:
    """Orthonormal, with all but the first zero at the first point, as LAPACK gives them to mgcv."""
    basis = np.linalg.qr(np.vander((points - points.mean()) / np.ptp(points), count, increasing=True))[0]
    return basis @ np.linalg.qr(basis.T)[0] if count else basis


def _check_size(size: int, least: int, distinct: float) -> None:
    if size < least:
        raise BrmspyError(f"k must be {least} or more")
    if distinct < size:
        fix = f"Set k = {distinct} or less" if distinct >= least else "Use a plain predictor in its place"
        raise BrmspyError(f"the basis needs {size} different values, but has {distinct}. {fix}")


def regression_spline(
    inner: FloatArray, ends: FloatArray, degree: int, has_intercept: bool, is_natural: bool
) -> Piecewise:
    """The columns of R's `bs()`, or of `ns()`, which has no curvature at the ends."""
    knots = np.sort(np.r_[ends.repeat(degree + 1), inner])
    spline = Piecewise(knots, degree, np.eye(len(knots) - degree - 1)[:, not has_intercept :], degree)
    if not is_natural:
        return spline
    straight = np.linalg.qr(spline.at(ends, 2).T, mode="complete")[0][:, 2:]
    return Piecewise(knots, degree, spline.weights @ straight, 1)
