"""Detection of a file's format from its content, and reading of one transcript or a collection."""

import gc
import html.entities
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from joblib import Parallel, cpu_count, delayed

from cookietheft.errors import UserError
from cookietheft.params import ReadOptions
from cookietheft.runtime.files import MAX_TRANSCRIPT_BYTES, InputFile, decode_text
from cookietheft.schema import RECORDING_SUFFIXES
from cookietheft.transcripts.formats import chat, iflytek, subtitles
from cookietheft.transcripts.formats.docx import read_docx
from cookietheft.transcripts.formats.plain import read_monologue, read_plain_text, read_with_declared_speakers
from cookietheft.transcripts.formats.subtitles import build_document_from_cues
from cookietheft.transcripts.formats.tabular import NOT_TURN_TABLE_ERROR, read_turn_table
from cookietheft.transcripts.formats.tiers import read_eaf, read_textgrid
from cookietheft.transcripts.formats.whisper_json import read_whisper_json
from cookietheft.transcripts.language import tokenize_characters
from cookietheft.transcripts.markup import normalize_unicode
from cookietheft.transcripts.speakers import get_missing_participant_error, infer_participants
from cookietheft.transcripts.transcript import DECLARE_STRUCTURE_HINT, Transcript
from cookietheft.transcripts.turns import ParsedDocument, Turn, convert_to_transcript, count_fillers

DEFAULT_OPTIONS = ReadOptions()
_UNSUPPORTED_FORMAT_HINT = "which is not supported; save it as .docx or plain text"
_BINARY_SIGNATURES = {
    b"%PDF": "a PDF",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file",
    b"ooBinaryFile": "in Praat's binary format",
}
_UNSUPPORTED_FORMAT_PATTERN = re.compile(
    r"""(?P<RTF>\{\\rtf)
      | (?P<HTML><!doctype\ html|<(?:html|head|body|meta|div|p|span|table|h\d)\b[^<>]*>(?=[\s\S]*</)|MIME-Version:)
      | (?P<XML><\?xml|<!|<(?P<tag>[\w:]+)[^<>]*>\s*<[\w:]+[^<>]*>(?=[\s\S]*</)|<\w+\ [\w:]+=)
      | (?P<SubStation>\[Script\ Info\])
      | (?P<RTTM>SPEAKER\ \S+\ \d+\ [\d.]+\ [\d.]+\ <NA>)
      | (?P<CTM>(?:\S+\ \w\ \d+\.\d+\ \d+\.\d+\ \S+(?:\ [\d.]+)?\n){2})
      | (?P<LaTeX>\\documentclass)""",
    re.X | re.I,
)
_JSON_PATTERN = re.compile(
    r"""\A(?:\{\s*(?:["'][^"'\n]*["']\s*:|\}\s*$)|\[\s*(?:\{\s*["']|"[^"\n]*"\s*[,\]]|\[\s*["\d]+[,"]|\]\s*$))"""
)
_CODE_FENCE_PATTERN = re.compile(r"^```\w*$", re.M)
_EMBEDDED_MARKUP_PATTERN = re.compile(r'"\w+": ?["\[{\d]|xm(?:in|ax) = \d|</\w+>|<\w+ \w+="')
_END_MARKER_PATTERN = re.compile(r"@(?<![A-Za-z\d]@)end(?=[ \t.。]*$)", re.I | re.M)
"""CHAT's `@End`, which transcribers also type at the end of a turn or of a file in another format."""
_HTML_ENTITY_PATTERN = re.compile(r"&(#\d{1,7};|#[xX][\da-fA-F]{1,6};|[A-Za-z][A-Za-z\d]{1,30};)")
_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_INVISIBLE_CHARACTER_PATTERN = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060\xad]")
UNSUPPORTED_SUFFIXES = (
    *(".doc", ".odt", ".rtf", ".pdf", ".pages", ".html", ".htm"),
    *(".xml", ".trs", ".exb", ".slt", ".ass", ".ssa"),
)
"""The suffixes of files that may contain a transcript in an unsupported format. Each is reported as an error."""
_MIN_FILES_FOR_MULTIPROCESSING = 1500
_TRANSCRIPT_SIGNATURES = (
    b"@UTF8",
    b"@Begin",
    b"*PAR:",
    b"WEBVTT",
    b'File type = "ooTextFile',
    b"<ANNOTATION_DOCUMENT",
    b"0 --> 0",
)
_MAX_SNIFFED_FILE_BYTES = 1 << 20
_MIN_TOKEN_OVERLAP = 0.9  # below 1, because a forced aligner drops out-of-vocabulary words


