"""The pilot's coordinates as the fast program's data. Stan stacks a block's levels x columns by column."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model import GroupBlock, bound_terms
from brmspy.model.declarations import shape_key
from brmspy.model.names import predictor_tag, scalar_key, threshold_key
from brmspy.pilot import Plan
from brmspy.pilot.coordinates import BlockCoordinates
from brmspy.pilot.rows import level_sums
from brmspy.pilot.spreads import spread_warp
from brmspy.priors import Density
from brmspy.stan.slots import Slot, Source, bounds_of


def coordinate_data(plan: Plan, slots: Sequence[Slot]) -> tuple[dict[str, Any], float]:
    """The data, and the log determinant of the maps in them that no parameter changes."""
    model, coordinates = plan.model, plan.coordinates
    data = {name: np.add(places, 1) for name, places in _places(plan, slots).items()}
    data |= _population_data(plan) | _spread_data(plan, slots) | _term_data(plan)
    log_determinant = coordinates.log_determinant
    n_swept = 0
    for number, (block, chosen) in enumerate(zip(model.blocks, plan.sampled_blocks, strict=True), start=1):
        own = _correlation_data(block, chosen) | _whitening_data(
            chosen, data["P"], data["n_spreads"], data["n_scalars"]
        )
        own |= _sweep_data(chosen, n_swept) | {"J": len(chosen.score)}
        if block.dist == "student":
            own["level_scale"] = plan.level_scales.get(number - 1, np.ones(len(block.levels)))
            log_determinant += len(block.coefs) * np.log(own["level_scale"]).sum()
        for parent in range(number - 1):
            links = _link_data(chosen, parent, len(model.blocks[parent].coefs))
            data |= {f"{name}_{number}_{parent + 1}": value for name, value in links.items()}
        data |= {f"{name}_{number}": value for name, value in own.items()}
        n_swept += chosen.sweep.mask.size
        log_determinant += np.log(chosen.correlation_scale).sum()
    if model.blocks:
        data |= _prior_data(plan) | _stretch_data(plan)
    if coordinates.rescor_warp is not None:
        data["rescor_warp"] = coordinates.rescor_warp
        log_determinant += np.log(coordinates.rescor_warp[1]).sum()
    return data, float(log_determinant)


def integration_data(plan: Plan) -> dict[str, Any]:
    """The last block's rows where it is integrated out, and else none."""
    if plan.normal is None or not plan.is_integrated:
        return {"J_integrated": 0, "Z_integrated": [], "edges": [1], "rows_H": 0, "H": []}
    rows = plan.normal.design.effects[-1]
    by_level = [
        level_sums(rows.index, rows.matrix * column[:, None], rows.n_levels) for column in rows.matrix.T
    ]
    information = np.stack(by_level, axis=1)
    sizes = np.sqrt(information[0].diagonal())
    is_balanced = (np.abs(information - information[0]) <= 1e-14 * np.outer(sizes, sizes)).all()
    matrix = _root(information[0]) if is_balanced else _stacked(information)
    return {
        "J_integrated": rows.n_levels,
        "Z_integrated": rows.matrix.T,
        "edges": np.searchsorted(rows.index, np.arange(rows.n_levels + 1)) + 1,
        "rows_H": len(matrix),
        "H": matrix,
    }


def correlation_kinds(block: GroupBlock) -> list[str]:
    """LKJ is always there, so that a block's program is the same with correlations and without."""
    return sorted({"lkj", *(correlation.prior.name for correlation in block.correlations)})


def _population_data(plan: Plan) -> dict[str, Any]:
    population, coordinates = plan.population, plan.coordinates
    data = {
        "P": population.size,
        "n_free": coordinates.root.shape[1],
        "centre": coordinates.centre,
        "root": coordinates.root,
        "n_scalars": len(population.scalar_priors),
        "scalar_bounds": bounds_of(population.scalar_priors),
    }
    if len(coordinates.bounded):
        data["n_bounded"], data["bounded_effect"] = len(coordinates.bounded), coordinates.bounded_effect
        data["bounded_warp"] = np.array([coordinates.bounded_centre, coordinates.bounded_scale])
        data["bounded_bounds"] = bounds_of(population.priors[place] for place in coordinates.bounded)
    return data


