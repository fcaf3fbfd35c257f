"""The numbers of the change of variables, (5) to (17), which `coordinates.stan.j2` applies.

They make the posterior nearly standard normal, and any values leave it exact.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import GroupBlock, Model
from brmspy.model.residuals import CorrelatedResponses
from brmspy.pilot.bounds import Bounds, Confined, near_map
from brmspy.pilot.covariances import column_evidence, curved_evidence, level_covariances, pair_map, sd_map
from brmspy.pilot.curvature import latent_prior_slopes, positive_definite
from brmspy.pilot.elimination import Conditional, Parents, eliminate, field_coupling, noise_sizes
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.fields import Field, FieldCoordinates, field_coordinates
from brmspy.pilot.population import Population
from brmspy.pilot.rows import NormalRows
from brmspy.pilot.scaled import ScaledCoordinates, can_integrate_terms, integrated_out, scaled_coordinates
from brmspy.pilot.sweeps import MANY_LEVELS, Sweep
from brmspy.pilot.vanishing import Vanishing, vanishing_parameters, with_own_coordinates, with_stretch
from brmspy.priors.density import constrain
from brmspy.solver.structured import spread

INFORMATIVE = 0.02
"""The priors' precision along a swept direction, relative to the effects' own, from which (17) applies."""
NEGLIGIBLE = 1e-3
"""The sum of squared correlations below which a block ignores the population."""
OVERLAP = 0.05
"""The same, for a penalised term and the earlier ones."""
IMBALANCE_PER_COLUMN = 0.06
"""Levels share one information matrix while they differ by less: a wide block gains more by it."""
LEAST_VARIANCE = 0.001
"""Keeps the population's variance from vanishing with the SDs."""
VAGUE_SIGMA = 0.15
"""The posterior SD of log sigma from which the coefficients' scale follows it."""


@dataclass(frozen=True, eq=False)
class BlockCoordinates:
    sd_maps: FloatArray
    """SDs x the three numbers of (6)."""
    pair_map: FloatArray
    """The two numbers of (7) x correlations."""
    information: FloatArray
    """`H` of (11): levels x columns x columns, or one matrix for all levels."""
    score: FloatArray
    """`g` of (11), with the population and the parents' effects at zero."""
    coupling: FloatArray | None
    """`K` of (12), unless it is negligible."""
    parents: Mapping[int, Parents]
    """By earlier block."""
    noise_variance: FloatArray
    """The weights of (13): columns x (one, the squares of all blocks' SDs, those of the scalars)."""
    sweep: Sweep

    def without_levels(self) -> BlockCoordinates:
        """Only the SDs and correlations of a block that is not swept."""
        sweep = replace(self.sweep, basis=self.sweep.basis[:0])
        empty = {"information": self.information[:0], "score": self.score[:0]}
        return replace(self, **empty, coupling=None, parents={}, sweep=sweep)


@dataclass(frozen=True, eq=False)
class PenalisedCoordinates:
    """The numbers of (14). In the eigenvectors of its information, a term is like a block with one column."""

    information: FloatArray
    score: FloatArray
    coupling: FloatArray
    """Eigenvectors x population: how the score falls as the earlier terms rise. No rows if it hardly does."""
    effect: FloatArray
    """Population x eigenvectors."""
    sd_map: FloatArray


