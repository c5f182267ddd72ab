"""Reading rows of text from delimited, Excel, SPSS, Stata, Parquet and JSON files, and formatting tables as CSV."""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
from python_calamine import CalamineError, CalamineWorkbook

from cookietheft.errors import UserError
from cookietheft.runtime.files import MAX_TABLE_BYTES, InputFile, decode_text, iter_csv_rows
from cookietheft.runtime.ooxml import convert_to_transitional

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
DELIMITERS = ",;\t|"
MAX_CELLS = 20_000_000
MAX_ROWS = 2_000_000
_MAX_RECORD_BYTES = 1 << 30
"""The limit on an SPSS or Stata file's records, which pad each string to its declared width."""
_FORMULA_START = re.compile(r"\s*(?!-\d+(\.\d+)?$)[=+@-]")
UTF8_BOM = "\ufeff"
"""Excel reads a CSV file as UTF-8 only if it starts with this byte order mark."""
UNCOMPUTED_FORMULA = "#UNCOMPUTED!"
"""The placeholder for a workbook cell whose formula has no stored result."""


class Sheet(NamedTuple):
    """One candidate table of a file: a workbook's sheet, or a text file split by one separator."""

    rows: Iterator[list[str]]
    name: str = ""
    separator: str = ""
    codes: Mapping[str, list[str]] = {}
    """The stored codes of each column whose cells were replaced by value labels, keyed by heading."""


