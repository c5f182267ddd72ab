"""Parsing of the demographics, the continuous outcome (`--target`) and the covariates (`--covariates`).

An implausible value is reported, and never corrected automatically.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.numbers import (
    NumberReader,
    is_missing_number,
    parse_number_candidates,
    parse_option_values,
)
from cookietheft.corpora.metadata.tables import find_heading, get_column_role, is_missing, is_same_heading
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.runtime.headings import is_baseline_heading
from cookietheft.schema import DEMOGRAPHICS, PARTICIPANT_COLUMNS
from cookietheft.transcripts.markup import normalize_unicode

_NUMBER_PATTERN = r"(\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)"
_YEARS_PATTERN = r"\s*(?:y|yo|yrs?|years?(?: old)?|anos|años|ans|jahre|岁|年)?\.?"
_SEX_BY_WORD = dict.fromkeys(
    ("female", "woman", "feminino", "femenino", "mulher", "mujer", "女"), "female"
) | dict.fromkeys(("male", "man", "masculino", "homem", "hombre", "男"), "male")
_SEX_BY_LETTER = {"f": "female", "w": "female", "h": "male"}
DEFAULT_COVARIATES = [role for role in PARTICIPANT_COLUMNS if role in DEMOGRAPHICS]
_MAX_CATEGORIES = 20
_MAX_USUAL_EDUCATION = 23


class _Scale(NamedTuple):
    """The syntax and the plausible range of a numeric demographic."""

    pattern: re.Pattern[str]
    minimum: float
    maximum: float


_SCALES = {
    # CHAT writes an age as 67;02.15.
    "age": _Scale(re.compile(rf"{_NUMBER_PATTERN}(?:;[\d.]*|{_YEARS_PATTERN})", re.I), 10, 120),
    "education": _Scale(re.compile(_NUMBER_PATTERN + _YEARS_PATTERN, re.I), 0, 40),
    "mmse": _Scale(re.compile(rf"{_NUMBER_PATTERN}(?:\s*/\s*30)?"), 0, 30),
}


@dataclass
class Demographics:
    """The sex, age, education and MMSE of each transcript's speaker."""

    columns: dict[str, list[float] | list[str | None]]
    notes: list[str]
    """Warnings about the values that could not be parsed. They contain file names."""
    unparsed_fields: list[str]
    """The fields with at least one value that could not be parsed."""


def read_demographics(records: Sequence[TranscriptRecord], missing_codes: Sequence[str] = ()) -> Demographics:
    """Return the demographics from the table or, where a cell is empty, from the transcript's header.

    `missing_codes` are the items of `--is-missing`.
    """
    demographics = Demographics({}, [], [])
    for role in ("sex", *_SCALES):
        table_cells = [record.metadata.get(role, "") for record in records]
        header_cells = [record.header.get(role, "") for record in records]
        table_values, header_values = (
            parse_sex_values(cells) if role == "sex" else parse_scale_values(role, cells, missing_codes)
            for cells in (table_cells, header_cells)
        )
        if role == "education" and _is_test_score(header_values, records):
            header_cells = [""] * len(records)
            header_values = parse_scale_values(role, header_cells, ())
            demographics.notes.append(
                "the education field of the transcripts' headers appears to hold a test score such as the MoCA, so it "
                "was not read; give years of education in a table"
            )
        values: list = [
            table_value if cell else header_value
            for cell, table_value, header_value in zip(table_cells, table_values, header_values)
        ]
        unparsed = [
            f"{record.path} ({cell[:20]})"
            for record, value, table_cell, header_cell in zip(records, values, table_cells, header_cells)
            if value is None and not is_missing_number(cell := table_cell or header_cell)
        ]
        if unparsed:
            demographics.unparsed_fields.append(role)
            demographics.notes.append(_format_unparsed_note(role, unparsed))
        demographics.columns[role] = values if role == "sex" else [nan if value is None else value for value in values]
    return demographics


