"""The arguments of `s()` and `t2()`, as mgcv reads them, and the bases that they ask for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design import splines
from brmspy.design.matrices import Coder
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Call, Constant, Expression, Name, bind, is_call, option

MAX_BASIS, MAX_PRODUCT, MAX_ORDER = 200, 2_000, 5
_BASES = ("tp", "cr", "cc", "ps", "re")


@dataclass(frozen=True)
class Margin:
    """One basis, of one variable or several."""

    variables: tuple[Expression, ...]
    basis: str
    size: int | None
    orders: tuple[int, ...]

    def values(self, coder: Coder) -> FloatArray:
        """Rows x variables. A factor is its codes."""
        if self.basis == "re":
            return np.array(coder.code(self.variables[0], True).codes, dtype=float)[:, None]
        return np.column_stack([coder.variables.vector(node) for node in self.variables])

    def learn(self, coder: Coder) -> splines.Penalised:
        x, knots = self.values(coder), self._knots(coder)
        if self.basis == "re":
            return splines.indicators(len(coder.code(self.variables[0], True).names))
        if self.basis == "tp":
            return splines.thin_plate(x, self.size, self.orders[0] if self.orders else None, knots)
        own = None if knots is None else knots[:, 0]
        if self.basis == "ps":
            orders = self.orders or (2,)
            return splines.p_spline(x[:, 0], self.size, (orders[0], orders[-1]), own)
        return splines.cubic(x[:, 0], self.size, own, self.basis == "cc")

    def _knots(self, coder: Coder) -> FloatArray | None:
        names = [node.name if isinstance(node, Name) else str(node) for node in self.variables]
        given = [coder.variables.recipe.knots.get(name, ()) for name in names]
        coder.knotted.update(names)
        if len(set(map(len, given))) > 1:
            raise BrmspyError(f"knots= must give equally many values for {listing(names)}")
        return np.transpose(given) if given[0] else None


@dataclass(frozen=True)
class SmoothCall:
    margins: tuple[Margin, ...]
    """None for `bs = "re"`."""
    factors: tuple[Expression, ...]
    """Each combination of their levels has coefficients of its own."""
    slopes: tuple[Expression, ...]
    """The numbers among the variables of `bs = "re"`."""
    by: Expression | None
    is_full: bool = False


def read_smooth(call: Call, coder: Coder) -> SmoothCall:
    own = ("d", "full") if call.function == "t2" else ("xt",)
    given = bind(replace(call, arguments=()), ("k", "bs", "m", "by", *own), required=0)
    if not call.arguments or len(set(call.arguments)) < len(call.arguments):
        raise BrmspyError(f"{call} needs its variables, once each, as in {call.function}(x, z, k = 10).")
    with explained(call):
        found = (_read_tensor if call.function == "t2" else _read_single)(call, given, coder)
        for margin in found.margins:
            _check(margin, coder)
    return replace(found, is_full=option(call, given, "full", False))


@contextmanager
def explained(call: Call) -> Iterator[None]:
    """The bases' messages are clauses, which this completes."""
    try:
        yield
    except BrmspyError as error:
        raise BrmspyError(f"In {call}, {str(error).rstrip('.')}.") from None


def _read_single(call: Call, given: dict[str, Expression], coder: Coder) -> SmoothCall:
    (basis,), (size,) = _each(given, "bs", str, 1, "tp"), _each(given, "k", int, 1, None)
    numbers, factors = call.arguments, tuple(filter(coder.is_factor, call.arguments))
    if "xt" in given and basis != "fs":
        raise BrmspyError('xt applies only to bs = "fs"')
    if basis in ("fs", "re"):
        numbers = tuple(node for node in call.arguments if node not in factors)
        if not factors:
            raise BrmspyError(f"no variable is a factor. For numbered groups, write factor({numbers[-1]})")
    else:
        factors = ()
    if basis == "re":
        return SmoothCall((), factors, numbers, given.get("by"))
    if basis == "fs":
        if len(factors) > 1 or not numbers:
            raise BrmspyError('bs = "fs" takes a number and one factor. A second factor can be by')
        extra = given.get("xt", Constant("tp"))
        inner: dict[str, Expression] = bind(extra, ("bs",)) if isinstance(extra, Call) else {"bs": extra}
        (basis,) = _each(inner, "bs", str, 1, "tp")
    margin = Margin(numbers, basis, size, _listed(given.get("m"), "m", int))
    return SmoothCall((margin,), factors, (), given.get("by"))


