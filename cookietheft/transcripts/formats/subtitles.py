"""The readers for SRT and WebVTT, including the speaker labels that ASR and meeting tools write into cues."""

import html
import re
from itertools import pairwise

import pysubs2
import webvtt

from cookietheft.errors import UserError
from cookietheft.transcripts.formats.lines import Line, is_clause_start, is_name, parse_line_prefixes
from cookietheft.transcripts.formats.speaker_labels import find_speaker_label, find_speakers
from cookietheft.transcripts.markup import UNLABELLED_TURNS_ERROR, normalize_unicode
from cookietheft.transcripts.speakers import infer_speaker_role, is_diarization_label
from cookietheft.transcripts.turns import ParsedDocument, Turn, parse_timestamp

SRT_TIMESTAMP_PATTERN = re.compile(r"^ *\d+:\d\d:\d\d(?:,\d+|\.\d{3}) *--> *\d+:\d\d:\d\d[,.]\d+[ XY\d:]*$", re.M)
_LEADING_SPACE_PATTERN = re.compile(r"(-->.*\n) (?=\S)")
_SPACE_PLACEHOLDER = "\ue003"
_BLANK_FIRST_LINE_PATTERN = re.compile(r"(-->.*\n)[ \t]+\n(?!.*-->|.*\n.*-->)")
_VOICE_TAG_PATTERN = re.compile(r"<v(?:\.[\w.-]+)?\s++([^<>]+)>")
_FORMATTING_TAG_PATTERN = re.compile(
    r"<r[tp]\b[^<>]*>[^<]*|</?(?:[cibuv]|font|lang|ruby|rt|rp)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}"
)
"""A tag, or the pronunciation guide of a ruby annotation."""
_DIALOGUE_DASH_PATTERN = re.compile(r"^ ?[-–—] ?\w", re.M)
_MAX_TRANSITION_SECONDS = 0.05


def read_srt(text: str) -> ParsedDocument:
    """Return the document in the SRT `text`."""
    # pysubs2 treats a number at the end of any cue as the next cue's index, and strips the leading space that
    # distinguishes a word from a subword token.
    escaped_text = _LEADING_SPACE_PATTERN.sub(rf"\1{_SPACE_PLACEHOLDER}", text) + "\n\n0\n"
    events = pysubs2.SSAFile.from_string(escaped_text, "srt", keep_html_tags=True)
    _validate_cue_count(len(events), text, "SRT")
    cues = [
        Turn(None, cue.text.replace("\\N", "\n").replace(_SPACE_PLACEHOLDER, " "), cue.start / 1000, cue.end / 1000)
        for cue in events
    ]
    cues = _remove_repeated_lines(cues) if _are_rolling_captions(cues) else cues
    return build_document_from_cues("SRT", [turn for cue in cues for turn in _split_voice_spans(cue)])


def read_vtt(text: str) -> ParsedDocument:
    """Return the document in the WebVTT `text`."""
    # Only an empty line ends a cue, but webvtt also ends it at a line of whitespace.
    text = _BLANK_FIRST_LINE_PATTERN.sub(r"\1", text)
    try:
        captions = webvtt.from_string(text.lstrip()).captions
    except webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError, ValueError:
        raise UserError("the file is damaged WebVTT; export it again") from None
    cues = [Turn(None, cue.raw_text, parse_timestamp(cue.start), parse_timestamp(cue.end)) for cue in captions]
    empty_cue_count = len(re.findall(r"-->[^\n>]*(?:\n[ \t]*\n|\s*\Z)", text))
    _validate_cue_count(len(cues) + empty_cue_count, text, "WebVTT")
    if any("-->" in cue.text for cue in cues):
        raise UserError("the file is WebVTT without a blank line between cues; export it again")
    cues = _remove_repeated_lines(cues) if "><c>" in text or _are_rolling_captions(cues) else cues
    return build_document_from_cues("WebVTT", [turn for cue in cues for turn in _split_voice_spans(cue)])


def _are_rolling_captions(cues: list[Turn]) -> bool:
    """Return whether the previous line recurs in a cue too short to read, or at the top of most two-line cues."""
    lines = [_FORMATTING_TAG_PATTERN.sub("", cue.text).strip().split("\n") for cue in cues]
    repeats = [
        (cue, current)
        for cue, (previous, current) in zip(cues[1:], pairwise(lines))
        if current[0] and current[0].strip() == previous[-1].strip()
    ]
    if any(
        0 < (cue.end or 0) - (cue.start or 0) <= _MAX_TRANSITION_SECONDS and len(current[0].split()) > 1
        for cue, current in repeats
    ):
        return True
    return sum(len(current) > 1 for _, current in repeats) > max(1, sum(len(current) > 1 for current in lines) / 2)


