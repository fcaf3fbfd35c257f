"""The group-level columns of a model, and the terms in which they stay or go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from brmspy.design import ColumnSource
from brmspy.formula import Bar, Formula
from brmspy.model import GroupBlock, Model
from brmspy.pruning.structure import Members, Structure


class Column(NamedTuple):
    predictor: int
    bar: Bar
    source: ColumnSource


@dataclass(frozen=True)
class Term:
    """Columns that go together: one centred contrast, or else a whole term.

    The categories that share a formula share its terms.
    """

    block: int
    predictors: frozenset[int]
    columns: Members
    source: ColumnSource
    label: str

    @property
    def order(self) -> int:
        return self.source.order

    def is_in(self, structure: Structure) -> bool:
        return not structure.columns(self.block).isdisjoint(self.columns)

    def is_margin_of(self, other: Term) -> bool:
        is_beside = (self.block, self.predictors) == (other.block, other.predictors)
        return is_beside and set(self.source.variables) < set(other.source.variables)

    def is_needed_by(self, other: Term) -> bool:
        """Without this term, the meaning of `other` would hang on the coding or on a variable's origin."""
        return self.is_margin_of(other) and not (self.order and self.source.centred and other.source.centred)


def formula_key(model: Model, position: int) -> tuple[int, str]:
    """A category with no formula of its own has the main one."""
    predictor = model.predictors[position]
    is_own = predictor.dpar in model.specification.responses[predictor.response].formulas
    return predictor.response, predictor.dpar if is_own else "mu"


def formula_of(model: Model, position: int) -> Formula:
    response, dpar = formula_key(model, position)
    return model.specification.responses[response].formulas[dpar]


def columns_of(model: Model, block: GroupBlock) -> list[Column]:
    found = {
        (position, coef): Column(position, bar, source)
        for position in set(block.predictors)
        for bar, term in zip(
            formula_of(model, position).groups, model.predictors[position].design.groups, strict=True
        )
        if (term.group, term.dist) == (block.group, block.dist)
        for coef, source in zip(term.coefs, term.sources, strict=True)
    }
    return [found[key] for key in zip(block.predictors, block.coefs, strict=True)]


def terms_of(model: Model) -> list[Term]:
    terms = []
    for position, block in enumerate(model.blocks):
        columns = columns_of(model, block)
        together: dict[tuple[tuple[int, str], str], list[int]] = defaultdict(list)
        for k, column in enumerate(columns):
            together[formula_key(model, column.predictor), _unit(column.source, columns)].append(k)
        for (key, text), members in together.items():
            predictors = frozenset(columns[k].predictor for k in members)
            source = columns[members[0]].source
            name = text if text == source.term else block.coefs[members[0]]
            label = f"{_owner(model, *key)}{name} | {block.group}"
            terms.append(Term(position, predictors, tuple(members), source, label))
    return terms


def _unit(source: ColumnSource, columns: Iterable[Column]) -> str:
    is_centred = all(other.source.centred for other in columns if other.source.term == source.term)
    return source.text if is_centred and source.width > 1 else source.term


def _owner(model: Model, response: int, dpar: str) -> str:
    names = [dpar] * (dpar != "mu") + [model.responses[response].label] * (len(model.responses) > 1)
    return f"{' of '.join(names)} ~ " if names else ""
