"""Estimated marginal means and slopes: predictions on a reference grid, averaged draw by draw."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy import prediction
from brmspy.arrays import BoolArray, FloatArray
from brmspy.design import predictor_columns
from brmspy.display import joined
from brmspy.errors import BrmspyError, warn
from brmspy.formula import names_in
from brmspy.inference.grids import GridVariable, by_variable, find, per_trial, variables_of
from brmspy.inference.means import Link, MarginalMeans
from brmspy.inference.reference_grid import (
    ReferenceGrid,
    factors_of,
    find_nesting,
    is_within,
    reference_grid,
    with_parents,
)
from brmspy.inference.scales import Measure, describe_latent, from_link, measure, refuse_threshold_groups
from brmspy.inference.term_groups import TermGroups, pooled_factors
from brmspy.model import Model, Response
from brmspy.posterior.estimability import prior_notes, probe_of
from brmspy.posterior.options import Names, check_choice, check_flags, check_names, listed
from brmspy.posterior.uncertainty import Estimated
from brmspy.prediction.outputs import categories_of_layers
from brmspy.prediction.tables import check_output_size

_SLOPE_STEP = 1e-5
_MANY_DRAWS = 100


def marginal_means(
    posterior: Estimated,
    specs: Names,
    by: Names,
    at: Mapping[str, Any] | None,
    scale: str,
    average: str,
    weights: str,
    var: str | None,
    dpar: str | None,
    resp: str | None,
    nesting: bool,
) -> MarginalMeans:
    check_choice("average", average, ("typical", "population"))
    check_names(var=var, dpar=dpar)
    check_flags(nesting=nesting)
    if not isinstance(at, Mapping | None):
        raise BrmspyError(f"at takes a dict of values, as in at={{'x': [0, 1]}}, not {at!r:.80}.")
    model, position = posterior.model, one_response(posterior.model, resp)
    response, known = model.responses[position], variables_of(model, position)
    at = {
        name: [*dict.fromkeys(known[name].read(each))] for name, each in by_variable(known, at or {}).items()
    }
    var, row_weights = None if var is None else find(known, var).name, prediction.row_weights(response)
    if not posterior.uncertainty.has_draws and response.observations.trials is not None:
        row_weights = row_weights * response.observations.trials  # As R counts them for glmer.
    primary, by = _read_specs(specs, by, known)
    refuse_threshold_groups(model, position, primary, scale, dpar)
    named, has_weight = {*primary, *by, *at, var}, row_weights > 0
    by_level = TermGroups.of(model, position, known, named)
    known |= {name: replace(known[name], is_predictor=False, is_group=True) for name in by_level.columns}
    if nesting:
        named |= _enclosing_groups(known, named, has_weight)
    by_level = replace(by_level, named=named)
    unused = {name: known[name].levels[0] for name in by_level.columns - named}
    kept, integrated, variables = _group_effects(model, position, known, named, average)
    variables = {name: each for name, each in variables.items() if name not in unused}
    # A slope is taken between a number's values, so they are no levels.
    crossed = {var, *(pooled_factors(model, position, known) - named)}
    factors = {name: each for name, each in factors_of(variables, at).items() if name not in crossed}
    nested = find_nesting(model, position, factors, has_weight) if nesting else {}
    by = list(dict.fromkeys([*(parent for name in by for parent in nested.get(name, ())), *by]))
    primary = [name for name in with_parents(primary, nested) if name not in by]
    names, grid = [*primary, *by], reference_grid(variables, at, nested, row_weights)
    averaging = grid.averaging(names, weights)
    groups = [
        block.group for block, *masks in zip(model.blocks, kept, integrated, strict=True) if np.any(masks)
    ]
    if any(mask.any() for mask in kept):
        posterior = posterior.for_levels()

    def means(source: Estimated, frame: pd.DataFrame) -> tuple[Measure, FloatArray]:
        rows = prediction.forecast(
            source,
            frame.assign(**unused),
            None,
            True,
            resp=response.name,
            seed=0,
            groups=groups,
            is_exact=True,
            incl_autocor=False,
        )
        _require_seen(model, rows.model, kept)
        rows = prediction.standing_alone(rows, model, needs_noise=scale == "mean")
        rows = replace(per_trial(rows, variables, [*at, *names]) or rows, include=kept)
        rows, effects = by_level.applied(rows, integrated, average)
        chosen = measure(rows, scale, dpar, effects)
        return chosen, averaged(rows, chosen.cell, averaging)

    def results(source: Estimated) -> tuple[Measure, FloatArray]:
        frame = grid.frame()
        if var is None:
            return means(source, frame)
        step = _slope_step(find(variables, var))
        shifted = (frame.assign(**{var: frame[var] + h}) for h in (step, -step))
        (chosen, above), (_, below) = (means(source, each) for each in shifted)
        return Measure(chosen.cell, chosen.name), (chosen.finish(above) - chosen.finish(below)) / (2 * step)

    chosen, linear = results(posterior)
    probed = None if (probe := probe_of(posterior)) is None else chosen.finish(results(probe)[1])
    cells, category = with_categories(grid.margins(names), response, chosen.cell.layers)
    by = [*by, *category] if primary else by
    quantity = chosen.name if var is None else f"slope in {var} of the {chosen.name}"
    about = [
        ("Quantity", quantity),
        *_describe_groups(model, position, kept, average, by_level.left_out),
        *describe_latent(model, scale, dpar),
        *_describe(grid, names, weights),
        *(("Note", note) for note in prior_notes(model)),
    ]
    uncertainty = posterior.uncertainty
    return MarginalMeans(
        cells,
        chosen.finish(linear),
        uncertainty,
        quantity,
        tuple(by),
        tuple(about),
        None if var is None else 0.0,
        probed,
        None if uncertainty.has_draws else _wald_scale(chosen, linear),
    )


@np.errstate(divide="ignore")
def _wald_scale(chosen: Measure, averages: FloatArray) -> Link:
    if chosen.link is None:
        return Link(averages, chosen.finish)
    return Link(chosen.link.apply(averages), partial(from_link, chosen.link))


def one_response(model: Model, resp: str | None) -> int:
    position, *others = prediction.choose_responses(model, resp)
    if others:
        raise BrmspyError(f"Choose one response with resp=, from {[each.label for each in model.responses]}.")
    return position


def with_categories(
    cells: pd.DataFrame, response: Response, layers: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The cells once for each layer, and the name of any column that this adds."""
    if not layers:
        return cells, []
    categories = categories_of_layers(response, layers)
    is_free = response.label not in cells and not response.family.distribution.columns
    column = "threshold" if categories is None else response.label if is_free else "category"
    labels = pd.Index(categories or layers)
    cells = cells.iloc[np.tile(np.arange(len(cells)), len(labels))].reset_index(drop=True)
    cells[column] = pd.Categorical(labels.repeat(len(cells) // len(labels)), labels)
    return cells, [column]


def _read_specs(
    specs: Names, by: Names, variables: Mapping[str, GridVariable]
) -> tuple[list[str], list[str]]:
    """Names, or R's one-sided formula, as in `~ a * b | c`."""
    primary, others = ([] if names is None else listed(names) for names in (specs, by))
    if isinstance(specs, str) and specs not in variables:
        method, _, right = specs.rpartition("~")
        if method.strip():
            raise BrmspyError(
                f"Leave out {method.strip()!r}, and call .pairs() or .contrast() on the result."
            )
        left, _, given = right.partition("|")
        primary, others = _split(left), [*_split(given), *others]
    others = list(dict.fromkeys(find(variables, name).name for name in others))
    return [
        name for name in dict.fromkeys(find(variables, name).name for name in primary) if name not in others
    ], others


def _split(text: str) -> list[str]:
    parts = (part.strip().strip("`") for part in re.findall(r"\s*`[^`]+`|[^*+:`]+", text))
    return [part for part in parts if part not in ("", "1")]


def _enclosing_groups(
    known: Mapping[str, GridVariable], named: Collection[str | None], rows: BoolArray
) -> set[str]:
    """A class's own mean includes the effect of its school."""
    groups = [each for each in known.values() if each.is_group and not each.is_predictor]
    asked = [each for each in groups if each.name in named]
    return {outer.name for outer in groups if any(is_within([inner], outer, rows) for inner in asked)}


def _group_effects(
    model: Model,
    position: int,
    known: Mapping[str, GridVariable],
    named: Collection[str | None],
    average: str,
) -> tuple[list[BoolArray], list[BoolArray], dict[str, GridVariable]]:
    """The effects of the groups that are asked about; those to integrate out; and the grid's variables."""
    own = model.design.recipe.responses[position]
    bars = [bar for formula in own.formulas.values() for bar in formula.groups]
    factors = {bar.group: set(names_in(*bar.factors)) for bar in bars}
    asked = {name for name, each in known.items() if name in named and not each.is_predictor}
    predictors = {name for name, each in known.items() if each.is_predictor}
    chosen = [group for group, names in factors.items() if names & asked and names <= asked | predictors]
    for name in sorted(asked - {name for group in chosen for name in factors[group]}):
        if partners := [group for group, names in factors.items() if name in names]:
            raise BrmspyError(f"{name} has effects only within {partners[0]}. Name all of those factors.")
    kept, integrated = [], []
    for block in model.blocks:
        owned = np.array([model.predictors[each].response == position for each in block.predictors])
        kept.append(owned & (block.group in chosen))
        integrated.append(owned & (block.group not in chosen and average == "population"))
    used = predictor_columns([own], None if average == "population" else chosen)
    variables = {
        name: each
        for name, each in known.items()
        if name in used or name in named or not (each.is_group or each.is_predictor) or "trials" in each.calls
    }
    return kept, integrated, variables


def _require_seen(fitted: Model, bound: Model, kept: Sequence[BoolArray]) -> None:
    for old, new, mask in zip(fitted.blocks, bound.blocks, kept, strict=True):
        if mask.any() and len(new.levels) > len(old.levels):
            raise BrmspyError(
                f"The data have no level {new.levels[-1]!r} of {new.group}, so it has no mean of its own. "
                "Choose combinations that occur with at=, or use fitted() on rows of your own."
            )


def _slope_step(variable: GridVariable) -> float:
    if variable.is_discrete:
        raise BrmspyError(f"{variable.name} has levels, not a slope. Compare them with emmeans(...).pairs().")
    return _SLOPE_STEP * (float(variable.column.std()) or 1.0)


def averaged(rows: prediction.Forecast, output: prediction.Output, averaging: sparse.csr_array) -> FloatArray:
    """Draws x means, with any layers one after another."""
    check_output_size(rows.n_draws, averaging.shape[1] * (len(output.layers) or 1))
    total = prediction.averages(rows, output, averaging).transpose(1, 2, 0).reshape(rows.n_draws, -1)
    if rows.stands_alone and rows.n_draws > _MANY_DRAWS and _has_long_tail(total):
        warn(
            "In a few draws the series hardly returns to its mean, and those decide the posterior mean of "
            'this result. Report its median, from .summary(point="median").'
        )
    return total


def _has_long_tail(draws: FloatArray) -> bool:
    """Whether the SD is over half the width of the 95% interval: twice what it is for normal draws."""
    widths = np.ptp(np.quantile(draws, [0.025, 0.975], axis=0), axis=0)
    return not np.all((draws.std(axis=0) <= widths / 2) | (widths == 0))


def _describe_groups(
    model: Model, position: int, kept: Sequence[BoolArray], average: str, by_level: Sequence[str]
) -> list[tuple[str, str]]:
    own: dict[str, bool] = {}
    for block, mask in zip(model.blocks, kept, strict=True):
        if any(model.predictors[each].response == position for each in block.predictors):
            own[block.group] = bool(mask.any())
    own |= dict.fromkeys(by_level, False)
    named, rest = (", ".join(group for group in own if own[group] == wanted) for wanted in (True, False))
    lines = [f"with each level's own effects of {named}"] if named else []
    if rest and average == "typical":
        lines.append(f"typical group (the effects of {rest} are zero)")
    elif rest:
        lines.append(f"population average (over the distribution of the effects of {rest})")
    return [("Groups", "; ".join(lines))] if lines else []


def _describe(grid: ReferenceGrid, names: Sequence[str], weights: str) -> list[tuple[str, str]]:
    averaged = grid.averaged(names)
    held = grid.held(names)
    nested = [f"{name} is nested in {joined(parents)}" for name, parents in grid.nesting.items()]
    return [
        *([("Nesting", "; ".join(nested) + " (only the cells that occur are used)")] if nested else []),
        *([("Averaged over", f"{', '.join(averaged)} ({weights} weights)")] if averaged else []),
        *([("Held at", ", ".join(held))] if held else []),
    ]
