"""The change of variables that makes the posterior nearly standard normal. Any values here leave it exact."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import GroupBlock, Model
from brmspy.model.residuals import CorrelatedResponses
from brmspy.pilot.curvature import latent_prior_slopes, positive_definite
from brmspy.pilot.elimination import Conditional, eliminate
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.noise import noise_sizes
from brmspy.pilot.partners import Link
from brmspy.pilot.population import Population
from brmspy.pilot.spreads import (
    column_evidence,
    correlation_guess,
    curved_evidence,
    level_covariances,
    spread_warp,
)
from brmspy.pilot.stretch import Stretch, find_stretch
from brmspy.pilot.sweeps import Sweep
from brmspy.priors import Density
from brmspy.priors.density import inside, is_bounded, unconstrain

INFORMATIVE = 0.02
"""The priors' precision along a swept direction, relative to the effects' own, from which they are heeded."""
NEGLIGIBLE = 1e-3
"""The sum of squared correlations below which a block ignores the population."""
IMBALANCE_PER_COLUMN = 0.06
"""Levels share one information matrix while they differ by less: a wide block gains more by it."""


@dataclass(frozen=True, eq=False)
class BlockCoordinates:
    information: FloatArray
    """Levels x columns x columns, or one matrix for all levels."""
    score: FloatArray
    """With the population and the parents' effects at zero."""
    coupling: FloatArray | None
    links: Mapping[int, Link]
    noise_base: FloatArray
    noise_weights: FloatArray
    """The information is divided by `noise_base + noise_weights @ sizes**2`, which is one at the pilot."""
    sweep: Sweep
    sd_warps: FloatArray
    correlation_centre: FloatArray
    correlation_scale: FloatArray

    def without_levels(self) -> BlockCoordinates:
        """Only the SDs and correlations of a block that is not swept."""
        sweep = replace(self.sweep, basis=self.sweep.basis[:0])
        empty = {"information": self.information[:0], "score": self.score[:0]}
        return replace(self, **empty, coupling=None, links={}, sweep=sweep)


@dataclass(frozen=True, eq=False)
class PenalisedCoordinates:
    """In the eigenvectors of its information, a penalised term is like a block with one column."""

    information: FloatArray
    score: FloatArray
    effect: FloatArray
    """Population x eigenvectors."""
    sd_warp: FloatArray


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The population is `centre + root z`, plus the effects of penalised and bounded coefficients."""

    centre: FloatArray
    root: FloatArray
    log_determinant: float
    stretch: Stretch | None
    bounded: IntArray
    bounded_centre: FloatArray
    bounded_scale: FloatArray
    bounded_effect: FloatArray
    penalised: tuple[PenalisedCoordinates, ...]
    blocks: tuple[BlockCoordinates, ...]
    prior_mean: FloatArray
    prior_precision: FloatArray | None
    """None where the priors say next to nothing about the swept directions."""
    rescor_warp: FloatArray | None
    """The centres and scales of the residual correlations' coordinates."""


