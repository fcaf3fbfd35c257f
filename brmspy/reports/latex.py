"""A report as one LaTeX document. Its figures are `picture`s, which need no image files and no package."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.figure import Figure
from matplotlib.path import Path

from brmspy.display import Fields, Grid, Heading, Paragraph, Table
from brmspy.reports.document import (
    Attachment,
    Code,
    Document,
    Part,
    Picture,
    ignore_missing_glyphs,
    printable,
)

_ROWS_A_PIECE = 40
_WIDEST_CELL = 45
_CODE_WIDTH = 112
_RAGGED = r">{\raggedright\arraybackslash}p"


def as_latex(document: Document) -> str:
    ignore_missing_glyphs()
    pieces = [
        files(__package__).joinpath("preamble.tex").read_text(encoding="utf-8") + "\n" + r"\begin{document}",
        rf"{{\LARGE\bfseries\raggedright {escape_latex(document.title)}\par}}",
    ]
    for section in document.sections:
        pieces += [rf"\section{{{escape_latex(section.title)}}}", *map(_part, section.parts)]
    return "\n\n".join([*pieces, r"\end{document}"]) + "\n"


def _part(part: Part) -> str:
    match part:
        case Heading(text):
            return rf"\subsection{{{escape_latex(text)}}}"
        case Paragraph(text):
            return escape_latex(text)
        case Fields(items):
            return _fields(items)
        case Table():
            caption = rf"\emph{{{escape_latex(part.caption)}}}\par\nopagebreak" + "\n" if part.caption else ""
            grid = part.grid()
            starts = range(0, max(len(grid.body), 1), _ROWS_A_PIECE)
            return caption + "\n".join(
                _tabular(grid, grid.body[start : start + _ROWS_A_PIECE]) for start in starts
            )
        case Code(text, _, title):
            return (_part(Heading(title)) + "\n" if title else "") + _code(text)
        case Attachment(text, title):
            comments = "".join(f"\n% {line}" for line in text.splitlines())
            return escape_latex(f"{title} is in the comments of this document's source.") + comments
        case Picture(_, caption):
            return (
                _within("fitted", as_picture(part.settled()))
                + "\n"
                + rf"\nopagebreak{{\small {escape_latex(caption)}\par}}"
            )


def _within(environment: str, body: str, arguments: str = "") -> str:
    return f"\\begin{{{environment}}}{arguments}\n{body}\n\\end{{{environment}}}"


def _fields(items: Sequence[tuple[str, str]]) -> str:
    share = min(0.3, 0.02 + 0.012 * max(len(name) for name, _ in items))
    layout = rf"{{@{{}}{_RAGGED}{{{share:.2f}\linewidth}}{_RAGGED}{{{0.97 - share:.2f}\linewidth}}@{{}}}}"
    line_break = r"\leavevmode\newline "
    rows = (
        rf"\textbf{{{escape_latex(name)}}} & {escape_latex(value, line_break)} \\" for name, value in items
    )
    return _within("longtable", "\n".join(rows), layout)


def _tabular(grid: Grid, body: Sequence[Sequence[str]]) -> str:
    columns = zip(grid.is_number, zip(*grid.head, *grid.body, strict=True), strict=True)
    layout = "".join(
        "r" if is_number else "l" if max(map(len, cells)) <= _WIDEST_CELL else _RAGGED + "{7cm}"
        for is_number, cells in columns
    )

    def row(cells: Sequence[str]) -> str:
        shown = (
            rf"\ensuremath{{-}}{escape_latex(cell[1:])}"
            if is_number and cell.startswith("-")
            else escape_latex(cell)
            for cell, is_number in zip(cells, grid.is_number, strict=True)
        )
        return " & ".join(shown) + r" \\"

    lines = [r"\hline", *map(row, grid.head), r"\hline", *map(row, body), r"\hline"]
    return _within("fitted", r"\small" + _within("tabular", "\n".join(lines), f"{{{layout}}}"))


def _code(text: str) -> str:
    """Escaped, since a label could end a verbatim environment."""
    wrapper = textwrap.TextWrapper(_CODE_WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
    lines = (piece for line in text.rstrip().split("\n") for piece in wrapper.wrap(line) or [""])
    shown = (rf"\mbox{{{escape_latex(line).replace(' ', '~')}}}\par" for line in lines)
    return "\n".join(
        [r"\smallskip{\ttfamily\footnotesize\parskip=0pt\let\formulatilde\textasciitilde", *shown, "}"]
    )


_ASCII = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # After a row's end, they would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\textquotedbl{}",
    "−": r"\ensuremath{-}",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_SYMBOLS = {
    **{chr(ord("α") + place): name for place, name in enumerate(_GREEK.split()) if name != "o"},
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(), strict=True)),  # noqa: SIM905
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"},
}
_LONGEST_UNBROKEN = 30


def escape_latex(text: str, line_break: str = " ") -> str:
    lines = unicodedata.normalize("NFC", printable(text)).split("\n")
    return line_break.join(" ".join(map(_word, line.split(" "))) for line in lines)


def _word(word: str) -> str:
    if word == "~":
        return r"\formulatilde{}"
    # The fonts join `--` into a dash, and `,,` into a quotation mark.
    joint = r"\allowbreak{}" if len(word) > _LONGEST_UNBROKEN else ""
    pieces = ("".join(map(_letter, word[start : start + 8])) for start in range(0, len(word), 8))
    return re.sub(r"([-,])(?=\1)", r"\1{\\kern0pt}", joint.join(pieces))


def _letter(letter: str) -> str:
    if letter in _ASCII or letter.isascii():
        return _ASCII.get(letter, letter)
    if letter in _SYMBOLS:
        return rf"\ensuremath{{\{_SYMBOLS[letter]}}}"
    return rf"\glyph{{{letter}}}{{{ord(letter):04X}}}"


_POINTS_AN_INCH = 72


def as_picture(figure: Figure) -> str:
    figure.set_dpi(_POINTS_AN_INCH)
    figure.draw(renderer := _Renderer(figure))
    width, height = figure.bbox.size
    return "\n".join(
        [rf"\begin{{picture}}({width:.1f},{height:.1f})\sffamily", *renderer.commands, r"\end{picture}"]
    )


class _Renderer(RendererBase):
    def __init__(self, figure: Figure) -> None:
        super().__init__()
        self.size = figure.bbox.width, figure.bbox.height
        self.commands: list[str] = []

    def flipy(self) -> bool:
        return False

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self.size

    def draw_path(self, gc: GraphicsContextBase, path: Path, transform: Any, rgbFace: Any = None) -> None:
        is_stroked = gc.get_linewidth() > 0 and gc.get_rgb()[3] > 0
        is_filled = rgbFace is not None and (len(rgbFace) < 4 or rgbFace[3] > 0)
        outline = list(_outline(path, transform, None if is_filled else (0, 0, *self.size)))
        if not outline or not (is_stroked or is_filled):
            return
        state = []
        if (clip := gc.get_clip_rectangle()) is not None:
            state.append(f"{_numbers(clip.bounds)} re W n")
        if is_stroked:
            dashes = _numbers(gc.get_dashes()[1] or ())
            state.append(f"{_colour(gc.get_rgb())} RG {gc.get_linewidth():.2f} w 1 j [{dashes}] 0 d")
        if is_filled:
            state.append(f"{_colour(rgbFace)} rg")
        paint = "B" if is_stroked and is_filled else "S" if is_stroked else "f"
        # TeX limits the length of a line.
        lines = (" ".join(outline[start : start + 40]) for start in range(0, len(outline), 40))
        self.commands.append(rf"\put(0,0){{\ink{{{' '.join(state)} " + "\n".join(lines) + f" {paint}}}}}")

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        """The text is set in the document's font, within the width that matplotlib measured for its own."""
        width, size = self.get_text_width_height_descent(s, prop, False)[0], prop.get_size_in_points()
        side = "c" if mtext is None else mtext.get_horizontalalignment()[0]
        font = rf"\fontsize{{{10 if size >= 10 else 9 if size >= 9 else 8}}}{{10}}\selectfont"
        font += r"\bfseries" * (prop.get_weight() == "bold")
        box = rf"\makebox[0pt][l]{{\smash{{{font}\makebox[{width:.1f}bp][{side}]{{{escape_latex(s)}}}}}}}"
        self.commands.append(
            rf"\put({x:.1f},{y:.1f}){{" + (rf"\rotatebox{{{angle:g}}}{{{box}}}" if angle else box) + "}"
        )


def _outline(path: Path, transform: Any, clip: Any) -> Iterator[str]:
    operators = {Path.MOVETO: "m", Path.LINETO: "l", Path.CURVE4: "c"}
    for points, code in path.iter_segments(transform, clip=clip):
        yield "h" if code == Path.CLOSEPOLY else f"{_numbers(points)} {operators[code]}"


def _numbers(values: Any) -> str:
    return " ".join(f"{round(value, 2):g}" for value in values)


def _colour(rgba: Sequence[float]) -> str:
    """What is translucent is mixed with the white of the page."""
    alpha = rgba[3] if len(rgba) > 3 else 1
    return _numbers(1 - alpha * (1 - value) for value in rgba[:3])
