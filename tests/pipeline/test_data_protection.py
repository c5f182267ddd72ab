"""No command loses a user's file, readmits a withdrawn person, reveals a person to git or keeps a stale result."""

import shutil

import pandas as pd
import pytest

from tests.support.factories import make_sentence, write_files
from tests.support.pipeline_data import find_parquet_files
from tests.support.studies import Study, parse_executed_stages, run_command

pytestmark = pytest.mark.xdist_group("protection")
WORD_COUNT_METHOD = """
from pathlib import Path

import numpy as np

from cookietheft.methods.base import Fitted, Method
from cookietheft.methods.linear import fit_standardised, score_linear


class Counted(Method):
    def fit(self, data):
        return Fitted(fit_standardised(count_words(data), data.labels))

    def score(self, fitted, data):
        return score_linear(fitted.arrays, count_words(data))


def count_words(data):
    words = Path("data", "words" + ".txt").read_text().split()
    return np.array([[text.split().count(word) for word in words] for text in data.table["participant"]])
"""


def write_clinic(directory):
    """Write 20 participants' transcripts into clinic/, and their labels into clinic.csv."""
    rows = "".join(f"P{person:03},{'AD' if person % 2 else 'HC'},{60 + person}\n" for person in range(20))
    files = {f"clinic/P{person:03}.txt": make_sentence(person) for person in range(20)}
    write_files(directory, files | {"clinic.csv": f"id,diagnosis,age\n{rows}"})


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("protection")
    write_clinic(directory)
    options = "--corpus", directory / "clinic", "--labels", directory / "clinic.csv", "--methods", "tfidf"
    study = Study.create(directory / "study", None, *options)
    study("cookietheft", "run")
    study.commit()
    return study


@pytest.fixture
def study(finished_study, tmp_path):
    write_clinic(tmp_path)
    study = Study(shutil.copytree(finished_study.root, tmp_path / "study"))
    study("cookietheft", "locate", "../clinic", "../clinic.csv")
    return study


def list_used_files(study, corpus="clinic"):
    study("cookietheft", "run", f"parse@{corpus}")
    return set(pd.read_parquet(study.root / f"data/transcripts/{corpus}.parquet")["id"])


def append_text(path, text):
    path.write_text((path.read_text() if path.exists() else "") + text)


@pytest.mark.parametrize(
    "command",
    [
        "export --out ..",
        "predict data/models/clinic ../clinic/P001.txt --explain --page ../clinic.csv",
        "validate data/models/clinic --corpus ../clinic --labels ../clinic.csv --page ../clinic.csv",
        "validate data/models/clinic --corpus ../clinic --labels ../clinic.csv --recalibrate ../clinic.csv",
        "check --corpus ../clinic --labels ../clinic.csv --write-table ../clinic.csv",
    ],
)
def test_output_option_never_overwrites_input(study, command):
    expected = (study.root.parent / "clinic.csv").read_bytes()
    assert "clinic.csv exists" in study("cookietheft", *command.split(), expect_success=False)
    assert (study.root.parent / "clinic.csv").read_bytes() == expected


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("export", "data/export/clinic.csv"),
        ("predict data/models/clinic ../clinic/P001.txt --explain --page ../page.html", "../page.html"),
        ("validate data/models/clinic --corpus ../clinic --labels ../clinic.csv", "validation.html"),
    ],
)
def test_output_is_replaced_until_the_user_edits_it(study, command, output):
    for _ in range(2):
        study("cookietheft", *command.split())
    append_text(study.root / output, "my notes\n")
    assert "not an unmodified output" in study("cookietheft", *command.split(), expect_success=False)


def test_run_keeps_user_files_in_output_directories(study):
    write_files(study.root, {"metrics/figures/clinic-flowchart.svg": "mine", "data/models/clinic/notes.txt": "mine"})
    study.edit_params(lambda params: params["methods"]["tfidf"].update(c=9))
    assert "notes.txt is inside" in study("cookietheft", "run", expect_success=False)
    (study.root / "data/models/clinic/notes.txt").rename(study.root / "data/notes.txt")
    assert "report" in parse_executed_stages(study("cookietheft", "run"))
    write_files(study.root, {"metrics/tables/notes.csv": "mine"})
    study("dvc", "checkout", "--force", "report")
    user_files = "figures/clinic-flowchart.svg", "tables/notes.csv"
    assert {(study.root / "metrics" / name).read_text() for name in user_files} == {"mine"}


