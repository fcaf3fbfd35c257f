"""Reading the options that many results take (names, choices and counts), and sharing work among threads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from brmspy.backends.settings import FitSettings, available_cores
from brmspy.errors import BrmspyError, did_you_mean

Names = str | Collection[str] | None
T = TypeVar("T")


def listed(given: Any) -> list[Any]:
    """One value or several, as a list."""
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]


def select(known: Mapping[str, T], names: Names, what: str) -> dict[str, T]:
    wanted = list(known) if names is None else [str(name) for name in listed(names)]
    if names is not None and not wanted:
        raise BrmspyError(f"Name at least one {what}, or pass None for all.")
    for name in wanted:
        if name not in known:
            hint = did_you_mean(name, known) or f" It has: {', '.join(known) or 'none'}."
            raise BrmspyError(f"The model has no {what} {name!r}.{hint}")
    return {name: known[name] for name in wanted}


def check_choice(name: str, value: Any, known: Collection[str]) -> None:
    if not (isinstance(value, str) and value in known):
        *others, last = map(repr, known)
        hint = did_you_mean(value, known) if isinstance(value, str) else ""
        raise BrmspyError(f"{name} must be {', '.join(others)} or {last}, not {value!r:.80}.{hint}")


def one_parameter(dpar: str | None, nlpar: str | None) -> str | None:
    """The two kinds of parameter never share a name, so one name says which is meant."""
    check_names(dpar=dpar, nlpar=nlpar)
    if dpar is not None and nlpar is not None:
        raise BrmspyError("Pass dpar or nlpar, not both.")
    return dpar if nlpar is None else nlpar


def check_names(**given: Any) -> None:
    """Each is one name, or None."""
    for option, value in given.items():
        if not isinstance(value, str | None):
            raise BrmspyError(f"{option} takes one name, as text, not a {type(value).__name__}.")


def check_flag(name: str, value: Any) -> bool:
    if not (isinstance(value, int | np.bool_) and value in (0, 1)):
        raise BrmspyError(f"{name} must be True or False, not {value!r:.80}.")
    return bool(value)


def check_flags(**given: Any) -> None:
    for name, value in given.items():
        check_flag(name, value)


def is_whole(value: Any, lowest: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= lowest


def check_digits(digits: Any) -> int | None:
    if digits is None:
        return None
    if not (is_whole(digits, 0) and digits <= 17):
        raise BrmspyError(f"digits must be a whole number from 0 to 17, not {digits!r}.")
    return int(digits)


Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_MOST_THREADS = 4
"""More would only wait for the GIL."""
_FEWEST_THREADED, _CHUNKS_A_THREAD = 8, 16


def thread_count(settings: FitSettings) -> int:
    return min(settings.cores or _MOST_THREADS, available_cores())


def map_chunks(
    function: Callable[[Chunk], Result], chunks: Sequence[Chunk], threads: int
) -> Iterator[Result]:
    # Once a large block has been freed, glibc reuses the chunks' memory instead of faulting it in anew.
    np.empty(2**21)
    if threads == 1 or len(chunks) < _FEWEST_THREADED:
        yield from map(function, chunks)
        return
    with ThreadPoolExecutor(threads) as pool:
        # In batches, so that few results wait in memory, and an interrupt waits for few chunks.
        for first in range(0, len(chunks), batch := _CHUNKS_A_THREAD * threads):
            yield from pool.map(function, chunks[first : first + batch])
