"""What a report holds, in no format."""

from __future__ import annotations

import base64
import io
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from brmspy.display import Block
from brmspy.plots import Plot


@dataclass(frozen=True)
class Code:
    text: str
    language: str
    folded_under: str = ""
    """A title under which a page hides it until it is asked for."""


@dataclass(frozen=True, eq=False)
class Picture:
    plot: Plot
    caption: str

    def data_address(self, format: str, media_type: str) -> str:
        """With no date or version inside, which would change the bytes."""
        unstamped = {"svg": {"Date": None, "Creator": None}, "png": {"Software": None}}[format]
        self.plot.savefig(stream := io.BytesIO(), format=format, dpi=120, metadata=unstamped)
        return f"data:{media_type};base64,{base64.b64encode(stream.getvalue()).decode()}"


Part = Block | Code | Picture


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Document:
    title: str
    sections: Sequence[Section]


def ignore_missing_glyphs() -> None:
    """For formats whose figures hold text, which the reader's fonts draw."""
    warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")


def printable(text: str) -> str:
    """Control characters, which no format can show, become spaces. Line breaks stay."""
    if text.isprintable():
        return text
    unfit = ("Cc", "Cs", "Zl", "Zp")
    return "".join(" " if each != "\n" and unicodedata.category(each) in unfit else each for each in text)
