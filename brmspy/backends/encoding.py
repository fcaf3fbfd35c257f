"""Stan's two exchange formats: JSON going in, and flat named columns coming out."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import orjson

from brmspy.arrays import FloatArray
from brmspy.backends.protocol import StanValues


def to_json(values: StanValues) -> bytes:
    return orjson.dumps({name: orjson.Fragment(_value_json(value)) for name, value in values.items()})


def _value_json(value: Any) -> bytes:
    array = np.asarray(value)
    # Stan reads no booleans, and the shortest decimal of a float32 is another number as a double.
    array = np.asarray(array, dtype=np.int64 if array.dtype.kind in "biu" else np.float64, order="C")
    if array.size == 0:
        return b"[]"
    text = orjson.dumps(array if array.ndim else array.item(), option=orjson.OPT_SERIALIZE_NUMPY)
    special = array[~np.isfinite(array)]
    if special.size == 0:
        return text
    # JSON has only null for these; Stan reads them from strings.
    words = np.select([special > 0, special < 0], [b'"Infinity"', b'"-Infinity"'], b'"NaN"')
    return text.replace(b"null", b"%b") % tuple(words.tolist())


class Span(NamedTuple):
    """Where one variable's columns lie. Its first index runs fastest."""

    start: int
    stop: int
    shape: tuple[int, ...]

    def extract(self, table: FloatArray) -> FloatArray:
        """Chains x draws x columns to chains x draws x shape, sharing no memory with the table."""
        reversed_axes = table[:, :, self.start : self.stop].reshape(*table.shape[:2], *self.shape[::-1])
        return reversed_axes.transpose(0, 1, *range(reversed_axes.ndim - 1, 1, -1)).copy()


def locate_variables(columns: Sequence[str], keep: Collection[str]) -> dict[str, Span]:
    """Find the variables in `keep` among columns named as `sigma` or `z.2.1`."""
    spans = {}
    start = 0
    for name, group in groupby(columns, lambda column: column.partition(".")[0]):
        members = list(group)
        if name in keep:
            shape = tuple(map(int, members[-1].split(".")[1:]))
            spans[name] = Span(start, start + len(members), shape)
        start += len(members)
    return spans
