"""Detection of the titles, headers and footers around the speech in plain text.

A line is excluded only if its form identifies it. An ambiguous line raises `UserError`.
"""

import re
from dataclasses import dataclass

from cookietheft.errors import UserError
from cookietheft.transcripts.formats.lines import (
    Line,
    LinePrefix,
    has_sentence_terminator,
    is_clause_start,
    is_header_field,
    is_name,
    is_short_fragment,
    parse_line_prefixes,
)
from cookietheft.transcripts.speakers import normalize_speaker_code

_BOILERPLATE_PATTERN = re.compile(
    r"%[a-z]+:\t"
    r"|\W{0,5}(?:transcribed (?:by|with)|end of (?:the )?(?:transcript|recording|interview)).{0,60}"
    r"|\W{0,5}(?:page|página|seite) \d+(?: ?(?:of|de|von|/) ?\d+)?\W{0,5}$"
    r"|.{1,60} (?:started|stopped) transcription$|©|(?:https?://|www\.)\S+$",
    re.I,
)
_CLOSING_LINE_PATTERN = re.compile(r"(?:transcription|meeting) ended after \d", re.I)
"""The last line of a Google Meet transcript before its disclaimer."""
_SETTING_PATTERN = re.compile(r"([\w.-]{1,30}) ?= ?(\S.{0,80})")
_TITLE_PATTERN = re.compile(
    r"transcri|interview|recording|entrevista|aufnahme|\b(?:participant|patient|subject)\b.*\d", re.I
)


@dataclass(slots=True)
class LabelledLine:
    """A line with its prefix classified as a speaker label or a key."""

    line: Line
    speaker: LinePrefix | None
    """The line's prefix, if it is certainly a speaker label."""
    key: LinePrefix | None
    """Any other prefix: a field, a speaker with one turn, or the start of a sentence."""
    section: str | None = None
    """The heading above the line."""


def is_boilerplate(row: LabelledLine) -> bool:
    """Return whether `row` is boilerplate, such as a page number, a URL or a transcription credit."""
    return not row.speaker and len(row.line.text) < 140 and bool(_BOILERPLATE_PATTERN.match(row.line.text))