def _remove_repeated_lines(cues: list[Turn]) -> list[Turn]:
    """Remove each first line that repeats the previous cue's last line, as rolling automatic captions do."""
    previous_line = None
    for cue in cues:
        first_line, *other_lines = lines = cue.text.split("\n")
        if first_line.strip() == previous_line:
            cue.text = "\n".join(other_lines)
        previous_line = _FORMATTING_TAG_PATTERN.sub("", lines[-1]).strip() or previous_line
    return cues


def _validate_cue_count(cue_count: int, text: str, format_name: str) -> None:
    if cue_count < text.count("-->"):
        raise UserError(f"the {format_name} file has a damaged cue; export it again")


def _split_voice_spans(cue: Turn) -> list[Turn]:
    """Return a turn for each `<v Name>` span of `cue`, and for any text before the first, with tags removed."""
    unlabelled_text, *parts = _VOICE_TAG_PATTERN.split(cue.text)
    voices = [(None, unlabelled_text), *zip(parts[::2], parts[1::2])]
    return [
        Turn(name and html.unescape(name), html.unescape(_FORMATTING_TAG_PATTERN.sub("", text)), cue.start, cue.end)
        for name, text in voices
        if text.strip()
    ]


def build_document_from_cues(format_name: str, cues: list[Turn]) -> ParsedDocument:
    """Return a document with the turns in `cues`. A cue without a speaker continues the previous turn."""
    cues = _merge_subword_cues(cues)
    has_dialogue_dashes = any(len(_DIALOGUE_DASH_PATTERN.findall(cue.text)) > 1 for cue in cues)
    if not any(cue.speaker for cue in cues):
        cues = _extract_speaker_labels(cues)
    if any(not cue.speaker and ">>" in cue.text for cue in cues) or (
        has_dialogue_dashes and not any(cue.speaker for cue in cues)
    ):
        raise UserError(UNLABELLED_TURNS_ERROR)
    document = ParsedDocument(format_name, [cue for cue in cues if cue.text.strip()], sentences_span_turns=True)
    speakers = {cue.speaker for cue in document.turns if cue.speaker}
    if not speakers or all(cue.speaker for cue in document.turns):
        return document
    speaker = document.turns[0].speaker
    only_speaker = next(iter(speakers)) if len(speakers) == 1 else None
    if (
        only_speaker
        and not is_diarization_label(only_speaker)
        and (speaker is None or not infer_speaker_role(only_speaker))
    ):
        raise UserError(
            "the transcript labels only one speaker, and the remaining speech has no label; "
            "add a speaker label to every turn"
        )
    speaker = speaker or only_speaker
    document.warnings.append(
        "the transcript has speech without a speaker label, which was assumed to continue the previous turn"
    )
    for cue in document.turns:
        speaker = cue.speaker = cue.speaker or speaker or "unknown speaker"
    return document


def _merge_subword_cues(cues: list[Turn]) -> list[Turn]:
    """Return `cues` with subword tokens merged into words.

    whisper.cpp's `-ml 1` writes a cue for each token, and only a word's first token starts with a space.
    """
    word_starts = [cue.text for cue in cues if cue.text.startswith(" ")]
    if 2 * len(word_starts) < len(cues) or any(len(cue.text.split()) > 1 for cue in cues):
        return cues
    words: list[Turn] = []
    for cue in cues:
        if words and not cue.text.startswith(" "):
            words[-1].text, words[-1].end = words[-1].text + cue.text, cue.end
        else:
            words.append(cue)
    return words


def _extract_speaker_labels(cues: list[Turn]) -> list[Turn]:
    """Return `cues` as turns, with the speakers taken from labels in their text."""
    parts = [(cue, text.strip()) for cue in cues for text in normalize_unicode(cue.text).split("\n") if text.strip()]
    lines = [Line(0, text, False, prefixes=parse_line_prefixes(text)) for _, text in parts]
    style, speakers = find_speakers(lines)
    keys = [key for line in lines if (key := line.prefixes.get("colon"))]
    are_all_labelled = len(keys) >= len(cues)
    turns: list[Turn] = []
    previous_cue = None
    for (cue, text), line in zip(parts, lines):
        label, key = find_speaker_label(line, style, speakers), line.prefixes.get("colon")
        if not label and key and (speakers or are_all_labelled) and is_name(key.name) and not is_clause_start(key.name):
            label = key
        if label or cue is not previous_cue:
            turns.append(Turn(label.name if label else None, label.remainder if label else text, cue.start, cue.end))
            if not label:
                turns[-1].gaps = cue.gaps
        else:
            turns[-1].text += " " + text
        previous_cue = cue
    return turns
