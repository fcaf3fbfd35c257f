"""How the responses vary around their predictors: each on its own, or together.

For rows that depend on each other, see `series.py` and `memberships.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families import DparValues, Family, log_likelihood, simulate
from brmspy.families.evaluate import bind_parameters, out_of_range, quietly, require_in_range, weigh
from brmspy.families.special import LOG_ROOT_TWO_PI, log_rising_ratio
from brmspy.parameters.declarations import Arrays, Correlations, Declaration, Scalars
from brmspy.parameters.naming import RESCOR, Entry
from brmspy.priors.scope import Correlation


class Outcome(NamedTuple):
    """One response on some rows, with the values of its parameters there."""

    position: int
    family: Family
    observations: Observations
    values: DparValues


class Residuals(ABC):
    """A subclass permits no shortcut until it says so."""

    template: ClassVar[str]
    """With the macro `statements(responses, *template_arguments)`."""
    has_independent_rows: ClassVar[bool] = False
    """Then a row that repeats can be counted by its weight."""
    has_independent_responses: ClassVar[bool] = False
    """Then each response has its own weights, and its family's own shortcuts."""

    @property
    def template_arguments(self) -> tuple[object, ...]:
        return ()

    def declare(self, names: Sequence[str], sds: Sequence[Scalars]) -> Sequence[Declaration]:
        """Its parameters, given the responses' names, and the SDs of those that have one for all rows."""
        return ()

    @abstractmethod
    def log_likelihood(self, outcomes: Sequence[Outcome], draws: Arrays) -> FloatArray:
        """Of some responses together, one value a row: (..., rows)."""

    @abstractmethod
    def simulate(self, outcomes: Sequence[Outcome], draws: Arrays, rng: Generator) -> FloatArray:
        """(..., rows, responses)."""


@dataclass(frozen=True)
class Independent(Residuals):
    template = "likelihood/independent"
    has_independent_rows = has_independent_responses = True

    def log_likelihood(self, outcomes: Sequence[Outcome], draws: Arrays) -> FloatArray:
        first, *others = (log_likelihood(*each[1:]) for each in outcomes)
        return sum(others, first)

    def simulate(self, outcomes: Sequence[Outcome], draws: Arrays, rng: Generator) -> FloatArray:
        return np.stack([simulate(*each[1:], rng) for each in outcomes], axis=-1, dtype=float)


@dataclass(frozen=True)
class CorrelatedResponses(Residuals):
    """Multivariate normal, or multivariate t with the first response's nu."""

    correlation: Correlation

    key = "rescor"
    template = "likelihood/correlated"
    has_independent_rows = True

    def declare(self, names: Sequence[str], sds: Sequence[Scalars]) -> Sequence[Declaration]:
        entries = [
            Entry(f"rescor__{names[i]}__{names[j]}", RESCOR, f"rescor({names[i]},{names[j]})", "rescor")
            for i, j in self.correlation.pairs
        ]
        return [
            Correlations(self.key, "residual correlations", [self.correlation], [entries], len(names), sds)
        ]

    def log_likelihood(self, outcomes: Sequence[Outcome], draws: Arrays) -> FloatArray:
        if len(outcomes) == 1:
            return Independent().log_likelihood(outcomes, draws)
        return _log_likelihood(*self._arguments(outcomes, draws))

    def simulate(self, outcomes: Sequence[Outcome], draws: Arrays, rng: Generator) -> FloatArray:
        if len(outcomes) == 1:
            return Independent().simulate(outcomes, draws, rng)
        return _simulate(*self._arguments(outcomes, draws), rng)

    def _arguments(
        self, outcomes: Sequence[Outcome], draws: Arrays
    ) -> tuple[Sequence[Family], Sequence[Observations], Sequence[DparValues], FloatArray]:
        positions, families, observations, values = zip(*outcomes, strict=True)
        return families, observations, values, draws[self.key].take(positions, -1).take(positions, -2)


@quietly
def _log_likelihood(
    families: Sequence[Family],
    observations: Sequence[Observations],
    values: Sequence[DparValues],
    rescor: FloatArray,
) -> FloatArray:
    """One value a row, (..., rows), under the correlation matrices `rescor`, (..., R, R)."""
    parameters = list(map(bind_parameters, families, observations, values))
    scores = [(each.y - p["mu"]) / p["sigma"] for each, p in zip(observations, parameters, strict=True)]
    factor = np.linalg.cholesky(rescor)
    whitened = np.linalg.inv(factor) @ np.stack(np.broadcast_arrays(*scores), axis=-2)
    distance = np.einsum("...rn,...rn->...n", whitened, whitened)
    log_determinant = np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    result = -log_determinant - sum(p.log("sigma") + LOG_ROOT_TWO_PI for p in parameters)
    if "nu" in parameters[0].values:
        nu, size = parameters[0]["nu"], len(families)
        result = result + log_rising_ratio(nu / 2, size / 2) - (nu + size) / 2 * np.log1p(distance / nu)
    else:
        result = result - distance / 2
    for found in map(out_of_range, families, values, parameters):
        for impossible in found.values():
            result = np.where(impossible, -np.inf, result)
    return weigh(result, next((each for each in observations if each.weights is not None), observations[0]))


@quietly
def _simulate(
    families: Sequence[Family],
    observations: Sequence[Observations],
    values: Sequence[DparValues],
    rescor: FloatArray,
    rng: Generator,
) -> FloatArray:
    parameters = list(map(bind_parameters, families, observations, values))
    for arguments in zip(families, values, parameters, strict=True):
        require_in_range(*arguments)
    shape = np.broadcast_shapes((*rescor.shape[:-2], len(observations[0].y)), *(p.shape for p in parameters))
    noise = rng.standard_normal((*shape, len(families))) @ np.linalg.cholesky(rescor).mT
    if "nu" in parameters[0].values:
        nu = parameters[0]["nu"]
        noise *= np.sqrt(nu / rng.chisquare(nu, shape))[..., None]
    return np.stack([p["mu"] + p["sigma"] * noise[..., index] for index, p in enumerate(parameters)], axis=-1)
