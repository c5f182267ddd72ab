"""The column headings that are recognized in any table, and the search for a table's header row."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from cookietheft.schema import PARTICIPANT_COLUMNS

MAX_HEADER_ROW = 30
"""The number of leading rows that are searched for a header."""
PERSON_WORDS = "speaker|participant|subject|patient|person|paciente|participante|sujeito"


class Aliases(NamedTuple):
    """Regular expressions for the normalized headings of one column role."""

    primary: str
    fallback: str = "(?!)"
    """Headings that have this role only in a table of speaker turns that has no primary heading for it."""


ALIASES = {
    "file": Aliases(r"(file|recording|audio|wav)(file|name|id)*|transcript(file|name|id)+|path|uuid|arquivo|文件名?"),
    "id": Aliases(r"id|name|code|(record|study|sample|case|session)id|codigo|nome|编号|姓名"),
    "person": Aliases(rf"({PERSON_WORDS})(id|code|no|number)?|pid|ptid|rid|naccid|被试(编号)?"),
    "counter": Aliases(r"no?|nr|num(ber|ero)?|row|index|order|unnamed\d+|序号"),
    "label": Aliases(
        r"labels?|diagnosis|dx|group|class|status|category|condition|diagnostico|grupo|诊断|组别|标签|分组"
    ),
    "text": Aliases(
        r"text|transcript(ion)?|utterance|texto|transcricao|文本",
        r"texte|transcri\w+|speech|words|content|dialogue|fala|inhalt|内容",
    ),
    "visit": Aliases(
        r"(visit|session|wave|timepoint|visita)(no|num|number|code|name)?|viscode2?|naccvnum"
        r"|(redcap)?(eventname|repeatinstance)"
    ),
    "age": Aliases(
        rf"(nacc|current|({PERSON_WORDS})s?)?age((in)?(years|yrs?)"
        r"|at(visit|test|testing|recording|interview|assessment|exam))?"
        r"|naccageb|idade|edad|年龄"
    ),
    "sex": Aliases(rf"(pt|biological|birth|{PERSON_WORDS})?(sex|gender)((assigned)?atbirth)?|mf|fm|sexo|genero|性别"),
    "education": Aliases(
        r"((years|yrs)(of)?)?(formal)?(educ(ation)?|edu|schooling)(in)?(years|yrs)?(completed)?|pteducat"
        r"|escolaridade|受?教育(年限)?"
    ),
    "mmse": Aliases(r"(converted|total|nacc)?mmse(total|tot|converted)?(score)?|mmscore|minimental|mms|meem"),
    "site": Aliases(
        r"(study|recruit\w*|test\w*)?(site|cent(re|er|ro)|clinic|hospital|location|standort)(id|name|code|no)?|中心|医院"
    ),
    "task": Aliases(r"task(name|id|type)?|tarefa|tarea|aufgabe|任务"),
    "date": Aliases(r"(?!.*birth)(\w*date\w*|data|datum|fecha|日期)"),
    "other": Aliases(
        r"(examiner|interviewer|tester|rater|assessor|transcriber|transcribedby|device|recorder|microphone|batch"
        r"|picture|prompt|stimulus|(recording|test|visit)?year|format|mode)(id|name|code|no|initials)?"
    ),
    "speaker": Aliases(
        r"speaker(id|name|label)?", r"spkr?|who|role|name|tier|falante|sprecher|locuteur|hablante|说话人"
    ),
    "start": Aliases(r"(start|begin).{0,15}", r"(sttime|onset|tmin|time|inicio|tempo|zeit|开始|时间).{0,15}"),
    "end": Aliases(r"(end|stop).{0,15}", r"(entime|offset|tmax|fim|结束).{0,15}"),
    "document": Aliases(r"film|episode|doc|file"),
}
METADATA_ROLES = ("file", "id", "person", "counter", "label", "text", "visit", "age", "sex", "education", "mmse")
COLLECTION_ROLES = ("site", "task", "date", "other")
"""The roles of the columns that describe how the data was collected."""
TURN_ROLES = ("text", "speaker", "start", "end")
_BRACKETED_TEXT = re.compile(r"[(\[](.*?)[)\]]")
_UNIT_OR_CODING = re.compile(
    r"(in |full |completed )?(y|yrs?|years?|years? old|a[nñ]os|ans|jahre|岁|年|分)\.?"
    r"|(out of|max\.?|range)?[\d\s/–-]*|.*=.*"
    r"|\w ?[/,] ?\w|(fe)?male ?/ ?(fe)?male|(total|raw)? ?(score|points)?|at (visit|test|recording|interview)",
    re.I,
)
"""Bracketed text that does not change which variable a heading denotes, unlike `caregiver` or `at onset`."""
_BASELINE_MARKER = re.compile(r"^(baseline|bl(?![a-z])|entry)|(at[ _]?)?(baseline|(?<![a-z])bl|entry)\W*$", re.I)


def normalize_heading(heading: str) -> str:
    """Return a heading's lower-case letters and digits, without accents or bracketed units."""
    without_units = re.sub(r"\(.*?\)|\[.*?\]", "", unicodedata.normalize("NFKD", heading))
    return re.sub(r"[\W_]", "", without_units).casefold()


@lru_cache(maxsize=4096)
def find_role(heading: str, roles: tuple[str, ...]) -> str | None:
    """Return the first of `roles` that has `heading` as a primary alias, or None."""
    normalized = normalize_heading(heading)
    for role in roles:
        if role not in PARTICIPANT_COLUMNS:
            if re.fullmatch(ALIASES[role].primary, normalized):
                return role
        elif re.fullmatch(ALIASES[role].primary, _normalize_demographic_heading(heading)):
            return role
    return None


def _normalize_demographic_heading(heading: str) -> str:
    """Return `heading` normalized without a baseline marker, and with any bracketed text that is not a unit."""
    text = _BRACKETED_TEXT.sub(
        lambda match: "" if _UNIT_OR_CODING.fullmatch(match[1].strip()) else f" {match[1]} ",
        unicodedata.normalize("NFKC", heading),
    )
    return normalize_heading(_BASELINE_MARKER.sub("", text.strip()))


def is_baseline_heading(heading: str) -> bool:
    """Return whether `heading` denotes a first visit's value, such as `entryage`, `age_bl` or NACC's `NACCAGEB`."""
    return bool(_BASELINE_MARKER.search(heading)) or heading.casefold() == "naccageb"


def find_turn_columns(headings: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of the columns that have each of `TURN_ROLES`, in a table of speaker turns."""
    normalized = list(map(normalize_heading, headings))
    columns: dict[str, list[int]] = {}
    for role in TURN_ROLES:
        for pattern in ALIASES[role]:
            if indices := [index for index, heading in enumerate(normalized) if re.fullmatch(pattern, heading)]:
                columns.setdefault(role, indices)
    return columns


def find_header_row[Row, Header](
    rows: Iterable[Row],
    parse_header: Callable[[Row], Header | None],
    rank: Callable[[Header], Any] | None = None,
    max_rows: int = MAX_HEADER_ROW,
) -> tuple[int, Header] | None:
    """Return the index and parsed form of the header among the first `max_rows` of `rows`, or None.

    `parse_header` returns a false value for a row that cannot be the header. Of several, the one with the highest
    `rank` is chosen, or without `rank` the first.
    """
    candidates = ((index, header) for index, row in enumerate(islice(rows, max_rows)) if (header := parse_header(row)))
    return max(candidates, key=lambda pair: rank(pair[1]), default=None) if rank else next(candidates, None)
