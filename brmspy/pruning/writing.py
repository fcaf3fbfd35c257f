"""A structure back to formulas, and to a model with the same rows, coding and priors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from brmspy.design import write_effects
from brmspy.formula import Bar, Formula, Name, parse_expression
from brmspy.model import Model, Specification, build_model
from brmspy.pruning.structure import Members, Structure
from brmspy.pruning.terms import Column, columns_of, formula_key, formula_of


class Writer:
    def __init__(self, model: Model) -> None:
        self.model, self.maximal = model, Structure.of(model)
        self._columns = [columns_of(model, block) for block in model.blocks]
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
            key, formula = formula_key(self.model, position), formula_of(self.model, position)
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
            groups = [bar.group for bar in formula_of(self.model, predictor).groups]
            own.sort(key=lambda bar: groups.index(bar.group))
        return bars


def _block_bars(
    columns: Sequence[Column], sets: Sequence[Members], taken: set[str]
) -> Iterator[tuple[int, Bar]]:
    """A bar for each correlated set in each predictor, and one for its uncorrelated columns."""
    alone = tuple(members[0] for members in sets if len(members) == 1)
    for members in sorted([alone, *(members for members in sets if len(members) > 1)]):
        parts: dict[int, list[Column]] = defaultdict(list)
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
