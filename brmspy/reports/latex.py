"""A report as one LaTeX document."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from importlib.resources import files

from brmspy.display import Fields, Grid, Heading, Paragraph, Table
from brmspy.reports.document import Attachment, Code, Document, Part, Picture, ignore_missing_glyphs
from brmspy.reports.latex_figures import as_picture
from brmspy.reports.latex_text import escape

_ROWS_A_PIECE = 40
_WIDEST_CELL = 45
_CODE_WIDTH = 112
_RAGGED = r">{\raggedright\arraybackslash}p"


def as_latex(document: Document) -> str:
    ignore_missing_glyphs()
    pieces = [
        files(__package__).joinpath("preamble.tex").read_text(encoding="utf-8") + "\n" + r"\begin{document}",
        rf"{{\LARGE\bfseries\raggedright {escape(document.title)}\par}}",
    ]
    for section in document.sections:
        pieces += [rf"\section{{{escape(section.title)}}}", *map(_part, section.parts)]
    return "\n\n".join([*pieces, r"\end{document}"]) + "\n"


def _part(part: Part) -> str:
    match part:
        case Heading(text):
            return rf"\subsection{{{escape(text)}}}"
        case Paragraph(text):
            return escape(text)
        case Fields(items):
            return _fields(items)
        case Table():
            caption = rf"\emph{{{escape(part.caption)}}}\par\nopagebreak" + "\n" if part.caption else ""
            grid = part.grid()
            starts = range(0, max(len(grid.body), 1), _ROWS_A_PIECE)
            return caption + "\n".join(
                _tabular(grid, grid.body[start : start + _ROWS_A_PIECE]) for start in starts
            )
        case Code(text, _, title):
            return (_part(Heading(title)) + "\n" if title else "") + _code(text)
        case Attachment(text, title):
            comments = "".join(f"\n% {line}" for line in text.splitlines())
            return escape(f"{title} is in the comments of this document's source.") + comments
        case Picture(_, caption):
            return (
                _within("fitted", as_picture(part.settled()))
                + "\n"
                + rf"\nopagebreak{{\small {escape(caption)}\par}}"
            )


def _within(environment: str, body: str, arguments: str = "") -> str:
    return f"\\begin{{{environment}}}{arguments}\n{body}\n\\end{{{environment}}}"


def _fields(items: Sequence[tuple[str, str]]) -> str:
    share = min(0.3, 0.02 + 0.012 * max(len(name) for name, _ in items))
    layout = rf"{{@{{}}{_RAGGED}{{{share:.2f}\linewidth}}{_RAGGED}{{{0.97 - share:.2f}\linewidth}}@{{}}}}"
    line_break = r"\leavevmode\newline "
    rows = (rf"\textbf{{{escape(name)}}} & {escape(value, line_break)} \\" for name, value in items)
    return _within("longtable", "\n".join(rows), layout)


def _tabular(grid: Grid, body: Sequence[Sequence[str]]) -> str:
    columns = zip(grid.is_number, zip(*grid.head, *grid.body, strict=True), strict=True)
    layout = "".join(
        "r" if is_number else "l" if max(map(len, cells)) <= _WIDEST_CELL else _RAGGED + "{7cm}"
        for is_number, cells in columns
    )

    def row(cells: Sequence[str]) -> str:
        shown = (
            rf"\ensuremath{{-}}{escape(cell[1:])}" if is_number and cell.startswith("-") else escape(cell)
            for cell, is_number in zip(cells, grid.is_number, strict=True)
        )
        return " & ".join(shown) + r" \\"

    lines = [r"\hline", *map(row, grid.head), r"\hline", *map(row, body), r"\hline"]
    return _within("fitted", r"\small" + _within("tabular", "\n".join(lines), f"{{{layout}}}"))


def _code(text: str) -> str:
    """Escaped, since a label could end a verbatim environment."""
    wrapper = textwrap.TextWrapper(_CODE_WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
    lines = (piece for line in text.rstrip().split("\n") for piece in wrapper.wrap(line) or [""])
    shown = (rf"\mbox{{{escape(line).replace(' ', '~')}}}\par" for line in lines)
    return "\n".join(
        [r"\smallskip{\ttfamily\footnotesize\parskip=0pt\let\formulatilde\textasciitilde", *shown, "}"]
    )
