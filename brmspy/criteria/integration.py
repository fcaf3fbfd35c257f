"""The joint likelihood of some rows, with their own group effects integrated out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from brmspy.criteria.groupings import Grouping
from brmspy.criteria.own_effects import (
    ConditionalLikelihood,
    Expansion,
    NormalApproximation,
    OwnEffects,
    batched_product,
    can_integrate_effects,
    own_effects_of,
)
from brmspy.criteria.pointwise import (
    CHUNK_VALUES,
    in_threads,
    joint_log_likelihood,
    mean_draw,
    row_log_likelihoods,
)
from brmspy.criteria.psis import log_mean_exp
from brmspy.criteria.series_effects import SeriesLikelihood, require_whole_series
from brmspy.display import joined
from brmspy.errors import BrmspyError
from brmspy.families.mixtures import log_total, pick
from brmspy.fitting import derive_seed
from brmspy.model import Draws, Model, select_draws
from brmspy.model.components import log_shares, lots_for
from brmspy.model.memberships import LOTS, membership_groups
from brmspy.model.series import correlated_rows
from brmspy.model.shaped_slopes import has_shaped_slopes
from brmspy.model.term_blocks import as_term_blocks, with_term_blocks
from brmspy.posterior import Posterior

MOST_EFFECTS = 500
# Every draw has its own points, so a few a draw make tens of thousands in all.
POINTS = 8
POINTS_IF_NOT_NORMAL = 32


class Integral(NamedTuple):
    """Log likelihoods, one a draw. The two are equal where the integral has a closed form."""

    estimate: FloatArray
    """Its exponential is unbiased."""
    anchored: FloatArray
    """With the draw's own effects among the points. If the fit saw these rows, its reciprocal is then an
    exact importance ratio for leaving them out, however few the points."""


class Integrator:
    def __init__(self, model: Model, draws: Draws, is_new: Sequence[BoolArray], seed: int) -> None:
        """`is_new` marks, in each block, the levels to integrate over. The others keep their draws."""
        self._model, self._draws, self._is_new, self._seed = model, draws, is_new, seed

    @cached_property
    def _mean(self) -> Draws:
        return mean_draw(self._draws)

    def __call__(self, rows: IntArray, response: int | None = None) -> Integral:
        groups = membership_groups(self._model)
        if groups and np.array_equal(np.sort(rows), np.flatnonzero(groups.index == groups.index[rows[0]])):
            return self._over_components(rows, groups.index[rows[0]])
        return self._over_effects(rows, response)

    def _over_components(self, rows: IntArray, level: int) -> Integral:
        """A whole level of a mixture by group, which may be of any component."""
        shares, lots = log_shares(self._model, self._draws, rows[:1])[..., 0], self._draws[LOTS]
        drawn, parts = pick(shares, lots[:, level]), []
        for k, share in enumerate(shares):
            forced = np.broadcast_to(lots_for(shares, np.full(len(lots), k), 0.5)[:, None], lots.shape)
            given = Integrator(self._model, self._draws.replacing({LOTS: forced}), self._is_new, self._seed)
            estimate, anchored = given._over_effects(rows, None)
            parts.append(share + np.array([estimate, np.where(drawn == k, anchored, estimate)]))
        return Integral(*log_total(np.array(parts)))

    def _over_effects(self, rows: IntArray, response: int | None) -> Integral:
        latent = own_effects_of(self._model, rows, self._is_new)
        if not latent.size:
            total = joint_log_likelihood(self._model, self._draws, rows, response)
            return Integral(total, total)
        typical = _likelihood_of(self._model)(self._model, self._mean, latent, response)
        chunks = conditional_chunks(self._model, self._draws, latent, response)
        if typical.is_quadratic and latent.is_normal:
            exact = np.concatenate([_closed_form(chunk) for chunk in chunks])
            return Integral(exact, exact)
        mode, expansion = typical.mode()
        rng = np.random.default_rng([self._seed, int(rows[0]), 0 if response is None else response + 1])
        return Integral(*np.hstack([_sampled(chunk, mode, expansion, rng) for chunk in chunks]))

    def one_by_one(self, rows: IntArray, response: int | None) -> FloatArray:
        """Rows x draws: the estimate for each row on its own. A few rows, which share their new levels."""
        latent = own_effects_of(self._model, rows, self._is_new)
        if not latent.size:
            return row_log_likelihoods(self._model, self._draws, rows, response)
        if len(rows) > 1 and latent.is_normal and len(latent.predictors) == 1:
            conditional = ConditionalLikelihood(self._model, self._draws, latent, response)
            if conditional.is_quadratic:
                return np.ascontiguousarray(_closed_form_by_row(conditional).T)
        return np.array([self(row, response).estimate for row in rows[:, None]])


def _likelihood_of(model: Model) -> type[ConditionalLikelihood]:
    return SeriesLikelihood if correlated_rows(model) else ConditionalLikelihood


def require_few_effects(model: Model, units: Sequence[IntArray], is_new: Sequence[BoolArray]) -> None:
    for rows in units:
        if len(rows) > 1 and (size := own_effects_of(model, rows, is_new).size) > MOST_EFFECTS:
            raise BrmspyError(
                f"One held-out group has {size} group effects of its own, and at most {MOST_EFFECTS} can be "
                "integrated out together. Hold out a finer grouping factor, or score row by row with "
                "kfold(group=..., joint=False)."
            )


def conditional_chunks(
    model: Model, draws: Draws, latent: OwnEffects, response: int | None
) -> Iterator[ConditionalLikelihood]:
    """A few draws at a time."""
    width = len(latent.predictors) * (latent.size if has_shaped_slopes(model) else len(latent.predictors))
    step = max(1, CHUNK_VALUES // max(len(latent.rows) * width, latent.size**2))
    for start in range(0, len(draws), step):
        yield _likelihood_of(model)(model, select_draws(draws, slice(start, start + step)), latent, response)


def _closed_form(conditional: ConditionalLikelihood) -> FloatArray:
    """Laplace's formula, which is exact for a normal prior and a quadratic log-likelihood."""
    normal = conditional.approximate(conditional.expand(conditional.offset, 1.0), np.ones(1))
    return (
        conditional.log_likelihood(normal.mean) - 0.5 * (normal.mean**2).sum(axis=1) + normal.log_determinant
    )