def choose_coordinates(
    model: Model, population: Population, estimate: Estimate, sweeps: Sequence[Sweep]
) -> Coordinates:
    kept, absorbed, values = _split_swept(estimate, sweeps)
    conditionals, information = eliminate(model, population, estimate, sweeps, kept)

    n_scalars = len(population.scalar_priors)
    ridge = np.pad(estimate.prior_precision, (0, n_scalars))
    pulled = ridge[:, None] * absorbed
    is_informative = (absorbed * pulled).sum(axis=0).max(initial=0) > INFORMATIVE
    information += np.diag(ridge) - pulled @ np.linalg.solve(
        np.eye(pulled.shape[1]) + absorbed.T @ pulled, pulled.T
    )
    scalars = np.arange(population.n_linear, population.size)
    information[scalars, scalars] += latent_prior_slopes(values[scalars], population.scalar_priors)[1]

    penalised = population.penalised_places
    bounded = np.flatnonzero([is_bounded(prior) for prior in population.priors[: population.n_linear]])
    leading = np.concatenate([bounded, *penalised])
    root, effect, log_determinant = _given(information, leading)
    marginal = np.zeros(information.shape)
    marginal[np.ix_(leading, leading)] = effect[:, leading].T @ information @ effect[:, leading]
    latents = np.reshape(
        [_bounded_latent(values[i], marginal[i, i], population.priors[i]) for i in bounded], (-1, 2)
    )
    sd_priors = [each.sd.parameters[0].prior for each in population.penalised]
    sizes = noise_sizes(population, estimate)
    distance = values - np.pad(estimate.prior_mean, (0, n_scalars))
    from_priors = _swept_evidence(estimate, sweeps, is_informative * ridge, distance)
    moves = np.column_stack(
        [root, effect[:, leading] / np.sqrt(np.abs(marginal.diagonal()[leading]) + 1e-300)]
    )
    return Coordinates(
        centre=values - effect @ values,
        root=root,
        log_determinant=log_determinant + float(np.log(latents[:, 1]).sum()),
        stretch=find_stretch(model, conditionals, estimate, sweeps, root),
        bounded=bounded,
        bounded_centre=latents[:, 0],
        bounded_scale=latents[:, 1],
        bounded_effect=effect[:, bounded],
        penalised=tuple(
            _penalised(marginal[np.ix_(places, places)], values[places], effect[:, places], sd, prior)
            for places, sd, prior in zip(penalised, estimate.penalty_sds, sd_priors, strict=True)
        ),
        blocks=tuple(
            _block(*parts, kept, values, moves, sizes)
            for parts in zip(
                model.blocks, conditionals, estimate.covariances, sweeps, from_priors, strict=True
            )
        ),
        prior_mean=np.pad(estimate.prior_mean, (0, n_scalars)),
        prior_precision=ridge if is_informative else None,
        rescor_warp=_rescor_warp(model, estimate),
    )


def _rescor_warp(model: Model, estimate: Estimate) -> FloatArray | None:
    if not isinstance(model.residuals, CorrelatedResponses):
        return None
    # Each row with any information counts as a level that is measured exactly.
    evidence = np.outer(estimate.information.any(axis=(1, 2)), np.full(len(model.responses), 1e6))
    return np.array(correlation_guess([model.residuals.correlation], estimate.residuals["rescor"], evidence))


def _split_swept(
    estimate: Estimate, sweeps: Sequence[Sweep]
) -> tuple[list[FloatArray], FloatArray, FloatArray]:
    """The unswept effects; what each swept direction adds to the population; and that population."""
    kept, absorbed, values = [], [np.zeros((len(estimate.values), 0))], estimate.values.copy()
    for sweep, effects, covariance in zip(sweeps, estimate.effects, estimate.covariances, strict=True):
        factor = np.linalg.cholesky(covariance)
        swept = np.linalg.solve(factor, effects.T @ sweep.basis).T * sweep.mask
        kept.append(effects - sweep.basis @ swept @ factor.T)
        absorbed.append((sweep.absorption @ factor)[:, sweep.mask > 0])
        values += absorbed[-1] @ swept[sweep.mask > 0]
    return kept, np.column_stack(absorbed), values


def _swept_evidence(
    estimate: Estimate, sweeps: Sequence[Sweep], ridge: FloatArray, distance: FloatArray
) -> Iterator[FloatArray]:
    """By block, the information and score that the coefficients' priors give each swept direction and column.

    They count as further levels, which tell an SD to grow where it takes up a coefficient's misfit.
    """
    sds = [np.sqrt(covariance.diagonal()) for covariance in estimate.covariances]
    moves = [
        (s.absorption * s.mask * sd).reshape(len(ridge), s.mask.size)
        for s, sd in zip(sweeps, sds, strict=True)
    ]
    absorbed = np.column_stack([np.zeros((len(ridge), 0)), *moves])
    conditional = np.linalg.inv(np.eye(absorbed.shape[1]) + absorbed.T * ridge @ absorbed)
    variances, end = conditional.diagonal(), 0
    evidence = np.array([1 / variances - 1, conditional @ absorbed.T @ (ridge * distance) / variances])
    for sweep, sd in zip(sweeps, sds, strict=True):
        end += sweep.mask.size
        yield evidence[:, end - sweep.mask.size : end].reshape(2, *sweep.mask.shape) / [[sd**2], [sd]]


