"""`mo(x)`: an ordered predictor whose steps are estimated."""

from collections.abc import Sequence

import numpy as np

from brmspy.arrays import IntArray
from brmspy.design.data.factors import Factor
from brmspy.design.expressions.scales import codes_on_scale, scale_of
from brmspy.design.expressions.variables import Variables
from brmspy.design.naming import coefficient_name
from brmspy.design.records import Monotonic
from brmspy.design.terms.coding import check_levels
from brmspy.design.terms.matrices import MatrixBuilder, combinations, fill, width_of
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Term, bind, indicator_coded, is_call, term_text


def is_monotonic(term: Term) -> bool:
    return any(is_call(variable, "mo") for variable in term)


def build_monotonics(builder: MatrixBuilder, terms: Sequence[Term]) -> tuple[Monotonic, ...]:
    """One for each column of each term's other variables, which are coded as if `mo(x)` were a number."""
    coder = builder.coder
    factors = {variable for term in terms for variable in term if coder.is_factor(variable)}
    monotonics: list[Monotonic] = []
    for term, indicators in zip(terms, indicator_coded(terms, factors, True), strict=True):
        call, *others = [
            variable for variable in term if isinstance(variable, Call) and variable.function == "mo"
        ]
        if others:
            raise BrmspyError(f"{term_text(term)} has two mo() terms. Make one of them a factor or a number.")
        codes, steps = _codes(coder.variables, call)
        pieces = [coder.piece(variable, variable in indicators) for variable in term if variable != call]
        for variable in indicators:
            coder.by_level[str(variable)].append(f"the term {term_text(term)}")
        builder.reserve(width_of(pieces), len(monotonics), term_text(term))
        for parts in combinations(pieces):
            names = [piece.names[k] for piece, k in parts]
            names.insert(term.index(call), str(call))
            multiplier = np.empty(builder.rows)
            fill(multiplier, parts)
            monotonics.append(Monotonic(coefficient_name(":".join(names)), codes, steps, multiplier))
    return tuple(monotonics)


def _codes(variables: Variables, call: Call) -> tuple[IntArray, int]:
    node = bind(call, ("x",))["x"]

    def learn() -> tuple[str, ...]:
        value = variables.value(node)
        scale = scale_of(variables, node, f"In {call}, {node}")
        present = value.present() if isinstance(value, Factor) else scale
        levels = tuple(level for level in scale if level in present)
        check_levels(levels, str(node), variables.table.dropped.count)
        return levels

    levels = variables.remember(str(call), learn)
    return codes_on_scale(variables, node, levels), len(levels) - 1
