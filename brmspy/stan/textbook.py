"""The textbook program, `parameterization="plain"`. The fast one shares its priors, terms and their data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from brmspy.arrays import IntArray, by_member, map_arrays
from brmspy.model import GroupBlock, Model, bound_terms, declarations
from brmspy.model.baselines import baseline_keys
from brmspy.model.categories import declare_correlations
from brmspy.model.curves import finite_start
from brmspy.model.declarations import shape_key
from brmspy.model.draws import first_guess
from brmspy.model.latent import entangled, filled, noisy_correlations
from brmspy.model.mixtures import shares_key
from brmspy.model.names import predicted_dpars, predictor_tag, response_suffix, scalar_key, threshold_key
from brmspy.model.series import with_latent_block
from brmspy.model.shaped_slopes import shaped_slopes
from brmspy.model.shrinkage import Shrunk
from brmspy.model.thresholds import Thresholds
from brmspy.parameters.declarations import (
    Arrays,
    CorrelatedNormals,
    Correlations,
    Normals,
    ScaledNormals,
    Simplex,
)
from brmspy.parameters.neighbours import StandardNormals
from brmspy.priors.density import inside, unconstrain
from brmspy.stan.curves import curve_contexts, curve_data, is_one_number
from brmspy.stan.latent import latent_text
from brmspy.stan.likelihood import Likelihood, render_likelihood
from brmspy.stan.program import STAN_ADAPT_DELTA, STAN_WARMUP, Program
from brmspy.stan.series import series_part
from brmspy.stan.slots import Slot, model_slots
from brmspy.stan.templates import macros, render_program

NO_LIKELIHOOD = Likelihood("", "", {})


def textbook_program(original: Model) -> Program:
    model = with_latent_block(filled(original, entangled(original)))
    series = series_part(model)
    latent = latent_text(model)
    slots = model_slots(model, {})
    likelihood = NO_LIKELIHOOD if model.sample_prior == "only" else render_likelihood(model)
    data = {"N": model.n_rows, **textbook_data(model, slots, slice(None)), **likelihood.data, **latent.data}
    data |= series.data
    for position, predictor in enumerate(model.predictors):
        tag, design = predictor_tag(model, position), predictor.design
        data[f"X_{tag}"] = design.matrix - design.centres
        data |= {f"offset_{tag}": design.offset} if design.offset.any() else {}
    blocks = []
    for number, block in enumerate(model.blocks, start=1):
        blocks.append(block_context(model, block, number) | {"sets": _sets(block, number)})
        data |= _block_data(model, block, number)
    context = textbook_context(model, slots, likelihood, [each.design.offset for each in model.predictors])
    return Program(
        render_program("textbook.stan.j2", **context, series=series.text, blocks=blocks, latent=latent),
        data,
        STAN_WARMUP,
        STAN_ADAPT_DELTA,
        original,
        range(len(original.blocks)),
        [np.arange(len(block.coefs)) for block in original.blocks],
        lambda rng: _first_values(model, slots, rng) | {**latent.start, **series.start},
    )


def _sets(block: GroupBlock, number: int) -> list[dict[str, str]]:
    sets = []
    for i, correlation in enumerate(block.correlations, start=1):
        suffix = f"{number}" if len(correlation.members) == len(block.coefs) else f"{number}_{i}"
        sets.append({"name": f"L_{suffix}", "size": f"M_{suffix}", "kind": correlation.prior.name})
    return sets


def _block_data(model: Model, block: GroupBlock, number: int) -> dict[str, Any]:
    data: dict[str, Any] = {f"basis_of_levels_{number}": block.related.root} if block.related else {}
    for member, (index, matrix) in zip(member_suffixes(block), by_member(block), strict=True):
        data[f"level_{number}{member}"] = index + 1
        for at in set(block.predictors):
            data[f"Z_{number}_{predictor_tag(model, at)}{member}"] = matrix * np.equal(block.predictors, at)
    for names, correlation in zip(_sets(block, number), block.correlations, strict=True):
        name, prior = names["name"], correlation.prior
        data[f"{name}_{prior.name}"] = prior.args[0]
        if len(correlation.members) < len(block.coefs):
            data |= {names["size"]: len(correlation.members), f"{name}_at": np.add(correlation.members, 1)}
        if prior.scale:
            data[f"{name}_scale"] = np.array(prior.scale)
    return data


def _first_values(model: Model, slots: Sequence[Slot], rng: np.random.Generator) -> dict[str, Any]:
    """For where Stan's random starts all fall outside the support, and for what `init` leaves out."""
    is_searched = model.has_curves and model.sample_prior != "only"
    values = textbook_start(model, slots, finite_start(model, rng) if is_searched else first_guess(model))
    for number, block in enumerate(model.blocks, start=1):
        values[f"z_{number}"] = np.zeros((len(block.levels), len(block.coefs)))
        for names, correlation in zip(_sets(block, number), block.correlations, strict=True):
            values[names["name"]] = np.eye(len(correlation.members))
    return values | ({"L_rescor": matrix.typical()} if (matrix := residual_correlations(model)) else {})