def _closed_form_by_row(conditional: ConditionalLikelihood) -> FloatArray:
    """The same for each row alone, to whose one predictor all the effects add a single normal term."""
    offset, spread = conditional.offset, conditional.latent.design @ conditional.factor
    variance, expansion = np.einsum("srk,srk->sr", spread, spread), conditional.expand(offset, 1.0)
    curvature = expansion.curvature[:, :, 0, 0]
    gain = 1 + curvature * variance
    pull = (expansion.slope[:, :, 0] - curvature * offset[:, :, 0]) / gain
    at_mode = conditional.by_row(offset + (pull * variance)[:, :, None])
    return at_mode - 0.5 * (pull**2 * variance + np.log(gain))


def _sampled(
    conditional: ConditionalLikelihood, mode: FloatArray, expansion: Expansion, rng: np.random.Generator
) -> FloatArray:
    """Importance sampling from a t around each draw's own normal approximation."""
    latent, draws = conditional.latent, conditional.draws
    normal = proposal(conditional, mode, expansion)
    freedom, shape = _freedom(latent), normal.mean.shape
    constant = gammaln((freedom + latent.size) / 2) - gammaln(freedom / 2)
    constant = constant - latent.size / 2 * np.log(freedom * np.pi) - normal.log_determinant

    def log_ratio(point: FloatArray, noise: FloatArray) -> FloatArray:
        proposed = constant - (freedom + latent.size) / 2 * np.log1p((noise**2).sum(axis=1) / freedom)
        return conditional.log_likelihood(point) + latent.log_density(draws, point) - proposed

    own = conditional.own_standard()
    ratios = [log_ratio(own, batched_product(normal.inverse_root, own - normal.mean))]
    for _ in range(POINTS if latent.is_normal else POINTS_IF_NOT_NORMAL):
        noise = rng.standard_normal(shape) * np.sqrt(freedom / rng.chisquare(freedom, (shape[0], 1)))
        ratios.append(log_ratio(normal.mean + batched_product(normal.root, noise), noise))
    stacked = np.array(ratios).T
    return np.array([log_mean_exp(stacked[:, 1:]), log_mean_exp(stacked)])


