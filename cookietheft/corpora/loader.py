"""Loading a corpus, as a sequence of phases that each take a manifest and return a new one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from cookietheft.corpora import filters, speakers, speech
from cookietheft.corpora.conditions import FilterError
from cookietheft.corpora.corpus import Corpus, build_corpus, select_matched_sample
from cookietheft.corpora.discovery import discover_files, resolve_recordings
from cookietheft.corpora.labels import assign_labels
from cookietheft.corpora.manifest import CorpusManifest, Phase, Transcriptions
from cookietheft.corpora.metadata import levels, variables
from cookietheft.corpora.metadata.join_phase import join_metadata
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.corpora.validation import leakage, plausibility
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.transcripts.read import pause_garbage_collection

_MAX_NAMED_FILES, _MAX_ERROR_LINES = 5, 40
_CORPUS_TABLE_HINT = (
    "Alternatively, add `--write-table corpus.csv` to `cookietheft check`, correct that table, and pass it as --labels"
)

METADATA_PHASES: tuple[Phase, ...] = (
    speakers.assign_speakers_from_paths,
    join_metadata,
    speakers.assign_speakers_from_metadata,
    levels.resolve_value_levels,
    resolve_recordings,
    filters.filter_by_task_name,
)
SELECTION_PHASES: tuple[Phase, ...] = (
    filters.exclude_named_files,
    filters.filter_by_metadata,
    assign_labels,
    filters.filter_by_label,
    filters.ignore_other_documents,
    speakers.resolve_speakers,
    filters.exclude_named_people,
)
CONTENT_PHASES: tuple[Phase, ...] = (
    variables.assign_target_values,
    speech.extract_speech,
    plausibility.exclude_exact_copies,
    speech.detect_language,
)


@pause_garbage_collection()
def read_corpus(
    spec: CorpusSpec, excluded: Collection[str] = (), transcriptions: Transcriptions | None = None
) -> Corpus:
    """Return the corpus that `spec` describes, without the files and people named in `excluded`.

    The errors of all transcripts are raised together. Without `transcriptions`, only the labels and speakers of
    recordings are validated.
    """
    with _suggest_corpus_table(spec):
        manifest = select_records(load_manifest(spec, transcriptions), excluded)
    manifest = _apply_phases(manifest, CONTENT_PHASES)
    validate_manifest(manifest)
    corpus = build_corpus(manifest)
    return select_matched_sample(corpus) if spec.match else corpus


def load_manifest(spec: CorpusSpec, transcriptions: Transcriptions | None = None) -> CorpusManifest:
    """Return every transcript of a corpus with its metadata, before labels are assigned."""
    return _apply_phases(discover_files(spec, transcriptions), METADATA_PHASES)


def select_records(manifest: CorpusManifest, excluded: Collection[str] = ()) -> CorpusManifest:
    """Return `manifest` with labels and final speakers, and with the filters and `excluded` applied."""
    return _apply_phases(replace(manifest, unmatched_exclusions=tuple(excluded)), SELECTION_PHASES)


def validate_manifest(manifest: CorpusManifest) -> None:
    """Raise if an included record has an error, if none is left, or if repeat visits appear to be separate people."""
    spec = manifest.spec
    with _suggest_corpus_table(spec):
        _validate_records(manifest)
    if not manifest.speech_rows:
        raise UserError(f"every transcript in {spec.path} was excluded; check --cases, --controls, --task and --where")
    with _suggest_corpus_table(spec):
        plausibility.validate_id_spellings(manifest.included_records)
    if not manifest.speaker_source:
        with _suggest_corpus_table(spec):
            leakage.validate_distinct_people(manifest.included_records)


def _apply_phases(manifest: CorpusManifest, phases: Iterable[Phase]) -> CorpusManifest:
    for phase in phases:
        manifest = phase(manifest)
    return manifest


def _validate_records(manifest: CorpusManifest) -> None:
    """Raise with the errors of all included records. An error that many files share is reported once."""
    records_by_error: dict[str, list[TranscriptRecord]] = defaultdict(list)
    for record in manifest.included_records:
        for error in record.errors:
            records_by_error[error].append(record)
    lines = []
    for error, records in records_by_error.items():
        paths = [
            f"{record.path} (row {record.metadata_row.row_number})"
            if record.is_orphan_row and record.metadata_row
            else str(record.path)
            for record in records
        ]
        if len(paths) <= _MAX_NAMED_FILES:
            lines += [f"  {path}: {error}" for path in paths]
        else:
            noun = "rows" if records[0].is_orphan_row else "files"
            lines.append(f"  {len(paths)} {noun} ({', '.join(paths[:_MAX_NAMED_FILES])} and more): {error}")
    if lines:
        truncated_lines = lines if len(lines) <= _MAX_ERROR_LINES else [*lines[:_MAX_ERROR_LINES], "  and more"]
        raise UserError(
            f"the corpus has {len(lines)} problem{'s' * (len(lines) > 1)}. Fix each, or exclude its file "
            "with --exclude NAME (in a study, a line of data/exclude.txt):\n" + "\n".join(truncated_lines)
        )


@contextmanager
def _suggest_corpus_table(spec: CorpusSpec) -> Iterator[None]:
    """Append to an error about speakers, labels or joins the hint that a corpus table resolves all of them."""
    try:
        yield
    except UserError as error:
        if isinstance(error, FilterError) or not spec.path.exists():
            raise
        separator = "\n" if "\n" in str(error) else " "
        raise type(error)(f"{error}.{separator}{_CORPUS_TABLE_HINT}") from None
