"""Tests of non-default encoders and tokenizers, and of hub errors."""

import fnmatch
import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import errors

from cookietheft.errors import UserError
from cookietheft.features import automodel, hub
from cookietheft.features.encoder import Encoder, WindowTokenizer
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset
from cookietheft.methods.guo.last_layer import LastLayer
from cookietheft.params import EncoderSpec
from tests.support.encoders import compute_reference_vectors, make_encoder, save_with_tiny_tokenizer

TEXT = "The bóy is taking 饼干 ."
SMALL_CONFIG = {"vocab_size": 2000, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def copy_with_tokenizer_options(tiny_bert, directory, **options):
    shutil.copytree(tiny_bert, directory, dirs_exist_ok=True)
    path = directory / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))
    return directory


def make_last_layer(tiny_bert, directory, model_type, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, intermediate_size=32, initializer_range=0.3, **SMALL_CONFIG, **options
    )
    encoder = make_encoder(save_with_tiny_tokenizer(tiny_bert, directory, transformers.AutoModel.from_config(config)))
    vectors = TokenVectors.from_arrays(encoder.embed_texts([TEXT]), encoder.manifest)
    return LastLayer(vectors), torch.from_numpy(vectors[0])[None]


@pytest.mark.parametrize("model_type", ["bert", "ernie"])
def test_last_layer_uses_configured_activation(tiny_bert, tmp_path, model_type):
    layer, tokens = make_last_layer(tiny_bert, tmp_path, model_type, hidden_act="relu")
    [actual] = layer(tokens, torch.ones(tokens.shape[:2], dtype=torch.bool))
    torch.testing.assert_close(actual, compute_reference_vectors(tmp_path, TEXT, -1)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("model_type", ["mpnet", "deberta-v2", "roformer"])
def test_last_layer_rejects_non_bert_architecture(tiny_bert, tmp_path, model_type):
    with pytest.raises(UserError, match="BERT-like"):
        make_last_layer(tiny_bert, tmp_path, model_type)


@pytest.mark.parametrize(
    "options", [{"strip_accents": False}, {"tokenize_chinese_chars": False}, {"do_lower_case": False}]
)
def test_window_tokenizer_applies_tokenizer_options(tiny_bert, tmp_path, options):
    [ids] = WindowTokenizer(
        hub.resolve_model(str(copy_with_tokenizer_options(tiny_bert, tmp_path, **options)))
    ).encode_texts([TEXT])
    assert ids == transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXT, add_special_tokens=False).input_ids
    assert [ids] != WindowTokenizer(hub.resolve_model(str(tiny_bert))).encode_texts([TEXT])


@pytest.mark.parametrize(("mask", "expected_mask_token"), [("<mask>", "<mask>"), (None, "<unk>")])
def test_window_tokenizer_uses_custom_special_tokens(tiny_bert, tmp_path, mask, expected_mask_token):
    copy_with_tokenizer_options(tiny_bert, tmp_path, mask_token=mask, unk_token="<unk>")
    path = tmp_path / "tokenizer.json"
    path.write_text(path.read_text().replace("[MASK]", "<mask>").replace("[UNK]", "<unk>"))
    encoder = make_encoder(tmp_path)
    data = Dataset(None, {"dialogue": TokenVectors.from_arrays(encoder.embed_texts(["a"]), encoder.manifest)})
    assert (
        Encoder(EncoderSpec.from_manifest(data.vectors("dialogue").manifest)).window_tokenizer.mask_token
        == expected_mask_token
    )
    with pytest.raises(UserError, match="cannot read this script"):
        encoder.window_tokenizer.validate_vocabulary_coverage(["мальчик берёт печенье ."])


@pytest.mark.parametrize("word_tokenizer_type", ["mecab", "basic"])
def test_encoder_rejects_japanese_tokenizer(tiny_bert, tmp_path, word_tokenizer_type):
    copy_with_tokenizer_options(
        tiny_bert, tmp_path, tokenizer_class="BertJapaneseTokenizer", word_tokenizer_type=word_tokenizer_type
    )
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    with pytest.raises(UserError, match="specify another"):
        make_encoder(tmp_path)


def test_load_pretrained_disables_kernel_downloads(tiny_bert, monkeypatch):
    use_kernels_calls = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *a, **k: use_kernels_calls.append(use)
    )
    automodel.load_pretrained("AutoModel", hub.resolve_model(str(tiny_bert)))
    assert use_kernels_calls == [False]


def test_resolve_model_downloads_tokenizer_missing_from_cache(tiny_bert, tmp_path, monkeypatch):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    with pytest.raises(UserError, match="has no tokenizer"):
        make_encoder(tmp_path)

    def fake_snapshot_download(*_, local_files_only, **__):
        return tmp_path if local_files_only else shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)

    monkeypatch.setattr(hub, "snapshot_download", fake_snapshot_download)
    assert (hub.resolve_model("some/model").directory / "tokenizer.json").exists()


@pytest.mark.parametrize(
    ("error_type", "status", "expected_hint"),
    [
        (errors.GatedRepoError, 403, "accept its terms"),
        (errors.RepositoryNotFoundError, 401, "check its name"),
        (errors.RevisionNotFoundError, 404, "no such revision"),
        (errors.HfHubHTTPError, 429, "too many requests"),
        (errors.HfHubHTTPError, 503, "status 503"),
    ],
)
def test_resolve_model_gives_specific_hint_for_each_hub_error(monkeypatch, error_type, status, expected_hint):
    def raise_hub_error(*_, **__):
        raise error_type("", response=SimpleNamespace(status_code=status, headers={}, request=None))

    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", raise_hub_error)  # the client's first request
    with pytest.raises(UserError, match=expected_hint):
        hub.resolve_model("some/model")


def test_resolve_model_downloads_only_required_weights(tmp_path, tiny_bert, monkeypatch):
    remote_files = {path.name: path for path in tiny_bert.iterdir()}
    remote_files["model.fp32-00001-of-00002.safetensors"] = remote_files["model.safetensors"]

    def fake_snapshot_download(name, allow_patterns, **_):
        for file in (file for pattern in allow_patterns for file in fnmatch.filter(remote_files, pattern)):
            shutil.copy(remote_files[file], tmp_path / file)
        return tmp_path

    monkeypatch.setattr(hub, "snapshot_download", fake_snapshot_download)
    directory = hub.resolve_model("some/model").directory
    assert [path.name for path in directory.glob("*.safetensors")] == ["model.safetensors"]
