"""A report as an HTML page or as Markdown, each whole in one file; and the choice of its format."""

from __future__ import annotations

import os
import re
import warnings
from base64 import b64encode
from collections.abc import Callable
from html import escape
from importlib.resources import files
from pathlib import Path

from brmspy.display import Fields, Heading, Paragraph, Table, html_of
from brmspy.errors import BrmspyError
from brmspy.reports.document import (
    INTERVAL,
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
    links = [
        f'<a href="#section-{number}">{escape(each.title)}</a>' for number, each in numbered if each.title
    ]
    body = [f"<h1>{escape(document.title)}</h1>"] * bool(document.title)
    body += ["<nav>", *links, "</nav>"] * (len(links) > 1)
    for number, each in numbered:
        heading = [f"<h2>{escape(each.title)}</h2>"] * bool(each.title)
        body += [f'<section id="section-{number}">', *heading, *map(_html_part, each.parts), "</section>"]
    content = "\n".join(body)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(document.title or "Table")}</title>
<style>
{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
{content}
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
    pieces = [f"# {escape_markdown(document.title)}"] * bool(document.title)
    for section in document.sections:
        pieces += [f"## {escape_markdown(section.title)}"] * bool(section.title)
        pieces += [_markdown_part(part, images) for part in section.parts]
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
    rows = [
        [cell if INTERVAL.fullmatch(cell) else escape_markdown(cell, "<br>") for cell in row]
        for row in (head, *grid.body)
    ]
    for place, heading in reversed(list(grid.headings.items())):
        rows.insert(place + 1, [f"**{escape_markdown(heading)}**", *[""] * (len(head) - 1)])
    rows.insert(1, ["---:" if is_number else ":---" for is_number in grid.is_number])
    caption = f"{escape_markdown(table.caption)}\n\n" if table.caption else ""
    note = f"\n\n*Note.* {escape_markdown(table.note)}" if table.note else ""
    return caption + "\n".join(f"| {' | '.join(row)} |" for row in rows) + note


def _as_word(document: Document) -> bytes:
    from brmspy.reports.word import as_word

    return as_word(document)


def _encoded(write: Callable[[Document], str]) -> Callable[[Document], bytes]:
    return lambda document: printable(write(document)).encode()


_FORMATS = {
    ".docx": _as_word,
    ".html": _encoded(as_page),
    ".htm": _encoded(as_page),
    ".md": _encoded(as_markdown),
    ".tex": _encoded(as_latex),
}


def write_document(build: Callable[[], Document], path: FileName) -> Path:
    """The document is built only once the path has proved usable."""
    target, suffix = resolve(path), Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise BrmspyError(
            f"The file's name must end in .docx, .html, .md or .tex, unlike {os.fspath(path)!r}."
        )
    with writing(target):
        if target.exists() and not target.is_file():
            raise BrmspyError(f"{target} is not a file, so nothing can take its place.")
        refuse_protected(target)
    with warnings.catch_warnings():
        content = _FORMATS[suffix](build())
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as stream:
            stream.write(content)
    return target
