"""Every parameter of a model, declared once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.families.special import log_normal_density
from brmspy.model.baselines import declare_baselines
from brmspy.model.categories import declare_correlations
from brmspy.model.latent import declare_latent
from brmspy.model.mixtures import declare_shares
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import (
    bound_terms,
    column_labels,
    is_centred,
    level_names,
    owner_of,
    predictor_tag,
    scalar_key,
)
from brmspy.model.shrinkage import declare_shrinkage
from brmspy.model.thresholds import declare_thresholds
from brmspy.parameters.declarations import (
    Arrays,
    Centring,
    Correlations,
    Declaration,
    Move,
    Scalars,
    Simplex,
    cholesky_factors,
)
from brmspy.parameters.naming import (
    BCS,
    BSP,
    COR,
    FAMILY,
    FAMILY_PLACE,
    GROUP_LEVEL,
    GROUP_SHAPE_PLACE,
    SD,
    B,
    Entry,
    Owner,
    ParameterClass,
    Quantity,
    R,
)

_SHAPES = {"student": "df", "lognormal": "sdlog"}
_DECLARED: WeakKeyDictionary[Model, tuple[Declaration, ...]] = WeakKeyDictionary()


def declarations(model: Model) -> tuple[Declaration, ...]:
    """Each comes after those that its prior depends on."""
    if model not in _DECLARED:
        scalars = list({each.key: each for each in _family_parameters(model)}.values())  # A nu may be shared.
        sigmas = [each for each in scalars if each.entries[0].class_ == "sigma"]
        _DECLARED[model] = (
            *(each for position in range(len(model.predictors)) for each in _predictor(model, position)),
            *scalars,
            *declare_shrinkage(model, {each.key: each for each in scalars}),
            *family_simplexes(model),
            *declare_correlations(model),
            *declare_latent(model),
            *(each for position in range(len(model.blocks)) for each in _block(model, position)),
            *model.residuals.declare([response.name for response in model.responses], sigmas),
        )
    return _DECLARED[model]


def family_simplexes(model: Model) -> list[Simplex]:
    baselines = (each for at in range(len(model.responses)) for each in declare_baselines(model, at))
    return [*declare_shares(model), *baselines]


def _predictor(model: Model, position: int) -> Iterator[Declaration]:
    predictor, owner, tag = (
        model.predictors[position],
        owner_of(model, position),
        predictor_tag(model, position),
    )
    design, terms = predictor.design, bound_terms(model, position)
    kinds = {kind.name: kind for each in terms for kind in each.term.classes} | {BCS.name: BCS, BSP.name: BSP}
    entries = [
        owner.entry(kinds.get(class_, B), coef)
        for coef, class_ in zip(design.coefs, design.classes, strict=True)
    ]
    centring = None
    if is_centred(predictor):
        weights = np.outer(design.centres, np.arange(len(entries)) == 0)
        centring = Centring(f"b_{tag}", weights, [owner.centred()])
    yield Scalars(f"b_{tag}", f"coefficients of {tag}", predictor.coefficients, entries, centring=centring)
    yield from (declared for each in terms for declared in each.declared.values())


def _family_parameters(model: Model) -> Iterator[Scalars]:
    dpars = list(dict.fromkeys(dpar for response in model.responses for dpar in response.scalars))
    for position, response in enumerate(model.responses):
        for dpar, each in response.scalars.items():
            if dpar in response.equated:
                continue
            kind = ParameterClass(dpar, FAMILY_PLACE + dpars.index(dpar), FAMILY)
            entry = Entry(each.name, kind, each.name, each.name, "", "", dpar, response.name)
            yield Scalars.single(scalar_key(model, position, dpar), "a parameter of the family", each, entry)
        yield from declare_thresholds(model, position)


class BlockKeys(NamedTuple):
    sds: str
    correlation: str
    effects: str


@dataclass(frozen=True, eq=False)
class BlockDraws:
    """One block's part of the draws."""

    sds: FloatArray
    """Draws x columns."""
    correlation: FloatArray
    """Draws x columns x columns, zero outside the block's correlated sets."""
    effects: FloatArray
    """Draws x levels x columns."""
    shape: FloatArray | None = None

    @staticmethod
    def keys(position: int) -> BlockKeys:
        return BlockKeys(*(f"{stem}_{position + 1}" for stem in ("sd", "cor", "r")))

    @classmethod
    def of(cls, draws: Arrays, position: int) -> BlockDraws:
        keys = cls.keys(position)
        shapes = (draws.get(f"{stem}_{position + 1}") for stem in _SHAPES.values())
        shape = next((each for each in shapes if each is not None), None)
        return cls(draws[keys.sds], draws[keys.correlation], draws[keys.effects], shape)


