"""Progress bars for people who are watching: in terminals and notebooks, never in logs."""

from __future__ import annotations

import sys
import time
from typing import Any, Self, TextIO

REFRESH_ITERATIONS = 20
QUIET_SECONDS = 0.5
"""Work that ends sooner shows nothing, and never pays for importing tqdm."""


def watched_stream() -> TextIO | None:
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout  # Notebooks paint stderr as an error.
    return sys.stderr if sys.stderr is not None and sys.stderr.isatty() else None


class ProgressBar:
    def __init__(self, description: str, total: int, enabled: bool) -> None:
        self._description, self._total = description, total
        self._stream = watched_stream() if enabled else None
        self._started = time.monotonic()
        self._bar: Any = None

    @property
    def visible(self) -> bool:
        return self._stream is not None

    def show(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif self.visible and time.monotonic() - self._started >= QUIET_SECONDS:
            self._bar = self._open(done)

    def _open(self, done: int) -> Any:
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{remaining} left]"
        return tqdm(
            desc=self._description,
            total=self._total,
            initial=done,
            file=self._stream,
            leave=False,
            bar_format=layout,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
