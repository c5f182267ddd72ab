"""The fitted models, study and caches of format 2 (release 0.2.0) load and reproduce their results."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import cookietheft
from cookietheft.features.embedding import VECTORS_VERSION
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import open_store
from cookietheft.features.translator import TRANSLATIONS_VERSION, Translator
from cookietheft.params import ASRSpec, EncoderSpec, TranslatorSpec
from cookietheft.recordings.transcription import TRANSCRIPTS_VERSION, transcribe_recordings
from cookietheft.runtime.checkpoints import Checkpoints
from tests.support.factories import TESTS_DIRECTORY
from tests.support.pipeline_data import get_scores
from tests.support.studies import Study

EXPECTED = json.loads((TESTS_DIRECTORY / "format2" / "scores.json").read_text())


def restore_study(format2_directory, directory):
    """Return a copy of the frozen study, with its own copy of the corpora."""
    root = shutil.copytree(
        format2_directory, directory / "restored", ignore=shutil.ignore_patterns("*-two-*", "*-three-*")
    )
    for name in ("params.yaml", "inputs.lock"):
        path = root / "study" / name
        path.write_text(path.read_text().replace("/tmp/frozen2", str(root)))
    study = Study(root / "study")
    study("git", "init", "--quiet")
    return study


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_load_model_reproduces_scores(format2_directory, name):
    predictions = cookietheft.load_model(format2_directory / "models" / name).predict(
        format2_directory / f"new-{name[:2]}"
    )
    assert get_scores(predictions) == pytest.approx(EXPECTED["models"][name], abs=1e-4)


def test_load_model_reproduces_custom_method_scores(format2_directory):
    model = cookietheft.load_model(format2_directory / "study/data/models/en", format2_directory / "study/methods")
    assert get_scores(model.predict(format2_directory / "new-en")) == pytest.approx(EXPECTED["own"], abs=1e-6)


def test_run_reproduces_metrics_without_embedding(format2_directory, tmp_path):
    study = restore_study(format2_directory, tmp_path)
    shards = sorted(study.root.glob("data/scratch/shards/*"))
    output = study("cookietheft", "run")
    assert output.count("Embedding 0 new texts") == output.count("Embedding ") == 2
    assert shards == sorted(study.root.glob("data/scratch/shards/*"))
    for corpus, methods in EXPECTED["study"].items():
        for method, metrics in methods.items():
            actual = study.compute_transcript_metrics(corpus, method)
            for metric in metrics.keys() & {"balanced_accuracy", "auc", "rmse"}:
                assert actual[metric] == pytest.approx(metrics[metric], abs=0.005)
    file_stems = set(pd.read_parquet(study.root / "data/transcripts/en.parquet")["id"].str[-9:-4])
    assert "003-0" in file_stems and not {"003-1", "006-0", "006-1"} & file_stems
    assert "row7" not in set(pd.read_parquet(study.root / "data/transcripts/rows_moca.parquet")["id"])


def translate_sentence(cache):
    spec = TranslatorSpec(to="de", translator="google-t5/t5-small", prefix="translate English to German: ")
    table = pd.DataFrame([{"dialogue": "the boy falls .", "participant": "the boy falls .", "interviewer": ""}])
    return Translator(spec, "en").translate_table(table, Checkpoints(cache))["dialogue"][0]


def transcribe_recording(format2_directory, cache):
    spec = ASRSpec(recogniser="openai/whisper-tiny", language="en", voices="one")
    return next(transcribe_recordings([format2_directory / "spoken.wav"], spec, cache))


def test_translator_reuses_cached_translations(format2_directory, tmp_path):
    caches = shutil.copytree(format2_directory / "caches", tmp_path / "caches")
    expected_paths = sorted(caches.rglob("*"))
    assert translate_sentence(caches / "translations") == EXPECTED["translated"]
    assert sorted(caches.rglob("*")) == expected_paths


def test_migrated_exclusions_survive_row_reordering(format2_directory, tmp_path):
    study = restore_study(format2_directory, tmp_path)
    table = study.root.parent / "rows.csv"
    rows = pd.read_csv(table)
    study("cookietheft", "run", "stamp")
    rows[::-1].to_csv(table, index=False)
    study("cookietheft", "run", "parse@rows")
    texts = pd.read_parquet(study.root / "data/transcripts/rows.parquet")["participant"].str.removesuffix(" .")
    assert set(rows["text"]) - set(texts) == {rows["text"][5]}


def test_migration_rejects_row_number_in_changed_table(format2_directory, tmp_path):
    study = restore_study(format2_directory, tmp_path)
    pd.read_csv(table := study.root.parent / "rows.csv")[::-1].to_csv(table, index=False)
    assert "may now name someone else" in study("cookietheft", "run", expect_success=False)


def test_cache_versions_match_current_results(format2_directory, tmp_path):
    """If this fails, existing caches are stale: change the cache's version, and then the expected values here."""
    store = open_store(format2_directory / "study/data/vectors/en")
    texts = pd.read_parquet(format2_directory / "study/data/transcripts/en.parquet")["dialogue"]
    encoder = Encoder(EncoderSpec(encoder=str(format2_directory / "encoder"), precision="float32"))
    assert VECTORS_VERSION.code == "f98656262b5ef941088f"
    for actual, expected in zip(encoder.embed_texts(texts), store):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert (TRANSLATIONS_VERSION.code, translate_sentence(tmp_path)) == ("cef1c1379301d440d11c", EXPECTED["translated"])
    word_pairs = zip(transcribe_recording(format2_directory, None).split(), EXPECTED["heard"].split(), strict=True)
    differing_words = [actual for actual, expected in word_pairs if actual != expected]
    # Whisper's 8-bit matrix products differ between CPUs, by enough to change one word of this synthetic voice.
    assert TRANSCRIPTS_VERSION == "3" and len(differing_words) <= 1 and all(map(str.isalpha, differing_words))


def test_migration_stops_after_file_names_are_exchanged(format2_directory, tmp_path):
    study = restore_study(format2_directory, tmp_path)
    withdrawn, other = (study.root.parent / f"en/Control/cookie/{name}-0.cha" for name in ("006", "002"))
    contents = withdrawn.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    withdrawn.write_bytes(contents[1])
    assert "may now name someone else" in study("cookietheft", "run", "parse@en", expect_success=False)


def test_migration_writes_allow_list_gitignore(format2_directory, tmp_path):
    study = restore_study(format2_directory, tmp_path)
    study("cookietheft", "run", "stamp")
    for name in ("labels.csv", ".draft-1-dvc.lock", "stages/.draft-1-parse.py", "metrics/ages.csv"):
        (study.root / name).write_text("patient data")
    study("git", "add", "--all")
    study("git", "grep", "--cached", "--quiet", "^patient data$", expect_success=False)