@dataclass(frozen=True, eq=False)
class FollowingSigma:
    """The numbers of (26), for each of the population's coordinates; or for none, if sigma is well known."""

    noise: FloatArray
    """The log of `t`, as weights on those coordinates."""
    share: FloatArray
    pull: FloatArray


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The population is `centre + root z`, (8), plus the effects of penalised and bounded coefficients."""

    centre: FloatArray
    root: FloatArray
    log_determinant: float
    population_variance: FloatArray | None
    """The weights of (10): coordinates x (one, the squares of the SDs of the `scaling_block`)."""
    far: Confined
    near: Confined
    near_centre: FloatArray
    near_root: FloatArray
    """With the centre, the map to `y` of (19)."""
    near_effect: FloatArray
    held: IntArray
    """The coefficients that nothing else may move: those, and the constants."""
    penalised: tuple[PenalisedCoordinates, ...]
    scaled: tuple[ScaledCoordinates, ...]
    integrates_terms: bool
    """Whether the scaled coefficients are integrated out, and so stay at zero in the population."""
    free: IntArray
    """The entries of the population that `root` moves."""
    blocks: tuple[BlockCoordinates, ...]
    prior_mean: FloatArray
    prior_precision: FloatArray | None
    """None where the priors say next to nothing about the swept directions."""
    rescor_map: FloatArray | None
    """The two numbers of (7) x residual correlations."""
    fields: dict[str, FieldCoordinates]
    """By key."""
    following: FollowingSigma | None
    """In a normal linear model without group effects."""
    vanishing: tuple[Vanishing, ...]


def choose_coordinates(
    model: Model,
    population: Population,
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    bounds: Bounds,
    normal: NormalRows | None,
) -> Coordinates:
    """`R` of (8), from `Q` of (9) with the priors added; then the numbers of each other step."""
    integrates_terms, following = can_integrate_terms(population, normal), None
    unswept, absorbed, values = _split_swept(estimate, sweeps)
    vanishing = vanishing_parameters(model, population, values)
    stretched = with_stretch(vanishing, population, estimate, unswept, values)
    conditionals, information = eliminate(model, population, stretched, sweeps, unswept)

    n_scalars = len(population.scalar_priors)
    ridge = np.pad(estimate.prior_precision, (0, n_scalars))
    weighted = ridge[:, None] * absorbed
    is_informative = (absorbed * weighted).sum(axis=0).max(initial=0) > INFORMATIVE
    # The priors' precision, less what the swept values take up: (Ω^-1 + B B')^-1.
    information += np.diag(ridge) - weighted @ np.linalg.solve(
        np.eye(weighted.shape[1]) + absorbed.T @ weighted, weighted.T
    )
    scalars = np.arange(population.n_linear, population.size)
    information[scalars, scalars] += latent_prior_slopes(values[scalars], population.scalar_priors)[1]

    penalised = population.penalised_places
    leading = np.concatenate([bounds.held, *penalised, *population.scaled_places])
    free = np.setdiff1d(np.arange(population.size), leading)
    root, effect, marginal, log_determinant = _given_leading(information, leading)
    vanishing, root = with_own_coordinates(vanishing, root, free)
    if any(each.known for each in population.scaled):  # The scalars then come before the scaled coefficients.
        effect[np.ix_(scalars, np.concatenate(population.scaled_places))] = 0
    noises = [_noise_weights(model, population, places[0], root) for places in population.scaled_places]
    earlier, thetas = np.concatenate([bounds.near, *penalised]), estimate.hyperparameters
    scaled = tuple(
        scaled_coordinates(thetas, population.scaled_places, earlier, marginal, values, effect[free], noises)
    )
    if integrates_terms:
        information = integrated_out(information, np.concatenate(population.scaled_places), thetas)
        root, effect, marginal, log_determinant = _given_leading(information, leading)
    elif normal and not (model.blocks or estimate.fields):
        root, following = _following_sigma(model, population, estimate, root)
    near, near_centre, near_root = near_map(
        population, estimate, bounds.near, marginal[np.ix_(bounds.near, bounds.near)]
    )
    constants = np.array([population.priors[i].lower for i in bounds.constant])
    sizes = noise_sizes(population, estimate)
    distance = values - np.pad(estimate.prior_mean, (0, n_scalars))
    from_priors = _swept_evidence(estimate, sweeps, is_informative * ridge, distance)
    moves = np.column_stack(
        [root, effect[:, leading] / np.sqrt(np.abs(marginal.diagonal()[leading]) + 1e-300)]
    )
    return Coordinates(
        centre=values - effect @ values + effect[:, bounds.constant] @ constants,
        root=root,
        log_determinant=log_determinant + float(np.log(near_root.diagonal()).sum()),
        population_variance=_population_variance(model, conditionals, estimate, sweeps, root),
        far=bounds.far,
        near=near,
        near_centre=near_centre,
        near_root=near_root,
        near_effect=effect[:, bounds.near],
        held=bounds.held,
        penalised=_penalised_coordinates(population, estimate.penalty_sds, marginal, values, effect),
        scaled=scaled,
        integrates_terms=integrates_terms,
        free=free,
        blocks=tuple(
            _block_coordinates(*parts, [*map(spread, estimate.design.effects, unswept)], values, moves, sizes)
            for parts in zip(
                model.blocks, conditionals, estimate.covariances, sweeps, from_priors, strict=True
            )
        ),
        prior_mean=np.pad(estimate.prior_mean, (0, n_scalars)),
        prior_precision=ridge if is_informative else None,
        rescor_map=_rescor_map(model, estimate),
        fields={
            each.declared.key: _field_coordinates(model, population, estimate, each, values)
            for each in estimate.fields
        },
        following=following,
        vanishing=vanishing,
    )


def _following_sigma(
    model: Model, population: Population, estimate: Estimate, root: FloatArray
) -> tuple[FloatArray, FollowingSigma]:
    """With `R` rotated so that both the data's and the priors' information are diagonal. Sigma comes last."""
    noise = _noise_weights(model, population, 0, root)
    if abs(noise[-1]) < 2 * VAGUE_SIGMA:
        return root, FollowingSigma(*np.zeros((3, 0)))
    weighted = root[:-1, :-1].T * estimate.prior_precision
    of_priors, vectors = np.linalg.eigh(weighted @ root[:-1, :-1])
    pull = vectors.T @ weighted @ (estimate.prior_mean - estimate.values[:-1])
    following = FollowingSigma(noise, np.r_[np.clip(1 - of_priors, 0, 1), 0], np.r_[pull, 0])
    return root @ block_diag(vectors, 1), following


def _field_coordinates(
    model: Model, population: Population, estimate: Estimate, field: Field, values: FloatArray
) -> FieldCoordinates:
    evidence = estimate.evidence_on(field, population, estimate.prior_precision, estimate.prior_mean)
    coupling = field_coupling(model, population, estimate, field)[1]
    noise = np.eye(1, 1 + len(population.scalar_priors))[0]
    if (at := population.noise_places(model).get(field.predictor)) is not None:
        noise[[0, 1 + at]] = (
            0,
            constrain(values[population.n_linear + at], population.scalar_priors[at]) ** -2,
        )
    prior = [
        0.0 if field.absorber is None else each[field.absorber]
        for each in (estimate.prior_mean, estimate.prior_precision)
    ]
    scores = np.column_stack([evidence.score + coupling @ values, coupling])
    return field_coordinates(field, evidence, scores, noise, np.array(prior))


def _noise_weights(model: Model, population: Population, place: int, root: FloatArray) -> FloatArray:
    """How the log of a coefficient's information moves with the coordinates, through the noise."""
    for predictor, scalar in population.noise_places(model).items():
        span, prior = population.of_predictor[predictor], population.scalar_priors[scalar]
        if span.start <= place < span.stop and (prior.lower, prior.upper) == (0, np.inf):
            return -2 * root[population.n_linear + scalar]
    return np.zeros(root.shape[1])


