"""The pilot's coordinates as the fast program's data, under the same names.

Stan stacks a block's levels x columns by column. The equations are those of docs/sampling.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import GroupBlock, bound_terms, declarations
from brmspy.model.declarations import shape_key
from brmspy.model.names import predictor_tag, scalar_key
from brmspy.parameters.declarations import CorrelatedNormals
from brmspy.parameters.neighbours import MarkovField
from brmspy.pilot import Plan
from brmspy.pilot.coordinates import BlockCoordinates
from brmspy.pilot.covariances import sd_map
from brmspy.pilot.rows import level_sums
from brmspy.priors import Density
from brmspy.stan.slots import Slot, Source, bounds_of


def pilot_data(plan: Plan, slots: Sequence[Slot]) -> tuple[dict[str, Any], float]:
    """The data, and the log determinant of the maps in them that no parameter changes."""
    model, coordinates = plan.model, plan.coordinates
    data = {name: np.add(places, 1) for name, places in _places(plan, slots).items()}
    data |= _population_data(plan) | _sd_data(plan, slots) | _term_data(plan)
    data |= _threshold_data(plan) | _wall_data(plan) | _vanishing_data(plan)
    log_determinant = coordinates.log_determinant
    for key, field in coordinates.fields.items():
        data |= {f"{name}_{key.partition('_')[2]}": value for name, value in field.data.items()}
        log_determinant += field.log_determinant
    log_determinant += sum(each.log_determinant for each in plan.population.thresholds.values())
    log_determinant += coordinates.near.log_constant + coordinates.far.log_constant
    sd_of_column = [place - 1 for i in range(len(model.blocks)) for place in data[f"sd_{i + 1}_place"]]
    for number, (block, chosen) in enumerate(zip(model.blocks, plan.sampled_blocks, strict=True), start=1):
        own = _correlation_data(block, chosen) | _whitening_data(
            chosen, data["P"], np.eye(data["n_sds"])[sd_of_column], data["n_scalars"]
        )
        own |= _sweep_data(chosen) | {"J": len(chosen.score)}
        if block.dist == "student":
            own["level_scale"] = plan.level_scales.get(number - 1, np.ones(len(block.levels)))
            log_determinant += len(block.coefs) * np.log(own["level_scale"]).sum()
        for parent in range(number - 1):
            parents = _parent_data(chosen, parent, len(model.blocks[parent].coefs))
            data |= {f"{name}_{number}_{parent + 1}": value for name, value in parents.items()}
        data |= {f"{name}_{number}": value for name, value in own.items()}
        log_determinant += np.log(chosen.pair_map[1]).sum()
    if model.blocks:
        variance = coordinates.population_variance
        data |= {
            "is_scaled": int(variance is not None),
            "population_variance": [] if variance is None else variance,
        }
        data |= _prior_data(plan)
    for number, order in enumerate(plan.orders, start=1):
        own = {"place": order.places + 1, "weight": order.weights, "bend": order.bends}
        data |= {f"ascending_{number}_{name}": value for name, value in own.items()}
        data[f"n_ascending_{number}"] = len(order.places)
        log_determinant += order.log_copies
    if plan.pseudo_priors:
        indicators = np.eye(plan.pseudo_priors.n_components)[plan.pseudo_priors.components]
        data |= {"n_components": indicators.shape[1], "component_of_column": indicators}
    if coordinates.rescor_map is not None:
        data["rescor_map"] = coordinates.rescor_map
        log_determinant += np.log(coordinates.rescor_map[1]).sum()
    return data, float(log_determinant)


def integration_data(plan: Plan) -> dict[str, Any]:
    """The last block's rows and exact information where it is integrated out, and else no rows."""
    if plan.normal is None or not plan.is_integrated:
        return {"J_integrated": 0, "Z_integrated": [], "starts": [1]}
    rows = plan.normal.design.effects[-1]
    by_level = [
        level_sums(rows.index, rows.matrix * column[:, None], rows.n_levels) for column in rows.matrix.T
    ]
    information = np.stack(by_level, axis=1)
    sizes = np.sqrt(information[0].diagonal())
    is_balanced = (np.abs(information - information[0]) <= 1e-14 * np.outer(sizes, sizes)).all()
    last = len(plan.model.blocks)
    return {
        "J_integrated": rows.n_levels,
        "Z_integrated": rows.matrix.T,
        "starts": np.searchsorted(rows.index, np.arange(rows.n_levels + 1)) + 1,
        f"is_balanced_{last}": int(is_balanced),
        f"information_{last}": _root(information[0]) if is_balanced else _stacked(information),
    }


