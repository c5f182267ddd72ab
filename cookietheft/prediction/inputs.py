"""Reading the files to score into a table, with the same rules as for a corpus.

A row's `note` is the reason that it cannot be scored, or is empty.
"""

import glob
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from cookietheft.corpora import tasks
from cookietheft.corpora.discovery import find_turn_files
from cookietheft.corpora.layouts import filter_transcript_files, is_audio_chunk
from cookietheft.corpora.pairing import get_suspected_note_error, pair_recordings
from cookietheft.errors import UserError
from cookietheft.params import VOICES_OPTION_HINT, ASRSpec
from cookietheft.prediction.model_card import ModelCard
from cookietheft.prediction.screening import find_screening_failure
from cookietheft.recordings.speaker_turns import find_turn_file
from cookietheft.recordings.transcription import align_transcripts, find_recording_errors, transcribe_recordings
from cookietheft.runtime.files import InputFile, list_files
from cookietheft.schema import RECORDING_SUFFIXES, VISIT_KEY_COLUMN
from cookietheft.transcripts.read import ReadResult, parse_transcript_text, read_transcript_collection

UNREADABLE_PREFIX = "unreadable: "
NO_SCORE_PREFIX = "no score: "


class RecordingOptions(NamedTuple):
    """The options of `predict` that apply to recordings and ASR transcripts."""

    voices: str | None = None
    """The value of --voices. None selects that of the training recordings."""
    allow_transcription_mismatch: bool = False
    """Whether a model that was trained on manual transcripts may score ASR transcripts, and the reverse (--mix)."""
    audio_directory: Path | None = None
    """The directory of the transcripts' recordings, if they are not next to the transcripts."""


def find_transcription_mismatch(is_asr: bool, card: ModelCard, allow_mismatch: bool) -> str | None:
    """Return a rejection reason if the model was not trained on this kind of transcript (ASR or manual), or None."""
    if allow_mismatch or is_asr in card.recognised:
        return None
    input_kind, training_kind = ("ASR", "manual") if is_asr else ("manual", "ASR")
    return (
        f"the model was trained on {training_kind} transcripts, not {input_kind} transcripts; "
        "pass --mix to score this one anyway"
    )


def transcribe_files(paths: Sequence[Path], card: ModelCard, options: RecordingOptions) -> dict[Path, ReadResult]:
    """Return the ASR transcript or the error of each recording. Nothing is cached on disk."""
    if not paths:
        return {}
    if reason := find_transcription_mismatch(True, card, options.allow_transcription_mismatch):
        return {
            path: ReadResult(PurePosixPath(path.name), error=f"the file is a recording: {reason}") for path in paths
        }

    spec = _build_asr_spec(card, options)
    errors = find_recording_errors(paths, spec)
    results = {path: ReadResult(PurePosixPath(path.name), error=message) for path, message in errors.items()}
    valid_paths = [path for path in paths if path not in errors]
    for text, path in zip(transcribe_recordings(valid_paths, spec, None), valid_paths):
        try:
            results[path] = ReadResult(PurePosixPath(path.name), parse_transcript_text(text, ".cha"))
        except UserError as error:
            results[path] = ReadResult(PurePosixPath(path.name), error=str(error))
    return results


def _build_asr_spec(card: ModelCard, options: RecordingOptions) -> ASRSpec:
    values = card.recogniser.model_dump() if card.recogniser else {"language": card.language}
    if not card.recogniser and card.recogniser_name:  # the training corpus came from `cookietheft transcribe`
        values["recogniser"] = card.recogniser_name
    if values.get("voices") == "confirmed":  # the confirmation applies only to the training recordings
        values["voices"] = "one"
    if options.voices:
        values["voices"] = options.voices
    if "voices" not in values:
        raise UserError(f"a recording needs {VOICES_OPTION_HINT}")
    return ASRSpec.parse(values, "predict")