def textbook_context(
    model: Model,
    slots: Sequence[Slot],
    likelihood: Likelihood,
    offsets: Sequence[Any],
    whitened: Collection[str] = (),
    is_rotated: bool = False,
) -> dict[str, Any]:
    """`whitened` are the keys of the normals and simplexes that do not keep the textbook's coordinates."""
    predictors: list[dict[str, Any]] = [
        {
            "tag": predictor_tag(model, position),
            "has_offset": bool(offset.any()),
            "is_linear": model.predictors[position].design.curve is None,
            "is_one_number": is_one_number(model, position),
            "terms": [
                {
                    "tag": each.tag,
                    "linear": each.linear,
                    "macros": macros(each.term.template, **each.term.template_options),
                }
                for each in bound_terms(model, position)
            ],
            "shaped_slopes": [
                {"block": number, "tag": slope.owner.tag}
                for number, block in enumerate(model.blocks, start=1)
                for slope in shaped_slopes(model, block)
                if block.predictors[slope.column] == position
            ],
        }
        for position, offset in enumerate(offsets)
    ]
    declared = declarations(model)
    scaled = [each for each in declared if isinstance(each, ScaledNormals)]
    matrix = residual_correlations(model)
    return {
        "responses": ["y ~ normal(eta_mu, sigma)"] if is_rotated else _response_lines(model),
        "is_rotated": is_rotated,
        "likelihood": likelihood,
        "has_likelihood": likelihood is not NO_LIKELIHOOD,
        "slots": slots,
        "own_slots": [slot for slot in slots if slot.source is None],
        "predictors": predictors,
        "fields": [
            term for each in predictors for term in each["terms"] if hasattr(term["macros"], "coordinates")
        ],
        "curves": curve_contexts(model),
        "own_correlations": _own_correlations(model),
        "spaced": _spaced_thresholds(model),
        "sizes": _sizes(model, slots),
        "simplexes": [each for each in declared if isinstance(each, Simplex)],
        "whitened": whitened,
        "own_normals": [each for each in declared if isinstance(each, Normals) and each.key not in whitened],
        "scales": {
            each.key: macros(each.template).scales(each.tag, *(k.key for k in each.known)) for each in scaled
        },
        "covariances": {
            each.key: macros(each.template).covariance(each.tag)
            for each in scaled
            if isinstance(each, CorrelatedNormals)
        },
        "scale_data": [macros(each.template).scale_data(each.tag) for each in scaled],
        "own_scaled": [each for each in scaled if each.key not in whitened],
        "rescor": matrix
        and {
            "kind": matrix.sets[0].prior.name,
            "size": matrix.size,
            "pairs": len(matrix.entries[0]),
            "sds": [each.key for each in matrix.sds],
        },
    }


def _own_correlations(model: Model) -> list[Correlations]:
    """Those that keep the textbook's coordinates."""
    return [*declare_correlations(model), *noisy_correlations(model)]


def _spaced_thresholds(model: Model) -> list[Thresholds]:
    found = (Thresholds.of(model, position) for position in range(len(model.responses)))
    return [each for each in found if each and each.spacing is not None]


def _response_lines(model: Model) -> list[str]:
    """For the comment that opens a program."""
    if model.sample_prior == "only":
        return []
    lines = []
    for position, response in enumerate(model.responses):
        family, suffix = response.family, response_suffix(model, position)
        predicted = zip(predicted_dpars(response), response.predictors, strict=True)
        given = [f"eta_{name}{suffix} ({family.link_name(dpar)} link)" for name, dpar in predicted]
        given += [scalar_key(model, position, dpar) for dpar in response.scalars]
        given += [threshold_key(model, position)] if response.thresholds else []
        given += [shares_key(model, position)] if response.shares else []
        given += baseline_keys(model, position)
        lines.append(f"y{suffix} ~ {family.name}, given {', '.join(given)}")
    return lines


def residual_correlations(model: Model) -> Correlations | None:
    return next((d for d in declarations(model) if isinstance(d, Correlations) and d.key == "rescor"), None)


