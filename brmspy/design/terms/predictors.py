"""The right-hand side of one formula, as arrays."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np

from brmspy.arrays import IntArray
from brmspy.design.records import GroupDistribution, GroupTerm, PredictorDesign
from brmspy.design.terms.groups import learn_groups, match_groups, trained_levels
from brmspy.design.terms.matrices import Columns, MatrixBuilder
from brmspy.design.terms.special import KINDS, EncodedTerm, kind_of_term, special_call
from brmspy.design.usage import INTERCEPT
from brmspy.errors import BrmspyError
from brmspy.formula import Bar, Formula, Terms, bind, is_call, term_text, walk


class PredictorBuilder:
    def __init__(
        self, builder: MatrixBuilder, groups: Collection[str] | None = None, allow_new_levels: bool = False
    ) -> None:
        self.builder, self.variables = builder, builder.coder.variables
        self.groups, self.allow_new_levels = groups, allow_new_levels
        self._indices: dict[str, tuple[tuple[str, ...], IntArray]] = {}

    def build(self, formula: Formula) -> PredictorDesign:
        population = _with_reserved_intercept(formula.population)
        _check_special_terms(formula)
        plain = tuple(term for term in population.terms if kind_of_term(term) is None)
        columns = self.builder.build(plain, population.intercept)
        is_centred = formula.population.intercept and self.variables.recipe.center
        classes = ["Intercept" if is_centred and not source.order else "b" for source in columns.sources]
        special: list[EncodedTerm] = []
        for _, kind in sorted(KINDS.items()):
            if own := [term for term in population.terms if kind_of_term(term) is kind]:
                encoded = kind.encode(self.builder, own, population.terms)
                special += encoded.terms
                if encoded.columns is not None:
                    columns = columns.beside(encoded.columns)
                    classes += [encoded.class_] * len(encoded.columns.coefs)
        centres = self.variables.remember(
            f"centres of {formula.right}",
            lambda: columns.matrix.mean(axis=0) * [is_centred and class_ == "b" for class_ in classes],
        )
        offsets = (self.variables.vector(bind(call, ("x",))["x"]) for call in population.offsets)
        return PredictorDesign(
            matrix=columns.matrix,
            coefs=columns.coefs,
            classes=tuple(classes),
            centres=centres,
            offset=sum(offsets, np.zeros(self.builder.rows)),
            groups=tuple(self._group_term(formula, bar) for bar in formula.groups),
            terms=tuple(special),
            sources=columns.sources,
        )

    def _group_term(self, formula: Formula, bar: Bar) -> GroupTerm:
        key = f"columns of {bar} in {formula.right}"
        if self.groups is None or bar.group in self.groups:
            terms = _with_reserved_intercept(formula.group_terms(bar))
            columns = self.builder.build(terms.terms, terms.intercept)
            self.variables.remember(key, lambda: (columns.coefs, columns.sources))
            levels, index = self._index(bar)
        else:
            coefs, sources = self.variables.recipe.learned[key]
            columns = Columns(np.zeros((self.builder.rows, len(coefs))), coefs, sources)
            levels, index = trained_levels(self.variables, bar), np.zeros(self.builder.rows, dtype=np.int64)
        dist = cast(GroupDistribution, bar.dist)
        return GroupTerm(
            bar.group,
            levels,
            index,
            columns.matrix,
            columns.coefs,
            bar.correlated,
            bar.link_id,
            dist,
            columns.sources,
        )

    def _index(self, bar: Bar) -> tuple[tuple[str, ...], IntArray]:
        if bar.group not in self._indices:
            self._indices[bar.group] = (
                learn_groups(self.variables, bar)
                if self.variables.learning
                else match_groups(self.variables, bar, self.allow_new_levels)
            )
        return self._indices[bar.group]


def _check_special_terms(formula: Formula) -> None:
    for term in formula.population.terms:
        for call in filter(None, map(special_call, term)):
            if len(term) > 1 and not (kind := KINDS[call.function]).interacts:
                raise BrmspyError(
                    f"{call} cannot be part of the interaction {term_text(term)}. {kind.advice}".strip()
                )
    for bar in formula.groups:
        for part in walk(bar.effects):
            if is_call(part, "offset", *KINDS):
                raise BrmspyError(
                    f"{part} is not supported inside the group term {bar}. "
                    "Keep it among the population terms, and let a plain predictor vary by group."
                )


def _with_reserved_intercept(terms: Terms) -> Terms:
    """In `0 + Intercept + f`, `Intercept` is the column of ones, and factors keep their contrasts."""
    if (INTERCEPT,) not in terms.terms:
        return terms
    if terms.intercept:
        raise BrmspyError(
            "'Intercept' is reserved for the uncentred intercept: write 0 + Intercept + ..., "
            "or rename the column if you meant one."
        )
    return replace(terms, intercept=True, terms=tuple(term for term in terms.terms if term != (INTERCEPT,)))
