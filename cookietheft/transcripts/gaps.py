"""Gaps between timed words or cues, and their positions among the parsed words.

Positions are letter offsets, because the word segmentation of ASR output may differ from that of the parsed text.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from cookietheft.transcripts import markup
from cookietheft.transcripts.utterance import Silence, Utterance, is_silence

_CONTIGUITY_TOLERANCE_SECONDS = 0.1  # subtitle tools separate contiguous cues by one or two frames
_MAX_CONTIGUOUS_PROPORTION = 0.75
_NON_LETTER_PATTERN = re.compile(r"\([\d.:]+\)|[\W_]")


class Gap(NamedTuple):
    """A silence between two timestamps, in seconds, and its position in the text."""

    letter_offset: int
    """The number of letters that precede the gap."""
    start: float
    end: float


def has_gaps_between_spans(spans: Iterable[tuple[float | None, float | None]]) -> bool:
    """Return whether the (start, end) `spans` leave gaps for silences.

    The result is false if each cue extends to the next one, even across a silence.
    """
    timed_spans = [(start, end) for start, end in spans if start is not None and end is not None]
    gaps = [
        gap
        for (_, previous_end), (next_start, _) in pairwise(timed_spans)
        if (gap := next_start - previous_end) > -_CONTIGUITY_TOLERANCE_SECONDS
    ]
    contiguous_gaps = [gap for gap in gaps if gap < _CONTIGUITY_TOLERANCE_SECONDS]
    return bool(gaps) and len(contiguous_gaps) <= _MAX_CONTIGUOUS_PROPORTION * len(gaps)


def count_letters(text: str) -> int:
    """Return the number of letters and digits in `text`, excluding timed pauses such as `(1.2)`."""
    return len(_NON_LETTER_PATTERN.sub("", text))


def find_word_gaps(words: Sequence[tuple[str, float | None, float | None]]) -> tuple[Gap, ...]:
    """Return the silences between (word, start, end) triples. No gap is reported next to a word without times."""
    gaps = []
    letter_offset = counted_words = 0
    for index in range(1, len(words)):
        previous_end, next_start = words[index - 1][2], words[index][1]
        if previous_end is not None and next_start is not None and is_silence(next_start - previous_end):
            text = markup.normalize_unicode(" ".join([word[0] for word in words[counted_words:index]]))
            letter_offset += sum(map(count_letters, markup.split_sentences(text)))
            counted_words = index
            gaps.append(Gap(letter_offset, previous_end, next_start))
    return tuple(gaps)


def split_gaps_by_sentence(gaps: Sequence[Gap], sentences: Sequence[str]) -> list[tuple[Gap, ...]]:
    """Return the `gaps` of each of a turn's `sentences`. A gap between two sentences belongs to the later one."""
    gaps_by_sentence = []
    start_offset = start_index = 0
    for sentence in sentences:
        end_offset = start_offset + count_letters(sentence)
        end_index = bisect_left(gaps, end_offset, key=lambda gap: gap.letter_offset)
        gaps_by_sentence.append(shift_gaps(gaps[start_index:end_index], -start_offset))
        start_offset, start_index = end_offset, end_index
    return gaps_by_sentence


def shift_gaps(gaps: Sequence[Gap], offset: int) -> tuple[Gap, ...]:
    """Return `gaps` with `offset` added to each letter offset."""
    return tuple(Gap(gap.letter_offset + offset, gap.start, gap.end) for gap in gaps)


def add_silences(utterance: Utterance, gaps: Sequence[Gap]) -> None:
    """Add `gaps` to the silences of `utterance`. A gap within a word, as in unsegmented Chinese, follows that word."""
    word_lengths = (len(word) if word.isalnum() else count_letters(word) for word in utterance.words)
    word_offsets = list(accumulate(word_lengths, initial=0))
    word_indices = (min(bisect_left(word_offsets, gap.letter_offset), len(word_offsets) - 1) for gap in gaps)
    utterance.silences += tuple(
        Silence(index, gap.end - gap.start, gap.start) for index, gap in zip(word_indices, gaps)
    )


def set_word_times(utterance: Utterance, word_times: Sequence[tuple[str, float, float]]) -> None:
    """Set the start, end and silences of `utterance` from (word, start, end) triples, without changing its words."""
    if not word_times:
        return
    utterance_words, timed_words = (
        [word.lower() for word in words] for words in (utterance.words, [text for text, _, _ in word_times])
    )
    blocks = SequenceMatcher(None, timed_words, utterance_words, autojunk=False).get_matching_blocks()
    word_indices = {
        timed_index + step: word_index + step for timed_index, word_index, size in blocks for step in range(size)
    }
    gaps = [
        Silence(word_indices[index], next_start - previous_end, previous_end)
        for index, ((_, _, previous_end), (_, next_start, _)) in enumerate(pairwise(word_times), 1)
        # The words must be adjacent, since an untimed word between them may have filled the gap.
        if is_silence(next_start - previous_end)
        and index in word_indices
        and word_indices.get(index - 1) == word_indices[index] - 1
    ]
    utterance.start, utterance.end = word_times[0][1], word_times[-1][2]
    utterance.silences = (*(silence for silence in utterance.silences if silence.start is None), *gaps)
