"""Loading transcripts and spreadsheets that follow clinicians' conventions."""

import subprocess

import pytest

from cookietheft.cli.inspection import format_inspection_text
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.study.create import create_study
from cookietheft.study.options import StudyOptions
from tests.support.factories import load_corpus, make_sentence, write_files


def write_clinic_corpus(directory, person_count=4):
    dialogues = {
        index: f"Doctor: What do you see?\nPatient: {make_sentence(index, 20)}.\n" for index in range(person_count)
    }
    write_files(
        directory, {f"{('HC', 'AD')[index % 2]}/{index}.txt": dialogue for index, dialogue in dialogues.items()}
    )
    return dialogues


def test_read_corpus_omits_impression_line_and_check_lists_speakers(tmp_path):
    dialogues = write_clinic_corpus(tmp_path)
    write_files(
        tmp_path, {"AD/1.txt": dialogues[1] + "Impression: word finding difficulty, consistent with dementia.\n"}
    )
    corpus = load_corpus(tmp_path)
    assert not corpus.table["dialogue"].str.contains("dementia").any()
    assert "Other speakers: DOCTOR (4)." in format_inspection_text(corpus)


def test_read_corpus_rejects_queried_diagnosis_unless_requested(tmp_path):
    write_files(tmp_path / "c", {f"p{index}.txt": make_sentence(index) for index in range(3)})
    write_files(tmp_path, {"t.csv": "id,dx,Yrs education\np0,HC,9\np1,AD,12\np2,?AD,16\n"})
    with pytest.raises(UserError, match=r"only this transcript has the label '\?AD'"):
        load_corpus(tmp_path / "c", labels=tmp_path / "t.csv")
    table = load_corpus(tmp_path / "c", labels=tmp_path / "t.csv", cases=["AD", "?AD"]).table
    assert table[["label", "education"]].to_numpy().tolist() == [[0, 9], [1, 12], [1, 16]]


def test_create_study_makes_git_ignore_data_files(tmp_path):
    write_clinic_corpus(tmp_path / "c", 24)
    create_study(study := tmp_path / "study", StudyOptions(corpus=CorpusSpec(path=tmp_path / "c"), methods=["tfidf"]))
    write_files(study, dict.fromkeys(["visits.xlsx", "new/Ann Roe.txt", "plots.R", "methods/mine.py"], "text"))
    status = subprocess.run(["git", "status", "--porcelain", "-uall"], cwd=study, capture_output=True, text=True)
    assert status.stdout.split() == ["??", "methods/mine.py", "??", "plots.R"]


def test_read_corpus_normalizes_site_spelling(tmp_path):
    write_files(tmp_path / "c", {f"p{index}.txt": make_sentence(index) for index in range(4)})
    write_files(tmp_path, {"t.csv": "id,dx,site\np0,HC,Nîmes\np1,AD,nîmes.\np2,HC,Ni\u0302mes\np3,AD,Ｎîmes\n"})
    assert set(load_corpus(tmp_path / "c", labels=tmp_path / "t.csv").table["site"]) == {"Nîmes"}
