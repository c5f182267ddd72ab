"""Automatic speech recognition (ASR) of one recording: its words, with their times and speakers.

Speech segments are concatenated into Whisper's 30 s windows, and word times are mapped back to the recording.
Removing long silences saves computation and prevents Whisper from hallucinating words in them.
Whisper sometimes repeats a phrase in a loop. People with dementia also repeat words, but at a plausible speech rate.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cookietheft.errors import UserError
from cookietheft.recordings.media import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    INTERVIEWER,
    PARTICIPANT,
    SAMPLE_RATE,
    AsrResult,
    Span,
    Word,
    compute_frame_decibels,
    normalize_loudness,
    probe_media,
)
from cookietheft.recordings.vad import (
    Track,
    compute_frame_speakers,
    detect_voice_activity,
    find_speech_spans,
    remove_crosstalk,
)
from cookietheft.recordings.whisper import Whisper
from cookietheft.transcripts.transcript import RecordingIssue

WINDOW_SECONDS = 28.0
_MARGIN_SECONDS = 0.25  # audio included on each side of a span
UNINTELLIGIBLE = "xxx"
_MAX_LOOP_PHRASE_WORDS = 30
_MIN_LOOP_REPEATS, _MIN_LOOP_WORDS = 3, 10
_MIN_WORD_SECONDS = 0.08
_MAX_WORD_CHARACTERS = 60
_MIN_DETECTED_LANGUAGE_PROBABILITY = 0.5
_MIN_REQUESTED_LANGUAGE_PROBABILITY = 0.02
_MIN_RETRY_SPEECH_SECONDS = 1.5
_MAX_RETRIES = 2
# Warning thresholds, as proportions of the detected speech.
_MAX_OUTSIDE_TURNS_PROPORTION = 0.1
_MAX_UNRECOGNIZED_PROPORTION = 0.2
_MIN_PROPORTION_AFTER_CROSSTALK = 0.02
_LOW_CONFIDENCE_WARNING = "is so noisy or faint that its words and pauses are unreliable"


class AudioSegment(NamedTuple):
    """The audio of one speech span, with a margin on each side."""

    span: Span
    waveform: np.ndarray
    padding_seconds: float
    """The duration of the part of `waveform` that precedes the span."""

    @property
    def seconds(self) -> float:
        """The duration of `waveform`, including the margins."""
        return len(self.waveform) / SAMPLE_RATE


def iter_audio_segments(blocks: Iterator[np.ndarray], spans: Sequence[Span]) -> Iterator[AudioSegment]:
    """Yield each span's loudness-normalized audio, buffering only what the current span needs."""
    buffer = np.zeros(0, np.float32)
    buffer_offset = 0  # the sample index of buffer[0] in the recording
    for index, span in enumerate(spans):
        earliest = (spans[index - 1].end + span.start) / 2 if index else 0
        latest = (span.end + spans[index + 1].start) / 2 if index + 1 < len(spans) else np.inf
        start = round(max(span.start - _MARGIN_SECONDS, earliest) * SAMPLE_RATE)
        end = round(min(span.end + _MARGIN_SECONDS, latest) * SAMPLE_RATE)
        while buffer_offset + len(buffer) < end and (block := next(blocks, None)) is not None:
            discard_count = min(start - buffer_offset, len(buffer))
            buffer = np.concatenate([buffer[discard_count:], block])
            buffer_offset += discard_count
        yield AudioSegment(
            span,
            normalize_loudness(buffer[start - buffer_offset : end - buffer_offset]),
            span.start - start / SAMPLE_RATE,
        )


def iter_windows(segments: Iterable[AudioSegment]) -> Iterator[list[AudioSegment]]:
    """Yield consecutive `segments` grouped into windows of at most `WINDOW_SECONDS`."""
    window: list[AudioSegment] = []
    for segment in segments:
        if window and sum(member.seconds for member in window) + segment.seconds > WINDOW_SECONDS:
            yield window
            window = []
        window.append(segment)
    if window:
        yield window


