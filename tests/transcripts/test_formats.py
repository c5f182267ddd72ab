"""Tests of reading each supported transcript format, and of merging exports of the same transcript."""

import io
import json
import time
import zipfile
from pathlib import PurePosixPath

import docx
import pytest

from cookietheft import UserError, read_transcript
from cookietheft.params import ReadOptions
from cookietheft.runtime.files import InputFile
from cookietheft.transcripts.read import (
    SpeechCell,
    is_transcript_candidate,
    parse_speech_rows,
    parse_transcript_bytes,
    parse_transcript_text,
    read_transcript_collection,
)
from tests.support.transcripts import make_textgrid, parse_utterance_tuples

TURNS = [("INV", "What now?", 0, 1), ("PAR", "A boy falls.", 2, 4)]
EXPECTED_UTTERANCES = [("INV", "What now", 0, 1), ("PAR", "A boy falls", 2, 4)]


def make_docx(paragraphs=(), rows=()):
    document = docx.Document()
    document.add_heading("the SECRET of a patient.", 0)
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    if rows:
        table = document.add_table(0, len(rows[0]))
        for row in rows:
            for cell, value in zip(table.add_row().cells, row):
                cell.text = str(value)
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def make_eaf(**children):
    text = "<ANNOTATION_DOCUMENT><TIME_ORDER>"
    text += (
        "".join(f'<TIME_SLOT TIME_SLOT_ID="t{seconds}" TIME_VALUE="{seconds}000"/>' for seconds in range(5))
        + "</TIME_ORDER>"
    )
    for speaker, words, start, end in TURNS:
        format_value = "<ANNOTATION_VALUE>{}</ANNOTATION_VALUE>".format
        text += (
            f'<TIER TIER_ID="ref@{speaker}" PARTICIPANT="{speaker}"><ALIGNABLE_ANNOTATION ANNOTATION_ID="{speaker}" '
        )
        text += (
            f'TIME_SLOT_REF1="t{start}" TIME_SLOT_REF2="t{end}">{format_value("a.1" if "tx" in children else words)}'
        )
        text += "</ALIGNABLE_ANNOTATION></TIER>"
        for name, child_text in children.items():
            text += f'<TIER TIER_ID="{name}@{speaker}" PARENT_REF="ref@{speaker}">'
            text += f'<REF_ANNOTATION ANNOTATION_REF="{speaker}">'
            text += f"{format_value(child_text or words)}</REF_ANNOTATION></TIER>"
    return text + "</ANNOTATION_DOCUMENT>"


