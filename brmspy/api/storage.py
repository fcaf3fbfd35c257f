"""Loading any saved result."""

from __future__ import annotations

from typing import Any

from brmspy import storage
from brmspy.api import pruning  # noqa: F401 (it imports every type of result, which registers itself)
from brmspy.design.validation import read_functions
from brmspy.formula import Functions
from brmspy.storage import FileName


def load(path: FileName, functions: Functions | None = None) -> Any:
    """Open a saved fit, comparison or pruning. It runs no code from the file, and needs no engine.

    A file only names the functions that its formula took from `functions=`. Give them again to predict
    for new data or to refit.
    """
    return storage.load(path, read_functions(functions))
