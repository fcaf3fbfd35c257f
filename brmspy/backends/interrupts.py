"""Ctrl-C reaches only the main thread; this passes it on to work that runs in others."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextvars import ContextVar
from threading import Event
from typing import TypeVar

Result = TypeVar("Result")

POLL_SECONDS = 0.1
"""How often a waiting thread looks at its progress and at `stop_request`."""

stop_request: ContextVar[Event | None] = ContextVar("stop_request", default=None)


def raise_if_stopped() -> None:
    request = stop_request.get()
    if request is not None and request.is_set():
        raise CancelledError


def supervise(
    task: Callable[[], Result], stop: Callable[[], None], tick: Callable[[], None] = lambda: None
) -> Result:
    """Run a blocking task on a thread. On Ctrl-C, `stop` is called until the task has ended."""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(task)
        try:
            while wait([future], POLL_SECONDS).not_done:
                raise_if_stopped()
                tick()
            return future.result()
        finally:
            while not future.done():
                stop()
                wait([future], POLL_SECONDS)
