"""Whisper inference on one audio window with faster-whisper, and conversion of the weights to CTranslate2's format."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from joblib import cpu_count

from cookietheft.errors import UserError
from cookietheft.features.hub import ModelSnapshot
from cookietheft.recordings.media import SAMPLE_RATE, Word
from cookietheft.runtime.files import replace_atomically
from cookietheft.runtime.fingerprints import get_package_version
from cookietheft.transcripts.language import is_unspaced_language

if sys.platform == "win32":  # torch and CTranslate2 each ship Intel's OpenMP runtime, which aborts on a second copy
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

# Whisper imitates the style of its prompt, so every window is prompted with disfluent speech.
# The prompts contain no content word of a picture task, since a copied word would count as a content unit.
PROMPTS = {
    "en": "Um, well, uh, I was, I was thinking, um, it's a, uh, you know.",
    "de": "Ähm, also, äh, ich, ich dachte, ähm, das ist, äh, na ja.",
    "es": "Em, bueno, eh, yo, yo pensaba, em, es un, eh, o sea.",
    "fr": "Euh, bon, euh, je, je pensais, hum, c'est un, euh, voilà.",
    "it": "Ehm, allora, eh, io, io pensavo, ehm, è un, eh, cioè.",
    "pt": "Hum, bom, ahn, eu, eu achava, hum, é uma, eh, sabe.",
    "zh": "嗯，这个，呃，我，我觉得，嗯，就是，呃，这样。",
}
_MAX_TOKENS = 224  # Whisper's limit per window
_NO_SPEECH_THRESHOLD, _LOG_PROBABILITY_THRESHOLD = 0.6, -1.0  # Whisper's defaults for a window without speech
_MAX_WORD_TOKENS = 30
_LANGUAGE_TOKEN = re.compile(r"<\|[a-z]{2,3}\|>")
_WINDOW_FRAMES = 3000
_ENGLISH_ONLY_VOCABULARY_SIZE = 51864


class DecodingResult(NamedTuple):
    """The words decoded from one window."""

    words: list[Word]
    """The words, with times relative to the start of the window."""
    is_truncated: bool = False
    """True if decoding stopped at the token limit."""


class Whisper:
    """A converted Whisper model. Its methods take a waveform of shape (samples,) that is at most 30 s long."""

    def __init__(self, directory: Path) -> None:
        self._model = _load_model(directory)
        self._last_encoding: tuple[np.ndarray, Any] | None = None
        # CHAT spells out numbers as spoken, so numeral tokens are suppressed.
        vocabulary = self._model.hf_tokenizer.get_vocab(with_added_tokens=False)
        self._numeral_token_ids = [index for token, index in vocabulary.items() if re.search("[0-9%$]", token)]

    def compute_language_probabilities(self, waveform: np.ndarray) -> dict[str, float]:
        """Return the probability of each language, keyed by Whisper's language code."""
        if not self._model.model.is_multilingual:
            return {"en": 1.0}
        (probabilities,) = self._model.model.detect_language(self._encode_waveform(waveform))
        if not probabilities:
            raise UserError("the ASR model lists no languages; restore its generation_config.json")
        return {token.strip("<|>"): probability for token, probability in probabilities}

    def decode(self, waveform: np.ndarray, language: str) -> DecodingResult:
        """Return the words in `waveform`. Decoding is greedy, so the result is deterministic."""
        from faster_whisper.transcribe import get_suppressed_tokens

        model, tokenizer = self._model, self._build_tokenizer(language)
        prompt = model.get_prompt(tokenizer, [], without_timestamps=True, hotwords=PROMPTS.get(language))
        encoder_output = self._encode_waveform(waveform)
        (result,) = model.model.generate(
            encoder_output,
            [prompt],
            beam_size=1,
            max_length=2 * _MAX_TOKENS,
            suppress_tokens=get_suppressed_tokens(tokenizer, [-1, *self._numeral_token_ids]),
            return_scores=True,
            return_no_speech_prob=True,
        )
        tokens = [token for token in result.sequences_ids[0] if token < tokenizer.eot]
        if not tokens or (
            result.no_speech_prob > _NO_SPEECH_THRESHOLD and result.scores[0] < _LOG_PROBABILITY_THRESHOLD
        ):
            return DecodingResult([])
        frame_count = len(waveform) * model.frames_per_second // SAMPLE_RATE
        (aligned,) = model.find_alignment(tokenizer, [tokens], encoder_output, frame_count)
        fragments = [Word(item["word"], item["start"], item["end"]) for item in aligned]
        return DecodingResult(_merge_word_fragments(fragments), len(tokens) >= _MAX_TOKENS - 1)

    def align(self, waveform: np.ndarray, texts: Sequence[str], language: str) -> list[tuple[Word, float]]:
        """Return each word of `texts` with its times and probability, omitting words beyond the token limit."""
        model, tokenizer = self._model, self._build_tokenizer(language)
        word_tokens = [
            tokenizer.encode(text if is_unspaced_language(language) else f" {text}")[:_MAX_WORD_TOKENS]
            for text in texts
        ]
        word_ends = np.cumsum([len(tokens) for tokens in word_tokens])
        word_ends = word_ends[word_ends <= 2 * _MAX_TOKENS - 8]
        tokens = [token for word in word_tokens[: len(word_ends)] for token in word]
        frame_count = len(waveform) * model.frames_per_second // SAMPLE_RATE
        (result,) = model.model.align(self._encode_waveform(waveform), tokenizer.sot_sequence, [tokens], frame_count)
        token_indices, time_indices = np.transpose(result.alignments)
        boundaries = (
            time_indices[token_indices.searchsorted([0, *word_ends]).clip(max=len(token_indices) - 1)]
            / model.tokens_per_second
        )
        probabilities = [float(np.mean(part)) for part in np.split(np.array(result.text_token_probs), word_ends[:-1])]
        return [
            (Word(text, start, end), probability)
            for text, (start, end), probability in zip(texts, pairwise(boundaries), probabilities)
        ]

    def _build_tokenizer(self, language: str) -> Any:
        from faster_whisper.tokenizer import Tokenizer

        return Tokenizer(self._model.hf_tokenizer, self._model.model.is_multilingual, "transcribe", language)

    def _encode_waveform(self, waveform: np.ndarray) -> Any:
        """Return the encoder output. The last one is cached, since language detection and decoding share this step."""
        if self._last_encoding is None or not np.array_equal(self._last_encoding[0], waveform):
            padded = np.pad(waveform, (0, 30 * SAMPLE_RATE - len(waveform)))
            self._last_encoding = (
                waveform,
                self._model.encode(self._model.feature_extractor(padded)[:, :_WINDOW_FRAMES]),
            )
        return self._last_encoding[1]


