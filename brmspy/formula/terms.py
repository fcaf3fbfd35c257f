"""R's term algebra: `a * b - 1` to a list of terms, how factors are coded in each, and group terms."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from brmspy.errors import BrmspyError
from brmspy.formula.nodes import (
    Call,
    Chain,
    Constant,
    Expression,
    Name,
    Parentheses,
    Unary,
    bind,
    is_call,
    is_chain,
    option,
    unwrap,
    walk,
)

MAX_TERMS = 2_000
MAX_GROUP_TERMS = 200
MAX_PRODUCTS = 200_000
"""Pairs of terms multiplied in one expansion, which bounds its time even where few are distinct."""

AUTOCOR_TERMS = {
    "ar": ("time", "gr", "p", "cov"),
    "ma": ("time", "gr", "q", "cov"),
    "arma": ("time", "gr", "p", "q", "cov"),
    "cosy": ("time", "gr"),
    "unstr": ("time", "gr"),
    "fcor": ("M", "gr"),
    "sar": ("M", "type", "gr"),
}
"""With their arguments. They correlate the residuals, and have no columns."""

Term = tuple[Expression, ...]
"""The variables of one main effect or interaction."""

_Product = tuple[int, ...]
_Sum = dict[frozenset[int], _Product]


@dataclass(frozen=True)
class Terms:
    intercept: bool
    terms: tuple[Term, ...]
    """Main effects first, then interactions by their order."""
    offsets: tuple[Call, ...] = ()
    idle: tuple[Expression, ...] = field(default=(), compare=False)
    """The terms that follow a minus sign and remove nothing."""
    autocor: tuple[Call, ...] = ()


def term_text(term: Term) -> str:
    return ":".join(map(str, term)) or "1"


def expand(node: Expression, *, as_written: bool = False) -> Terms:
    """The terms of a right-hand side without group terms.

    As in R, an interaction lists its variables in the order of their first appearance in the whole formula,
    unless `as_written`, or it holds a `col()`, which stands for a column whose name is already settled.
    """
    algebra = _Algebra()
    products = sorted(algebra.expand(node).values(), key=len)
    variables = list(algebra.variables)
    terms, offsets, autocor = [], [], []
    for product in products:
        keep_order = as_written or any(is_call(variables[i], "col") for i in product)
        term = tuple(variables[i] for i in (product if keep_order else sorted(product)))
        alone = [variable for variable in term if is_call(variable, "offset", *AUTOCOR_TERMS)]
        if alone and len(term) > 1:
            raise BrmspyError(f"{alone[0]} cannot be part of the interaction {term_text(term)}.")
        if isinstance(term[0], Call) and term[0].function == "offset":
            offsets.append(term[0])
        elif isinstance(term[0], Call) and alone:
            autocor.append(term[0])
        else:
            terms.append(term)
    return Terms(algebra.intercept, tuple(terms), tuple(offsets), tuple(algebra.idle), tuple(autocor))


def indicator_coded(
    terms: Sequence[Term], factors: Collection[Expression], intercept: bool
) -> list[set[Expression]]:
    """For each term, the factors that get a column for every level instead of contrasts.

    A factor has contrasts where the rest of its term lies within an earlier term. With no intercept,
    the first factor of all stands in for it.
    """
    earlier: set[frozenset[Expression]] = {frozenset()}
    coded = []
    for term in terms:
        whole = frozenset(term)
        present = [variable for variable in term if variable in factors]
        coded.append({factor for factor in present if not _is_within(whole - {factor}, earlier)})
        if present and not intercept:
            coded[-1].add(present[0])
            intercept = True
        earlier.add(whole)
    return coded


def _is_within(margin: frozenset[Expression], terms: set[frozenset[Expression]]) -> bool:
    return margin in terms or any(margin <= term for term in terms)


class _Algebra:
    def __init__(self) -> None:
        self.variables: dict[Expression, int] = {}
        self.intercept = True
        self.products = 0
        self.idle: list[Expression] = []

    def expand(self, node: Expression, adding: bool = True) -> _Sum:
        match node:
            case Name() | Call():
                return _collect([(self.variables.setdefault(node, len(self.variables)),)])
            case Parentheses(inner) | Unary("+", inner):
                return self.expand(inner, adding)
            case Unary("-", inner):
                self.idle += [inner] * bool(self.expand(inner, not adding))
                return {}
            case Constant(float(value)) if value in (0, 1):
                self.intercept = bool(value) == adding
                return {}
            case Chain((base, exponent), ("^",)):
                return self._power(self._operand(base, adding), exponent, node)
            case Chain(_, operators) if operators[0] in ("+", "-"):
                return self._sum(node, adding)
            case Chain(_, operators) if set(operators) <= {"*", "/", ":", "%in%"}:
                return self._product(node, adding)
            case Chain(_, operators) if operators[0] in ("|", "||"):
                raise BrmspyError(f"The group term ({node}) can only be added to the formula, with '+'.")
        raise BrmspyError(f"{node} is not a term. Arithmetic and comparisons go inside I(), as in I(x / 10).")

    def _sum(self, node: Chain, adding: bool) -> _Sum:
        total = self.expand(node.operands[0], adding)
        for operator, operand in node.steps():
            terms = self.expand(operand, adding == (operator == "+"))
            if operator == "-" and terms and terms.keys().isdisjoint(total):
                self.idle.append(unwrap(operand))
            for key, product in terms.items():
                if operator == "+":
                    total.setdefault(key, product)
                else:
                    total.pop(key, None)
            _check_count(len(total))
        return total

    def _operand(self, node: Expression, adding: bool) -> _Sum:
        """R drops all of `1 * x` or `-a:b` without a word."""
        if terms := self.expand(node, adding):
            return terms
        raise BrmspyError(
            f"{node} has no variable to interact with. Arithmetic goes inside I(), as in I(-x)."
        )

    def _product(self, node: Chain, adding: bool) -> _Sum:
        left = self._operand(node.operands[0], adding)
        for operator, operand in node.steps():
            right = self._operand(operand, adding)
            if operator == ":":
                left = self._cross(left, right)
            elif operator == "*":
                left = _collect([*left.values(), *right.values(), *self._cross(left, right).values()])
            elif operator == "/":
                left = _collect([*left.values(), *self._cross(_merge(left), right).values()])
            else:
                left = self._cross(left, _merge(right))
        return left

    def _power(self, base: _Sum, exponent: Expression, node: Expression) -> _Sum:
        power = getattr(unwrap(exponent), "value", None)
        if not isinstance(power, float) or not power.is_integer() or power < 1:
            raise BrmspyError(
                f"In {node}, '^' crosses terms and needs a whole number. For a power write I({node})."
            )
        if len(base) == 1 and power > 1 and Name(".") not in walk(node):
            raise BrmspyError(
                f"{node} crosses a term with itself and adds nothing. For a power write I({node})."
            )
        result = base
        for _ in range(min(int(power), len(base) + 1) - 1):
            result = self._cross(base, result)
        return result

    def _cross(self, left: _Sum, right: _Sum) -> _Sum:
        self.products += len(left) * len(right)
        if self.products > MAX_PRODUCTS:
            _check_count(self.products)
        return _collect(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())


def _merge(terms: _Sum) -> _Sum:
    return _collect([tuple(dict.fromkeys(i for product in terms.values() for i in product))])


def _collect(products: Iterable[_Product]) -> _Sum:
    terms: _Sum = {}
    for product in products:
        terms.setdefault(frozenset(product), product)
        _check_count(len(terms))
    return terms


def _check_count(count: int) -> None:
    if count > MAX_TERMS:
        raise BrmspyError(
            f"The formula expands past the limit of {MAX_TERMS:,} terms. "
            "Keep interactions to a lower order, as in (a + b + c)^2."
        )


DISTRIBUTIONS = ("gaussian", "student", "lognormal")
_OPTIONS = ("cor", "id", "dist", "cov", "by")


@dataclass(frozen=True)
class Bar:
    """One group term for one grouping factor: `(1 | a/b)` makes two."""

    effects: Expression
    factors: tuple[Expression, ...]
    """The variables whose combinations are the groups."""
    correlated: bool = True
    link_id: str | None = None
    dist: str = "gaussian"
    cov: Expression | None = None
    by: tuple[Expression, ...] = ()
    """What the SDs differ by. Of `mm()`, one for each member."""
    has_members: bool = False
    """Whether it is `mm()`, whose `factors` are a row's several levels of one grouping."""
    weights: tuple[Expression, ...] = ()
    has_raw_weights: bool = False
    is_twin: bool = field(default=False, compare=False)
    """Whether another term gives its groups the same effect. Its matrix's name then joins the group's."""

    @property
    def group(self) -> str:
        names = [factor.name if isinstance(factor, Name) else str(factor) for factor in self.factors]
        group = "".join(["mm", *names]) if self.has_members else ":".join(names)
        return f"{group}_{_label(self.cov)}" if self.is_twin and self.cov else group

    @property
    def is_ordinary(self) -> bool:
        return not (self.cov or self.by or self.has_members)

    @property
    def variables(self) -> list[Expression]:
        """All that it reads of a row but its levels."""
        by = (Call("factor", (node,)) for node in self.by)
        return [*(variable for term in self.terms.terms for variable in term), *self.weights, *by]

    @property
    def member_covariates(self) -> list[Call]:
        return [
            part
            for part in dict.fromkeys(self.variables)
            if isinstance(part, Call) and part.function == "mmc"
        ]

    @cached_property
    def terms(self) -> Terms:
        return expand(self.effects, as_written=True)

    def __str__(self) -> str:
        group = (", " if self.has_members else ":").join(map(str, self.factors))
        bar = "|" if self.correlated else "||"
        options = [f"weights = {Call('cbind', self.weights)}"] if self.weights else []
        options += ["scale = FALSE"] * self.has_raw_weights
        options += [f"by = {Call('cbind', self.by) if self.has_members else self.by[0]}"] if self.by else []
        options += [f"cov = {self.cov}"] if self.cov else []
        options += [] if self.dist == "gaussian" else [f"dist = {Constant(self.dist)}"]
        if self.link_id is not None and self.correlated and self.link_id.isidentifier():
            bar = f"|{Name(self.link_id)}|"
        elif self.link_id is not None:
            options.append(f"id = {Constant(self.link_id)}")
        if options or self.has_members:
            group = f"{'mm' if self.has_members else 'gr'}({', '.join([group, *options])})"
        return f"({self.effects} {bar} {group})"


