"""Conversion of the turns that a format's reader returns into a transcript."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import eq
from typing import Any

from cookietheft.errors import UserError
from cookietheft.transcripts import gaps, markup
from cookietheft.transcripts.gaps import Gap
from cookietheft.transcripts.language import count_function_words, is_filler, is_filler_in_any_language
from cookietheft.transcripts.speakers import normalize_speaker_code, select_participant
from cookietheft.transcripts.transcript import Omission, Transcript
from cookietheft.transcripts.utterance import Utterance, is_silence

_MAX_JOINED_LENGTH = 5000  # characters; the limit keeps the time to join cues linear
_MIN_HALLUCINATED_REPETITIONS = 4  # speakers repeat phrases, but seldom a whole sentence this many times
_HALLUCINATED_PHRASES = ("thanks for watching", "thank you for watching", "amara.org", "subtitles by", "请不吝点赞")
_MIN_FUNCTION_WORDS = 7  # related languages have fewer function words than this in common


@dataclass(slots=True)
class Turn:
    """One speaker's turn as raw text, with its start and end in seconds if they are known."""

    speaker: str | None
    text: str
    start: float | None = None
    end: float | None = None
    gaps: tuple[Gap, ...] = ()
    section: str | None = None
    """The heading above the turn. If a file has several headings, they are its tasks."""


@dataclass(slots=True)
class ParsedDocument:
    """A file that has been split into turns, whose text is not yet tokenized."""

    format: str
    turns: list[Turn]
    header: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    sentences_span_turns: bool = False
    """True if a sentence may continue in its speaker's next turn, as in subtitles."""
    has_word_times: bool = False
    omitted: list[Omission] = field(default_factory=list)
    has_declared_structure: bool = False
    """True with --monologue or --speakers, which disable the detection of unsupported notations."""
    is_literal: bool = False
    """True if every word outside brackets is speech, even one that resembles a timestamp or a CHAT code."""


def convert_to_transcript(document: ParsedDocument, participant: str | None) -> Transcript:
    """Return a transcript with one utterance per sentence, each with the times of the turns that contain it."""
    texts = [markup.normalize_unicode(turn.text) for turn in document.turns]
    full_text = "\n".join(texts)
    if not document.has_declared_structure:
        markup.validate_notation(full_text)
        _validate_no_bracketed_overlaps(document.turns)
    has_tasks = len({turn.section for turn in document.turns} - {None}) > 1
    joins_sentences = document.sentences_span_turns and markup.is_punctuated(full_text)
    sentences: list[Turn] = []
    question_counts: dict[str, int] = {}
    was_unfinished = False
    for turn, text in zip(document.turns, texts):
        speaker = normalize_speaker_code(turn.speaker or "PAR")
        question_counts[speaker] = question_counts.get(speaker, 0) + text.count("?")
        sentence_texts = markup.split_sentences(text, document.is_literal)
        is_unfinished = joins_sentences and bool(sentence_texts[-1].strip())
        turn_sentences = [
            Turn(speaker, sentence, turn.start, turn.end, section=turn.section)
            for sentence in sentence_texts
            if sentence
        ]
        if turn.gaps:
            gaps_by_sentence = gaps.split_gaps_by_sentence(turn.gaps, [sentence.text for sentence in turn_sentences])
            for sentence, sentence_gaps in zip(turn_sentences, gaps_by_sentence):
                sentence.gaps = sentence_gaps
        if was_unfinished and sentences[-1].speaker == speaker and len(sentences[-1].text) < _MAX_JOINED_LENGTH:
            _extend_sentence(
                sentences[-1], turn_sentences.pop(0) if sentence_texts[0] else Turn(speaker, "", None, turn.end)
            )
        sentences += turn_sentences
        was_unfinished = is_unfinished
    utterances = markup.parse_utterances(
        ((sentence.speaker or "", sentence.text) for sentence in sentences), document.is_literal
    )
    for utterance, sentence in zip(utterances, sentences):
        utterance.start, utterance.end = sentence.start, sentence.end
        if has_tasks and sentence.section:
            utterance.gems = (sentence.section,)
        if sentence.gaps:
            gaps.add_silences(utterance, sentence.gaps)
    utterances = [utterance for utterance in utterances if utterance.tokens]
    warnings = document.warnings + _detect_asr_hallucinations(utterances, full_text)
    transcript = Transcript(
        utterances, None, document.header, document.format, warnings, question_counts=question_counts
    )
    transcript.omitted = document.omitted + [
        Omission("note", note) for text in texts for note in markup.extract_notes(text)
    ]
    transcript.has_speaker_labels = any(turn.speaker for turn in document.turns)
    transcript.has_timed_silences = document.has_word_times or gaps.has_gaps_between_spans(
        [(turn.start, turn.end) for turn in document.turns if turn.end]
    )
    transcript.participant = select_participant(transcript, participant)
    return transcript


