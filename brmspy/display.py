"""Results describe themselves once, as blocks; text, notebooks and reports all render those."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, is_counter

MOST_NOTEBOOK_ROWS = 500
_MOST_DECIMALS = 6
_ESTIMATE_COLUMN = re.compile(
    r"(?P<statistic>Estimate|Est\.Error|Q[\d.]+|[lu]-.*% \w+|CI\.Lower|CI\.Upper)(?P<model>_.+)?"
)
_LIMITS = re.compile(
    r"Q(?P<lower>[\d.]+) Q(?P<upper>[\d.]+)|l-(?P<name>.*% \w+) u-(?P=name)"
    r"|CI\.Lower CI\.Upper|\.lower \.upper"
)
SYMBOLS = frozenset({"SE", "SD", "df", "p", "t", "z"})
"""Column heads that a paper sets in italics."""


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
    float_format: str | None = None
    """By default two decimals, or more where small numbers need them."""
    is_precise: bool = False
    """Whether by default every error shows two digits."""
    note: str = ""
    sections: Sequence[str] = ()
    """If rows are grouped under headings, each row's."""
    as_numbers: Collection[object] = ()
    """The columns of text that are aligned as numbers, such as intervals."""

    def formatted(self, is_brief: bool = False) -> pd.DataFrame:
        """As text. Under two-level columns, a format is looked up by the inner name."""
        defaults = {} if self.float_format else _legible_formats(self.frame, self.is_precise, is_brief)
        columns = []
        for place, (name, column) in enumerate(self.frame.items()):
            stated = self.formats.get(str(_inner(name)), self.float_format)
            specs = defaults[place] if place in defaults and not stated else [stated or ".2f"] * len(column)
            columns.append(list(map(_cell, column, specs)))
        shown = pd.DataFrame(dict(enumerate(columns)), index=self.frame.index, dtype=object)
        return shown.set_axis(self.frame.columns, axis=1)

    def grid(self) -> Grid:
        """The cells, for renderers that lay a table out themselves."""
        index, columns = self.frame.index, self.frame.columns
        labels = (
            [] if is_counter(index) else [index.get_level_values(level) for level in range(index.nlevels)]
        )
        head = [
            ["" if each.name is None or level < columns.nlevels - 1 else str(each.name) for each in labels]
            + [str(name) for name in columns.get_level_values(level)]
            for level in range(columns.nlevels)
        ]
        cells = self.formatted().to_numpy().tolist()
        body = [[str(each[row]) for each in labels] + cells[row] for row in range(len(index))]
        is_number = [False] * len(labels) + [
            dtype.kind in "fiu" or name in self.as_numbers for name, dtype in self.frame.dtypes.items()
        ]
        pairs = enumerate(zip(self.sections, ["", *self.sections], strict=False))
        headings = {row: title for row, (title, previous) in pairs if title and title != previous}
        return Grid(head, body, is_number, len(labels), headings)

    def with_intervals(self, interval: str = "CI") -> Table:
        """As text, with each pair of limits in one column, as a paper prints them."""
        names: list[object] = []
        columns: list[list[str]] = []
        numbers = list(self.as_numbers)
        for (name, cells), dtype in zip(
            self.formatted(is_brief=True).items(), self.frame.dtypes, strict=True
        ):
            texts = cells.tolist()
            if names and (limits := _LIMITS.fullmatch(f"{_inner(names[-1])} {_inner(name)}")):
                title = limits["name"] or interval
                if limits["lower"]:
                    title = f"{float(limits['upper']) - float(limits['lower']):.10g}% {title}"
                names.pop()
                name = (*name[:-1], title) if isinstance(name, tuple) else title
                texts = [f"[{a}, {b}]" if a and b else "" for a, b in zip(columns.pop(), texts, strict=True)]
            names.append(name)
            columns.append(texts)
            numbers += [name] * (dtype.kind in "fiu")
        frame = pd.DataFrame(dict(enumerate(columns)), index=self.frame.index, dtype=object)
        return replace(self, frame=frame.set_axis(pd.Index(names), axis=1), as_numbers=numbers)


