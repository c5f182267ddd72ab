"""Extracting speaker ids with `--speaker-id`, and separating ids that recur in several classes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import PurePosixPath

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import normalize_label
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.errors import UserError


class AmbiguousSpeakersError(UserError):
    """It cannot be determined which transcripts belong to the same speaker."""


def apply_speaker_id(records: Sequence[TranscriptRecord], pattern: str) -> list[TranscriptRecord]:
    """Return `records` with the speakers that `pattern` finds.

    It is tried on file names, then directory names, then whole paths. The first that matches the most files is used.
    """
    if pattern == "file":
        return [replace(record, speaker=str(record.path), raw_speaker_id=None) for record in records]
    if pattern == "folder":
        raw_ids = [record.path.parent.name or None for record in records]
    else:
        extractors: list[Callable[[PurePosixPath], Sequence[str]]] = [
            lambda path: (path.stem, path.name),
            lambda path: path.parts[-2::-1] if len(path.parts) > 1 else (),
            lambda path: (str(path),),
        ]
        candidates = (
            [_find_first_capture(pattern, extract(record.path)) for record in records] for extract in extractors
        )
        raw_ids = max(candidates, key=lambda ids: sum(map(bool, ids)))
    records = [record.with_speaker(raw_id) for record, raw_id in zip(records, raw_ids)]
    if all(record.speaker is None for record in records):
        raise UserError(
            f"--speaker-id {pattern} matches no file or directory name; "
            f"correct it to match paths such as {records[0].path}"
        )
    error = "the path does not match --speaker-id"
    return [record.with_errors(error) if record.speaker is None else record for record in records]


def _find_first_capture(pattern: str, texts: Sequence[str]) -> str | None:
    matches = (re.search(pattern, text) for text in texts)
    return next((match[1] for match in matches if match and match[1]), None)


def separate_restarted_ids(
    records: Sequence[TranscriptRecord], restart: bool | None, has_speaker_column: bool
) -> list[TranscriptRecord]:
    """Return `records`, with each speaker id prefixed by its diagnosis if numbering restarts in each class.

    An id in two classes is either one participant who changed class or, if numbering restarts, two participants.
    `restart` is the value of `--ids-restart`, and is inferred if it is None.
    """
    labelled = [record for record in records if record.speaker and record.diagnosis]
    visits = {(record.speaker, record.metadata.get("visit"), record.label) for record in labelled}
    has_one_class_per_visit = len({visit[:2] for visit in visits}) == len(visits)
    has_stated_visits = all(visit for _, visit, _ in visits) and (has_speaker_column or has_one_class_per_visit)
    if restart is None and not has_stated_visits:
        pairs = combinations(group_by_class(labelled, [record.label for record in labelled]), 2)
        pair_restarts = [_detect_id_restart(*pair, has_speaker_column) for pair in pairs]
        restart = any(pair_restarts)
    return [
        _qualify_speaker(record) if restart and record.speaker and record.diagnosis else record for record in records
    ]


def _qualify_speaker(record: TranscriptRecord) -> TranscriptRecord:
    raw_id = record.raw_speaker_id and f"{record.diagnosis}/{record.raw_speaker_id}"
    return replace(record, speaker=f"{normalize_label(record.diagnosis or '')}/{record.speaker}", raw_speaker_id=raw_id)


def _detect_id_restart(first: list[TranscriptRecord], second: list[TranscriptRecord], has_speaker_column: bool) -> bool:
    first_by_id, second_by_id = ({record.speaker: record for record in group} for group in (first, second))
    shared_ids = sorted(filter(None, first_by_id.keys() & second_by_id.keys()))
    same_name_pairs = find_same_name_pairs(first, second)
    are_most_shared = 2 * len(shared_ids) >= min(len(first_by_id), len(second_by_id))
    if not shared_ids or not (are_most_shared or (same_name_pairs and not has_speaker_column)):
        return False
    # One visit cannot be in two classes, so equal file names imply different participants.
    if are_most_shared and 2 * len(same_name_pairs) >= len(shared_ids) and not has_speaker_column:
        return True
    raise AmbiguousSpeakersError(
        f"{first_by_id[shared_ids[0]].path} and {second_by_id[shared_ids[0]].path} have the same id but different "
        f"classes, as do {len(shared_ids) - 1} more pairs; pass --ids-restart yes if they are different people, "
        "or --ids-restart no if they changed class"
    )


def group_by_class(records: Sequence[TranscriptRecord], labels: Sequence[int | None]) -> list[list[TranscriptRecord]]:
    """Return the records of each class, in class order, omitting those whose label is None."""
    classes = sorted({label for label in labels if label is not None})
    return [[record for record, record_label in zip(records, labels) if record_label == label] for label in classes]


def find_same_name_pairs(
    first: Sequence[TranscriptRecord], second: Sequence[TranscriptRecord]
) -> list[tuple[TranscriptRecord, TranscriptRecord]]:
    """Return the pairs of one record from `first` and one from `second` that have the same normalized file name."""
    first_by_name, second_by_name = (
        {identifiers.get_path_keys(record.path)[-1]: record for record in group} for group in (first, second)
    )
    return [
        (first_by_name[name], second_by_name[name]) for name in sorted(first_by_name.keys() & second_by_name.keys())
    ]
