"""User-provided speaker turns, from a turn file or from separate audio channels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cookietheft.errors import UserError
from cookietheft.params import ASRSpec
from cookietheft.recordings.media import (
    INTERVIEWER,
    PARTICIPANT,
    Span,
    compute_frame_decibels,
    iter_audio_blocks,
    probe_media,
)
from cookietheft.runtime.files import MAX_TRANSCRIPT_BYTES, InputFile, decode_text
from cookietheft.runtime.headings import find_header_row, find_turn_columns
from cookietheft.runtime.spreadsheets import read_sheets
from cookietheft.transcripts.read import parse_transcript_text
from cookietheft.transcripts.speakers import find_participant, infer_speaker_role, normalize_speaker_code
from cookietheft.transcripts.turns import infer_units_per_second

TURN_FILE_SUFFIXES = (".rttm", ".csv", ".tsv", ".xlsx")
"""The extensions of turn files, in order of preference."""
_TURN_DIRECTORY_NAMES = ("segmentation", "turns", "transcription")
_DURATION_TOLERANCE_SECONDS = 2.0  # tools disagree slightly on the duration of a compressed recording
_MAX_CHANNEL_CORRELATION = 0.98
_LOUD_FRAME_RANGE_DB, _MIN_CHANNEL_SEPARATION_DB = 15, 6


class _TurnRow(NamedTuple):
    speaker: str
    begin: str
    end: str


def find_turn_file(path: Path, suffixes: Sequence[str] = TURN_FILE_SUFFIXES) -> Path | None:
    """Return the turn file with the same stem as the recording `path`, or None.

    It is searched for in the recording's directory and, as in ADReSSo, in directories that mirror the audio directory.
    """
    path, candidates = path.absolute(), [path.absolute()]
    for directory in path.parents[:3]:
        if "audio" in directory.name.lower():
            candidates += [directory.with_name(name) / path.relative_to(directory) for name in _TURN_DIRECTORY_NAMES]
    suffixes = [variant for suffix in suffixes for variant in (suffix, suffix.upper())]
    return next(
        filter(Path.is_file, (candidate.with_suffix(suffix) for suffix in suffixes for candidate in candidates)), None
    )


def read_turns(path: Path, spec: ASRSpec) -> list[Span] | None:
    """Return the recording's turns, labelled PAR or INV, or None if `spec.voices` does not use turns.

    With `voices="one"`, an RTTM file is optional and is used if it is valid.
    """
    turn_path = find_turn_file(path, (*TURN_FILE_SUFFIXES, ".cha") if spec.voices == "turns" else (".rttm",))
    if spec.voices != "turns" and not (spec.voices == "one" and turn_path):
        return None
    duration = probe_media(path).seconds
    if turn_path is None:
        raise UserError(f"the recording has no turn file; add {path.stem}.rttm or {path.stem}.csv to its directory")
    try:
        file = InputFile.from_path(turn_path)
        readers = {".rttm": _read_rttm_turns, ".cha": _read_chat_turns}
        turns = readers[file.suffix](file) if file.suffix in readers else _read_table_turns(file, duration)
        _validate_turns(turns, duration)
        participant = _resolve_participant({turn.speaker for turn in turns}, spec.participant)
    except UserError as error:
        if spec.voices == "one":  # second-speaker detection rejects the recording later if it needs turns
            return None
        raise UserError(f"the turn file {turn_path.name} is invalid: {error}") from None
    return sorted(turn._replace(speaker=PARTICIPANT if turn.speaker == participant else INTERVIEWER) for turn in turns)


def _read_rttm_turns(file: InputFile) -> list[Span]:
    lines = (line.split() for line in decode_text(file.read(MAX_TRANSCRIPT_BYTES)).splitlines())
    rows = [fields for fields in lines if fields[:1] == ["SPEAKER"]]
    if any(not 8 <= len(fields) <= 10 for fields in rows):
        raise UserError("a SPEAKER line does not have RTTM's ten fields; remove any spaces from names")
    if len({fields[1] for fields in rows}) > 1:
        raise UserError("the file contains the turns of several recordings; use one file per recording")
    return [
        Span(normalize_speaker_code(row[7]), _parse_time(row[3]), _parse_time(row[3]) + _parse_time(row[4]))
        for row in rows
    ]


def _read_chat_turns(file: InputFile) -> list[Span]:
    """Return the spans of the utterances that have time bullets in a CHAT file."""
    utterances = parse_transcript_text(decode_text(file.read(MAX_TRANSCRIPT_BYTES)), ".cha").utterances
    return [
        Span(utterance.speaker, utterance.start, utterance.end)
        for utterance in utterances
        if utterance.start is not None and utterance.end is not None
    ]


def _read_table_turns(file: InputFile, duration: float) -> list[Span]:
    turns = [
        Span(normalize_speaker_code(row.speaker), _parse_time(row.begin), _parse_time(row.end))
        for row in _read_turn_rows(file)
    ]
    units_per_second = infer_units_per_second([(turn.start, turn.end) for turn in turns], duration)
    return [Span(turn.speaker, turn.start / units_per_second, turn.end / units_per_second) for turn in turns]


def _read_turn_rows(file: InputFile) -> list[_TurnRow]:
    def parse_header(cells: list[str]) -> list[int] | None:
        columns = find_turn_columns(cells)
        candidates = [columns.get(role, []) for role in ("speaker", "start", "end")]
        return [indices[0] for indices in candidates] if all(len(indices) == 1 for indices in candidates) else None

    for sheet in read_sheets(file):
        rows = filter(any, sheet.rows)
        if header := find_header_row(rows, parse_header):
            return [_TurnRow(*(row[index] if index < len(row) else "" for index in header[1])) for row in rows]
    raise UserError("the table must have exactly one column each for speaker, begin and end")


def _parse_time(raw_value: str) -> float:
    try:
        return float(raw_value.replace(",", "."))
    except ValueError:
        raise UserError("a time is not a number; use milliseconds or seconds") from None


def _validate_turns(turns: list[Span], duration: float) -> None:
    if not turns:
        raise UserError("the file lists no turns; export it again")
    if not all(turn.speaker and 0 <= turn.start <= turn.end < math.inf for turn in turns):
        raise UserError("a turn has no speaker or ends before it begins; correct it")
    if (last_end := max(turn.end for turn in turns)) > duration + _DURATION_TOLERANCE_SECONDS:
        raise UserError(
            f"the turns end at {last_end:.0f} s, but the recording is {duration:.0f} s long; "
            "check that the files belong together"
        )


def _resolve_participant(speakers: set[str], requested: str | None) -> str | None:
    """Return the participant's code, or None if only interviewers speak (a severely impaired participant may not)."""
    code = normalize_speaker_code(requested or "")
    if code not in speakers and all(infer_speaker_role(speaker) is False for speaker in speakers):
        return None
    participant = find_participant(dict.fromkeys(speakers, ""), code)
    if participant and (len(speakers) > 1 or participant == code or infer_speaker_role(participant)):
        return participant
    speaker_list = ", ".join(sorted(speakers)[:6])
    raise UserError(
        f"the participant cannot be identified among the speakers ({speaker_list}); "
        "specify --participant, or name that speaker PAR"
    )


