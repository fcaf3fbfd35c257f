"""The densities of some series under some draws: of a row given its past, and given all the other rows.

For the second, see Bürkner, Gabry and Vehtari (2021). Arrays are draws x series x times.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp

from brmspy.arrays import BoolArray, FloatArray
from brmspy.families.special import LOG_ROOT_TWO_PI, log_normal_density, log_rising_ratio
from brmspy.model.autocorrelation import Arma, Structure
from brmspy.parameters.declarations import Arrays

LEAST_WEIGHT = 1e-4
"""A lag whose weight is smaller moves a row's density by less than this."""
_SPACING = 0.25
_GRID = _SPACING * np.arange(-20, 21)
"""Of a trapezoid rule in `asinh(x)`, which reaches the tails of a t in few points."""


def _log_density(z: FloatArray, nu: Any) -> FloatArray:
    """Standard normal, or Student's t."""
    if nu is None:
        return log_normal_density(z)
    return log_rising_ratio(nu / 2, 0.5) - LOG_ROOT_TWO_PI - (nu + 1) / 2 * np.log1p(z**2 / nu)


@dataclass(frozen=True, eq=False)
class Move:
    """How far a row's residual could be from where it is, given the others: normal, or Student's t."""

    centre: FloatArray
    scale: FloatArray
    nu: FloatArray | None = None

    def log_density(self, move: FloatArray) -> FloatArray:
        return _log_density((move - self.centre) / self.scale, self.nu) - np.log(self.scale)

    def mean(self) -> FloatArray:
        return self.centre

    def draw(self, rng: Generator) -> FloatArray:
        shape = self.centre.shape
        noise = rng.standard_normal(shape) if self.nu is None else rng.standard_t(self.nu, shape)
        return self.centre + self.scale * noise


@dataclass(frozen=True, eq=False)
class StudentMove:
    """The same where each innovation is a t of its own, so that the density is a product of several.

    It may peak where the row's own innovation is zero, and where the later ones are, so each has a grid.
    """

    lags: list[tuple[FloatArray, FloatArray]]
    """For the row and those after it: the innovation, and its slope in the row's residual."""
    nu: FloatArray

    def _log_product(self, move: FloatArray) -> FloatArray:
        return -(self.nu + 1) / 2 * sum(np.log1p((e + slope * move) ** 2 / self.nu) for e, slope in self.lags)

    @cached_property
    def _peaks(self) -> list[tuple[FloatArray, FloatArray]]:
        (e, slope), *later = self.lags
        # Without later rows, or where they say little, the second grid falls back on the first.
        pull = sum((a * b for a, b in later), 0.01 * e * slope)
        information = sum((b**2 for _, b in later), 0.01 * slope**2)
        return [(-e / slope, 0.7 / slope), (-pull / information, 0.7 / np.sqrt(information + slope**2))]

    def _nodes(self, offset: Any = 0.0) -> tuple[FloatArray, FloatArray]:
        """Moves and their log weights. Where the grids overlap, each counts by how fine it is."""
        moves = [centre + scale * np.sinh(x + offset) for centre, scale in self._peaks for x in _GRID]
        logs = []
        for number, move in enumerate(moves):
            squares = [scale**2 + (move - centre) ** 2 for centre, scale in self._peaks]
            own, other = squares if number < len(_GRID) else squares[::-1]
            logs.append(self._log_product(move) + np.log(_SPACING * np.sqrt(own) / (1 + (own / other) ** 2)))
        return np.array(moves), np.array(logs)

    def log_density(self, move: FloatArray) -> FloatArray:
        return self._log_product(move) - logsumexp(self._nodes()[1], axis=0)

    def mean(self) -> FloatArray:
        moves, logs = self._nodes()
        return (moves * np.exp(logs - logsumexp(logs, axis=0))).sum(axis=0)

    def draw(self, rng: Generator) -> FloatArray:
        moves, logs = self._nodes(_SPACING * rng.uniform(-0.5, 0.5, self.lags[0][0].shape))
        return np.take_along_axis(moves, (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)[None], 0)[0]