def correlation_kinds(block: GroupBlock) -> list[str]:
    """LKJ is always there, so that a block's program is the same with correlations and without."""
    return sorted({"lkj", *(correlation.prior.name for correlation in block.correlations)})


def has_bounds(plan: Plan) -> bool:
    """Near or far is data, so that the pilots of several modes share one text."""
    return len(plan.coordinates.near.places) + len(plan.coordinates.far.places) > 0


def _population_data(plan: Plan) -> dict[str, Any]:
    """For (5) and (8)."""
    population, coordinates = plan.population, plan.coordinates
    data = {
        "P": population.size,
        "n_free": coordinates.root.shape[1],
        "centre": coordinates.centre,
        "root": coordinates.root,
        "n_scalars": len(population.scalar_priors),
    }
    data |= _bounds_data("scalar_bounds", population.scalar_priors)
    if following := coordinates.following:
        data |= {f"following_{name}": value for name, value in vars(following).items()}
        data["n_following"] = len(following.share)
    if has_bounds(plan):
        data |= {name: getattr(coordinates, name) for name in ("near_centre", "near_root", "near_effect")}
        for name, each in (("near", coordinates.near), ("far", coordinates.far)):
            data |= {
                f"n_{name}": len(each.places),
                f"{name}_bounds": each.bounds,
                f"{name}_softness": each.softness,
            }
        data["far_place"] = coordinates.far.places + 1
    return data


def _threshold_data(plan: Plan) -> dict[str, Any]:
    population = plan.population
    data = {f"{key}_weights": weights for key, weights in population.threshold_weights.items()}
    data |= {f"{key}_intercept": np.zeros(population.size) for key in population.threshold_weights}
    for position, own in population.thresholds.items():
        if own.has_intercept:
            place = population.intercepts[plan.model.responses[position].predictors["mu"]]
            data[f"{own.thresholds.key}_intercept"][place] = 1
    return data


def _wall_data(plan: Plan) -> dict[str, Any]:
    """For (25)."""
    if (walls := plan.walls) is None:
        return {}
    data: dict[str, Any] = {"n_wall": len(walls.offset), "wall_column": walls.column + 1}
    data |= {f"wall_{name}": getattr(walls, name) for name in ("information", "offset", "fixed")}
    for number, (levels, columns) in enumerate(walls.effects, start=1):
        data |= {f"wall_level_{number}": levels + 1, f"wall_Z_{number}": columns}
    return data


def _vanishing_data(plan: Plan) -> dict[str, Any]:
    """For (24)."""
    data: dict[str, Any] = {}
    for k, each in enumerate(plan.coordinates.vanishing, start=1):
        own: dict[str, Any] = {"place": each.place + 1, "centre": each.centre, "effect": each.effect}
        own |= {} if each.slopes is None else {"slopes": 1.0 * each.slopes}
        own |= {f"sds_{number}": 1.0 * mask for number, mask in enumerate(each.sds, start=1)}
        data |= {f"vanishing_{k}_{name}": value for name, value in own.items()}
    return data


def _bounds_data(name: str, priors: Sequence[Density]) -> dict[str, Any]:
    """None where all are just positive, as the program then takes their exponentials."""
    is_positive = all((prior.lower, prior.upper) == (0, np.inf) for prior in priors)
    return {} if is_positive else {name: bounds_of(priors)}


