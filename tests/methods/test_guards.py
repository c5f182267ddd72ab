"""Tests of the errors raised by methods, encoders, parallel text and `predict`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cookietheft
from cookietheft.errors import UserError
from cookietheft.features import automodel, hub
from cookietheft.features.encoder import Encoder
from cookietheft.methods.base import Dataset, Fitted, compute_validated_scores
from cookietheft.methods.baselines import Tfidf
from cookietheft.methods.registry import load_method
from cookietheft.parallel.text import write_chunks
from cookietheft.params import EncoderSpec, ParallelSpec
from cookietheft.prediction.model import Detector
from cookietheft.prediction.screening import find_screening_failure
from tests.support.factories import make_bilingual_dataset, make_dataset, make_sentence, write_files


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("ensemble", make_dataset(3), "two participants of each class"),
        ("contrastive", make_dataset(3), "two cases and a control"),
        ("bert_logistic", Dataset(make_dataset(4).table), "was not embedded"),
        ("translation", make_dataset(4), "needs a source corpus"),
        ("aligned", make_dataset(4), "needs parallel text"),
        (
            "translation",
            replace(make_dataset(4), source=make_dataset(4, manifest={"layer": 1})),
            "same encoder for both",
        ),
    ],
)
def test_fit_rejects_unusable_data(name, data, message):
    with pytest.raises(UserError, match=message):
        load_method(name, {}).fit(data)


def test_fit_rejects_parallel_text_from_different_encoder(tmp_path):
    data = replace(make_bilingual_dataset(tmp_path, chunk_count=10), source=make_dataset(4, manifest={"layer": 1}))
    with pytest.raises(UserError, match="the source corpus and the source side"):
        load_method("aligned", {}).fit(data)


def test_fit_rejects_truncated_parallel_means(tmp_path):
    data = make_bilingual_dataset(tmp_path, chunk_count=10)
    (data.parallel.shard_paths[0] / "source-means.npy").write_bytes(b"")
    with pytest.raises(UserError, match="source-means.npy is damaged"):
        load_method("aligned", {}).fit(data)


def test_method_rejects_inputs_that_do_not_match_parameters(tiny_bert):
    data = make_dataset(4, 32, manifest={"encoder": "another", "revision": None, "layer": 1})
    with pytest.raises(UserError, match="set both to the same encoder"):
        load_method("gpnet", {"encoder": str(tiny_bert)}).check(data)
    with pytest.raises(UserError, match="does not match this run"):
        load_method("translation", {}).check(Dataset(data.table.assign(translated=True)))
    data = make_dataset(4, 32, manifest={"encoder": str(tiny_bert), "revision": None, "layer": 1})
    with pytest.raises(UserError, match="layer -2"):
        load_method("contrastive", {"pooling": "cls"}).fit(data)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("nothing", {}, "unknown model 'nothing'"),
        ("tfidf", {}, "built-in method; rename"),
        ("empty", {}, "needs a class Empty"),
        ("bilingual", {"loss_ae": False, "lambda2": 0, "lambda3": 0}, "all loss terms are disabled"),
    ],
)
def test_load_method_rejects_invalid_method(tmp_path, name, values, message):
    with pytest.raises(UserError, match=message):
        load_method(name, values, write_files(tmp_path, {"tfidf.py": "", "empty.py": ""}))


@pytest.mark.parametrize(
    ("scores", "message"),
    [([np.nan, 0], "diverged"), ([2, 0], "from 0 to 1"), ([-1, 0], "from 0 to 1"), ([0], "for each transcript")],
)
def test_compute_validated_scores_rejects_invalid_probabilities(monkeypatch, scores, message):
    monkeypatch.setattr(Tfidf, "score", lambda *_: np.array(scores))
    with pytest.raises(UserError, match=message):
        compute_validated_scores(Tfidf(), Fitted({}), make_dataset(2))


@pytest.fixture
def encoder_directory(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "bert")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("model.safetensors", None, "has no weights"),
        ("model.safetensors", "version https://git-lfs", "Git LFS pointer"),
        ("model.safetensors", "half", "truncated or damaged"),
    ],
)
def test_resolve_model_rejects_invalid_encoder_directory(encoder_directory, monkeypatch, name, content, message):
    monkeypatch.setattr(hub, "snapshot_download", None)
    (encoder_directory / name).unlink()
    if content:
        (encoder_directory / name).write_text(content)
    with pytest.raises(UserError, match=message):
        hub.resolve_model(str(encoder_directory))


def test_encoder_rejects_unavailable_model_revision_or_layer(tiny_bert, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(hub, "snapshot_download", raise_connection_error)
    with pytest.raises(UserError, match="could not be downloaded"):
        hub.resolve_model("some/model")
    with pytest.raises(UserError, match="no ernie model"):
        hub.resolve_encoder_name("ernie", "pt")
    with pytest.raises(UserError, match="is not revision"):
        hub.resolve_model(str(tiny_bert), "0" * 40)
    with pytest.raises(UserError, match="has 3 layers"):
        Encoder(EncoderSpec(encoder=str(tiny_bert), layer=4))


def test_encoder_rejects_overflow_and_unknown_model_type(encoder_directory):
    tensors = load_file(encoder_directory / "model.safetensors")
    save_file(
        tensors | {"embeddings.LayerNorm.bias": np.full(32, 1e6, np.float32)}, encoder_directory / "model.safetensors"
    )
    with pytest.raises(UserError, match="overflows"):
        list(Encoder(EncoderSpec(encoder=str(encoder_directory), layer=0, precision="bfloat16")).embed_texts(["a"]))
    (encoder_directory / "config.json").write_text(json.dumps({"model_type": "unheard-of"}))
    with pytest.raises(UserError, match="cannot load"):
        automodel.load_pretrained("AutoConfig", hub.resolve_model(str(encoder_directory)))


ENGLISH, CHINESE = "the boy is on the stool and it is falling\n", "男孩在凳子上拿饼干\n"


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "absent", "does not exist"),
        ({"t/a.en": ENGLISH, "t/a.en.txt": ENGLISH}, "t", "same side"),
        ({"t/a.txt": ENGLISH}, "t", "no files named like"),
        ({"t/a.en": ENGLISH * 3, "t/a.zh": CHINESE * 3}, "t", "only 3 chunks"),
        ({"t.tsv": "1\t2\n"}, "t.tsv", "column in each language"),
        ({"t.tsv": "en\tzh\na\tb\nc\td\te\n"}, "t.tsv", "too many cells"),
        ({"t.csv": 'en,zh\n"a,b\n' + ENGLISH * 4000}, "t.csv", "never closed"),
        ({"t.xlsx": "not a workbook"}, "t.xlsx", "t.xlsx: the file is not a readable"),
    ],
    ids=range(8),
)
def test_write_chunks_rejects_unreadable_parallel_text(tmp_path, files, path, message):
    spec = ParallelSpec(path=write_files(tmp_path, files) / path, languages="en,zh", lines=1)
    with pytest.raises(UserError, match=message):
        write_chunks(spec, tmp_path / "chunks.parquet")


def test_predict_and_load_model_reject_invalid_directories(tmp_path):
    detector = Detector.fit(Tfidf(), Dataset(make_dataset(12).table))
    with pytest.raises(UserError, match="contains no transcripts"):
        detector.predict(tmp_path)
    with pytest.raises(UserError, match="is not a fitted model"):
        cookietheft.load_model(tmp_path)
    detector.save(tmp_path / "model")
    np.savez(tmp_path / "model/arrays.npz", **detector.fitted.arrays | {"bias": np.ones(1)})
    with pytest.raises(UserError, match="damaged"):
        cookietheft.load_model(tmp_path / "model")


def test_screening_rejects_header_in_different_language():
    assert find_screening_failure(make_sentence(1), "eng", "en", None) is None
    assert "header's language is pt" in find_screening_failure(make_sentence(1), "por", "en", None)
