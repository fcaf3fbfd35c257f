"""A report as one HTML page, which loads nothing and runs nothing."""

from __future__ import annotations

from html import escape
from importlib.resources import files

from brmspy.display import html_of
from brmspy.reports.document import Attachment, Code, Document, Part, Picture, ignore_missing_glyphs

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
                *map(_part, each.parts),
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


def _part(part: Part) -> str:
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
