"""Excluded participants stay excluded from a study, and no one else is excluded with them."""

import random
import shutil

import pandas as pd
import pytest

from cookietheft.corpora.loader import read_corpus
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.study.create import create_study, extend_study
from cookietheft.study.exclusions.resolver import AmbiguousExclusionError, ExclusionResolver
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.withdrawal import withdraw_participants
from tests.support.factories import load_corpus, make_sentence, write_files
from tests.support.studies import Study, run_command

PERSON_BY_FILE = {file: 33 - file for file in range(1, 25)} | {25: 13, 26: 13}
"""File 20 is person 13's, as are files 25 and 26. File 13 is person 20's."""
LABELS = {file: "AD" if file % 2 else "HC" for file in PERSON_BY_FILE} | {25: "HC", 26: "MCI"}


@pytest.fixture
def spec(tmp_path):
    rows = "file,participant,label\n" + "".join(
        f"{file},{PERSON_BY_FILE[file]},{LABELS[file]}\n" for file in PERSON_BY_FILE
    )
    write_files(tmp_path, {f"c/{file}.txt": make_sentence(file) for file in PERSON_BY_FILE} | {"l.csv": rows})
    return CorpusSpec(path=tmp_path / "c", labels=tmp_path / "l.csv")


@pytest.fixture
def root(tmp_path, spec):
    create_study(tmp_path / "study", StudyOptions(corpus=spec, methods="tfidf", exclude=["1.txt"]))
    return tmp_path / "study"


def list_absent_files(root, name="c"):
    return sorted(set(PERSON_BY_FILE) - {int(file[:-4]) for file in read_included_table(root, name)["id"]})


def read_included_table(root, name="c"):
    params_file = ParamsFile.read(root)
    resolver = ExclusionResolver(root, params_file.params)
    excluded = resolver.resolve()[name]
    resolver.save()
    return read_corpus(params_file.get_corpus_spec(name), excluded).table


def append_line(root, line):
    with (root / "data/exclude.txt").open("a") as file:
        file.write(f"{line}\n")


def test_withdrawal_excludes_all_visits_of_one_participant_only(root):
    with pytest.raises(UserError, match="20 could mean 20.txt or 13.txt"):
        withdraw_participants(root, ["20"], None)
    assert withdraw_participants(root, ["20.txt"], None).files == ["c: 20.txt", "c: 25.txt", "c: 26.txt"]
    assert list_absent_files(root) == [1, 20, 25, 26]


