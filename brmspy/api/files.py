"""Loading any saved result, and writing one as a report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from brmspy.api import pruning  # noqa: F401 (it imports every type of result, which registers itself)
from brmspy.api.fit import Fit
from brmspy.criteria import Comparison
from brmspy.design.validation import read_functions
from brmspy.errors import BrmspyError
from brmspy.formula import Functions
from brmspy.pruning import Pruning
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


def report(x: Fit | Comparison | Pruning, path: FileName, *, title: str | None = None) -> Path:
    """Write a result up as one self-contained file. The same result always gives the same bytes.

    Args:
        x: A fit, a comparison of fits, or the result of `prune`.
        path: Its ending, `.html`, `.md` or `.tex`, chooses the format. A file that is there is replaced.
        title: By default, one that says what kind of report it is.

    Returns:
        The file's path.

    Examples:
        >>> bp.report(fit, "sleep.html", title="Sleep and reaction time")
    """
    from brmspy import reports

    builders: dict[type, Any] = {
        Fit: reports.fit_report,
        Comparison: reports.comparison_report,
        Pruning: reports.pruning_report,
    }
    build = next((each for kind, each in builders.items() if isinstance(x, kind)), None)
    if build is None:
        raise BrmspyError(
            "report() takes a fit from brm(), or the result of loo_compare() or prune(), and then a path; "
            f"not a {type(x).__name__}."
        )
    return reports.write_report(lambda: build(x), path, title)
