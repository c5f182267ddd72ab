"""Tests of declared plain-text structure, ambiguous lines, and conformance to the formats' specifications."""

import io
import json

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from cookietheft import UserError, read_transcript
from cookietheft.params import ReadOptions
from cookietheft.transcripts.read import parse_transcript_bytes, parse_transcript_text
from tests.support.transcripts import make_textgrid, parse_utterance_tuples


def read_speaker_texts(tmp_path, text, **options):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    row = read_transcript(tmp_path / "a.txt", **options).build_speech_row()
    return row["participant"], row["interviewer"]


def test_monologue_keeps_words_that_resemble_labels_or_timestamps(tmp_path):
    letter = "Ana Roe\nDate: 3 May\n\nTime:08:30 is 0 fun (laughs). Write to a@b.de or www now.\n1 Yours\n2 Ana"
    expected = "Ana Roe Date 3 May Time 08 30 is 0 fun . Write to a b de or www now . 1 Yours 2 Ana ."
    assert read_speaker_texts(tmp_path, letter, monologue=True) == (expected, "")


def test_declared_speakers_are_the_only_turn_labels(tmp_path):
    text = "Visit 7\nA: What now? B: Look: a boy.\nNote: he falls.\nA girl too.\n[00:09] **A:** Good.\nB - A jar."
    expected = "Look a boy . Note he falls . A girl too . A jar .", "What now . Good ."
    assert read_speaker_texts(tmp_path, text, speakers=["A", "B"], participant="B") == expected
    with pytest.raises(UserError, match="no turn that starts with X or Y"):
        read_speaker_texts(tmp_path, text, speakers="X,Y")


@pytest.mark.parametrize(
    "text",
    [
        "Dear Maria\n\nI am well. How are you?",
        "Remark: she was tired today.\n\nA boy falls.",
        "I think it is a kitchen.\nINV: And?\nPAR: A boy.",
        "INV: And?\nPAR: A boy.\n\nThe end",
        "- What do you see?\n- A boy.",
        "Ana: What now?\nRui: A boy.",
    ],
)
def test_read_transcript_rejects_ambiguous_text_and_suggests_options(tmp_path, text):
    with pytest.raises(UserError, match="--monologue .* --speakers"):
        read_speaker_texts(tmp_path, text)
    assert read_speaker_texts(tmp_path, text, monologue=True)[0]


def test_read_transcript_excludes_marked_headings(tmp_path):
    assert read_speaker_texts(tmp_path, "# Dear Maria\n\nINV: And?\nPAR: A boy.\n\n# The end") == ("A boy .", "And .")


def test_parse_transcript_text_converts_pause_notes():
    row = parse_transcript_text(
        "A [pause] boy (long pause) on [Silence] a (pausa) stool [recording paused] now."
    ).build_speech_row()
    assert (row["participant"], row["pauses"]) == ("A ... boy ... on ... a ... stool now .", 4)


def serialize_document(document):
    document.save(data := io.BytesIO())
    return data.getvalue()


def make_content_control(content, placeholder=False):
    settings = f"<w:sdtPr>{'<w:showingPlcHdr/>' * placeholder}</w:sdtPr>"
    return parse_xml(f"<w:sdt {nsdecls('w')}>{settings}<w:sdtContent>{content}</w:sdtContent></w:sdt>")


def test_read_docx_excludes_hidden_text_and_reads_content_controls():
    document = docx.Document()
    paragraph = document.add_paragraph("PAR: A boy ")
    paragraph.add_run("probable Alzheimer ").font.hidden = True
    paragraph._p.append(make_content_control("<w:r><w:t>Click here</w:t></w:r>", placeholder=True))
    paragraph.add_run("falls.")
    cell = "<w:tc><w:p><w:r><w:t>PAR: A jar.</w:t></w:r></w:p></w:tc>"
    document.add_table(0, 1)._tbl.append(
        make_content_control(f"<w:tr><w:sdt><w:sdtContent>{cell}</w:sdtContent></w:sdt></w:tr>")
    )
    assert (
        parse_transcript_bytes(serialize_document(document)).build_speech_row()["participant"]
        == "A boy falls . A jar ."
    )


def test_read_docx_maps_headings_to_tasks_and_rejects_bold_questions():
    document = docx.Document()
    for heading, speech in (("Cookie theft", "A boy falls."), ("Animal fluency", "Cat and dog.")):
        document.add_heading(heading, 2)
        document.add_paragraph(speech)
    assert (
        parse_transcript_bytes(serialize_document(document)).build_speech_row({"Animal fluency"})["participant"]
        == "Cat and dog ."
    )
    document.add_paragraph().add_run("Anything else?").bold = True
    with pytest.raises(UserError, match="in bold.*--speakers"):
        parse_transcript_bytes(serialize_document(document))


