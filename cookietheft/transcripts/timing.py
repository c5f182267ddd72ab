"""Segmentation of the participant's turns, and the timing measures that docs/reference/formats.md defines."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf, nan

from cookietheft.schema import Timing
from cookietheft.transcripts.language import tokenize_characters
from cookietheft.transcripts.utterance import PAUSE, Utterance, is_silence

_MAX_UNTIMED_PROPORTION = 0.1
"""The largest proportion of the participant's words that may lack timestamps."""


@dataclass(slots=True)
class ParticipantTurn:
    """One turn of the participant. Word index i is the position before the turn's word i, counting from 0."""

    is_answer: bool
    response_latency: float | None
    """The seconds since the other speaker's turn ended, or None unless both turns have timestamps."""
    utterances: list[Utterance] = field(default_factory=list)
    word_count: int = 0
    duration_seconds: float = 0.0
    measured_gaps: dict[int, float] = field(default_factory=dict)
    """The duration in seconds of each silence between timestamps, by word index."""
    annotated_pauses: dict[int, float] = field(default_factory=dict)
    """The duration in seconds of each pause that a transcriber timed, by word index."""


class TurnSegmenter:
    """Groups a sequence of utterances into the participant's turns.

    None in `utterances` represents an excluded utterance, across which nothing is measured.
    """

    def __init__(self, utterances: Sequence[Utterance | None], participant: str) -> None:
        self.turns: list[ParticipantTurn] = []
        self.untimed_utterances: list[Utterance] = []
        """The participant's utterances whose timestamps are missing or invalid."""
        self._other_speech = _SpeechSpans([u for u in utterances if u and u.speaker != participant])
        self._participant_start, self._participant_end = 0.0, -inf
        self._current_turn: ParticipantTurn | None = None
        self._follows_other_speaker = False
        self._silence_start: float | None = None
        for utterance in utterances:
            if utterance is None:
                self._current_turn, self._follows_other_speaker, self._silence_start = None, False, None
            elif utterance.speaker == participant:
                self._add_participant_utterance(utterance)
            else:
                self._add_other_utterance(utterance)

    def _add_other_utterance(self, utterance: Utterance) -> None:
        """Process another speaker's utterance, which does not end the turn if the participant speaks throughout it."""
        start, end = utterance.start, utterance.end
        if start is None or end is None or end <= start or end <= self._participant_start:
            self._current_turn, self._follows_other_speaker, self._silence_start = None, True, None
        elif self._silence_start is None or end > self._silence_start:
            self._current_turn, self._follows_other_speaker, self._silence_start = None, True, end

    def _add_participant_utterance(self, utterance: Utterance) -> None:
        start, end = utterance.start, utterance.end
        is_shared_cue = (start, end) in self._other_speech.spans
        if start is None or end is None or not self._participant_start <= start < end or is_shared_cue:
            self.untimed_utterances.append(utterance)
            self._silence_start = None
            self._add_to_current_turn(utterance, None)
            return
        if self._silence_start is not None and self._silence_start > max(end, self._participant_end):
            # A backchannel during the other speaker's turn is not an answer.
            self.turns.append(turn := ParticipantTurn(is_answer=False, response_latency=None))
            self._extend_turn(turn, utterance)
        else:
            turn = self._add_to_current_turn(
                utterance, None if self._silence_start is None else start - self._silence_start
            )
            self._silence_start = max(end, self._participant_end)
        if end > self._participant_end:  # the sentences of one cue have the same timestamps
            turn.duration_seconds += end - max(start, self._participant_end)
            self._participant_start, self._participant_end = start, end

    def _add_to_current_turn(self, utterance: Utterance, gap: float | None) -> ParticipantTurn:
        turn = self._current_turn
        if turn is None:
            turn = self._current_turn = ParticipantTurn(self._follows_other_speaker, gap)
            self.turns.append(turn)
        elif gap and gap > 0:
            turn.duration_seconds += gap
            if is_silence(gap):
                turn.measured_gaps[turn.word_count] = turn.measured_gaps.get(turn.word_count, 0) + gap
        self._extend_turn(turn, utterance)
        return turn

    def _extend_turn(self, turn: ParticipantTurn, utterance: Utterance) -> None:
        for word_index, seconds, start in utterance.silences:
            if start is None or not self._other_speech.overlaps(start, start + seconds):
                durations = turn.annotated_pauses if start is None else turn.measured_gaps
                turn_word_index = turn.word_count + word_index
                durations[turn_word_index] = durations.get(turn_word_index, 0) + seconds
        turn.utterances.append(utterance)
        turn.word_count += len(utterance.tokens) - utterance.pauses