def read_paths(paths: Iterable[str | Path], card: ModelCard, options: RecordingOptions) -> list[tuple[str, ReadResult]]:
    """Return each file's name and transcript. A recording is transcribed only if it has no transcript file."""
    inputs: list[_ResolvedInput] = []
    for path in paths:
        inputs += _read_directory(Path(path), card, options) if Path(path).is_dir() else [_read_path(str(path), card)]
    if options.audio_directory:
        recordings = [
            Path(file.path) for file in list_files(options.audio_directory) if file.suffix in RECORDING_SUFFIXES
        ]
        paired_recordings = pair_recordings(
            {Path(file.name) for file in inputs if file.result}, recordings, has_separate_root=True
        ).recordings
        inputs = [
            file._replace(recording=options.audio_directory / matches[0])
            if (matches := paired_recordings.get(Path(file.name)))
            else file
            for file in inputs
        ]
    transcribed = transcribe_files([Path(file.name) for file in inputs if not file.result], card, options)
    return [
        (name, _apply_recording(result, recording, card, options) if result else transcribed[Path(name)])
        for name, result, recording in inputs
    ]


class _ResolvedInput(NamedTuple):
    name: str
    result: ReadResult | None
    """None for a recording that has no transcript."""
    recording: Path | None = None


def _read_directory(directory: Path, card: ModelCard, options: RecordingOptions) -> list[_ResolvedInput]:
    all_files = list_files(directory)
    recordings = [
        file.path for file in all_files if file.suffix in RECORDING_SUFFIXES and not is_audio_chunk(file.path)
    ]
    turn_files = find_turn_files(recordings, directory) if card.recogniser or options.voices else set()
    files = {file.path: file for file in filter_transcript_files(all_files) if file.path not in turn_files}
    if not (files or recordings):
        raise UserError(f"{directory} contains no transcripts; docs/reference/formats.md lists the formats")
    collection_results = {
        collection_result.path: collection_result
        for collection_result in read_transcript_collection(list(files.values()), card.read_options)
    }
    pairs, inputs = pair_recordings(collection_results, recordings), []
    for path, collection_result in collection_results.items():
        # The other files may reveal a parsing error in this file, but must not affect its score.
        result = collection_result if collection_result.error else _read_single_file(files[path], card)
        recording = directory / pairs.recordings[path][0] if path in pairs.recordings else None
        inputs.append(_ResolvedInput(str(directory / path), result, recording))
    return inputs + [_ResolvedInput(str(directory / path), None) for path, *_ in pairs.unpaired_recordings]


def _read_path(name: str, card: ModelCard) -> _ResolvedInput:
    """Read an explicitly specified file. For a recording, read the transcript next to it if there is one."""
    path = Path(name)
    siblings = sorted(sibling for sibling in path.parent.glob(f"{glob.escape(path.stem)}.*") if sibling.is_file())
    recording = next(
        (sibling for sibling in siblings if sibling.suffix.lower() in RECORDING_SUFFIXES and sibling.stem == path.stem),
        None,
    )
    if path.is_file() and path.suffix.lower() in RECORDING_SUFFIXES:
        files = [
            InputFile.from_path(sibling)
            for sibling in siblings
            if sibling != find_turn_file(path) and sibling.stem in (path.stem, path.name)
        ]
        for result in read_transcript_collection(filter_transcript_files(files), card.read_options):
            return _ResolvedInput(str(path.with_name(result.path.name)), result, path)
        return _ResolvedInput(name, None)
    if path.is_file() and not filter_transcript_files([InputFile.from_path(path)]):
        message = "the file is not a transcript; docs/reference/formats.md lists the formats"
        return _ResolvedInput(name, ReadResult(PurePosixPath(path.name), error=message))
    return _ResolvedInput(name, _read_single_file(InputFile.from_path(path), card), recording if card.aligned else None)


def _apply_recording(
    result: ReadResult, recording: Path | None, card: ModelCard, options: RecordingOptions
) -> ReadResult:
    """Check a transcript against its recording, and align the two if the training transcripts were aligned."""
    transcript = result.transcript
    if not (transcript and recording and (card.recogniser or options.voices or options.allow_transcription_mismatch)):
        return result
    try:
        if not card.monologue and (message := get_suspected_note_error(transcript, recording)):
            raise UserError(message)
        if card.aligned and card.recogniser and not transcript.has_word_times:
            next(align_transcripts([(recording, transcript)], card.recogniser, None)).apply_to_transcript(
                transcript, recording.name
            )
    except UserError as error:
        return ReadResult(result.path, error=str(error))
    return result


