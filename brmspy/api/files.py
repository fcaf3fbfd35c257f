"""Loading any saved result, and writing one as a report."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from brmspy.api import planning, pruning  # noqa: F401 (they import every type of result, which registers)
from brmspy.design.validation import read_functions
from brmspy.display import Displayable
from brmspy.errors import BrmspyError
from brmspy.formula import Functions
from brmspy.storage import FileName, load_result


def load(path: FileName, functions: Functions | None = None) -> Any:
    """Open a saved fit, criterion, comparison or pruning. It runs no code from the file, and needs no engine.

    Args:
        path: The file that `save` or `file=` wrote. A name with no suffix gets `.brmspy`.
        functions: Those that the formula took from `functions=`, which a file only names. Give them again to
            predict for new data or to refit.

    Returns:
        The result that was saved.

    Examples:
        >>> path = fit.save("sleep")
        >>> bp.load(path).fixef()
    """
    return load_result(path, read_functions(functions))


def report(x: Any, path: FileName, *, title: str | None = None) -> Path:
    """Write results up as one self-contained file. The same results always give the same bytes.

    Args:
        x: Any result: a fit of either kind, a comparison, a pruning, marginal means, a table, a figure or a
            DataFrame. Or a list of them, in which text is a paragraph; or a dict, whose keys are headings.
        path: Its ending, `.docx`, `.html`, `.md` or `.tex`, chooses the format. A file there is replaced.
        title: By default, one that says what kind of report it is.

    Returns:
        The file's path.

    Examples:
        >>> bp.report(fit, "sleep.html", title="Sleep and reaction time")
        >>> bp.report({"Model": bp.model_table(fit), "Test": fit.hypothesis("Days > 5")}, "results.docx")
    """
    from brmspy.reports.contents import write_report

    if isinstance(x, str | os.PathLike) and not isinstance(x, Displayable):
        raise BrmspyError("report() takes a result first, and then a path. Open a saved result with load().")
    return write_report(x, path, title)
