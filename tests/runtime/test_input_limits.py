"""A small file that expands past a limit is rejected within a 2 GB memory cap."""

import io
import resource
import zipfile

import docx
import pytest

from tests.support.factories import make_xlsx
from tests.support.studies import run_command

MEMORY_CAP = 2 << 30
HEADER_ROW = "<row>" + "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in ("label", "text")) + "</row>"
SHARED_STRINGS_TYPE = (
    '<Override PartName="/xl/sharedStrings.xml" '
    'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/>'
)
SHEET_NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'


def replace_members(data, members):
    """Return the zip archive `data` with the content of some members replaced."""
    source = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in {*source.namelist(), *members}:
            archive.writestr(name, members.get(name) or source.read(name))
    return output.getvalue()


def make_workbook(rows, shared_string="x"):
    sheet = f"<worksheet {SHEET_NAMESPACE}><sheetData>{HEADER_ROW}{rows}</sheetData></worksheet>"
    strings = f"<sst {SHEET_NAMESPACE}><si><t>{shared_string}</t></si></sst>"
    types = zipfile.ZipFile(io.BytesIO(data := make_xlsx([["x"]]))).read("[Content_Types].xml").decode()
    types = types.replace("</Types>", f"{SHARED_STRINGS_TYPE}</Types>")
    members = {"xl/worksheets/sheet1.xml": sheet, "xl/sharedStrings.xml": strings, "[Content_Types].xml": types}
    return replace_members(data, members)


def make_document(body):
    docx.Document().save(output := io.BytesIO())
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    document = f"<w:document {namespace}><w:body>{body}</w:body></w:document>"
    return replace_members(output.getvalue(), {"word/document.xml": document})


def make_paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


OVERSIZED_FILES = {
    "one_distant_cell.xlsx": lambda: make_workbook(
        '<row><c r="XFD2"><v>1</v></c></row>' + "<row><c><v>1</v></c></row>" * 40_000
    ),
    "many_distant_cells.xlsx": lambda: make_workbook('<row><c r="XFD2"><v>1</v></c></row>' * 40_000),
    "distant_row.xlsx": lambda: make_workbook('<row r="900000000"><c><v>1</v></c></row>'),
    "empty_cells.xlsx": lambda: make_workbook(f"<row>{'<c/>' * 10_000}</row>" * 2_100),
    "shared_string.xlsx": lambda: make_workbook('<row><c t="s"><v>0</v></c></row>' * 20_000, "word " * 30_000),
    "wide_header.csv": lambda: ("label,text" + ",x" * 30_000 + "\n" + "AD,a\n" * 50_000).encode(),
    "short_rows.csv": lambda: b"label,text\n" + b"1\n" * 5_000_000,
    "many_paragraphs.docx": lambda: make_document(make_paragraph("the boy " * 5) * 300_000),
    "long_paragraphs.docx": lambda: make_document(make_paragraph("the boy " * 500) * 3_000),
    "empty_runs.docx": lambda: make_document(f"<w:p>{'<w:r/>' * 5_000_000}</w:p>"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_check_rejects_oversized_file(tmp_path, name):
    (tmp_path / name).write_bytes(OVERSIZED_FILES[name]())
    arguments = ("--show" if name.endswith(".docx") else "--corpus", tmp_path / name)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    assert "past the limit" in run_command(
        "cookietheft", "check", *arguments, preexec_fn=limit_memory, expect_success=False, timeout=60
    )
