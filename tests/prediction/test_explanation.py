"""The content of the explanation page, and which words a saved model stores as plain text."""

import re
from collections import Counter

import numpy as np
import pytest

import cookietheft
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.views import VIEWS
from cookietheft.methods.registry import load_method
from cookietheft.params import EncoderSpec
from cookietheft.prediction.explain import decompose_score, write_explanation
from cookietheft.prediction.model import Detector
from cookietheft.prediction.screening import TopicProfile
from cookietheft.prediction.vocabulary import Mentions, select_content_words
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget, sigmoid
from tests.support.factories import make_dataset, make_sentence, make_table, write_files

RARE_WORD = "zebulonia"
THREE_CLASS_TARGET = MulticlassTarget(names=("HC", "MCI", "AD"))


def build_mentions(texts, language="en"):
    return Mentions.from_table(make_table(texts, np.zeros(len(texts), int), language), language)


def test_mentions_lists_content_words_of_majority():
    texts = ["uh the boy is um taking cookies and she's there"] * 7 + ["the boy has a cookie on a stool"] * 5
    mentions = build_mentions(texts)
    assert mentions.words == {"cookies": 12, "boy": 12, "taking": 7}
    matched_forms = {mention.word: mention.matched_forms for mention in mentions.find_mentions("two Boys and a cook")}
    assert matched_forms["boy"] == ["boys"] and matched_forms["taking"] == []


def test_mentions_ignores_spacing_in_chinese():
    mentions = build_mentions(["这个 男孩 在 拿 饼干", "这个男孩在拿饼干"] * 3, "zh")
    assert {mention.word: bool(mention.matched_forms) for mention in mentions.find_mentions("男 孩 在 这 里")} == {
        "男孩": True,
        "饼干": False,
    }


def test_mentions_requires_five_participants_regardless_of_visits():
    rows = make_table([f"the stool {RARE_WORD}"] * 8 + ["the stool"] * 2, np.zeros(10, int))
    assert list(Mentions.from_table(rows.assign(group=[0, 0, 1, 1, 2, 2, 3, 3, 4, 5]), "en").words) == ["stool"]
    assert Mentions.from_table(rows.assign(group=np.arange(10) % 4), "en") is None


def test_decompose_score_rounds_to_total_and_rejects_inconsistent_contributions():
    contributions = {name: np.array([0.334]) for name in ("baseline", "words", "measures")}
    decomposition = decompose_score(contributions, sigmoid(np.array([1.002])), BINARY_TARGET, 0.5)
    assert [term.value for term in (decomposition.baseline, *decomposition.contributions)] == pytest.approx(
        [0.33, 0.34, 0.33]
    )
    assert decomposition.total == 1
    assert decompose_score(contributions, np.array([1.002]), RegressionTarget(name="MMSE"), 0.5).contributions[
        -1
    ].cumulative_score == pytest.approx(1.002)
    assert decompose_score(contributions, np.array([0.9]), BINARY_TARGET, 0.5) is None


@pytest.mark.parametrize(("logits", "contrast_class", "total"), [([1, 0, 3], "AD", 2), ([3, 2, 0], "MCI", -1)])
def test_decompose_score_contrasts_with_least_impaired_class(logits, contrast_class, total):
    logits = np.array([logits], float)
    decomposition = decompose_score(
        {"words": logits}, THREE_CLASS_TARGET.from_linear(logits), THREE_CLASS_TARGET, [1 / 3] * 3
    )
    assert (decomposition.direction_labels, decomposition.total) == (("HC", contrast_class), total)


def test_decompose_score_describes_every_view():
    decomposition = decompose_score(dict.fromkeys(VIEWS, np.zeros(1)), np.array([0.5]), BINARY_TARGET, 0.5)
    assert not {term.description for term in decomposition.contributions} & set(VIEWS)


def render_page(model, files, directory):
    write_explanation(
        directory / "page.html",
        model,
        model.predict(files),
        model.read_files(files if isinstance(files, list) else [files]),
    )
    return (directory / "page.html").read_text()


@pytest.mark.parametrize("name", ["ensemble", "tfidf"])
def test_explanation_page_shows_missing_words_and_consistent_decomposition(name, tmp_path):
    texts = [make_sentence(index) + (" ladder ladder" if index % 2 == 0 else "") for index in range(20)]
    method = load_method(name, {"views": "words,measures"} if name == "ensemble" else {})
    model = Detector.fit(method, Dataset(make_table(texts, np.arange(20) % 2)))
    files = write_files(tmp_path / "new", {"a.txt": make_sentence(99)})
    page = render_page(model, files, tmp_path)
    assert 'class="missing">ladder&nbsp;<small>10/10' in page
    assert ("cannot decompose its score" in page) == (name == "tfidf")
    if name == "ensemble":
        *contributions, total = map(float, re.findall(r'class="contribution">([^<]+)', page))
        assert sum(contributions) == pytest.approx(total)
        assert sigmoid(total) == pytest.approx(model.predict(files)["probability"][0], abs=0.002)


def test_format1_model_renders_page_and_saves_terms_as_hashes(format1_directory, tmp_path):
    model = cookietheft.load_model(format1_directory / "models/en-tfidf")
    assert "has no word list" in render_page(model, format1_directory / "new-en", tmp_path)
    model.save(tmp_path / "copy")
    assert contains_plain_text(format1_directory / "models/en-tfidf", "water") and not contains_plain_text(
        tmp_path / "copy", "water"
    )


def test_explanation_page_omits_decomposition_for_format1_ensemble(format1_directory, tmp_path):
    model = cookietheft.load_model(format1_directory / "models/en-ensemble")
    assert "cannot decompose its score" in render_page(model, format1_directory / "new-en", tmp_path)


def contains_plain_text(directory, word):
    saved_bytes = b"".join(path.read_bytes() for path in directory.iterdir())
    return any(word.encode(encoding) in saved_bytes for encoding in ("utf-8", "utf-32-le"))


NETWORK_SETTINGS = {"input": "words", "embedding": 8, "epochs": 1, "min_steps": 1}
SETTINGS_BY_METHOD = {
    "tfidf": {},
    "ensemble": {},
    "bert_logistic": {},
    "shortcut": {},
    "contrastive": {},
    "cnn": NETWORK_SETTINGS,
}


@pytest.mark.parametrize("name", [*SETTINGS_BY_METHOD, "bert_cnn", "bert_dpcnn", "bert_rcnn", "gpnet"])
def test_save_omits_plain_text_of_word_used_by_four_participants(name, tmp_path):
    data = make_dataset(12, manifest=EncoderSpec(encoder="unused").model_dump())
    speakers = data.table.index[data.labels == 0][:4]
    data.table.loc[speakers, ["participant", "dialogue"]] += f" {RARE_WORD}" * 3
    Detector.fit(load_method(name, SETTINGS_BY_METHOD.get(name, NETWORK_SETTINGS)), data).save(tmp_path / "model")
    assert not contains_plain_text(tmp_path / "model", RARE_WORD)


@pytest.mark.parametrize(
    ("language", "function_word", "content_word"),
    [("el", "της", "μπισκότο"), ("de", "daß", "keks"), ("zh", "我們", "餅乾")],
)
def test_content_word_lookup_uses_wordfreq_normalization(language, function_word, content_word):
    assert select_content_words(
        [function_word, content_word], Counter({function_word: 50, content_word: 50}), language
    ) == [content_word]
    topic = TopicProfile.from_table(make_table([f"{function_word} . {content_word}"] * 6, [0, 1] * 3, language))
    assert len(topic.weights) == 1
