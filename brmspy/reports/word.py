"""A document as a Word file, with native tables in APA style: rules above, below and under the head."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from brmspy.display import SYMBOLS, Fields, Grid, Heading, Paragraph, Table
from brmspy.reports.document import (
    CELL_PADDING,
    TEXT_WIDTH,
    Attachment,
    Code,
    Document,
    Part,
    Picture,
    fit_columns,
    printable,
)

_SERIF = "Times New Roman"
_STYLES = {  # The font, its size, and the space before and after, in points.
    "Normal": (_SERIF, 11, 0, 8),
    "Title": (_SERIF, 18, 0, 12),
    "Heading 1": (_SERIF, 14, 16, 6),
    "Heading 2": (_SERIF, 11, 10, 4),
    "Table Title": (_SERIF, 11, 8, 4),
    "Table Text": (_SERIF, 10, 1.5, 1.5),
    "Note": (_SERIF, 9, 4, 10),
    "Code": ("Courier New", 8, 0, 8),
}
_LANDSCAPE_WIDTH, _TALLEST_FIGURE = 648, 8.0
_MOST_ROWS_UNBROKEN = 25
_FONT_MARGIN = 1.2
"""Where Times is missing, its stand-in may be this much wider."""


def as_word(document: Document) -> bytes:
    file = _blank(document.title)
    if document.title:
        file.add_paragraph(printable(document.title), "Title")
    parts = [part for section in document.sections for part in section.parts]
    if any(isinstance(part, Table) and _is_wide(part.grid()) for part in parts):
        page = file.sections[0]
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    for section in document.sections:
        if section.title:
            file.add_heading(printable(section.title), 1)
        for part in section.parts:
            _add(file, part)
    return _undated(file)


def _is_wide(grid: Grid) -> bool:
    return sum(fit_columns(grid)[1]) > TEXT_WIDTH + 1


def _blank(title: str) -> Any:
    file = docx.Document()
    file.core_properties.author = file.core_properties.comments = ""
    file.core_properties.title = printable(title)[:255]
    file.sections[0].left_margin = file.sections[0].right_margin = Inches(1)
    for name, (font, size, before, after) in _STYLES.items():
        style = (
            file.styles[name] if name in file.styles else file.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        )
        # The template's theme fonts would override ours, and its title has a blue rule.
        for element in style.element.xpath(".//w:rFonts | .//w:pBdr"):
            element.getparent().remove(element)
        style.font.name, style.font.size, style.font.color.rgb = font, Pt(size), RGBColor(0, 0, 0)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(before), Pt(after), 1.0
    file.styles["Table Title"].font.italic = file.styles["Table Title"].paragraph_format.keep_with_next = True
    return file


def _undated(file: Any) -> bytes:
    """A zip archive stamps each member with the time, unless it is given one."""
    file.save(dated := io.BytesIO())
    with zipfile.ZipFile(dated) as source, zipfile.ZipFile(plain := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return plain.getvalue()


def _add(file: Any, part: Part) -> None:
    match part:
        case Heading(text):
            file.add_heading(printable(text), 2)
        case Paragraph(text):
            file.add_paragraph(printable(text).replace("\n", " "))
        case Fields(items):
            for place, (name, value) in enumerate(items, start=1):
                paragraph = file.add_paragraph()
                paragraph.add_run(f"{printable(name)}: ").bold = True
                paragraph.add_run(printable(value))
                spacing = paragraph.paragraph_format
                spacing.left_indent, spacing.first_line_indent = Pt(24), Pt(-24)
                spacing.space_after = Pt(2) if place < len(items) else None
        case Table():
            if part.caption:
                file.add_paragraph(printable(part.caption), "Table Title")
            _add_table(file, part.grid())
            note = file.add_paragraph(style="Note")  # Even if empty: Word joins tables that touch.
            note.add_run("Note. " * bool(part.note)).italic = True
            note.add_run(printable(part.note))
        case Code(text, _, title):
            if title:
                _add(file, Heading(title))
            file.add_paragraph(printable(text.rstrip()), "Code")
        case Attachment():
            pass  # Word has no place for a text that is not printed.
        case Picture(plot, caption):
            width, height = plot.get_size_inches()
            tallest = min(_TALLEST_FIGURE, file.sections[0].page_height.inches - 2.6)
            scale = min(1, TEXT_WIDTH / 72 / width, tallest / height)
            file.add_picture(io.BytesIO(part.image("png", dpi=200)), Inches(width * scale))
            if caption:
                file.paragraphs[-1].paragraph_format.keep_with_next = True
                file.add_paragraph(printable(caption), "Note")


def _add_table(file: Any, grid: Grid) -> None:
    page = file.sections[0]
    room = _LANDSCAPE_WIDTH if page.page_width > page.page_height else TEXT_WIDTH
    size, widths = fit_columns(grid, room, _FONT_MARGIN)
    table, style = file.add_table(0, len(widths)), file.styles["Table Text"].style_id
    table.autofit = False
    margins = _element(
        "tblCellMar", *(_element(side, w=10 * CELL_PADDING, type="dxa") for side in ("left", "right"))
    )
    table._tbl.tblPr.insert_element_before(margins, "w:tblLook")
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width)

    def add_row(spans: Sequence[tuple[str, int]], kind: str, rules: Sequence[str], is_kept: bool) -> None:
        row, start = table.add_row(), 0
        row._tr.get_or_add_trPr().extend(
            map(_element, ["cantSplit", *["tblHeader"] * (kind in ("span", "head"))])
        )
        cells = row.cells
        for text, count in spans:
            cell = cells[start].merge(cells[start + count - 1]) if count > 1 else cells[start]
            paragraph = cell.paragraphs[0]
            paragraph._p.style = style  # By its id: a look-up by name in every cell is most of the time.
            run = paragraph.add_run(printable(text))
            run.font.size = Pt(size)
            run.italic = kind == "heading" or (kind == "head" and text in SYMBOLS) or None
            paragraph.paragraph_format.keep_with_next = is_kept or None
            if kind == "span" or (grid.is_number[start] and kind != "heading"):
                paragraph.alignment = (
                    WD_ALIGN_PARAGRAPH.CENTER if kind == "span" else WD_ALIGN_PARAGRAPH.RIGHT
                )
            elif kind == "body" and grid.headings and not start:
                paragraph.paragraph_format.left_indent = Pt(size)
            if kind == "span" and text:  # The paragraph's own rule stops short of its neighbour's.
                paragraph._p.pPr.insert_element_before(_element("pBdr", _rule("bottom")), "w:jc")
            if rules:
                cell._tc.get_or_add_tcPr().append(_element("tcBorders", *map(_rule, rules)))
            start += count

    for level in range(len(grid.head) - 1):
        add_row(grid.spans(level), "span", ["top"] * (not level), True)
    add_row([(text, 1) for text in grid.head[-1]], "head", ["top"] * (len(grid.head) == 1) + ["bottom"], True)
    for place, cells in enumerate(grid.body):
        if place in grid.headings:
            add_row([(grid.headings[place], len(widths))], "heading", [], True)
        rules = ["bottom"] * (place == len(grid.body) - 1)
        add_row([(text, 1) for text in cells], "body", rules, len(grid.body) <= _MOST_ROWS_UNBROKEN)


def _rule(side: str) -> Any:
    return _element(side, val="single", sz=6, color="000000")


def _element(tag: str, *children: Any, **attributes: object) -> Any:
    """What python-docx has no call for."""
    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})
    element.extend(children)
    return element