def shape_key(block: GroupBlock, position: int) -> str:
    return f"{_SHAPES[block.dist]}_{position + 1}"


def _block(model: Model, position: int) -> Iterator[Declaration]:
    block, keys, where = model.blocks[position], BlockDraws.keys(position), f"block {position + 1}"
    labels, group, owners = (
        column_labels(model, block),
        block.group,
        [owner_of(model, k) for k in block.predictors],
    )
    entries = [
        Entry(sd.name, SD, f"sd({label})", f"sd_{group}", group, coef, owner.dpar, owner.resp)
        for sd, label, coef, owner in zip(block.sds, labels, block.coefs, owners, strict=True)
    ]
    sds = Scalars(keys.sds, f"SDs of {where}", block.sds, entries)
    yield sds
    pairs = [
        [
            Entry(
                f"cor_{group}__{labels[i]}__{labels[j]}",
                COR,
                f"cor({labels[i]},{labels[j]})",
                f"cor_{group}",
                group,
            )
            for i, j in each.pairs
        ]
        for each in block.correlations
    ]
    yield Correlations(
        keys.correlation, f"correlations in {where}", block.correlations, pairs, len(labels), [sds]
    )
    if block.shape is not None:
        name, class_ = block.shape.name, _SHAPES[block.dist]
        kind = ParameterClass(class_, GROUP_SHAPE_PLACE + (class_ != "df"), GROUP_LEVEL)
        yield Scalars.single(
            shape_key(block, position),
            f"{class_} of the effects of {where}",
            block.shape,
            Entry(name, kind, class_, name, group),
        )
    yield GroupEffects(keys.effects, f"effects of {where}", block, position, owners)


@dataclass(frozen=True, eq=False)
class GroupEffects(Declaration):
    block: GroupBlock
    position: int
    owners: Sequence[Owner]
    """Of each column."""

    is_latent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.block.levels), len(self.block.coefs)

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        group, levels = self.block.group, level_names(self.block.levels)
        for k, coef, columns in self.block.named_effects(draws[self.key]):
            owner = self.owners[k]
            stem = f"r_{group}{'_' * bool(owner.suffix)}{owner.suffix}"
            for level, column in zip(levels, columns.T, strict=True):
                name = f"{stem}[{level},{coef}]"
                yield Quantity(name, R, name, "", group, coef, owner.dpar, owner.resp, values=column)

    def log_prior(self, draws: Arrays) -> FloatArray:
        return log_effect_density(self.block, BlockDraws.of(draws, self.position)).sum(axis=1)

    def typical(self) -> FloatArray:
        return np.zeros(self.shape)

    def moved(self, move: Move) -> FloatArray:
        sds = BlockDraws.keys(self.position).sds
        columns = zip(move.old[self.key].transpose(2, 0, 1), move.old[sds].T, move.new[sds].T, strict=True)
        return np.stack([move.scaled(*each) for each in columns], axis=2)


def log_effect_density(block: GroupBlock, values: BlockDraws) -> FloatArray:
    """Draws x levels. Effects whose SD is constant at zero are no parameters, and add nothing."""
    free = np.flatnonzero([sd.prior.upper > 0 for sd in block.sds])
    root = values.sds[:, free, None] * cholesky_factors(values.correlation, free)
    standard = values.effects[:, :, free] @ np.linalg.inv(root).mT
    log_determinant = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    if related := block.related:  # Each level is then given those before it.
        standard = related.whitened(standard)
        log_determinant = log_determinant + len(free) * np.log(related.root.diagonal())
    if values.shape is None:
        return log_normal_density(standard).sum(axis=2) - log_determinant
    density = _standard_student if block.dist == "student" else _standard_lognormal
    return density(standard, values.shape[:, None]) - log_determinant


def _standard_student(standard: FloatArray, df: FloatArray) -> FloatArray:
    size = standard.shape[2]
    constant = special.gammaln((df + size) / 2) - special.gammaln(df / 2) - size / 2 * np.log(df * math.pi)
    return constant - (df + size) / 2 * np.log1p((standard**2).sum(axis=2) / df)


def _standard_lognormal(standard: FloatArray, sdlog: FloatArray) -> FloatArray:
    """Independent lognormals of mean 1, less that mean and over their SD."""
    sdlog = sdlog[:, :, None]
    spread = np.sqrt(np.expm1(sdlog**2))
    with np.errstate(all="ignore"):
        logs = np.log1p(spread * standard)
        density = np.log(spread / sdlog) - logs + log_normal_density(logs / sdlog + sdlog / 2)
    return np.where(spread * standard > -1, density, -np.inf).sum(axis=2)
