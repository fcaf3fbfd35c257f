"""Which group-level columns and correlations a candidate has, the terms that they form, and its formulas."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from brmspy.design import ColumnSource, write_effects
from brmspy.design.encoded import is_category_specific
from brmspy.errors import BrmspyError
from brmspy.formula import Bar, Formula, Name, parse_expression
from brmspy.likelihood.problems import structure_of
from brmspy.model import GroupBlock, Model, Specification, build_model

Members = tuple[int, ...]


@dataclass(frozen=True)
class Structure:
    """For each block of the maximal model, disjoint correlated sets of its columns. The rest are left out."""

    blocks: tuple[tuple[Members, ...], ...]

    @staticmethod
    def of(model: Model) -> Structure:
        return Structure(tuple(map(_ordered, structure_of(model))))

    @property
    def n_correlations(self) -> int:
        return sum(len(members) * (len(members) - 1) // 2 for sets in self.blocks for members in sets)

    @property
    def n_sds(self) -> int:
        return sum(len(members) for sets in self.blocks for members in sets)

    @property
    def n_parameters(self) -> int:
        return self.n_sds + self.n_correlations

    def columns(self, block: int) -> set[int]:
        return {column for members in self.blocks[block] for column in members}

    def without(self, block: int, columns: Collection[int]) -> Structure:
        sets = ([column for column in members if column not in columns] for members in self.blocks[block])
        return self._with(block, sets)

    def joined(self, block: int, columns: Collection[int]) -> Structure:
        """With these columns, and all that they are correlated with, in one set."""
        apart = [members for members in self.blocks[block] if set(members).isdisjoint(columns)]
        return self._with(block, [*apart, self.columns(block).difference(*apart)])

    def separated(self, block: int, columns: Collection[int]) -> Structure:
        """With each of these columns correlated with no other."""
        alone = ([column] for column in self.columns(block).intersection(columns))
        return self._with(block, [*self.without(block, columns).blocks[block], *alone])

    def uncorrelated(self) -> Structure:
        return Structure(
            tuple(_ordered([column] for column in self.columns(block)) for block in range(len(self.blocks)))
        )

    def limited_to(self, other: Structure) -> Structure:
        """These correlations, among the columns that `other` has."""
        limited = self
        for block in range(len(self.blocks)):
            limited = limited.without(block, self.columns(block) - other.columns(block))
        return limited

    def widened_to(self, other: Structure) -> Structure:
        """With the further columns that `other` has, uncorrelated."""
        widened = self
        for block, sets in enumerate(self.blocks):
            added = ([column] for column in other.columns(block) - self.columns(block))
            widened = widened._with(block, [*sets, *added])
        return widened

    def _with(self, block: int, sets: Iterable[Iterable[int]]) -> Structure:
        return Structure((*self.blocks[:block], _ordered(sets), *self.blocks[block + 1 :]))


def _ordered(sets: Iterable[Iterable[int]]) -> tuple[Members, ...]:
    return tuple(sorted(filter(None, (tuple(sorted(members)) for members in sets))))


class GroupColumn(NamedTuple):
    predictor: int
    bar: Bar
    source: ColumnSource


@dataclass(frozen=True)
class RemovableTerm:
    """Columns that go together: one centred contrast, or else a whole term.

    The categories that share a formula share its terms.
    """

    block: int
    predictors: frozenset[int]
    columns: Members
    source: ColumnSource
    label: str
    owner: str
    """How the label begins: nothing, or such as `sigma ~ `."""

    @property
    def order(self) -> int:
        return self.source.order

    def is_in(self, structure: Structure) -> bool:
        return not structure.columns(self.block).isdisjoint(self.columns)

    def is_margin_of(self, other: RemovableTerm) -> bool:
        is_beside = (self.block, self.predictors) == (other.block, other.predictors)
        return is_beside and set(self.source.variables) < set(other.source.variables)

    def is_needed_by(self, other: RemovableTerm) -> bool:
        """Without this term, the meaning of `other` would hang on the coding or on a variable's origin."""
        return self.is_margin_of(other) and not (self.order and self.source.centred and other.source.centred)


def formula_key(model: Model, position: int) -> tuple[int, str]:
    """A category with no formula of its own has the main one."""
    predictor = model.predictors[position]
    is_own = predictor.name in model.specification.responses[predictor.response].formulas
    return predictor.response, predictor.name if is_own else "mu"


def predictor_formula(model: Model, position: int) -> Formula:
    response, dpar = formula_key(model, position)
    return model.specification.responses[response].formulas[dpar]


def group_columns(model: Model, block: GroupBlock) -> list[GroupColumn]:
    if any(is_category_specific(each.dpar) and each.design.groups for each in model.predictors):
        raise BrmspyError(
            "A group term with cs() cannot be pruned, since no formula states a part of its effects. Prune "
            "the model without that term, and then compare fits with and without it by loo_compare()."
        )
    if block.strata or not block.is_simple:
        raise BrmspyError(
            f"A model with cov, by or mm() in its term of {block.group} cannot be pruned, since the tests "
            "take levels to be alike and independent. Compare fits with and without a term by loo_compare()."
        )
    found = {
        (position, coef): GroupColumn(position, bar, source)
        for position in set(block.predictors)
        for bar, term in zip(
            predictor_formula(model, position).groups, model.predictors[position].design.groups, strict=True
        )
        if (term.group, term.dist) == (block.group, block.dist)
        for coef, source in zip(term.coefs, term.sources, strict=True)
    }
    return [found[key] for key in zip(block.predictors, block.coefs, strict=True)]


