"""The group terms that a design supports, and those that it cannot identify."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design import ColumnSource, ResponseFormula, as_frame, build_design, write_effects
from brmspy.design.columns import match_name
from brmspy.design.encoded import GroupTerm, Observations, ResponseDesign, ResponseKind, kind_of_term
from brmspy.design.recipe import INTERCEPT
from brmspy.display import Block, Displayable, Fields, Heading, Paragraph
from brmspy.errors import BrmspyError
from brmspy.families import Family, resolve_family
from brmspy.formula import Bar, Formula, Functions, Name, names_in, parse_expression, parse_formula, term_text
from brmspy.formula.specific import has_specific
from brmspy.model import Model
from brmspy.model.specification import fill_dot, split_responses
from brmspy.posterior.options import listed
from brmspy.pruning.structure import RemovableTerm, group_columns


class Omission(NamedTuple):
    term: str
    group: str
    reason: str

    def __str__(self) -> str:
        return f"({self.term} | {self.group}): {self.reason}"


class MaximalFormula(Displayable, str):
    """A formula as text, which also knows what it left out."""

    omissions: tuple[Omission, ...] = ()

    @property
    def left_out(self) -> pd.DataFrame:
        return pd.DataFrame(self.omissions, columns=Omission._fields)

    def blocks(self) -> Sequence[Block]:
        reasons = [(f"{each.term} | {each.group}", each.reason) for each in self.omissions]
        formula = Paragraph(str(self))
        return [formula, Heading("Left out"), Fields(reasons)] if reasons else [formula]


def write_maximal(
    text: Any,
    data: Any,
    groups: Any,
    family: Any,
    contrasts: Mapping[str, Any] | None,
    functions: Functions | None,
) -> MaximalFormula:
    if not isinstance(text, str):
        raise BrmspyError(
            f'maximal() takes one formula as text, such as "y ~ a * b", not a {type(text).__name__}. '
            'Its result can go into bf(), as in bf(maximal(...), "sigma ~ a").'
        )
    formula = parse_formula(text)
    split_responses(formula)  # Raises if there is no response.
    formula = fill_dot(formula, data, [formula])
    resolved = None if family is None else resolve_family(family)
    bars = _read_groups(formula, groups, data)
    found, omissions = _fullest(formula, bars, data, resolved, contrasts, functions)
    result = MaximalFormula(found)
    result.omissions = tuple(omissions)
    return result


def _read_groups(formula: Formula, groups: Any, data: Any) -> list[Bar]:
    """Each is a column's name, or what may follow a bar, such as `site/plot`."""
    names = listed(groups)
    if groups is None and formula.groups:
        bars = list(formula.groups)
    elif names and not isinstance(groups, pd.Series) and all(isinstance(name, str) for name in names):
        frame = as_frame(data, names)
        written = names_in(*(factor for bar in formula.groups for factor in bar.factors))
        spellings = {match_name(name, frame.columns): name for name in written}
        columns = {name: match_name(name, frame.columns) for name in names}
        texts = [name if key is None else Name(spellings.get(key, name)) for name, key in columns.items()]
        bars = [bar for text in texts for bar in parse_formula(f"~ (1 | {text})").groups]
    else:
        raise BrmspyError(
            f'groups must name the grouping columns, as in groups=["subj", "item"], not {groups!r:.80}.'
        )
    return list({bar.group: bar for bar in bars if bar.is_ordinary}.values())


_BY_THRESHOLD = "cs() varies by group only where the formula says so, as in (cs(x) | g)."