class Grid(NamedTuple):
    head: list[list[str]]
    body: list[list[str]]
    is_number: list[bool]
    n_labels: int
    """How many of the first columns name their rows."""
    headings: Mapping[int, str]
    """By the row that each stands above."""

    def spans(self, level: int) -> list[tuple[str, int]]:
        """An upper row of the head: each name, with the number of columns under it."""
        paths = zip(*self.head[: level + 1], strict=True)
        return [(path[-1], len(list(run))) for path, run in groupby(paths)]


Block = Heading | Paragraph | Fields | Table


class Displayable(ABC):
    @abstractmethod
    def blocks(self) -> Sequence[Block]: ...

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def joined(items: Iterable[str], separator: str = ", ") -> str:
    *first, last = items
    return f"{separator.join(first)}{separator if separator != ', ' else ' '}and {last}" if first else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def p_text(p: float) -> str:
    """In APA style: `.034`, or `< .001`."""
    if math.isnan(p):
        return ""
    return "< .001" if p < 0.001 else "> .999" if p > 0.999 else f"{p:.3f}".removeprefix("0")


def _inner(name: object) -> object:
    return name[-1] if isinstance(name, tuple) else name


def fixed_format(digits: int | None) -> str | None:
    return None if digits is None else f".{digits}f"


def _legible_formats(frame: pd.DataFrame, is_precise: bool, is_brief: bool) -> dict[int, list[str]]:
    """For each column of floats, its rows' formats. An estimate, its error and its limits share theirs."""
    sets: dict[object, dict[str, int]] = {}
    for place, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind != "f":
            continue
        if found := _ESTIMATE_COLUMN.fullmatch(str(_inner(name))):
            outer = name[:-1] if isinstance(name, tuple) else ()
            sets.setdefault((outer, found["model"]), {})[found["statistic"]] = place
        else:
            sets[place] = {"": place}
    formats: dict[int, list[str]] = {}
    for places in sets.values():
        values = frame.iloc[:, list(places.values())].to_numpy(float, na_value=np.nan)
        values = np.where(np.isfinite(values), values, 0)
        sizes: FloatArray = np.abs(values[:, 0])
        if "" in places:
            errors = sizes = np.full(len(values), sizes.max(initial=0))
        elif "Est.Error" in places:
            errors = values[:, list(places).index("Est.Error")]
        else:
            errors = np.ptp(values, axis=1) / 4
        formats |= dict.fromkeys(places.values(), _row_formats(sizes, errors, is_precise, is_brief))
    return formats


def _row_formats(sizes: FloatArray, errors: FloatArray, is_precise: bool, is_brief: bool) -> list[str]:
    """Two decimals; but two digits of any error below 0.01, or below 0.05 beside an estimate below 0.1.

    Rows share their decimals, but for those so small that they need an exponent. `is_brief` is for a
    paper, which beyond three decimals needs only one digit of an error.
    """
    errors = np.where(errors > 1e-13 * sizes, errors, sizes)
    is_small = (errors > 0) & (is_precise | (errors < 0.01) | ((errors < 0.05) & (sizes < 0.1)))
    needed = 1 - np.floor(np.log10(np.where(is_small, errors, 1))).astype(int)
    shared = needed[needed <= _MOST_DECIMALS].max(initial=2)
    decimals = shared - (is_brief and shared > 3)
    return [
        f"{'z' * is_brief}.{decimals}f"
        if count <= shared
        else f".{count + math.floor(math.log10(max(size, error)))}e"
        for count, size, error in zip(needed, sizes, errors, strict=True)
    ]


def _cell(value: object, spec: str) -> str:
    if isinstance(value, float):
        return "" if value != value else format(value, spec)
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def as_text(blocks: Sequence[Block]) -> str:
    return "".join(_text(block) for block in blocks).rstrip()


def _text(block: Block) -> str:
    match block:
        case Heading(text):
            return f"{text}:\n"
        case Paragraph(text):
            return f"{text}\n\n"
        case Fields(items):
            width = max((len(label) for label, _ in items), default=0)
            indent = "\n" + " " * (width + 2)
            lines = (f"{label:>{width}}: " + indent.join(value.splitlines()) for label, value in items)
            return "\n".join(lines) + "\n\n"
        case Table():
            caption = f"{block.caption}\n" if block.caption else ""
            is_laid_out = block.sections or block.as_numbers
            body = _text_grid(block.grid()) if is_laid_out else block.formatted().to_string()
            note = f"\nNote. {block.note}" if block.note else ""
            return f"{caption}{body}{note}\n\n"


