"""The kinds of array that a model's parameters come in, with the arithmetic of each.

Draws are a mapping from a declaration's key to an array, with the draws on its first axis. Keys come from
positions, never from labels, so they serve as Stan's names too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.special import log_normal_density
from brmspy.parameters.naming import Entry, Quantity
from brmspy.priors.density import constrain, inside, log_slope, unconstrain
from brmspy.priors.distributions import (
    dirichlet_log_density,
    inverse_wishart_log_density,
    lkj_log_density,
    sample_inverse_wishart,
    sample_lkj,
)
from brmspy.priors.scope import Correlation, Parameter

Arrays = Mapping[str, FloatArray]


@dataclass(frozen=True, eq=False)
class Move:
    """Draws on their way to other places: each is unconstrained, exchanged for another, and constrained."""

    exchange: Callable[[FloatArray], FloatArray]
    """Of draws x unbounded coordinates."""
    old: Arrays
    log_jacobian: FloatArray
    new: dict[str, FloatArray] = field(default_factory=dict)
    """Of the declarations so far."""

    def scaled(self, values: FloatArray, old_sd: FloatArray, new_sd: FloatArray) -> FloatArray:
        """Draws x values that move in units of their SD."""
        if not old_sd.any():
            return values
        self.log_jacobian[:] += values.shape[1] * np.log(new_sd)
        return self.exchange(values / old_sd[:, None]) * new_sd[:, None]


@dataclass(frozen=True, eq=False)
class Declaration(ABC):
    key: str
    meaning: str
    """For the comment in a Stan program."""

    is_latent = False
    """Whether its prior is a density given other parameters, which brms leaves out of `lprior`."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one draw."""

    @abstractmethod
    def quantities(self, draws: Arrays) -> Iterator[Quantity]: ...

    def shown_log_prior(self, draws: Arrays) -> FloatArray:
        """Its part of `lprior`: the density of its quantities, where those are in other units."""
        return self.log_prior(draws)

    @abstractmethod
    def log_prior(self, draws: Arrays) -> FloatArray:
        """With every normalising constant."""

    @abstractmethod
    def typical(self) -> FloatArray:
        """One value inside the support."""

    def prior_draws(self, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
        """By brms's name, for what has a proper prior of its own."""
        return {}

    def moved(self, move: Move) -> FloatArray:
        """What has no simple unbounded coordinates stays where it is."""
        return move.old[self.key]


class Centring(NamedTuple):
    """Intercepts' and thresholds' priors apply with the columns at their means: to `values + b @ weights`."""

    key: str
    """Of the coefficients `b`."""
    weights: FloatArray
    entries: Sequence[Entry]
    """For the leading values, under the names that they have there."""


@dataclass(frozen=True, eq=False)
class Scalars(Declaration):
    """A vector whose entries have priors of their own, or one such number."""

    parameters: Sequence[Parameter]
    entries: Sequence[Entry]
    is_vector: bool = True
    centring: Centring | None = None

    @classmethod
    def single(cls, key: str, meaning: str, parameter: Parameter, entry: Entry) -> Scalars:
        return cls(key, meaning, [parameter], [entry], is_vector=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.parameters),) * self.is_vector

    def shift(self, draws: Arrays) -> FloatArray | float:
        return 0.0 if self.centring is None else draws[self.centring.key] @ self.centring.weights

    def centred(self, draws: Arrays) -> FloatArray:
        """Draws x parameters, where their priors apply."""
        return self._columns(draws) + self.shift(draws)

    def stated(self) -> list[tuple[Entry, Parameter]]:
        """Each parameter, under the name that it has where its prior applies."""
        centred = self.centring.entries if self.centring else ()
        entries = [*centred, *self.entries[len(centred) :]]
        return [(each, replace(p, name=each.name)) for each, p in zip(entries, self.parameters, strict=True)]

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        yield from map(Entry.drawn, self.entries, self._columns(draws).T)
        if self.centring is not None:
            yield from map(Entry.drawn, self.centring.entries, self.centred(draws).T)

    def log_prior(self, draws: Arrays) -> FloatArray:
        pairs = zip(self.parameters, self.centred(draws).T, strict=True)
        return sum((each.prior.log_density(values) for each, values in pairs), np.zeros(len(draws[self.key])))

    def typical(self) -> FloatArray:
        return np.reshape([inside(0.0, each.prior, 1.0) for each in self.parameters], self.shape)

    def prior_draws(self, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
        drawable = (each for _, each in self.stated() if each.prior.is_proper and not each.prior.is_shrunk)
        return {each.name: each.prior.sample(rng, size) for each in drawable}

    def moved(self, move: Move) -> FloatArray:
        values = self._exchanged(self.centred(move.old), move).reshape(move.old[self.key].shape)
        return values - self.shift({**move.new, self.key: values})

    def _exchanged(self, values: FloatArray, move: Move) -> FloatArray:
        for column, prior in enumerate(each.prior for each in self.parameters):
            if not prior.is_constant:
                # Rounding can put a draw on its bound.
                ends = np.nextafter([prior.lower, prior.upper], [prior.upper, prior.lower])
                point = move.exchange(unconstrain(values[:, [column]].clip(*ends), prior))[:, 0]
                values[:, column] = constrain(point, prior)
                move.log_jacobian[:] += log_slope(point, prior)
        return values

    def _columns(self, draws: Arrays) -> FloatArray:
        return draws[self.key] if self.is_vector else draws[self.key][:, None]


@dataclass(frozen=True, eq=False)
class Ordered(Scalars):
    """Increasing, and otherwise unbounded."""

    runs: tuple[int, ...] = ()
    """The lengths of the stretches that increase, if not the whole."""

    @property
    def summation(self) -> FloatArray:
        """The matrix that gives the values from each run's first value and its gaps."""
        return np.asarray(block_diag(*map(np.tri, self.runs or self.shape)))

    def typical(self) -> FloatArray:
        return np.linspace(-1, 1, len(self.parameters))

    def _exchanged(self, values: FloatArray, move: Move) -> FloatArray:
        parts = []
        for run in np.split(values, np.cumsum(self.runs[:-1], dtype=np.int64), axis=1):
            gaps = move.exchange(np.log(np.diff(run, axis=1)))
            move.log_jacobian[:] += gaps.sum(axis=1)
            parts.append(np.hstack([move.exchange(run[:, :1]), np.exp(gaps)]).cumsum(axis=1))
        return np.hstack(parts)


@dataclass(frozen=True, eq=False)
class Simplex(Declaration):
    """Shares that sum to one, under a Dirichlet prior."""

    concentrations: Sequence[float]
    entries: Sequence[Entry]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.entries),)

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        return map(Entry.drawn, self.entries, draws[self.key].T)

    def log_prior(self, draws: Arrays) -> FloatArray:
        return dirichlet_log_density(draws[self.key], self.concentrations)

    def typical(self) -> FloatArray:
        return np.full(self.shape, 1 / len(self.entries))

    def prior_draws(self, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
        columns = rng.dirichlet(self.concentrations, size).T
        return {entry.name: column for entry, column in zip(self.entries, columns, strict=True)}


@dataclass(frozen=True, eq=False)
class Normals(Declaration):
    """Coefficients that are independent and normal around zero, with an SD that is a parameter too."""

    sd: Scalars
    entries: Sequence[Entry]

    is_latent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.entries),)

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        return map(Entry.drawn, self.entries, draws[self.key].T)

    def log_prior(self, draws: Arrays) -> FloatArray:
        sd = draws[self.sd.key][:, None]
        if self.sd.parameters[0].prior.upper == 0:  # They are then no parameters.
            return np.zeros(len(sd))
        return (log_normal_density(draws[self.key] / sd) - np.log(sd)).sum(axis=1)

    def typical(self) -> FloatArray:
        return np.zeros(self.shape)

    def moved(self, move: Move) -> FloatArray:
        return move.scaled(move.old[self.key], move.old[self.sd.key], move.new[self.sd.key])


