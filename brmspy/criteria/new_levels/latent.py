"""The group effects that some rows have to themselves, as one standardised vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.model import Draws, GroupBlock, Model, log_effect_density
from brmspy.prediction.levels import covariance_factor

# Lognormal effects have a long right tail, for which a t with these degrees of freedom stands in.
_LOGNORMAL_FREEDOM = 4.0


@dataclass(frozen=True, eq=False)
class Part:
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

    def factor(self, draws: Draws) -> FloatArray:
        values, columns = draws.blocks[self.position], self.columns
        correlation = values.correlation[:, columns[:, None], columns]
        return covariance_factor(replace(values, sds=values.sds[:, columns], correlation=correlation))


@dataclass(frozen=True, eq=False)
class Latent:
    """The effects are `factor(draws) @ u`. They shift the linear predictors, draws x rows x `predictors`."""

    parts: tuple[Part, ...]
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
        for part in self.parts:
            index, width = part.block.index[self.rows], len(part.columns)
            level = np.searchsorted(part.levels, index).clip(max=len(part.levels) - 1)
            places.append(part.start + level[:, None] * width + np.arange(width))
            values.append(
                part.block.matrix[self.rows][:, part.columns] * (part.levels[level] == index)[:, None]
            )
            targets += [self.predictors.index(part.block.predictors[column]) for column in part.columns]
        return np.hstack(places), np.hstack(values), np.array(targets)

    @cached_property
    def design(self) -> FloatArray:
        """(Rows x predictors) x effects."""
        places, values, targets = self._entries
        design = np.zeros((len(self.rows), len(self.predictors), self.size))
        design[np.arange(len(self.rows))[:, None], targets, places] = values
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

    def information(self, curvature: FloatArray) -> FloatArray:
        return (self._pairs @ curvature.reshape(len(curvature), -1).T).T.reshape(-1, self.size, self.size)

    def effects(self, draws: Draws) -> FloatArray:
        """The draws' own values."""
        own = [
            draws.blocks[part.position].effects[:, part.levels[:, None], part.columns] for part in self.parts
        ]
        return np.hstack([each.reshape(len(each), -1) for each in own])

    def factor(self, draws: Draws) -> FloatArray:
        whole = np.zeros((len(draws.log_prior), self.size, self.size))
        for part in self.parts:
            places = np.arange(self.size)[part.span].reshape(len(part.levels), -1)
            whole[:, places[:, :, None], places[:, None, :]] = part.factor(draws)[:, None]
        return whole

    def log_density(self, draws: Draws, standard: FloatArray) -> FloatArray:
        total = np.zeros(len(standard))
        for part in self.parts:
            values, own = draws.blocks[part.position], part.of(standard)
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
            if (shape := draws.blocks[part.position].shape) is not None:
                freedom = shape[:, None] if part.block.dist == "student" else _LOGNORMAL_FREEDOM
                weight = (freedom + len(part.columns)) / (freedom + (part.of(standard) ** 2).sum(axis=2))
                precision[:, part.span] = np.repeat(np.minimum(weight, 1), len(part.columns), axis=1)
        return precision


def latent_of(model: Model, rows: IntArray, is_new: Sequence[BoolArray]) -> Latent:
    """`is_new` marks, in each block, the levels to integrate over."""
    parts: list[Part] = []
    for position, block in enumerate(model.blocks):
        index = block.index[rows]
        levels = np.unique(index[is_new[position][index]])
        columns = np.flatnonzero([sd.prior.upper > 0 for sd in block.sds])
        if len(levels) and len(columns):
            parts.append(Part(position, block, levels, columns, parts[-1].span.stop if parts else 0))
    return Latent(tuple(parts), rows)
