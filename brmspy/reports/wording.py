"""Small helpers for sentences."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def joined(items: Iterable[str], separator: str = ", ") -> str:
    *first, last = items
    return f"{separator.join(first)}{separator if separator != ', ' else ' '}and {last}" if first else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def by_text(texts: Mapping[str, str]) -> dict[str, list[str]]:
    """Each distinct text, with the names that have it."""
    owners: dict[str, list[str]] = {}
    for name, text in texts.items():
        owners.setdefault(text, []).append(name)
    return owners
