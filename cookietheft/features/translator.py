"""Machine translation with a local Hugging Face sequence-to-sequence model."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import langcodes
import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.features.automodel import load_network, load_pretrained
from cookietheft.params import TranslatorSpec
from cookietheft.runtime import hardware
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.runtime.fingerprints import Fingerprint
from cookietheft.runtime.hashing import hash_text, hash_values
from cookietheft.runtime.progress import ProgressBar
from cookietheft.schema import SPEECH_COLUMNS
from cookietheft.transcripts.language import is_unspaced_language

TRANSLATIONS_VERSION = Fingerprint(
    "cef1c1379301d440d11c", {"sentencepiece": "0.2.3", "torch": "2.13.0", "transformers": "5.27.1"}
)
"""The code and package versions that first produced the current translations. Update it if a golden test fails."""
_MAX_CHARACTERS = 300
"""The maximum input length. Translation models are trained on sentences, and drop the end of much longer inputs."""
_BATCH_SIZE = 32
_LANGUAGE_TOKEN_MODEL_TYPES = ("m2m_100", "nllb-moe", "mbart")
"""The architectures that must be told both languages: M2M-100, NLLB and mBART."""
_LANGUAGE_TOKEN_PATTERN = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})|([a-z]{2})_[A-Z]{2}")
_MAX_LANGUAGE_DISTANCE = 9
"""The largest CLDR distance between two tags of one language."""


def compute_translator_key(revision: str, prefix: str, language: str) -> str:
    """Return the cache key: a hash of the arguments and `TRANSLATIONS_VERSION`."""
    return hash_values(revision, prefix, language, TRANSLATIONS_VERSION)


class Translator:
    """A translation model from `language` to `spec.to`, whose weights are loaded on first use."""

    def __init__(self, spec: TranslatorSpec, language: str) -> None:
        self.spec, self.language = spec, language
        self.prefix = spec.resolve_prefix(language)
        self.model = hub.resolve_model(spec.resolve_model_name(language), spec.revision)
        self.needs_language_tokens = (
            self.model.read_json("config.json").get("model_type") in _LANGUAGE_TOKEN_MODEL_TYPES
        )

    @property
    def manifest(self) -> dict[str, Any]:
        """The fields of a `TranslatorSpec` that pins this model and revision."""
        return {
            "to": self.spec.to,
            "translator": self.model.name,
            "revision": self.model.revision,
            "prefix": self.prefix,
        }

    def validate_target_prefix(self) -> None:
        """Raise `UserError` if a multi-target Marian model has no target prefix, since it would pick any language."""
        targets = [token for token in self.model.read_json("vocab.json") if re.fullmatch(r">>\w+<<", token)]
        if len(targets) > 1 and self.prefix.strip() not in targets:
            raise UserError(
                f"invalid translation prefix {self.prefix!r}: {self.model.name} needs a target language token, "
                f"one of {' '.join(targets[:40])}"
            )

    @cached_property
    def _tokenizer_and_network(self) -> tuple[Any, Any]:
        tokenizer = load_pretrained("AutoTokenizer", self.model)
        network = load_network("AutoModelForSeq2SeqLM", self.model).to(hardware.get_device())
        if self.needs_language_tokens:
            source, target = (self._find_language_token(tokenizer, code) for code in (self.language, self.spec.to))
            tokenizer.src_lang = source.strip("_")
            # The first mBART starts its output with the language token, and the others with </s> and then that token.
            key = "decoder_start_token_id" if type(tokenizer).__name__ == "MBartTokenizer" else "forced_bos_token_id"
            setattr(network.generation_config, key, tokenizer.convert_tokens_to_ids(target))
        return tokenizer, network

    def _find_language_token(self, tokenizer: Any, language: str) -> str:
        """Return the model's token for `language`, such as `__en__`, `eng_Latn` or `en_XX`."""
        matches = map(
            _LANGUAGE_TOKEN_PATTERN.fullmatch, [*getattr(tokenizer, "lang_token_to_id", ()), *tokenizer.get_vocab()]
        )
        token_by_tag = {
            langcodes.standardize_tag(match[match.lastindex or 0], macro=True): match[0] for match in matches if match
        }
        if not (tag := langcodes.closest_supported_match(language, sorted(token_by_tag), _MAX_LANGUAGE_DISTANCE)):
            raise UserError(f"{self.model.name} does not support the language {language}; specify another translator")
        return token_by_tag[tag]

    def translate_sentences(self, texts: Sequence[str]) -> list[str]:
        """Return the translation of each text. Decoding is greedy, so the result is deterministic."""
        tokenizer, network = self._tokenizer_and_network
        translations = []
        for start in range(0, len(texts), _BATCH_SIZE):
            prompts = [self.prefix + text for text in texts[start : start + _BATCH_SIZE]]
            batch = tokenizer(prompts, padding=True, return_tensors="pt").to(network.device)
            with hardware.enable_determinism():
                ids = network.generate(**batch, do_sample=False, num_beams=1, max_length=3 * _MAX_CHARACTERS // 2)
            translations += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return translations

    def translate_table(self, table: pd.DataFrame, cache: Checkpoints) -> pd.DataFrame:
        """Return `table` with each speech column translated, one utterance at a time."""
        languages = f"{self.language}-{self.spec.to}" if self.needs_language_tokens else self.language
        cache = cache.get_child(compute_translator_key(self.model.revision, self.prefix, languages))
        rows = []
        for _, row in ProgressBar(table.iterrows(), "translate", len(table), leave=False, unit="transcript", delay=2):
            segments = {column: self._split_into_segments(row[column]) for column in SPEECH_COLUMNS}
            unique_segments = sorted(
                {segment for texts in segments.values() for segment in texts}, key=lambda text: (len(text), text)
            )
            cache_key = hash_text("\n".join(unique_segments))
            if not (cached := cache.load(cache_key)):
                cache.save(cache_key, cached := {"texts": np.array(self.translate_sentences(unique_segments), str)})
            translations = {
                segment: text.strip().rstrip(".。!?！？ ") for segment, text in zip(unique_segments, cached["texts"])
            }
            rows.append(
                {
                    column: " ".join(f"{translations[segment]} ." for segment in texts)
                    for column, texts in segments.items()
                }
            )
        return table.assign(**pd.DataFrame(rows, table.index), language=self.spec.to, translated=True)

    def _split_into_segments(self, text: str) -> list[str]:
        utterances = re.split(r" \.(?: |$)", text)
        if is_unspaced_language(self.language):
            utterances = [utterance.replace(" ", "") for utterance in utterances]
        limit = _MAX_CHARACTERS // 4 if is_unspaced_language(self.language) else _MAX_CHARACTERS
        return [
            segment.strip()
            for utterance in utterances
            for segment in re.findall(rf"\S.{{0,{limit}}}(?=\s|$)|\S{{1,{limit}}}", utterance)
        ]
