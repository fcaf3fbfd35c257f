"""The table that `get_prior` and `prior_summary` show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from brmspy.display import Block, Displayable, Paragraph, Table, as_html, as_text
from brmspy.priors.statements import Prior, Target

COLUMNS = ("prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub", "source")


@dataclass(frozen=True)
class PriorRow:
    text: str
    target: Target
    source: str
    """`default`, `user`, or `(vectorized)` where the prior is that of a wider row."""
    lower: float = -math.inf
    upper: float = math.inf

    def cells(self) -> tuple[Any, ...]:
        bounds = (bound if math.isfinite(bound) else math.nan for bound in (self.lower, self.upper))
        return (self.text, *self.target, "", *bounds, self.source)


@dataclass(frozen=True, repr=False)
class PriorTable(Displayable):
    """Every prior of a model, in brms's columns and order."""

    rows: tuple[PriorRow, ...]
    stated: tuple[Prior, ...] = ()
    """The user's own."""
    notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([row.cells() for row in self.rows], columns=list(COLUMNS))

    def blocks(self) -> Sequence[Block]:
        table = Table(self.to_frame().drop(columns="nlpar"), float_format=".6g")
        return [table, *map(Paragraph, self.notes)]


class PriorFrame(pd.DataFrame):
    """A prior table as users hold it: a DataFrame that prints with its notes, until it is edited."""

    _metadata = ["origin"]
    origin: PriorTable

    @classmethod
    def of(cls, table: PriorTable) -> PriorFrame:
        frame = cls(table.to_frame())
        frame.origin = table
        return frame

    @property
    def is_edited(self) -> bool:
        return not self.equals(self.origin.to_frame())

    def __repr__(self) -> str:
        return as_text(self._shown())

    def _repr_html_(self) -> str:
        return as_html(self._shown())

    def _shown(self) -> Sequence[Block]:
        return [Table(pd.DataFrame(self), float_format=".6g")] if self.is_edited else self.origin.blocks()


def table_order(row: PriorRow) -> tuple[str, ...]:
    target = row.target
    return tuple(
        part.casefold() for part in (target.resp, target.dpar, target.class_, target.group, target.coef)
    )