def validate_channel(path: Path, channel: int) -> None:
    """Raise `UserError` unless the 1-based `channel` exists and differs enough from the others to identify a speaker.

    Most stereo recordings duplicate one microphone or use two adjacent ones, which does not separate speakers.
    """
    channel_count = probe_media(path).channel_count
    if channel_count < max(channel, 2):
        raise UserError(
            f"the recording has {channel_count} channel{'s' * (channel_count > 1)}, too few for this --voices value; "
            "use --voices one or --voices turns"
        )
    covariance = np.zeros((2, 2))
    levels = []
    for block in iter_audio_blocks(path):
        channel_pair = np.stack([block[channel - 1], np.delete(block, channel - 1, axis=0).mean(axis=0)])
        covariance += np.cov(channel_pair)
        levels.append(compute_frame_decibels(channel_pair).reshape(2, -1))
    selected_levels, other_levels = np.concatenate(levels, axis=1)
    max_levels = np.maximum(selected_levels, other_levels)
    separation_db = np.median(
        abs(selected_levels - other_levels)[max_levels >= np.percentile(max_levels, 99) - _LOUD_FRAME_RANGE_DB]
    )
    is_copy = abs(covariance[0, 1]) > _MAX_CHANNEL_CORRELATION * np.sqrt(covariance[0, 0] * covariance[1, 1])
    if is_copy or separation_db < _MIN_CHANNEL_SEPARATION_DB:
        raise UserError("the recording's channels are too similar to separate the speakers; use --voices turns")
