"""The phases of corpus loading that extract each record's speech for the requested tasks, and its language."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cookietheft.corpora import tasks
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.schema import VISIT_KEY_COLUMN
from cookietheft.transcripts.language import (
    detect_script,
    get_expected_script,
    infer_corpus_language,
    normalize_language_code,
)


def extract_speech(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the tasks to read, and with each included record's row of speech for each task."""
    spec = manifest.spec
    task_names = tasks.list_task_names(manifest.included_records, spec.task)
    if len(task_names) > 1:
        records = _extract_multiple_tasks(manifest.included_records, task_names, spec)
        return replace(manifest.with_included_records(records), task_names=tuple(task_names))
    gem = select_gem(manifest.included_records, spec.task)
    records = [extract_single_task(record, gem, spec.times) for record in manifest.included_records]
    return replace(manifest.with_included_records(records), gem=gem, task_names=(gem,) if gem else tuple(task_names))


def detect_language(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with the corpus's language, and with an error for each transcript in another language."""
    rows, requested = manifest.speech_rows, manifest.spec.language
    header_languages = [normalize_language_code(record.header.get("language", "")) for record, _ in rows]
    sample = " ".join(row["dialogue"][:100] for _, row in rows[:: len(rows) // 200 + 1])
    language = normalize_language_code(requested or infer_corpus_language(header_languages, sample))
    scripts = [detect_script(row["dialogue"]) for _, row in rows]
    main_script = next((script for script, _ in Counter(filter(None, scripts)).most_common(1)), None)
    if main_script and get_expected_script(language) not in (None, main_script):
        raise UserError(
            f"the language is {language}, but the transcripts are in {main_script} script; correct --language"
        )
    errors = {}
    for (record, _), header_language, script in zip(rows, header_languages, scripts):
        if script not in (None, main_script):
            errors[record] = (
                f"the transcript is in {script} script, but the corpus is in {main_script} script; "
                "check its language and encoding"
            )
        elif header_language not in ("", language) and not requested:
            errors[record] = (
                f"the header specifies the language {header_language}, but the corpus is in {language}; "
                "pass --language if the header is wrong"
            )
    records = (record.with_errors(errors[record]) if record in errors else record for record in manifest.records)
    return replace(manifest.with_records(records), language=language)


def select_gem(records: Sequence[TranscriptRecord], task: str | None) -> str | None:
    """Return the CHAT gem to which `records` are restricted for `task`, or None to keep whole transcripts."""
    return tasks.select_task({gem for record in records if record.transcript for gem in record.transcript.gems}, task)


def extract_single_task(record: TranscriptRecord, gem: str | None, use_times: bool) -> TranscriptRecord:
    """Return `record` with `speech_rows` set for `gem`. It is excluded if it lacks that task, and keeps any error."""
    if record.transcript is None:
        return record
    if tasks.get_task_gems(record.transcript, gem) == set():
        return record.exclude(ExclusionReason.OTHER_TASK)
    try:
        return replace(record, speech_rows=(tasks.build_transcript_row(record.transcript, gem, use_times),))
    except UserError as error:
        return record.with_errors(str(error))


def _extract_multiple_tasks(
    records: Sequence[TranscriptRecord], task_names: Sequence[str], spec: CorpusSpec
) -> list[TranscriptRecord]:
    """Return `records` with a speech row, including the task and the visit id, for each task that they contain."""
    if not spec.task:  # the tasks come from the table
        records = [
            record
            if "task" in record.metadata or record.errors
            else record.with_errors("the transcript has no task in the table")
            for record in records
        ]
    records = [_extract_record_tasks(record, task_names, spec.times) for record in records]
    pairs = [(record, row["task"]) for record in records for row in record.speech_rows]
    absent = [task for task in task_names if task not in {task for _, task in pairs}]
    if absent and not any(record.errors for record in records):
        raise tasks.build_missing_task_error(absent[0])
    visit_error_pairs = iter(tasks.compute_visit_ids([record for record, _ in pairs], [task for _, task in pairs]))
    updated = []
    for record in records:
        record_visits = [next(visit_error_pairs) for _ in record.speech_rows]
        rows = tuple(
            row | {VISIT_KEY_COLUMN: visit_id} for row, (visit_id, _) in zip(record.speech_rows, record_visits)
        )
        updated.append(replace(record, speech_rows=rows).with_errors(*(error for _, error in record_visits if error)))
    return updated


def _extract_record_tasks(record: TranscriptRecord, task_names: Sequence[str], use_times: bool) -> TranscriptRecord:
    if record.transcript is None:
        return record
    try:
        gems = tasks.map_tasks_to_gems(record.transcript, record.path, record.metadata.get("task"), task_names)
        rows = tuple(
            tasks.build_transcript_row(record.transcript, gem, use_times) | {"task": task} for task, gem in gems.items()
        )
    except UserError as error:
        return record.with_errors(str(error))
    return replace(record, speech_rows=rows) if rows or record.errors else record.exclude(ExclusionReason.OTHER_TASK)
