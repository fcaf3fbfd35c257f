"""Which component each level of a mixture by group belongs to.

The programs sum over the components, and a level's own is drawn afterwards. It is kept as a lot from 0 to 1,
which works as a group effect does: given it the rows are independent, and a new level draws its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray, distinct_rows
from brmspy.design.encoded import GroupTerm
from brmspy.errors import BrmspyError
from brmspy.families.mixtures import LOT, Mixture
from brmspy.model.mixtures import GROUPS, mixtures_of
from brmspy.model.model import Model
from brmspy.model.residuals import Independent
from brmspy.parameters.declarations import Arrays, Declaration, Scalars, Unobserved

LOTS, LOG_MEMBERSHIPS = "lots", "log_memberships"
"""The keys of draws x levels; and of draws x levels x components, given all of a level's rows.

A program with pseudo-priors (see `pilot/levels.py`) returns their log ratios under the second."""


class DrawnAfterwards(Unobserved):
    """A type of its own, by which a simulation knows how to draw it."""


@dataclass(frozen=True)
class SharedComponents(Independent):
    """The rows of a level are independent only given its component."""

    n_levels: int
    n_components: int

    has_independent_rows = False

    def declare(self, names: Sequence[str], sds: Sequence[Scalars]) -> Sequence[Declaration]:
        return (
            DrawnAfterwards(LOTS, "each level's component", self.n_levels),
            DrawnAfterwards(
                LOG_MEMBERSHIPS, "their log probabilities", self.n_levels, each=(self.n_components,)
            ),
        )


def membership_groups(model: Model) -> GroupTerm | None:
    """The levels of a mixture by group, and each row's."""
    return model.design.responses[0].predictors[GROUPS].groups[0] if is_by_group(model) else None


def drawn_lots(model: Model, draws: Arrays, rows: slice | IntArray) -> dict[str, FloatArray]:
    """For each row, its level's; unless the draws leave the components unknown."""
    groups = membership_groups(model)
    if LOT in draws:  # They were drawn for just these rows.
        return {LOT: draws[LOT]}
    return {LOT: draws[LOTS][..., groups.index[rows]]} if groups and LOTS in draws else {}


class OwnBlock(NamedTuple):
    """Normal effects of a mixture's own levels. Those of the components that a level is not in do nothing."""

    position: int
    components: IntArray
    """Of each column."""
    n_components: int


def own_block(model: Model) -> OwnBlock | None:
    """None also where correlations or non-linear parameters tie the components' effects together."""
    groups, response = membership_groups(model), model.responses[0]
    for position, block in enumerate(model.blocks):
        if groups and (block.group, block.dist) == (groups.group, "gaussian") and block.is_simple:
            assert isinstance(response.family, Mixture)
            places = (response.family.places.get(model.predictors[at].dpar, (-1,)) for at in block.predictors)
            owners = np.array([place[0] for place in places])
            if owners.min() >= 0 and not any(
                np.ptp(owners[list(each.members)]) for each in block.correlations
            ):
                return OwnBlock(position, owners, len(response.family.components))
    return None


def is_by_group(model: Model) -> bool:
    return isinstance(model.residuals, SharedComponents)


def residuals_by_group(model: Model) -> SharedComponents | None:
    """None unless the model has a mixture by group."""
    for position, response, family in mixtures_of(model):
        if not family.gr:
            continue
        if len(model.responses) > 1:
            raise BrmspyError("A mixture with gr= must be the model's only response. Fit the others apart.")
        groups = model.design.responses[position].predictors[GROUPS].groups[0]
        for dpar in (name for name in family.shares if name in response.predictors):
            _check_share(model, response.predictors[dpar], groups)
        return SharedComponents(len(groups.levels), len(family.components))
    return None


def _check_share(model: Model, position: int, groups: GroupTerm) -> None:
    predictor = model.predictors[position]
    design, first = predictor.design, np.unique(groups.index, return_index=True)[1][groups.index]
    columns = [
        design.matrix,
        design.offset,
        *(x for term in design.groups for x in (term.index, term.matrix)),
    ]
    for term in design.terms:
        keys = term.row_keys()  # type: ignore[attr-defined]
        columns += [np.arange(len(first))] if keys is None else keys
    if not all(np.allclose(column, column[first], rtol=1e-12, atol=0) for column in columns):
        raise BrmspyError(
            f"Each level of {groups.group} belongs to one component, so the predictors of {predictor.dpar} "
            "must be constant within its levels. Use the levels' own, such as their means, or drop gr=."
        )
    if any(len(term.levels) == len(groups.levels) for term in design.groups):
        raise BrmspyError(
            f"Each level of {groups.group} has one component, which says nothing of how {predictor.dpar} "
            f"varies between those levels. Remove that group term from the formula of {predictor.dpar}."
        )


def require_own_levels(model: Model, index: IntArray) -> None:
    """To leave out the groups in `index` by importance sampling, each must be one level of the mixture."""
    if groups := membership_groups(model):
        pairs = distinct_rows([groups.index, index], len(index)).size
        if not pairs == len(np.unique(index)) == len(np.unique(groups.index)):
            advice = f"Use loo(group={groups.group!r}), or kfold(group=...)."
            refuse_by_group(model, "Leaving out these groups by importance sampling", advice)


def refuse_by_group(model: Model, what: str, advice: str) -> None:
    if groups := membership_groups(model):
        raise BrmspyError(
            f"{what} needs rows that are independent given the parameters, but in this mixture the rows of a "
            f"level of {groups.group} share an unknown component. {advice}"
        )