def _read_tensor(call: Call, given: dict[str, Expression], coder: Coder) -> SmoothCall:
    widths = _listed(given.get("d"), "d", int) or (1,) * len(call.arguments)
    if sum(widths) != len(call.arguments) or min(widths) < 1:
        raise BrmspyError("d must give the number of variables in each margin")
    count, spans = len(widths), pairwise(accumulate(widths, initial=0))
    options = _each(given, "bs", str, count, "cr"), _each(given, "k", int, count, None)
    margins = []
    for (start, end), basis, size, order in zip(
        spans, *options, _each(given, "m", int, count, None), strict=True
    ):
        basis = "tp" if end - start > 1 and basis in ("cr", "ps") else basis
        orders = () if order is None else (order,)
        margins.append(Margin(call.arguments[start:end], basis, size or 5 ** (end - start), orders))
    sizes = (len(coder.code(m.variables[0], True).names) if m.basis == "re" else m.size or 1 for m in margins)
    if (total := prod(sizes)) > MAX_PRODUCT:
        raise BrmspyError(
            f"the margins make {total:,} columns; the limit is {MAX_PRODUCT:,}. Lower k, or for a curve at "
            'each of many levels use s(x, g, bs = "fs")'
        )
    return SmoothCall(tuple(margins), (), (), given.get("by"))


def _check(margin: Margin, coder: Coder) -> None:
    if margin.basis not in _BASES:
        raise BrmspyError(f"the basis must be one of {listing(_BASES)} or, in s(), 'fs'")
    if margin.size is not None and not 2 <= margin.size <= MAX_BASIS:
        raise BrmspyError(f"k must be from 3 to {MAX_BASIS}")
    if len(margin.variables) > 1 and margin.basis != "tp":
        raise BrmspyError(f'bs = "{margin.basis}" takes one variable. For several, use t2()')
    least, most = (0, 2) if margin.basis == "ps" else (1, 1)
    if len(margin.orders) > most or not all(least <= order <= MAX_ORDER for order in margin.orders):
        raise BrmspyError(f'm must be one number from 1 to {MAX_ORDER}, or for bs = "ps" a pair')
    for node in margin.variables:
        if margin.basis == "re" and not coder.is_factor(node):
            raise BrmspyError(f"{node} is no factor. For numbered groups, write factor({node})")
        if margin.basis != "re" and coder.is_factor(node):
            raise BrmspyError(
                f'{node} must be numeric. For a curve at each of its levels, use by = {node} or bs = "fs"'
            )


def _listed(node: Expression | None, name: str, kind: type) -> tuple[Any, ...]:
    """An argument that is written out: one value, or several in `c()`."""
    if node is None:
        return ()
    items = node.arguments if isinstance(node, Call) and is_call(node, "c") else (node,)
    values = [item.value if isinstance(item, Constant) else None for item in items]
    values = [int(each) if isinstance(each, float) and each.is_integer() else each for each in values]
    if not values or any(type(each) is not kind for each in values):
        raise BrmspyError(
            f"{name} must be {'text in quotes' if kind is str else 'a whole number'}, not {node}"
        )
    return tuple(values)


def _each(given: dict[str, Expression], name: str, kind: type, count: int, default: Any) -> Sequence[Any]:
    values = _listed(given.get(name), name, kind) or (default,)
    if len(values) not in (1, count):
        raise BrmspyError(
            f"{name} takes one value" + f", or one for each of the {count} margins" * (count > 1)
        )
    if name == "k" and 0 in values:
        raise BrmspyError(f"k must be from 3 to {MAX_BASIS}")
    return values * (count // len(values))
