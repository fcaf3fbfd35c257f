"""Effects of areas that resemble their neighbours': a Gaussian Markov random field.

The standardised field `z` has the precision `Q = α Q₀ + (1 - α) D`, in which `z' Q₀ z` is the sum of squared
differences between neighbours, and `D` holds their numbers. An area's effect is `b z + a e`, with `e` an
independent standard normal. An intrinsic field has `α = 1`, and sums to zero in each connected region. An
area without neighbours has a standard normal `z` (Freni-Sterrantino, Ventrucci and Rue 2018).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.special import log_normal_density
from brmspy.parameters.declarations import Arrays, Move, Scalars, Unobserved
from brmspy.parameters.naming import Owner, ParameterClass, Quantity

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

RCAR = ParameterClass("rcar", 83)
MOST_EIGENVALUES = 400
_SOLVED_AT_ONCE = 64


def sparse_factor(matrix: Any) -> tuple[SuperLU, float]:
    """Of a positive definite matrix; and its log determinant."""
    from scipy.sparse.linalg import splu

    options = {"SymmetricMode": True}
    factor = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    return factor, float(np.log(np.abs(factor.U.diagonal())).sum())


class Neighbours:
    def __init__(self, adjacency: sparse.csr_array, kind: str) -> None:
        from scipy.sparse.csgraph import connected_components

        self.kind, self.size = kind, adjacency.shape[0]
        self.is_intrinsic = kind != "escar"
        self.edges = np.array(sparse.triu(adjacency).nonzero(), dtype=np.int64)
        counts = np.bincount(self.edges.ravel(), minlength=self.size)
        self.islands, self.degrees = np.flatnonzero(counts == 0), np.maximum(counts, 1.0)
        labels = connected_components(adjacency, directed=False)[1]
        self.regions: list[IntArray] = [np.flatnonzero(labels == k) for k in np.unique(labels[counts > 0])]
        self._unscaled = sparse.csr_array(sparse.diags_array(self.degrees) - adjacency)

    @cached_property
    def constraints(self) -> FloatArray:
        """Orthonormal columns, to which the field is orthogonal."""
        columns = np.zeros((self.size, len(self.regions) * self.is_intrinsic))
        for column, areas in zip(columns.T, self.regions, strict=False):
            column[areas] = len(areas) ** -0.5
        return columns

    @cached_property
    def _grounded(self) -> list[tuple[SuperLU, float]]:
        """Each region's `Q₀` without its last area, which is what makes it singular."""
        return [sparse_factor(self._unscaled[areas[:-1]][:, areas[:-1]]) for areas in self.regions]

    @cached_property
    def scales(self) -> FloatArray:
        """By area. BYM2 multiplies `Q₀` by these, so that the variances' geometric mean is one."""
        scales = np.ones(self.size)
        for areas, (factor, _) in (
            zip(self.regions, self._grounded, strict=True) if self.kind == "bym2" else ()
        ):
            n, variances = len(areas), np.zeros(len(areas))
            for start in range(0, n - 1, _SOLVED_AT_ONCE):
                solved = factor.solve(np.eye(n - 1, min(_SOLVED_AT_ONCE, n - 1 - start), -start, order="F"))
                variances[start : start + solved.shape[1]] = solved.diagonal(-start)
            means = np.append(factor.solve(np.ones(n - 1)), 0) / n
            scales[areas] = np.exp(np.log(variances - 2 * means + means.mean()).mean())
        return scales

    @cached_property
    def structure(self) -> sparse.csr_array:
        """`Q₀`."""
        return sparse.csr_array(sparse.diags_array(self.scales) @ self._unscaled)

    def precision(self, dependence: float) -> sparse.csr_array:
        return dependence * self.structure + sparse.diags_array((1 - dependence) * self.degrees)

    @cached_property
    def spectrum(self) -> tuple[FloatArray, FloatArray]:
        """Values `μ` and weights `w` such that `log det Q = log det D + Σ w log(1 - α + α μ)`.

        They are the eigenvalues of `Q₀ / D`. For a large map they are a few that give the same sum, to 1e-5.
        """
        count, roots = len(self.regions), sparse.diags_array(self.degrees**-0.5)
        if self.size <= MOST_EIGENVALUES:
            values = np.linalg.eigvalsh((roots @ self.structure @ roots).toarray())
            return np.r_[np.zeros(count), values[count:]], np.ones(self.size)
        gaps, values = np.geomspace(0.01 / self.size**2, 1, 80), np.geomspace(1 / self.size**2, 2, 60)
        gaps = np.r_[gaps, np.linspace(0.35, 0.95, 7)]
        exact = np.array([sparse_factor(roots @ self.precision(1 - gap) @ roots)[1] for gap in gaps])
        terms = np.log(gaps[:, None] + np.outer(1 - gaps, values))
        weights = np.linalg.lstsq(terms, exact - count * np.log(gaps), rcond=1e-11)[0]
        return np.r_[0, values], np.r_[count, weights]

    @cached_property
    def log_constant(self) -> float:
        """Of the density of `z`, but for what depends on `α`."""
        log_determinant = np.log(self.degrees).sum()
        if self.is_intrinsic:
            pairs = zip(self.regions, self._grounded, strict=True)
            log_determinant = sum(
                own + np.log(len(areas)) + (len(areas) - 1) * np.log(self.scales[areas[0]])
                for areas, (_, own) in pairs
            )
        return float(log_determinant - (self.size - self.constraints.shape[1]) * np.log(2 * np.pi)) / 2

    def log_normaliser(self, dependence: FloatArray) -> FloatArray:
        if self.is_intrinsic:
            return np.full(len(dependence), self.log_constant)
        values, weights = self.spectrum
        return self.log_constant + np.log1p(np.outer(dependence, values - 1)) @ weights / 2

    def random(self, dependence: float, rng: np.random.Generator) -> FloatArray:
        """One `z`, as `Q^-1` times noise whose covariance is `Q`."""
        first, second = self.edges
        flows = np.sqrt(dependence * self.scales[first]) * rng.standard_normal(len(first))
        noise = np.bincount(first, flows, self.size).astype(float) - np.bincount(second, flows, self.size)
        own = (1 - dependence) * self.degrees
        own[self.islands] = 1
        noise += np.sqrt(own) * rng.standard_normal(self.size)
        if not self.is_intrinsic:
            return sparse_factor(self.precision(dependence))[0].solve(noise)
        for areas, (factor, _) in zip(self.regions, self._grounded, strict=True):
            field = np.append(factor.solve(noise[areas[:-1]]), 0) / self.scales[areas]
            noise[areas] = field - field.mean()
        return noise


