"""Tests of parsing CHAT transcripts, and of the speech rows that are built from them."""

import csv
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cookietheft
from cookietheft.errors import UserError
from cookietheft.runtime.files import InputFile
from cookietheft.transcripts.read import parse_transcript_text, read_transcript_files
from tests.support.factories import TESTS_DIRECTORY, make_chat

with (TESTS_DIRECTORY / "chat-cases.tsv").open(encoding="utf-8") as file:
    CASES = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def parse_main_tier(line):
    """Return the words and the pause, filler and retracing counts of one CHAT main tier."""
    [utterance] = parse_transcript_text(f"*PAR:\t{line}\n", ".cha").utterances
    return " ".join(utterance.words), utterance.pauses, utterance.fillers, utterance.retracings


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_read_chat_extracts_spoken_words_and_counts(case):
    counts = (int(case[key]) for key in ("n_pauses", "n_fillers", "n_retracings"))
    assert parse_main_tier(case["main_tier"]) == (case["spoken"], *counts)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("&-uh [x 3] go .", ("uh uh uh go", 0, 3, 0)),
        ("<<a b> [x 2] c> [x 2] .", ("a b a b c a b a b c", 0, 0, 0)),
        ("no [!] [x 2] .", ("no no", 0, 0, 0)),
        ("&+um &~uh &hm &th there .", ("um uh hm th there", 0, 1, 0)),
        ("＆－嗯 ＜她＞［／］她（．．）在【笑】洗碗。", ("嗯 她 她 在 洗碗", 1, 1, 1)),
        ("男孩&-嗯，拿cookie@s:eng吃。", ("男孩 嗯 拿cookie 吃", 0, 1, 0)),
        ('[- spa] ⌈2 o^kay ⌉2 ↫s-s↫so °soft° ‡ walk$v +"/.', ("okay so soft walk", 0, 0, 0)),
        ("correct &*INV:yeah_mhm. l'eau 007 3.5 .", ("correct l'eau 007 3.5", 0, 0, 0)),
        ("one\n\ttwo\nthree . •12_34•", ("one two three", 0, 0, 0)),
    ],
)
def test_read_chat_handles_combined_and_rare_markup(line, expected):
    assert parse_main_tier(line) == expected


def test_read_chat_parses_all_reference_files(public_data):
    transcripts = [cookietheft.read_transcript(path) for path in (public_data / "chat-reference").rglob("*.cha")]
    assert (len(transcripts), sum(len(transcript.utterances) for transcript in transcripts)) == (106, 523)
    for word in (word for transcript in transcripts for utterance in transcript.utterances for word in utterance.words):
        assert not set(word) & set("&@[]<>()+_:^=*%\x15"), word


def test_build_speech_row_returns_texts_and_counts():
    row = parse_transcript_text(
        make_chat("&-uh the (.) <a boy> [/] a boy [* s] [+ exc]", "ProbableAD")
    ).build_speech_row()
    assert row["participant"] == "uh the ... a boy a boy ."
    assert row["dialogue"] == "tell me . uh the ... a boy a boy ."
    assert [row[key] for key in ("words", "pauses", "fillers", "retracings")] == [6, 1, 1, 1]


def test_read_chat_keeps_diagnosis_of_silent_participant():
    transcript = parse_transcript_text(make_chat("", "ProbableAD").replace("*PAR:\t .\n", ""))
    assert (transcript.header["diagnosis"], transcript.build_speech_row()["words"]) == ("ProbableAD", 0)


