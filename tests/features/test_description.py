"""Tests of the descriptive measures, against values computed by hand."""

from math import log

import pytest
import wordfreq

from cookietheft.errors import UserError
from cookietheft.features.description import describe_speech
from cookietheft.features.grammar import add_grammar_measures, compute_grammar_measures, load_tagger
from cookietheft.features.measures import compute_measures
from tests.support.factories import make_table

TABLE = make_table(["the boy uh ... takes the cookie . the jar xxx falls ."], [1])


def test_describe_speech_computes_vocabulary_measures():
    words = "the boy takes the cookie the jar falls".split()  # 8 tokens, 6 types, 5 of which occur once
    values = describe_speech(TABLE).iloc[0]
    assert values["Brunet index"] == pytest.approx(4.698, abs=0.001)
    assert values["Honoré statistic"] == pytest.approx(100 * log(8) * 6)
    assert values["word frequency"] == pytest.approx(
        sum(wordfreq.zipf_frequency(word, "en") for word in words) / 8, abs=0.01
    )


def test_compute_measures_excludes_vocabulary_measures():
    assert not {"word frequency", "Brunet index", "Honoré statistic"} & set(compute_measures(TABLE))


def test_compute_grammar_measures_matches_hand_computed_values():
    spacy = pytest.importorskip("spacy")
    document = spacy.tokens.Doc(
        spacy.blank("en").vocab,
        words="she quietly takes a big cookie from it .".split(),
        pos="PRON ADV VERB DET ADJ NOUN ADP PRON PUNCT".split(),
        heads=[2, 2, 2, 5, 5, 2, 2, 6, 2],
        deps="nsubj advmod ROOT det amod dobj prep pobj punct".split(),
    )
    assert compute_grammar_measures(document) == {
        **{f"{part} in 100 words": 12.5 for part in ("nouns", "verbs", "adjectives", "adverbs")},
        "pronouns in 100 words": 25,
        "pronouns for each noun": 2,
        "idea density": 0.5,  # quietly, takes, big, from
        "dependency distance": 2,  # 2, 1, 2, 1, 3, 4 and 1
    }


def test_add_grammar_measures_parses_utterances_without_pauses_or_fillers():
    spacy = pytest.importorskip("spacy")
    tagger, tokenized_texts = spacy.blank("en"), []
    tokenize = tagger.tokenizer
    tagger.tokenizer = lambda text: tokenized_texts.append(text) or tokenize(text)
    assert "idea density" in describe_speech(add_grammar_measures(TABLE, tagger))
    assert tokenized_texts == ["the boy takes the cookie", "the jar falls"]


def test_load_tagger_rejects_unusable_model(tmp_path):
    pytest.importorskip("spacy").blank("de").to_disk(tmp_path)
    for name, language, message in (
        ("no_such_model", "en", "spaCy has no model"),
        (tmp_path, "en", "language is de, but the corpus's is en"),
        (tmp_path, "de", "no dependency parser"),
    ):
        with pytest.raises(UserError, match=message):
            load_tagger(str(name), language)
