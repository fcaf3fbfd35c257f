"""What a report holds, in no format."""

from __future__ import annotations

import base64
import io
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from brmspy.display import Block
from brmspy.plots import Plot


@dataclass(frozen=True)
class Code:
    text: str
    language: str
    title: str = ""


@dataclass(frozen=True)
class Attachment:
    """A text that travels in the report's file, but is not printed."""

    text: str
    title: str


@dataclass(frozen=True, eq=False)
class Picture:
    plot: Plot
    caption: str

    def settled(self) -> Plot:
        """The figure, laid out for good. The solver's last digits vary between runs, so they are cut off."""
        if (engine := self.plot.get_layout_engine()) is not None:
            FigureCanvasAgg(self.plot)
            engine.execute(self.plot)
            self.plot.set_layout_engine(None)
        for axes in self.plot.axes:
            # Round numbers are likely positions, and the odd shift keeps them away from a cut.
            left, bottom, width, height = np.floor(np.array(axes.get_position().bounds) * 1e4 + 0.4321) / 1e4
            axes.set_position((left, bottom, width, height))
        return self.plot

    def data_address(self, format: str, media_type: str) -> str:
        """With no date or version inside, which would change the bytes."""
        unstamped = {"svg": {"Date": None, "Creator": None}, "png": {"Software": None}}[format]
        self.settled().savefig(stream := io.BytesIO(), format=format, dpi=120, metadata=unstamped)
        return f"data:{media_type};base64,{base64.b64encode(stream.getvalue()).decode()}"


Part = Block | Code | Attachment | Picture


@dataclass(frozen=True)
class ReportSection:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Document:
    title: str
    sections: Sequence[ReportSection]


def ignore_missing_glyphs() -> None:
    """For formats whose figures hold text, which the reader's fonts draw."""
    warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")


def printable(text: str) -> str:
    """Control characters, which no format can show, become spaces. Line breaks stay."""
    if text.isprintable():
        return text
    unfit = ("Cc", "Cs", "Zl", "Zp")
    return "".join(" " if each != "\n" and unicodedata.category(each) in unfit else each for each in text)


def by_text(texts: Mapping[str, str]) -> dict[str, list[str]]:
    """Each distinct text, with the names that have it."""
    owners: dict[str, list[str]] = {}
    for name, text in texts.items():
        owners.setdefault(text, []).append(name)
    return owners