def slot_sources(plan: Plan) -> dict[str, Source]:
    """By key, the vector that holds each parameter which the pilot whitens."""
    model, population = plan.model, plan.population
    scalars = [scalar_key(model, *place) for place in population.scalars]
    scalars += [threshold_key(model, position) for position in population.gaps]
    sources: list[tuple[Source, Iterable[str]]] = [
        ("population", population.of_key),
        ("scalars", scalars),
        ("spreads", _spread_keys(plan)),
    ]
    return {key: source for source, keys in sources for key in keys}


def _spread_keys(plan: Plan) -> list[str]:
    blocks = list(enumerate(plan.model.blocks))
    sds = [*(f"sd_{i + 1}" for i, _ in blocks), *(each.sd.key for each in plan.population.penalised)]
    return sds + [shape_key(block, i) for i, block in blocks if block.shape]


def _places(plan: Plan, slots: Sequence[Slot]) -> dict[str, Any]:
    """Where each slot's entries sit in its source, counted from 0."""
    model, population, named = plan.model, plan.population, {slot.name: slot for slot in slots}
    at: dict[str, Any] = dict(population.of_key)
    at |= {scalar_key(model, *key): place for key, place in population.scalars.items()}
    taken = 0
    for key in _spread_keys(plan):
        at[key] = taken + np.arange(len(named[key].priors))
        taken += len(at[key])
    places = {
        f"{key}_place": np.ravel(own)[0] if key in named and not named[key].size else own
        for key, own in at.items()
    }
    for position, gaps in population.gaps.items():
        name, mu = threshold_key(model, position), model.responses[position].predictors["mu"]
        places |= {f"{name}_place": gaps, f"{name}_shift": population.intercepts[mu]}
        anchors = population.anchors[position]
        places |= {f"{name}_first": anchors.start, f"{name}_last": anchors.stop - 1}
    return places


def _spread_data(plan: Plan, slots: Sequence[Slot]) -> dict[str, Any]:
    named = {slot.name: slot for slot in slots}
    priors = [prior for key in _spread_keys(plan) for prior in named[key].priors]
    if not priors:
        return {}
    shapes = [
        _heavy(block.shape.prior) if i in plan.level_scales else block.shape.prior
        for i, block in enumerate(plan.model.blocks)
        if block.shape
    ]
    warps = [
        *(block.sd_warps for block in plan.coordinates.blocks),
        *(each.sd_warp for each in plan.coordinates.penalised),
        *(spread_warp(prior, prior.lower + 1, np.zeros(0), np.zeros(0)) for prior in shapes),
    ]
    return {"n_spreads": len(priors), "spread_warp": np.vstack(warps).T, "spread_bounds": bounds_of(priors)}


def _heavy(prior: Density) -> Density:
    """Degrees of freedom, given a level some 50 SDs out: each one costs its density a factor of 50."""
    return prior if prior.is_constant else replace(prior, name="exponential", args=(np.log(50),))


def _term_data(plan: Plan) -> dict[str, Any]:
    model, population = plan.model, plan.population
    data: dict[str, Any] = {}
    for each, chosen in zip(population.penalised, plan.coordinates.penalised, strict=True):
        data |= {f"{name}_{each.key}": getattr(chosen, name) for name in ("information", "score", "effect")}
    for position in range(len(model.predictors)):
        intercept, terms = population.intercepts.get(position), bound_terms(model, position)
        for term in terms:
            data |= term.by_key(term.term.drift_data(term.held_at(plan.held)))
        if terms:
            is_free = intercept not in plan.coordinates.bounded
            data[f"intercept_{predictor_tag(model, position)}"] = (
                is_free * (np.arange(population.size) == intercept) * 1.0
            )
    return data