def with_twins_marked(bars: Sequence[Bar]) -> tuple[Bar, ...]:
    """As in `(1 | gr(g, cov = A)) + (1 | g)`, whose two SDs need two names."""

    def is_twin(bar: Bar, other: Bar) -> bool:
        own, theirs = (
            {*map(frozenset, each.terms.terms), *[()] * each.terms.intercept} for each in (bar, other)
        )
        return bar.group == other.group and bar.cov != other.cov and bool(own & theirs)

    return tuple(
        replace(bar, is_twin=True) if bar.cov and any(is_twin(bar, other) for other in bars) else bar
        for bar in bars
    )


def is_bar(node: Expression) -> bool:
    return is_chain(unwrap(node), "|", "||")


def read_bars(node: Expression) -> list[Bar]:
    """One `Bar` for each grouping factor of a written group term."""
    chain = unwrap(node)
    assert isinstance(chain, Chain)
    effects, *middle, grouping = chain.operands
    if middle and (chain.operators != ("|", "|") or not isinstance(middle[0], Name | Constant)):
        raise BrmspyError(f"Cannot read the group term {node}. Write (x | g), (x || g) or (x |p| g).")
    template = Bar(effects, (), chain.operators[0] == "|", _label(middle[0]) if middle else None)
    _check_effects(template, node)
    bars = _for_each_factor(template, grouping, node)
    for bar in bars:
        _check_options(bar, node)
    return bars