def member_suffixes(block: GroupBlock) -> list[str]:
    return [""] if block.index.ndim == 1 else [f"_m{k + 1}" for k in range(block.index.shape[1])]


def block_context(model: Model, block: GroupBlock, number: int) -> dict[str, Any]:
    return {
        "id": number,
        "dist": block.dist,
        "can_integrate": False,
        "members": member_suffixes(block),
        "is_related": block.covariance is not None,
        "has_basis": block.covariance is not None,
        "tags": [predictor_tag(model, position) for position in sorted(set(block.predictors))],
        "shape": block.shape and shape_key(block, number - 1),
    }


def _sizes(model: Model, slots: Sequence[Slot]) -> dict[str, int]:
    vectors = (each for each in declarations(model) if isinstance(each, Simplex | Normals | ScaledNormals))
    sizes = {slot.size: len(slot.priors) for slot in slots if slot.size == f"n_{slot.name}"}
    return sizes | {f"n_{each.key}": each.shape[0] for each in vectors}


def textbook_data(model: Model, slots: Sequence[Slot], rows: IntArray | slice | None) -> dict[str, Any]:
    """All but the population columns and the offsets. The terms' data are on `rows`, if those are given."""
    data: dict[str, Any] = {"log_constant": -sum(prior.log_mass for slot in slots for prior in slot.priors)}
    data |= _sizes(model, slots) | ({} if rows is None else curve_data(model, rows))
    for slot in slots:
        data |= slot.prior_data()
        if slot.source is None:
            data |= {f"{slot.name}_{side}": value for side, value in slot.data_bounds.items()}
            if slot.summation is not None and slot.is_mixed:
                data[f"{slot.name}_summation"] = slot.summation
    data |= {f"{each.key}_lkj": each.sets[0].prior.args[0] for each in _own_correlations(model)}
    for own in _spaced_thresholds(model):
        data |= {f"n_spaced_{own.key}": sum(own.counts), f"{own.key}_spacing": own.spacing}
    for position, predictor in enumerate(model.predictors):
        data[f"K_{predictor_tag(model, position)}"] = len(predictor.coefficients)
    for term in bound_terms(model) if rows is not None else ():
        data |= term.by_key(map_arrays(itemgetter(rows), term.term).stan_data())
    for each in declarations(model):
        if isinstance(each, Simplex):
            data[f"{each.key}_dirichlet"] = np.array(each.concentrations)
        elif isinstance(each, ScaledNormals):
            data |= {f"{name}_{each.tag}": value for name, value in each.data.items()}
    for i, block in enumerate(model.blocks, start=1):
        data |= {f"J_{i}": len(block.levels), f"M_{i}": len(block.coefs)}
        for slope in shaped_slopes(model, block) if rows is not None else ():
            data |= slope.owner.by_key({f"column_{i}": slope.column + 1, f"level_{i}": block.index[rows] + 1})
    if matrix := residual_correlations(model):
        prior = matrix.sets[0].prior
        data[f"rescor_{prior.name}"] = prior.args[0]
        if prior.scale:
            data["rescor_scale"] = np.array(prior.scale)
    return data


def textbook_start(
    model: Model, slots: Sequence[Slot], values: Arrays, whitened: Collection[str] = ()
) -> dict[str, Any]:
    """The variables that keep the textbook's coordinates, as near these `values` as their bounds allow."""
    start: dict[str, Any] = {f"L_{each.key}": each.typical() for each in _own_correlations(model)}
    for slot in (slot for slot in slots if slot.source is None):
        given, priors = values[slot.name], slot.free_priors
        if slot.summation is not None and slot.is_mixed:
            given = np.asarray(np.linalg.solve(slot.summation, given))
        allowed = [inside(x, prior, abs(x) or 1e-3) for x, prior in zip(given.ravel(), priors, strict=True)]
        if slot.is_mixed:
            start[f"free_{slot.name}"] = np.array(list(map(unconstrain, allowed, priors)))
            if slot.above:  # The log of its distance from the one below.
                start[f"free_{slot.name}"][0] = -2.0
        else:
            start[slot.name] = np.reshape(allowed, given.shape)
    for each in declarations(model):
        if isinstance(each, Simplex) and each.key not in whitened:
            start[each.key] = values[each.key]
        elif (
            isinstance(each, Normals | ScaledNormals | StandardNormals)
            and each.key not in whitened
            and not isinstance(each, Shrunk)
        ):
            start[f"z_{each.key}"] = np.zeros(each.shape)
    return start
