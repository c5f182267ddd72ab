"""Tests of reading tables, assigning roles to their columns, and parsing their cells."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import cookietheft
from cookietheft.errors import UserError
from cookietheft.runtime import spreadsheets
from cookietheft.transcripts.read import TRANSCRIPT_SUFFIXES
from tests.support.factories import load_corpus, make_chat, make_sentence, write_files


@pytest.fixture
def corpus_loader(tmp_path):
    """A function that loads a corpus of four transcripts, given the text of its label table."""
    directory = write_files(tmp_path / "c", {f"{name}.txt": make_sentence(name) for name in range(1, 5)})
    return lambda text, **options: load_corpus(
        directory, labels=write_files(tmp_path, {"l.csv": text}) / "l.csv", **options
    )


@pytest.mark.parametrize(
    ("rows", "option", "heading"),
    [
        ("file,dx,later 1,AD,AD 2,HC,AD 3,HC,HC 4,AD,AD", "label_column", "dx"),
        ("file,status,group 1,1,2 2,0,2 3,0,1 4,1,1", "label_column", "status"),
        ("file,smoker,ill 1,0,1 2,1,0 3,0,0 4,1,1", "label_column", "ill"),
        ("id,subject,label 1,2,HC 2,1,AD 3,4,AD 4,3,HC", "file_column", "subject"),
        ("No.,subject,label 1,a,AD 2,b,HC 3,c,HC 4,d,AD", "file_column", "No."),
        ("file,subject,patient,label 1,a,a,AD 2,b,c,HC 3,b,d,HC 4,e,a,AD", "person_column", "subject"),
    ],
)
def test_ambiguous_columns_require_option(corpus_loader, rows, option, heading):
    with pytest.raises(UserError, match="--" + option.replace("_", "-")):
        corpus_loader(rows.replace(" ", "\n"))
    assert corpus_loader(rows.replace(" ", "\n"), **{option: heading}).table["label"].tolist() == [1, 0, 0, 1]


def test_consistent_label_columns_need_no_option(corpus_loader):
    corpus = corpus_loader("No.,PTID,group,Dx at entry\n1,1,2,AD\n2,2,1,HC\n3,4,2,AD\n4,3,1,HC\n", file_column="PTID")
    assert corpus.table["label"].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("mistyped_label", ["Contrl", "<b>HC</b>", "AD (mild)"])
def test_load_corpus_rejects_mistyped_label(corpus_loader, mistyped_label):
    with pytest.raises(UserError, match="4.txt: only this transcript has the label"):
        corpus_loader(f"file,label\n1,AD\n2,HC\n3,MCI\n4,{mistyped_label}\n")


def test_cases_option_distinguishes_0_5_from_5(corpus_loader):
    corpus = corpus_loader("file,label\n1,0.5\n2,0\n3,5\n4,0\n", cases="5")
    assert (corpus.table["id"].tolist(), corpus.exclusions[0][2]) == (["2.txt", "3.txt", "4.txt"], "0.5")


@pytest.mark.parametrize(
    ("heading", "cells", "expected", "unparsed_count"),
    [
        ("age", "71;6|72 anos|NA|8.05e1", [71, 72, None, 80.5], 0),
        ("age", "70|999|7O|65", [70, None, None, 65], 2),
        ("age", "1950|1948|19|1951", [None] * 4, 4),
        ("age", "70-79|60-69|70-79|80+", [None] * 4, 4),
        ("mmse", "25/30|31|0|-1", [25, None, 0, None], 2),
        ("education", "12|college|0|16 years", [12, None, 0, 16], 1),
        ("sex", "M|w|W|Male", ["male", "female", "female", "male"], 0),
        ("sex", "H|F|H|x", ["male", "female", "male", None], 1),
        ("sex", "1|2|1|2", [None] * 4, 4),
    ],
)
def test_read_demographics_reports_implausible_values(corpus_loader, heading, cells, expected, unparsed_count):
    rows = (f"{n}\t{'AD' if n % 2 else 'HC'}\t{cell}\n" for n, cell in enumerate(cells.split("|"), 1))
    corpus = corpus_loader(f"file\tlabel\t{heading}\n{''.join(rows)}")
    assert [None if pd.isna(value) else value for value in corpus.table[heading]] == expected
    assert [f"{heading} was not read for {unparsed_count} " in note for note in corpus.notes] == [True] * bool(
        unparsed_count
    )


@pytest.mark.parametrize(("name", "writer"), [("l.sav", "write_sav"), ("l.dta", "write_dta"), ("l.csv", "write_sav")])
def test_read_table_supports_spss_and_stata(tmp_path, name, writer):
    frame = pd.DataFrame({"id": [7.0, 12.0], "dx": [2, 1], "sex": [1, 2], "age": [71.5, np.nan]})
    codes = {"dx": {1: "Control", 2: "AD"}, "sex": {1: "male", 2: "female"}}
    getattr(pyreadstat, writer)(frame, tmp_path / name, variable_value_labels=codes)
    directory = write_files(tmp_path / "c", {"007.txt": make_sentence(1), "012.txt": make_sentence(2)})
    corpus = load_corpus(directory, labels=tmp_path / name)
    assert corpus.table[["label", "sex", "age"]].fillna(0).to_numpy().tolist() == [[1, "male", 71.5], [0, "female", 0]]
    assert not corpus.notes
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:150])
    with pytest.raises(UserError, match="is not a readable"):
        load_corpus(directory, labels=tmp_path / name)


def test_join_matches_each_visit_row_to_its_file(tmp_path):
    names = ["P1_v1", "P1_v2", "P2_v1", "P2_v2", "P3_v1", "P4_v1", "P5_v1", "P6_v1"]
    directory = write_files(tmp_path / "c", {f"{name}.txt": make_sentence(name) for name in names})
    rows = "subject,wave,label,mmse\nP1,2,AD,20\nP1,1,HC,28\nP2,1,HC,30\nP2,2,HC,29\nP3,1,AD,15\nP4,1,AD,16\n"
    rows += "P5,1,AD,17\nP6,1,HC,27\n"
    options = {"labels": write_files(tmp_path, {"l.csv": rows}) / "l.csv", "speaker_id": "^(.*)_"}
    table = load_corpus(directory, **options).table
    assert table[["label", "mmse"]].to_numpy().tolist()[:4] == [[0, 28], [1, 20], [0, 30], [0, 29]]
    write_files(tmp_path, {"l.csv": rows.replace("P2,2", "P2,later").replace("P2,1", "P2,first")})
    with pytest.raises(UserError, match="P2_v1.txt: in l.csv, no row of the participant has"):
        load_corpus(directory, **options)


def test_speech_table_groups_utterances_by_visit(tmp_path):
    turns = [("Interviewer", "and then"), ("Patient", "a boy falls"), ("Patient", "visit {}")]
    rows = [
        f"P{person},{visit},{speaker},{'AD' if person % 2 else 'HC'},{text.format(visit)}\n"
        for person in range(4)
        for visit in (1, 2)
        for speaker, text in turns
    ]
    table = load_corpus(write_files(tmp_path, {"a.csv": "id,session,who,label,text\n" + "".join(rows)}) / "a.csv").table
    assert table["speaker"].tolist() == ["P0", "P0", "P1", "P1", "P2", "P2", "P3", "P3"]
    assert table["dialogue"][3] == "and then . a boy falls . visit 2 ."


def test_speech_table_requires_option_for_short_rows_with_repeated_id(tmp_path):
    rows = "".join(f"P{n // 3},{'AD' if n // 3 % 2 else 'HC'},{make_sentence(n, 5)}\n" for n in range(12))
    path = write_files(tmp_path, {"a.csv": "id,label,text\n" + rows}) / "a.csv"
    with pytest.raises(UserError, match="if each row is an utterance"):
        load_corpus(path)
    row_counts = [len(load_corpus(path, **{option: "id"}).table) for option in ("file_column", "person_column")]
    assert row_counts == [4, 12]


def test_read_table_rejects_unclosed_quote_and_accepts_multiline_cell(tmp_path):
    rows = ["id,label,text", 'a,AD,"she says, well', "b,HC,a boy", 'c,AD,and falls"', "d,HC,a girl"]
    with pytest.raises(UserError, match="quotation mark in row 2"):
        load_corpus(write_files(tmp_path, {"a.csv": "\n".join(rows)}) / "a.csv")
    rows[2:4] = ['then, oh, dear, he falls"']
    assert len(load_corpus(write_files(tmp_path, {"a.csv": "\n".join(rows)}) / "a.csv").table) == 2


def test_read_table_enforces_cell_limit_for_csv(corpus_loader, monkeypatch):
    monkeypatch.setattr(spreadsheets, "MAX_CELLS", 100)
    with pytest.raises(UserError, match="limit of 100 cells"):
        corpus_loader("file,label\n1,AD\n2,HC\n3,AD\n4,HC\n" + "," * 150)


def test_utterance_table_includes_chat_timestamps(tmp_path):
    write_files(
        tmp_path, {"a.cha": make_chat("a (.) boy . \x151500_2750\x15\n*PAR:\tso", "AD"), "b.cha": make_chat("no", "HC")}
    )
    rows = load_corpus(tmp_path).build_utterance_table().fillna(-1).to_numpy().tolist()
    assert rows[:2] == [["a.cha", "INV", False, -1, -1, "tell me"], ["a.cha", "PAR", True, 1.5, 2.75, "a ... boy"]]


@pytest.mark.parametrize("suffix", [".md", ".text", ".lab", ".oga", ".m4v"])
def test_label_table_matches_file_with_any_suffix(tmp_path, suffix):
    file_suffix, table_suffix = (suffix, "") if suffix in TRANSCRIPT_SUFFIXES else (".txt", suffix)
    write_files(tmp_path, {f"c/p{n}{file_suffix}": make_sentence(n) for n in range(4)})
    write_files(tmp_path, {"l.csv": "file,label\n" + "".join(f"p{n}{table_suffix},{n % 2}\n" for n in range(4))})
    assert cookietheft.read_corpus(tmp_path / "c", labels=tmp_path / "l.csv")["label"].tolist() == [0, 1, 0, 1]
