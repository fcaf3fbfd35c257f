"""Normal coefficients whose prior scales `s(θ)` depend on other parameters, as in (14).

Given the likelihood as a normal curve, the coefficients integrate out, which leaves a density of θ alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from brmspy.arrays import FloatArray, IntArray
from brmspy.parameters.declarations import CorrelatedNormals, ScaledNormals
from brmspy.pilot.covariances import latent_map, missing_curvature
from brmspy.pilot.population import Population
from brmspy.pilot.rows import NormalRows
from brmspy.priors import Density
from brmspy.priors.density import constrain, latent_log_prior, latent_mode, unconstrain

ALWAYS_DENSE, NEVER_DENSE = 15, 300
"""Numbers of coefficients. Between them, a Cholesky factor in each gradient may or may not pay."""
FEW_HYPERPARAMETERS, FEW_COEFFICIENTS = 8, 120
"""With more of either, the search for θ takes the evidence on each coefficient alone."""
MOST_COUPLED = 50_000
"""Entries of the matrix through which a term's score follows the earlier terms."""
SHARES = (1.0, 0.6, 0.3, 0.1)
"""Of a step that was found on each coefficient's evidence alone."""
BATCH = 2**18
REACH, STEP = 5.0, 1e-4
"""On the real line: how far θ may move in one round, and for finite differences."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The log-likelihood `g' b - b' H b / 2`."""

    information: FloatArray
    """`H`, or its diagonal if that is all of it."""
    score: FloatArray

    def log_marginal(self, scales: FloatArray) -> FloatArray:
        """For each row of scales, `|C^-1 S g|² / 2 - log det C`, where `C C' = I + S H S`."""
        if self.information.ndim == 1:
            widening = 1 + scales**2 * self.information
            return np.sum((scales * self.score) ** 2 / widening - np.log(widening), axis=1) / 2
        precision, pull = self.precision(scales), scales * self.score
        means = np.linalg.solve(precision, pull[:, :, None])[:, :, 0]
        return (np.sum(pull * means, axis=1) - np.linalg.slogdet(precision)[1]) / 2

    def precision(self, scales: FloatArray) -> FloatArray:
        """Of the coefficients over their scales."""
        return np.eye(len(self.score)) + scales[..., :, None] * self.information * scales[..., None, :]

    def separated(self, scales: FloatArray) -> Evidence:
        """On each coefficient alone, with the others integrated out under these scales."""
        covariance = np.linalg.inv(self.precision(scales))
        variances = covariance.diagonal()
        information = np.einsum("kj,j,jk->k", self.information, scales, covariance) / scales / variances
        score = covariance @ (scales * self.score) / scales / variances
        return Evidence(np.maximum(information, 0), score)

    def needs_all(self, scales: FloatArray) -> bool:
        """Whether the coefficients are so correlated that the longer trajectories would cost more."""
        if not ALWAYS_DENSE < len(scales) <= NEVER_DENSE:
            return len(scales) <= ALWAYS_DENSE
        precision = self.precision(3 * scales)  # The sampler will visit wider scales than the pilot's.
        sizes = np.sqrt(precision.diagonal())
        return bool(
            np.linalg.cond(precision / np.outer(sizes, sizes)) > max(len(scales) / 2, len(scales) ** 2 / 40)
        )