def _check_options(bar: Bar, node: Expression) -> None:
    for call in (part for part in walk(bar.effects) if isinstance(part, Call) and part.function == "mmc"):
        is_whole = call in bar.member_covariates and not call.keywords
        if not (bar.has_members and is_whole and len(call.arguments) == len(bar.factors)):
            raise BrmspyError(
                f"In {node}, {call} must be a term with one column for each member of an mm(), as in "
                "(1 + mmc(x1, x2) | mm(g1, g2))."
            )
    if bar.cov and (bar.by or bar.dist != "gaussian"):
        raise BrmspyError(
            f"In {node}, cov cannot go with {'by' if bar.by else 'dist'}: the matrix is the covariance of "
            "normal effects that share their SDs. Remove one of the two."
        )


def _label(node: Expression) -> str:
    return node.name if isinstance(node, Name) else str(node).strip('"')


def _check_effects(bar: Bar, node: Expression) -> None:
    if not bar.terms.intercept and not bar.terms.terms:
        raise BrmspyError(f"The group term {node} has no effects. Remove it, or write (1 | g).")


def _for_each_factor(template: Bar, grouping: Expression, node: Expression) -> list[Bar]:
    fix = f"In {node}, the groups must be columns, as in (1 | g), (1 | a + b), (1 | a:b) or (1 | a/b)."
    if isinstance(unwrap(grouping), Constant):
        raise BrmspyError(fix)
    groups = expand(grouping, as_written=True)
    if groups.offsets or groups.autocor or groups.idle or not groups.terms or not groups.intercept:
        raise BrmspyError(fix)
    bars = []
    for term in groups.terms:
        if len(term) == 1 and isinstance(call := term[0], Call) and call.function == "gr":
            arguments = bind(call, ("group", *_OPTIONS))
            bars += _for_each_factor(_with_options(template, call, arguments), arguments["group"], node)
        elif len(term) == 1 and isinstance(call := term[0], Call) and call.function == "mm":
            bars.append(_with_members(template, call))
        elif all(isinstance(part, Name) or is_call(part, "factor", "as.factor") for part in term):
            bars.append(replace(template, factors=term))
        else:
            raise BrmspyError(fix)
    return bars