@dataclass(frozen=True, eq=False)
class ScaledNormals(Declaration):
    """Coefficients that are independent and normal around zero, each with an SD that other parameters set."""

    given: Sequence[Scalars]
    scales: Callable[..., FloatArray]
    """Draws x coefficients, from the draws of each of `given`."""
    entries: Sequence[Entry]
    template: str
    """With the macros `scale_data(tag)` and `scales(tag)`, which is one expression."""
    tag: str
    data: Mapping[str, Any]
    """What `scale_data` declares, by name without the tag."""
    _: KW_ONLY
    known: Sequence[Scalars] = ()
    """The family's parameters that `scales` takes last. The macro gets their keys after the tag."""
    power: float = 1.0
    """The SDs depend on the first `given`, on the real line, plus this times the log of the `known`."""
    starts: Mapping[str, float] = field(default_factory=dict)
    """By key, where the pilot starts any of the `given`, if not at its prior's mode."""
    shows_standardised: bool = False
    """Whether the `entries` name the coefficients over their SDs."""
    within: str = ""
    """The key of the vector of which these are some entries, if they are."""

    is_latent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.entries),)

    def coefficients(self, draws: Arrays) -> FloatArray:
        return draws[self.key]

    def sds(self, draws: Arrays) -> FloatArray:
        return self.scales(*(draws[each.key] for each in (*self.given, *self.known)))

    def standardised(self, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        """As independent standard normals; and the SD that each was divided by."""
        sds = self.sds(draws)
        return np.divide(self.coefficients(draws), sds, out=np.zeros(sds.shape), where=sds > 0), sds

    def unstandardised(self, standard: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        sds = self.sds(draws)
        return standard * sds, sds

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        values = self.standardised(draws)[0] if self.shows_standardised else self.coefficients(draws)
        return map(Entry.drawn, self.entries, values.T)

    def log_prior(self, draws: Arrays) -> FloatArray:
        standard, sds = self.standardised(draws)  # A coefficient whose SD is zero is no parameter.
        density = log_normal_density(standard) - np.log(np.where(sds > 0, sds, 1))
        return np.sum(density, axis=1, where=sds > 0)

    def typical(self) -> FloatArray:
        return np.zeros(self.shape)

    def moved(self, move: Move) -> FloatArray:
        standard, sds = self.standardised(move.old)
        is_free = sds.any(axis=0)
        standard[:, is_free] = move.exchange(standard[:, is_free])
        values, sds = self.unstandardised(standard, move.new)
        move.log_jacobian[:] += np.log(sds[:, is_free]).sum(axis=1)
        return values


@dataclass(frozen=True, eq=False)
class CorrelatedNormals(ScaledNormals):
    """Its `scales` are the Cholesky factors of a covariance, for which the template has a macro too."""

    def _factors(self, draws: Arrays) -> Iterator[FloatArray]:
        """One at a time, since they may be large."""
        for given in zip(*(draws[each.key] for each in self.given), strict=True):
            yield self.scales(*(each[None] for each in given))[0]

    def standardised(self, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        standard, sds = np.zeros((2, *draws[self.key].shape))
        for at, factor in enumerate(self._factors(draws)):
            if factor[0, 0] > 0:
                standard[at] = solve_triangular(factor, draws[self.key][at], lower=True, check_finite=False)
                sds[at] = factor.diagonal()
        return standard, sds

    def unstandardised(self, standard: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        values, sds = np.empty((2, *standard.shape))
        for at, factor in enumerate(self._factors(draws)):
            values[at], sds[at] = factor @ standard[at], factor.diagonal()
        return values, sds


@dataclass(frozen=True, eq=False)
class Correlations(Declaration):
    """A correlation matrix that is zero outside some disjoint sets of its rows, each with a prior."""

    sets: Sequence[Correlation]
    entries: Sequence[Sequence[Entry]]
    """For each set, in the order of its pairs."""
    size: int
    sds: Sequence[Scalars]
    """Together, one for each row. Only an inverse-Wishart needs them, and it is their prior too."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size, self.size

    def covered_sds(self, correlation: Correlation) -> list[str]:
        names = [parameter.name for each in self.sds for parameter in each.parameters]
        return [] if correlation.prior.name == "lkj" else [names[member] for member in correlation.members]

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        for correlation, entries in zip(self.sets, self.entries, strict=True):
            for entry, (i, j) in zip(entries, correlation.pairs, strict=True):
                yield entry.drawn(draws[self.key][:, i, j])

    def log_prior(self, draws: Arrays) -> FloatArray:
        total = np.zeros(len(draws[self.key]))
        for correlation in self.sets:
            members, prior = np.array(correlation.members), correlation.prior
            factor = cholesky_factors(draws[self.key], members)
            if prior.name == "lkj":
                total += lkj_log_density(factor, prior.args[0])
            else:
                sds = np.column_stack([draws[each.key] for each in self.sds])[:, members]
                total += inverse_wishart_log_density(sds, factor, prior.args[0], prior.scale)
        return total

    def typical(self) -> FloatArray:
        return np.eye(self.size)

    def prior_draws(self, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
        found: dict[str, FloatArray] = {}
        for correlation, entries in zip(self.sets, self.entries, strict=True):
            count, prior = len(correlation.members), correlation.prior
            if prior.name == "lkj":
                matrices = sample_lkj(rng, size, count, prior.args[0])
            else:
                sds, matrices = sample_inverse_wishart(rng, size, prior.args[0], prior.scale)
                found |= dict(zip(self.covered_sds(correlation), sds.T, strict=True))
            columns = matrices[:, *np.tril_indices(count, -1)].T
            found |= {entry.name: column for entry, column in zip(entries, columns, strict=True)}
        return found


def cholesky_factors(correlation: FloatArray, members: IntArray) -> FloatArray:
    """Of each draw, over some rows. Rounding can make one singular, for which NumPy would refuse them all."""
    rest = correlation[:, members[:, None], members]
    factor = np.zeros(rest.shape)
    for k in range(len(members)):
        column = rest[:, k:, k] - np.einsum("dij,dj->di", factor[:, k:, :k], factor[:, k, :k])
        column[:, 0] = np.maximum(column[:, 0], np.finfo(float).eps)
        factor[:, k:, k] = column / np.sqrt(column[:, :1])
    return factor


@dataclass(frozen=True, eq=False)
class Unobserved(Declaration):
    """Latent values that have no names of their own."""

    size: int
    each: tuple[int, ...] = field(default=(), kw_only=True)
    """The shape of one of them."""

    is_latent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, *self.each)

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        return iter(())

    def log_prior(self, draws: Arrays) -> FloatArray:
        return np.zeros(len(draws[self.key]))

    def typical(self) -> FloatArray:
        return np.zeros(self.shape)
