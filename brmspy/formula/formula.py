"""A whole formula: its responses, response terms, population terms and group terms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.formula.autocor import Autocor
from brmspy.formula.curves import Steps, read_steps
from brmspy.formula.nodes import (
    Call,
    Chain,
    Expression,
    Name,
    Parentheses,
    Unary,
    bind,
    is_call,
    is_chain,
    names_in,
    unwrap,
    walk,
)
from brmspy.formula.parser import RScanner, parse_expression, parse_sides
from brmspy.formula.terms import (
    AUTOCOR_TERMS,
    MAX_GROUP_TERMS,
    Bar,
    Term,
    Terms,
    expand,
    is_bar,
    read_bars,
    term_text,
    with_twins_marked,
)

RESPONSE_TERMS = {
    "trials": ("x",),
    "weights": ("x", "scale"),
    "se": ("x", "sigma"),
    "cens": ("x", "y2"),
    "trunc": ("lb", "ub"),
    "thres": ("x", "gr"),
    "rate": ("denom",),
    "dec": ("x",),
    "mi": ("sdy",),
    "subset": ("x",),
    "index": ("x",),
    "bhaz": ("gr", "df", "degree", "knots", "Boundary.knots", "intercept"),
    **dict.fromkeys(("vint", "vreal"), tuple(f"x{k}" for k in range(1, 10))),
}
_EXAMPLES = {
    "trunc": "a bound, as in trunc(lb = 0)",
    "thres": "a number or groups, as in thres(4, gr = item)",
}
"""For the terms that need one of their arguments, no matter which."""
_DOT = Name(".")
_Summand = tuple[str, Expression]


@dataclass(frozen=True)
class Formula:
    responses: tuple[Expression, ...]
    """Several for `mvbind`; none for `~ x`. In `sigma ~ x` it is the name `sigma`."""
    additions: tuple[Call, ...]
    """The response terms, such as `trials(n)`."""
    right: Expression
    nlpars: tuple[str, ...] | None = None
    """If the right side is arithmetic and not terms, the names in it that are non-linear parameters."""

    @property
    def is_nonlinear(self) -> bool:
        return self.nlpars is not None

    @cached_property
    def steps(self) -> Steps:
        return read_steps(self.arithmetic, self.nlpars or ())

    @cached_property
    def arithmetic(self) -> Expression:
        """A non-linear formula's right side, without a term such as `ar()`."""
        kept = [each for each in _summands(self.right) if not is_call(each[1], *AUTOCOR_TERMS)]
        return _add(kept) if self.autocor else self.right

    @cached_property
    def autocor(self) -> Autocor | None:
        """The term that correlates the residuals."""
        if self.is_nonlinear:
            added = (node for sign, node in _summands(self.right) if sign == "+")
            calls = tuple(node for node in added if isinstance(node, Call) and node.function in AUTOCOR_TERMS)
        else:
            calls = self.population.autocor
        if len(calls) > 1:
            raise BrmspyError(
                f"Residuals can have one structure, but the formula has {calls[0]} and {calls[1]}. Keep one; "
                "arma() joins ar() and ma()."
            )
        return Autocor(calls[0]) if calls else None

    @cached_property
    def population(self) -> Terms:
        """A non-linear formula's are its covariates and their columns, which have no coefficients."""
        if self.is_nonlinear:
            covariates = self.steps.covariates
            nodes = dict.fromkeys((*map(Name, names_in(*covariates)), *covariates))
            return Terms(False, tuple((node,) for node in nodes))
        return expand(_add(self._population_summands()))

    @cached_property
    def groups(self) -> tuple[Bar, ...]:
        bars: list[Bar] = []
        for sign, node in () if self.is_nonlinear else _summands(self.right):
            if is_bar(node):
                bars = bars + read_bars(node) if sign == "+" else _without(bars, node)
            if len(bars) > MAX_GROUP_TERMS:
                raise BrmspyError(f"The formula has more than the limit of {MAX_GROUP_TERMS} group terms.")
        return with_twins_marked(bars)

    @property
    def left(self) -> str:
        """The text before the `~`."""
        text = ", ".join(map(str, self.responses))
        text = f"mvbind({text})" if len(self.responses) > 1 else text
        return f"{text} | {' + '.join(map(str, self.additions))}" if self.additions else text

    def __str__(self) -> str:
        return f"{self.left} ~ {self.right}".lstrip()

    def split(self) -> tuple[Formula, ...]:
        """One formula for each response."""
        return tuple(replace(self, responses=(response,)) for response in self.responses)

    def with_groups(self, groups: Iterable[Bar | str]) -> Formula:
        """The same formula with these group terms, such as `"(1 + x || g)"`, in place of its own."""
        if self.is_nonlinear:
            return self
        population = _add(self._population_summands())
        return _parse_cached(" + ".join([f"{self.left} ~ {population}", *map(str, groups)]))

    def update(self, change: str | Formula) -> Formula:
        """R's `update`: in `. ~ . + z - (1 | g)`, a dot stands for that side of this formula."""
        return update_each([self], change)[0]

    def _with_dots_filled(self, left: Expression, right: Expression) -> Formula:
        start = f"{self._updated_left(left)} ~"
        if self.is_nonlinear:
            old = str(self.right if right == _DOT else Parentheses(self.right))
            return parse_nonlinear(f"{start} {_fill_dots(right, old)}")
        if _DOT not in walk(right):
            return parse_formula(f"{start} {right}")
        # Only the population terms take part in a product: offsets and group terms stay as they are.
        terms = " + ".join(self._written_terms())
        others = list(map(str, (*self.population.offsets, *self.population.autocor, *self.groups)))
        if next(_summands(right)) == ("+", _DOT) and list(walk(right)).count(_DOT) == 1:
            return _parse_cached(f"{start} {_fill_dots(right, ' + '.join([terms, *others]))}")
        return _parse_cached(f"{start} {' + '.join([*others, _fill_dots(right, f'({terms})')])}")

    def _updated_left(self, left: Expression) -> str:
        """Response terms stay with a response that is kept or transformed, unless given anew."""
        if _DOT not in walk(left):
            return str(left)
        responses, given = _read_left(left)
        filled = [
            _fill_dots(new, str(old) if isinstance(old, Name | Call) or new == _DOT else f"({old})")
            for new in responses
            for old in self.responses
        ]
        additions = {call.function: call for call in (*self.additions, *given)}
        distinct = tuple(map(parse_expression, dict.fromkeys(filled)))
        return Formula(distinct, tuple(additions.values()), self.right).left

    def _written_terms(self) -> list[str]:
        terms = list(map(term_text, self.population.terms))
        return (terms or ["1"]) if self.population.intercept else ["0", *terms]

    def _simplified(self) -> Formula:
        if self.is_nonlinear:
            return self
        parts = [*self._written_terms(), *self.population.offsets, *dict.fromkeys(self.groups)]
        parts += self.population.autocor
        return _parse_cached(f"{self.left} ~ {' + '.join(map(str, parts))}")

    def _population_summands(self) -> list[_Summand]:
        return [(sign, node) for sign, node in _summands(self.right) if not is_bar(node)]

    def group_terms(self, bar: Bar) -> Terms:
        """A bar's terms, each interaction ordered as among the population terms, so that names pair up."""
        known = {frozenset(term): term for term in self.population.terms if len(term) > 1}
        return replace(bar.terms, terms=tuple(_ordered_like(term, known) for term in bar.terms.terms))


