"""Parsing of CHAT markup into the spoken words. Text in other formats is first rewritten as CHAT.

Words are taken from the raw line, because pylangacq's tokens drop fillers, repetitions and pauses, which are the
predictive signal, and replace a spoken word with the transcriber's correction.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, chain

import regex

from cookietheft.errors import UserError
from cookietheft.transcripts.language import FILLER_PATTERN
from cookietheft.transcripts.utterance import PAUSE, Silence, Utterance

MAX_WORDS = 100_000
"""The word limit for one transcript, with repetitions expanded. It exceeds ten hours of speech."""
MAX_LETTERS = 1_000_000
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "【】’\u3000\xa0", "[]'  "
)
_PAUSE_REGEX = r"\((?:\.{1,3}|…|(?:\d{1,3}:)?\d{1,4}\.\d{0,4})\)"
_LETTERS_REGEX = "[A-Za-zÀ-ÖØ-öø-ÿ]++"
_MARKUP_FREE_PATTERN = re.compile(r"[A-Za-zÀ-ÖØ-öø-ÿ, ]*+")
_BRACKETED_REGEX = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"  # a comment may contain nested brackets
_TOKEN_PATTERN = re.compile(
    rf"""(?P<simple>(?:(?!www\b){_LETTERS_REGEX}(?:'{_LETTERS_REGEX})?+,?(?:\s++|$))++)  # a run of plain words
      | (?P<plain>[^\W\d_]+(?=\s|$))
      | \.(?:\s+|$)
      | (?P<pause>{_PAUSE_REGEX})
      | \[(?P<code>[%=^*+:](?:[^\[\]]++|{_BRACKETED_REGEX})*+|[^\[\]]*+)\]
      | \x15[^\x15]*\x15 | •[^•]*• | \d+_\d+(?!\w)    # time bullets
      | [⌈⌉⌊⌋]\d? | \+[^\w\s\[&(]*                    # overlaps, linkers and terminators
      | (?P<open><) | (?P<close>>)
      | (?P<word>&?(?:(?!{_PAUSE_REGEX})[^\s<>\[\]&@,;!?。、\x15])+)(?P<form>@[a-zA-Z0-9:+&$-]*)?""",
    re.X,
)
# Marks inside a word: a part of speech, a stuttered segment, an overlap, stress, prosody and the like.
_UNSPOKEN_MARK_PATTERN = regex.compile(r"\$.*|↫[^↫]*↫|[⌈⌉⌊⌋]\d?|[ˈˌἩΫ]|[^\p{L}\p{M}\p{N}'+_./…—–“”\"-]")
_WORD_PATTERN = regex.compile(
    r"'?[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:(?:['-]+|(?<=\d)\.(?=\d)|\.(?=(?:com|org|net)\b))[\p{L}\p{M}\p{N}]+)*'?"
)
_REPETITION_PATTERN = re.compile(r"[xX×]\s*(\d+)")
_FILLER_MARKER = "&"  # precedes each filler during parsing, so that `[x N]` also multiplies the filler count
TIMESTAMP_REGEX = r"\d{1,3}:\d{1,2}(?::\d{1,2})?(?:[.,:]\d{1,3}|-\d(?![\d:]))?"
# An undelimited 3:30 may be speech, whereas 00:09 and 0:01:05 are timestamps.
_INLINE_TIMESTAMP_PATTERN = re.compile(
    rf"[#(] ?{TIMESTAMP_REGEX}(?: ?-+>? ?{TIMESTAMP_REGEX})? ?[#)]"
    rf"|(?<![\w:])(?=0\d?:\d\d|\d\d?:\d\d:\d){TIMESTAMP_REGEX}"
)
_ELLIPSIS_PATTERN = re.compile(r"\(?(?:\.{3,}|…+)\)?")
_NOTE_PATTERN = re.compile(
    r"""\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]
      | \{[^{}]*+\}
      | <[^<>]*+>(?!\s*[\[>])
      | \(\([^()]*+\)\)
      | (?<![:;]-)(?!(?<=:)\(\ )\((?:(?<![a-zA-Z]\()|(?=\d))\ ?\w(?:[^()]++|\([^()]*+\))*+\)(?![a-zA-Z])  # except :-(
      | \*(?i:laugh|cough|sigh|music|noise|pause|silence|inaudible)[a-z ]{0,20}\*
      | (?<!\S)/[^\W\d][\w\ ]{0,30}(?<!\ )/(?![\w/])""",
    re.X,
)
_NOTE_START_PATTERN = re.compile(r"[\[{<*/]|\((?!\.)")
_SECONDS_REGEX = r"\d{1,3}(?:[.,:]\d{0,4}){0,2} ?(?:s|se[cgk][a-z]*|秒)?\.?"
_TIMED_PAUSE_PATTERN = re.compile(
    rf"(?:(?:paus|silen)\w*:? ?)?{_SECONDS_REGEX}(?:[ -](?:of |de )?(?:paus|silen)\w*)?", re.I
)
_PAUSE_MODIFIER_REGEX = (
    r"(?:very|long|short|brief|small|a|longa|larga|lunga|lange?r?|longue|curta|corta|breve|kurze?|courte)"
)
PAUSE_NOTE_PATTERN = re.compile(
    rf"(?:{_PAUSE_MODIFIER_REGEX} ){{0,3}}"
    rf"(?:pau[sz][ae]s?|pausing|sil[eê]n(?:ce|cio|zio)|stille|schweigen|.{{0,3}}(?:停顿|沉默))"
    rf"(?:,? {_PAUSE_MODIFIER_REGEX})?\.*",
    re.I,
)
_CHAT_SYMBOL_PATTERN = re.compile(r"(?<!&)=|_|(?<!\d):|:(?![\d:]+\.\d*\))|[@$%#*+~^|°•]")
"""The symbols that the CHAT parser would treat as the start of a code, or drop from between two words."""
_DURATION_PATTERN = re.compile(r"\D*(\d{1,3}:)?(\d{1,3})(?:[.,](\d{1,4}))?\D*")
_CHAT_CODE_PATTERN = re.compile(r"\[(/|x ?\d)")
_SENTENCE_END_PATTERN = re.compile(r"\.(?=\s|$)|[。!?]")
UNLABELLED_TURNS_ERROR = "the transcript marks speaker changes without speaker labels; start every turn with `Speaker:`"
_UNSUPPORTED_NOTATION_HINT = "which is not supported; save only the words as `Speaker: words`, or convert it to CHAT"
_SALT_SPEAKERS_PATTERN = re.compile(r"^\$ ?[^\W\d]\w* ?(?:,.*)?$", re.M)
_SALT_MORPHEME_PATTERN = re.compile(r"/(?<=\w/)\*?(?:3s|ing|ed|'s|n't|z)\b")
# Each entry is (notation name, substrings of which the pattern needs at least one, pattern).
_DISTINCTIVE_NOTATION_MARKS = [
    ("GAT", ("°", "(-", "<<"), re.compile(r"°h+\b|\(-{1,3}\)|<<[a-z :)-]{1,20}>")),
    ("NURC", ("/",), re.compile(r"/(?<=[^\W\d]/)\s")),
    ("Jefferson", (".hh", *"°↑↓="), re.compile(r"\.(?<!\w\.)hh+\b|°[^\W\d]|[↑↓]|=(?<=\w=)(?!\S)|=(?<!\S=)[^\W\d]")),
    ("Jefferson, GAT or NURC", (":",), re.compile(r":(?<=[a-zà-ÿ]:)(?::|[a-zà-ÿ])")),
]
_SHARED_NOTATION_PATTERNS = [
    re.compile(pattern) for pattern in (r"\(\(", r"\( +\)", r"\(\d\.\d+\)|\(\.\)", r"\[[a-z]+ [a-z ]+\]")
]


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC form, with full-width letters, punctuation and markup converted to ASCII."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_FULL_WIDTH_TO_ASCII)


def parse_utterances(lines: Iterable[tuple[str, str]], is_literal: bool = False) -> list[Utterance]:
    """Return an utterance for each (speaker, line) pair, whose line must have passed through `normalize_unicode`.

    If `is_literal`, `www` and `0word` are ordinary words instead of CHAT codes.
    """
    utterances, remaining_tokens = [], MAX_WORDS
    for speaker, line in lines:
        utterances.append(_parse_utterance(speaker, line, remaining_tokens, is_literal))
        remaining_tokens -= len(utterances[-1].tokens)
    if sum(map(len, chain.from_iterable(utterance.tokens for utterance in utterances))) > MAX_LETTERS:
        raise UserError(
            f"the transcript has more than {MAX_LETTERS:,} letters, including [x N] repetitions; shorten it"
        )
    return utterances


def _parse_utterance(speaker: str, line: str, max_tokens: int, is_literal: bool) -> Utterance:
    if len(line) < max_tokens and _MARKUP_FREE_PATTERN.fullmatch(line) and "www" not in line:
        return Utterance(speaker, line.replace(",", " ").split())
    tokens: list[str] = []
    group_starts: list[int] = []
    timed_pauses: dict[int, str] = {}
    scope_start = retracings = 0  # a code applies to tokens[scope:], the last word or <group>
    for match in _TOKEN_PATTERN.finditer(line):
        kind = match.lastgroup
        if kind == "simple":
            tokens += match[0].replace(",", " ").split()
            scope_start = len(tokens) - 1
        elif kind == "plain":
            scope_start = len(tokens)
            tokens += _split_word(match[0]) if is_literal or match[0] != "www" else ()
        elif kind == "pause":
            scope_start = len(tokens)
            tokens.append(PAUSE)
            if match[0][1].isdigit():
                timed_pauses[scope_start] = match[0]
        elif kind in ("word", "form"):
            scope_start = len(tokens)
            tokens += _parse_word(match["word"], match["form"], is_literal)
        elif kind == "open":
            group_starts.append(len(tokens))
        elif kind == "close" and group_starts:
            scope_start = group_starts.pop()
        elif kind == "code":
            code = match["code"].strip()
            retracings += code in ("/", "//", "///", "/-", "/?")
            if repeat := _REPETITION_PATTERN.fullmatch(code):
                extra_copies = int(repeat[1][:12]) - 1
                _validate_token_count(len(tokens) + extra_copies * (len(tokens) - scope_start), max_tokens)
                tokens += tokens[scope_start:] * extra_copies if extra_copies > 0 else []
    _validate_token_count(len(tokens), max_tokens)
    fillers = tokens.count(_FILLER_MARKER)
    utterance = Utterance(
        speaker, [token for token in tokens if token != _FILLER_MARKER] if fillers else tokens, fillers, retracings
    )
    if timed_pauses:
        cumulative_word_counts = list(accumulate(token not in (PAUSE, _FILLER_MARKER) for token in tokens))
        utterance.silences = tuple(
            Silence(int(cumulative_word_counts[index]), _parse_pause_seconds(pause))
            for index, pause in timed_pauses.items()
        )
    return utterance


def _parse_pause_seconds(pause: str) -> float:
    """Return the duration in seconds of a timed pause such as `(1.2)` or `(1:05.)`."""
    minutes, _, seconds = pause.strip("()").rpartition(":")
    return 60 * int(minutes or 0) + float(seconds)


def _validate_token_count(token_count: int, max_tokens: int) -> None:
    if token_count > max_tokens:
        raise UserError(f"the transcript has more than {MAX_WORDS:,} words, including [x N] repetitions; shorten it")


@lru_cache(maxsize=4096)
def _parse_word(word: str, form: str | None, is_literal: bool) -> list[str]:
    """Return the spoken tokens of a CHAT `word` with the special form marker `form`, such as `@fp`."""
    if word.startswith(("&=", "&*", "&{", "&}")):
        return []
    pieces = _split_word(word)
    if not pieces:
        return []
    is_unspoken = pieces == ["www"] or (pieces[0][0] == "0" and not pieces[0][1:2].isdigit())
    if is_unspoken and not is_literal:
        return []
    is_legacy_filler = word[0] == "&" and word[1] not in "+~" and FILLER_PATTERN.fullmatch(pieces[0])
    return [_FILLER_MARKER, *pieces] if word.startswith("&-") or form == "@fp" or is_legacy_filler else pieces


def extract_words(text: str) -> list[str]:
    """Return the words of an ASR `text`, tokenized in the same way as a manual transcript."""
    return _WORD_PATTERN.findall(normalize_unicode(text))


def _split_word(word: str) -> list[str]:
    return _WORD_PATTERN.findall(_UNSPOKEN_MARK_PATTERN.sub("", word))


def split_sentences(turn: str, is_literal: bool = False) -> list[str]:
    """Return the sentences of `turn`, rewritten as CHAT. The last is blank unless the turn ends in mid-sentence."""
    if ":" in turn and not is_literal:
        turn = _INLINE_TIMESTAMP_PATTERN.sub(" ", turn)
    if _NOTE_START_PATTERN.search(turn):
        turn = _NOTE_PATTERN.sub(
            lambda note: note[0] if is_literal and note[0][0] == "/" else _convert_note(note), turn
        )
    if is_literal:
        turn = _CHAT_SYMBOL_PATTERN.sub(" ", turn)
    if "..." in turn or "…" in turn:
        turn = _ELLIPSIS_PATTERN.sub(" (...) ", turn)
    return _SENTENCE_END_PATTERN.split(turn)


def extract_notes(turn: str) -> list[str]:
    """Return the bracketed notes that `split_sentences` removes from `turn`."""
    matches = (
        _NOTE_PATTERN.finditer(_INLINE_TIMESTAMP_PATTERN.sub(" ", turn) if ":" in turn else turn)
        if _NOTE_START_PATTERN.search(turn)
        else ()
    )
    return [note[0] for note in matches if _convert_note(note) == " " and any(map(str.isalpha, note[0]))]


def is_punctuated(text: str) -> bool:
    """Return whether `text` contains a sentence terminator."""
    return bool(_SENTENCE_END_PATTERN.search(text))


def _convert_note(note: re.Match[str]) -> str:
    """Return the CHAT replacement for `note`: a repetition or retracing code, a pause, a filler or else a space."""
    content = note[0].strip("[](){}<>*/ ")
    if _CHAT_CODE_PATTERN.match(note[0]):
        return note[0]
    if _TIMED_PAUSE_PATTERN.fullmatch(content) and not (note[0][0] == "[" and not content[-1].isalpha()):
        return _format_pause_mark(content)
    if PAUSE_NOTE_PATTERN.fullmatch(content):
        return " (...) "
    return f" &-{content.lower()} " if FILLER_PATTERN.fullmatch(content) else " "


def _format_pause_mark(note: str) -> str:
    """Return the CHAT pause mark for `note`, including the duration if it can be parsed."""
    duration = _DURATION_PATTERN.fullmatch(note)
    return f" ({duration[1] or ''}{duration[2]}.{duration[3] or 0}) " if duration else " (...) "


def validate_notation(text: str) -> None:
    """Raise `UserError` if `text` uses an unsupported transcription notation.

    A single unusual mark may be a typing error, so Jefferson, GAT and NURC are detected from marks of two kinds.
    """
    if ("$" in text and _SALT_SPEAKERS_PATTERN.search(text)) or (
        "/" in text and len(_SALT_MORPHEME_PATTERN.findall(text)) > 1
    ):
        raise UserError(f"the transcript is in SALT notation, {_UNSUPPORTED_NOTATION_HINT}")
    if "[SPEAKER_TURN]" in text:
        raise UserError(UNLABELLED_TURNS_ERROR)
    if "/" in text:  # `/unclear/` is a note, whereas `meni/ menino` is NURC notation
        text = _NOTE_PATTERN.sub(lambda note: "" if note[0][0] == "/" else note[0], text)
    notations = [
        name
        for name, marks, pattern in _DISTINCTIVE_NOTATION_MARKS
        if any(map(text.__contains__, marks)) and pattern.search(text)
    ]
    if notations and len(notations) + sum(bool(pattern.search(text)) for pattern in _SHARED_NOTATION_PATTERNS) > 1:
        raise UserError(f"the transcript is in {notations[0]} notation, {_UNSUPPORTED_NOTATION_HINT}")
    if "   [" in text and re.search(r"\[[a-z][^\[\n]*\n[^\[\n]*   \[[a-z]", text):
        raise UserError(
            f"the transcript marks overlapping speech in Jefferson or GAT notation, {_UNSUPPORTED_NOTATION_HINT}"
        )
