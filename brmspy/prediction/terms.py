"""Which group effects a prediction uses, and the new rows that it is about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray
from brmspy.design import ColumnSource
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Bar, parse_formula
from brmspy.model import Model, rebind

_NONE = ("na", "nan", "<na>", "false")
# A block's group, and the predictor and coefficient of one of its columns.
_Column = tuple[str, int, str]


def included_columns(model: Model, re_formula: Any) -> list[BoolArray]:
    """A mask for each block: every column for None, none for NA or `~0`, else the terms that are named.

    A named term is kept in every formula of the model that has it.
    """
    if re_formula is None:
        return [np.ones(len(block.coefs), dtype=bool) for block in model.blocks]
    chosen = {column for bar in _bars(re_formula) for column in _named_by(model, bar)}
    return [
        np.array([(block.group, *pair) in chosen for pair in zip(block.predictors, block.coefs, strict=True)])
        for block in model.blocks
    ]


def _bars(re_formula: Any) -> tuple[Bar, ...]:
    text = str(re_formula).strip()
    if text.lower() in _NONE:
        return ()
    formula = parse_formula(f"~ {text.split('~', 1)[-1]}") if text else None  # R ignores the left side too.
    if formula is None or formula.population.terms or formula.population.offsets:
        raise BrmspyError(
            f're_formula takes group terms, as in "~ (1 | subj)", or "NA" for none, not {text!r}.'
        )
    return formula.groups


def _named_by(model: Model, bar: Bar) -> Iterator[_Column]:
    factors = sorted(bar.group.split(":"))
    columns = [
        ((term.group, position, coef), source)
        for position, predictor in enumerate(model.predictors)
        for term in predictor.design.groups
        if sorted(term.group.split(":")) == factors
        for coef, source in zip(term.coefs, term.sources, strict=True)
    ]
    wanted = [[str(part) for part in term if str(part) != "Intercept"] for term in bar.terms.terms]
    for parts in [*wanted, []] if bar.terms.intercept else wanted:
        found = [column for column, source in columns if _is_term(source, parts)]
        if not found:
            formulas = (each for own in model.specification.responses for each in own.formulas.values())
            bars = dict.fromkeys(str(own) for formula in formulas for own in formula.groups)
            raise BrmspyError(
                f"re_formula's {bar} is not part of the model, which has {listing(bars) or 'no group terms'}."
            )
        yield from found


def _is_term(source: ColumnSource, parts: list[str]) -> bool:
    return set(parts) == set(source.variables) or ":".join(parts) in (source.term, source.text)


def bind_rows(
    model: Model, newdata: Any, include: Sequence[BoolArray], allow_new_levels: bool, scored: Sequence[int]
) -> Model:
    """The model over new rows, which need only the included groups, and responses only if any is `scored`."""
    groups = [block.group for block, mask in zip(model.blocks, include, strict=True) if mask.any()]
    design = model.design.encode(
        newdata, response=bool(scored), groups=groups, allow_new_levels=allow_new_levels
    )
    bound = rebind(model, design)
    for response in (bound.responses[each] for each in scored):
        response.family.check(response.observations, response.label)
    return bound
