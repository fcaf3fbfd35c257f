"""A report as one LaTeX document, or tables alone, as floats for a document of the user's."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from importlib.resources import files

from brmspy.display import SYMBOLS, Fields, Grid, Heading, Paragraph, Table
from brmspy.reports.document import (
    CELL_PADDING,
    INTERVAL,
    Attachment,
    Code,
    Document,
    Part,
    Picture,
    fit_columns,
    ignore_missing_glyphs,
    line_count,
    printable,
)

_LINES_A_PIECE, _LINES_A_FLOAT = 48, 34
_WIDEST_UNWRAPPED = 24
_MINUS = re.compile(r"(?<![^\s[(])-(?=\d)")
_FILL = r"\hrulefill"
_MACROS = {
    # The rules are booktabs's, if the document has that package.
    r"\toprule": r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}"
    r"\providecommand{\bottomrule}{\hline}",
    # A wide table is shrunk, if the document has graphicx.
    r"\fittedtable": r"\providecommand{\fittedtable}[1]{\par\noindent\sbox0{#1}\ifdim\wd0>\linewidth"
    r"\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0\par}",
    r"\formulatilde": r"\protected\def\formulatilde{\ensuremath{\sim}}",
    r"\textquotedbl": r"\ProvideTextCommandDefault{\textquotedbl}{\texttt{\char34}}",
    # A character that the font lacks is printed as its code point.
    r"\glyph": r"\protected\def\glyph#1#2{\ifdefined\Umathchar\iffontchar\font\string"
    '"'
    r"#2 #1\else[U+#2]\fi\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\fi\fi}",
}
_CODE_WIDTH = 112
_RAGGED = r">{\raggedright\arraybackslash}p"


def as_latex(document: Document) -> str:
    ignore_missing_glyphs()
    if document.is_fragment:
        tables = (part for section in document.sections for part in section.parts if isinstance(part, Table))
        return "\n\n".join(piece for table in tables for piece in _floats(table)) + "\n"
    pieces = [
        files(__package__).joinpath("preamble.tex").read_text(encoding="utf-8")
        + "\n"
        + "\n".join(_MACROS.values()),
        r"\begin{document}",
        rf"{{\LARGE\bfseries\raggedright {escape_latex(document.title)}\par}}",
    ]
    for section in document.sections:
        pieces += [rf"\section{{{escape_latex(section.title)}}}"] * bool(section.title)
        pieces += map(_part, section.parts)
    return "\n\n".join([*pieces, r"\end{document}"]) + "\n"


def _floats(table: Table) -> Iterator[str]:
    """Each defines the macros that it uses, so that it needs no package."""
    pieces = _tabulars(table.grid(), _LINES_A_FLOAT)
    for place, piece in enumerate(pieces):
        caption = rf"\caption{{{escape_latex(table.caption)}}}" if table.caption else ""
        head = r"\noindent\emph{(continued)}\par" if place else caption
        body = "\n".join(filter(None, [head, piece, _note(table) * (place == len(pieces) - 1)]))
        macros = [definition for name, definition in _MACROS.items() if name in body]
        yield _within("table", "\n".join([*macros, body]), "[htbp]")


def _note(table: Table) -> str:
    text = rf"\nopagebreak\smallskip{{\footnotesize\noindent\emph{{Note.}} {escape_latex(table.note)}\par}}"
    return text if table.note else ""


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
            return caption + "\n".join([*_tabulars(part.grid(), _LINES_A_PIECE), _note(part)])
        case Code(text, _, title):
            return (_part(Heading(title)) + "\n" if title else "") + _code(text)
        case Attachment(text, title):
            comments = "".join(f"\n% {line}" for line in text.splitlines())
            return escape_latex(f"{title} is in the comments of this document's source.") + comments
        case Picture(_, caption):
            from brmspy.reports.latex_figures import as_picture

            return (
                _within("fitted", as_picture(part.settled(), escape_latex))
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


def _tabulars(grid: Grid, most_lines: int) -> list[str]:
    """In pieces that fit on a page, each under the table's head."""
    size, widths = fit_columns(grid)

    def cell(text: str, place: int, is_head: bool = False) -> str:
        shown = text if place and INTERVAL.fullmatch(text) else escape_latex(text)
        if is_head and text in SYMBOLS:
            return rf"\emph{{{shown}}}"
        if grid.is_number[place]:
            return shown if is_head else _MINUS.sub(r"$-$", shown)
        indent = bool(grid.headings) and not place and not is_head
        if len(text) > _WIDEST_UNWRAPPED:
            width = widths[place] - CELL_PADDING - size * indent
            shown = rf"\parbox[t]{{{width:.0f}pt}}{{\raggedright\hangindent=1em {shown}\strut}}"
        return r"\quad " * indent + shown

    def row(cells: Sequence[str], is_head: bool = False) -> str:
        return " & ".join(cell(text, place, is_head) for place, text in enumerate(cells)) + r" \\"

    head = []
    for spans in map(grid.spans, range(len(grid.head) - 1)):
        names = (rf"\multicolumn{{{count}}}{{c}}{{{escape_latex(name)}}}" for name, count in spans)
        rules = (rf"\multicolumn{{{count}}}{{c}}{{{_FILL * bool(name)}}}" for name, count in spans)
        head += [" & ".join(names) + r" \\[-2ex]", " & ".join(rules) + r" \\"]
    head += [row(grid.head[-1], True), r"\midrule"]
    pieces: list[list[str]] = [[]]
    used = 0
    for place, cells in enumerate(grid.body):
        height = line_count(cells, size, widths) + (place in grid.headings)
        if used and used + height > most_lines:
            pieces, used = [*pieces, []], 0
        if place in grid.headings:
            heading = escape_latex(grid.headings[place])
            pieces[-1].append(rf"\multicolumn{{{len(cells)}}}{{l}}{{\emph{{{heading}}}}} \\")
        pieces[-1].append(row(cells))
        used += height
    layout = "{" + "".join("r" if is_number else "l" for is_number in grid.is_number) + "}"
    font = r"\small" if size > 8 else r"\footnotesize"
    opening = rf"\fittedtable{{{font}\tabcolsep=4.5pt\renewcommand{{\arraystretch}}{{1.1}}%"
    bodies = ("\n".join([r"\toprule", *head, *lines, r"\bottomrule"]) for lines in pieces)
    return [f"{opening}\n{_within('tabular', body, layout)}}}" for body in bodies]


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
    "²": r"\textsuperscript{2}",
    "×": r"\ensuremath{\times}",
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
