"""What a report holds, in no format."""

from __future__ import annotations

import base64
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from brmspy.display import Block, Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    plot: Figure
    caption: str
    is_borrowed: bool = False
    """Whether it is the user's, and so must be left as it is."""

    def settled(self) -> Figure:
        """The figure, laid out for good. The solver's last digits vary between runs, so they are cut off."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        if self.is_borrowed:
            return self.plot
        if (engine := self.plot.get_layout_engine()) is not None:
            FigureCanvasAgg(self.plot)
            engine.execute(self.plot)
            self.plot.set_layout_engine(None)
        for axes in self.plot.axes:
            # Round numbers are likely positions, and the odd shift keeps them away from a cut.
            left, bottom, width, height = np.floor(np.array(axes.get_position().bounds) * 1e4 + 0.4321) / 1e4
            axes.set_position((left, bottom, width, height))
        return self.plot

    def image(self, format: str, dpi: int = 120) -> bytes:
        """With no date or version inside, which would change the bytes."""
        unstamped = {"svg": {"Date": None, "Creator": None}, "png": {"Software": None}}[format]
        self.settled().savefig(stream := io.BytesIO(), format=format, dpi=dpi, metadata=unstamped)
        return stream.getvalue()

    def data_address(self, format: str, media_type: str) -> str:
        return f"data:{media_type};base64,{base64.b64encode(self.image(format)).decode()}"


Part = Block | Code | Attachment | Picture


@dataclass(frozen=True)
class ReportSection:
    title: str
    """May be empty."""
    parts: Sequence[Part]
    is_appendix: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    sections: Sequence[ReportSection]
    is_fragment: bool = False
    """Whether it is to be put into a document of the user's."""


INTERVAL = re.compile(r"\[[-+.\deinf]+, [-+.\deinf]+\]")
"""Its brackets need no escaping, and the source reads better without."""
TEXT_WIDTH, CELL_PADDING = 468, 9
"""In points: of a page with margins of an inch, and what a cell adds to its text."""
_NARROWEST_WRAPPED = 11


def fit_columns(grid: Grid, room: float = TEXT_WIDTH, margin: float = 1.0) -> tuple[int, list[float]]:
    """The largest font in which a table fits on paper, and its columns' widths in points.

    Text and heads wrap where they must, and numbers never. Where there is room, every width gets the factor
    `margin`, in case the reader's font is wider.
    """
    natural = np.array([max(map(_ems, column)) for column in zip(grid.head[-1], *grid.body, strict=True)])
    natural[0] += bool(grid.headings)
    words = [head.split() if "%" not in head else [head] for head in grid.head[-1]]
    unbroken = [
        max(map(_ems, [*own, *cells]), default=0) for own, *cells in zip(words, *grid.body, strict=True)
    ]
    least = np.where(grid.is_number, unbroken, np.minimum(natural, _NARROWEST_WRAPPED))
    for size, factor in ((10, margin), (9, margin), (8, margin), (8, 1.0)):
        spare = (room - CELL_PADDING * len(natural)) / size - factor * least.sum()
        if spare >= 0:
            break
    wanted = factor * (natural - least)
    widths = factor * least + wanted * np.clip(spare / (wanted.sum() or 1), 0, 1)
    return size, (size * widths + CELL_PADDING).tolist()


def line_count(cells: Sequence[str], size: int, widths: Sequence[float]) -> int:
    """About how many lines a row takes, in the font and columns of `fit_columns`."""
    return max(1, *(math.ceil(size * _ems(text) / width) for text, width in zip(cells, widths, strict=True)))


def _ems(text: str) -> float:
    """About how wide a text is in a serif font, and never much less."""
    return 0.3 + sum(
        0.32
        if each in " .,:;[]()|il"
        else 0.75
        if each.isupper() or each in "mw%"
        else 1
        if each > "⺀"
        else 0.52
        for each in text
    )


def ignore_missing_glyphs() -> None:
    """For formats whose figures hold text, which the reader's fonts draw."""
    warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")


def printable(text: str) -> str:
    """Control characters, which no format can show, become spaces. Line breaks stay."""
    if text.isprintable():
        return text
    unfit = ("Cc", "Cs", "Zl", "Zp")
    return "".join(
        " " if (each != "\n" and unicodedata.category(each) in unfit) or each in "\ufffe\uffff" else each
        for each in text
    )


def is_fit(result: Any) -> bool:
    return hasattr(type(result), "estimated")


def has_draws(fit: Any) -> bool:
    """Whether it is from `brm`, and not from `lmer` or `glmer`."""
    return hasattr(fit, "posterior")


def by_text(texts: Mapping[str, str]) -> dict[str, list[str]]:
    """Each distinct text, with the names that have it."""
    owners: dict[str, list[str]] = {}
    for name, text in texts.items():
        owners.setdefault(text, []).append(name)
    return owners