def _read_single_file(file: InputFile, card: ModelCard) -> ReadResult:
    [result] = read_transcript_collection([file], card.read_options)
    return result


def read_inputs(
    files: Iterable[str | Path], card: ModelCard, options: RecordingOptions, task: str | None = None
) -> pd.DataFrame:
    """Return a row for each file, or for each of the model's tasks in it. `task` sets the task of every file."""
    rows = []
    for name, result in read_paths(files, card, options):
        rows += [
            {"file": name, "language": card.language, "is_unreadable": False} | row
            for row in _build_rows(name, result, card, options, task)
        ]
    if not rows:
        return pd.DataFrame(columns=["file", "note", "is_unreadable"])
    return _add_visit_keys(pd.DataFrame(rows), list(card.tasks)) if card.tasks else pd.DataFrame(rows)


def _add_visit_keys(table: pd.DataFrame, task_names: list[str]) -> pd.DataFrame:
    """Return `table` with visit keys. Files belong to one visit if their paths differ only in the task name."""
    table = table.reindex(columns=dict.fromkeys([*table, "task"]))
    table[VISIT_KEY_COLUMN] = [tasks.remove_task_from_path(Path(file).absolute(), task_names) for file in table["file"]]
    is_duplicate = table.duplicated([VISIT_KEY_COLUMN, "task"], keep=False) & (table["note"] == "")
    table.loc[is_duplicate, "note"] = (
        f"{NO_SCORE_PREFIX}another file has the same task and the same name; rename one of them"
    )
    return table


def find_rejection_reason(row: Mapping[str, Any], card: ModelCard, allow_mismatch: bool) -> str:
    """Return the reason that `row` cannot be scored, or an empty string.

    `row["stated_language"]`, if present, is the language in the file's header.
    """
    reason = find_screening_failure(row["participant"], row.get("stated_language", ""), card.language, card.familiar)
    reason = reason or find_transcription_mismatch(row["recognised"], card, allow_mismatch)
    if card.aligned and not (reason or allow_mismatch or row["timed"]):
        reason = "the model was trained on time-aligned transcripts; pass --audio, or --mix to score without alignment"
    return reason or ""


def _build_rows(
    name: str, result: ReadResult, card: ModelCard, options: RecordingOptions, requested_task: str | None
) -> list[dict[str, Any]]:
    transcript = result.transcript
    if result.error or transcript is None:
        return [{"note": f"{UNREADABLE_PREFIX}{result.error}", "is_unreadable": True}]
    warnings, asr_model = list(transcript.warnings), transcript.header.get("recogniser")
    if asr_model and card.recogniser_name not in (None, asr_model):
        warnings.append(f"the ASR model is {asr_model}, but that of the training corpus was {card.recogniser_name}")
    metadata = {"warnings": warnings, "stated_language": transcript.header.get("language", "")}
    try:
        if not card.tasks:
            rows = [tasks.build_transcript_row(transcript, tasks.select_task(transcript.gems, card.task), card.times)]
        elif gems_by_task := tasks.map_tasks_to_gems(transcript, Path(name), requested_task, list(card.tasks)):
            rows = [
                tasks.build_transcript_row(transcript, gem, card.times) | {"task": task}
                for task, gem in gems_by_task.items()
            ]
        else:
            raise UserError(f"the file name does not identify the task ({' or '.join(card.tasks)}); pass --task")
    except UserError as error:
        return [{"note": f"{NO_SCORE_PREFIX}{error}"}]
    reasons = [find_rejection_reason(row | metadata, card, options.allow_transcription_mismatch) for row in rows]
    return [row | metadata | {"note": reason and NO_SCORE_PREFIX + reason} for row, reason in zip(rows, reasons)]
