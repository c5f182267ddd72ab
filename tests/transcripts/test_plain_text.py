"""Tests that plain text in many layouts is either parsed correctly or rejected."""

import random

import pytest

from cookietheft.errors import UserError
from cookietheft.params import ReadOptions
from cookietheft.transcripts.read import parse_transcript_text

TURNS = [
    (0, "What do you see?"),
    (1, "A boy is on a stool. She has 2 cups."),
    (0, "Anything else?"),
    (1, "Well the water runs on the floor."),
    (1, "The mother does not see it."),
    (0, "Thank you."),
]
NAMES = [
    ("Interviewer", "Participant"), ("INV", "PAR"), ("Dr. Roe", "Mrs Doe"), ("Sam Roe", "Ana da Silva"), ("I", "B"),
    ("Q", "A"), ("SPEAKER_00", "SPEAKER_01"), ("Speaker 1", "Speaker 2"), ("E", "P-07"), ("医生", "患者"),
    ("Roe, Sam", "Doe, Jo"), ("Vragensteller", "Deelnemer"), ("sam", "jo"), ("Sam (clinic)", "Jo O'Neil"),
]  # fmt: skip
STYLES = [
    "{n}: {s}", "{n}:{s}", "{n} : {s}", "{n}：{s}", "{n}:\t{s}", "{n}\t{s}", "{n} - {s}", "{n} – {s}", "{n}—{s}",
    "[{n}] {s}", "[{n}]: {s}", "({n}) {s}", "<{n}> {s}", "**{n}:** {s}", "**{n}**: {s}", "*{n}:* {s}", "- {n}: {s}",
    "{n}\n{s}", "{n}:\n{s}", "**{n}**\n{s}", "{n}  {t}\n{s}", "{n} ({t}): {s}", "{n} [{t}] {s}", "[{t}] {n}: {s}",
    "{t} {n}: {s}", "{t}\n{n}: {s}", "{t} {n}\n{s}", "{t}\t{n}\t{s}", "{n}\t{t}\t{s}", "{n}: {s} #00:{t}-1#",
    "{n}: [{t}] {s}", "{t} --> {t}\n{n}\n{s}", "{n} | {t}\n{s}", "{n} {t} {s}", "{n}> {s}", "{n}. {s}", "{n}   {s}",
    "\x1b[1;32m{n}\x1b[0m: {s}", "{n}\n{t}\n{s}", "{i}. {n}: {s}", "{i}\t{n}\t{s}", "{n} {s}", ">> {n}: {s}",
]  # fmt: skip
HEADERS = [
    "", "", "Cookie Theft interview\n", "Befund: SECRET\nPunkte: 18\n", "Clinical diagnosis: probable SECRET\n\n",
    "# SECRET 7\n\nFecha de nacimiento: 1950\n---\n", "Participant: Jo Secret\nInterviewer: Sam Secret\n\n",
    "诊断结果：SECRET\n", "Meeting recording\nMarch 3, 2024, 2:01PM\n5m 3s\n\nSam started transcription\n",
    "Opmerking: Zij is moe en SECRET.\n\n",
]  # fmt: skip
FOOTERS = [
    "", "", "\nTranscribed by https://otter.ai", "\nEinde van de opname", "\n---\nBefund: SECRET", "\n*Note: SECRET",
    "\nPage 1 of 1", "\nUitslag: SECRET\nCDR: 1",
]  # fmt: skip
NOTES = ["", "", " [laughs]", " (points at the card)", " {cough}", " [says [sic] SECRET]", " ((sighs))", " <noise>"]


def format_random_dialogue(rng):
    """Return `TURNS` in a random layout, and the participant's label."""
    names, style = rng.choice(NAMES), rng.choice(STYLES)
    wraps_lines = rng.random() < 0.2
    turns = []
    for index, (speaker_index, speech) in enumerate(TURNS):
        speech = speech.replace(" is ", f"{rng.choice(NOTES)} is ").replace(" on ", "\non " if wraps_lines else " on ")
        turns.append(style.format(n=names[speaker_index], s=speech, t=f"00:{5 * index + 1:02}", i=index + 1))
    text = rng.choice(HEADERS) + rng.choice(["\n", "\n\n"]).join(turns) + "\n" + rng.choice(FOOTERS)
    return text, names[1]


def parse_speaker_texts(text, participant=None):
    row = parse_transcript_text(text, options=ReadOptions(participant=participant)).build_speech_row()
    return row["participant"], row["interviewer"]


EXPECTED_TEXTS = (
    "A boy is on a stool . She has 2 cups . Well the water runs on the floor . The mother does not see it .",
    "What do you see . Anything else . Thank you .",
)


def test_read_plain_text_parses_or_rejects_random_layouts():
    parsed_count = 0
    for seed in range(1500):
        text, participant = format_random_dialogue(random.Random(seed))
        for requested in (participant, None):
            try:
                assert parse_speaker_texts(text, requested) == EXPECTED_TEXTS, text
                parsed_count += requested is not None
            except UserError:
                pass
    assert parsed_count > 1250


@pytest.mark.parametrize(
    "prose",
    [
        "A boy is on a stool.\nShe says: no.\nThe water runs.",
        "She says: no.\nHe falls.\nShe says: stop.",
        "The boy falls.\nThe girl laughs.\nThe mother washes.",
        "A boy falls.\nI see him.\nA girl laughs.\nI see her.",
        "Well - a boy.\nOkay - a girl.\nWell - the sink.",
        "Yes. A boy.\nOkay. A girl.\nYes. The sink.",
        "Look: the boy is on a stool.",
        "Okay\nthe boy is\n\non a stool.",
        "Cat\nDog\nCat\nCow\nDog",
        "2 children are there.\n1 mother is there.",
        "Boy on stool.\nBoy takes cookie.\nGirl laughs.\nGirl waits.",
        "There are two things: a boy and a jar.\nThat is all.",
        "The boy falls.\n\nThat is all",
        "Mother  is washing.\nBoy  is falling.\nThe water runs.",
        "妈妈说：不要。\n男孩在拿饼干。\n妈妈说：下来。",
    ],
)
def test_read_plain_text_keeps_every_word_of_prose(prose):
    transcript = parse_transcript_text(prose)
    assert not transcript.has_speaker_labels
    assert "".join(filter(str.isalnum, transcript.build_speech_row()["participant"])) == "".join(
        filter(str.isalnum, prose)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("INV: What now? PAR: A boy. INV: Good.", ("A boy .", "What now . Good .")),
        ("sam: tell me what you see\nPAR: a boy\nPAR: a jar", ("a boy . a jar .", "tell me what you see .")),
        ("PAR: A boy.\nDaughter: Go on.\nPAR: A jar.", ("A boy . A jar .", "Go on .")),
        ("PAR: A boy.\nMoCA score: 12\nPAR: A jar.", ("A boy . A jar .", "")),
        ("SECRET patient 7\n\nA boy falls.\n\nBefund: SECRET", ("A boy falls .", "")),
        ("01 A boy falls.\n02 A girl\n03 laughs.", ("A boy falls . A girl laughs .", "")),
        ("[00:00.000 --> 00:02.000]  A boy\n[00:02.000 --> 00:04.000]  falls.", ("A boy falls .", "")),
        ("A boy 00:09 falls (00:12) at 3:30.", ("A boy falls at 330 .", "")),
        ("*PAR:\ta [% says [SECRET] twice] boy .", ("a boy .", "")),
    ],
)
def test_parse_transcript_text_handles_irregular_layouts(text, expected):
    assert parse_speaker_texts(text) == expected
