"""Ctrl-C reaches only the main thread; this passes it on to work that runs in others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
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
    tasks: Sequence[Callable[[], Result]],
    threads: int,
    stop: Callable[[], None],
    tick: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Run blocking tasks on threads. On Ctrl-C or a failure, `stop` ends them before this raises."""
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(task) for task in tasks]
        while True:
            done, running = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
            results = [future.result() for future in futures if future in done]
            if not running:
                return results
            raise_if_stopped()
            tick()
    finally:
        stop()
        pool.shutdown(cancel_futures=True)
