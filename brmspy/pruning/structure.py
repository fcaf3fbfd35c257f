"""Which group-level columns and correlations a candidate has, the terms that they form, and its formulas."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from brmspy.design import ColumnSource, write_effects
from brmspy.design.encoded import SPECIFIC, is_category_specific, specific_dpar
from brmspy.formula import Bar, Formula, Name, parse_expression
from brmspy.formula.specific import split_specific
from brmspy.likelihood.problems import structure_of
from brmspy.model import GroupBlock, Model, Specification, build_model
from brmspy.model.covariances import block_key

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
    dpar: str

    def written(self, effects: str) -> str:
        return f"cs({effects})" if is_category_specific(self.dpar) else effects


def has_thresholds(model: Model, block: int) -> bool:
    return any(is_category_specific(model.predictors[at].dpar) for at in model.blocks[block].predictors)


def has_copies(model: Model, block: int) -> bool:
    """Whether `by` or `cs()` repeats its columns. A formula can only treat all the copies alike."""
    return model.blocks[block].strata is not None or has_thresholds(model, block)


@dataclass(frozen=True)
class RemovableTerm:
    """Columns that go together: one centred contrast, or else a whole term.

    The categories that share a formula share its terms, as do strata of `by` and thresholds of `cs()`.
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
        is_beside = (self.block, self.owner) == (other.block, other.owner)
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
    found = {}
    for position in set(block.predictors):
        predictor = model.predictors[position]
        plain, specific = split_specific(predictor_formula(model, position))
        if specific and is_category_specific(predictor.dpar):  # Each of its terms is one column of a bar.
            inside = model.design.responses[predictor.response].predictors[SPECIFIC].groups
            bars = [bar for bar, term in zip(specific.groups, inside, strict=True) for _ in term.coefs]
        else:
            bars = list(plain.groups)
        for bar, term in zip(bars, predictor.design.groups, strict=True):
            if block_key(term) == block_key(block):
                for coef, source in zip(term.coefs, term.sources, strict=True):
                    found[position, coef] = GroupColumn(position, bar, source, predictor.dpar)
    return [found[key] for key in zip(block.predictors, block.coefs, strict=True)]


def terms_of(model: Model) -> list[RemovableTerm]:
    terms = []
    for position, block in enumerate(model.blocks):
        columns = group_columns(model, block)
        together: dict[tuple[tuple[int, str], str], list[int]] = defaultdict(list)
        for k, column in enumerate(columns):
            unit = column.written(_unit(column.source, columns))
            together[formula_key(model, column.predictor), unit].append(k)
        for (key, text), members in together.items():
            predictors = frozenset(columns[k].predictor for k in members)
            source = columns[members[0]].source
            coef = block.strata.split(block.coefs[members[0]])[0] if block.strata else block.coefs[members[0]]
            name = coef if text == source.text != source.term else text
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
        for block, columns, sets in zip(self.model.blocks, self._columns, structure.blocks, strict=True):
            if block.strata:
                sets = tuple(each for each in sets if not block.strata.split(block.coefs[each[0]])[1])
            for predictor, bar in _block_bars(columns, sets, taken):
                owner = self.model.predictors[predictor]
                is_inside = is_category_specific(owner.dpar)
                bars[
                    self.model.responses[owner.response].predictors["mu"] if is_inside else predictor
                ].append(bar)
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
            if not is_category_specific(columns[k].dpar) or columns[k].dpar == specific_dpar(0):
                parts[columns[k].predictor].append(columns[k])
        is_linked = members != alone and len(parts) > 1
        link_id = _unused_id(columns[members[0]].bar.link_id, taken) if is_linked else None
        for predictor, part in parts.items():
            text, is_inside = (
                write_effects([each.source for each in part]),
                is_category_specific(part[0].dpar),
            )
            if is_inside:  # Its intercept goes inside, and its lack outside.
                text = f"0 + cs({text[4:]})" if text.startswith("0") else f"cs({text})"
            correlated = members != alone or (len(part) == 1 and not is_inside)
            effects = parse_expression(text)
            yield predictor, replace(part[0].bar, effects=effects, correlated=correlated, link_id=link_id)


def _unused_id(wanted: str | None, taken: set[str]) -> str:
    wanted = wanted if wanted and " " not in wanted else "p"  # cs() links its parts by a phrase.
    names = (f"{wanted}{number}" if number > 1 else str(wanted) for number in count(1))
    taken.add(name := next(name for name in names if name not in taken))
    return name
