"""Language codes, script and language detection, tokenization and fillers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache
from itertools import islice

import langcodes
from language_data.names import name_to_code

HAN_PATTERN = re.compile(r"[\u3400-\u9fff\uf900-\ufaff]")
_WORD_PATTERN = re.compile(rf"{HAN_PATTERN.pattern}|[^\W\d_{HAN_PATTERN.pattern[1:-1]}]+")
FUNCTION_WORDS = {
    language: frozenset(words.split())
    for language, words in {
        "en": "the and is a of to in it that she he they i there on was are her his this with you it's don't",
        "pt": "o a e de que ela ele não uma um do da no na com para pra os as é foi eu aqui aí",
        "es": "el la y de que ella él no una un del en con para los las es está se yo aquí lo hay",
        "fr": "le la et de que elle il ne pas une un du des dans avec pour les est je sur qui c'est à",
        "de": "der die das und ist ein eine sie er nicht den dem in mit auf zu ich da es sich was",
        "it": "il la e di che lei lui non una un del della in con per i le è sta si io qui c'è",
    }.items()
}
_UNIVERSAL_FILLERS = r"u+h+m*|[eé]+h+m*|[aäöã]+h+[mn]?|h+m+|m{3,}|mhm|[嗯呃啊额哦唔噢诶]+"
_FILLERS_BY_LANGUAGE = {
    "en": r"u+m+|e+r+m*|mm|huh",
    "pt": r"h[ua]+m+|mm|ãn",
    "es": r"e+m+|mm",
    "fr": r"h?eu+h|hu+m+|mm",
    "de": r"mm",
    "it": r"e+m+|mm",
}
FILLER_PATTERN = re.compile("|".join([_UNIVERSAL_FILLERS, *_FILLERS_BY_LANGUAGE.values()]), re.I)
"""The pattern of a filler in any language."""


@lru_cache(maxsize=4096)
def normalize_language_code(language: str) -> str:
    """Return the shortest standard code for `language`: `en` for `eng`, `en-GB` and `English`.

    If `language` lists several languages, the first is used. A word that is neither a code nor a language's English
    name is returned in lower case.
    """
    lowercase = language.strip().lower()
    first_part = re.split(r"[-_,\s]", lowercase)[0]
    code = first_part if len(first_part) <= 3 else name_to_code("language", lowercase, "en")
    if not (code and langcodes.tag_is_valid(code)):
        return first_part
    return langcodes.Language.get(code).prefer_macrolanguage().language or "und"


def is_same_language(first: str, second: str) -> bool:
    """Return whether two language codes or names denote the same language."""
    return normalize_language_code(first) == normalize_language_code(second)


def get_chat_language_code(language: str) -> str:
    """Return the three-letter ISO 639-3 code that a CHAT header requires."""
    return langcodes.Language.get(language).to_alpha3()


def is_unspaced_language(language: str) -> bool:
    """Return whether `language` has no spaces between words, so that characters are the unit of text."""
    return language in ("zh", "yue", "nan", "ja")


def detect_script(text: str) -> str | None:
    """Return the writing system of most of the words in `text`, or None if there are too few words."""
    sample = text[:600].replace("xxx", "")
    if sample.isascii():
        return "Latin" if any(islice(_WORD_PATTERN.finditer(sample), 4, None)) else None
    words = _WORD_PATTERN.findall(sample)
    if len(words) < 5:
        return None
    # Kana count as Chinese, because Japanese mixes them with Chinese characters.
    return Counter(_get_letter_script(word[0]) for word in words).most_common(1)[0][0]


@cache
def _get_letter_script(letter: str) -> str:
    name = unicodedata.name(letter, "unknown").split()[0].title()
    return "Chinese" if name in ("Cjk", "Hiragana", "Katakana") else name


def get_expected_script(language: str) -> str | None:
    """Return the writing system of `language`, or None if it is unknown."""
    return "Chinese" if is_unspaced_language(language) else "Latin" if language in FUNCTION_WORDS else None


def compute_function_word_proportion(words: Sequence[str], language: str) -> float:
    """Return the proportion of `words` that are function words of `language`."""
    return sum(word in FUNCTION_WORDS[language] for word in words) / max(len(words), 1)


def count_function_words(tokens: Collection[str]) -> Counter[str]:
    """Return how many of `tokens` are function words of each language. A set counts each word once."""
    return Counter({language: sum(map(words.__contains__, tokens)) for language, words in FUNCTION_WORDS.items()})


def infer_corpus_language(header_languages: Iterable[str], sample: str) -> str:
    """Return the language that most headers state, or else a guess from the text `sample`."""
    counts = Counter(filter(None, map(normalize_language_code, header_languages)))
    return counts.most_common(1)[0][0] if counts else guess_language(sample)


def guess_language(text: str) -> str:
    """Return `zh`, `ja`, a key of `FUNCTION_WORDS`, or `und` for any other language.

    The guess is only accurate enough to select an encoder.
    """
    if detect_script(text) == "Chinese":
        return "ja" if re.search("[\u3040-\u30ff]", text) else "zh"
    words = text.lower().replace(".", " ").split()
    [(language, count)] = count_function_words(words).most_common(1)
    return language if count > 0.15 * len(words) else "und"


def tokenize_words(text: str) -> list[str]:
    """Return the whitespace-separated tokens of a model input, or its characters if it is unsegmented Chinese."""
    tokens = text.split()
    chinese_tokens = [token for token in tokens if HAN_PATTERN.search(token)]
    return tokenize_characters(text) if sum(map(len, chinese_tokens)) > 2.5 * len(chinese_tokens) else tokens


def tokenize_characters(text: str) -> list[str]:
    """Return the tokens of `text`, with each Chinese character as a separate token and other words intact."""
    return HAN_PATTERN.sub(r" \g<0> ", text).split()


def is_word(token: str) -> bool:
    """Return whether `token` is a word, as opposed to a pause mark or an utterance terminator."""
    return bool(token.strip("."))


def get_filler_pattern(language: str) -> str:
    """Return a regular expression for the fillers of `language`, to match against a whole lower-case word."""
    return "|".join(filter(None, [_UNIVERSAL_FILLERS, _FILLERS_BY_LANGUAGE.get(language)]))


@lru_cache(maxsize=1024)
def is_filler(word: str, language: str) -> bool:
    """Return whether `word` is a filler in `language`."""
    return bool(re.fullmatch(get_filler_pattern(normalize_language_code(language)), word.lower()))


@lru_cache(maxsize=1 << 16)
def is_filler_in_any_language(word: str) -> bool:
    """Return whether `word` is a filler in any supported language."""
    return bool(FILLER_PATTERN.fullmatch(word))
