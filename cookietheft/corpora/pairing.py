"""Pairing recordings with transcripts.

`check`, a study, `predict` and `validate` share one rule: an existing transcript is always used, and a recording is
transcribed only if it has none.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path, PurePath
from typing import NamedTuple

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import get_default_class, is_other_diagnosis
from cookietheft.recordings.media import probe_media
from cookietheft.schema import RECORDING_SUFFIXES
from cookietheft.transcripts.transcript import PLAIN_FORMATS, Transcript

_MEDIA_TYPE_DIRECTORY = re.compile(r"audio|sound|wav|mp3|media|video|record|transcri|\bchat?\b|te?xt|typed|draft", re.I)
"""A pattern for directories that are named after the type of file that they contain."""
_MIN_WORDS, _MIN_WORDS_PER_SECOND = 10, 1
"""A picture description has about two words a second, and a note about it far fewer."""
_DURATION_TOLERANCE_SECONDS = 1.0


class PairingResult[PathT: PurePath](NamedTuple):
    """The paired, ambiguous and unpaired recordings."""

    recordings: dict[PathT, list[PathT]]
    """Each transcript's recording, followed by any copies of that recording."""
    ambiguous_pairs: dict[PathT, PathT]
    """A recording with a transcript's name, where their directories could denote either two sites or two file types."""
    unpaired_recordings: list[list[PathT]]
    """Each recording that has no transcript, with any copies."""


def pair_recordings[PathT: PurePath](
    transcripts: Iterable[PathT], recordings: Iterable[PathT], has_separate_root: bool = False
) -> PairingResult[PathT]:
    """Pair files by name, within one directory or across directories such as `audio/AD` and `transcription/AD`.

    `has_separate_root` is True if the recordings come from a separate root directory.
    """
    transcripts_by_stem, recording_groups = defaultdict(list), defaultdict(list)
    for path in transcripts:
        transcripts_by_stem[_normalize_stem(path)].append(path)
    for path in sorted(recordings, key=lambda path: (RECORDING_SUFFIXES.index(path.suffix.lower()), path)):
        recording_groups[path.parent, _normalize_stem(path)].append(path)
    comparable = _find_comparable_directories(
        [*chain.from_iterable(transcripts_by_stem.values())], [*chain.from_iterable(recording_groups.values())]
    )
    colocated = {
        (path.parent, stem) for stem, paths in transcripts_by_stem.items() for path in paths
    } & recording_groups.keys()
    pairs = PairingResult[PathT]({}, {}, [])
    for (directory, stem), copies in recording_groups.items():
        candidates = [
            path for path in transcripts_by_stem.get(stem, ()) if path.parent == directory and not has_separate_root
        ]
        if not candidates:
            candidates = _match_by_directories(copies[0], transcripts_by_stem.get(stem, ()), comparable)
        if len(candidates) != 1:
            pairs.unpaired_recordings.append(copies)
            pairs.ambiguous_pairs.update(
                {path: copies[0] for path in candidates if has_separate_root or (path.parent, stem) not in colocated}
            )
        elif has_separate_root or _have_compatible_directories(candidates[0], copies[0]):
            pairs.recordings.setdefault(candidates[0], []).extend(copies)
        else:
            pairs.unpaired_recordings.append(copies)
            if (candidates[0].parent, stem) not in colocated:
                pairs.ambiguous_pairs[candidates[0]] = copies[0]
    for transcript, copies in list(pairs.recordings.items()):
        # Recordings such as `a/1.wav` and `b/1.wav` may not be copies of each other.
        if len({_get_directory_key(path, comparable, include_all=True) for path in copies}) > 1:
            pairs.ambiguous_pairs[transcript] = copies[-1]
            pairs.unpaired_recordings.append(pairs.recordings.pop(transcript))
    return pairs


def _normalize_stem(path: PurePath) -> str:
    """Return a stem that is equal for `07.cha`, `07.wav` and `07.wav.txt`."""
    return identifiers.normalize_identifier(identifiers.normalize_identifier(path.name))


def _normalize_directory(name: str) -> str:
    """Return a directory name that is equal for all default labels of one class."""
    return name.casefold() if (label := get_default_class(name)) is None or name.isdigit() else f"class {label}"


def _find_comparable_directories(*sides: Sequence[PurePath]) -> set[str]:
    """Return the directory names that occur on both `sides`, such as `cookie`, and their siblings, as `fluency` is."""
    siblings = defaultdict(set)
    for side, paths in enumerate(sides):
        for directories in {path.parts[:-1] for path in paths}:
            for depth, part in enumerate(directories):
                siblings[side, directories[:depth]].add(_normalize_directory(part))
    names_by_side = [
        {name for (group_side, _), group in siblings.items() if group_side == side for name in group} for side in (0, 1)
    ]
    return {name for group in siblings.values() if group & names_by_side[0] & names_by_side[1] for name in group}


def _get_directory_key(path: PurePath, comparable: set[str], include_all: bool = False) -> frozenset[str]:
    """Return the directory names that distinguish `path` from other files with its stem.

    These are the `comparable` names and the diagnoses, or every name if `include_all`. Media types never count.
    """
    directories = {
        _normalize_directory(part): part for part in path.parts[:-1] if not _MEDIA_TYPE_DIRECTORY.search(part)
    }
    return frozenset(
        directory
        for directory, part in directories.items()
        if include_all or directory in comparable or directory.startswith("class ") or is_other_diagnosis(part)
    )


def _match_by_directories[PathT: PurePath](
    recording: PathT, transcripts: Sequence[PathT], comparable: set[str]
) -> list[PathT]:
    """Return the transcripts whose directory key equals that of `recording`, or else is a subset or superset of it."""
    recording_key = _get_directory_key(recording, comparable)
    keys = {path: _get_directory_key(path, comparable) for path in transcripts}
    exact_matches = [path for path in transcripts if keys[path] == recording_key]
    return exact_matches or [path for path in transcripts if keys[path] <= recording_key or recording_key <= keys[path]]


def _have_compatible_directories(transcript: PurePath, recording: PurePath) -> bool:
    """Return whether the paths have the same directory names, or differ in one that names a media type."""
    differing = set(transcript.parts[:-1]) ^ set(recording.parts[:-1])
    return not differing or any(map(_MEDIA_TYPE_DIRECTORY.search, differing))


def get_suspected_note_error(transcript: Transcript, recording: Path, is_mostly_asr: bool = False) -> str | None:
    """Return an error message if plain text without speaker labels may be a note about `recording`, or else None.

    `is_mostly_asr` is True if most recordings have no transcript, so that text of any length is suspect.
    """
    word_count, seconds = (
        sum(len(utterance.words) for utterance in transcript.utterances),
        probe_media(recording).seconds,
    )
    is_unstructured = transcript.format in PLAIN_FORMATS and not transcript.has_speaker_labels
    if not is_unstructured or (word_count >= max(_MIN_WORDS, _MIN_WORDS_PER_SECOND * seconds) and not is_mostly_asr):
        return None
    return (
        f"the file has {word_count} words for the {seconds:.0f} s of {recording.name}; if it is a note, move it "
        "elsewhere, and if it is the transcript, start it with `PAR:` or pass --monologue"
    )


def get_copy_mismatch_error(recording: Path, copies: Iterable[Path]) -> str | None:
    """Return an error message if one of `copies` differs from `recording` in duration, or else None."""
    for copy in copies:
        if abs(probe_media(copy).seconds - probe_media(recording).seconds) > _DURATION_TOLERANCE_SECONDS:
            return f"the recording has the same name as {copy.name} but a different duration; rename or move one"
    return None
