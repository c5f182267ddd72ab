"""Tests on synthetic, model-labelled files that are easy to misparse. expected.tsv has the expected results."""

import csv
import json
import re
import shlex

import pandas as pd
import pytest

from cookietheft import UserError, read_corpus, read_transcript
from tests.support.factories import TESTS_DIRECTORY
from tests.support.studies import run_command

CASES_DIRECTORY = TESTS_DIRECTORY / "cases" / "misread"
with (CASES_DIRECTORY / "expected.tsv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
EXPECTED_ERRORS = {
    "overlap-brackets/turns.tsv": "overlapping speech with square brackets",
    "quoted-questions/interview.txt": "marks turns without speaker labels.*--monologue",
    "cloud-json/aws.json": "JSON, but not Whisper's",
}


def parametrize_cases(command):
    return pytest.mark.parametrize(
        "row", [row for row in ROWS if row["how"].startswith(command)], ids=lambda row: row["path"]
    )


@parametrize_cases("read_transcript")
def test_read_transcript_returns_expected_words_or_error(row):
    participant = row["how"].partition("participant=")[2] or None
    if row["path"] in EXPECTED_ERRORS:
        assert "refuse" in row["right"]
        with pytest.raises(UserError, match=EXPECTED_ERRORS[row["path"]]):
            read_transcript(CASES_DIRECTORY / row["path"], participant)
        return
    transcript = read_transcript(CASES_DIRECTORY / row["path"], participant)
    actual_words = [
        word.lower() for u in transcript.utterances if u.speaker == transcript.participant for word in u.words
    ]
    assert " ".join(actual_words) == row["right"].split(" || ")[0].removeprefix("words=")


@parametrize_cases("check")
def test_check_reports_expected_counts(row):
    counts = json.loads(
        run_command("cookietheft", *shlex.split(row["how"]), "--json", cwd=CASES_DIRECTORY / row["path"])
    )
    assert " ".join(f"{key}={counts[key]}" for key in ("speakers", "cases", "controls")) == row["right"]


@pytest.mark.parametrize(("language", "expected_count"), [("de", 1029), ("cs", 434)])
def test_monologue_keeps_all_words_outside_brackets(public_data, language, expected_count):
    path = public_data / "merlin" / f"{language}.csv"
    label_options = {"label_column": "level", "cases": "A1,A2", "controls": "B1,B2,C1"}
    label_options |= {"cases": "A2", "controls": "B1,B2"} if language == "cs" else {}
    table = read_corpus(path, language=language, monologue=True, **label_options).set_index("file")
    assert len(table) == expected_count
    for name, text in pd.read_csv(path, dtype=str).set_index("id")["text"][table.index].items():
        expected_letters = re.findall(r"[^\W_]", re.sub(r"(?<!:-)\([^()]*\)", "", text))
        actual_letters = iter(table.at[name, "participant"])
        assert all(letter in actual_letters for letter in expected_letters), name
