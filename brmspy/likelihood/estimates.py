"""What a likelihood fit finds, on bare arrays and in the units of the user's columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.covariance import Point, Space
from brmspy.likelihood.crossproducts import Effects
from brmspy.likelihood.dense import sandwich
from brmspy.likelihood.whitening import Basis, Structure


class Submodel:
    """One structure of a problem's group effects, and the way between its working columns and the user's."""

    def __init__(
        self, effects: Sequence[Effects], triangles: Sequence[FloatArray], structure: Structure | None
    ) -> None:
        if structure is None:
            structure = [[range(triangle.shape[1])] for triangle in triangles]
        self.structure = tuple(tuple(tuple(members) for members in sets if len(members)) for sets in structure)
        self.n_levels = [factor.n_levels for factor in effects]
        self.bases = [Basis.of(triangle, sets) for triangle, sets in zip(triangles, self.structure, strict=True)]
        self.active = [factor for factor, basis in enumerate(self.bases) if basis.sizes]
        self.projections = {factor: self.bases[factor].projection for factor in self.active}
        self.space = Space([self.bases[factor].sizes for factor in self.active])
        sizes = [len(members) for sets in self.structure for members in sets]
        self.n_columns = sum(sizes)
        self.n_parameters = sum(size * (size + 1) // 2 for size in sizes)

    def working_matrix(self, start: Estimates) -> FloatArray:
        roots = [self.bases[factor].from_user @ start.relative_factors[factor] for factor in self.active]
        return self.space.join([root @ root.T for root in roots])

    def user_factors(self, point: Point) -> list[FloatArray]:
        """Each factor's Lambda, from standardised working effects to the user's; zero columns if it is left out."""
        root, parts = point.axes * point.sds, dict(zip(self.active, self.space.factors, strict=True))
        return [
            basis.to_user @ root[parts[factor], parts[factor]] if factor in parts else basis.to_user
            for factor, basis in enumerate(self.bases)
        ]


class Estimates(ABC):
    """Group-level results cover every factor and column of the problem; those left out are zero."""

    coefficients: FloatArray
    sigma: float = 1.0
    """The residual SD, or one where the family has none."""
    has_sigma: bool = False
    reml: bool = False

    def __init__(self, submodel: Submodel, point: Point, deviance: float, converged: bool) -> None:
        self._submodel, self.structure = submodel, submodel.structure
        self.deviance = deviance
        """Minus twice the log-likelihood, or the REML criterion."""
        self.converged = converged
        self.is_singular = int(np.count_nonzero(point.sds)) < submodel.n_columns
        self.relative_factors = submodel.user_factors(point)
        """For each factor, a root of its covariance matrix in units of `sigma`."""

    @property
    @abstractmethod
    def covariance(self) -> FloatArray:
        """That of the coefficients."""

    @abstractmethod
    def _standardised_effects(self) -> Sequence[FloatArray]: ...

    @abstractmethod
    def _standardised_variances(self) -> Sequence[FloatArray]: ...

    @property
    def loglik(self) -> float:
        return -self.deviance / 2

    @property
    def n_parameters(self) -> int:
        return len(self.coefficients) + self._submodel.n_parameters + self.has_sigma

    @property
    def standard_errors(self) -> FloatArray:
        return np.sqrt(self.covariance.diagonal())

    @property
    def group_covariances(self) -> list[FloatArray]:
        return [self.sigma**2 * factor @ factor.T for factor in self.relative_factors]

    @cached_property
    def effects(self) -> list[FloatArray]:
        """The conditional modes, levels x columns for each factor."""
        effects = self._zeros()
        for factor, values in zip(self._submodel.active, self._standardised_effects(), strict=True):
            effects[factor] = values @ self.relative_factors[factor].T
        return effects

    @cached_property
    def effect_sds(self) -> list[FloatArray]:
        """The effects' SDs given the data, with every parameter at its estimate."""
        sds = self._zeros()
        for factor, blocks in zip(self._submodel.active, self._standardised_variances(), strict=True):
            root = self.sigma * self.relative_factors[factor].T
            sds[factor] = np.sqrt(sandwich(root, blocks, root).diagonal(axis1=1, axis2=2))
        return sds

    def _zeros(self) -> list[FloatArray]:
        shapes = zip(self._submodel.n_levels, map(len, self.relative_factors), strict=True)
        return [np.zeros(shape) for shape in shapes]
