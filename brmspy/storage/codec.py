"""Values to a JSON tree with a list of arrays beside it, and back. Only registered types are ever built."""

from __future__ import annotations

import hashlib
import inspect
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from brmspy.errors import BrmspyError
from brmspy.formula import Functions
from brmspy.storage.registry import BY_TAG, Converter, NewerFileError, converter_for

ARRAY_KINDS = "biufcmMSU"
_PLAIN = frozenset({type(None), bool, int, str})
_EMPTY: tuple[Any, ...] = (None, False, "", {"tuple": []}, {"dict": []})
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclass(frozen=True)
class MissingFunction:
    """Stands in a loaded fit for a function of the user's, which a file only names."""

    name: str

    is_missing = True

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BrmspyError(
            f"This needs your function {self.name!r}, and a saved fit holds no code. "
            f"Load the fit with load(path, functions={{{self.name!r}: ...}})."
        )


class Encoder:
    def __init__(self, share: bool = True, keeps_empty: bool = True) -> None:
        self.arrays: list[np.ndarray] = []
        self._share, self._keeps_empty = share, keeps_empty
        # Each object is held beside its number, so that its id cannot pass to another.
        self._seen: dict[int, tuple[Any, dict[str, int]]] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if self._share and id(value) in self._seen:
            return self._seen[id(value)][1]
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in _COLLECTIONS.values():
            items = value if kind is tuple else sorted(value, key=repr)
            return {kind.__name__: [self.encode(item) for item in items]}
        if kind is np.ndarray:
            return self._array(value)
        if (converter := converter_for(kind)) is not None:
            return self._record(value, converter)
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self._entry(key, item)] for key, item in value.items()]}
        raise BrmspyError(
            f"A value of type {kind.__qualname__} cannot be saved. If it is in the data or their index, "
            "convert it to text or a number first, such as with .astype(str)."
        )

    def _entry(self, key: Any, value: Any) -> Any:
        is_function = isinstance(key, str) and callable(value) and converter_for(type(value)) is None
        return {"function": key} if is_function else self.encode(value)

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in ARRAY_KINDS:
            items = array.ravel() if array.dtype == object else array.ravel().tolist()
            return {"objects": [list(array.shape), [self.encode(item) for item in items]]}
        node = {"array": len(self.arrays)}
        self.arrays.append(array)
        self._seen[id(array)] = array, node
        return node

    def _record(self, value: Any, converter: Converter) -> Any:
        fields = {name: self.encode(item) for name, item in converter.fields(value).items()}
        if not self._keeps_empty:
            fields = {name: item for name, item in fields.items() if item not in _EMPTY}
        if not (converter.shared and self._share):
            return {"type": converter.tag, "fields": fields}
        number = len(self._seen)
        self._seen[id(value)] = value, {"same": number}
        return {"type": converter.tag, "id": number, "fields": fields}


class Decoder:
    def __init__(
        self,
        arrays: Sequence[np.ndarray],
        functions: Functions | None = None,
        converters: Mapping[str, Converter] = BY_TAG,
    ) -> None:
        self._arrays, self._converters = arrays, converters
        self._functions = functions or {}
        self.shared: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "type" in node:
            return self._record(node)
        ((form, content),) = node.items()
        match form:
            case "array":
                return self._arrays[content]
            case "same":
                return self.shared[content]
            case "float":
                return float(content)
            case "dict":
                return {self.decode(key): self.decode(item) for key, item in content}
            case "function":
                return self._functions.get(content, MissingFunction(content))
            case "objects":
                shape, items = content
                return np.fromiter(map(self.decode, items), object, len(items)).reshape(shape)
        return _COLLECTIONS[form](map(self.decode, content))

    def _record(self, node: Mapping[str, Any]) -> Any:
        converter = self._converters.get(node["type"])
        if converter is None:
            raise NewerFileError(f"it holds a {node['type']!r:.80}, which this release does not know")
        fields = {name: self.decode(item) for name, item in node["fields"].items()}
        try:
            value = converter.build(**fields)
        except TypeError:
            if unknown := fields.keys() - inspect.signature(converter.build).parameters.keys():
                raise NewerFileError(
                    f"its {converter.tag} has an unknown field {min(unknown)!r:.80}"
                ) from None
            raise
        if "id" in node and converter.shared:
            self.shared[node["id"]] = value
        return value


def digest(value: Any, exact: bool = True) -> str:
    """A hash of what a value holds, wherever it lies in memory.

    One that is not exact ignores the last digits of arrays, in which machines' arithmetic differs; and
    empty fields, which a later release may add to a record.
    """
    encoder = Encoder(share=False, keeps_empty=exact)
    total = hashlib.sha256(json.dumps(encoder.encode(value)).encode())
    for array in encoder.arrays:
        total.update(f"{array.dtype.str}{array.shape}".encode())
        content = array if exact or array.dtype.kind != "f" else _rounded(array)
        total.update(np.ascontiguousarray(content).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _rounded(array: np.ndarray) -> np.ndarray:
    """To 32 bits of the largest value in each column."""
    columns = np.atleast_1d(array)
    largest = np.max(np.abs(columns), axis=0, where=np.isfinite(columns), initial=0)
    exponent = np.frexp(largest * 1.01)[1] - 32
    rounded = np.ldexp(np.rint(np.ldexp(columns, -exponent)), exponent) + 0.0
    return np.where(np.isnan(rounded), np.nan, rounded)
