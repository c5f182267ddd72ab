"""Assigning each transcript's class from its table row, its header or its directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cookietheft.corpora.classes import ClassMapping, is_other_diagnosis
from cookietheft.corpora.layouts import Layout
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.joins import MATCHED_ONLY_HINT
from cookietheft.corpora.metadata.tables import get_column_role
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.params import CorpusSpec

_NOT_IN_TABLE_ERROR = f"the transcript is not in the table; {MATCHED_ONLY_HINT}"


def assign_labels(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with each record's label. Where one is required, a record without it is excluded or invalid."""
    records, layout, spec, classes = manifest.records, manifest.layout, manifest.spec, manifest.classes
    requires_labels = spec.needs_labels
    source_labels = {
        "table": [record.metadata.get("label") for record in records],
        "header": [record.header.get("diagnosis") for record in records],
        "folder": _get_directory_labels(records, classes),
    }
    # A column such as `Converted` is not a diagnosis, so headers and directories cannot be compared with it.
    if spec.label_column and get_column_role(spec.label_column) != "label":
        source_labels = {"table": source_labels["table"]}
    # Only sources that cover several classes count, in this order, so a directory named `transcripts` is ignored.
    deciding_sources = [source for source, labels in source_labels.items() if classes.has_multiple_classes(labels)]
    if manifest.has_corpus_table or spec.label_column:
        deciding_sources = ["table"]
    # If most transcripts failed to join or parse, their errors explain the missing labels.
    transcript_errors = [bool(record.errors) for record in records if not (record.is_orphan_row or record.exclusion)]
    if requires_labels and 2 * sum(transcript_errors) <= len(transcript_errors):
        sources = deciding_sources if manifest.has_corpus_table or spec.label_column else source_labels
        is_table_only_source = any(source_labels["table"]) and not any(
            map(classes.has_multiple_classes, source_labels.values())
        )
        classes.validate_labels_present(
            label for source in (["table"] if is_table_only_source else sources) for label in source_labels[source]
        )
    if not layout.uses_directory_labels(classes):
        source_labels.pop("folder", None)
    deciding_sources = [
        source for source in deciding_sources or (source_labels if requires_labels else ()) if source in source_labels
    ]
    for source in deciding_sources if requires_labels else ():
        classes.validate_numeric_codes(
            label for label, record in zip(source_labels[source], records) if not record.exclusion
        )
    label_counts = Counter(label for source in deciding_sources for label in source_labels[source])
    updated_records, notes = [], list(manifest.notes)
    for index, original in enumerate(records):
        labels_by_source = {source: label for source, labels in source_labels.items() if (label := labels[index])}
        record = _apply_label(original, labels_by_source, deciding_sources, classes)
        if record.exclusion or not requires_labels:
            pass
        elif record.diagnosis is None:
            record = _handle_missing_label(record, layout, spec)
        elif record.label is None:
            may_be_typo = label_counts[record.diagnosis] == 1 and not layout.is_release
            record = _handle_other_diagnosis(record, record.diagnosis, may_be_typo, classes)
        elif spec.labels and not layout.is_release and record.metadata_row is None:
            record = record.with_errors(_NOT_IN_TABLE_ERROR)
        elif layout.reports_label_conflicts:
            conflicts = [
                f"the label is {record.diagnosis} in the {record.label_source}, but {label} in the {source}"
                for source, label in labels_by_source.items()
                if classes.get_class_or_default(label) not in (None, record.label)
                and (source in deciding_sources or not label.isdigit())
            ]
            if conflicts and manifest.has_corpus_table:
                notes += [f"{record.path}: {conflict}; the table takes precedence" for conflict in conflicts]
            elif conflicts:
                record = replace(record, diagnosis=None).with_errors(*conflicts)
        updated_records.append(record)
    return replace(manifest, records=tuple(updated_records), notes=tuple(notes))


def has_labels_outside_tables(manifest: CorpusManifest) -> bool:
    """Return whether the headers or the directory names cover several classes."""
    records, classes = manifest.records, manifest.classes
    header_labels = [record.header.get("diagnosis") for record in records]
    return any(map(classes.has_multiple_classes, (header_labels, _get_directory_labels(records, classes))))


def _apply_label(
    record: TranscriptRecord, labels_by_source: dict[str, str], sources: list[str], classes: ClassMapping
) -> TranscriptRecord:
    """Return `record` with the label from the first of `sources` that has one."""
    if record.partition == "test":  # ADReSS's test labels are 0 and 1, and only its table has them
        diagnosis = labels_by_source.get("table")
        label = (
            classes.get_class_or_default(diagnosis)
            if diagnosis in ("0", "1") or not classes.requested_labels[1]
            else classes.get_class(diagnosis)
        )
        return replace(record, label_source="table", diagnosis=diagnosis, label=label)
    source = next((source for source in sources if source in labels_by_source), None)
    diagnosis = labels_by_source.get(source or "")
    return replace(record, label_source=source, diagnosis=diagnosis, label=classes.get_class(diagnosis))


def _handle_other_diagnosis(
    record: TranscriptRecord, diagnosis: str, may_be_typo: bool, classes: ClassMapping
) -> TranscriptRecord:
    if may_be_typo and (similar_label := classes.find_similar_label(diagnosis)):
        error = f"only this transcript has the label {diagnosis[:30]!r}, which may be a typo for {similar_label}"
        return replace(record, diagnosis=None).with_errors(error)
    return record.exclude(ExclusionReason.OTHER_DIAGNOSIS, diagnosis)


def _handle_missing_label(record: TranscriptRecord, layout: Layout, spec: CorpusSpec) -> TranscriptRecord:
    if record.errors:  # a file that could not be parsed may have a label in its header
        return record
    if layout.allows_unlabelled(record, has_label_table=bool(spec.labels)):
        return record.exclude(ExclusionReason.UNLABELLED_IN_RELEASE)
    if record.metadata_row and spec.label_column and get_column_role(spec.label_column) != "label":
        return record.exclude(ExclusionReason.EMPTY_LABEL)
    if record.metadata_row:
        return record.with_errors("the transcript is not labelled in the table")
    return record.with_errors(
        _NOT_IN_TABLE_ERROR if spec.labels else "the transcript has no label in its header or directory name"
    )


def _get_directory_labels(records: Sequence[TranscriptRecord], classes: ClassMapping) -> list[str | None]:
    """Return each record's directory label.

    That is the nearest ancestor that names a diagnosis or has a sibling that does, or else the parent directory.
    """

    def is_diagnosis(directory: str) -> bool:
        if directory.isdigit():  # a directory named 0 or 1 may be a visit
            return classes.is_requested_label(directory)
        return classes.get_class_or_default(directory) is not None or is_other_diagnosis(directory)

    paths = {record.path.parts[:-1] for record in records}
    diagnosis_parents = {
        path[:depth] for path in paths for depth, directory in enumerate(path) if is_diagnosis(directory)
    }

    def select_label(path: tuple[str, ...]) -> str | None:
        diagnoses = [directory for depth, directory in enumerate(path) if path[:depth] in diagnosis_parents][::-1]
        if diagnoses and classes.get_class(diagnoses[0]) is None:  # an outer directory may be a requested class
            return next(filter(classes.is_requested_label, diagnoses), diagnoses[0])
        return next(iter(diagnoses or path[-1:]), None)

    labels = {path: select_label(path) for path in paths}
    return [labels[record.path.parts[:-1]] for record in records]
