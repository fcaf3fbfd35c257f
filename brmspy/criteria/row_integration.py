"""One row's likelihood with its own group effects integrated out, given the other rows that share them.

With u the effects of the row's levels and theta all the other parameters,

    p(y_i | y_-i, theta) = Z(theta) / Z_-i(theta),    Z(theta) = integral of p(y, u | theta) du

where Z_-i lacks the row's own factor. Its reciprocal is an importance ratio for leaving the row out
(Vehtari et al. 2016). It varies far less over the draws than 1 / p(y_i | u, theta) does.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.integration import conditional_chunks, proposal
from brmspy.criteria.left_out import INTEGRATION, LeftOut, with_own_levels
from brmspy.criteria.own_area import with_own_areas
from brmspy.criteria.own_effects import (
    ConditionalLikelihood,
    NormalApproximation,
    Omitted,
    OwnEffects,
    batched_product,
    own_effects_of,
    triangular_roots,
)
from brmspy.criteria.pointwise import mean_draw
from brmspy.criteria.psis import likelihood_efficiency, log_mean_exp, smooth
from brmspy.fitting import derive_seed
from brmspy.model import Draws, Model
from brmspy.model.names import markov_fields
from brmspy.posterior import Posterior

# Korobov lattices, for one, two and more dimensions: node j is j * (1, 13, 13^2, ...) / nodes, modulo 1.
NODES, _GENERATOR = (6, 21, 47), 13
# Of the nodes, in SDs of a normal approximation. Six of them then integrate a normal density to within 1%.
_SCALE = 1.6


def rows_sharing_effects(model: Model, row: int) -> IntArray:
    is_shared = np.zeros(model.n_rows, bool)
    for block in model.blocks:
        is_shared |= np.isin(block.index, block.index[row]).reshape(model.n_rows, -1).any(axis=1)
    for _, _, areas in markov_fields(model):
        is_shared |= areas == areas[row]
    return np.flatnonzero(is_shared)


class RowIntegrator:
    def __init__(self, posterior: Posterior, response: int | None) -> None:
        self._posterior, self._model, self._response = posterior, posterior.model, response

    @cached_property
    def _mean(self) -> Draws:
        return mean_draw(self._posterior.draws)

    def __call__(self, row: int) -> LeftOut | None:
        """None if no group effect reaches the row."""
        model, draws, rows = self._model, self._posterior.draws, rows_sharing_effects(self._model, row)
        is_own = [np.isin(np.arange(len(block.levels)), block.index[row]) for block in model.blocks]
        latent = with_own_areas(model, self._mean, own_effects_of(model, rows, is_own), row)
        omitted = Omitted(int(np.searchsorted(rows, row)), self._response)
        if not (latent.size and len(loadings := self._loadings(latent, omitted.place))):
            return None
        rng = np.random.default_rng(derive_seed(self._posterior.sampler.seed, "own effects", str(row)))
        typical = ConditionalLikelihood(model, self._mean, latent, None)
        chunks = conditional_chunks(model, draws, latent, None)
        if typical.is_quadratic and latent.is_normal:
            parts = [_exactly(chunk, omitted, rng) for chunk in chunks]
        else:
            modes = typical.mode(), typical.without(omitted).mode()
            parts = [
                _by_quadrature(chunk, omitted, loadings, [proposal(chunk, *each) for each in modes], rng)
                for chunk in chunks
            ]
        log_likelihood, effects = map(np.concatenate, zip(*parts, strict=True))
        if not np.isfinite(log_likelihood).all():
            return None
        own = with_own_levels(model, draws, row)
        for part in latent.parts:
            part.place(part.of(effects), draws, own, row)
        efficiency = likelihood_efficiency(log_likelihood[None], self._posterior.n_chains)
        smoothed = smooth(-log_likelihood[None], efficiency)
        return LeftOut.weighted(INTEGRATION, own, log_likelihood, smoothed, efficiency)

    def _loadings(self, latent: OwnEffects, place: int) -> FloatArray:
        """Predictors x effects: how the effects move those of the row's predictors that are scored."""
        loadings = latent.design.reshape(len(latent.rows), -1, latent.size)[place]
        is_scored = [
            self._response in (None, self._model.predictors[at].response) for at in latent.predictors
        ]
        return loadings[loadings.any(axis=1) & is_scored]


