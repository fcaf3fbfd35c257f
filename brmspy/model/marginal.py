"""Each row's own unknown values: integrated out of its likelihood, or drawn given what was measured.

Where the log density is quadratic in them, Laplace's formula is exact. Elsewhere a trapezoid rule is laid
around each draw's mode, with nodes that spread out as sinh does, so that it reaches heavy tails too.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows, map_arrays
from brmspy.design.encoded import Observations
from brmspy.design.latent import Latent
from brmspy.errors import BrmspyError
from brmspy.families import DparValues
from brmspy.families.special import LOG_ROOT_TWO_PI, log_normal_density
from brmspy.model.latent import (
    Include,
    distribution_of,
    entangled,
    filled_observations,
    is_quadratic,
    moves_on_logs,
    read_by,
    slopes,
    true_values,
    with_sources,
)
from brmspy.model.model import Model
from brmspy.model.residuals import Outcome
from brmspy.parameters.declarations import Arrays

Linear = Callable[[int], FloatArray]
Distributional = Callable[[Model, int, Linear, Arrays, IntArray], DparValues]

_RULES = {1: (13, 0.45, 0.55), 2: (6, 0.7, 0.4), 3: (4, 0.95, 0.3), 4: (3, 1.25, 0.2), 5: (2, 1.7, 0.1)}
"""By dimension: the nodes to each side, their spacing h, and c. Node j is at sinh(c j h) / c SDs."""
_ROUGH = 0.003
_SHIFTS, _LATTICE = (16, 7), (1, 2, 3, 5, 4)
"""A rough integral is averaged over this many grids, for one value and for more, shifted as in a lattice."""
_MOST_STEPS, _MOST_RETREATS = 60, 8
_SETTLED = 0.5
"""SDs from the mode."""


class Peak(NamedTuple):
    """A normal curve through the log density. Its arrays end in draws x rows."""

    mode: FloatArray
    root: FloatArray
    """The lower Cholesky factor `C` of the curvature."""
    distance: FloatArray
    """From where the density was expanded, in SDs."""
    start: FloatArray
    """The log density there."""

    def at(self, standard: FloatArray) -> FloatArray:
        return self.mode + _solve_transposed(self.root, standard)

    @property
    def log_determinant(self) -> FloatArray:
        return np.log(np.diagonal(self.root)).sum(axis=-1)


def _solve_transposed(root: FloatArray, vector: FloatArray) -> FloatArray:
    solved = np.zeros(root.shape[1:])
    for j in reversed(range(len(root))):
        solved[j] = (vector[j] - (root[j + 1 :, j] * solved[j + 1 :]).sum(axis=0)) / root[j, j]
    return solved


@dataclass(frozen=True, eq=False)
class Integrand:
    """The log density of some responses and measurements, in rows that lack the same variables.

    Its argument is variables x draws x rows: how far each is from its stand-in, on its own scale.
    """

    model: Model
    draws: Arrays
    rows: IntArray
    responses: Sequence[int]
    unknown: Sequence[int]
    linear: dict[int, FloatArray]
    """By position, each predictor at the stand-ins."""
    include: Include
    distributional: Distributional

    @cached_property
    def _variables(self) -> Sequence[Latent]:
        return map_arrays(itemgetter(self.rows), self.model.design.latent)

    @cached_property
    def _observations(self) -> dict[int, Observations]:
        found = {
            at: map_arrays(itemgetter(self.rows), self.model.responses[at].observations)
            for at in self.responses
        }
        counted = entangled(self.model)
        for k, each in enumerate(self._variables):
            if each.response in found:
                found[each.response] = filled_observations(found[each.response], each, k in counted)
        return found

    @cached_property
    def _slopes(self) -> dict[int, list[tuple[tuple[int, ...], FloatArray]]]:
        return {at: list(slopes(self.model, self.draws, at, self.rows, self.include)) for at in self.linear}

    @cached_property
    def _known(self) -> dict[int, FloatArray]:
        others = read_by(self.model, self.responses) - set(self.unknown)
        return {k: true_values(self._variables[k], self.draws, slice(None)) for k in others}

    @cached_property
    def _priors(self) -> list[tuple[Sequence[int], FloatArray, FloatArray]]:
        """For `me()`: the variables, their means, and the inverse of their covariance's factor."""
        sets = [
            (each, *distribution_of(each, self.draws))
            for each in self.model.noisy
            if each.members[0] in self.unknown
        ]
        return [
            (each.members, mean, np.linalg.inv(np.linalg.cholesky(matrix))) for each, mean, matrix in sets
        ]

    def values(self, deviations: FloatArray) -> dict[int, FloatArray]:
        starts = ((k, self._variables[k].value, d) for k, d in zip(self.unknown, deviations, strict=True))
        return {k: x * np.exp(d) if moves_on_logs(self.model, k) else x + d for k, x, d in starts}

    @np.errstate(all="ignore")
    def __call__(self, deviations: FloatArray) -> FloatArray:
        model, variables, linear = self.model, self._variables, dict(self.linear)
        values, total = self._known | self.values(deviations), np.zeros(deviations.shape[1:])
        for at, terms in self._slopes.items():
            for own, slope in terms:
                linear[at] = linear[at] + slope * (
                    prod(values[k] for k in own) - prod(variables[k].value for k in own)
                )
        for k, deviation in zip(self.unknown, deviations, strict=True):
            if (each := variables[k]).has_noise:
                errors = log_normal_density(deviation / each.noise) - np.log(each.noise)
                total += np.where(each.is_missing, 0.0, errors)
            if each.response is not None:
                at = model.responses[each.response].predictors["mu"]
                linear[at] = linear[at] - deviation
                total += np.log(each.value) if moves_on_logs(model, k) else 0.0
        for members, mean, inverse in self._priors:
            for j in range(len(members)):
                score = sum(
                    inverse[:, [j], m] * (values[k] - mean[:, [m]]) for m, k in enumerate(members[: j + 1])
                )
                total += log_normal_density(score) + np.log(inverse[:, [j], j])
        outcomes = [
            Outcome(
                at,
                model.responses[at].family,
                seen,
                self.distributional(model, at, linear.__getitem__, self.draws, self.rows),
            )
            for at, seen in self._observations.items()
        ]
        total += model.residuals.log_likelihood(outcomes, self.draws) if outcomes else 0.0
        return np.fmax(total, -np.inf)  # fmax drops NaN.

    @property
    def _shape(self) -> tuple[int, int, int]:
        return len(self.unknown), len(next(iter(self.draws.values()))), len(self.rows)

    @cached_property
    def _scales(self) -> FloatArray:
        """A rough SD of each variable given its measurement: variables x 1 x rows."""
        own = ((self._variables[k], moves_on_logs(self.model, k)) for k in self.unknown)
        return np.array([np.minimum(each.noise, each.spreads[on_logs]) for each, on_logs in own])[:, None]

    @np.errstate(all="ignore")
    def _expand(self, at: FloatArray, steps: FloatArray) -> Peak:
        """One Newton step, by differences over `steps`."""
        size, centre = len(at), self(at)
        moves = np.eye(size)[:, :, None, None] * steps
        ups, downs = ([self(at + sign * move) for move in moves] for sign in (1, -1))
        root, score = np.zeros((size, *at.shape)), np.zeros(at.shape)
        for j in range(size):
            for m in range(j):
                bend = (ups[j] + ups[m] - self(at + moves[j] + moves[m]) - centre) / steps[j] / steps[m]
                root[j, m] = _finite((bend - (root[j, :m] * root[m, :m]).sum(axis=0)) / root[m, m])
            pivot = (2 * centre - ups[j] - downs[j]) / steps[j] ** 2 - (root[j, :j] ** 2).sum(axis=0)
            root[j, j] = np.sqrt(np.where(np.isfinite(pivot) & (pivot > 0), pivot, steps[j] ** -2.0))
            slope = (ups[j] - downs[j]) / (2 * steps[j])
            score[j] = _finite((slope - (root[j, :j] * score[:j]).sum(axis=0)) / root[j, j])
        return Peak(at + _solve_transposed(root, score), root, np.sqrt((score**2).sum(axis=0)), centre)

    def _climb(self, at: FloatArray, steps: FloatArray) -> tuple[Peak, FloatArray]:
        """The peak, and steps of about its width."""
        is_done = np.zeros(at.shape[1:], dtype=bool)
        for _ in range(_MOST_STEPS):
            peak = self._expand(at, steps)
            widths = np.clip(1 / np.moveaxis(np.diagonal(peak.root), -1, 0), steps / 4, steps * 4)
            is_fitting = (abs(np.log(widths / steps)) < 0.7).all(axis=0)
            if (is_done | ((peak.distance < _SETTLED) & is_fitting)).all():
                break
            move = peak.mode - at
            for _ in range(_MOST_RETREATS):
                if not (
                    is_worse := (self(at + move) < peak.start) & (peak.distance >= _SETTLED) & ~is_done
                ).any():
                    break
                move = np.where(is_worse, move / 3, move)
            # Where no step gains, this is the peak of a curve that is far from normal.
            is_done |= is_worse
            at, steps = np.where(is_done, at, at + move), np.where(is_done, steps, widths)
        return peak._replace(mode=np.where(peak.distance < _SETTLED, peak.mode, at)), steps

    @cached_property
    def is_quadratic(self) -> bool:
        return is_quadratic(self.model, self.responses, self.unknown)

    def _peak(self) -> Peak:
        start, steps = np.zeros(self._shape), self._scales
        if self.is_quadratic:
            return self._expand(start, steps)
        draws, linear = map_arrays(itemgetter(slice(1)), (self.draws, self.linear))
        peak, steps = replace(self, draws=draws, linear=linear)._climb(start[:, :1], steps)
        return self._climb(start + peak.mode, steps)[0]

    def _nodes(
        self, peak: Peak, offset: FloatArray, is_wide: bool = False
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Each node of a grid that is shifted by some part of its spacing, with the log of its share."""
        if (size := len(self.unknown)) not in _RULES:
            raise BrmspyError(
                f"A row has {size} unknown values, and beyond Gaussian models at most {max(_RULES)} can be "
                "integrated out. Use me() and mi() for fewer variables, or drop the rows that lack most."
            )
        reach, spacing, bend = _RULES[size]
        reach *= 2 if is_wide and size == 1 else 1
        volume = size * np.log(spacing) - peak.log_determinant
        for place in product(range(-reach, reach + 1), repeat=size):
            u = bend * spacing * (np.reshape(place, (size, 1, 1)) + offset)
            node = peak.at(np.sinh(u) / bend)
            yield node, self(node) + np.log(np.cosh(u)).sum(axis=0) + volume

    def log_integral(self) -> FloatArray:
        if not self.unknown:
            return self(np.zeros(self._shape))
        peak = self._peak()
        if self.is_quadratic:
            return self(peak.mode) - peak.log_determinant + len(self.unknown) * LOG_ROOT_TWO_PI
        found, doubt = self._log_sum(peak, np.zeros((1, len(self.unknown))))
        if len(rough := np.flatnonzero(doubt > _ROUGH)):
            some = itemgetter((..., rough))
            part = replace(self, rows=self.rows[rough], linear=map_arrays(some, self.linear))
            count = _SHIFTS[len(self.unknown) > 1]
            shifts = np.outer(np.arange(count), _LATTICE[: len(self.unknown)]) / count % 1 - 0.5
            found[:, rough] = part._log_sum(Peak(*map(some, peak)), shifts)[0]
        return found

    @np.errstate(all="ignore")
    def _log_sum(self, peak: Peak, shifts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean of these grids' integrals; and by row, how far its odd and even nodes disagree."""
        top = _finite(self(peak.mode) - peak.log_determinant)
        halves = np.zeros((2, *top.shape))
        for shift in shifts:
            for k, (_, share) in enumerate(self._nodes(peak, shift[:, None, None], len(shifts) > 1)):
                if (share > top + 100).any():
                    halves, top = halves * np.exp(np.minimum(top - share, 0)), np.maximum(top, share)
                halves[k % 2] += np.exp(share - top)
        total = halves.sum(axis=0)
        return top + np.log(total / len(shifts)), _finite(abs(halves[0] - halves[1]) / total).mean(axis=0)

    def sample(self, rng: Generator) -> dict[int, FloatArray]:
        """A node of a randomly shifted grid, picked by its share, has the integrand's distribution."""
        peak = self._peak()
        if self.is_quadratic:
            return self.values(peak.at(rng.standard_normal(self._shape)))
        chosen, best = peak.mode, np.full(self._shape[1:], -np.inf)
        for node, share in self._nodes(peak, rng.uniform(-0.5, 0.5, self._shape), is_wide=True):
            share += rng.gumbel(size=share.shape)
            chosen, best = np.where(share > best, node, chosen), np.maximum(share, best)
        return self.values(chosen)


def _finite(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), values, 0.0)


