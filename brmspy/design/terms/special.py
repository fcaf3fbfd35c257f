"""Terms that are more than columns times coefficients, as a design sees them. `brmspy.terms` has the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from brmspy.formula import Call, Expression, Term

if TYPE_CHECKING:
    from brmspy.design.terms.matrices import Columns, MatrixBuilder


class Encoded(NamedTuple):
    terms: Sequence[EncodedTerm]
    columns: Columns | None = None
    """Any part that is ordinary columns, which join the predictor's."""
    class_: str = "b"
    """brms's class for their coefficients."""


@dataclass(frozen=True, eq=False)
class EncodedTerm(ABC):
    """Its arrays have a row of the data on their first axis, but for the fields named in `whole`."""

    name: str
    """As it appears in brms's names."""

    function: ClassVar[str]
    """What a formula calls."""
    whole: ClassVar[tuple[str, ...]] = ()
    interacts: ClassVar[bool] = False
    """Whether it may be part of an interaction."""
    advice: ClassVar[str] = ""
    """For those who put it in one."""
    is_discrete: ClassVar[bool] = False
    """Whether its variable takes only the values that were seen."""
    is_total: ClassVar[bool] = False
    """Whether it has a value at every number, however far from the data."""

    @classmethod
    @abstractmethod
    def encode(cls, builder: MatrixBuilder, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        """From a formula's terms that call `function`. New data come this way too.

        So whatever it learns from the data must go through `builder.coder.variables.remember`.
        """

    @classmethod
    def describe(cls, learned: Mapping[str, Any]) -> Iterable[str]:
        """Lines for the head of the summary, on what was learned from the data."""
        return ()


KINDS: dict[str, type[EncodedTerm]] = {}
"""By the function that a formula calls."""


def special_call(node: Expression) -> Call | None:
    return node if isinstance(node, Call) and node.function in KINDS else None


def kind_of_term(term: Term) -> type[EncodedTerm] | None:
    """That of its first special call."""
    return next((KINDS[call.function] for call in map(special_call, term) if call), None)
