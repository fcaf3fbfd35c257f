"""Gathers group terms, across formulas, into one block for each grouping factor and distribution."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.records import GroupTerm, PredictorDesign
from brmspy.errors import BrmspyError
from brmspy.model.building.covariances import COVERED_SD, matrix_prior
from brmspy.model.records import Correlation, GroupBlock, Parameter
from brmspy.priors import Target, defaults
from brmspy.priors.matching import POSITIVE, Limits, PriorMatcher
from brmspy.priors.scope import Scope

_SHAPES = {
    "student": ("df", defaults.GROUP_DF, Limits(1.0)),
    "lognormal": ("sdlog", defaults.GROUP_SDLOG, POSITIVE),
}


class PlacedTerm(NamedTuple):
    predictor: int
    term: GroupTerm


# The terms that share a `|p|`, or one term alone.
LinkedTerms = list[PlacedTerm]


def arrange_terms(designs: Sequence[PredictorDesign]) -> dict[tuple[str, str], list[LinkedTerms]]:
    """Each block's terms, by group and distribution. brms's order: by formula, then by group name."""
    linked: dict[object, LinkedTerms] = defaultdict(list)
    for position, design in enumerate(designs):
        for term in sorted(design.groups, key=lambda term: (term.group.casefold(), term.group)):
            key = len(linked) if term.link_id is None else (term.group, term.link_id)
            linked[key].append(PlacedTerm(position, term))
    blocks: dict[tuple[str, str], list[LinkedTerms]] = defaultdict(list)
    for terms in linked.values():
        blocks[terms[0].term.group, terms[0].term.dist].append(terms)
    return dict(blocks)


def block_matrix(sets: Sequence[LinkedTerms]) -> FloatArray:
    matrices = [placed.term.matrix for terms in sets for placed in terms]
    return matrices[0] if len(matrices) == 1 else np.hstack(matrices)


def build_blocks(designs: Sequence[PredictorDesign], scopes: Sequence[Scope]) -> tuple[GroupBlock, ...]:
    arranged = arrange_terms(designs)
    _check_links([terms for sets in arranged.values() for terms in sets])
    return tuple(_block(sets, scopes) for sets in arranged.values())


def _block(sets: Sequence[LinkedTerms], scopes: Sequence[Scope]) -> GroupBlock:
    first, matcher = sets[0][0].term, scopes[0].matcher
    columns: list[tuple[int, str]] = []
    correlations = []
    for terms in sets:
        start = len(columns)
        columns += [(placed.predictor, coef) for placed in terms for coef in placed.term.coefs]
        members = tuple(range(start, len(columns)))
        if len(members) > 1 and terms[0].term.correlated:
            prior = matrix_prior(matcher, Target("cor", group=first.group), len(members))
            correlations.append(Correlation(members, prior))
    covered = {column for each in correlations if each.prior.name == "inv_wishart" for column in each.members}
    return GroupBlock(
        first.group,
        first.levels,
        first.index,
        block_matrix(sets),
        coefs=tuple(coef for _, coef in columns),
        predictors=tuple(predictor for predictor, _ in columns),
        sds=tuple(
            _sd(scopes[predictor], first.group, coef, column in covered)
            for column, (predictor, coef) in enumerate(columns)
        ),
        correlations=tuple(correlations),
        dist=first.dist,
        shape=_shape(matcher, first),
    )


def _sd(scope: Scope, group: str, coef: str, is_covered: bool) -> Parameter:
    name = f"sd_{group}__{scope.prefix}{coef}"
    if is_covered:
        return Parameter(name, COVERED_SD)
    return scope.parameter(name, scope.target("sd", coef, group), scope.defaults.sd(), POSITIVE)


def _shape(matcher: PriorMatcher, term: GroupTerm) -> Parameter | None:
    if term.dist not in _SHAPES:
        return None
    class_, default, limits = _SHAPES[term.dist]
    prior = matcher.density(Target(class_, group=term.group), default, limits)
    if prior.upper == 0:
        raise BrmspyError(f'{class_} of {term.group!r} cannot be constant at 0; use dist="gaussian" instead.')
    return Parameter(f"{class_}_{term.group}", prior)


def _check_links(sets: Sequence[LinkedTerms]) -> None:
    by_id = defaultdict(list)
    for terms in sets:
        first = terms[0].term
        if len({(placed.term.dist, placed.term.correlated) for placed in terms}) > 1:
            raise BrmspyError(
                f"The terms of {first.group!r} joined by |{first.link_id}| differ in dist or cor. "
                "Make them alike, or give them different ids."
            )
        if first.link_id is not None:
            by_id[first.link_id].append(terms)
    for link_id, uses in by_id.items():
        if len(uses) > 1 and all(len(terms) == 1 for terms in uses):
            groups = " and ".join(repr(terms[0].term.group) for terms in uses)
            raise BrmspyError(
                f"|{link_id}| joins terms of {groups}, but only effects of one grouping factor can be "
                "correlated. Remove the id, or give each factor a term and an id of its own."
            )
