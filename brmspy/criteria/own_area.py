"""A row's own area in `car()`, whose effect given all the others' is normal, and so can be integrated out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria.own_effects import BlockShare, OwnEffects
from brmspy.model import BlockDraws, Draws, GroupBlock, Model
from brmspy.model.names import is_centred, markov_fields
from brmspy.parameters.neighbours import FieldShape, MarkovField
from brmspy.priors.density import is_bounded

UNNOTICED = 0.01
"""In SDs of its prior, how far the intercept may move when one area does."""


@dataclass(frozen=True, eq=False)
class AreaShare(BlockShare):
    """As a block of one level, whose effect is the area's distance from what its neighbours predict."""

    field: MarkovField
    area: int
    moves_field: bool
    """If not, only the independent part is integrated out."""

    def _shape(self, draws: Draws) -> FieldShape:
        shape = self.field.field_shape(draws.values)
        return shape._replace(spatial_sd=shape.spatial_sd * self.moves_field)

    def values(self, draws: Draws) -> BlockDraws:
        (b, a, dependence), own = self._shape(draws), self.field.neighbours
        row, degree = own.structure[[self.area]], own.degrees[self.area]
        field = draws[self.field.key]
        pull = (
            dependence * (field[:, row.indices] @ row.data) + (1 - dependence) * degree * field[:, self.area]
        )
        precision = degree * own.scales[self.area]
        distance = b * pull / precision
        if self.field.independent:
            distance += a * draws[self.field.independent.key][:, self.area]
        sds = np.sqrt(b**2 / precision + a**2)
        return BlockDraws(sds[:, None], np.ones((len(sds), 1, 1)), distance[:, None, None])

    def place(self, effects: FloatArray, draws: Draws, own: Draws, row: int) -> None:
        (b, a, _), move = self._shape(draws), (effects - self.values(draws).effects)[:, 0, 0]
        for part, sd in (self.field, b), (self.field.independent, a):
            if part:
                own[part.key][:, 0] += move * sd / (a**2 + b**2)


def with_own_areas(model: Model, typical: Draws, latent: OwnEffects, row: int) -> OwnEffects:
    for part in _shares(model, typical, row):
        if part.values(typical).sds.all():
            latent = replace(latent, parts=(*latent.parts, replace(part, start=latent.size)))
    return latent


def _shares(model: Model, typical: Draws, row: int) -> Iterator[AreaShare]:
    for position, field, areas in markov_fields(model):
        area, first = int(areas[row]), np.zeros(1, dtype=np.int64)
        block = GroupBlock("", ("",), 0 * areas, 1.0 * (areas == area)[:, None], ("",), (position,), (), ())
        is_free = not field.neighbours.is_intrinsic or area in field.neighbours.islands
        yield AreaShare(
            -1, block, first, first, 0, field, area, is_free or _follows(model, position, field, typical)
        )


def _follows(model: Model, position: int, field: MarkovField, typical: Draws) -> bool:
    """Whether the intercept can keep the sum at zero, by taking one nth of an area's move, unnoticed."""
    predictor, own = model.predictors[position], field.neighbours
    if not is_centred(predictor) or len(own.regions) + len(own.islands) > 1:
        return False
    prior, sd = predictor.coefficients[0].prior, float(field.field_shape(typical.values).spatial_sd[0])
    move = sd / np.sqrt(own.scales[0]) / own.size
    return not is_bounded(prior) and bool(move**2 * prior.normal_approximation()[1] < UNNOTICED**2)