def slot_sources(plan: Plan) -> dict[str, Source]:
    """By key, the vector that holds each parameter which the pilot whitens."""
    model, population = plan.model, plan.population
    scalars = [scalar_key(model, *place) for place in population.scalars]
    sources: list[tuple[Source, Iterable[str]]] = [
        ("population", population.of_key),
        ("scalars", scalars),
        ("thresholds", population.threshold_weights),
        ("sds", _sd_keys(plan)),
    ]
    return {key: source for source, keys in sources for key in keys}


def _sd_keys(plan: Plan) -> list[str]:
    blocks = list(enumerate(plan.model.blocks))
    sds = [*(f"sd_{i + 1}" for i, _ in blocks), *(each.sd.key for each in plan.population.penalised)]
    sds += [given.key for each in plan.population.scaled for given in each.given]
    sds += [
        given.key
        for each in declarations(plan.model)
        if isinstance(each, MarkovField)
        for given in each.given
    ]
    return sds + [shape_key(block, i) for i, block in blocks if block.shape]


def _sd_places(plan: Plan, slots: Sequence[Slot]) -> dict[str, IntArray]:
    """By key, in the vector of SDs. Columns that share an SD have one place."""
    sizes, at, taken = {slot.name: len(slot.priors) for slot in slots}, {}, 0
    runs = {f"sd_{i + 1}": block.sd_runs for i, block in enumerate(plan.model.blocks)}
    for key in _sd_keys(plan):
        own = runs.get(key) or [1] * sizes[key]
        at[key], taken = taken + np.arange(len(own)).repeat(own), taken + len(own)
    return at


def sd_priors(plan: Plan, slots: Sequence[Slot]) -> list[Density]:
    """One for each place in the vector of SDs."""
    named = {slot.name: slot for slot in slots}
    firsts = {key: np.unique(own, return_index=True)[1] for key, own in _sd_places(plan, slots).items()}
    return [named[key].priors[k] for key, own in firsts.items() for k in own]


def _places(plan: Plan, slots: Sequence[Slot]) -> dict[str, Any]:
    """Where each slot's entries sit in its source, counted from 0."""
    model, population, named = plan.model, plan.population, {slot.name: slot for slot in slots}
    at: dict[str, Any] = dict(population.of_key)
    at |= population.scalar_places(model)
    at |= population.sticks
    at |= _sd_places(plan, slots)
    return {
        f"{key}_place": np.ravel(own)[0] if key in named and not named[key].size else own
        for key, own in at.items()
    }


def _sd_data(plan: Plan, slots: Sequence[Slot]) -> dict[str, Any]:
    """For (5) and (6)."""
    if not (priors := sd_priors(plan, slots)):
        return {}
    shapes = [
        _heavy(block.shape.prior) if i in plan.level_scales else block.shape.prior
        for i, block in enumerate(plan.model.blocks)
        if block.shape
    ]
    maps = [
        *(block.sd_maps for block in plan.coordinates.blocks),
        *(each.sd_map for each in plan.coordinates.penalised),
        *(each.sd_maps for each in plan.coordinates.scaled),
        *(each.sd_maps for each in plan.coordinates.fields.values()),
        *(sd_map(prior, prior.lower + 1, np.zeros(0), np.zeros(0)) for prior in shapes),
    ]
    return {"n_sds": len(priors), "sd_map": np.vstack(maps).T} | _bounds_data("sd_bounds", priors)


def _heavy(prior: Density) -> Density:
    """Degrees of freedom, given a level some 50 SDs out: each one costs its density a factor of 50."""
    return prior if prior.is_constant else replace(prior, name="exponential", args=(np.log(50),))


