"""Terms to named columns, in R's order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.limits import MAX_MAGNITUDE, check_size
from brmspy.design.naming import coefficient_name
from brmspy.design.records import ColumnSource
from brmspy.design.terms.coding import Coder, Piece
from brmspy.errors import BrmspyError
from brmspy.formula import Term, indicator_coded, term_text

INTERCEPT_SOURCE = ColumnSource("1", (), "1")


@dataclass(frozen=True, eq=False)
class Columns:
    matrix: FloatArray
    coefs: tuple[str, ...]
    sources: tuple[ColumnSource, ...]

    def beside(self, other: Columns) -> Columns:
        matrix = np.hstack([self.matrix, other.matrix])
        return Columns(matrix, self.coefs + other.coefs, self.sources + other.sources)


def code_terms(coder: Coder, terms: Sequence[Term], intercept: bool) -> list[list[Piece]]:
    factors = {
        variable for variable in dict.fromkeys(v for term in terms for v in term) if coder.is_factor(variable)
    }
    coded = indicator_coded(terms, factors, intercept)
    return [
        [coder.piece(variable, variable in indicators) for variable in term]
        for term, indicators in zip(terms, coded, strict=True)
    ]


def width_of(pieces: Sequence[Piece]) -> int:
    return prod(len(piece.names) for piece in pieces)


def combinations(pieces: Sequence[Piece]) -> Iterator[list[tuple[Piece, int]]]:
    """Each choice of one column from every piece. The first piece varies fastest."""
    for choice in product(*(range(len(piece.names)) for piece in reversed(pieces))):
        yield list(zip(pieces, reversed(choice), strict=True))


def fill(column: FloatArray, parts: Sequence[tuple[Piece, int]]) -> None:
    column[:] = parts[0][0].column(parts[0][1]) if parts else 1.0
    for piece, k in parts[1:]:
        with np.errstate(over="ignore", invalid="ignore"):
            column *= piece.column(k)


class MatrixBuilder:
    """Builds each distinct set of terms once, and keeps the total within the size limit."""

    def __init__(self, coder: Coder) -> None:
        self.coder, self.rows = coder, len(coder.variables.table)
        self._cells = 0
        self._built: dict[tuple[tuple[Term, ...], bool], Columns] = {}

    def reserve(self, columns: int, beside: int, term: str) -> None:
        self._cells += self.rows * columns
        check_size(self.rows, beside + columns, self._cells, term)

    def build(self, terms: tuple[Term, ...], intercept: bool) -> Columns:
        if (terms, intercept) not in self._built:
            self._built[terms, intercept] = self._build(terms, intercept)
        return self._built[terms, intercept]

    def _build(self, terms: tuple[Term, ...], intercept: bool) -> Columns:
        check_size(self.rows, len(terms), self._cells + self.rows * len(terms), "The formula")
        coded = code_terms(self.coder, terms, intercept)
        width = int(intercept)
        for term, pieces in zip(terms, coded, strict=True):
            self.reserve(width_of(pieces), width, term_text(term))
            width += width_of(pieces)
        matrix = np.empty((self.rows, width), order="F")
        matrix[:, : int(intercept)] = 1.0
        names, sources = ["Intercept"] * intercept, [INTERCEPT_SOURCE] * intercept
        for term, pieces in zip(terms, coded, strict=True):
            for parts in combinations(pieces):
                fill(matrix[:, len(names)], parts)
                if len(parts) > 1 and not np.abs(matrix[:, len(names)]).max() < MAX_MAGNITUDE:
                    raise BrmspyError(f"{term_text(term)} is too large to compute. Rescale its variables.")
                names.append(coefficient_name(":".join(piece.names[k] for piece, k in parts)))
                sources.append(_source(term, parts))
        return Columns(matrix, tuple(names), tuple(sources))


def _source(term: Term, parts: list[tuple[Piece, int]]) -> ColumnSource:
    pieces = [piece for piece, _ in parts]
    return ColumnSource(
        term=term_text(term),
        variables=tuple(piece.variable for piece in pieces),
        text=":".join(piece.texts[k] for piece, k in parts),
        width=width_of(pieces),
        codings=tuple(piece.coding for piece in pieces),
        centred=all(piece.is_centred(k) for piece, k in parts),
    )