@dataclass(frozen=True, eq=False)
class Marginal:
    """Some rows, under every draw of all but their own unknown values."""

    model: Model
    draws: Arrays
    rows: IntArray
    linear: Linear
    """Each predictor at the stand-ins: draws x rows."""
    include: Include
    distributional: Distributional

    def _integrands(
        self, responses: Collection[int], readers: Collection[int]
    ) -> Iterator[tuple[IntArray, Integrand]]:
        """For the rows, by their places, that lack the same of the variables that `readers` have or read."""
        model, latent, read = self.model, self.model.design.latent, read_by(self.model, readers)
        own = [k for k in entangled(model) if latent[k].response in responses]
        for noisy in model.noisy:
            own += noisy.members if read & set(noisy.members) and not latent[noisy.members[0]].group else ()
        is_unknown = {k: latent[k].is_unknown[self.rows] for k in own}
        linear = {
            at: self.linear(at) for at, each in enumerate(model.predictors) if each.response in responses
        }
        patterns = distinct_rows(is_unknown.values(), len(self.rows))
        for pattern, first in enumerate(patterns.first):
            some = np.flatnonzero(patterns.of_row == pattern)
            unknown, parts = (
                [k for k in own if is_unknown[k][first]],
                {at: x[:, some] for at, x in linear.items()},
            )
            yield (
                some,
                Integrand(
                    model,
                    self.draws,
                    self.rows[some],
                    sorted(responses),
                    unknown,
                    parts,
                    self.include,
                    self.distributional,
                ),
            )

    def _log_density(self, responses: Collection[int], readers: Collection[int]) -> FloatArray:
        total = np.empty((len(next(iter(self.draws.values()))), len(self.rows)), order="F")
        for some, integrand in self._integrands(responses, readers):
            total[:, some] = integrand.log_integral()
        return total

    def log_likelihood(self, responses: Collection[int]) -> FloatArray:
        """Of what was observed of these responses, given what was measured of their predictors."""
        every = with_sources(self.model, responses)
        found = self._log_density(every, every) - self._log_density(set(every) - set(responses), every)
        found[:, ~is_observed(self.model, responses)[self.rows]] = 0.0
        return found

    def sample(
        self, sources: Collection[int], readers: Collection[int], rng: Generator
    ) -> dict[int, FloatArray]:
        """By variable, draws x rows: given the measurements, and what was observed of the `sources`."""
        found: dict[int, FloatArray] = {}
        for some, integrand in self._integrands(sources, readers):
            for k, values in (integrand.sample(rng) if integrand.unknown else {}).items():
                found.setdefault(k, np.zeros((len(values), len(self.rows))))[:, some] = values
        return found


def is_observed(model: Model, responses: Collection[int]) -> BoolArray:
    """The rows that have any of these responses."""
    gaps = {each.response: each.is_absent for each in model.design.latent}
    return ~np.logical_and.reduce([gaps.get(at, np.zeros(model.n_rows, dtype=bool)) for at in responses])
