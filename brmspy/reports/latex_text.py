"""Any text, as LaTeX that prints it."""

from __future__ import annotations

import re
import unicodedata

from brmspy.reports.document import printable

_ASCII = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # After a row's end, they would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\textquotedbl{}",
    "−": r"\ensuremath{-}",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_SYMBOLS = {
    **{chr(ord("α") + place): name for place, name in enumerate(_GREEK.split()) if name != "o"},
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(), strict=True)),  # noqa: SIM905
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"},
}
_LONGEST_UNBROKEN = 30


def escape(text: str, line_break: str = " ") -> str:
    lines = unicodedata.normalize("NFC", printable(text)).split("\n")
    return line_break.join(" ".join(map(_word, line.split(" "))) for line in lines)


def _word(word: str) -> str:
    if word == "~":
        return r"\formulatilde{}"
    # The fonts join `--` into a dash, and `,,` into a quotation mark.
    joint = r"\allowbreak{}" if len(word) > _LONGEST_UNBROKEN else ""
    pieces = ("".join(map(_letter, word[start : start + 8])) for start in range(0, len(word), 8))
    return re.sub(r"([-,])(?=\1)", r"\1{\\kern0pt}", joint.join(pieces))


def _letter(letter: str) -> str:
    if letter in _ASCII or letter.isascii():
        return _ASCII.get(letter, letter)
    if letter in _SYMBOLS:
        return rf"\ensuremath{{\{_SYMBOLS[letter]}}}"
    return rf"\glyph{{{letter}}}{{{ord(letter):04X}}}"