def _term_data(plan: Plan) -> dict[str, Any]:
    """For (14), and for the terms' drift."""
    model, population = plan.model, plan.population
    data: dict[str, Any] = {}
    for each, chosen in zip(population.penalised, plan.coordinates.penalised, strict=True):
        data |= {
            f"{name}_{each.key}": getattr(chosen, name)
            for name in ("information", "score", "coupling", "effect")
        }
        data[f"rows_{each.key}"] = len(chosen.coupling)
    for normals, own in zip(population.scaled, plan.coordinates.scaled, strict=True):
        if plan.normal and plan.coordinates.integrates_terms:
            columns = plan.normal.design.fixed[0][:, population.of_key[normals.key]]
            data[f"lengths_{normals.key}"] = np.linalg.norm(columns, axis=0)
            continue
        if isinstance(normals, CorrelatedNormals):
            own = replace(own, information=_root(own.information))
        names = ("information", "score", "coupling", "effect", "noise")
        data |= {f"{name}_{normals.key}": getattr(own, name) for name in names}
        data |= {f"rows_{normals.key}": [len(own.information), len(own.coupling)]}
        data["free_place"] = plan.coordinates.free + 1
    for position in range(len(model.predictors)):
        intercept, terms = population.intercepts.get(position), bound_terms(model, position)
        for term in terms:
            data |= term.by_key(term.term.drift_data(term.held_at(plan.held)))
        if terms:
            is_free = intercept not in plan.coordinates.held
            data[f"intercept_{predictor_tag(model, position)}"] = (
                is_free * (np.arange(population.size) == intercept) * 1.0
            )
    return data


def _correlation_data(block: GroupBlock, chosen: BlockCoordinates) -> dict[str, Any]:
    """For (7), and the correlations' priors."""
    width = len(block.coefs)
    first = np.arange(width)
    for correlation in block.correlations:
        first[list(correlation.members)] = correlation.members[0]
    data = {"first": first + 1, "pairs": chosen.pair_map.shape[1], "pair_map": chosen.pair_map}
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
    chosen: BlockCoordinates, n_population: int, of_column: FloatArray, n_scalars: int
) -> dict[str, Any]:
    """For (11) to (13). `of_column` is all blocks' columns x the SDs, as ones and zeros."""
    is_balanced = len(chosen.information) < len(chosen.score)
    return {
        "is_balanced": int(is_balanced),
        "information": _root(chosen.information[0]) if is_balanced else _stacked(chosen.information),
        "score": _stacked(chosen.score),
        "noise_variance": chosen.noise_variance @ block_diag(1, of_column, np.eye(n_scalars)),
        "is_coupled": int(chosen.coupling is not None),
        "coupling": np.zeros((0, n_population)) if chosen.coupling is None else _stacked(chosen.coupling),
    }


def _root(matrix: FloatArray) -> FloatArray:
    """`R` with `R' R` equal to a positive semi-definite matrix, whatever the units of its rows."""
    sizes = np.sqrt(matrix.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    return (vectors * np.sqrt(np.maximum(values, 0))).T * sizes


def _parent_data(chosen: BlockCoordinates, earlier: int, width: int) -> dict[str, Any]:
    """For (12)."""
    size, parents = chosen.score.size, chosen.parents.get(earlier)
    if parents is None:
        return {
            "parents": 0,
            "parent": np.zeros((0, size), dtype=np.int64),
            "coupling": np.zeros((0, width, size)),
        }
    return {
        "parents": len(parents.levels),
        "parent": np.tile(parents.levels + 1, chosen.score.shape[1]),
        "coupling": np.array(list(map(_stacked, parents.coupling))).mT,
    }


def _sweep_data(chosen: BlockCoordinates) -> dict[str, Any]:
    """For (15) and (16)."""
    sweep = chosen.sweep
    return {
        "directions": sweep.basis.shape[1],
        "basis": sweep.basis,
        "n_swept": sweep.counts,
        "mask": sweep.mask,
        "absorption": _stacked(sweep.absorption),
    }


def _prior_data(plan: Plan) -> dict[str, Any]:
    """For (17)."""
    coordinates = plan.coordinates
    mask = np.concatenate([_stacked(block.sweep.mask) for block in coordinates.blocks])
    precision = coordinates.prior_precision
    root = np.zeros(plan.population.size) if precision is None else np.sqrt(precision)
    return {
        "is_informative": int(precision is not None),
        "prior_mean": coordinates.prior_mean,
        "prior_root": root,
        "swept_prior_root": np.outer(root, mask),
    }
