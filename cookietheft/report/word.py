"""Rendering of the report as a Word file."""

import io
import re
import zipfile
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_COLOR_INDEX
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Cm, Inches, Pt, RGBColor

from cookietheft.report.document import Block, Chapter, Image, Paragraph, Table

_TEXT_WIDTH_INCHES = 6.7
_PLACEHOLDER_PATTERN = re.compile(r"(\[(?:State|Describe|Authors) [^\]]*\])")
_INVALID_XML_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_RULE = '<w:{} w:val="single" w:sz="6" w:color="000000"/>'
_MARGIN = '<w:{} w:w="40" w:type="dxa"/>'
_MAX_COLUMN_CHARACTERS = 60


def render_word_file(title: str, front_matter: Sequence[Block], chapters: Sequence[Chapter]) -> bytes:
    """Return the report as a .docx file on A4 paper. The same content gives the same bytes."""
    document = docx.Document()
    _set_page_and_styles(document)
    document.core_properties.title, document.core_properties.author, document.core_properties.comments = title, "", ""
    document.add_heading(title, 0)
    for block in front_matter:
        _add_block(document, block)
    for index, chapter in enumerate(chapters):
        document.add_heading(chapter.title, 1).paragraph_format.page_break_before = index > 0
        for section in chapter.sections:
            document.add_heading(section.title, 2)
            for block in section.blocks:
                _add_block(document, block)
    document.save(timestamped := io.BytesIO())
    with zipfile.ZipFile(timestamped) as source, zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            archive.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return output.getvalue()


def _set_page_and_styles(document: Any) -> None:
    page = document.sections[0]
    page.page_width, page.page_height = Cm(21), Cm(29.7)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(2)
    for name in ("Title", "Heading 1", "Heading 2", "Heading 3", "Caption"):
        document.styles[name].font.color.rgb = RGBColor(0, 0, 0)
    document.styles["Normal"].font.name, document.styles["Normal"].font.size = "Arial", Pt(10)
    document.styles["Caption"].paragraph_format.space_before = Pt(8)
    for name, spacing in (("Table Text", 1), ("Note", 4)):
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.font.size = document.styles["Normal"], Pt(8)
        style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(spacing)
        style.paragraph_format.line_spacing = 1


def _add_block(document: Any, block: Block) -> None:
    match block:
        case Paragraph(text, "heading"):
            document.add_heading(text, 3)
        case Paragraph(text, style):
            _add_text(document.add_paragraph(style="Note" if style == "note" else None), text, style == "warning")
        case Image():
            document.add_picture(io.BytesIO(block.png), Inches(min(block.width_inches, _TEXT_WIDTH_INCHES)))
            document.paragraphs[-1].paragraph_format.keep_with_next = True
            _add_text(document.add_paragraph(style="Caption"), block.caption)
        case Table():
            if block.caption:
                _add_text(caption := document.add_paragraph(style="Caption"), block.caption)
                caption.paragraph_format.keep_with_next = True
            _add_table(document, block)
            _add_text(document.add_paragraph(style="Note"), block.note)


def _add_text(paragraph: Any, text: str, is_bold: bool = False) -> None:
    """Add `text` to `paragraph`, highlighting the placeholders that the authors must replace."""
    for index, part in enumerate(_PLACEHOLDER_PATTERN.split(_INVALID_XML_PATTERN.sub("", text))):
        run = paragraph.add_run(part)
        if is_bold:
            run.bold = True
        if index % 2:
            run.font.highlight_color = WD_COLOR_INDEX.YELLOW


def _add_table(document: Any, block: Table) -> None:
    """Add a table with rules above, below and under its heading, and columns as wide as their text needs."""
    rows = [list(map(str, row)) for row in (block.frame.columns, *block.frame.itertuples(index=False))]
    table, style_id = document.add_table(len(rows), len(rows[0])), document.styles["Table Text"].style_id
    table.autofit = False
    borders = f"<w:tblBorders {nsdecls('w')}>{_RULE.format('top')}{_RULE.format('bottom')}</w:tblBorders>"
    table._tbl.tblPr.insert_element_before(parse_xml(borders), "w:tblLayout", "w:tblLook")
    margins = f"<w:tblCellMar {nsdecls('w')}>{_MARGIN.format('left')}{_MARGIN.format('right')}</w:tblCellMar>"
    table._tbl.tblPr.insert_element_before(parse_xml(margins), "w:tblLook")
    # A heading may wrap between words, and an estimate before its interval.
    lengths = [
        2 + max(*map(len, heading.split() or [""]), *(_measure_cell(cell) for cell in cells))
        for heading, *cells in zip(*rows)
    ]
    widths = [Inches(_TEXT_WIDTH_INCHES * length / sum(lengths)) for length in lengths]
    for column, width in zip(table.columns, widths):
        column.width = width
    for row_index, (row, texts) in enumerate(zip(table.rows, rows)):
        row._tr.get_or_add_trPr().append(parse_xml(f"<w:cantSplit {nsdecls('w')}/>"))
        for cell, text, width in zip(row.cells, texts, widths):
            cell.width, paragraph = width, cell.paragraphs[0]
            paragraph._p.style = style_id  # assigning by name would search the styles for each cell
            _add_text(paragraph, re.sub(r"(?<=\d,) (?=[−\d])", "\u00a0", text), row_index == 0)
            if not block.is_prose:
                paragraph.paragraph_format.keep_with_next = True
            if row_index == 0:
                rule = f"<w:tcBorders {nsdecls('w')}>{_RULE.format('bottom')}</w:tcBorders>"
                cell._tc.get_or_add_tcPr().append(parse_xml(rule))
    table.rows[0]._tr.get_or_add_trPr().append(parse_xml(f"<w:tblHeader {nsdecls('w')}/>"))


def _measure_cell(text: str) -> int:
    if text.endswith("]") and text[0] in "−0123456789":
        return len(text) - text.index("[")
    return min(max(map(len, text.split() or [""])) + len(text) // 4, len(text), _MAX_COLUMN_CHARACTERS)