@dataclass(frozen=True, eq=False)
class Series:
    structure: Structure
    times: FloatArray
    draws: Arrays
    sigma: FloatArray
    nu: FloatArray | None = None
    mu: FloatArray | None = None

    def _first(self, count: int) -> Series:
        return replace(self, times=self.times[:count], sigma=self.sigma[..., :count])

    def _centre(self) -> Any:
        """The residuals' mean: with a spatial lag, `W y = mu + noise`."""
        if self.mu is None or not self.structure.spills_over:
            return 0.0
        return self.structure.colour(self.mu, self.times, self.draws) - self.mu

    def innovations(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Standardised; and the terms of their log Jacobian."""
        structure, sigma = self.structure, self.sigma
        if structure.spills_over and self.mu is not None:
            e, log_slopes = structure.whiten(u + self.mu, self.times, self.draws)
            return (e - self.mu) / sigma, log_slopes - np.log(sigma)
        e, log_slopes = structure.whiten(
            u if structure.scales_innovations else u / sigma, self.times, self.draws
        )
        return e / sigma if structure.scales_innovations else e, log_slopes - np.log(sigma)

    def _residuals(self, e: FloatArray) -> FloatArray:
        if self.structure.scales_innovations:
            return self.structure.colour(self.sigma * e, self.times, self.draws)
        return self.sigma * self.structure.colour(e, self.times, self.draws) + self._centre()

    def noise(self, rng: Generator, earlier: FloatArray | None = None) -> FloatArray:
        """Innovations for the rows after the `earlier` ones. A multivariate t learns its scale from those."""
        earlier = self.sigma[..., :0] if earlier is None else earlier
        shape = (*self.sigma.shape[:2], len(self.times) - earlier.shape[-1])
        if self.nu is None:
            return rng.standard_normal(shape)
        if self.structure.scales_innovations:
            return rng.standard_t(self.nu, shape)
        spread = self.nu + (earlier**2).sum(axis=-1, keepdims=True)
        return rng.standard_normal(shape) * np.sqrt(
            spread / rng.chisquare(self.nu + earlier.shape[-1], spread.shape)
        )

    def completed(self, u: FloatArray, is_known: BoolArray, rng: Generator | None) -> FloatArray:
        """With each run of unknown rows drawn given the rows before it; or without `rng`, at its mean."""
        u = u.copy()
        for start, stop in np.flatnonzero(np.diff(np.r_[True, is_known, True])).reshape(-1, 2):
            head, e = self._first(stop), u[..., :0]
            if start:
                e = self._first(start).innovations(u[..., :start])[0]
            new = np.zeros(u[..., start:stop].shape) if rng is None else head.noise(rng, e)
            u[..., start:stop] = head._residuals(np.concatenate([e, new], axis=-1))[..., start:]
        return u

    def given_past(self, u: FloatArray) -> FloatArray:
        return self.log_densities(*self.innovations(u))

    def log_densities(self, e: FloatArray, log_slopes: FloatArray) -> FloatArray:
        if self.nu is None or self.structure.scales_innovations:
            return _log_density(e, self.nu) + log_slopes
        nu = self.nu + np.arange(e.shape[-1])
        variance = (self.nu + (e**2).cumsum(axis=-1) - e**2) / nu
        return _log_density(e / np.sqrt(variance), nu) + log_slopes - np.log(variance) / 2

    def normal_given_others(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For the precision `Q`, the centre `-(Q u)[i] / Q[i, i]` and the scale `Q[i, i]^-1/2`."""
        structure, sigma = self.structure, self.sigma
        if structure.scales_innovations and np.ptp(sigma, axis=-1).any():
            lags = self._lags(u)
            information: Any = sum(slope**2 for _, slope in lags)
            return -sum(e * slope for e, slope in lags) / information, information**-0.5
        pull, diagonal = structure.precision((u - self._centre()) / sigma, self.times, self.draws)
        return -sigma * pull / diagonal, sigma / np.sqrt(diagonal)

    def given_others(self, u: FloatArray) -> Move | StudentMove:
        if self.nu is not None and self.structure.scales_innovations:
            return StudentMove(self._lags(u), self.nu)
        centre, scale = self.normal_given_others(u)
        if self.nu is None:
            return Move(centre, scale)
        others = (self.innovations(u)[0] ** 2).sum(axis=-1, keepdims=True) - (centre / scale) ** 2
        nu = self.nu + len(self.times) - 1
        return Move(centre, scale * np.sqrt((self.nu + np.maximum(others, 0)) / nu), nu)

    def _lags(self, u: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
        assert isinstance(self.structure, Arma)
        length, weights = len(self.times), self.structure.weights(len(self.times), self.draws)
        lags = np.flatnonzero(np.abs(weights).max(axis=(0, 1)) > LEAST_WEIGHT)
        padding = ((0, 0), (0, 0), (0, lags.max()))
        e, inverse = (np.pad(each, padding) for each in (self.innovations(u)[0], 1 / self.sigma))
        return [(e[..., k : k + length], weights[..., [k]] * inverse[..., k : k + length]) for k in lags]


@np.errstate(all="ignore")
@np.errstate(all="ignore")
def integrate_latent(
    log_density: Callable[[Any], FloatArray], centre: FloatArray, scale: FloatArray
) -> FloatArray:
    """The log mean of a density over normal moves, by the trapezoid rule around the product's peak."""

    def log_product(move: FloatArray) -> FloatArray:
        return np.fmax(log_density(move), -np.inf) + log_normal_density((move - centre) / scale)

    peak, width = np.zeros(centre.shape), scale * np.ones(centre.shape)
    for _ in range(_NEWTON_STEPS):
        below, here, above = (log_product(peak + step * width) for step in (-0.1, 0, 0.1))
        bend = np.fmax(np.nan_to_num((2 * here - below - above) / (0.1 * width) ** 2, posinf=0), scale**-2)
        slope, width = np.nan_to_num((above - below) / (0.2 * width), posinf=0, neginf=0), bend**-0.5
        step = np.clip(slope / bend, -_LONGEST_STEP * scale, _LONGEST_STEP * scale)
        peak = peak + np.where(log_product(peak + step) >= here, step, step / 4)
        if (np.abs(step) < 0.5 * width).all():
            break
    # Nodes spread out as sinh does, to the normal's own tails, where a flat or heavy-tailed density has mass.
    reach = np.arcsinh((_REACH * scale + np.abs(peak - centre)) / (2 * width))

    def log_mean(places: FloatArray) -> FloatArray:
        nodes = (place * reach for place in places)
        terms = (log_product(peak + 2 * width * np.sinh(u)) + np.log(np.cosh(u)) for u in nodes)
        return np.asarray(reduce(np.logaddexp, terms) - np.log(len(places)))

    found, earlier = log_mean(np.linspace(-1, 1, _COUNTS[0], endpoint=False)), np.full(peak.shape, np.inf)
    for count in _COUNTS:
        between = log_mean(np.linspace(-1, 1, count, endpoint=False) + 1 / count)
        doubt, found = np.nan_to_num(abs(found - between)) / 2, np.logaddexp(found, between) - np.log(2)
        # At a corner two grids can agree by chance, and each doubling only quarters the error.
        if np.maximum(doubt, earlier / 4).mean(axis=0).max() < _ROUGH:
            break
        earlier = doubt
    return np.asarray(found + np.log(4 * reach * width / scale))


_NEWTON_STEPS, _LONGEST_STEP = 30, 3.0
_REACH, _COUNTS, _ROUGH = 6.0, (8, 16, 32, 64, 128, 256), 0.001
"""The nodes double until the new ones agree with the old."""
