"""A temporary folder for one compile or run, and a way to end the programs that work in it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from brmspy.backends.interrupts import Result, supervise


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="brmspy-", dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


def run_interruptibly(task: Callable[[], Result], folder: Path) -> Result:
    """Run a task whose programs name `folder` in their arguments, and end those on Ctrl-C.

    cmdstanpy cannot stop them. It would start the waiting chains after a terminal's Ctrl-C, and a
    notebook's interrupt on Windows reaches only Python.
    """
    return supervise(task, stop=partial(_end_programs, folder))


def _end_programs(folder: Path) -> None:
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if folder.name in " ".join(child.cmdline()):
                for program in (child, *child.children(recursive=True)):
                    with suppress(psutil.Error):
                        program.kill()