class CorrelatedEvidence(Evidence):
    """Where `S` is the Cholesky factor of a covariance, and `C C' = I + S' H S`."""

    def log_marginal(self, scales: FloatArray) -> FloatArray:
        factors = np.linalg.cholesky(self.precision(scales))
        pulls = zip(factors, self.score @ scales, strict=True)
        squares = np.array(
            [np.sum(solve_triangular(*pair, lower=True, check_finite=False) ** 2) for pair in pulls]
        )
        return np.asarray(squares / 2 - np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1))

    def precision(self, scales: FloatArray) -> FloatArray:
        return np.eye(len(self.score)) + scales.mT @ self.information @ scales

    def needs_all(self, scales: FloatArray) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """One value of θ, on the real line, and of the family's parameters on which the scales depend."""

    normals: ScaledNormals
    latent: FloatArray
    known: tuple[float, ...]

    @classmethod
    def first_guess(cls, normals: ScaledNormals, known: tuple[float, ...]) -> Hyperparameters:
        pairs = [(each.key, parameter.prior) for each in normals.given for parameter in each.parameters]
        modes = {prior: latent_mode(prior) if prior.is_proper else 0.0 for _, prior in set(pairs)}
        starts = normals.starts
        latent = [unconstrain(starts[key], prior) if key in starts else modes[prior] for key, prior in pairs]
        return cls(normals, np.array(latent), known)

    def given(self, known: tuple[float, ...]) -> Hyperparameters:
        return self if known == self.known else replace(self, known=known)

    @cached_property
    def _places(self) -> dict[Density, list[int]]:
        places = defaultdict(list)
        for place, parameter in enumerate(p for each in self.normals.given for p in each.parameters):
            places[parameter.prior].append(place)
        return places

    def _scales_at(self, latent: FloatArray) -> FloatArray:
        values, given = np.empty(latent.shape), self.normals.given
        for prior, places in self._places.items():
            values[:, places] = constrain(latent[:, places], prior)
        parts = np.split(values, np.cumsum([len(each.parameters) for each in given])[:-1], axis=1)
        shaped = (part.reshape(-1, *each.shape) for each, part in zip(given, parts, strict=True))
        return self.normals.scales(*shaped, *(np.full(len(latent), each) for each in self.known))

    @cached_property
    def scales(self) -> FloatArray:
        """Raised where they would underflow."""
        scales = self._scales_at(self.latent[None])[0]
        if scales.ndim == 2:
            return scales + 1e-60 * np.eye(len(scales))
        return np.maximum(scales, 1e-9 * scales.max() + 1e-60)

    @cached_property
    def precision(self) -> FloatArray:
        """Of the coefficients' prior."""
        if self.scales.ndim == 1:
            return np.diag(self.scales**-2)
        inverse = solve_triangular(self.scales, np.eye(len(self.scales)), lower=True)
        return np.asarray(inverse.T @ inverse)

    def evidence(self, information: FloatArray, values: FloatArray) -> Evidence:
        """Such that the `values` are the shrunken coefficients."""
        slope = self.precision @ values
        if self.scales.ndim == 2:
            return CorrelatedEvidence(information, information @ values + slope)
        information = information + np.diag(missing_curvature(information.diagonal(), slope))
        return Evidence(information, information @ values + slope)

    def spent(self, information: FloatArray) -> float:
        """The degrees of freedom that the coefficients take."""
        precision = self.evidence(information, np.zeros(len(information))).precision(self.scales)
        return float(len(precision) - np.trace(np.linalg.inv(precision)))

    def _log_density(self, latent: FloatArray, evidence: Evidence) -> FloatArray:
        batches = np.array_split(
            latent, min(len(latent), 1 + len(latent) * evidence.information.size // BATCH)
        )
        total = np.concatenate([evidence.log_marginal(self._scales_at(each)) for each in batches])
        for prior, places in self._places.items():
            total += latent_log_prior(latent[:, places], prior).sum(axis=1)
        return np.asarray(np.nan_to_num(total, nan=-1e300, neginf=-1e300))

    def _affordable(self, evidence: Evidence) -> Evidence:
        is_small = len(self.latent) <= FEW_HYPERPARAMETERS and len(self.scales) <= FEW_COEFFICIENTS
        return evidence if is_small or self.scales.ndim == 2 else evidence.separated(self.scales)

    def improved(self, evidence: Evidence) -> Hyperparameters:
        """Towards the mode of θ's marginal posterior."""
        from scipy.optimize import minimize

        whole, evidence = evidence, self._affordable(evidence)
        steps = STEP * np.eye(len(self.latent) + 1, len(self.latent), -1)

        def loss(latent: FloatArray) -> tuple[float, FloatArray]:
            losses = -self._log_density(latent + steps, evidence)
            return losses[0], (losses[1:] - losses[0]) / STEP

        bounds = np.add.outer(self.latent, [-REACH, REACH])
        options = {"maxiter": 12, "gtol": 0.02}
        found = minimize(loss, self.latent, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        if evidence is whole or len(self.scales) > NEVER_DENSE:
            return replace(self, latent=found.x)
        # Correlated coefficients each make up for all the others, so the whole step would swing to and fro.
        tried = self.latent + np.outer(SHARES, found.x - self.latent)
        return replace(self, latent=tried[np.argmax(self._log_density(tried, whole))])

    def maps(self, evidence: Evidence) -> FloatArray:
        """The three numbers of (6) for each, given the others."""
        evidence, maps = self._affordable(evidence), np.tile([0.0, 1.0, 0.0], (len(self.latent), 1))
        for prior, places in self._places.items():
            for place in places * (not prior.is_constant):

                def along(grid: FloatArray, place: int = place) -> FloatArray:
                    latent = np.tile(self.latent, (len(grid), 1))
                    latent[:, place] = grid
                    return self._log_density(latent, evidence)

                maps[place] = latent_map(along, self.latent[place])
        return maps


def with_precisions(
    information: FloatArray, population: Population, thetas: Sequence[Hyperparameters]
) -> FloatArray:
    """With that of the scaled coefficients' priors added."""
    total = information.copy() if thetas else information
    for places, theta in zip(population.scaled_places, thetas, strict=True):
        total[np.ix_(places, places)] += theta.precision
    return total


def integrated_out(
    information: FloatArray, places: IntArray, thetas: Sequence[Hyperparameters]
) -> FloatArray:
    """What is left for the other entries, once the terms at these places follow them."""
    precision = information[np.ix_(places, places)] + block_diag(*(each.precision for each in thetas))
    sizes = np.sqrt(np.abs(precision.diagonal()))
    coupling = information[places] / sizes[:, None]
    left = information - coupling.T @ np.linalg.solve(precision / np.outer(sizes, sizes), coupling)
    left[places], left[:, places] = 0, 0
    return left


def can_integrate_terms(population: Population, normal: NormalRows | None) -> bool:
    """Exact Gaussian processes on separate rows of a normal model, if it has no other latent values."""
    if normal is None or normal.design.effects or population.penalised or not population.scaled:
        return False
    if not all(isinstance(each, CorrelatedNormals) for each in population.scaled):
        return False
    columns = normal.design.fixed[0][:, np.concatenate(population.scaled_places)]
    products = columns.T @ columns
    sizes = np.sqrt(products.diagonal())
    return bool(np.all(np.abs(products - np.diag(sizes**2)) <= 1e-10 * np.outer(sizes, sizes)))


@dataclass(frozen=True, eq=False)
class ScaledCoordinates:
    """The numbers of (14) for one term."""

    information: FloatArray
    """`H`, or one row with its diagonal."""
    score: FloatArray
    """With the earlier terms at zero, if it is coupled to them."""
    coupling: FloatArray
    """Coefficients x population, or no rows."""
    effect: FloatArray
    """The free entries of the population x coefficients."""
    noise: FloatArray
    """The log of the factor on `H` and `g`, as weights on the population's coordinates."""
    sd_maps: FloatArray


def scaled_coordinates(
    hyperparameters: Sequence[Hyperparameters],
    places: Sequence[IntArray],
    earlier: IntArray,
    information: FloatArray,
    values: FloatArray,
    effect: FloatArray,
    noises: Sequence[FloatArray],
) -> Iterator[ScaledCoordinates]:
    """Each term given the `earlier` entries and the terms before it, with those after it integrated out."""
    for k, (theta, own, noise) in enumerate(zip(hyperparameters, places, noises, strict=True)):
        rows = information[own]
        if k + 1 < len(places):
            later = np.concatenate(places[k + 1 :])
            rows = integrated_out(information, later, hyperparameters[k + 1 :])[own]
        block = rows[:, own]
        if (
            len(own) <= NEVER_DENSE or theta.scales.ndim == 2
        ):  # A likelihood that is not log-concave may bend the wrong way.
            strengths, vectors = np.linalg.eigh(block)
            block = vectors * np.maximum(strengths, 1e-13 * strengths[-1].clip(0)) @ vectors.T
        evidence = theta.evidence((block + block.T) / 2, values[own])
        theta = theta.improved(evidence)
        maps, coupling = theta.maps(evidence), np.zeros((0, len(values)))
        if not evidence.needs_all(theta.scales):
            evidence = evidence.separated(theta.scales)
        elif len(earlier) and rows.size <= MOST_COUPLED:
            coupling = rows * np.isin(np.arange(len(values)), earlier)
            evidence = replace(evidence, score=evidence.score + coupling @ values)
        matrix = np.atleast_2d(evidence.information)
        yield ScaledCoordinates(matrix, evidence.score, coupling, effect[:, own], noise, maps)
        earlier = np.r_[earlier, own]
