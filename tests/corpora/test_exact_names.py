"""Headings, labels and values that differ are not merged, and implausible values stop the run."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cookietheft.corpora.classes import ClassMapping, normalize_label
from cookietheft.errors import UserError
from tests.support.factories import TESTS_DIRECTORY, load_corpus, make_chat, make_sentence, write_files

CASES_DIRECTORY = TESTS_DIRECTORY / "cases" / "corpora"
ROW_COUNT = 12


def load_table(tmp_path, columns, **options):
    """Return the corpus of a speech table with `columns`, each of which is a list of cells that is repeated."""
    columns = {"id": [f"s{row}" for row in range(ROW_COUNT)], "label": ["HC", "AD"]} | columns
    table = pd.DataFrame({heading: (cells * ROW_COUNT)[:ROW_COUNT] for heading, cells in columns.items()})
    table.assign(text=list(map(make_sentence, range(ROW_COUNT)))).to_csv(tmp_path / "a.csv", index=False)
    return load_corpus(tmp_path / "a.csv", **options)


def load_case(case, table, **options):
    return load_corpus(CASES_DIRECTORY / case / "transcripts", labels=CASES_DIRECTORY / case / table, **options)


@pytest.mark.parametrize(
    "labels",
    [
        ("CDR≥1", "CDR<1", "CDR>1", "CDR=1", "CDR≤1", "CDR -1"),
        ("CDR 0.5", "CDR 05", "CDR 0-5", "CDR 5"),
        ("A+T+", "A+T-", "A-T+", "AT+", "A−T−"),
        ("CB", "CBS", "AD (early)", "AD (late)", "AD?"),
    ],
)
def test_normalize_label_keeps_signs_digits_and_bracketed_words(labels):
    assert len(set(map(normalize_label, labels))) == len(labels)


@pytest.mark.parametrize("labels", [("CDR≥1", "cdr >= 1"), ("AD", "ADs", "A.D.", " ad "), ("non-AD", "Non AD")])
def test_normalize_label_ignores_spelling(labels):
    assert len(set(map(normalize_label, labels))) == 1


def test_class_mapping_prefers_exact_label_and_rejects_ambiguous_one():
    classes = ClassMapping(["aMCI"], ["AMCI"])
    assert (classes.get_class("aMCI"), classes.get_class("AMCI")) == (1, 0)
    with pytest.raises(UserError, match="could be 'AMCI' or 'aMCI'"):
        classes.get_class("amci")


def test_bracketed_words_distinguish_columns(tmp_path):
    columns = {"Age (caregiver)": [40, 41], "Participant age": [70, 72], "Age (at onset)": [60, 63]}
    corpus = load_table(tmp_path, columns, covariates="age,Age (at onset)")
    assert corpus.table[list(corpus.covariates.values())].iloc[1].tolist() == [72, 63]
    assert any("not read as demographics: 'Age (caregiver)'" in note for note in corpus.notes)
    columns = {"MMSE (baseline)": [29, 22], "MMSE (month 12)": [28, 17]}
    corpus = load_table(tmp_path, columns, target="MMSE (month 12)", covariates="MMSE (baseline)")
    assert corpus.table[["label", *corpus.covariates.values()]].iloc[1].tolist() == [17, 22]


def test_registry_headings_are_demographics(tmp_path):
    row = load_case("registry-headings", "registry.csv").table.iloc[0]
    assert row[["age", "sex", "education", "mmse"]].tolist() == [74, "male", 16, 28]
    columns = {"NACCMMSE": [29, 20], "M/F": ["F", "M"], "Years of education completed": [9, 12], "age_bl": [66, 70]}
    row = load_table(tmp_path, columns).table.iloc[1]
    assert row[["age", "sex", "education", "mmse"]].tolist() == [70, "male", 12, 20]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("scan", ["20210810", "20210810", "20210825"]),
        ("amyloid", ["positive", "positive", "negative"]),
        ("drug name", ["none", "none", "donepezil"]),
        ("stage", ["CDR<1", "CDR<1", "CDR>1"]),
        ("site", ["Leeds, UK", "Leeds, UK", "York"]),
    ],
)
def test_where_keeps_exactly_the_requested_value(tmp_path, heading, cells):
    assert len(load_table(tmp_path, {heading: cells}, where=f"{heading}={cells[0]}").table) == 8


def test_names_may_contain_commas(tmp_path):
    assert load_case("comma-in-name", "waves.xlsx", sheet="Data - 2004, 2011").table["age"][0] == 62
    assert load_case("comma-in-name", "diagnoses.csv", cases="Dementia, Alzheimer type").table["label"].sum() == 5
    columns = {"label": ["None, healthy", "MCI", "AD, mild"], "Weight, kg": [60, 70]}
    corpus = load_table(tmp_path, columns, classes="None, healthy,MCI,AD, mild", covariates="Weight, kg")
    assert (corpus.target.names, list(corpus.covariates)) == (("None, healthy", "MCI", "AD, mild"), ["Weight, kg"])
    with pytest.raises(UserError, match="could be one name or the separate names"):
        load_table(tmp_path, {"label": ["HC", "AD", "MCI", "AD, MCI"]}, cases="AD,MCI")


def test_repeated_heading_error_asks_for_rename():
    with pytest.raises(UserError, match="columns 2 and 4 have the same heading, 'Diagnosis'.* rename one"):
        load_case("repeated-headings", "labels.csv")


def test_inverted_codes_require_explicit_classes(tmp_path):
    with pytest.raises(UserError, match="higher median MMSE .* --cases and --controls"):
        load_case("inverted-codes", "labels.csv")
    table = load_case("inverted-codes", "labels.csv", cases="0", controls="1").table
    assert table["mmse"][table["label"] == 1].max() <= 22
    with pytest.raises(UserError, match="higher median MoCA"):
        load_table(tmp_path, {"label": [0, 1], "MoCA": [15, 28, 17, 27]})


@pytest.mark.parametrize(
    ("heading", "cells", "code"),
    [
        ("CDR", [0, 0.5, 1, 2, -1], -1),
        ("APOE4", [0, 1, 2, -1], -1),
        ("alleles", [0, 1, 2, -4], -4),
        ("recall", [8, 20, 33, 45, 60, 72, 99], 99),
        ("RAVLT", [8, 20, 33, 45, 60, 72, 77], 77),
    ],
)
def test_missing_value_code_requires_confirmation(tmp_path, heading, cells, code):
    with pytest.raises(UserError, match=f"--is-missing '{heading}={code}'"):
        load_table(tmp_path, {heading: cells}, covariates=heading)


def test_change_score_may_be_negative(tmp_path):
    assert load_table(tmp_path, {"MMSE change": [-1, 0, 1, 2]}, target="MMSE change").table["label"].min() == -1


def test_score_in_education_field_is_not_read(tmp_path):
    files = {
        f"{n}.cha": make_chat(make_sentence(n), ("Control", "AD")[n % 2], education_field=("28", "19")[n % 2])
        for n in range(12)
    }
    for path in (CASES_DIRECTORY / "baycrest-score-as-education/Baycrest", write_files(tmp_path, files)):
        corpus = load_corpus(path)
        assert corpus.table["education"].isna().all() and "education" not in corpus.covariates
        assert any("appears to hold a test score" in note for note in corpus.notes)


@pytest.mark.parametrize("options", [{}, {"speaker_id": r"p(\d+)"}])
def test_exact_copy_is_analysed_once(tmp_path, options):
    write_files(tmp_path, {f"{('HC', 'AD')[n % 2]}/p{n}.txt": make_sentence(n) for n in range(12)})
    corpus = load_corpus(write_files(tmp_path, {"AD/p1 - Copy.txt": make_sentence(1)}), **options)
    assert (len(corpus.table), corpus.exclusions) == (
        12,
        [("AD/p1 - Copy.txt", "a copy of another transcript", "AD/p1.txt")],
    )
    with pytest.raises(UserError, match="exact copy of AD/p1.txt, but has another outcome"):
        load_corpus(write_files(tmp_path, {"HC/p20.txt": make_sentence(1)}), **options)


def test_passage_read_aloud_is_not_a_copy(tmp_path):
    files = {f"{('HC', 'AD')[n % 2]}/p{n}.txt": make_sentence(0) for n in range(12)}
    assert len(load_corpus(write_files(tmp_path, files)).table) == 12


def test_ids_that_differ_in_punctuation_are_rejected(tmp_path):
    with pytest.raises(UserError, match="'PA-001' and 'PA001' differ only in punctuation"):
        load_table(tmp_path, {"person": ["PA-001", "PA-002", "PA001", *(f"PA-1{n}" for n in range(9))]})


def test_batchalign_speaker_order_is_rejected_until_roles_are_stated(tmp_path):
    directory = CASES_DIRECTORY / "batchalign-speaker-order/transcripts"
    with pytest.raises(UserError, match="(?s)3 problems.*may be swapped") as error_info:
        load_corpus(directory)
    assert all(name in str(error_info.value) for name in ("rec20", "rec67", "rec84"))
    files = {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*.cha")}
    for name, text in files.items():
        if name[-9:-4] in ("rec20", "rec67", "rec84"):
            files[name] = text.replace("PAR|||||Participant", "PAR|||||Investigator")
    assert not load_corpus(write_files(tmp_path, files)).table["participant"].str.contains("anything more").any()


def test_batchalign_output_counts_as_asr():
    with pytest.raises(UserError, match="100% of the transcripts of cases are ASR transcripts"):
        load_corpus(CASES_DIRECTORY / "batchalign-recognised/transcripts")


def test_parquet_and_json_lines_are_speech_tables(tmp_path):
    directory = CASES_DIRECTORY / "dataset-formats"
    records = list(map(json.loads, (directory / "train.jsonl").read_text().splitlines()))
    pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    expected = load_corpus(tmp_path / "a.csv").table
    for path in (*directory.iterdir(), tmp_path / "a.json"):
        pd.testing.assert_frame_equal(load_corpus(path).table, expected)


def test_parquet_class_labels_are_read_by_name(tmp_path):
    table = pa.table({"id": list("abcd"), "label": [0, 1, 0, 1], "text": list(map(make_sentence, range(4)))})
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["AD", "Control"]}}}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert load_corpus(tmp_path / "a.parquet").table["label"].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("name", "message"), [("a.parquet", "readable Parquet"), ("a.jsonl", "not JSON Lines")])
def test_damaged_dataset_file_is_rejected(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        load_corpus(write_files(tmp_path, {name: '{"id": '}) / name)