def _is_test_score(education_values: Sequence[object], records: Sequence[TranscriptRecord]) -> bool:
    """Return whether the headers' education field holds a cognitive score, as it does in some TalkBank corpora."""
    years = [value for value in education_values if isinstance(value, float) and not np.isnan(value)]
    is_baycrest = any(record.header.get("corpus", "").startswith("baycrest") for record in records)
    return bool(years) and (
        is_baycrest or sum(value > _MAX_USUAL_EDUCATION for value in years) > max(1, len(years) / 5)
    )


def _format_unparsed_note(role: str, unparsed: list[str]) -> str:
    expected = "female or male, or F or M" if role == "sex" else "a number from {1:g} to {2:g}".format(*_SCALES[role])
    examples = ", ".join(unparsed[:5]) + ", ..." * (len(unparsed) > 5)
    return (
        f"{role} was not read for {len(unparsed)} transcripts, and is treated as missing; "
        f"expected {expected}: {examples}"
    )


def parse_scale_values(role: str, cells: Sequence[str], missing_codes: Sequence[str]) -> list[float | None]:
    """Return each cell's age, education or MMSE: NaN if it is missing, and None if it is implausible."""
    scale = _SCALES[role]
    # `--is-missing 88` without a column refers to a test score, so it must not remove every age of 88.
    codes = {code for code in parse_option_values(missing_codes, role) if not scale.minimum <= code <= scale.maximum}
    codes |= {
        float(item.rpartition("=")[2]) for item in missing_codes if get_column_role(item.rpartition("=")[0]) == role
    }

    def parse_cell(cell: str) -> float | None:
        if is_missing_number(cell) or codes.intersection(parse_number_candidates(cell).values()):
            return nan
        match = scale.pattern.fullmatch(normalize_unicode(cell).strip())
        value = float(match[1].replace(",", ".")) if match else None
        return value if value is not None and scale.minimum <= value <= scale.maximum else None

    value_by_cell = {cell: parse_cell(cell) for cell in set(cells)}
    values = [value_by_cell[cell] for cell in cells]
    non_missing = [value for value in values if value is not nan]
    # A mostly implausible column has another unit or coding, so its other values are in range only by chance.
    if non_missing.count(None) > len(non_missing) / 2:
        return [nan if value is nan else None for value in values]
    return values


def parse_sex_values(cells: list[str]) -> list[str | None]:
    """Return `female`, `male` or None for each cell.

    `M` means male in a column with `F` or `W`, and female (mulher, mujer) in a column with `H`.
    """
    normalized = [normalize_unicode(cell).casefold().strip(" .") for cell in cells]
    observed_sexes = {_SEX_BY_LETTER[letter] for letter in set(normalized) & set(_SEX_BY_LETTER)}
    coding = _SEX_BY_WORD | _SEX_BY_LETTER
    if observed_sexes == {"female"}:
        coding["m"] = "male"
    elif observed_sexes == {"male"}:
        coding["m"] = "female"
    return list(map(coding.get, normalized))


