"""Choosing a report's format, and writing it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import matplotlib.style

from brmspy.errors import BrmspyError
from brmspy.reports.document import Document, printable
from brmspy.reports.latex import as_latex
from brmspy.reports.markdown import as_markdown
from brmspy.reports.page import as_page
from brmspy.storage import FileName, resolve
from brmspy.storage.archive import refuse_protected, replacing
from brmspy.storage.files import writing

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