def _validate_no_bracketed_overlaps(turns: list[Turn]) -> None:
    """Raise `UserError` if square brackets mark overlapping speech, which would be dropped as notes.

    An example is `going on [in it?]` followed by `[Well there is] a lad`.
    """
    for first, second in pairwise(turns):
        if first.speaker != second.speaker and first.text.endswith("]") and second.text.startswith("["):
            times_overlap = first.end is not None and second.start is not None and second.start < first.end
            if times_overlap or re.search(r"\w \[[^\[\]]*[.?]\]$", first.text[-200:]):
                raise UserError(
                    "the transcript marks overlapping speech with square brackets, which are parsed as notes; "
                    "remove the brackets"
                )


def _extend_sentence(sentence: Turn, continuation: Turn) -> None:
    new_gaps = continuation.gaps
    if sentence.end is not None and continuation.start is not None and is_silence(continuation.start - sentence.end):
        new_gaps = (Gap(0, sentence.end, continuation.start), *new_gaps)
    if new_gaps:
        sentence.gaps += gaps.shift_gaps(new_gaps, gaps.count_letters(sentence.text))
    sentence.text += " " + continuation.text
    sentence.end = continuation.end


def _detect_asr_hallucinations(utterances: list[Utterance], text: str) -> list[str]:
    """Return warnings about probable ASR hallucinations: repeated sentences and stock phrases."""
    warnings = []
    sentences = [utterance.tokens for utterance in utterances]
    has_repetition = any(map(eq, sentences, sentences[1:]))
    run_lengths = (len(list(run)) for tokens, run in groupby(sentences) if len(tokens) > 1)
    if has_repetition and (longest_run := max(run_lengths, default=0)) >= _MIN_HALLUCINATED_REPETITIONS:
        warnings.append(
            f"the transcript repeats one sentence {longest_run} times, which is typical of ASR hallucination during "
            "silence; delete the sentence if it was not spoken"
        )
    lowercase_text = text.lower()
    if any(phrase in lowercase_text for phrase in _HALLUCINATED_PHRASES):
        warnings.append(
            "the transcript contains a stock phrase that ASR models hallucinate during silence; "
            "delete the phrase if it was not spoken"
        )
    return warnings


def parse_timestamp(text: str) -> float | None:
    """Return the seconds in `12.5`, `1:05`, `00:01:05,200` or f4's `00:01:05-2`, or None for any other `text`."""
    match = re.fullmatch(r"(?:(?:(\d{1,3}):)?(\d{1,3}):)?(\d{1,9})(?:[.,:-](\d{1,20}))?", text.strip())
    if not match:
        return None
    hours, minutes, seconds, fraction = match.groups("0")
    return float(f"{int(hours) * 3600 + int(minutes) * 60 + int(seconds)}.{fraction}")


def infer_units_per_second(spans: Sequence[tuple[float, float]], duration: float | None = None) -> int:
    """Return 1000 if the (start, end) times of turns are in milliseconds, and 1 if they are in seconds.

    `duration` is the recording's length in seconds, if it is known.
    """
    if duration is not None:  # as milliseconds, smaller values would all be in the first 5% of the recording
        return 1000 if any(end > 50 * duration for _, end in spans) else 1
    lengths = sorted(end - start for start, end in spans)
    return 1000 if lengths and lengths[len(lengths) // 2] >= 200 else 1  # few turns last 200 seconds


def count_fillers(transcript: Transcript, language: str | None) -> None:
    """Set each utterance's filler count, for formats that do not mark fillers.

    If `language` is None, it is taken from the header, or else guessed.
    """
    vocabulary = set().union(*(utterance.tokens for utterance in transcript.utterances))
    candidates = set(filter(is_filler_in_any_language, vocabulary))
    if not candidates:
        return
    language = language or transcript.header.get("language") or _guess_language(vocabulary)
    fillers = {word for word in candidates if is_filler(word, language)}
    for utterance in transcript.utterances:
        if not fillers.isdisjoint(utterance.tokens):
            utterance.fillers = max(utterance.fillers, len([word for word in utterance.tokens if word in fillers]))


def _guess_language(vocabulary: set[str]) -> str:
    """Return the language with the most function words in `vocabulary`, or `und` if there are too few.

    Each word counts once, since a frequent English `um` would otherwise be counted as the Portuguese article.
    """
    [(language, count)] = count_function_words(vocabulary).most_common(1)
    return language if count >= min(_MIN_FUNCTION_WORDS, len(vocabulary) / 10) else "und"
