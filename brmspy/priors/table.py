"""The table that `get_prior` and `prior_summary` show."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from brmspy.display import Block, Displayable, Paragraph, Table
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
    """Every prior of a model, in brms's columns and order. Indexing goes to `to_frame()`."""

    rows: tuple[PriorRow, ...]
    stated: tuple[Prior, ...] = ()
    """The user's own."""
    notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([row.cells() for row in self.rows], columns=list(COLUMNS))

    def blocks(self) -> Sequence[Block]:
        table = Table(self.to_frame().drop(columns="nlpar"), float_format=".6g")
        return [table, *map(Paragraph, self.notes)]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return iter(COLUMNS)

    def __getitem__(self, key: Any) -> Any:
        return self.to_frame()[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in COLUMNS or hasattr(pd.DataFrame, name)):
            raise AttributeError(f"A prior table has no attribute {name!r}.")
        return getattr(self.to_frame(), name)


def table_order(row: PriorRow) -> tuple[str, ...]:
    target = row.target
    return tuple(
        part.casefold() for part in (target.resp, target.dpar, target.class_, target.group, target.coef)
    )
