"""Classification of the line prefixes of plain text as speaker labels or speech."""

import re
from collections import Counter
from dataclasses import replace

from cookietheft.transcripts.formats.lines import (
    PREFIX_PATTERNS,
    Line,
    LinePrefix,
    is_clause_start,
    is_function_word,
    is_header_field,
    is_name,
    is_short_fragment,
)
from cookietheft.transcripts.language import FILLER_PATTERN
from cookietheft.transcripts.markup import PAUSE_NOTE_PATTERN
from cookietheft.transcripts.speakers import is_role_or_code, normalize_speaker_code

_UNAMBIGUOUS_STYLES = ("colon", "time", "tab")
"""The prefix styles that rarely occur in speech by chance."""
_LEADING_NAME_PATTERN = re.compile(r"([^\W\d]\w+)[.,]?\s+(?:d[aeo]s? |v[ao]n )?(?:[A-HJ-Z]|\(\w+\)\.? [A-Z])")
_INTERJECTION_PATTERN = re.compile(
    r"well|yes|yeah|no|ok|okay|so|oh|and|but|then|right|sim|não|bom|então|ja|nein|also", re.I
)
_NON_NAME_PATTERNS = (FILLER_PATTERN, _INTERJECTION_PATTERN, PAUSE_NOTE_PATTERN)


def find_speakers(lines: list[Line]) -> tuple[str, set[str]]:
    """Return the prefix style that labels the most lines, and the codes that are certainly speakers in that style."""
    best_style = "colon"
    best_names: list[str] = []
    by_style: dict[str, list[LinePrefix]] = {style: [] for style in PREFIX_PATTERNS}
    for line in lines:
        for style, prefix in line.prefixes.items():
            by_style[style].append(prefix)
    for style, prefixes in by_style.items():
        if len(prefixes) > len(best_names):
            names = _find_labels_in_style(style, prefixes, lines)
            if len(names) > len(best_names):
                best_style, best_names = style, names
    return best_style, set(best_names)


def find_speaker_label(line: Line, style: str, speakers: set[str]) -> LinePrefix | None:
    """Return the speaker label of `line`, or None if it has none.

    A known speaker may have a different style on some lines, such as `INV - yes` among `INV:` lines.
    """
    if not line.prefixes:
        return None
    prefix = line.prefixes.get("colon")
    # `Examiner (E):` introduces the abbreviation `E:`.
    if prefix and normalize_speaker_code(abbreviation := prefix.name.partition("(")[2][:-1]) in speakers:
        return replace(prefix, name=abbreviation)
    for candidate in (style, "colon", "time", "tab", "brackets", "dash", "own line"):
        prefix = line.prefixes.get(candidate)
        if (
            prefix
            and normalize_speaker_code(prefix.name) in speakers
            and (candidate in (style, "colon") or len(prefix.name) > 1)
        ):
            return prefix
    prefix = line.prefixes.get("colon")
    return prefix if prefix and is_role_or_code(prefix.name) and not is_header_field(prefix.name) else None


def _find_labels_in_style(style: str, prefixes: list[LinePrefix], lines: list[Line]) -> list[str]:
    """Return the speaker code of each line that has a speaker label in `style`."""
    if style in ("full stop", "space"):  # `Q. What do you see?`, `INV what do you see`
        return _find_speaker_codes(style, prefixes, len(lines))
    prefixes = [
        prefix
        for prefix in prefixes
        if not is_header_field(prefix.name) and (is_role_or_code(prefix.name) or not is_clause_start(prefix.name))
    ]
    if style == "time":  # "Lunch at 12:30" is speech
        prefixes = [
            prefix
            for prefix in prefixes
            if is_role_or_code(prefix.name) or is_name(prefix.name) or not prefix.remainder[:1].islower()
        ]
    if style in _UNAMBIGUOUS_STYLES:  # `Ana: a boy`, `Ana 0:05`, `Ana<tab>a boy`
        counts = Counter(_exclude_header_and_footer_keys(prefixes))
        standalone_names = {
            normalize_speaker_code(prefix.name)
            for prefix in prefixes
            if style == "time" and not prefix.remainder and is_name(prefix.name)
        }
        labels = [
            name for name in counts.elements() if counts[name] > 1 or is_role_or_code(name) or name in standalone_names
        ]
        if (
            style != "tab"
            or len(labels) > len(lines) / 2
            or (len(set(labels)) > 1 and len(labels) > len(lines) / 4)
            or any(len(name) > 1 and is_role_or_code(name) for name in labels)
        ):
            return labels
        return []
    return _find_alternating_labels(style, prefixes, lines)  # `[Ana] a boy`, `Ana - a boy`, or `Ana` alone on a line