def _load_model(directory: Path) -> Any:
    """Return the model on a CUDA GPU if CTranslate2 can use one, and otherwise on the CPU."""
    from ctranslate2 import get_cuda_device_count
    from faster_whisper import WhisperModel

    if get_cuda_device_count():
        try:
            model = WhisperModel(str(directory), device="cuda", compute_type="int8")
            model.encode(model.feature_extractor(np.zeros(30 * SAMPLE_RATE, np.float32))[:, :_WINDOW_FRAMES])
            return model
        except (RuntimeError, ValueError) as error:  # CUDA 12's cuBLAS is loaded only at the first matrix product
            print(f"The ASR model cannot use the GPU ({error}), so it runs on the CPU.", file=sys.stderr)
    return WhisperModel(str(directory), device="cpu", compute_type="int8", cpu_threads=_get_thread_count())


def _merge_word_fragments(fragments: list[Word]) -> list[Word]:
    """Return words with the fragments that faster-whisper splits at punctuation merged: `c` + `'est`, `là` + `-bas`.

    Standalone punctuation is appended to the previous word without its duration, which is often a pause.
    """
    words: list[Word] = []
    for fragment in fragments:
        text = fragment.text.strip()
        has_letters = any(unicodedata.category(character)[0] in "LMN" for character in text)
        if words and has_letters and fragment.text.startswith(("'", "’", "-")):
            words[-1] = words[-1]._replace(text=words[-1].text + text, end=fragment.end)
        elif has_letters:
            words.append(fragment._replace(text=text))
        elif words:
            words[-1] = words[-1]._replace(text=words[-1].text + text)
    return words


