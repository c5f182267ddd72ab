"""Identifying a transcript's task from its CHAT gems (task markers), its table row or its path."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import normalize_label
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.errors import UserError
from cookietheft.transcripts.transcript import Transcript

_MAX_TASKS = 12


def parse_task_option(task: str | None) -> list[str]:
    """Return the unique task names in the value of `--task`, without `all`."""
    names = dict.fromkeys(name.strip() for name in (task or "").split(","))
    return [name for name in names if name not in ("", "all")]


def find_matching_gems(task: str, gems: Iterable[str]) -> set[str]:
    """Return the gems that match `task`: `cookie` matches `Cookies` or, if no gem matches in full, `Cookie_Theft`."""
    gems, normalized_task = set(gems), normalize_label(task)
    return {gem for gem in gems if normalize_label(gem) == normalized_task} or {
        gem for gem in gems if normalize_label(gem).startswith(normalized_task)
    }


def select_task(gems: set[str], task: str | None) -> str | None:
    """Return the task name to match against `gems`, or None to keep whole transcripts."""
    if (
        not gems
        or task == "all"
        or (task is None and len(set(map(normalize_label, gems))) == 1 and not find_matching_gems("cookie", gems))
    ):
        return None
    if not find_matching_gems(task or "cookie", gems):
        raise UserError(
            f"no task matches {task or 'cookie'!r}; set --task to `all` or to one of: {', '.join(sorted(gems)[:12])}"
        )
    return task or "cookie"


def get_task_gems(transcript: Transcript, task: str | None) -> set[str] | None:
    """Return the gems of `transcript` that match `task`, or None to use the whole transcript."""
    gems = transcript.gems if task else None
    return find_matching_gems(task, gems) if task and gems else None


def build_transcript_row(transcript: Transcript, task: str | None, use_times: bool) -> dict[str, Any]:
    """Return the columns that depend only on the transcript, for a study, `predict` and the estimators alike."""
    transcript.validate_no_second_voice()
    provenance = {"format": transcript.format, "recognised": "recogniser" in transcript.header}
    return transcript.build_speech_row(get_task_gems(transcript, task), use_times) | provenance


def exclude_other_tasks(records: Sequence[TranscriptRecord], task: str | None) -> list[TranscriptRecord]:
    """Return `records` with the files of other tasks excluded, if one task is requested and no file has gems.

    The task then comes from the table, a directory name or a part of the file name, as in `P01__CTD.txt`.
    """
    requested = parse_task_option(task)
    if len(requested) != 1 or any(record.transcript.gems for record in records if record.transcript):
        return list(records)
    table_tasks = find_matching_gems(requested[0], filter(None, (record.metadata.get("task") for record in records)))

    def has_task(record: TranscriptRecord) -> bool:
        return (
            record.metadata["task"] in table_tasks
            if "task" in record.metadata
            else bool(find_tasks_in_path(record.path, requested))
        )

    filtered = [record if has_task(record) else record.exclude(ExclusionReason.OTHER_TASK) for record in records]
    if all(record.exclusion for record in filtered):
        raise build_missing_task_error(requested[0])
    return filtered


def build_missing_task_error(task: str) -> UserError:
    """Return the error for a requested `task` that no transcript has."""
    return UserError(f"no file has the task {task} in its gems or its path; correct --task, or omit it")


def list_task_names(records: Sequence[TranscriptRecord], task: str | None) -> list[str]:
    """Return the tasks to read: those in `--task` or, without that option, all those in the table."""
    if task:
        return parse_task_option(task)
    table_tasks = {normalize_label(name): name for record in reversed(records) if (name := record.metadata.get("task"))}
    if len(table_tasks) > _MAX_TASKS:
        raise UserError(
            f"the table has {len(table_tasks)} tasks; choose some with --task a,b, or pool them with --task all"
        )
    return sorted(table_tasks.values())


def map_tasks_to_gems(
    transcript: Transcript, path: PurePath, table_task: str | None, tasks: Sequence[str]
) -> dict[str, str | None]:
    """Return, for each of `tasks` in `transcript`, the name to match against its gems, or None for all its text."""
    if table_task:
        exact_matches = [task for task in tasks if normalize_label(task) == normalize_label(table_task)]
        matches = exact_matches or [task for task in tasks if find_matching_gems(task, [table_task])]
    elif gem_tasks := [task for task in tasks if find_matching_gems(task, transcript.gems)]:
        return {task: task for task in gem_tasks}
    else:
        matches = find_tasks_in_path(path, tasks)
    if len(matches) > 1:
        raise UserError(f"the task could be {' or '.join(matches)}; rename the file, or specify its task in the table")
    return {task: task if find_matching_gems(task, transcript.gems) else None for task in matches}


def find_tasks_in_path(path: PurePath, tasks: Sequence[str]) -> list[str]:
    """Return the tasks in the file name or, if it has none, in the nearest directory name that has any."""
    for part in reversed(path.parts):
        if matches := [task for task in tasks if _join_tokens(task) in _join_tokens(part)]:
            return matches
    return []


def remove_task_from_path(path: PurePath, tasks: Sequence[str]) -> str:
    """Return `path` without the task names, so that `07_story.txt` and `07_picture.txt` give the same string."""
    words = _join_tokens(str(path.with_suffix("") if identifiers.has_extension(path.name) else path))
    for task in tasks:
        while _join_tokens(task) in words:
            words = words.replace(_join_tokens(task), " ")
    return words


def _join_tokens(name: str) -> str:
    return f" {' '.join(identifiers.tokenize_identifier(name))} "


def merge_speakers_across_tasks(records: Sequence[TranscriptRecord], tasks: Sequence[str]) -> list[TranscriptRecord]:
    """Return `records` with one speaker for files whose paths differ only in the task, for corpora without ids."""
    keys = [remove_task_from_path(record.path, tasks) for record in records]
    counts, first_paths = Counter(keys), {key: record.path for key, record in zip(keys[::-1], records[::-1])}
    return [
        record.with_speaker(str(first_paths[key])) if counts[key] > 1 else record for key, record in zip(keys, records)
    ]


def compute_visit_ids(records: Sequence[TranscriptRecord], row_tasks: Sequence[str]) -> list[tuple[str, str | None]]:
    """Return each record's visit id, with an error message or None. `row_tasks` holds each record's task.

    Visits come from the table if it specifies them all. Otherwise, if no participant repeats a task, each has one
    visit. Otherwise the files of one visit are those whose paths differ only in the task.
    """
    person_ids, tasks = [record.person for record in records], sorted(set(row_tasks))
    if all("visit" in record.metadata for record in records):
        visits = [identifiers.normalize_identifier(record.metadata["visit"]) for record in records]
    elif len(set(zip(person_ids, row_tasks))) == len(records):
        visits = [""] * len(records)
    else:
        visits = [remove_task_from_path(record.path, tasks) for record in records]
    visit_ids = [f"{person}/{visit}" for person, visit in zip(person_ids, visits)]
    transcript_counts = Counter(zip(visit_ids, row_tasks))
    outcomes = {visit_id: (record.label, record.target_value) for visit_id, record in zip(visit_ids, records)}

    def find_error(record: TranscriptRecord, visit_id: str, task: str) -> str | None:
        if transcript_counts[visit_id, task] > 1:
            return f"the visit has more than one transcript of {task}; give the table a row for each file"
        if outcomes[visit_id] != (record.label, record.target_value):
            return "the outcome differs from that of another task of the same visit; give the table a row for each file"
        return None

    return list(zip(visit_ids, map(find_error, records, visit_ids, row_tasks)))
