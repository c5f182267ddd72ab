"""Tests of input validation. Each case is a minimal invalid input, keyed by the expected error message."""

import io
import os
import subprocess
import zipfile
from pathlib import Path
from typing import override

import numpy as np
import openpyxl
import pytest

from cookietheft import UserError, read_corpus, read_transcript
from cookietheft.corpora.translations import apply_translations
from cookietheft.evaluation.folds import make_folds
from cookietheft.methods.base import Dataset, Fitted, Method
from cookietheft.methods.fitting import compute_predictions
from cookietheft.params import CVConfig
from cookietheft.runtime import files, privacy
from cookietheft.study.artifacts import read_word_vectors
from cookietheft.transcripts.transcript import Transcript
from tests.support.factories import make_chat, make_sentence, make_table, write_files


def make_zip(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def make_workbook(**sheets):
    workbook, data = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(data)
    return data.getvalue()


def make_textgrid(*names, interval_count=1):
    tiers = "".join(
        f'"IntervalTier"\n"{name}"\n0\n999\n{interval_count}\n{index}\n{index + 1}\n"the boy falls"\n'
        for index, name in enumerate(names)
    )
    return f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n999\n<exists>\n{len(names)}\n{tiers}'


EAF_TEMPLATE = """<?xml version="1.0"?>{}<ANNOTATION_DOCUMENT>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t" TIME_VALUE="0"/></TIME_ORDER>
<TIER TIER_ID="PAR"><ALIGNABLE_ANNOTATION ANNOTATION_ID="a" TIME_SLOT_REF1="t" TIME_SLOT_REF2="t">
<ANNOTATION_VALUE>{}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></TIER><TIER TIER_ID="x" PARENT_REF="PAR"/>
</ANNOTATION_DOCUMENT>"""
CUE_TIMING = "00:00:01.000 --> 00:00:02.000\n"
INVALID_TRANSCRIPTS = {
    "table has no header row": ("a.txt", "0\t10\tthe boy\n10\t20\tfalls"),
    "more or fewer cells": ("a.txt", "speaker,text\nPAR,the boy,falls\nINV,yes"),
    "no CHAT utterances": ("a.cha", "the boy falls"),
    "not with a speaker code and a colon": ("a.cha", make_chat("a boy", extra_lines="*PAR the boy falls .\n")),
    "damaged ELAN": ("a.eaf", EAF_TEMPLATE.format("<!DOCTYPE ANNOTATION_DOCUMENT>", "the boy falls")),
    "the tier PAR has no speech": ("a.eaf", EAF_TEMPLATE.format("", "001")),
    "SALT notation": ("a.slt", "the boy falls"),
    "not of one recording's turns": ("a.tsv", "the boy falls"),
    "speaker changes without speaker labels": ("a.txt", "tell me [SPEAKER_TURN] the boy falls"),
    "overlapping speech": ("a.txt", "PAR: the boy [falls down]\nINV:         [yes he does]"),
    "a header or a turn": ("a.txt", "Zork: the boy is on the stool\nthe boy is on the stool\nand he falls."),
    "field between turns": (
        "a.txt",
        "INV: tell me.\nPAR: the boy falls.\nroom and floor: 12\nINV: yes.\nPAR: that is all.",
    ),
    "column after the speech": ("a.txt", "INV: tell me.\nPAR: the boy falls\tcode\nINV: yes.\nPAR: that is all."),
    "damaged TextGrid": ("a.TextGrid", make_textgrid("PAR", interval_count=3)),
    "more than 100 tiers": ("a.TextGrid", make_textgrid(*(f"t{number}" for number in range(101)))),
    "speech tiers are ambiguous": ("a.TextGrid", make_textgrid("words", "text")),
    "is JSON, but not": ("a.json", '{"segments": [{"text": 7, "start": []}]}'),
    "labels only one speaker": ("a.vtt", f"WEBVTT\n\n{CUE_TIMING}tell me\n\n{CUE_TIMING}<v Ana>the boy falls\n"),
    "larger than the limit": ("a.txt", "boy " * (2 << 20)),
}


@pytest.mark.parametrize("message", INVALID_TRANSCRIPTS)
def test_read_transcript_rejects_invalid_file(tmp_path, message):
    name, content = INVALID_TRANSCRIPTS[message]
    with pytest.raises(UserError, match=message):
        read_transcript(write_files(tmp_path, {name: content}) / name)


CORPUS_FILES = {f"c/{group}/{name}.txt": make_sentence(name) for group, name in (("AD", "ann"), ("Control", "bob"))}
LABEL_ROWS = [["file", "label"], ["ann", "AD"], ["bob", "Control"]]
WORKBOOK_FILES = {"l.xlsx": make_workbook(one=LABEL_ROWS, two=[["file", "label", "age"], ["ann", "AD", 70]])}
TURN_ROWS = "".join(
    f"{name},{label},{speaker},{make_sentence(speaker, 4)}\n" for name, label in LABEL_ROWS[1:] for speaker in "xyxy"
)
INVALID_CORPORA = {
    "does not exist": ({}, {"labels": "absent.csv"}),
    "contains no transcripts": ({"empty/picture.png": b"\x89PNG"}, {"path": "empty"}),
    "more cells in row 3": ({"l.csv": "file,label\nann,AD\nbob,HC,x\n"}, {"labels": "l.csv"}),
    "require a table": ({}, {"label_column": "label"}),
    "no table or header has": ({}, {"person_column": "who"}),
    "in two classes; remove it from one class in --controls or --cases": ({}, {"cases": "AD", "controls": "AD"}),
    "matches no file or directory name": ({}, {"speaker_id": r"(\d{9})"}),
    "needs parentheses": ({}, {"speaker_id": "a"}),
    "not a regular expression": ({}, {"speaker_id": "("}),
    "transcripts are in Latin script": ({}, {"language": "zh"}),
    "no file has the task recall": ({}, {"task": "recall"}),
    "no file or person is named": ({}, {"exclude": "eve"}),
    "could mean": ({"c/Control/ann.txt": make_sentence(3)}, {"exclude": "ann"}),
    "has no sheet three": (WORKBOOK_FILES, {"labels": "l.xlsx", "sheet": "three"}),
    "sheets have different columns": (WORKBOOK_FILES, {"labels": "l.xlsx", "sheet": "one,two"}),
    "columns 2 and 3 have the same heading": (
        {"l.csv": "file,x,x\nann,AD,AD\nbob,HC,HC"},
        {"labels": "l.csv", "label_column": "x"},
    ),
    "a row for each turn": (
        {"t.csv": "label,speaker,text\n" + "AD,INV,tell me\nAD,PAR,a boy\n" * 2},
        {"path": "t.csv"},
    ),
    "alternates within a recording": ({"t.csv": "file,label,zork,text\n" + TURN_ROWS}, {"path": "t.csv"}),
    "not a complete zip": ({"c.zip": b"PK"}, {"path": "c.zip"}),
    "was excluded": (
        {"d/AD/a.cha": make_chat("a boy"), "d/Control/b.cha": make_chat("a girl"), "d/MCI/c.cha": make_chat("a jar")},
        {"path": "d", "exclude": ["a.cha", "b.cha"]},
    ),
}


@pytest.mark.parametrize("message", INVALID_CORPORA)
def test_read_corpus_rejects_invalid_input(tmp_path, monkeypatch, message):
    extra_files, options = INVALID_CORPORA[message]
    monkeypatch.chdir(write_files(tmp_path, CORPUS_FILES | extra_files))
    with pytest.raises(UserError, match=message):
        read_corpus(**{"path": "c"} | options)


@pytest.mark.parametrize(
    ("limit", "message", "call"),
    [
        ("runtime.files.MAX_FILES", "contains more than", lambda: read_corpus("c")),
        ("transcripts.formats.docx._MAX_UNCOMPRESSED_BYTES", "expands past", lambda: read_transcript("a.docx")),
        ("runtime.spreadsheets.MAX_TABLE_BYTES", "expands past", lambda: read_corpus("c", labels="l.xlsx")),
    ],
)
def test_readers_enforce_size_limits(tmp_path, monkeypatch, limit, message, call):
    monkeypatch.chdir(
        write_files(tmp_path, CORPUS_FILES | WORKBOOK_FILES | {"a.docx": make_zip({"word/document.xml": "<a/>"})})
    )
    monkeypatch.setattr(f"cookietheft.{limit}", len(WORKBOOK_FILES["l.xlsx"]) if "TABLE" in limit else 1)
    with pytest.raises(UserError, match=message):
        call()


def read_lines(data):
    return list(files.stream_lines("a", lambda: io.BytesIO(data)))


def read_corrupt_zip_member():
    archive = zipfile.ZipFile(io.BytesIO(make_zip({"a": "the boy"}).replace(b"the boy", b"the toy")))
    return list(files.stream_lines("a", lambda: archive.open("a")))


def read_vectors(text):
    return read_word_vectors(write_files(Path(), {"v": text}) / "v", {"a", "b"})


def make_test_folds(config, **columns):
    return make_folds(make_table([""] * 12, [0, 1] * 6).assign(**columns), config)


class DivergedMethod(Method):
    @override
    def score(self, fitted, data):
        return np.array([np.nan])


INVALID_CALLS = {
    "a line past the limit": lambda: read_lines(b"a" * files.MAX_LINE_LENGTH),
    "not text in one encoding": lambda: read_lines(b"the boy\n" * 9000 + b"\xff"),
    "damaged or encrypted": read_corrupt_zip_member,
    "cannot be read": lambda: read_transcript("absent.txt"),
    "not a regular file": lambda: read_transcript(os.devnull),
    "NOBODY": lambda: read_transcript(write_files(Path(), {"a.cha": make_chat("a boy")}) / "a.cha", "NOBODY"),
    "has no speech": lambda: Transcript([]).build_speech_row(),
    "v: line 2 is invalid": lambda: read_vectors("a 1 2\nb 1 2 3"),
    "no vector for any word": lambda: read_vectors("c 1 2"),
    "0: the transcript has no translation": lambda: apply_translations(make_table([""], [1]), Path("c"), "en"),
    "diverged": lambda: compute_predictions(DivergedMethod(), Fitted({}), Dataset(make_table([""], [1]))),
    "cv.folds is 13, but there are only 12": lambda: make_test_folds(CVConfig(folds=13)),
    "no labelled official test set": lambda: make_test_folds(CVConfig(split="official")),
    "on both sides": lambda: make_test_folds(
        CVConfig(split="official"), partition=["train"] * 6 + ["test"] * 6, group=[*range(11), 1]
    ),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_user_error(tmp_path, monkeypatch, message):
    monkeypatch.chdir(write_files(tmp_path, CORPUS_FILES))
    with pytest.raises(UserError, match=message):
        INVALID_CALLS[message]()


def test_git_ignore_validation_rejects_unignored_patient_data(tmp_path):
    study = (
        write_files(tmp_path, {"study/.gitignore": "/data/\n", "study/data/c/a": "", "study/c/a": "", "c/a": ""})
        / "study"
    )
    subprocess.run(["git", "init", "--quiet", study], check=True)
    (study / "link").symlink_to(tmp_path)
    for safe_path in (Path("data/c"), tmp_path / "c"):
        privacy.validate_input_git_ignored(safe_path, study)
    for path, message in (
        ("c", "git does not ignore c"),
        ("link/c", "git does not ignore link/c"),
        ("..", "the study is inside"),
    ):
        with pytest.raises(UserError, match=message):
            privacy.validate_input_git_ignored(Path(path), study)
    privacy.validate_output_git_ignored(study / "data/page.html", "--page")
    with pytest.raises(UserError, match="holds patient data"):
        privacy.validate_output_git_ignored(study / "page.html", "--page")
