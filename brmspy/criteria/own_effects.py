"""The group effects that some rows have to themselves, and the rows' log-likelihood given them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from brmspy.arrays import BoolArray, FloatArray, IntArray, by_member
from brmspy.model import BlockDraws, Draws, GroupBlock, Model, log_effect_density, take_observations
from brmspy.model.copula import Copula
from brmspy.model.latent import entangled, has_views, is_quadratic, products_of
from brmspy.model.marginal import Marginal
from brmspy.model.predictors import distributional, stand_in_predictor
from brmspy.model.residuals import Outcome
from brmspy.model.shaped_slopes import shaped_slopes
from brmspy.prediction.new_levels import covariance_factor

# Lognormal effects have a long right tail, for which a t with these degrees of freedom stands in.
_LOGNORMAL_FREEDOM = 4.0


@dataclass(frozen=True, eq=False)
class BlockShare:
    """One block's share of the vector: level by level, the columns whose SD is not fixed at zero."""

    position: int
    block: GroupBlock
    levels: IntArray
    columns: IntArray
    start: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.levels) * len(self.columns))

    def of(self, vector: FloatArray) -> FloatArray:
        """Draws x levels x columns."""
        return vector[:, self.span].reshape(len(vector), len(self.levels), len(self.columns))

    def values(self, draws: Draws) -> BlockDraws:
        return draws.blocks[self.position]

    def place(self, effects: FloatArray, draws: Draws, own: Draws, row: int) -> None:
        """Write effects, less their centre, into `own`: the `draws` narrowed to one row's levels."""
        members = np.searchsorted(self.levels, np.ravel(self.block.index[row]))
        self.values(own).effects[:, :, self.columns] = (self.centre(draws) + effects)[:, members]

    def factor(self, draws: Draws) -> FloatArray:
        values, columns = self.values(draws), self.columns
        correlation = values.correlation[:, columns[:, None], columns]
        return covariance_factor(replace(values, sds=values.sds[:, columns], correlation=correlation))

    @cached_property
    def given_others(self) -> tuple[FloatArray, FloatArray] | None:
        """Of related levels: the weights that give their mean, and a root of their covariance."""
        return None if self.block.related is None else self.block.related.given_others(self.levels)

    def centre(self, draws: Draws) -> FloatArray | float:
        """Draws x levels x columns: the mean of the effects, given those of all other levels."""
        if self.given_others is None:
            return 0.0
        effects = draws.blocks[self.position].effects
        return np.stack([effects[:, :, k] @ self.given_others[0].T for k in self.columns], axis=2)