def _exactly(
    conditional: ConditionalLikelihood, omitted: Omitted, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """For each draw, log p(y_i | y_-i, theta), and effects drawn from p(u | y_-i, theta)."""
    expansion = conditional.expand(conditional.offset, 1.0)
    given = conditional.approximate(expansion, np.ones(1))
    normal = conditional.approximate(conditional.expansion_without(expansion, omitted), np.ones(1))
    # Bayes's rule, at any u: p(y_i | y_-i) = p(y_i | u) p(u | y_-i) / p(u | y).
    scores = batched_product(normal.inverse_root, given.mean - normal.mean)
    log_ratio = given.log_determinant - normal.log_determinant - 0.5 * np.einsum("sk,sk->s", scores, scores)
    alone = conditional.apart(conditional.predictors(given.mean), omitted)[1]
    standard = normal.mean + batched_product(normal.root, rng.standard_normal(normal.mean.shape))
    return alone + log_ratio, batched_product(conditional.factor, standard)


@np.errstate(all="ignore")
def _by_quadrature(
    conditional: ConditionalLikelihood,
    omitted: Omitted,
    loadings: FloatArray,
    normals: Sequence[NormalApproximation],
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """The same for any family, given normal approximations to the effects with the row and without it.

    The row sees the effects only through its predictors. So the integral need only run along Cov(u, eta_i),
    one direction for each predictor, however many effects there are: what is left of u is nearly
    independent of the row, and stays with theta.

    Each approximation spreads one lattice of nodes. One of the two passes through the draw's own effects,
    which makes Z_-i / Z an exact importance ratio: a poor rule adds noise, seen in Pareto k, but no bias.
    """
    own, root = conditional.own_standard(), normals[0].root
    directions = root @ (loadings @ conditional.factor @ root).mT
    size, dimensions = len(own), len(loadings)
    spreads = [_Spread(normal, own, directions) for normal in normals]

    origin = np.zeros((size, dimensions))
    anchor = _choose(np.array([each.log_density(origin) for each in spreads]), rng)
    shift = np.array([each.to_uniform(origin) for each in spreads])[anchor, np.arange(size)]
    count = NODES[min(dimensions, len(NODES)) - 1]
    lattice = np.outer(np.arange(count), [pow(_GENERATOR, k, count) for k in range(dimensions)]) / count
    nodes = np.array([each.from_uniform((shift + step) % 1) for each in spreads for step in lattice])

    log_weights = -np.logaddexp(*(each.log_density(nodes) for each in spreads))
    rest, whole = np.empty((2, len(nodes), size))
    for number, node in enumerate(nodes):
        point = own + batched_product(directions, node)
        others, alone = conditional.apart(conditional.predictors(point), omitted)
        rest[number] = others.sum(axis=1) + conditional.latent.log_density(conditional.draws, point)
        whole[number] = rest[number] + alone
    rest, whole = (np.fmax(each + log_weights, -np.inf) for each in (rest, whole))  # fmax drops NaN.
    chosen = own + batched_product(directions, nodes[_choose(rest, rng), np.arange(size)])
    return log_mean_exp(whole.T) - log_mean_exp(rest.T), batched_product(conditional.factor, chosen)


def _choose(log_weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """One of the first axis for each draw, in proportion to its weight."""
    totals = np.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return np.asarray((totals < rng.random(totals.shape[1]) * totals[-1]).sum(axis=0))


class _Spread:
    """A density over the points `own + directions @ t`, with a normal approximation's centre and scale there.

    Its scores are independent t on 2 degrees of freedom, which has long tails and closed-form quantiles.
    """

    def __init__(self, normal: NormalApproximation, own: FloatArray, directions: FloatArray) -> None:
        whitened = normal.inverse_root @ directions / _SCALE
        precision = whitened.mT @ whitened * (1 + 1e-10 * np.eye(directions.shape[2]))
        self._whiten, self._colour = triangular_roots(precision)
        pull = batched_product(whitened.mT, batched_product(normal.inverse_root, own - normal.mean)) / _SCALE
        self._own_scores = batched_product(self._colour.mT, pull)
        self._log_determinant = np.log(np.diagonal(self._whiten, axis1=1, axis2=2)).sum(axis=1)

    def log_density(self, points: FloatArray) -> FloatArray:
        return self._log_determinant - 1.5 * np.log(2 + self._scores(points) ** 2).sum(axis=-1)

    def to_uniform(self, points: FloatArray) -> FloatArray:
        scores = self._scores(points)
        return 0.5 + scores / (2 * np.sqrt(2 + scores**2))

    def from_uniform(self, uniform: FloatArray) -> FloatArray:
        scores = (2 * uniform - 1) / np.sqrt(2 * uniform * (1 - uniform))
        return batched_product(self._colour, scores - self._own_scores)

    def _scores(self, points: FloatArray) -> FloatArray:
        return self._own_scores + batched_product(self._whiten, points)