def test_withdrawal_accepts_already_excluded_file(root):
    assert withdraw_participants(root, ["26.txt"], None).files == ["c: 20.txt", "c: 25.txt", "c: 26.txt"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("first", ["add", "forget"])
def test_exclusions_apply_to_same_files_under_another_corpus_name(root, spec, zipped, first):
    path = shutil.make_archive(root.parent / "c", "zip", spec.path) if zipped else spec.path
    second_spec = CorpusSpec(path=path, labels=spec.labels, cases="AD,MCI")
    steps = [
        lambda: extend_study(root, StudyOptions(corpus=second_spec, methods="tfidf")),
        lambda: withdraw_participants(root, ["20.txt"], "c"),
    ]
    for step in steps if first == "add" else steps[::-1]:
        step()
    assert list_absent_files(root, "c_2") == [1, 20, 25, 26]


def test_clone_fails_without_current_exclusion_list(root, tmp_path):
    clone = tmp_path / "clone"
    run_command("git", "clone", "--quiet", root, clone)
    for _ in range(2):
        assert "get that file from a co-author" in run_command("cookietheft", "run", cwd=clone, expect_success=False)
    shutil.copy(root / "data/exclude.txt", clone / "data")
    assert list_absent_files(clone) == [1, 26]

    withdraw_participants(root, ["person:13"], None)
    Study(root).commit()
    run_command("git", "pull", "--quiet", cwd=clone)
    with pytest.raises(UserError, match="does not list"):
        list_absent_files(clone)
    assert b"20.txt" not in Study(root).read_git_objects()


def test_exclusion_list_accepts_manual_edits(root):
    (root / "data/exclude.txt").write_text("2.txt\nc: person:30\n")
    assert list_absent_files(root) == [2, 3, 26]
    (root / "data/exclude.txt").write_text("")
    assert list_absent_files(root) == [26]
    assert not (root / "exclusions.lock").exists()


def test_exclude_rejects_unknown_or_ambiguous_name(spec, tmp_path):
    with pytest.raises(UserError, match="no file or person is named 77"):
        create_study(tmp_path / "study", StudyOptions(corpus=spec, exclude=["77"]))
    directory = write_files(
        tmp_path / "r",
        {f"{c}/{n}_{v}.txt": make_sentence(f"{c}{n}{v}") for c in ("AD", "HC") for n in "123" for v in "12"},
    )
    with pytest.raises(UserError, match="could mean"):
        load_corpus(directory, ["2"], speaker_id="^(.)")
    assert [name for name, *_ in load_corpus(directory, ["ad/2"], speaker_id="^(.)").exclusions] == [
        "AD/2_1.txt",
        "AD/2_2.txt",
    ]


def list_absent_participants(root, participants=range(20), name="c"):
    """Return the participants whose speech is in no transcript that the study reads."""
    speech = " ".join(read_included_table(root, name)["participant"])
    return [person for person in participants if make_sentence(person) not in speech]


@pytest.fixture
def directory_study(tmp_path):
    """A study of files with no ids, from which P007 has withdrawn."""
    write_files(
        tmp_path / "c", {f"{'Dementia' if n % 2 else 'Control'}/P{n:03}.txt": make_sentence(n) for n in range(20)}
    )
    create_study(root := tmp_path / "study", StudyOptions(corpus=CorpusSpec(path=tmp_path / "c"), methods="tfidf"))
    withdraw_participants(root, ["P007"], None)
    return root


def write_table(path, participants, make_text=make_sentence):
    path.write_text("label,text\n" + "".join(f"{'AD' if n % 2 else 'HC'},{make_text(n)}\n" for n in participants))


@pytest.fixture
def table_study(tmp_path):
    """A study of a table with no ids, from which row 7, person 5, has withdrawn."""
    write_table(tmp_path / "c.csv", range(20))
    create_study(root := tmp_path / "study", StudyOptions(corpus=CorpusSpec(path=tmp_path / "c.csv"), methods="tfidf"))
    withdraw_participants(root, ["row7"], None)
    return root


def test_withdrawal_persists_after_directory_and_file_rename(directory_study, tmp_path):
    (tmp_path / "c/Dementia").rename(tmp_path / "c/AD")
    assert list_absent_participants(directory_study) == [7]
    (tmp_path / "c/AD/P007.txt").rename(tmp_path / "c/AD/P099.txt")
    (tmp_path / "c/AD/P009.txt").rename(tmp_path / "c/AD/P007.txt")
    (tmp_path / "c/AD").rename(tmp_path / "c/Dementia")
    with pytest.raises(AmbiguousExclusionError, match="Dementia/P007.txt has the id or file name of"):
        read_included_table(directory_study)
    append_line(directory_study, "keep: P007.txt")
    assert list_absent_participants(directory_study) == [7]


def test_withdrawal_persists_after_correction_and_copy(directory_study, tmp_path):
    withdrawn_path = tmp_path / "c/Dementia/P007.txt"
    shutil.copy(withdrawn_path, withdrawn_path.with_name("P070.txt"))
    withdrawn_path.write_text(make_sentence(7) + " and more")
    assert list_absent_participants(directory_study) == [7]


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("P099", make_sentence(7) + " and more", "P099.txt is a near-duplicate"),
        ("P099", make_sentence(99), "may replace the missing speech"),
        ("P007", make_sentence(99), "has the id or file name"),
    ],
)
def test_resolver_reports_replaced_transcript_as_ambiguous(directory_study, tmp_path, name, text, expected_message):
    (tmp_path / "c/Dementia/P007.txt").unlink()
    write_files(tmp_path, {f"c/Dementia/{name}.txt": text})
    for _ in range(2):
        with pytest.raises(UserError, match=expected_message):
            read_included_table(directory_study)
    withdraw_participants(directory_study, [name], "c")
    assert len(read_included_table(directory_study)) == 19


def test_withdrawal_applies_to_second_entry_and_corrected_release(directory_study, tmp_path):
    extend_study(directory_study, StudyOptions(corpus=CorpusSpec(path=tmp_path / "c", times=False), name="again"))
    shutil.copytree(tmp_path / "c", tmp_path / "v2")
    for path in (tmp_path / "v2").rglob("*.txt"):
        path.write_text(path.read_text() + " okay")
    extend_study(directory_study, StudyOptions(corpus=CorpusSpec(path=tmp_path / "v2")))
    (tmp_path / "c/Dementia/P007.txt").write_text(make_sentence(7) + " and more")
    assert [list_absent_participants(directory_study, name=name) for name in ("c", "again", "v2")] == [[7]] * 3


def test_resolver_reports_renamed_and_corrected_visit_as_ambiguous(root, spec):
    withdraw_participants(root, ["20.txt"], None)
    (spec.path / "25.txt").unlink()
    (spec.path / "99.txt").write_text(make_sentence(25) + " and more")
    spec.labels.write_text(spec.labels.read_text().replace("25,13", "99,99"))
    with pytest.raises(UserError, match="99.txt is a near-duplicate"):
        read_included_table(root)