class _SpeechSpans:
    """The (start, end) spans of a set of utterances, indexed for overlap queries."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self.spans = {(u.start, u.end) for u in utterances if u.start is not None and u.end is not None}
        self._sorted_spans = sorted(self.spans)
        self._cumulative_max_ends = list(accumulate((end for _, end in self._sorted_spans), max, initial=-inf))

    def overlaps(self, start: float, end: float) -> bool:
        """Return whether any span overlaps the interval from `start` to `end`."""
        return self._cumulative_max_ends[bisect_left(self._sorted_spans, (end, -inf))] > start


def compute_timing(segmenter: TurnSegmenter, has_timed_silences: bool) -> Timing:
    """Return the timing measures of the participant's turns, with NaN for those that cannot be computed.

    `has_timed_silences` means that the timestamps leave a gap for every silence.
    """
    turns = segmenter.turns
    word_count, untimed_count = (
        _count_words([u for turn in turns for u in turn.utterances]),
        _count_words(segmenter.untimed_utterances),
    )
    seconds = sum(turn.duration_seconds - _compute_leading_silence(turn) for turn in turns)
    has_timestamps = word_count > 0 and seconds > 0 and untimed_count <= _MAX_UNTIMED_PROPORTION * word_count
    has_reliable_gaps = has_timestamps and has_timed_silences

    rate_numerator = 60 * (word_count - untimed_count)
    delays = [
        delay
        for turn in turns
        if turn.is_answer and (delay := _compute_answer_delay(turn, has_reliable_gaps)) is not None
    ]
    timing = Timing(speech_rate=rate_numerator / seconds if has_timestamps else nan, answer_delay=_compute_mean(delays))
    if not has_reliable_gaps and not any(turn.annotated_pauses for turn in turns):
        return timing
    durations = [
        duration
        for turn in turns
        if turn.measured_gaps or turn.annotated_pauses
        for duration in _iter_silence_durations(turn)
    ]
    timing = timing._replace(silences=float(len(durations)), silence_length=_compute_mean(durations))
    silent_seconds = sum(durations)
    if not has_timestamps or silent_seconds >= seconds:
        return timing
    return timing._replace(
        articulation_rate=rate_numerator / (seconds - silent_seconds), silence_share=silent_seconds / seconds
    )


def insert_pause_marks(segmenter: TurnSegmenter) -> dict[int, Utterance]:
    """Return an untimed copy, with pause marks, of each utterance that has an unmarked silence, keyed by its `id`."""
    marked: dict[int, Utterance] = {}
    for turn in segmenter.turns:
        if not turn.measured_gaps:
            continue
        pending = sorted(turn.measured_gaps.keys() - _find_marked_indices(turn) - {0, turn.word_count}, reverse=True)
        start_index = 0
        for utterance in turn.utterances:
            if not pending:
                break
            end_index = start_index + len(utterance.tokens) - utterance.pauses
            if pending[-1] < end_index:
                word_indices = set()
                while pending and pending[-1] < end_index:
                    word_indices.add(pending.pop() - start_index)
                marked[id(utterance)] = Utterance(
                    utterance.speaker,
                    _insert_pause_tokens(utterance.tokens, word_indices),
                    utterance.fillers,
                    utterance.retracings,
                )
            start_index = end_index
    return marked


def _insert_pause_tokens(tokens: list[str], word_indices: set[int]) -> list[str]:
    if word_indices == {0}:
        return [PAUSE, *tokens]
    marked, word_count = [], 0
    for token in tokens:
        if token != PAUSE:
            if word_count in word_indices:
                marked.append(PAUSE)
            word_count += 1
        marked.append(token)
    return marked


def _find_marked_indices(turn: ParticipantTurn) -> set[int]:
    """Return the word indices in `turn` that already have a pause mark."""
    word_indices: set[int] = set()
    offset = 0
    for utterance in turn.utterances:
        if PAUSE in utterance.tokens:
            token_indices = [index for index, token in enumerate(utterance.tokens) if token == PAUSE]
            word_indices.update(offset + index - preceding_marks for preceding_marks, index in enumerate(token_indices))
            offset -= len(token_indices)
        offset += len(utterance.tokens)
    return word_indices


def _iter_silence_durations(turn: ParticipantTurn) -> Iterator[float]:
    """Yield the duration in seconds of each silence in `turn`.

    A gap and an annotated pause at the same word index are one silence. A silence before the first word is part of the
    answer delay instead.
    """
    for word_index in sorted((turn.measured_gaps.keys() | turn.annotated_pauses.keys()) - {0}):
        duration = max(turn.measured_gaps.get(word_index, 0), turn.annotated_pauses.get(word_index, 0))
        if is_silence(duration):
            yield duration


def _compute_answer_delay(turn: ParticipantTurn, has_reliable_gaps: bool) -> float | None:
    """Return the answer delay in seconds, which is 0 if the answer overlaps the question, or None if it is unknown."""
    annotated_delay = turn.annotated_pauses.get(0)
    if has_reliable_gaps and turn.response_latency is not None:
        return max(turn.response_latency + turn.measured_gaps.get(0, 0), annotated_delay or 0.0)
    return annotated_delay


def _compute_leading_silence(turn: ParticipantTurn) -> float:
    """Return the seconds between the turn's start timestamp and its first word."""
    excess_over_latency = (
        0 if turn.response_latency is None else turn.annotated_pauses.get(0, 0) - max(turn.response_latency, 0)
    )
    return max(turn.measured_gaps.get(0, 0), excess_over_latency)


def _count_words(utterances: Sequence[Utterance]) -> int:
    """Return the number of words in `utterances`, counting each Chinese character as a word."""
    tokens: list[str] = []
    for utterance in utterances:
        tokens += utterance.tokens
    text = " ".join(tokens)
    return len(tokens if text.isascii() else tokenize_characters(text)) - tokens.count(PAUSE)


def _compute_mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else nan
