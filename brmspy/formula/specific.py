"""`cs()`, whose terms have a coefficient for each threshold of an ordinal response."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from brmspy.errors import BrmspyError
from brmspy.formula.formula import Formula, parse_formula
from brmspy.formula.nodes import Call, Expression, bind, is_call, walk
from brmspy.formula.parser import parse_expression
from brmspy.formula.terms import Bar, Term, term_text


def has_specific(node: Expression) -> bool:
    return any(is_call(part, "cs") for part in walk(node))


def split_specific(formula: Formula) -> tuple[Formula, Formula | None]:
    """The formula without its `cs()`, and a formula of what those hold."""
    if not has_specific(formula.right):
        return formula, None
    population, (plain, specific) = formula.population, _split(formula.population.terms)
    # An id keeps all the effects of one bar correlated, though they go to several predictors.
    bars = [
        split_bar(replace(bar, link_id=bar.link_id or f"cs {number} of {formula.responses[0]}"))
        if has_specific(bar.effects)
        else (bar, None)
        for number, bar in enumerate(formula.groups, start=1)
    ]
    common = [
        int(population.intercept),
        *plain,
        *population.offsets,
        *population.autocor,
        *(bar for bar, _ in bars if bar),
    ]
    held = [1, *specific, *(bar for _, bar in bars if bar)]
    return parse_formula(f"{formula.left} ~ {_added(common)}"), parse_formula(f"~ {_added(held)}")


def split_bar(bar: Bar) -> tuple[Bar | None, Bar | None]:
    """As in brms, the intercept of a bar with `cs()` is inside it: `(cs(x) | g)` is `(cs(1 + x) | g)`."""
    plain, specific = _split(bar.terms.terms)
    if not specific:
        return bar, None
    inside = replace(bar, effects=parse_expression(_added(specific + [0] * (not bar.terms.intercept))))
    return replace(bar, effects=parse_expression(_added([0, *plain]))) if plain else None, inside


def _split(terms: Sequence[Term]) -> tuple[list[object], list[object]]:
    plain: list[object] = []
    specific: list[object] = []
    for term in terms:
        if not any(map(has_specific, term)):
            plain.append(term_text(term))
        elif len(term) == 1 and isinstance(call := term[0], Call) and call.function == "cs":
            specific.append(bind(call, ("expr",))["expr"])
        else:
            raise BrmspyError(
                f"cs() must be a term of its own, unlike in {term_text(term)}. Interactions and functions "
                "go inside it, as in cs(a * b) or cs(log(x))."
            )
    return plain, specific


def _added(parts: Iterable[object]) -> str:
    return " + ".join(map(str, parts))
