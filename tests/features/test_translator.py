"""Tests of machine translation."""

import json

import pytest

from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.features.translator import Translator
from cookietheft.params import TranslatorSpec
from cookietheft.runtime.checkpoints import Checkpoints
from tests.support.factories import make_table


def test_translate_table_translates_each_utterance_and_caches_result(tmp_path, monkeypatch):
    spec = TranslatorSpec(to="de", translator="google-t5/t5-small", prefix="translate English to German: ")
    table, translator = make_table(["the house is small . the water is cold ."], [1]), Translator(spec, "en")
    [translated] = translator.translate_table(table, Checkpoints(tmp_path))["dialogue"]
    assert translated.lower() == "das haus ist klein . das wasser ist kalt ."
    monkeypatch.setattr(translator, "translate_sentences", pytest.fail)
    assert translator.translate_table(table, Checkpoints(tmp_path))["dialogue"][0] == translated


@pytest.mark.parametrize(
    ("language", "to", "model", "prefix"),
    [
        ("en", "zh", "en-zh", ">>cmn_Hans<< "),
        ("en", "pt", "en-roa", ">>por<< "),
        ("pt", "en", "roa-en", ""),
        ("zh", "en", "zh-en", ""),
    ],
)
def test_translator_resolves_default_model_and_target_prefix(tmp_path, monkeypatch, language, to, model, prefix):
    targets = [">>por<<", ">>spa<<", ">>cmn_Hans<<"] * bool(prefix)
    (tmp_path / "vocab.json").write_text(json.dumps(dict.fromkeys(["a", *targets], 0)))
    monkeypatch.setattr(hub, "resolve_model", lambda name, revision: hub.ModelSnapshot(name, "", tmp_path))
    translator = Translator(TranslatorSpec(to=to), language)
    translator.validate_target_prefix()
    assert (translator.manifest["translator"], translator.manifest["prefix"]) == (
        f"Helsinki-NLP/opus-mt-{model}",
        prefix,
    )
    if prefix:
        with pytest.raises(UserError, match="needs a target .* >>spa<<"):
            Translator(TranslatorSpec(to=to, translator="another"), language).validate_target_prefix()
