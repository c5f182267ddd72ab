"""Encoder loading, pooling and translation for each architecture, compared with transformers on tiny models."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from cookietheft import Classifier
from cookietheft.errors import UserError
from cookietheft.features import automodel, hub
from cookietheft.features.embedding import compute_token_vectors
from cookietheft.features.translator import Translator
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.views import VIEWS
from cookietheft.methods.guo.baselines import WindowedEncoder
from cookietheft.params import TranslatorSpec
from tests.support.encoders import make_encoder, save_with_tiny_tokenizer
from tests.support.factories import WORDS, make_sentence, make_table

TEXTS = ["the boy is taking cookies", "the water is on the floor and the girl is there"]
SIZES = {"vocab_size": 2000, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "pad_token_id": 0}
SEQ2SEQ_SIZES = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
VISION_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
# For each class: its further settings, the attribute that encodes text, and whether it is causal.
ARCHITECTURES = {
    "BertForMaskedLM": ({}, None, False),
    "BertLMHeadModel": ({"is_decoder": True}, None, True),
    "RobertaModel": ({}, None, False),
    "XLMRobertaForMaskedLM": ({}, None, False),
    "DistilBertModel": ({}, None, False),
    "AlbertModel": ({}, None, False),
    "ElectraForPreTraining": ({}, None, False),
    "DebertaV2Model": ({}, None, False),
    "MPNetModel": ({}, None, False),
    "ModernBertModel": ({}, None, False),
    "ErnieModel": ({}, None, False),
    "T5EncoderModel": ({}, "encoder", False),
    "T5ForConditionalGeneration": ({}, "encoder", False),
    "BartModel": (SEQ2SEQ_SIZES, "encoder", False),
    "GPT2LMHeadModel": ({}, None, True),
    "OPTModel": ({"word_embed_proj_dim": 16}, None, True),
    "LlamaForCausalLM": ({"intermediate_size": 32}, None, True),
    "CLIPModel": ({"text_config": SIZES, "vision_config": VISION_SIZES}, "text_model", True),
}


def build_model(class_name, **settings):
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    return model_class(model_class.config_class(**(settings if "text_config" in settings else SIZES | settings))).eval()


@pytest.mark.parametrize("class_name", ARCHITECTURES)
@torch.no_grad()
def test_encoder_matches_transformers(tmp_path, tiny_bert, class_name):
    settings, attribute, is_causal = ARCHITECTURES[class_name]
    model = build_model(class_name, **settings)
    encoder = make_encoder(save_with_tiny_tokenizer(tiny_bert, tmp_path, model), layer=-2)
    reference = getattr(model, attribute) if attribute else model.base_model
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    outputs = [
        reference(input_ids=tokenizer(text, return_tensors="pt").input_ids, output_hidden_states=True) for text in TEXTS
    ]
    for actual, output in zip(encoder.embed_texts(TEXTS), outputs, strict=True):
        np.testing.assert_allclose(actual, output.hidden_states[-2][0], atol=1e-4)
    summary_index = compute_token_vectors(encoder, TEXTS).summary_index
    assert summary_index == -is_causal
    batch = automodel.pad_windows(encoder.window_tokenizer.encode_texts(TEXTS), 0, "cpu")
    actual = WindowedEncoder(encoder.model, summary_index).eval()(batch["input_ids"], batch["attention_mask"].bool())
    np.testing.assert_allclose(actual, [output.last_hidden_state[0, summary_index] for output in outputs], atol=1e-4)


@pytest.mark.parametrize(
    "edit_tensor",
    [
        lambda name, tensor: (f"question_encoder.bert_model.{name}", tensor),
        lambda name, tensor: (name.replace("1.intermediate.dense", "1.mlp.gated_layers"), tensor),
    ],
    ids=["unknown tensor prefix", "renamed layer"],
)
def test_encoder_rejects_missing_tensors(tmp_path, tiny_bert, edit_tensor):
    path = save_with_tiny_tokenizer(tiny_bert, tmp_path, build_model("BertModel")) / "model.safetensors"
    save_file(
        dict(edit_tensor(name, tensor.clone()) for name, tensor in load_file(path).items()), path, {"format": "pt"}
    )
    with pytest.raises(UserError, match="tensors are missing"):
        list(make_encoder(tmp_path).embed_texts(TEXTS))


def save_word_tokenizer(directory, tokens):
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(["?", ".", "a", *tokens])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)


def test_summary_view_of_causal_model_depends_on_whole_text(tmp_path):
    build_model("GPT2Model").save_pretrained(tmp_path)
    save_word_tokenizer(tmp_path, sorted(set(WORDS) - {"a"}))
    encoder, texts = make_encoder(tmp_path), [*TEXTS, ""]
    arrays = list(encoder.embed_texts(texts))
    data = Dataset(make_table(texts, [0, 1, 0]), {"participant": compute_token_vectors(encoder, texts)})
    [features] = vars(VIEWS["summary"][0](data, None)).values()
    np.testing.assert_allclose(features, [array[-1] for array in arrays])


def test_classifier_on_words_loads_no_encoder(monkeypatch):
    monkeypatch.setattr(hub, "resolve_model", pytest.fail)
    classifier = Classifier("cnn", language="en", epochs=1, min_steps=0).fit(
        list(map(make_sentence, range(20))), [0, 1] * 10
    )
    assert classifier.encoder_ is None


def save_translator(directory, class_name, tokenizer):
    settings = SEQ2SEQ_SIZES | {"vocab_size": len(tokenizer) + 200, "pad_token_id": 1, "init_std": 1.0}
    model = build_model(class_name, **settings, decoder_start_token_id=2)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return model


def make_m2m_tokenizer(directory):
    import sentencepiece

    sentences = map(make_sentence, range(50))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_prefix=directory / "sp", vocab_size=40, minloglevel=2
    )
    pieces = [line.split("\t")[0] for line in (directory / "sp.vocab").read_text().splitlines()[3:]]
    (directory / "v.json").write_text(
        json.dumps({piece: n for n, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *pieces])})
    )
    return transformers.M2M100Tokenizer(directory / "v.json", str(directory / "sp.model"))


@pytest.mark.parametrize(
    ("class_name", "make_tokenizer", "source", "target"),
    [
        ("M2M100ForConditionalGeneration", lambda _: transformers.NllbTokenizer(), "zho_Hans", "por_Latn"),
        ("M2M100ForConditionalGeneration", make_m2m_tokenizer, "__zh__", "__pt__"),
        ("MBartForConditionalGeneration", lambda _: transformers.MBart50Tokenizer(), "zh_CN", "pt_XX"),
    ],
    ids=["NLLB", "M2M-100", "mBART-50"],
)
def test_translator_passes_both_languages(tmp_path, monkeypatch, class_name, make_tokenizer, source, target):
    tokenizer = make_tokenizer(tmp_path)
    save_translator(tmp_path / "model", class_name, tokenizer)
    model_class, calls = getattr(transformers, class_name), []
    generate = model_class.generate

    def record_generate(self, **arguments):
        calls.append((arguments["input_ids"], generate(self, **arguments | {"max_length": 4})))
        return calls[-1][1][:, :2]

    monkeypatch.setattr(model_class, "generate", record_generate)
    Translator(TranslatorSpec(to="pt", translator=str(tmp_path / "model")), "zh").translate_sentences(["the boy"])
    [(input_ids, output_ids)] = calls
    assert [input_ids[0, 0], output_ids[0, 1]] == tokenizer.convert_tokens_to_ids([source, target])
    with pytest.raises(UserError, match="does not support the language tlh"):
        Translator(TranslatorSpec(to="tlh", translator=str(tmp_path / "model")), "zh").translate_sentences(["a"])
