"""Everything learned from the training data, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from brmspy.design.data.factors import Column, Factor, Origin
from brmspy.design.records import ResponseKind
from brmspy.design.terms.contrasts import Contrast
from brmspy.design.terms.special import KINDS
from brmspy.formula import Formula


@dataclass(frozen=True)
class ResponseFormula:
    formulas: Mapping[str, Formula]
    """By distributional parameter, `mu` first. Its left side is the one response."""
    kind: ResponseKind = "real"


@dataclass(frozen=True)
class ColumnType:
    kind: Literal["number", "logical", "factor"]
    levels: tuple[str, ...] = ()
    ordered: bool = False
    origin: Origin = "declared"
    precision: str | None = None
    """The float type that held it. None in a fit that was saved when narrow floats kept every digit."""

    @classmethod
    def of(cls, column: Column, precision: str | None) -> ColumnType:
        if isinstance(column, Factor):
            return cls("factor", column.levels, column.ordered, column.origin, precision)
        return cls("logical" if column.dtype.kind == "b" else "number", precision=precision)


@dataclass(frozen=True, eq=False)
class Recipe:
    """Filled while the training data are encoded, and only read after that."""

    responses: tuple[ResponseFormula, ...]
    center: bool
    types: Mapping[str, ColumnType]
    lost_levels: Mapping[str, frozenset[str]]
    """By column, the values that only rows with missing values had."""
    contrasts: dict[str, Contrast] = field(default_factory=dict)
    """By the text of each factor among the predictors: `f` or `factor(x)`."""
    learned: dict[str, Any] = field(default_factory=dict)
    """Centres, scales, bases, categories and group levels, each under the text that it serves."""
    has_index: bool = True
    """Whether the user's data labelled their rows. A fit saved without this is taken for one of pandas's."""

    def describe_terms(self) -> tuple[str, ...]:
        return tuple(line for kind in KINDS.values() for line in kind.describe(self.learned))