def _rescor_map(model: Model, estimate: Estimate) -> FloatArray | None:
    """(7) for residual correlations."""
    if "rescor_map" in estimate.residuals:
        return estimate.residuals["rescor_map"]
    if not isinstance(model.residuals, CorrelatedResponses):
        return None
    # Each row with any information counts as a level that is measured exactly.
    evidence = np.outer(estimate.information.any(axis=(1, 2)), np.full(len(model.responses), 1e6))
    return pair_map([model.residuals.correlation], estimate.residuals["rescor"], evidence)


def _split_swept(
    estimate: Estimate, sweeps: Sequence[Sweep]
) -> tuple[list[FloatArray], FloatArray, FloatArray]:
    """(15) backwards, at the pilot: the unswept effects, `B`, and the population that holds `β'`."""
    unswept, absorbed, values = [], [np.zeros((len(estimate.values), 0))], estimate.values.copy()
    for sweep, effects, covariance in zip(sweeps, estimate.effects, estimate.covariances, strict=True):
        factor = np.linalg.cholesky(covariance)
        swept = np.linalg.solve(factor, effects.T @ sweep.basis).T * sweep.mask
        unswept.append(effects - sweep.basis @ swept @ factor.T)
        absorbed.append((sweep.absorption @ factor)[:, sweep.mask > 0])
        values += absorbed[-1] @ swept[sweep.mask > 0]
    return unswept, np.column_stack(absorbed), values