def parse_formula(text: str) -> Formula:
    """Parse and check a formula. No data are needed, and nothing is evaluated."""
    formula = _parse_cached(text) if isinstance(text, str) else _parse(text)
    for node in _idle_terms(formula):
        if any(is_call(part, "offset") for part in walk(node)):
            raise _absent_term(node)
    return formula


def parse_nonlinear(text: str) -> Formula:
    """Which of its names are parameters is still to be said."""
    left, right = parse_sides(text)
    return Formula(*(_read_left(left) if left else ((), ())), right, nlpars=())


def update_each(formulas: Sequence[Formula], change: str | Formula) -> list[Formula]:
    """`Formula.update` for several responses. What the change removes must be in at least one."""
    left, right = parse_sides(str(change))
    updated = [formula._with_dots_filled(left or _DOT, right) for formula in formulas]
    if _DOT not in walk(right):
        return updated
    for node in _idle_terms(updated[0]):
        if all(node in _idle_terms(formula) for formula in updated):
            raise _absent_term(node)
    return [formula._simplified() for formula in updated]


def _idle_terms(formula: Formula) -> list[Expression]:
    if formula.is_nonlinear:
        return []
    parts = (formula.population, *(bar.terms for bar in formula.groups))
    return [node for terms in parts for node in terms.idle]


