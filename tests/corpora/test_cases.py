"""Loading the synthetic clinical corpora in tests/cases/corpora, each of which is easy to misread."""

import json
import shutil
from pathlib import Path

import pytest

from cookietheft.errors import UserError
from tests.support.factories import TESTS_DIRECTORY, load_corpus, write_files
from tests.support.studies import run_command

CASES_DIRECTORY = TESTS_DIRECTORY / "cases" / "corpora"


def load_labelled_corpus(case, **options):
    return load_corpus(CASES_DIRECTORY / case / "transcripts", labels=CASES_DIRECTORY / case / "labels.csv", **options)


def count_records(corpus):
    """Return the numbers of cases, controls, speakers and excluded transcripts."""
    table = corpus.table
    return table["label"].sum(), (1 - table["label"]).sum(), table["speaker"].nunique(), len(corpus.exclusions)


def test_read_corpus_ignores_row_number_column():
    table = load_labelled_corpus("table-row-number").table
    assert sorted(int(name[:-4]) for name in table["id"][table["label"] == 1]) == [2, 4, 6, 8, 10, 12]


def test_read_corpus_requires_mapping_for_three_numeric_codes():
    for options in ({}, {"controls": "0"}):
        with pytest.raises(UserError, match="codes 0, 1, 2; .* --cases"):
            load_labelled_corpus("table-three-codes", **options)
    assert count_records(load_labelled_corpus("table-three-codes", cases="2", controls="0")) == (5, 7, 12, 6)


def test_read_corpus_reports_numeric_sex_and_reads_mmse():
    corpus = load_labelled_corpus("table-demographics")
    assert corpus.table.groupby("label")["mmse"].mean().tolist() == [29, 20]
    assert corpus.table["sex"].isna().all()
    assert [note[:35] for note in corpus.notes] == ["sex was not read for 12 transcripts"]


def test_read_corpus_skips_date_as_age_and_reads_m_beside_h_as_female():
    corpus = load_labelled_corpus("dates-as-ages")
    table = corpus.table.set_index("id")
    assert table["age"].isna().all() and "age was not read for 12" in corpus.notes[0]
    assert table["sex"][["r0.txt", "r2.txt"]].tolist() == ["male", "female"]


def test_read_corpus_merges_utterance_rows():
    corpus = load_corpus(CASES_DIRECTORY / "table-utterance-rows/corpus.csv")
    assert count_records(corpus) == (6, 6, 12, 0)
    first_row = corpus.table.iloc[0]
    assert first_row["interviewer"] == "What do you see ."
    assert first_row["participant"] == "a girl holds the tap . his sister drops the towel ."


def test_read_corpus_selects_task_by_file_name():
    corpus = load_labelled_corpus("process-layout", speaker_id="^(.*)__", task="CTD")
    assert count_records(corpus) == (6, 6, 12, 24)
    assert corpus.table["id"].str.endswith("CTD.txt").all()


def test_read_corpus_detects_person_column_with_unknown_heading():
    with pytest.raises(UserError, match="--person-column 'UID'"):
        load_corpus(CASES_DIRECTORY / "person-column/corpus.csv")
    assert count_records(load_corpus(CASES_DIRECTORY / "person-column/corpus.csv", person_column="uid")) == (
        12,
        12,
        12,
        0,
    )


def test_read_corpus_detects_person_id_after_date():
    with pytest.raises(UserError, match="repeat visits"):
        load_corpus(CASES_DIRECTORY / "person-after-date/transcripts")
    assert count_records(load_corpus(CASES_DIRECTORY / "person-after-date/transcripts", speaker_id=r"_(P\d+)")) == (
        12,
        12,
        12,
        0,
    )


def test_read_corpus_ignores_sex_column_as_label():
    with pytest.raises(UserError, match=r"--controls .*labels found: 1, 2"):
        load_labelled_corpus("label-column", cases="1")
    assert count_records(load_labelled_corpus("label-column", cases="1", controls="2"))[:2] == (5, 11)


def test_read_corpus_labels_by_nearest_directory(tmp_path):
    directory = CASES_DIRECTORY / "outer-folder/transcripts"
    for path in (directory, shutil.make_archive(tmp_path / "c", "zip", directory)):
        assert count_records(load_corpus(path)) == (6, 6, 12, 6)
    assert count_records(load_corpus(directory, cases="Dementia")) == (12, 6, 18, 0)


def test_read_corpus_rejects_stray_quote():
    with pytest.raises(UserError, match="quotation mark in row 16"):
        load_corpus(CASES_DIRECTORY / "stray-quote/corpus.tsv")


