"""The errors and warnings that users see, and the phrases that they share."""

import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice, takewhile
from traceback import walk_stack


class BrmspyError(Exception):
    """A fault that the user can fix. The message names the cause and the fix.

    Examples:
        >>> try:
        ...     bp.brm("Reaction ~ Dayz", sleep)
        ... except bp.BrmspyError as error:
        ...     print(error)
    """


class BrmspyWarning(UserWarning):
    """Something that the user should know before trusting a result.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", bp.BrmspyWarning)  # stop a script at the first one
    """


def warn(message: str) -> None:
    """Blame the user's own line: Python shows a warning once a line, so one of ours would hide repeats."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    ours = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("brmspy."), frames)
    warnings.warn(message, BrmspyWarning, stacklevel=1 + len(list(ours)))


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.65) -> str:
    """A sentence that suggests the nearest known name, or nothing if none is near."""
    by_folded = {candidate.strip().casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.strip().casefold(), by_folded, n=1, cutoff=likeness)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, with text in quotes."""
    shown = [repr(item) if isinstance(item, str) else str(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit] + ["..."] * (len(shown) > limit))
