"""Parsing of plain-text lines: timestamps, candidate speaker prefixes and `key: value` header fields."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

from cookietheft.runtime.headings import find_role
from cookietheft.transcripts.language import FUNCTION_WORDS
from cookietheft.transcripts.markup import TIMESTAMP_REGEX
from cookietheft.transcripts.speakers import is_role_or_code
from cookietheft.transcripts.turns import parse_timestamp

_TIME_SPAN_REGEX = (
    rf"[\[(#]?(?P<start>{TIMESTAMP_REGEX})[\])#]?(?: ?(?:[-–]+>?|[\t,]) ?[\[(]?(?P<end>{TIMESTAMP_REGEX})[\])]?)?"
)
_LEADING_TIME_PATTERN = re.compile(rf"[*_]{{0,2}}{_TIME_SPAN_REGEX}(?: [AP]M\b)?(?:\*\*|__)?(?:\s*[-–—|:](?=\s))?\s*")
_LEADING_SECONDS_PATTERN = re.compile(
    r"[\[(]? ?(?P<start>\d+\.\d+)s?(?: ?(?:[-–,]+>?|\t) ?| )(?P<end>\d+\.\d+)s? ?[\])]?:?\s*"
)
_TIME_AND_NAME_PATTERN = re.compile(rf"\[({TIMESTAMP_REGEX}) +([^\W\d][^\[\]]{{0,40}})\]:?")
_LINE_NUMBER_PATTERN = re.compile(r"[\[(]?(\d{1,5})[.):\]]?(?:\s+|$)")
_LIST_BULLET_PATTERN = re.compile(r"(?:[-–—•·]|>+|\*(?= )|#+(?= ))\s*")
_HORIZONTAL_RULE_PATTERN = re.compile(r"[-=_*~#–— ]{3,}")
_DELIMITER_PATTERN = re.compile(r": ?|[\t\[<{*_|>=;–—]|\)(?<!\.\))|- |  ")
_WORD_REGEX = r"[^\W_][\w.'#/&-]{0,29}+"
_NAME_REGEX = (
    rf"(?P<name>\d{{1,6}}(?=: )|(?!\d){_WORD_REGEX}(?:,? {_WORD_REGEX}){{0,5}}?(?: ?\([^\W\d][^()]{{0,30}}\))?)"
)
_WRAPPED_NAME_REGEX = rf"[*_\[(<【]{{0,3}}{_NAME_REGEX}[*_\])>]{{0,3}}"
_OPTIONAL_TIME_REGEX = rf"(?:\s*+(?:[-–|,] )?{_TIME_SPAN_REGEX})?"
HEADING_MARKER = "\ue002"
"""The prefix of a line that a word processor styles as a title or a heading."""
PREFIX_PATTERNS = {
    "colon": re.compile(
        rf"{_WRAPPED_NAME_REGEX}{_OPTIONAL_TIME_REGEX}[*_]{{0,2}} ?:(?!//|:)(?!(?<=\d:)\d)[*_\]]{{0,2}}\s*"
    ),
    "time": re.compile(
        rf"{_WRAPPED_NAME_REGEX}\s*+(?:[-–|] )?(?<![\w:]){_TIME_SPAN_REGEX}[*_]{{0,2}}"
        r"(?:\s*[-–—|])?(?:\s+|$|(?=[\u3000-\u9fff]))"
    ),
    "tab": re.compile(rf"{_WRAPPED_NAME_REGEX}(?: ?\t|  )\s*"),
    "brackets": re.compile(rf"(?:[\[(<{{]|\*\*?|__){_NAME_REGEX}(?:[\])>}}]|\*\*?|__)(?:\s*[-–—](?= ))?\s*"),
    "dash": re.compile(rf"{_WRAPPED_NAME_REGEX}(?: (?:[-–—=|]+>?|>+)| ?[–—]|(?:--?|[>|;)])(?= ))\s*"),
    "own line": re.compile(rf"{_NAME_REGEX}(?<!\.)$"),
    "full stop": re.compile(r"(?P<name>[\w-]{1,15}(?: \d{1,3})?)\.\s+"),
    "space": re.compile(r"(?P<name>[^\W\d][\w-]{0,14}(?: \d{1,3})?) +"),
}
_HEADER_FIELDS = {"label": "diagnosis", "age": "age", "sex": "sex", "education": "education", "mmse": "mmse"}
"""The key in `Transcript.header` for each role of a header line."""
# Above the speech, any key is a header field. These keys are header fields in any position, even if they recur.
_HEADER_KEY_PATTERN = re.compile(
    r"(\w+ )?(id|name|date|file|task|title|moca|transcriber|duration|notes?|comments?|score|diagn[oó]s\w+)"
    r"|(\w+ )?(impression|assessment|conclusion|findings|history|plan|recommendations?|summary)"
    r"|obs|observa\w+|nota|anmerkung|编号|姓名|日期|备注"
)
_FUNCTION_WORDS = frozenset().union(*FUNCTION_WORDS.values()) | {"we", "then", "so", "but", "what"}
_SENTENCE_END_PATTERN = re.compile(r"[.!?。…][\"'”)*_ ]{0,3}(?:[\[({#][^\[({]{0,40}[\])}#])?$")
_NAME_PARTICLES = ("da", "de", "do", "dos", "das", "van", "von", "der", "del", "la", "bin", "al")


@dataclass(slots=True)
class LinePrefix:
    """A name at the start of a line, the text after it, and any timestamps in seconds."""

    name: str
    remainder: str
    start: float | None = None
    end: float | None = None


@dataclass(slots=True)
class Line:
    """A non-blank line of plain text, with its 1-based line number and any timestamps in seconds."""

    number: int
    text: str
    follows_blank_line: bool
    """True if a blank line or a horizontal rule precedes the line."""
    follows_horizontal_rule: bool = False
    start: float | None = None
    end: float | None = None
    prefixes: dict[str, LinePrefix] = field(default_factory=dict)
    """The candidate prefixes, keyed by their style in `PREFIX_PATTERNS`."""


def read_lines(text: str) -> list[Line]:
    """Return the non-blank lines of `text`, with line numbers and leading timestamps removed from their text.

    A timestamp that is alone on a line applies to the next line.
    """
    lines = []
    pending = Line(0, "", follows_blank_line=False)
    for number, content in enumerate(_strip_line_numbers([line.strip() for line in text.split("\n")]), 1):
        starts_with_letter = content[:1].isalpha()
        if not content or (not starts_with_letter and _HORIZONTAL_RULE_PATTERN.fullmatch(content)):
            pending.follows_blank_line = True
            pending.follows_horizontal_rule |= bool(content)
            continue
        # `[00:04 Speaker 2]`
        if (time_and_name := _TIME_AND_NAME_PATTERN.match(content)) and is_name(time_and_name[2]):
            content = f"[{time_and_name[1]}] {time_and_name[2]}:{content[time_and_name.end() :]}"
        if not starts_with_letter and (
            timestamp := _LEADING_TIME_PATTERN.match(content) or _LEADING_SECONDS_PATTERN.match(content)
        ):
            pending.start, pending.end = _parse_time_span(timestamp)
            content = content[timestamp.end() :]
        if content:
            pending.number, pending.text, pending.prefixes = number, content, parse_line_prefixes(content)
            lines.append(pending)
            pending = Line(0, "", follows_blank_line=False)
    return lines


def parse_line_prefixes(text: str) -> dict[str, LinePrefix]:
    """Return the candidate prefixes of the line `text`, keyed by their style in `PREFIX_PATTERNS`."""
    if not text[0].isalpha() and (bullet := _LIST_BULLET_PATTERN.match(text)):
        text = text[bullet.end() :]
    prefixes = {}
    for style in _get_candidate_styles(text[:120]):
        if match := PREFIX_PATTERNS[style].match(text):
            name, remainder = match["name"].strip("_. "), text[match.end() :]
            timestamp = _LEADING_TIME_PATTERN.match(remainder)
            if timestamp and (style == "tab" or timestamp[0][0] not in "123456789"):  # "3:30 is the time" is speech
                prefixes[style] = LinePrefix(name, remainder[timestamp.end() :], *_parse_time_span(timestamp))
            else:
                prefixes[style] = LinePrefix(name, remainder, *_parse_time_span(match))
    return prefixes


def _get_candidate_styles(head: str) -> Iterable[str]:
    """Return the prefix styles that `head` can match, since trying every style on every line would be slow."""
    delimiter = _DELIMITER_PATTERN.search(head)
    if not delimiter:
        styles = ["own line"] if head[-1:] not in ".?!" and head.count(" ") < 7 else []
        return [*styles, "full stop", "space"] if is_role_or_code(head.partition(" ")[0].rstrip(".")) else styles
    if delimiter[0] == ": " and head[: delimiter.start()].isalpha():
        return ["colon"]
    return PREFIX_PATTERNS


def _parse_time_span(match: re.Match[str]) -> tuple[float | None, float | None]:
    if "start" not in match.re.groupindex or not match["start"]:
        return None, None
    return parse_timestamp(match["start"]), parse_timestamp(match["end"] or "")


def _strip_line_numbers(lines: list[str]) -> list[str]:
    """Return `lines` without their line numbers, if enough of them start with consecutive numbers."""
    numbered = {
        index: match
        for index, line in enumerate(lines)
        if not line[:1].isalpha() and (match := _LINE_NUMBER_PATTERN.match(line))
    }
    steps = [int(later[1]) - int(earlier[1]) for earlier, later in pairwise(numbered.values())]
    nonblank_count = sum(map(bool, lines))
    if not steps or steps.count(1) < 0.7 * len(steps) or (len(numbered) < 4 and len(numbered) < nonblank_count / 3):
        return lines
    return [line[numbered[index].end() :] if index in numbered else line for index, line in enumerate(lines)]


@lru_cache(maxsize=1024)
def is_header_field(key: str) -> bool:
    """Return whether `key` is the name of a header field, such as `Age` or `Date`."""
    return bool(_get_header_field(key) or _HEADER_KEY_PATTERN.fullmatch(key.lower()))


def _get_header_field(key: str) -> str | None:
    # As a header line, `Status:` or `Condition:` rarely holds the diagnosis.
    if key.lower() in ("status", "category", "condition", "class"):
        return None
    return _HEADER_FIELDS.get(find_role(key, tuple(_HEADER_FIELDS)) or "") if "(" not in key else None


def set_header_field(header: dict[str, Any], key: str, value: str) -> None:
    """Store `value` in `header` under the standard field for `key`, or under `other` if there is none."""
    if field_name := _get_header_field(key):
        header[field_name] = value
    else:
        header.setdefault("other", {})[key] = value


def is_function_word(word: str) -> bool:
    """Return whether `word` is a function word in any supported language."""
    return word.lower() in _FUNCTION_WORDS


def is_name(text: str) -> bool:
    """Return whether `text` has one to four words besides name particles, none of which starts in lower case."""
    words = [word for word in text.partition("(")[0].split() if word not in _NAME_PARTICLES]
    return 0 < len(words) <= 4 and not any(word[0].islower() for word in words)


@lru_cache(maxsize=1024)
def is_clause_start(text: str) -> bool:
    """Return whether `text`, which precedes a colon, is the start of a sentence, as in `She says: no`."""
    words = text.split()
    if len(words) == 1:
        return text.endswith(("说", "问", "是", "有", "道")) or (len(text) > 6 and text[0] > "\u3000")
    return not is_name(text) and (is_function_word(words[0]) or ". " in text or ", " in text)


def has_sentence_terminator(text: str) -> bool:
    """Return whether `text` ends with sentence-final punctuation, ignoring closing quotes and a trailing note."""
    return text.endswith((".", "?")) or bool(_SENTENCE_END_PATTERN.search(text[-60:]))


def is_short_fragment(text: str) -> bool:
    """Return whether `text` is short and unterminated, like a title or a field's value."""
    return len(text) < 100 and len(text.split()) <= 12 and not has_sentence_terminator(text)
