"""Tests of term hashing, which must stay compatible with stored models."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.views import count_character_ngrams, count_word_terms
from cookietheft.transcripts.language import tokenize_characters
from tests.support.factories import make_table

TEXTS = ["The boy  FALLS , the boy", "", "a jar é jar İ", "男孩 拿 饼干 \n\t男孩", "x"]


@pytest.mark.parametrize("texts", [TEXTS, ["", ""]])
@pytest.mark.parametrize(
    ("view", "language", "options"),
    [
        (count_word_terms, "en", {"tokenizer": tokenize_characters, "token_pattern": None}),
        (count_character_ngrams, "en", {"analyzer": "char_wb", "ngram_range": (2, 5)}),
        (count_character_ngrams, "zh", {"analyzer": "char", "ngram_range": (2, 3)}),
    ],
)
def test_term_counts_match_hashing_vectorizer(view, language, options, texts):
    actual = view(Dataset(make_table(texts, [0] * len(texts)).assign(language=language)))
    input_texts = [text.replace(" ", "") for text in texts] if language == "zh" else texts
    expected = HashingVectorizer(n_features=2**31 - 1, alternate_sign=False, norm=None, **options).transform(
        input_texts
    )
    np.testing.assert_array_equal(actual.hashes[actual.counts.indices], expected.indices)
    np.testing.assert_array_equal(actual.counts.indptr, expected.indptr)
    np.testing.assert_array_equal(actual.counts.data, expected.data)
