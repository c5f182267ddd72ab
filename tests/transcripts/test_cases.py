"""Tests on synthetic, model-labelled files, one for each kind of transcript that users provide."""

import csv

import pytest

from cookietheft import UserError, read_transcript
from tests.support.factories import TESTS_DIRECTORY

CASES_DIRECTORY = TESTS_DIRECTORY / "cases" / "files"
with (CASES_DIRECTORY / "expected.tsv").open(encoding="utf-8") as file:
    ROWS = [row for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE) if row["participant_words"]]
EXPECTED_ERRORS = {
    "untagged-participant.txt": "has speaker labels, but line 1 has none",
    "salt.slt": "SALT",
    "ca-notation.txt": "Jefferson",
    "nurc.txt": "NURC",
    "question-answer.txt": r"\(P, R\); pass --participant",
}


def join_words(transcript, is_participant):
    utterances = [u for u in transcript.utterances if (u.speaker == transcript.participant) == is_participant]
    return " ".join(word.lower() for utterance in utterances for word in utterance.words)


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_read_transcript_detects_format_from_content(row, renamed, tmp_path):
    path = tmp_path / ("a.txt" if renamed else row["file"])
    path.write_bytes((CASES_DIRECTORY / row["file"]).read_bytes())
    participant = (
        row["note"].split(";")[0].removeprefix("participant=") if row["note"].startswith("participant=") else None
    )
    if row["file"] in EXPECTED_ERRORS:
        with pytest.raises(UserError, match=EXPECTED_ERRORS[row["file"]]):
            read_transcript(path, participant)
    elif row["file"] == "hallucination.txt":
        assert any("repeats one sentence 6 times" in warning for warning in read_transcript(path).warnings)
    else:
        transcript = read_transcript(path, participant)
        assert join_words(transcript, True) == row["participant_words"]
        assert join_words(transcript, False) == row["other_speakers_words"]


@pytest.mark.parametrize(
    ("name", "speakers"), [("whisperx-tags.txt", "SPEAKER_00, SPEAKER_01"), ("whispercpp-tags.txt", "0, SPEAKER 1")]
)
def test_read_transcript_requires_participant_for_numbered_speakers(name, speakers):
    with pytest.raises(UserError, match=speakers):
        read_transcript(CASES_DIRECTORY / name)


@pytest.mark.parametrize(
    ("name", "language", "key", "expected"),
    [
        ("false-fillers.txt", "pt", "fillers", 1),
        ("false-fillers.txt", None, "fillers", 1),
        ("false-fillers.txt", "en", "fillers", 3),
        ("bracket-fillers.txt", None, "fillers", 3),
        ("name-time-header.txt", None, "fillers", 1),
        ("worded-pauses.txt", None, "pauses", 3),
    ],
)
def test_read_transcript_counts_fillers_and_pauses(name, language, key, expected):
    assert read_transcript(CASES_DIRECTORY / name, language=language).build_speech_row()[key] == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("subtitle-cues.srt", [(0, 3.2), (3.2, 6.9), (7, 9)]),
        ("vtt-voice.vtt", [(1, 3), (3.5, 7)]),
        ("asr-json.json", [(0, 2), (2, 4)]),
        ("elan-eaf.eaf", [(0, 1.5), (2, 4), (4.5, 6)]),
        ("elan-tab.txt", [(0.5, 2), (2.4, 5), (5.5, 8)]),
        ("textgrid.TextGrid", [(0, 2), (2, 5), (5, 9)]),
        ("name-time-header.txt", [(1, None), (5, None), (12, None), (14, None)]),
        ("inline-times.txt", [(None, 3.1), (None, 8.4), (None, 9.9), (None, 15.2)]),
    ],
)
def test_read_transcript_parses_timestamps(name, expected):
    assert [(u.start, u.end) for u in read_transcript(CASES_DIRECTORY / name).utterances] == expected


def test_read_transcript_keeps_unknown_header_fields():
    other = read_transcript(CASES_DIRECTORY / "named-header.txt").header["other"]
    assert other == {"Participant": "Pat Doe", "Interviewer": "Sam Roe"}
