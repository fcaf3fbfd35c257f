"""Smooths with `bs = "fs"` or `"re"` as group terms, in means that are about no level in particular.

Averaged over the fitted levels, their curves would give a mean of just those levels, with far too small an
error for the population.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import BoolArray
from brmspy.formula import Call, is_call, names_in
from brmspy.inference.grids import GridVariable, term_nodes
from brmspy.model import Model
from brmspy.model.term_blocks import as_term_blocks, term_block_calls
from brmspy.prediction import Forecast


@dataclass(frozen=True)
class TermGroups:
    factors: Mapping[str, set[str]]
    """By call, its factors that no other kind of term reads."""
    named: Collection[str | None]
    """The variables that the user asks about."""

    @classmethod
    def of(
        cls, model: Model, response: int, known: Mapping[str, GridVariable], named: Collection[str | None]
    ) -> TermGroups:
        calls, factors, others = term_block_calls(model), {}, set[str]()
        for node in term_nodes(model, response):
            if isinstance(node, Call) and str(node) in calls:
                own = names_in(*node.arguments)
                factors[str(node)] = {name for name in own if name in known and known[name].is_factor}
                others.update(names_in(*(value for _, value in node.keywords)))
            else:
                others.update(names_in(node))
        return cls({call: own - others for call, own in factors.items()}, named)

    @property
    def columns(self) -> set[str]:
        return {name for own in self.factors.values() for name in own}

    @property
    def left_out(self) -> list[str]:
        return [call for call, own in self.factors.items() if own.difference(self.named)]

    def applied(
        self, rows: Forecast, integrated: Sequence[BoolArray], average: str
    ) -> tuple[Forecast, Sequence[BoolArray]]:
        """The rows without those curves, and all the effects to integrate out."""
        if not self.left_out:
            return rows, integrated
        model, draws = as_term_blocks(rows.model, rows.draws)
        is_own = np.array([each.response in rows.responses for each in model.predictors])
        added = zip(term_block_calls(rows.model), model.blocks[len(rows.model.blocks) :], strict=True)
        out = [is_own[list(block.predictors)] & (call in self.left_out) for call, block in added]
        rows = replace(rows, model=model, draws=draws, include=[*rows.include, *(~mask for mask in out)])
        return rows, [*integrated, *(mask & (average == "population") for mask in out)]


def pooled_factors(model: Model, response: int, known: Mapping[str, GridVariable]) -> set[str]:
    """The areas of `car()` and the factors of `t2()`, unless another population term has them too.

    Their levels share a distribution, so any of them can go with any cell. Nested in a factor, they would
    give the contrast of just the fitted levels, without the variance between them.
    """
    pooled, others = set[str](), set[str]()
    formulas = model.design.recipe.responses[response].formulas.values()
    for node in (node for formula in formulas for term in formula.population.terms for node in term):
        if isinstance(node, Call) and node.function == "t2":
            pooled.update(name for name in names_in(*node.arguments) if known[name].is_factor)
        else:
            (pooled if is_call(node, "car") else others).update(names_in(node))
    return pooled - others
