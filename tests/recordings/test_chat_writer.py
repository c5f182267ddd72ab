"""Tests that ASR transcripts written by `format_chat` can be read back and scored."""

import random

from faster_whisper.tokenizer import _LANGUAGE_CODES

import cookietheft
from cookietheft.methods.base import Dataset
from cookietheft.methods.registry import load_method
from cookietheft.prediction.model import Detector
from cookietheft.recordings.chat_writer import format_chat
from cookietheft.recordings.media import AsrResult, Word
from cookietheft.transcripts.language import is_same_language
from tests.support.factories import write_files


def make_asr_chat(text, language):
    """Return the CHAT text of an ASR transcript of `text`, in which each word lasts 0.3 s."""
    words = [Word(word, index * 0.3, index * 0.3 + 0.3) for index, word in enumerate(text.split())]
    return format_chat(AsrResult(words, language, []), "a", "openai/whisper-tiny")


def test_format_chat_round_trips_every_whisper_language(tmp_path):
    for code in _LANGUAGE_CODES:
        write_files(tmp_path, {"a.cha": make_asr_chat("a b", code)})
        assert is_same_language(cookietheft.read_transcript(tmp_path / "a.cha").header["language"], code), code


def test_detector_fits_and_scores_polish_asr_transcripts(tmp_path):
    words = "chłopiec bierze ciastko mama zmywa naczynia woda leci stołek okno dziewczynka talerz".split()
    texts = {f"{'AD' if n % 2 else 'HC'}/{n}.cha": " ".join(random.Random(n).choices(words, k=30)) for n in range(12)}
    write_files(tmp_path, {name: make_asr_chat(text, "pl") for name, text in texts.items()})
    model = Detector.fit(load_method("tfidf", {}), Dataset(cookietheft.read_corpus(tmp_path, language="pl")))
    assert model.predict(tmp_path)["probability"].notna().all()
