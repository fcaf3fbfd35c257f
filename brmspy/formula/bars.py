"""Group terms: `(1 + x |p| gr(g, dist = "student"))`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from brmspy.errors import BrmspyError
from brmspy.formula.arguments import bind, option
from brmspy.formula.nodes import Call, Chain, Constant, Expression, Name, is_call, is_chain, unwrap
from brmspy.formula.terms import Terms, expand

DISTRIBUTIONS = ("gaussian", "student", "lognormal")


@dataclass(frozen=True)
class Bar:
    """One group term for one grouping factor: `(1 | a/b)` makes two."""

    effects: Expression
    factors: tuple[Expression, ...]
    """The variables whose combinations are the groups."""
    correlated: bool = True
    link_id: str | None = None
    dist: str = "gaussian"

    @property
    def group(self) -> str:
        return ":".join(factor.name if isinstance(factor, Name) else str(factor) for factor in self.factors)

    @cached_property
    def terms(self) -> Terms:
        return expand(self.effects, as_written=True)

    def __str__(self) -> str:
        group = ":".join(map(str, self.factors))
        bar = "|" if self.correlated else "||"
        options = [] if self.dist == "gaussian" else [f"dist = {Constant(self.dist)}"]
        if self.link_id is not None and self.correlated and self.link_id.isidentifier():
            bar = f"|{Name(self.link_id)}|"
        elif self.link_id is not None:
            options.append(f"id = {Constant(self.link_id)}")
        return f"({self.effects} {bar} {f'gr({group}, ' + ', '.join(options) + ')' if options else group})"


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
    return _for_each_factor(template, grouping, node)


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
    if groups.offsets or groups.idle or not groups.terms or not groups.intercept:
        raise BrmspyError(fix)
    bars = []
    for term in groups.terms:
        if len(term) == 1 and isinstance(call := term[0], Call) and call.function == "gr":
            arguments = bind(call, ("group", "cor", "id", "dist"))
            bars += _for_each_factor(_with_options(template, call, arguments), arguments["group"], node)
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
    return replace(bar, correlated=correlated, link_id=link_id, dist=dist)