def test_forget_deletes_exactly_the_derived_files(study):
    explain = "predict", "data/models/clinic", "../clinic/P007.txt", "--explain", "--page"
    for arguments in (("export",), ("export", "--out", "data/stats"), (*explain, "data/P007.html")):
        study("cookietheft", *arguments)
    study("cookietheft", *explain, "../outside.html")
    user_files = {"data/export/analysis.R": "mine", "explanation.html": "mine", "data/models/clinic/notes.txt": "mine"}
    user_files["metrics/tables/clinic-cohort.tex"] = "mine"
    write_files(study.root, user_files)
    study("cookietheft", "check", "--corpus", "../clinic", "--labels", "../clinic.csv", "--write-table", "data/t.csv")
    study("dvc", "exp", "run", "--queue", "--name", "queued-run", "-S", "methods.tfidf.c=3")
    output = study("cookietheft", "forget", "P007", expect_success=False)
    assert "outside.html: the file was derived from this study" in output
    assert "notes.txt: this study has no record" in output
    assert "clinic-cohort.tex: the file was derived" in output and "t.csv: the file was derived" in output
    assert all((study.root / name).read_text() == "mine" for name in user_files)
    derived = "data/P007.html data/stats/clinic.csv data/export/clinic.csv data/models/clinic/arrays.npz"
    assert not [name for name in [*derived.split(), "metrics/report.html"] if (study.root / name).exists()]
    assert "queued-run" in study("dvc", "queue", "status")


@pytest.mark.parametrize("is_copied_first", [True, False])
def test_run_rejects_corrected_copy_of_withdrawn_speech(study, is_copied_first):
    def copy_transcript():
        write_files(study.root.parent, {"clinic/P041.txt": f"corrected {make_sentence(7).partition(' ')[2]}"})
        append_text(study.root.parent / "clinic.csv", "P041,AD,67\n")

    steps = [copy_transcript, lambda: study("cookietheft", "forget", "P007")]
    for step in steps if is_copied_first else reversed(steps):
        step()
    assert "P041.txt is a near-duplicate" in study("cookietheft", "run", "parse", expect_success=False)
    study("cookietheft", "forget", "P041")
    assert list_used_files(study).isdisjoint({"P007.txt", "P041.txt"})


@pytest.mark.parametrize("is_same_person", [True, False])
def test_add_rejects_withdrawn_name_in_another_corpus(study, is_same_person):
    files = {
        f"{'AD' if person % 2 else 'HC'}/P{person}_delayed.txt": make_sentence(-person - 50) for person in range(20)
    }
    command = "cookietheft", "add", "--corpus", write_files(study.root.parent / "delayed", files), "--methods", "tfidf"
    study("cookietheft", "forget", "P007")
    assert "AD/P7_delayed.txt has the id or file name" in study(*command, expect_success=False)
    if is_same_person:
        study(*command, "--exclude", "P7_delayed")
    else:
        append_text(study.root / "data/exclude.txt", "keep: P7_delayed\n")
        study(*command)
    assert ("AD/P7_delayed.txt" in list_used_files(study, "delayed")) != is_same_person
    assert "P007.txt" not in list_used_files(study)


def test_run_rejects_new_visit_after_speaker_id_is_set(study):
    study("cookietheft", "forget", "P007")
    (study.root.parent / "clinic/P007.txt").unlink()
    assert len(list_used_files(study)) == 19
    write_files(study.root.parent / "clinic", {f"P{person:03}_v2.txt": make_sentence(person + 50) for person in (6, 7)})
    append_text(study.root.parent / "clinic.csv", "P006_v2,HC,67\nP007_v2,AD,68\n")
    study.edit_params(lambda params: params["corpora"]["clinic"].update(speaker_id=r"^(P\d+)"))
    output = study("cookietheft", "run", "parse", expect_success=False)
    assert "P007_v2.txt has the id or file name" in output and "P006_v2" not in output


def test_clone_purges_its_caches_on_receiving_a_withdrawal(study, tmp_path):
    run_command("git", "clone", "--quiet", study.root, tmp_path / "clone")
    clone = Study(tmp_path / "clone")
    clone("cookietheft", "locate", "../clinic", "../clinic.csv")
    assert len(list_used_files(clone)) == 20 and find_parquet_files(clone.root / ".dvc/cache", make_sentence(7))
    study("cookietheft", "forget", "P007")
    study.commit()
    clone("git", "pull", "--quiet")
    shutil.copy(study.root / "data/exclude.txt", clone.root / "data")
    assert "has a new withdrawal" in clone("dvc", "repro", "parse", expect_success=False)
    assert len(list_used_files(clone)) == 19 and not find_parquet_files(clone.root, make_sentence(7))


