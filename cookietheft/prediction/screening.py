"""Screening out transcripts that a model must not score: too short, in another language, or off topic.

For the topic check, a content word has the weight log(1 + 7/3 r), where r is the ratio of its frequency in the corpus
to its frequency in the language. Speech from the same task has a high mean weight. Impaired speech has fewer content
words, but from the same vocabulary, whereas speech from another task repeats words outside that vocabulary.
"""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cookietheft.features.lexicon import UNINTELLIGIBLE_TOKENS, load_word_frequencies, normalize_lookup_key
from cookietheft.transcripts.language import (
    FUNCTION_WORDS,
    count_function_words,
    detect_script,
    get_expected_script,
    get_filler_pattern,
    is_same_language,
    is_unspaced_language,
    is_word,
    normalize_language_code,
    tokenize_characters,
    tokenize_words,
)

MIN_WORDS = 5
_COMMON_WORD_FREQUENCY = 3e-4
"""The relative frequency in the language from which a word is too common to indicate a topic."""
_MIN_FREQUENCY = 1e-5
_MIN_WORD_LENGTH = 3
_FALLBACK_MIN_WORD_LENGTH = 6
"""The minimum length in letters for a language without a frequency list, where short words are assumed common."""
_MIXTURE_RATIO = 7 / 3
_MIN_SPEAKERS = 2
"""A word that only one speaker used is not characteristic of the task, and is not stored."""
_MIN_CONTENT_WORDS = 3
"""A transcript with fewer content words than this is never classified as off topic."""
_THRESHOLD_TO_MEAN_RATIO = 0.53
_MAX_REJECTED_PROPORTION = 0.1
"""The maximum proportion of training transcripts below the threshold, which matters if a corpus has many topics."""


class LanguageProfile(BaseModel):
    """The script and common words of the training corpus."""

    script: str | None
    words: list[int]
    """The hashes of the words that occur in at least a fifth of the training transcripts."""
    least: float
    """The 5th percentile, over training transcripts, of the proportion of tokens that are in `words`."""

    @classmethod
    def from_texts(cls, texts: pd.Series) -> Self:
        """Return the profile of the training `texts`."""
        hashed_texts = [_hash_words(text) for text in texts]
        document_counts = Counter(word for text_words in hashed_texts for word in set(text_words))
        common_words = {word for word, count in document_counts.items() if count >= len(hashed_texts) / 5}
        proportions = [
            sum(word in common_words for word in text_words) / max(len(text_words), 1) for text_words in hashed_texts
        ]
        top_scripts = Counter(filter(None, map(detect_script, texts))).most_common(1)
        return cls(
            script=top_scripts[0][0] if top_scripts else None,
            words=sorted(common_words),
            least=np.quantile(proportions, 0.05),
        )


def find_screening_failure(
    text: str, header_language: str, language: str, profile: LanguageProfile | None
) -> str | None:
    """Return the reason that `text` is too short or not in the model's `language`, or None if it passes."""
    if sum(map(is_word, tokenize_words(text))) < MIN_WORDS:
        return f"the participant says fewer than {MIN_WORDS} words"
    tokens = list(filter(is_word, tokenize_characters(text.lower())))
    script = profile.script if profile else get_expected_script(language)
    if script and detect_script(text) not in (None, script):
        return f"the text is in {detect_script(text)} script, but the model's language is {language}"
    if header_language and language != "und" and not is_same_language(header_language, language):
        return f"the header's language is {normalize_language_code(header_language)}, but the model's is {language}"
    function_words = FUNCTION_WORDS.get(language, frozenset())
    function_word_counts = count_function_words(set(tokens))
    detected_language = max(function_word_counts, key=function_word_counts.__getitem__)
    if function_words and function_word_counts[detected_language] >= max(
        1.5 * function_word_counts[language], function_word_counts[language] + 2
    ):
        return f"the detected language is {detected_language}, but the model's language is {language}"
    if profile and len(tokens) >= 15:
        common_words = set(profile.words)
        known_proportion = np.mean(
            [word in function_words or word_hash in common_words for word, word_hash in zip(tokens, _hash_words(text))]
        )
        if known_proportion < min(0.15, profile.least / 2):
            return f"the vocabulary does not match the model's language, {language}"
    return None


def _hash_words(text: str) -> list[int]:
    return [zlib.crc32(word.encode()) for word in tokenize_characters(text.lower()) if is_word(word)]


