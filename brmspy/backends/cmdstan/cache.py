"""Executables, compiled once for each program, set of options and CmdStan."""

from __future__ import annotations

import atexit
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock

from filelock import FileLock, Timeout

from brmspy.backends.cmdstan.compiler import EXTENSION, compile_program
from brmspy.backends.cmdstan.installation import Installation
from brmspy.backends.cmdstan.scratch import scratch_folder
from brmspy.backends.interrupts import POLL_SECONDS, raise_if_stopped
from brmspy.backends.store import CacheEntry, cache_folder, key_of
from brmspy.errors import warn

_making_spare = Lock()
_spare: list[Path] = []


def executable_for(installation: Installation, code: str) -> Path:
    key = _key(installation, code)
    if found := _find(key):
        return found
    with _exclusive(key):
        return _find(key) or _build(installation, code, key)


def _key(installation: Installation, code: str) -> str:
    # An executable links to libraries inside the installation, and a home folder may serve several machines.
    machine = (platform.machine(), sys.platform, str(installation.folder))
    return key_of(code, *installation.options(), installation.version, *machine)


def _find(key: str) -> Path | None:
    found = (CacheEntry(folder, key, EXTENSION).find() for folder in (cache_folder(), *_spare))
    return next((path for path in found if path and os.access(path, os.X_OK)), None)


@contextmanager
def _exclusive(key: str) -> Iterator[None]:
    """Wait for whoever is building this entry. Where the cache takes no lock, only for our own threads."""
    with ExitStack() as held:
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            _acquire(cache_folder() / f"{key}.lock", held)
        except (OSError, NotImplementedError):
            _acquire(_spare_folder() / f"{key}.lock", held)
        yield


def _acquire(path: Path, held: ExitStack) -> None:
    lock = FileLock(path)
    while not lock.is_locked:
        raise_if_stopped()
        with suppress(Timeout):
            held.enter_context(lock.acquire(timeout=POLL_SECONDS))


def _build(installation: Installation, code: str, key: str) -> Path:
    installation.check_toolchain()
    print(
        "Compiling the Stan program with CmdStan, which can take a few minutes. It is cached for every "
        "model of this shape. backend='embedded' needs no compile.",
        file=sys.stderr,
        flush=True,
    )
    content = compile_program(installation, code)
    try:
        return _store(cache_folder(), key, content)
    except OSError as error:
        warn(
            f"The compiled model could not be kept in {cache_folder()} ({error.strerror}), so it will be "
            "compiled again once Python restarts. Set BRMSPY_CACHE to a writable folder with free space."
        )
        return _store(_spare_folder(), key, content)


def _store(folder: Path, key: str, content: bytes) -> Path:
    entry = CacheEntry(folder, key, EXTENSION).write(content, mode=0o755)
    if not os.access(entry, os.X_OK):
        raise PermissionError(0, "programs cannot be run from there")
    return entry


def _spare_folder() -> Path:
    """Stands in for a cache that cannot be written, until this process ends."""
    with _making_spare:
        if not _spare:
            lifetime = ExitStack()
            atexit.register(lifetime.close)
            _spare.append(lifetime.enter_context(scratch_folder()))
        return _spare[0]
