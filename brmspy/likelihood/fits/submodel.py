"""A choice of group columns and of the correlations among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from brmspy.arrays import FloatArray
from brmspy.likelihood.fits.whitening import Basis, Structure
from brmspy.likelihood.search.covariance import Point, Space
from brmspy.solver.crossproducts import Effects


class Submodel:
    """One structure of a problem's group effects, and the way between its working columns and the user's."""

    def __init__(self, triangles: Sequence[FloatArray], structure: Structure | None) -> None:
        if structure is None:
            structure = [[range(triangle.shape[1])] for triangle in triangles]
        self.structure = tuple(
            tuple(tuple(members) for members in sets if len(members)) for sets in structure
        )
        self.bases = [
            Basis.of(triangle, sets) for triangle, sets in zip(triangles, self.structure, strict=True)
        ]
        self.active = [factor for factor, basis in enumerate(self.bases) if basis.sizes]
        self.projections = {factor: self.bases[factor].projection for factor in self.active}
        self.sizes = [self.bases[factor].sizes for factor in self.active]
        self.space = Space(self.sizes)
        sizes = [len(members) for sets in self.structure for members in sets]
        self.n_columns = sum(sizes)
        self.n_parameters = sum(size * (size + 1) // 2 for size in sizes)

    def working_effects(self, whitened: Sequence[Effects]) -> list[Effects]:
        return [
            replace(whitened[i], matrix=whitened[i].matrix @ matrix) for i, matrix in self.projections.items()
        ]

    def working_matrix(self, relative_factors: Sequence[FloatArray]) -> FloatArray:
        roots = [self.bases[factor].from_user @ relative_factors[factor] for factor in self.active]
        return self.space.join([root @ root.T for root in roots])

    def user_factors(self, point: Point) -> list[FloatArray]:
        """Each factor's Lambda, from standardised working effects to the user's; empty if it is left out."""
        root, parts = point.axes * point.sds, dict(zip(self.active, self.space.factors, strict=True))
        return [
            basis.to_user @ root[parts[factor], parts[factor]] if factor in parts else basis.to_user
            for factor, basis in enumerate(self.bases)
        ]