def _correlation_data(block: GroupBlock, chosen: BlockCoordinates) -> dict[str, Any]:
    width = len(block.coefs)
    first = np.arange(width)
    for correlation in block.correlations:
        first[list(correlation.members)] = correlation.members[0]
    warp = np.array([chosen.correlation_centre, chosen.correlation_scale])
    data = {"first": first + 1, "pairs": warp.shape[1], "pair_warp": warp}
    for kind in correlation_kinds(block):
        sets = [correlation for correlation in block.correlations if correlation.prior.name == kind]
        data[f"n_{kind}"], data[kind] = len(sets), np.array([each.prior.args[0] for each in sets])
        data[f"{kind}_span"] = np.array(
            [[each.members[end] + 1 for each in sets] for end in (0, -1)], dtype=np.int64
        )
        if kind != "lkj":
            data[f"{kind}_scale"] = scale = np.zeros((width, width))
            for each in sets:
                scale[np.ix_(each.members, each.members)] = each.prior.scale
    return data


def _stacked(array: FloatArray) -> FloatArray:
    return array.swapaxes(0, 1).reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _whitening_data(
    chosen: BlockCoordinates, n_population: int, n_spreads: int, n_scalars: int
) -> dict[str, Any]:
    is_balanced = len(chosen.information) < len(chosen.score)
    n_sds = chosen.noise_weights.shape[1] - n_scalars
    return {
        "is_balanced": int(is_balanced),
        "information": _root(chosen.information[0]) if is_balanced else _stacked(chosen.information),
        "score": _stacked(chosen.score),
        "noise_base": chosen.noise_base,
        "noise_weight": np.insert(chosen.noise_weights, [n_sds] * (n_spreads - n_sds), 0, axis=1),
        "is_coupled": int(chosen.coupling is not None),
        "coupling": np.zeros((0, n_population)) if chosen.coupling is None else _stacked(chosen.coupling),
    }


def _root(matrix: FloatArray) -> FloatArray:
    """`R` with `R' R` equal to a positive semi-definite matrix, whatever the units of its rows."""
    sizes = np.sqrt(matrix.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    return (vectors * np.sqrt(np.maximum(values, 0))).T * sizes


def _link_data(chosen: BlockCoordinates, earlier: int, width: int) -> dict[str, Any]:
    size, link = chosen.score.size, chosen.links.get(earlier)
    if link is None:
        return {
            "partners": 0,
            "partner": np.zeros((0, size), dtype=np.int64),
            "link": np.zeros((0, width, size)),
        }
    return {
        "partners": len(link.partners),
        "partner": np.tile(link.partners + 1, chosen.score.shape[1]),
        "link": np.array(list(map(_stacked, link.coupling))).mT,
    }


def _sweep_data(chosen: BlockCoordinates, taken: int) -> dict[str, Any]:
    sweep = chosen.sweep
    return {
        "directions": sweep.basis.shape[1],
        "basis": sweep.basis,
        "across": sweep.basis.T,
        "swept": sweep.counts,
        "mask": sweep.mask,
        "absorption": _stacked(sweep.absorption),
        "swept_at": taken + 1 + np.arange(sweep.mask.size),
    }


def _stretch_data(plan: Plan) -> dict[str, Any]:
    stretch = plan.coordinates.stretch
    if stretch is None:
        return {"n_stretched": 0, "stretch_base": [], "stretch_weight": []}
    return {"n_stretched": len(stretch.base), "stretch_base": stretch.base, "stretch_weight": stretch.weights}


def _prior_data(plan: Plan) -> dict[str, Any]:
    coordinates = plan.coordinates
    mask = np.concatenate([_stacked(block.sweep.mask) for block in coordinates.blocks])
    precision = coordinates.prior_precision
    root = np.zeros(plan.population.size) if precision is None else np.sqrt(precision)
    return {
        "n_swept": len(mask),
        "is_informative": int(precision is not None),
        "prior_mean": coordinates.prior_mean,
        "prior_root": root,
        "swept_root": np.outer(root, mask),
    }
