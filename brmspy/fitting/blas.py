"""One BLAS thread while a model is fitted.

Idle BLAS threads spin against the chains, and their number changes the pilot's rounding and so the draws.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401  # Loads SciPy's own BLAS before the controller looks for libraries.
from threadpoolctl import ThreadpoolController

_lock = Lock()
_limit = ExitStack()
_fits_running = 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last of the fits in all threads ends."""
    global _fits_running
    with _lock:
        if _fits_running == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _fits_running += 1
    try:
        yield
    finally:
        with _lock:
            _fits_running -= 1
            if _fits_running == 0:
                _limit.close()
