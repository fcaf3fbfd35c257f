"""Calls a user's Stan functions on NumPy arrays, in the embedded engine, whichever engine samples."""

from __future__ import annotations

import atexit
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.families.definitions import Definition
from brmspy.stan.templates import macros

BLOCK = 1024
"""Elements a call. stanli compiles a function for each size and each set of whole numbers that it meets
twice, and is then 30 times as quick. So a block holds a few rows under several draws, and its numbers
repeat."""
_LARGEST_INTEGER = 2**31 - 1
_calling = Lock()


def call_function(
    definition: Definition, function: str, *arrays: FloatArray, strict: bool = False, whole: bool = False
) -> FloatArray:
    """The `Engine` of a custom family."""
    _intermediate(definition.name, definition.code)  # A syntax error says more than a missing function.
    is_whole = [each.is_whole for each in definition.arguments(function) if each.value is None]
    arrays = tuple(map(np.asarray, arrays))
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    counted = np.broadcast_shapes(
        (1,) * len(shape), *(x.shape for x, w in zip(arrays, is_whole, strict=True) if w)
    )
    # Last come the axes along which whole numbers vary.
    order = np.argsort(np.greater(counted, 1), kind="stable")
    width = int(np.prod(counted))
    if not np.prod(shape):
        return np.zeros(shape)
    tables = [np.broadcast_to(each, shape).transpose(order).reshape(-1, width) for each in arrays]
    is_usable = np.ones(tables[0].shape, dtype=bool)
    for table in (table[:1] for table, is_own in zip(tables, is_whole, strict=True) if is_own):
        is_usable &= np.abs(table) <= _LARGEST_INTEGER
    caller = _Caller(_compiled(definition, function, whole), f"{function}_by_row", is_whole, strict)
    result = np.full(is_usable.shape, -np.inf)
    usable = np.flatnonzero(is_usable[0])
    for columns in (usable[start : start + BLOCK] for start in range(0, len(usable), BLOCK)):
        result[:, columns] = caller.columns([table[:, columns] for table in tables])
    return np.fmax(result, -np.inf).reshape(np.take(shape, order)).transpose(np.argsort(order))  # No NaN.


class _Caller:
    def __init__(self, form: str, name: str, is_whole: list[bool], strict: bool) -> None:
        self._form, self._name, self._is_whole, self._strict = form, name, is_whole, strict

    def columns(self, tables: list[FloatArray]) -> FloatArray:
        """Of draws x a few rows."""
        tables = [x.astype(np.int32) if own else x for x, own in zip(tables, self._is_whole, strict=True)]
        (length, width), numbers = (
            tables[0].shape,
            (x[0] for x, own in zip(tables, self._is_whole, strict=True) if own),
        )
        handle = _handle(self._form, self._name, b"".join(each.tobytes() for each in numbers))
        # A few sizes, so that each recurs. The last block overlaps the one before.
        step, result = 2 ** int(np.log2(min(length, BLOCK // width))), np.empty((length, width))
        for start in (min(start, length - step) for start in range(0, length, step)):
            values = [each[start : start + step].ravel() for each in tables]
            result[start : start + step] = self._block(handle, values).reshape(step, width)
        return result

    def _block(self, handle: Any, values: list[FloatArray]) -> FloatArray:
        try:
            with _calling:
                return np.asarray(handle({f"x{k}": each for k, each in enumerate(values, start=1)}))
        except RuntimeError as error:
            if self._strict or str(error).startswith("stanli function"):
                raise BrmspyError(
                    f"{self._name.removesuffix('_by_row')} cannot be evaluated. Stan said: {error}"
                ) from None
        if len(values[0]) == 1:
            return np.full(1, -np.inf)
        # Stan rejected some element, and does not say which.
        single = _handle(self._form, self._name, None)
        return np.concatenate(
            [self._block(single, [x[k : k + 1] for x in values]) for k in range(len(values[0]))]
        )


@lru_cache(maxsize=256)
def _handle(form: str, name: str, whole_numbers: bytes | None) -> Any:
    """One for each set of whole numbers, since a handle keeps only a few compiled forms."""
    import stanli

    return stanli.Function(name, mir=form)


# A handle that outlives stanli's module prints an error as Python exits.
atexit.register(_handle.cache_clear)


@lru_cache(maxsize=64)
def _compiled(definition: Definition, function: str, whole: bool) -> str:
    caller = macros("families/custom").for_arrays(definition, function, whole)
    return _intermediate(definition.name, f"{definition.code}\n{caller}")


@lru_cache(maxsize=64)
def _intermediate(name: str, code: str) -> str:
    import stanli

    try:
        return str(stanli.stan_to_mir(f"functions {{ {code}\n}}"))  # Its lines keep their numbers.
    except RuntimeError as error:
        raise BrmspyError(
            f"The Stan code of the {name} family has an error. Stan said: {error}".strip()
        ) from None