def test_extend_study_succeeds_after_withdrawn_file_is_deleted(root, spec):
    withdraw_participants(root, ["3.txt"], None)
    (spec.path / "3.txt").unlink()
    extend_study(root, StudyOptions(corpus=spec.model_copy(update={"times": False}), name="again"))
    assert list_absent_files(root, "again") == [1, 3, 26]


def test_withdrawal_persists_after_file_deletion_and_corpus_growth(directory_study, tmp_path):
    (tmp_path / "c/Dementia/P007.txt").unlink()
    assert list_absent_participants(directory_study) == [7]
    write_files(tmp_path, {"c/Control/P020.txt": make_sentence(20)})
    assert list_absent_participants(directory_study, range(21)) == [7]
    write_files(tmp_path, {"c/Dementia/restored.txt": make_sentence(7)})
    assert list_absent_participants(directory_study, range(21)) == [7]


@pytest.mark.parametrize("seed", range(10))
def test_withdrawal_persists_after_row_shuffle_and_deletion(table_study, tmp_path, seed):
    rng, participants = random.Random(seed), list(range(20))
    for _ in range(3):
        participants = rng.sample(participants, len(participants) - 1)
        write_table(tmp_path / "c.csv", participants)
        assert list_absent_participants(table_study) == sorted({5, *range(20)} - (set(participants) - {5}))


def test_withdrawal_does_not_transfer_to_row_with_same_number(table_study, tmp_path):
    write_table(tmp_path / "c.csv", [n for n in range(20) if n != 5])
    assert list_absent_participants(table_study) == [5]
    lock = (table_study / "exclusions.lock").read_text()
    withdraw_participants(table_study, ["row7"], None)
    assert list_absent_participants(table_study) == [5, 6] and lock != (table_study / "exclusions.lock").read_text()


def test_withdrawal_applies_to_reordered_table_in_clone(table_study, tmp_path):
    Study(table_study).commit()
    run_command("git", "clone", "--quiet", table_study, clone := tmp_path / "clone")
    shutil.copy(table_study / "data/exclude.txt", clone / "data")
    write_table(tmp_path / "c.csv", reversed(range(20)))
    assert list_absent_participants(clone) == [5]


def test_exclusion_of_copy_keeps_original(directory_study, tmp_path):
    write_files(tmp_path, {"c/Control/copy.txt": make_sentence(2)})
    append_line(directory_study, "copy.txt")
    assert len(read_included_table(directory_study)) == 19
    (tmp_path / "c/Control/copy.txt").unlink()
    assert list_absent_participants(directory_study) == [7]


def test_withdrawal_keeps_other_participant_with_same_short_answer(tmp_path):
    def make_text(person):
        return "I don't know" if person in (5, 8) else make_sentence(person)

    write_table(tmp_path / "c.csv", range(20), make_text)
    create_study(root := tmp_path / "study", StudyOptions(corpus=CorpusSpec(path=tmp_path / "c.csv"), methods="tfidf"))
    withdraw_participants(root, ["row7"], None)
    write_table(tmp_path / "c.csv", [8, 5, *range(9, 20)], make_text)
    with pytest.raises(AmbiguousExclusionError, match="c: row3 has the same speech"):
        read_included_table(root)
    withdraw_participants(root, ["row3"], "c")
    assert read_included_table(root).query("words < 5")["label"].tolist() == [0]


def test_withdrawal_excludes_new_visit_and_allows_orphaned_label_row(root, spec):
    withdraw_participants(root, ["person:13"], None)
    write_files(spec.path, {"27.txt": make_sentence(27)})
    spec.labels.write_text(spec.labels.read_text() + "27,13,HC\n")
    (spec.path / "20.txt").unlink()
    assert len(read_included_table(root)) == 22


def test_keep_line_never_readmits_withdrawn_speech(directory_study):
    append_line(directory_study, "keep: P007.txt")
    with pytest.raises(UserError, match="names no ambiguous transcript"):
        read_included_table(directory_study)


def test_run_rejects_unmatched_exclusion_line(directory_study):
    (directory_study / "data/exclude.txt").write_text("P0077\n")
    assert "'P0077' of data/exclude.txt matches no file" in Study(directory_study)(
        "cookietheft", "run", expect_success=False
    )


def test_parse_stage_excludes_withdrawn_speech_after_rename(directory_study, tmp_path):
    (tmp_path / "c/Dementia").rename(tmp_path / "c/AD")
    Study(directory_study)("dvc", "repro", "parse")
    files = pd.read_parquet(directory_study / "data/transcripts/c.parquet")["id"]
    assert len(files) == 19 and "AD/P007.txt" not in set(files)
