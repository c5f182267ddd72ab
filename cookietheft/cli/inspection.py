"""The output of `cookietheft check`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cookietheft.corpora.corpus import Corpus, format_corpus_summary, get_class_names
from cookietheft.corpora.discovery import UNTRANSCRIBED_FORMAT
from cookietheft.corpora.loader import load_manifest
from cookietheft.corpora.metadata.levels import describe_variable_sources
from cookietheft.corpora.name_index import FILE_PREFIX, NameIndex
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.corpora.speech import extract_single_task, select_gem
from cookietheft.corpora.tasks import parse_task_option
from cookietheft.corpora.validation.confounds import Association
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.errors import UserError
from cookietheft.evaluation import cohort
from cookietheft.params import CorpusSpec
from cookietheft.runtime.files import InputFile
from cookietheft.schema import COUNT_COLUMNS, TIME_COLUMN
from cookietheft.transcripts.read import read_transcript_collection
from cookietheft.transcripts.transcript import Transcript

_DEFAULT_SPEAKER_SOURCE = "each transcript is a different participant, since no participant ids were found"


def build_inspection_json(corpus: Corpus) -> dict[str, Any]:
    """Return the summary of `corpus` that `check --json` prints."""
    manifest, transcripts = (
        corpus.manifest,
        [record.transcript for record in corpus.included_records if record.transcript],
    )
    return cohort.compute_cohort_counts(corpus.table, corpus.target) | {
        "excluded": len(corpus.exclusions),
        "layout": manifest.layout.name,
        "language": corpus.table["language"].iloc[0],
        "task": corpus.task,
        "tasks": corpus.tasks,
        "confounds": [association.name for association in corpus.associations if association.is_confound],
        "no_confounds": [association.name for association in corpus.associations if not association.is_confound],
        "formats": dict(Counter(transcript.format for transcript in transcripts)),
        "person": manifest.speaker_source or _DEFAULT_SPEAKER_SOURCE,
        "participants": dict(Counter(transcript.participant for transcript in transcripts)),
        "other_speakers": dict(
            Counter(name for transcript in transcripts for name in _list_other_speakers(transcript))
        ),
        "labels": {name: _count_labels(corpus, label) for label, name in get_class_names(corpus).items()},
        "covariates": list(corpus.covariates),
        **({"time_source": corpus.time_scale.source} if corpus.time_scale else {}),
        "sources": {
            name: counts
            for name, counts in describe_variable_sources(manifest).items()
            if name not in corpus.table or corpus.table[name].notna().any()
        },
        "tables": [
            {"name": columns.table.name, "used": columns.heading_by_role, "ignored": columns.ignored_headings}
            for columns in manifest.column_mappings
        ],
        "recordings": {
            "with_transcript": manifest.paired_count,
            "to_transcribe": len(corpus.untranscribed_records),
            "unused": list(manifest.unpaired_recordings),
        },
        "not_speech": _summarize_omissions(transcripts),
        "notes": corpus.notes,
        "near_duplicates": _list_near_duplicates(corpus),
        "left_out": [{"file": name, "reason": reason, "detail": detail} for name, reason, detail in corpus.exclusions],
        "not_transcripts": list(manifest.ignored_files),
    }


def _list_other_speakers(transcript: Transcript) -> list[str]:
    return sorted({utterance.speaker for utterance in transcript.utterances} - {transcript.participant})


def _summarize_omissions(transcripts: Sequence[Transcript]) -> dict[str, dict[str, Any]]:
    """Return, for each kind of non-speech text, its count, its number of files and its most frequent values."""
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    files: Counter[str] = Counter()
    for transcript in transcripts:
        files.update({kind for kind, _ in transcript.omitted})
        for kind, text in transcript.omitted:
            texts[kind][" ".join(text.split())[:40]] += 1
    return {
        kind: {"count": counts.total(), "files": files[kind], "commonest": dict(counts.most_common(6))}
        for kind, counts in texts.items()
    }


def format_inspection_text(corpus: Corpus) -> str:
    """Return the summary of `corpus` that `check` prints."""
    words, summary = corpus.table["words"], build_inspection_json(corpus)
    task = f" Task: {corpus.tasks[0]}." if corpus.tasks else ""
    if len(corpus.tasks) > 1:
        task_counts = corpus.table["task"].value_counts().to_dict()
        visit_count = len(aggregate_by_visit(corpus.table))
        task = f" Tasks, each with a separate model: {_format_counts(task_counts)}, from {visit_count} visits."
    layout = corpus.manifest.layout.display_name
    lines = [
        format_corpus_summary(corpus),
        f"Layout: {layout}. Language: {summary['language']}.{task} Formats: {_format_counts(summary['formats'])}.",
        *(f"Labels of the {name}: {_format_counts(labels)}." for name, labels in summary["labels"].items()),
        *(f"Source of {name}: {_format_counts(counts)}." for name, counts in summary["sources"].items()),
        f"Covariates: {', '.join(summary['covariates']) or 'none'}.",
        *map(_format_association, corpus.associations),
        f"Participant ids: {summary['person']}.",
        *_format_repeat_visits(corpus),
        f"Participant's speaker label: {_format_counts(summary['participants'])}.",
        f"Other speakers: {_format_counts(summary['other_speakers']) or 'none'}.",
        *_format_recording_counts(summary["recordings"]),
        *map(_format_table_usage, summary["tables"]),
        f"Participant words per transcript: {words.min()} to {words.max()}, median {words.median():.0f}.",
        "",
        cohort.describe_cohort(corpus.table, corpus.target).map(str).to_string(),
    ]
    sections = {
        "Not read as speech": [
            f"{kind}s: "
            f"{omission['count']} in {omission['files']} files, most often {_format_counts(omission['commonest'])}"
            for kind, omission in summary["not_speech"].items()
        ],
        "Notes": corpus.notes,
        "Near-duplicates, whose speakers are kept in one fold": [", ".join(ids) for ids in summary["near_duplicates"]],
        "Excluded": [
            f"{name}: {reason} ({detail})" if detail else f"{name}: {reason}"
            for name, reason, detail in corpus.exclusions
        ],
        "Ignored files (not transcripts)": corpus.manifest.ignored_files,
    }
    for title, items in sections.items():
        lines += ["", f"{title} ({len(items)}):", *(f"  {item}" for item in items)] if items else []
    return "\n".join(lines)


def _count_labels(corpus: Corpus, label: int) -> dict[str, int]:
    records = (record for record in corpus.included_records if record.label == label)
    return dict(Counter(f"{record.diagnosis} by {record.label_source}" for record in records))


def _format_counts(counts: dict[str, int]) -> str:
    most_common = Counter(counts).most_common(6)
    overflow = f", and {len(counts) - 6} more" if len(counts) > 6 else ""
    return ", ".join(f"{name} ({count})" for name, count in most_common) + overflow


def _format_repeat_visits(corpus: Corpus) -> list[str]:
    if not corpus.time_scale:
        return []
    times = corpus.table[TIME_COLUMN]
    untimed = f" {times.isna().sum()} transcripts have no time, and are left out of the analysis of change."
    return [
        f"Repeat visits: {corpus.table['speaker'][times > 0].nunique()} participants, timed by "
        f"{corpus.time_scale.description}, up to {times.max():.3g} {corpus.time_scale.unit}s after the first."
        + untimed
        * times.hasnans
    ]


def _format_recording_counts(counts: dict[str, Any]) -> list[str]:
    text = (
        f"Recordings: {counts['with_transcript']} have a transcript, which is read instead; "
        f"{counts['to_transcribe']} will be transcribed; {len(counts['unused'])} are not used."
    )
    return [text] if any(counts.values()) else []


def _format_association(association: Association) -> str:
    finding = "CONFOUND: it is associated" if association.is_confound else "No association was detected"
    counts = _format_counts(association.values.value_counts().to_dict())
    return f"Checked {association.name}: {counts}. {finding} with the outcome."


def _format_table_usage(table: dict[str, Any]) -> str:
    used_columns = ", ".join(f"{heading!r} as the {role}" for role, heading in table["used"].items())
    other_columns = ", ".join(map(repr, table["ignored"]))
    return f"{table['name']}: used {used_columns}" + (
        f"; kept {other_columns} for --where and `cookietheft export`." if other_columns else "."
    )


def _list_near_duplicates(corpus: Corpus) -> list[list[str]]:
    table = corpus.table
    merged = table[table["group"].isin(table["group"][table["group"] != table["speaker"]])]
    return [rows["id"].tolist() for _, rows in merged.groupby("group")]


def format_parsed_transcript(name: str, spec: CorpusSpec) -> str:
    """Return the text that the models read from one file, even if it has no label or other files have errors."""
    is_single_file = spec.path == Path(name).expanduser().resolve()
    records = _read_single_file(spec) if is_single_file else load_manifest(spec).records
    record = records[0] if is_single_file else _find_record(name, records, spec)
    if record.transcript and record.transcript.format == UNTRANSCRIBED_FORMAT:
        raise UserError(f"{record.path} is a recording; run `cookietheft transcribe` to get its transcript")
    task = "all" if len(parse_task_option(spec.task)) > 1 else spec.task
    record = extract_single_task(record, select_gem(records, task), spec.times)
    if not record.speech_rows or record.transcript is None:
        raise UserError(
            f"{record.path}: {next(iter(record.errors), 'the transcript does not contain the requested task')}"
        )
    [row] = record.speech_rows
    counts = ", ".join(f"{row[key]} {key}" for key in COUNT_COLUMNS)
    lines = [
        f"{record.path}: {record.transcript.format}. The participant is {record.transcript.participant}: {counts}."
    ]
    lines += [f"Not read as speech ({kind}): {text}" for kind, text in dict.fromkeys(record.transcript.omitted)]
    lines += [f"Warning: {warning}." for warning in record.transcript.warnings]
    lines += [f"\n{speech}:\n{row[speech]}" for speech in ("participant", "interviewer", "dialogue")]
    return "\n".join(lines)


def _read_single_file(spec: CorpusSpec) -> list[TranscriptRecord]:
    if not spec.path.is_file():
        raise UserError(f"{spec.path} is not a file; correct --show, or pass the --corpus that contains it")
    return list(
        map(
            TranscriptRecord.from_read_result,
            read_transcript_collection([InputFile.from_path(spec.path)], spec.read_options),
        )
    )


def _find_record(name: str, records: Sequence[TranscriptRecord], spec: CorpusSpec) -> TranscriptRecord:
    if (path := Path(name).resolve()).is_relative_to(spec.path):
        name = path.relative_to(spec.path).as_posix()
    matches = NameIndex(records).find_unambiguous_records(FILE_PREFIX + name)
    if len(matches) != 1:
        raise UserError(
            f"{spec.path} has {len(matches)} transcripts named {name}; pass --show a path that includes the directory"
        )
    return matches[0]
