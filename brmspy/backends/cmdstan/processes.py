"""Runs of one executable in one folder, which can all be ended at once."""

from __future__ import annotations

import re
import subprocess
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from threading import Lock

from brmspy.backends.failures import SamplingError

_ITERATION = re.compile(rb"Iteration: *(\d+)")
_SETTING = re.compile(rb" *\w+( = .*)?\s*$")
"""CmdStan begins by echoing its arguments."""


class Processes:
    def __init__(self, executable: Path, folder: Path) -> None:
        self._executable, self._folder = executable, folder
        self._lock = Lock()
        self._stopped = False
        self._iterations: dict[subprocess.Popen[bytes], int] = {}

    def run(self, arguments: Sequence[str]) -> str | None:
        """Nothing on success; otherwise the last that the program said.

        Its output is a pipe, so it dies at its next progress line if this process is killed.
        """
        last_lines: deque[bytes] = deque(maxlen=8)
        with self._start(arguments) as process:
            for line in process.stdout or ():
                if found := _ITERATION.search(line):
                    self._iterations[process] = int(found[1])
                    last_lines.clear()
                elif line.strip() and not _SETTING.match(line):
                    last_lines.append(line)
        if process.returncode < 0:
            raise SamplingError(
                f"CmdStan was ended by signal {-process.returncode}. If memory ran out, pass fewer cores, "
                "so that fewer chains run at once."
            )
        return b"".join(last_lines).decode(errors="replace") if process.returncode else None

    def _start(self, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._stopped:
                raise CancelledError
            process = subprocess.Popen(
                [self._executable, *arguments],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            self._iterations[process] = 0
        return process

    def iterations(self) -> int:
        with self._lock:
            return sum(self._iterations.values())

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._iterations:
                process.kill()
