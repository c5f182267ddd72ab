"""Tests of the encoder, the disk cache and the vector store."""

import socket

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from cookietheft.errors import UserError
from cookietheft.features.embedding import DiskCache
from cookietheft.features.encoder import Encoder
from cookietheft.features.hub import resolve_encoder_name
from cookietheft.features.store import open_store, write_store
from cookietheft.params import EncoderSpec
from cookietheft.runtime import hardware
from tests.support.encoders import compute_reference_vectors, make_encoder, save_with_tiny_tokenizer
from tests.support.factories import make_sentence

TEXTS = ["The boy is ... taking 饼干 .", "", make_sentence(1, 50), "a"]


@pytest.mark.parametrize("layer", [-2, -1, 0, 1])
def test_embed_texts_matches_transformers(tiny_bert, layer):
    for text, vectors in zip(TEXTS, make_encoder(tiny_bert, layer=layer).embed_texts(TEXTS), strict=True):
        np.testing.assert_allclose(vectors, compute_reference_vectors(tiny_bert, text, layer), atol=1e-4)


def test_embed_texts_supports_non_bert_architecture(tiny_bert, tmp_path):
    config = transformers.DistilBertConfig(vocab_size=2000, dim=16, n_layers=2, n_heads=2, hidden_dim=32)
    save_with_tiny_tokenizer(tiny_bert, tmp_path, transformers.DistilBertModel(config))
    for text, vectors in zip(TEXTS, make_encoder(tmp_path).embed_texts(TEXTS), strict=True):
        np.testing.assert_allclose(vectors, compute_reference_vectors(tmp_path, text), atol=1e-4)


def test_embed_texts_splits_long_text_without_losing_tokens(tiny_bert):
    thirds = [" ".join(np.random.default_rng(seed).choice(list("abcdefg"), 50)) for seed in range(3)]
    [vectors] = make_encoder(tiny_bert).embed_texts([" ".join(thirds)])
    first, second, third = (compute_reference_vectors(tiny_bert, text) for text in thirds)
    np.testing.assert_allclose(vectors, np.concatenate([first[:-1], second[1:-1], third[1:]]), atol=1e-4)


def test_embed_texts_at_default_precision_approximates_float32():
    encoder = Encoder(EncoderSpec(), "en")
    text = (
        "well the boy is ... uh taking Cookies from the jar and the stool is tipping over . mother is drying a plate ."
    )
    [vectors] = encoder.embed_texts([text])
    cosines = torch.cosine_similarity(
        torch.from_numpy(vectors).float(), compute_reference_vectors(encoder.model.directory, text)
    )
    assert cosines.mean() > 0.999


def test_encoder_makes_no_connection_for_cached_model(monkeypatch):
    Encoder(EncoderSpec(), "en")
    huggingface_hub.close_session()  # so that a request would need a new connection
    connection_attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: connection_attempts.append(address))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connection_attempts.append(address))
    assert next(Encoder(EncoderSpec(), "en").embed_texts(["a boy"])).shape == (4, 768)
    assert not connection_attempts


@pytest.mark.parametrize(("free_bytes", "expected_sizes"), [(80 << 30, [5]), (20 * 8192, [4, 1]), (0, [1] * 5)])
def test_iter_batches_fits_free_gpu_memory(tiny_bert, monkeypatch, free_bytes, expected_sizes):
    """The encoder reserves 8,192 bytes per token at width 32 in float32. The texts have 10, 3, 3, 3 and 3 tokens."""
    encoder = make_encoder(tiny_bert)
    encoder._network, encoder.device = None, torch.device("cuda")
    monkeypatch.setattr(hardware, "get_free_memory", lambda: free_bytes)
    assert [len(batch) for batch in encoder._iter_batches(["a " * 8, *"aaaa"])] == expected_sizes


def test_iter_batches_counts_padding(tiny_bert):
    encoder = make_encoder(tiny_bert)
    encoder._max_batch_tokens, encoder._is_packed = 20, False
    assert [len(batch) for batch in encoder._iter_batches(["a " * 8, *"aaaa"])] == [2, 3]


def test_resolve_encoder_name_selects_model_by_language():
    names = [resolve_encoder_name("auto", language).split("/")[1] for language in ("en", "zh", "pt")]
    assert names == ["bert-base-uncased", "bert-base-chinese", "bert-base-multilingual-cased"]


def test_disk_cache_keys_by_text_layer_and_precision_and_replaces_truncated_files(tiny_bert, tmp_path, capsys):
    def embed_and_count(texts, **options):
        vectors = list(DiskCache(tmp_path).iter_vectors(make_encoder(tiny_bert, **options), texts))
        return vectors, int(capsys.readouterr().err.split("Embedding ")[1].split()[0])

    before, count = embed_and_count(TEXTS)
    assert (count, embed_and_count([*TEXTS, "new"])[1]) == (4, 1)
    for path in tmp_path.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:-8])
    after, count = embed_and_count(TEXTS)
    assert count == 4
    np.testing.assert_array_equal(np.concatenate(before), np.concatenate(after))
    assert embed_and_count(TEXTS, layer=1)[1] == embed_and_count(TEXTS, precision="bfloat16")[1] == 4


def test_store_is_plain_npy_and_supports_lookup_in_any_order(tmp_path):
    arrays = [np.full((n, 3), n, np.float16) for n in (2, 1000, 1)]
    write_store(tmp_path / "store", ["a", "b", "c"], iter(arrays), {"layer": 11})
    np.testing.assert_array_equal(np.load(tmp_path / "store" / "vectors.npy"), np.concatenate(arrays))
    assert [v.shape[0] for v in open_store(tmp_path / "store", ["c", "a", "c"])] == [1, 2, 1]
    with pytest.raises(UserError, match="another corpus"):
        open_store(tmp_path / "store", ["d"])


def test_validate_vocabulary_coverage_rejects_unsupported_script(tiny_bert):
    make_encoder(tiny_bert).window_tokenizer.validate_vocabulary_coverage([make_sentence(0)])
    with pytest.raises(UserError, match="cannot read this script"):
        make_encoder(tiny_bert).window_tokenizer.validate_vocabulary_coverage(["мальчик берёт печенье ."])
