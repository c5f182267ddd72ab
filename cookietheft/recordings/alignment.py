"""Forced alignment of a manual transcript, using Whisper's attention and the silences from voice activity detection.

Whisper processes 30 s at a time, and the words in each window are unknown in advance. Each window is therefore aligned
with more words than it can contain. Words aligned before its last seconds are kept, and the next window follows them.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cookietheft.errors import UserError
from cookietheft.recordings.asr import (
    WINDOW_SECONDS,
    AudioSegment,
    assign_words_to_segments,
    concatenate_waveforms,
    iter_audio_segments,
)
from cookietheft.recordings.media import PARTICIPANT, SAMPLE_RATE, Span, Word, probe_media
from cookietheft.recordings.vad import Track, compute_frame_speakers, detect_voice_activity, find_speech_spans
from cookietheft.recordings.whisper import Whisper
from cookietheft.transcripts.transcript import Transcript
from cookietheft.transcripts.utterance import Utterance

MIN_MEAN_WORD_PROBABILITY = 0.35
"""The mean word probability below which a transcript is considered not to match its recording."""
_UNRELIABLE_TAIL_SECONDS = 3.0  # at the end of a window
_MAX_WORDS_PER_SECOND = 8  # Chinese characters are spoken nearly this fast
_PADDING_SECONDS = 1.5  # silence appended to a window, to which the surplus words are aligned
_MAX_UNTRANSCRIBED_PROPORTION = 0.2
_MAX_WORD_SECONDS = 1.2  # a longer word was stretched over untranscribed speech


class Passage(NamedTuple):
    """A sequence of words, and the time interval of the recording that contains them."""

    words: list[str]
    start: float
    end: float


class Alignment(NamedTuple):
    """The result of aligning a manual transcript with its recording."""

    words: list[Word]
    """The transcript's words, in order, with their times."""
    fit: float
    """The mean probability of the words."""
    warnings: list[str]

    def apply_to_transcript(self, transcript: Transcript, recording_name: str) -> None:
        """Add the word times and warnings to `transcript`, or raise `UserError` if it does not match the recording."""
        if self.fit < MIN_MEAN_WORD_PROBABILITY:
            raise UserError(
                f"the transcript does not match its recording, {recording_name}; check that they belong together"
            )
        transcript.apply_word_times([word[:3] for word in self.words])
        transcript.add_recording_warnings(self.warnings)


def build_passages(utterances: Sequence[Utterance]) -> list[Passage]:
    """Return the utterances packed into window-sized passages, or a single passage if any utterance lacks times."""
    nonempty = [utterance for utterance in utterances if utterance.words]
    turns = [
        Passage(utterance.words, utterance.start, utterance.end)
        for utterance in nonempty
        if utterance.start is not None and utterance.end is not None
    ]
    if len(turns) < len(nonempty):
        return [Passage([word for utterance in nonempty for word in utterance.words], 0, np.inf)]
    passages: list[Passage] = []
    for words, start, end in turns:
        if passages and (
            end - passages[-1].start < WINDOW_SECONDS - _UNRELIABLE_TAIL_SECONDS
            or start < passages[-1].end - _PADDING_SECONDS
        ):
            previous = passages.pop()
            words, start, end = previous.words + words, min(previous.start, start), max(previous.end, end)
        passages.append(Passage(words, start, end))
    return passages


def align_recording(path: Path, passages: Sequence[Passage], whisper: Whisper, language: str) -> Alignment:
    """Return the alignment of the words of `passages` with the recording at `path`."""
    activity = detect_voice_activity(Track.from_all_channels(path))
    duration = probe_media(path).seconds
    turns = [Span(str(index % 1000), start, min(end, duration)) for index, (_, start, end) in enumerate(passages)]
    speech_spans = find_speech_spans(activity, compute_frame_speakers(turns, len(activity.speech_mask)))
    segments = iter_audio_segments(activity.track.iter_blocks(), speech_spans)
    span_counts = [sum(span.speaker == turn.speaker for span in speech_spans) for turn in turns]
    aligned: list[tuple[Word, float]] = []
    for passage, span_count in zip(passages, span_counts):
        aligned += _align_passage(passage, islice(segments, span_count), whisper, language)
    words = [word._replace(speaker=PARTICIPANT) for word, _ in aligned]
    warnings = list(probe_media(path).warnings)
    covered_seconds = sum(min(word.end - word.start, _MAX_WORD_SECONDS) for word in words)
    if covered_seconds < (1 - _MAX_UNTRANSCRIBED_PROPORTION) * sum(span.seconds for span in speech_spans):
        warnings.append("has much speech that its transcript lacks, and which may count as pauses")
    return Alignment(words, float(np.mean([probability for _, probability in aligned])), warnings)


def _align_passage(
    passage: Passage, segments: Iterator[AudioSegment], whisper: Whisper, language: str
) -> list[tuple[Word, float]]:
    """Return (word, probability) pairs. Words beyond the end of the audio have zero duration and probability."""
    aligned: list[tuple[Word, float]] = []
    window: list[AudioSegment] = []
    next_segment = next(segments, None)
    while len(aligned) < len(passage.words) and (window or next_segment):
        while next_segment and (not window or _sum_waveform_seconds([*window, next_segment]) <= WINDOW_SECONDS):
            window.append(next_segment)
            next_segment = next(segments, None)
        max_word_count = round(_MAX_WORDS_PER_SECOND * _sum_waveform_seconds(window)) + 1
        candidate_words = passage.words[len(aligned) :][:max_word_count]
        waveform = np.pad(
            concatenate_waveforms(window), (0, round(_PADDING_SECONDS * SAMPLE_RATE) if next_segment else 0)
        )
        words, probabilities = zip(*whisper.align(waveform, candidate_words, language))
        reliable_count = len(window)
        while (
            next_segment
            and reliable_count > 1
            and _sum_waveform_seconds(window[reliable_count:]) < _UNRELIABLE_TAIL_SECONDS
        ):
            reliable_count -= 1
        window_words = [word for word in words if not next_segment or word.start < _sum_waveform_seconds(window)]
        words_by_segment = assign_words_to_segments(window_words, window)[:reliable_count]
        aligned += zip((word for segment_words in words_by_segment for word in segment_words), probabilities)
        window = window[reliable_count:]
    end = aligned[-1][0].end if aligned else passage.start
    list(segments)  # consume this passage's remaining segments, which precede the next passage's
    return aligned + [(Word(text, end, end), 0.0) for text in passage.words[len(aligned) :]]


def _sum_waveform_seconds(window: Sequence[AudioSegment]) -> float:
    return sum(segment.seconds for segment in window)
