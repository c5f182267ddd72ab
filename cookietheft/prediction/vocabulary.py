"""The content words of a corpus's picture or story, and those that most reference speakers use."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cookietheft.features.lexicon import UNINTELLIGIBLE_TOKENS, load_word_frequencies, normalize_lookup_key
from cookietheft.params import DEFAULT_MIN_GROUP_SIZE
from cookietheft.transcripts.language import FUNCTION_WORDS, get_filler_pattern, is_unspaced_language, is_word

_FUNCTION_WORD_FREQUENCY = 1.2e-3
"""The relative frequency in the language from which a word is treated as a function word."""
_MIN_KEYNESS = 5
"""The minimum ratio of a content word's frequency in the corpus to its frequency in the language."""
_MIN_WORD_LENGTH = 3
_FALLBACK_MIN_WORD_LENGTH = 6
# The frequency lists come from written text, so these words of speech and narration would pass as content words.
_SPOKEN_STOP_WORDS = {
    "en": "okay yeah yes well maybe guess think see seems looks like thing things something going gonna getting "
    "behind beside next front another other two there some they them very also because",
    "pt": "daí então assim ali acho coisa coisas tava tavam estava estavam tinha tinham eram foram ficou ficava "
    "dela dele delas deles elas aquela aquele essa esse outra outras duas dois numa num nessa nesse "
    "pro pros pras iam porque toda todas todo todos nenhuma nenhum",
    "zh": "这个 那个 这边 那边 这里 那里 这是 就是 然后 还有 好像 什么 东西 一个 两个 正在 他们 她们",
}
_MAX_MENTIONS = 30
_STEM_LENGTH = 3
"""The number of initial letters that all forms of a word have in common."""
_MAX_ENDING_LENGTH = 4
_NGRAM_SIZES = (2, 3, 4)


def select_content_words(words: Iterable[str], corpus_counts: Counter[str], language: str) -> list[str]:
    """Return those of `words` that are content words. `corpus_counts` counts every token in the corpus."""
    filler_pattern = re.compile(get_filler_pattern(language))
    stop_words = {
        *FUNCTION_WORDS.get(language, ()),
        *_SPOKEN_STOP_WORDS.get(language, "").split(),
        *UNINTELLIGIBLE_TOKENS,
    }
    # A word with an apostrophe is a contraction with a function word, such as `she's`.
    words = [word for word in words if word.replace("-", "").isalpha()]
    words = [word for word in words if word not in stop_words and not filler_pattern.fullmatch(word)]
    frequencies, token_count = load_word_frequencies(language), corpus_counts.total()
    if not frequencies:
        return [word for word in words if len(word) >= _FALLBACK_MIN_WORD_LENGTH]
    keys = {word: key for word in words if (key := normalize_lookup_key(word, language)) not in stop_words}
    if is_unspaced_language(language):  # only the frequency list distinguishes words from arbitrary n-grams
        words = [word for word, key in keys.items() if key in frequencies]
    else:
        words = [word for word in keys if len(word) >= _MIN_WORD_LENGTH]
    return [
        word
        for word in words
        if frequencies.get(keys[word], 0)
        < min(_FUNCTION_WORD_FREQUENCY, corpus_counts[word] / token_count / _MIN_KEYNESS)
    ]


class Mention(NamedTuple):
    """A common content word of the reference group, and its occurrences in a new transcript."""

    word: str
    person_count: int
    matched_forms: list[str]
    """The forms of `word` that occur in the new transcript."""


class Mentions(BaseModel):
    """The content words that most participants of the reference group use.

    They are the only words that a model stores as plain text. At least five participants used each of them
    in exactly the stored form.
    """

    language: str
    people: int
    """The number of participants in the reference group."""
    words: dict[str, int]
    """The number of participants who used each word in any form, in descending order."""
    usual: int
    """The median number of `words` that a participant used."""

    @classmethod
    def from_table(cls, table: pd.DataFrame, language: str) -> Self | None:
        """Return the mentions of the participants in `table`, or None if they are fewer than five.

        One transcript per participant is used, so that those with many visits do not appear to say more.
        """
        tokenized_texts = [_extract_terms(text, language) for text in table.drop_duplicates("group")["participant"]]
        if len(tokenized_texts) < DEFAULT_MIN_GROUP_SIZE:
            return None
        speaker_counts = Counter(word for text_words in tokenized_texts for word in set(text_words))
        frequent_words = [word for word, count in speaker_counts.items() if count >= DEFAULT_MIN_GROUP_SIZE]
        candidates = select_content_words(
            frequent_words, Counter(word for text_words in tokenized_texts for word in text_words), language
        )
        candidates.sort(key=lambda word: (-speaker_counts[word], -len(word), word))

        vocabularies = [_group_by_stem(text_words) for text_words in tokenized_texts]
        usage_by_word: dict[str, list[bool]] = {}
        for word in candidates:
            is_used = [bool(_find_forms(word, vocabulary, language)) for vocabulary in vocabularies]
            if np.mean(is_used) > 0.5 and not any(_is_redundant(word, other, language) for other in usage_by_word):
                usage_by_word[word] = is_used
        selected_words = sorted(usage_by_word, key=lambda word: -sum(usage_by_word[word]))[:_MAX_MENTIONS]
        median_word_count = round(np.median(np.sum([usage_by_word[word] for word in selected_words], axis=0)))
        return cls(
            language=language,
            people=len(tokenized_texts),
            words={word: sum(usage_by_word[word]) for word in selected_words},
            usual=median_word_count,
        )

    def find_mentions(self, text: str) -> list[Mention]:
        """Return a `Mention` for each of `words`, with the forms of it that occur in `text`."""
        vocabulary = _group_by_stem(_extract_terms(text, self.language))
        return [
            Mention(word, person_count, _find_forms(word, vocabulary, self.language))
            for word, person_count in self.words.items()
        ]


def _extract_terms(text: str, language: str) -> list[str]:
    """Return the words or, for a language without spaces, every character n-gram that could be a word."""
    if not is_unspaced_language(language):
        return list(filter(is_word, text.lower().split()))
    runs = re.findall(r"\w+", text.lower().replace(" ", ""))
    return [run[start : start + size] for run in runs for size in _NGRAM_SIZES for start in range(len(run) - size + 1)]


def _group_by_stem(words: Iterable[str]) -> dict[str, set[str]]:
    grouped = defaultdict(set)
    for word in words:
        grouped[word[:_STEM_LENGTH]].add(word)
    return grouped


def _find_forms(word: str, vocabulary: Mapping[str, set[str]], language: str) -> list[str]:
    candidates = vocabulary.get(word[:_STEM_LENGTH], set())
    if is_unspaced_language(language):
        return [word] if word in candidates else []
    return sorted(candidate for candidate in candidates if _is_same_word(word, candidate))


def _is_redundant(word: str, other: str, language: str) -> bool:
    return (word in other or other in word) if is_unspaced_language(language) else _is_same_word(word, other)


def _is_same_word(first: str, second: str) -> bool:
    """Return whether two words are forms of one word, judged by spelling alone.

    Examples: `boy` and `boys`, `falls` and `falling`, `sapato` and `sapatinho`.
    """
    shorter, longer = sorted((first, second), key=len)
    if longer in (shorter, shorter + "s"):
        return True
    ending_length = 1 if len(shorter) <= 6 else 2 if len(shorter) <= 8 else 3
    stem = shorter[: max(len(shorter) - ending_length, _STEM_LENGTH + 1)]
    return len(stem) > _STEM_LENGTH and longer.startswith(stem) and len(longer) - len(shorter) <= _MAX_ENDING_LENGTH
