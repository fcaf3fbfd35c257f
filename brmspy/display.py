"""Results describe themselves once, as blocks; text, notebooks and reports all render those."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import pandas as pd


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Fields:
    """Labelled lines, such as the head of a summary."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Table:
    """Unrounded values, with the format specs to show them by."""

    frame: pd.DataFrame
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)
    float_format: str = ".2f"

    def formatted(self) -> pd.DataFrame:
        columns = {
            name: [_cell(value, self.formats.get(str(name), self.float_format)) for value in column]
            for name, column in self.frame.items()
        }
        return pd.DataFrame(columns, index=self.frame.index)


Block = Heading | Paragraph | Fields | Table


class Displayable(ABC):
    @abstractmethod
    def blocks(self) -> Sequence[Block]: ...

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def _cell(value: object, spec: str) -> str:
    if isinstance(value, float):
        return "" if value != value else format(value, spec)
    return "" if value is None or value is pd.NA else str(value)


def as_text(blocks: Sequence[Block]) -> str:
    return "".join(_text(block) for block in blocks).rstrip()


def _text(block: Block) -> str:
    match block:
        case Heading(text):
            return f"{text}:\n"
        case Paragraph(text):
            return f"{text}\n\n"
        case Fields(items):
            width = max(len(label) for label, _ in items)
            indent = "\n" + " " * (width + 2)
            lines = (f"{label:>{width}}: " + indent.join(value.splitlines()) for label, value in items)
            return "\n".join(lines) + "\n\n"
        case Table():
            caption = f"{block.caption}\n" if block.caption else ""
            return f"{caption}{block.formatted().to_string()}\n\n"


def as_html(blocks: Sequence[Block]) -> str:
    return '<div class="brmspy">\n' + "\n".join(_html(block) for block in blocks) + "\n</div>"


def _html(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h4>{escape(text)}</h4>"
        case Paragraph(text):
            return f"<p>{escape(text)}</p>"
        case Fields(items):
            cell = '<td style="text-align:left;white-space:pre-wrap">'
            rows = (f"<tr><th>{escape(label)}</th>{cell}{escape(value)}</td></tr>" for label, value in items)
            return f'<table class="fields">{"".join(rows)}</table>'
        case Table():
            caption = f"<p><em>{escape(block.caption)}</em></p>" if block.caption else ""
            with pd.option_context("display.max_colwidth", None, "display.html.use_mathjax", False):
                return caption + block.formatted().to_html(border=0)
