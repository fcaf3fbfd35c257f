"""The closed list of types that a file may hold, each under a tag that never changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from brmspy.errors import BrmspyError


class DamagedFileError(BrmspyError):
    """The file is brmspy's, but it was cut short or altered."""


class NewerFileError(BrmspyError):
    """A later release wrote the file."""


T = TypeVar("T")


@dataclass(frozen=True)
class Converter:
    tag: str
    fields: Callable[[Any], Mapping[str, Any]]
    """Takes a value apart, into values that can be stored in turn."""
    build: Callable[..., Any]
    """Puts it together from those, given by keyword."""
    shared: bool = False
    """Whether a value that occurs twice is stored once, and is one object again when loaded."""
    subclasses: bool = False


BY_TAG: dict[str, Converter] = {}
_BY_TYPE: dict[type, Converter] = {}


def register(kind: type, converter: Converter) -> None:
    if BY_TAG.get(converter.tag, converter) is not converter:
        raise ValueError(f"The tag {converter.tag!r} is taken.")
    BY_TAG[converter.tag] = _BY_TYPE[kind] = converter


def storable(tag: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass or named tuple be saved, field by field.

    Files hold the tag and the fields' names, so neither may change, and a new field needs a default.
    """

    def decorate(kind: type[T]) -> type[T]:
        names = field_names(kind)
        # Only objects that compare by identity are shared: hashing shared values can take exponential time.
        shared = kind.__eq__ is object.__eq__
        register(
            kind, Converter(tag, lambda value: {name: getattr(value, name) for name in names}, kind, shared)
        )
        return kind

    return decorate


def field_names(kind: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind) if field.init)
    return tuple(kind._fields)


def converter_for(kind: type) -> Converter | None:
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    inherited = (_BY_TYPE[base] for base in kind.__mro__ if base in _BY_TYPE)
    return next((converter for converter in inherited if converter.subclasses), None)
