"""Which results the data cannot estimate, so that the prior alone sets them.

Where a predictor's columns X are aliased, as an empty cell makes them, some directions n have X n = 0: moving
the coefficients along n leaves the likelihood as it is. A result is estimable if no such move changes it.
Trying that on a few draws serves any result alike: a coefficient, a mean on any scale, a contrast, a ratio.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design import aliased_columns
from brmspy.display import Block, Paragraph
from brmspy.model import Draws, Model, Predictor, bound_terms, quantities, select_draws
from brmspy.model.names import predictor_tag
from brmspy.model.thresholds import Thresholds, threshold_columns
from brmspy.posterior.posterior import Posterior
from brmspy.posterior.uncertainty import Estimated
from brmspy.terms.protocol import BoundTerm

PRIOR_ONLY = "Prior.Only"
"""The column that marks such rows. A table has it only if it has such a row."""
_LEGEND = (
    f"{PRIOR_ONLY}: the data cannot estimate this row, which rests on an empty cell or on aliased columns.\n"
    "The prior alone sets it, so do not report it as a finding."
)
FROM_PRIOR = "These draws are from the prior alone."
_PROBED_DRAWS = 16
_TOLERANCE = 1e-5
"""The change, in posterior SDs, that is more than rounding."""


def probe_of(posterior: Estimated) -> Posterior | None:
    """A few draws, then the same ones moved without changing the likelihood. None if nothing can move."""
    model = posterior.model
    if not isinstance(posterior, Posterior) or model.sample_prior == "only":
        return None
    directions = [_null_directions(_informed_columns(model, at)) for at in range(len(model.predictors))]
    if not any(map(len, directions)):
        return None
    chosen = np.linspace(0, posterior.n_draws - 1, _PROBED_DRAWS).astype(np.int64)
    draws = select_draws(posterior.draws, np.tile(chosen, 2))
    for position, found in enumerate(directions):
        if found:
            values = _as_linear(model, position, draws)
            # Each dependent coefficient takes its value in another draw, which is a move of a plausible size.
            own = values[:_PROBED_DRAWS, list(found)]
            values[_PROBED_DRAWS:] += (np.roll(own, 1, axis=0) - own) @ np.array([*found.values()])
            draws = _from_linear(model, position, draws, values)
    return replace(posterior, draws=draws, statistics={"lp__": np.zeros((2, _PROBED_DRAWS))})


def is_prior_only(probed: FloatArray, errors: FloatArray) -> BoolArray:
    """From some results' values in the draws of `probe_of`, and their posterior SDs."""
    before, after = np.split(probed, 2)
    return np.asarray(abs(after - before).max(axis=0) > _TOLERANCE * errors + 1e-13 * abs(before).max(axis=0))


def prior_only_parameters(posterior: Posterior) -> set[str]:
    """Their full names, such as `b_x`."""
    if (probe := probe_of(posterior)) is None:
        return set()
    probed, drawn = (quantities(each.model, each.draws, effects=False) for each in (probe, posterior))
    pairs = zip(probed, drawn, strict=True)
    return {each.name for each, whole in pairs if is_prior_only(each.values, whole.values.std())}


def marked(table: pd.DataFrame, is_marked: BoolArray) -> pd.DataFrame:
    return table.assign(**{PRIOR_ONLY: np.where(is_marked, "yes", "")}) if is_marked.any() else table


def prior_notes(model: Model) -> tuple[str, ...]:
    return (FROM_PRIOR,) * (model.sample_prior == "only")


def headed(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """A prior's estimates say so in the corner, where a column of marks would spoil a table of numbers."""
    if not prior_notes(model):
        return table
    return table.set_axis(table.columns.set_names([*table.columns.names[:-1], PRIOR_ONLY]), axis=1)


def legend_of_marks(*tables: pd.DataFrame) -> list[Block]:
    return [Paragraph(_LEGEND)] if any(PRIOR_ONLY in table for table in tables) else []


def _spans(model: Model, position: int) -> list[tuple[BoundTerm, FloatArray]]:
    return [(each, span) for each in bound_terms(model, position) if (span := each.term.span()) is not None]


def _informed_columns(model: Model, position: int) -> FloatArray:
    """X, in the rows that bear on it: the thresholds' constant, the coefficients, and each term's span."""
    predictor = model.predictors[position]
    design, constants = predictor.design, threshold_columns(model, predictor)
    first = constants.shape[1]
    matrix = np.hstack([constants, design.matrix, *(span for _, span in _spans(model, position))])
    # A coefficient that the user fixed is known, as if observed. An intercept is fixed at the means.
    known = np.eye(len(design.coefs), matrix.shape[1], first)
    known[:1, first : first + len(design.coefs)] += design.centres * (design.classes[:1] == ("Intercept",))
    is_fixed = np.array([each.prior.is_constant for each in predictor.coefficients], dtype=bool)
    return np.vstack([matrix[_informative_rows(model, predictor)], known[is_fixed]])


def _informative_rows(model: Model, predictor: Predictor) -> BoolArray:
    response, weights = model.responses[predictor.response], model.row_weights(predictor.response)
    rows, y = np.ones(model.n_rows, dtype=bool), response.observations.y
    for counts in (weights, response.observations.trials):
        if counts is not None:
            rows &= counts > 0
    # The zeros of a hurdle model, and these zeros and ones, say nothing about the other values.
    dpars = set() if predictor.nlpar else {*response.predictors, *response.scalars}
    hurdle = "zi" if "zi" in dpars and not response.family.is_discrete else "hu"
    if hurdle in dpars and predictor.dpar != hurdle:
        rows &= y != 0
    if "zoi" in dpars and predictor.dpar != "zoi":
        rows &= np.isin(y, (0, 1)) == (predictor.dpar == "coi")
    return rows


def _null_directions(matrix: FloatArray) -> dict[int, FloatArray]:
    """For each column that others determine, the n with X n = 0 that is one at that column."""
    if not len(matrix):
        return dict(enumerate(np.eye(matrix.shape[1])))
    directions = {}
    for *partners, dependent in aliased_columns(matrix):
        directions[dependent] = direction = np.eye(1, matrix.shape[1], dependent)[0]
        lengths = np.linalg.norm(matrix[:, partners], axis=0)
        direction[partners] = (
            -np.linalg.lstsq(matrix[:, partners] / lengths, matrix[:, dependent])[0] / lengths
        )
    return directions


def _as_linear(model: Model, position: int, draws: Draws) -> FloatArray:
    """The coefficients of `_informed_columns`."""
    constant = np.zeros((len(draws), threshold_columns(model, model.predictors[position]).shape[1]))
    spanned = (each.term.to_span(each.by_role(draws.values)) for each, _ in _spans(model, position))
    return np.hstack([constant, draws[f"b_{predictor_tag(model, position)}"], *spanned])


def _from_linear(model: Model, position: int, draws: Draws, values: FloatArray) -> Draws:
    predictor, spans = model.predictors[position], _spans(model, position)
    widths = [
        threshold_columns(model, predictor).shape[1],
        len(predictor.coefficients),
        *(span.shape[1] for _, span in spans),
    ]
    constant, coefficients, *spanned = np.split(values, np.cumsum(widths)[:-1], axis=1)
    changed = {f"b_{predictor_tag(model, position)}": coefficients}
    for (each, _), own in zip(spans, spanned, strict=True):
        changed |= each.by_key(each.term.from_span(own))
    if constant.size and (thresholds := Thresholds.of(model, predictor.response)):
        changed[thresholds.key] = draws[thresholds.key] - constant.repeat(thresholds.n_parameters, axis=1)
    return draws.replacing(changed)
