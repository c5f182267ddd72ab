"""`check --write-table`: export of the corpus table, with partial results if the corpus fails validation."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cookietheft.corpora.loader import SELECTION_PHASES, load_manifest
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.columns import PROBLEM_COLUMN
from cookietheft.corpora.metadata.corpus_table import build_table_row, get_raw_person_ids
from cookietheft.corpora.record import ExclusionReason, RecordExclusion
from cookietheft.corpora.speaker_ids import AmbiguousSpeakersError
from cookietheft.corpora.validation import leakage
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.runtime.outputs import record_output, write_output
from cookietheft.runtime.spreadsheets import UTF8_BOM, format_csv


def write_corpus_table(path: Path, spec: CorpusSpec, excluded: Collection[str]) -> None:
    """Write the corpus table as CSV. An existing file may contain corrections, so it is never overwritten."""
    if path.suffix.lower() != ".csv":
        raise UserError(f"invalid --write-table {path.name!r}: expected a CSV file name, such as {path.stem}.csv")
    write_output(path, UTF8_BOM + format_csv(build_corpus_table(spec, excluded)), "--write-table")
    record_output(path, is_editable=True)


def build_corpus_table(spec: CorpusSpec, excluded: Collection[str] = ()) -> pd.DataFrame:
    """Return a table with one row per file. An ambiguous cell is empty, and the last column gives the reason."""
    spec = spec.model_copy(update={"where": []})  # unfiltered, so that the table can be used with any --where
    manifest, column_errors = _load_with_fallback(spec)
    manifest = replace(manifest, unmatched_exclusions=tuple(excluded))
    try:
        for phase in SELECTION_PHASES:  # the phases before a failure still fill their cells
            manifest = phase(manifest)
    except AmbiguousSpeakersError as error:
        column_errors["person"] = str(error)
    except UserError as error:
        column_errors.setdefault("label", str(error))
        manifest = manifest.with_records(
            replace(record, diagnosis=record.metadata.get("label") or record.header.get("diagnosis"))
            for record in manifest.records
        )
    excluded_by_name = RecordExclusion(ExclusionReason.BY_NAME)
    records = [
        record for record in manifest.records if not record.is_orphan_row and record.exclusion != excluded_by_name
    ]
    if not manifest.speaker_source and "person" not in column_errors:
        try:
            leakage.validate_distinct_people([record for record in records if not record.exclusion] or records)
        except AmbiguousSpeakersError as error:
            column_errors["person"] = str(error)
    rows = []
    for record, person in zip(records, get_raw_person_ids(records)):
        is_person_known = "person" not in column_errors and (record.speaker or not manifest.speaker_source)
        reasons = [*record.errors, *dict.fromkeys(column_errors.values())]
        rows.append(
            build_table_row(record) | {"person": person if is_person_known else "", PROBLEM_COLUMN: ". ".join(reasons)}
        )
    table = pd.DataFrame(rows).fillna("")
    empty_columns = [] if table["recording"].any() else ["recording"]
    return table[[*table.columns.drop([PROBLEM_COLUMN, *empty_columns]), PROBLEM_COLUMN]]


def _load_with_fallback(spec: CorpusSpec) -> tuple[CorpusManifest, dict[str, str]]:
    """Return the manifest, and the error message for each column that could not be determined.

    If loading fails, it is retried without the label table and the other join options.
    """
    try:
        return load_manifest(spec), {}
    except UserError as error:
        errors = dict.fromkeys(["label", "person"] if spec.speaker_id or spec.person_column else ["label"], str(error))
    join_options = ("labels", "speaker_id", "file_column", "person_column", "label_column")
    manifest = load_manifest(spec.model_copy(update=dict.fromkeys(join_options) | {"sheet": []}))
    return replace(manifest, spec=spec), errors
