"""The phases of corpus loading that exclude records: by name, by task, by `--where` and by file type."""

from collections.abc import Collection
from dataclasses import replace

from cookietheft.corpora import conditions, identifiers, tasks
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.name_index import PERSON_PREFIX, NameIndex
from cookietheft.corpora.record import ExclusionReason, RecordExclusion
from cookietheft.schema import RECORDING_SUFFIXES


def filter_by_task_name(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the files of other tasks excluded, where file names or a table identify the task."""
    if not manifest.layout.selects_task_by_name:
        return manifest
    return manifest.with_records(tasks.exclude_other_tasks(manifest.records, manifest.spec.task))


def exclude_named_files(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the named files excluded, so that their labels need not be valid.

    The ids of people stay unmatched, since which person an id means can depend on the labels.
    """
    ids = {record.speaker for record in manifest.records}
    bare_names = (name for name in manifest.unmatched_exclusions if not identifiers.has_extension(name))
    person_names = {
        name for name in bare_names if name.startswith(PERSON_PREFIX) or identifiers.normalize_identifier(name) in ids
    }
    return _exclude_names(manifest, [name for name in manifest.unmatched_exclusions if name not in person_names])


def exclude_named_people(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with every remaining name excluded, now that speakers are final."""
    return _exclude_names(manifest, manifest.unmatched_exclusions)


def filter_by_metadata(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the `--where` conditions applied that need no label from a directory or header."""
    return _apply_conditions(manifest, is_label_condition=False)


def filter_by_label(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the `--where` conditions applied that `filter_by_metadata` could not apply."""
    return _apply_conditions(manifest, is_label_condition=True)


def ignore_other_documents(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` without the unlabelled files of a type that no labelled file has, such as a protocol."""
    labelled_suffixes = {
        record.path.suffix.lower() for record in manifest.records if record.diagnosis or record.metadata_row
    }
    if manifest.layout.is_release or not labelled_suffixes:
        return manifest
    suffixes = {".cha", ".txt", *RECORDING_SUFFIXES, *labelled_suffixes}
    ignored = {record.path for record in manifest.records if record.path.suffix.lower() not in suffixes}
    return replace(
        manifest,
        records=tuple(record for record in manifest.records if record.path not in ignored),
        ignored_files=(*manifest.ignored_files, *sorted(map(str, ignored))),
    )


def _exclude_names(manifest: CorpusManifest, requested: Collection[str]) -> CorpusManifest:
    if not requested:
        return manifest
    index = NameIndex(manifest.records)
    matches = {name: index.find_unambiguous_records(name) for name in requested}
    excluded, status = set().union(*matches.values()), RecordExclusion(ExclusionReason.BY_NAME)
    return replace(
        manifest,
        records=tuple(
            replace(record, exclusion=status) if record in excluded else record for record in manifest.records
        ),
        unmatched_exclusions=tuple(name for name in manifest.unmatched_exclusions if not matches.get(name)),
    )


def _apply_conditions(manifest: CorpusManifest, *, is_label_condition: bool) -> CorpusManifest:
    for condition in map(conditions.Condition.parse, manifest.spec.where):
        if condition.requires_assigned_labels(manifest.records) == is_label_condition:
            manifest = manifest.with_records(
                conditions.apply_condition(manifest.records, condition, manifest.number_reader)
            )
    return manifest