SRT_CUES = "".join(
    f"{start + 1}\n00:00:0{start},000 --> 00:00:0{end},000\n[{speaker}]: <i>{text}</i>\n\n"
    for speaker, text, start, end in TURNS
)
TEXTGRID = make_textgrid(
    INV=[(0, 1, "What now")],
    PAR=[(2, 4, "A boy falls")],
    Englisch=[(2, 4, "SECRET")],
    **{"PAR - words": [(2, 3, "A"), (3, 3.5, "boy"), (3.5, 4, "falls")], "PAR - phones": [(2, 3, "AH0")]},
)
EXPORTS = {
    "SRT": SRT_CUES,
    "Zoom": "WEBVTT\n\nNOTE SECRET\n\n" + SRT_CUES.replace(",", ".").replace("[", "").replace("]", ""),
    "WhisperX": json.dumps(
        {
            "segments": [
                {"start": start, "end": end, "text": text, "words": [{"speaker": speaker}]}
                for speaker, text, start, end in TURNS
            ]
        }
    ),
    "whisper.cpp": json.dumps(
        {
            "transcription": [
                {"offsets": {"from": start * 1e3, "to": end * 1e3}, "text": f"({speaker}) {text}"}
                for speaker, text, start, end in TURNS
            ]
        }
    ),
    "Whisper's table": "start\tend\ttext\n"
    + "".join(f"{start}000\t{end}000\t[{speaker}]: {text}\n" for speaker, text, start, end in TURNS),
    "renamed CSV": "speaker,text,start,end\n"
    + "".join(f"{speaker},{text},{start}.0,{end}.0\n" for speaker, text, start, end in TURNS),
    "Word table": make_docx(["Befund: SECRET"], [("Speaker", "Text", "Start", "End"), *TURNS]),
    "Teams": make_docx([f"0:0:{start}.0 --> 0:0:{end}.0\n{speaker}\n{text}" for speaker, text, start, end in TURNS]),
    "TextGrid": TEXTGRID,
    "UTF-16 TextGrid": TEXTGRID.replace("\n", "\r\n").encode("utf-16"),
    "ELAN with a translation": make_eaf(ft="SECRET"),
    "ELAN with numbered utterances": make_eaf(ft="SECRET", tx=None),
    "CHAT": "".join(f"*{speaker}:\t{text} \x15{start}000_{end}000\x15\n" for speaker, text, start, end in TURNS),
    "colours": "".join(
        f"[00:0{start}.000 --> 00:0{end}.000] {speaker}: \x1b[38;5;71m{text}\x1b[0m\n"
        for speaker, text, start, end in TURNS
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_parse_transcript_bytes_reads_every_export_format(name):
    assert parse_utterance_tuples(EXPORTS[name]) == EXPECTED_UTTERANCES


def test_read_iflytek_keeps_timestamps():
    assert parse_utterance_tuples("no\tstart_time\tend_time\tspeaker\tvalue\n1\t0.5\t1.5\t<B>\t男孩") == [
        ("B", "男孩", 0.5, 1.5)
    ]


def test_read_textgrid_selects_word_tier_of_real_file(public_data):
    transcript = read_transcript(public_data / "audio/mfa/acoustic_corpus.TextGrid")
    assert transcript.build_speech_row()["participant"].startswith(
        "this is the acoustic corpus i'm talking pretty fast"
    )
    assert transcript.build_speech_row()["interviewer"] == ""


def make_zip(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "a boy")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        ("%PDF-1.4 a boy", "PDF"),
        (b"\xd0\xcf\x11\xe0 a boy", "old or encrypted Office"),
        (r"{\rtf1 a boy}", "RTF"),
        ("<!DOCTYPE html><p>a boy</p>", "HTML"),
        ("<Trans><Turn>a boy</Turn></Trans>", "XML"),
        ('{"results": {"words": "a boy"}}', "JSON, but not"),
        ('{"text": "a boy', "damaged JSON"),
        ("// exported\n" + EXPORTS["WhisperX"], "among other text"),
        ("start\tend\ttext\nn/a\t2000\ta boy", "invalid start or end time"),
        (make_zip("content.xml"), "OpenDocument"),
        (make_zip("word/a.xml"), "damaged"),
        (TEXTGRID[:-12], "damaged TextGrid"),
        (make_eaf()[:-12], "damaged ELAN"),
        (SRT_CUES + "3\n00:00:05 --> oops\nA jar.", "damaged cue"),
        ("id;age;label\na;70;AD\nb;71;HC", "--labels"),
        ("01 A: ja (-) der junge °h fÄllt:: da", "GAT"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_parse_transcript_bytes_identifies_unsupported_or_damaged_input(data, expected_error):
    with pytest.raises(UserError, match=expected_error):
        parse_utterance_tuples(data)


def test_read_chat_handles_blank_lines_in_linear_time():
    start_time = time.process_time()
    assert parse_transcript_text("*PAR:\ta ." + "\n" * 200_000 + "*PAR:\tb .").build_speech_row()["words"] == 2
    assert time.process_time() - start_time < 2


def make_input_file(name, text=""):
    return InputFile(PurePosixPath(name), len(text), text.encode)


def read_collection(texts, participant=None):
    return {
        str(result.path): result
        for result in read_transcript_collection(
            [make_input_file(*pair) for pair in texts.items()], ReadOptions(participant=participant)
        )
    }


def test_collection_merges_only_matching_exports():
    results = read_collection(
        {"a.txt": "What now?\nA boy falls.", "a.srt": SRT_CUES, "b.txt": "A jar.", "b.srt": SRT_CUES}
    )
    assert list(results) == ["a.srt", "b.srt"]
    assert results["a.srt"].other_exports == (PurePosixPath("a.txt"),)
    assert "b.txt but different words" in results["b.srt"].error


def test_collection_detects_swapped_speakers_and_accepts_renamed_participant():
    format_dialogue = "{}: Tell me.\n{}: A boy is on a stool.".format
    texts = {
        "a.txt": format_dialogue("S0", "S1"),
        "b.txt": format_dialogue("S1", "S0"),
        "c.txt": format_dialogue("S0", "PAR"),
        "d.txt": "A jar.",
    }
    results = read_collection(texts, "s1")
    assert "may be swapped" in results["b.txt"].error
    assert [results[name].transcript.participant for name in ("a.txt", "d.txt")] == ["S1", "PAR"]
    assert results["c.txt"].transcript.participant == "PAR"


def test_collection_reports_unknown_participant():
    results = read_collection({"a.srt": SRT_CUES, "b.txt": "A jar."}, "PRA")
    assert "has no speaker PRA, only INV, PAR" in results["a.srt"].error
    assert results["b.txt"].transcript.build_speech_row()["participant"] == "A jar ."


def test_collection_infers_interviewer_from_recurring_name():
    texts = {f"{name}.txt": f"Sam Roe: What now?\n{name}: A boy is on a stool." for name in ("Ana", "Bo", "Cy")}
    results = read_collection(texts | {"x.txt": "Sam Roe: What now?\nSam Roe: Go on."})
    assert [result.transcript and result.transcript.participant for result in results.values()] == [
        "ANA",
        "BO",
        "CY",
        None,
    ]


def test_parse_speech_rows_reads_one_utterance_per_row():
    [result] = parse_speech_rows(
        {PurePosixPath("a"): [SpeechCell(text, speaker, start, end) for speaker, text, start, end in TURNS]}
    )
    assert [(u.speaker, " ".join(u.words), u.start, u.end) for u in result.transcript.utterances] == EXPECTED_UTTERANCES


def test_is_transcript_candidate_checks_suffix_and_signature():
    files = [
        make_input_file("a.PDF"),
        make_input_file("a.TextGrid"),
        make_input_file("a", "WEBVTT"),
        make_input_file("a.wav", "RIFF"),
        make_input_file("a.csv", "@Begin"),
    ]
    assert list(map(is_transcript_candidate, files)) == [True, True, True, False, False]


def test_collection_merges_aligner_input_and_output(public_data):
    files = [InputFile.from_path(public_data / f"audio/mfa/acoustic_corpus.{suffix}") for suffix in ("lab", "TextGrid")]
    [result] = read_transcript_collection(files)
    assert result.transcript.utterances[0].start == 1.05


def test_read_turn_table_accepts_long_cells_and_leading_spaces():
    assert len(parse_transcript_bytes(b"speaker,text\nPAR," + b"boy " * 40_000).utterances[0].words) == 40_000
    assert parse_utterance_tuples('speaker, text\nPAR, "A boy, a jar."') == [("PAR", "A boy a jar", None, None)]


def test_read_iflytek_uses_requested_participant():
    text = "no\tstart_time\tend_time\tspeaker\tvalue\n1\t0\t1\t<B>\t男孩\n2\t1\t2\t<C>\t饼干"
    assert (
        parse_transcript_text(text, options=ReadOptions(participant="C")).build_speech_row()["participant"] == "饼干 ."
    )


def test_parse_transcript_text_counts_bracketed_fillers():
    bare, bracketed = (
        parse_transcript_text(f"le garçon {filler} tombe", options=ReadOptions(language="fr")).build_speech_row()
        for filler in ("heuh", "[heuh]")
    )
    assert bare["fillers"] == bracketed["fillers"] == 1


"""Tests of format detection, of each format's reader, and of reading a collection."""
