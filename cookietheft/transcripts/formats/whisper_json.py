"""The reader for the JSON output of Whisper, WhisperX and whisper.cpp."""

import json
import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate
from typing import Any

from cookietheft.errors import UserError
from cookietheft.transcripts.formats.subtitles import build_document_from_cues
from cookietheft.transcripts.gaps import count_letters, find_word_gaps
from cookietheft.transcripts.markup import UNLABELLED_TURNS_ERROR
from cookietheft.transcripts.turns import ParsedDocument, Turn

_UNKNOWN_SCHEMA_ERROR = (
    "the file is JSON, but not Whisper's, WhisperX's or whisper.cpp's; export it as SRT, WebVTT or plain text"
)


def read_whisper_json(text: str) -> ParsedDocument:
    """Return the document in the JSON `text`, with a turn for each segment."""
    try:
        data = json.loads(text)
    except ValueError, RecursionError:
        raise UserError("the file is damaged JSON; export it again") from None
    try:
        return _parse_document(data if isinstance(data, dict) else {"segments": data})
    except KeyError, TypeError, AttributeError, ValueError, OverflowError:
        raise UserError(_UNKNOWN_SCHEMA_ERROR) from None


def _parse_document(data: dict[str, Any]) -> ParsedDocument:
    segments = next((data[key] for key in ("segments", "transcription", "chunks") if key in data), None)
    if data.get("speakers") and "chunks" in data:  # insanely-fast-whisper repeats the chunks there, with speakers
        segments = data["speakers"]
    if segments is None and data.keys() <= {"text", "language", "duration", "task", "usage", "words", "segments"}:
        segments = [{"text": data["text"], "start": None}]
    if not isinstance(segments, list):
        raise UserError(_UNKNOWN_SCHEMA_ERROR)
    if data.get("words") and segments and not any(map(_has_word_times, segments)):
        segments = _distribute_words(segments, data["words"])
    if any(segment.get("speaker_turn_next") for segment in segments[:-1]):
        raise UserError(UNLABELLED_TURNS_ERROR)
    document = build_document_from_cues("Whisper JSON", [_parse_segment(segment) for segment in segments])
    document.header["recogniser"] = "Whisper"
    document.has_word_times = all(_has_word_times(segment) for segment in segments if segment["text"].strip())
    language = data.get("language") or data.get("result", {}).get("language")
    if isinstance(language, str):
        document.header["language"] = language
    return document


def _distribute_words(segments: list[dict[str, Any]], words: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `segments` with their `words`, which OpenAI's `verbose_json` lists separately.

    The two lists are aligned by letter count, because a word's times can lie outside its segment's.
    """
    segment_ends = list(accumulate(count_letters(segment["text"]) for segment in segments))
    distributed: list[dict[str, Any]] = [segment | {"words": []} for segment in segments]
    offset = 0
    for word in words:
        distributed[min(bisect_right(segment_ends, offset), len(segments) - 1)]["words"].append(word)
        offset += count_letters(word.get("word") or word.get("text", ""))
    return distributed


def _parse_segment(segment: dict[str, Any]) -> Turn:
    if "offsets" in segment:
        times = [segment["offsets"]["from"] / 1000, segment["offsets"]["to"] / 1000]
    else:
        times = segment.get("timestamp") or [segment["start"], segment.get("end")]
    start, end = map(_parse_seconds, times)
    turn = Turn(_get_segment_speaker(segment), segment["text"].rstrip(), start, end)
    if _has_word_times(segment):
        words = [
            (
                word.get("word") or word.get("text", ""),
                _parse_seconds(word.get("start")),
                _parse_seconds(word.get("end")),
            )
            for word in segment["words"]
        ]
        turn.gaps = find_word_gaps(words)
        # A segment may include the silence around its words.
        first_start, last_end = words[0][1], words[-1][2]
        turn.start, turn.end = start if first_start is None else first_start, end if last_end is None else last_end
    return turn


def _has_word_times(segment: dict[str, Any]) -> bool:
    """Return whether any word has a start time. WhisperX omits it for words that it cannot align, such as numbers."""
    return any("start" in word for word in segment.get("words") or [])


def _parse_seconds(value: Any) -> float | None:
    return None if value is None or not math.isfinite(seconds := float(value)) else seconds


def _get_segment_speaker(segment: dict[str, Any]) -> str | None:
    """Return the speaker of `segment`, or else the most frequent speaker of its words."""
    speaker = next((value for key, value in segment.items() if key.lower().startswith("speaker")), None)
    if speaker is None or isinstance(speaker, bool):
        speaker_counts = Counter(word["speaker"] for word in segment.get("words") or [] if "speaker" in word)
        if not speaker_counts:
            return None
        speaker = speaker_counts.most_common(1)[0][0]
    return f"speaker {speaker}" if str(speaker).isdigit() else str(speaker)
