"""Tests of the paired n-gram language models."""

import numpy as np
import pytest

from cookietheft.methods.base import Dataset
from cookietheft.methods.perplexity import Ngrams, Perplexity
from tests.support.factories import evaluate_method, make_sentence, make_table


def test_bigram_probabilities_match_a_worked_example():
    # The bigrams are <s> a (twice), a b, a </s> and b </s>, so the continuation counts are a: 1, b: 1 and </s>: 2.
    # With a discount of 1/2 and 4 words, p(a) = p(b) = (1/2 + 1/2 * 3 * 1/4) / 4 = 7/32, and p(</s>) = 15/32.
    model = Ngrams.from_texts(["a b", "A"], 2).fit_language_model()
    seen = [(1.5 + 0.5 * 7 / 32) / 2, (0.5 + 7 / 32) / 2, 0.5 + 0.5 * 15 / 32]
    unseen = [0.5 * (3 / 32) / 2, 15 / 32]
    actual = Ngrams.from_texts(["a b", "z"], 2).compute_cross_entropies(model, 4, 0.5)
    assert actual == pytest.approx([-np.log(seen).mean(), -np.log(unseen).mean()])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_next_word_probabilities_sum_to_one(order):
    model = Ngrams.from_texts(["a b a c", "b a b b", "c a"], order).fit_language_model()
    continuations = Ngrams.from_texts([f"b a {word}" for word in ("a", "b", "c", "unseen", "")], order)
    third_tokens = Ngrams([text[2:3] for text in continuations.texts])
    assert np.exp(-third_tokens.compute_cross_entropies(model, 5, 0.75)).sum() == pytest.approx(1)


def test_word_order_alone_separates_the_classes():
    texts = [f"{make_sentence(row, 10)} {('up down', 'down up')[row % 2]} end" for row in range(60)]
    data = Dataset(make_table(texts, np.arange(60) % 2))
    assert evaluate_method(Perplexity(), data)["auc"] > 0.9 > 0.7 > evaluate_method(Perplexity(order=1), data)["auc"]


def test_offset_counters_the_advantage_of_the_larger_class():
    data = Dataset(make_table([make_sentence(row) for row in range(600)], (np.arange(600) % 5 == 0).astype(int)))
    fitted, test = Perplexity().fit(data.take(np.arange(200))), data.take(np.arange(200, 600))
    imbalance = abs(np.mean(Perplexity().score(fitted, test) > 0.5) - 0.5)
    fitted.arrays["midpoint"] = np.zeros(())
    assert imbalance < abs(np.mean(Perplexity().score(fitted, test) > 0.5) - 0.5) / 2
