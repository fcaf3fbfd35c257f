"""Temporary folders that make can work in, and that do not outlive a killed process for long."""

from __future__ import annotations

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = "brmspy-scratch-"
_GRACE_SECONDS = 60
"""A younger folder may belong to a process that is just about to lock it."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    root = _root()
    _remove_abandoned(root)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=root, ignore_cleanup_errors=True) as name,
        _ownership(Path(name)),
    ):
        yield Path(name)


def _root() -> Path:
    """make cannot name a file that has spaces or punctuation in its path."""
    usual, plain = Path(tempfile.gettempdir()).resolve(), Path("/tmp")
    return usual if re.fullmatch(r"[\w/.+-]+", str(usual), re.ASCII) or not plain.is_dir() else plain


def _ownership(folder: Path) -> FileLock:
    """The system drops this lock when its holder dies, however it dies."""
    return FileLock(folder / "owner.lock", timeout=0, thread_local=False)


def _remove_abandoned(root: Path) -> None:
    for folder in root.glob(f"{PREFIX}*"):
        with suppress(OSError):  # It is in use, or another user's.
            if not folder.is_symlink() and time.time() - folder.stat().st_mtime > _GRACE_SECONDS:
                with _ownership(folder):
                    pass
                shutil.rmtree(folder)
