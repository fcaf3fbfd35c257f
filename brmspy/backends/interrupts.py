"""Ctrl-C reaches only the main thread; this passes it on to engines that run in others."""

from __future__ import annotations

from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event

POLL_SECONDS = 0.1
"""How often a waiting thread looks at its progress and at `stop_request`."""

stop_request: ContextVar[Event | None] = ContextVar("stop_request", default=None)


def raise_if_stopped() -> None:
    request = stop_request.get()
    if request is not None and request.is_set():
        raise CancelledError
