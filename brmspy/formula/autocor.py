"""The terms that add nothing to the predictor, but say how the residuals of the rows are correlated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from brmspy.errors import BrmspyError
from brmspy.formula.nodes import Call, Expression, bind, option
from brmspy.formula.parser import parse_expression
from brmspy.formula.terms import AUTOCOR_TERMS, Bar, read_bars

MOST_LAGS = 100


@dataclass(frozen=True)
class Autocor:
    call: Call

    @cached_property
    def _arguments(self) -> dict[str, Expression]:
        required = {"unstr": 2, "fcor": 1, "sar": 1}.get(self.call.function, 0)
        given = bind(self.call, AUTOCOR_TERMS[self.call.function], required)
        return {name: node for name, node in given.items() if str(node) != "NA"}

    @property
    def time(self) -> Expression | None:
        return self._arguments.get("time")

    @property
    def matrix(self) -> Expression | None:
        return self._arguments.get("M")

    @cached_property
    def bar(self) -> Bar | None:
        """`gr` as a group term, whose levels are the series; or with a matrix, the rows' labels."""
        if "gr" not in self._arguments:
            return None
        first, *others = read_bars(parse_expression(f"(1 | {self._arguments['gr']})"))
        if others:
            raise BrmspyError(f"In {self.call}, gr must be one column, or several joined as in a:b.")
        return first

    @property
    def is_sequence(self) -> bool:
        """Whether the order of the times matters."""
        return "cov" in AUTOCOR_TERMS[self.call.function]

    @property
    def is_placed(self) -> bool:
        """Whether the data say where a row belongs. Otherwise only the order of the rows does."""
        return self.time is not None or self.matrix is not None

    @property
    def lags(self) -> tuple[int, int]:
        """The autoregressive order, and that of the moving average."""
        names = AUTOCOR_TERMS[self.call.function]
        p, q = (option(self.call, self._arguments, name, int(name in names)) for name in "pq")
        if min(p, q) < 0 or not 0 < max(p, q) <= MOST_LAGS:
            raise BrmspyError(f"In {self.call}, the number of lags must be from 1 to {MOST_LAGS}.")
        if self.is_stationary and max(p, q) > 1:
            raise BrmspyError(f"In {self.call}, cov = TRUE allows only one lag. Leave it out for more.")
        return p, q

    @property
    def is_stationary(self) -> bool:
        return option(self.call, self._arguments, "cov", False)

    @property
    def is_lag(self) -> bool:
        kind = option(self.call, self._arguments, "type", "lag")
        if kind not in ("lag", "error"):
            raise BrmspyError(f'In {self.call}, type must be "lag" or "error", not {kind!r}.')
        return kind == "lag"