def _absent_term(node: Expression) -> BrmspyError:
    fix = "For a negative offset, write + offset(-x)." if is_call(node, "offset") else "Check its spelling."
    return BrmspyError(f"Cannot remove {node}: the formula has no such term. {fix}")


def _parse(text: str) -> Formula:
    left, right = parse_sides(text)
    formula = Formula(*(_read_left(left) if left else ((), ())), right)
    _ = formula.population, formula.groups
    return formula


_parse_cached = lru_cache(maxsize=256)(_parse)


def _read_left(left: Expression) -> tuple[tuple[Expression, ...], tuple[Call, ...]]:
    additions: tuple[Call, ...] = ()
    if isinstance(left, Chain) and is_bar(left):
        if left.operators != ("|",):
            raise BrmspyError(f"In {left}, join response terms with '+', as in y | trials(n) + weights(w).")
        additions = _read_additions(left.operands[1])
        left = left.operands[0]
    responses = left.arguments if isinstance(left, Call) and left.function == "mvbind" else (left,)
    malformed = isinstance(left, Call) and left.function == "mvbind" and left.keywords
    if malformed or not responses or len(set(responses)) < len(responses):
        raise BrmspyError(f"{left} must list different responses, as in mvbind(y1, y2).")
    for response in responses:
        if not names_in(response) or is_bar(response) or is_call(response, "mvbind"):
            raise BrmspyError(f"The response {response} must be a column, or an expression of columns.")
    return responses, additions


def _read_additions(node: Expression) -> tuple[Call, ...]:
    calls: dict[str, Call] = {}
    for sign, call in _summands(node):
        name = call.function.removeprefix("resp_") if isinstance(call, Call) else str(call)
        if sign == "-" or not isinstance(call, Call) or name not in RESPONSE_TERMS:
            known = ", ".join(f"{term}()" for term in RESPONSE_TERMS)
            raise BrmspyError(
                f"{call} is not one of the response terms {known}.{did_you_mean(name, RESPONSE_TERMS)}"
            )
        if name in calls:
            raise BrmspyError(f"The response has {name}() twice. Keep one.")
        is_optional = name in (*_EXAMPLES, "bhaz", "mi")
        if not bind(call, RESPONSE_TERMS[name], required=0 if is_optional else 1) and name in _EXAMPLES:
            raise BrmspyError(f"{name}() needs {_EXAMPLES[name]}.")
        calls[name] = replace(call, function=name)
    return tuple(calls.values())


def _summands(node: Expression) -> Iterator[_Summand]:
    """The parts of a sum with their signs, looking into parentheses that hold group terms."""
    chain = node if isinstance(node, Chain) and is_chain(node, "+", "-") else Chain((node,), ())
    for sign, operand in [("+", chain.operands[0]), *chain.steps()]:
        inner = operand
        while isinstance(inner := unwrap(inner), Unary) and inner.operator == "+":
            inner = inner.operand
        if is_bar(inner):
            yield sign, Parentheses(inner)
        elif sign == "+" and is_chain(inner, "+", "-") and any(is_bar(part) for _, part in _summands(inner)):
            yield from _summands(inner)
        else:
            yield sign, operand


def _add(summands: list[_Summand]) -> Expression:
    if not summands or summands[0][0] == "-":
        summands = [("+", parse_expression("1")), *summands]
    signs, nodes = zip(*summands, strict=True)
    return Chain(nodes, signs[1:]) if len(nodes) > 1 else nodes[0]


def _without(bars: list[Bar], node: Expression) -> list[Bar]:
    for removed in read_bars(node):
        kept = [b for b in bars if (replace(b, effects=removed.effects), b.terms) != (removed, removed.terms)]
        if len(kept) == len(bars):
            raise BrmspyError(f"Cannot remove {removed}: the formula has no such group term.")
        bars = kept
    return bars


def _fill_dots(node: Expression, text: str) -> str:
    tokens = RScanner(str(node)).tokenise()
    return " ".join(text if token.lexeme == "." else token.lexeme for token in tokens)


def _ordered_like(term: Term, known: dict[frozenset[Expression], Term]) -> Term:
    by_base = {_base(variable): variable for variable in term}
    model = known.get(frozenset(by_base)) if len(by_base) == len(term) else None
    return tuple(by_base[variable] for variable in model) if model else term


def _base(variable: Expression) -> Expression:
    match variable:
        case Call("col", (inner, *_)):
            return inner
    return variable