def make_eaf(tiers):
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="{n}" TIME_VALUE="{n}000"/>' for n in range(1, 6))
    slots = slots.replace('TIME_VALUE="3000"', "")
    return f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{tiers}</ANNOTATION_DOCUMENT>"


def make_annotation(kind, annotation_id, text, **extra_attributes):
    attributes = " ".join(f'{key}="{value}"' for key, value in extra_attributes.items())
    value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
    return f'<{kind}_ANNOTATION ANNOTATION_ID="{annotation_id}" {attributes}>{value}</{kind}_ANNOTATION>'


def make_aligned_annotation(text, start, end):
    return make_annotation("ALIGNABLE", f"a{start}{end}", text, TIME_SLOT_REF1=start, TIME_SLOT_REF2=end)


def test_read_eaf_handles_dependent_tiers_untimed_slots_and_participants():
    parent = (
        f'<TIER TIER_ID="ref" PARTICIPANT="PAR">{make_aligned_annotation("", 2, 4)}</TIER>'
        '<TIER TIER_ID="tx" PARENT_REF="ref">{}</TIER>'
    )
    chain = make_annotation("REF", "c", "climbs", ANNOTATION_REF="a24", PREVIOUS_ANNOTATION="b") + make_annotation(
        "REF", "b", "the boy", ANNOTATION_REF="a24"
    )
    assert parse_utterance_tuples(make_eaf(parent.format(chain))) == [("PAR", "the boy climbs", 2, 4)]
    timed_annotations = make_aligned_annotation("the boy", 2, 3) + make_aligned_annotation("climbs up", 3, 4)
    assert parse_utterance_tuples(make_eaf(parent.format(timed_annotations))) == [
        ("PAR", "the boy", 2, 3),
        ("PAR", "climbs up", 3, 4),
    ]
    speaker_tiers = f'<TIER TIER_ID="words@A" PARTICIPANT="Participant">{make_aligned_annotation("a boy", 2, 4)}</TIER>'
    speaker_tiers += (
        f'<TIER TIER_ID="words@B" PARTICIPANT="Interviewer">{make_aligned_annotation("what now", 1, 2)}</TIER>'
    )
    assert parse_transcript_text(make_eaf(speaker_tiers)).build_speech_row()["participant"] == "a boy ."


def test_read_textgrid_parses_signs_and_exponents():
    short = make_textgrid(PAR=[(-0.5, 5e-05, 'a ""big"" boy'), (1, 2, "a jar")])
    long = short.replace("\n-0.5\n5e-05\n", "\nintervals [1]:\nxmin = -0.5\nxmax = 5e-05\ntext = ")
    assert (
        parse_utterance_tuples(short)
        == parse_utterance_tuples(long)
        == [("PAR", "a big boy", -0.5, 5e-05), ("PAR", "a jar", 1, 2)]
    )


def test_asr_exports_keep_speakers_and_word_boundaries():
    chunks = [{"timestamp": [0, 1], "text": " What now?"}, {"timestamp": [2, 3], "text": " A boy."}]
    speakers = [chunk | {"speaker": f"SPEAKER_0{n}"} for n, chunk in enumerate(chunks)]
    assert (
        parse_transcript_text(
            json.dumps({"speakers": speakers, "chunks": chunks}), options=ReadOptions(participant="SPEAKER_01")
        ).build_speech_row()["participant"]
        == "A boy ."
    )
    tokens = [" water", " is", " overfl", "owing", " now", "."]
    segments = [{"offsets": {"from": n * 100, "to": n * 100 + 100}, "text": text} for n, text in enumerate(tokens)]
    cues = "".join(f"{n + 1}\n00:00:00,{n}00 --> 00:00:00,{n + 1}00\n{text}\n\n" for n, text in enumerate(tokens))
    for export in (json.dumps({"transcription": segments}), cues):
        assert parse_transcript_text(export).build_speech_row()["participant"] == "water is overflowing now ."
    cue = "1\n00:00:00,000 --> 00:00:02,000\n"
    assert parse_transcript_text(cue + "She is\n82\n").build_speech_row()["words"] == 3
    for unlabelled_export in (
        cue + "What now?\n>> A boy.",
        json.dumps({"transcription": [segments[0] | {"speaker_turn_next": True}, segments[1]]}),
    ):
        with pytest.raises(UserError, match="speaker changes without speaker labels"):
            parse_transcript_text(unlabelled_export)
