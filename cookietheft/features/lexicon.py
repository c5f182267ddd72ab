"""Word frequencies and vocabulary measures. The measures are descriptive, and are not inputs to any model."""

import gzip
import re
from collections import Counter
from functools import cache
from math import log, log10, nan
from statistics import fmean

import msgpack
import pandas as pd
import wordfreq
from langcodes import Language
from wordfreq.preprocess import preprocess_text
from wordfreq.util import data_path

from cookietheft.transcripts.language import HAN_PATTERN, get_filler_pattern, is_word, tokenize_characters

UNINTELLIGIBLE_TOKENS = ("xxx", "yyy", "www")
_BRUNET_EXPONENT = -0.165


def load_word_frequencies(language: str, size: str = "small") -> dict[str, float]:
    """Return each word's relative frequency, keyed by `normalize_lookup_key`; empty if wordfreq lacks `language`."""
    # For an unsupported language, wordfreq would fall back to the list of the closest language.
    return wordfreq.get_frequency_dict(language, size) if language in wordfreq.available_languages(size) else {}


def normalize_lookup_key(word: str, language: str) -> str:
    """Return `word` as wordfreq's lists spell it: `daß` is `dass`, `της` is `τησ`, and `餅乾` is `饼干`."""
    if language == "zh" and HAN_PATTERN.search(word):
        word = word.translate(_load_simplified_chinese_table())
    return preprocess_text(word, Language.get(language))


@cache
def _load_simplified_chinese_table() -> dict[int, str]:
    """Return wordfreq's traditional-to-simplified table. Its Chinese module cannot be imported without jieba."""
    with gzip.open(data_path("_chinese_mapping.msgpack.gz")) as file:
        return msgpack.load(file, strict_map_key=False)


def filter_lexical_words(tokens: list[str], language: str) -> list[str]:
    """Return `tokens` without pauses, fillers and unintelligible words."""
    filler_pattern = re.compile(get_filler_pattern(language))
    return [
        token
        for token in tokens
        if is_word(token) and token not in UNINTELLIGIBLE_TOKENS and not filler_pattern.fullmatch(token.lower())
    ]


def compute_vocabulary_measures(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row of vocabulary measures per transcript.

    With N tokens, V distinct words and V₁ words that occur once:

    - word frequency is the mean Zipf value (log₁₀ of occurrences per billion words) of the words that wordfreq lists;
    - Brunet's index is N^(V^−0.165), and is lower for a richer vocabulary;
    - Honoré's statistic is 100 ln N / (1 − V₁/V), and is higher for a richer vocabulary.
    """
    language = table["language"].iloc[0]
    frequencies, get_key = (
        load_word_frequencies(language, "best"),
        cache(lambda word: normalize_lookup_key(word, language)),
    )
    rows = []
    for text in table["participant"]:
        word_counts = Counter(filter_lexical_words(tokenize_characters(text.lower()), language))
        token_count, type_count, hapax_count = (
            word_counts.total(),
            len(word_counts),
            list(word_counts.values()).count(1),
        )
        zipf_values = [
            9 + log10(frequencies[get_key(word)]) for word in word_counts.elements() if get_key(word) in frequencies
        ]
        rows.append(
            {
                "word frequency": fmean(zipf_values) if zipf_values else nan,
                "Brunet index": token_count ** (type_count**_BRUNET_EXPONENT) if token_count else nan,
                "Honoré statistic": 100 * log(token_count) / (1 - hapax_count / type_count)
                if hapax_count < type_count
                else nan,
            }
        )
    return pd.DataFrame(rows, table.index).dropna(axis=1, how="all")