def _fullest(
    formula: Formula,
    groups: Sequence[Bar],
    data: Any,
    family: Family | None,
    contrasts: Mapping[str, Any] | None,
    functions: Functions | None,
) -> tuple[Formula, list[Omission]]:
    """`groups` give the grouping factors and their options. The terms of other factors stay as they are."""
    terms = [term for term in formula.population.terms if term != (INTERCEPT,)]
    special = {term: found.function for term in terms if (found := kind_of_term(term))}
    special |= {term: "cs" for term in terms if has_specific(term[0])}
    effects = parse_expression(" + ".join(["1", *(term_text(term) for term in terms if term not in special)]))
    trial = [replace(bar, effects=effects, correlated=True) for bar in groups]
    others = [
        bar
        for bar in formula.groups
        if bar.group not in {each.group for each in groups} or not bar.is_ordinary
    ]
    taken = {replace(bar, is_twin=False).group for bar in groups}
    # The matrices of data2 are not at hand, and bear on no slope.
    fields = "".join(f" - {term_text(term)}" for term, name in special.items() if name == "car")
    plain = formula.update(f". ~ .{fields}") if fields else formula
    kind: ResponseKind | None = family.kind if family else None
    response = _design(
        plain.with_groups(
            [
                *trial,
                *(replace(bar, cov=None) for bar in others if replace(bar, is_twin=False).group not in taken),
            ]
        ),
        kind,
        data,
        contrasts,
        functions,
    )
    bars, omissions = [], []
    for bar, term in zip(trial, response.predictors["mu"].groups, strict=False):
        faults = _faults(term, response, family)
        faults |= {
            term_text(each): f"{name}() cannot vary by group." if name != "cs" else _BY_THRESHOLD
            for each, name in special.items()
        }
        omissions += [Omission(name, bar.group, reason) for name, reason in faults.items()]
        if kept := [source for source in term.sources if source.term not in faults]:
            bars.append(replace(bar, effects=parse_expression(write_effects(kept))))
    return formula.with_groups([*bars, *others]), omissions


def _design(
    formula: Formula,
    kind: ResponseKind | None,
    data: Any,
    contrasts: Mapping[str, Any] | None,
    functions: Functions | None,
) -> ResponseDesign:
    """With no family, the response only says which rows there are, so it may be numbers or labels."""

    def read_as(chosen: ResponseKind) -> ResponseDesign:
        responses = [ResponseFormula({"mu": each}, chosen) for each in formula.split()]
        return build_design(responses, data, contrasts, functions).responses[0]

    try:
        return read_as(kind or "real")
    except BrmspyError as error:
        if kind is None:
            with suppress(BrmspyError):
                return read_as("categorical")
        raise error from None


def _faults(term: GroupTerm, response: ResponseDesign, family: Family | None) -> dict[str, str]:
    observations = response.observations
    is_error_known = observations.se is not None and not observations.se_adds_to_sigma
    if family is None:
        replication = not is_error_known and (observations.trials is None or np.max(observations.trials) <= 1)
        is_dispersed = observations.trials is None and not observations.categories
    else:
        free = [dpar.name for dpar in family.dpars if not is_error_known]
        replication = needs_replication(family, observations, free)
        is_dispersed = has_dispersion(free)
    counts = row_counts(observations, is_dispersed)
    return unidentified_terms(term.group, term.index, term.matrix, term.sources, counts, bool(replication))


ROUNDING = 1e-10
"""Within a level, a column with less than this share of its length to itself follows from the others."""
FEWEST_LEVELS = 2
"""One level's effect says nothing of an SD."""
_DISPERSIONS = ("sigma", "shape", "phi")


def has_dispersion(free: Collection[str]) -> bool:
    return any(name in free for name in _DISPERSIONS)


def row_counts(observations: Observations, is_dispersed: bool) -> FloatArray:
    """How many rows each stands for. Copies of a value say nothing of a dispersion, so there it is one."""
    weights = np.ones(len(observations.y)) if observations.weights is None else observations.weights
    return np.where(weights > 0, 1.0 if is_dispersed else np.maximum(np.floor(weights), 1), 0.0)


def needs_replication(family: Family, observations: Observations, free: Collection[str]) -> bool:
    """Whether effects that fit every row would be lost in the residual. `free` are estimated dpars."""
    is_one_outcome = family.kind in ("binary", "ordinal", "categorical") and observations.trials is None
    if is_one_outcome or has_dispersion(free):
        return True
    return observations.trials is not None and bool(observations.trials.max() <= 1)


