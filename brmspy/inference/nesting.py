"""Which factors are nested in which, so that marginal means leave out the cells that cannot exist."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray
from brmspy.formula import names_in
from brmspy.inference.grids import Variable
from brmspy.model import Model

Nesting = Mapping[str, Sequence[str]]
"""Each nested factor, with all those that it lies within."""


def find_nesting(model: Model, response: int, factors: Mapping[str, Variable], rows: BoolArray) -> Nesting:
    """As in R's emmeans, `b` is within `a` if each level occurs with only one of `a`, or by `a/b`."""
    formulas = model.design.recipe.responses[response].formulas.values()
    bars = [bar for formula in formulas for bar in formula.groups]
    terms = [set(names_in(*term)) for formula in formulas for term in formula.population.terms]
    groups = [set(names_in(*bar.factors)) for bar in bars]
    # An offset has no coefficient, so any value of it can go with any cell: rates compare at one exposure.
    modelled = set().union(*terms, *groups, *(names_in(*term) for bar in bars for term in bar.terms.terms))
    factors = {name: each for name, each in factors.items() if name in modelled and len(each.levels) > 1}
    parents: dict[str, set[str]] = {name: set() for name in factors}
    # Of two factors that make the same groups, the first is the nested one.
    for name in sorted(factors, key=lambda name: factors[name].is_predictor):
        others = (other for other in factors if other != name and name not in parents[other])
        parents[name] |= {other for other in others if is_within([factors[name]], factors[other], rows)}
    for name, outer in _stated(factors, terms, groups, rows):
        parents[name] |= {other for other in outer if name not in parents[other]}
    for _ in factors:
        parents = {name: own.union(*(parents[each] for each in own)) for name, own in parents.items()}
    return {
        name: [other for other in factors if other in own]
        for name, own in parents.items()
        if own and name not in own
    }


def is_within(inner: Sequence[Variable], outer: Variable, rows: BoolArray) -> bool:
    """Whether each combination of the inner factors occurs with only one level of the outer."""
    cells = np.ravel_multi_index([each.codes[rows] for each in inner], [len(each.levels) for each in inner])
    places, found = pd.factorize(cells)
    found[places] = outer.codes[rows]
    return np.array_equal(found[places], outer.codes[rows])


def with_parents(names: Sequence[str], nesting: Nesting) -> list[str]:
    """In R's order: the nested factors, those that they lie within, then the rest."""
    nested = [name for name in names if name in nesting]
    return list(dict.fromkeys([*nested, *(parent for name in nested for parent in nesting[name]), *names]))


def _stated(
    factors: Mapping[str, Variable], terms: Sequence[set[str]], groups: Sequence[set[str]], rows: BoolArray
) -> Iterator[tuple[str, set[str]]]:
    """Factors that the formulas have only within others, whose labels may then repeat: `a/b`, `(1 | a/b)`."""
    for name, variable in factors.items():
        sets = terms if variable.is_predictor else groups
        partners = _always_with(name, sets, factors)
        yield name, {other for other in partners if name not in _always_with(other, sets, factors)}
        if partners and not variable.is_predictor:
            # Plot 1 of block I has one variety, though plot 1 and block I each have several.
            parts = [factors[each] for each in (name, *partners)]
            for other, outer in factors.items():
                if is_within(parts, outer, rows) and not any(is_within([p], outer, rows) for p in parts):
                    yield name, {other, *partners}


def _always_with(name: str, terms: Sequence[set[str]], factors: Collection[str]) -> set[str]:
    own = [term for term in terms if name in term]
    return {other for other in factors if own and other != name and all(other in term for term in own)}