def _get_thread_count() -> int:
    """Return the number of CPU threads to use. CTranslate2's default is four, regardless of the core count."""
    if os.environ.get("OMP_NUM_THREADS"):
        return 0  # CTranslate2 then uses OMP_NUM_THREADS
    return cpu_count(only_physical_cores=True)


def validate_whisper_model(model: ModelSnapshot, language: str | None) -> None:
    """Raise `UserError` unless `model` is a Whisper model that supports `language`."""
    if model.read_json("config.json").get("model_type") != "whisper":
        raise UserError(f"{model.name} is not a Whisper model; set --recogniser to one, such as openai/whisper-small")
    is_multilingual = model.read_json("config.json").get("vocab_size", 0) > _ENGLISH_ONLY_VOCABULARY_SIZE
    tokens = {**model.read_json("added_tokens.json"), **model.read_json("generation_config.json").get("lang_to_id", {})}
    if language not in (None, "en") and not (is_multilingual and f"<|{language}|>" in tokens):
        raise UserError(
            f"the ASR model {model.name} does not support the language {language}; set --language to a code such as en"
        )


def ensure_converted_model(model: ModelSnapshot) -> Path:
    """Return the directory of `model` in CTranslate2's format, converting it on first use."""
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_root / "cookietheft" / "recognisers" / f"{model.revision}-{get_package_version('ctranslate2')}-2"
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not directory.exists():
                print(f"Converting the ASR model into {directory.parent} (first use only).", file=sys.stderr)
                _convert_model(model, directory)
    return directory


def _convert_model(model: ModelSnapshot, directory: Path) -> None:
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoFeatureExtractor, AutoTokenizer

    with replace_atomically(directory) as temporary_directory:
        try:
            TransformersConverter(str(model.directory)).convert(str(temporary_directory), quantization="int8")
            _fix_converted_config(model, temporary_directory / "config.json")
            AutoFeatureExtractor.from_pretrained(model.directory).to_json_file(
                temporary_directory / "preprocessor_config.json"
            )
            # Without this file, faster-whisper would download another model's tokenizer.
            AutoTokenizer.from_pretrained(model.directory).backend_tokenizer.save(
                str(temporary_directory / "tokenizer.json")
            )
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise UserError(f"the ASR model {model.name} could not be converted: {error}") from None


def _fix_converted_config(model: ModelSnapshot, path: Path) -> None:
    """Fix the alignment heads and fill in missing token ids in the converted config at `path`.

    A distilled model may list its teacher's alignment heads, and a nonexistent head crashes CTranslate2.
    """
    settings, config = json.loads(path.read_bytes()), model.read_json("config.json")
    layer_count, head_count = config["decoder_layers"], config["decoder_attention_heads"]
    if any(layer >= layer_count or head >= head_count for layer, head in settings["alignment_heads"]):
        settings["alignment_heads"] = list(
            product(range(layer_count // 2, layer_count), range(head_count))
        )  # Whisper's default
    settings |= {key: settings.get(key) or [] for key in ("suppress_ids", "suppress_ids_begin")}
    if not settings.get("lang_ids"):  # the converter finds them only in generation_config.json
        tokens = model.read_json("added_tokens.json")
        settings["lang_ids"] = sorted(
            token_id for token, token_id in tokens.items() if _LANGUAGE_TOKEN.fullmatch(token)
        )
    path.write_text(json.dumps(settings))
