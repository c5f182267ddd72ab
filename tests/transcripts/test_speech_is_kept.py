"""No format drops or invents speech without a notice."""

import io
import json
import re
import zipfile

import docx
import pytest
from docx.oxml import parse_xml

from cookietheft.errors import UserError
from cookietheft.params import ReadOptions
from cookietheft.runtime.files import InputFile, decode_text
from cookietheft.runtime.spreadsheets import read_sheets
from cookietheft.transcripts.read import parse_transcript_bytes, parse_transcript_text, read_transcript_collection
from tests.support.factories import make_xlsx, write_files

NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def get_speech(transcript):
    return " ".join(word for u in transcript.utterances if u.speaker == transcript.participant for word in u.words)


def make_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def make_text_box(text):
    content = f"<w:txbxContent><w:p>{make_run(text)}</w:p></w:txbxContent>"
    alternatives = f"<mc:Choice>{content}</mc:Choice><mc:Fallback>{content}</mc:Fallback>"
    return f"<w:r><mc:AlternateContent>{alternatives}</mc:AlternateContent></w:r>"


def make_docx(runs):
    """Return a Word document with a prompt, and a participant's turn that continues with the XML `runs`."""
    document = docx.Document()
    document.add_paragraph("INV: tell me")
    document.element.body.insert(1, parse_xml(f"<w:p {NAMESPACES}>{make_run('PAR: the boy')}{runs}</w:p>"))
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def convert_to_strict(data):
    source = zipfile.ZipFile(io.BytesIO(data))
    pattern = rb"http://schemas.openxmlformats.org/(wordprocessingml|spreadsheetml|officeDocument)/2006/"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            archive.writestr(name, re.sub(pattern, rb"http://purl.oclc.org/ooxml/\1/", source.read(name)))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("runs", "omitted"),
    [
        (make_text_box("PAR: falls"), []),
        (make_run(" falls") + make_text_box("Recorded at home"), ["Recorded at home"]),
        (make_run(" jumps", "<w:strike/>") + make_run(" falls"), [" jumps"]),
        ('<w:r><w:br w:type="page"/></w:r>' + make_run("falls"), []),
        (
            f"<w:r><w:ruby><w:rt>{make_run('fol')}</w:rt><w:rubyBase>{make_run(' falls')}</w:rubyBase></w:ruby></w:r>",
            [],
        ),
    ],
    ids=["text box turn", "text box note", "strikethrough", "page break", "ruby"],
)
def test_word_document_yields_visible_speech(runs, omitted):
    transcript = parse_transcript_bytes(make_docx(runs))
    assert (get_speech(transcript), [text for _, text in transcript.omitted]) == ("the boy falls", omitted)


def test_strict_office_files_are_read(tmp_path):
    assert get_speech(parse_transcript_bytes(convert_to_strict(make_docx(make_run(" falls"))))) == "the boy falls"
    path = write_files(tmp_path, {"a.xlsx": convert_to_strict(make_xlsx([["id", "age"], ["a", 70]]))}) / "a.xlsx"
    assert list(read_sheets(InputFile.from_path(path))[0].rows) == [["id", "age"], ["a", "70"]]


def make_srt(*cues):
    return "\n".join(f"{n}\n00:00:{start} --> 00:00:{end}\n{text}\n" for n, (start, end, text) in enumerate(cues, 1))