def test_read_corpus_requires_sheet_for_two_sheets():
    with pytest.raises(UserError, match="on the sheets") as error_info:
        load_corpus(CASES_DIRECTORY / "two-sheets/corpus.xlsx")
    sheets = str(error_info.value).split("sheets ")[1].split(";")[0]
    assert count_records(load_corpus(CASES_DIRECTORY / "two-sheets/corpus.xlsx", sheet=sheets)) == (12, 12, 24, 0)


def test_read_corpus_merges_exports_of_one_recording():
    corpus = load_corpus(CASES_DIRECTORY / "asr-folder/transcripts")
    assert (count_records(corpus), list(corpus.manifest.ignored_files)) == ((6, 6, 12, 0), [])
    first_row = corpus.build_utterance_table().iloc[1]
    assert (first_row["start"], first_row["end"], first_row["text"]) == (2, 4, "The boy lifts the window")


def test_read_corpus_rejects_swapped_diarization_labels():
    with pytest.raises(UserError, match="3 problems") as error_info:
        load_corpus(CASES_DIRECTORY / "diariser-numbers/transcripts", participant="PAR1")
    assert all(f"/{name}.cha: " in str(error_info.value) for name in ("f4", "f8", "f12"))


def test_read_corpus_rejects_unmatched_participant():
    for case in ("diariser-numbers", "accented-study-path"):
        with pytest.raises(UserError, match="--participant"):
            load_corpus(CASES_DIRECTORY / case / "transcripts", participant="PAR7")


def test_read_corpus_ignores_documents_only_outside_class_directories(tmp_path):
    directory = shutil.copytree(CASES_DIRECTORY / "accented-study-path/transcripts", tmp_path / "c")
    write_files(directory, {"protocol.pdf": "%PDF-1.4", "about.md": "Our clinic's study of speech."})
    assert list(load_corpus(directory).manifest.ignored_files) == ["about.md", "protocol.pdf"]
    with pytest.raises(UserError, match="AD/a11.pdf"):
        load_corpus(write_files(directory, {"AD/a11.pdf": "%PDF-1.4"}))


def test_init_accepts_accented_path(tmp_path):
    options = "--corpus", CASES_DIRECTORY / "accented-study-path/transcripts", "--methods", "tfidf", "--fit", "tfidf"
    assert "5 cases and 5 controls" in run_command("cookietheft", "init", "joão/estudo-ação", *options, cwd=tmp_path)
    study = tmp_path / "joão/estudo-ação"
    assert Path(run_command("dvc", "config", "core.site_cache_dir", cwd=study).strip()).resolve().is_relative_to(study)


@pytest.mark.parametrize(
    ("weights", "cause"), [(None, "Git LFS pointer"), (slice(-100), "is truncated"), (slice(4), "is truncated")]
)
def test_init_rejects_incomplete_weights(tmp_path, tiny_bert, weights, cause):
    encoder = shutil.copytree(tiny_bert if weights else CASES_DIRECTORY / "bad-weights", tmp_path / "encoder")
    if weights:
        (encoder / "model.safetensors").write_bytes((tiny_bert / "model.safetensors").read_bytes()[weights])
    options = "--corpus", CASES_DIRECTORY / "accented-study-path/transcripts", "--encoder", encoder
    [line] = run_command("cookietheft", "init", tmp_path / "study", *options, expect_success=False).splitlines()
    assert cause in line
    assert not (tmp_path / "study").exists()


def test_check_reports_columns_and_speakers():
    options = "--corpus", "transcripts", "--labels", "labels.csv"
    text = run_command("cookietheft", "check", *options, cwd=CASES_DIRECTORY / "table-row-number")
    assert "used 'Participant ID' as the file, 'Group' as the label; kept 'No.'" in text
    assert "each transcript is a different participant" in text and "Participant's speaker label: PAR (12)" in text
    actual = json.loads(
        run_command("cookietheft", "check", *options, "--json", cwd=CASES_DIRECTORY / "table-demographics")
    )
    assert actual["tables"][0]["used"]["mmse"] == "Converted-MMSE"


def test_check_show_prints_model_input():
    table = CASES_DIRECTORY / "table-utterance-rows/corpus.csv"
    row = load_corpus(table).table.iloc[1]
    output = run_command("cookietheft", "check", "--corpus", table, "--show", "f2")
    assert all(f"{speech}:\n{row[speech]}\n" in output for speech in ("participant", "interviewer", "dialogue"))
    file_output = run_command("cookietheft", "check", "--show", CASES_DIRECTORY / "asr-folder/transcripts/AD/rec1.srt")
    assert "participant:\nHer son reaches for a spoon . The boy" in file_output
