"""`data2`: square matrices whose rows and columns are known by their labels, never by their positions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray, is_counter
from brmspy.design.factors import are_numbers, label_of
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import Expression, Name

_FORMS = "a DataFrame with the same labels as its index and its columns, or a pair (matrix, labels)"
_ROUNDING = 1e-6
"""How far from symmetric a matrix may be, relative to its largest entry: a file may hold few digits."""


@dataclass(frozen=True, eq=False)
class LabelledMatrix:
    name: str
    labels: tuple[str, ...]
    """Of its rows and of its columns alike, spelled as a grouping factor's levels are."""
    values: FloatArray
    """The matrix; or, if it is mostly zeros, its other entries."""
    places: IntArray | None = None
    """The row and the column of each of those, as 2 x entries."""

    whole = ("values", "places")

    def positions(self, labels: Sequence[str], what: str) -> IntArray:
        """The row of each label. `what` says whose they are, as in `levels of species`."""
        found = pd.Index(self.labels).get_indexer(pd.Index(labels))
        if (found < 0).any():
            missing = list(dict.fromkeys(labels[k] for k in np.flatnonzero(found < 0).tolist()))
            raise BrmspyError(
                f"The matrix {self.name} has no row for these {what}: {listing(missing)}."
                f"{did_you_mean(missing[0], self.labels[:1000]) * (not missing[0].isdigit())} "
                f"Its labels are {listing(self.labels, 4)}. Rows are matched by label, never by position."
            )
        return found.astype(np.int64)

    def sparse(self) -> sparse.csr_array:
        if self.places is None:
            return sparse.csr_array(self.values)
        return sparse.csr_array((self.values, tuple(self.places)), shape=(len(self.labels),) * 2)

    def dense(self, rows: IntArray, columns: IntArray | None = None) -> FloatArray:
        """Some rows, with the same columns unless others are given."""
        columns = rows if columns is None else columns
        if self.places is None:
            return self.values[np.ix_(rows, columns)]
        return self.sparse()[rows][:, columns].toarray()

    def mean_diagonal(self, levels: Sequence[str]) -> float:
        diagonal = (self.values if self.places is None else self.sparse()).diagonal()
        return float(diagonal[self.positions(levels, "levels")].mean())

    def require_symmetric(self) -> None:
        matrix: Any = self.values if self.places is None else self.sparse()
        gaps = abs(matrix - matrix.T)
        if gaps.max() > _ROUNDING * abs(matrix).max():
            i, j = np.unravel_index(gaps.argmax(), gaps.shape)
            raise BrmspyError(
                f"The matrix {self.name} is not symmetric: it has {matrix[i, j]:g} in row {self.labels[i]!r} "
                f"and column {self.labels[j]!r}, but {matrix[j, i]:g} the other way round."
            )


Matrices = Mapping[str, LabelledMatrix]


