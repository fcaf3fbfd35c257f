"""Whether two likelihood fits can be compared, and whether one contains the other."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design import Design
from brmspy.errors import BrmspyError, listing
from brmspy.likelihood.fits import effects_of, structure_of
from brmspy.likelihood.fits.whitening import triangle_of
from brmspy.likelihood.inference.nesting import boundary_count, spans
from brmspy.likelihood.record import Maximum
from brmspy.model import Model


def require_same_data(fits: Mapping[str, Maximum]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if difference := _difference(first.model, fit.model):
            raise BrmspyError(f"{first_name} and {name} cannot be compared: {difference}")


def have_same_fixed_part(one: Model, other: Model) -> bool:
    """A REML likelihood depends on the columns' span and on their volume, which recoding may change."""
    matrices = [model.predictors[0].design.matrix for model in (one, other)]
    if matrices[0].shape != matrices[1].shape or not _fixed_part_within(one, other):
        return False
    volumes = [np.log(abs(triangle_of(matrix).diagonal())).sum() for matrix in matrices]
    return bool(abs(volumes[0] - volumes[1]) < 1e-7)


def boundaries_between(small: Maximum, large: Maximum) -> int | None:
    """How many variances of `large` are at zero in `small`; None if `small` is no special case of it."""
    same_link = small.family.link("mu").name == large.family.link("mu").name
    if not (
        same_link
        and _same(small.precisions, large.precisions)
        and _fixed_part_within(small.model, large.model)
    ):
        return None
    return boundary_count(
        effects_of(small.model), structure_of(small.model), effects_of(large.model), structure_of(large.model)
    )


def adds_untestable_columns(small: Maximum, large: Maximum) -> bool:
    """Whether the test of what `large` adds to the fixed part rests on an unidentified variance."""
    inner, outer = (fit.model.predictors[0].design.matrix for fit in (small, large))
    basis, triangle = np.linalg.qr(outer)
    added = np.linalg.qr(basis.T @ inner, mode="complete")[0][:, inner.shape[1] :]
    return large.estimates.identification.affects(added.T @ triangle)


def _fixed_part_within(small: Model, large: Model) -> bool:
    inner, outer = small.predictors[0].design, large.predictors[0].design
    return spans(outer.matrix, np.column_stack([inner.matrix, inner.offset - outer.offset]))


def _difference(one: Model, other: Model) -> str:
    first, second = one.responses[0], other.responses[0]
    if not _same_rows(one.design, other.design):
        lost = [model.design.dropped.by_column for model in (one, other)]
        columns = [name for name in {**lost[0], **lost[1]} if lost[0].get(name) != lost[1].get(name)]
        cause = f", because of missing values in {listing(columns)}" if columns else ""
        return (
            f"they were fitted to different rows ({one.n_rows} and {other.n_rows}){cause}. Fit both "
            "to the same rows in the same order"
            + (f", as data.dropna(subset={columns!r})." if columns else ".")
        )
    if first.family.is_discrete != second.family.is_discrete:
        return "one likelihood is a probability and the other a density. Use lmer() for both, or glmer()."
    if not _same(first.observations.y, second.observations.y):
        return f"their responses differ ({first.label} and {second.label}). Fit both to the same values."
    if not _same(first.observations.weights, second.observations.weights):
        return "their weights() differ. Give both the same."
    both_binomial = "poisson" not in (first.family.name, second.family.name)
    if both_binomial and not _same(first.observations.trials, second.observations.trials):
        return "their trials() differ. Give both the same."
    return ""


def _same_rows(one: Design, other: Design) -> bool:
    """A frame that was cleaned and indexed afresh still has the same rows, which its values show."""
    if len(one.positions) != len(other.positions):
        return False
    if one.dropped.count and other.dropped.count and not np.array_equal(one.positions, other.positions):
        return one.data.index.equals(other.data.index) and one.data.index.is_unique
    if one.data.index.equals(other.data.index):
        return True
    shared = one.data.columns.intersection(other.data.columns)
    return all(np.array_equal(one.data[name].to_numpy(), other.data[name].to_numpy()) for name in shared)


def _same(one: FloatArray | None, other: FloatArray | None) -> bool:
    """None stands for ones."""
    first, second = (np.ones(1) if values is None else values for values in (one, other))
    return bool(np.allclose(first, second, rtol=1e-12, atol=0))