def test_read_plain_text_separates_header_speakers_and_notes():
    text = (
        "Cookie Theft interview\nID: 7\nDiagnosis: AD\n\n[00:01] Interviewer: What do you see?\n"
        "00:04 Patient: A boy… (laughs) on a\nstool. She says: no [cough]!\n"
    )
    transcript = parse_transcript_text(text)
    assert transcript.build_speech_row()["participant"] == "A boy ... on a stool . She says no ."
    assert transcript.build_speech_row()["interviewer"] == "What do you see ."
    assert transcript.header == {"diagnosis": "AD", "other": {"ID": "7"}}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\n\n").replace("\t", "  ").encode(),
        lambda text: text.replace("*PAR:\t", "*par：").encode(),
        lambda text: text.replace("PAR", "SUB").replace("70;", "70").encode(),
        lambda text: text.replace("@UTF8\n@Begin\n", "").replace("@End\n", "").encode(),
    ],
)
def test_read_chat_accepts_encoding_and_layout_variants(tmp_path, encode):
    text = make_chat("a mãe não vê a água &-éh (.) na pia . \x151_2\x15\n%mor:\tn|x\n\tn|y\n*PAR:\té só", "Control")
    (tmp_path / "a.CHA").write_bytes(encode(text))
    transcript = cookietheft.read_transcript(tmp_path / "a.CHA")
    assert transcript.build_speech_row()["participant"] == "a mãe não vê a água éh ... na pia . é só ."
    assert transcript.header["diagnosis"] == "Control"


spoken_words = st.text("abcdé男孩", min_size=1, max_size=5)
markup_templates = st.sampled_from(
    ["{}", "&-{}", "&+{}", "{}@o", "<{}> [/]", "{} [: SECRET]", "{} [* SECRET]", "{}:", "“{}”"]
)
unspoken_markup = st.sampled_from(
    ["", "&=SECRET", "&*INV:SECRET", "[% SECRET (.) x]", "[+ SECRET]", "0SECRET", "www", "\x151_2\x15", "+...", ",",
     "[=! SECRET]", "&{l=SECRET", "\n%com:\tSECRET\n\tSECRET\n*PAR:\t", "\n@Comment:\tSECRET\n*PAR:\t", "\n\t"]
)  # fmt: skip


@given(st.lists(st.tuples(spoken_words, markup_templates, unspoken_markup), min_size=1, max_size=12))
def test_build_speech_row_excludes_markup_headers_and_labels(parts):
    line = " ".join(f"{form.format(word)} {extra}" for word, form, extra in parts)
    row = parse_transcript_text(
        make_chat(line, group="SECRET", corpus="SECRET", extra_lines="@Media:\tSECRET, audio\n")
    ).build_speech_row()
    assert row["participant"].replace(" .", "").split() == [word for word, _, _ in parts]


chat_fragments = st.sampled_from(
    [*"[]<>()&@*%:+-./_0x2|;\t\n \x15\x00a男", "*PAR:", "@ID:", "@G:", "@Eg", "@Bg:", "[x 9]", "\n*"]
)


@given(
    st.binary(max_size=200) | st.lists(chat_fragments, max_size=60).map(lambda fragments: "".join(fragments).encode()),
    st.booleans(),
)
def test_read_transcript_files_handles_arbitrary_bytes(data, is_chat):
    [result] = read_transcript_files([InputFile(Path("a.cha" if is_chat else "a.txt"), len(data), lambda: data)])
    with suppress(UserError):
        assert isinstance(result, str) or not set(result.build_speech_row()["dialogue"]) & set("[]<>()&@*%:+_\x15")


@pytest.mark.parametrize("line", ["a [x 999999999]", "a [x " + "9" * 5000 + "]", "<" * 40 + "a b" + "> [x 9]" * 40])
def test_read_chat_rejects_repetitions_over_word_limit(line):
    with pytest.raises(UserError, match="more than 100,000 words"):
        parse_main_tier(line)


def test_read_chat_rejects_repetitions_over_letter_limit():
    with pytest.raises(UserError, match="more than 1,000,000 letters"):
        parse_main_tier("a" * 500_000 + " [x 90000]")


def test_read_chat_parses_deeply_nested_groups():
    assert parse_main_tier("<" * 50_000 + "a" + "> [/]" * 50_000) == ("a", 0, 0, 50_000)


"""Tests of the CHAT reader and of the markup parser."""