class FieldShape(NamedTuple):
    """`b`, `a` and `α`, for each draw."""

    spatial_sd: FloatArray
    independent_sd: FloatArray
    dependence: FloatArray

    @classmethod
    def of(cls, kind: str, sd: FloatArray, other: FloatArray | float = 1.0) -> FieldShape:
        """From `sdcar`, and `rhocar` or `car`."""
        share, dependence = (other, 1.0) if kind == "bym2" else (1.0, other)
        return cls(sd * np.sqrt(share), sd * np.sqrt(1 - share), dependence * np.ones(np.shape(sd)))

    def effects(self, field: FloatArray, independent: FloatArray | None) -> FloatArray:
        spatial = self.spatial_sd[:, None] * field
        return spatial if independent is None else spatial + self.independent_sd[:, None] * independent


@dataclass(frozen=True, eq=False)
class StandardNormals(Unobserved):
    def log_prior(self, draws: Arrays) -> FloatArray:
        return log_normal_density(draws[self.key]).sum(axis=1)

    def moved(self, move: Move) -> FloatArray:
        return move.exchange(move.old[self.key])


@dataclass(frozen=True, eq=False)
class MarkovField(StandardNormals):
    """Its draws are `z`, and its quantities the areas' whole effects."""

    neighbours: Neighbours
    given: Sequence[Scalars]
    """`sdcar`, and any `rhocar` or `car`."""
    independent: StandardNormals | None
    labels: Sequence[str]
    owner: Owner

    def field_shape(self, draws: Arrays) -> FieldShape:
        return FieldShape.of(self.neighbours.kind, *(draws[each.key] for each in self.given))

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        independent = draws[self.independent.key] if self.independent else None
        effects, owner = self.field_shape(draws).effects(draws[self.key], independent), self.owner
        for label, column in zip(self.labels, effects.T, strict=True):
            name = f"rcar{owner.suffix}[{label}]"
            yield Quantity(name, RCAR, name, dpar=owner.dpar, resp=owner.resp, values=column)

    def log_prior(self, draws: Arrays) -> FloatArray:
        field, dependence, own = draws[self.key], self.field_shape(draws).dependence, self.neighbours
        differences = np.einsum("sn,ns->s", field, own.structure @ field.T)
        squares = dependence * differences + (1 - dependence) * (field**2 @ own.degrees)
        return own.log_normaliser(dependence) - squares / 2

    def moved(self, move: Move) -> FloatArray:
        regions = self.neighbours.regions * self.neighbours.is_intrinsic
        free, field = (
            np.delete(np.arange(self.size), [areas[-1] for areas in regions]),
            move.old[self.key].copy(),
        )
        field[:, free] = move.exchange(field[:, free])
        for areas in regions:
            field[:, areas[-1]] = -field[:, areas[:-1]].sum(axis=1)
        return field