def terms_of(model: Model) -> list[RemovableTerm]:
    terms = []
    for position, block in enumerate(model.blocks):
        columns = group_columns(model, block)
        together: dict[tuple[tuple[int, str], str], list[int]] = defaultdict(list)
        for k, column in enumerate(columns):
            together[formula_key(model, column.predictor), _unit(column.source, columns)].append(k)
        for (key, text), members in together.items():
            predictors = frozenset(columns[k].predictor for k in members)
            source = columns[members[0]].source
            name = text if text == source.term else block.coefs[members[0]]
            owner = _owner(model, *key)
            label = f"{owner}{name} | {block.group}"
            terms.append(RemovableTerm(position, predictors, tuple(members), source, label, owner))
    return terms


def _unit(source: ColumnSource, columns: Iterable[GroupColumn]) -> str:
    is_centred = all(other.source.centred for other in columns if other.source.term == source.term)
    return source.text if is_centred and source.width > 1 else source.term


def _owner(model: Model, response: int, dpar: str) -> str:
    names = [dpar] * (dpar != "mu") + [model.responses[response].label] * (len(model.responses) > 1)
    return f"{' of '.join(names)} ~ " if names else ""


class FormulaWriter:
    def __init__(self, model: Model) -> None:
        self.model, self.maximal = model, Structure.of(model)
        self._columns = [group_columns(model, block) for block in model.blocks]
        self._texts: dict[Structure, str] = {}
        self._original = self._bars(self.maximal)

    def text(self, structure: Structure) -> str:
        if structure not in self._texts:
            self._texts[structure] = "\n".join(self.specification(structure).formula_lines())
        return self._texts[structure]

    def build(self, structure: Structure) -> Model:
        old = self.model.design
        model = build_model(
            self.specification(structure), old.data, check=False, drop_unmatched=True, earlier=old.recipe
        )
        recipe = replace(model.design.recipe, lost_levels=old.recipe.lost_levels)
        design = replace(model.design, positions=old.positions, dropped=old.dropped, recipe=recipe)
        return replace(model, design=design)

    def specification(self, structure: Structure) -> Specification:
        """A formula that lost nothing stays as the user wrote it."""
        bars, original = self._bars(structure), self._original
        ids = {bar.link_id for each in (*bars.values(), *original.values()) for bar in each}
        # New ids must agree across formulas, so linked ones are all rewritten or none is.
        is_relinked = ids != {None} and structure != self.maximal
        formulas: dict[tuple[int, str], Formula] = {}
        for position, predictor in enumerate(self.model.predictors):
            if is_category_specific(predictor.dpar):  # It is part of mu's formula.
                continue
            key, formula = formula_key(self.model, position), predictor_formula(self.model, position)
            if is_relinked or bars[position] != original[position]:
                formula = formula.with_groups(bars[position])
            if formulas.setdefault(key, formula) != formula:
                own = Formula((Name(predictor.dpar),), (), formula.right)
                formulas[predictor.response, predictor.dpar] = own
        return self.model.specification.with_formulas(formulas)

    def _bars(self, structure: Structure) -> dict[int, list[Bar]]:
        bars: dict[int, list[Bar]] = defaultdict(list)
        taken: set[str] = set()
        for columns, sets in zip(self._columns, structure.blocks, strict=True):
            for predictor, bar in _block_bars(columns, sets, taken):
                bars[predictor].append(bar)
        for predictor, own in bars.items():
            groups = [bar.group for bar in predictor_formula(self.model, predictor).groups]
            own.sort(key=lambda bar: groups.index(bar.group))
        return bars


def _block_bars(
    columns: Sequence[GroupColumn], sets: Sequence[Members], taken: set[str]
) -> Iterator[tuple[int, Bar]]:
    """A bar for each correlated set in each predictor, and one for its uncorrelated columns."""
    alone = tuple(members[0] for members in sets if len(members) == 1)
    for members in sorted([alone, *(members for members in sets if len(members) > 1)]):
        parts: dict[int, list[GroupColumn]] = defaultdict(list)
        for k in members:
            parts[columns[k].predictor].append(columns[k])
        is_linked = members != alone and len(parts) > 1
        link_id = _unused_id(columns[members[0]].bar.link_id, taken) if is_linked else None
        for predictor, part in parts.items():
            effects = parse_expression(write_effects([column.source for column in part]))
            correlated = members != alone or len(part) == 1
            yield predictor, replace(part[0].bar, effects=effects, correlated=correlated, link_id=link_id)


def _unused_id(wanted: str | None, taken: set[str]) -> str:
    names = (f"{wanted}{number}" if number > 1 else str(wanted) for number in count(1))
    taken.add(name := next(name for name in names if name not in taken))
    return name