class HeaderFooterDetector:
    """Finds the header and the footer among a text's lines."""

    def __init__(self, rows: list[LabelledLine]) -> None:
        self.rows = rows
        self.speaker_count = len({normalize_speaker_code(row.speaker.name) for row in rows if row.speaker})
        self.is_punctuated = any(has_sentence_terminator(row.line.text) for row in rows)
        self.has_blank_lines_between_turns = any(
            row.line.follows_blank_line for row in [row for row in rows if row.speaker][1:]
        )

    def find_header_end(self) -> int:
        """Return the number of lines that precede the speech."""
        for index, (row, next_row) in enumerate(zip(self.rows, self.rows[1:])):
            if not self._is_header(row, next_row, is_inside_header=index > 0):
                if self._may_be_header(row, next_row):
                    raise UserError(f"line {row.line.number} may be a title or header; if so, start it with `# `")
                return index
        return max(len(self.rows) - 1, 0)

    def find_footer_start(self, header_end: int) -> int:
        """Return the index of the first line after the speech, which starts at index `header_end`."""
        closing_indices = (
            index
            for index, row in enumerate(self.rows)
            if index > header_end and _CLOSING_LINE_PATTERN.match(row.line.text)
        )
        end = next(
            (index for index in closing_indices if not any(row.speaker for row in self.rows[index:])), len(self.rows)
        )
        while end - 1 > header_end and not self._is_labelled_speech(end - 1):
            row = self.rows[end - 1]
            if not self._is_footer(row):
                if self._may_be_footer(row):
                    raise UserError(f"line {row.line.number} may be a footer; if so, start it with `# `")
                break
            end -= 1
        return end

    def _is_header(self, row: LabelledLine, next_row: LabelledLine, is_inside_header: bool) -> bool:
        text = row.line.text
        if row.speaker:  # `Participant: Pat Doe`, but not `Participant: Okay`
            return self._is_name_field(row.speaker, next_row, is_inside_header)
        if self.speaker_count > 1:  # above a dialogue's first turn: `Meeting recording`, `Remark: She is tired.`
            return bool(row.key) or is_short_fragment(text)
        if row.key:  # `Age: 70`, `Befund: leicht`, but not `She says: no`
            return self._is_key_and_value(row.key)
        if _SETTING_PATTERN.fullmatch(text):  # `recorder=Tablet Two`
            return True
        # `Interview 7`, or any short line above a horizontal rule
        is_title = is_short_fragment(text) and not text[0].islower()
        return is_title and (
            next_row.line.follows_horizontal_rule or (self.is_punctuated and bool(_TITLE_PATTERN.search(text)))
        )

    def _may_be_header(self, row: LabelledLine, next_row: LabelledLine) -> bool:
        text = row.line.text
        if row.speaker:
            return False
        if self.speaker_count > 1:  # a sentence without a speaker
            return True
        if row.key:  # `Remark: she is tired.`, followed by a blank line
            return next_row.line.follows_blank_line and not self.speaker_count and not is_clause_start(row.key.name)
        if not (self.is_punctuated and is_short_fragment(text)) or text[0].islower() or next_row.line.text[0].islower():
            return False
        # The last condition matches a full name, such as `Ana Roe`.
        return (
            next_row.line.follows_blank_line
            or bool(next_row.key or next_row.speaker)
            or (is_name(text) and " " in text)
        )

    def _is_name_field(self, prefix: LinePrefix, next_row: LabelledLine, is_inside_header: bool) -> bool:
        """Return whether a speaker label is followed by a person's name or ID instead of speech."""
        value = prefix.remainder
        if not value or not is_short_fragment(value) or prefix.start is not None or value[0] in "[({":
            return False
        # `Patient: 7b` above `Age: 70`
        if next_row.key and is_header_field(next_row.key.name) and next_row is not self.rows[-1]:
            return True
        if not is_name(value):
            return False
        if any(map(str.isdigit, value)) or (" " in value and not value.isupper()):  # `P017`, `Pat Doe`
            return True
        # A single word may be speech, such as `Okay`, so the adjacent lines must also resemble a header.
        next_prefix = next_row.speaker or next_row.key
        is_in_block = is_inside_header or bool(
            next_prefix and next_prefix.remainder and is_short_fragment(next_prefix.remainder)
        )
        is_separated = next_row.line.follows_blank_line and not (
            self.has_blank_lines_between_turns and next_row.speaker
        )
        return self.is_punctuated and (is_in_block or is_separated)

    def _is_key_and_value(self, key: LinePrefix) -> bool:
        if is_header_field(key.name):
            return True
        has_digits, word_count = any(map(str.isdigit, key.remainder)), len(key.remainder.split())
        if is_clause_start(key.name) and not has_digits:
            return False
        return is_short_fragment(key.remainder) and (0 < word_count < 4 or (has_digits and self.is_punctuated))

    def _is_labelled_speech(self, index: int) -> bool:
        """Return whether the line at `index` has a speaker label, or follows a line that contains only a label."""
        previous_label = self.rows[index - 1].speaker
        return bool(self.rows[index].speaker or (previous_label and not previous_label.remainder))

    def _is_footer(self, row: LabelledLine) -> bool:
        line = row.line
        if line.text[0] in "*†" and line.text[1:2] != "*" and (line.follows_blank_line or row.key):  # a footnote
            return True
        if row.key:  # `Score: 18`, but not a last turn such as `Daughter: thank you`
            is_value = (
                line.follows_blank_line
                or self.is_punctuated
                or not self.speaker_count
                or any(map(str.isdigit, row.key.remainder))
            )
            return is_header_field(row.key.name) or (is_value and self._is_key_and_value(row.key))
        return line.follows_horizontal_rule and is_short_fragment(line.text)

    def _may_be_footer(self, row: LabelledLine) -> bool:
        """Return whether a dialogue's last line, such as `The end`, is separated from the turn that it would join."""
        line = row.line
        if row.key or not (self.speaker_count and line.follows_blank_line) or line.text[0].islower():
            return False
        return not self.has_blank_lines_between_turns or (self.is_punctuated and is_short_fragment(line.text))


def parse_header_field(row: LabelledLine) -> LinePrefix | None:
    """Return the key and value of a header or footer line, or None if it is not a field."""
    if setting := _SETTING_PATTERN.fullmatch(row.line.text):
        return LinePrefix(setting[1], setting[2])
    return row.speaker or row.key or parse_line_prefixes(row.line.text).get("dash")