def _text_grid(grid: Grid) -> str:
    indent = "  " * bool(grid.headings)
    rows = [grid.head[-1], *([indent + row[0], *row[1:]] for row in grid.body)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for level in range(len(grid.head) - 1):
        start, cells = 0, []
        for name, count in grid.spans(level):
            room = sum(widths[start : start + count]) + 2 * (count - 1)
            widths[start] += max(0, len(name) - room)
            cells.append(name.center(room))
            start += count
        lines.append("  ".join(cells))
    for place, row in enumerate(rows, start=-1):
        lines += [grid.headings[place]] if place in grid.headings else []
        sides = zip(row, grid.is_number, widths, strict=True)
        lines.append(
            "  ".join(text.rjust(size) if right else text.ljust(size) for text, right, size in sides)
        )
    return "\n".join(line.rstrip() for line in lines)


def as_html(blocks: Sequence[Block], is_abridged: bool = True) -> str:
    """For a notebook. The classes keep its MathJax from reading a label's `$` as mathematics."""
    parts = (html_of(part) for block in blocks for part in (_abridged(block) if is_abridged else [block]))
    return '<div class="brmspy tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _abridged(block: Block) -> list[Block]:
    if not isinstance(block, Table) or len(block.frame) <= MOST_NOTEBOOK_ROWS:
        return [block]
    note = Paragraph(f"The first {MOST_NOTEBOOK_ROWS} of {len(block.frame):,} rows are shown.")
    return [replace(block, frame=block.frame.head(MOST_NOTEBOOK_ROWS)), note]


def html_of(block: Block, heading_level: int = 4) -> str:
    match block:
        case Heading(text):
            return f"<h{heading_level}>{escape(text)}</h{heading_level}>"
        case Paragraph(text):
            return f'<p style="white-space:pre-line">{escape(text)}</p>'
        case Fields(items):
            name, cell = (
                '<th style="vertical-align:top">',
                '<td style="text-align:left;white-space:pre-wrap">',
            )
            rows = (
                f"<tr>{name}{escape(label)}</th>{cell}{escape(value)}</td></tr>" for label, value in items
            )
            return f'<table class="fields">{"".join(rows)}</table>'
        case Table():
            caption = f'<p class="caption"><em>{escape(block.caption)}</em></p>' if block.caption else ""
            note = f'<p class="note"><em>Note.</em> {escape(block.note)}</p>' if block.note else ""
            return f'{caption}<div style="overflow-x:auto">{_html_grid(block.grid())}</div>{note}'


def _html_grid(grid: Grid) -> str:
    def span(name: str, count: int) -> str:
        rule = ";border-bottom:1px solid" * bool(name)
        return f'<th colspan="{count}" style="text-align:center{rule}">{escape(name)}</th>'

    def row(cells: Sequence[str], is_head: bool) -> str:
        parts = []
        for place, (text, is_number) in enumerate(zip(cells, grid.is_number, strict=True)):
            tag = "th" if is_head or place < grid.n_labels else "td"
            style = "text-align:right" if is_number else "text-align:left"
            style += ";white-space:nowrap" * (is_number and " " in text and not is_head)
            style += ";padding-left:1.4em" * (bool(grid.headings) and not place and not is_head)
            shown = f"<em>{text}</em>" if is_head and text in SYMBOLS else escape(text)
            parts.append(f'<{tag} style="{style}">{shown}</{tag}>')
        return f"<tr>{''.join(parts)}</tr>"

    def heading(place: int) -> str:
        start = f'<tr class="section"><th colspan="{len(grid.is_number)}" style="text-align:left">'
        return f"{start}{escape(grid.headings[place])}</th></tr>" if place in grid.headings else ""

    upper = ("".join(span(*each) for each in grid.spans(level)) for level in range(len(grid.head) - 1))
    head = "".join(f"<tr>{cells}</tr>" for cells in upper) + row(grid.head[-1], True)
    body = "\n".join(heading(place) + row(cells, False) for place, cells in enumerate(grid.body))
    return f"<table><thead>{head}</thead>\n<tbody>{body}</tbody></table>"
