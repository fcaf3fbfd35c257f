"""A report as Markdown with pipe tables. Its images are inside it, at the end."""

from __future__ import annotations

import re
from base64 import b64encode

from brmspy.display import Fields, Heading, Paragraph, Table
from brmspy.reports.document import Attachment, Code, Document, Part, Picture, printable

_BY_BACKSLASH = r"[\\`*\[\]{}|#]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|^[-+](?!\d)"
# Not every dialect takes a backslash before these; all of them read character references.
_BY_REFERENCE = r"[&<>$^@]|(?<! )~|~(?! )|:(?=//|[\w+-]+:)|^[=:]"
_SPECIAL = re.compile(f"({_BY_BACKSLASH})|{_BY_REFERENCE}", re.IGNORECASE)
_NAMED = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text: str, line_break: str = " ") -> str:
    lines = (_SPECIAL.sub(_escaped, line.strip()) for line in printable(text).split("\n"))
    return re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", line_break.join(lines).strip())


def _escaped(match: re.Match[str]) -> str:
    return f"\\{match[0]}" if match[1] else _NAMED.get(match[0], f"&#{ord(match[0])};")


def as_markdown(document: Document) -> str:
    images: list[str] = []
    pieces = [f"# {escape(document.title)}"]
    for section in document.sections:
        pieces += [f"## {escape(section.title)}", *(_part(part, images) for part in section.parts)]
    return "\n\n".join([*pieces, *images]) + "\n"


def _part(part: Part, images: list[str]) -> str:
    match part:
        case Heading(text):
            return f"### {escape(text)}"
        case Paragraph(text):
            return escape(text)
        case Fields(items):
            return "\n".join(f"- **{escape(name)}:** {escape(value, '<br>')}" for name, value in items)
        case Table():
            return _table(part)
        case Code(text, language, title):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            return f"### {escape(title)}\n\n" * bool(title) + f"{fence}{language}\n{text.rstrip()}\n{fence}"
        case Attachment(text, title):
            return f"[{escape(title)}](data:text/plain;base64,{b64encode(text.encode()).decode()})"
        case Picture(_, caption):
            name = f"figure-{len(images) + 1}"
            images.append(f"[{name}]: {part.data_address('png', 'image/png')}")
            return f"![Figure {len(images)}][{name}]\n\n{escape(caption)}"


def _table(table: Table) -> str:
    grid = table.grid()
    head = [" ".join(filter(None, names)) for names in zip(*grid.head, strict=True)]
    rows = [[escape(cell, "<br>") for cell in row] for row in (head, *grid.body)]
    rows.insert(1, ["---:" if is_number else ":---" for is_number in grid.is_number])
    caption = f"{escape(table.caption)}\n\n" if table.caption else ""
    return caption + "\n".join(f"| {' | '.join(row)} |" for row in rows)