@dataclass(frozen=True, eq=False)
class OwnEffects:
    """The effects, less their parts' centres, are `factor(draws) @ u`.

    They shift the linear predictors, draws x rows x `predictors`.
    """

    parts: tuple[BlockShare, ...]
    rows: IntArray

    @property
    def size(self) -> int:
        return self.parts[-1].span.stop if self.parts else 0

    @property
    def is_normal(self) -> bool:
        return all(part.block.dist == "gaussian" for part in self.parts)

    @cached_property
    def predictors(self) -> list[int]:
        return sorted({part.block.predictors[column] for part in self.parts for column in part.columns})

    @cached_property
    def _entries(self) -> tuple[IntArray, FloatArray, IntArray]:
        """Rows x columns of places in the vector and of design values; and each column's predictor."""
        places, values, targets = [], [], []
        members = [(part, *each) for part in self.parts for each in by_member(part.block)]
        for part, levels, matrix in members:
            index, width = levels[self.rows], len(part.columns)
            level = np.searchsorted(part.levels, index).clip(max=len(part.levels) - 1)
            places.append(part.start + level[:, None] * width + np.arange(width))
            values.append(matrix[self.rows][:, part.columns] * (part.levels[level] == index)[:, None])
            targets += [self.predictors.index(part.block.predictors[column]) for column in part.columns]
        return np.hstack(places), np.hstack(values), np.array(targets)

    @cached_property
    def design(self) -> FloatArray:
        """(Rows x predictors) x effects."""
        places, values, targets = self._entries
        design = np.zeros((len(self.rows), len(self.predictors), self.size))
        np.add.at(design, (np.arange(len(self.rows))[:, None], targets, places), values)
        return design.reshape(-1, self.size)

    @cached_property
    def _pairs(self) -> sparse.coo_array:
        """Takes every row's curvature in the predictors to the curvature in the effects, both flattened."""
        places, values, targets = self._entries
        count = len(self.predictors)
        source = (np.arange(len(self.rows))[:, None, None] * count + targets[:, None]) * count + targets
        target = places[:, :, None] * self.size + places[:, None, :]
        products = values[:, :, None] * values[:, None, :]
        shape = (self.size**2, len(self.rows) * count**2)
        return sparse.coo_array((products.ravel(), (target.ravel(), source.ravel())), shape=shape).tocsr()

    def shift(self, effects: FloatArray) -> FloatArray:
        return (effects @ self.design.T).reshape(len(effects), len(self.rows), -1)

    def score(self, slopes: FloatArray) -> FloatArray:
        """From draws x rows x predictors of slopes in the predictors, those in the effects."""
        return slopes.reshape(len(slopes), -1) @ self.design

    def under(self, model: Model, draws: Draws) -> OwnEffects:
        """With these draws' own design, if a shaped slope makes it depend on them."""
        slopes = [(p, s) for p in self.parts for s in shaped_slopes(model, p.block) if s.column in p.columns]
        if not slopes:
            return self
        stretch = np.ones((len(draws), len(self.rows), self.size))
        for part, slope in slopes:
            places = part.start + np.flatnonzero(np.tile(part.columns == slope.column, len(part.levels)))
            stretch[:, :, places] = slope.stretch(draws.values, self.rows)[:, :, None]
        return _StretchedEffects(self.parts, self.rows, self.design * stretch.repeat(len(self.predictors), 1))

    def information(self, curvature: FloatArray) -> FloatArray:
        return (self._pairs @ curvature.reshape(len(curvature), -1).T).T.reshape(-1, self.size, self.size)

    def effects(self, draws: Draws) -> FloatArray:
        """The draws' own values, less their centres."""
        own = [
            part.values(draws).effects[:, part.levels[:, None], part.columns] - part.centre(draws)
            for part in self.parts
        ]
        return np.hstack([each.reshape(len(each), -1) for each in own])

    def factor(self, draws: Draws) -> FloatArray:
        whole = np.zeros((len(draws.log_prior), self.size, self.size))
        for part in self.parts:
            if part.given_others:
                whole[:, part.span, part.span] = np.kron(part.given_others[1][None], part.factor(draws))
                continue
            places = np.arange(self.size)[part.span].reshape(len(part.levels), -1)
            whole[:, places[:, :, None], places[:, None, :]] = part.factor(draws)[:, None]
        return whole

    def log_density(self, draws: Draws, standard: FloatArray) -> FloatArray:
        total = np.zeros(len(standard))
        for part in self.parts:
            values, own = part.values(draws), part.of(standard)
            if values.shape is None:
                total -= 0.5 * (np.einsum("sjk,sjk->s", own, own) + own[0].size * np.log(2 * np.pi))
                continue
            width = len(part.columns)
            block = replace(part.block, sds=tuple(part.block.sds[column] for column in part.columns))
            identity = np.eye(width)[None]
            unscaled = replace(values, sds=np.ones((1, width)), correlation=identity, effects=own)
            total += log_effect_density(block, unscaled).sum(axis=1)
        return total

    def precision(self, draws: Draws, standard: FloatArray) -> FloatArray:
        """Of the normal density that touches the effects' own at `standard`: less, far out in a tail."""
        precision = np.ones(standard.shape)
        for part in self.parts:
            if (shape := part.values(draws).shape) is not None:
                freedom = shape[:, None] if part.block.dist == "student" else _LOGNORMAL_FREEDOM
                weight = (freedom + len(part.columns)) / (freedom + (part.of(standard) ** 2).sum(axis=2))
                precision[:, part.span] = np.repeat(np.minimum(weight, 1), len(part.columns), axis=1)
        return precision


@dataclass(frozen=True, eq=False)
class _StretchedEffects(OwnEffects):
    designs: FloatArray
    """One for each draw."""

    @cached_property
    def design(self) -> FloatArray:
        return self.designs

    def shift(self, effects: FloatArray) -> FloatArray:
        return batched_product(self.design, effects).reshape(len(effects), len(self.rows), -1)

    def score(self, slopes: FloatArray) -> FloatArray:
        return batched_product(self.design.mT, slopes.reshape(len(slopes), -1))

    def information(self, curvature: FloatArray) -> FloatArray:
        by_row = self.design.reshape(len(self.design), len(self.rows), -1, self.size)
        return self.design.mT @ (curvature @ by_row).reshape(self.design.shape)


def can_integrate_effects(model: Model) -> bool:
    """Not if they bear on more than the predictors of the rows that are scored."""
    return not (has_views(model) or any(each.group for _, each in products_of(model)))


def own_effects_of(model: Model, rows: IntArray, is_new: Sequence[BoolArray]) -> OwnEffects:
    """`is_new` marks, in each block, the levels to integrate over."""
    parts: list[BlockShare] = []
    if not can_integrate_effects(model):
        return OwnEffects((), rows)
    for position, block in enumerate(model.blocks):
        index = block.index[rows]
        levels = np.unique(index[is_new[position][index]])
        columns = np.flatnonzero([sd.prior.upper > 0 for sd in block.sds])
        if len(levels) and len(columns):
            parts.append(BlockShare(position, block, levels, columns, parts[-1].span.stop if parts else 0))
    return OwnEffects(tuple(parts), rows)