def _exclude_header_and_footer_keys(prefixes: list[LinePrefix]) -> list[str]:
    """Return the normalized names of `prefixes`, except those that occur only before or after the dialogue.

    A key may occur in both the header and the footer without being a speaker.
    """
    names = [normalize_speaker_code(prefix.name) for prefix in prefixes]
    if len(set(names)) < 3:
        return names
    speech_indices = [
        index
        for index, prefix in enumerate(prefixes)
        if not is_short_fragment(prefix.remainder) or not prefix.remainder or is_role_or_code(prefix.name)
    ]
    if len({names[index] for index in speech_indices}) < 2:
        return names
    dialogue_names = set(names[speech_indices[0] : speech_indices[-1] + 1])
    return [name for name in names if name in dialogue_names]


def _find_alternating_labels(style: str, prefixes: list[LinePrefix], lines: list[Line]) -> list[str]:
    """Return the speaker code of each labelled line, for a `style` that also occurs in speech.

    Speech has dashes, brackets and short lines too, so the names must be roles or must alternate.
    """
    raw_names = [
        prefix.name for prefix in prefixes if not any(pattern.fullmatch(prefix.name) for pattern in _NON_NAME_PATTERNS)
    ]
    names = [normalize_speaker_code(name) for name in raw_names if is_name(name) or is_role_or_code(name)]
    if len(names) < len(lines) / 4 and _has_two_dominant_names(
        raw_names, len(lines) / (2 if style == "own line" else 1)
    ):
        # Two names in lower case, as in `ana - a boy` and `rui - and then`.
        recurring_names = Counter(map(normalize_speaker_code, raw_names))
        return [name for name in recurring_names.elements() if recurring_names[name] > 1]
    counts = Counter(names)
    proportion = len(names) / len(lines)
    if style == "own line":
        if proportion > 0.6:  # a word list, such as one animal per line
            return []
        names = [name for name in names if counts[name] > 1 or is_role_or_code(name) or len(counts) == 2]
        proportion = 2 * len(names) / len(lines)
    recurring_count = sum(count > 1 for count in counts.values())
    roles = {name for name in names if is_role_or_code(name) and (len(name) > 1 or proportion > 0.6)}
    if len(roles) > 1 or (roles and (proportion >= 0.5 or any(counts[role] > 1 for role in roles))):
        return names  # `[Examiner]` and `[Patient]`
    is_alternating = len(set(names)) > 1 and (
        (recurring_count > 1 and proportion > 0.25) or (recurring_count and proportion >= 0.5)
    )
    return names if is_alternating else []  # `[Ana]` and `[Rui]`, but not one `[Laughs]`


def _has_two_dominant_names(names: list[str], line_count: float) -> bool:
    """Return whether two recurring names start at least 40% of the lines, and neither is a common word or filler."""
    if len(names) < 0.4 * line_count:
        return False
    common_word_checks = (is_function_word, FILLER_PATTERN.fullmatch, _INTERJECTION_PATTERN.fullmatch)
    counts = [
        count for name, count in Counter(names).most_common(2) if not any(check(name) for check in common_word_checks)
    ]
    return len(counts) == 2 and min(counts) > 1 and sum(counts) >= 0.4 * line_count


def has_undelimited_speaker_labels(lines: list[Line]) -> bool:
    """Return whether `lines` appear to start with speaker names that have no delimiter.

    `Sam Roe What do you see?` has a speaker, but the end of the name is ambiguous.
    """
    first_words = [match[1] for line in lines if (match := _LEADING_NAME_PATTERN.match(line.text))]
    return _has_two_dominant_names(first_words, 1.1 * len(lines))


def _find_speaker_codes(style: str, prefixes: list[LinePrefix], line_count: int) -> list[str]:
    """Return the speaker codes that start lines. `Q. What` and `INV what` are turns; `A boy` and `I see` are not."""
    names = []
    for prefix in prefixes:
        name, is_capitalized = prefix.name, prefix.remainder[:1].isupper() and not prefix.remainder.isupper()
        is_distinct = (
            is_capitalized
            or style == "full stop"
            or (len(name) > 1 and name.isupper() and not prefix.remainder.isupper())
        )
        if is_distinct and not name[:1].islower() and is_role_or_code(name):
            names.append(normalize_speaker_code(name))
    return names if len(set(names)) > 1 and len(names) >= line_count / 2 else []