def bisect_window(window: Sequence[AudioSegment]) -> tuple[Sequence[AudioSegment], Sequence[AudioSegment]]:
    """Return the two halves of `window`. A single segment is split at the quietest frame of its middle third."""
    if len(window) > 1:
        return window[: len(window) // 2], window[len(window) // 2 :]
    span, waveform, padding_seconds = window[0]
    third_samples = int(span.seconds / 3 * SAMPLE_RATE) // FRAME_SAMPLES * FRAME_SAMPLES
    earliest = round(padding_seconds * SAMPLE_RATE) + third_samples
    split_sample = earliest + FRAME_SAMPLES * int(
        compute_frame_decibels(waveform[earliest : earliest + third_samples]).argmin()
    )
    split_seconds = span.start - padding_seconds + split_sample / SAMPLE_RATE
    return [AudioSegment(span._replace(end=split_seconds), waveform[:split_sample], padding_seconds)], [
        AudioSegment(span._replace(start=split_seconds), waveform[split_sample:], 0)
    ]


def assign_words_to_segments(words: Sequence[Word], window: Sequence[AudioSegment]) -> list[list[Word]]:
    """Return each segment's words, with times converted from the window to the recording.

    A word is assigned to the segment that it overlaps most.
    """
    durations = np.array([segment.seconds for segment in window])
    starts = durations.cumsum() - durations + [segment.padding_seconds for segment in window]
    ends = starts + [segment.span.seconds for segment in window]
    overlaps = [np.minimum(ends, word.end) - np.maximum(starts, word.start) for word in words]
    segment_indices = np.maximum.accumulate([0, *(overlap.argmax() for overlap in overlaps)])[1:]
    _fill_empty_segments(segment_indices, overlaps, len(window))
    words_by_segment: list[list[Word]] = [[] for _ in window]
    for word, index in zip(words, segment_indices):
        offset = window[index].span.start - starts[index]
        start, end = np.clip([word.start, word.end], starts[index], ends[index]) + offset
        words_by_segment[index].append(Word(word.text, float(start), float(end)))
    return [
        _stretch_words_over_span(segment.span, segment_words)
        for segment, segment_words in zip(window, words_by_segment)
    ]


def _fill_empty_segments(segment_indices: np.ndarray, overlaps: Sequence[np.ndarray], segment_count: int) -> None:
    """Reassign an overlapping adjacent word to each segment without words, whose speech would otherwise be a pause."""
    for empty_segment in sorted(set(range(segment_count)) - set(segment_indices)):
        next_index = int(np.searchsorted(segment_indices, empty_segment))
        candidates = [
            word_index
            for word_index in (next_index - 1, next_index)
            if 0 <= word_index < len(segment_indices) and sum(segment_indices == segment_indices[word_index]) > 1
        ]
        candidate_overlaps = {
            word_index: overlaps[word_index][empty_segment]
            for word_index in candidates
            if overlaps[word_index][empty_segment] > 0
        }
        if candidate_overlaps:
            segment_indices[max(candidate_overlaps, key=candidate_overlaps.__getitem__)] = empty_segment


def _stretch_words_over_span(span: Span, words: list[Word]) -> list[Word]:
    """Return `words` retimed to cover `span` without gaps, since a span contains no silence."""
    boundaries = [span.start, *(word.start for word in words[1:]), span.end]
    return [
        Word(word.text, round(start, 3), round(end, 3), span.speaker)
        for word, start, end in zip(words, boundaries, boundaries[1:])
    ]


def find_repetition_loop(words: Sequence[Word], is_truncated: bool = False) -> slice | None:
    """Return the slice of surplus words in the first repetition loop, or None if there is no loop.

    A run of repeats is a loop if it is too fast to be speech, or if it continues until decoding is truncated.
    """
    texts = [word.text.lower().strip(".,?!。，") for word in words]
    for start, text in enumerate(texts):
        if len(text) > _MAX_WORD_CHARACTERS:
            return slice(start, start + 1)
        for phrase_length in range(1, _MAX_LOOP_PHRASE_WORDS + 1):
            end = start + phrase_length
            while end < len(texts) and texts[end] == texts[end - phrase_length]:
                end += 1
            if end - start < max(_MIN_LOOP_REPEATS * phrase_length, _MIN_LOOP_WORDS):
                continue
            too_short_count = sum(word.end - word.start < _MIN_WORD_SECONDS for word in words[start:end])
            if 2 * too_short_count > end - start or (is_truncated and end >= len(words) - 1):
                return slice(start + phrase_length, end)
    return None


def remove_repetition_loops(words: Sequence[Word], is_truncated: bool = False) -> list[Word]:
    """Return `words` with the surplus words of each repetition loop replaced by one `UNINTELLIGIBLE` token."""
    cleaned = list(words)
    while loop := find_repetition_loop(cleaned, is_truncated):
        cleaned[loop] = [Word(UNINTELLIGIBLE, cleaned[loop][0].start, cleaned[loop][-1].end)]
    return cleaned


def recognize_recording(
    path: Path,
    whisper: Whisper,
    language: str | None,
    channel: int | None = None,
    turns: Sequence[Span] | None = None,
    report_progress: Callable[[float], object] = lambda proportion: None,
) -> AsrResult:
    """Return the recording's words, language and warnings.

    `report_progress` is called after each window with that window's proportion of the speech.
    """
    warnings = list(probe_media(path).warnings)
    track_speech = (
        _find_speech_by_channel(path, channel, warnings) if channel else _find_speech_in_downmix(path, turns, warnings)
    )
    speech_seconds = sum(span.seconds for _, track_spans in track_speech for span in track_spans)
    words: list[Word] = []
    windows = chain.from_iterable(
        iter_windows(iter_audio_segments(track.iter_blocks(), track_spans)) for track, track_spans in track_speech
    )
    for index, window in enumerate(windows):
        if index == 0:
            language = _resolve_language(
                whisper.compute_language_probabilities(concatenate_waveforms(window)), language, warnings
            )
        words += recognize_window(window, whisper, language or "")
        report_progress(_sum_speech_seconds(window) / speech_seconds)
    if sum(word.end - word.start for word in words) < (1 - _MAX_UNRECOGNIZED_PROPORTION) * speech_seconds:
        warnings.append("has much speech in which no words were recognised, and which will count as pauses")
    if any(word.text == UNINTELLIGIBLE for word in words):
        warnings.append(f"made the recogniser repeat itself; {UNINTELLIGIBLE} marks where")
    if _are_speakers_likely_swapped(words):
        warnings.append("may have its speakers the other way round, as the participant speaks first and says little")
    return AsrResult(words, language or "und", warnings)


def _are_speakers_likely_swapped(words: Sequence[Word]) -> bool:
    """Return whether the participant behaves like an interviewer, by speaking first and saying little."""
    participant_word_count = sum(word.speaker == PARTICIPANT for word in words)
    return (
        0 < 3 * participant_word_count < len(words) and min(words, key=lambda word: word.start).speaker == PARTICIPANT
    )


def _find_speech_in_downmix(
    path: Path, turns: Sequence[Span] | None, warnings: list[str]
) -> list[tuple[Track, list[Span]]]:
    activity = detect_voice_activity(Track.from_all_channels(path))
    if activity.is_low_confidence:
        warnings.append(_LOW_CONFIDENCE_WARNING)
    frame_count = len(activity.speech_mask)
    speakers = np.full(frame_count, PARTICIPANT) if turns is None else compute_frame_speakers(turns, frame_count)
    outside_frame_count = (activity.speech_mask & (speakers == "")).sum()
    if outside_frame_count > _MAX_OUTSIDE_TURNS_PROPORTION * activity.speech_mask.sum():
        warnings.append(
            f"has {outside_frame_count * FRAME_SECONDS:.0f} s of speech outside its turns, which was left out"
        )
    return [(activity.track, find_speech_spans(activity, speakers))]


def _find_speech_by_channel(path: Path, channel: int, warnings: list[str]) -> list[tuple[Track, list[Span]]]:
    other_channels = [index for index in range(probe_media(path).channel_count) if index != channel - 1]
    participant, interviewer = (
        detect_voice_activity(Track(path, [channel - 1])),
        detect_voice_activity(Track(path, other_channels)),
    )
    if participant.is_low_confidence:
        warnings.append(_LOW_CONFIDENCE_WARNING)
    raw_activities = {PARTICIPANT: participant, INTERVIEWER: interviewer}
    activities = {
        PARTICIPANT: remove_crosstalk(participant, interviewer),
        INTERVIEWER: remove_crosstalk(interviewer, participant),
    }
    if any(
        activities[speaker].speech_mask.sum() < _MIN_PROPORTION_AFTER_CROSSTALK * raw_activity.speech_mask.sum()
        for speaker, raw_activity in raw_activities.items()
    ):
        warnings.append(
            "has speech on both sides but one is always the louder, and got all the words; check who speaks"
        )
    return [
        (activity.track, find_speech_spans(activity, np.full(len(activity.speech_mask), speaker)))
        for speaker, activity in activities.items()
    ]


def _resolve_language(probabilities: dict[str, float], requested: str | None, warnings: list[str]) -> str:
    """Return the language to transcribe in, and warn of a mismatch, since Whisper then translates."""
    detected = max(probabilities, key=probabilities.__getitem__)
    is_confident = probabilities[detected] >= _MIN_DETECTED_LANGUAGE_PROBABILITY
    if requested is None and not is_confident:
        raise UserError("the ASR model cannot identify the recording's language reliably; specify --language")
    if requested and is_confident and probabilities.get(requested, 0) < _MIN_REQUESTED_LANGUAGE_PROBABILITY:
        warnings.append(f"{RecordingIssue.OTHER_LANGUAGE} {detected}, but was transcribed as {requested}")
    return requested or detected


def recognize_window(
    window: Sequence[AudioSegment], whisper: Whisper, language: str, retries: int = _MAX_RETRIES
) -> Iterator[Word]:
    """Yield the words of `window`.

    A window that loops or is truncated is retried in halves, and segments without words are retried separately.
    """
    words, is_truncated = whisper.decode(concatenate_waveforms(window), language)
    if (
        retries
        and _sum_speech_seconds(window) >= _MIN_RETRY_SPEECH_SECONDS
        and (is_truncated or find_repetition_loop(words))
    ):
        for half in bisect_window(window):
            yield from recognize_window(half, whisper, language, retries - 1)
        return
    segments_with_words = zip(window, assign_words_to_segments(remove_repetition_loops(words, is_truncated), window))
    for has_words, group in groupby(segments_with_words, key=lambda pair: bool(pair[1])):
        segments, words_by_segment = zip(*group)
        if has_words:
            yield from chain.from_iterable(words_by_segment)
        elif retries and words and _sum_speech_seconds(segments) >= _MIN_RETRY_SPEECH_SECONDS:
            yield from recognize_window(segments, whisper, language, retries - 1)


def _sum_speech_seconds(window: Sequence[AudioSegment]) -> float:
    return sum(segment.span.seconds for segment in window)


def concatenate_waveforms(window: Sequence[AudioSegment]) -> np.ndarray:
    """Return the concatenated audio of `window`, of shape (samples,)."""
    return np.concatenate([segment.waveform for segment in window])