def _given(information: FloatArray, leading: IntArray) -> tuple[FloatArray, FloatArray, float]:
    """A root of the other entries' covariance given the leading ones, and how they follow those."""
    size = len(information)
    free = np.setdiff1d(np.arange(size), leading)
    lower = np.linalg.cholesky(positive_definite(information[np.ix_(free, free)]))
    root, effect = np.zeros((size, len(free))), np.zeros((size, size))
    root[free] = solve_triangular(lower, np.eye(len(free)), lower=True).T
    effect[:, leading] = np.eye(size)[:, leading] - root @ (root.T @ information[:, leading])
    return root, effect, -float(np.log(lower.diagonal()).sum())


def _bounded_latent(value: float, precision: float, prior: Density) -> tuple[float, float]:
    """A bounded coefficient's centre and scale on the real line."""
    if prior.is_constant:
        return 0.0, 1.0
    sd = precision**-0.5 if precision > 0 else 1.0
    margin = min(sd / 2, (prior.upper - prior.lower) / 4)
    value = float(np.clip(inside(value, prior, margin), prior.lower + margin, prior.upper - margin))
    slope = 1 / (value - prior.lower) + 1 / (prior.upper - value)
    return float(unconstrain(value, prior)), min(1.0, sd * slope)


def _penalised(
    information: FloatArray, values: FloatArray, effect: FloatArray, sd: float, prior: Density
) -> PenalisedCoordinates:
    strengths, vectors = np.linalg.eigh(information)
    strengths, score = curved_evidence(strengths, vectors.T @ values, sd)
    return PenalisedCoordinates(strengths, score, effect @ vectors, spread_warp(prior, sd, strengths, score))


def _block(
    block: GroupBlock,
    conditional: Conditional,
    covariance: FloatArray,
    sweep: Sweep,
    from_priors: FloatArray,
    kept: Sequence[FloatArray],
    values: FloatArray,
    moves: FloatArray,
    sizes: FloatArray,
) -> BlockCoordinates:
    sds = np.sqrt(covariance.diagonal())
    evidence, scores = column_evidence(conditional.information, conditional.score, covariance)
    levels = np.concatenate([[evidence, scores], from_priors], axis=1)
    warps = [spread_warp(sd.prior, sds[k], *levels[:, :, k]) for k, sd in enumerate(block.sds)]

    spread = level_covariances(conditional.information, covariance)
    information, reweight = _shared_if_balanced(conditional.information, spread, covariance)
    pulls = conditional.coupling @ moves
    coupling = reweight @ conditional.coupling if np.sum(pulls * (spread @ pulls)) > NEGLIGIBLE else None
    links = {i: Link(link.partners, reweight @ link.coupling) for i, link in conditional.links.items()}
    score = reweight @ conditional.score[:, :, None]
    score += sum((link.coupling @ kept[i][link.partners, :, None]).sum(axis=0) for i, link in links.items())
    shares = conditional.noise_shares
    return BlockCoordinates(
        information,
        score[:, :, 0] + (0 if coupling is None else coupling @ values),
        coupling,
        links,
        np.maximum(1 - shares.sum(axis=1), 0),
        np.divide(shares, sizes**2, out=np.zeros(shares.shape), where=shares > 0),
        sweep,
        np.array(warps),
        *correlation_guess(block.correlations, covariance, evidence),
    )


def _shared_if_balanced(
    information: FloatArray, spread: FloatArray, covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The information to whiten by, and a factor for the scores that keeps the centres in place."""
    mean, width = information.mean(axis=0, keepdims=True), len(covariance)
    reweight = (mean + np.linalg.inv(covariance)) @ spread
    departure = reweight - np.eye(width)
    imbalance = np.sqrt(max(np.einsum("jab,jba->", departure, departure), 0) / (len(spread) * width))
    return (mean, reweight) if imbalance < IMBALANCE_PER_COLUMN * width else (information, np.eye(width))