def read_data2(given: Any) -> dict[str, LabelledMatrix]:
    """Copies, so that editing a matrix later does not change a fit."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise BrmspyError("data2= must map names to matrices, as in data2={'A': relatedness}.")
    return {name: _read(name, value) for name, value in given.items()}


def named_matrix(data2: Matrices, node: Expression, call: object) -> LabelledMatrix:
    """The matrix that `node`, an argument of `call`, names."""
    if not isinstance(node, Name):
        raise BrmspyError(f"In {call}, {node} must be the name of a matrix in data2=. Compute it beforehand.")
    if node.name not in data2:
        raise BrmspyError(
            f"{call} needs the matrix {node.name}. Give brm() data2={{{node.name!r}: ...}}, with {_FORMS}."
            + did_you_mean(node.name, list(data2))
        )
    return data2[node.name]


def _read(name: str, value: Any) -> LabelledMatrix:
    if isinstance(value, LabelledMatrix):
        return value
    if isinstance(value, tuple | list) and len(value) == 2 and np.ndim(value[0]) == 2:
        matrix, rows = value[0], _labels(name, value[1])
        columns = rows
    elif isinstance(value, pd.DataFrame):
        matrix, rows, columns = _frame_parts(name, value)
    else:
        raise BrmspyError(
            f"In data2, {name} must be {_FORMS}; it is a {type(value).__name__}. Its rows are matched "
            "by label, never by position."
        )
    matrix = _numbers(name, matrix)
    if not len(rows) or matrix.shape != (len(rows), len(rows)):
        raise BrmspyError(
            f"The matrix {name} must be square, with a label for each row. It is {matrix.shape[0]} x "
            f"{matrix.shape[1]}, with {len(rows)} labels."
        )
    if columns != rows:
        matrix = matrix[:, _columns_by_row(name, rows, columns)]
    is_sparse = sparse.issparse(matrix)
    if 4 * (matrix.count_nonzero() if is_sparse else np.count_nonzero(matrix)) > len(rows) ** 2:
        return LabelledMatrix(name, rows, np.ascontiguousarray(matrix.toarray() if is_sparse else matrix))
    entries = sparse.csr_array(matrix).sorted_indices().tocoo()
    entries.eliminate_zeros()
    return LabelledMatrix(name, rows, entries.data, np.array([entries.row, entries.col], dtype=np.int64))


def _frame_parts(name: str, frame: pd.DataFrame) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """A file read without `index_col` has its rows' labels in a first column, or only as its header."""
    if is_counter(frame.index) and frame.shape[1] == len(frame) + 1:
        frame = frame.set_index(frame.columns[0])
    rows, columns = _labels(name, frame.index), _labels(name, frame.columns)
    if frame.shape[1] == len(frame) and set(rows) != set(columns):
        rows = columns if is_counter(frame.index) else rows
        columns = rows if is_counter(frame.columns) else columns
    if frame.size and all(isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes):
        # What a sparse frame leaves out is zero, though pandas may show it as NaN.
        arrays = [column.array for _, column in frame.items()]
        if all(pd.isna(each.fill_value) or each.fill_value == 0 for each in arrays):
            zeroed: Any = frame.astype(pd.SparseDtype(float, 0))
            return zeroed.sparse.to_coo(), rows, columns
    return frame, rows, columns


def _labels(name: str, given: Any) -> tuple[str, ...]:
    """Those of several levels are joined as the levels of `a:b` are."""
    if np.ndim(given) == 0:
        raise BrmspyError(f"In data2, {name} must be {_FORMS}, whose labels are a list.")
    parts = (each if isinstance(each, tuple) else (each,) for each in given)
    labels = tuple("_".join(map(label_of, each)) for each in parts)
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise BrmspyError(f"The matrix {name} has these labels more than once: {listing(twice)}.")
    return labels


def _numbers(name: str, matrix: Any) -> Any:
    try:
        if sparse.issparse(matrix):
            matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
            matrix.sum_duplicates()
        else:
            matrix = pd.DataFrame(matrix).to_numpy(dtype=np.float64, copy=True, na_value=np.nan)
    except (TypeError, ValueError):
        raise BrmspyError(
            f"The matrix {name} must hold only numbers. If a column has the rows' labels, make it the "
            "index, as with pd.read_csv(path, index_col=0)."
        ) from None
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        raise BrmspyError(f"The matrix {name} has missing or infinite values. Fill in both its triangles.")
    return matrix


def _columns_by_row(name: str, rows: Sequence[str], columns: Sequence[str]) -> IntArray:
    """A file's header is text even where its first column is read as numbers: `007` and 7."""
    by_value = set(rows) != set(columns) and are_numbers([*rows, *columns])
    key = float if by_value else str
    place = {key(label): k for k, label in enumerate(columns)}
    order = [place.pop(key(label), -1) for label in rows]
    if lacking := [label for label, k in zip(rows, order, strict=True) if k < 0]:
        raise BrmspyError(
            f"The matrix {name} must have the same labels on its rows and its columns, but it has no "
            f"column for {listing(lacking)}. Its columns are {listing(columns, 4)}."
        )
    return np.array(order)