def unidentified_terms(
    group: str,
    index: IntArray,
    matrix: FloatArray,
    sources: Sequence[ColumnSource],
    counts: FloatArray,
    replication: bool,
) -> dict[str, str]:
    """Each term that the levels cannot support beside the simpler ones, with the reason."""
    spare = np.bincount(index, counts)
    basis: list[FloatArray] = []
    faults = {}
    for term, columns in _by_term(sources).items():
        added, gains = _extend(basis, index, matrix[:, columns] * (counts > 0)[:, None])
        # The first term of `(0 + f | g)` holds the intercept too, which must not go with it.
        is_divisible = bool(basis) or len(columns) == 1
        if np.count_nonzero(gains) < FEWEST_LEVELS and term != "1":
            faults[term] = _invariance(term, group, bool(gains.any()), len(basis) > 1)
        elif replication and is_divisible and np.count_nonzero(spare > gains) < FEWEST_LEVELS:
            faults[term] = _no_replication(term, group)
        else:
            basis, spare = basis + added, spare - gains
    return faults


def _by_term(sources: Sequence[ColumnSource]) -> dict[str, list[int]]:
    columns = defaultdict(list)
    for position, source in sorted(enumerate(sources), key=lambda each: each[1].order):
        columns[source.term].append(position)
    return columns


def _extend(
    basis: list[FloatArray], index: IntArray, matrix: FloatArray
) -> tuple[list[FloatArray], IntArray]:
    """Gram-Schmidt within all levels at once: the new columns, and by how much each level's rank grows."""
    added: list[FloatArray] = []
    gains: list[BoolArray] = []
    for column in matrix.T:
        rest = column
        for earlier in 2 * (basis + added):
            rest = rest - earlier * np.bincount(index, earlier * rest)[index]
        length = np.sqrt(np.bincount(index, rest**2))
        gains.append(length > ROUNDING * np.sqrt(np.bincount(index, column**2)))
        added.append(rest / np.where(gains[-1], length, np.inf)[index])
    return added, np.sum(gains, axis=0)


def _invariance(term: str, group: str, varies_once: bool, has_others: bool) -> str:
    beside = " apart from the terms before it" if has_others else ""
    if varies_once:
        return f"{term} varies within only one level of {group}{beside}, which says nothing of an SD."
    return f"{term} does not vary within {group}{beside}, so no level has a slope of its own."


def _no_replication(term: str, group: str) -> str:
    if term == "1":
        return (
            f"The levels of {group} have one row each, so their intercepts cannot be told from the residual."
        )
    return (
        f"{term} has no replication within {group}: with it a level has as many effects as rows, "
        "so its slopes cannot be told from the residual."
    )


def unidentified(model: Model, terms: Sequence[RemovableTerm]) -> Iterator[tuple[RemovableTerm, str]]:
    """Highest order first."""
    faults: dict[tuple[int, int], dict[str, str]] = {}
    for term in sorted(terms, key=lambda term: -term.order):
        key = term.block, min(term.predictors)
        if not model.blocks[term.block].is_simple:  # Related levels need no rows to spare. The tests decide.
            continue
        if key not in faults:
            faults[key] = _term_faults(model, *key)
        if reason := faults[key].get(term.source.term):
            yield term, reason


def _term_faults(model: Model, position: int, predictor: int) -> dict[str, str]:
    block, response = model.blocks[position], model.responses[model.predictors[predictor].response]
    own = {
        k: each.source for k, each in enumerate(group_columns(model, block)) if each.predictor == predictor
    }
    free = [
        *response.predictors,
        *(name for name, each in response.scalars.items() if not each.prior.is_constant),
    ]
    is_location = model.predictors[predictor].dpar.startswith("mu")
    return unidentified_terms(
        block.group,
        block.index,
        block.matrix[:, list(own)],
        list(own.values()),
        row_counts(response.observations, has_dispersion(free)),
        is_location and needs_replication(response.family, response.observations, free),
    )
