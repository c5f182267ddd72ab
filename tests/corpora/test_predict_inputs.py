"""The files that `predict` accepts, and the speech that it declines to label."""

import random

import numpy as np
import pytest

import cookietheft
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.prediction.model import Detector
from tests.support.factories import make_sentence, make_table, write_files

STORIES = {
    "en": (
        "the boy is on a stool stealing cookies from the jar and the mother is drying dishes at the overflowing sink",
        "the prince is at a ball and the stepmother is angry and she left a slipper in the palace for the prince",
    ),
    "zh": (
        "男孩 站在 凳子 上 偷 饼干 妈妈 在 洗 盘子 水池 的 水 溢出来 了",
        "王子 在 舞会 上 捡到 水晶鞋 灰姑娘 坐 南瓜 马车",
    ),
    "sw": (
        "mvulana amesimama juu ya kigoda anaiba biskuti na mama anaosha vyombo maji yanamwagika sakafuni",
        "mwana wa mfalme alipata kiatu na msichana alikimbia kutoka ikulu usiku na alipoteza kiatu",
    ),
}


def make_narrative(story, seed):
    return " ".join(random.Random(seed).choices(story.split(), k=40))


def fit_detector(texts, language="en"):
    return Detector.fit(Ensemble(views="words"), Dataset(make_table(texts, np.arange(len(texts)) % 2, language)))


@pytest.mark.parametrize("language", STORIES)
def test_predict_skips_other_topic_and_model_card_stores_no_words(language, tmp_path):
    training_story, other_story = STORIES[language]
    fit_detector([make_narrative(training_story, seed) for seed in range(12)], language).save(tmp_path / "model")
    # other.txt includes training vocabulary, so that only the topic check can reject it.
    directory = write_files(
        tmp_path / "new",
        {
            "same.txt": make_narrative(training_story, 99),
            "other.txt": f"{training_story} {other_story} {other_story} {other_story}",
        },
    )
    predictions = cookietheft.load_model(tmp_path / "model").predict([directory / "same.txt", directory / "other.txt"])
    assert predictions["probability"].isna().tolist() == predictions["label"].isna().tolist() == [False, True]
    assert "task" in predictions["note"][1]
    card = cookietheft.load_model(tmp_path / "model").card.model_dump_json(exclude={"mentions"})
    assert not any(word in card for word in ("cookies", "饼干", "biskuti"))


def test_predict_labels_speech_without_content_words(tmp_path):
    detector = fit_detector([make_narrative(STORIES["en"][0], seed) for seed in range(12)])
    predictions = detector.predict(
        write_files(tmp_path, {"a.txt": "uh the the thing is there and she is um I don't know"})
    )
    assert predictions["label"].notna().all()


def test_predict_skips_documentation_and_recordings(tmp_path):
    detector = fit_detector([make_sentence(seed) for seed in range(12)])
    write_files(tmp_path, {"a.txt": make_sentence(1), "README.txt": make_sentence(2), "a.wav": make_sentence(3)})
    assert detector.predict(tmp_path)["file"].tolist() == [str(tmp_path / "a.txt")]
    assert detector.predict(tmp_path / "a.wav")["file"].tolist() == [str(tmp_path / "a.txt")]
    write_files(tmp_path, {"b.wav": make_sentence(3)})
    predictions = detector.predict([tmp_path / name for name in ("a.txt", "README.txt", "b.wav")])
    assert predictions["note"].str.contains("not a transcript").tolist() == [False, True, False]
    assert "is a recording" in predictions["note"][2] and "--mix" in predictions["note"][2]
