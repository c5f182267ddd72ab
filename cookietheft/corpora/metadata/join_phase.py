"""The phase of corpus loading that joins the label table and a release's tables to the transcripts."""

from dataclasses import replace

from cookietheft.corpora.labels import has_labels_outside_tables
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.columns import ColumnMapping
from cookietheft.corpora.metadata.joins import UnmatchedTableError, join_table
from cookietheft.corpora.metadata.tables import Table
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.errors import UserError


def join_metadata(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with each record's metadata row, and with a record for each row that has no transcript."""
    spec, label_table = manifest.spec, manifest.label_table
    orphans: list[TranscriptRecord] = []
    if label_table:
        manifest, orphans = _join_label_table(manifest, label_table)
        if label_table.is_corpus_table:
            return manifest.with_records([*manifest.records, *orphans])
    for table in manifest.layout.tables:
        if spec.labels and table.name.rpartition("/")[2] == spec.labels.name:
            continue
        columns = ColumnMapping.from_spec(table, spec, ())
        try:
            columns, records, table_orphans = join_table(columns, manifest)
        except UnmatchedTableError:  # it describes a part of the release that was not downloaded
            continue
        manifest = replace(manifest, records=tuple(records), column_mappings=(*manifest.column_mappings, columns))
        orphans += table_orphans
    if spec.matched_only and orphans:
        note = f"{len(orphans)} rows of the release's tables have no transcript"
        return replace(manifest, notes=(*manifest.notes, note))
    return manifest.with_records([*manifest.records, *orphans]) if manifest.layout.reports_orphan_rows else manifest


def _join_label_table(manifest: CorpusManifest, table: Table) -> tuple[CorpusManifest, list[TranscriptRecord]]:
    """Return the joined manifest, and a record for each row of `table` that has no transcript."""
    spec, is_custom = manifest.spec, not manifest.layout.is_release
    columns = ColumnMapping.from_spec(table, spec, ("file", "person", "label"))
    columns, records, orphans = join_table(columns, manifest)
    if "label" not in columns.roles and is_custom and spec.needs_labels and not has_labels_outside_tables(manifest):
        raise UserError(f"{table.name} has no recognized label column; specify it with --label-column")
    if table.is_corpus_table or (spec.matched_only and is_custom):
        records = [
            joined.exclude(ExclusionReason.NOT_IN_TABLE) if joined.metadata_row is original.metadata_row else joined
            for original, joined in zip(manifest.records, records)
        ]
    manifest = replace(manifest, records=tuple(records), column_mappings=(*manifest.column_mappings, columns))
    if spec.matched_only and orphans:
        return replace(manifest, notes=(*manifest.notes, f"{len(orphans)} rows of {table.name} have no transcript")), []
    return manifest, orphans
