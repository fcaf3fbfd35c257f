"""Builds a model's covariances with their priors: the blocks of group effects, and correlated residuals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import GroupTerm, PredictorDesign, ResponseDesign
from brmspy.errors import BrmspyError
from brmspy.families.censoring import is_truncated
from brmspy.formula.latent import row_terms
from brmspy.model.copula import Copula, check_margins, needs_copula
from brmspy.model.model import GroupBlock
from brmspy.model.relatedness import check_covariance
from brmspy.model.residuals import CorrelatedResponses
from brmspy.model.specification import Specification
from brmspy.priors import Density, Target
from brmspy.priors.matching import POSITIVE, Limits, PriorMatcher
from brmspy.priors.scope import CORRELATION, GROUP_DF, GROUP_SDLOG, Correlation, MatrixPrior, Parameter, Scope

_SHAPES = {
    "student": ("df", GROUP_DF, Limits(1.0)),
    "lognormal": ("sdlog", GROUP_SDLOG, POSITIVE),
}


class PlacedTerm(NamedTuple):
    predictor: int
    term: GroupTerm


# The terms that share a `|p|`, or one term alone.
LinkedTerms = list[PlacedTerm]


def block_key(part: GroupTerm | GroupBlock) -> Hashable:
    """What the terms of one block have in common."""
    return part.group, part.dist, part.covariance and part.covariance.name, part.strata and part.strata.labels


def arrange_terms(designs: Sequence[PredictorDesign]) -> dict[Hashable, list[LinkedTerms]]:
    """Each block's terms, by its `block_key`. brms's order: by formula, then by group name."""
    linked: dict[object, LinkedTerms] = defaultdict(list)
    for position, design in enumerate(designs):
        for term in sorted(design.groups, key=lambda term: (term.group.casefold(), term.group)):
            key = len(linked) if term.link_id is None else (term.group, term.link_id)
            linked[key].append(PlacedTerm(position, term))
    blocks: dict[Hashable, list[LinkedTerms]] = defaultdict(list)
    for terms in linked.values():
        # The effects of cs() go coefficient by coefficient, and not threshold by threshold.
        terms.sort(
            key=lambda each: (
                designs[each.predictor].groups.index(each.term) if "[" in each.term.coefs[0] else -1
            )
        )
        blocks[block_key(terms[0].term)].append(terms)
    return dict(blocks)


def block_matrix(sets: Sequence[LinkedTerms]) -> FloatArray:
    matrices = [placed.term.matrix for terms in sets for placed in terms]
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices, axis=-1)


def build_blocks(designs: Sequence[PredictorDesign], scopes: Sequence[Scope]) -> tuple[GroupBlock, ...]:
    arranged = arrange_terms(designs)
    _check_links([terms for sets in arranged.values() for terms in sets])
    return tuple(_block(sets, scopes) for sets in arranged.values())


def _block(sets: Sequence[LinkedTerms], scopes: Sequence[Scope]) -> GroupBlock:
    first, matcher = sets[0][0].term, scopes[0].matcher
    columns: list[tuple[int, str]] = []
    correlations = []
    if first.covariance:
        check_covariance(first.covariance, first.levels, first.group)
    for terms in sets:
        start = len(columns)
        columns += [(placed.predictor, coef) for placed in terms for coef in placed.term.coefs]
        added = [coef for _, coef in columns[start:]]
        parts = [own for _, own in first.strata.parts(added)] if first.strata else [np.arange(len(added))]
        for members in (tuple((start + own).tolist()) for own in parts):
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
            _sd(scopes[predictor], first, coef, column in covered)
            for column, (predictor, coef) in enumerate(columns)
        ),
        correlations=tuple(correlations),
        dist=first.dist,
        shape=_shape(matcher, first),
        covariance=first.covariance,
        strata=first.strata,
        mean_diagonal=first.covariance.mean_diagonal(first.levels) if first.covariance else None,
    )


def _sd(scope: Scope, term: GroupTerm, coef: str, is_covered: bool) -> Parameter:
    group, name = term.group, f"sd_{term.group}__{scope.prefix}{coef}"
    coef = term.strata.split(coef)[0] if term.strata else coef  # As in brms, the strata share their priors.
    if is_covered:
        return Parameter(name, COVERED_SD)
    return scope.parameter(name, scope.target("sd", coef, group), scope.defaults.sd(scope.dpar), POSITIVE)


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
        if len({(block_key(placed.term), placed.term.correlated) for placed in terms}) > 1:
            raise BrmspyError(
                f"The terms of {first.group!r} joined by |{first.link_id}| differ in dist or cor, or in "
                "cov or by. Make them alike, or give them different ids."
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


def build_rescor(
    specification: Specification, designs: Sequence[ResponseDesign], matcher: PriorMatcher
) -> CorrelatedResponses | None:
    """As in brms, residuals are correlated by default where they can be multivariate normal or t."""
    families = [response.family for response in specification.responses]
    is_copula = needs_copula(families)
    if specification.rescor is False or (is_copula and not specification.rescor):
        return None
    if obstacle := _obstacle(specification, designs):
        if specification.rescor:
            raise BrmspyError(f"Residual correlations need {obstacle}. Use rescor=False.")
        return None
    _check_shared_weights(designs)
    prior = matrix_prior(matcher, Target("rescor"), len(designs))
    correlation = Correlation(tuple(range(len(designs))), prior)
    if is_copula:
        check_margins(families, correlation)
        return Copula(correlation)
    _check_shared_nu(specification)
    if prior.name == "inv_wishart":
        _check_free_sigmas(specification, designs)
    return CorrelatedResponses(correlation)


def _obstacle(specification: Specification, designs: Sequence[ResponseDesign]) -> str | None:
    if len(designs) < 2:
        return "two or more responses"
    if any("subset" in row_terms(each.formulas["mu"]) for each in specification.responses):
        return "responses without subset()"
    for design in designs:
        observations = design.observations
        if observations.censoring is not None or is_truncated(observations):
            return f"responses without cens() or trunc(), unlike {design.label!r}"
    return None


def _check_shared_weights(designs: Sequence[ResponseDesign]) -> None:
    weights = [design.observations.weights for design in designs if design.observations.weights is not None]
    if any(not np.array_equal(each, weights[0]) for each in weights[1:]):
        raise BrmspyError(
            "With residual correlations a row has one weight, but the responses' weights differ. "
            "Use the same weights(), or rescor=False."
        )


def _check_shared_nu(specification: Specification) -> None:
    if any("nu" in response.formulas for response in specification.responses):
        raise BrmspyError(
            "With residual correlations the responses share one nu. Remove its formula, or use rescor=False."
        )
    if len({response.fixed.get("nu") for response in specification.responses}) > 1:
        raise BrmspyError(
            "With residual correlations the responses share one nu. Fix it at one value in all."
        )


def _check_free_sigmas(specification: Specification, designs: Sequence[ResponseDesign]) -> None:
    for response, design in zip(specification.responses, designs, strict=True):
        if "sigma" in (*response.formulas, *response.fixed) or design.observations.se is not None:
            raise BrmspyError(
                f"An inverse-Wishart prior on the residuals needs one free sigma for {design.label!r}: "
                "no formula, fixed value or se(). Use lkj() on class rescor instead."
            )


# What an SD is left with when an inverse-Wishart covers it.
COVERED_SD = Density("flat", lower=0.0)


class ScaleSizeError(BrmspyError):
    """A scale matrix that does not fit its covariance. Like an unmatched prior, it can be dropped."""

    target: Target


def matrix_prior(matcher: PriorMatcher, target: Target, size: int) -> MatrixPrior:
    parsed = matcher.joint(target, CORRELATION, ("lkj", "inv_wishart"))
    if parsed.name == "lkj":
        return MatrixPrior("lkj", parsed.args)
    scale = np.array(parsed.scale) if parsed.scale else parsed.args[1] * np.eye(size)
    if len(scale) != size:
        error = ScaleSizeError(
            f"The inverse-Wishart prior for {target} has a {len(scale)} by {len(scale)} scale, but the "
            f"covariance is {size} by {size}. Give a matrix of that size, or one number."
        )
        error.target = target
        raise error
    if parsed.args[0] <= size - 1:
        raise BrmspyError(
            f"The inverse-Wishart prior for {target} needs more than {size - 1} degrees of freedom, "
            f"because the covariance is {size} by {size}."
        )
    matcher.note("An inverse-Wishart prior is on the whole covariance matrix: its SDs and its correlations.")
    return MatrixPrior("inv_wishart", parsed.args[:1], tuple(map(tuple, scale.tolist())))
