"""brms's names for coefficients and responses."""

import re
from collections import Counter
from collections.abc import Sequence

_COEFFICIENT = str.maketrans(
    {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ", "$": "USD"}
    | dict.fromkeys("()[],\"'?`", "")
)


def coefficient_name(text: str) -> str:
    """`I(x^2)` becomes `IxE2`."""
    return "".join(text.split()).translate(_COEFFICIENT)


def level_suffixes(levels: Sequence[str]) -> tuple[str, ...]:
    """The levels, except that where two would give one name, what a name drops is a dot: `k'` is `k.`."""
    counts, suffixes = Counter(map(coefficient_name, levels)), []
    taken = set(counts)
    for level in levels:
        suffix = level
        if counts[name := coefficient_name(level)] > 1 and name != level:
            suffix = "".join(coefficient_name(character) or "." for character in level)
            while suffix in taken:
                suffix += "."
            taken.add(suffix)
        suffixes.append(suffix)
    return tuple(suffixes)


def response_name(text: str) -> str:
    """`log(rt)` becomes `logrt`, and `-1000/rt` becomes `X1000rt`."""
    text = text.replace("`", "")
    start = "" if re.match(r"[^\W\d_]|\.(?!\d)", text) else "X"
    return start + "".join(part for part in text if part != "_" and f"_{part}".isidentifier()) or "X"
