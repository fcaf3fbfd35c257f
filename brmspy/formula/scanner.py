"""Text to tokens: formulae's scanner, taught R's spellings and each token's position."""

import re
from typing import Any

from brmspy.errors import BrmspyError
from brmspy.formula.library import Scanner
from brmspy.formula.nodes import LITERALS

_NUMBER = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)L?")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_QUOTED_NAME = re.compile(r"`[^`]+`")
_R_OPERATOR = re.compile(r"\^|\|\||&|%in%|%%|%/%")
_R_KINDS = {"^": "STAR_STAR", "||": "PIPE", "&": "AND"}
_SHARED_SYMBOLS = "(),+-*/!=<>~:|"
_MENDS = {
    "$": "Name the column alone, and pass its frame as the data.",
    "`": "A name in backticks needs a closing backtick.",
    **dict.fromkeys("\"'", "This quotation mark is never closed."),
    **dict.fromkeys("−–—", "Type a plain minus sign (-)."),
    **dict.fromkeys("“”‘’", 'Type plain quotation marks (").'),
    **dict.fromkeys("∼˜～", "Type a plain tilde (~)."),
}


def syntax_error(text: str, position: int, problem: str) -> BrmspyError:
    """An error that shows the text around a position, with a caret under it."""
    start = max(0, position - 60)
    excerpt = re.sub(r"\s", " ", text[start : position + 60])
    return BrmspyError(f"{problem}\n  {excerpt}\n  {' ' * (position - start)}^")


class RScanner(Scanner):
    current: int

    def tokenise(self) -> list[Any]:
        while not self.at_end():
            self.start = self.current
            self.scan_token()
        self.start = self.current
        self.add_token("EOF")
        return self.tokens

    def add_token(self, kind: str, literal: object = None) -> None:
        super().add_token(kind, literal)
        self.tokens[-1].position = self.start

    def scan_token(self) -> None:
        character = self.peek()
        if character.isspace():
            self.advance()
        elif found := self._take(_NUMBER):
            self.add_token("NUMBER", float(found[1]))
        elif character == "." or character.isidentifier():
            self.identifier()
        elif found := self._take(_STRING):
            self.add_token("STRING", re.sub(r"""\\(["'\\])""", r"\1", found[0][1:-1]))
        elif self._take(_QUOTED_NAME):
            self.add_token("BQNAME")
        elif found := self._take(_R_OPERATOR):
            self.add_token(_R_KINDS.get(found[0], "SPECIAL"))
        elif character in _SHARED_SYMBOLS:
            super().scan_token()
        else:
            mend = _MENDS.get(character, "If it is part of a column's name, put the name in backticks.")
            raise syntax_error(self.code, self.start, f"Unexpected character {character!r}. {mend}")

    def identifier(self) -> None:
        while not self.at_end() and (self.peek() == "." or f"_{self.peek()}".isidentifier()):
            self.advance()
        word = self.code[self.start : self.current]
        self.add_token("PYTHON_LITERAL" if word in LITERALS else "IDENTIFIER", LITERALS.get(word))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.code, self.start)
        if found:
            self.current = found.end()
        return found