def proposal(
    conditional: ConditionalLikelihood, mode: FloatArray, expansion: Expansion
) -> NormalApproximation:
    latent, draws = conditional.latent, conditional.draws
    start = np.broadcast_to(mode, (len(draws.log_prior), latent.size))
    normal = conditional.approximate(expansion, latent.precision(draws, start))
    if latent.is_normal:
        return normal
    return conditional.approximate(expansion, latent.precision(draws, normal.mean))


def _freedom(latent: OwnEffects) -> float:
    """Long tails bound the ratios, but in many dimensions they would waste most of the points."""
    return latent.size + (4.0 if latent.is_normal else 2.0)


def group_lpd(posterior: Posterior, grouping: Grouping, response: int | None) -> FloatArray:
    """Each group's log predictive density with nothing left out, but with new effects. NaN if unknown."""
    if keeps_own_effects(posterior.model, grouping):
        return np.full(len(grouping.levels), np.nan)
    integrate = group_integrator(posterior, grouping)
    found = in_threads(posterior, lambda rows: integrate(rows, response).estimate, grouping.members())
    return np.array([log_mean_exp(each) for each in found])


def own_levels(model: Model, grouping: Grouping) -> list[BoolArray]:
    """In each block, the levels that occur in one group only: the group itself, and what is nested in it."""
    found = []
    for block in model.blocks:
        owner = np.zeros(len(block.levels), np.int64)
        owner[block.index.T] = grouping.index
        strays = owner[block.index.T] != grouping.index
        found.append(np.bincount(block.index.T[strays], minlength=len(block.levels)) == 0)
    return found


def keeps_own_effects(model: Model, grouping: Grouping) -> bool:
    """Whether the groups have effects that only a refit can make new."""
    if can_integrate_effects(model):
        return False
    return any(each.any() for each in own_levels(with_term_blocks(model), grouping))


def conditioning(model: Model, grouping: Grouping) -> str:
    """What is being predicted, in words."""
    model = with_term_blocks(model)
    is_own = dict(zip((block.group for block in model.blocks), own_levels(model, grouping), strict=True))
    text = f"The rows of each level of {grouping.name} are scored jointly, as those of a new level."
    if integrated := [group for group, mask in is_own.items() if mask.all()]:
        text += f" The effects of {joined(integrated)} are integrated out."
    if related := [block.group for block in model.blocks if block.covariance and block.group in integrated]:
        text += f" A level of {joined(related)} is predicted from its relatives."
    if given := [group for group, mask in is_own.items() if not mask.all()]:
        text += f" The scores are conditional on the effects of {joined(given)}, whose levels are known."
    return text


def group_integrator(posterior: Posterior, grouping: Grouping) -> Integrator:
    require_whole_series(posterior.model, grouping)
    model, draws = as_term_blocks(posterior.model, posterior.draws)
    is_own, seed = own_levels(model, grouping), derive_seed(posterior.sampler.seed, "effects")
    require_few_effects(model, grouping.members(), is_own)
    if groups := membership_groups(model):
        # Where a group holds several levels of the mixture, their components are drawn anew.
        levels = distinct_rows([grouping.index, groups.index], len(groups.index)).first
        is_alone = np.bincount(groups.index[levels], minlength=len(groups.levels)) == 1
        if np.bincount(grouping.index[levels]).max() > 1:
            fresh = np.random.default_rng(seed).random(draws[LOTS].shape)
            draws = draws.replacing({LOTS: np.where(is_alone, fresh, draws[LOTS])})
    return Integrator(model, draws, is_own, seed)