class TranscriptFormat(NamedTuple):
    """A format that is detected from the start of the text, and the reader that returns its turns."""

    suffix: str
    signature_pattern: re.Pattern[str]
    """The pattern that identifies the format, searched for in the first 2,000 characters."""
    read: Callable[[str], ParsedDocument]


FORMATS = [
    TranscriptFormat(".vtt", re.compile(r"\AWEBVTT"), subtitles.read_vtt),
    TranscriptFormat(".textgrid", re.compile(r'\AFile type = "ooTextFile'), read_textgrid),
    TranscriptFormat(".eaf", re.compile(r"\A(?=<).*<ANNOTATION_DOCUMENT", re.S), read_eaf),
    TranscriptFormat(".json", _JSON_PATTERN, read_whisper_json),
    TranscriptFormat(".srt", subtitles.SRT_TIMESTAMP_PATTERN, subtitles.read_srt),
]
"""The formats that have a signature. Any other text is CHAT, a table of turns or plain text."""
TRANSCRIPT_SUFFIXES = (
    ".cha",
    ".txt",
    ".text",
    ".md",
    ".lab",
    ".tsv",
    ".docx",
    *(transcript_format.suffix for transcript_format in FORMATS),
)
"""The suffixes of the supported transcript files."""


def parse_transcript_bytes(
    data: bytes,
    suffix: str = "",
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Transcript:
    """Return the transcript in `data`, which is a Word document or text in any supported format."""
    for signature, description in _BINARY_SIGNATURES.items():
        if data.startswith(signature):
            raise UserError(f"the file is {description}, {_UNSUPPORTED_FORMAT_HINT}")
    if not data.startswith(b"PK\x03\x04"):
        if b"\x1b[" in data:  # ANSI colour codes would cause the text to be detected as binary
            data = re.sub(_ANSI_ESCAPE_PATTERN.pattern.encode(), b"", data)
        return parse_transcript_text(decode_text(data), suffix, options)
    document = read_docx(data)
    transcript = parse_transcript_text(document.text, "", options)
    if document.has_emphasized_turns and not (transcript.has_speaker_labels or options.declares_structure):
        raise UserError(
            "the document has passages in bold or italics, which may be another speaker's; "
            f"add speaker labels. {DECLARE_STRUCTURE_HINT}"
        )
    transcript.format = "Word"
    transcript.omitted += document.omitted
    return transcript


def parse_transcript_text(
    text: str,
    suffix: str = "",
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Transcript:
    """Return the transcript in `text`, which may be in any supported text format."""
    if "\x1b" in text:
        text = _ANSI_ESCAPE_PATTERN.sub("", text)
    if "```" in text:
        text = _CODE_FENCE_PATTERN.sub("", text)
    if not text.strip():
        raise UserError("the file is empty")
    if document := _parse_structured_text(text):
        return build_transcript(document, options)
    text = normalize_unicode(_HTML_ENTITY_PATTERN.sub(_decode_entity, text))
    text = _END_MARKER_PATTERN.sub("", text) if "@" in text else text
    if chat.is_chat(text) or suffix == ".cha":
        return chat.read_chat(text, options.participant)
    if "start_time" in text[:2000].lower() and iflytek.HEADER_PATTERN.search(text[:2000]):
        return iflytek.read_iflytek(text, options.participant)
    text = text if text.isascii() else _INVISIBLE_CHARACTER_PATTERN.sub("", text)
    if options.monologue and suffix != ".tsv":
        return build_transcript(read_monologue(text), options)
    if document := read_turn_table(text):
        return build_transcript(document, options)
    if options.speakers:
        return build_transcript(read_with_declared_speakers(text, options.speakers), options)
    try:
        return build_transcript(_parse_unstructured_text(text, suffix), options)
    except UserError as error:
        raise UserError(f"{error}. {DECLARE_STRUCTURE_HINT}") from None


def _decode_entity(match: re.Match[str]) -> str:
    """Return the character of an HTML entity, or the text itself if it is not one, like the filler in `&notso;`."""
    is_entity = match[1].startswith("#") or match[1] in html.entities.html5
    return html.unescape(match[0]).replace("\xa0", " ") if is_entity else match[0]


def build_transcript(document: ParsedDocument, options: ReadOptions) -> Transcript:
    """Return the transcript of a parsed `document`, with its fillers counted."""
    transcript = convert_to_transcript(document, options.participant)
    count_fillers(transcript, options.language)
    return transcript


def _parse_structured_text(text: str) -> ParsedDocument | None:
    """Return `text` parsed as one of `FORMATS`, or None if it matches none of their signatures."""
    head = text.lstrip()[:2000]
    for transcript_format in FORMATS:
        if transcript_format.signature_pattern.search(head):
            return transcript_format.read(text)
    if unsupported := _UNSUPPORTED_FORMAT_PATTERN.match(head):
        raise UserError(f"the file is {unsupported.lastgroup}, {_UNSUPPORTED_FORMAT_HINT}")
    return None


def _parse_unstructured_text(text: str, suffix: str) -> ParsedDocument:
    if ('"' in text or "</" in text) and len(_EMBEDDED_MARKUP_PATTERN.findall(text)) > 2:
        raise UserError(
            "the file contains JSON, XML or a TextGrid among other text; export it again, without additions"
        )
    document = read_plain_text(text)
    if not any(turn.speaker or turn.start is not None for turn in document.turns):
        rows = [line for line in text.split("\n") if line.strip()] if "\t" in text else []
        if suffix in (".tsv", ".csv", ".xlsx") or (len(rows) > 2 and all("\t" in row.strip() for row in rows)):
            raise UserError(NOT_TURN_TABLE_ERROR)
    if suffix == ".slt":
        raise UserError(f"the transcript is in SALT notation, {_UNSUPPORTED_FORMAT_HINT}, with only the words")
    return document


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector, since parsing creates many small objects and no reference cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_transcript(
    path: str | Path,
    participant: str | None = None,
    language: str | None = None,
    *,
    monologue: bool = False,
    speakers: str | Sequence[str] = (),
) -> Transcript:
    """Return the transcript in a file of any supported format.

    `participant` is the label of the speaker under study. For plain text, `monologue` declares that all of the text is
    the participant's speech, and `speakers` lists the only labels that start a turn.

    If the participant is ambiguous, a CHAT file is returned with `participant` set to None, and any other format raises
    `UserError`.
    """
    options = ReadOptions(participant=participant, language=language).copy_with_structure(monologue, speakers)
    [transcript] = read_transcript_files([InputFile.from_path(Path(path))], options)
    if isinstance(transcript, str):
        raise UserError(f"{path}: {transcript}")
    if error := get_missing_participant_error(transcript, participant):
        raise UserError(f"{path}: {error}")
    if transcript.participant is None and transcript.format != "CHAT":
        raise UserError(f"{path}: {transcript.format_unknown_participant_error()}")
    return transcript


def read_transcript_files(files: Sequence[InputFile], options: ReadOptions = DEFAULT_OPTIONS) -> list[Transcript | str]:
    """Return each file's transcript or error message. A large corpus is parsed in several processes."""
    jobs = ((_load_bytes(file), file.suffix, options) for file in files)
    if len(files) < _MIN_FILES_FOR_MULTIPROCESSING:
        return [_parse_loaded_bytes(*arguments) for arguments in jobs]

    return Parallel(min(cpu_count(), 8), batch_size=100)(delayed(_parse_loaded_bytes)(*arguments) for arguments in jobs)


def _load_bytes(file: InputFile) -> bytes | str:
    """Return the content of `file`, or the error message if it cannot be read."""
    try:
        return file.read(MAX_TRANSCRIPT_BYTES)
    except UserError as error:
        return str(error)


def _parse_loaded_bytes(data: bytes | str, *parse_arguments: Any) -> Transcript | str:
    """Return the transcript in `data` or the error message. If `data` is a string, it is already an error message."""
    try:
        return data if isinstance(data, str) else parse_transcript_bytes(data, *parse_arguments)
    except UserError as error:
        return str(error)


@dataclass
class ReadResult:
    """One recording's transcript, or the error that prevented reading it."""

    path: PurePosixPath
    transcript: Transcript | None = None
    error: str | None = None
    """The error message, as a complete clause without the file's path."""
    other_exports: tuple[PurePosixPath, ...] = ()
    """The files that contain the same recording's transcript in another format."""


@dataclass(frozen=True)
class SpeechCell:
    """A table cell that contains speech: one turn if it has a speaker, and otherwise arbitrary plain text."""

    text: str
    speaker: str | None = None
    start: float | None = None
    end: float | None = None


def is_transcript_candidate(file: InputFile) -> bool:
    """Return whether `file` may contain a transcript, even in an unsupported format: true for a PDF, not an image."""
    if file.suffix in TRANSCRIPT_SUFFIXES or file.suffix in UNSUPPORTED_SUFFIXES:
        return True
    if file.suffix in (".csv", ".xlsx", ".zip", ".py", ".bak") or file.suffix.endswith("~"):
        return False
    try:
        head = file.read(_MAX_SNIFFED_FILE_BYTES)[:400]
    except UserError:
        return False
    return b"\0" not in head and any(signature in head for signature in _TRANSCRIPT_SIGNATURES)


def read_transcript_collection(files: Sequence[InputFile], options: ReadOptions = DEFAULT_OPTIONS) -> list[ReadResult]:
    """Return one result per recording. Files in a directory that differ only in suffix are exports of one recording."""
    exports_by_recording: dict[PurePosixPath, list[ReadResult]] = {}
    for file, outcome in zip(files, read_transcript_files(files, options)):
        result = ReadResult(file.path, error=outcome) if isinstance(outcome, str) else ReadResult(file.path, outcome)
        exports_by_recording.setdefault(_get_recording_key(file.path), []).append(result)
    return _resolve_participants(
        [merged for exports in exports_by_recording.values() for merged in _merge_exports(exports)], options.participant
    )


def parse_speech_rows(
    rows: Mapping[PurePosixPath, Sequence[SpeechCell]],
    options: ReadOptions = DEFAULT_OPTIONS,
) -> list[ReadResult]:
    """Return one result for each path in `rows`, parsed from its table cells."""
    results = []
    for path, cells in rows.items():
        try:
            results.append(ReadResult(path, _parse_cells(cells, options)))
        except UserError as error:
            results.append(ReadResult(path, error=str(error)))
    return _resolve_participants(results, options.participant)


def _parse_cells(cells: Sequence[SpeechCell], options: ReadOptions) -> Transcript:
    if not any(cell.speaker or cell.start is not None for cell in cells):
        return parse_transcript_text("\n".join("\n".join(cell.text.splitlines()) for cell in cells), "", options)
    document = build_document_from_cues(
        "table of turns", [Turn(cell.speaker, cell.text, cell.start, cell.end) for cell in cells]
    )
    document.sentences_span_turns = False
    return build_transcript(document, options)


def _resolve_participants(results: list[ReadResult], participant: str | None) -> list[ReadResult]:
    """Infer the participants across `results`, in place, and replace each unresolved transcript with an error."""
    parsed = [(result, result.transcript) for result in results if result.transcript]
    for (result, _), error in zip(parsed, infer_participants([transcript for _, transcript in parsed], participant)):
        if error:
            result.transcript, result.error = None, error
    return results


def _get_recording_key(path: PurePosixPath) -> PurePosixPath:
    """Return the key of the recording that `path` transcribes: `a` for both `a.srt` and `a.wav.txt`."""
    stem = path.with_suffix("") if path.suffix.lower() in TRANSCRIPT_SUFFIXES + UNSUPPORTED_SUFFIXES else path
    return stem.with_suffix("") if stem.suffix.lower() in RECORDING_SUFFIXES else stem


def _merge_exports(exports: list[ReadResult]) -> list[ReadResult]:
    """Return `exports` with the readable files merged into the most informative one.

    An unreadable file keeps its separate error, since there is no evidence that it is a copy.
    """
    parsed = [(result, result.transcript) for result in exports if result.transcript]
    if len(parsed) < 2:
        return exports
    best, transcript = max(parsed, key=lambda pair: _rank_export(pair[1]))
    best.other_exports = tuple(result.path for result, _ in parsed if result is not best)
    if differing := [result.path.name for result, other in parsed if not _have_matching_words(transcript, other)]:
        best.transcript = None
        best.error = f"the file has the same stem as {differing[0]} but different words; delete or rename one of them"
    return [result for result in exports if result.path not in best.other_exports]


def _rank_export(transcript: Transcript) -> tuple[bool, ...]:
    """Return a sort key that is greatest for the export with the most information."""
    has_start_times = any(utterance.start is not None for utterance in transcript.utterances)
    has_end_times = any(utterance.end is not None for utterance in transcript.utterances)
    has_participant = transcript.participant is not None
    return (
        transcript.has_speaker_labels,
        has_participant,
        transcript.format == "CHAT",
        has_start_times,
        has_end_times,
        "language" in transcript.header,
    )


def _have_matching_words(first: Transcript, second: Transcript) -> bool:
    """Return whether two exports have nearly the same tokens, regardless of line breaks and word segmentation."""
    first_counts, second_counts = (
        Counter(
            tokenize_characters(
                " ".join(word.lower() for utterance in transcript.utterances for word in utterance.words)
            )
        )
        for transcript in (first, second)
    )
    return (first_counts & second_counts).total() >= _MIN_TOKEN_OVERLAP * max(
        first_counts.total(), second_counts.total()
    )