_MOST_NEWTON_STEPS = 60
_MOST_HALVINGS = 30
_SETTLED = 1e-3
_MOST_SMALL = 12


class Expansion(NamedTuple):
    """Each row's log-likelihood, to second order in the linear predictors: `slope x - x' curvature x / 2`."""

    slope: FloatArray
    curvature: FloatArray


class NormalApproximation(NamedTuple):
    """Of the standardised effects: `mean + root @ z`, with `root` upper triangular."""

    mean: FloatArray
    root: FloatArray
    inverse_root: FloatArray

    @property
    def log_determinant(self) -> FloatArray:
        return np.log(np.diagonal(self.root, axis1=1, axis2=2)).sum(axis=1)


def batched_product(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def solve(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0], float)


def triangular_roots(precision: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For each draw, the upper triangular R with R'R = `precision`; and its inverse.

    Row by row, over all the draws at once: for small matrices, LAPACK's call for each costs far more.
    """
    if precision.shape[1] > _MOST_SMALL:
        upper = np.asarray(np.linalg.cholesky(precision), float).mT
        return upper, np.linalg.inv(upper).astype(float)
    matrix = np.ascontiguousarray(precision.transpose(1, 2, 0))
    upper, inverse = np.zeros((2, *matrix.shape))
    for k in range(len(matrix)):
        row = matrix[k, k:] - np.einsum("is,ijs->js", upper[:k, k], upper[:k, k:])
        upper[k, k:] = row / np.sqrt(row[0])
        inverse[k, k] = 1 / upper[k, k]
        inverse[:k, k] = -np.einsum("ijs,js->is", inverse[:k, :k], upper[:k, k]) * inverse[k, k]
    return upper.transpose(2, 0, 1), inverse.transpose(2, 0, 1)


class Omitted(NamedTuple):
    """A row, by its place among those that share the effects; or one response's part of that row."""

    place: int
    response: int | None


class ConditionalLikelihood:
    """Under each draw of everything but the effects in `latent`."""

    def __init__(self, model: Model, draws: Draws, latent: OwnEffects, response: int | None) -> None:
        latent = latent.under(model, draws)
        self.draws, self.latent, self.factor = draws, latent, latent.factor(draws)
        self._model, self._omitted = model, cast(Omitted | None, None)
        self._observations = {
            position: take_observations(each.observations, latent.rows)
            for position, each in enumerate(model.responses)
            if response in (None, position)
        }
        self._given = {
            position: stand_in_predictor(model, draws, position, latent.rows)
            for position, each in enumerate(model.predictors)
            if each.response in self._observations or model.design.latent
        }
        self.offset = -latent.shift(latent.effects(draws))
        for column, position in enumerate(latent.predictors):
            self.offset[:, :, column] += self._given.get(position, 0.0)

    def without(self, omitted: Omitted) -> ConditionalLikelihood:
        rest = copy(self)
        rest._omitted = omitted
        return rest

    @property
    def is_quadratic(self) -> bool:
        """Whether the effects move only the means of normal distributions that are observed in full."""
        model = self._model
        if isinstance(model.residuals, Copula):
            return False
        unknown = [k for k in entangled(model) if not model.design.latent[k].group]
        if unknown and not is_quadratic(model, range(len(model.responses)), unknown):
            return False
        return all(
            (response := self._model.responses[owner]).predictors.get("mu") == position
            and response.family.normal_scale is not None
            and response.family.link("mu").name == "identity"
            and (seen := self._observations[owner]).has_only("weights", "se", "censoring", "interval_end")
            and (seen.censoring is None or not seen.censoring.any())
            for position in self.latent.predictors
            if (owner := self._model.predictors[position].response) in self._observations
        )

    def predictors(self, standard: FloatArray) -> FloatArray:
        return self.offset + self.latent.shift(batched_product(self.factor, standard))

    def by_row(self, predictors: FloatArray) -> FloatArray:
        if self._omitted is None:
            return self._of_responses(predictors, self._observations)
        return self.apart(predictors, self._omitted)[0]

    def apart(self, predictors: FloatArray, omitted: Omitted) -> tuple[FloatArray, FloatArray]:
        """Each row's log-likelihood without what is omitted; and the log-likelihood of that."""
        rest = self._of_responses(predictors, self._observations)
        if omitted.response is None:
            alone, rest[:, omitted.place] = rest[:, omitted.place].copy(), 0.0
        else:
            alone = self._of_responses(predictors, [omitted.response])[:, omitted.place]
            rest[:, omitted.place] -= alone
        return rest, alone

    def _of_responses(self, predictors: FloatArray, responses: Iterable[int]) -> FloatArray:
        model, values = self._model, self.draws.values
        moved = self._given | dict(zip(self.latent.predictors, np.moveaxis(predictors, 2, 0), strict=True))
        if model.design.latent:
            rows = Marginal(model, values, self.latent.rows, moved.__getitem__, None, distributional)
            return rows.log_likelihood(list(responses))
        outcomes = [
            Outcome(
                position,
                model.responses[position].family,
                self._observations[position],
                distributional(model, position, moved.__getitem__, values, self.latent.rows),
            )
            for position in responses
        ]
        return model.residuals.log_likelihood(outcomes, values)

    def log_likelihood(self, standard: FloatArray) -> FloatArray:
        return np.fmax(self.by_row(self.predictors(standard)).sum(axis=1), -np.inf)  # fmax drops NaN.

    @np.errstate(all="ignore")
    def expand(self, at: FloatArray, relative_step: float) -> Expansion:
        """By central differences, which serve every family and are exact for a quadratic."""
        count = at.shape[2]
        spreads = (np.abs(self.latent.design) @ np.abs(self.factor).mean(axis=0)).reshape(
            -1, count, self.latent.size
        )
        sizes = np.sqrt((spreads**2).sum(axis=2).mean(axis=0))
        # The SDs may be so small that a step of their size would be lost in rounding.
        sizes = relative_step * np.maximum(sizes, 1e-6 * np.abs(at[0]).mean(axis=0) + 1e-100)
        centre = self.by_row(at)
        if self.is_quadratic:
            # Any step is exact, and a gross outlier's likelihood would swallow a small one.
            sizes *= np.sqrt(np.abs(_finite(centre)).max(initial=1.0))
        steps = np.diag(sizes)
        above, below = (np.stack([self.by_row(at + sign * step) for step in steps], 2) for sign in (1, -1))
        bends = 2 * centre[:, :, None] - above - below
        curvature = (bends / sizes**2)[..., None] * np.eye(count)
        for i, j in combinations(range(count), 2):
            both = 2 * centre - self.by_row(at + steps[i] + steps[j]) - self.by_row(at - steps[i] - steps[j])
            cross = (both - bends[..., i] - bends[..., j]) / (2 * sizes[i] * sizes[j])
            curvature[..., i, j] = curvature[..., j, i] = cross
        gradient = (above - below) / (2 * sizes)
        if not self.is_quadratic:
            gradient, curvature = _finite(gradient), _positive_part(_finite(curvature))
        return Expansion(gradient + batched_product(curvature, at), curvature)

    def expansion_without(self, expansion: Expansion, omitted: Omitted) -> Expansion:
        """Of a quadratic log-likelihood, from that of all the rows."""
        if omitted.response is not None:
            return self.without(omitted).expand(self.offset, 1.0)
        slope, curvature = (each.copy() for each in expansion)
        slope[:, omitted.place] = curvature[:, omitted.place] = 0.0
        return Expansion(slope, curvature)

    def approximate(self, expansion: Expansion, precision: FloatArray) -> NormalApproximation:
        """The effects' posterior under that likelihood and a normal prior."""
        pull = expansion.slope - batched_product(expansion.curvature, self.offset)
        score = batched_product(self.factor.mT, self.latent.score(pull))
        information = self.factor.mT @ self.latent.information(expansion.curvature) @ self.factor
        diagonal = np.arange(self.latent.size)
        information[:, diagonal, diagonal] += precision + 1e-12 * information[:, diagonal, diagonal]
        inverse_root, root = triangular_roots(information)
        return NormalApproximation(batched_product(root, batched_product(root.mT, score)), root, inverse_root)

    def mode(self) -> tuple[FloatArray, Expansion]:
        """Of a single draw's standardised effects, by Newton's method; and the expansion there."""
        starts = [np.zeros((1, self.latent.size)), self.own_standard()]
        point = max(
            starts, key=lambda start: self._objective(start, self.latent.precision(self.draws, start))
        )
        for _ in range(_MOST_NEWTON_STEPS):
            expansion = self.expand(self.predictors(point), 1e-3)
            precision = self.latent.precision(self.draws, point)
            step = self.approximate(expansion, precision).mean - point
            height = self._objective(point, precision)
            for _ in range(_MOST_HALVINGS):
                if (reached := self._objective(point + step, precision)) >= height:
                    break
                step /= 2
            if not reached - height > _SETTLED:
                break
            point = point + step
        return point, expansion

    def own_standard(self) -> FloatArray:
        return solve(self.factor, self.latent.effects(self.draws))

    def _objective(self, point: FloatArray, precision: FloatArray) -> float:
        return float(self.log_likelihood(point)[0] - 0.5 * (precision * point**2).sum())


def _finite(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), values, 0.0)


def _positive_part(matrices: FloatArray) -> FloatArray:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.mT