def read_sheets(file: InputFile) -> list[Sheet]:
    """Return the candidate tables of `file`, whose format is detected from its signature or extension."""
    data = file.read(MAX_TABLE_BYTES)
    if data.startswith(b"PK\x03\x04") or file.suffix == ".xlsx":
        return _read_xlsx_sheets(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        return _read_xls_sheets(data)
    if data.startswith((b"$FL2", b"$FL3")) or file.suffix in (".sav", ".zsav"):
        return [_read_data_set(data, "SPSS")]
    if data.startswith(b"<stata_dta>") or file.suffix == ".dta":
        return [_read_data_set(data, "Stata")]
    if data.startswith(b"PAR1") or file.suffix == ".parquet":
        return [_read_parquet(data)]
    validate_table_size(cell_count=max(data.count(separator.encode()) for separator in DELIMITERS) // 2)
    validate_table_size(row_count=max(data.count(b"\n"), data.count(b"\r")))
    if file.suffix in JSON_SUFFIXES:
        return [_read_json_records(data)]
    lines = [line + "\n" for line in decode_text(data).split("\n")]
    return [
        Sheet(_TableSize().read_rows(iter_csv_rows(lines, delimiter)), separator=delimiter) for delimiter in DELIMITERS
    ]


def validate_table_size(cell_count: int = 0, row_count: int = 0, byte_count: int = 0) -> None:
    """Raise `UserError` if a table expands past a limit."""
    for count, limit, unit in (
        (cell_count, MAX_CELLS, "cells"),
        (row_count, MAX_ROWS, "rows"),
        (byte_count, MAX_TABLE_BYTES, "bytes"),
    ):
        if count > limit:
            raise UserError(f"the table expands past the limit of {limit:,} {unit}; delete unused rows and columns")


@dataclass
class _TableSize:
    """The running totals of one file, over all its sheets."""

    cell_count: int = 0
    row_count: int = 0
    character_count: int = 0

    def count_rows[Row: Sized](self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield `rows`, and raise as soon as they exceed the limit on cells or rows."""
        for row in rows:
            self.cell_count += len(row)
            self.row_count += 1
            validate_table_size(self.cell_count, self.row_count)
            yield row

    def format_rows(self, rows: Iterable[Iterable[object]]) -> Iterator[list[str]]:
        """Yield rows of stripped text. A shared string or value label counts once for each cell that shows it."""
        for row in rows:
            texts = ["" if cell is None else _format_cell(cell) for cell in row]
            self.character_count += sum(map(len, texts))
            validate_table_size(byte_count=self.character_count)
            yield texts

    def read_rows(self, rows: Iterable[Sequence[object]]) -> Iterator[list[str]]:
        """Yield rows of stripped text, within every limit."""
        return self.format_rows(self.count_rows(rows))


def _format_cell(cell: object) -> str:
    """Return a cell as text. The float 1.025 becomes `1.0250`, so that its point is not a thousands separator."""
    text = str(cell).strip()
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." else text


def _read_xlsx_sheets(data: bytes) -> list[Sheet]:
    try:
        archive, size, sheets = zipfile.ZipFile(io.BytesIO(data)), _TableSize(), []
        validate_table_size(byte_count=sum(info.file_size for info in archive.infolist()))
        # Parsing takes microseconds for each element, so the elements are counted first.
        parts = [archive.read(name) for name in archive.namelist() if name.endswith(".xml")]
        element_count = sum(part.count(b"<") - part.count(b"</") - part.count(b"<v>") for part in parts)
        validate_table_size(element_count, sum(part.count(b"<row") for part in parts))
        del parts
        data = convert_to_transitional(archive, data)
        value_workbook, formula_workbook = (
            openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only) for data_only in (True, False)
        )
        for sheet, formula_sheet in zip(value_workbook, formula_workbook):
            sheets.append(
                Sheet(iter(list(size.format_rows(_iter_cell_values(sheet, formula_sheet, size)))), sheet.title)
            )
    except UserError:
        raise
    except Exception:  # openpyxl propagates any exception of its zip and XML parsers
        raise UserError("the file is not a readable xlsx workbook; save it again, without a password") from None
    return sheets


def _read_xls_sheets(data: bytes) -> list[Sheet]:
    """Return the sheets of an .xls workbook. The format allows 65,536 rows and stores every formula's result."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        size, sheets = _TableSize(), []
        for name in workbook.sheet_names:
            rows = list(size.count_rows(workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)))
            sheets.append(Sheet(size.format_rows([_apply_value_label(cell, {}) for cell in row] for row in rows), name))
    except CalamineError:
        raise UserError("the file is not a readable xls workbook; save it again, without a password") from None
    return sheets


def _iter_cell_values(sheet: Any, formula_sheet: Any, size: _TableSize) -> Iterator[list[object]]:
    """Yield a sheet's rows of values, marking each formula that was written without a computed result."""
    sheet.reset_dimensions()  # the declared dimensions are often wrong
    formula_sheet.reset_dimensions()
    # openpyxl pads each row up to its last cell, which is fast, so all rows are counted before any is converted.
    for row, formula_row in zip(list(size.count_rows(sheet.rows)), formula_sheet.rows):
        # A formula whose result is empty text has the type "str".
        uncomputed = (
            formula_cell.data_type == "f" and (cell.value, cell.data_type) == (None, "n")
            for cell, formula_cell in zip(row, formula_row)
        )
        yield [UNCOMPUTED_FORMULA if is_uncomputed else cell.value for cell, is_uncomputed in zip(row, uncomputed)]


def _read_data_set(data: bytes, program: str) -> Sheet:
    """Return an SPSS or Stata data set, with codes replaced by value labels and declared missing values empty."""
    read_file = pyreadstat.read_sav if program == "SPSS" else pyreadstat.read_dta
    try:
        _, metadata = read_file(io.BytesIO(data), metadataonly=True, output_format="dict")
        row_count = metadata.number_rows or 0
        validate_table_size(row_count * (metadata.number_columns or 0), row_count)
        if row_count * sum(metadata.variable_storage_width.values()) > _MAX_RECORD_BYTES:
            raise UserError(f"the table expands past the limit of {_MAX_RECORD_BYTES >> 30} GB; export it as CSV")
        try:
            columns, _ = read_file(io.BytesIO(data), output_format="dict")
        except OverflowError:  # a date past the year 9999, so keep all dates as their stored numbers
            columns, _ = read_file(io.BytesIO(data), output_format="dict", disable_datetime_conversion=True)
    except pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError:
        raise UserError(f"the file is not a readable {program} data set; save it again, or export it as CSV") from None
    value_labels = metadata.variable_value_labels
    cells = (
        [_apply_value_label(value, value_labels.get(name, {})) for value in values] for name, values in columns.items()
    )
    codes = {
        name: next(_TableSize().format_rows([[_apply_value_label(value, {}) for value in columns[name]]]))
        for name in value_labels
    }
    return Sheet(_TableSize().read_rows([list(columns), *zip(*cells)]), codes=codes)


def _read_parquet(data: bytes) -> Sheet:
    """Return the scalar columns of a Parquet file, with the codes of a Hugging Face `ClassLabel` replaced by names."""
    try:
        schema, metadata = pq.read_schema(pa.BufferReader(data)), pq.read_metadata(pa.BufferReader(data))
        names = [
            field.name for field in schema if not (pa.types.is_nested(field.type) or pa.types.is_binary(field.type))
        ]
        byte_count = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        validate_table_size(metadata.num_rows * len(names), metadata.num_rows, byte_count)
        # With dictionary encoding, a long string that fills a whole column is held only once.
        table = pq.ParquetFile(pa.BufferReader(data), read_dictionary=names).read(names)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    except pa.ArrowException, OSError, ValueError:
        raise UserError("the file is not a readable Parquet file; download or export it again") from None
    columns = []
    for name, column in zip(names, table.columns):
        class_names = dict(enumerate(features.get(name, {}).get("names", [])))
        columns.append([_apply_value_label(value, class_names) for value in _iter_arrow_values(column)])
    return Sheet(_TableSize().read_rows([names, *zip(*columns)]))


def _iter_arrow_values(column: pa.ChunkedArray) -> Iterator[object]:
    for chunk in column.chunks:
        if pa.types.is_dictionary(chunk.type):
            values = chunk.dictionary.to_pylist()
            yield from (None if index is None else values[index] for index in chunk.indices.to_pylist())
        else:
            yield from chunk.to_pylist()


def _read_json_records(data: bytes) -> Sheet:
    """Return the records of a JSON Lines file or of a JSON array. A nested object's fields are columns too."""
    try:
        text = data.decode("utf-8-sig").strip()
        records = (
            json.loads(text)
            if text.startswith("[")
            else [json.loads(line) for line in text.split("\n") if line.strip()]
        )
    except ValueError, RecursionError:
        records = []
    if not (records and all(isinstance(record, dict) for record in records)):
        raise UserError("the file is not JSON Lines or a JSON array in UTF-8; write one object for each row")
    rows = [dict(_iter_json_fields(record)) for record in records]
    names = list(dict.fromkeys(name for row in rows for name in row))
    validate_table_size(len(rows) * len(names), len(rows))
    return Sheet(
        _TableSize().read_rows([names, *([_apply_value_label(row.get(name), {}) for name in names] for row in rows)])
    )


def _iter_json_fields(record: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield the scalar fields of `record`, and those of its nested objects, which are prefixed if the name is taken."""
    for name, value in record.items():
        if isinstance(value, dict):
            for key, nested in value.items():
                if not isinstance(nested, dict | list):
                    yield f"{name}.{key}" if key in record else key, nested
        elif not isinstance(value, list):
            yield name, value


def _apply_value_label(value: object, labels: dict[Any, str]) -> object:
    is_integer = isinstance(value, float) and value.is_integer()
    return labels.get(value, f"{value:.0f}" if is_integer else value)


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `format_csv` adds before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with an apostrophe before any text that a spreadsheet would evaluate as a formula."""

    def escape_formula(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell

    return table.map(escape_formula).rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")
