"""The reader for manual or ASR transcripts in plain text, whose structure is declared by the user or inferred."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from cookietheft.errors import UserError
from cookietheft.transcripts import markup
from cookietheft.transcripts.formats.headers import (
    HeaderFooterDetector,
    LabelledLine,
    is_boilerplate,
    parse_header_field,
)
from cookietheft.transcripts.formats.lines import (
    HEADING_MARKER,
    Line,
    LinePrefix,
    has_sentence_terminator,
    is_clause_start,
    is_header_field,
    is_name,
    is_short_fragment,
    parse_line_prefixes,
    read_lines,
    set_header_field,
)
from cookietheft.transcripts.formats.speaker_labels import (
    find_speaker_label,
    find_speakers,
    has_undelimited_speaker_labels,
)
from cookietheft.transcripts.markup import is_punctuated
from cookietheft.transcripts.speakers import infer_speaker_role, is_role_or_code, normalize_speaker_code
from cookietheft.transcripts.transcript import Omission
from cookietheft.transcripts.turns import ParsedDocument, Turn, parse_timestamp

_INLINE_LABEL_PATTERN = re.compile(
    r"(?:(?<=[.?!。]) ?|(?<= )(?=[A-Z][A-Z\d]))(?<![\[(])([^\W\d][\w-]{0,19}+(?: \d{1,3})?):(?!\d) ?"
)
_LONG_KEY_PATTERN = re.compile(r"([^\W\d_][^:.?!]{0,100}): (.*)")
_AMBIGUOUS_STYLES = ("space", "full stop")
_SPEAKER_LABEL_HINT = "start every turn with `Speaker:`"
_INTERJECTION_PATTERN = re.compile(r"//\s*([^\W\d][\w -]{0,20}): ?([^/]*)//")
"""f4's notation for a turn within another speaker's turn."""
_UNLABELLED_TURN_PATTERN = re.compile(r">|[-—–] |\*\*[^*]+\?\*\*$")


def read_monologue(text: str) -> ParsedDocument:
    """Return a document in which all of `text` is one speaker's speech."""
    lines = [Line(number, line.strip(), False) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    document = ParsedDocument("plain text", [], has_declared_structure=True, is_literal=True)
    rows = _assign_sections([LabelledLine(line, None, None) for line in lines], document, HEADING_MARKER)
    document.turns = _build_turns(rows, is_punctuated(text))
    if any(
        infer_speaker_role(name) is False for name, colon, _ in (line.text.partition(":") for line in lines) if colon
    ):
        document.warnings.append(
            "the transcript appears to have interviewer turns, which --monologue attributes to the participant"
        )
    return document


def read_with_declared_speakers(text: str, speakers: Sequence[str]) -> ParsedDocument:
    """Return a document in which only the labels in `speakers` start turns.

    Lines before the first turn are a header.
    """
    codes = set(map(normalize_speaker_code, speakers))
    names_regex = "|".join(re.escape(name.strip(" :")) for name in sorted(speakers, key=len, reverse=True))
    leading_label, inline_label = (
        re.compile(rf"\W*({names_regex})\W? ?:[*_]* ?(.*)", re.I),
        re.compile(rf"(?<=[\s.?!。])({names_regex}):"),
    )
    document, rows = ParsedDocument("plain text", [], has_declared_structure=True), []
    for line in _split_interjections(read_lines(text)):
        split_offsets = [
            match.start()
            for match in inline_label.finditer(line.text)
            if any(map(str.isalnum, line.text[: match.start()]))
        ]
        for part in _split_line(line, split_offsets):
            prefixes = [LinePrefix(label[1], label[2])] if (label := leading_label.match(part.text)) else []
            # `A boy` and `A. Boy` are speech, even where A is a speaker.
            styled_prefixes = [
                prefix
                for style, prefix in part.prefixes.items()
                if style not in _AMBIGUOUS_STYLES or len(prefix.name) > 1
            ]
            speaker = next(
                (prefix for prefix in styled_prefixes + prefixes if normalize_speaker_code(prefix.name) in codes), None
            )
            rows.append(LabelledLine(part, speaker, None if speaker else part.prefixes.get("colon")))
    rows = _assign_sections(rows, document, HEADING_MARKER)
    first_turn_index = next((index for index, row in enumerate(rows) if row.speaker), None)
    if first_turn_index is None:
        raise UserError(
            f"the transcript has no turn that starts with {' or '.join(speakers)}; "
            "correct --speakers, or pass --monologue"
        )
    _omit_rows(rows[:first_turn_index], "header", document)
    if any(not row.key and has_sentence_terminator(row.line.text) for row in rows[:first_turn_index]):
        document.warnings.append("the transcript has a sentence before the first turn, which was not read as speech")
    document.turns = _build_turns(rows[first_turn_index:], is_punctuated(text))
    return document


def read_plain_text(text: str) -> ParsedDocument:
    """Return a document whose structure is inferred from `text`.

    A prefix that recurs or alternates is a speaker label, and `key: value` lines around the speech are header fields.
    """
    lines = read_lines(text)
    if len(lines) == 1 and ":" not in text and "\t" not in text and not lines[0].prefixes.keys() & {"brackets", "dash"}:
        return ParsedDocument("plain text", [Turn(None, lines[0].text, lines[0].start, lines[0].end)])
    markup.validate_notation(_INTERJECTION_PATTERN.sub(" ", text) if "//" in text else text)
    if ":" in text:
        lines = _split_inline_turns(_split_interjections(lines))
    style, speakers = find_speakers(lines)
    document = ParsedDocument("plain text", [])
    rows = _assign_sections(
        [_label_line(line, style, speakers) for line in lines], document, (HEADING_MARKER, "# ", "## ", "### ")
    )
    _omit_rows(filter(is_boilerplate, rows), "footer", document)
    rows = [row for row in rows if not is_boilerplate(row)]
    detector = HeaderFooterDetector(rows)
    header_end = detector.find_header_end()
    footer_start = detector.find_footer_start(header_end)
    _omit_rows(rows[:header_end], "header", document)
    _omit_rows(filter(_is_header_field_row, rows[header_end:footer_start]), "header", document)
    _omit_rows(rows[footer_start:], "footer", document)
    body = [row for row in rows[header_end:footer_start] if not _is_header_field_row(row)]
    _promote_single_turns(body)
    _validate_speaker_labels(body)
    document.turns = _build_turns(body, is_punctuated(text))
    return document


def _is_header_field_row(row: LabelledLine) -> bool:
    return bool(row.key and is_header_field(row.key.name))


def _assign_sections(
    rows: list[LabelledLine], document: ParsedDocument, heading_markers: str | tuple[str, ...]
) -> list[LabelledLine]:
    """Return the rows that are not headings, each with its `section` set, and record the headings in `document`."""
    body, section = [], None
    for row in rows:
        if row.line.text.startswith(heading_markers) and not row.speaker:
            section = row.line.text.lstrip(f"{HEADING_MARKER}# ")
            document.omitted.append(Omission("heading", section))
            if key := parse_line_prefixes(section or "-").get("colon"):
                set_header_field(document.header, key.name, key.remainder)
        else:
            row.section = section
            body.append(row)
    return body


def _label_line(line: Line, style: str, speakers: set[str]) -> LabelledLine:
    if speaker := find_speaker_label(line, style, speakers):
        return LabelledLine(line, speaker, None)
    if not line.prefixes and ":" not in line.text:
        return LabelledLine(line, None, None)
    key = line.prefixes.get("colon") or (line.prefixes.get(style) if style in ("time", "tab") else None)
    for fallback_style in ("dash", "tab"):
        if not key and fallback_style in line.prefixes and is_header_field(line.prefixes[fallback_style].name):
            key = line.prefixes[fallback_style]
    if (
        not key
        and line.text[0].isupper()
        and (long_key := _LONG_KEY_PATTERN.match(line.text))
        and is_short_fragment(long_key[2])
    ):
        key = LinePrefix(long_key[1], long_key[2])
    return LabelledLine(line, None, key)


def _split_inline_turns(lines: list[Line]) -> list[Line]:
    """Return `lines` split at inline speaker labels, since a table cell often has a whole dialogue on one line."""
    leading_names = {line.prefixes["colon"].name for line in lines if "colon" in line.prefixes}
    split_lines = []
    for line in lines:
        prefix = line.prefixes.get("colon")
        remainder = prefix.remainder if prefix else line.text
        if ":" not in remainder:
            split_lines.append(line)
            continue
        labels = list(_INLINE_LABEL_PATTERN.finditer(remainder))
        names = [match[1] for match in labels]
        is_prefix_repeated = bool(prefix and prefix.name in set(names))
        offset = len(line.text) - len(remainder)
        split_offsets = [
            offset + match.start(1)
            for match in labels
            if match[1] in leading_names
            or (not match[1].islower() and (is_prefix_repeated or is_role_or_code(match[1])))
        ]
        split_lines += _split_line(line, split_offsets)
    return split_lines


def _split_line(line: Line, offsets: list[int]) -> list[Line]:
    if not offsets:
        return [line]
    return _build_sublines(line, [line.text[start:end] for start, end in pairwise([0, *offsets, len(line.text)])])


def _build_sublines(line: Line, parts: list[str]) -> list[Line]:
    """Return a line for each non-blank string in `parts`. Only the first keeps the start time of `line`."""
    first, *others = (part.strip() for part in parts if part.strip())
    first_line = replace(line, text=first, end=None, prefixes=parse_line_prefixes(first))
    return [first_line, *(Line(line.number, text, False, prefixes=parse_line_prefixes(text)) for text in others)]


def _split_interjections(lines: list[Line]) -> list[Line]:
    """Return `lines` split at interjections, so that `A: one //B: yes// two` becomes three turns."""
    split_lines = []
    for line in lines:
        outer_label = line.prefixes.get("colon")
        if not outer_label or "//" not in line.text:
            split_lines.append(line)
            continue
        turns = _INTERJECTION_PATTERN.sub(lambda match: f"\n{match[1]}: {match[2]}\n{outer_label.name}:", line.text)  # noqa: B023
        split_lines += _build_sublines(line, turns.removesuffix(f"\n{outer_label.name}:").split("\n"))
    return split_lines


def _promote_single_turns(body: list[LabelledLine]) -> None:
    """Convert the keys that are speakers with a single turn into speaker labels, in place.

    Within the speech, a name that occurs once is a speaker too. `Look: a boy` in a monologue is not.
    """
    keyed_rows = [(row, row.key) for row in body if row.key and not is_clause_start(row.key.name)]
    is_dialogue = any(row.speaker for row in body) or 1 < len(keyed_rows) == len(body)
    for row, key in keyed_rows:
        is_name_like = is_name(key.name) or " " not in key.name
        is_first = row is body[0] and len(body) > 1 and not key.name[0].islower()
        if (
            is_first
            and not is_dialogue
            and is_short_fragment(key.remainder)
            and not has_sentence_terminator(body[1].line.text)
        ):
            raise UserError("the first line may be a header or a turn; if it is a header, start it with `# `")
        if is_dialogue and not is_name_like and is_short_fragment(key.remainder):
            raise UserError(
                f"line {row.line.number} is a `key: value` field between turns; move it above the first turn"
            )
        if (is_dialogue and (is_name_like or key.remainder[:1].isupper())) or (
            is_name_like and key.remainder[:1].isupper()
        ):
            row.speaker, row.key = key, None


def _validate_speaker_labels(body: list[LabelledLine]) -> None:
    """Raise `UserError` if some lines may belong to a speaker who has no label."""
    labels = [row.speaker for row in body if row.speaker]
    if not labels:
        _validate_no_unlabelled_turns([row.line for row in body])
        return
    unlabelled = list(takewhile(lambda row: not row.speaker, body))
    role = infer_speaker_role(labels[0].name)
    # If the only labelled speaker is not known to be the participant, the unlabelled lines may be the answers.
    if len({normalize_speaker_code(label.name) for label in labels}) == 1 and not role:
        for previous, row in pairwise(body):
            if previous.speaker and previous.speaker.remainder and not row.speaker:
                may_be_answer = role is False or len(labels) > 1 or previous.speaker.remainder.endswith("?")
                may_be_answer |= not is_role_or_code(previous.speaker.name)
                unlabelled += [row] if may_be_answer and (role is False or not row.line.text[0].islower()) else []
    if unlabelled:
        raise UserError(
            f"the transcript has speaker labels, but line {unlabelled[0].line.number} has none; {_SPEAKER_LABEL_HINT}"
        )


def _validate_no_unlabelled_turns(lines: list[Line]) -> None:
    if has_undelimited_speaker_labels(lines):  # `Sam Roe What do you see?`
        raise UserError(f"the lines appear to start with speaker names that have no delimiter; {_SPEAKER_LABEL_HINT}")
    marked_lines = [line for line in lines if _UNLABELLED_TURN_PATTERN.match(line.text)]
    is_quoted = 0 < sum(line.text[0] in ">*" for line in marked_lines) < len(lines)  # `> What do you see?`
    # The second condition matches `- What do you see?` followed by `- A boy.`
    if is_quoted or (len(marked_lines) > 1 and any("?" in line.text for line in marked_lines)):
        raise UserError(
            f"the transcript marks turns without speaker labels, as on line {marked_lines[0].number}; "
            f"{_SPEAKER_LABEL_HINT}"
        )


def _omit_rows(rows: Iterable[LabelledLine], kind: str, document: ParsedDocument) -> None:
    """Record `rows` as omissions of `kind`, and add their fields to the header of `document`."""
    for row in rows:
        if field := parse_header_field(row):
            set_header_field(document.header, field.name, field.remainder)
        document.omitted.append(Omission(kind, f"{field.name}:" if field else row.line.text))


def _build_turns(body: list[LabelledLine], has_punctuation: bool) -> list[Turn]:
    """Return the lines of `body` joined into turns. Without punctuation, each line break ends a turn."""
    turns: list[Turn] = []
    turn_texts: list[list[str]] = []
    for row in body:
        line = row.line
        label = row.speaker or LinePrefix("", line.text)
        if "\t" in label.remainder and row.speaker:
            raise UserError(f"line {line.number} has a column after the speech; delete the column, or add a header row")
        start, end = (line.start, line.end) if label.start is None else (label.start, label.end)
        speaker = label.name or (turns[-1].speaker if turns else None)
        continues_turn = has_punctuation and (
            start is None or (turns and not has_sentence_terminator(turn_texts[-1][-1]))
        )
        if (
            row.speaker
            or not turns
            or row.section != turns[-1].section
            or not (continues_turn or turn_texts[-1] == [""])
        ):
            turns.append(Turn(speaker, "", start, end, section=row.section))
            turn_texts.append([label.remainder])
        else:
            turn_texts[-1].append(label.remainder)
            turns[-1].start = start if turns[-1].start is None and turn_texts[-1][0] == "" else turns[-1].start
            turns[-1].end = turns[-1].end if end is None else end
    for turn, texts in zip(turns, turn_texts):
        turn.text = " ".join(texts)
    _apply_trailing_timestamps(turns)
    return turns


def _apply_trailing_timestamps(turns: list[Turn]) -> None:
    """Set each missing end time from the timestamp that f4 and MAXQDA append to a turn."""
    for turn in turns:
        if (
            turn.end is None
            and turn.text.endswith("#")
            and (timestamp := re.search(r"#([\d:.,-]+)#$", turn.text[-20:]))
        ):
            turn.end = parse_timestamp(timestamp[1])
