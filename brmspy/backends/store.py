"""Compiled programs on disk.

An entry is one file, `KEY-CHECKSUM`, that appears by an atomic rename. So no reader sees half of one,
damage shows, and any of them can be deleted at any time.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

from brmspy.errors import BrmspyError


def expand_home(path: str | os.PathLike[str]) -> Path:
    given = Path(path)
    if not os.fspath(path).startswith("~"):
        return given
    with suppress(RuntimeError):
        # Windows makes up a home for any `~name`, so see that it exists.
        if given.parts[0] == "~" or Path(given.parts[0]).expanduser().is_dir():
            return given.expanduser()
    raise BrmspyError(
        f"The path {os.fspath(path)!r} starts with a home folder that is not known. Write '~/' for your "
        "own, give the full path, or put './' before a name that starts with '~'."
    )


def cache_folder() -> Path:
    named = os.environ.get("BRMSPY_CACHE")
    return expand_home(named).absolute() if named else user_cache_path("brmspy")


def key_of(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class CacheEntry:
    folder: Path
    key: str
    extension: str

    def find(self) -> Path | None:
        with suppress(OSError):
            for path in self.folder.glob(f"{self.key}-*"):
                if path == self._path(path.read_bytes()):
                    return path
        return None

    def write(self, content: bytes, mode: int = 0o644) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        for damaged in self.folder.glob(f"{self.key}-*"):
            damaged.unlink(missing_ok=True)
        partial = self.folder / f"{self.key}-{uuid4().hex}.partial"
        try:
            partial.write_bytes(content)
            partial.chmod(mode)
            return partial.replace(self._path(content))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, content: bytes) -> Path:
        return self.folder / f"{self.key}-{zlib.crc32(content):08x}{self.extension}"
