"""Parts of a model that share no parameter, such as a hurdle and what lies beyond it.

Each is a model of its own, and the whole posterior is the product of theirs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.families import Family
from brmspy.families.distribution import Stage
from brmspy.model.covariances import block_key
from brmspy.model.declarations import BlockDraws, declarations, shape_key
from brmspy.model.draws import Draws
from brmspy.model.mixtures import mixtures_of
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms, predictor_tag, scalar_key
from brmspy.model.predictors import take_rows
from brmspy.model.residuals import Independent
from brmspy.model.thresholds import declare_thresholds


@dataclass(frozen=True, eq=False)
class Part:
    model: Model
    keys: Mapping[str, str]
    """The whole model's key for each of its own, but for those of the blocks."""
    blocks: Sequence[tuple[int, IntArray]]
    """For each of its blocks, the position and the columns in the whole."""


def independent_parts(model: Model) -> list[Part]:
    """None, unless several have group effects: without those, a part is too small to repay its own pilot."""
    is_plain = isinstance(model.residuals, Independent) and model.sample_prior != "only"
    if not is_plain or model.design.latent or model.has_curves or any(mixtures_of(model)):
        return []
    stages = [(at, stage) for at in range(len(model.responses)) for stage in _stages(model, at)]
    owners = {k: number for number, each in enumerate(stages) for k in _predictors(model, *each).values()}
    grouped = {owners[k] for block in model.blocks for k in block.predictors}
    if len(grouped) < 2 or _are_linked(model, owners):
        return []
    parts = [_part(model, *each) for each in stages]
    placed = {key for part in parts for key in part.keys.values()}
    placed |= {key for at in range(len(model.blocks)) for key in BlockDraws.keys(at)}
    return parts if placed >= {each.key for each in declarations(model)} else []


def joined_draws(model: Model, parts: Sequence[Part], draws: Sequence[Draws]) -> Draws:
    values: dict[str, FloatArray] = {}
    size = len(draws[0])
    for at, block in enumerate(model.blocks):
        width = len(block.coefs)
        shapes = (width,), (width, width), (len(block.levels), width)
        values |= {
            k: np.zeros((size, *x), order="F") for k, x in zip(BlockDraws.keys(at), shapes, strict=True)
        }
    for part, own in zip(parts, draws, strict=True):
        values |= {whole: own[key] for key, whole in part.keys.items()}
        for (at, columns), drawn in zip(part.blocks, own.blocks, strict=True):
            whole = BlockDraws.of(values, at)
            whole.sds[:, columns], whole.effects[:, :, columns] = drawn.sds, drawn.effects
            whole.correlation[:, columns[:, None], columns] = drawn.correlation
    return Draws.of(model, values)


def _stages(model: Model, position: int) -> Sequence[Stage | None]:
    """None stands for the whole response."""
    response = model.responses[position]
    observed = response.observations
    stages = response.family.distribution.stages(observed.y) if observed.has_only("weights") else ()
    are_models = all(each.rows.any() and each.dpars[0] in response.predictors for each in stages)
    return stages if stages and are_models else [None]


def _predictors(model: Model, position: int, stage: Stage | None) -> dict[str, int]:
    """By the part's name for each parameter, its predictor's position in the whole."""
    own = model.responses[position].predictors
    if stage is None:
        return dict(own)
    return {stage.names[dpar]: at for dpar, at in own.items() if dpar in stage.names}


def _are_linked(model: Model, owners: Mapping[int, int]) -> bool:
    """Whether effects of two parts are joined by `|p|`, or by a distribution that is not normal."""
    users = defaultdict(set)
    for at, predictor in enumerate(model.predictors):
        for term in predictor.design.groups:
            if term.dist != "gaussian" or term.link_id is not None:
                users[block_key(term), term.dist == "gaussian" and term.link_id].add(owners[at])
    return any(len(each) > 1 for each in users.values())


def _part(whole: Model, position: int, stage: Stage | None) -> Part:
    sources = _predictors(whole, position, stage)
    places = {at: k for k, at in enumerate(sources.values())}
    columns = (np.flatnonzero(np.isin(block.predictors, list(places))) for block in whole.blocks)
    blocks = [(at, own) for at, own in enumerate(columns) if len(own)]
    model = replace(
        whole,
        specification=replace(whole.specification, responses=(whole.specification.responses[position],)),
        design=replace(whole.design, responses=(whole.design.responses[position],)),
        responses=(
            replace(whole.responses[position], predictors={d: places[at] for d, at in sources.items()}),
        ),
        predictors=tuple(replace(whole.predictors[at], response=0, dpar=d) for d, at in sources.items()),
        blocks=tuple(_narrowed(whole.blocks[at], own, places) for at, own in blocks),
        sample_prior="no",
    )
    model = model if stage is None else _at_stage(model, stage)
    keys = dict(_response_keys(model, whole, position))
    for at, own in places.items():
        keys |= zip(_predictor_keys(model, own), _predictor_keys(whole, at), strict=True)
    for own, (at, _) in enumerate(blocks):
        if (block := whole.blocks[at]).shape:
            keys[shape_key(block, own)] = shape_key(block, at)
    return Part(model, keys, blocks)


def _at_stage(model: Model, stage: Stage) -> Model:
    """On the stage's rows, with the levels, centres and priors of all rows."""
    (response,), (specified,), (built,) = (
        model.responses,
        model.specification.responses,
        model.design.responses,
    )
    family = Family(stage.distribution, tuple(map(response.family.link_name, stage.dpars)))
    scalars = {dpar: each for dpar, each in response.scalars.items() if dpar in stage.names}
    designs = {stage.names[dpar]: each for dpar, each in built.predictors.items() if dpar in stage.names}
    centring = {
        new: specified.centring.get(old, specified.center or old != "mu") for old, new in stage.names.items()
    }
    built = replace(built, observations=replace(built.observations, y=stage.y), predictors=designs)
    staged = replace(
        model,
        specification=replace(
            model.specification, responses=(replace(specified, family=family, centring=centring),)
        ),
        design=replace(model.design, responses=(built,)),
        responses=(replace(response, family=family, scalars=scalars),),
    )
    return take_rows(staged, np.flatnonzero(stage.rows))


def _narrowed(block: GroupBlock, columns: IntArray, predictors: Mapping[int, int]) -> GroupBlock:
    places = {old: new for new, old in enumerate(columns.tolist())}
    return replace(
        block,
        matrix=block.matrix[..., columns],
        coefs=tuple(block.coefs[k] for k in columns),
        predictors=tuple(predictors[block.predictors[k]] for k in columns),
        sds=tuple(block.sds[k] for k in columns),
        correlations=tuple(
            replace(each, members=tuple(places[k] for k in each.members))
            for each in block.correlations
            if each.members[0] in places
        ),
    )


def _predictor_keys(model: Model, position: int) -> list[str]:
    terms = (each.key for term in bound_terms(model, position) for each in term.declared.values())
    return [f"b_{predictor_tag(model, position)}", *terms]


def _response_keys(part: Model, whole: Model, position: int) -> Iterator[tuple[str, str]]:
    for dpar in part.responses[0].scalars:
        yield scalar_key(part, 0, dpar), scalar_key(whole, position, dpar)
    for own, theirs in zip(declare_thresholds(part, 0), declare_thresholds(whole, position), strict=True):
        yield own.key, theirs.key