def make_textgrid(text):
    header = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    return header + f'0\n2\n<exists>\n1\n"IntervalTier"\n"PAR"\n0\n2\n1\n0\n2\n"{text}"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nthe <ruby>boy<rt>boi</rt></ruby> falls\n", "the boy falls"),
        (
            make_srt(
                ("00,000", "02,000", "the boy"),
                ("02,000", "02,010", "the boy"),
                ("02,010", "04,000", "the boy\nfalls down"),
                ("04,000", "04,010", "falls down"),
            ),
            "the boy falls down",
        ),
        (
            make_srt(("00,000", "02,000", "a b"), ("02,000", "03,000", "a b\nc d"), ("03,000", "04,000", "c d\ne f")),
            "a b c d e f",
        ),
        (make_srt(("00,000", "02,000", "the boy"), ("02,000", "04,000", "the boy")), "the boy the boy"),
        (make_textgrid(r"le gar\c,on tombe \a` c\o^t\e' Stra\sse"), "le garçon tombe à côté Straße"),
        ("the&nbsp;boy doesn&#39;t fall", "the boy doesn't fall"),
        ("PAR: the boy falls ＠ＥＮＤ\nINV: thanks\n", "the boy falls"),
        ("the boy falls\n@End\n", "the boy falls"),
        ("timestamp,speaker,words,tags\n00:01,INV,tell me,\n,PAR,the boy,x\n00:09,PAR,falls,\n", "the boy falls"),
    ],
)
def test_parse_transcript_text_reads_each_word_once(text, expected):
    assert get_speech(parse_transcript_text(text)) == expected


def test_unknown_praat_trigraph_is_reported():
    assert r"\sw" in parse_transcript_text(make_textgrid(r"the b\swy falls")).warnings[0]


TIMED_WORDS = [("the", 0.0, 0.3), ("boy", 0.3, 0.6), ("falls", 3.6, 4.0)]


def make_verbose_json(has_segments):
    words = [{"word": word, "start": start, "end": end} for word, start, end in TIMED_WORDS]
    segments = {"segments": [{"start": 0, "end": 4, "text": " the boy falls"}]} if has_segments else {}
    return json.dumps({"task": "transcribe", "text": "the boy falls", "words": words} | segments)


def make_eaf():
    times = [seconds for _, *span in TIMED_WORDS for seconds in span]
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{time * 1000:.0f}"/>' for n, time in enumerate(times))

    def make_annotation(text, start, end):
        return (
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{start}{end}" TIME_SLOT_REF1="t{start}" '
            f'TIME_SLOT_REF2="t{end}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>'
        )

    words = "".join(make_annotation(word, 2 * n, 2 * n + 1) for n, (word, *_) in enumerate(TIMED_WORDS))
    return (
        f'<?xml version="1.0"?><ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>'
        f'<TIER TIER_ID="PAR">{make_annotation("the boy falls", 0, 5)}</TIER>'
        f'<TIER TIER_ID="words" PARENT_REF="PAR">{words}</TIER></ANNOTATION_DOCUMENT>'
    )


@pytest.mark.parametrize("text", [make_verbose_json(True), make_verbose_json(False), make_eaf()], ids=range(3))
def test_word_times_keep_pause(text):
    [utterance] = parse_transcript_text(text).utterances
    assert [silence[:2] for silence in utterance.silences] == [(2, pytest.approx(3))]


@pytest.mark.parametrize("text", ["id,diagnosis\n1,Alzheimer’s\n2,Control", "I’m in my room and I’m tired"])
def test_decode_text_reads_windows_1252_apostrophe(text):
    assert decode_text(text.encode("cp1252")) == text


def test_header_line_uses_table_aliases():
    assert parse_transcript_text("Idade: 70\nEscolaridade: 4\n\nPAR: o menino cai\n").header["education"] == "4"


def test_dialogue_dashes_without_labels_are_rejected():
    with pytest.raises(UserError, match="speaker changes without speaker labels"):
        parse_transcript_text(make_srt(("00,000", "02,000", "- What do you see?\n- A boy on a stool.")))


def test_misspelt_participant_label_is_rejected(tmp_path):
    text = "Doctor: tell me\nPatient: a boy\nDoctor: and\nPateint: a girl\nDoctor: and\nPatient: a jar\n"
    [result] = read_transcript_collection(
        [InputFile.from_path(write_files(tmp_path, {"a.txt": text}) / "a.txt")], ReadOptions()
    )
    assert "PATEINT may be a misspelling of PATIENT" in result.error