def _with_options(bar: Bar, call: Call, arguments: dict[str, Expression]) -> Bar:
    dist = option(call, arguments, "dist", bar.dist)
    if dist not in DISTRIBUTIONS:
        raise BrmspyError(f"In {call}, dist must be one of {', '.join(DISTRIBUTIONS)}.")
    link_id = _label(arguments["id"]) if "id" in arguments else bar.link_id
    if bar.link_id not in (None, link_id):
        raise BrmspyError(f"{call} has another id than the |{bar.link_id}| before it. Give only one.")
    correlated = bar.correlated and option(call, arguments, "cor", True)
    by, cov = (arguments["by"],) if "by" in arguments else bar.by, arguments.get("cov", bar.cov)
    return replace(bar, correlated=correlated, link_id=link_id, dist=dist, cov=cov, by=by)


def _with_members(bar: Bar, call: Call) -> Bar:
    members = call.arguments
    if len(members) < 2 or not all(isinstance(each, Name) for each in members):
        raise BrmspyError(f"{call} must begin with two or more columns, as in mm(school1, school2).")
    arguments = bind(replace(call, arguments=()), ("weights", "scale", *_OPTIONS), 0)
    bar = _with_options(bar, call, arguments)

    def columns(name: str, node: Expression | None) -> tuple[Expression, ...]:
        if node is None:
            return ()
        if not (isinstance(node, Call) and node.function == "cbind" and len(node.arguments) == len(members)):
            example = ", ".join(f"{name[0]}{k + 1}" for k in range(len(members)))
            raise BrmspyError(f"In {call}, give a column for each member, as in {name} = cbind({example}).")
        return node.arguments

    return replace(
        bar,
        factors=members,
        has_members=True,
        weights=columns("weights", arguments.get("weights")),
        has_raw_weights=not option(call, arguments, "scale", True),
        by=columns("by", next(iter(bar.by), None)),
    )