def test_git_tracks_metrics_but_not_cohort_tables(study):
    assert "age" in (study.root / "metrics/tables/clinic-cohort.csv").read_text().lower()
    report = (study.root / "metrics/report.html").read_text()
    study("dvc", "exp", "run", "-S", "methods.tfidf.c=100")
    changed = [line[3:] for line in study("git", "status", "--porcelain").splitlines()]
    assert "metrics/summary.json" in changed and len(changed) <= 7
    assert "clinic.tfidf" in study("dvc", "metrics", "diff") and "index.html" in study("dvc", "plots", "diff")
    study.commit()
    objects = study.read_git_objects()
    assert b"mean (SD)" not in objects and b"<svg" not in objects
    study("git", "checkout", "--quiet", "HEAD~1")
    study("dvc", "checkout", "report")
    assert (study.root / "metrics/report.html").read_text() == report


def test_init_keeps_speaker_names_out_of_git(tmp_path):
    turns = "Dr Silva: tell me.\nMaria Costa: {}.\n"
    files = {f"{'AD' if index % 2 else 'HC'}/{index}.txt": turns.format(make_sentence(index)) for index in range(20)}
    write_files(tmp_path / "c", files)
    options = "--speakers", "Dr Silva,Maria Costa,Patient", "--participant", "Maria Costa", "--methods", "tfidf"
    study = Study.create(tmp_path / "study", None, "--corpus", tmp_path / "c", *options)
    study.edit_params(lambda params: params["corpora"]["c"].update(participant="Maria Costa"))
    assert "contains a speaker's name" in study("dvc", "repro", "parse", expect_success=False)
    assert len(list_used_files(study, "c")) == 20
    assert set(pd.read_parquet(study.root / "data/transcripts/c.parquet")["words"]) == {30}
    study.commit()
    objects = study.read_git_objects()
    assert b"Patient" in objects and not [name for name in (b"Silva", b"Maria") if name in objects]
    (study.root / "data/speaker-names.json").unlink()
    assert "get data/speaker-names.json from a co-author" in study("cookietheft", "run", expect_success=False)


@pytest.mark.parametrize("change", ["label", "parameter"])
def test_stage_rejects_input_that_changed_after_its_stamp(study, change):
    study("cookietheft", "run", "stamp")
    if change == "label":
        labels = study.root.parent / "clinic.csv"
        labels.write_text(labels.read_text().replace("P003,AD", "P003,HC"))
    else:
        study.edit_params(lambda params: params["corpora"]["clinic"].update(where="age>62"))
    output = study("dvc", "repro", "--force", "--single-item", "parse@clinic", expect_success=False)
    assert "have changed since the stamp stage ran" in output


def test_stage_rejects_input_that_is_edited_and_restored_while_it_runs(study):
    edit = 'def count_words(data):\n    subprocess.run(["touch", "data/words.txt"])'
    method = "import subprocess\n" + WORD_COUNT_METHOD.replace("def count_words(data):", edit)
    write_files(study.root, {"methods/counted.py": method, "data/words.txt": "boy girl"})
    study("cookietheft", "add", "--methods", "counted")
    assert "words.txt changed while the evaluate stage was running" in study("cookietheft", "run", expect_success=False)


def test_custom_method_depends_on_file_outside_its_directory(study):
    write_files(study.root, {"methods/counted.py": WORD_COUNT_METHOD, "data/words.txt": "boy girl"})
    study("cookietheft", "add", "--methods", "counted", "--fit", "counted")
    study("cookietheft", "run")
    assert not parse_executed_stages(study("cookietheft", "run"))
    write_files(study.root, {"data/words.txt": "jar sink"})
    predict = "cookietheft", "predict", "data/models/clinic", "../clinic/P001.txt"
    assert "data/words.txt has changed" in study(*predict, expect_success=False)
    assert {"evaluate_text@clinic-counted", "fit@clinic"} <= parse_executed_stages(study("cookietheft", "run"))
    study(*predict)


def test_custom_method_depends_on_directory_listing(study):
    reader = 'Path("data", "words" + ".txt").read_text().split()'
    method = WORD_COUNT_METHOD.replace(reader, '[path.stem for path in sorted(Path("data/words").glob("*"))]')
    write_files(study.root, {"methods/counted.py": method, "data/words/boy": ""})
    study("cookietheft", "add", "--methods", "counted")
    study("cookietheft", "run", "evaluate_text@clinic-counted")
    write_files(study.root, {"data/words/girl": ""})
    output = study("cookietheft", "run", "evaluate_text@clinic-counted")
    assert parse_executed_stages(output) == {"evaluate_text@clinic-counted"}