def _swept_evidence(
    estimate: Estimate, sweeps: Sequence[Sweep], ridge: FloatArray, distance: FloatArray
) -> Iterator[FloatArray]:
    """By block, the information and score that the priors in (17) give each swept direction and column.

    For (6) they count as further levels, which tell an SD to grow where it takes up a coefficient's misfit.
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


def _given_leading(
    information: FloatArray, leading: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """`R` of (8) given the leading entries; the regression on those; their information; `log det R`."""
    size = len(information)
    free = np.setdiff1d(np.arange(size), leading)
    lower = np.linalg.cholesky(positive_definite(information[np.ix_(free, free)]))
    root, effect = np.zeros((size, len(free))), np.zeros((size, size))
    root[free] = solve_triangular(lower, np.eye(len(free)), lower=True).T
    effect[:, leading] = np.eye(size)[:, leading] - root @ (root.T @ information[:, leading])
    marginal = np.zeros(information.shape)
    marginal[np.ix_(leading, leading)] = effect[:, leading].T @ information @ effect[:, leading]
    return root, effect, marginal, -float(np.log(lower.diagonal()).sum())


def _penalised_coordinates(
    population: Population, sds: Sequence[float], marginal: FloatArray, values: FloatArray, effect: FloatArray
) -> tuple[PenalisedCoordinates, ...]:
    """`h`, `g` and `K` of (14), and (6) for the SDs. A term is given the earlier ones, but not the later."""
    information, places, found = marginal.copy(), population.penalised_places, []
    for k in reversed(range(len(places))):
        own, earlier = places[k], np.concatenate([places[k][:0], *places[:k]])
        strengths, vectors = np.linalg.eigh(information[np.ix_(own, own)])
        strengths, score = curved_evidence(strengths, vectors.T @ values[own], sds[k])
        coupling = np.zeros((len(own), population.size))
        coupling[:, earlier] = vectors.T @ information[np.ix_(own, earlier)]
        explained = coupling.T / (strengths + sds[k] ** -2) @ coupling
        prior_precisions = np.repeat(sds[:k], list(map(len, places[:k]))) ** -2.0
        shares = explained.diagonal()[earlier] / (information.diagonal()[earlier] + prior_precisions)
        maps = sd_map(population.penalised[k].sd.parameters[0].prior, sds[k], strengths, score)
        if shares.sum() > OVERLAP:
            information -= explained
            score = score + coupling @ values
        else:
            coupling = coupling[:0]
        found.append(PenalisedCoordinates(strengths, score, coupling, effect[:, own] @ vectors, maps))
    return tuple(found[::-1])


def _block_coordinates(
    block: GroupBlock,
    conditional: Conditional,
    covariance: FloatArray,
    sweep: Sweep,
    from_priors: FloatArray,
    unswept: Sequence[FloatArray],
    values: FloatArray,
    moves: FloatArray,
    sizes: FloatArray,
) -> BlockCoordinates:
    """(6), (7) and (11) to (13) for one block. `moves` are moves of the population by one posterior SD."""
    sds = np.sqrt(covariance.diagonal())
    evidence, scores = column_evidence(conditional.information, conditional.score, covariance)
    levels = np.concatenate([[evidence, scores], from_priors], axis=1)
    sd_maps = [
        sd_map(block.sds[own[0]].prior, sds[own[0]], *levels[:, :, own].reshape(2, -1))
        for own in block.sd_columns
    ]

    level_variances = level_covariances(conditional.information, covariance)
    information, reweight = _shared_if_balanced(conditional.information, level_variances, covariance)
    shifts = conditional.coupling @ moves
    is_coupled = np.sum(shifts * (level_variances @ shifts)) > NEGLIGIBLE
    coupling = reweight @ conditional.coupling if is_coupled else None
    parents = {i: replace(each, coupling=reweight @ each.coupling) for i, each in conditional.parents.items()}
    score = reweight @ conditional.score[:, :, None]
    score += sum(
        (each.coupling @ unswept[i][each.levels, :, None]).sum(axis=0) for i, each in parents.items()
    )
    shares = conditional.noise_shares
    noise_weights = np.divide(shares, sizes**2, out=np.zeros(shares.shape), where=shares > 0)
    return BlockCoordinates(
        np.array(sd_maps),
        pair_map(block.correlations, covariance, evidence),
        information,
        score[:, :, 0] + (0 if coupling is None else coupling @ values),
        coupling,
        parents,
        np.column_stack([np.maximum(1 - shares.sum(axis=1), 0), noise_weights]),
        sweep,
    )


def _shared_if_balanced(
    information: FloatArray, level_variances: FloatArray, covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """`H` of (11), and a factor for `g` that keeps the levels' centres in place if they share it."""
    mean, width = information.mean(axis=0, keepdims=True), len(covariance)
    reweight = (mean + np.linalg.inv(covariance)) @ level_variances
    departure = reweight - np.eye(width)
    imbalance = np.sqrt(max(np.einsum("jab,jba->", departure, departure), 0) / (len(level_variances) * width))
    return (mean, reweight) if imbalance < IMBALANCE_PER_COLUMN * width else (information, np.eye(width))


def scaling_block(model: Model) -> int:
    """Related levels leave the intercept as uncertain as their SD makes it, however many they are."""
    return max((i for i, block in enumerate(model.blocks) if block.covariance), default=len(model.blocks) - 1)


def _population_variance(
    model: Model,
    conditionals: Sequence[Conditional],
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    root: FloatArray,
) -> FloatArray | None:
    """The weights of (10), if the `scaling_block` is not swept, and has few levels or related ones."""
    if not sweeps or sweeps[at := scaling_block(model)].counts.any():
        return None
    if len(model.blocks[at].levels) >= MANY_LEVELS and not model.blocks[at].covariance:
        return None
    last, covariance = conditionals[at], estimate.covariances[at]
    responses = level_covariances(last.information, covariance) @ last.coupling @ root
    # The slope of each coordinate's variance in each of the block's variances.
    slopes = np.square(np.linalg.solve(covariance, responses)).sum(axis=0).T
    weights = slopes / np.maximum(slopes @ covariance.diagonal() / (1 - LEAST_VARIANCE), 1)[:, None]
    return np.column_stack([1 - weights @ covariance.diagonal(), weights])
