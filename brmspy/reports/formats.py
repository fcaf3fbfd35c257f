"""A report as an HTML page or as Markdown, each whole in one file; and the choice of its format."""

from __future__ import annotations

import os
import re
import warnings
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from html import escape
from importlib.resources import files
from pathlib import Path

import matplotlib.style

from brmspy.display import Fields, Heading, Paragraph, Table, html_of
from brmspy.errors import BrmspyError
from brmspy.reports.document import (
    Attachment,
    Code,
    Document,
    Part,
    Picture,
    ignore_missing_glyphs,
    printable,
)
from brmspy.reports.latex import as_latex
from brmspy.storage import FileName, resolve
from brmspy.storage.archive import refuse_protected, replacing
from brmspy.storage.files import writing

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def as_page(document: Document) -> str:
    ignore_missing_glyphs()
    numbered = list(enumerate(document.sections, start=1))
    links = "\n".join(f'<a href="#section-{number}">{escape(each.title)}</a>' for number, each in numbered)
    sections = "\n".join(
        "\n".join(
            [
                f'<section id="section-{number}">',
                f"<h2>{escape(each.title)}</h2>",
                *map(_html_part, each.parts),
                "</section>",
            ]
        )
        for number, each in numbered
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(document.title)}</title>
<style>
{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<h1>{escape(document.title)}</h1>
<nav>
{links}
</nav>
{sections}
</body>
</html>
"""


def _html_part(part: Part) -> str:
    match part:
        case Code(text, _, title):
            return f"<h3>{escape(title)}</h3>" * bool(title) + f"<pre><code>{escape(text)}</code></pre>"
        case Attachment(text, title):
            return (
                f"<details><summary>{escape(title)}</summary><pre><code>{escape(text)}</code></pre></details>"
            )
        case Picture(_, caption):
            image = f'<img alt="{escape(caption)}" src="{part.data_address("svg", "image/svg+xml")}">'
            return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"
    return html_of(part, heading_level=3)


_BY_BACKSLASH = r"[\\`*\[\]{}|#]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|^[-+](?!\d)"
# Not every dialect takes a backslash before these; all of them read character references.
_BY_REFERENCE = r"[&<>$^@]|(?<! )~|~(?! )|:(?=//|[\w+-]+:)|^[=:]"
_SPECIAL = re.compile(f"({_BY_BACKSLASH})|{_BY_REFERENCE}", re.IGNORECASE)
_NAMED = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape_markdown(text: str, line_break: str = " ") -> str:
    lines = (_SPECIAL.sub(_escaped, line.strip()) for line in printable(text).split("\n"))
    return re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", line_break.join(lines).strip())


def _escaped(match: re.Match[str]) -> str:
    return f"\\{match[0]}" if match[1] else _NAMED.get(match[0], f"&#{ord(match[0])};")


def as_markdown(document: Document) -> str:
    images: list[str] = []
    pieces = [f"# {escape_markdown(document.title)}"]
    for section in document.sections:
        pieces += [
            f"## {escape_markdown(section.title)}",
            *(_markdown_part(part, images) for part in section.parts),
        ]
    return "\n\n".join([*pieces, *images]) + "\n"


def _markdown_part(part: Part, images: list[str]) -> str:
    match part:
        case Heading(text):
            return f"### {escape_markdown(text)}"
        case Paragraph(text):
            return escape_markdown(text)
        case Fields(items):
            return "\n".join(
                f"- **{escape_markdown(name)}:** {escape_markdown(value, '<br>')}" for name, value in items
            )
        case Table():
            return _table(part)
        case Code(text, language, title):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            return (
                f"### {escape_markdown(title)}\n\n" * bool(title)
                + f"{fence}{language}\n{text.rstrip()}\n{fence}"
            )
        case Attachment(text, title):
            return f"[{escape_markdown(title)}](data:text/plain;base64,{b64encode(text.encode()).decode()})"
        case Picture(_, caption):
            name = f"figure-{len(images) + 1}"
            images.append(f"[{name}]: {part.data_address('png', 'image/png')}")
            return f"![Figure {len(images)}][{name}]\n\n{escape_markdown(caption)}"


def _table(table: Table) -> str:
    grid = table.grid()
    head = [" ".join(filter(None, names)) for names in zip(*grid.head, strict=True)]
    rows = [[escape_markdown(cell, "<br>") for cell in row] for row in (head, *grid.body)]
    rows.insert(1, ["---:" if is_number else ":---" for is_number in grid.is_number])
    caption = f"{escape_markdown(table.caption)}\n\n" if table.caption else ""
    return caption + "\n".join(f"| {' | '.join(row)} |" for row in rows)


_FORMATS = {".html": as_page, ".htm": as_page, ".md": as_markdown, ".tex": as_latex}
# The user's own style must not change the bytes, and SVG's identifiers are random without a salt.
_STYLE = ["default", {"svg.hashsalt": "brmspy", "svg.fonttype": "none"}]


def write_report(build: Callable[[], Document], path: FileName, title: str | None = None) -> Path:
    target, suffix = resolve(path), Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise BrmspyError(f"The name of a report must end in .html, .md or .tex, unlike {os.fspath(path)!r}.")
    with writing(target):
        if target.exists() and not target.is_file():
            raise BrmspyError(f"{target} is not a file, so the report cannot take its place.")
        refuse_protected(target)
    with matplotlib.style.context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        document = build()
        text = _FORMATS[suffix](document if title is None else replace(document, title=str(title)))
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as stream:
            stream.write("\n".join(map(printable, text.split("\n"))).encode())
    return target
