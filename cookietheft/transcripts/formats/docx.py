"""Extraction of the text of a Word document."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import docx
from docx.text.font import Font
from lxml.etree import LxmlError

from cookietheft.errors import UserError
from cookietheft.runtime.files import MAX_TRANSCRIPT_BYTES
from cookietheft.runtime.ooxml import convert_to_transitional
from cookietheft.transcripts.formats.lines import HEADING_MARKER, is_short_fragment
from cookietheft.transcripts.markup import MAX_WORDS
from cookietheft.transcripts.speakers import is_role_or_code
from cookietheft.transcripts.transcript import Omission

_MAX_UNCOMPRESSED_BYTES = 50 << 20
_MAX_ELEMENTS = 2_000_000
"""A transcript of `MAX_WORDS` words, each in a separate formatted run, has about half this many XML elements."""
_OMISSION_KINDS = {
    "hidden": "hidden passage",
    "strike": "struck-through passage",
    "double_strike": "struck-through passage",
}
"""The kind of omission for each font property that removes text from the speech."""
_DAMAGED_DOCUMENT_ERROR = "the file is a damaged or encrypted Word document or zip archive; save it again as .docx"
# python-docx's `Paragraph.text` omits tracked insertions and content controls.
_RUNS_XPATH = (
    ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::w:rt or count(ancestor::w:txbxContent) > {depth}"
    " or ancestor::w:sdt[w:sdtPr/w:showingPlcHdr])]"
)

_TEXT_BOXES_XPATH = (
    ".//w:txbxContent[not(ancestor::w:txbxContent or ancestor::w:del or ancestor::*[local-name()='Fallback'])]"
)
"""Word stores a second copy of each text box as a fallback for older versions."""
_LABELLED_TURN_PATTERN = re.compile(r"\s*[^\W\d][\w .]{0,25}[:：]")


class WordDocument:
    """The text of a Word document, with one line for each paragraph or table row.

    Page headers, comments, deleted text and placeholders are excluded.
    """

    def __init__(self, document: Any) -> None:
        self._styles = {style.style_id: style for style in document.styles if hasattr(style, "font")}
        self.omitted: list[Omission] = []
        """The hidden and struck-through passages, and the text boxes that have no speaker label."""
        self._emphasized_passages: list[str] = []
        self._has_unemphasized_text = False
        self.text = "\n".join(self._iter_lines(document.element.body))

    @property
    def has_emphasized_turns(self) -> bool:
        """True if some paragraphs or questions are in bold or italics and other text is not."""
        return self._has_unemphasized_text and bool(self._emphasized_passages)

    def _iter_lines(self, parent: Any, in_text_box: bool = False) -> Iterator[str]:
        for element in _iter_children(parent, "{*}p", "{*}tbl"):
            if element.tag.endswith("}p"):
                yield self._read_paragraph(element, in_text_box)
                for text_box in element.xpath(_TEXT_BOXES_XPATH):
                    text = "\n".join(self._iter_lines(text_box, in_text_box=True))
                    if _LABELLED_TURN_PATTERN.match(text):
                        yield text
                    elif text.strip():
                        self.omitted.append(Omission("text box passage", text))
                continue
            for row in _iter_children(element, "{*}tr"):
                cells = ["\n".join(self._iter_lines(cell, in_text_box)) for cell in _iter_children(row, "{*}tc")]
                yield cells[0] if len(cells) == 1 else "\t".join(" ".join(cell.split()) for cell in cells)

    def _read_paragraph(self, paragraph: Any, in_text_box: bool) -> str:
        """Return the visible text of `paragraph`, and record its omitted and emphasized text."""
        visible, emphasized, omitted = "", "", dict.fromkeys(_OMISSION_KINDS.values(), "")
        for run in paragraph.xpath(_RUNS_XPATH.format(depth=int(in_text_box))):
            for line_break in run.iterchildren("{*}br"):  # python-docx reads a page or column break as no text
                line_break.attrib.clear()
            if name := next((name for name in _OMISSION_KINDS if self._has_font_property(name, run, paragraph)), None):
                omitted[_OMISSION_KINDS[name]] += run.text
                continue
            visible += run.text
            emphasized += run.text * (
                self._has_font_property("bold", run, paragraph) or self._has_font_property("italic", run, paragraph)
            )
        self.omitted += [Omission(kind, text) for kind, text in omitted.items() if text.strip()]
        if not (stripped := visible.strip()):
            return ""
        style = self._styles.get(paragraph.style)
        is_heading = bool(style and (style.name or "").lower().startswith(("title", "subtitle", "heading")))
        is_bold_title = (
            emphasized.strip() == stripped
            and is_short_fragment(stripped)
            and ":" not in stripped
            and not self._has_unemphasized_text
        )
        if is_heading and not is_role_or_code(stripped.rstrip(":")):
            return HEADING_MARKER + " ".join(stripped.split())
        if emphasized.strip() != stripped:
            self._has_unemphasized_text = True
        if "?" in emphasized or (emphasized.strip() == stripped and not is_bold_title and stripped[0] not in "[("):
            self._emphasized_passages.append(emphasized)
        return visible

    def _has_font_property(self, name: str, run: Any, paragraph: Any) -> bool:
        """Return the font property `name` of `run`, falling back to the run's style and then the paragraph's."""
        value = getattr(Font(run), name)
        for style in (self._styles.get(run.style), self._styles.get(paragraph.style)):
            for _ in range(len(self._styles)):  # style inheritance in a damaged file may form a cycle
                if value is not None or style is None:
                    break
                value, style = getattr(style.font, name), style.base_style
        return bool(value)


def _iter_children(parent: Any, *tags: str) -> Iterator[Any]:
    """Yield the children of `parent` that have one of `tags`, including those inside content controls."""
    for element in parent.iterchildren(*tags, "{*}sdt", "{*}sdtContent", "{*}customXml"):
        if element.tag.endswith(("}sdt", "}sdtContent", "}customXml")):
            yield from _iter_children(element, *tags)
        else:
            yield element


def _validate_length(body: Any) -> None:
    """Raise if a document's body exceeds a transcript's limits, before its formatting is resolved run by run."""
    if max(body.xpath("count(.//w:p)"), body.xpath("count(.//w:r)") / 2) > MAX_WORDS:
        raise UserError(
            f"the document expands past the limit of {MAX_WORDS:,} paragraphs or {2 * MAX_WORDS:,} runs of text"
        )
    text = body.xpath("string(.)")
    if len(text) > MAX_TRANSCRIPT_BYTES:
        raise UserError(f"the document expands past the limit of {MAX_TRANSCRIPT_BYTES >> 20} MB of text; shorten it")


def read_docx(data: bytes) -> WordDocument:
    """Return the Word document in `data`, after validating its uncompressed size."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = archive.infolist()
        if not any(member.filename.startswith("word/") for member in members):
            kind = (
                "an OpenDocument file"
                if any(m.filename == "content.xml" for m in members)
                else "a zip archive or workbook"
            )
            raise UserError(
                f"the file is {kind}, which is not supported as a transcript; save it as .docx or plain text"
            )
        if sum(member.file_size for member in members) > _MAX_UNCOMPRESSED_BYTES:
            raise UserError(
                f"the document expands past the limit of {_MAX_UNCOMPRESSED_BYTES >> 20} MB; save it as plain text"
            )
        parts = (archive.read(member) for member in members if member.filename.endswith(".xml"))
        if sum(part.count(b"<") - part.count(b"</") for part in parts) > _MAX_ELEMENTS:
            raise UserError(
                f"the document expands past the limit of {_MAX_ELEMENTS:,} XML elements; save it as plain text"
            )
        document = docx.Document(io.BytesIO(convert_to_transitional(archive, data)))
        _validate_length(document.element.body)
        return WordDocument(document)
    except zipfile.BadZipFile, zlib.error, LxmlError, KeyError, ValueError, EOFError, RuntimeError, AttributeError:
        raise UserError(_DAMAGED_DOCUMENT_ERROR) from None