class TopicProfile(BaseModel):
    """The weights of the training corpus's content words, which are stored as hashes, and the off-topic threshold."""

    language: str
    fillers: str
    shortest: int
    common: list[int]
    weights: dict[int, float] = {}
    least: float = 0
    """The mean word weight below which a transcript is off topic."""

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Return the profile of the participants' speech in `table`."""
        language = table["language"].iloc[0]
        background = _compute_background_frequencies(table["participant"], language)
        common_words = sorted(word for word, frequency in background.items() if frequency >= _COMMON_WORD_FREQUENCY)
        min_length = _MIN_WORD_LENGTH if background else _FALLBACK_MIN_WORD_LENGTH
        topic = cls(language=language, fillers=get_filler_pattern(language), shortest=min_length, common=common_words)

        hashed_texts = [topic._hash_content_words(text) for text in table["participant"]]
        vocabularies: dict[object, set[int]] = defaultdict(set)
        for speaker, content_words in zip(table["group"], hashed_texts):
            vocabularies[speaker].update(content_words)
        speaker_counts = Counter(word for vocabulary in vocabularies.values() for word in vocabulary)
        total_count = speaker_counts.total()
        topic.weights = _compute_word_weights(speaker_counts, total_count, background)

        # Leave one speaker out: score each transcript with weights that exclude its speaker's words.
        mean_weights, word_counts = [], []
        for speaker, content_words in zip(table["group"], hashed_texts):
            if len(content_words) >= _MIN_CONTENT_WORDS:
                other_speaker_counts = {word: speaker_counts[word] - 1 for word in content_words}
                weights = _compute_word_weights(
                    other_speaker_counts, total_count - len(vocabularies[speaker]), background
                )
                mean_weights.append(_compute_mean_weight(content_words, weights))
                word_counts.append(len(content_words))
        if mean_weights:
            corpus_mean = np.average(mean_weights, weights=word_counts)
            topic.least = float(
                min(_THRESHOLD_TO_MEAN_RATIO * corpus_mean, np.quantile(mean_weights, _MAX_REJECTED_PROPORTION))
            )
        return topic

    def is_off_topic(self, text: str) -> bool:
        """Return whether the mean weight of the content words of `text` is below the threshold."""
        words = self._hash_content_words(text)
        return len(words) >= _MIN_CONTENT_WORDS and _compute_mean_weight(words, self.weights) < self.least

    def _hash_content_words(self, text: str) -> list[int]:
        filler_pattern, common_words = re.compile(self.fillers), set(self.common)
        words = [
            word
            for word in text.casefold().split()
            if word not in UNINTELLIGIBLE_TOKENS and not filler_pattern.fullmatch(word)
        ]
        terms = map(_hash_term, _extract_terms(" ".join(words), self.language, self.shortest))
        return [term for term in terms if term not in common_words]


def _compute_word_weights(
    speaker_counts: Mapping[int, int], total_count: int, background: Mapping[int, float]
) -> dict[int, float]:
    weights = {}
    for word, count in sorted(speaker_counts.items()):
        if count >= _MIN_SPEAKERS:
            ratio = count / total_count / max(background.get(word, 0), _MIN_FREQUENCY)
            weights[word] = math.log1p(_MIXTURE_RATIO * ratio)
    return weights


def _compute_mean_weight(words: list[int], weights: Mapping[int, float]) -> float:
    return sum(weights.get(word, 0) for word in words) / len(words)


def _extract_terms(text: str, language: str, min_length: int) -> list[str]:
    """Return the words of at least `min_length` letters or, for a language without spaces, character bigrams."""
    if is_unspaced_language(language):
        bigrams = map("".join, pairwise(text.replace(" ", "")))
        return [bigram for bigram in bigrams if "." not in bigram]
    return [word for word in text.split() if len(word.strip(".")) >= min_length]


def _hash_term(term: str) -> int:
    return zlib.crc32(term.encode())


def _compute_background_frequencies(texts: Iterable[str], language: str) -> dict[int, float]:
    """Return each term's relative frequency in the language, by the hash of wordfreq's spelling and of the texts'."""
    frequencies = _load_term_frequencies(language)
    if not frequencies:
        return {}
    terms = {term for text in texts for term in _extract_terms(text.casefold(), language, _MIN_WORD_LENGTH)}
    keys = {term: _hash_term(normalize_lookup_key(term, language)) for term in terms}
    return frequencies | {_hash_term(term): frequencies[key] for term, key in keys.items() if key in frequencies}


@cache
def _load_term_frequencies(language: str) -> dict[int, float]:
    frequencies: dict[int, float] = defaultdict(float)
    for word, frequency in load_word_frequencies(language).items():
        for term in _extract_terms(word, language, _MIN_WORD_LENGTH):
            frequencies[_hash_term(term)] += frequency
    return dict(frequencies)
