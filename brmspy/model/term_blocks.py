"""Smooths with coefficients for each level, as the group terms that they are to samplers and integrals.

A level has a few columns, and those of one penalty share an SD. So the fast program whitens them level by
level, or integrates them out, at a cost that is linear in the levels.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import EncodedTerm, GroupTerm, PredictorDesign
from brmspy.model.covariances import COVERED_SD
from brmspy.model.declarations import BlockDraws
from brmspy.model.draws import Draws
from brmspy.model.model import GroupBlock, Model, Predictor
from brmspy.model.names import bound_terms
from brmspy.parameters.declarations import Arrays
from brmspy.priors.scope import Parameter
from brmspy.terms.protocol import BoundTerm
from brmspy.terms.smooth import Smooth

_Part = tuple[int, BoundTerm, Smooth]
"""The predictor's position, and one penalty's term."""


def with_term_blocks(model: Model) -> Model:
    """The same density, with further blocks after the model's own."""
    if not (parts := _parts(model)):
        return model
    responses = tuple(
        replace(each, predictors=_designs(each.predictors), nlpars=_designs(each.nlpars))
        for each in model.design.responses
    )
    return replace(
        model,
        design=replace(model.design, responses=responses),
        predictors=tuple(map(_predictor, model.predictors)),
        blocks=(*model.blocks, *map(_block, parts.values())),
    )


def from_term_blocks(model: Model, sampled: Model, draws: Draws) -> Draws:
    """The draws of `sampled`, which `with_term_blocks` made of the model, as the model's own."""
    if sampled is model:
        return draws
    values = _renamed(draws.values, bound_terms(sampled), _kept(model))
    for position, parts in enumerate(_parts(model).values(), start=len(model.blocks)):
        sds, _, effects = (values.pop(key) for key in BlockDraws.keys(position))
        for (_, own, _), columns in zip(parts, sampled.blocks[position].sd_columns, strict=True):
            values |= own.by_key(
                {"sds": sds[:, columns[0]], "s": effects[..., columns].reshape(len(sds), -1)}
            )
    return Draws.of(model, values)


def as_term_blocks(model: Model, draws: Draws) -> tuple[Model, Draws]:
    """The reverse, with the model that the draws are then of."""
    if (sampled := with_term_blocks(model)) is model:
        return model, draws
    values, size = dict(draws.values), len(draws)
    for position, parts in enumerate(_parts(model).values(), start=len(model.blocks)):
        block, keys = sampled.blocks[position], BlockDraws.keys(position)
        own = [{role: values.pop(d.key) for role, d in each.declared.items()} for _, each, _ in parts]
        values[keys.sds] = np.column_stack([each["sds"] for each in own]).repeat(block.sd_runs, axis=1)
        values[keys.correlation] = np.tile(np.eye(len(block.sds)), (size, 1, 1))
        values[keys.effects] = np.dstack([each["s"].reshape(size, len(block.levels), -1) for each in own])
    return sampled, replace(draws, values=_renamed(values, _kept(model), bound_terms(sampled)))


def term_block_calls(model: Model) -> list[str]:
    """For each of the further blocks, its call as the formula writes it."""
    return [parts[0][2].label for parts in _parts(model).values()]


def _kept(model: Model) -> list[BoundTerm]:
    return [each for each in bound_terms(model) if not _is_by_level(each.term)]


def _renamed(values: Arrays, old: Sequence[BoundTerm], new: Sequence[BoundTerm]) -> dict[str, FloatArray]:
    """Tags count the terms, so they change."""
    keys = {
        a.declared[role].key: b.declared[role].key
        for a, b in zip(old, new, strict=True)
        for role in a.declared
    }
    return {keys.get(key, key): each for key, each in values.items()}


def _is_by_level(term: EncodedTerm) -> bool:
    return isinstance(term, Smooth) and term.index is not None


def _group(term: Smooth) -> str:
    """No grouping factor has such a name."""
    return f"{term.label} ({term.name})"


def _parts(model: Model) -> dict[str, list[_Part]]:
    """By block. A smooth that is in several predictors has one, as a grouping factor does."""
    parts = defaultdict(list)
    for position in range(len(model.predictors)):
        for each in bound_terms(model, position):
            if isinstance(term := each.term, Smooth) and _is_by_level(term):
                parts[_group(term)].append((position, each, term))
    return parts


def _group_term(term: Smooth) -> GroupTerm:
    assert term.index is not None
    coefs = tuple(f"{term.penalty}.{k}" for k in range(term.matrix.shape[1]))
    return GroupTerm(_group(term), term.levels, term.index, term.matrix, coefs, correlated=False)


def _design(design: PredictorDesign) -> PredictorDesign:
    groups = (_group_term(each) for each in design.terms if isinstance(each, Smooth) and _is_by_level(each))
    terms = tuple(each for each in design.terms if not _is_by_level(each))
    return replace(design, groups=(*design.groups, *groups), terms=terms)


def _designs(designs: Mapping[str, PredictorDesign]) -> dict[str, PredictorDesign]:
    return {name: _design(each) for name, each in designs.items()}


def _predictor(predictor: Predictor) -> Predictor:
    pairs = zip(predictor.design.terms, predictor.term_parameters, strict=True)
    kept = tuple(parameters for term, parameters in pairs if not _is_by_level(term))
    return replace(predictor, design=_design(predictor.design), term_parameters=kept)


def _block(parts: Sequence[_Part]) -> GroupBlock:
    terms = [_group_term(term) for _, _, term in parts]
    return GroupBlock(
        terms[0].group,
        terms[0].levels,
        terms[0].index,
        np.hstack([term.matrix for term in terms]),
        coefs=tuple(coef for term in terms for coef in term.coefs),
        predictors=tuple(at for at, _, term in parts for _ in term.matrix.T),
        sds=tuple(sd for _, own, term in parts for sd in _shared(own.parameters[0], term.matrix.shape[1])),
        correlations=(),
        sd_runs=tuple(len(term.coefs) for term in terms),
    )


def _shared(sd: Parameter, count: int) -> Iterator[Parameter]:
    """The prior counts once."""
    yield sd
    yield from (
        Parameter(f"{sd.name}.{k}", sd.prior if sd.prior.is_constant else COVERED_SD) for k in range(1, count)
    )
