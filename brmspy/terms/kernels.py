"""A stationary Gaussian process's covariance: between places, by frequency, and as paths to new places."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import cho_solve

from brmspy.arrays import FloatArray

NUGGET = 1e-8
"""The share of the variance that is added at each site, without which close sites have no Cholesky factor."""
LEAST_SD = 1e-30
"""Of a basis function, relative to the process. It keeps the fastest waves from underflowing."""
N_WAVES, N_SPECTRA = 48, 256
_BATCH = 2**19


class Kernel(NamedTuple):
    """Matérn's, whose limit at infinite smoothness is the exponentiated quadratic."""

    smoothness: float
    """ν, or zero for that limit."""
    least_boundary: float
    least_functions: float
    """A basis needs L ≥ the first × lscale, and k ≥ the second × L / lscale (Riutort-Mayol et al. 2023)."""

    def correlation(self, distance: FloatArray) -> FloatArray:
        """At distances in length scales."""
        if not self.smoothness:
            return np.exp(-(distance**2) / 2)
        r = math.sqrt(2 * self.smoothness) * distance
        return (1 + (self.smoothness > 1) * r + (self.smoothness > 2) * r**2 / 3) * np.exp(-r)

    def spectral_constant(self, dimensions: int) -> float:
        nu, half = self.smoothness, dimensions / 2
        if not nu:
            return (2 * math.pi) ** half
        return (4 * math.pi) ** half * math.gamma(nu + half) / math.gamma(nu) * (2 * nu) ** nu

    def spectral_density(self, squares: FloatArray, dimensions: int) -> FloatArray:
        """At squared frequencies, for a length scale and a variance of one."""
        nu = self.smoothness
        shape = (2 * nu + squares) ** -(nu + dimensions / 2) if nu else np.exp(-squares / 2)
        return self.spectral_constant(dimensions) * shape

    def frequency_above(self, share: FloatArray, dimensions: int) -> FloatArray:
        """The frequency beyond which this share of the variance lies."""
        if not self.smoothness:
            return np.sqrt(special.chdtri(dimensions, share))
        return np.sqrt(
            2 * self.smoothness * (1 / special.betaincinv(self.smoothness, dimensions / 2, share) - 1)
        )


KERNELS = {
    "exp_quad": Kernel(0.0, 3.2, 1.75),
    "matern52": Kernel(2.5, 4.1, 2.65),
    "matern32": Kernel(1.5, 4.5, 3.42),
    "matern12": Kernel(0.5, 5.0, 8.0),
    "exponential": Kernel(0.5, 5.0, 8.0),
}


@dataclass(frozen=True, eq=False)
class SiteCovariance:
    """With a length scale for each dimension, the correlation is the product of theirs, as in brms."""

    kernel: Kernel
    sites: FloatArray
    is_isotropic: bool

    def distances(self, places: FloatArray) -> FloatArray:
        """Length scales x places x sites."""
        steps = np.abs(places.T[:, :, None] - self.sites.T[:, None, :])
        return np.linalg.norm(steps, axis=0, keepdims=True) if self.is_isotropic else steps

    @cached_property
    def own_distances(self) -> FloatArray:
        return self.distances(self.sites)

    def correlations(self, distances: FloatArray, lscale: FloatArray) -> FloatArray:
        """Draws x places x sites."""
        return self.kernel.correlation(distances / lscale[:, :, None, None]).prod(axis=1)

    def factors(self, sdgp: FloatArray, lscale: FloatArray) -> FloatArray:
        """Draws x the Cholesky factor of the sites' covariance."""
        correlations = self.correlations(self.own_distances, lscale) + NUGGET * np.eye(len(self.sites))
        return sdgp[:, None, None] * np.linalg.cholesky(correlations)

    def spectra(self) -> tuple[FloatArray, FloatArray]:
        """Sets of frequencies and amplitudes. On average, waves from one set have the kernel's covariance.

        The frequencies are stratified, with more of the high ones, which set how a path varies between sites.
        """
        rng, size = np.random.default_rng(0), self.sites.shape[1]
        n_parts, width = (1, size) if self.is_isotropic else (size, 1)
        strata = rng.permuted(
            np.broadcast_to(np.arange(N_WAVES)[:, None], (N_SPECTRA, N_WAVES, n_parts)), axis=1
        )
        uniform, power = (strata + 1 - rng.random(strata.shape)) / N_WAVES, 1 + 2 / n_parts
        directions = rng.standard_normal((*strata.shape, width))
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        frequencies = self.kernel.frequency_above(uniform**power, width)[..., None] * directions
        weights = np.prod(power * uniform ** (power - 1), axis=-1)
        return frequencies.reshape(N_SPECTRA, N_WAVES, size), np.sqrt(weights / N_WAVES / weights.mean())


class Paths:
    """For each draw, a path of the process through its values at the sites (Wilson et al. 2020).

    A path from the prior, `g`, is a sum of random waves; `g(x) + K(x, X) K(X, X)^-1 (f - g(X))` has the
    conditional mean and covariance. The waves follow from the draw, so a place always gets the same value.
    """

    def __init__(
        self, covariance: SiteCovariance, sdgp: FloatArray, lscale: FloatArray, at_sites: FloatArray
    ) -> None:
        self.covariance, self.lscale = covariance, lscale
        frequencies, amplitudes = covariance.spectra()
        self.frequencies = np.empty((len(sdgp), *frequencies.shape[1:]))
        self.amplitudes, self.phases = np.empty((2, len(sdgp), N_WAVES))
        self.weights = np.empty(at_sites.shape)
        for draw, values in enumerate(at_sites):
            rng, one = np.random.default_rng(values[:4].copy().view(np.uint64)), slice(draw, draw + 1)
            chosen = rng.integers(N_SPECTRA)
            self.frequencies[draw] = frequencies[chosen] / lscale[draw]
            self.amplitudes[draw] = sdgp[draw] * amplitudes[chosen] * rng.rayleigh(size=N_WAVES)
            self.phases[draw] = rng.uniform(0, 2 * np.pi, N_WAVES)
            prior = self._waves(covariance.sites, one)[0] + rng.normal(
                0, sdgp[draw] * NUGGET**0.5, len(values)
            )
            factor = covariance.factors(np.ones(1), lscale[one])[0]
            self.weights[draw] = cho_solve((factor, True), values - prior, check_finite=False)

    def _waves(self, places: FloatArray, draws: slice) -> FloatArray:
        angles = self.frequencies[draws] @ places.T + self.phases[draws, :, None]
        return np.einsum("dw,dwp->dp", self.amplitudes[draws], np.cos(angles))

    def at(self, places: FloatArray) -> FloatArray:
        """Draws x places."""
        distances, values = self.covariance.distances(places), np.empty((len(self.weights), len(places)))
        step = max(1, _BATCH // (distances.size + N_WAVES * len(places)))
        for draws in (slice(start, start + step) for start in range(0, len(values), step)):
            correlations = self.covariance.correlations(distances, self.lscale[draws])
            values[draws] = self._waves(places, draws) + np.einsum(
                "dps,ds->dp", correlations, self.weights[draws]
            )
        return values
