"""Users' text, made fit for a figure."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable
from os.path import commonprefix


def label(text: object, width: int = 32, lines: int = 2) -> str:
    """Wrapped; and if still too long, cut in the middle, since names tend to differ at their ends."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(plain) > (room := width * lines):
        plain = f"{plain[: room // 2]}…{plain[1 - room // 2 :]}"
    wrapped = textwrap.wrap(plain, width, break_on_hyphens=False)
    if len(wrapped) > lines:
        wrapped = [plain[start : start + width] for start in range(0, len(plain), width)]
    # Between two dollar signs, matplotlib would read mathematics.
    return "\n".join(wrapped).replace("$", r"\$")


def labels(texts: Iterable[object], width: int = 32, lines: int = 2) -> list[str]:
    """Names that cutting would make alike are shown from where they begin to differ."""
    names = [str(text) for text in texts]
    shown = [label(name, width, lines) for name in names]
    for repeated in (text for text, count in Counter(shown).items() if count > 1):
        places = [place for place, text in enumerate(shown) if text == repeated]
        start = len(commonprefix([names[place] for place in places])) - width * lines // 4
        for place in places if start > 0 else ():
            shown[place] = label(f"…{names[place][start:]}", width, lines)
    return shown
