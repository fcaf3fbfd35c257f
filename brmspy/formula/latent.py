"""The calls that stand for values which are not known exactly: `me()` and `mi()`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from brmspy.errors import BrmspyError
from brmspy.formula.formula import RESPONSE_TERMS, Formula
from brmspy.formula.nodes import Call, Expression, bind, is_call, walk
from brmspy.formula.terms import Terms

LATENT = ("me", "mi")
ROW_TERMS = ("mi", "subset", "index")
"""The response terms that say which rows have the response."""


def arguments_of(call: Call) -> dict[str, Expression]:
    """Of a predictor."""
    return bind(call, ("x", "sdx", "gr"), 2) if call.function == "me" else bind(call, ("x", "idx"))


def row_terms(formula: Formula) -> dict[str, dict[str, Expression]]:
    """The arguments of each of the `ROW_TERMS` that the response has."""
    own = (call for call in formula.additions if call.function in ROW_TERMS)
    return {call.function: bind(call, RESPONSE_TERMS[call.function], 0) for call in own}


def allows_gaps(formula: Formula) -> bool:
    return not row_terms(formula).keys().isdisjoint(("mi", "subset"))


def _parts(formula: Formula) -> Iterator[Terms]:
    if not formula.is_nonlinear:
        yield from (formula.population, *(bar.terms for bar in formula.groups))


def latent_calls(formulas: Iterable[Formula]) -> list[Call]:
    """Among the predictors, each once."""
    variables = (x for each in formulas for part in _parts(each) for term in part.terms for x in term)
    return [*dict.fromkeys(x for x in variables if isinstance(x, Call) and x.function in LATENT)]


def check_latent_calls(formula: Formula, special: Iterable[str]) -> None:
    """They are whole variables of a term, in which no `special` function is called."""
    inner: list[Expression] = [*formula.responses, *[formula.right] * formula.is_nonlinear]
    inner += [node for call in formula.additions for node in list(walk(call))[1:]]
    for part in _parts(formula):
        inner += part.offsets
        for term in part.terms:
            is_plain = not any(is_call(variable, *special) for variable in term)
            inner += [node for variable in term for node in list(walk(variable))[is_plain:]]
    for bar in (each for each in formula.groups if each.by or each.cov or each.has_members):
        for call in (part for part in walk(bar.effects) if is_call(part, *LATENT)):
            raise BrmspyError(f"{call} cannot vary by a group with by=, cov= or mm(). Remove it from {bar}.")
    for call in (part for node in inner for part in walk(node) if is_call(part, *LATENT)):
        raise BrmspyError(
            f"{call} can only be a term, or interact with plain predictors and others of its kind. Transform "
            f'a variable inside it, as in me(log(x), s). For a curve, make it a non-linear parameter: "a ~ 0 '
            f'+ {call}", with a constant(1) prior.'
        )