def assign_target_values(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the continuous outcome of each included record.

    A record whose value is missing is excluded, and one whose value is implausible gets an error.
    """
    name, records, number_reader = manifest.spec.target, manifest.included_records, manifest.number_reader
    if not name:
        return manifest
    if get_column_role(name) == "sex":
        raise UserError(f"invalid --target {name!r}: the column is not numeric; use --label-column with --classes")
    if role := manifest.spec.variable_roles[name]:
        cells = [record.metadata.get(role) or record.header.get(role, "") for record in records]
        values = parse_scale_values(role, cells, number_reader.missing_codes)
    else:
        cells = get_variable_cells(records, name, "--target")
        values = number_reader.parse_column(name, cells)

    def assign_value(record: TranscriptRecord, cell: str, value: float | None) -> TranscriptRecord:
        if value is None:
            hint = (
                f"; if it is a missing-value code, pass --is-missing '{name}={cell}'"
                if parse_number_candidates(cell)
                else ""
            )
            return record.with_errors(f"the {name} value {cell[:20]!r} is not a plausible number{hint}")
        if not np.isnan(value):
            return replace(record, target_value=value)
        return record if record.errors else record.exclude(ExclusionReason.EMPTY_TARGET)

    manifest = manifest.with_included_records(map(assign_value, records, cells, values))
    if not manifest.included_records:
        raise UserError(f"no transcript has a value for {name}; correct --target, or pass --labels")
    return manifest


def add_covariates(
    table: pd.DataFrame, records: Sequence[TranscriptRecord], spec: CorpusSpec, number_reader: NumberReader
) -> dict[str, str]:
    """Add the covariates that `table` lacks to it in place, and return the column name of each covariate."""
    if spec.covariates:
        return add_variable_columns(table, records, spec, number_reader, "covariates")
    return {name: name for name in DEFAULT_COVARIATES if name != _get_target_role(spec) and table[name].nunique() > 1}


def _get_target_role(spec: CorpusSpec) -> str | None:
    return spec.target and (spec.variable_roles[spec.target] or spec.target.casefold())


def add_variable_columns(
    table: pd.DataFrame, records: Sequence[TranscriptRecord], spec: CorpusSpec, number_reader: NumberReader, option: str
) -> dict[str, str]:
    """Add the variables of `option` (`covariates` or `match`) to `table` in place, and return each one's column."""
    roles, target, columns = spec.variable_roles, _get_target_role(spec), {}
    for name in getattr(spec, option):
        if (get_column_role(name) or name.casefold()) == target and (
            not is_baseline_heading(name) or is_same_heading(name, spec.target or "")
        ):
            raise UserError(f"{name} is the target, so it cannot be a covariate; remove it from --covariates")
        columns[name] = roles[name] or f"covariate {name}"
        if columns[name] not in table:
            table[columns[name]] = _parse_covariate(
                get_variable_cells(records, name, f"--{option}"), name, number_reader
            )
        if table[columns[name]].nunique() < 2:
            raise UserError(
                f"the covariate {name} is missing or constant; "
                f"pass its column's exact heading to --{option}, or remove it from that option"
            )
    return columns


def get_variable_cells(records: Sequence[TranscriptRecord], name: str, option: str) -> list[str]:
    """Return each record's cell for the variable `name`, or raise a `UserError` that names `option` if none has one."""
    cells = [_get_variable_cell(record, name) for record in records]
    if all(cell is None for cell in cells):
        headings = dict.fromkeys(
            heading for record in records if record.metadata_row for heading in record.metadata_row.cells
        )
        raise UserError(f"no table or header has {name}; correct {option} (columns: {', '.join(headings) or 'none'})")
    return [cell or "" for cell in cells]


def _get_variable_cell(record: TranscriptRecord, name: str) -> str | None:
    """Return the table cell for `name` or, if it is empty, the header field. Return None if neither exists."""
    row = record.metadata_row
    sources = {**row.cells, **row.variable_cells} if row else {}, record.header.get("other", {})
    cells = [fields[heading] for fields in sources if (heading := find_heading(name, fields))]
    return next(filter(None, cells), "") if cells else None


def _parse_covariate(cells: list[str], name: str, number_reader: NumberReader) -> list[float | None] | list[str | None]:
    """Return `cells` either all as numbers or all as categories."""
    non_missing = [cell for cell in cells if not is_missing_number(cell)]
    non_numeric = [cell for cell in non_missing if not parse_number_candidates(cell)]
    if not non_numeric:
        return number_reader.parse_column(name, cells)
    if len(non_numeric) < len(non_missing) / 2:
        raise UserError(
            f"the covariate {name} is numeric but has the value {non_numeric[0][:20]!r}; fix or clear that cell"
        )
    categories = [None if is_missing(cell) else " ".join(cell.casefold().split()) for cell in cells]
    if len(set(categories)) > _MAX_CATEGORIES:
        raise UserError(f"the covariate {name} has more than {_MAX_CATEGORIES} categories; merge some of them")
    return categories
